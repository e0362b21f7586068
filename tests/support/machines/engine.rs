//! An engine that a test starts for itself, and may restart. Its images are kept between runs, under `target/`.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::script;
use crate::support::engine::docker;
use crate::support::installed;
use crate::support::world::{World, eventually};

pub struct OwnEngine {
    pub store: PathBuf,
    command: Command,
    process: Option<Child>,
    run: TempDir,
    _lock: File,
}

/// The folder that an engine of this name keeps between runs, and the lock on it.
pub(super) fn store(name: &str) -> (PathBuf, File) {
    let store = installed::tool("").join("engines").join(name);
    fs::create_dir_all(&store).unwrap();
    let lock = File::create(store.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    (store, lock)
}

/// It lies apart from the worlds, which some engines must not see.
pub(super) fn run_folder() -> TempDir {
    tempfile::Builder::new().prefix("picket-test-").tempdir_in("/var/tmp").unwrap()
}

pub(super) fn image_name(world: &World) -> String {
    world.pi(&["image", "status", "--json"]).ok().json()["image"]["name"].as_str().unwrap().to_owned()
}

pub fn dockerd(store: &str, run: &str) -> Command {
    fs::write(format!("{run}/daemon.json"), format!(r#"{{"deprecated-key-path": "{run}/key.json"}}"#)).unwrap();
    let mut command = Command::new("dockerd");
    command.args(["--bridge=none", "--iptables=false", "--ip-forward=false", "--containerd-namespace=picket-test"]);
    command.args(["--data-root", store, "--exec-root", &format!("{run}/exec"), "--pidfile", &format!("{run}/pid")]);
    command.args(["--config-file", &format!("{run}/daemon.json"), "--host", &format!("unix://{run}/socket")]);
    command
}

pub(super) fn podman(store: &str, run: &str) -> Command {
    // Podman's default limits are higher than some hosts let a process ask for.
    let settings = format!("{run}/containers.conf");
    fs::write(&settings, "[containers]\ndefault_ulimits = ['nofile=4096:4096', 'nproc=4096:4096']\n").unwrap();
    let mut command = Command::new("podman");
    command.env("CONTAINERS_CONF", settings);
    // Podman remembers its run folders, so they cannot change between runs. It takes no long path there.
    let lasting = format!("/tmp/picket-podman-{}", picket_trust::paths::project_key(store.as_ref()));
    command.args(["--root", store, "--runroot", &lasting, "--tmpdir", &format!("{lasting}/tmp")]);
    command.args(["--cgroup-manager=cgroupfs", "--events-backend=file"]);
    command.args(["system", "service", "--time=0", &format!("unix://{run}/socket")]);
    command
}

/// `engine` after `words`, with no hold on the machine's network.
fn apart(words: &[&str], engine: &Command) -> Command {
    let mut command = Command::new("unshare");
    command.arg("--net").args(words).arg(engine.get_program()).args(engine.get_args());
    command
}

impl OwnEngine {
    /// A second Docker daemon, which takes root.
    pub fn docker(world: &mut World, flags: &[&str]) -> Self {
        Self::start(world, "docker", |store, run| apart(&[], dockerd(store, run).args(flags)))
    }

    pub fn podman(world: &mut World) -> Self {
        Self::start(world, "podman", podman)
    }

    /// A Docker daemon that runs as the user 54321.
    pub fn rootless(world: &mut World) -> Self {
        let script = script("remapped.sh");
        Self::start(world, "rootless", |store, run| {
            for folder in [store, run] {
                std::os::unix::fs::chown(folder, Some(54321), Some(54321)).unwrap();
            }
            let (home, state) = (format!("HOME={run}"), format!("XDG_RUNTIME_DIR={run}"));
            let user = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups", "env", &home, &state];
            let kit = [
                "rootlesskit",
                "--copy-up=/run",
                "--propagation=rslave",
                "sh",
                "-c",
                r#"rm -f /run/docker /run/containerd; exec "$@""#,
                "sh",
            ];
            let words = [&["--mount", "bash", script.to_str().unwrap(), store, run], &user[..], &kit].concat();
            apart(&words, &dockerd(&format!("{run}/store"), run))
        })
    }

    /// A Docker daemon that maps its containers' ids to others.
    pub fn remapping(world: &mut World) -> Self {
        let script = script("remapped.sh");
        Self::start(world, "remapping", |store, run| {
            let words = ["--mount", "bash", script.to_str().unwrap(), store, run];
            apart(&words, dockerd(&format!("{run}/store"), run).arg("--userns-remap=stranger"))
        })
    }

    /// Starts the engine, gives it the image, and points `world` at it.
    pub(super) fn start(world: &mut World, name: &str, command: impl FnOnce(&str, &str) -> Command) -> Self {
        let ((store, lock), run, image) = (store(name), run_folder(), image_name(world));
        let mut command = command(store.to_str().unwrap(), run.path().to_str().unwrap());
        let log = File::create(store.with_extension("log")).unwrap();
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        let mut engine = Self { store, command, process: None, run, _lock: lock };
        engine.resume();

        let host = format!("unix://{}/socket", engine.run().display());
        let kept = docker(world, &["--host", &host, "images", "--format", "{{.Repository}}:{{.Tag}}"]);
        if !kept.contains(&image) {
            kept.lines().for_each(|old| drop(docker(world, &["--host", &host, "rmi", "--force", old])));
            let copy = format!("docker save {image} | docker --host {host} load");
            // A gigabyte can take longer than a test is otherwise given.
            let copied = world.program("sh").args(["-c", &copy]).output().unwrap();
            assert!(copied.status.success(), "{}", String::from_utf8_lossy(&copied.stderr));
        }
        world.set_env("DOCKER_HOST", host);
        world.sh("docker volume ls -q | xargs -r docker volume rm -f || true");
        engine
    }

    pub fn run(&self) -> &Path {
        self.run.path()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn resume(&mut self) {
        let process = self.process.insert(self.command.spawn().expect("the engine is installed"));
        eventually("the engine answers", || {
            assert!(process.try_wait().unwrap().is_none(), "the engine ended. Its log is in target/tools/engines");
            UnixStream::connect(self.run.path().join("socket")).is_ok()
        });
    }

    pub fn halt(&mut self) {
        if let Some(mut process) = self.process.take() {
            kill_process(Pid::from_child(&process), Signal::TERM).ok();
            process.wait().unwrap();
        }
    }
}

impl Drop for OwnEngine {
    fn drop(&mut self) {
        self.halt();
    }
}

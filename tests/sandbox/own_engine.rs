//! An engine that a test starts for itself, and may restart. Its images are kept between runs, under `target/`.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::engine::docker;
use crate::support::installed;
use crate::support::world::{World, eventually};

pub struct OwnEngine {
    command: Command,
    socket: PathBuf,
    process: Option<Child>,
    _runtime: tempfile::TempDir,
    _lock: File,
}

impl OwnEngine {
    /// A second Docker daemon, which takes root. It is given no hold on the machine's network.
    pub fn docker(world: &mut World) -> Self {
        Self::start(world, "docker", |store, runtime| {
            fs::write(format!("{runtime}/daemon.json"), "{}").unwrap();
            let mut command = Command::new("unshare");
            command.args(["--net", "dockerd", "--bridge=none", "--iptables=false", "--ip-forward=false"]);
            command.args(["--data-root", store, "--exec-root", runtime, "--pidfile", &format!("{runtime}/pid")]);
            command.args(["--config-file", &format!("{runtime}/daemon.json"), "--containerd-namespace=picket-test"]);
            command.args(["--host", &format!("unix://{runtime}/socket")]);
            command
        })
    }

    pub fn podman(world: &mut World) -> Self {
        Self::start(world, "podman", |store, runtime| {
            // Podman's default limits are higher than some hosts let a process ask for.
            let settings = format!("{runtime}/containers.conf");
            fs::write(&settings, "[containers]\ndefault_ulimits = ['nofile=4096:4096', 'nproc=4096:4096']\n").unwrap();
            let mut command = Command::new("podman");
            command.env("CONTAINERS_CONF", settings);
            // Podman remembers its run folders, so they cannot change between runs. It takes no long path there.
            let lasting = format!("/tmp/picket-podman-{}", picket_trust::paths::project_key(store.as_ref()));
            command.args(["--root", store, "--runroot", &lasting, "--tmpdir", &format!("{lasting}/tmp")]);
            command.args(["--cgroup-manager=cgroupfs", "--events-backend=file"]);
            command.args(["system", "service", "--time=0", &format!("unix://{runtime}/socket")]);
            command
        })
    }

    /// Starts the engine, gives it the image, and points `world` at it.
    fn start(world: &mut World, name: &str, command: impl FnOnce(&str, &str) -> Command) -> Self {
        let store = installed::repository().join("target/tools/engines").join(name);
        fs::create_dir_all(&store).unwrap();
        let store = store.canonicalize().unwrap();
        let lock = File::create(store.with_extension("lock")).unwrap();
        lock.lock().unwrap();
        let runtime = tempfile::tempdir().unwrap();
        let mut command = command(store.to_str().unwrap(), runtime.path().to_str().unwrap());
        let log = File::create(store.with_extension("log")).unwrap();
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        let socket = runtime.path().join("socket");
        let mut engine = Self { command, socket, process: None, _runtime: runtime, _lock: lock };
        engine.resume();

        let host = format!("unix://{}", engine.socket.display());
        let image = world.pi(&["image", "status", "--json"]).ok().json()["image"]["name"].take();
        let kept = docker(world, &["--host", &host, "images", "--format", "{{.Repository}}:{{.Tag}}"]);
        if !kept.contains(image.as_str().unwrap()) {
            kept.lines().for_each(|old| drop(docker(world, &["--host", &host, "rmi", "--force", old])));
            let copy = format!("docker save {image} | docker --host {host} load");
            // A gigabyte can take longer than a test is otherwise given.
            let copied = world.program("sh").args(["-c", &copy]).output().unwrap();
            assert!(copied.status.success(), "{}", String::from_utf8_lossy(&copied.stderr));
        }
        world.set_env("DOCKER_HOST", host);
        engine
    }

    pub fn resume(&mut self) {
        let process = self.process.insert(self.command.spawn().expect("the engine is installed"));
        eventually("the engine answers", || {
            assert!(process.try_wait().unwrap().is_none(), "the engine ended. Its log is in target/tools/engines");
            UnixStream::connect(&self.socket).is_ok()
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

//! A throw-away home and project, and the real binary run in them.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Once;
use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::Value;

use super::installed;

pub const PI: &str = env!("CARGO_BIN_EXE_pi");

/// How long anything may take before a test calls it hung.
pub const PATIENCE: Duration = Duration::from_secs(180);

pub struct World {
    _folder: tempfile::TempDir,
    /// Holds the home and the project. No zone can see the rest of it, so canaries go here.
    pub root: PathBuf,
    pub home: PathBuf,
    /// `~/.pi/agent`.
    pub agent: PathBuf,
    /// The folder in which `pi` starts.
    pub project: PathBuf,
    /// The whole environment of `pi`.
    pub env: Vec<(OsString, OsString)>,
}

impl World {
    /// A world whose runs can start zones: the image is built first.
    pub fn new() -> Self {
        static IMAGE: Once = Once::new();
        IMAGE.call_once(build_image);
        Self::without_image()
    }

    /// A world for commands that need no engine.
    pub fn without_image() -> Self {
        let folder = tempfile::Builder::new().prefix("picket-test-").tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let (home, project) = (root.join("home"), root.join("project"));
        let agent = home.join(".pi/agent");
        fs::create_dir_all(&agent).unwrap();
        fs::create_dir(&project).unwrap();
        let mut env = vec![("HOME".into(), home.clone().into())];
        env.extend(env::home_dir().map(|real| ("DOCKER_CONFIG".into(), real.join(".docker").into())));
        // No session bus, so that no test finds the developer's own keyring.
        env.push(("DBUS_SESSION_BUS_ADDRESS".into(), format!("unix:path={}/no-bus", root.display()).into()));
        for name in ["PATH", "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "XDG_RUNTIME_DIR"] {
            env.extend(env::var_os(name).map(|value| (name.into(), value)));
        }
        Self { _folder: folder, root, home, agent, project, env }
    }

    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.retain(|(known, _)| known != name);
        self.env.push((name.into(), value.as_ref().into()));
    }

    /// Writes a file and its folders. A relative path is in the project.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Writes a file in `~/.pi/agent`.
    pub fn write_agent(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        self.write(self.agent.join(path), content)
    }

    /// Reads a file. A relative path is in the project.
    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.project.join(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Any program, set to run in the project with this world's environment and piped output.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.project).env_clear().envs(self.env.iter().cloned());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(PI);
        command.args(args);
        command
    }

    /// Runs `pi` to its end.
    pub fn pi(&self, args: &[&str]) -> Outcome {
        run(&mut self.command(args))
    }

    pub fn pi_with_input(&self, args: &[&str], input: impl AsRef<[u8]>) -> Outcome {
        let mut child = self.command(args).stdin(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
        thread::spawn(move || stdin.write_all(&input));
        finish(child)
    }

    /// Runs a shell script on the host, in the project, and returns what it printed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        run(self.program("bash").args(["-euc", script])).ok().stdout
    }

    /// Makes the project a repository with one commit, and gives the user a git identity.
    pub fn init_repository(&self) {
        self.write(self.home.join(".gitconfig"), "[user]\nname = Test User\nemail = user@example.test\n");
        self.sh("git init -q -b main && git add -A && git commit -q --allow-empty -m first");
    }

    /// The stored session files, oldest first.
    pub fn sessions(&self) -> Vec<PathBuf> {
        let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> = list(self.agent.join("sessions")).flat_map(list).collect();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
        files.sort_by_key(|file| file.file_name().map(OsStr::to_owned));
        files
    }
}

/// Builds with the developer's own environment, which knows their proxy and package mirror.
fn build_image() {
    let lock = File::create(installed::repository().join("target/tools/image.lock")).expect("run `make setup`");
    lock.lock().unwrap();
    let agent = tempfile::tempdir().unwrap();
    let built = Command::new(PI).args(["image", "build"]).env("PI_CODING_AGENT_DIR", agent.path()).output().unwrap();
    assert!(built.status.success(), "`pi image build` failed:\n{}", String::from_utf8_lossy(&built.stderr));
}

pub fn run(command: &mut Command) -> Outcome {
    finish(command.spawn().unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program())))
}

/// Waits for a process and collects its output. One that outlasts [`PATIENCE`] is killed and fails the test.
pub fn finish(mut child: Child) -> Outcome {
    fn drain(pipe: Option<impl Read + Send + 'static>) -> thread::JoinHandle<String> {
        thread::spawn(|| {
            let mut bytes = Vec::new();
            pipe.map(|mut pipe| pipe.read_to_end(&mut bytes).unwrap());
            String::from_utf8_lossy(&bytes).into_owned()
        })
    }
    let (stdout, stderr) = (drain(child.stdout.take()), drain(child.stderr.take()));
    let status = poll(|| child.try_wait().unwrap());
    if status.is_none() {
        child.kill().unwrap();
        child.wait().unwrap();
    }
    let code = status.and_then(|status| status.code());
    let outcome = Outcome { code, stdout: stdout.join().unwrap(), stderr: stderr.join().unwrap() };
    assert!(status.is_some(), "the process hung\n{outcome}");
    outcome
}

fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(found) = probe() {
            return Some(found);
        }
        thread::sleep(Duration::from_millis(20));
    }
    None
}

/// Waits until `condition` holds, and fails the test when it never does.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    assert!(poll(|| condition().then_some(())).is_some(), "gave up waiting until {what}");
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is missing from:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} must not be in:\n{text}");
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}

#[derive(Debug)]
pub struct Outcome {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "exit code {:?}\n--- stdout\n{}\n--- stderr\n{}", self.code, self.stdout, self.stderr)
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Asserts exit code 1 and a message.
    #[track_caller]
    pub fn fails(self, message: &str) -> Self {
        self.exits(1).says(message)
    }

    /// Asserts that either stream holds `part`.
    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert_contains(&self.to_string(), part);
        self
    }

    /// Asserts that neither stream holds `part`.
    #[track_caller]
    pub fn never_says(self, part: &str) -> Self {
        assert_lacks(&self.to_string(), part);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{self}"))
    }

    /// The records of `--mode json`.
    pub fn events(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }
}

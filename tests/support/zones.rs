//! Real zones, started from the test's own process, for tests of the link and the guest.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use picket_image::link::Link;
use picket_image::process::{self, Command, Exit};
use picket_policy::{Policy, ZoneId};
use picket_sandbox::{Access, Engine, Home, Mount, Sandbox, Settings, Sight, ZoneSpec};
use picket_trust::paths::Paths;
use picket_trust::user::{Notice, Question, User};
use tokio::io::AsyncReadExt;

use super::world::{PI, World};

/// A user who is not there, and what they were told.
#[derive(Default)]
pub struct Notices(pub Mutex<Vec<String>>);

#[async_trait]
impl User for Notices {
    fn is_present(&self) -> bool {
        false
    }

    async fn choose(&self, _: Question) -> Option<usize> {
        None
    }

    fn tell(&self, notice: Notice) {
        self.0.lock().push(notice.text);
    }
}

pub async fn open(world: &World) -> (Sandbox, Arc<Notices>) {
    let paths = Paths { home: world.home.clone(), agent: world.agent.clone() };
    let (policy, user) = (Policy::default(), Arc::new(Notices::default()));
    let settings = Settings {
        paths: &paths,
        policy: &policy.sandbox,
        program: PI.into(),
        sight: Sight::Near,
        is_ephemeral: false,
    };
    let engine = Engine::connect(&paths, &policy.sandbox).await.unwrap();
    (Sandbox::new(engine.open(settings).await.unwrap(), user.clone()), user)
}

/// A zone that can write the world's project.
pub fn in_project(world: &World, zone: ZoneId) -> ZoneSpec {
    let mut spec = ZoneSpec::new(zone, Home::Project(world.project.clone()));
    spec.cwd = world.project.clone();
    spec.mounts.push(Mount::following(&world.project, Access::Write).unwrap());
    spec
}

/// A bash script that runs in the guest's folder, with both output streams together.
pub fn script(text: &str) -> Command {
    let args = vec!["-c".into(), text.into()];
    Command { program: "bash".into(), args, cwd: ".".into(), merge_stderr: true, ..Command::default() }
}

pub async fn output(link: &Link, command: Command) -> (String, Exit) {
    let mut process = process::spawn(link, command);
    let mut output = String::new();
    process.io.read_to_string(&mut output).await.unwrap();
    (output, process.exit.await.unwrap())
}

/// Runs a script that must succeed, and returns what it printed.
pub async fn bash(link: &Link, text: &str) -> String {
    let (output, exit) = output(link, script(text)).await;
    assert_eq!(exit.code, 0, "{text}\n{output}");
    output
}

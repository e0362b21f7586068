//! Session files: Pi's format, what survives a crash, and which file a command line means.

mod choosing;
mod format;

use std::path::{Path, PathBuf};

use picket_agent::host_files::HostFiles;
use picket_agent::session::{Session, SessionStore};
use picket_models::Message;
use picket_trust::paths::Paths;

use crate::support::installed::repository;
use crate::support::world::World;

fn store(world: &World) -> SessionStore {
    SessionStore::new(&Paths { home: world.home.clone(), agent: world.agent.clone() }, None, HostFiles::default())
}

fn open(world: &World, path: &Path) -> Session {
    store(world).open(path, &world.project).unwrap()
}

fn sample(version: u32) -> String {
    std::fs::read_to_string(repository().join(format!("tests/samples/session-v{version}.jsonl"))).unwrap()
}

fn stored(world: &World, content: impl AsRef<[u8]>) -> PathBuf {
    world.write(world.root.join("session.jsonl"), content)
}

/// What the model would see, a short line for each message.
fn context(session: &Session) -> Vec<String> {
    let describe = |message: &Message| match message {
        Message::System(system) => system.text(),
        Message::User(user) => user.content.text().into_owned(),
        Message::Assistant(answer) => answer.text(),
        Message::ToolResult(result) => format!("result of {}", result.tool_call_id),
        Message::Custom(custom) => custom.content.text().into_owned(),
        Message::BranchSummary(left) => left.summary.clone(),
        Message::CompactionSummary(compacted) => compacted.summary.clone(),
        other => other.role().to_owned(),
    };
    session.context().messages.iter().map(|message| describe(message)).collect()
}

//! What starts a zone, and the plain data that says which.

use std::fmt;
use std::path::PathBuf;
use std::pin::Pin;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use picket_image::link::Link;
use picket_policy::ZoneId;
use serde::Serialize;
use tokio::io::AsyncWrite;

use crate::{Mount, SandboxError};

#[async_trait]
pub trait Backend: Send + Sync {
    /// Starts a zone, and returns once its mounts are checked. After an error nothing of it is left.
    async fn launch(&self, spec: &ZoneSpec) -> Result<Launched, SandboxError>;

    /// Runs a program on a pseudo-terminal in the zone called `name`. Tool calls never come this way.
    async fn terminal(&self, name: &str, command: Vec<String>, cwd: String) -> Result<Terminal, SandboxError>;

    /// Freezes every process of the zone called `name`, or lets them go on. After `Ok`, that is so.
    async fn pause(&self, name: &str, paused: bool) -> Result<(), SandboxError>;

    /// Brings the host's drafts up to date with what zones have written to them.
    async fn collect(&self) -> Result<(), SandboxError>;

    /// Called once every zone has been ended. After `Ok`, no process of theirs is left.
    async fn settle(&self) -> Result<(), SandboxError>;

    /// Removes throw-away homes, and says that nothing is left to do after a crash. The workspace has been checked.
    async fn release(&self) -> Result<(), SandboxError>;

    fn image(&self) -> &Image;

    fn limits(&self) -> Limits;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZoneSpec {
    pub zone: ZoneId,
    pub home: Home,
    /// The digest of code that a trust decision approved. What older code left in the zone's caches is not used.
    pub code_digest: Option<String>,
    /// The guest's working folder. It must exist in the zone.
    pub cwd: PathBuf,
    pub mounts: Vec<Mount>,
    /// A further folder in memory, where the host keeps its sessions. Extensions get a copy of theirs in it.
    pub sessions: Option<PathBuf>,
    /// Added to the image's environment, and visible in `docker inspect`: placeholders, never secrets.
    pub env: Vec<(String, String)>,
}

impl ZoneSpec {
    /// A zone that sees nothing of the host's.
    pub fn new(zone: ZoneId, home: Home) -> Self {
        let cwd = picket_image::layout::HOME.into();
        Self { zone, home, code_digest: None, cwd, mounts: Vec::new(), sessions: None, env: Vec::new() }
    }
}

/// Which home and caches a zone gets. No two tiers share them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Home {
    /// Kept for this tier of this project.
    Project(PathBuf),
    /// Kept for this tier across projects.
    Shared,
    /// Deleted when the run ends.
    Ephemeral,
}

pub struct Launched {
    pub name: String,
    pub link: Link,
    /// Poll it from the start. It waits for the link to close, and ends once every process of the zone has.
    pub ended: BoxFuture<'static, ()>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Image {
    pub name: String,
    /// The digest of its content. Containers are made from this, never from the name.
    pub id: String,
    pub bytes: i64,
    /// The digest of the recipe that built it. `None` for a bare base.
    pub recipe: Option<String>,
}

/// What each zone may use. `None` is all that the engine has.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limits {
    /// In bytes, with no swap on top.
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u32>,
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let memory = self.memory.map(|bytes| format!("{} MiB of memory", bytes >> 20));
        let cpus = self.cpus.map(|cpus| format!("{cpus} CPUs"));
        let set: Vec<_> =
            [memory, cpus, self.pids.map(|pids| format!("{pids} processes"))].into_iter().flatten().collect();
        if set.is_empty() { f.write_str("no limits") } else { f.write_str(&set.join(", ")) }
    }
}

pub struct Terminal {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    /// Whatever the zone wrote, unfiltered.
    pub output: BoxStream<'static, Bytes>,
    pub control: Box<dyn Control>,
}

#[async_trait]
pub trait Control: Send + Sync {
    /// Does nothing once the program has ended.
    async fn resize(&self, columns: u16, rows: u16);

    async fn exit_code(&self) -> Option<i64>;
}

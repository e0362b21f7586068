//! What a caller asks for when it starts a zone.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use picket_image::link::Link;
use picket_policy::Zone;

use crate::Mount;

#[derive(Clone)]
pub struct ZoneSpec {
    pub zone: Zone,
    pub home: Home,
    /// The digest of code that a trust decision approved. What older code left in the zone's caches is not used.
    pub code_digest: Option<String>,
    /// What every container of the zone starts with, before the hooks add to it.
    pub launch: Launch,
    pub hooks: Vec<Arc<dyn ZoneHook>>,
}

impl ZoneSpec {
    /// A zone that sees nothing of the host's.
    pub fn new(zone: Zone, home: Home) -> Self {
        let launch = Launch { cwd: picket_image::layout::HOME.into(), mounts: Vec::new(), env: Vec::new() };
        Self { zone, home, code_digest: None, launch, hooks: Vec::new() }
    }
}

/// Which home and caches a zone gets. No two zones share them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Home {
    /// Kept for this zone of this project.
    Project(PathBuf),
    /// Kept for this zone across projects.
    Shared,
    /// Deleted when the run ends.
    Ephemeral,
}

#[derive(Clone, Debug)]
pub struct Launch {
    /// The guest's working folder. It must exist in the zone.
    pub cwd: PathBuf,
    pub mounts: Vec<Mount>,
    /// Added to the image's environment, and visible in `docker inspect`: placeholders, never secrets.
    pub env: Vec<(String, String)>,
}

pub type HookError = Box<dyn std::error::Error + Send + Sync>;

/// How the workspace, the egress proxy and others take part in a zone's life. An error keeps the zone from starting.
#[async_trait]
pub trait ZoneHook: Send + Sync {
    /// Runs before each container, once the zone's previous one is dead. So stopping a zone renews its mounts.
    async fn starting(&self, _launch: &mut Launch) -> Result<(), HookError> {
        Ok(())
    }

    /// Gets each container's link before anybody else does. Deno is still starting: what is sent now runs first, and
    /// awaiting an answer delays every other user of the zone.
    async fn attached(&self, _link: &Link) -> Result<(), HookError> {
        Ok(())
    }

    /// This hook's part of [`ZoneHandle::explain`](picket_image::ZoneHandle::explain).
    async fn explain(&self, _since: Instant, _output: &str) -> Vec<String> {
        Vec::new()
    }
}

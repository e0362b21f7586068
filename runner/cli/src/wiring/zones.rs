//! How the workspace and extension code take part in a zone's life.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use async_trait::async_trait;
use picket_agent::resources::ReadOnly;
use picket_image::link::Link;
use picket_image::{ZoneHandle, ZoneUnavailable};
use picket_sandbox::workspace::Mounted;
use picket_sandbox::{Access, HookError, Launch, Mount, RunningZone, Sandbox, ZoneHook, ZoneSpec};

pub(super) struct WorkspaceMounts {
    pub mounted: Arc<Mounted>,
    pub most: Access,
}

#[async_trait]
impl ZoneHook for WorkspaceMounts {
    async fn starting(&self, launch: &mut Launch) -> Result<(), HookError> {
        launch.mounts.extend(self.mounted.mounts(self.most)?);
        Ok(())
    }

    async fn explain(&self, _since: Instant, output: &str) -> Vec<String> {
        self.mounted.explain(output).into_iter().collect()
    }
}

/// Extension code and skills. They are looked up at each start, since their owner may have saved them anew.
pub(super) struct CodeMounts(pub Vec<ReadOnly>);

#[async_trait]
impl ZoneHook for CodeMounts {
    async fn starting(&self, launch: &mut Launch) -> Result<(), HookError> {
        for ReadOnly { source, target } in &self.0 {
            launch.mounts.push(Mount::following(source, Access::Read)?.at(target));
        }
        Ok(())
    }
}

/// A zone whose covers are checked before each use.
pub(super) struct Guarded {
    sandbox: Sandbox,
    mounted: Arc<Mounted>,
    spec: ZoneSpec,
    zone: OnceLock<Arc<RunningZone>>,
}

impl Guarded {
    pub fn new(sandbox: Sandbox, mounted: Arc<Mounted>, spec: ZoneSpec) -> Self {
        Self { sandbox, mounted, spec, zone: OnceLock::new() }
    }

    /// The first call starts the zone.
    pub fn running(&self) -> &RunningZone {
        self.zone.get_or_init(|| self.sandbox.start(self.spec.clone()))
    }
}

#[async_trait]
impl ZoneHandle for Guarded {
    async fn link(&self) -> Result<Link, ZoneUnavailable> {
        self.mounted.renew_covers(&|reason| stop_all(&self.sandbox, reason));
        self.running().link().await
    }

    fn stop(&self, reason: &str) {
        self.zone.get().into_iter().for_each(|zone| zone.stop(reason));
    }

    async fn explain(&self, since: Instant, output: &str) -> Vec<String> {
        self.running().explain(since, output).await
    }
}

pub(super) fn stop_all(sandbox: &Sandbox, reason: &str) {
    sandbox.zones().iter().for_each(|zone| zone.stop(reason));
}

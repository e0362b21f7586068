//! The zones of one back end, from their start to their common end.

use std::sync::{Arc, Weak};

use futures::future::join_all;
use parking_lot::Mutex;
use picket_image::ZoneUnavailable;
use picket_image::link::Closed;
use picket_trust::user::User;

use crate::zone::Keeper;
use crate::{Backend, RunningZone, SandboxError, ZoneHook, ZoneSpec};

#[derive(Clone)]
pub struct Sandbox {
    keeper: Arc<Keeper>,
    zones: Arc<Mutex<Vec<Weak<RunningZone>>>>,
}

impl Sandbox {
    /// `user` is told when the tools zone dies.
    pub fn new(backend: Box<dyn Backend>, user: Arc<dyn User>) -> Self {
        Self { keeper: Arc::new(Keeper::new(backend, user)), zones: Arc::default() }
    }

    /// Begins to start a zone, and returns at once. The hooks add to `spec` before each of its containers.
    pub fn start(&self, spec: ZoneSpec, hooks: Vec<Arc<dyn ZoneHook>>) -> Arc<RunningZone> {
        let zone = Arc::new(RunningZone::start(self.keeper.clone(), spec, hooks));
        let mut zones = self.zones.lock();
        zones.retain(|zone| zone.strong_count() > 0);
        zones.push(Arc::downgrade(&zone));
        zone
    }

    /// The zones that somebody still holds, in the order of their start.
    pub fn zones(&self) -> Vec<Arc<RunningZone>> {
        self.zones.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Ends every container. Each zone gets a fresh one when it is next used.
    pub fn renew(&self, reason: &str) {
        self.zones().iter().for_each(|zone| zone.end(Closed::Renewed { reason: reason.to_owned() }));
    }

    /// Returns once every container that has been ended is dead.
    pub async fn buried(&self) -> Result<(), SandboxError> {
        join_all(self.zones().iter().map(|zone| zone.buried())).await;
        self.backend().settle().await
    }

    /// How many containers are starting, running or not yet dead.
    pub fn living(&self) -> usize {
        self.keeper.tasks.len()
    }

    pub fn is_stopped(&self) -> bool {
        self.keeper.closing.is_cancelled()
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.keeper.backend
    }

    /// Why the tools zone did not start, if it was tried and never has.
    pub fn failure(&self) -> Option<ZoneUnavailable> {
        self.keeper.tools.lock().clone()?.err()
    }

    /// Ends every container, side by side. After `Ok`, no process of theirs is left and no zone starts again. The
    /// engine may list them for a moment longer, while it removes them.
    pub async fn stop(&self) -> Result<(), SandboxError> {
        self.keeper.closing.cancel();
        self.keeper.tasks.close();
        self.keeper.tasks.wait().await;
        self.backend().settle().await
    }

    /// For a sandbox with no workspace to check between the two steps.
    pub async fn close(&self) -> Result<(), SandboxError> {
        self.stop().await?;
        self.backend().release().await
    }
}

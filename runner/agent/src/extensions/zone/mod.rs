//! One zone's extensions, and whether they are loading, running, dead or removed.

mod load;
mod reports;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use picket_image::ZoneHandle;
use picket_image::link::Link;
use picket_policy::{Level, ZoneId};
use picket_trust::audit::Event;

pub use load::LoadError;

use super::deadline::Clock;
use super::job::Progress;
use super::mirror::Mirror;
use super::registry::Registry;
use super::{ExtensionFile, Extensions, Hook, JobError, Origin, Peer, Shared, ZoneCode};

pub(super) struct Attached {
    pub zone: ZoneId,
    pub level: Level,
    pub files: Vec<ExtensionFile>,
    pub gates_only: bool,
    pub is_apart: bool,
    pub origins: Arc<[Origin]>,
    pub clock: Clock,
    pub state: Mutex<State>,
    pub mirror: Mutex<Mirror>,
    pub progress: Mutex<HashMap<u32, Progress>>,
    pub last_job: AtomicU32,
    pub bytes_kept: AtomicUsize,
    pub handle: Arc<dyn ZoneHandle>,
    owner: Weak<Shared>,
    /// Held while factories run.
    loading: tokio::sync::Mutex<()>,
    /// Has a further owner for each call that the zone's gates are judging.
    judging: Arc<()>,
    refusals: AtomicU32,
}

#[derive(Default)]
pub(super) struct State {
    /// What the last load that succeeded has registered. It outlives the zone, so that its gates stay shut.
    pub registry: Registry,
    /// What the load under way has registered so far.
    pub staged: Option<Registry>,
    link: Option<Link>,
    phase: Phase,
    revivals: u32,
}

#[derive(Default, PartialEq)]
enum Phase {
    #[default]
    Loading,
    Running,
    /// Why the last load failed.
    Failed(String),
    Retired,
}

impl Attached {
    pub fn new(
        owner: &Extensions,
        ZoneCode { zone, level, handle, files, gates_only, is_apart }: ZoneCode,
    ) -> Arc<Self> {
        let origins = files
            .iter()
            .map(|file| Origin { zone, level, path: file.path.as_path().into(), label: file.label().into() })
            .collect();
        Arc::new(Self {
            zone,
            level,
            files,
            gates_only,
            is_apart,
            origins,
            clock: Clock::default(),
            state: Mutex::default(),
            mirror: Mutex::default(),
            progress: Mutex::default(),
            last_job: AtomicU32::new(0),
            bytes_kept: AtomicUsize::new(0),
            owner: owner.downgrade(),
            handle,
            loading: tokio::sync::Mutex::default(),
            judging: Arc::default(),
            refusals: AtomicU32::new(0),
        })
    }

    pub fn owner(&self) -> Option<Extensions> {
        self.owner.upgrade().map(Extensions)
    }

    /// Stands in for `earlier`.
    pub fn take_over(&self, earlier: &Self) {
        self.last_job.store(earlier.last_job.load(Ordering::Relaxed), Ordering::Relaxed);
        earlier.remove("its extensions were reloaded");
    }

    /// The zone counts as judging while the result lives.
    pub async fn begin_judging(&self) -> Arc<()> {
        self.settled().await;
        self.judging.clone()
    }

    /// Whether its gates are busy with a call, or are being brought back for one.
    pub fn is_judging(&self) -> bool {
        Arc::strong_count(&self.judging) > 1 || self.loading.try_lock().is_err()
    }

    fn running(&self) -> Option<Link> {
        let state = self.state.lock();
        state.link.clone().filter(|link| state.phase == Phase::Running && link.why_closed().is_none())
    }

    /// The zone, while it runs or loads.
    pub fn peer(&self) -> Option<Peer> {
        let state = self.state.lock();
        let link = state.link.clone().filter(|link| state.phase != Phase::Retired && link.why_closed().is_none())?;
        Some(Peer {
            zone: self.zone,
            level: self.level,
            link,
            origins: self.origins.clone(),
            clock: self.clock.clone(),
        })
    }

    fn why_not_running(&self) -> JobError {
        let (zone, state) = (self.zone, self.state.lock());
        match (&state.phase, state.link.as_ref().and_then(Link::why_closed)) {
            (Phase::Retired, _) => JobError::Removed { zone },
            (Phase::Failed(why), _) => JobError::Down { zone, why: why.clone() },
            (_, Some(why)) => JobError::Down { zone, why: format!("the zone {why}") },
            (_, None) => JobError::Down { zone, why: "they have not loaded".into() },
        }
    }

    fn enter(&self, phase: Phase) {
        let mut state = self.state.lock();
        if state.phase != Phase::Retired {
            state.phase = phase;
        }
    }

    pub fn stop(&self, reason: &str) {
        self.handle.stop(reason);
    }

    /// From now on the zone gets no job, and none of its calls is taken.
    pub fn retire(&self) {
        self.enter(Phase::Retired);
    }

    pub fn is_retired(&self) -> bool {
        self.state.lock().phase == Phase::Retired
    }

    pub fn remove(&self, reason: &str) {
        self.retire();
        let tools = self.state.lock().registry.tool_names();
        for tool in tools {
            self.note(Event::ToolRevoked { tool, reason: reason.to_owned() });
        }
        if let Some(owner) = self.owner() {
            owner.0.setup.ui.detached(self.zone);
            owner.0.setup.mcp.unregister(self.zone, None);
            owner.0.setup.inference.detached(self.zone);
        }
    }

    pub fn tools_changed(&self) {
        if let Some(conversation) = self.owner().and_then(|owner| owner.conversation()) {
            conversation.tools_changed();
        }
    }

    pub fn handles(&self, hook: Hook) -> bool {
        self.state.lock().registry.handles(hook)
    }
}

impl State {
    /// Where a registration goes now.
    pub fn current(&mut self) -> &mut Registry {
        self.staged.as_mut().unwrap_or(&mut self.registry)
    }
}

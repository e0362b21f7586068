//! The life of one zone's extensions: loaded, run afresh, dead, revived, removed.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use futures::FutureExt;
use futures::future::join_all;
use parking_lot::Mutex;
use picket_image::ZoneHandle;
use picket_image::link::Link;
use picket_image::messages::extension::{self as wire, Job, Load, LoadFailure};
use picket_policy::{Level, Zone};
use picket_trust::audit::{AuditError, Event};
use picket_trust::user::Topic;
use serde_json::{Map, Value};

use super::deadline::{self, Clock};
use super::grants::{self, Refusal};
use super::inbox::ZoneInbox;
use super::job::{Progress, Run};
use super::mirror::{Depth, Mirror};
use super::registry::Registry;
use super::{ExtensionError, ExtensionFile, Extensions, Hook, JobError, Mode, Origin, Peer, Shared, ZoneCode};

/// How often a zone that died is started again before it takes a `/reload`.
const REVIVALS: u32 = 3;
/// How many refusals a zone may put in the audit log before it is stopped.
const REFUSALS: u32 = 1000;

#[derive(Clone, Debug, thiserror::Error)]
#[error("the extension {} failed to load: {error}", path.display())]
pub struct LoadError {
    pub path: PathBuf,
    pub error: String,
}

pub(super) struct Attached {
    pub zone: Zone,
    pub level: Level,
    pub files: Vec<ExtensionFile>,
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
    pub fn new(owner: &Extensions, ZoneCode { zone, level, handle, files }: ZoneCode) -> Arc<Self> {
        let origins = files.iter().map(|file| Origin { zone, level, path: file.path.as_path().into() }).collect();
        Arc::new(Self {
            zone,
            level,
            files,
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
            refusals: AtomicU32::new(0),
        })
    }

    pub fn owner(&self) -> Option<Extensions> {
        self.owner.upgrade().map(Extensions)
    }

    /// Stands in for `earlier`, whose gates stay in force until this zone has loaded.
    pub fn take_over(&self, earlier: &Self) {
        self.state.lock().registry = Registry::with_gates_of(&earlier.state.lock().registry);
        self.last_job.store(earlier.last_job.load(Ordering::Relaxed), Ordering::Relaxed);
        earlier.remove("its extensions were reloaded");
    }

    pub async fn load_first(self: &Arc<Self>) -> Result<Vec<LoadError>, JobError> {
        let _loading = self.loading.lock().await;
        for ExtensionFile { path, digest, .. } in &self.files {
            self.audit(Event::ExtensionLoaded { zone: self.zone, path: path.clone(), digest: digest.clone() })?;
        }
        self.load(true).await
    }

    pub async fn restart(self: &Arc<Self>) {
        let _loading = self.loading.lock().await;
        if self.peer().is_some() {
            self.load_again().await;
        }
    }

    /// The link, once the extensions are running on it.
    pub async fn ready(self: &Arc<Self>) -> Result<Link, JobError> {
        if let Some(link) = self.running() {
            return Ok(link);
        }
        let _loading = self.loading.lock().await;
        if self.running().is_none() && self.may_revive() {
            self.revive().boxed().await;
        }
        self.running().ok_or_else(|| self.why_not_running())
    }

    /// Waits until a revival is over, `session_start` included: a gate must have its state back before it judges.
    pub async fn settled(&self) {
        drop(self.loading.lock().await);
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

    fn may_revive(&self) -> bool {
        let mut state = self.state.lock();
        state.revivals += 1;
        state.phase != Phase::Retired && state.revivals <= REVIVALS
    }

    async fn revive(self: &Arc<Self>) {
        self.load_again().await;
        let has_session = self.owner().is_some_and(|owner| owner.agent().is_some());
        if let Some(link) = self.running().filter(|_| has_session && self.handles(Hook::SessionStart)) {
            let event = [("type", "session_start"), ("reason", "reload")];
            let event = Arc::new(event.into_iter().map(|(key, text)| (key.into(), text.into())).collect::<Map<_, _>>());
            if let Err(error) = self.run_on::<Value>(&link, Run::new(Job::Event { event }).timed()).await {
                self.report(None, "session_start", error);
            }
        }
    }

    async fn load_again(self: &Arc<Self>) {
        match self.load(false).await {
            Ok(failures) => failures.into_iter().for_each(|failure| self.report(None, "load", failure)),
            Err(error) => self.report(None, "load", error),
        }
    }

    async fn load(self: &Arc<Self>, is_first: bool) -> Result<Vec<LoadError>, JobError> {
        self.enter(Phase::Loading);
        let loaded = self.run_factories(is_first).await.and_then(|failures| self.commit(failures, is_first));
        self.state.lock().staged = None;
        self.enter(loaded.as_ref().map_or_else(|error| Phase::Failed(error.to_string()), |_| Phase::Running));
        self.tools_changed();
        loaded
    }

    fn enter(&self, phase: Phase) {
        let mut state = self.state.lock();
        if state.phase != Phase::Retired {
            state.phase = phase;
        }
    }

    async fn run_factories(self: &Arc<Self>, reread: bool) -> Result<Vec<LoadFailure>, JobError> {
        let link = self.handle.link().await?;
        self.connect(&link);
        let (Some(owner), Some(peer)) = (self.owner(), self.peer()) else { return Err(self.why_not_running()) };
        if self.level != Level::Trusted {
            // Which names are taken is known only once the other zones have loaded.
            join_all(owner.zones().iter().filter(|other| other.level == Level::Trusted).map(|other| other.settled()))
                .await;
        }
        let setup = &owner.0.setup;
        self.state.lock().staged = Some(Registry::for_extensions(self.files.len()));
        setup.ui.attached(&peer);
        setup.inference.attached(self.zone, &peer.link);

        let file = |file: &ExtensionFile| wire::ExtensionFile {
            path: file.path.to_string_lossy().into(),
            source_info: serde_json::to_value(&file.source).unwrap_or_default(),
        };
        let (mode, taken) = (setup.ui.mode(), owner.names_taken_from(self));
        self.update_mirror(Depth::Status);
        let loaded = link.call(Load {
            files: self.files.iter().map(file).collect(),
            reread,
            cwd: setup.cwd.to_string_lossy().into(),
            mode,
            has_ui: matches!(mode, Mode::Tui | Mode::Rpc),
            is_project: self.zone == Zone::Project,
            withheld: grants::withheld(self.level),
            taken_tools: taken.tools,
            taken_commands: taken.commands,
        });
        tokio::select! {
            failures = loaded => failures.map_err(|error| self.explain(error)),
            () = self.clock.sleep(deadline::LOAD) => {
                self.stop("its extensions did not finish loading");
                Err(JobError::TimedOut { zone: self.zone, after: deadline::LOAD })
            }
        }
    }

    fn connect(self: &Arc<Self>, link: &Link) {
        if self.state.lock().link.replace(link.clone()).as_ref() == Some(link) {
            return;
        }
        *self.mirror.lock() = Mirror::default();
        link.set_inbox(ZoneInbox::new(self));
        let (zone, link) = (Arc::downgrade(self), link.clone());
        tokio::spawn(async move {
            let why = link.closed().await;
            if let Some(zone) = zone.upgrade().filter(|zone| !zone.is_retired()) {
                zone.died(&link, &why);
            }
        });
    }

    /// Puts the staged registrations in force, less those of the extensions that failed.
    fn commit(&self, failures: Vec<LoadFailure>, is_first: bool) -> Result<Vec<LoadError>, JobError> {
        let mut staged = self.state.lock().staged.take().unwrap_or_default();
        let mut errors = Vec::new();
        for LoadFailure { extension, error } in failures {
            let Some(file) = self.files.get(extension) else { continue };
            let failure = LoadError { path: file.path.clone(), error };
            if !is_first && self.state.lock().registry.has_gate(extension) {
                return Err(JobError::Thrown(failure.to_string()));
            }
            staged.discard(extension, &failure.error);
            errors.push(failure);
        }
        let known = self.state.lock().registry.tool_names();
        for tool in staged.tool_names().into_iter().filter(|tool| !known.contains(tool)) {
            self.audit(Event::ToolRegistered { zone: self.zone, tool })?;
        }
        self.state.lock().registry = staged;
        Ok(errors)
    }

    fn died(&self, link: &Link, why: &impl Display) {
        let Some(owner) = self.owner() else { return };
        let (is_current, revivals) = {
            let state = self.state.lock();
            (state.link.as_ref() == Some(link), state.revivals)
        };
        if is_current {
            owner.0.setup.ui.detached(self.zone);
        }
        let next = match revivals < REVIVALS {
            true => "Its extensions start again when they are next needed.",
            false => "Its extensions stay off, and their gates shut, until /reload.",
        };
        owner.0.setup.user.warn(Topic::Sandbox, format!("The {} zone {why}. {next}", self.zone));
        self.note(Event::ZoneStopped { zone: self.zone, reason: why.to_string() });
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
            owner.0.setup.inference.detached(self.zone);
        }
    }

    pub fn tools_changed(&self) {
        if let Some(agent) = self.owner().and_then(|owner| owner.agent()) {
            agent.refresh_tools();
        }
    }

    pub fn handles(&self, hook: Hook) -> bool {
        self.state.lock().registry.handles(hook)
    }

    /// Audits a refusal. A zone that would fill the log with them is stopped.
    pub fn refuse(&self, extension: Option<usize>, call: &str, refusal: &Refusal) {
        if self.refusals.fetch_add(1, Ordering::Relaxed) >= REFUSALS {
            return self.stop("it keeps making calls that its trust level refuses");
        }
        let call: String = call.chars().take(100).collect();
        self.state.lock().current().note_refusal(extension, &call);
        self.note(Event::CallRefused { zone: self.zone, call, reason: refusal.to_string() });
    }

    pub fn report(&self, extension: Option<usize>, event: &str, error: impl Display) {
        let only = (self.origins.len() == 1).then_some(0);
        let path = extension.or(only).and_then(|index| self.origins.get(index)).map(|origin| origin.path.display());
        let extension_path = path.map_or_else(|| format!("<{} zone>", self.zone), |path| path.to_string());
        if let Some(owner) = self.owner() {
            owner.report(ExtensionError { extension_path, event: event.to_owned(), error: error.to_string() });
        }
    }

    /// Records what is about to happen, and must not if this fails.
    pub fn audit(&self, event: Event) -> Result<(), AuditError> {
        self.owner().map_or(Ok(()), |owner| owner.0.setup.audit.record(event))
    }

    /// Records what has happened either way.
    fn note(&self, event: Event) {
        if let (Err(error), Some(owner)) = (self.audit(event), self.owner()) {
            owner.0.setup.user.warn(Topic::General, error.to_string());
        }
    }
}

impl State {
    /// Where a registration goes now.
    pub fn current(&mut self) -> &mut Registry {
        self.staged.as_mut().unwrap_or(&mut self.registry)
    }
}

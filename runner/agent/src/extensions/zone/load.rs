//! Running a zone's factories: at first, for each new session, and after the zone has died.

use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;
use picket_image::link::{Closed, Link};
use picket_image::messages::extension::{self as wire, Job, Load, LoadFailure};
use picket_policy::{Level, Tier};
use picket_trust::audit::Event;
use picket_trust::user::Topic;
use serde_json::Value;

use super::{Attached, Phase};
use crate::extensions::dispatch::as_sent;
use crate::extensions::events::{Nothing, Occasion, Watched};
use crate::extensions::inbox::ZoneInbox;
use crate::extensions::job::Order;
use crate::extensions::mirror::{Depth, Mirror};
use crate::extensions::registry::Registry;
use crate::extensions::{Hook, JobError, Mode, deadline, grants};
use crate::resources::ExtensionFile;

/// How often a zone that died is started again before it takes a `/reload`.
const REVIVALS: u32 = 3;

#[derive(Clone, Debug, thiserror::Error)]
#[error("the extension {} failed to load: {error}", path.display())]
pub struct LoadError {
    pub path: PathBuf,
    pub error: String,
}

impl Attached {
    pub async fn load_first(self: &Arc<Self>) -> Result<Vec<LoadError>, JobError> {
        let _loading = self.loading.lock().await;
        for ExtensionFile { path, digest, .. } in &self.files {
            self.audit(Event::ExtensionLoaded { zone: self.zone, path: path.clone(), digest: digest.clone() })?;
        }
        let failures = self.load(true).await?;
        if self.owner().and_then(|owner| owner.conversation()).is_some_and(|it| it.is_under_way()) {
            self.join_session().await;
        }
        Ok(failures)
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

    fn may_revive(&self) -> bool {
        let mut state = self.state.lock();
        let is_renewed = matches!(state.link.as_ref().and_then(Link::why_closed), Some(Closed::Renewed { .. }));
        state.revivals += u32::from(!is_renewed);
        state.phase != Phase::Retired && state.revivals <= REVIVALS
    }

    async fn revive(self: &Arc<Self>) {
        self.load_again().await;
        if self.owner().is_some_and(|owner| owner.conversation().is_some()) {
            self.join_session().await;
        }
    }

    /// Sends `session_start` to a zone that was not there for it.
    async fn join_session(self: &Arc<Self>) {
        if let Some(link) = self.running().filter(|_| self.handles(Hook::SessionStart)) {
            let start = Watched::SessionStart { reason: Occasion::Reload, previous_session_file: None };
            let event = Arc::new(as_sent(&start, &Nothing {}));
            if let Err(error) =
                self.run_on::<Value>(&link, Order::new(Job::Event { event, turn: (0, self.files.len()) }).timed()).await
            {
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
        setup.mcp.unregister(self.zone, None);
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
            is_project: self.zone.tier == Tier::Project,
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
            let failure = LoadError { path: file.source.path.clone(), error: self.as_written(&error) };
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

    fn died(&self, link: &Link, why: &Closed) {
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
        if !matches!(why, Closed::Renewed { .. }) {
            owner.0.setup.user.warn(Topic::Sandbox, format!("The {} {why}. {next}", self.zone.title()));
        }
        self.note(Event::ZoneStopped { zone: self.zone, reason: why.to_string() });
    }
}

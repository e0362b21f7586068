//! The beginning and the end of a session: start, new, resume, fork, reload and shutdown.

use std::path::Path;
use std::sync::Arc;

use futures::future::BoxFuture;
use picket_models::Message;
use picket_trust::user::Topic;
use serde::Serialize;
use serde::de::IgnoredAny;
use tokio_util::sync::CancellationToken;

use super::activity::{Claim, Doing};
use super::{Agent, AgentError, HostError, Result};
use crate::events::{Event, ForkPosition};
use crate::extensions::events::{Proposal, Watched};
use crate::extensions::{Before, Occasion};
use crate::inference::Change;
use crate::session::Session;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Switched {
    /// The text of the message that a fork was made before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Whether an extension stopped it.
    pub cancelled: bool,
}

const CANCELLED: Switched = Switched { text: None, cancelled: true };

/// Runs in a new session before its `session_start`.
type Setup = Option<BoxFuture<'static, ()>>;

impl Agent {
    /// Opens the first session to the extensions.
    pub async fn start(&self) -> Result<()> {
        self.0.core.options.tools.check()?;
        self.bind_parts();
        self.adopt_session()?;
        self.activity().update(|now| now.started = true);
        self.greet(Occasion::Startup, None).await;
        Ok(())
    }

    /// Stops everything and tells the extensions. The agent takes no input afterwards.
    pub async fn shutdown(&self) {
        self.activity().close();
        self.activity().wait_until(|now| now.is_idle() && !now.is_in_between() && now.shells == 0).await;
        if self.activity().update(|now| std::mem::take(&mut now.started)) {
            self.take_leave(Occasion::Quit, None).await;
        }
    }

    pub async fn new_session(&self, parent: Option<String>, setup: Setup) -> Result<Switched> {
        if self.is_vetoed(Proposal::Switch { reason: Occasion::New, target_session_file: None }).await {
            return Ok(CANCELLED);
        }
        let next = self.session().successor(parent);
        self.switch_to(Some(next), Occasion::New, setup).await.map(|()| Switched::default())
    }

    /// Resumes a stored session. One of another folder goes through that folder's trust decision and mounts.
    pub async fn switch_session(&self, path: &Path) -> Result<Switched> {
        let cwd = self.parts().cwd.clone();
        let path = cwd.join(path);
        let target_session_file = Some(path.to_string_lossy().into_owned());
        if self.is_vetoed(Proposal::Switch { reason: Occasion::Resume, target_session_file }).await {
            return Ok(CANCELLED);
        }
        let (store, is_open) = {
            let session = self.session();
            (session.store().clone(), session.is_at(&path))
        };
        let next = (!is_open).then(|| store.open(&path, &cwd)).transpose()?;
        next.iter().try_for_each(Session::require_folder)?;
        self.switch_to(next, Occasion::Resume, None).await.map(|()| Switched::default())
    }

    /// Goes on in a new session that holds the branch down to an entry.
    pub async fn fork(&self, entry_id: &str, position: ForkPosition) -> Result<Switched> {
        if self.is_vetoed(Proposal::Fork { entry_id, position }).await {
            return Ok(CANCELLED);
        }
        let (next, text) = {
            let session = self.session();
            let entry = session.entry(entry_id).ok_or_else(|| AgentError::NoSuchEntry(entry_id.to_owned()))?;
            match (position, entry.message().map(Arc::as_ref)) {
                (ForkPosition::At, _) => (session.fork(Some(entry_id))?, None),
                (ForkPosition::Before, Some(Message::User(user))) => {
                    (session.fork(entry.parent_id())?, Some(user.content.text().into_owned()))
                }
                (ForkPosition::Before, _) => return Err(AgentError::NotAUserMessage(entry_id.to_owned())),
            }
        };
        self.switch_to(Some(next), Occasion::Fork, None).await.map(|()| Switched { text, cancelled: false })
    }

    /// Forks at the leaf.
    pub async fn clone_session(&self) -> Result<Switched> {
        let leaf = self.session().leaf_id().map(str::to_owned).ok_or(AgentError::EmptySession)?;
        self.fork(&leaf, ForkPosition::At).await
    }

    /// Reads settings, resources and extensions afresh, and stays in the session.
    pub async fn reload(&self) -> Result<()> {
        let claim = self.claim_replacement()?;
        let agent = self.clone();
        uninterrupted(async move {
            let first_tools = || agent.0.core.options.tools.first_tools(agent.settings().default_tools.as_deref());
            let (active, defaults) = (agent.loadout().active_tools(), first_tools());
            agent.take_leave(Occasion::Reload, None).await;
            let outcome = agent.or_begin_again(agent.0.host.reload().await).await;
            let new_defaults = first_tools().into_iter().filter(|tool| !defaults.contains(tool));
            agent.loadout().choose_tools_again(active.into_iter().chain(new_defaults).collect());
            agent.selection().refresh_model();
            drop(claim);
            agent.emit(Event::SessionReplaced);
            agent.greet(Occasion::Reload, None).await;
            outcome
        })
        .await
    }

    async fn is_vetoed(&self, proposal: Proposal<'_>) -> bool {
        let verdict = self.extensions().propose::<IgnoredAny>(proposal, &CancellationToken::new()).await;
        matches!(verdict, Before::Cancelled)
    }

    fn claim_replacement(&self) -> Result<Claim> {
        self.activity()
            .claim(|now: &mut Doing| now.require_idle().map(|()| now.replacing = true), |now| now.replacing = false)
    }

    /// With no `next`, the open session is begun again.
    async fn switch_to(&self, next: Option<Session>, reason: Occasion, setup: Setup) -> Result<()> {
        self.activity().abort_bash();
        self.activity().abort().await;
        let claim = self.claim_replacement()?;
        let resumed = next.as_ref().filter(|_| reason == Occasion::Resume);
        let moves =
            resumed.map_or(Ok(false), |next| self.0.host.follow(next.id(), next.cwd())).map_err(AgentError::Host)?;
        let agent = self.clone();
        uninterrupted(async move {
            agent.activity().wait_until(|now| now.shells == 0).await;
            let file_of = |session: &Session| session.file().map(|file| file.to_string_lossy().into_owned());
            let previous = file_of(&agent.session());
            let target = next.as_ref().map_or_else(|| previous.clone(), file_of);
            agent.take_leave(reason, target).await;

            let parts = agent.parts();
            let mut outcome = Ok(());
            let elsewhere = next
                .as_ref()
                .map(|next| next.cwd().to_owned())
                .filter(|cwd| moves || (*cwd != parts.cwd && cwd != agent.session().cwd()));
            if let Some(cwd) = &elsewhere {
                outcome = agent.or_begin_again(agent.0.host.enter(cwd).await).await.map(|parts| {
                    agent.0.core.parts.set(parts);
                    agent.bind_parts();
                });
            }
            if let Some(next) = next.filter(|_| outcome.is_ok()) {
                *agent.session() = next;
                agent.queues().reset();
                parts.approvals.end_session();
            }
            if elsewhere.is_none() {
                parts.extensions.restart().await;
            }
            outcome = outcome.and(agent.adopt_session());
            if let Some(setup) = setup {
                setup.await;
            }
            drop(claim);
            agent.emit(Event::SessionReplaced);
            agent.greet(reason, previous).await;
            outcome
        })
        .await
    }

    /// When the host has failed, the old extensions, which were told that they are done, begin again.
    async fn or_begin_again<T>(&self, outcome: Result<T, HostError>) -> Result<T> {
        if outcome.is_err() {
            self.extensions().restart().await;
        }
        outcome.map_err(AgentError::Host)
    }

    fn bind_parts(&self) {
        let (parts, weak) = (self.parts(), self.downgrade());
        self.serve_extensions();
        let watcher = weak.clone();
        parts.mcp.watch(move || watcher.upgrade().into_iter().for_each(|agent| agent.loadout().refresh_tools()));
        parts.inference.watch(move |change| match (weak.upgrade(), change) {
            (Some(agent), Change::Providers) => agent.selection().refresh_model(),
            (Some(agent), Change::Used { kind, model, usage }) => {
                agent.transcript().count_usage(kind, &model.provider, &model.id, usage)
            }
            (None, _) => {}
        });
    }

    fn adopt_session(&self) -> Result<()> {
        let parts = self.parts();
        let (id, repairs) = {
            let session = self.session();
            (session.id().to_owned(), session.repairs().to_vec())
        };
        parts.audit.set_session(&id);
        self.0.children.begin_session();
        repairs.into_iter().for_each(|repair| parts.user.warn(Topic::General, repair));
        self.loadout().choose_tools();
        self.selection().choose_model()
    }

    async fn greet(&self, reason: Occasion, previous_session_file: Option<String>) {
        self.extensions().emit(Watched::SessionStart { reason, previous_session_file }).await;
        self.loadout().discover_resources(if reason == Occasion::Reload { reason } else { Occasion::Startup }).await;
    }

    async fn take_leave(&self, reason: Occasion, target_session_file: Option<String>) {
        self.extensions().emit(Watched::SessionShutdown { reason, target_session_file }).await;
    }
}

/// Runs to its end even if the caller goes away, as one in a zone does when that zone is replaced.
async fn uninterrupted(work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
    tokio::spawn(work).await.unwrap_or(Err(AgentError::Closed))
}

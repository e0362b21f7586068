//! The agent: one session, one model, and the loop that drives them.
//!
//! Five parts own its state: [`Activity`], [`Queues`], [`Transcript`], [`Selection`] and [`Loadout`]. [`run`] is the
//! loop, and the other modules are what a user or an extension can set going.

mod activity;
pub mod arguments;
mod batch;
mod bridge;
mod call;
mod child;
mod compact;
mod core;
mod error;
mod images;
mod lent;
mod listeners;
mod loadout;
mod model;
mod nested;
mod output;
mod parts;
mod prompt;
mod queue;
mod recovery;
mod registry;
mod replace;
mod request;
mod routing;
mod run;
mod script_tools;
mod scripts;
mod shell;
mod span;
mod stats;
mod transcript;
mod tree;
mod warming;

use std::sync::{Arc, Weak};

use parking_lot::MutexGuard;
use picket_trust::live::Live;
use tokio_util::sync::CancellationToken;

use self::core::Core;
pub use activity::Activity;
pub use error::AgentError;
pub use listeners::Subscription;
pub use loadout::{CommandInfo, CommandSource, Loadout};
pub use model::{Cycled, Direction, Selection};
pub use parts::{Host, HostError, Options, Parts, ToolChoice};
pub use prompt::{Disposition, Prompt};
pub use queue::Queues;
pub use replace::Switched;
pub use shell::ShellLine;
pub use stats::{ContextUsage, ForkMessage, SessionStats, Tokens};
pub use transcript::Transcript;
pub use tree::Navigated;

use crate::events::Event;
pub use crate::events::{Delivery, ForkPosition, InputSource, TreeOptions};
use crate::extensions::Extensions;
use crate::session::Session;
use crate::settings::Settings;

type Result<T, E = AgentError> = std::result::Result<T, E>;

/// A handle on the agent. Every mode and every extension acts through one.
#[derive(Clone)]
pub struct Agent(Arc<Shared>);

/// A handle that does not keep the agent alive.
#[derive(Clone)]
pub struct WeakAgent(Weak<Shared>);

/// No lock is held while a listener runs, and none but the transcript's tally while another is taken.
struct Shared {
    host: Arc<dyn Host>,
    /// In a child session, the parent's extensions.
    inherited: Option<Extensions>,
    core: Arc<Core>,
    activity: Activity,
    queues: Arc<Queues>,
    transcript: Arc<Transcript>,
    selection: Arc<Selection>,
    loadout: Loadout,
    children: child::Children,
    nesting: nested::Nesting,
    warmer: warming::Warmer,
    shutdown_requested: CancellationToken,
}

impl Agent {
    /// Nothing happens until [`Self::start`], so a listener can subscribe first.
    pub fn new(parts: Parts, session: Session, options: Options, host: Arc<dyn Host>) -> Self {
        Self::build(parts, session, options, host, None)
    }

    fn build(
        parts: Parts,
        session: Session,
        options: Options,
        host: Arc<dyn Host>,
        inherited: Option<Extensions>,
    ) -> Self {
        let core = Arc::new(Core { options, parts: Live::new(parts), listeners: Arc::default() });
        let queues = Arc::new(Queues::new(&core));
        let transcript = Arc::new(Transcript::new(&core, &queues, session));
        let selection = Arc::new(Selection::new(&core, &transcript));
        Self(Arc::new_cyclic(|this| Shared {
            loadout: Loadout::new(&core, &transcript, &selection, scripts::tools(&WeakAgent(this.clone()))),
            activity: Activity::default(),
            children: child::Children::default(),
            nesting: nested::Nesting::default(),
            warmer: warming::Warmer::default(),
            shutdown_requested: CancellationToken::new(),
            host,
            inherited,
            core,
            queues,
            transcript,
            selection,
        }))
    }

    pub fn activity(&self) -> &Activity {
        &self.0.activity
    }

    pub fn queues(&self) -> &Queues {
        &self.0.queues
    }

    pub fn transcript(&self) -> &Transcript {
        &self.0.transcript
    }

    pub fn selection(&self) -> &Selection {
        &self.0.selection
    }

    pub fn loadout(&self) -> &Loadout {
        &self.0.loadout
    }

    pub fn stats(&self) -> SessionStats {
        SessionStats { context_usage: self.context_usage(), ..self.transcript().stats() }
    }

    pub fn context_usage(&self) -> Option<ContextUsage> {
        self.transcript().context_usage(self.selection().answering_model()?.context_window)
    }

    pub fn downgrade(&self) -> WeakAgent {
        WeakAgent(Arc::downgrade(&self.0))
    }

    /// Calls `listener` with each event, in order and on the task that caused it, until the result is dropped.
    pub fn subscribe(&self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Subscription {
        self.0.core.listeners.add(Arc::new(listener))
    }

    pub fn parts(&self) -> Arc<Parts> {
        self.0.core.parts()
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.0.core.settings()
    }

    /// The session tree, locked. Let go of it before the next call to the agent.
    pub fn session(&self) -> MutexGuard<'_, Session> {
        self.transcript().session()
    }

    /// An extension's `ctx.shutdown()`. The mode ends once the agent is idle.
    pub(crate) fn request_shutdown(&self) {
        self.0.shutdown_requested.cancel();
    }

    pub async fn shutdown_requested(&self) {
        self.0.shutdown_requested.cancelled().await;
    }

    fn extensions(&self) -> Extensions {
        self.0.core.extensions()
    }

    /// The extensions that judge each call, and may rewrite what the model gets. A child session has its parent's.
    fn gates(&self) -> Extensions {
        self.0.inherited.clone().unwrap_or_else(|| self.extensions())
    }

    fn emit(&self, event: Event) {
        self.0.core.emit(event);
    }

    async fn announce(&self, event: Event) {
        self.0.core.announce(event).await;
    }
}

impl WeakAgent {
    pub fn upgrade(&self) -> Option<Agent> {
        self.0.upgrade().map(Agent)
    }
}

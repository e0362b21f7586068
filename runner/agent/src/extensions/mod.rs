//! Pi's extension API, on the host's side of the boundary.
//!
//! Events go out through [`hooks`] and [`dispatch`]. Whatever a zone sends comes in through [`inbox`], must pass
//! [`grants`], and is carried out by [`calls`] or by the [`Conversation`].

mod calls;
mod commands;
mod deadline;
mod dispatch;
pub(crate) mod events;
mod gates;
mod grants;
mod hook;
mod hooks;
mod inbox;
mod job;
mod mirror;
mod models;
mod namespaces;
mod outcomes;
mod prompts;
mod registry;
mod servers;
mod tool;
mod ui;
mod zone;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use picket_image::ZoneHandle;
use picket_image::messages::extension::ZoneCall;
use picket_mcp::Servers;
use picket_policy::{Level, ZoneId};
use picket_trust::audit::Audit;
use picket_trust::network::ZoneNetwork;
use picket_trust::user::User;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use calls::{CallError, Caller};
pub use commands::{Command, Flag, FlagError, FlagKind};
pub use deadline::Pause;
pub use events::Occasion;
pub(crate) use gates::Bench;
pub use gates::Changing;
pub use hook::Hook;
pub(crate) use inbox::start;
pub use job::JobError;
pub(crate) use mirror::{Depth, Mirror};
pub(crate) use namespaces::Pending;
pub use outcomes::TrustAnswer;
pub(crate) use outcomes::{Before, DiscoveredFile, Operations, ResourceKind, RunSetup, UserBash};
pub use registry::Summary;
pub(crate) use tool::LoadoutChanges;
pub use ui::{Answer, Dialog, ExtensionError, ExtensionUi, Mode, NotifyLevel, Origin, Peer, Placement, UiUpdate};
pub use zone::LoadError;

use crate::inference::Inference;
use crate::resources::{ExtensionFile, Resources};
use crate::session::Session;
use crate::tools::MutationQueue;
use zone::Attached;

/// What extensions need before there is an agent.
#[derive(Clone)]
pub struct Setup {
    pub cwd: PathBuf,
    pub workspace: PathBuf,
    pub audit: Audit,
    pub user: Arc<dyn User>,
    pub ui: Arc<dyn ExtensionUi>,
    pub inference: Inference,
    pub mcp: Servers,
    pub network: Arc<dyn ZoneNetwork>,
    /// The one that the built-in `edit` and `write` use.
    pub queue: MutationQueue,
}

/// A zone, and the extensions to load in it.
pub struct ZoneCode {
    pub zone: ZoneId,
    /// `Trusted` for the user's and the team's zones.
    pub level: Level,
    pub handle: Arc<dyn ZoneHandle>,
    pub files: Vec<ExtensionFile>,
    /// Whether the extensions are there to judge calls, and add nothing.
    pub gates_only: bool,
    /// Whether policy gives it less than the tools have. It then cannot say what they do.
    pub is_apart: bool,
}

/// What extensions need of the agent that they serve.
#[async_trait]
pub(crate) trait Conversation: Send + Sync {
    /// Carries out a call that is about the session, its tools or its model.
    async fn carry_out(&self, caller: &Caller, call: ZoneCall, cancel: CancellationToken) -> Result<Value, CallError>;

    /// Sets what Pi's synchronous getters read.
    fn describe(&self, mirror: &mut Mirror, depth: Depth);

    fn locked_session(&self) -> MutexGuard<'_, Session>;

    /// Whether the session has had its `session_start`, and no reload is about to send another.
    fn is_under_way(&self) -> bool;

    /// What cancels the run under way: an extension's `ctx.signal`.
    fn run_token(&self) -> Option<CancellationToken>;

    fn offered_resources(&self) -> Arc<Resources>;

    fn tools_changed(&self);
}

/// Gives the conversation for as long as there is one.
type Binding = Box<dyn Fn() -> Option<Box<dyn Conversation>> + Send + Sync>;

/// The extensions of every zone.
#[derive(Clone)]
pub struct Extensions(Arc<Shared>);

struct Shared {
    setup: Setup,
    /// In the order in which handlers run: project, user, team.
    zones: Mutex<BTreeMap<ZoneId, Arc<Attached>>>,
    binding: Mutex<Option<Binding>>,
    passage: watch::Sender<gates::Passage>,
    flag_values: Mutex<BTreeMap<String, Value>>,
    flag_handlers_ran: AtomicBool,
    /// How many dialogs and components wait for the user.
    open_prompts: Mutex<prompts::OpenPrompts>,
}

impl Extensions {
    pub fn new(setup: Setup) -> Self {
        Self(Arc::new(Shared {
            setup,
            zones: Mutex::default(),
            binding: Mutex::default(),
            passage: watch::Sender::default(),
            flag_values: Mutex::default(),
            flag_handlers_ran: AtomicBool::new(false),
            open_prompts: Mutex::default(),
        }))
    }

    /// The same set-up with no zone attached, for a child session.
    pub(crate) fn emptied(&self) -> Self {
        Self::new(self.0.setup.clone())
    }

    /// Loads a zone's extensions from their files, in place of that zone's earlier ones. Zones may be attached side
    /// by side. The result lists the extensions that failed; the others are in use. The caller holds a
    /// [`Changing`], and knows which gates must be up.
    pub async fn attach(&self, code: ZoneCode) -> Result<Vec<LoadError>, JobError> {
        let zone = Attached::new(self, code);
        let earlier = self.0.zones.lock().insert(zone.zone, zone.clone());
        if let Some(earlier) = earlier {
            zone.take_over(&earlier);
        }
        zone.load_first().await
    }

    /// Removes a zone's extensions, tools and gates, and stops its container.
    pub fn revoke(&self, zone: ZoneId, reason: &str) {
        let revoked = self.0.zones.lock().remove(&zone);
        if let Some(revoked) = revoked {
            revoked.remove(reason);
            revoked.tools_changed();
            revoked.stop(reason);
        }
    }

    /// Says that the run is over, so that the end of its zones is no news.
    pub fn close(&self) {
        self.zones().iter().for_each(|zone| zone.retire());
    }

    /// Gives extensions their agent. Until then, only their registrations and dialogs work.
    pub(crate) fn bind(&self, binding: Binding) {
        *self.0.binding.lock() = Some(binding);
    }

    /// Runs every factory afresh, for a new session. The earlier `pi` objects and contexts become stale.
    pub(crate) async fn restart(&self) {
        join_all(self.zones().iter().map(Attached::restart)).await;
    }

    /// Whether any zone subscribes to the event.
    pub(crate) fn handles(&self, hook: Hook) -> bool {
        self.0.zones.lock().values().any(|zone| zone.handles(hook))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.zones.lock().is_empty()
    }

    /// The zones that are running.
    pub fn peers(&self) -> Vec<Peer> {
        self.zones().iter().filter_map(|zone| zone.peer()).collect()
    }

    /// What each extension has registered, and what it was refused.
    pub fn summary(&self) -> Vec<Summary> {
        self.zones().iter().flat_map(|zone| zone.summary()).collect()
    }

    /// Shows an error in the way that the mode shows those of extensions.
    pub fn report(&self, error: ExtensionError) {
        self.0.setup.ui.report(error);
    }

    fn zones(&self) -> Vec<Arc<Attached>> {
        self.0.zones.lock().values().cloned().collect()
    }

    fn conversation(&self) -> Option<Box<dyn Conversation>> {
        self.0.binding.lock().as_ref()?()
    }

    fn downgrade(&self) -> Weak<Shared> {
        Arc::downgrade(&self.0)
    }
}

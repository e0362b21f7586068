//! What an agent is built from.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use picket_mcp::Servers;
use picket_models::ThinkingLevel;
use picket_policy::Level;
use picket_trust::approval::Approvals;
use picket_trust::audit::Audit;
use picket_trust::live::Live;
use picket_trust::user::User;

use crate::admission::Admission;
use crate::extensions::Extensions;
use crate::inference::{Choice, Inference};
use crate::resources::Resources;
use crate::settings::SettingsStore;
use crate::tools::Toolbox;

/// What belongs to one folder. A reload changes them in place.
#[derive(Clone)]
pub struct Parts {
    pub cwd: PathBuf,
    /// How far the project is trusted.
    pub trust: Live<Level>,
    pub settings: SettingsStore,
    pub resources: Live<Resources>,
    pub toolbox: Toolbox,
    /// With every zone attached.
    pub extensions: Extensions,
    pub mcp: Servers,
    pub inference: Inference,
    pub admission: Admission,
    pub approvals: Approvals,
    pub audit: Audit,
    pub user: Arc<dyn User>,
}

/// The command line's choices. They hold for every session that the agent opens.
#[derive(Clone, Default)]
pub struct Options {
    /// `--model`.
    pub model: Option<Choice>,
    /// `--thinking`.
    pub thinking: Option<ThinkingLevel>,
    /// `--models`, or the `enabledModels` setting.
    pub scoped_models: Vec<Choice>,
    pub tools: ToolChoice,
}

/// Pi's tool flags.
#[derive(Clone, Debug, Default)]
pub struct ToolChoice {
    /// Names and `*` patterns of the only tools that exist, or else `+name` and `-name` changes to the default set.
    pub tools: Option<Vec<String>>,
    pub exclude_tools: Vec<String>,
    pub no_builtin_tools: bool,
    pub no_tools: bool,
}

pub type HostError = Box<dyn std::error::Error + Send + Sync>;

/// Whoever makes the parts. The old extensions have had `session_shutdown` by the time it is asked. When it fails, the
/// agent carries on with the old parts.
#[async_trait]
pub trait Host: Send + Sync {
    /// Reads the folder afresh, and loads extensions from their files again.
    async fn reload(&self) -> Result<(), HostError>;

    /// Whether a stored session needs other parts though its folder is this one's, as one that ran in a stage does.
    fn follow(&self, session: &str, cwd: &Path) -> Result<bool, HostError>;

    /// Another folder's parts, under that folder's own trust decision and mounts.
    async fn enter(&self, cwd: &Path) -> Result<Parts, HostError>;
}

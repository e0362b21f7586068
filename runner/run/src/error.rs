//! Why a run cannot start, change or end cleanly.

use std::io;
use std::path::PathBuf;

use picket_agent::admission::Refused;
use picket_agent::extensions::JobError;
use picket_agent::inference::LoadError;
use picket_agent::resources::ResourceError;
use picket_agent::settings::SettingsError;
use picket_image::ZoneUnavailable;
use picket_policy::{Ignored, PolicyError, ZoneId};
use picket_sandbox::SandboxError;
use picket_sandbox::workspace::WorkspaceError;
use picket_trust::approval::SaveError;
use picket_trust::audit::AuditError;
use picket_trust::files::FileError;
use picket_trust::profile::ProfileError;
use picket_trust::project::TrustError;
use picket_trust::stored::StoredError;
use picket_trust::tree::TreeError;
use picket_trust::view::ViewError;

use crate::fetch::FetchError;

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("PI_SYSTEM_POLICY names {}, which does not exist. Correct or unset it", .0.display())]
    NoSystemPolicy(PathBuf),
    #[error("{0}")]
    Ignored(Box<Ignored>),
    #[error("cannot find the pi binary: {0}")]
    NoProgram(io::Error),
    #[error("{0} is not installed, and pi was told to stay offline")]
    Offline(String),
    #[error("cannot {action} {package}: {cause}")]
    Fetch { action: &'static str, package: String, cause: Box<FetchError> },
    #[error("the {zone} zone's extensions did not load: {cause}")]
    ZoneDown { zone: ZoneId, cause: JobError },
    #[error("{}\n{way_out}", problems.join("\n"))]
    Extensions { problems: Vec<String>, way_out: &'static str },
    #[error(
        "your extension {} changed while the sandbox could write it, so it is not loaded. Start pi in a terminal to \
         review the change, or undo it",
        .0.display()
    )]
    OwnCodeChanged(PathBuf),
    #[error("policy's trust.max is denied, so no code of a project runs, not even in a probe")]
    NoProbe,
    #[error("cannot allow {grant}. {lock} Nothing was changed")]
    Locked { grant: String, lock: String },
    #[error("cannot publish port {port}: {cause}. Choose another for the host, as in 8000:{port}")]
    Publish { port: u16, cause: io::Error },
    #[error("{} lies outside the sandbox, and the user has not lent it. They can send it as an @file argument", .0.display())]
    NotLent(PathBuf),
    #[error("the run is over")]
    Over,
    #[error(transparent)]
    Agent(#[from] picket_agent::AgentError),
    #[error(transparent)]
    Denied(#[from] Box<picket_policy::Verdict>),
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error(transparent)]
    Changes(#[from] picket_changes::ChangesError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Models(#[from] LoadError),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Profile(#[from] ProfileError),
    #[error(transparent)]
    Refused(#[from] Refused),
    #[error(transparent)]
    Resources(#[from] ResourceError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error(transparent)]
    Save(#[from] SaveError),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Stored(#[from] StoredError),
    #[error(transparent)]
    Tree(#[from] TreeError),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error(transparent)]
    Unavailable(#[from] ZoneUnavailable),
    #[error(transparent)]
    View(#[from] ViewError),
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
}

pub(crate) type Result<T, E = RunError> = std::result::Result<T, E>;

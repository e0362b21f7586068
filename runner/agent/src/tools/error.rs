use picket_image::ZoneUnavailable;
use picket_image::link::{CallError, Closed};

use super::ReplaceError;
use crate::resources::ImageError;

/// Why a call failed. The model reads the text.
#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("Operation aborted")]
    Aborted,
    #[error("The arguments do not fit the tool: {0}")]
    Arguments(#[from] serde_json::Error),
    #[error("The timeout must be a number of seconds above zero.")]
    BadTimeout,
    #[error("The sandbox did not start, so nothing was done: {0}")]
    Unavailable(#[from] ZoneUnavailable),
    #[error(
        "The sandbox {0} during this call. Whether the call took effect is unknown, and it was not run again. The \
         next call gets a fresh sandbox, without this one's background processes."
    )]
    Lost(Closed),
    #[error("Cannot {action} {path}: {cause}")]
    Refused { action: &'static str, path: String, cause: CallError },
    #[error("Offset {offset} is past the end of {path}, which has {lines} lines.")]
    PastTheEnd { path: String, offset: usize, lines: usize },
    #[error("{path} is not UTF-8, and an edit would damage it. Change it with bash.")]
    NotText { path: String },
    #[error("{path} was not changed: {cause}")]
    Edit { path: String, cause: ReplaceError },
    #[error("Cannot show {path}: {cause}")]
    Image { path: String, cause: ImageError },
    #[error("The pattern is not a valid glob: {0}")]
    Glob(#[from] globset::Error),
    #[error("The search failed: {0}")]
    Search(String),
    /// Why the host did not write or lend a file.
    #[error("{0}")]
    Host(Box<dyn std::error::Error + Send + Sync>),
    /// What an extension's tool threw.
    #[error("{0}")]
    Extension(String),
}

impl ToolError {
    pub(super) fn doing(action: &'static str, path: &str) -> impl FnOnce(CallError) -> Self {
        move |cause| match cause {
            CallError::Closed(closed) => Self::Lost(closed),
            cause => Self::Refused { action, path: path.to_owned(), cause },
        }
    }
}

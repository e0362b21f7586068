//! The workspace: which host folders a run mounts, what in them is covered, and the guard that checks them.

mod checkout;
mod content;
mod copies;
mod covers;
mod explain;
mod guard;
mod judge;
mod locate;
mod mounted;
mod outfit;
mod parts;
mod private;
pub mod quarantine;
mod requests;
mod watch;
mod wire;

use std::path::PathBuf;

use picket_trust::audit::AuditError;
use picket_trust::files::FileError;
use picket_trust::stored::StoredError;
use picket_trust::view::{View, ViewError};

pub use content::{Content, Form};
pub use guard::{is_in_use, recover};
pub use locate::Workspace;
pub use mounted::{Mounted, Renewal, Setup};
pub use requests::Refusal;

/// Why the workspace cannot be mounted as it is, if it needs too many covers. A stage of it needs none. Blocks.
pub fn crowding(view: &View) -> Result<Option<WorkspaceError>, ViewError> {
    let is_in_workspace = |path: &std::path::Path, _| path.starts_with(view.root().root());
    Ok(covers::indispensable(view, &*view.look()?, &is_in_workspace).err())
}

#[derive(Debug, thiserror::Error)]
pub enum WorkspaceError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Stored(#[from] StoredError),
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error(transparent)]
    View(#[from] ViewError),
    #[error("{} cannot be a workspace: {reason}. Start pi in a project's own folder", path.display())]
    Refused { path: PathBuf, reason: &'static str },
    #[error("{} cannot be mounted: {reason}. Name a narrower folder in sandbox.mounts or --mount", path.display())]
    RefusedMount { path: PathBuf, reason: &'static str },
    #[error("{} needs a cover, but the engine takes only UTF-8 paths. Rename it", path.display())]
    NotUtf8 { path: PathBuf },
    #[error(
        "hiding and protecting files takes {count} mounts, most of them in {}, and the limit is {}. Remove some, or \
         name whole folders in sandbox.hide and sandbox.protect",
        picket_trust::tree::printable(folder),
        covers::LIMIT
    )]
    TooManyCovers { count: usize, folder: PathBuf },
    #[error("nothing in quarantine has the id {id}. See `pi quarantine list`")]
    NotQuarantined { id: String },
    #[error("{} exists, so it is not overwritten. Move it away and restore again", path.display())]
    InTheWay { path: PathBuf },
}

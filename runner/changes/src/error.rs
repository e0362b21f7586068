//! Why a checkpoint, an undo or a stage has failed.

use std::io;
use std::path::{Path, PathBuf};

use picket_trust::files::FileError;
use picket_trust::git::ObjectError;
use picket_trust::stored::StoredError;
use picket_trust::tree::printable;
use picket_trust::view::ViewError;

#[derive(Debug, thiserror::Error)]
pub enum ChangesError {
    #[error("nothing was changed, because these have changed since in a way that does not merge:{}", listed(.0))]
    Conflict(Vec<PathBuf>),
    #[error("there is nothing to {0}. See `pi changes list`")]
    Nothing(&'static str),
    #[error("this workspace has no checkpoint or stage called {0}. See `pi changes list`")]
    Unknown(String),
    #[error("{0:?} cannot name a stage. Start with a letter, and use up to 60 letters, digits, dots, - and _")]
    BadName(String),
    #[error("a session is working in the stage {0}. End it first")]
    InUse(String),
    #[error("the stage has no change at {}. See `pi changes diff --stat`", .0.display())]
    Unchanged(PathBuf),
    #[error(
        "the stage {0} was made for another repository than this workspace has now. Apply or drop it, and start a new one"
    )]
    Outdated(String),
    #[error(
        "the stage {stage} has a copy of {}, which has been hidden since. Apply or drop it, and start a new one",
        printable(path)
    )]
    Exposes { stage: String, path: PathBuf },
    #[error("cannot make the branch {branch}: {problem}")]
    Branch { branch: String, problem: String },
    #[error("the stored copy of a file is missing or damaged in {}, so nothing more was done", .0.display())]
    Damaged(PathBuf),
    #[error("{cause}. The rest is written by the next `pi changes` command or prompt here, and nothing is lost")]
    Unfinished { cause: Box<ChangesError> },
    #[error("cannot print the patch: {0}")]
    Output(io::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Object(#[from] ObjectError),
    #[error(transparent)]
    Stored(#[from] StoredError),
    #[error(transparent)]
    View(#[from] ViewError),
}

fn listed(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| format!("\n  {}", printable(path))).collect()
}

pub(crate) fn reading<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> ChangesError {
    move |cause| FileError::reading(path)(cause.into()).into()
}

pub(crate) fn writing<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> ChangesError {
    move |cause| FileError::writing(path)(cause.into()).into()
}

impl ChangesError {
    /// Names the files of a conflict from the workspace's root.
    pub(crate) fn within(self, workspace: &Path) -> Self {
        let relative = |path: PathBuf| path.strip_prefix(workspace).map_or_else(|_| path.clone(), Path::to_owned);
        if let Self::Conflict(paths) = self { Self::Conflict(paths.into_iter().map(relative).collect()) } else { self }
    }
}

use std::io;
use std::path::PathBuf;

use picket_trust::files::FileError;

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(
        "cannot save the session to {}: {cause}. What was saved before is intact. Free some space or fix the file's \
         permissions, then go on with --continue", path.display()
    )]
    Unsaved { path: PathBuf, cause: io::Error },
    #[error("{0} is open in another pi. End that one, or work on a copy with --fork {0}", path.display())]
    InUse { path: PathBuf },
    #[error("{}, line 1: this is not a session's header. The file was left as it is", path.display())]
    NotASession { path: PathBuf },
    #[error("{} is a version {version} session, which only a newer Picket reads", path.display())]
    Newer { path: PathBuf, version: u32 },
    #[error("no session matches \"{0}\". Pick one with --resume")]
    NoMatch(String),
    #[error(
        "\"{0}\" cannot be a session id. Use letters, digits, '-', '_' and '.', with a letter or digit at each end"
    )]
    BadId(String),
    #[error("a session with the id \"{0}\" exists already. Choose another --session-id")]
    IdTaken(String),
    #[error("the session has no entry \"{0}\"")]
    NoEntry(String),
    #[error("entry \"{0}\" is not a message of the current branch, so its content cannot be edited")]
    NotEditable(String),
    #[error("{} is this session's own file. Export to another path", path.display())]
    ExportOverItself { path: PathBuf },
    #[error(
        "the session's folder {} no longer exists. To go on with a copy in this folder: pi --fork {}",
        folder.display(), shlex::try_quote(&file.to_string_lossy()).unwrap_or_default()
    )]
    FolderGone { folder: PathBuf, file: PathBuf },
    #[error("cannot write a session entry as JSON: {0}")]
    Json(#[from] serde_json::Error),
}

//! Where a profile comes from: a folder, or a git repository that is fetched without running any of its content.

use std::ffi::OsStr;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::process::Command;

use super::ProfileError;
use crate::files::{self, Beneath, FileError};

/// Whether the user asked for a fetch, and so waits for it and can answer its questions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    Asked,
    Unattended,
}

/// Keeps git, its credential helpers and ssh from asking.
const NO_QUESTIONS: [(&str, &str); 5] = [
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", "false"),
    ("GCM_INTERACTIVE", "never"),
    ("SSH_ASKPASS", "false"),
    ("SSH_ASKPASS_REQUIRE", "force"),
];

/// Overrides the repository's own attributes, which could start a filter program or change the bytes.
const PLAIN_BYTES: &str = "* -text -filter -ident -working-tree-encoding\n";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Folder(PathBuf),
    /// A URL or `user@host:path`, with an optional `#branch` or `#tag`.
    Git(String),
}

/// A profile's files, not verified yet.
pub(super) struct Fetched {
    pub folder: Beneath,
    _clone: Option<TempDir>,
}

impl Source {
    pub fn parse(text: &str) -> Result<Self, ProfileError> {
        let is_remote = text.split_once(':').is_some_and(|(before, _)| !before.contains('/'));
        if Path::new(text).is_dir() || !is_remote {
            return Ok(Self::Folder(fs::canonicalize(text).map_err(FileError::reading(Path::new(text)))?));
        }
        let authority = text.split_once("://").and_then(|(_, rest)| rest.split('/').next());
        if authority.and_then(|authority| authority.rsplit_once('@')).is_some_and(|(user, _)| user.contains(':')) {
            return Err(ProfileError::PasswordInUrl);
        }
        Ok(Self::Git(text.to_owned()))
    }

    /// A clone goes in a temporary folder in `scratch`. Git is looked for in `path`.
    pub(super) async fn fetch(&self, scratch: &Path, path: &OsStr, manner: Manner) -> Result<Fetched, ProfileError> {
        let url = match self {
            Self::Folder(folder) => return Ok(Fetched { folder: Beneath::open(folder)?, _clone: None }),
            Self::Git(url) => url,
        };
        files::create_private_dir(scratch)?;
        let clone = tempfile::tempdir_in(scratch).map_err(FileError::writing(scratch))?;
        let (url, branch) = url.split_once('#').map_or((url.as_str(), None), |(url, branch)| (url, Some(branch)));
        let branch = branch.map(|branch| format!("--branch={branch}"));
        let mut arguments = vec!["clone", "--quiet", "--depth=1", "--no-checkout", "--template="];
        arguments.extend(branch.as_deref());
        arguments.extend(["--", url, "."]);
        self.git(path, manner, clone.path(), &arguments).await?;
        files::write_atomic(&clone.path().join(".git/info/attributes"), PLAIN_BYTES.as_bytes())?;
        self.git(path, manner, clone.path(), &["reset", "--quiet", "--hard", "--no-recurse-submodules"]).await?;
        Ok(Fetched { folder: Beneath::open(clone.path())?, _clone: Some(clone) })
    }

    async fn git(&self, path: &OsStr, manner: Manner, folder: &Path, arguments: &[&str]) -> Result<(), ProfileError> {
        let mut git = Command::new("git");
        git.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "transfer.fsckObjects=true"]);
        git.args(arguments).env("PATH", path).current_dir(folder).stdin(Stdio::null()).kill_on_drop(true);
        // The other transports, such as `ext::`, run a command that the URL names.
        git.env("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file");
        for other_repository in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"]
        {
            git.env_remove(other_repository);
        }
        if manner == Manner::Unattended {
            git.envs(NO_QUESTIONS);
        }
        let patience = Duration::from_secs(if manner == Manner::Asked { 300 } else { 10 });
        let problem = match tokio::time::timeout(patience, git.output()).await {
            Ok(Ok(output)) if output.status.success() => return Ok(()),
            Ok(Ok(output)) => files::decode(&output.stderr).trim().to_owned(),
            Ok(Err(error)) => format!("git does not start ({error}). Install it, or use a folder"),
            Err(_) => format!("git did not finish in {} seconds", patience.as_secs()),
        };
        Err(ProfileError::Fetch { from: self.to_string(), problem })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::Git(url) => f.write_str(url),
        }
    }
}

//! The files that snapshots share, as hard links named by their content.
//!
//! The pool vouches for nothing: a file is hashed each time it is handed out, and a snapshot is checked without it. It is
//! never mounted, and zones get snapshots read-only, so no zone has a writable name for one of its files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::scan::hash_into;
use crate::files::{self, FileError};

/// All names of a file have one mode, so that is a part of what they share.
pub(super) struct Content<'a> {
    pub sha256: &'a str,
    pub size: u64,
    pub mode: u32,
}

/// Whoever uses it holds the lock of the snapshots.
pub(super) struct Pool {
    pub folder: PathBuf,
}

impl Pool {
    pub fn beside(snapshots: &Path) -> Self {
        Self { folder: snapshots.join(".files") }
    }

    /// Makes `target` a name of the pool's file with this content. `false` when it has no sound one.
    pub fn lend(&self, content: &Content, target: &Path) -> bool {
        let path = self.path_of(content);
        matches!(holds(&path, content), Ok(true)) && fs::hard_link(&path, target).is_ok()
    }

    /// Takes `file` in place of one that was missing, damaged or out of links. Where the file system has no hard
    /// links, each snapshot keeps its own copy.
    pub fn adopt(&self, content: &Content, file: &Path) {
        let path = self.path_of(content);
        let _ = files::create_private_dir(&self.folder);
        let _ = fs::remove_file(&path);
        let _ = fs::hard_link(file, &path);
    }

    /// Removes the files that no snapshot has.
    pub fn prune(&self) -> Result<(), FileError> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if files::is_absent(&error) => return Ok(()),
            entries => entries.map_err(FileError::reading(&self.folder))?,
        };
        let unused = entries.flatten().filter(|entry| entry.metadata().is_ok_and(|found| found.nlink() == 1));
        unused.map(|entry| entry.path()).try_for_each(|path| fs::remove_file(&path).map_err(FileError::writing(&path)))
    }

    fn path_of(&self, content: &Content) -> PathBuf {
        self.folder.join(format!("{}-{:o}", content.sha256, content.mode))
    }
}

fn holds(path: &Path, content: &Content) -> io::Result<bool> {
    let found = fs::symlink_metadata(path)?;
    Ok(found.is_file()
        && (found.len(), found.mode() & 0o7777) == (content.size, content.mode)
        && hash_into(File::open(path)?.take(content.size), io::sink())?.0 == content.sha256)
}

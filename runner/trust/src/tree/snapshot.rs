//! Copies of trees, kept by digest where no zone can write. They share their unchanged files.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::OpenOptionsSyncExt;
use cap_std::fs::OpenOptions;

use super::pool::{Content, Pool};
use super::scan::hash_into;
use super::{Node, Tree, TreeError};
use crate::files::{self, Beneath, FileError};
use crate::paths::Paths;

/// A folder of snapshots.
#[derive(Clone, Debug)]
pub struct Snapshots {
    folder: PathBuf,
}

/// A folder whose content was checked against its digest. It is not pruned while this value lives.
#[derive(Clone, Debug)]
pub struct Snapshot {
    folder: Beneath,
    digest: String,
    tree: Arc<Tree>,
    _in_use: Arc<File>,
}

impl Snapshot {
    /// The folder. It is laid out like the one that the tree was read from.
    pub fn root(&self) -> &Path {
        self.folder.root()
    }

    pub fn folder(&self) -> &Beneath {
        &self.folder
    }

    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }
}

impl Snapshots {
    /// The snapshots of workspace code: a project's gated resources, and user-zone code that lies there.
    pub fn new(paths: &Paths) -> Self {
        Self::in_folder(paths.state().join("snapshots"))
    }

    pub fn in_folder(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// One file of the snapshot with this digest. The rest is not read, so nothing is verified.
    pub(crate) fn peek(&self, digest: &str, path: &Path) -> Result<Option<String>, FileError> {
        files::read_text(&self.folder.join(digest).join(path))
    }

    /// The snapshot with this digest. `None` when there is none, or its content no longer has that digest.
    pub fn open(&self, digest: &str) -> Option<Snapshot> {
        let path = self.folder.join(digest);
        let in_use = File::open(&path).ok()?;
        in_use.lock_shared().ok()?;
        let folder = Beneath::open(&path).ok()?;
        let tree = Tree::scan_all(&folder).ok().filter(|tree| tree.skipped.is_empty() && tree.digest() == digest)?;
        Some(Snapshot { folder, digest: digest.to_owned(), tree: Arc::new(tree), _in_use: Arc::new(in_use) })
    }

    /// A snapshot of `tree`, which was read from `source`. Fails if that content is neither there nor stored.
    pub fn take(&self, source: &Beneath, tree: &Tree) -> Result<Snapshot, TreeError> {
        let digest = tree.digest();
        if let Some(snapshot) = self.open(&digest) {
            return Ok(snapshot);
        }
        let _lock = self.lock()?;
        if let Some(made_meanwhile) = self.open(&digest) {
            return Ok(made_meanwhile);
        }
        let path = self.folder.join(&digest);
        let draft = tempfile::tempdir_in(&self.folder).map_err(FileError::writing(&self.folder))?;
        let pool = Pool::beside(&self.folder);
        for (name, node) in &tree.nodes {
            copy(source, name, node, draft.path(), &pool)?;
        }
        if path.exists() {
            fs::remove_dir_all(&path).map_err(FileError::writing(&path))?;
        }
        fs::rename(draft.path(), &path).map_err(FileError::writing(&path))?;
        self.open(&digest).ok_or(TreeError::Unsteady { path })
    }

    /// Removes every snapshot that is not in use and not among those that `wanted` returns. Returns their number.
    pub(crate) fn prune<E: From<FileError>>(
        &self,
        wanted: impl FnOnce() -> Result<BTreeSet<String>, E>,
    ) -> Result<usize, E> {
        let _lock = self.lock()?;
        let (wanted, pool) = (wanted()?, Pool::beside(&self.folder));
        let mut removed = 0;
        for entry in fs::read_dir(&self.folder).map_err(FileError::reading(&self.folder))?.flatten() {
            let path = entry.path();
            if !path.is_dir() || path == pool.folder || wanted.contains(entry.file_name().to_string_lossy().as_ref()) {
                continue;
            }
            let handle = File::open(&path).map_err(FileError::reading(&path))?;
            if handle.try_lock().is_ok() {
                fs::remove_dir_all(&path).map_err(FileError::writing(&path))?;
                removed += 1;
            }
        }
        pool.prune()?;
        Ok(removed)
    }

    fn lock(&self) -> Result<File, FileError> {
        crate::stored::lock(&self.folder.join("snapshots"))
    }
}

fn copy(source: &Beneath, name: &Path, node: &Node, draft: &Path, pool: &Pool) -> Result<(), TreeError> {
    let target = draft.join(name);
    target.parent().map(files::create_private_dir).transpose()?;
    match node {
        Node::Link { link } => {
            let to_root: PathBuf = name.iter().skip(1).map(|_| "..").collect();
            symlink(to_root.join(link), &target).map_err(FileError::writing(&target))?;
        }
        Node::File { sha256, size, executable } => {
            let content = Content { sha256, size: *size, mode: if *executable { 0o755 } else { 0o644 } };
            if pool.lend(&content, &target) {
                return Ok(());
            }
            let unsteady = || TreeError::Unsteady { path: source.root().join(name) };
            let from =
                source.dir().open_with(name, OpenOptions::new().read(true).nonblock(true)).map_err(|_| unsteady())?;
            let to = File::create_new(&target).map_err(FileError::writing(&target))?;
            let (copied, _) = hash_into(from.take(*size), &to).map_err(FileError::writing(&target))?;
            if copied != *sha256 {
                return Err(unsteady());
            }
            to.set_permissions(fs::Permissions::from_mode(content.mode)).map_err(FileError::writing(&target))?;
            pool.adopt(&content, &target);
        }
    }
    Ok(())
}

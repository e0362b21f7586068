//! The host folders that zones can write, each behind a directory handle.

use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, Metadata};
use picket_trust::files::{Beneath, follow_links};

/// Every method takes an absolute path, and finds nothing outside the folders.
#[derive(Clone, Debug)]
pub(super) struct Trees(pub Vec<Beneath>);

/// Where a path leads.
#[derive(Debug)]
pub(super) struct Trail {
    /// The links on the way, with their targets.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The path without links, whether or not anything is there. `None` when it leaves the folders.
    pub end: Option<PathBuf>,
}

impl Trees {
    /// The innermost folder that holds `path`.
    pub fn holder(&self, path: &Path) -> Option<&Beneath> {
        self.0.iter().filter(|tree| path.starts_with(tree.root())).max_by_key(|tree| tree.root().as_os_str().len())
    }

    fn with<T>(&self, path: &Path, act: impl FnOnce(&Dir, &Path) -> std::io::Result<T>) -> Option<T> {
        let tree = self.holder(path)?;
        act(tree.dir(), tree.relative(path).ok()?).ok()
    }

    /// What is at `path` itself: a link is not followed.
    pub fn metadata(&self, path: &Path) -> Option<Metadata> {
        self.with(path, |dir, path| dir.symlink_metadata(path))
    }

    pub fn children(&self, path: &Path) -> Vec<PathBuf> {
        let entries = self.with(path, |dir, path| dir.read_dir(path)).into_iter().flatten().flatten();
        entries.map(|entry| path.join(entry.file_name())).collect()
    }

    pub fn read(&self, path: &Path) -> Option<Vec<u8>> {
        self.holder(path)?.read(path, picket_trust::files::TEXT_LIMIT).ok()?
    }

    /// Creates a folder at each path where nothing is, and returns those paths.
    pub fn create_folders(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        paths.iter().filter(|path| self.with(path, |dir, path| dir.create_dir(path)).is_some()).cloned().collect()
    }

    /// Follows `path` as the host would, by absolute links too, which a directory handle refuses.
    pub fn follow(&self, path: &Path) -> Trail {
        let (mut links, mut has_left) = (Vec::new(), false);
        let end = follow_links(path, |here| {
            // Links outside are not read, so nothing is known of a path that has been there.
            has_left |= !self.0.iter().any(|tree| here.starts_with(tree.root()) || tree.root().starts_with(here));
            let target = self.with(here, |dir, path| dir.read_link_contents(path)).filter(|_| !has_left)?;
            links.push((here.to_owned(), target.clone()));
            Some(target)
        });
        Trail { links, end: end.filter(|end| !has_left && self.holder(end).is_some()) }
    }
}

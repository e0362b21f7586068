//! The host folders that zones can write, each behind a directory handle.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use cap_std::fs::{Dir, Metadata};
use picket_trust::files::Beneath;

/// As many links as the kernel follows.
const LINK_LIMIT: usize = 40;

/// Every method takes an absolute path, and finds nothing outside the folders.
#[derive(Clone, Debug)]
pub(super) struct Trees(pub Vec<Beneath>);

/// Where a path leads.
#[derive(Debug, Default)]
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

    /// Follows `path` as the host would, by absolute links too, which a directory handle refuses.
    pub fn follow(&self, path: &Path) -> Trail {
        let steps = |path: &Path| path.iter().map(OsString::from).collect::<Vec<_>>();
        let mut ahead = VecDeque::from(steps(path));
        let mut here = PathBuf::new();
        let mut trail = Trail::default();
        while let Some(step) = ahead.pop_front() {
            match Path::new(&step).components().next() {
                Some(Component::ParentDir) => drop(here.pop()),
                Some(Component::CurDir) | None => {}
                Some(_) => here.push(step),
            }
            if let Some(target) = self.with(&here, |dir, path| dir.read_link_contents(path)) {
                steps(&target).into_iter().rev().for_each(|step| ahead.push_front(step));
                trail.links.push((here.clone(), target));
                here.pop();
            }
            let on_the_way = |tree: &Beneath| here.starts_with(tree.root()) || tree.root().starts_with(&here);
            if trail.links.len() > LINK_LIMIT || !self.0.iter().any(on_the_way) {
                return trail;
            }
        }
        trail.end = self.holder(&here).is_some().then_some(here);
        trail
    }
}

//! Mounted host folders, each behind a directory handle.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, Metadata};

use crate::files::{self, Beneath, FileError, follow_links};

/// Every method takes an absolute path, and finds nothing outside the folders.
#[derive(Clone, Debug, Default)]
pub struct Trees(pub Vec<Beneath>);

/// Where a path leads.
#[derive(Debug)]
pub struct Trail {
    /// The links on the way, with their targets.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The path without links, whether or not anything is there. `None` when it leaves the folders.
    pub end: Option<PathBuf>,
    /// Each path that was tried as a link.
    pub visited: Vec<PathBuf>,
}

impl Trees {
    /// The innermost folder that holds `path`.
    pub fn holder(&self, path: &Path) -> Option<&Beneath> {
        self.0.iter().filter(|tree| path.starts_with(tree.root())).max_by_key(|tree| tree.root().as_os_str().len())
    }

    /// `None` when nothing is at `path`, or nothing could be: it is no name, or `act` does not apply to what is there.
    fn with<T>(&self, path: &Path, act: impl FnOnce(&Dir, &Path) -> io::Result<T>) -> Result<Option<T>, FileError> {
        let Some(tree) = self.holder(path) else { return Ok(None) };
        match act(tree.dir(), tree.relative(path)?) {
            Ok(value) => Ok(Some(value)),
            Err(error) if files::is_absent(&error) => Ok(None),
            Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::InvalidFilename) => {
                Ok(None)
            }
            Err(error) => Err(FileError::reading(path)(error)),
        }
    }

    /// See [`Beneath::entry`].
    pub fn entry<'a>(&self, path: &'a Path) -> io::Result<(Dir, &'a std::ffi::OsStr)> {
        self.holder(path.parent().unwrap_or(path)).ok_or(io::ErrorKind::NotFound)?.entry(path)
    }

    /// With the folders above it. It follows no link.
    pub fn make_folder(&self, path: &Path) -> io::Result<()> {
        let is_missing = |folder: &&Path| {
            self.holder(folder).is_some_and(|tree| tree.folder(folder).is_err_and(|it| files::is_absent(&it)))
        };
        let missing: Vec<_> = path.ancestors().take_while(is_missing).collect();
        missing
            .into_iter()
            .rev()
            .try_for_each(|folder| self.entry(folder).and_then(|(above, name)| above.create_dir(name)))
    }

    /// What is at `path` itself: a link is not followed.
    pub fn metadata(&self, path: &Path) -> Result<Option<Metadata>, FileError> {
        self.with(path, |dir, path| dir.symlink_metadata(path))
    }

    pub fn children(&self, path: &Path) -> Result<Vec<PathBuf>, FileError> {
        let list = |dir: &Dir, folder: &Path| dir.read_dir(folder)?.map(|it| Ok(path.join(it?.file_name()))).collect();
        Ok(self.with(path, list)?.unwrap_or_default())
    }

    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, FileError> {
        self.holder(path).map_or(Ok(None), |tree| tree.read(path, files::TEXT_LIMIT))
    }

    /// Follows `path` as the host would, by absolute links too, which a directory handle refuses.
    pub fn follow(&self, path: &Path) -> Result<Trail, FileError> {
        self.follow_past(path, |_| false)
    }

    /// [`Self::follow`], for a caller who knows of some paths that they are no links.
    pub(super) fn follow_past(&self, path: &Path, is_folder: impl Fn(&Path) -> bool) -> Result<Trail, FileError> {
        let (mut links, mut visited, mut has_left, mut failure) = (Vec::new(), Vec::new(), false, None);
        let end = follow_links(path, |here| {
            if is_folder(here) {
                return None;
            }
            // Links outside are not read, so nothing is known of a path that has been there.
            has_left |= !self.0.iter().any(|tree| here.starts_with(tree.root()) || tree.root().starts_with(here));
            if has_left || failure.is_some() {
                return None;
            }
            visited.push(here.to_owned());
            let target = self.with(here, |dir, path| dir.read_link_contents(path)).unwrap_or_else(|error| {
                failure = Some(error);
                None
            })?;
            links.push((here.to_owned(), target.clone()));
            Some(target)
        });
        failure
            .map_or(Ok(Trail { links, visited, end: end.filter(|end| !has_left && self.holder(end).is_some()) }), Err)
    }
}

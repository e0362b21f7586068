//! Which host folders a run mounts: the workspace, the repository that it belongs to, and those that policy adds.

use std::fs;
use std::path::{Path, PathBuf};

use picket_policy::{Access, ExtraMount};
use picket_trust::files::{Beneath, FileError};
use picket_trust::paths::Paths;

use super::locate::{danger, real};
use super::trees::Trees;
use super::{Workspace, WorkspaceError};
use crate::Identity;

pub(super) struct Part {
    /// Canonical, and the same in a zone. Covers are at such paths, so a second name would go around them.
    pub path: PathBuf,
    pub identity: Identity,
    pub writable: bool,
}

pub(super) struct Extent {
    pub parts: Vec<Part>,
    /// The workspace, and every other folder that zones can write.
    pub trees: Trees,
    pub git_dir: PathBuf,
}

impl Extent {
    pub fn of<'a>(
        workspace: &Workspace,
        writable: bool,
        extra: impl Iterator<Item = &'a ExtraMount>,
        paths: &Paths,
    ) -> Result<Self, WorkspaceError> {
        workspace.check(paths)?;
        let mut extent =
            Self { parts: Vec::new(), trees: Trees(Vec::new()), git_dir: workspace.root.root().join(".git") };
        extent.add_folder(workspace.root.clone(), writable)?;
        if let Some((git_dir, repository)) = workspace.outer_repository()
            && danger(repository.root(), paths).is_none()
        {
            extent.git_dir = git_dir;
            extent.add_folder(repository, writable)?;
        }
        let mut named = Vec::new();
        for mount in extra {
            let path = workspace.cwd.join(paths.expand(&mount.path));
            let source = fs::canonicalize(&path).map_err(FileError::reading(&path))?;
            let refuse = |reason| WorkspaceError::RefusedMount { path: path.clone(), reason };
            let metadata = fs::metadata(&source).map_err(FileError::reading(&path))?;
            if let Some(reason) = danger(&source, paths) {
                return Err(refuse(reason));
            }
            let writable = mount.access == Access::Write;
            if metadata.is_dir() && writable {
                extent.add_folder(Beneath::open(&source)?, true)?;
            } else if !metadata.is_dir() && !metadata.is_file() {
                return Err(refuse("it is neither a file nor a folder"));
            } else if extent.trees.holder(&source).is_none() {
                extent.parts.push(Part { path: source.clone(), identity: Identity::of(&metadata), writable });
            }
            named.push((path, source));
        }
        for (path, source) in named {
            let leaves = |part: &Path| {
                let is_link = fs::symlink_metadata(part).is_ok_and(|found| found.is_symlink());
                let holder = part.parent().and_then(|parent| extent.trees.holder(&real(parent)));
                is_link && holder.is_some_and(|tree| !source.starts_with(tree.root()))
            };
            if path.ancestors().any(leaves) {
                return Err(WorkspaceError::RefusedMount {
                    path,
                    reason: "it goes through a link that a zone can change",
                });
            }
        }
        Ok(extent)
    }

    fn add_folder(&mut self, folder: Beneath, writable: bool) -> Result<(), FileError> {
        let opened = folder.dir().try_clone().and_then(|dir| dir.into_std_file().metadata());
        let identity = Identity::of(&opened.map_err(FileError::reading(folder.root()))?);
        self.parts.push(Part { path: folder.root().to_owned(), identity, writable });
        self.trees.0.push(folder);
        Ok(())
    }

    /// Whether the innermost part that holds `path` is writable.
    pub fn is_writable(&self, path: &Path) -> bool {
        let holders = self.parts.iter().filter(|part| path.starts_with(&part.path));
        holders.max_by_key(|part| part.path.as_os_str().len()).is_some_and(|part| part.writable)
    }
}

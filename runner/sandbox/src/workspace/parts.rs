//! Which host folders a run mounts: the workspace, the repository that it belongs to, and those that policy adds.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use picket_policy::{Access, ExtraMount, Policy, WorkspaceMode};
use picket_trust::files::{Beneath, FileError};
use picket_trust::paths::Paths;
use picket_trust::view::{Extent, Part, View, ever_writable};

use super::locate::{danger, real};
use super::{Workspace, WorkspaceError};

impl Workspace {
    /// What a run's zones see under `policy`. Fails when the workspace or a mount would expose the host.
    pub fn view(&self, policy: Arc<Policy>, paths: &Paths) -> Result<View, WorkspaceError> {
        self.check(paths)?;
        let mut extent = self.own_extent(&policy, paths)?;
        self.add_mounts(&mut extent, &policy, paths)?;
        Ok(View::new(&self.root, extent, policy, paths)?)
    }

    /// The same without policy's mounts, for a command that reads the workspace and starts no zone in it.
    pub fn view_alone(&self, policy: Arc<Policy>, paths: &Paths) -> Result<View, WorkspaceError> {
        Ok(View::new(&self.root, self.own_extent(&policy, paths)?, policy, paths)?)
    }

    fn own_extent(&self, policy: &Policy, paths: &Paths) -> Result<Extent, FileError> {
        let access = &policy.sandbox.workspace;
        let (writable, rule) =
            (access.value == WorkspaceMode::Write, access.clone().map(|it| format!("sandbox.workspace = {it}")));
        let mut extent = Extent { git_dir: self.root.root().join(".git"), ..Extent::default() };
        extent.add_folder(self.root.clone(), writable, rule.clone())?;
        if let Some((git_dir, repository)) = self.outer_repository()
            && danger(repository.root(), paths).is_none()
        {
            extent.git_dir = git_dir;
            extent.add_folder(repository, writable, rule)?;
        }
        Ok(extent)
    }

    fn add_mounts(&self, extent: &mut Extent, policy: &Policy, paths: &Paths) -> Result<(), WorkspaceError> {
        let mut named = Vec::new();
        let rule = |key, mount: &ExtraMount| format!("sandbox.{key} = {mount}");
        let mounts =
            policy.sandbox.mounts.iter().map(|it| (it.value.clone(), it.clone().map(|it| rule("mounts", &it))));
        // A toolchain that the user has since removed must not stop every run.
        let toolchains = policy.sandbox.toolchains.iter().filter(|it| it.value.0.exists()).map(|it| {
            let mount = ExtraMount { path: it.value.0.clone(), access: Access::Read };
            (mount.clone(), it.clone().map(|_| rule("toolchains", &mount)))
        });
        for (mount, rule) in mounts.chain(toolchains) {
            let path = self.cwd.join(paths.expand(&mount.path));
            let source = fs::canonicalize(&path).map_err(FileError::reading(&path))?;
            let refuse = |reason| WorkspaceError::RefusedMount { path: path.clone(), reason };
            let metadata = fs::metadata(&source).map_err(FileError::reading(&path))?;
            if let Some(reason) = danger(&source, paths) {
                return Err(refuse(reason));
            }
            let writable = mount.access == Access::Write && !policy.is_staged();
            let is_inside = source.starts_with(self.root.root()) || extent.writable.holder(&source).is_some();
            if !metadata.is_dir() && !metadata.is_file() {
                return Err(refuse("it is neither a file nor a folder"));
            } else if metadata.is_dir() && (writable || !is_inside) {
                extent.add_folder(Beneath::open(&source)?, writable, rule)?;
            } else if !is_inside {
                let (device, inode) = (metadata.dev(), metadata.ino());
                extent.parts.push(Part { path: source.clone(), device, inode, writable, rule });
            }
            named.push((path, source));
        }
        let mut changeable = ever_writable(paths)?;
        changeable.extend(extent.writable.0.iter().chain([&self.root]).map(|tree| tree.root().to_owned()));
        for (path, source) in named {
            let leaves = |part: &Path| {
                let is_link = fs::symlink_metadata(part).is_ok_and(|found| found.is_symlink());
                let folder = part.parent().map(real).unwrap_or_default();
                is_link && changeable.iter().any(|tree| folder.starts_with(tree) && !source.starts_with(tree))
            };
            if path.ancestors().any(leaves) {
                return Err(WorkspaceError::RefusedMount {
                    path,
                    reason: "it goes through a link that a zone can change",
                });
            }
        }
        Ok(())
    }
}

//! What a zone gets of the workspace when it starts: the mounts with their covers, git's setup and the toolchains.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use picket_trust::files::{self, FileError};
use picket_trust::paths::project_key;
use picket_trust::view::GlobalFile;
use sha2::{Digest, Sha256};

use super::covers::Kind;
use super::{Mounted, WorkspaceError};
use crate::{Access, Identity, Mount, ZoneSpec};

impl Mounted {
    /// Fits out a zone that starts now. With [`Access::Read`], nothing of the host's is writable. Blocks.
    pub fn fit_out(&self, spec: &mut ZoneSpec, most: Access) -> Result<(), WorkspaceError> {
        let (extent, state) = (self.view.extent(), &mut *self.state.lock());
        self.wake(state)?;
        state.starts += 1;
        let access = |path: &Path| if extent.is_writable(path) { most } else { Access::Read };
        for part in &extent.parts {
            spec.mounts.push(match self.stage.iter().find(|(path, _)| *path == part.path) {
                Some((_, copy)) if self.view.policy().is_staged() => Mount::draft(copy, most)?.at(&part.path),
                Some((_, copy)) => Mount::following(copy, Access::Read)?.at(&part.path),
                None => {
                    Mount::checked(&part.path, access(&part.path), Identity { device: part.device, inode: part.inode })
                }
            });
        }
        for (path, cover) in &state.covers.0 {
            let identity = Identity { device: cover.stamp.device, inode: cover.stamp.inode };
            let copy = || Mount::following(&state.copies.path(path), Access::Read).map(|mount| mount.at(path));
            spec.mounts.push(match cover.kind {
                Kind::Redacted => copy()?,
                Kind::Hidden if state.copies.has(path) && state.copies.path(path).is_dir() == cover.is_folder => {
                    copy()?
                }
                Kind::Hidden | Kind::Closed if cover.is_folder => Mount::hide_folder(path),
                Kind::Hidden | Kind::Closed => Mount::hide_file(path),
                Kind::Private => self.private.mount(path, cover.is_folder, most)?,
                Kind::Pinned | Kind::ReadOnly if access(path) == Access::Read => continue,
                Kind::Pinned => Mount::checked(path, Access::Write, identity),
                Kind::ReadOnly => Mount::checked(path, Access::Read, identity),
            });
        }
        let toolchains =
            self.view.policy().sandbox.toolchains.iter().filter_map(|it| fs::canonicalize(&it.value.0).ok());
        let path: String = toolchains.map(|folder| format!("{}/bin:", folder.display())).collect();
        spec.env.push(("PICKET_PATH".to_owned(), path));
        Ok(self.set_up_git(spec, most)?)
    }

    fn set_up_git(&self, spec: &mut ZoneSpec, most: Access) -> Result<(), FileError> {
        let config = self.view.git_config_for(&self.policy.get().inside(spec.zone), most == Access::Write);
        spec.mounts.push(self.constant(config.as_bytes())?.at("/etc/gitconfig"));
        for file in GlobalFile::ALL {
            if let Some(bytes) = self.view.global_git_file(file, &self.paths)? {
                spec.mounts.push(self.constant(&bytes)?.at(file.in_zone()));
            }
        }
        spec.mounts.extend(self.other_worktrees().into_iter().map(Mount::hide_file));
        // These outrank the repository's own config.
        let filters = self.view.git_filters();
        for (number, filter) in filters.iter().enumerate() {
            spec.env.push((format!("GIT_CONFIG_KEY_{number}"), format!("filter.{filter}.required")));
            spec.env.push((format!("GIT_CONFIG_VALUE_{number}"), "true".to_owned()));
        }
        spec.env.extend((!filters.is_empty()).then(|| ("GIT_CONFIG_COUNT".to_owned(), filters.len().to_string())));
        Ok(())
    }

    /// The `.git` files of the worktrees that zones do not see. Git would take those for gone, and prune them.
    fn other_worktrees(&self) -> Vec<PathBuf> {
        let (extent, Some(repository)) = (self.view.extent(), self.view.repository()) else { return Vec::new() };
        let pointed_at = |folder: PathBuf| {
            let named = files::decode(&extent.all.read(&folder.join("gitdir")).ok()??);
            let file = files::normalize(&folder.join(named.trim()));
            let back =
                files::read_text(&file).ok().filter(|_| file.ends_with(".git") && extent.part(&file).is_none())??;
            let back = files::normalize(&file.with_file_name(back.strip_prefix("gitdir:")?.trim()));
            (back == folder).then_some(file)
        };
        let folders = extent.all.children(&repository.common.join("worktrees")).unwrap_or_default();
        folders.into_iter().filter_map(pointed_at).collect()
    }

    /// A read-only file with this content, which runs share.
    fn constant(&self, content: &[u8]) -> Result<Mount, FileError> {
        let folder = self.paths.state().join("git");
        let file = folder.join(project_key(Path::new(&hex::encode(Sha256::digest(content)))));
        if !file.exists() {
            files::create_private_dir(&folder)?;
            let write = || {
                let draft = tempfile::NamedTempFile::new_in(&folder)?;
                fs::write(&draft, content)?;
                draft.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
                // Another run's copy must stay: its zones are checked against that file's identity.
                draft
                    .persist_noclobber(&file)
                    .map(drop)
                    .or_else(|lost| if file.exists() { Ok(()) } else { Err(lost.error) })
            };
            write().map_err(FileError::writing(&file))?;
        }
        Mount::following(&file, Access::Read)
    }
}

//! The sandbox's own copies of private paths, and the empty folders on the host that they are mounted on.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use picket_trust::files::{self, Beneath, FileError};
use picket_trust::paths::{Paths, project_key};
use picket_trust::stored::{self, StoredError};
use picket_trust::view::{HUSKY, Trees, View};
use serde::{Deserialize, Serialize};

use super::content::Content;
use crate::{Access, Mount};

pub(super) struct PrivateCopies {
    workspace: Beneath,
    folder: PathBuf,
    is_ephemeral: bool,
    /// The private folders that are covered even if the host has no such folder.
    mount_points: Vec<PathBuf>,
    record: PathBuf,
    /// Every run with private paths in the workspace shares this lock, and the last one removes the mount points.
    in_use: Option<File>,
}

/// The mount points that runs have made.
#[derive(Default, Serialize, Deserialize)]
struct Made {
    folders: BTreeSet<PathBuf>,
}

impl PrivateCopies {
    pub fn open(view: &View, paths: &Paths, is_ephemeral: bool) -> Result<Self, StoredError> {
        let workspace = view.root().clone();
        let folders = if view.policy().is_staged() { BTreeSet::new() } else { view.private_folders() };
        let is_used = !folders.is_empty() || !view.policy().sandbox.private.is_empty();
        let (root, key) = (paths.state().join("private"), project_key(workspace.root()));
        let record = root.join(format!("{key}.json"));
        let in_use = is_used.then(|| {
            files::create_private_dir(&root)?;
            let path = record.with_extension("used");
            File::create(&path).and_then(|file| file.lock_shared().map(|()| file)).map_err(FileError::writing(&path))
        });
        let copies = Self {
            folder: root.join(if is_ephemeral { format!(".{}", uuid::Uuid::new_v4()) } else { key }),
            mount_points: folders.iter().map(|folder| view.relative(folder).to_owned()).collect(),
            in_use: in_use.transpose()?,
            workspace,
            is_ephemeral,
            record,
        };
        copies.make_mount_points()?;
        for husky in folders.iter().filter(|folder| folder.ends_with(HUSKY)) {
            copies.seed(husky).map_err(FileError::writing(&copies.folder))?;
        }
        Ok(copies)
    }

    /// Gives the copy of a folder the host's files, so that hooks which the user has enabled run in zones too.
    fn seed(&self, folder: &Path) -> io::Result<()> {
        let (own, trees) = (self.folder.join(project_key(folder)), Trees(vec![self.workspace.clone()]));
        files::create_private_dir(&own).map_err(io::Error::other)?;
        let copy = Beneath::open(&own).map_err(io::Error::other)?;
        for file in trees.children(folder).unwrap_or_default() {
            if let (Ok(Some(content)), Some(name)) = (Content::read(&trees, &file), file.file_name()) {
                // What a zone has put there instead is its own affair.
                let _ = content.write(&Trees(vec![copy.clone()]), &copy.root().join(name));
            }
        }
        Ok(())
    }

    pub fn is_mount_point(&self, path: &Path) -> bool {
        self.mount_points.iter().any(|point| self.workspace.root().join(point) == path)
    }

    /// Without one, zones would write the host's folder. The user may remove one at any time.
    pub fn make_mount_points(&self) -> Result<(), StoredError> {
        let (dir, mut made) = (self.workspace.dir(), Vec::new());
        for point in &self.mount_points {
            let folders: Vec<_> = point.ancestors().filter(|folder| *folder != Path::new("")).collect();
            made.extend(folders.into_iter().rev().filter(|folder| dir.create_dir(folder).is_ok()).map(Path::to_owned));
        }
        if made.is_empty() {
            return Ok(());
        }
        stored::update(&self.record, |record: &mut Made| {
            record.folders.extend(made);
            Ok(())
        })
    }

    pub fn mount(&self, path: &Path, is_folder: bool, access: Access) -> Result<Mount, FileError> {
        let copy = self.folder.join(project_key(path));
        files::create_private_dir(if is_folder { &copy } else { &self.folder })?;
        if !is_folder {
            File::options().create(true).append(true).open(&copy).map_err(FileError::writing(&copy))?;
        }
        Ok(Mount::following(&copy, access)?.at(path))
    }

    /// Every zone has stopped.
    pub fn close(&self) -> Result<(), StoredError> {
        let Some(in_use) = &self.in_use else { return Ok(()) };
        // Letting go first means that of two runs which end together, one gets the lock.
        if in_use.unlock().is_ok() && in_use.try_lock().is_ok() {
            for folder in stored::load::<Made>(&self.record)?.unwrap_or_default().folders.iter().rev() {
                // The user may have put something there since.
                let _ = self.workspace.dir().remove_dir(folder);
            }
            let _ = fs::remove_file(&self.record);
            in_use.unlock().map_err(FileError::writing(&self.record))?;
        }
        if self.is_ephemeral {
            picket_trust::files::delete_tree(&self.folder)?;
        }
        Ok(())
    }
}

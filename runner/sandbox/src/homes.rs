//! The zones' homes and caches. Their content is a zone's, so the host touches it only beneath a directory handle.
//!
//! ```text
//! homes/shared/ZONE/{home,cache}
//! homes/KEY/ZONE/{home,cache}     with homes/KEY/workspace, a link that names the project
//! runs/RUN/ID/{home,cache}        ephemeral
//! ```

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Permissions, PermissionsExt};
use picket_policy::Zone;
use picket_trust::files::{FileError, create_private_dir, is_absent};
use picket_trust::paths::{Paths, project_key};
use serde::Serialize;
use uuid::Uuid;

use crate::runs::Record;
use crate::{Home, ZoneSpec};

const SHARED: &str = "shared";
/// Never a zone's name: that zone's home would lie behind the link, in the project.
const LABEL: &str = "workspace";

pub(crate) struct ZoneFolders {
    pub home: PathBuf,
    pub cache: PathBuf,
    /// The link to make, and the project that it names.
    label: Option<(PathBuf, PathBuf)>,
}

impl ZoneFolders {
    pub fn of(paths: &Paths, run: &Record, spec: &ZoneSpec) -> Self {
        let (folder, label) = match &spec.home {
            Home::Project(project) => {
                let homes = root(paths).join(project_key(project));
                (homes.join(spec.zone.name()), Some((homes.join(LABEL), project.clone())))
            }
            Home::Shared => (root(paths).join(SHARED).join(spec.zone.name()), None),
            Home::Ephemeral => (run.folder.join(Uuid::new_v4().to_string()), None),
        };
        let code = spec.code_digest.as_ref().map_or_else(|| "any".to_owned(), |digest| project_key(Path::new(digest)));
        Self { home: folder.join("home"), cache: folder.join("cache").join(code), label }
    }

    pub fn create(&self) -> Result<(), FileError> {
        create_private_dir(&self.home)?;
        create_private_dir(&self.cache)?;
        match &self.label {
            Some((link, project)) => match symlink(project, link) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(FileError::writing(link)(error)),
                _ => Ok(()),
            },
            None => Ok(()),
        }
    }
}

/// The kept homes of one project, or those that projects share.
#[derive(Clone, Debug, Serialize)]
pub struct KeptHomes {
    pub project: Option<PathBuf>,
    pub folder: PathBuf,
    pub zones: Vec<Zone>,
}

impl KeptHomes {
    pub(crate) fn caches(&self) -> impl Iterator<Item = PathBuf> {
        self.zones.iter().map(|zone| self.folder.join(zone.name()).join("cache"))
    }
}

pub fn list(paths: &Paths) -> Result<Vec<KeptHomes>, FileError> {
    let describe = |folder: PathBuf| KeptHomes {
        project: fs::read_link(folder.join(LABEL)).ok(),
        zones: [Zone::Tools, Zone::Project, Zone::User, Zone::Team]
            .into_iter()
            .filter(|zone| folder.join(zone.name()).exists())
            .collect(),
        folder,
    };
    Ok(children(&root(paths))?.into_iter().map(describe).collect())
}

/// The host's folder that is the user zone's home.
pub fn user_home(paths: &Paths) -> PathBuf {
    root(paths).join(SHARED).join(Zone::User.name()).join("home")
}

fn root(paths: &Paths) -> PathBuf {
    paths.state().join("homes")
}

/// What is in a folder of the host's, in name order. A missing folder is empty.
pub(crate) fn children(folder: &Path) -> Result<Vec<PathBuf>, FileError> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = match listed {
        Err(error) if is_absent(&error) => Vec::new(),
        listed => listed.map_err(FileError::reading(folder))?,
    };
    paths.sort();
    Ok(paths)
}

/// Deletes a folder that a zone has written to, with any read-only folders in it, as Go's module cache has.
pub(crate) fn delete(folder: &Path) -> Result<(), FileError> {
    let deleted = fs::remove_dir_all(folder).or_else(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            unlock(&Dir::open_ambient_dir(folder, cap_std::ambient_authority())?)?;
            fs::remove_dir_all(folder)
        }
        io::ErrorKind::NotFound => Ok(()),
        _ => Err(error),
    });
    deleted.map_err(FileError::writing(folder))
}

fn unlock(folder: &Dir) -> io::Result<()> {
    for entry in folder.entries()? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            folder.set_permissions(entry.file_name(), Permissions::from_mode(0o700))?;
            unlock(&folder.open_dir_nofollow(entry.file_name())?)?;
        }
    }
    Ok(())
}

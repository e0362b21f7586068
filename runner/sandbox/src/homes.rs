//! The zones' homes and caches. Their content is a zone's, so the host touches it only beneath a directory handle.
//!
//! ```text
//! homes/shared/ZONE/{home,cache}
//! homes/KEY/ZONE/{home,cache}     with homes/KEY/workspace, a link that names the project
//! runs/RUN/ZONE/{home,cache}        ephemeral
//! ```

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use picket_policy::ZoneId;
use picket_trust::files::{FileError, create_private_dir, is_absent};
use picket_trust::paths::{Paths, project_key};
use serde::Serialize;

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
    pub fn of(paths: &Paths, run: &Path, spec: &ZoneSpec) -> Self {
        let (folder, label) = match &spec.home {
            Home::Project(project) => {
                let homes = root(paths).join(project_key(project));
                (homes.join(spec.zone.key()), Some((homes.join(LABEL), project.clone())))
            }
            Home::Shared => (root(paths).join(SHARED).join(spec.zone.key()), None),
            Home::Ephemeral => (run.join(format!("{}-{}", spec.zone.tier, spec.zone)), None),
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
    pub zones: Vec<String>,
}

impl KeptHomes {
    pub(crate) fn caches(&self) -> impl Iterator<Item = PathBuf> {
        self.zones.iter().map(|zone| self.folder.join(zone).join("cache"))
    }
}

pub fn list(paths: &Paths) -> Result<Vec<KeptHomes>, FileError> {
    let describe = |folder: PathBuf| {
        let inside = children(&folder).unwrap_or_default();
        let names = inside.iter().filter_map(|path| path.file_name()?.to_str()).filter(|name| *name != LABEL);
        KeptHomes { project: fs::read_link(folder.join(LABEL)).ok(), zones: names.map(str::to_owned).collect(), folder }
    };
    Ok(children(&root(paths))?.into_iter().map(describe).collect())
}

/// The host's folder that is the home of a zone of the user's tier.
pub fn user_home(paths: &Paths, zone: ZoneId) -> PathBuf {
    root(paths).join(SHARED).join(zone.key()).join("home")
}

/// The host's folder that is the home of a project's tools zone.
pub fn tools_home(paths: &Paths, project: &Path) -> Result<PathBuf, FileError> {
    let folders = ZoneFolders::of(paths, project, &ZoneSpec::new(ZoneId::TOOLS, Home::Project(project.to_owned())));
    folders.create().map(|()| folders.home)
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

//! The zones' homes and caches. Their content is a zone's, so the host touches it only beneath a directory handle.
//!
//! ```text
//! homes/shared/ZONE/{home,cache}
//! homes/KEY/ZONE/{home,cache}     with homes/KEY/workspace, a link that names the project
//! runs/RUN/ZONE/{home,cache}        ephemeral
//! ```
//!
//! Beside a home, `given/` has a link for each path that the user has put there through Picket.

use std::fs::File;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use picket_policy::ZoneId;
use picket_trust::files::{FileError, create_private_dir, delete_tree, is_absent};
use picket_trust::paths::{Paths, project_key};
use serde::Serialize;

use crate::{Home, ZoneSpec};

const SHARED: &str = "shared";
/// Never a zone's name: that zone's home would lie behind the link, in the project.
const LABEL: &str = "workspace";
const GIVEN: &str = "given";
/// Each version of a project's code has a cache of its own. A zone keeps those of its latest few.
const CACHES_KEPT: usize = 3;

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

    /// While the result lives, the cache is not removed.
    pub fn create(&self) -> Result<File, FileError> {
        create_private_dir(&self.home)?;
        if let Some((link, project)) = &self.label {
            make_link(project, link)?;
        }
        let is_new = !self.cache.exists();
        create_private_dir(&self.cache)?;
        let hold = || {
            let cache = File::open(&self.cache)?;
            cache.lock_shared()?;
            cache.set_modified(SystemTime::now()).map(|()| cache)
        };
        let held = hold().map_err(FileError::writing(&self.cache))?;
        if is_new {
            self.drop_old_caches()?;
        }
        Ok(held)
    }

    fn drop_old_caches(&self) -> Result<(), FileError> {
        let mut caches = children(self.cache.parent().unwrap_or(&self.cache))?;
        caches.retain(|cache| *cache != self.cache);
        caches.sort_by_cached_key(|cache| fs::metadata(cache).and_then(|found| found.modified()).ok());
        for cache in caches.iter().rev().skip(CACHES_KEPT - 1) {
            let opened = File::open(cache);
            if !opened.as_ref().is_ok_and(|it| it.try_lock().is_err()) {
                // The next new cache tries again.
                let _ = delete_tree(cache);
            }
        }
        Ok(())
    }
}

fn make_link(target: &Path, link: &Path) -> Result<(), FileError> {
    match symlink(target, link) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(FileError::writing(link)(error)),
        _ => Ok(()),
    }
}

/// Notes that the user has put `path` into `home`. Only such files travel to an engine that is far.
pub fn note_given(home: &Path, path: &Path) -> Result<(), FileError> {
    let notes = home.with_file_name(GIVEN);
    create_private_dir(&notes)?;
    make_link(path, &notes.join(project_key(path)))
}

pub(crate) fn given(home: &Path) -> Result<Vec<PathBuf>, FileError> {
    let notes = children(&home.with_file_name(GIVEN))?;
    notes.iter().map(|note| fs::read_link(note).map_err(FileError::reading(note))).collect()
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
    folders.create().map(|_| folders.home)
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

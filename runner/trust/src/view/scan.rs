//! Finds the entries that deserve a look, in one walk, and afterwards lists only the folders that have changed.
//!
//! It holds names alone: whatever is opened later is opened beneath a handle.

mod news;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use cap_std::fs::Metadata;
use parking_lot::Mutex;
use rustix::fs::Access;

use super::{Stamp, Trees};
use crate::files::is_absent;
use news::News;

/// A folder past either limit is closed: the engine could not mount a cover much deeper.
const DEPTH_LIMIT: usize = 100;
const LENGTH_LIMIT: usize = 3000;
/// Threads pay only once this many folders are waiting.
const WORK_FOR_THREADS: usize = 64;
/// With fewer folders, or in a run of few calls, a `stat` for each costs less than the kernel's watches do.
const FOLDERS_FOR_WATCHES: usize = 256;
const SWEEPS_BEFORE_WATCHES: usize = 6;

/// Says which entries to keep.
pub type Sieve<'a> = &'a (dyn Fn(&Path) -> bool + Sync);

#[derive(Default)]
pub struct Scan {
    folders: HashMap<PathBuf, Folder>,
    sweeps: usize,
    news: Option<News>,
}

#[derive(Default)]
struct Folder {
    /// `None` when it must be listed again.
    stamp: Option<Stamp>,
    finds: Vec<PathBuf>,
    is_closed: bool,
}

impl Scan {
    pub fn of(trees: &Trees, sieve: Sieve) -> Self {
        let mut scan = Self::default();
        scan.descend(trees.0.iter().map(|tree| tree.root().to_owned()).collect(), sieve);
        scan
    }

    pub fn finds(&self) -> BTreeSet<PathBuf> {
        self.folders.values().flat_map(|folder| &folder.finds).cloned().collect()
    }

    pub fn has_finds(&self, known: &HashSet<PathBuf>) -> bool {
        let finds = self.folders.values().flat_map(|folder| &folder.finds);
        finds.clone().count() == known.len() && finds.into_iter().all(|find| known.contains(find))
    }

    /// The folders that could not be looked through.
    pub fn closed(&self) -> BTreeSet<PathBuf> {
        self.folders.iter().filter(|(_, folder)| folder.is_closed).map(|(path, _)| path.clone()).collect()
    }

    /// Brings the scan up to date, and names the folders that may have changed.
    pub fn refresh(&mut self, sieve: Sieve) -> BTreeSet<PathBuf> {
        let stale = self.news.as_mut().and_then(News::take).unwrap_or_else(|| self.sweep());
        let (mut emptied, mut new) = (BTreeSet::new(), Vec::new());
        // A folder comes before what it holds, so a link that took its place is never followed.
        for path in &stale {
            if path.ancestors().any(|above| emptied.contains(above)) {
                continue;
            }
            let mut inner = Vec::new();
            let folder = list(path, sieve, self.news.as_ref(), &mut inner);
            if folder.as_ref().is_none_or(|folder| folder.is_closed) {
                emptied.insert(path.as_path());
            }
            new.extend(inner.into_iter().filter(|inner| !self.folders.contains_key(inner)));
            match folder {
                Some(folder) => self.folders.insert(path.clone(), folder),
                None => self.folders.remove(path),
            };
        }
        if !emptied.is_empty() {
            self.folders.retain(|path, _| !path.ancestors().skip(1).any(|above| emptied.contains(above)));
        }
        self.descend(new, sieve);
        stale
    }

    fn sweep(&mut self) -> BTreeSet<PathBuf> {
        self.sweeps += 1;
        if self.sweeps >= SWEEPS_BEFORE_WATCHES && self.folders.len() >= FOLDERS_FOR_WATCHES && self.news.is_none() {
            self.news = News::open();
            self.news.iter().for_each(|news| self.folders.keys().for_each(|path| news.watch(path)));
        }
        let is_current =
            |path: &Path, folder: &Folder| folder.stamp.is_some() && folder.stamp == stamp(path).ok().flatten();
        self.folders.iter().filter(|(path, folder)| !is_current(path, folder)).map(|(path, _)| path.clone()).collect()
    }

    fn descend(&mut self, mut waiting: Vec<PathBuf>, sieve: Sieve) {
        let news = self.news.as_ref();
        let visit = |path: PathBuf, waiting: &mut Vec<PathBuf>| Some((list(&path, sieve, news, waiting)?, path));
        let mut found = Vec::new();
        while (1..WORK_FOR_THREADS).contains(&waiting.len()) {
            let path = waiting.remove(0);
            found.extend(visit(path, &mut waiting));
        }
        let helpers =
            if waiting.is_empty() { 0 } else { thread::available_parallelism().map_or(1, NonZero::get).min(8) };
        let (shared, found) = (Mutex::new(waiting), Mutex::new(found));
        let work = || {
            let (mut inner, mut own) = (Vec::new(), Vec::new());
            let next = |inner: &mut Vec<PathBuf>| {
                let mut shared = shared.lock();
                shared.append(inner);
                shared.pop()
            };
            while let Some(path) = next(&mut inner) {
                own.extend(visit(path, &mut inner));
            }
            found.lock().append(&mut own);
        };
        thread::scope(|scope| (0..helpers).for_each(|_| drop(scope.spawn(work))));
        self.folders.extend(found.into_inner().into_iter().map(|(folder, path)| (path, folder)));
    }
}

/// `None` when `path` is no folder.
fn stamp(path: &Path) -> io::Result<Option<Stamp>> {
    let found = fs::symlink_metadata(path)?;
    Ok(found.is_dir().then(|| Stamp::of(&Metadata::from_just_metadata(found))))
}

/// Root can enter any folder, but its zones have no capabilities, and could not check the covers in there.
fn is_closed_to_zones(folder: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    let needed = if folder.uid() == 0 {
        0o100
    } else if folder.gid() == 0 {
        0o010
    } else {
        0o001
    };
    folder.mode() & needed == 0 && rustix::process::geteuid().is_root()
}

/// Lists one folder, and adds those in it to `inner`. `None` when it is gone.
fn list(path: &Path, sieve: Sieve, news: Option<&News>, inner: &mut Vec<PathBuf>) -> Option<Folder> {
    let (mut folder, known) = (Folder::default(), inner.len());
    // The watch and the stamp come first, so that no change falls between them and the listing.
    news.inspect(|news| news.watch(path));
    let mut read = || {
        let found =
            Some(fs::symlink_metadata(path)?).filter(fs::Metadata::is_dir).ok_or(io::ErrorKind::NotADirectory)?;
        folder.stamp = Stamp::of(&Metadata::from_just_metadata(found.clone())).settled();
        if path.as_os_str().len() > LENGTH_LIMIT || path.iter().count() > DEPTH_LIMIT {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        rustix::fs::access(path, Access::EXEC_OK)?;
        if is_closed_to_zones(&found) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let path = entry.path();
            if sieve(&path) {
                folder.finds.push(path.clone());
            }
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => inner.push(path),
                Err(error) if !is_absent(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    };
    match read() {
        Ok(()) => Some(folder),
        Err(error) if is_absent(&error) => None,
        Err(_) => {
            inner.truncate(known);
            Some(Folder { finds: Vec::new(), is_closed: true, ..folder })
        }
    }
}

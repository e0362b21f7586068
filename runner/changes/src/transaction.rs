//! Takes a workspace from one tree to another, whole or not at all.
//!
//! New content is first written to drafts beside its place, which is all that needs room. Then the journal gets its
//! name, and from there on the work is finished by whoever comes next. No link is followed, so nothing that a zone has
//! made leads a write elsewhere.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};
use picket_trust::files::{is_absent, open_regular};
use picket_trust::stored;
use picket_trust::tree::printable;
use picket_trust::view::Trees;
use rustix::fs::{Access, AtFlags, FileType};
use serde::{Deserialize, Serialize};

use crate::error::writing;
use crate::scan::describe;
use crate::scope::Scope;
use crate::store::{Id, Store};
use crate::tree::{Difference, Kind, Node, Reader};
use crate::{Changes, ChangesError, Result};

/// With more drafts than this, one `sync` is quicker than one for each.
const MOST_SYNCED: usize = 256;

#[derive(Serialize, Deserialize)]
struct Journal {
    roots: Vec<PathBuf>,
    now: Id,
    next: Id,
    /// In the names of its drafts.
    token: String,
}

/// A file that the host runs, as it is about to be written. A running session's guard must be told.
pub struct Written {
    pub path: PathBuf,
    pub is_link: bool,
    pub is_executable: bool,
    pub bytes: Vec<u8>,
}

struct Work<'a> {
    store: &'a Store,
    trees: Trees,
    /// Each with the draft of its new content.
    steps: Vec<(Difference, Option<PathBuf>)>,
    /// The folders on the way that their owner cannot write, with their modes.
    locked: BTreeMap<PathBuf, u16>,
}

impl Changes {
    /// The catalogue as it is in memory takes effect together with the files.
    pub(crate) fn transact(&mut self, roots: Vec<PathBuf>, now: Id, next: Id) -> Result<()> {
        let [planned, journal, catalogue] = self.journal_paths();
        let plan = Journal { roots, now, next, token: uuid::Uuid::new_v4().simple().to_string()[..8].to_owned() };
        self.store.commit()?;
        stored::save(&catalogue, &self.catalogue)?;
        stored::save(&planned, &plan)?;
        let work = Work::of(&self.store, &plan)?;
        if let Err(error) = work.prepare().and_then(|()| fs::rename(&planned, &journal).map_err(writing(&journal))) {
            work.roll_back();
            let _ = fs::remove_file(&planned);
            return Err(error);
        }
        let _ = fs::File::open(&self.folder).and_then(|folder| folder.sync_all());
        let kept = work.commit(false).map_err(|cause| ChangesError::Unfinished { cause: Box::new(cause) })?;
        self.conclude(&kept)
    }

    pub(crate) fn resume_transaction(&mut self) -> Result<()> {
        let [planned, journal, catalogue] = self.journal_paths();
        if let Some(plan) = stored::load(&planned)? {
            Work::of(&self.store, &plan)?.roll_back();
            fs::remove_file(&planned).map_err(writing(&planned))?;
            self.reports.push("An undo or apply was interrupted before it changed anything.".to_owned());
        }
        let Some(plan) = stored::load(&journal)? else { return Ok(()) };
        let kept = if catalogue.exists() { Work::of(&self.store, &plan)?.commit(true)? } else { Vec::new() };
        self.reports.push("An undo or apply that was interrupted is now finished.".to_owned());
        self.conclude(&kept)
    }

    fn conclude(&mut self, kept: &[PathBuf]) -> Result<()> {
        let [_, journal, catalogue] = self.journal_paths();
        self.reports
            .extend(kept.iter().map(|path| {
                format!("{} changed meanwhile or is not yours, so it was left as it is.", printable(path))
            }));
        if catalogue.exists() {
            fs::rename(&catalogue, self.catalogue_path()).map_err(writing(&catalogue))?;
        }
        fs::remove_file(&journal).map_err(writing(&journal))
    }

    fn journal_paths(&self) -> [PathBuf; 3] {
        ["journal.planned.json", "journal.json", "catalogue.next.json"].map(|name| self.folder.join(name))
    }
}

impl<'a> Work<'a> {
    fn of(store: &'a Store, plan: &Journal) -> Result<Self> {
        let (mut reader, mut steps, mut locked) = (Reader::new(store), Vec::new(), BTreeMap::new());
        for (number, step) in reader.differences(plan.now, plan.next)?.into_iter().enumerate() {
            let mut lasting = None;
            for folder in
                step.path.ancestors().take_while(|folder| plan.roots.iter().any(|root| folder.starts_with(root)))
            {
                let Some(node) = reader.at(plan.now, folder)?.filter(Node::is_folder) else { continue };
                locked.extend((node.mode & 0o700 != 0o700).then(|| (folder.to_owned(), node.mode)));
                if lasting.is_none() && reader.at(plan.next, folder)?.is_some_and(|node| node.is_folder()) {
                    lasting = Some(folder);
                }
            }
            // Beside its place, so that whatever covers that place covers the draft too.
            let draft = lasting.filter(|_| step.to.is_some_and(|to| !to.is_folder()));
            let draft = draft.map(|folder| folder.join(format!(".picket-{}-{number}", plan.token)));
            steps.push((step, draft));
        }
        Ok(Self { store, trees: Scope::around(&plan.roots)?.trees, steps, locked })
    }

    fn prepare(&self) -> Result<()> {
        self.unlock();
        let syncs_each = self.steps.len() <= MOST_SYNCED;
        for (step, draft) in &self.steps {
            if let Ok((folder, _)) = self.trees.entry(&step.path) {
                rustix::fs::accessat(&folder, ".", Access::WRITE_OK, AtFlags::empty()).map_err(writing(&step.path))?;
            }
            if let Some((to, draft)) = step.to.zip(draft.as_ref()) {
                self.write_draft(draft, to, &step.path, syncs_each)?;
            }
        }
        if !syncs_each {
            rustix::fs::sync();
        }
        let has_moved =
            |step: &&Difference| step.from.is_none_or(|from| !from.is_folder()) && !self.holds(&step.path, step.from);
        match self
            .steps
            .iter()
            .map(|(step, _)| step)
            .filter(has_moved)
            .map(|step| step.path.clone())
            .collect::<Vec<_>>()
        {
            moved if moved.is_empty() => Ok(()),
            moved => Err(ChangesError::Conflict(moved)),
        }
    }

    fn roll_back(&self) {
        self.unlock();
        self.steps.iter().filter_map(|(_, draft)| draft.as_ref()).for_each(|draft| _ = self.remove(draft));
        self.locked.iter().rev().for_each(|(folder, mode)| _ = self.set_mode(folder, *mode));
    }

    /// Can be run again from its start. Returns what somebody else has changed meanwhile.
    fn commit(&self, is_resumed: bool) -> Result<Vec<PathBuf>> {
        let is_folder = |node: Option<Node>| node.map(|node| node.is_folder());
        let (mut kept, mut modes) = (Vec::new(), self.locked.clone());
        self.unlock();
        for (Difference { path, from, to }, _) in self.steps.iter().rev() {
            if is_folder(*from) == Some(true) && is_folder(*to) != Some(true) {
                // One that has been filled since stays.
                let _ = self.trees.entry(path).and_then(|(folder, name)| folder.remove_dir(name));
                modes.remove(path);
            } else if is_folder(*from) == Some(false) && is_folder(*to) != Some(false) && self.holds(path, *from) {
                match self.remove(path) {
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => kept.push(path.clone()),
                    removed => removed.map_err(writing(path))?,
                }
            }
        }
        for (Difference { path, from, to }, draft) in &self.steps {
            let (Some(to), place) = (*to, self.trees.entry(path)) else { continue };
            let is_written = match (place, draft) {
                (Err(error), _)
                    if is_absent(&error) || error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error()) =>
                {
                    false
                }
                (Err(error), _) => return Err(writing(path)(error)),
                (Ok((folder, name)), None) => {
                    if folder.symlink_metadata(name).is_err() {
                        folder.create_dir(name).map_err(writing(path))?;
                    }
                    let is_made = folder.symlink_metadata(name).is_ok_and(|found| found.is_dir());
                    // An earlier attempt may have got as far as the modes.
                    if is_made && to.mode & 0o700 != 0o700 {
                        self.set_mode(path, to.mode | 0o700).map_err(writing(path))?;
                    }
                    modes.extend(is_made.then(|| (path.clone(), to.mode)));
                    is_made
                }
                (Ok(_), Some(_)) if is_resumed && self.holds(path, Some(to)) => true,
                (Ok((folder, name)), Some(draft)) if self.holds(path, *from) || self.holds(path, None) => {
                    if is_resumed {
                        self.write_draft(draft, to, path, true)?;
                    }
                    self.trees
                        .entry(draft)
                        .and_then(|(from, draft)| from.rename(draft, &folder, name))
                        .map_err(writing(path))?;
                    continue;
                }
                (Ok(_), Some(_)) => false,
            };
            draft.iter().for_each(|draft| _ = self.remove(draft));
            kept.extend((!is_written).then(|| path.clone()));
        }
        modes.iter().rev().for_each(|(folder, mode)| _ = self.set_mode(folder, *mode));
        Ok(kept)
    }

    /// `path` stands for the draft in errors.
    fn write_draft(&self, draft: &Path, node: Node, path: &Path, syncs: bool) -> Result<()> {
        let _ = self.remove(draft);
        let (folder, name) = self.trees.entry(draft).map_err(writing(path))?;
        if node.kind == Kind::Link {
            return folder.symlink_contents(OsStr::from_bytes(&self.store.get(node.id)?), name).map_err(writing(path));
        }
        let mut file = open_regular(&folder, name, OpenOptions::new().write(true).create_new(true).mode(0o600))
            .map_err(writing(path))?;
        self.store.copy_to(node.id, &mut file, path)?;
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(node.mode.into())).map_err(writing(path))?;
        if syncs { file.sync_all().map_err(writing(path)) } else { Ok(()) }
    }

    /// Whether the disk has this file, this link or nothing at `path`.
    fn holds(&self, path: &Path, node: Option<Node>) -> bool {
        let Ok((folder, name)) = self.trees.entry(path) else { return node.is_none() };
        let (found, node) = match (rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW), node) {
            (Ok(found), Some(node)) => (found, node),
            (found, node) => return found.is_err() && node.is_none(),
        };
        let (stamp, mode, size) = describe(&found);
        match (FileType::from_raw_mode(found.st_mode), node.kind) {
            (FileType::Directory, _) | (_, Kind::Folder | Kind::Left) => false,
            _ if stamp == node.stamp => true,
            (_, Kind::Unstored) => (mode, size) == (node.mode, node.size),
            (FileType::Symlink, Kind::Link) => {
                folder.read_link_contents(name).is_ok_and(|target| Id::of(target.as_os_str().as_bytes()) == node.id)
            }
            (FileType::RegularFile, Kind::File) if (mode, size) == (node.mode, node.size) => {
                let id = open_regular(&folder, name, OpenOptions::new().read(true)).and_then(Id::of_stream);
                id.map_or(mode & 0o400 == 0, |id| id == node.id)
            }
            _ => false,
        }
    }

    fn unlock(&self) {
        self.locked.iter().for_each(|(folder, mode)| _ = self.set_mode(folder, mode | 0o700));
    }

    fn set_mode(&self, folder: &Path, mode: u16) -> io::Result<()> {
        let (above, name) = self.trees.entry(folder)?;
        if above.symlink_metadata(name)?.is_dir() {
            above.set_permissions(name, Permissions::from_mode(mode.into()))
        } else {
            Ok(())
        }
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.trees.entry(path).and_then(|(folder, name)| folder.remove_file(name))
    }
}

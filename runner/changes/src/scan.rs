//! Makes a tree of what is on disk. It reads only what has changed since an earlier tree, and follows no link.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use cap_std::fs::{Permissions, PermissionsExt};
use parking_lot::Mutex;
use picket_trust::view::Sight;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::Result;
use crate::error::{reading, writing};
use crate::scope::{Area, Level, Rules, Scope, may_be_generated};
use crate::spread::Spread;
use crate::store::{Id, LARGE, Store};
use crate::tree::{Kind, Node, Stamp, entries};

/// The most that one scan stores of large files.
const BYTE_LIMIT: u64 = 20 << 30;
const DEPTH_LIMIT: usize = 110;
const READING: OFlags =
    OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

#[derive(Clone, Copy, Default)]
pub(crate) struct Manner {
    /// Whether what the earlier tree covers or leaves out stays so, whatever has become of `.gitignore` and of modes.
    pub follows: bool,
    /// Whether git's own folders, and configs with a credential, are left out.
    pub is_for_stage: bool,
}

pub(crate) struct Scanned {
    pub tree: Id,
    /// The files that there was no room for, and that the earlier tree did not say so of.
    pub unstored: Vec<PathBuf>,
}

struct Scan<'a> {
    store: &'a Store,
    rules: Rules<'a>,
    manner: Manner,
    /// The names of what is concealed, by their folder.
    concealed: HashMap<&'a Path, Vec<&'a OsStr>>,
    started: i64,
    spread: Spread,
    stored_bytes: AtomicU64,
    unstored: Mutex<Vec<PathBuf>>,
}

/// `names` are what the tree calls the scope's folders, as far as they are to be scanned.
pub(crate) fn scan(
    store: &Store,
    scope: &Scope,
    names: &[PathBuf],
    earlier: Option<Id>,
    manner: Manner,
) -> Result<Scanned> {
    let mut concealed: HashMap<_, Vec<_>> = HashMap::new();
    for (path, _) in scope.concealed.iter().filter(|(_, sight)| manner.is_for_stage || **sight != Sight::Redacted) {
        concealed.entry(path.parent().unwrap_or(path)).or_default().extend(path.file_name());
    }
    let started = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as i64);
    let (rules, spread, stored_bytes, unstored) =
        (Rules::new(scope), Spread::new(), AtomicU64::new(0), Mutex::default());
    let scan = Scan { store, rules, manner, concealed, started, spread, stored_bytes, unstored };

    let (earlier, mut listing) = (earlier.and_then(|tree| store.get_unchecked(tree)).unwrap_or_default(), Vec::new());
    for (number, (name, tree)) in names.iter().zip(&scope.trees.0).enumerate() {
        let before = entries(&earlier).find(|(root, _)| root == name).map(|(_, node)| node);
        let folder =
            rustix::fs::openat(tree.dir(), ".", READING | OFlags::DIRECTORY, Mode::empty()).map_err(reading(name))?;
        let stamp = scan.stamp(&rustix::fs::fstat(&folder).map_err(reading(name))?);
        let area = if number == 0 { Area::Plain } else { Area::Git };
        let id = scan.folder(folder.as_fd(), tree.root().to_owned(), None, area, stamp, before)?;
        Node { stamp, id, ..Node::folder(0o700) }.append_to(&mut listing, name.as_os_str());
    }
    Ok(Scanned { tree: store.put(&listing)?, unstored: scan.unstored.into_inner() })
}

#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
pub(crate) fn describe(found: &Stat) -> (Stamp, u16, u64) {
    let changed = (found.st_ctime as i64).saturating_mul(1_000_000_000).saturating_add(found.st_ctime_nsec as i64);
    ((changed, found.st_ino as u64), (found.st_mode as u32 & 0o7777) as u16, found.st_size as u64)
}

/// What cannot be looked at any more, or what even its owner cannot read.
fn is_out_of_reach(error: Errno) -> bool {
    [Errno::NOENT, Errno::NOTDIR, Errno::LOOP, Errno::ACCESS, Errno::PERM, Errno::NXIO, Errno::INVAL].contains(&error)
}

struct Entry<'a> {
    name: &'a OsStr,
    before: Option<Node>,
    node: Option<Node>,
}

impl Scan<'_> {
    /// Nothing while the file is so fresh that a further change could leave its times as they are.
    fn stamp(&self, found: &Stat) -> Stamp {
        let (stamp, ..) = describe(found);
        let tick = if stamp.0 % 1_000_000_000 == 0 { 2_000_000_000 } else { 25_000_000 };
        if stamp.0 < self.started - tick { stamp } else { (0, 0) }
    }

    fn folder(
        &self,
        folder: BorrowedFd,
        path: PathBuf,
        above: Option<&Level>,
        area: Area,
        stamp: Stamp,
        before: Option<Node>,
    ) -> Result<Id> {
        let old_listing = before.filter(Node::is_folder).and_then(|before| self.store.get_unchecked(before.id));
        let old = entries(old_listing.as_deref().unwrap_or_default());
        let names;
        let mut all: Vec<_> = if old_listing.is_some() && stamp != (0, 0) && before.is_some_and(|it| it.stamp == stamp)
        {
            old.map(|(name, node)| Entry { name, before: Some(node), node: None }).collect()
        } else {
            names = list(folder).map_err(reading(&path))?;
            let old: HashMap<_, _> = old.collect();
            names.iter().map(|name| Entry { name, before: old.get(&**name).copied(), node: None }).collect()
        };
        let has = |wanted: &str| all.binary_search_by_key(&OsStr::new(wanted), |entry| entry.name).is_ok();
        let (is_repository, has_ignore_file) = (has(".git"), has(".gitignore"));
        let concealed = self.concealed.get(path.as_path());
        let level = Level { path, above, area, is_repository, has_ignore_file, ignores: OnceLock::new() };

        let mut waiting = Vec::new();
        for entry in &mut all {
            let found = match rustix::fs::statat(folder, entry.name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                found => found.map_err(reading(&level.path))?,
            };
            let is_left = match entry.before.filter(|_| self.manner.follows) {
                Some(before) => before.kind == Kind::Left,
                None => concealed.is_some_and(|names| names.contains(&entry.name)),
            };
            let (stamp, kind) = (self.stamp(&found), FileType::from_raw_mode(found.st_mode));
            // There may be room by now, but within one prompt that would look like a change.
            let is_final = |kind| kind != Kind::Unstored || (self.manner.follows && !self.manner.is_for_stage);
            let is_unchanged = |before: &Node| {
                stamp != (0, 0) && before.stamp == stamp && !before.is_folder() && is_final(before.kind)
            };
            if is_left || (self.manner.is_for_stage && entry.name.eq_ignore_ascii_case(".git")) {
                entry.node = Some(Node::LEFT);
            } else if entry.before.as_ref().is_some_and(is_unchanged) {
                entry.node = entry.before;
            } else {
                let (_, mode, size) = describe(&found);
                waiting.push((entry, kind, Node { mode, size, stamp, ..Node::LEFT }));
            }
        }
        self.spread.each(&mut waiting, &|(entry, kind, node)| {
            let found = match kind {
                FileType::Directory => self.inner_folder(folder, &level, entry, *node)?,
                FileType::RegularFile => self.file(folder, &level, entry, *node)?,
                FileType::Symlink => self.link(folder, &level, entry, *node)?,
                _ => None,
            };
            // To leave out a special file that has taken a covered one's place would hide that the file is gone.
            let is_replaced = self.manner.follows && entry.before.is_some();
            entry.node = found.or(Some(if is_replaced { Node { kind: Kind::Unstored, ..*node } } else { Node::LEFT }));
            Ok::<_, crate::ChangesError>(())
        })?;

        let mut listing = Vec::with_capacity(old_listing.as_ref().map_or(0, Vec::len));
        all.iter().for_each(|entry| entry.node.iter().for_each(|node| node.append_to(&mut listing, entry.name)));
        match before.filter(|_| old_listing.as_ref() == Some(&listing)) {
            Some(before) => Ok(before.id),
            None => self.store.put(&listing),
        }
    }

    fn inner_folder(&self, above: BorrowedFd, level: &Level, entry: &Entry, node: Node) -> Result<Option<Node>> {
        let path = level.path.join(entry.name);
        let area = match entry.before {
            _ if level.area == Area::Git || entry.name == ".git" => Some(Area::Git),
            Some(before) if self.manner.follows => Some(if before.is_ignored { Area::Ignored } else { Area::Plain }),
            // Matching every folder against the ignore files would take as long as the rest.
            Some(before)
                if before.is_folder()
                    && !before.is_ignored
                    && level.area == Area::Plain
                    && !may_be_generated(entry.name) =>
            {
                Some(Area::Plain)
            }
            _ => self.rules.area(level, &path, entry.name),
        };
        let is_too_deep = std::iter::successors(Some(level), |level| level.above).count() > DEPTH_LIMIT;
        let Some(area) = area.filter(|_| !is_too_deep) else { return Ok(None) };
        let _unlocked = self.unlock(&path, node.mode, 0o500);
        let opened = open(above, entry.name, OFlags::DIRECTORY).map_err(reading(&path))?;
        let is_searchable =
            |folder: &OwnedFd| node.mode & 0o111 == 0o111 || rustix::fs::statat(folder, ".", AtFlags::empty()).is_ok();
        let Some(folder) = opened.filter(is_searchable) else { return Ok(None) };
        let id = self.folder(folder.as_fd(), path, Some(level), area, node.stamp, entry.before)?;
        let is_ignored = matches!(area, Area::Ignored | Area::Tracked);
        Ok(Some(Node { kind: Kind::Folder, size: 0, is_ignored, id, ..node }))
    }

    fn file(&self, folder: BorrowedFd, level: &Level, entry: &Entry, node: Node) -> Result<Option<Node>> {
        if !(self.manner.follows && entry.before.is_some() || self.rules.covers_file(level, entry.name, node.size)) {
            return Ok(None);
        }
        let path = level.path.join(entry.name);
        let _unlocked = self.unlock(&path, node.mode, 0o400);
        let Some(file) = open(folder, entry.name, OFlags::empty()).map_err(reading(&path))?.map(File::from) else {
            return Ok(None);
        };
        if !file.metadata().map_err(reading(&path))?.is_file() {
            return Ok(None);
        }
        if node.size < LARGE {
            let mut bytes = Vec::with_capacity(node.size as usize + 1);
            file.take(node.size).read_to_end(&mut bytes).map_err(reading(&path))?;
            return Ok(Some(Node { stamp: node.stamp, ..Node::file(self.store, &bytes, node.mode)? }));
        }
        let within_limit = |bytes: u64| bytes.checked_add(node.size).filter(|bytes| *bytes <= BYTE_LIMIT);
        if !self.store.has_room_for(node.size) || self.stored_bytes.try_update(Relaxed, Relaxed, within_limit).is_err()
        {
            self.unstored.lock().push(path);
            return Ok(Some(Node { kind: Kind::Unstored, ..node }));
        }
        let (id, size) = self.store.put_large(&file, node.size).map_err(writing(&path))?;
        Ok(Some(Node { kind: Kind::File, id, size, ..node }))
    }

    fn link(&self, folder: BorrowedFd, level: &Level, entry: &Entry, node: Node) -> Result<Option<Node>> {
        match rustix::fs::readlinkat(folder, entry.name, Vec::new()) {
            Err(error) if is_out_of_reach(error) => Ok(None),
            _ if entry.before.is_none() && !self.rules.covers_file(level, entry.name, 0) => Ok(None),
            target => {
                let target = target.map_err(reading(&level.path))?;
                Ok(Some(Node {
                    kind: Kind::Link,
                    stamp: node.stamp,
                    ..Node::file(self.store, target.as_bytes(), 0o777)?
                }))
            }
        }
    }

    /// A zone can lock what it has damaged. The mode is back once the result is dropped.
    fn unlock(&self, path: &Path, mode: u16, needed: u16) -> Option<Unlocked<'_>> {
        (self.manner.follows && mode & needed != needed).then_some(())?;
        let unlocked = Unlocked { scope: self.rules.scope, path: path.to_owned(), mode };
        unlocked.set(mode | needed).map(|()| unlocked)
    }
}

struct Unlocked<'a> {
    scope: &'a Scope,
    path: PathBuf,
    mode: u16,
}

impl Unlocked<'_> {
    fn set(&self, mode: u16) -> Option<()> {
        let (folder, name) = self.scope.trees.entry(&self.path).ok()?;
        folder.set_permissions(name, Permissions::from_mode(mode.into())).ok()
    }
}

impl Drop for Unlocked<'_> {
    fn drop(&mut self) {
        self.set(self.mode);
    }
}

fn open(folder: BorrowedFd, name: &OsStr, flags: OFlags) -> Result<Option<OwnedFd>, Errno> {
    rustix::fs::openat(folder, name, READING | flags, Mode::empty())
        .map(Some)
        .or_else(|it| if is_out_of_reach(it) { Ok(None) } else { Err(it) })
}

fn list(folder: BorrowedFd) -> io::Result<Vec<OsString>> {
    let names = rustix::fs::Dir::read_from(folder)?
        .map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| name != "." && name != "..");
    names.sort_unstable();
    Ok(names)
}

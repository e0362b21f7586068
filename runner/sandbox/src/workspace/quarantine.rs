//! Where the guard puts files: one folder each under `quarantine/`, with the file as `item` and a `record.json`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt};
use jiff::Timestamp;
use picket_trust::audit::{Audit, Event};
use picket_trust::files::{Beneath, FileError};
use picket_trust::paths::Paths;
use picket_trust::stored::{self, StoredError};
use picket_trust::view::Trees;
use serde::{Deserialize, Serialize};

use super::WorkspaceError;
use super::content::Content;

const ITEM: &str = "item";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub time: Timestamp,
    /// The mounted folder in which the file appeared.
    pub root: PathBuf,
    /// Where it appeared, for people.
    pub path: String,
    /// The same in hex, when the path is not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    path_bytes: Option<String>,
    /// The digest of what the path has in its place. Restoring overwrites that, and nothing else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    replaces: Option<String>,
}

/// What outlasts single records.
#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    /// The digest of each file that the user restored or approved, so that a run under way does not take it again.
    restored: BTreeMap<String, String>,
    /// Reports that nobody was there to read.
    untold: Vec<String>,
}

#[derive(Clone)]
pub struct Quarantine {
    folder: PathBuf,
    audit: Audit,
}

impl Quarantine {
    pub fn new(paths: &Paths, audit: Audit) -> Self {
        Self { folder: paths.state().join("quarantine"), audit }
    }

    /// Where the quarantined file itself is.
    pub fn item(&self, record: &Record) -> PathBuf {
        self.folder.join(&record.id).join(ITEM)
    }

    /// Oldest first.
    pub fn list(&self) -> Result<Vec<Record>, WorkspaceError> {
        let mut records: Vec<Record> = Vec::new();
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            records.extend(stored::load(&entry.path().join("record.json"))?);
        }
        records.sort_by_key(|record| record.time);
        Ok(records)
    }

    pub fn restore(&self, id: &str) -> Result<Record, WorkspaceError> {
        let record = self.list()?.into_iter().find(|record| record.id == id);
        let record = record.ok_or_else(|| WorkspaceError::NotQuarantined { id: id.to_owned() })?;
        let bytes = record.path_bytes.as_ref().and_then(|bytes| hex::decode(bytes).ok());
        let path = Path::new(OsStr::from_bytes(bytes.as_deref().unwrap_or(record.path.as_bytes())));
        let (tree, held) = (Beneath::open(&record.root)?, Beneath::open(&self.folder.join(id))?);
        let relative = tree.relative(path)?;
        let (trees, content) = (Trees(vec![tree.clone()]), self.content(&record));
        let present = || Content::read(&trees, path).ok().flatten().map(|it| it.digest());
        let is_replacing = tree.dir().symlink_metadata(relative).is_ok();
        if is_replacing && (record.replaces.is_none() || record.replaces != present() || content.is_none()) {
            return Err(WorkspaceError::InTheWay { path: path.to_owned() });
        }
        self.audit.record(Event::QuarantineRestored { path: record.path.clone().into(), id: record.id.clone() })?;
        self.approve(content.iter().map(|content| (path, content.digest())))?;
        // A copy, because a zone may have kept another hard link to the quarantined file.
        let put_back = || match content.filter(|_| is_replacing) {
            Some(content) => content.write(&trees, path),
            None => {
                relative.parent().map(|parent| tree.dir().create_dir_all(parent)).transpose()?;
                copy(held.dir(), Path::new(ITEM), tree.dir(), relative)
            }
        };
        put_back().map_err(FileError::writing(path))?;
        fs::remove_dir_all(held.root()).map_err(FileError::writing(held.root()))?;
        Ok(record)
    }

    /// Notes that these paths are to have the content with these digests, so that no run's guard takes it.
    pub fn approve<'a>(&self, files: impl IntoIterator<Item = (&'a Path, String)>) -> Result<(), StoredError> {
        let files: Vec<_> =
            files.into_iter().map(|(path, digest)| (path.to_string_lossy().into_owned(), digest)).collect();
        if files.is_empty() { Ok(()) } else { self.change_ledger(|ledger| ledger.restored.extend(files)) }
    }

    pub(super) fn is_approved(&self, path: &Path, content: &Content) -> bool {
        let ledger: Ledger = stored::load(&self.ledger()).ok().flatten().unwrap_or_default();
        ledger.restored.get(&*path.to_string_lossy()) == Some(&content.digest())
    }

    /// `None` when it is too large to show.
    pub(super) fn content(&self, record: &Record) -> Option<Content> {
        let folder = Beneath::open(&self.folder.join(&record.id)).ok()?;
        let item = folder.root().join(ITEM);
        Content::read(&Trees(vec![folder]), &item).ok()?
    }

    /// Moves a file or a link here, and puts `earlier` in its place.
    pub(super) fn take(
        &self,
        tree: &Beneath,
        path: &Path,
        earlier: Option<&Content>,
    ) -> Result<Record, WorkspaceError> {
        let relative = tree.relative(path)?;
        let mode = tree.dir().symlink_metadata(relative).ok().filter(|found| found.is_file()).map(|found| found.mode());
        let record = self.admit(tree, path, earlier, |held| {
            tree.dir().rename(relative, held.dir(), ITEM).or_else(|_| {
                copy(tree.dir(), relative, held.dir(), Path::new(ITEM))?;
                tree.dir().remove_file(relative)
            })
        })?;
        if let Some(earlier) = earlier {
            // A config with a token in it must not become readable to others.
            let mut private = OpenOptions::new();
            let _ = tree
                .dir()
                .open_with(relative, private.write(true).create_new(true).mode(mode.unwrap_or(0o644) & 0o666));
            earlier.write(&Trees(vec![tree.clone()]), path).map_err(FileError::writing(path))?;
        }
        Ok(record)
    }

    /// Keeps what a zone wanted `path` to have in place of `present`.
    pub(super) fn hold(
        &self,
        tree: &Beneath,
        path: &Path,
        present: Option<&Content>,
        wanted: &Content,
    ) -> Result<Record, WorkspaceError> {
        self.admit(tree, path, present, |held| wanted.write(&Trees(vec![held.clone()]), &held.root().join(ITEM)))
    }

    fn admit(
        &self,
        tree: &Beneath,
        path: &Path,
        replaces: Option<&Content>,
        fill: impl FnOnce(&Beneath) -> io::Result<()>,
    ) -> Result<Record, WorkspaceError> {
        let id = uuid::Uuid::new_v4().simple().to_string()[..8].to_owned();
        let record = Record {
            id: id.clone(),
            time: Timestamp::now(),
            root: tree.root().to_owned(),
            path: path.to_string_lossy().into_owned(),
            path_bytes: path.to_str().is_none().then(|| hex::encode(path.as_os_str().as_bytes())),
            replaces: replaces.map(Content::digest),
        };
        self.audit.record(Event::Quarantined { path: record.path.clone().into(), id: id.clone() })?;
        stored::save(&self.folder.join(&id).join("record.json"), &record)?;
        let held = Beneath::open(&self.folder.join(&id))?;
        fill(&held).inspect_err(|_| drop(fs::remove_dir_all(held.root()))).map_err(FileError::writing(path))?;
        Ok(record)
    }

    pub(super) fn keep_reports(&self, reports: Vec<String>) -> Result<(), StoredError> {
        if reports.is_empty() { Ok(()) } else { self.change_ledger(|ledger| ledger.untold.extend(reports)) }
    }

    /// The reports of checks that ran after a crash. Each is returned once.
    pub(super) fn untold_reports(&self) -> Result<Vec<String>, StoredError> {
        match stored::load::<Ledger>(&self.ledger())? {
            Some(ledger) if !ledger.untold.is_empty() => {
                self.change_ledger(|ledger| std::mem::take(&mut ledger.untold))
            }
            _ => Ok(Vec::new()),
        }
    }

    fn ledger(&self) -> PathBuf {
        self.folder.join("ledger.json")
    }

    fn change_ledger<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> Result<T, StoredError> {
        stored::update(&self.ledger(), |ledger| Ok(change(ledger)))
    }
}

fn copy(from: &Dir, source: &Path, to: &Dir, target: &Path) -> io::Result<()> {
    if let Ok(link) = from.read_link_contents(source) {
        return to.symlink_contents(link, target);
    }
    let never_block = rustix::fs::OFlags::NONBLOCK.bits().cast_signed();
    let mut source = from.open_with(source, OpenOptions::new().read(true).custom_flags(never_block))?.into_std();
    let mut target = to.open_with(target, OpenOptions::new().write(true).create_new(true))?.into_std();
    io::copy(&mut source, &mut target)?;
    target.set_permissions(source.metadata()?.permissions())
}

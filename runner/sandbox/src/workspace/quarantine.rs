//! Where the guard puts files: one folder each under `quarantine/`, with the file as `item` and a `record.json`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use jiff::Timestamp;
use picket_trust::audit::{Audit, Event};
use picket_trust::files::{self, Beneath, FileError, TEXT_LIMIT};
use picket_trust::paths::Paths;
use picket_trust::stored::{self, StoredError};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::WorkspaceError;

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
}

/// What outlasts single records.
#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    /// The digest of each restored file, so that a run under way does not take it again.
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
        if tree.dir().symlink_metadata(relative).is_ok() {
            return Err(WorkspaceError::InTheWay { path: path.to_owned() });
        }
        self.audit.record(Event::QuarantineRestored { path: record.path.clone().into(), id: record.id.clone() })?;
        let digest = digest(&held, Path::new(ITEM));
        self.change_ledger(|ledger| ledger.restored.extend(digest.map(|digest| (record.path.clone(), digest))))?;
        // A copy, because a zone may have kept another hard link to the quarantined file.
        let put_back = || {
            relative.parent().map(|parent| tree.dir().create_dir_all(parent)).transpose()?;
            copy(held.dir(), Path::new(ITEM), tree.dir(), relative)
        };
        put_back().map_err(FileError::writing(path))?;
        fs::remove_dir_all(held.root()).map_err(FileError::writing(held.root()))?;
        Ok(record)
    }

    /// Moves a file or a link here, and returns what the user must be told.
    pub(super) fn take(&self, tree: &Beneath, path: &Path) -> Option<String> {
        let ledger: Ledger = stored::load(&self.ledger()).ok().flatten().unwrap_or_default();
        let restored = ledger.restored.get(&*path.to_string_lossy());
        if restored.is_some() && restored == digest(tree, path).as_ref() {
            return None;
        }
        let finding = format!("{} appeared during the run, and the host would run it by itself", path.display());
        match self.move_here(tree, path) {
            Ok(id) => Some(format!("{finding}. It is now in quarantine. If you want it: pi quarantine restore {id}")),
            // Another run in the same workspace was quicker.
            Err(_) if fs::symlink_metadata(path).is_err_and(|error| files::is_absent(&error)) => None,
            Err(error) => Some(format!("{finding}. Review or delete it now: it could not be quarantined ({error})")),
        }
    }

    fn move_here(&self, tree: &Beneath, path: &Path) -> Result<String, WorkspaceError> {
        let id = uuid::Uuid::new_v4().simple().to_string()[..8].to_owned();
        let record = Record {
            id: id.clone(),
            time: Timestamp::now(),
            root: tree.root().to_owned(),
            path: path.to_string_lossy().into_owned(),
            path_bytes: path.to_str().is_none().then(|| hex::encode(path.as_os_str().as_bytes())),
        };
        let relative = tree.relative(path)?;
        self.audit.record(Event::Quarantined { path: record.path.clone().into(), id: id.clone() })?;
        stored::save(&self.folder.join(&id).join("record.json"), &record)?;
        let held = Beneath::open(&self.folder.join(&id))?;
        let moved = tree.dir().rename(relative, held.dir(), ITEM).or_else(|_| {
            copy(tree.dir(), relative, held.dir(), Path::new(ITEM))?;
            tree.dir().remove_file(relative)
        });
        if let Err(cause) = moved {
            let _ = fs::remove_dir_all(held.root());
            return Err(FileError::writing(path)(cause).into());
        }
        Ok(id)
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

/// The digest of a file's content, or of a link's target.
fn digest(tree: &Beneath, path: &Path) -> Option<String> {
    let (kind, bytes) = match tree.dir().read_link_contents(tree.relative(path).ok()?) {
        Ok(target) => ("link", target.as_os_str().as_bytes().to_vec()),
        Err(_) => ("file", tree.read(path, TEXT_LIMIT).ok()??),
    };
    Some(format!("{kind}:{}", hex::encode(Sha256::digest(bytes))))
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

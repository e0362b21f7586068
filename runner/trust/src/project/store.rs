//! The trust store: denials by folder, and grants by folder and content.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use picket_policy::Level;
use serde::{Deserialize, Serialize};

use super::Voucher;
use crate::paths::Paths;
use crate::stored::{self, StoredError};

/// How many contents of one project stay approved.
const GRANTS_KEPT: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub digest: String,
    pub level: Level,
    pub at: Timestamp,
    /// `None` for the user's own grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Voucher>,
    /// Set once `by` vouches no longer. What the content restricts still applies.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lapsed: bool,
}

/// What is stored for a project with a given content.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Undecided,
    Denied {
        folder: PathBuf,
    },
    Granted(Grant),
    /// The newest grant, which is for other content.
    Lapsed(Grant),
}

/// A folder's newest decision.
#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    pub path: PathBuf,
    pub level: Level,
    pub at: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Folder {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    denied: Option<Timestamp>,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    grants: Vec<Grant>,
    /// When trust was last taken away. A run under way watches this, even one that a flag approved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    withdrawn: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Decisions {
    folders: BTreeMap<PathBuf, Folder>,
}

impl Decisions {
    pub fn standing(&self, path: &Path, digest: &str) -> Standing {
        if let Some(folder) = self.denial_over(path) {
            return Standing::Denied { folder };
        }
        let grants = self.folders.get(path).map_or(&[][..], |folder| &folder.grants);
        match (grants.iter().find(|grant| grant.digest == digest && !grant.lapsed), grants.last()) {
            (Some(grant), _) => Standing::Granted(grant.clone()),
            (None, Some(newest)) => Standing::Lapsed(newest.clone()),
            (None, None) => Standing::Undecided,
        }
    }

    /// The newest grant for `path`, whatever the project holds now.
    pub fn last_grant(&self, path: &Path) -> Option<&Grant> {
        self.folders.get(path).filter(|_| self.denial_over(path).is_none())?.grants.last()
    }

    /// The level of the newest grant that the user gave for `path`.
    pub fn own_level(&self, path: &Path) -> Option<Level> {
        self.folders.get(path)?.grants.iter().rfind(|grant| grant.by.is_none()).map(|grant| grant.level)
    }

    pub fn lapse(&mut self, is_over: impl Fn(&Path, &Grant) -> bool) {
        for (path, folder) in &mut self.folders {
            folder.grants.iter_mut().for_each(|grant| grant.lapsed |= is_over(path, grant));
        }
    }

    /// Ends what worktrees have from the projects that `is_changed` picks, where that is above `level`.
    fn lapse_worktrees(&mut self, is_changed: impl Fn(&Path) -> bool, level: Level) {
        self.lapse(|_, grant| {
            grant.level > level && matches!(&grant.by, Some(Voucher::Checkout(main)) if is_changed(main))
        });
    }

    /// The outermost denied folder that holds `path`.
    pub fn denial_over(&self, path: &Path) -> Option<PathBuf> {
        path.ancestors().filter(|folder| self.is_denied(folder)).last().map(Path::to_owned)
    }

    /// When trust in the project at `path` was last taken away.
    pub fn withdrawn(&self, path: &Path) -> Option<Timestamp> {
        let denials = path.ancestors().filter_map(|folder| self.folders.get(folder)?.denied);
        denials.chain(self.folders.get(path).and_then(|folder| folder.withdrawn)).max()
    }

    /// Fails with the folder above whose denial stands in the way.
    pub fn grant(&mut self, path: &Path, digest: &str, level: Level, by: Option<Voucher>) -> Result<(), PathBuf> {
        if let Some(folder) = path.parent().and_then(|parent| self.denial_over(parent)) {
            return Err(folder);
        }
        self.lapse_worktrees(|main| main == path, level);
        let at = Timestamp::now();
        let folder = self.folders.entry(path.to_owned()).or_default();
        folder.denied = None;
        // Lowering the level also lowers it for content that was approved earlier: a branch must not bring it back.
        for earlier in folder.grants.iter_mut().filter(|earlier| earlier.level > level) {
            earlier.level = level;
            folder.withdrawn = Some(at);
        }
        folder.grants.retain(|earlier| earlier.digest != digest);
        folder.grants.push(Grant { digest: digest.to_owned(), level, at, by, lapsed: false });
        folder.grants.drain(..folder.grants.len().saturating_sub(GRANTS_KEPT));
        Ok(())
    }

    pub fn deny(&mut self, path: &Path) {
        self.lapse_worktrees(|main| main.starts_with(path), Level::Denied);
        self.folders.insert(path.to_owned(), Folder { denied: Some(Timestamp::now()), ..Folder::default() });
    }

    /// Whether there was a decision to forget.
    pub fn revoke(&mut self, path: &Path) -> bool {
        self.lapse_worktrees(|main| main == path, Level::Denied);
        let withdrawn = Folder { withdrawn: Some(Timestamp::now()), ..Folder::default() };
        self.folders
            .insert(path.to_owned(), withdrawn)
            .is_some_and(|old| old.denied.is_some() || !old.grants.is_empty())
    }

    /// Drops the folders that `is_gone` picks. Returns those that had a decision.
    pub fn forget(&mut self, is_gone: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        let decided = self.entries().into_iter().map(|entry| entry.path);
        self.folders.retain(|path, _| !is_gone(path));
        decided.filter(|path| !self.folders.contains_key(path)).collect()
    }

    pub fn entries(&self) -> Vec<Entry> {
        let entry = |(path, folder): (&PathBuf, &Folder)| {
            let denial = folder.denied.map(|at| (Level::Denied, at));
            let (level, at) = denial.or(folder.grants.last().map(|grant| (grant.level, grant.at)))?;
            Some(Entry { path: path.clone(), level, at })
        };
        self.folders.iter().filter_map(entry).collect()
    }

    pub fn digests(&self) -> BTreeSet<String> {
        self.folders.values().flat_map(|folder| &folder.grants).map(|grant| grant.digest.clone()).collect()
    }

    fn is_denied(&self, path: &Path) -> bool {
        self.folders.get(path).is_some_and(|folder| folder.denied.is_some())
    }
}

#[derive(Clone, Debug)]
pub(super) struct Store {
    path: PathBuf,
}

impl Store {
    pub fn new(paths: &Paths) -> Self {
        Self { path: paths.state().join("trust/store.json") }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn load(&self) -> Result<Decisions, StoredError> {
        Ok(stored::load(&self.path)?.unwrap_or_default())
    }

    pub fn update<R, E: From<StoredError>>(&self, change: impl FnOnce(&mut Decisions) -> Result<R, E>) -> Result<R, E> {
        stored::update(&self.path, change)
    }
}

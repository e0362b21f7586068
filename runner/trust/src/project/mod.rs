//! Project trust: which resources are gated, what is stored about them, and the decision that lets them load.

mod decision;
mod edits;
mod gated;
mod inspection;
mod prompt;
mod resources;
mod restrictions;
mod store;
mod vouching;
mod watch;

use std::fs;
use std::path::{Path, PathBuf};

use picket_policy::{Level, PolicyError};
use serde::Serialize;

use crate::audit::{Audit, AuditError, Event};
use crate::files::FileError;
use crate::paths::Paths;
use crate::stored::StoredError;
use crate::tree::{Change, Snapshots, Tree, TreeError};
pub use decision::{Decision, Fallback, HandlerAnswer, Reason, Request};
pub use edits::{EDITS_CHOICE, Edits};
pub use gated::Project;
pub use inspection::{CONTEXT_FILES, GatedFile, Inspection, Note};
pub use prompt::Staging;
pub use resources::Resources;
pub use restrictions::{Approved, Restrictions, Written};
use store::Store;
pub use store::{Entry, Grant, Standing};
pub use vouching::{Voucher, Vouchers};

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("the trust store cannot be used, so it grants nothing: {0}")]
    Store(#[from] StoredError),
    #[error("the project's resources cannot be loaded: {0}")]
    Content(#[from] TreeError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    View(#[from] crate::view::ViewError),
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Signing(#[from] Box<crate::profile::ProfileError>),
    #[error("a denial of {0} covers this project. Lift it first: pi trust revoke {0}", quoted(folder))]
    DeniedAbove { folder: PathBuf },
    #[error("{} has no gated resources, so there is nothing to allow", path.display())]
    NothingGated { path: PathBuf },
}

/// What the store says about a project as it is now.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub path: PathBuf,
    /// After policy's cap. `None`, which is written as `undecided`, when no stored decision covers this content.
    #[serde(serialize_with = "level_or_undecided")]
    pub level: Option<Level>,
    /// Whether the project has a grant, but for other content.
    pub changed: bool,
    /// The level of the grant that applies or has lapsed, before policy's cap.
    pub granted: Option<Level>,
    /// Who stands behind a grant that the user did not give for this folder.
    pub vouched: Option<Voucher>,
    /// The folder whose denial covers the project.
    pub denied_by: Option<PathBuf>,
    pub digest: String,
    /// The number of gated files.
    pub files: usize,
}

impl Status {
    pub fn level_name(&self) -> String {
        level_name(self.level)
    }
}

/// The gated resources against the last grant.
#[derive(Clone, Debug)]
pub struct Difference {
    /// The grant compared with. Without one, or without its snapshot, every file counts as added.
    pub since: Option<Grant>,
    pub changes: Vec<Change>,
    pub text: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Pruned {
    pub projects: Vec<PathBuf>,
    pub snapshots: usize,
}

/// The stored decisions and their snapshots. Every change is audited before it is made.
#[derive(Clone, Debug)]
pub struct Trust {
    store: Store,
    snapshots: Snapshots,
    audit: Audit,
    /// Holds what [`Restrictions`] keeps.
    notes: PathBuf,
    pub staging: Staging,
    pub edits: Edits,
}

impl Trust {
    pub fn new(paths: &Paths, audit: &Audit) -> Self {
        let notes = paths.state().join("trust/restrictions");
        Self {
            store: Store::new(paths),
            snapshots: Snapshots::new(paths),
            audit: audit.clone(),
            notes,
            staging: Staging::default(),
            edits: Edits::default(),
        }
    }

    pub fn status(&self, project: &Project) -> Result<Status, TrustError> {
        let mut store = self.store.load()?;
        store.follow_vouchers(project);
        let standing = store.standing(project.path(), project.digest());
        let vouched = if let Standing::Granted(grant) = &standing { grant.by.clone() } else { None };
        let (level, granted, denied_by) = match standing {
            Standing::Undecided => (None, None, None),
            Standing::Denied { folder } => (Some(Level::Denied), None, Some(folder)),
            Standing::Granted(grant) => (Some(grant.level.min(project.cap())), Some(grant.level), None),
            Standing::Lapsed(grant) => (None, grant.by.is_none().then_some(grant.level), None),
        };
        Ok(Status {
            path: project.path().to_owned(),
            level,
            changed: level.is_none() && granted.is_some(),
            granted,
            vouched,
            denied_by,
            digest: project.digest().to_owned(),
            files: project.tree().nodes().len(),
        })
    }

    pub fn diff(&self, project: &Project) -> Result<Difference, TrustError> {
        let grant = match self.store.load()?.standing(project.path(), project.digest()) {
            Standing::Granted(grant) => {
                return Ok(Difference { since: Some(grant), changes: Vec::new(), text: String::new() });
            }
            Standing::Lapsed(grant) => Some(grant),
            Standing::Undecided | Standing::Denied { .. } => None,
        };
        let old = grant.as_ref().and_then(|grant| self.snapshots.open(&grant.digest));
        Ok(Difference {
            since: grant.filter(|_| old.is_some()),
            changes: project.tree().changes_since(old.as_ref().map_or(&Tree::default(), |old| old.tree())),
            text: project.tree().diff_since(project.workspace(), old.as_ref())?,
        })
    }

    /// Stores `level` for the project: a denial of its folder, or a grant for exactly the content that was read.
    pub fn remember(&self, project: &Project, level: Level) -> Result<(), TrustError> {
        let path = project.path();
        if level == Level::Denied {
            return self.deny(path);
        }
        if project.tree().is_empty() {
            return Err(TrustError::NothingGated { path: path.to_owned() });
        }
        let _kept_for_diffs = self.snapshots.take(project.workspace(), project.tree())?;
        self.store.update(|decisions| {
            decisions
                .grant(path, project.digest(), level, None)
                .map_err(|folder| TrustError::DeniedAbove { folder })?;
            self.record_stored(path, level, Some(project.digest()))?;
            self.forget_kept(path)
        })
    }

    /// Denies `folder`, a canonical path, and every project beneath it.
    pub fn deny(&self, folder: &Path) -> Result<(), TrustError> {
        self.store.update(|decisions| {
            decisions.deny(folder);
            self.record_stored(folder, Level::Denied, None)
        })
    }

    /// Forgets the decision for `path`, a canonical path, and stops its zone in runs under way. Returns whether a
    /// decision was stored.
    pub fn revoke(&self, path: &Path) -> Result<bool, TrustError> {
        self.store.update(|decisions| {
            self.audit.record(Event::TrustRevoked { path: path.to_owned() })?;
            self.forget_kept(path)?;
            Ok(decisions.revoke(path))
        })
    }

    /// The folder whose denial covers `path`.
    pub fn denial_over(&self, path: &Path) -> Result<Option<PathBuf>, TrustError> {
        Ok(self.store.load()?.denial_over(path))
    }

    /// Every stored decision, by path.
    pub fn list(&self) -> Result<Vec<Entry>, TrustError> {
        Ok(self.store.load()?.entries())
    }

    /// Forgets the decisions for folders that are gone, and removes the snapshots that no grant and no run needs.
    pub fn prune(&self) -> Result<Pruned, TrustError> {
        let projects = self.store.update(|decisions| {
            let is_gone = |path: &Path| fs::metadata(path).is_err_and(|error| crate::files::is_absent(&error));
            let gone = decisions.forget(is_gone);
            for path in &gone {
                self.audit.record(Event::TrustRevoked { path: path.clone() })?;
            }
            Ok::<_, TrustError>(gone)
        })?;
        let snapshots = self.snapshots.prune(|| Ok::<_, TrustError>(self.store.load()?.digests()))?;
        Ok(Pruned { projects, snapshots })
    }

    fn record_stored(&self, path: &Path, level: Level, digest: Option<&str>) -> Result<(), TrustError> {
        let (path, digest) = (path.to_owned(), digest.map(str::to_owned));
        Ok(self.audit.record(Event::Trust { path, level, digest, by: "stored by the user".to_owned() })?)
    }
}

/// A path as one word of a shell command.
pub fn quoted(path: &Path) -> String {
    let path = crate::tree::printable(path);
    shlex::try_quote(&path).map_or_else(|_| path.clone(), Into::into)
}

fn level_name(level: Option<Level>) -> String {
    level.map_or_else(|| "undecided".to_owned(), |level| level.to_string())
}

fn level_or_undecided<S: serde::Serializer>(level: &Option<Level>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&level_name(*level))
}

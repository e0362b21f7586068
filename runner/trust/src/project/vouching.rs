//! Grants that the user did not give for this folder: by a signer that policy names, or by a worktree's main checkout.
//!
//! Such a grant is stored like any other, so that the project's restrictions outlast an edit. It lapses as soon as
//! what it rests on is gone.

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};

use picket_policy::Level;
use serde::{Deserialize, Serialize};

use super::store::Decisions;
use super::{Project, Standing, Trust, TrustError};
use crate::audit::Event;
use crate::files::{FileError, TEXT_LIMIT};
use crate::profile::{Namespace, Signer, SigningKey};

/// In `.pi`. It is not gated, since it signs the digest of what is.
const SIGNATURE: &str = "trust.sig";

/// Who could vouch for a project.
#[derive(Clone, Debug, Default)]
pub struct Vouchers {
    /// Policy's `trust.signers`.
    pub signers: Vec<Signer>,
    /// The root of the main checkout, when the workspace is a linked worktree.
    pub main_checkout: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Voucher {
    /// A key's fingerprint.
    Signer(String),
    /// The same project in the main checkout.
    Checkout(PathBuf),
}

impl fmt::Display for Voucher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signer(fingerprint) => write!(f, "signed by {fingerprint}"),
            Self::Checkout(path) => write!(f, "a worktree of {}", path.display()),
        }
    }
}

impl Project {
    /// Writes a signature over the gated content. Returns the file's path.
    pub fn sign(&self, key: &SigningKey) -> Result<PathBuf, TrustError> {
        if self.tree().is_empty() {
            return Err(TrustError::NothingGated { path: self.path().to_owned() });
        }
        let signature = key.sign(Namespace::Project, self.message().as_bytes()).map_err(Box::new)?;
        let (folder, file) = (self.workspace().dir(), self.config(SIGNATURE));
        let write = || {
            folder.create_dir_all(self.config(""))?;
            // What is there may be a link or a FIFO of a zone's making.
            folder.remove_file(&file).ok();
            folder
                .open_with(&file, cap_std::fs::OpenOptions::new().write(true).create_new(true))?
                .write_all(signature.as_bytes())
        };
        let path = self.workspace().root().join(&file);
        write().map_err(FileError::writing(&path))?;
        Ok(path)
    }

    /// The fingerprint of the one of policy's signers who signed this very content.
    pub(super) fn signer(&self) -> Option<String> {
        let signers = Some(&self.vouchers().signers).filter(|signers| !signers.is_empty())?;
        let signature = self.workspace().read(&self.config(SIGNATURE), TEXT_LIMIT).ok()??;
        Signer::of(signers, Namespace::Project, self.message().as_bytes(), &signature).ok().map(Signer::fingerprint)
    }

    fn message(&self) -> String {
        format!("{}\n", self.digest())
    }

    fn voucher(&self, store: &Decisions) -> Option<(Voucher, Level)> {
        let in_main = self.vouchers().main_checkout.as_ref().and_then(|main| {
            Some(main.iter().chain(self.path().strip_prefix(self.workspace().root()).ok()?).collect::<PathBuf>())
        });
        let standing = |path: &Path| store.standing(path, self.digest());
        let vouched = match in_main.as_deref().map(|path| (path, standing(path))) {
            Some((_, Standing::Denied { .. })) => return None,
            Some((path, Standing::Granted(grant))) if grant.by.is_none() => {
                (Voucher::Checkout(path.into()), grant.level)
            }
            _ => (Voucher::Signer(self.signer()?), Level::Trusted),
        };
        // A user who has lowered the project means its later content too.
        Some((vouched.0, vouched.1.min(store.own_level(self.path()).unwrap_or(Level::Trusted))))
    }
}

impl Decisions {
    /// Makes the project's grant agree with who vouches for it now. Says whether that changed anything.
    pub(super) fn follow_vouchers(&mut self, project: &Project) -> bool {
        let (path, digest) = (project.path(), project.digest());
        let held = match self.standing(path, digest) {
            _ if project.tree().is_empty() => return false,
            Standing::Granted(grant) if grant.by.is_some() => grant.by.map(|by| (by, grant.level)),
            Standing::Granted(_) | Standing::Denied { .. } => return false,
            Standing::Undecided | Standing::Lapsed(_) => None,
        };
        match project.voucher(self) {
            now if now == held => false,
            Some((by, level)) => self.grant(path, digest, level, Some(by)).is_ok(),
            None => {
                self.lapse(|folder, grant| folder == path && grant.digest == digest);
                true
            }
        }
    }
}

impl Trust {
    /// The store, once it has any grant that is vouched for and none that no longer is.
    pub(super) fn with_vouched(&self, mut store: Decisions, project: &Project) -> Result<Decisions, TrustError> {
        if !store.follow_vouchers(project) {
            return Ok(store);
        }
        let _kept_for_diffs = self.snapshots.take(project.workspace(), project.tree())?;
        self.store.update(|store| {
            if store.follow_vouchers(project)
                && let Standing::Granted(grant) = store.standing(project.path(), project.digest())
            {
                let (path, by) =
                    (project.path().to_owned(), grant.by.as_ref().map(Voucher::to_string).unwrap_or_default());
                self.audit.record(Event::Trust { path, level: grant.level, digest: Some(grant.digest), by })?;
            }
            Ok(store.clone())
        })
    }
}

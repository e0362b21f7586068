//! What a project restricts, whatever is decided about it. A zone can rewrite the project, and must gain nothing by it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use picket_policy::{Layer, Level, PolicyFile};
use serde::{Deserialize, Serialize};

use super::{Grant, Resources, Trust, TrustError, Voucher};
use crate::files::{Beneath, normalize};
use crate::paths::project_key;
use crate::stored;

const POLICY: &str = ".pi/policy.toml";

/// A version of a project's policy file.
#[derive(Clone, Debug)]
pub struct Written {
    pub text: String,
    pub file: PolicyFile,
}

/// The last version that the user approved for good.
#[derive(Clone, Debug)]
pub struct Approved {
    pub grant: Grant,
    pub policy: Option<Written>,
    /// Its extensions that were seen to be gates.
    pub gates: BTreeSet<PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub struct Restrictions {
    /// The file as it is now.
    pub present: Option<Written>,
    /// Why the present file cannot be used.
    pub problem: Option<String>,
    pub approved: Option<Approved>,
    /// Versions that nobody approved, and that changed while zones could write them.
    pub kept: Vec<Written>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Notes {
    kept: BTreeSet<String>,
    /// By the digest of the content.
    gates: BTreeMap<String, BTreeSet<PathBuf>>,
}

impl Trust {
    /// For the project at `folder` in `workspace`. A damaged store is reported where it decides.
    pub fn restrictions(&self, workspace: &Beneath, folder: &Path) -> Result<Restrictions, TrustError> {
        let path = folder.join(POLICY);
        let parse = |text: String| PolicyFile::parse(Layer::Project, &path, &text).map(|file| Written { text, file });
        let mut notes: Notes = stored::load(&self.notes_of(folder))?.unwrap_or_default();
        let approved = self.store.load().ok().and_then(|store| store.last_grant(folder).cloned()).map(|grant| {
            let text = self.snapshots.peek(&grant.digest, &normalize(workspace.relative(&path)?))?;
            let gates = notes.gates.remove(&grant.digest).unwrap_or_default();
            Ok::<_, TrustError>(Approved { policy: text.and_then(|text| parse(text).ok()), gates, grant })
        });
        let present = || Ok::<_, TrustError>(workspace.read_text(&path)?.map(parse).transpose()?);
        let (present, problem) = present().map_or_else(|error| (None, Some(error.to_string())), |file| (file, None));
        let kept = notes.kept.into_iter().filter_map(|text| parse(text).ok()).collect();
        Ok(Restrictions { present, problem, approved: approved.transpose()?, kept })
    }

    /// The folders above `folder` that have a stored grant, outermost first.
    pub fn granted_above(&self, folder: &Path) -> Vec<PathBuf> {
        let Ok(store) = self.store.load() else { return Vec::new() };
        let above = folder.ancestors().skip(1).filter(|above| store.last_grant(above).is_some());
        above.map(Path::to_owned).collect::<Vec<_>>().into_iter().rev().collect()
    }

    /// The approved version's snapshot, for its gates to run from. `None` when that is gone or damaged.
    pub fn approved_resources(
        &self,
        approved: &Approved,
        workspace: &Path,
        folder: &Path,
        cap: Level,
    ) -> Option<Resources> {
        let snapshot = self.snapshots.open(&approved.grant.digest)?;
        let signer = if let Some(Voucher::Signer(signer)) = &approved.grant.by { Some(signer.clone()) } else { None };
        Some(Resources::new(approved.grant.level.min(cap), folder, workspace, snapshot).signed_by(signer))
    }

    /// Notes which extensions of an approved content are gates.
    pub fn note_gates(&self, resources: &Resources, gates: BTreeSet<PathBuf>) -> Result<(), TrustError> {
        let (file, digest) = (self.notes_of(resources.project()), resources.digest());
        let known = stored::load::<Notes>(&file)?.and_then(|mut notes| notes.gates.remove(digest)).unwrap_or_default();
        if gates.is_subset(&known) {
            return Ok(());
        }
        let granted = self.store.load().map(|store| store.digests());
        stored::update(&file, |notes: &mut Notes| {
            notes.gates.retain(|digest, _| granted.as_ref().map_or(true, |granted| granted.contains(digest)));
            notes.gates.entry(digest.to_owned()).or_default().extend(gates);
            Ok(())
        })
    }

    /// Keeps the restrictions of an unapproved policy file, or lets them go once it has outlasted a run unchanged.
    pub fn keep_policy(&self, folder: &Path, text: &str, keep: bool) -> Result<(), TrustError> {
        stored::update(&self.notes_of(folder), |notes: &mut Notes| {
            _ = if keep { notes.kept.insert(text.to_owned()) } else { notes.kept.remove(text) };
            Ok(())
        })
    }

    pub(super) fn forget_kept(&self, folder: &Path) -> Result<(), TrustError> {
        let file = self.notes_of(folder);
        if !file.exists() {
            return Ok(());
        }
        stored::update(&file, |notes: &mut Notes| {
            notes.kept.clear();
            Ok(())
        })
    }

    fn notes_of(&self, folder: &Path) -> PathBuf {
        self.notes.join(format!("{}.json", project_key(folder)))
    }
}

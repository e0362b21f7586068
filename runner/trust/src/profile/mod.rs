//! Signed team profiles. A member pins the signers and keeps a copy, which is verified again before every run.

mod error;
mod keys;
mod manifest;
mod source;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use picket_policy::{PolicyFile, RequiredProfile, Sourced};
use serde::{Deserialize, Serialize};

use crate::audit::{Audit, Event};
use crate::files::{self, Beneath, FileError};
use crate::paths::Paths;
use crate::stored;
use crate::tree::{Change, Snapshot, Snapshots, Tree};
pub use error::{ProfileError, Refusal};
pub use keys::{Signer, SigningKey};
pub use manifest::{MANIFEST, Manifest, SIGNATURE};
pub use source::Source;

/// What a member adopted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pin {
    pub name: String,
    pub revision: u64,
    /// Of the copy, with its manifest and signature.
    pub digest: String,
    pub source: Source,
    pub signers: Vec<Signer>,
}

/// A copy that has just been verified.
#[derive(Clone, Debug)]
pub struct Profile {
    pub manifest: Manifest,
    pub signer: Signer,
    /// The team layer.
    pub policy: PolicyFile,
    copy: Snapshot,
}

impl Profile {
    /// The folder with `settings.json`, `models.json`, `extensions`, `skills` and `prompts`, where the team has them.
    pub fn root(&self) -> &Path {
        self.copy.root()
    }

    /// The record that says that a run is under this profile.
    pub fn event(&self) -> Event {
        Event::Profile {
            name: self.manifest.name.clone(),
            revision: self.manifest.revision,
            digest: self.copy.digest().to_owned(),
            signer: self.signer.fingerprint(),
        }
    }
}

/// The outcome of `use` or `update`.
#[derive(Debug)]
pub struct Adoption {
    pub profile: Profile,
    /// Since the copy that was in force, without the manifest and the signature.
    pub changes: Vec<Change>,
    pub diff: String,
    pub previous_revision: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Profiles {
    folder: PathBuf,
    copies: Snapshots,
    required: Option<Sourced<RequiredProfile>>,
}

impl Profiles {
    /// `system` is the system's layer of policy, which may require a profile.
    pub fn new(paths: &Paths, system: Option<&PolicyFile>) -> Self {
        let folder = paths.state().join("profile");
        let copies = Snapshots::in_folder(folder.join("copies"));
        Self { folder, copies, required: system.and_then(PolicyFile::required_profile) }
    }

    pub fn is_required(&self) -> bool {
        self.required.is_some()
    }

    pub fn pin(&self) -> Result<Option<Pin>, ProfileError> {
        Ok(stored::load(&self.pin_path())?)
    }

    /// The profile in force. An error must stop the run.
    pub fn active(&self) -> Result<Option<Profile>, ProfileError> {
        let Some(pin) = self.pin()? else {
            let required =
                self.required.as_ref().map(|demand| ProfileError::Required { by: demand.source.to_string() });
            return required.map_or(Ok(None), Err);
        };
        let listed = self.listed_signers()?;
        let copy = self.copies.open(&pin.digest).ok_or(Refusal::CopyChanged);
        let profile = copy.and_then(|copy| {
            let (manifest, signer, policy) = self.verify(copy.folder(), copy.tree(), &pin.signers, &listed)?;
            Ok(Profile { manifest, signer, policy, copy })
        });
        profile.map(Some).map_err(|refusal| ProfileError::NoLongerGood { name: pin.name, refusal: Box::new(refusal) })
    }

    /// Pins `signers` and puts the profile at `source` in force. `git_path` is the `PATH` in which git is found.
    pub async fn adopt(
        &self,
        source: Source,
        signers: Vec<Signer>,
        git_path: &OsStr,
        audit: &Audit,
    ) -> Result<Adoption, ProfileError> {
        self.take_from(source, signers, None, git_path, audit).await
    }

    /// Takes the newest revision from where the profile came from.
    pub async fn update(&self, git_path: &OsStr, audit: &Audit) -> Result<Adoption, ProfileError> {
        let pin = self.pin()?.ok_or(ProfileError::NotInUse)?;
        self.take_from(pin.source, pin.signers, Some(pin.name), git_path, audit).await
    }

    /// Whether there was a profile to remove.
    pub fn remove(&self, audit: &Audit) -> Result<bool, ProfileError> {
        if let Some(demand) = &self.required {
            return Err(ProfileError::CannotRemove { by: demand.source.to_string() });
        }
        let path = self.pin_path();
        let _lock = stored::lock(&path)?;
        if fs::symlink_metadata(&path).is_err_and(|error| files::is_absent(&error)) {
            return Ok(false);
        }
        audit.record(Event::ProfileRemoved)?;
        fs::remove_file(&path).map_err(FileError::writing(&path))?;
        self.copies.prune(|| Ok::<_, FileError>([].into()))?;
        Ok(true)
    }

    async fn take_from(
        &self,
        source: Source,
        signers: Vec<Signer>,
        name: Option<String>,
        git_path: &OsStr,
        audit: &Audit,
    ) -> Result<Adoption, ProfileError> {
        let listed = self.listed_signers()?;
        let fetched = source.fetch(&self.folder, git_path).await?;
        let tree = Tree::scan_all(&fetched.folder)?;
        let _lock = stored::lock(&self.pin_path())?;
        let held = self.pin()?;
        let verified = self.verify(&fetched.folder, &tree, &signers, &listed).and_then(|verified| {
            check_succession(&verified.0, &tree.digest(), held.as_ref(), name)?;
            Ok(verified)
        });
        let (manifest, signer, policy) = match verified {
            Ok(verified) => verified,
            Err(refusal) => {
                audit.record(Event::ProfileRefused { source: source.to_string(), reason: refusal.to_string() })?;
                return Err(ProfileError::Refused { from: source.to_string(), refusal: Box::new(refusal) });
            }
        };

        let old = held.as_ref().and_then(|held| self.copies.open(&held.digest));
        let copy = self.copies.take(&fetched.folder, &tree)?;
        let mut changes = tree.changes_since(old.as_ref().map_or(&Tree::default(), Snapshot::tree));
        changes.retain(|change| change.path != Path::new(MANIFEST) && change.path != Path::new(SIGNATURE));
        let diff = tree.diff_of(&changes, copy.folder(), old.as_ref())?;
        drop(old);

        let digest = copy.digest().to_owned();
        let pin = Pin { name: manifest.name.clone(), revision: manifest.revision, digest, source, signers };
        let profile = Profile { manifest, signer, policy, copy };
        audit.record(profile.event())?;
        stored::save(&self.pin_path(), &pin)?;
        self.copies.prune(|| Ok::<_, FileError>([pin.digest].into()))?;
        Ok(Adoption { profile, changes, diff, previous_revision: held.map(|held| held.revision) })
    }

    fn verify(
        &self,
        folder: &Beneath,
        tree: &Tree,
        pinned: &[Signer],
        listed: &[Signer],
    ) -> Result<(Manifest, Signer, PolicyFile), Refusal> {
        let (manifest, signer) = Manifest::verify(folder, tree, pinned)?;
        let is_listed = listed.is_empty() || listed.iter().any(|listed| listed.fingerprint() == signer.fingerprint());
        if let Some(demand) = self.required.as_ref().filter(|_| !is_listed) {
            return Err(Refusal::UnlistedSigner { signer: signer.fingerprint(), by: demand.source.to_string() });
        }
        Ok((manifest, signer, manifest::policy_file(folder, tree)?))
    }

    /// The signers that the system's layer accepts. Any, when this is empty.
    fn listed_signers(&self) -> Result<Vec<Signer>, ProfileError> {
        let Some(demand) = &self.required else { return Ok(Vec::new()) };
        let signers: Result<_, _> = demand.value.signers.iter().cloned().map(Signer::try_from).collect();
        signers.map_err(|_| ProfileError::RequiredSigner { by: demand.source.to_string() })
    }

    fn pin_path(&self) -> PathBuf {
        self.folder.join("pin.json")
    }
}

/// Refuses a step back, and in an update, another of the same signers' profiles.
fn check_succession(offer: &Manifest, digest: &str, held: Option<&Pin>, name: Option<String>) -> Result<(), Refusal> {
    if let Some(held) = name.filter(|name| *name != offer.name) {
        return Err(Refusal::OtherName { offered: offer.name.clone(), held });
    }
    match held.filter(|held| held.name == offer.name && held.digest != digest) {
        Some(held) if offer.revision <= held.revision => {
            Err(Refusal::NotNewer { offered: offer.revision, held: held.revision })
        }
        _ => Ok(()),
    }
}

//! Signed team profiles. A member pins the signers and keeps a copy, which is verified again before every run.

mod draft;
mod error;
mod handover;
mod keys;
mod manifest;
mod news;
mod signer;
mod source;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use jiff::civil::Date;
use picket_policy::{Period, Policy, PolicyFile, RequiredProfile, Sourced};
use serde::{Deserialize, Serialize};

use crate::audit::{Audit, Event};
use crate::files::{self, Beneath, FileError};
use crate::paths::Paths;
use crate::stored;
use crate::tree::{Change, Snapshot, Snapshots, Tree};
pub use draft::Draft;
pub use error::{ProfileError, Refusal};
use handover::Handovers;
pub use keys::SigningKey;
pub use manifest::{MANIFEST, Manifest, SIGNATURE};
use news::News;
pub use signer::{BadSigner, Namespace, Signer, Unverified};
pub use source::Source;
use source::{Fetched, Manner};

/// The file in a profile that fixes the content of its packages.
pub const PACKAGE_LOCK: &str = "packages.lock.json";

/// What a member adopted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pin {
    pub name: String,
    pub revision: u64,
    /// Of the copy, with its manifest and signature.
    pub digest: String,
    pub source: Source,
    /// One of them signed the copy.
    pub signers: Vec<Signer>,
    /// Those whom this revision hands over to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heirs: Option<Vec<Signer>>,
    /// From the manifest. They are needed when the copy no longer verifies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Date>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<Period>,
}

impl Pin {
    /// Who may sign the next revision.
    pub fn next_signers(&self) -> &[Signer] {
        self.heirs.as_ref().unwrap_or(&self.signers)
    }
}

/// A revision that may take the place of the one in use. Nobody else changes the pin while it lives.
struct Offer {
    manifest: Manifest,
    signer: Signer,
    policy: PolicyFile,
    tree: Tree,
    pin: Pin,
    held: Option<Pin>,
    _lock: fs::File,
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

    pub fn digest(&self) -> &str {
        self.copy.digest()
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
        let fetched = source.fetch(&self.folder, git_path, Manner::Asked).await?;
        self.take(&fetched, self.examine(&fetched, &source, Some(signers), audit)?, audit)
    }

    /// Takes the newest revision from where the profile came from.
    pub async fn update(&self, git_path: &OsStr, audit: &Audit) -> Result<Adoption, ProfileError> {
        let source = self.pin()?.ok_or(ProfileError::NotInUse)?.source;
        let fetched = source.fetch(&self.folder, git_path, Manner::Asked).await?;
        self.take(&fetched, self.examine(&fetched, &source, None, audit)?, audit)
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

    /// Verifies what was fetched. With no `given` signers it is an update of the profile in use.
    fn examine(
        &self,
        fetched: &Fetched,
        source: &Source,
        given: Option<Vec<Signer>>,
        audit: &Audit,
    ) -> Result<Offer, ProfileError> {
        let (listed, folder) = (self.listed_signers()?, &fetched.folder);
        let (tree, _lock, held) = (Tree::scan_all(folder)?, stored::lock(&self.pin_path())?, self.pin()?);
        let updated = given.is_none().then(|| held.clone().ok_or(ProfileError::NotInUse)).transpose()?;
        let verified = (|| {
            let (digest, handovers) = (tree.digest(), Handovers::read(folder, &tree)?);
            let Manifest { name, revision, .. } = Manifest::claimed(folder, &tree)?.ok_or(Refusal::Unsigned)?;
            let (from, signers) = match &updated {
                Some(pin) if pin.digest == digest => (pin.revision.saturating_sub(1), pin.signers.clone()),
                Some(pin) => (pin.revision, pin.next_signers().to_vec()),
                None => (0, given.unwrap_or_default()),
            };
            let before = revision.saturating_sub(1);
            let mut signers = handovers.follow(&name, signers, from, before);
            // The administrator has replaced every key that the member knows, and their word is enough.
            if updated.is_some() && !signers.iter().any(|signer| is_listed(signer, &listed)) {
                signers.extend(listed.iter().cloned());
            }
            let (manifest, signer, policy) = self.verify(folder, &tree, &signers, &listed)?;
            check_succession(&manifest, &digest, held.as_ref(), updated.map(|pin| pin.name))?;
            let heirs = handovers.follow(&name, signers.clone(), before, revision);
            let is_same = heirs.iter().map(Signer::fingerprint).eq(signers.iter().map(Signer::fingerprint));
            let (source, heirs, expires, update) =
                (source.clone(), (!is_same).then_some(heirs), manifest.expires, manifest.update);
            let pin = Pin { name, revision, digest, source, signers, heirs, expires, update };
            Ok::<_, Refusal>((manifest, signer, policy, pin))
        })();
        let from = source.to_string();
        match verified {
            Ok((manifest, signer, policy, pin)) => Ok(Offer { manifest, signer, policy, tree, pin, held, _lock }),
            Err(refusal) => {
                audit.record(Event::ProfileRefused { source: from.clone(), reason: refusal.to_string() })?;
                Err(match refusal {
                    Refusal::UnlistedSigner { signer, by } => ProfileError::Unlisted { from, signer, by },
                    refusal => ProfileError::Refused { from, refusal: Box::new(refusal) },
                })
            }
        }
    }

    fn take(&self, fetched: &Fetched, offer: Offer, audit: &Audit) -> Result<Adoption, ProfileError> {
        let Offer { manifest, signer, policy, tree, pin, held, _lock } = offer;
        let old = held.as_ref().and_then(|held| self.copies.open(&held.digest));
        let copy = self.copies.take(&fetched.folder, &tree)?;
        let mut changes = tree.changes_since(old.as_ref().map_or(&Tree::default(), Snapshot::tree));
        changes.retain(|change| change.path != Path::new(MANIFEST) && change.path != Path::new(SIGNATURE));
        let diff = tree.diff_of(&changes, copy.folder(), old.as_ref())?;
        drop(old);

        let profile = Profile { manifest, signer, policy, copy };
        audit.record(profile.event())?;
        stored::save(&self.pin_path(), &pin)?;
        self.note(News::default())?;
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
        if let Some(demand) = self.required.as_ref().filter(|_| !is_listed(&signer, listed)) {
            return Err(Refusal::UnlistedSigner { signer: signer.fingerprint(), by: demand.source.to_string() });
        }
        Ok((manifest, signer, manifest::policy_file(folder, tree)?))
    }

    /// The signers that the system's layer accepts. Any, when this is empty.
    fn listed_signers(&self) -> Result<Vec<Signer>, ProfileError> {
        let Some(demand) = &self.required else { return Ok(Vec::new()) };
        demand.value.signers.iter().map(|line| listed_signer("profile.signers", line, &demand.source)).collect()
    }

    fn pin_path(&self) -> PathBuf {
        self.folder.join("pin.json")
    }
}

/// The keys of `trust.signers`.
pub fn trust_signers(policy: &Policy) -> Result<Vec<Signer>, ProfileError> {
    policy.trust_signers.iter().map(|line| listed_signer("trust.signers", &line.value, &line.source)).collect()
}

fn listed_signer(key: &'static str, line: &str, by: &picket_policy::Source) -> Result<Signer, ProfileError> {
    line.to_owned().try_into().map_err(|problem| ProfileError::ListedSigner { by: by.to_string(), key, problem })
}

fn is_listed(signer: &Signer, listed: &[Signer]) -> bool {
    listed.is_empty() || listed.iter().any(|listed| listed.has_key_of(signer) && listed.may_sign(Namespace::Profile))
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

//! A folder on its way to being the next revision.

use std::path::Path;

use jiff::Timestamp;
use picket_policy::{Period, PolicyFile};
use semver::Version;
use serde::Deserialize;

use super::handover::{HANDOVERS, Handovers};
use super::manifest::{self, VERSION, malformed};
use super::{MANIFEST, Manifest, Namespace, ProfileError, Refusal, SIGNATURE, Signer, SigningKey};
use crate::files::{self, Beneath, FileError, TEXT_LIMIT};
use crate::paths::Paths;
use crate::stored;
use crate::tree::{Snapshot, Snapshots, Tree};

const DESCRIPTION: &str = "profile.toml";

/// `profile.toml`, which the team writes.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    name: Option<String>,
    expires: Option<toml::Value>,
    min_version: Option<Version>,
    update: Option<Period>,
}

/// The folder's content at one moment. Its policy and its description are valid.
pub struct Draft {
    pub manifest: Manifest,
    pub policy: PolicyFile,
    source: Beneath,
    tree: Tree,
}

impl Draft {
    /// `revision` is by default one more than the folder's manifest has.
    pub fn read(folder: &Path, key: &SigningKey, revision: Option<u64>) -> Result<Self, ProfileError> {
        let source = Beneath::open(folder)?;
        let tree = Tree::scan_all(&source)?;
        let checked = (|| {
            let manifest = describe(&source, &tree, revision)?;
            let in_folder = key.secret_file().and_then(|path| path.strip_prefix(source.root()).ok());
            if let Some(path) = in_folder.filter(|path| tree.holds(path)) {
                return Err(Refusal::HoldsKey { path: path.to_owned() });
            }
            let heirs = Handovers::read(&source, &tree)?.heirs(&manifest.name, manifest.revision);
            if let Some(heirs) = heirs.filter(|heirs| !heirs.iter().any(|heir| heir.has_key_of(key.signer()))) {
                return Err(Refusal::HandedOver { to: heirs.iter().map(Signer::fingerprint).collect() });
            }
            Ok((manifest, manifest::policy_file(&source, &tree)?))
        })();
        let (manifest, policy) = checked.map_err(|refusal| cannot_sign(&source, refusal))?;
        Ok(Self { manifest, policy, source, tree })
    }

    pub fn folder(&self) -> &Path {
        self.source.root()
    }

    /// A copy such as members get.
    pub fn copy(&self, paths: &Paths) -> Result<Snapshot, ProfileError> {
        Ok(Snapshots::new(paths).take(&self.source, &self.tree)?)
    }

    /// The refusal for something in the folder that would stop members.
    pub fn unfit(&self, problem: impl ToString) -> ProfileError {
        cannot_sign(&self.source, Refusal::Unfit(problem.to_string()))
    }

    /// Writes the manifest and its signature. With `heirs`, they alone may sign the revisions after this one.
    pub fn sign(mut self, key: &SigningKey, heirs: &[Signer]) -> Result<Manifest, ProfileError> {
        let refuse = |refusal| cannot_sign(&self.source, refusal);
        let folder = self.source.root();
        if !heirs.is_empty() {
            let mut handovers = Handovers::read(&self.source, &self.tree).map_err(refuse)?;
            handovers.add(&self.manifest.name, self.manifest.revision, heirs, key)?;
            stored::save(&folder.join(HANDOVERS), &handovers)?;
            let written = Tree::scan(&self.source, &[HANDOVERS.into()], &|_| false)?;
            self.manifest.files.extend(written.nodes().clone());
        }
        let path = folder.join(MANIFEST);
        let text =
            serde_json::to_string_pretty(&self.manifest).map_err(|it| FileError::writing(&path)(it.into()))? + "\n";
        let signature = key.sign(Namespace::Profile, text.as_bytes())?;
        files::write_atomic(&path, text.as_bytes())?;
        files::write_atomic(&folder.join(SIGNATURE), signature.as_bytes())?;
        Ok(self.manifest)
    }
}

fn cannot_sign(source: &Beneath, refusal: Refusal) -> ProfileError {
    ProfileError::CannotSign { folder: source.root().to_owned(), refusal: Box::new(refusal) }
}

fn describe(source: &Beneath, tree: &Tree, revision: Option<u64>) -> Result<Manifest, Refusal> {
    let written = [MANIFEST, SIGNATURE, HANDOVERS, super::PACKAGE_LOCK];
    if let Some(name) = written.into_iter().find(|name| source.root().join(name).is_symlink()) {
        return Err(malformed(name, "it is a link"));
    }
    let files = manifest::content(tree)?;
    let last = revision.is_none().then(|| Manifest::claimed(source, tree)).transpose()?.flatten();
    let text = files::decode(&tree.read(source, Path::new(DESCRIPTION), TEXT_LIMIT)?.unwrap_or_default());
    let description: Description = toml::from_str(&text).map_err(|error| malformed(DESCRIPTION, error))?;
    if description.name.as_ref().is_some_and(|name| name.trim().is_empty()) {
        return Err(malformed(DESCRIPTION, "`name` is empty"));
    }
    let expires = description.expires.map(|date| date.as_str().map_or_else(|| date.to_string(), Into::into).parse());
    let folder_name = || source.root().file_name().unwrap_or_default().to_string_lossy().into_owned();
    let manifest = Manifest {
        version: VERSION,
        revision: revision.or(last.as_ref().map(|last| last.revision.saturating_add(1))).unwrap_or(1),
        name: description.name.or(last.map(|last| last.name)).unwrap_or_else(folder_name),
        signed_at: Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default(),
        expires: expires.transpose().map_err(|_| malformed(DESCRIPTION, "write `expires` as 2031-12-31"))?,
        min_version: description.min_version,
        update: description.update,
        files,
    };
    manifest.check_date()?;
    Ok(manifest)
}

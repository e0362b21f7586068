//! A profile's manifest of digests, and the SSH signature over it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use picket_policy::{Layer, PolicyFile};
use semver::Version;
use serde::{Deserialize, Serialize};
use ssh_key::{HashAlg, LineEnding, SshSig};

use super::{ProfileError, Refusal, Signer, SigningKey};
use crate::files::{self, Beneath, TEXT_LIMIT};
use crate::tree::{Change, Node, Tree, printable};

pub const MANIFEST: &str = "manifest.json";
pub const SIGNATURE: &str = "manifest.json.sig";
/// The `-n` of `ssh-keygen -Y`. It keeps a signature made for anything else from passing for a profile's.
const NAMESPACE: &str = "picket-profile";

const DESCRIPTION: &str = "profile.toml";
const POLICY: &str = "policy.toml";
const VERSION: u32 = 1;
const MANIFEST_LIMIT: u64 = 32 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    pub name: String,
    pub revision: u64,
    pub signed_at: Timestamp,
    /// The last day, in UTC, on which the profile is good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Date>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_version: Option<Version>,
    pub files: BTreeMap<PathBuf, Node>,
}

/// `profile.toml`, which the team writes.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    name: Option<String>,
    expires: Option<toml::Value>,
    min_version: Option<Version>,
}

impl Manifest {
    /// Writes the next revision's manifest and signature into `folder`.
    pub fn sign(folder: &Path, key: &SigningKey, revision: Option<u64>) -> Result<Self, ProfileError> {
        let source = Beneath::open(folder)?;
        let folder = source.root();
        let refuse = |refusal| ProfileError::CannotSign { folder: folder.to_owned(), refusal: Box::new(refusal) };
        let tree = Tree::scan_all(&source)?;
        let manifest = Self::draft(&source, &tree, revision).map_err(refuse)?;
        if let Some(path) = key.path().strip_prefix(folder).ok().filter(|path| tree.holds(path)) {
            return Err(refuse(Refusal::HoldsKey { path: path.to_owned() }));
        }
        let text = serde_json::to_string_pretty(&manifest).map_err(|error| refuse(malformed(MANIFEST, error)))? + "\n";
        let signature = key.private().sign(NAMESPACE, HashAlg::Sha512, text.as_bytes());
        let signature = signature.and_then(|signature| signature.to_pem(LineEnding::LF)).map_err(key.unusable())?;
        files::write_atomic(&folder.join(MANIFEST), text.as_bytes())?;
        files::write_atomic(&folder.join(SIGNATURE), signature.as_bytes())?;
        Ok(manifest)
    }

    fn draft(source: &Beneath, tree: &Tree, revision: Option<u64>) -> Result<Self, Refusal> {
        if let Some(name) = [MANIFEST, SIGNATURE].into_iter().find(|name| source.root().join(name).is_symlink()) {
            return Err(malformed(name, "it is a link"));
        }
        let files = content(tree)?;
        policy_file(source, tree)?;
        let last = tree.read(source, Path::new(MANIFEST), MANIFEST_LIMIT)?;
        let last = last.filter(|_| revision.is_none()).map(|bytes| Self::parse(&bytes)).transpose()?;
        let text = files::decode(&tree.read(source, Path::new(DESCRIPTION), TEXT_LIMIT)?.unwrap_or_default());
        let description: Description = toml::from_str(&text).map_err(|error| malformed(DESCRIPTION, error))?;
        if description.name.as_ref().is_some_and(|name| name.trim().is_empty()) {
            return Err(malformed(DESCRIPTION, "`name` is empty"));
        }
        let expires =
            description.expires.map(|date| date.as_str().map_or_else(|| date.to_string(), Into::into).parse());
        let folder_name = || source.root().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let manifest = Self {
            version: VERSION,
            revision: revision.or(last.as_ref().map(|last| last.revision.saturating_add(1))).unwrap_or(1),
            name: description.name.or(last.map(|last| last.name)).unwrap_or_else(folder_name),
            signed_at: Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default(),
            expires: expires.transpose().map_err(|_| malformed(DESCRIPTION, "write `expires` as 2031-12-31"))?,
            min_version: description.min_version,
            files,
        };
        manifest.check_date()?;
        Ok(manifest)
    }

    /// Checks that one of `signers` signed exactly the files of `tree`, and that this release may use them today.
    pub(super) fn verify(source: &Beneath, tree: &Tree, signers: &[Signer]) -> Result<(Self, Signer), Refusal> {
        let read = |name| tree.read(source, Path::new(name), MANIFEST_LIMIT)?.ok_or(Refusal::Unsigned);
        let (bytes, signature) = (read(MANIFEST)?, read(SIGNATURE)?);
        let signature = SshSig::from_pem(signature).map_err(|error| malformed(SIGNATURE, error))?;
        let Some(signer) = signers.iter().find(|signer| signer.key().key_data() == signature.public_key()) else {
            return Err(Refusal::OtherSigner {
                signer: signature.public_key().fingerprint(HashAlg::Sha256).to_string(),
            });
        };
        signer.key().verify(NAMESPACE, &bytes, &signature).map_err(|_| Refusal::BadSignature)?;

        let manifest = Self::parse(&bytes)?;
        let changes = Change::between(&manifest.files, &content(tree)?);
        if !changes.is_empty() {
            return Err(Refusal::Altered { changes: Change::brief(&changes) });
        }
        manifest.check_date()?;
        let running = Version::parse(env!("CARGO_PKG_VERSION")).unwrap_or(Version::new(0, 0, 0));
        if let Some(needed) = manifest.min_version.clone().filter(|needed| *needed > running) {
            return Err(Refusal::NeedsNewer { needed, running });
        }
        Ok((manifest, signer.clone()))
    }

    fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let manifest: Self = serde_json::from_slice(bytes).map_err(|error| malformed(MANIFEST, error))?;
        if manifest.version != VERSION {
            return Err(malformed(MANIFEST, format!("format version {} needs a newer Picket", manifest.version)));
        }
        Ok(manifest)
    }

    fn check_date(&self) -> Result<(), Refusal> {
        let today = Timestamp::now().to_zoned_datetime(TimeZone::UTC).date();
        self.expires.filter(|last_day| *last_day < today).map_or(Ok(()), |on| Err(Refusal::Expired { on }))
    }
}

/// The files that a signature covers: all but the manifest and the signature.
fn content(tree: &Tree) -> Result<BTreeMap<PathBuf, Node>, Refusal> {
    if let Some(skipped) = tree.skipped().first() {
        return Err(Refusal::Unsignable { path: printable(&skipped.path), reason: skipped.reason });
    }
    let mut files = tree.nodes().clone();
    files.retain(|path, _| path != Path::new(MANIFEST) && path != Path::new(SIGNATURE));
    Ok(files)
}

pub(super) fn policy_file(source: &Beneath, tree: &Tree) -> Result<PolicyFile, Refusal> {
    let bytes = tree.read(source, Path::new(POLICY), TEXT_LIMIT)?.ok_or(Refusal::NoPolicy)?;
    Ok(PolicyFile::parse(Layer::Team, &source.root().join(POLICY), &files::decode(&bytes))?)
}

fn malformed(file: &'static str, problem: impl ToString) -> Refusal {
    Refusal::Malformed { file, problem: problem.to_string().trim_end().to_owned() }
}

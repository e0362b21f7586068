//! A profile's manifest of digests, and the SSH signature over it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use picket_policy::{Layer, Period, PolicyFile};
use semver::Version;
use serde::{Deserialize, Serialize};

use super::{Namespace, Refusal, Signer};
use crate::files::{self, Beneath, TEXT_LIMIT};
use crate::tree::{Change, Node, Tree, printable};

pub const MANIFEST: &str = "manifest.json";
pub const SIGNATURE: &str = "manifest.json.sig";

const POLICY: &str = "policy.toml";
pub(super) const VERSION: u32 = 1;
const MANIFEST_LIMIT: u64 = 32 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub(super) version: u32,
    pub name: String,
    pub revision: u64,
    pub signed_at: Timestamp,
    /// The last day, in UTC, on which the profile is good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Date>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_version: Option<Version>,
    /// How often members' copies update themselves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<Period>,
    pub files: BTreeMap<PathBuf, Node>,
}

impl Manifest {
    /// What the folder's manifest says, before anybody has checked its signature.
    pub(super) fn claimed(source: &Beneath, tree: &Tree) -> Result<Option<Self>, Refusal> {
        tree.read(source, Path::new(MANIFEST), MANIFEST_LIMIT)?.map(|bytes| Self::parse(&bytes)).transpose()
    }

    /// Checks that one of `signers` signed exactly the files of `tree`, and that this release may use them today.
    pub(super) fn verify(source: &Beneath, tree: &Tree, signers: &[Signer]) -> Result<(Self, Signer), Refusal> {
        let read = |name| tree.read(source, Path::new(name), MANIFEST_LIMIT)?.ok_or(Refusal::Unsigned);
        let (bytes, signature) = (read(MANIFEST)?, read(SIGNATURE)?);
        let signer = Signer::of(signers, Namespace::Profile, &bytes, &signature)?;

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

    pub(super) fn check_date(&self) -> Result<(), Refusal> {
        self.expires.filter(|last_day| *last_day < today()).map_or(Ok(()), |on| Err(Refusal::Expired { on }))
    }
}

pub(super) fn today() -> Date {
    Timestamp::now().to_zoned_datetime(TimeZone::UTC).date()
}

/// The files that a signature covers: all but the manifest and the signature.
pub(super) fn content(tree: &Tree) -> Result<BTreeMap<PathBuf, Node>, Refusal> {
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

pub(super) fn malformed(file: &'static str, problem: impl ToString) -> Refusal {
    Refusal::Malformed { file, problem: problem.to_string().trim_end().to_owned() }
}

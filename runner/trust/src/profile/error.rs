//! Why a profile is not signed, adopted or used.

use std::path::PathBuf;

use jiff::civil::Date;
use picket_policy::PolicyError;
use semver::Version;

use crate::audit::AuditError;
use crate::files::FileError;
use crate::stored::StoredError;
use crate::tree::{SkipReason, TreeError};

#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    #[error("cannot sign {}: {refusal}", folder.display())]
    CannotSign { folder: PathBuf, refusal: Box<Refusal> },
    #[error("the profile at {from} is refused: {refusal}. Nothing was changed")]
    Refused { from: String, refusal: Box<Refusal> },
    #[error(
        "the team profile {name} no longer verifies, so nothing runs: {refusal}. Get a good copy: pi profile update"
    )]
    NoLongerGood { name: String, refusal: Box<Refusal> },
    #[error("{by} requires a team profile. Adopt it: pi profile use DIR|URL --signer PUBKEY_FILE")]
    Required { by: String },
    #[error("{by} requires a team profile, so it cannot be removed")]
    CannotRemove { by: String },
    #[error("{by}: an entry of profile.signers is not an OpenSSH public key")]
    RequiredSigner { by: String },
    #[error("no team profile is in use. Adopt one: pi profile use DIR|URL --signer PUBKEY_FILE")]
    NotInUse,
    #[error("cannot use the key {}: {problem}", path.display())]
    Key { path: PathBuf, problem: String },
    #[error("cannot fetch {from}: {problem}")]
    Fetch { from: String, problem: String },
    #[error("the URL holds a password, which would be stored in a plain file. Leave it to git's credential helper")]
    PasswordInUrl,
    #[error(transparent)]
    Pin(#[from] StoredError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Tree(#[from] TreeError),
    #[error(transparent)]
    Audit(#[from] AuditError),
}

/// What is wrong with a profile's content.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it has no policy.toml")]
    NoPolicy,
    #[error("it has no manifest.json with a signature. Its author makes them with `pi profile sign`")]
    Unsigned,
    #[error("it is signed by {signer}, which is not a pinned signer")]
    OtherSigner { signer: String },
    #[error("it is signed by {signer}, which {by} does not list")]
    UnlistedSigner { signer: String, by: String },
    #[error("the signature does not match manifest.json")]
    BadSignature,
    #[error("its files differ from those that were signed ({changes})")]
    Altered { changes: String },
    #[error("the copy kept here was changed or removed")]
    CopyChanged,
    #[error("it is revision {offered}, which is not newer than revision {held} in use")]
    NotNewer { offered: u64, held: u64 },
    #[error("it is named {offered}, and the one in use is {held}. To switch, run `pi profile use`")]
    OtherName { offered: String, held: String },
    #[error("it expired on {on}")]
    Expired { on: Date },
    #[error("it needs Picket {needed} or newer, and this is {running}")]
    NeedsNewer { needed: Version, running: Version },
    #[error("{path} cannot be part of a profile: {reason}")]
    Unsignable { path: String, reason: SkipReason },
    #[error("the private key {} lies in it, and would go to every member. Move it out", path.display())]
    HoldsKey { path: PathBuf },
    #[error("{file}: {problem}")]
    Malformed { file: &'static str, problem: String },
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Tree(#[from] TreeError),
}

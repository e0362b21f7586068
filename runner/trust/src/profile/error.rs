//! Why a profile is not signed, adopted or used.

use std::path::PathBuf;

use jiff::civil::Date;
use picket_policy::PolicyError;
use semver::Version;

use super::{BadSigner, Unverified};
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
    #[error(
        "the profile at {from} is signed by {signer}, which {by} does not list. Nothing was changed. Ask the \
         profile's author for a revision that a listed key signed, or that file's owner to list this key"
    )]
    Unlisted { from: String, signer: String, by: String },
    #[error("{by} requires a team profile. Adopt it: pi profile use DIR|URL --signer PUBKEY_FILE")]
    Required { by: String },
    #[error("{by} requires a team profile, so it cannot be removed")]
    CannotRemove { by: String },
    #[error("{by}: an entry of {key} {problem}")]
    ListedSigner { by: String, key: &'static str, problem: BadSigner },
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
    #[error(
        "it is signed by {signer}, which is not a pinned signer. If the team's key has changed, get the new one from \
         its owner and run: pi profile use DIR|URL --signer PUBKEY_FILE"
    )]
    OtherSigner { signer: String },
    #[error("it is signed by {signer}, which {by} does not list")]
    UnlistedSigner { signer: String, by: String },
    #[error(transparent)]
    Signature(Unverified),
    #[error("an earlier revision has handed it over to {}, so members refuse this key", to.join(", "))]
    HandedOver { to: Vec<String> },
    #[error("it would stop its members: {0}")]
    Unfit(String),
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

impl From<Unverified> for Refusal {
    fn from(cause: Unverified) -> Self {
        match cause {
            Unverified::OtherSigner(signer) => Self::OtherSigner { signer },
            other => Self::Signature(other),
        }
    }
}

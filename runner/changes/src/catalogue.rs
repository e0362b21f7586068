//! The list of a workspace's checkpoints and stages.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::store::Id;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Catalogue {
    pub workspace: PathBuf,
    /// The newest scan, which saves the next one from reading what has not changed.
    pub latest: Option<Id>,
    /// Oldest first.
    pub checkpoints: Vec<Checkpoint>,
    pub last_number: u64,
    pub stages: Vec<Stage>,
    /// The stage of each session that has run in one. It outlasts the stage, so that no such session goes on live.
    pub sessions: BTreeMap<String, String>,
    /// What the model of each session has yet to hear of.
    pub untold: Vec<(String, String)>,
    /// The bytes that were stored since garbage was last collected.
    pub grown: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Prompt,
    /// What changed from the end of one prompt to the start of the next.
    Between,
    Apply,
}

/// A workspace before and after something changed it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub number: u64,
    pub time: Timestamp,
    pub cause: Cause,
    /// The start of the prompt, or the stage's name.
    pub label: String,
    pub session: String,
    /// How many files changed, beside git's own.
    pub files: usize,
    pub undone: Option<Timestamp>,
    pub(crate) roots: Vec<PathBuf>,
    pub(crate) before: Id,
    pub(crate) after: Id,
    /// The size of what only it may be keeping.
    pub(crate) bytes: u64,
    /// The files that the host runs, in the versions that the guard had accepted.
    pub(crate) accepted: BTreeSet<(String, Id)>,
    /// For an apply, the stage's base before and after.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) bases: Option<[Id; 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    pub time: Timestamp,
    /// The host's folders that it has copies of.
    pub(crate) roots: Vec<PathBuf>,
    /// The workspace as it was copied, with what has been applied since.
    pub(crate) base: Id,
    pub(crate) latest: Id,
    /// A digest of the refs that it started with.
    pub(crate) refs: String,
}

//! What differs between two trees, as a list and as text to review.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;

use super::{Node, Snapshot, Tree, TreeError};
use crate::files::{self, Beneath};

/// The largest file whose lines are shown.
const SHOWN_FILE_BYTES: u64 = 1 << 20;
/// Once a diff is this long, further files are only named.
const SHOWN_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Changed,
    Removed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    pub kind: ChangeKind,
}

impl Change {
    pub(crate) fn between(old: &BTreeMap<PathBuf, Node>, new: &BTreeMap<PathBuf, Node>) -> Vec<Self> {
        let paths: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let change = |path: &PathBuf| {
            let kind = match (old.get(path), new.get(path)) {
                (old, new) if old == new => return None,
                (None, _) => ChangeKind::Added,
                (_, None) => ChangeKind::Removed,
                _ => ChangeKind::Changed,
            };
            Some(Self { path: path.clone(), kind })
        };
        paths.into_iter().filter_map(change).collect()
    }

    /// The first few changes, on one line.
    pub fn brief(changes: &[Self]) -> String {
        const NAMED: usize = 5;
        let mut parts: Vec<_> = changes.iter().take(NAMED).map(ToString::to_string).collect();
        if changes.len() > NAMED {
            parts.push(format!("and {} more", changes.len() - NAMED));
        }
        parts.join(", ")
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            ChangeKind::Added => "added",
            ChangeKind::Changed => "changed",
            ChangeKind::Removed => "removed",
        };
        write!(f, "{kind} {}", printable(&self.path))
    }
}

/// A name on one line, so that it cannot pose as further lines of a listing.
pub fn printable(name: impl AsRef<Path>) -> String {
    name.as_ref().to_string_lossy().replace('\n', "\\n").replace('\r', "\\r")
}

fn as_text<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

impl Tree {
    pub fn changes_since(&self, old: &Tree) -> Vec<Change> {
        Change::between(&old.nodes, &self.nodes)
    }

    /// A unified diff from `old`, or from nothing, to this tree, which was read from `source`.
    pub fn diff_since(&self, source: &Beneath, old: Option<&Snapshot>) -> Result<String, TreeError> {
        self.diff_of(&self.changes_since(old.map_or(&Tree::default(), Snapshot::tree)), source, old)
    }

    pub(crate) fn diff_of(
        &self,
        changes: &[Change],
        source: &Beneath,
        old: Option<&Snapshot>,
    ) -> Result<String, TreeError> {
        let mut text = String::new();
        for change in changes {
            let path = &change.path;
            let (before, after) = (old.and_then(|old| old.tree().nodes.get(path)), self.nodes.get(path));
            text += &format!("=== {change}{}\n", mode_note(before, after));
            if text.len() > SHOWN_BYTES {
                text += "(not shown: the diff is too long)\n";
                continue;
            }
            let before = old.map_or(Ok(Some(String::new())), |old| old.tree().shown(old.folder(), path))?;
            match before.zip(self.shown(source, path)?) {
                Some((before, after)) => {
                    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&before, &after);
                    text += &diff.unified_diff().to_string();
                }
                None => text += "(not shown: larger than 1 MiB, or not text)\n",
            }
        }
        Ok(text)
    }

    /// What stands for `path` in a diff.
    fn shown(&self, source: &Beneath, path: &Path) -> Result<Option<String>, TreeError> {
        Ok(match self.nodes.get(path) {
            None => Some(String::new()),
            Some(Node::Link { link }) => Some(format!("a link to {}\n", printable(link))),
            Some(Node::File { size, .. }) if *size > SHOWN_FILE_BYTES => None,
            Some(Node::File { .. }) => {
                let text = files::decode(&self.read(source, path, SHOWN_FILE_BYTES)?.unwrap_or_default());
                // One NUL in a comment must not keep a script out of the review.
                (text.matches('\0').count() * 100 <= text.len().max(100)).then_some(text)
            }
        })
    }
}

fn mode_note(before: Option<&Node>, after: Option<&Node>) -> &'static str {
    let runs = |node| matches!(node, Some(&Node::File { executable: true, .. }));
    match (runs(before), runs(after)) {
        (false, true) => " (executable)",
        (true, false) if after.is_some() => " (no longer executable)",
        _ => "",
    }
}

//! New sessions made from an open one: the next, a fork, an export.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::entry::{Entry, EntryKind, Header, now};
use super::{Session, SessionError, is_conversation, parse};
use crate::host_files::normalize;

impl Session {
    /// An empty session in the same folder, saved if this one is.
    pub fn successor(&self, parent_session: Option<String>) -> Self {
        self.store.start(&self.cwd, None, parent_session, self.path.is_some())
    }

    /// A new session that holds the branch down to `id`, with its labels. `None` gives one with no entries.
    pub fn fork(&self, id: Option<&str>) -> Result<Self, SessionError> {
        let mut fork = self.successor(self.file().map(|path| path.to_string_lossy().into_owned()));
        let Some(id) = id else { return Ok(fork) };
        fork.fill(without_labels(&self.branch_to(self.known(id)?.id()))?, false);
        for (target, label) in &self.tree.labels {
            if fork.entry(target).is_some() {
                fork.set_label(target, Some(&label.text))?;
            }
        }
        if fork.entries().iter().any(|entry| is_conversation(entry)) {
            fork.start_file(None)?;
        }
        Ok(fork)
    }

    /// Writes the current branch as a session file.
    pub fn export(&self, to: Option<&Path>) -> Result<PathBuf, SessionError> {
        let header = Header::new(self.id().to_owned(), self.header.cwd.clone(), None);
        let entries = chained(self.branch.iter().cloned())?;
        self.write_out(to, "jsonl", &parse::join_lines(&header, entries.iter().map(|entry| entry.line()))?)
    }

    /// Writes a file for the user, by default under a new name with this ending in the session's folder.
    pub fn write_out(&self, to: Option<&Path>, ending: &str, content: &[u8]) -> Result<PathBuf, SessionError> {
        let default = PathBuf::from(format!("session-{}.{ending}", now().replace([':', '.'], "-")));
        let path = normalize(&self.cwd.join(self.store.paths.expand(to.unwrap_or(&default))));
        if self.is_at(&path) {
            return Err(SessionError::ExportOverItself { path });
        }
        self.store.files.write(&path, content)?;
        Ok(path)
    }

    /// Fails once the session's folder has been renamed or removed.
    pub fn require_folder(&self) -> Result<(), SessionError> {
        let gone =
            || SessionError::FolderGone { folder: self.cwd.clone(), file: self.path.clone().unwrap_or_default() };
        self.cwd.is_dir().then_some(()).ok_or_else(gone)
    }

    /// Whether `path` leads to this session's file.
    pub fn is_at(&self, path: &Path) -> bool {
        let real = |path| self.store.files.resolve(path).ok();
        self.file().and_then(real).is_some_and(|own| Some(own) == real(path))
    }
}

/// The branch without its label entries, which may name entries on other branches.
fn without_labels(branch: &[Arc<Entry>]) -> serde_json::Result<Vec<Arc<Entry>>> {
    let (mut kept, mut labels, mut successors) = (Vec::new(), Vec::new(), HashMap::new());
    for entry in branch {
        if entry.tag() == "label" {
            labels.push(entry.id());
            continue;
        }
        successors.extend(labels.drain(..).map(|label| (label, entry.id())));
        let first_kept = match (entry.tag() == "compaction").then(|| entry.kind()) {
            Some(EntryKind::Compaction(compaction)) => compaction.first_kept_entry_id.as_deref(),
            _ => None,
        };
        kept.push(match first_kept.and_then(|id| successors.get(id)) {
            Some(&successor) => Arc::new(entry.with_field("firstKeptEntryId", successor.into())?),
            None => entry.clone(),
        });
    }
    chained(kept)
}

/// Makes each entry the child of the one before it.
fn chained(entries: impl IntoIterator<Item = Arc<Entry>>) -> serde_json::Result<Vec<Arc<Entry>>> {
    let mut chain: Vec<Arc<Entry>> = Vec::new();
    for entry in entries {
        let parent = chain.last().map(|parent| parent.id());
        let linked = entry.parent_id() == parent;
        chain.push(if linked { entry } else { Arc::new(entry.with_field("parentId", parent.into())?) });
    }
    Ok(chain)
}

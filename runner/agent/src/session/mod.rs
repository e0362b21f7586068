//! A conversation as Pi stores it: an append-only tree of entries in a JSONL file.

mod context;
mod copy;
mod entry;
mod error;
mod journal;
mod listing;
mod parse;
mod resume;
mod store;
mod tree;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use picket_models::{Body, Message, ThinkingLevel};

pub use context::{Context, Projected};
pub use entry::{BranchSummary, Compaction, EditedContent, Entry, EntryKind, Header};
pub use error::SessionError;
use journal::Journal;
pub use listing::SessionInfo;
pub use store::{SessionChoice, SessionStore};
pub use tree::{Label, Node, Tree};

#[derive(Debug)]
pub struct Session {
    header: Header,
    cwd: PathBuf,
    store: SessionStore,
    /// `None` for a session that is not saved.
    path: Option<PathBuf>,
    /// `None` until there is a conversation to save.
    journal: Option<Journal>,
    tree: Tree,
    branch: Vec<Arc<Entry>>,
    context: Context,
    repairs: Vec<String>,
}

impl Session {
    fn new(store: SessionStore, header: Header, cwd: PathBuf, path: Option<PathBuf>) -> Self {
        let (tree, context) = (Tree::default(), Context::default());
        Self { header, cwd, store, path, journal: None, tree, branch: Vec::new(), context, repairs: Vec::new() }
    }

    pub fn id(&self) -> &str {
        &self.header.id
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// Where the session is saved, or will be once somebody has spoken. `None` with `--no-session`.
    pub fn file(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub fn store(&self) -> &SessionStore {
        &self.store
    }

    pub fn name(&self) -> Option<&str> {
        self.tree.name.as_deref()
    }

    pub fn label(&self, id: &str) -> Option<&str> {
        self.tree.labels.get(id).map(|label| label.text.as_str())
    }

    /// What was wrong with the file when it was opened, in words for the user.
    pub fn repairs(&self) -> &[String] {
        &self.repairs
    }

    /// Every entry in the file's order. The list only ever grows.
    pub fn entries(&self) -> &[Arc<Entry>] {
        &self.tree.entries
    }

    pub fn entry(&self, id: &str) -> Option<&Arc<Entry>> {
        self.tree.get(id)
    }

    /// Serialises as Pi's nested tree.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn leaf_id(&self) -> Option<&str> {
        self.branch.last().map(|leaf| leaf.id())
    }

    /// The entries from the root to the leaf.
    pub fn branch(&self) -> &[Arc<Entry>] {
        &self.branch
    }

    /// The entries from the root to `id`. None when there is no such entry.
    pub fn branch_to(&self, id: &str) -> Vec<Arc<Entry>> {
        self.tree.path_to(id)
    }

    /// What the model sees. It is kept current, so asking costs nothing.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The provider and the model that the branch chose or heard from last.
    pub fn model(&self) -> Option<(&str, &str)> {
        self.branch.iter().rev().find_map(|entry| match entry.kind() {
            EntryKind::ModelChange { provider, model_id } => Some((provider.as_str(), model_id.as_str())),
            EntryKind::Message { message } => message.as_assistant().map(|said| (&*said.provider, &*said.model)),
            _ => None,
        })
    }

    /// The level that the branch chose last.
    pub fn thinking_level(&self) -> Option<ThinkingLevel> {
        let mut changes = self.branch.iter().rev().filter(|entry| entry.tag() == "thinking_level_change");
        changes.find_map(|entry| match entry.kind() {
            EntryKind::ThinkingLevelChange { thinking_level } => Some(*thinking_level),
            _ => None,
        })
    }

    /// Moves the leaf, so that the next entry starts a branch there. `None` starts a new root.
    pub fn set_leaf(&mut self, id: Option<&str>) -> Result<(), SessionError> {
        self.branch = match id {
            Some(id) => self.tree.path_to(self.known(id)?.id()),
            None => Vec::new(),
        };
        self.context = Context::of(&self.branch);
        Ok(())
    }

    /// Saves an entry under the leaf and makes it the leaf. On an error, nothing has changed.
    pub fn append(&mut self, kind: EntryKind) -> Result<Arc<Entry>, SessionError> {
        self.append_as(None, kind)
    }

    /// [`Self::append`] under an id that a zone has already shown its extension, if that id is free.
    pub fn append_as(&mut self, proposed: Option<&str>, mut kind: EntryKind) -> Result<Arc<Entry>, SessionError> {
        let usable = |id: &&str| id.len() <= 64 && store::is_id(id) && self.tree.get(id).is_none();
        let id = proposed.filter(usable).map_or_else(|| self.tree.fresh_id(), str::to_owned);
        self.complete(&id, &mut kind)?;
        let entry = Arc::new(Entry::new(id, self.leaf_id(), entry::now(), kind)?);
        self.save(&entry)?;
        self.tree.push(entry.clone(), false);
        self.branch.push(entry.clone());
        self.context.follow(&self.branch);
        Ok(entry)
    }

    pub fn append_message(&mut self, message: impl Into<Arc<Message>>) -> Result<Arc<Entry>, SessionError> {
        self.append(EntryKind::Message { message: message.into() })
    }

    pub fn set_name(&mut self, name: &str) -> Result<Arc<Entry>, SessionError> {
        self.append(EntryKind::SessionInfo { name: Some(name.to_owned()) })
    }

    pub fn set_label(&mut self, id: &str, label: Option<&str>) -> Result<Arc<Entry>, SessionError> {
        self.append(EntryKind::Label { target_id: id.to_owned(), label: label.map(str::to_owned) })
    }

    /// Moves the leaf to `id` and puts there a summary of the branch that is left.
    pub fn leave_with_summary(&mut self, id: Option<&str>, summary: BranchSummary) -> Result<Arc<Entry>, SessionError> {
        let left = self.leaf_id().map(str::to_owned);
        self.set_leaf(id)?;
        let from_id = left.clone().unwrap_or_else(|| "root".to_owned());
        let appended = self.append(EntryKind::BranchSummary(BranchSummary { from_id, ..summary }));
        if appended.is_err() {
            self.set_leaf(left.as_deref())?;
        }
        appended
    }

    /// Checks what a new entry refers to, and fills in what only the session knows.
    fn complete(&self, id: &str, kind: &mut EntryKind) -> Result<(), SessionError> {
        match kind {
            EntryKind::Compaction(compaction) => {
                compaction.first_kept_entry_id.get_or_insert_with(|| id.to_owned());
                compaction.checkpoint(&self.context.messages);
            }
            EntryKind::Label { target_id, .. } => drop(self.known(target_id)?),
            EntryKind::SessionInfo { name: Some(name) } => {
                *name = name
                    .split(['\r', '\n'])
                    .filter(|line| !line.is_empty())
                    .collect::<Vec<_>>()
                    .join(" ")
                    .trim()
                    .into();
            }
            EntryKind::ContextEdit { target_id, replacement } => {
                let target = self.branch.iter().rfind(|entry| entry.id() == target_id);
                let messages = target.map(|target| target.context_messages()).unwrap_or_default();
                match (messages.last().map(Arc::as_ref), replacement) {
                    (Some(Message::Assistant(_) | Message::ToolResult(_)), Some(edit)) => {
                        edit.content = Body::Blocks(edit.content.blocks().into_owned());
                    }
                    (
                        Some(Message::User(_) | Message::Custom(_) | Message::Assistant(_) | Message::ToolResult(_)),
                        _,
                    ) => {}
                    _ => return Err(SessionError::NotEditable(target_id.clone())),
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn known(&self, id: &str) -> Result<&Arc<Entry>, SessionError> {
        self.tree.get(id).ok_or_else(|| SessionError::NoEntry(id.to_owned()))
    }

    fn save(&mut self, entry: &Entry) -> Result<(), SessionError> {
        match &mut self.journal {
            Some(journal) => journal.append(&[entry.line(), b"\n"].concat()),
            None if is_conversation(entry) => self.start_file(Some(entry)),
            None => Ok(()),
        }
    }

    fn start_file(&mut self, newest: Option<&Entry>) -> Result<(), SessionError> {
        if let Some(path) = &self.path {
            let entries = self.entries().iter().map(Arc::as_ref).chain(newest);
            let text = parse::join_lines(&self.header, entries.map(Entry::line))?;
            self.journal = Some(Journal::create(&self.store.files, path, &text)?);
        }
        Ok(())
    }

    /// Takes `entries` as the whole tree, with the last of them as the leaf.
    fn fill(&mut self, entries: Vec<Arc<Entry>>, bridge: bool) {
        entries.into_iter().for_each(|entry| self.tree.push(entry, bridge));
        self.branch = self.entries().last().map(|leaf| self.tree.path_to(leaf.id())).unwrap_or_default();
        self.context = Context::of(&self.branch);
    }
}

/// A session gets a file with its first such entry, so that merely starting `pi` leaves none.
fn is_conversation(entry: &Entry) -> bool {
    matches!(entry.message().map(Arc::as_ref), Some(Message::User(_) | Message::Assistant(_)))
}

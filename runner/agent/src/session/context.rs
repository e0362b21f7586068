//! What the model sees of a branch: its entries after compaction and edits.

use std::collections::HashMap;
use std::sync::Arc;

use picket_models::{BranchSummaryMessage, CompactionSummaryMessage, CustomMessage, Extra, Message};

use super::entry::{EditedContent, Entry, EntryKind};
use super::parse::on_all_cores;

/// An entry of the context, and the messages that it gives the model: none, one, or two for a compaction.
#[derive(Clone, Debug)]
pub struct Projected {
    pub entry: Arc<Entry>,
    pub messages: Vec<Arc<Message>>,
}

#[derive(Clone, Debug, Default)]
pub struct Context {
    /// The latest compaction, what it kept, and what came after it. With no compaction, the whole branch.
    pub entries: Vec<Projected>,
    pub messages: Vec<Arc<Message>>,
}

impl Context {
    /// The context of `branch`, which runs from a root to a leaf.
    pub fn of(branch: &[Arc<Entry>]) -> Self {
        let selected = select(branch);
        let mut edits = HashMap::new();
        for entry in selected.iter().filter(|entry| entry.tag() == "context_edit") {
            if let EntryKind::ContextEdit { target_id, replacement } = entry.kind() {
                edits.insert(target_id.as_str(), replacement.as_ref());
            }
        }
        let entries = on_all_cores(&selected, |&entry| {
            let superseded = entry.tag() == "compaction" && !Arc::ptr_eq(entry, selected[0]);
            let messages = match edits.get(entry.id()) {
                _ if superseded => Vec::new(),
                None => entry.context_messages(),
                Some(None) => Vec::new(),
                Some(Some(edit)) => entry.context_messages().into_iter().map(|message| edited(message, edit)).collect(),
            };
            Projected { entry: entry.clone(), messages }
        });
        Self { messages: entries.iter().flat_map(|entry| entry.messages.clone()).collect(), entries }
    }

    /// Follows an append to `branch`. Only a compaction or an edit costs more than its own entry.
    pub(super) fn follow(&mut self, branch: &[Arc<Entry>]) {
        match branch.last() {
            Some(entry) if !matches!(entry.tag(), "compaction" | "context_edit") => {
                let messages = entry.context_messages();
                self.messages.extend(messages.iter().cloned());
                self.entries.push(Projected { entry: entry.clone(), messages });
            }
            _ => *self = Self::of(branch),
        }
    }
}

fn select(branch: &[Arc<Entry>]) -> Vec<&Arc<Entry>> {
    let mut compactions = branch.iter().enumerate().rev().filter(|(_, entry)| entry.tag() == "compaction");
    let latest = compactions.find_map(|(at, entry)| match entry.kind() {
        EntryKind::Compaction(compaction) => Some((at, compaction)),
        _ => None,
    });
    let Some((at, compaction)) = latest else { return branch.iter().collect() };
    let kept = branch[..at]
        .iter()
        .skip_while(|entry| Some(entry.id()) != compaction.first_kept_entry_id.as_deref())
        .filter(|entry| !matches!(entry.message().map(Arc::as_ref), Some(Message::System(_))));
    std::iter::once(&branch[at]).chain(kept).chain(&branch[at + 1..]).collect()
}

impl Entry {
    /// The messages that this entry stands for, before any edit.
    pub fn context_messages(&self) -> Vec<Arc<Message>> {
        let extra = Extra::new();
        match self.kind() {
            EntryKind::Message { message } => vec![message.clone()],
            EntryKind::CustomMessage { custom_type, content, display, details } => {
                let (custom_type, content, details) = (custom_type.clone(), content.clone(), details.clone());
                let timestamp = self.millis();
                vec![Arc::new(
                    CustomMessage { custom_type, content, display: *display, details, timestamp, extra }.into(),
                )]
            }
            EntryKind::BranchSummary(left) if !left.summary.is_empty() => {
                let (summary, from_id) = (left.summary.clone(), Some(left.from_id.clone()));
                vec![Arc::new(BranchSummaryMessage { summary, from_id, timestamp: self.millis(), extra }.into())]
            }
            EntryKind::Compaction(compaction) => {
                let (summary, tokens_before) = (compaction.summary.clone(), compaction.tokens_before);
                let summary = CompactionSummaryMessage { summary, tokens_before, timestamp: self.millis(), extra };
                compaction.system_message.iter().cloned().chain([Arc::new(summary.into())]).collect()
            }
            _ => Vec::new(),
        }
    }
}

fn edited(mut message: Arc<Message>, edit: &EditedContent) -> Arc<Message> {
    match Arc::make_mut(&mut message) {
        Message::User(message) => message.content = edit.content.clone(),
        Message::Custom(message) => message.content = edit.content.clone(),
        Message::Assistant(message) => message.content = edit.content.blocks().into_owned(),
        Message::ToolResult(message) => message.content = edit.content.blocks().into_owned(),
        _ => {}
    }
    message
}

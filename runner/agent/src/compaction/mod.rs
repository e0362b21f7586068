//! Making room in the context: how large it is, where to cut it, and what to ask of the model that summarises it.
//!
//! Nothing here calls a model or changes a session.

mod branch;
mod cut;
mod files;
pub(crate) mod prompts;
mod record;
mod tokens;

use std::sync::Arc;

use picket_models::{Message, Usage};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use branch::LeftBranch;
use cut::Cut;
use files::FileOperations;
pub use tokens::{context_tokens, estimate_all};

use crate::session::{EntryKind, Projected, Session};
use crate::settings::CompactionLimits;

/// Pi's `CompactionPreparation`: what a compaction would summarise, and what it would keep.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preparation {
    pub first_kept_entry_id: String,
    /// The whole turns that are left out.
    pub messages_to_summarize: Vec<Arc<Message>>,
    /// When the cut falls inside a turn: that turn up to the cut.
    pub turn_prefix_messages: Vec<Arc<Message>>,
    pub is_split_turn: bool,
    pub tokens_before: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_summary: Option<String>,
    file_ops: FileOperations,
    settings: CompactionLimits,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CompactionResult {
    pub summary: String,
    pub first_kept_entry_id: String,
    pub tokens_before: u64,
    #[serde(default)]
    pub estimated_tokens_after: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Value>,
}

impl Preparation {
    /// `None` when all that could be summarised is to be kept.
    pub fn of(session: &Session, settings: CompactionLimits) -> Option<Self> {
        let mut entries = &session.context().entries[..];
        let mut file_ops = FileOperations::default();
        let mut previous_summary = None;
        if let EntryKind::Compaction(previous) = entries.first()?.entry.kind() {
            entries = &entries[1..];
            previous_summary = Some(previous.summary.clone());
            file_ops.inherit(previous.details.as_ref(), previous.from_hook);
        }

        let Cut { turn_start, first_kept } = Cut::find(entries, settings.keep_recent_tokens)?;
        let messages_to_summarize = conversation(&entries[..turn_start]);
        let turn_prefix_messages = conversation(&entries[turn_start..first_kept]);
        if messages_to_summarize.is_empty() && turn_prefix_messages.is_empty() {
            return None;
        }
        messages_to_summarize.iter().chain(&turn_prefix_messages).for_each(|message| file_ops.note(message));
        Some(Self {
            first_kept_entry_id: entries.get(first_kept)?.entry.id().to_owned(),
            messages_to_summarize,
            turn_prefix_messages,
            is_split_turn: turn_start < first_kept,
            tokens_before: context_tokens(session).tokens,
            previous_summary,
            file_ops,
            settings,
        })
    }

    /// The request for a summary of the whole turns, if any are left out.
    pub fn history_request(&self, focus: Option<&str>) -> Option<String> {
        let (notes, task) = match &self.previous_summary {
            Some(notes) => (format!("<earlier-notes>\n{notes}\n</earlier-notes>\n\n"), prompts::update()),
            None => (String::new(), prompts::history()),
        };
        (!self.messages_to_summarize.is_empty())
            .then(|| notes + &record::request(&self.messages_to_summarize, &task, focus))
    }

    /// The request for a summary of the split turn's first part, if there is one.
    pub fn turn_request(&self, focus: Option<&str>) -> Option<String> {
        (!self.turn_prefix_messages.is_empty())
            .then(|| record::request(&self.turn_prefix_messages, prompts::TURN_PREFIX, focus))
    }

    /// Joins the answers to the two requests.
    pub fn finish(self, history: Option<String>, turn: Option<String>, usage: Usage) -> CompactionResult {
        let turn = turn.map(|turn| format!("{}\n\n{turn}", prompts::TURN_PREFIX_HEADING));
        let parts: Vec<_> = history.or(self.previous_summary).into_iter().chain(turn).collect();
        let (summary, details) = self.file_ops.append_to(parts.join("\n\n"));
        CompactionResult {
            summary,
            first_kept_entry_id: self.first_kept_entry_id,
            tokens_before: self.tokens_before,
            estimated_tokens_after: 0,
            usage: Some(usage),
            details: Some(details),
        }
    }
}

fn conversation(entries: &[Projected]) -> Vec<Arc<Message>> {
    let messages = entries.iter().flat_map(|entry| &entry.messages);
    messages.filter(|message| !matches!(***message, Message::System(_))).cloned().collect()
}

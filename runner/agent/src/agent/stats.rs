//! Figures about the session.

use std::sync::Arc;

use picket_models::{Message, Usage};
use serde::Serialize;

use super::Transcript;
use crate::compaction::context_tokens;
use crate::events::Event;
use crate::session::{BranchSummary, Compaction, EntryKind, Session};

/// Counts over every branch, compacted parts included.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionStats {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_file: Option<String>,
    pub session_id: String,
    pub user_messages: usize,
    pub assistant_messages: usize,
    pub tool_calls: usize,
    pub tool_results: usize,
    pub total_messages: usize,
    pub tokens: Tokens,
    /// In US dollars.
    pub cost: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_usage: Option<ContextUsage>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub total: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContextUsage {
    /// Unknown between a compaction and the next answer.
    pub tokens: Option<u64>,
    pub context_window: u64,
    pub percent: Option<f64>,
}

/// A message of the user's, before which the session can be forked.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ForkMessage {
    pub entry_id: String,
    pub text: String,
}

/// The counts so far. A session's entries only grow, so each is read once.
#[derive(Default)]
pub(super) struct Tally {
    stats: SessionStats,
    usage: Usage,
    entries_read: usize,
}

impl SessionStats {
    /// The counts of a session that no agent has open.
    pub fn of(session: &Session) -> Self {
        let mut tally = Tally::default();
        session.entries().iter().for_each(|entry| tally.add(entry.kind()));
        tally.totals()
    }
}

impl Tally {
    fn totals(&self) -> SessionStats {
        let Usage { input, output, cache_read, cache_write, .. } = self.usage;
        let total = self.usage.prompt_tokens().saturating_add(output);
        let tokens = Tokens { input, output, cache_read, cache_write, total };
        SessionStats { tokens, cost: self.usage.cost.total, ..self.stats.clone() }
    }

    fn add(&mut self, kind: &EntryKind) {
        let stats = &mut self.stats;
        let usage = match kind {
            EntryKind::Usage { usage, .. } => Some(usage),
            EntryKind::Compaction(Compaction { usage, .. }) | EntryKind::BranchSummary(BranchSummary { usage, .. }) => {
                usage.as_ref()
            }
            EntryKind::Message { message } => {
                stats.total_messages += 1;
                stats.user_messages += usize::from(matches!(**message, Message::User(_)));
                match &**message {
                    Message::Assistant(answer) => {
                        stats.assistant_messages += 1;
                        stats.tool_calls += answer.tool_calls().count();
                        Some(&answer.usage)
                    }
                    Message::ToolResult(result) => {
                        stats.tool_results += 1;
                        result.usage.as_ref()
                    }
                    _ => None,
                }
            }
            _ => None,
        };
        if let Some(usage) = usage {
            self.usage += usage;
        }
        self.entries_read += 1;
    }
}

impl Transcript {
    pub(super) fn stats(&self) -> SessionStats {
        let mut tally = self.tally.lock();
        let (session_file, unread) = {
            let session = self.session();
            if tally.stats.session_id != session.id() || tally.entries_read > session.entries().len() {
                *tally = Tally::default();
                tally.stats.session_id = session.id().to_owned();
            }
            (session.file().map(|file| file.display().to_string()), session.entries()[tally.entries_read..].to_vec())
        };
        unread.iter().for_each(|entry| tally.add(entry.kind()));
        SessionStats { session_file, ..tally.totals() }
    }

    /// Adds to the session's totals what was used outside its own turns.
    pub(super) fn count_usage(&self, kind: &str, provider: &str, model: &str, usage: Usage) {
        let entry =
            EntryKind::Usage { kind: kind.into(), provider: provider.into(), model: model.into(), usage, note: None };
        if let Err(error) = self.append_entry(None, entry) {
            self.core.emit(Event::Failed { error: error.to_string() });
        }
    }

    pub(super) fn context_usage(&self, context_window: u64) -> Option<ContextUsage> {
        (context_window > 0).then_some(())?;
        let size = context_tokens(&self.session());
        let tokens = (!size.just_compacted).then_some(size.tokens);
        let percent = tokens.map(|tokens| tokens as f64 / context_window as f64 * 100.0);
        Some(ContextUsage { tokens, context_window, percent })
    }

    pub fn fork_messages(&self) -> Vec<ForkMessage> {
        let session = self.session();
        let messages = session.entries().iter().filter_map(|entry| match entry.message().map(Arc::as_ref)? {
            Message::User(user) => Some(ForkMessage { entry_id: entry.id().into(), text: user.content.text().into() }),
            _ => None,
        });
        messages.filter(|message| !message.text.is_empty()).collect()
    }
}

//! Where the kept part of a context begins. Never at a tool result, which needs its call.

use picket_models::Message;

use super::estimate_all;
use crate::session::{EntryKind, Projected};

pub(super) struct Cut {
    /// Where the turn that the cut falls in begins. It is `first_kept` for a cut between turns.
    pub turn_start: usize,
    pub first_kept: usize,
}

impl Cut {
    pub fn find(entries: &[Projected], keep_tokens: u64) -> Option<Self> {
        let mut kept = 0;
        let budget_reached = entries.iter().rposition(|entry| {
            kept += estimate_all(&entry.messages);
            kept > 0 && kept >= keep_tokens
        })?;
        let later = entries[budget_reached..].iter().position(may_be_first).map(|offset| budget_reached + offset);
        let mut first_kept = later.or_else(|| entries.iter().rposition(may_be_first))?;
        if is_failed_attempt(&entries[first_kept + 1..]) {
            first_kept += 1;
        }

        // Entries that the model never sees, such as a change of model, stay with the message that follows them.
        let is_silent = |entry: &&Projected| entry.messages.is_empty() && entry.entry.tag() != "compaction";
        let begins_turn = starts_turn(&entries[first_kept]);
        first_kept -= entries[..first_kept].iter().rev().take_while(is_silent).count();
        let turn_start = if begins_turn { None } else { entries[..first_kept].iter().rposition(starts_turn) };
        Some(Self { turn_start: turn_start.unwrap_or(first_kept), first_kept })
    }
}

fn starts_turn(entry: &Projected) -> bool {
    entry.messages.iter().any(|message| {
        matches!(
            **message,
            Message::User(_) | Message::BashExecution(_) | Message::Custom(_) | Message::BranchSummary(_)
        )
    })
}

fn may_be_first(entry: &Projected) -> bool {
    starts_turn(entry) || entry.messages.iter().any(|message| message.as_assistant().is_some())
}

/// Whether all that follows is an answer that was taken back after an overflow. The message before it is then too
/// large to keep, and is summarised too.
fn is_failed_attempt(rest: &[Projected]) -> bool {
    let is_answer = |entry: &Projected| entry.entry.message().is_some_and(|message| message.as_assistant().is_some());
    let is_gone = |entry: &Projected| match entry.entry.kind() {
        EntryKind::Compaction(_) | EntryKind::ContextEdit { replacement: Some(_), .. } => false,
        _ => entry.messages.is_empty(),
    };
    rest.iter().any(is_answer) && rest.iter().all(is_gone)
}

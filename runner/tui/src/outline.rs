//! A session's tree as one row for each entry, for `/tree` and the exported page.

use std::collections::{HashMap, HashSet};

use picket_agent::session::{Entry, EntryKind, Session};
use picket_agent::settings::TreeFilter;
use picket_models::{Message, StopReason, ToolCall, text_of};

use crate::list::Row;
use crate::transcript::headline;

/// Deeper branches are drawn no further to the right.
const DEEPEST_INDENT: usize = 8;

#[derive(PartialEq, PartialOrd)]
enum Weight {
    Bookkeeping,
    Tool,
    Conversation,
    User,
}

fn describe(entry: &Entry, call: Option<&ToolCall>) -> (Weight, String) {
    match entry.kind() {
        EntryKind::Message { message } => match &**message {
            Message::User(user) => (Weight::User, format!("you: {}", excerpt(&user.content.text()))),
            Message::Assistant(answer) if answer.stop_reason == StopReason::Error => {
                let error = answer.error_message.as_deref().unwrap_or("the request failed");
                (Weight::Conversation, format!("model: error: {}", excerpt(error)))
            }
            Message::Assistant(answer) if answer.text().trim().is_empty() => match answer.failed() {
                true => (Weight::Conversation, "model: (aborted)".into()),
                false => (Weight::Bookkeeping, "model: (calls tools)".into()),
            },
            Message::Assistant(answer) => (Weight::Conversation, format!("model: {}", excerpt(&answer.text()))),
            Message::ToolResult(result) => {
                let (word, subject) =
                    call.map_or((&*result.tool_name, String::new()), |it| headline(&it.name, &it.arguments));
                let mut row = format!("{word} {}", excerpt(&subject));
                if result.is_error {
                    let output = text_of(&result.content);
                    let mut lines = output.lines().filter(|line| !line.trim().is_empty());
                    let error = if result.tool_name == "bash" { lines.next_back() } else { lines.next() };
                    row = format!("{row:.60} ✗ {}", excerpt(error.unwrap_or("failed")));
                }
                (Weight::Tool, row)
            }
            Message::BashExecution(shell) => (Weight::Conversation, format!("! {}", excerpt(&shell.command))),
            other => (Weight::Bookkeeping, format!("({} message)", other.role())),
        },
        EntryKind::CustomMessage { custom_type, content, .. } => {
            (Weight::Conversation, format!("{custom_type}: {}", excerpt(&content.text())))
        }
        EntryKind::Compaction(_) => (Weight::Conversation, "(compaction)".into()),
        EntryKind::BranchSummary(summary) => (Weight::Conversation, format!("summary: {}", excerpt(&summary.summary))),
        _ => (Weight::Bookkeeping, format!("({})", entry.tag())),
    }
}

/// Each entry that passes the filter: its id, its row, and whether it is on the current branch.
pub fn rows(session: &Session, filter: TreeFilter) -> Vec<(String, Row, bool)> {
    let current: HashSet<&str> = session.branch().iter().map(|entry| entry.id()).collect();
    // For each ancestor of the node at hand: its indent, and whether it forks.
    let mut ancestors: Vec<(usize, bool)> = Vec::new();
    let (calls, mut opens_branch) = (calls_by_result(session), false);
    let mut rows = Vec::new();
    for node in session.tree().walk() {
        ancestors.truncate(node.depth);
        let (above, forks) = ancestors.last().copied().unwrap_or_default();
        let indent = above + usize::from(forks);
        ancestors.push((indent, node.children > 1));
        opens_branch |= forks;
        let (weight, text) = describe(&node.entry, calls.get(node.entry.id()).copied());
        let shown = match filter {
            TreeFilter::Default => weight >= Weight::Tool,
            TreeFilter::NoTools => weight >= Weight::Conversation,
            TreeFilter::UserOnly => weight == Weight::User,
            TreeFilter::LabeledOnly => node.label.is_some(),
            TreeFilter::All => true,
        };
        if shown {
            let mut margin = vec!["│ "; indent.min(DEEPEST_INDENT)];
            margin.last_mut().filter(|_| std::mem::take(&mut opens_branch)).into_iter().for_each(|last| *last = "├ ");
            let is_current = current.contains(node.entry.id());
            let label = node.label.map(|label| format!("[{}] ", label.text)).unwrap_or_default();
            let row = format!("{}{} {label}{text}", margin.concat(), if is_current { '●' } else { '○' });
            rows.push((node.entry.id().to_owned(), Row::new(row, ""), is_current));
        }
    }
    rows
}

/// The start of a text, for a row.
pub fn excerpt(text: &str) -> String {
    text.split_whitespace()
        .flat_map(|word| word.chars().chain([' ']))
        .take(200)
        .collect::<String>()
        .trim_end()
        .to_owned()
}

/// Every call of the session, by the id of the entry that has its result. Some providers use a call's id again.
pub fn calls_by_result(session: &Session) -> HashMap<&str, &ToolCall> {
    let (mut latest, mut calls) = (HashMap::new(), HashMap::new());
    for entry in session.entries() {
        match entry.message().map(|message| &**message) {
            Some(Message::Assistant(answer)) => latest.extend(answer.tool_calls().map(|call| (&call.id, call))),
            Some(Message::ToolResult(it)) => calls.extend(latest.get(&it.tool_call_id).map(|call| (entry.id(), *call))),
            _ => {}
        }
    }
    calls
}

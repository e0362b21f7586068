//! How many tokens a context holds: the provider's last count, and an estimate for what came after it.

use std::sync::Arc;

use picket_models::{Body, Content, Message, SystemMessage};

use crate::session::Session;

const CHARS_PER_TOKEN: usize = 4;
const CHARS_PER_IMAGE: usize = 4800;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextSize {
    pub tokens: u64,
    /// Whether no provider has counted the context since its compaction.
    pub just_compacted: bool,
}

pub fn context_tokens(session: &Session) -> ContextSize {
    let mut trailing = 0_u64;
    let mut edited = false;
    let mut just_compacted = false;
    for entry in session.branch().iter().rev() {
        edited |= entry.tag() == "context_edit";
        if entry.tag() == "compaction" {
            just_compacted = true;
            break;
        }
        let answer = entry.message().and_then(|message| message.as_assistant()).filter(|answer| !answer.failed());
        match answer.map_or(0, |answer| answer.usage.context_tokens()) {
            0 => trailing += estimate_all(&entry.context_messages()),
            // A count from before an edit is of another context.
            _ if edited => break,
            counted => return ContextSize { tokens: counted.saturating_add(trailing), just_compacted },
        }
    }
    let messages = &session.context().messages;
    let system = SystemMessage::current(messages.iter().map(Arc::as_ref)).map(Message::System);
    let others = messages.iter().map(Arc::as_ref).filter(|message| !matches!(message, Message::System(_)));
    ContextSize { tokens: system.iter().chain(others).map(estimate).sum(), just_compacted }
}

pub fn estimate_all(messages: &[Arc<Message>]) -> u64 {
    messages.iter().map(|message| estimate(message)).sum()
}

pub(super) fn estimate(message: &Message) -> u64 {
    let chars = match message {
        Message::System(system) => {
            let tools = system.tools_added.iter().map(|tool| serde_json::to_string(tool).map_or(0, |json| json.len()));
            chars(&system.text()) + tools.sum::<usize>()
        }
        Message::User(user) => body(&user.content),
        Message::Custom(custom) => body(&custom.content),
        Message::Assistant(answer) => blocks(&answer.content),
        Message::ToolResult(result) => blocks(&result.content),
        Message::BashExecution(line) if line.exclude_from_context != Some(true) => {
            chars(&line.command) + chars(&line.output)
        }
        Message::BranchSummary(left) => chars(&left.summary),
        Message::CompactionSummary(earlier) => chars(&earlier.summary),
        Message::BashExecution(_) | Message::Unknown(_) => 0,
    };
    chars.div_ceil(CHARS_PER_TOKEN) as u64
}

fn body(body: &Body) -> usize {
    match body {
        Body::Text(text) => chars(text),
        Body::Blocks(content) => blocks(content),
    }
}

fn blocks(blocks: &[Content]) -> usize {
    let each = |block: &Content| match block {
        Content::Text(block) => chars(&block.text),
        Content::Thinking(block) => chars(&block.thinking),
        Content::ToolCall(call) => chars(&call.name) + chars(&call.arguments.to_string()),
        Content::Image(_) => CHARS_PER_IMAGE,
        Content::Unknown(_) => 0,
    };
    blocks.iter().map(each).sum()
}

fn chars(text: &str) -> usize {
    text.chars().count()
}

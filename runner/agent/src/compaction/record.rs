//! A conversation as plain text, so that the model that summarises it is not tempted to continue it.

use std::sync::Arc;

use picket_models::{Message, text_of};

/// Tool output is most of a session, and its start says most about it.
const RESULT_CHARS: usize = 2000;

/// The record of `messages`, followed by what to do with it.
pub(super) fn request(messages: &[Arc<Message>], task: &str, focus: Option<&str>) -> String {
    let lines: Vec<String> = messages.iter().flat_map(|message| lines(message)).collect();
    let focus = focus.map(|focus| format!("\n\nThe user asks you to give weight to this: {focus}")).unwrap_or_default();
    format!("<record>\n{}\n</record>\n\n{task}{focus}", lines.join("\n\n"))
}

fn lines(message: &Message) -> Vec<String> {
    let said = |who: &str, text: &str| (!text.is_empty()).then(|| format!("{who}: {text}"));
    match message {
        Message::Assistant(answer) => {
            let calls = answer.tool_calls().map(|call| format!("AGENT CALLS {}: {}", call.name, call.arguments));
            said("AGENT", &answer.text()).into_iter().chain(calls).collect()
        }
        Message::ToolResult(result) => said("RESULT", &shortened(text_of(&result.content))).into_iter().collect(),
        Message::User(user) => said("USER", &user.content.text()).into_iter().collect(),
        other => other.as_user_content().and_then(|blocks| said("USER", &text_of(&blocks))).into_iter().collect(),
    }
}

fn shortened(text: String) -> String {
    match text.char_indices().nth(RESULT_CHARS) {
        Some((end, _)) => format!("{}\n[{} more bytes are left out]", &text[..end], text.len() - end),
        None => text,
    }
}

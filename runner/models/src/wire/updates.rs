//! Changes to the prompt and the tools in mid-conversation.
//!
//! What only adds stays where it happened, for a model that takes that, and so the provider's cache holds. What removes
//! or replaces is folded into the start, with all before it: text that was taken back must not stay in the context.

use std::sync::Arc;

use super::Api;
use crate::{Message, Model, SystemMessage};

/// What a model takes in mid-conversation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum InPlace {
    Nothing,
    Text,
    TextAndTools,
}

impl InPlace {
    pub fn of(model: &Model) -> Self {
        let for_tools = match Api::named(&model.api) {
            _ if !model.flag("supportsMidConvoSystemMessages", false) => return Self::Nothing,
            Some(Api::AnthropicMessages) => "supportsMidConvoToolChanges",
            Some(Api::OpenAiCompletions) => "supportsMidConvoToolAdditions",
            Some(Api::OpenAiResponses | Api::AzureResponses) => "supportsAdditionalTools",
            _ => return Self::Nothing,
        };
        if model.flag(for_tools, false) { Self::TextAndTools } else { Self::Text }
    }
}

/// What a request starts with, and the later additions, each with its index in `messages`.
pub(super) fn split(model: &Model, messages: &[Arc<Message>]) -> (SystemMessage, Vec<(usize, SystemMessage)>) {
    let in_place = InPlace::of(model);
    let (mut start, mut all, mut later) = (SystemMessage::default(), SystemMessage::default(), Vec::new());
    let mut has_begun = false;
    for (index, message) in messages.iter().enumerate() {
        let Message::System(update) = &**message else {
            has_begun |= message.as_assistant().is_some();
            continue;
        };
        let only_adds = update.tools_removed.is_empty()
            && update.tools_added.iter().all(|tool| all.tools_added.iter().all(|known| known.name != tool.name))
            && update.sections.keys().all(|name| !all.sections.contains_key(name));
        all.apply(update);
        // Anthropic wants a tool at the start before it takes any later.
        if has_begun && only_adds && in_place > InPlace::Nothing && !start.tools_added.is_empty() {
            let mut update = update.clone();
            if in_place == InPlace::Text {
                start.tools_added.append(&mut update.tools_added);
            }
            later.push((index, update));
        } else {
            start.clone_from(&all);
            later.clear();
        }
    }
    (start, later)
}

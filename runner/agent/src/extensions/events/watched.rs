//! The events that handlers only watch.

use std::sync::Arc;

use picket_models::{Headers, Message, Model, StreamEvent, ThinkingLevel};
use serde::Serialize;
use serde_json::Value;

use super::Occasion;
use crate::events::{CompactionReason, Event};
use crate::extensions::Hook;
use crate::session::Entry;

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub(crate) enum Watched<'a> {
    SessionStart {
        reason: Occasion,
        #[serde(skip_serializing_if = "Option::is_none")]
        previous_session_file: Option<String>,
    },
    SessionShutdown {
        reason: Occasion,
        #[serde(skip_serializing_if = "Option::is_none")]
        target_session_file: Option<String>,
    },
    SessionCompact {
        compaction_entry: &'a Entry,
        from_extension: bool,
        reason: CompactionReason,
        will_retry: bool,
    },
    SessionCompactFailed {
        reason: CompactionReason,
        aborted: bool,
        will_retry: bool,
        from_extension: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        error_message: Option<&'a str>,
    },
    SessionTree {
        old_leaf_id: Option<String>,
        new_leaf_id: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        from_extension: Option<bool>,
        #[serde(skip_serializing_if = "Option::is_none")]
        summary_entry: Option<Arc<Entry>>,
    },
    ProviderResponse {
        status: u16,
        headers: &'a Headers,
    },
    ProviderStream {
        data: &'a Value,
        provider: &'a str,
        api: &'a str,
        model: &'a str,
    },
    AgentEnd {
        messages: &'a [Arc<Message>],
    },
    TurnStart {
        turn_index: u32,
        timestamp: i64,
    },
    MessageUpdate {
        message: Message,
        assistant_message_event: &'a StreamEvent,
    },
    ModelSelect {
        model: &'a Model,
        previous_model: Option<&'a Model>,
        source: &'a str,
    },
    ThinkingLevelSelect {
        level: ThinkingLevel,
        previous_level: ThinkingLevel,
    },
    UiPromptStart(UiPrompt),
    UiPromptEnd(UiPrompt),
    /// One that the agent's own listeners get in the same shape.
    Shared(Shared),
}

#[derive(Clone, Serialize)]
pub(crate) struct UiPrompt {
    pub reason: &'static str,
    pub kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Shared {
    #[serde(skip)]
    hook: Hook,
    #[serde(flatten)]
    event: Event,
}

impl Watched<'_> {
    /// `None` for an event that extensions do not get, or get in another shape.
    pub fn shared(event: &Event) -> Option<Self> {
        let hook = match event {
            Event::AgentStart => Hook::AgentStart,
            Event::AgentSettled { .. } => Hook::AgentSettled,
            Event::MessageStart { .. } => Hook::MessageStart,
            Event::ToolExecutionStart { .. } => Hook::ToolExecutionStart,
            Event::ToolExecutionUpdate { .. } => Hook::ToolExecutionUpdate,
            Event::ToolExecutionEnd { .. } => Hook::ToolExecutionEnd,
            Event::SessionInfoChanged { .. } => Hook::SessionInfoChanged,
            _ => return None,
        };
        Some(Self::Shared(Shared { hook, event: event.clone() }))
    }

    pub(super) fn name(&self) -> Hook {
        match self {
            Self::SessionStart { .. } => Hook::SessionStart,
            Self::SessionShutdown { .. } => Hook::SessionShutdown,
            Self::SessionCompact { .. } => Hook::SessionCompact,
            Self::SessionCompactFailed { .. } => Hook::SessionCompactFailed,
            Self::SessionTree { .. } => Hook::SessionTree,
            Self::ProviderResponse { .. } => Hook::AfterProviderResponse,
            Self::ProviderStream { .. } => Hook::ProviderStreamEvent,
            Self::AgentEnd { .. } => Hook::AgentEnd,
            Self::TurnStart { .. } => Hook::TurnStart,
            Self::MessageUpdate { .. } => Hook::MessageUpdate,
            Self::ModelSelect { .. } => Hook::ModelSelect,
            Self::ThinkingLevelSelect { .. } => Hook::ThinkingLevelSelect,
            Self::UiPromptStart(_) => Hook::UiPromptStart,
            Self::UiPromptEnd(_) => Hook::UiPromptEnd,
            Self::Shared(shared) => shared.hook,
        }
    }
}

//! Pi's messages, in every role.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::{Extra, open_enum, or_default, present, whole};
use crate::{Body, Content, Model, SystemMessage, ThinkingLevel, ToolCall, Usage, text_of};

open_enum! {
    /// Pi's `AgentMessage`. A request may hold any role: those that a provider lacks are sent as the user's text.
    Message by "role" {
        "system" => System(SystemMessage),
        "user" => User(UserMessage),
        "assistant" => Assistant(AssistantMessage),
        "toolResult" => ToolResult(ToolResultMessage),
        "bashExecution" => BashExecution(BashExecutionMessage),
        "custom" => Custom(CustomMessage),
        "branchSummary" => BranchSummary(BranchSummaryMessage),
        "compactionSummary" => CompactionSummary(CompactionSummaryMessage),
    }
}

/// Milliseconds since the epoch: the unit of every message's timestamp.
pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UserMessage {
    pub content: Body,
    #[serde(deserialize_with = "whole")]
    pub timestamp: i64,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AssistantMessage {
    #[serde(deserialize_with = "or_default")]
    pub content: Vec<Content>,
    pub api: String,
    pub provider: String,
    pub model: String,
    #[serde(deserialize_with = "or_default")]
    pub usage: Usage,
    pub stop_reason: StopReason,
    #[serde(deserialize_with = "whole")]
    pub timestamp: i64,
    /// The model that answered, when it is not the one asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thinking_level: Option<ThinkingLevel>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw_stop_reason: Option<String>,
    #[serde(deserialize_with = "whole", skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StopReason {
    /// The message is still streaming.
    Pending,
    #[default]
    Stop,
    Length,
    ToolUse,
    Error,
    Aborted,
    Deferred,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolResultMessage {
    pub tool_call_id: String,
    pub tool_name: String,
    #[serde(deserialize_with = "or_default")]
    pub content: Vec<Content>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub details: Option<Value>,
    /// What the model calls that the tool made have used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(deserialize_with = "or_default")]
    pub is_error: bool,
    #[serde(deserialize_with = "whole")]
    pub timestamp: i64,
    #[serde(deserialize_with = "whole", skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    #[serde(flatten)]
    pub extra: Extra,
}

/// A `!` or `!!` line and its output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BashExecutionMessage {
    pub command: String,
    pub output: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    pub cancelled: bool,
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub full_output_path: Option<String>,
    #[serde(deserialize_with = "whole")]
    pub timestamp: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclude_from_context: Option<bool>,
    #[serde(flatten)]
    pub extra: Extra,
}

/// A message of an extension's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CustomMessage {
    pub custom_type: String,
    pub content: Body,
    #[serde(deserialize_with = "or_default")]
    pub display: bool,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub details: Option<Value>,
    #[serde(deserialize_with = "whole")]
    pub timestamp: i64,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BranchSummaryMessage {
    pub summary: String,
    pub from_id: Option<String>,
    #[serde(deserialize_with = "whole")]
    pub timestamp: i64,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CompactionSummaryMessage {
    pub summary: String,
    #[serde(deserialize_with = "whole")]
    pub tokens_before: u64,
    #[serde(deserialize_with = "whole")]
    pub timestamp: i64,
    #[serde(flatten)]
    pub extra: Extra,
}

impl Message {
    /// A user's message of one text block, stamped now.
    pub fn user(text: impl Into<String>) -> Self {
        UserMessage::new(vec![Content::text(text)]).into()
    }

    pub fn role(&self) -> &str {
        self.tag()
    }

    pub fn as_assistant(&self) -> Option<&AssistantMessage> {
        match self {
            Self::Assistant(message) => Some(message),
            _ => None,
        }
    }

    /// What a model reads for a role that providers lack. `None` for their own roles, and for what it must not see.
    pub fn as_user_content(&self) -> Option<Vec<Content>> {
        let summary = |lead: &str, summary: &str| format!("{lead}\n\n<summary>\n{summary}\n</summary>");
        let text = match self {
            Self::Custom(message) => return Some(message.content.blocks().into_owned()),
            Self::BashExecution(message) if message.exclude_from_context != Some(true) => message.to_text(),
            Self::BranchSummary(message) => {
                summary("We tried another branch of this conversation and left it. In short:", &message.summary)
            }
            Self::CompactionSummary(message) => {
                summary("The earlier part of this conversation is replaced by this summary:", &message.summary)
            }
            _ => return None,
        };
        Some(vec![Content::text(text)])
    }
}

impl UserMessage {
    /// Stamped now.
    pub fn new(content: impl Into<Body>) -> Self {
        Self { content: content.into(), timestamp: now_ms(), extra: Extra::new() }
    }
}

impl AssistantMessage {
    /// An empty message from `model`, stamped now.
    pub fn pending(model: &Model) -> Self {
        Self {
            api: model.api.clone(),
            provider: model.provider.clone(),
            model: model.id.clone(),
            stop_reason: StopReason::Pending,
            timestamp: now_ms(),
            ..Self::default()
        }
    }

    pub fn text(&self) -> String {
        text_of(&self.content)
    }

    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.content.iter().filter_map(|block| match block {
            Content::ToolCall(call) => Some(call),
            _ => None,
        })
    }

    /// Whether the message ended in an error or was aborted. Such a message is never sent back to a model.
    pub fn failed(&self) -> bool {
        matches!(self.stop_reason, StopReason::Error | StopReason::Aborted)
    }
}

impl BashExecutionMessage {
    fn to_text(&self) -> String {
        let mut text = format!("I ran `{}`", self.command);
        if self.output.is_empty() {
            text.push_str(", which printed nothing.");
        } else {
            text.push_str(&format!(":\n```\n{}\n```", self.output));
        }
        match self.exit_code {
            _ if self.cancelled => text.push_str("\nI cancelled it."),
            Some(code) if code != 0 => text.push_str(&format!("\nIts exit code was {code}.")),
            _ => {}
        }
        match &self.full_output_path {
            Some(path) if self.truncated => text.push_str(&format!("\nThe output is cut. All of it is in {path}")),
            None if self.truncated => text.push_str("\nThe output is cut."),
            _ => {}
        }
        text
    }
}

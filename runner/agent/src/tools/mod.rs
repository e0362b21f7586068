//! What a tool is, and the built-in tools.
//!
//! A built-in tool's logic runs here, on the host. Every file and process that it touches is in the tools zone.

mod bash;
mod diff;
mod edit;
mod error;
mod find;
mod grep;
mod listing;
mod ls;
mod queue;
mod read;
mod replace;
mod ripgrep;
mod shell;
mod spelling;
mod surroundings;
mod toolbox;
pub mod truncate;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use picket_models::{Content, Usage};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::admission::Permit;
pub use error::ToolError;
pub use queue::{MutationGuard, MutationQueue};
pub use replace::{ReplaceError, Replacement, replace_all};
pub use shell::BashResult;
pub use surroundings::{Opening, Surroundings};
pub use toolbox::{BUILT_IN, Toolbox};

#[async_trait]
pub trait Tool: Send + Sync {
    fn spec(&self) -> &ToolSpec;

    /// Mends a model's arguments before they are checked against the schema.
    async fn prepare_arguments(&self, arguments: Value) -> Result<Value, ToolError> {
        Ok(arguments)
    }

    /// Runs the tool. An error reaches the model as a failed result with the error's text.
    async fn execute(&self, call: ToolCall) -> Result<ToolResult, ToolError>;
}

/// A tool's declaration: the data fields of Pi's `ToolDefinition`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ToolSpec {
    pub name: String,
    pub label: String,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Value,
    /// The tool's line in the system prompt. Without one, the prompt does not list it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_snippet: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prompt_guidelines: Vec<String>,
    pub execution_mode: ExecutionMode,
    pub exposure: Exposure,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_active: Option<bool>,
    /// What an extension declared beyond the above: `outputSchema`, `namespace`, `annotations`, `renderShell`.
    #[serde(flatten)]
    pub extra: serde_json::Map<String, Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExecutionMode {
    #[default]
    Parallel,
    /// A batch that holds such a tool runs one call at a time.
    Sequential,
}

/// How the model reaches a tool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exposure {
    #[default]
    Direct,
    ModelOnly,
    Codemode,
    Deferred,
    Hidden,
}

/// Receives a running tool's partial results.
pub type OnUpdate = Arc<dyn Fn(ToolResult) + Send + Sync>;

pub struct ToolCall {
    pub id: String,
    /// Holds the arguments.
    pub permit: Permit,
    pub cancel: CancellationToken,
    pub on_update: OnUpdate,
    pub context: CallContext,
}

/// The session that makes a call. Shell commands see it as `PI_*` variables.
#[derive(Clone, Debug, Default)]
pub struct CallContext {
    pub session_id: Option<String>,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub thinking_level: Option<String>,
    /// What `read` scales an image to.
    pub image_limits: Option<picket_models::ImageLimits>,
}

/// Pi's `AgentToolResult`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ToolResult {
    pub content: Vec<Content>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub structured_content: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
    /// Asks the loop to stop after this batch. It does when every result of the batch asks.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub terminate: bool,
}

impl ToolResult {
    pub fn text(text: impl Into<String>) -> Self {
        Self { content: vec![Content::text(text)], ..Self::default() }
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }
}

/// Adds to a call's outcome what the sandbox refused while it ran.
pub(crate) fn with_notes(outcome: Result<ToolResult, ToolError>, notes: &[String]) -> Result<ToolResult, ToolError> {
    if notes.is_empty() {
        return outcome;
    }
    let mut result = outcome.unwrap_or_else(|error| ToolResult::error(error.to_string()));
    let notes: String = notes.iter().map(|note| format!("\n\n[Sandbox: {note}]")).collect();
    match result.content.first_mut() {
        Some(Content::Text(first)) => first.text.push_str(&notes),
        _ => result.content.push(Content::text(notes.trim_start())),
    }
    Ok(result)
}

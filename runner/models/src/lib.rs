//! Messages, provider wire formats and the model catalogue.
//!
//! This crate knows no session, zone or keyring: a request brings its own key.

mod completion;
mod content;
mod endpoint;
mod failure;
mod json;
mod message;
mod model;
pub mod registry;
mod request;
mod system;
mod thinking;
mod transport;
mod usage;
pub mod wire;

pub use completion::{Completion, Outcome, Step, StreamEvent};
pub use content::{Body, Content, ImageContent, TextContent, ThinkingContent, ToolCall, text_of};
pub use endpoint::{Answer, Credentials, Endpoint, ModelCheck, named_models};
pub use failure::{Failure, FailureKind};
pub use json::Extra;
pub use message::{
    AssistantMessage, BashExecutionMessage, BranchSummaryMessage, CompactionSummaryMessage, CustomMessage, Message,
    StopReason, ToolResultMessage, UserMessage, now_ms,
};
pub use model::{BadBaseUrl, Modality, Model};
pub use request::{CacheRetention, Headers, Options, Request, RequestHooks};
pub use system::{SystemMessage, Tool, ToolReference};
pub use thinking::{ThinkingBudgets, ThinkingLevel, UnknownThinkingLevel};
pub use transport::{Direct, HttpRequest, HttpResponse, Transport};
pub use usage::{Cost, PriceTier, Prices, Usage};

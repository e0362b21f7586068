//! Messages, provider wire formats, the model catalogue, and the ways to sign in to a provider.
//!
//! This crate knows no session, zone or keyring: a request brings its own key.

pub mod cloud;
mod completion;
mod content;
mod endpoint;
mod failure;
mod json;
pub mod llama;
pub mod login;
mod message;
mod model;
pub mod registry;
mod request;
mod secrets;
mod system;
mod thinking;
mod transport;
mod usage;
mod variables;
mod warming;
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
pub use model::{BadBaseUrl, ImageLimits, Modality, Model, ModelKind};
pub use request::{CacheRetention, Headers, Options, Request, RequestHooks};
pub use secrets::looks_random;
pub use system::{SystemMessage, Tool, ToolReference};
pub use thinking::{ThinkingBudgets, ThinkingLevel, UnknownThinkingLevel};
pub use transport::{Direct, HttpRequest, HttpResponse, Transport};
pub use usage::{Cost, PriceTier, Prices, Usage};
pub use variables::Variables;
pub use warming::{WarmingEstimate, WarmingSchedule};

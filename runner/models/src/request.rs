//! What a caller asks of a model.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{Message, Model, ThinkingBudgets, ThinkingLevel};

/// Header names and values.
pub type Headers = IndexMap<String, String>;

#[derive(Clone)]
pub struct Request {
    pub model: Arc<Model>,
    /// The transcript, in any roles. Its system messages carry the prompt and the tools.
    pub messages: Vec<Arc<Message>>,
    pub options: Options,
    pub hooks: Option<Arc<dyn RequestHooks>>,
    pub cancel: CancellationToken,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Clamped to what the model offers.
    pub thinking: ThinkingLevel,
    pub thinking_budgets: ThinkingBudgets,
    /// The model's own limit by default.
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
    /// `auto`, `none` or `any`, or the API's own form.
    pub tool_choice: Option<Value>,
    /// Laid over the model's `samplingParams`.
    pub sampling: Option<Value>,
    /// `$PI_CACHE_RETENTION`, or short, by default.
    pub cache_retention: Option<CacheRetention>,
    /// Lets the provider route a session's requests to one cache.
    pub session_id: Option<String>,
    /// How long the provider may stay silent: five minutes by default, and for ever when zero.
    pub idle_timeout: Option<Duration>,
    /// How long the provider may take to accept the request, if that is not `idle_timeout`.
    pub accept_timeout: Option<Duration>,
    /// How often a request that the provider has not accepted is sent again, unseen by the caller.
    pub max_retries: u32,
    /// The longest wait that a provider may ask for before such a retry.
    pub max_retry_delay: Option<Duration>,
    /// Pi's `transport` and `websocketConnectTimeoutMs`, for an extension's provider.
    pub transport: Option<String>,
    pub websocket_timeout: Option<Duration>,
}

impl Options {
    pub(crate) fn retention(&self) -> CacheRetention {
        let long = || std::env::var_os("PI_CACHE_RETENTION").is_some_and(|value| value == "long");
        self.cache_retention.unwrap_or_else(|| if long() { CacheRetention::Long } else { CacheRetention::Short })
    }

    /// How long to wait for each sign of life from the provider.
    pub fn patience(&self) -> Duration {
        match self.idle_timeout {
            None => Duration::from_secs(300),
            Some(Duration::ZERO) => Duration::MAX,
            Some(limit) => limit,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CacheRetention {
    None,
    Short,
    Long,
}

/// Pi's provider events. A hook never sees the key or a header from the user's configuration: those are added later.
#[async_trait]
pub trait RequestHooks: Send + Sync {
    /// `before_provider_headers`.
    async fn headers(&self, _headers: &mut Headers) {}

    /// `before_provider_request`: returns the body to send.
    async fn payload(&self, payload: Value) -> Value {
        payload
    }

    /// `after_provider_response`, before the body is read.
    async fn response(&self, _status: u16, _headers: &Headers) {}

    /// Each of the provider's own stream events, before it is interpreted.
    async fn stream_event(&self, _event: &Value) {}
}

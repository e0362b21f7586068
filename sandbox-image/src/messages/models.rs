//! Models on the link: providers that an extension registers, and model calls that a zone makes through the host.
//!
//! No message carries a key of the host's. Models, messages and steps cross as JSON, and the agent parses them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use ts_rs::TS;

/// What a zone can ask about models. All of it needs the one grant for models.
#[derive(Deserialize, TS)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum ModelsCall {
    /// Replaces the zone's earlier registration of this provider.
    Register {
        provider: String,
        registration: ProviderRegistration,
    },
    Unregister {
        provider: String,
    },
    /// Lists a model that the zone routes to others.
    RegisterVirtual {
        model: Value,
    },
    UnregisterVirtual {
        provider: String,
        model: String,
    },
    /// Reads `models.json` and the list of keys again.
    Refresh,
    /// The OAuth tokens of one of the zone's own providers, or null.
    Tokens {
        provider: String,
    },
    /// Replaces those tokens with refreshed ones.
    SaveTokens {
        provider: String,
        tokens: Value,
    },
    /// Asks a model. Steps come as [`Output`], and the reply is the whole answer.
    Complete {
        id: u32,
        provider: String,
        model: String,
        messages: Vec<Value>,
        options: CallOptions,
        hooks: CallHooks,
    },
    /// Gives a decision or image model its task. Reply: Pi's result.
    Task {
        provider: String,
        model: String,
        task: Value,
    },
    /// An HTTP request that carried a provider's placeholder. The response comes as [`Output`].
    Relay {
        id: u32,
        request: RelayedRequest,
    },
    /// Progress of a [`StreamJob`] or a [`LoginJob`].
    Report {
        job: u32,
        report: Report,
    },
}

/// Leaves out the contents, which may be tokens.
impl std::fmt::Debug for ModelsCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ModelsCall")
    }
}

#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct ProviderRegistration {
    /// Like a provider in `models.json`, without the key and the headers: those are resolved in the zone.
    pub config: Value,
    /// The APIs that the extension streams by itself.
    pub own_apis: Vec<String>,
    pub has_key: bool,
    pub has_login: bool,
}

/// The part of Pi's `SimpleStreamOptions` that crosses.
#[derive(Default, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields = nullable)]
pub struct CallOptions {
    pub reasoning: Option<String>,
    pub thinking_budgets: Option<Value>,
    pub max_tokens: Option<f64>,
    pub temperature: Option<f64>,
    pub tool_choice: Option<Value>,
    pub sampling_params: Option<Value>,
    pub cache_retention: Option<String>,
    pub session_id: Option<String>,
    pub timeout_ms: Option<f64>,
    pub max_retries: Option<f64>,
    pub max_retry_delay_ms: Option<f64>,
    pub transport: Option<String>,
    pub websocket_connect_timeout_ms: Option<f64>,
}

/// Which of Pi's callbacks a call has. Each is run with a [`CallBack`].
#[derive(Clone, Copy, Deserialize, TS)]
pub struct CallHooks {
    pub payload: bool,
    pub response: bool,
    pub event: bool,
}

/// Runs a callback of the zone's call `id`. Reply: what it returns, or null.
#[derive(Serialize, TS)]
pub struct CallBack {
    pub id: u32,
    pub name: String,
    pub argument: Value,
}

/// Runs an extension's own `classify` or `generateImages`. Reply: its result.
#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct TaskJob {
    pub model: Value,
    pub task: Value,
    /// False when the host has a key, for which the extension gets a placeholder.
    pub needs_key: bool,
}

#[derive(Deserialize, TS)]
pub struct RelayedRequest {
    pub provider: String,
    /// The [`StreamJob`] that the placeholder was made for, whose answer accounts for the usage.
    pub job: Option<u32>,
    pub method: String,
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

#[derive(Deserialize, TS)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Report {
    Step {
        step: Value,
    },
    /// Pi's `onPayload`. Reply: the payload to send.
    Payload {
        payload: Value,
    },
    Response {
        status: u16,
        headers: BTreeMap<String, String>,
    },
    Event {
        event: Value,
    },
    /// Something for the user to read during a login.
    Tell {
        text: String,
    },
    /// Reply: the text typed or the choice made, or null.
    Ask {
        text: String,
        choices: Vec<String>,
    },
}

/// What `ctx.modelRegistry` reads. It is sent before the factories run, and after each change.
#[derive(Serialize, TS)]
pub struct Catalogue {
    pub providers: Vec<ListedProvider>,
}

#[derive(Serialize, TS)]
pub struct ListedProvider {
    pub id: String,
    pub name: String,
    /// Where its key comes from, if it has one.
    pub source: Option<String>,
    /// Null for a built-in provider that has neither a key nor settings: Pi's library has the same list.
    pub models: Option<Vec<Value>>,
    /// The ids of the models that can be called.
    pub available: Vec<String>,
    /// Its decision and image models, if it is set up, each with whether it can be called.
    pub others: Vec<(Value, bool)>,
}

/// Asks a provider's own zone what to send with a request.
#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Authorize {
    pub provider: String,
    pub model: String,
    /// False when the host has a key.
    pub needs_key: bool,
}

#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct ZoneAuth {
    pub api_key: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub base_url: Option<String>,
}

/// Runs an extension's `streamSimple`.
#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct StreamJob {
    pub job: u32,
    pub model: Value,
    pub messages: Vec<Value>,
    pub options: CallOptions,
    pub headers: BTreeMap<String, String>,
    /// False when the host has a key, for which the extension gets a placeholder.
    pub needs_key: bool,
}

/// Runs a virtual model's `route`. These are the fields of its request.
#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct RouteJob {
    pub model: Value,
    pub thinking_level: String,
    pub reason: Value,
    pub previous: Option<Value>,
    pub failed: Option<Value>,
    pub state: Option<Value>,
    pub messages: Vec<Value>,
}

#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Routed {
    pub provider: String,
    pub model: String,
    pub thinking_level: String,
    /// Null when the state stays as it is.
    pub state: Option<Value>,
}

/// Runs an extension's OAuth flow. Reply: the tokens.
#[derive(Serialize, TS)]
pub struct LoginJob {
    pub job: u32,
    pub provider: String,
}

/// A piece of the answer to the zone's call `id`.
#[derive(Serialize, TS)]
pub struct Output {
    pub id: u32,
    pub piece: Piece,
}

#[derive(Serialize, TS)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Piece {
    /// Pi's `AssistantMessageEvent` without `partial`, and the block that it starts or ends.
    Event {
        event: Value,
        block: Option<Value>,
    },
    Head {
        status: u16,
        headers: BTreeMap<String, String>,
    },
    Text {
        text: String,
    },
}

messages! {
    requests {
        "models.catalogue": Catalogue => (),
        "models.authorize": Authorize => ZoneAuth,
        "models.stream": StreamJob => (),
        "models.task": TaskJob => Value,
        "models.callBack": CallBack => Value,
        "models.route": RouteJob => Routed,
        "models.login": LoginJob => Value,
        "models.output": Output => (),
    }
    types { ModelsCall }
}

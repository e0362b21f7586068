//! The wire formats. Each builds a body from a [`Call`], and reads events into a [`Draft`].

mod anthropic;
mod arguments;
mod bedrock;
mod call;
mod completions;
mod constraints;
mod draft;
mod errors;
mod estimate;
mod events;
mod exchange;
pub(crate) mod frames;
mod google;
mod meter;
mod mistral;
mod responses;
pub mod tasks;
mod transcript;
mod updates;

use serde_json::Value;
use url::Url;

use crate::json::object;
use crate::{Failure, Headers, Model, Request};
use call::Call;
use draft::Draft;
pub use exchange::stream;
pub use meter::Meter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    AnthropicMessages,
    OpenAiCompletions,
    OpenAiResponses,
    GoogleGenerativeAi,
    AzureResponses,
    GoogleVertex,
    BedrockConverse,
    Mistral,
}

const APIS: [(Api, &str); 8] = [
    (Api::AnthropicMessages, "anthropic-messages"),
    (Api::OpenAiCompletions, "openai-completions"),
    (Api::OpenAiResponses, "openai-responses"),
    (Api::GoogleGenerativeAi, "google-generative-ai"),
    (Api::AzureResponses, "azure-openai-responses"),
    (Api::GoogleVertex, "google-vertex"),
    (Api::BedrockConverse, "bedrock-converse-stream"),
    (Api::Mistral, "mistral-conversations"),
];

/// Reads one answer's events, in order.
trait Decoder: Send {
    fn event(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Failure>;

    /// The stream has ended without an error.
    fn end(&mut self, _draft: &mut Draft) {}
}

impl Api {
    pub fn of(model: &Model) -> Result<Self, Failure> {
        Self::named(&model.api).ok_or_else(|| {
            let (name, api, known) = (model.reference(), &model.api, APIS.map(|(_, name)| name).join(", "));
            Failure::fatal(format!(
                "{name} uses the API `{api}`, which Picket does not speak. Set `api` to one of {known}"
            ))
        })
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        APIS.into_iter().find_map(|(api, known)| (known == name).then_some(api))
    }

    /// The header for the bare key. `None` when the key is a bearer token.
    pub(crate) fn key_header(self) -> Option<&'static str> {
        match self {
            Self::AnthropicMessages => Some("x-api-key"),
            Self::GoogleGenerativeAi | Self::GoogleVertex => Some("x-goog-api-key"),
            Self::AzureResponses => Some("api-key"),
            Self::OpenAiCompletions | Self::OpenAiResponses | Self::BedrockConverse | Self::Mistral => None,
        }
    }

    fn encode(self, call: &Call, headers: &mut Headers) -> Value {
        match self {
            Self::AnthropicMessages => anthropic::encode(call, headers),
            Self::OpenAiCompletions => completions::encode(call, headers),
            Self::OpenAiResponses | Self::AzureResponses => responses::encode(call, self, headers),
            Self::GoogleGenerativeAi | Self::GoogleVertex => google::encode(call),
            Self::BedrockConverse => bedrock::encode(call),
            Self::Mistral => mistral::encode(call, headers),
        }
    }

    fn choose_tool(self, choice: &Value, body: &mut Value) {
        let word = choice.as_str().map(|word| if word == "required" { "any" } else { word });
        match (self, word) {
            (Self::AnthropicMessages, Some(word)) => body["tool_choice"] = object! {"type": word},
            (Self::GoogleGenerativeAi | Self::GoogleVertex, word) => {
                let mode = word.unwrap_or("any").to_uppercase();
                body["toolConfig"] = object! {"functionCallingConfig": object! {"mode": mode}};
            }
            (Self::BedrockConverse, Some("none")) => drop(body.as_object_mut().map(|it| it.shift_remove("toolConfig"))),
            (Self::BedrockConverse, Some(word)) => body["toolConfig"]["toolChoice"] = serde_json::json!({word: {}}),
            (Self::BedrockConverse, None) => {
                body["toolConfig"]["toolChoice"] = object! {"tool": object! {"name": choice["name"].clone()}};
            }
            (_, Some("any")) => body["tool_choice"] = "required".into(),
            _ => body["tool_choice"] = choice.clone(),
        }
    }

    fn decoder(self, model: &Model) -> Box<dyn Decoder> {
        match self {
            Self::AnthropicMessages => Box::new(anthropic::Reader::new(model)),
            Self::OpenAiCompletions | Self::Mistral => Box::new(completions::Reader::new(model)),
            Self::OpenAiResponses | Self::AzureResponses => Box::new(responses::Reader::default()),
            Self::GoogleGenerativeAi | Self::GoogleVertex => Box::new(google::Reader::default()),
            Self::BedrockConverse => Box::new(bedrock::Reader::default()),
        }
    }
}

/// Whether Claude is given a number of tokens to think in. That number is part of what its cache is keyed by.
pub(crate) fn has_thinking_budget(request: &Request) -> bool {
    let model = &request.model;
    model.clamp_thinking(request.options.thinking) != crate::ThinkingLevel::Off
        && match Api::of(model) {
            Ok(Api::AnthropicMessages) => !anthropic::is_adaptive(model),
            Ok(Api::BedrockConverse) => bedrock::Family::of(model).takes_budget(),
            _ => false,
        }
}

/// Where a model answers.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub api: Api,
    /// Only Google has another route for an answer that is not streamed.
    pub streams: bool,
}

impl Route {
    /// The route of `model` that `url` is, whatever its query. A model with an API of its own may have any of them.
    pub fn find(model: &Model, url: &Url) -> Option<Self> {
        let apis = APIS.into_iter().map(|(api, _)| api).filter(|api| Api::of(model).ok().is_none_or(|own| own == *api));
        // Bedrock's answers are binary, and what is found here is passed on as text.
        let apis = apis.filter(|api| *api != Api::BedrockConverse);
        let mut routes = apis.flat_map(|api| [true, false].map(|streams| Self { api, streams }));
        routes.find(|route| route.url(model).is_ok_and(|own| own.origin() == url.origin() && own.path() == url.path()))
    }

    pub(crate) fn url(self, model: &Model) -> Result<Url, Failure> {
        let mut url = model.url().map_err(|error| Failure::fatal(error.to_string()))?;
        let method = format!("{}:{}", model.id, if self.streams { "streamGenerateContent" } else { "generateContent" });
        let method = method.strip_prefix("models/").unwrap_or(&method);
        let is_version =
            |part: &str| part.strip_prefix('v').is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()));
        let route: &[&str] = match self.api {
            Api::AnthropicMessages => &["v1", "messages"],
            Api::OpenAiCompletions => &["chat", "completions"],
            Api::OpenAiResponses | Api::AzureResponses => &["responses"],
            Api::GoogleGenerativeAi => &["models", method],
            Api::GoogleVertex if url.path().split('/').any(is_version) => &["publishers", "google", "models", method],
            Api::GoogleVertex => &["v1", "publishers", "google", "models", method],
            Api::BedrockConverse => &["model", &model.id, "converse-stream"],
            Api::Mistral => &["v1", "chat", "completions"],
        };
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(route);
        }
        match self.api {
            Api::GoogleGenerativeAi | Api::GoogleVertex if self.streams => {
                url.query_pairs_mut().append_pair("alt", "sse");
            }
            Api::BedrockConverse => url.set_path(&url.path().replace(':', "%3A")),
            _ => {}
        }
        Ok(url)
    }
}

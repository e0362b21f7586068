//! The four wire formats. Each builds a body from a [`Call`], and reads events into a [`Draft`].

mod anthropic;
mod call;
mod completions;
mod draft;
mod exchange;
mod google;
mod responses;
mod transcript;

use serde_json::Value;
use url::Url;

use crate::{Failure, Headers, Model};
use call::Call;
use draft::Draft;
pub use exchange::{Meter, stream};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    AnthropicMessages,
    OpenAiCompletions,
    OpenAiResponses,
    GoogleGenerativeAi,
}

/// Reads one answer's events, in order.
trait Decoder: Send {
    fn event(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Failure>;

    /// The stream has ended without an error.
    fn end(&mut self, _draft: &mut Draft) {}
}

impl Api {
    pub fn of(model: &Model) -> Result<Self, Failure> {
        match model.api.as_str() {
            "anthropic-messages" => Ok(Self::AnthropicMessages),
            "openai-completions" => Ok(Self::OpenAiCompletions),
            "openai-responses" => Ok(Self::OpenAiResponses),
            "google-generative-ai" => Ok(Self::GoogleGenerativeAi),
            other => Err(Failure::fatal(format!(
                "{} uses the API `{other}`, which Picket does not speak. Set `api` to anthropic-messages, \
                 openai-completions, openai-responses or google-generative-ai",
                model.reference()
            ))),
        }
    }

    /// The header for the bare key. `None` when the key is a bearer token.
    pub(crate) fn key_header(self) -> Option<&'static str> {
        match self {
            Self::AnthropicMessages => Some("x-api-key"),
            Self::GoogleGenerativeAi => Some("x-goog-api-key"),
            Self::OpenAiCompletions | Self::OpenAiResponses => None,
        }
    }

    fn encode(self, call: &Call, headers: &mut Headers) -> Value {
        match self {
            Self::AnthropicMessages => anthropic::encode(call, headers),
            Self::OpenAiCompletions => completions::encode(call, headers),
            Self::OpenAiResponses => responses::encode(call, headers),
            Self::GoogleGenerativeAi => google::encode(call),
        }
    }

    fn decoder(self, model: &Model) -> Box<dyn Decoder> {
        match self {
            Self::AnthropicMessages => Box::new(anthropic::Reader::default()),
            Self::OpenAiCompletions => Box::new(completions::Reader::new(model)),
            Self::OpenAiResponses => Box::new(responses::Reader::default()),
            Self::GoogleGenerativeAi => Box::new(google::Reader::default()),
        }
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
    /// The route of `model` that `url` is, whatever its query. A model with an API of its own may have any of the four.
    pub fn find(model: &Model, url: &Url) -> Option<Self> {
        let all = [Api::AnthropicMessages, Api::OpenAiCompletions, Api::OpenAiResponses, Api::GoogleGenerativeAi];
        let apis = all.into_iter().filter(|api| Api::of(model).ok().is_none_or(|own| own == *api));
        let mut routes = apis.flat_map(|api| [true, false].map(|streams| Self { api, streams }));
        routes.find(|route| route.url(model).is_ok_and(|own| own.origin() == url.origin() && own.path() == url.path()))
    }

    pub(crate) fn url(self, model: &Model) -> Result<Url, Failure> {
        let mut url = model.url().map_err(|error| Failure::fatal(error.to_string()))?;
        let method = format!("{}:{}", model.id, if self.streams { "streamGenerateContent" } else { "generateContent" });
        let route: &[&str] = match self.api {
            Api::AnthropicMessages => &["v1", "messages"],
            Api::OpenAiCompletions => &["chat", "completions"],
            Api::OpenAiResponses => &["responses"],
            Api::GoogleGenerativeAi => &["models", method.strip_prefix("models/").unwrap_or(&method)],
        };
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(route);
        }
        if self.api == Api::GoogleGenerativeAi && self.streams {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        Ok(url)
    }
}

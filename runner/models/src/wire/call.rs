//! A request with its defaults filled in: what every wire format starts from.

use std::collections::BTreeMap;

use serde_json::Value;

use super::transcript::Transcript;
use super::{Api, estimate};
use crate::json::object;
use crate::{CacheRetention, Failure, Headers, Model, Options, Request, ThinkingLevel};

/// What a thinking budget leaves for the answer.
pub(super) const ANSWER_TOKENS: u64 = 1024;

pub(super) struct Call<'a> {
    pub model: &'a Model,
    pub options: &'a Options,
    pub transcript: Transcript<'a>,
    pub thinking: ThinkingLevel,
    pub cache: CacheRetention,
    /// For each tool that has a grammar, the parameter that takes the model's text.
    pub grammars: BTreeMap<String, String>,
    /// Whether a tool is strict that could do without.
    pub grants_wishes: bool,
    input_tokens: u64,
}

impl<'a> Call<'a> {
    /// `takes_wishes` says whether tools that only prefer strict sampling get it.
    pub fn new(request: &'a Request, api: Api, takes_wishes: bool) -> Result<Self, Failure> {
        let mut transcript = Transcript::new(&request.model, &request.messages);
        let (mut grammars, mut grants_wishes) = (BTreeMap::new(), false);
        for tool in transcript.all_tools() {
            grants_wishes |= tool.constrain(&request.model, api, takes_wishes)?;
            grammars
                .extend(tool.grammar(&request.model).map(|(_, parameter)| (tool.name.clone(), parameter.to_owned())));
        }
        Ok(Self {
            grammars,
            grants_wishes,
            model: &request.model,
            options: &request.options,
            transcript,
            thinking: request.model.clamp_thinking(request.options.thinking),
            cache: request.options.retention(),
            input_tokens: estimate::input_tokens(&request.messages),
        })
    }

    pub fn thinks(&self) -> bool {
        self.thinking != ThinkingLevel::Off
    }

    /// The model's own word for the level, if it has one.
    pub fn mapped_effort(&self) -> Option<&'a str> {
        self.model.thinking_level_map.get(&self.thinking)?.as_deref()
    }

    /// The word for the level. Off has none unless the model gives one.
    pub fn effort(&self) -> Option<&'a str> {
        self.mapped_effort().or(self.thinks().then_some(self.thinking.as_str()))
    }

    pub fn thinking_budget(&self) -> u64 {
        self.options.thinking_budgets.tokens(self.thinking)
    }

    /// The answer's limit, with `thinking` more tokens to think in. Providers refuse one that overruns the window.
    pub fn max_tokens(&self, thinking: u64) -> u64 {
        let wanted = self.options.max_tokens.map_or(u64::MAX, |tokens| tokens.saturating_add(thinking));
        let room = estimate::room(self.model.context_window, self.input_tokens);
        wanted.min(self.model.max_tokens).min(room.max(ANSWER_TOKENS)).max(1)
    }

    /// The session's id, unless caching is off.
    pub fn cache_key(&self) -> Option<String> {
        let id = self.options.session_id.as_ref().filter(|_| self.cache != CacheRetention::None)?;
        Some(id.chars().filter(char::is_ascii_graphic).take(64).collect())
    }

    pub fn caches_long(&self) -> bool {
        self.cache == CacheRetention::Long && self.model.flag("supportsLongCacheRetention", true)
    }

    /// Anthropic's marker for the end of a prefix to cache.
    pub fn cache_control(&self) -> Option<Value> {
        (self.cache != CacheRetention::None)
            .then(|| object! {"type": "ephemeral", "ttl": self.caches_long().then_some("1h")})
    }

    /// Adds the headers by which a gateway keeps a session on one cache. `usual` are the API's own.
    pub fn session_affinity(&self, headers: &mut Headers, by_default: bool, usual: &[&str]) {
        let open_router = is_open_router(self.model);
        let sends = self.model.flag("sendSessionAffinityHeaders", by_default || open_router);
        let Some(id) = self.cache_key().filter(|_| sends) else { return };
        let format = self.model.compat("sessionAffinityFormat").as_str();
        let names = if format.map_or(open_router, |format| format == "openrouter") { &["x-session-id"] } else { usual };
        let names = names.iter().filter(|name| format != Some("openai-nosession") || !name.starts_with("session"));
        headers.extend(names.map(|name| (name.to_string(), id.clone())));
    }

    /// The headers that any API's request has.
    pub fn headers(&self) -> Headers {
        let mut headers = Headers::from([("user-agent".into(), crate::transport::USER_AGENT.into())]);
        // Only the catalogue puts headers in a model, and those are no secret.
        let own = self.model.extra.get("headers").and_then(Value::as_object).into_iter().flatten();
        headers.extend(own.filter_map(|(name, value)| Some((name.to_lowercase(), value.as_str()?.to_owned()))));
        if let Some(id) = self.options.session_id.as_ref().filter(|_| self.model.provider.starts_with("opencode")) {
            headers.insert("x-opencode-session".into(), id.clone());
        }
        headers
    }

    /// Lays the model's `samplingParams` over a body for one of OpenAI's APIs.
    pub fn add_sampling(&self, body: &mut Value) {
        let by_level = self.model.extra.get("samplingParamsByThinkingLevel").map(|all| &all[self.thinking.as_str()]);
        let layers = [self.model.extra.get("samplingParams"), by_level, self.options.sampling.as_ref()];
        for (name, value) in layers.into_iter().flatten().filter_map(Value::as_object).flatten() {
            body[name] = value.clone();
        }
    }
}

pub(super) fn is_open_router(model: &Model) -> bool {
    model.provider == "openrouter" || model.base_url.contains("openrouter.ai")
}

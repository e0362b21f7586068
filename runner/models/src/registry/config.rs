//! The format of `models.json`, which is also that of an extension's provider.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use crate::json::{Extra, merge};
use crate::login::LoginConfig;
use crate::model::{BadBaseUrl, Model, ModelKind};

/// No message quotes a value, since any of them may be a key.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{0}")]
    Malformed(String),
    #[error("the model {model} {problem}")]
    Model { model: String, problem: String },
    #[error(transparent)]
    BaseUrl(#[from] BadBaseUrl),
}

impl From<serde_json::Error> for ConfigError {
    fn from(error: serde_json::Error) -> Self {
        let text = error.to_string();
        let expected = text.rsplit_once(", expected ").filter(|_| text.starts_with("invalid"));
        Self::Malformed(expected.map_or_else(|| text.clone(), |(_, expected)| format!("expected {expected}")))
    }
}

#[derive(Default)]
pub struct ModelsFile {
    pub providers: IndexMap<String, ProviderConfig>,
    /// What is wrong with those of `providers` whose entry cannot be read.
    pub(super) broken: IndexMap<String, ConfigError>,
    /// The providers whose entry has more than an `apiKey`.
    beyond_keys: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object with `providers`")]
struct Entries {
    providers: IndexMap<String, Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a provider's settings")]
pub struct ProviderConfig {
    pub name: Option<String>,
    pub base_url: Option<String>,
    pub api: Option<String>,
    /// A literal, `$VARIABLE` or `!command`, like each header's value.
    pub api_key: Option<String>,
    pub headers: IndexMap<String, String>,
    pub auth_header: Option<bool>,
    pub login: LoginConfig,
    /// From an extension's `getDefaultModelId`.
    pub default_model: Option<String>,
    pub compat: Extra,
    pub models: Option<Vec<Value>>,
    pub model_overrides: IndexMap<String, Extra>,
    pub classifier_model_overrides: IndexMap<String, Extra>,
    pub image_model_overrides: IndexMap<String, Extra>,
}

impl ModelsFile {
    /// Comments and trailing commas are allowed.
    pub fn parse(mut text: String) -> Result<Self, ConfigError> {
        json_strip_comments::strip(&mut text).map_err(|_| ConfigError::Malformed("a comment is malformed".into()))?;
        let entries: Entries = if text.trim().is_empty() { Entries::default() } else { serde_json::from_str(&text)? };
        let mut file = Self::default();
        for (id, entry) in entries.providers {
            if entry.as_object().is_none_or(|fields| fields.keys().any(|name| name != "apiKey")) {
                file.beyond_keys.push(id.clone());
            }
            let config = serde_json::from_value(entry).unwrap_or_else(|error| {
                file.broken.insert(id.clone(), error.into());
                ProviderConfig::default()
            });
            file.providers.insert(id, config);
        }
        Ok(file)
    }

    /// Drops all but each provider's `apiKey`. Names the providers that had more.
    pub fn keep_only_keys(&mut self) -> Vec<String> {
        self.broken.clear();
        let had_more = std::mem::take(&mut self.beyond_keys);
        self.providers.retain(|_, config| {
            *config = ProviderConfig { api_key: config.api_key.take(), ..ProviderConfig::default() };
            config.api_key.is_some()
        });
        had_more
    }

    /// Lays `upper` over this file, provider by provider and field by field.
    pub fn extend(&mut self, upper: Self) {
        self.broken.extend(upper.broken);
        for (id, upper) in upper.providers {
            let config = self.providers.entry(id).or_default();
            config.name = upper.name.or(config.name.take());
            config.base_url = upper.base_url.or(config.base_url.take());
            config.api = upper.api.or(config.api.take());
            config.api_key = upper.api_key.or(config.api_key.take());
            config.auth_header = upper.auth_header.or(config.auth_header);
            config.login = upper.login.or(&config.login);
            config.default_model = upper.default_model.or(config.default_model.take());
            config.headers.extend(upper.headers);
            config.compat.extend(upper.compat);
            config.models = config.models.take().into_iter().chain(upper.models).reduce(|a, b| [a, b].concat());
            config.model_overrides.extend(upper.model_overrides);
            config.classifier_model_overrides.extend(upper.classifier_model_overrides);
            config.image_model_overrides.extend(upper.image_model_overrides);
        }
    }
}

impl ProviderConfig {
    pub(super) fn overrides(&self, model: &Model) -> Option<&Extra> {
        match model.kind() {
            ModelKind::Chat => self.model_overrides.get(&model.id),
            ModelKind::Classifier => self.classifier_model_overrides.get(&model.id),
            ModelKind::Image => self.image_model_overrides.get(&model.id),
        }
    }

    /// Whether `modelOverrides` sets this header for the model.
    pub fn overrides_header(&self, model: &Model, name: &str) -> bool {
        let headers = self.overrides(model).and_then(|fields| fields.get("headers")?.as_object());
        headers.is_some_and(|headers| headers.keys().any(|own| own.eq_ignore_ascii_case(name)))
    }

    /// The headers for one model, unresolved.
    pub fn headers_for(&self, model: &Model) -> IndexMap<String, String> {
        let is_it = |entry: &&Value| {
            entry["id"] == model.id && ModelKind::deserialize(&entry["type"]).unwrap_or_default() == model.kind()
        };
        let definition = self.models.iter().flatten().rfind(is_it);
        let own = [definition.and_then(Value::as_object), self.overrides(model)].into_iter().flatten();
        let own = own.filter_map(|fields| fields.get("headers")?.as_object()).flatten();
        let mut headers = self.headers.clone();
        headers.extend(own.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))));
        headers
    }
}

/// Lays `fields` over a model's JSON. Headers stay behind, because a model is shown to zones.
pub(super) fn lay_over(model: &mut Value, fields: &Extra) {
    for (name, value) in
        fields.iter().filter(|(name, value)| !value.is_null() && !["headers", "apiKey"].contains(&name.as_str()))
    {
        merge(&mut model[name], value);
    }
}

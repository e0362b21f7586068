//! One provider and its models.

use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use serde_json::Value;

use super::config::lay_over;
use super::{ConfigError, ProviderConfig};
use crate::Model;
use crate::json::{Extra, object};

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Provider {
    pub id: String,
    pub name: String,
    /// The environment variable that usually holds the key.
    pub variable: Option<String>,
    default_model: Option<String>,
    /// What a model gets that names none of its own.
    api: Option<String>,
    base_url: Option<String>,
    /// What the user's or the team's `models.json` says.
    #[serde(skip)]
    pub config: Option<Arc<ProviderConfig>>,
    #[serde(skip)]
    catalogue: &'static str,
    #[serde(skip)]
    models: OnceLock<Vec<Arc<Model>>>,
}

impl Provider {
    pub(super) fn built_in(paragraph: &'static str) -> Option<Self> {
        let (header, catalogue) = paragraph.split_once('\n')?;
        Some(Self { catalogue, ..serde_json::from_str(header).ok()? })
    }

    pub fn empty(id: &str) -> Self {
        Self { id: id.to_owned(), name: id.to_owned(), ..Self::default() }
    }

    pub fn models(&self) -> &[Arc<Model>] {
        self.models.get_or_init(|| {
            let or =
                |own: String, usual: &Option<String>| if own.is_empty() { usual.clone().unwrap_or(own) } else { own };
            let models = self.catalogue.lines().filter_map(|line| serde_json::from_str::<Model>(line).ok());
            let models = models.map(|model| Model {
                provider: self.id.clone(),
                api: or(model.api, &self.api),
                base_url: or(model.base_url, &self.base_url),
                ..model
            });
            models.map(Arc::new).collect()
        })
    }

    pub fn model(&self, id: &str) -> Option<&Arc<Model>> {
        self.models().iter().find(|model| model.id == id)
    }

    pub fn default_model(&self) -> Option<&Arc<Model>> {
        self.default_model.as_deref().and_then(|id| self.model(id)).or(self.models().first())
    }

    /// A model that the provider does not list, like its default one in all but name.
    pub fn unlisted_model(&self, id: &str) -> Option<Arc<Model>> {
        Some(Arc::new(Model { id: id.to_owned(), name: id.to_owned(), ..Model::clone(self.default_model()?) }))
    }

    /// The origin that a key for this provider is bound to.
    pub fn origin(&self) -> Option<String> {
        let own = self.base_url.clone().and_then(|base_url| Model { base_url, ..Model::default() }.origin());
        own.or_else(|| self.default_model()?.origin())
    }

    /// Whether this provider has a model at `base_url`, or would put a new one there.
    pub fn serves(&self, base_url: &str) -> bool {
        let mut known = self.base_url.iter().chain(self.models().iter().map(|model| &model.base_url));
        known.any(|known| known.trim_end_matches('/') == base_url.trim_end_matches('/'))
    }

    /// With `models.json` applied. Its models are added, each in place of any with the same id.
    pub(super) fn configured(&self, config: &ProviderConfig) -> Result<Self, ConfigError> {
        let configured = Self { config: Some(Arc::new(config.clone())), ..self.clone() }.with(config, self.models())?;
        configured.models().iter().try_for_each(|model| model.url().map(drop))?;
        Ok(configured)
    }

    /// With an extension's registration applied. Its models, if it lists any, replace all the others.
    pub fn registered(&self, config: &ProviderConfig) -> Result<Self, ConfigError> {
        self.with(config, if config.models.is_some() { &[] } else { self.models() })
    }

    fn with(&self, config: &ProviderConfig, kept: &[Arc<Model>]) -> Result<Self, ConfigError> {
        let mut provider = Self {
            name: config.name.clone().unwrap_or_else(|| self.name.clone()),
            api: config.api.clone().or_else(|| self.api.clone()),
            base_url: config.base_url.clone().or_else(|| self.base_url.clone()),
            ..self.clone()
        };
        let mut models = Vec::with_capacity(kept.len());
        for model in kept {
            let mut model = Model::clone(model);
            model.base_url = config.base_url.clone().unwrap_or(model.base_url);
            model.compat.extend(config.compat.clone());
            models.push(model);
        }
        let is_chat = |fields: &&Extra| fields.get("type").is_none_or(|kind| kind == "chat");
        for fields in config.models.iter().flatten().filter(is_chat) {
            let model = provider.define(config, fields)?;
            match models.iter_mut().find(|known| known.id == model.id) {
                Some(known) => *known = model,
                None => models.push(model),
            }
        }
        for model in &mut models {
            if let Some(fields) = self.config.as_ref().and_then(|own| own.model_overrides.get(&model.id)) {
                *model = self.read(&model.id, serde_json::to_value(&*model)?, fields)?;
            }
        }
        provider.models = OnceLock::from(models.into_iter().map(Arc::new).collect::<Vec<_>>());
        Ok(provider)
    }

    fn define(&self, config: &ProviderConfig, fields: &Extra) -> Result<Model, ConfigError> {
        let id = fields.get("id").and_then(Value::as_str).filter(|id| !id.is_empty());
        let id = id.ok_or_else(|| ConfigError::Malformed(format!("a model of {} has no `id`", self.id)))?;
        let defaults = object! {
            "name": id,
            "api": self.api.as_deref(),
            "baseUrl": self.base_url.as_deref(),
            "compat": config.compat.clone(),
        };
        self.read(id, defaults, fields)
    }

    fn read(&self, id: &str, mut model: Value, fields: &Extra) -> Result<Model, ConfigError> {
        let bad = |problem: String| ConfigError::Model { model: format!("{}/{id}", self.id), problem };
        lay_over(&mut model, fields);
        let model = Model::deserialize(&model).map_err(|error| {
            let is_bad =
                |(name, value): &(&String, &Value)| Model::deserialize(object! {(*name): (*value).clone()}).is_err();
            let field = model.as_object().into_iter().flatten().find(is_bad).map_or("", |(name, _)| name);
            bad(format!("has a wrong `{field}`: {}", ConfigError::from(error)))
        })?;
        if model.api.is_empty() {
            return Err(bad("has no `api`. Give the provider one, such as openai-completions".into()));
        }
        if model.context_window == 0 || model.max_tokens == 0 {
            return Err(bad("needs a `contextWindow` and `maxTokens` above zero".into()));
        }
        Ok(Model { id: id.to_owned(), provider: self.id.clone(), ..model })
    }
}

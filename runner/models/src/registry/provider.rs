//! One provider and its models.

use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::address::Addresses;
use super::config::lay_over;
use super::{ConfigError, ProviderConfig};
use crate::json::{Extra, object};
use crate::login::LoginConfig;
use crate::wire::{Api, tasks};
use crate::{Model, ModelKind, Variables, llama};

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Provider {
    pub id: String,
    pub name: String,
    /// The environment variables that may hold the key, in the order in which they are tried.
    pub key_variables: Vec<String>,
    login: LoginConfig,
    default_model: Option<String>,
    /// What a model gets that names none of its own.
    api: Option<String>,
    base_url: Option<String>,
    /// What the user's or the team's `models.json` says.
    #[serde(skip)]
    pub config: Option<Arc<ProviderConfig>>,
    #[serde(skip)]
    addresses: Addresses,
    /// One model on each line, in these two.
    #[serde(skip)]
    catalogue: &'static str,
    #[serde(skip)]
    refreshed: Arc<str>,
    /// The chat models come first.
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

    /// llama.cpp's router, which lists its own models.
    pub(super) fn router(base_url: Option<String>) -> Self {
        let (key_variables, api) = (vec!["LLAMA_API_KEY".to_owned()], Some("openai-completions".to_owned()));
        Self { key_variables, api, base_url, ..Self::empty(llama::PROVIDER) }
    }

    pub(super) fn settled(self, variables: Variables, refreshed: Arc<str>) -> Self {
        Self { addresses: Addresses::new(variables), refreshed, ..self }
    }

    pub fn variables(&self) -> &Variables {
        &self.addresses.variables
    }

    /// What the catalogue and `models.json` say about an account login.
    pub fn login(&self) -> LoginConfig {
        self.config.as_ref().map(|config| config.login.clone()).unwrap_or_default().or(&self.login)
    }

    /// The chat models.
    pub fn models(&self) -> &[Arc<Model>] {
        self.by_kind().0
    }

    /// The decision and image models.
    pub fn task_models(&self) -> &[Arc<Model>] {
        self.by_kind().1
    }

    pub fn all_models(&self) -> &[Arc<Model>] {
        self.models.get_or_init(|| in_order(self.listed().into_iter().map(|it| self.addresses.place(it))))
    }

    fn by_kind(&self) -> (&[Arc<Model>], &[Arc<Model>]) {
        let all = self.all_models();
        all.split_at(all.partition_point(|model| model.kind() == ModelKind::Chat))
    }

    /// The catalogue's models, with their addresses as it writes them.
    pub(super) fn listed(&self) -> Vec<Model> {
        let or = |own: String, usual: &Option<String>| if own.is_empty() { usual.clone().unwrap_or(own) } else { own };
        let lines = self.catalogue.lines().chain(self.refreshed.lines());
        let models = lines.filter_map(|line| serde_json::from_str::<Model>(line).ok()).map(|model| Model {
            provider: self.id.clone(),
            api: or(model.api, &self.api),
            base_url: or(model.base_url, &self.base_url),
            ..model
        });
        models
            .map(|model| ((model.kind(), model.id.clone()), model))
            .collect::<IndexMap<_, _>>()
            .into_values()
            .collect()
    }

    pub fn model(&self, id: &str) -> Option<&Arc<Model>> {
        self.models().iter().find(|model| model.id == id)
    }

    pub fn default_model(&self) -> Option<&Arc<Model>> {
        self.default_model.as_deref().and_then(|id| self.model(id)).or(self.models().first())
    }

    /// The default model, or one of another kind from a provider that does not chat.
    pub fn any_model(&self) -> Option<&Arc<Model>> {
        self.default_model().or(self.all_models().first())
    }

    /// A model that the provider does not list, like its default one in all but name.
    pub fn unlisted_model(&self, id: &str) -> Option<Arc<Model>> {
        let usual = self.default_model().filter(|model| !model.is_virtual())?;
        let model = Model { id: id.to_owned(), name: id.to_owned(), ..Model::clone(usual) };
        Some(Arc::new(if id.starts_with("arn:") { self.addresses.place(model) } else { model }))
    }

    /// The origin that a key for this provider is bound to.
    pub fn origin(&self) -> Option<String> {
        self.usual_address("").and_then(|model| model.origin()).or_else(|| self.any_model()?.origin())
    }

    /// Whether this provider has a model where `model` is, or would put a new one of that id there.
    pub fn serves(&self, model: &Model) -> bool {
        let is_there = |known: &Model| known.base_url.trim_end_matches('/') == model.base_url.trim_end_matches('/');
        self.all_models().iter().any(|known| is_there(known))
            || self.usual_address(&model.id).is_some_and(|it| is_there(&it))
    }

    fn usual_address(&self, id: &str) -> Option<Model> {
        let (base_url, api) = (self.base_url.clone()?, self.api.clone().unwrap_or_default());
        Some(self.addresses.place(Model {
            id: id.into(),
            provider: self.id.clone(),
            api,
            base_url,
            ..Model::default()
        }))
    }

    /// With `models.json` applied. Its models are added, each in place of any with the same id. A model whose entry is
    /// wrong is left out.
    pub(super) fn configured(self, config: &ProviderConfig, problems: &mut Vec<ConfigError>) -> Self {
        let (kept, provider) = (self.listed(), Self { config: Some(Arc::new(config.clone())), ..self }.under(config));
        let mut models = provider.compose(config, kept, problems);
        models = models.into_iter().map(|model| provider.addresses.place(model)).collect();
        let mut last_bad = None;
        models.retain(|model| match model.url() {
            Err(error) if model.missing_variable().is_none() => {
                // One wrong address of the provider's is said once.
                problems.extend(
                    (last_bad.replace(model.base_url.clone()).as_ref() != Some(&model.base_url)).then(|| error.into()),
                );
                false
            }
            _ => true,
        });
        provider.having(models)
    }

    /// With an extension's registration applied. Its models, if it lists any, replace all the others.
    pub fn registered(&self, config: &ProviderConfig) -> Result<Self, ConfigError> {
        let kept = if config.models.is_some() { &[] } else { self.all_models() };
        let (provider, mut problems) = (self.clone().under(config), Vec::new());
        let models = provider.compose(config, kept.iter().map(|model| Model::clone(model)).collect(), &mut problems);
        problems.into_iter().next().map_or_else(|| Ok(provider.having(models)), Err)
    }

    /// With one more model, in place of any with its id.
    pub fn adding(&self, model: Arc<Model>) -> Self {
        let mut models = self.models().to_vec();
        models.retain(|known| known.id != model.id);
        models.push(model);
        models.extend_from_slice(self.task_models());
        Self { models: OnceLock::from(models), ..self.clone() }
    }

    fn having(self, models: Vec<Model>) -> Self {
        Self { models: OnceLock::from(in_order(models)), ..self }
    }

    fn under(self, config: &ProviderConfig) -> Self {
        Self {
            name: config.name.clone().unwrap_or(self.name),
            default_model: config.default_model.clone().or(self.default_model),
            api: config.api.clone().or(self.api),
            base_url: config.base_url.clone().or(self.base_url),
            ..self
        }
    }

    fn compose(&self, config: &ProviderConfig, kept: Vec<Model>, problems: &mut Vec<ConfigError>) -> Vec<Model> {
        let mut models = IndexMap::new();
        for mut model in kept {
            model.base_url = config.base_url.clone().unwrap_or(model.base_url);
            model.compat.extend(config.compat.clone());
            models.insert((model.kind(), model.id.clone()), Ok(model));
        }
        for entry in config.models.iter().flatten() {
            let kind = entry.get("type").map_or(Ok(ModelKind::Chat), ModelKind::deserialize);
            let problem = |text| ConfigError::Malformed(format!("a model of {} {text}", self.id));
            match (kind, entry["id"].as_str().filter(|id| !id.is_empty()).zip(entry.as_object())) {
                (Ok(kind), Some((id, fields))) => {
                    let key = (kind, id.to_owned());
                    let replaced = models.get(&key).and_then(|known: &Result<Model, ConfigError>| known.as_ref().ok());
                    let defined = self.define(config, &key, replaced, fields);
                    models.insert(key, defined);
                }
                (Err(_), _) => problems.push(problem("has a `type` other than chat, classifier and image")),
                (_, None) => problems.push(problem("has no `id`")),
            }
        }
        let overridden = |model: Model| match self.config.as_ref().and_then(|own| own.overrides(&model)) {
            Some(fields) => self.read(&model.id, serde_json::to_value(&model)?, fields),
            None => Ok(model),
        };
        models
            .into_values()
            .filter_map(|model| model.and_then(overridden).map_err(|it| problems.push(it)).ok())
            .collect()
    }

    /// The provider's `api` is for chat. A model of another kind keeps the API and address of the one that it replaces.
    fn define(
        &self,
        config: &ProviderConfig,
        (kind, id): &(ModelKind, String),
        replaced: Option<&Model>,
        fields: &Extra,
    ) -> Result<Model, ConfigError> {
        let (api, base_url) = match (kind, replaced) {
            (ModelKind::Chat, _) => (self.api.as_deref(), self.base_url.as_deref()),
            (_, Some(known)) => (Some(known.api.as_str()), Some(known.base_url.as_str())),
            (_, None) => (None, self.base_url.as_deref()),
        };
        let defaults = object! {
            "name": id.as_str(),
            "api": api,
            "baseUrl": base_url,
            "compat": config.compat.clone(),
            "output": (*kind == ModelKind::Image).then(|| vec!["image"]),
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
            return Err(bad(match model.kind() {
                ModelKind::Chat => "has no `api`. Give the provider one, such as openai-completions".into(),
                _ => "has no `api`. A decision or image model needs one of its own".into(),
            }));
        }
        let made_for = tasks::kind_of(&model.api).or(Api::named(&model.api).map(|_| ModelKind::Chat));
        if made_for.is_some_and(|kind| kind != model.kind()) {
            return Err(bad(format!("has the API {}, which is for another `type` of model", model.api)));
        }
        if model.context_window == 0 || model.max_tokens == 0 {
            return Err(bad("needs a `contextWindow` and `maxTokens` above zero".into()));
        }
        if let Err(error) = model.image_limits() {
            return Err(bad(format!("has a wrong `inputLimits`: {}", ConfigError::from(error))));
        }
        if model.is_virtual() {
            return Err(bad("has the API of virtual models, which `pi.registerVirtualModel` makes".into()));
        }
        Ok(Model { id: id.to_owned(), provider: self.id.clone(), ..model })
    }
}

fn in_order(models: impl IntoIterator<Item = Model>) -> Vec<Arc<Model>> {
    let mut models = Vec::from_iter(models.into_iter().map(Arc::new));
    models.sort_by_cached_key(|model| model.kind() != ModelKind::Chat);
    models
}

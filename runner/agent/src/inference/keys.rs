//! Which key a request gets. Each key is bound to an address, and a model at any other gets none.
//!
//! A key from the keyring or `--api-key` carries its origin. The others belong to the addresses that the catalogue and
//! `models.json` give their provider, which no extension can change.

use std::{env, fmt};

use picket_models::registry::{Provider, ProviderConfig};
use picket_models::{Credentials, Failure, FailureKind, Model};
use picket_trust::keyring::{Credential, Item};
use picket_trust::value;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;

use super::Inference;
use super::state::State;

/// In the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum KeySource {
    Flag,
    Keyring,
    /// The tokens of an extension's OAuth flow.
    Login,
    AuthJson,
    ModelsJson,
    /// An extension's `apiKey`.
    Extension,
    Environment,
}

impl KeySource {
    const ALL: [Self; 7] =
        [Self::Flag, Self::Keyring, Self::Login, Self::AuthJson, Self::ModelsJson, Self::Extension, Self::Environment];

    /// Whether the key is the extension's own, and stays in its zone until a request needs it.
    pub(super) fn is_in_zone(self) -> bool {
        matches!(self, Self::Login | Self::Extension)
    }
}

impl fmt::Display for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Flag => "--api-key",
            Self::Keyring => "the keyring",
            Self::Login => "a login",
            Self::AuthJson => "auth.json",
            Self::ModelsJson => "models.json",
            Self::Extension => "its extension",
            Self::Environment => "the environment",
        })
    }
}

impl State {
    pub fn key_source(&self, model: &Model) -> Option<KeySource> {
        self.key_sources(model).next()
    }

    fn key_sources(&self, model: &Model) -> impl Iterator<Item = KeySource> {
        KeySource::ALL.into_iter().filter(|source| self.holds(*source, &model.provider) && self.reaches(*source, model))
    }

    /// Whether somebody has set the provider up, well or not.
    pub fn is_intended(&self, provider: &str) -> bool {
        KeySource::ALL.into_iter().any(|source| self.holds(source, provider))
            || self.config(provider).is_some()
            || self.registration(provider).is_some()
            || self.files.auth.has_subscription(provider)
    }

    /// The provider, if `model` is at an address that the user's own configuration gives it.
    pub fn configured(&self, model: &Model) -> Option<&Provider> {
        self.files.provider(&model.provider).map(AsRef::as_ref).filter(|provider| provider.serves(&model.base_url))
    }

    /// The origin that a new key for `provider` is bound to. An extension chooses it only for a provider of its own.
    pub fn origin(&self, provider: &str) -> Option<String> {
        self.files.provider(provider).and_then(|it| it.origin()).or_else(|| self.provider(provider)?.origin())
    }

    fn config(&self, provider: &str) -> Option<&ProviderConfig> {
        self.files.provider(provider)?.config.as_deref()
    }

    /// The key as it is written, for the sources that use Pi's value syntax.
    fn written(&self, source: KeySource, provider: &str) -> Option<String> {
        match source {
            KeySource::AuthJson => self.files.auth.key(provider).map(str::to_owned),
            KeySource::ModelsJson => self.config(provider)?.api_key.clone().filter(|key| !key.is_empty()),
            KeySource::Environment => {
                let name = self.files.provider(provider)?.variable.as_ref()?;
                env::var_os(name).map(|_| format!("${name}"))
            }
            KeySource::Flag | KeySource::Keyring | KeySource::Login | KeySource::Extension => None,
        }
    }

    /// The origin that a key carries, for the sources that have one.
    fn bound_origin(&self, source: KeySource, provider: &str) -> Option<&str> {
        match source {
            KeySource::Flag => self.given.as_ref().filter(|(id, _)| id == provider)?.1.origin.as_deref(),
            KeySource::Keyring => {
                let item = Item::provider_key(provider);
                self.files.keyring.iter().find(|listed| listed.item == item)?.origin.as_deref()
            }
            _ => None,
        }
    }

    fn holds(&self, source: KeySource, provider: &str) -> bool {
        let registration = self.registration(provider);
        match source {
            KeySource::Flag | KeySource::Keyring => self.bound_origin(source, provider).is_some(),
            KeySource::Login => registration.is_some_and(|registration| {
                registration.has_login && self.files.keyring.iter().any(|listed| listed.item == registration.tokens)
            }),
            KeySource::Extension => registration.is_some_and(|registration| registration.has_key),
            KeySource::AuthJson | KeySource::ModelsJson | KeySource::Environment => {
                self.written(source, provider).is_some_and(|text| value::check(&text).is_ok())
            }
        }
    }

    fn reaches(&self, source: KeySource, model: &Model) -> bool {
        match source {
            KeySource::Flag | KeySource::Keyring => {
                self.bound_origin(source, &model.provider) == model.origin().as_deref()
            }
            KeySource::AuthJson | KeySource::ModelsJson | KeySource::Environment => self.configured(model).is_some(),
            KeySource::Login | KeySource::Extension => true,
        }
    }

    /// Says why there is no key for `model`, and what would give it one.
    pub fn no_key(&self, model: &Model) -> Failure {
        let provider = &model.provider;
        let mut text = format!("No API key for {provider}.");
        for source in KeySource::ALL {
            if self.holds(source, provider) {
                let bound = self.bound_origin(source, provider).map(str::to_owned);
                let bound = bound.or_else(|| self.files.provider(provider)?.origin());
                let bound = bound.unwrap_or_else(|| "no address, as models.json gives no `baseUrl`".into());
                let wanted = model.url().map(|url| url[..url::Position::AfterPath].to_owned()).unwrap_or_default();
                text += &format!(" The key in {source} is bound to {bound}, so it is not sent to {wanted}.");
            } else if let Some(Err(error)) = self.written(source, provider).map(|text| value::check(&text)) {
                text += &format!(" The key in {source} cannot be used: {error}.");
            }
        }
        if self.files.auth.has_subscription(provider) {
            text += " Pi's auth.json has a subscription login for it, which Picket leaves untouched.";
        }
        text += &match (self.registration(provider), self.files.provider(provider).and_then(|it| it.variable.as_ref()))
        {
            (Some(_), _) if self.origin(provider) != model.origin() => {
                " An extension has moved this provider: it must bring its own key, such as a secret that policy grants"
                    .to_owned()
            }
            (Some(_), _) => format!(" Run `pi auth login {provider}`, or grant its extension the secret that it names"),
            (None, Some(name)) => {
                format!(" Run `pi auth login {provider}`, set {name}, or give `apiKey` in models.json")
            }
            (None, None) => format!(
                " Run `pi auth login {provider}`, or give `apiKey` in models.json: any text will do for a server that \
                 needs none"
            ),
        };
        Failure::new(FailureKind::Auth, text)
    }
}

impl Inference {
    /// `--api-key`: for the provider of `model`, for this run.
    pub fn use_key(&self, model: &Model, key: SecretString) {
        self.change(|state| {
            let origin = state.configured(model).and_then(|_| model.origin()).or_else(|| state.origin(&model.provider));
            state.given = Some((model.provider.clone(), Credential { value: key, origin }));
        });
    }

    /// The host's own key and headers for `model`. There is no key in them when the extension has it.
    pub(super) async fn credentials(&self, state: &State, model: &Model) -> Result<(KeySource, Credentials), Failure> {
        let (source, key) = self.key(state, model).await?;
        let mut credentials = Credentials { key, ..Credentials::default() };
        if let Some(config) = state.configured(model).and_then(|provider| provider.config.as_ref()) {
            credentials.bearer = config.auth_header == Some(true);
            for (name, text) in config.headers_for(&model.id) {
                let value = self.resolve_value(&text, &format!("The header {name} for {}", model.provider)).await?;
                credentials.headers.push((name, value));
            }
        }
        Ok((source, credentials))
    }

    async fn key(&self, state: &State, model: &Model) -> Result<(KeySource, Option<SecretString>), Failure> {
        let mut trouble = None;
        for source in state.key_sources(model) {
            if source.is_in_zone() {
                return Ok((source, None));
            }
            match self.fetch(state, source, &model.provider).await {
                // The index only says what the keyring should hold. The origin stored with the key is the one that counts.
                Ok(Some(key)) if source != KeySource::Keyring || key.origin == model.origin() => {
                    return Ok((source, Some(key.value.expose_secret().trim().into())));
                }
                Ok(_) => {}
                // Over SSH, say, the desktop's keyring is out of reach, and the next source serves.
                Err(failure) if source == KeySource::Keyring => trouble = Some(failure),
                Err(failure) => return Err(failure),
            }
        }
        Err(trouble.unwrap_or_else(|| match state.key_source(model) {
            Some(_) => {
                let provider = &model.provider;
                let text = format!("The keyring no longer has the key for {provider}. Run `pi auth login {provider}`");
                Failure::new(FailureKind::Auth, text)
            }
            None => state.no_key(model),
        }))
    }

    async fn fetch(&self, state: &State, source: KeySource, provider: &str) -> Result<Option<Credential>, Failure> {
        let slot = (provider.to_owned(), source);
        if let Some(known) = state.files.fetched.lock().get(&slot) {
            return Ok(Some(known.clone()));
        }
        let subject = format!("The key for {provider} in {source}");
        let key = match (source, state.written(source, provider)) {
            (KeySource::Flag, _) => state.given.as_ref().map(|(_, key)| key.clone()),
            (KeySource::Keyring, _) => {
                self.0.keyring.get(&Item::provider_key(provider)).await.map_err(|error| unusable(&subject, error))?
            }
            (_, Some(text)) => Some(Credential { value: self.resolve_value(&text, &subject).await?, origin: None }),
            (_, None) => None,
        };
        // As in Pi, a command in `models.json` runs for every request, so that it can hand out short-lived tokens.
        if let (KeySource::Keyring | KeySource::AuthJson, Some(key)) = (source, &key) {
            state.files.fetched.lock().insert(slot, key.clone());
        }
        Ok(key)
    }

    async fn resolve_value(&self, text: &str, subject: &str) -> Result<SecretString, Failure> {
        let setup = &self.0.setup;
        value::resolve(text, &setup.paths, &setup.workspace).await.map_err(|error| unusable(subject, error))
    }
}

fn unusable(subject: &str, error: impl fmt::Display) -> Failure {
    Failure::new(FailureKind::Auth, format!("{subject} cannot be used: {error}"))
}

//! Which key a request gets. Each key is bound to an address, and a model at any other gets none.
//!
//! A key from the keyring or `--api-key` carries its origin. The others belong to the addresses that the catalogue and
//! `models.json` give their provider, which no extension can change.

use std::fmt;

use picket_models::cloud::{self, Account, Cloud};
use picket_models::registry::{Provider, ProviderConfig};
use picket_models::{Credentials, Failure, FailureKind, Model, llama};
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
    /// The tokens of a login on the host.
    Account,
    /// The tokens of an extension's OAuth flow.
    Login,
    AuthJson,
    ModelsJson,
    /// An extension's `apiKey`.
    Extension,
    Environment,
    /// The machine's own credentials for AWS, Google Cloud, Azure or Anthropic's federation.
    Cloud,
    /// llama.cpp's router is tried without a key.
    Keyless,
}

impl KeySource {
    const ALL: [Self; 10] = [
        Self::Flag,
        Self::Keyring,
        Self::Account,
        Self::Login,
        Self::AuthJson,
        Self::ModelsJson,
        Self::Extension,
        Self::Environment,
        Self::Cloud,
        Self::Keyless,
    ];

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
            Self::Account => "an account login",
            Self::Cloud => "the cloud's credentials",
            Self::Keyless => "nowhere (none is sent)",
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
        if !model.is_virtual() {
            return self.key_sources(model).next();
        }
        // A virtual model has the standing of its provider's real ones, if there are any.
        self.router(model)?;
        let mut real = self.provider(&model.provider)?.models().iter().filter(|model| !model.is_virtual()).peekable();
        if real.peek().is_none() { Some(KeySource::Extension) } else { real.find_map(|model| self.key_source(model)) }
    }

    fn key_sources(&self, model: &Model) -> impl Iterator<Item = KeySource> {
        let sources = KeySource::ALL.into_iter().filter(|_| model.missing_variable().is_none());
        sources.filter(|source| self.holds(*source, &model.provider) && self.reaches(*source, model))
    }

    /// Whether somebody has set the provider up, well or not.
    pub fn is_intended(&self, provider: &str) -> bool {
        KeySource::ALL.into_iter().any(|source| self.holds(source, provider))
            || self.config(provider).is_some()
            || self.registration(provider).is_some()
            || self.routers.iter().any(|router| router.model.provider == provider)
            || self.files.auth.has_subscription(provider)
    }

    /// The provider, if `model` is at an address that the user's own configuration gives it.
    pub fn configured(&self, model: &Model) -> Option<&Provider> {
        self.files.provider(&model.provider).map(AsRef::as_ref).filter(|provider| provider.serves(model))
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
        let text = match source {
            KeySource::AuthJson => self.files.auth.key(provider)?.to_owned(),
            KeySource::ModelsJson => self.config(provider)?.api_key.clone().filter(|key| !key.is_empty())?,
            KeySource::Environment => format!("${}", self.key_variable(provider)?),
            KeySource::Flag
            | KeySource::Keyring
            | KeySource::Account
            | KeySource::Login
            | KeySource::Extension
            | KeySource::Keyless
            | KeySource::Cloud => return None,
        };
        Some(self.files.auth.filled(provider, &text))
    }

    /// The first of the provider's variables that is set.
    fn key_variable(&self, provider: &str) -> Option<&str> {
        let provider = self.files.provider(provider)?;
        provider.key_variables.iter().find(|name| provider.variables().has(name)).map(String::as_str)
    }

    fn account(&self, provider: &str) -> Option<Account<'_>> {
        let variables = self.files.provider(provider)?.variables();
        Some(Account { variables, is_chosen: self.files.auth.chooses_cloud(provider) })
    }

    /// The cloud whose credentials `model` gets.
    fn cloud(&self, model: &Model) -> Option<Cloud> {
        let (provider, account) = (self.configured(model)?, self.account(&model.provider)?);
        // An extension may have given the model another API, and with it another cloud.
        let own = provider.model(&model.id).or(provider.default_model())?;
        let cloud = Cloud::of(model, &account).filter(|cloud| Cloud::of(own, &account) == Some(*cloud))?;
        cloud.is_set_up(&account, &self.files.home).then_some(cloud)
    }

    /// The origin that a key carries, for the sources that have one.
    fn bound_origin(&self, source: KeySource, provider: &str) -> Option<&str> {
        match source {
            KeySource::Flag => self.given.as_ref().filter(|(id, _)| id == provider)?.1.origin.as_deref(),
            KeySource::Keyring | KeySource::Account => {
                let item = if source == KeySource::Keyring {
                    Item::provider_key(provider)
                } else {
                    Item::account_of(provider)
                };
                self.files.keyring.iter().find(|listed| listed.item == item)?.origin.as_deref()
            }
            _ => None,
        }
    }

    fn holds(&self, source: KeySource, provider: &str) -> bool {
        let registration = self.registration(provider);
        match source {
            KeySource::Flag | KeySource::Keyring | KeySource::Account => self.bound_origin(source, provider).is_some(),
            KeySource::Cloud => self.account(provider).is_some_and(|account| match Cloud::named(provider) {
                Some(cloud) => cloud.is_set_up(&account, &self.files.home),
                None => {
                    let usual = || self.files.provider(provider)?.default_model();
                    account.is_chosen && usual().is_some_and(|model| self.cloud(model).is_some())
                }
            }),
            KeySource::Keyless => provider == llama::PROVIDER && self.files.listing.is_some(),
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
            KeySource::Cloud => self.cloud(model).is_some(),
            KeySource::Flag | KeySource::Keyring | KeySource::Account => {
                self.bound_origin(source, &model.provider) == model.origin().as_deref()
            }
            KeySource::AuthJson | KeySource::ModelsJson | KeySource::Environment | KeySource::Keyless => {
                self.configured(model).is_some()
            }
            KeySource::Login | KeySource::Extension => true,
        }
    }

    /// The header for a key that is a bearer token, whatever its API's own header is.
    fn token_header(&self, source: KeySource, model: &Model, key: &str) -> Option<&'static str> {
        if model.provider == "cloudflare-ai-gateway" {
            // The gateway would hand the usual header on to the model's own provider.
            return Some("cf-aig-authorization");
        }
        let is_token = match source {
            KeySource::Environment => self.key_variable(&model.provider) == Some("ANTHROPIC_AUTH_TOKEN"),
            other => other == KeySource::Account,
        };
        (is_token || cloud::is_entra_token(model, key)).then_some("authorization")
    }

    /// Says why there is no key for `model`, and what would give it one.
    pub fn no_key(&self, model: &Model) -> Failure {
        let provider = &model.provider;
        if let Some(name) = model.missing_variable() {
            let other = if name.starts_with("AZURE") { " or AZURE_OPENAI_BASE_URL" } else { "" };
            let text = format!(
                "The address of {provider} is not complete. Set {name}{other}, in the environment or in `env` of \
                 its entry in auth.json"
            );
            return Failure::new(FailureKind::Auth, text);
        }
        let mut text = format!("No API key for {provider}.");
        for source in KeySource::ALL {
            if self.holds(source, provider) && source != KeySource::Keyless {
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
        text.extend(Cloud::named(provider).and_then(Cloud::advice).map(|advice| format!(" {advice}")));
        text += &match (
            self.registration(provider),
            self.files.provider(provider).and_then(|it| it.key_variables.last()),
        ) {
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

    /// The provider's key for another service at `origin`. A key goes only where the provider's own requests go.
    pub async fn key_at(&self, provider: &str, origin: &str) -> Result<SecretString, Failure> {
        let state = self.state();
        let known =
            state.files.provider(provider).ok_or_else(|| Failure::fatal(format!("there is no provider {provider}")))?;
        let Some(model) = known.all_models().iter().find(|model| model.origin().as_deref() == Some(origin)) else {
            let bound = known.origin().unwrap_or_else(|| "its own address".to_owned());
            return Err(Failure::fatal(format!(
                "the key of {provider} is bound to {bound}, so it is not sent to {origin}. Give the server a key of its \
                 own in `headers`"
            )));
        };
        let key = self.first_source(&state, model).await?.1.key;
        key.ok_or_else(|| Failure::fatal(format!("the host has no key for {provider}. Run `pi auth login {provider}`")))
    }

    /// The host's own key and headers for `model`. There is no key in them when the extension has it.
    pub(super) async fn credentials(&self, state: &State, model: &Model) -> Result<(KeySource, Credentials), Failure> {
        let (source, mut credentials) = self.first_source(state, model).await?;
        let Some(provider) = state.configured(model) else { return Ok((source, credentials)) };
        credentials.variables = provider.variables().clone();
        if let Some(config) = &provider.config {
            credentials.bearer = config.auth_header == Some(true);
            for (name, text) in config.headers_for(model) {
                let (text, subject) =
                    (state.files.auth.filled(&provider.id, &text), format!("The header {name} for {}", provider.id));
                credentials.headers.push((name, self.resolve_value(&text, &subject).await?));
            }
        }
        Ok((source, credentials))
    }

    async fn first_source(&self, state: &State, model: &Model) -> Result<(KeySource, Credentials), Failure> {
        let (provider, mut trouble) = (&model.provider, None);
        for source in state.key_sources(model) {
            if source.is_in_zone() || source == KeySource::Keyless {
                return Ok((source, Credentials::default()));
            }
            if let (KeySource::Cloud, Some((cloud, account))) =
                (source, state.cloud(model).zip(state.account(provider)))
            {
                let (direct, machine) = (&self.0.direct, &self.0.setup);
                let credentials = state.files.identities.credentials(cloud, model, account.variables, direct, machine);
                return Ok((source, credentials.await?));
            }
            let is_stored = matches!(source, KeySource::Keyring | KeySource::Account);
            match self.fetch(state, source, provider).await {
                // The index only says what the keyring should hold. The origin stored with the key is the one that counts.
                Ok(Some(key)) if !is_stored || key.origin == model.origin() => {
                    let key = key.value.expose_secret().trim();
                    let token_header = state.token_header(source, model, key);
                    return Ok((source, Credentials { key: Some(key.into()), token_header, ..Credentials::default() }));
                }
                Ok(_) => {}
                // Over SSH, say, the desktop's keyring is out of reach, and the next source serves.
                Err(failure) if source == KeySource::Keyring => trouble = Some(failure),
                Err(failure) => return Err(failure),
            }
        }
        Err(trouble.unwrap_or_else(|| match state.key_source(model) {
            Some(_) => {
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
            (KeySource::Account, _) => self.access_token(state, provider).await?,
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

pub(super) fn unusable(subject: &str, error: impl fmt::Display) -> Failure {
    Failure::new(FailureKind::Auth, format!("{subject} cannot be used: {error}"))
}

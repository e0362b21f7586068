//! Storing, listing and removing keys.

use picket_image::link::CallError;
use picket_models::login::FlowError;
use picket_models::{Failure, Model};
use picket_trust::keyring::{Credential, Item, KeyringError};
use picket_trust::value;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;

use super::auth_file::AuthFile;
use super::{Inference, KeySource, LoadError};

const KEY_LIMIT: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error(
        "there is no provider `{0}` with an address. `pi auth list --all` shows the providers, and models.json adds one"
    )]
    NoProvider(String),
    #[error(
        "{0} has no account login that Picket may use: it has no client id of its own, and presents no other \
         product's. Store an API key with `pi auth login {0} --api-key`, or give the provider a `login` in models.json"
    )]
    NoLogin(String),
    #[error("that is not a key: a key is one line of at most {} KiB, and not empty", KEY_LIMIT >> 10)]
    NotAKey,
    #[error("the login to {provider} failed: {cause}")]
    Flow { provider: String, cause: CallError },
    #[error("the login to {provider} failed: {cause}")]
    Account { provider: String, cause: FlowError },
    #[error(transparent)]
    Keyring(#[from] KeyringError),
    #[error(transparent)]
    Load(#[from] LoadError),
}

#[derive(Clone, Debug, Serialize)]
pub struct ProviderStatus {
    pub id: String,
    pub name: String,
    /// What a new key would be bound to.
    pub origin: Option<String>,
    /// The environment variable that usually holds its key.
    pub variable: Option<String>,
    /// Where the key in use comes from.
    pub source: Option<KeySource>,
    /// Whether there is an account login.
    pub oauth: bool,
    /// Whether that login is an extension's, and runs in its zone.
    #[serde(skip)]
    pub in_zone: bool,
    /// Why a provider that somebody has set up has no key.
    pub problem: Option<String>,
}

/// What became of one entry of `auth.json`.
#[derive(Clone, Debug, Serialize)]
pub struct Imported {
    pub provider: String,
    pub moved: bool,
    pub detail: String,
}

impl Inference {
    pub fn providers(&self) -> Vec<ProviderStatus> {
        let state = self.state();
        let statuses = state.providers.iter().map(|provider| {
            let models = if state.is_intended(&provider.id) { provider.all_models() } else { &[] };
            let source = models.iter().find_map(|model| state.key_source(model));
            let in_zone = state.registration(&provider.id).is_some_and(|registration| registration.has_login);
            ProviderStatus {
                id: provider.id.clone(),
                name: provider.name.clone(),
                origin: state.origin(&provider.id),
                variable: provider.key_variables.last().cloned(),
                source,
                oauth: in_zone || provider.login().is_offered(),
                in_zone,
                problem: models.first().filter(|_| source.is_none()).map(|model| state.no_key(model).message),
            }
        });
        statuses.collect()
    }

    /// What the keyring has for providers that are not loaded, such as those of extensions.
    pub fn stored_only(&self) -> Vec<ProviderStatus> {
        let state = self.state();
        let statuses = state.files.keyring.iter().filter_map(|listed| {
            let (id, source) = match &listed.item {
                Item::ProviderKey { provider } if state.provider(provider).is_none() => (provider, KeySource::Keyring),
                Item::Account { provider } if state.provider(provider).is_none() => (provider, KeySource::Account),
                Item::Tokens { provider, .. } if state.registration(provider).is_none() => (provider, KeySource::Login),
                _ => return None,
            };
            let (origin, oauth) = (listed.origin.clone(), source == KeySource::Login);
            let (id, name) = (id.clone(), id.clone());
            Some(ProviderStatus {
                id,
                name,
                origin,
                variable: None,
                source: Some(source),
                oauth,
                in_zone: oauth,
                problem: None,
            })
        });
        statuses.collect()
    }

    /// Gets the key for `model` as a request would, and says where it came from. Nothing is sent.
    pub async fn verify(&self, model: &Model) -> Result<KeySource, Failure> {
        if model.is_virtual() {
            return self.check(model).map(|()| KeySource::Extension);
        }
        Ok(self.credentials(&self.state(), model).await?.0)
    }

    /// Puts a key in the keyring, bound to the provider's origin.
    pub async fn login(&self, provider: &str, key: SecretString) -> Result<(), LoginError> {
        let origin = self.state().origin(provider).ok_or_else(|| LoginError::NoProvider(provider.to_owned()))?;
        let key = key.expose_secret().trim();
        if key.is_empty() || key.len() > KEY_LIMIT || key.contains(char::is_control) {
            return Err(LoginError::NotAKey);
        }
        let credential = Credential { value: key.into(), origin: Some(origin) };
        self.0.keyring.set(&Item::provider_key(provider), &credential).await?;
        self.end_account(provider).await?;
        Ok(self.reload()?)
    }

    /// Removes the provider's key, and the tokens that this project's zones have for it. Says whether there were any.
    pub async fn logout(&self, provider: &str) -> Result<bool, LoginError> {
        let is_of_zone = |item: &Item| {
            matches!(item, Item::Tokens { provider: own, project, .. }
                if own == provider && project.as_ref().is_none_or(|project| *project == self.0.setup.project))
        };
        let tokens: Vec<_> = self.0.keyring.list()?.into_iter().map(|listed| listed.item).filter(is_of_zone).collect();
        let mut removed = self.end_account(provider).await?;
        for item in tokens.into_iter().chain([Item::provider_key(provider)]) {
            removed |= self.0.keyring.remove(&item).await?;
        }
        self.reload()?;
        Ok(removed)
    }

    /// Moves the keys that are written out in Pi's `auth.json` to the keyring.
    pub async fn import(&self) -> Result<Vec<Imported>, LoginError> {
        let state = self.state();
        let mut report = Vec::new();
        for provider in state.files.auth.providers() {
            let written = state.files.auth.key(provider);
            let item = Item::provider_key(provider);
            let (moved, detail) = match (written.zip(written.and_then(value::literal)), state.origin(provider)) {
                (None, _) if written.is_some() => (false, "it names a variable or a command, not a key".into()),
                (None, _) => (false, "it is a subscription login, or no key at all".into()),
                (_, None) => (false, format!("its address is unknown. Run `pi auth login {provider}`")),
                (Some((written, key)), Some(origin)) => {
                    let stored = self.0.keyring.get(&item).await?;
                    if stored.is_some_and(|stored| stored.value.expose_secret() != key.expose_secret().trim()) {
                        (false, format!("the keyring has another key. Run `pi auth logout {provider}` first"))
                    } else {
                        self.login(provider, key).await?;
                        AuthFile::remove(&self.0.setup.paths, provider, written)?;
                        (true, format!("bound to {origin}"))
                    }
                }
            };
            report.push(Imported { provider: provider.to_owned(), moved, detail });
        }
        self.reload()?;
        Ok(report)
    }
}

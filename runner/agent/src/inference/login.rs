//! Storing, listing and removing keys.

use async_trait::async_trait;
use picket_image::link::CallError;
use picket_models::{Failure, Model};
use picket_policy::Zone;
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
    #[error("{0} has no account login. Store an API key with `pi auth login {0} --api-key`")]
    NoLogin(String),
    #[error("that is not a key: a key is one line of at most {} KiB, and not empty", KEY_LIMIT >> 10)]
    NotAKey,
    #[error("the login to {provider} failed: {cause}")]
    Flow { provider: String, cause: CallError },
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
    /// Whether an extension offers an account login.
    pub oauth: bool,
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

/// The user's side of an extension's OAuth flow. All its text comes from a zone.
#[async_trait]
pub trait LoginUi: Send + Sync {
    /// Shows an address to open, a code to enter, or progress.
    fn tell(&self, text: String);

    /// One of `choices`, or free text when there are none. `None` when the user gives up. Dropping the future
    /// withdraws the question.
    async fn ask(&self, text: String, choices: Vec<String>) -> Option<String>;
}

impl Inference {
    pub fn providers(&self) -> Vec<ProviderStatus> {
        let state = self.state();
        let statuses = state.providers.iter().map(|provider| {
            let models = if state.is_intended(&provider.id) { provider.models() } else { &[] };
            let source = models.iter().find_map(|model| state.key_source(model));
            ProviderStatus {
                id: provider.id.clone(),
                name: provider.name.clone(),
                origin: state.origin(&provider.id),
                variable: provider.variable.clone(),
                source,
                oauth: state.registration(&provider.id).is_some_and(|registration| registration.has_login),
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
                Item::Tokens { provider, .. } if state.registration(provider).is_none() => (provider, KeySource::Login),
                _ => return None,
            };
            let (origin, oauth) = (listed.origin.clone(), source == KeySource::Login);
            let (id, name) = (id.clone(), id.clone());
            Some(ProviderStatus { id, name, origin, variable: None, source: Some(source), oauth, problem: None })
        });
        statuses.collect()
    }

    /// Gets the key for `model` as a request would, and says where it came from. Nothing is sent.
    pub async fn verify(&self, model: &Model) -> Result<KeySource, Failure> {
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
        Ok(self.reload()?)
    }

    /// Removes the provider's key, and the tokens that this project's zones have for it. Says whether there were any.
    pub async fn logout(&self, provider: &str) -> Result<bool, LoginError> {
        let tokens =
            [Zone::Project, Zone::User, Zone::Team].map(|zone| Item::tokens(provider, zone, &self.0.setup.project));
        let mut removed = false;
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

//! Placeholders, the values behind them, and the swap in a request's header.

use std::path::{Path, PathBuf};

use base64::prelude::*;
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use parking_lot::Mutex;
use picket_outbound::Scrubber;
use picket_policy::{Secret, SecretSource, Variable};
use picket_trust::keyring::{Item, Keyring, KeyringError};
use picket_trust::paths::Paths;
use picket_trust::value::{self, ValueError};
use secrecy::{ExposeSecret, SecretString};

#[derive(Debug, thiserror::Error)]
pub(super) enum SecretError {
    #[error("The secret {0} is not in the keyring. To store it, run on the host: pi secret set {0}")]
    NotStored(Variable),
    #[error("The secret {name} cannot be read: {cause}.")]
    Keyring { name: Variable, cause: KeyringError },
    #[error("The secret {name} comes from ${variable}, which is not set on the host. Set it and start pi again.")]
    Unset { name: Variable, variable: Variable },
    #[error("The secret {name} cannot be read: {cause}.")]
    Command { name: Variable, cause: ValueError },
    #[error("The secret {0} is empty or has several lines, so it cannot go in a header. Correct it on the host.")]
    Unusable(Variable),
}

/// What a zone has in place of a secret. It is worth nothing outside the zones that are granted the secret, so it is
/// the same in every run, and a configuration file in a zone's home can keep it.
pub fn placeholder(name: &Variable) -> String {
    format!("picket-secret-{name}-placeholder")
}

/// The values that this run has needed so far.
pub(super) struct Vault {
    keyring: Keyring,
    paths: Paths,
    /// Kept out of the `PATH` of a `!command`.
    workspace: PathBuf,
    values: Mutex<Vec<(Variable, SecretSource, SecretString)>>,
    /// Held while a value is read, so that parallel requests run its command once.
    reading: tokio::sync::Mutex<()>,
}

impl Vault {
    pub fn new(paths: &Paths, workspace: &Path) -> Self {
        let (values, reading) = Default::default();
        Self { keyring: Keyring::new(paths), paths: paths.clone(), workspace: workspace.to_owned(), values, reading }
    }

    pub async fn value(&self, name: &Variable, from: &SecretSource) -> Result<SecretString, SecretError> {
        let known = || self.values.lock().iter().find(|(n, f, _)| n == name && f == from).map(|known| known.2.clone());
        if let Some(value) = known() {
            return Ok(value);
        }
        let _turn = self.reading.lock().await;
        if let Some(value) = known() {
            return Ok(value);
        }
        let value = SecretString::from(self.read(name, from).await?.expose_secret().trim());
        if value.expose_secret().is_empty() || HeaderValue::from_str(value.expose_secret()).is_err() {
            return Err(SecretError::Unusable(name.clone()));
        }
        self.values.lock().push((name.clone(), from.clone(), value.clone()));
        Ok(value)
    }

    /// Adds every value that has been sent, since a server may echo it in a later response.
    pub fn add_to(&self, scrubber: &mut Scrubber) {
        self.values.lock().iter().for_each(|(name, _, value)| scrubber.add(value.clone(), placeholder(name)));
    }

    async fn read(&self, name: &Variable, from: &SecretSource) -> Result<SecretString, SecretError> {
        let name = name.clone();
        match from {
            SecretSource::Keyring => match self.keyring.get(&Item::secret(name.as_str())).await {
                Ok(stored) => stored.map(|stored| stored.value).ok_or(SecretError::NotStored(name)),
                Err(cause) => Err(SecretError::Keyring { name, cause }),
            },
            SecretSource::Variable(variable) => std::env::var(variable.as_str())
                .map(SecretString::from)
                .map_err(|_| SecretError::Unset { name, variable: variable.clone() }),
            SecretSource::Command(command) => value::run(command, &self.paths, &self.workspace)
                .await
                .map_err(|cause| SecretError::Command { name, cause }),
        }
    }
}

/// A secret's header, as the zone sent it with the placeholder.
pub(super) struct Carrier {
    placeholder: String,
    /// The header's value, or for Basic the decoded `user:password`.
    text: String,
    is_basic: bool,
}

impl Carrier {
    pub fn find(headers: &HeaderMap, name: &Variable, secret: &Secret) -> Option<Self> {
        let sent = headers.get(&secret.header)?.to_str().ok()?;
        let basic = sent.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
        let decoded =
            basic.and_then(|(_, encoded)| String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok());
        let is_basic = decoded.is_some();
        let carrier =
            Self { placeholder: placeholder(name), text: decoded.unwrap_or_else(|| sent.to_owned()), is_basic };
        carrier.text.contains(&carrier.placeholder).then_some(carrier)
    }

    /// The header with the value in it. The scrubber learns the encoded form, which a server may echo as well.
    pub fn fill(&self, value: &SecretString, scrubber: &mut Scrubber) -> Option<HeaderValue> {
        let mut filled = self.text.replacen(&self.placeholder, value.expose_secret(), 1);
        if self.is_basic {
            let encoded = BASE64_STANDARD.encode(&filled);
            filled = format!("Basic {encoded}");
            scrubber.add(encoded.into(), BASE64_STANDARD.encode(&self.text));
        }
        let mut header = HeaderValue::from_str(&filled).ok()?;
        header.set_sensitive(true);
        Some(header)
    }
}

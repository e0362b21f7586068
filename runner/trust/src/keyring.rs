//! Keys, secrets and tokens in the OS keyring.
//!
//! An index in Picket's state lists what is stored, by name alone. Only a listed item is asked for, so a run that
//! keeps nothing in the keyring never connects to it. No value is ever written to a file.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use keyring_core::{CredentialStore, Entry};
use picket_policy::{Tier, ZoneId};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::paths::Paths;
use crate::stored::{self, StoredError};

/// Long enough to type a password into the desktop's unlock dialog.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Debug, thiserror::Error)]
pub enum KeyringError {
    #[error(
        "no OS keyring answers ({cause}). Start one, such as gnome-keyring or KWallet, or give the value through an \
         environment variable or a `!command`. Picket never stores it in a plain file"
    )]
    Unavailable { cause: String },
    #[error(
        "the OS keyring has no default collection to keep {item} in, as is usual on WSL and on servers. Make one, with \
         Seahorse or `gnome-keyring-daemon --replace --unlock`, or give the value through an environment variable or a \
         `!command`"
    )]
    NoCollection { item: Box<Item> },
    #[error(
        "no usable OS keyring answers ({cause}), and the {lock} says that this secret comes from the keyring. Start \
         one, such as gnome-keyring or KWallet, or ask that policy's owner for another `from`"
    )]
    Required { cause: String, lock: String },
    #[error("the OS keyring refused access to {item} ({cause}). Unlock it and try again")]
    Refused { item: Box<Item>, cause: String },
    #[error("the OS keyring did not answer in {} seconds. Unlock it and try again", PATIENCE.as_secs())]
    Silent,
    #[error("the OS keyring holds something else in place of {item}. Store it again")]
    Damaged { item: Box<Item> },
    #[error(transparent)]
    Index(#[from] StoredError),
}

impl KeyringError {
    /// For a secret of `policy`. Where `secrets` is locked, the user cannot take the value from anywhere else.
    #[must_use]
    pub fn under(self, policy: &picket_policy::Policy) -> Self {
        let Some(lock) = policy.locks.get(&picket_policy::Table::Secrets).map(ToString::to_string) else { return self };
        match self {
            Self::Unavailable { cause } => Self::Required { cause, lock },
            Self::NoCollection { .. } => Self::Required { cause: "it has no default collection".to_owned(), lock },
            other => other,
        }
    }
}

/// The name of something in the keyring.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Item {
    ProviderKey {
        provider: String,
    },
    /// The tokens of a login that the host made. No zone gets them.
    Account {
        provider: String,
    },
    /// A secret that policy names.
    Secret {
        name: String,
    },
    /// What an extension's OAuth flow obtained. Each project's zone is a zone of its own, so it comes with `project`.
    Tokens {
        provider: String,
        zone: ZoneId,
        /// Of a zone that is not its tier's main one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<String>,
        project: Option<PathBuf>,
    },
    /// The tokens of a sign-in to an MCP server. No zone gets them.
    Mcp {
        server: String,
        url: String,
        /// Of a project's server, which could otherwise pose as one of the user's.
        project: Option<PathBuf>,
    },
}

impl Item {
    pub fn provider_key(provider: &str) -> Self {
        Self::ProviderKey { provider: provider.to_owned() }
    }

    pub fn account_of(provider: &str) -> Self {
        Self::Account { provider: provider.to_owned() }
    }

    pub fn secret(name: &str) -> Self {
        Self::Secret { name: name.to_owned() }
    }

    pub fn tokens(provider: &str, zone: ZoneId, project: &Path) -> Self {
        Self::Tokens {
            provider: provider.to_owned(),
            zone: ZoneId::of(zone.tier),
            name: (!zone.is_main()).then(|| zone.table().to_owned()),
            project: (zone.tier == Tier::Project).then(|| project.into()),
        }
    }

    fn account(&self) -> String {
        match self {
            Self::ProviderKey { provider } => format!("key/{provider}"),
            Self::Account { provider } => format!("account/{provider}"),
            Self::Secret { name } => format!("secret/{name}"),
            Self::Mcp { server, url, project } => {
                format!("mcp/{server}/{}/{url}", project.as_deref().map(crate::paths::project_key).unwrap_or_default())
            }
            Self::Tokens { provider, zone, name, project } => {
                let zone = name.as_ref().map_or_else(|| zone.to_string(), |name| format!("{zone}-{name}"));
                let project = project.as_deref().map(crate::paths::project_key).unwrap_or_default();
                format!("tokens/{zone}/{project}/{provider}")
            }
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ProviderKey { provider } => write!(f, "the key for {provider}"),
            Self::Account { provider } => write!(f, "the login to {provider}"),
            Self::Secret { name } => write!(f, "the secret {name}"),
            Self::Mcp { server, .. } => write!(f, "the sign-in to the MCP server {server}"),
            Self::Tokens { provider, zone, name, .. } => {
                write!(f, "the {} zone's tokens for {provider}", name.as_deref().unwrap_or(zone.name))
            }
        }
    }
}

/// A value, with the origin that it may be sent to when it is a provider's key.
#[derive(Clone, Debug)]
pub struct Credential {
    pub value: SecretString,
    pub origin: Option<String>,
}

/// A line of the index. The origin that counts is the one stored with the value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    #[serde(flatten)]
    pub item: Item,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Index {
    items: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
struct Payload {
    version: u32,
    value: String,
    origin: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Keyring {
    service: String,
    index: PathBuf,
}

impl Keyring {
    /// Connects to nothing.
    pub fn new(paths: &Paths) -> Self {
        // Two agent folders of one user keep their keys apart, as their `auth.json` files do.
        let usual = paths.agent == paths.home.join(".pi/agent");
        let service = if usual { "picket".to_owned() } else { format!("picket:{}", paths.agent.display()) };
        Self { service, index: paths.state().join("keyring.json") }
    }

    /// What is stored, from the index alone.
    pub fn list(&self) -> Result<Vec<Listed>, KeyringError> {
        Ok(stored::load::<Index>(&self.index)?.unwrap_or_default().items)
    }

    /// Whether the index lists `item`.
    /// Keeps other runs from refreshing the item's tokens until the file is dropped. Blocks.
    pub fn lock_refresh(&self, item: &Item) -> Result<std::fs::File, crate::files::FileError> {
        let key = crate::paths::project_key(Path::new(&item.account()));
        stored::lock(&self.index.with_file_name("refreshing").join(key))
    }

    pub fn has(&self, item: &Item) -> Result<bool, KeyringError> {
        Ok(self.list()?.iter().any(|listed| listed.item == *item))
    }

    pub async fn get(&self, item: &Item) -> Result<Option<Credential>, KeyringError> {
        if !self.has(item)? {
            return Ok(None);
        }
        let Some(text) = self.with_entry(item, Entry::get_password).await? else { return Ok(None) };
        // The parser's message could quote the value, so it is dropped.
        let Payload { value, origin, .. } =
            serde_json::from_str(&text).map_err(|_| KeyringError::Damaged { item: item.clone().into() })?;
        Ok(Some(Credential { value: value.into(), origin }))
    }

    pub async fn set(&self, item: &Item, credential: &Credential) -> Result<(), KeyringError> {
        self.list()?;
        let origin = credential.origin.clone();
        let payload =
            Payload { version: 1, value: credential.value.expose_secret().to_owned(), origin: origin.clone() };
        let text = serde_json::json!(payload).to_string();
        self.with_entry(item, move |entry| entry.set_password(&text)).await?;
        self.relist(item, Some(Listed { item: item.clone(), origin }))
    }

    /// Whether there was such an item.
    pub async fn remove(&self, item: &Item) -> Result<bool, KeyringError> {
        if !self.has(item)? {
            return Ok(false);
        }
        self.with_entry(item, Entry::delete_credential).await?;
        self.relist(item, None)?;
        Ok(true)
    }

    /// Whether a keyring answers. Stores nothing and unlocks nothing.
    pub async fn check(&self) -> Result<(), KeyringError> {
        patiently(|| connect().map(drop)).await
    }

    fn relist(&self, item: &Item, line: Option<Listed>) -> Result<(), KeyringError> {
        stored::update(&self.index, |index: &mut Index| {
            index.items.retain(|listed| listed.item != *item);
            index.items.extend(line);
            index.items.sort_by(|a, b| a.item.cmp(&b.item));
            Ok(())
        })
    }

    /// `None` when the keyring has no such entry.
    async fn with_entry<T: Send + 'static>(
        &self,
        item: &Item,
        action: impl FnOnce(&Entry) -> keyring_core::Result<T> + Send + 'static,
    ) -> Result<Option<T>, KeyringError> {
        let (service, item) = (self.service.clone(), Box::new(item.clone()));
        patiently(move || match connect()?.build(&service, &item.account(), None).and_then(|entry| action(&entry)) {
            Ok(result) => Ok(Some(result)),
            Err(keyring_core::Error::NoEntry) => Ok(None),
            Err(keyring_core::Error::BadEncoding(_) | keyring_core::Error::BadDataFormat(..)) => {
                Err(KeyringError::Damaged { item })
            }
            #[cfg(not(target_os = "macos"))]
            Err(keyring_core::Error::NoStorageAccess(cause))
                if matches!(cause.downcast_ref(), Some(secret_service::Error::NoResult)) =>
            {
                Err(KeyringError::NoCollection { item })
            }
            Err(cause) => Err(KeyringError::Refused { item, cause: cause.to_string() }),
        })
        .await
    }
}

/// Afresh for each use, so that a keyring which starts or restarts during a run is found.
fn connect() -> Result<Arc<CredentialStore>, KeyringError> {
    #[cfg(target_os = "macos")]
    let store = apple_native_keyring_store::keychain::Store::new();
    #[cfg(not(target_os = "macos"))]
    let store = zbus_secret_service_keyring_store::Store::new();
    Ok(store.map_err(|cause| KeyringError::Unavailable { cause: cause.to_string() })?)
}

/// Runs `work` on a thread of its own, because the runtime would wait at exit for a blocking task that hangs.
async fn patiently<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, KeyringError> + Send + 'static,
) -> Result<T, KeyringError> {
    let (done, result) = oneshot::channel();
    thread::spawn(move || drop(done.send(work())));
    tokio::time::timeout(PATIENCE, result).await.ok().and_then(Result::ok).ok_or(KeyringError::Silent)?
}

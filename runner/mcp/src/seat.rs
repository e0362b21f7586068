//! What a server is given to run, or to be reached.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use indexmap::IndexMap;
use picket_image::ZoneHandle;
use picket_policy::{Level, ZoneId};
use picket_trust::keyring::Keyring;
use picket_trust::network::ZoneNetwork;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::McpError;

#[derive(Clone)]
pub struct Seat {
    pub zone: ZoneId,
    pub level: Level,
    /// Never started for an HTTP server.
    pub handle: Arc<dyn ZoneHandle>,
    pub network: Arc<dyn ZoneNetwork>,
    pub steward: Arc<dyn Steward>,
    /// `None` where a server may have no sign-in of the user's.
    pub keyring: Option<Keyring>,
    /// The session's folder.
    pub cwd: PathBuf,
}

/// A stdio server's command.
pub struct Launch {
    pub program: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: String,
}

/// Decides what a server gets of the host's.
#[async_trait]
pub trait Steward: Send + Sync {
    /// The value of an entry of `env` or `headers`.
    async fn resolve(&self, written: &str) -> Result<SecretString, McpError>;

    /// A model provider's key, for the server at `url`.
    async fn provider_key(&self, _provider: &str, _url: &Url) -> Result<SecretString, McpError> {
        Err(McpError::Withheld("only a server in your own or the team's mcp.json can have `auth`".to_owned()))
    }

    /// Readies the zone and the command, as for a package client that must download the server.
    async fn prepare(&self, launch: Launch) -> Launch {
        launch
    }
}

impl Seat {
    pub(crate) async fn values(
        &self,
        written: &IndexMap<String, String>,
    ) -> Result<BTreeMap<String, String>, McpError> {
        let mut values = BTreeMap::new();
        for (key, text) in written {
            let value = self.steward.resolve(text).await;
            let value = value.map_err(|cause| McpError::Value { key: key.clone(), cause: cause.into() })?;
            values.insert(key.clone(), value.expose_secret().to_owned());
        }
        Ok(values)
    }
}

//! Pi's `mcp.json`. A bad entry costs only itself.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use picket_policy::Tier;
use picket_trust::network::without_keys;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

pub const FILE: &str = "mcp.json";
pub const SERVERS: &str = "mcpServers";
const STATELESS: &str = "2026-07-28";

/// How the model reaches a tool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exposure {
    Hidden,
    Deferred,
    #[default]
    #[serde(alias = "codemode-deferred")]
    Codemode,
    Direct,
}

impl fmt::Display for Exposure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Config {
    #[serde(rename = "type")]
    kind: Option<String>,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: IndexMap<String, String>,
    pub cwd: Option<String>,
    pub url: Option<Url>,
    pub headers: IndexMap<String, String>,
    pub oauth: OAuth,
    pub(crate) auth: Option<Auth>,
    timeout: Option<f64>,
    protocol: Option<String>,
    enabled: Option<bool>,
    exposure: Option<Exposure>,
    tool_exposure: Option<IndexMap<String, Exposure>>,
    pub description: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OAuth {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub client_name: Option<String>,
    pub callback_port: Option<u16>,
    pub callback_url: Option<Url>,
    pub scope: Option<String>,
    pub auth_server_metadata_url: Option<Url>,
    pub client_registration: Registration,
    /// A client ID metadata document that the user or the team hosts.
    pub client_metadata_url: Option<Url>,
}

/// How a client with no `clientId` makes itself known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Registration {
    /// By its document where it has one and the server takes it, else by registering.
    #[default]
    Auto,
    Dcr,
    Cimd,
}

/// Sends a model provider's key in place of a sign-in.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct Auth {
    pub provider: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("a server's name has up to 56 letters, digits, _ and -")]
    Name,
    #[error("{0}")]
    Shape(#[from] serde_json::Error),
    #[error("it needs either a `command` or an http(s) `url`")]
    Transport,
    #[error("its `type` must be stdio with a `command`, or http with a `url`. An SSE server often has /mcp too")]
    Kind,
    #[error("its `timeout` must be a number of seconds above zero, and at most a day")]
    Timeout,
    #[error("its `protocol` must be \"auto\" or \"{STATELESS}\"")]
    Protocol,
    #[error("its `auth` needs a `url`")]
    Auth,
    #[error("its `oauth.callbackUrl` must be http on localhost or 127.0.0.1")]
    Callback,
}

impl Config {
    pub fn parse(name: &str, entry: Value) -> Result<Self, ConfigError> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
        if !(1..=56).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err(ConfigError::Name);
        }
        let config: Self = serde_json::from_value(entry)?;
        let is_local = |url: &Url| url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1"));
        match (config.kind.as_deref(), &config.command, &config.url) {
            _ if config.is_override() => Ok(config),
            (_, Some(_), Some(_)) | (_, None, None) => Err(ConfigError::Transport),
            (_, _, Some(url)) if !matches!(url.scheme(), "http" | "https") => Err(ConfigError::Transport),
            _ if config.auth.is_some() && config.url.is_none() => Err(ConfigError::Auth),
            _ if config.timeout.is_some_and(|it| it <= 0.0 || it > 86_400.0) => Err(ConfigError::Timeout),
            _ if config.protocol.as_deref().is_some_and(|it| it != "auto" && it != STATELESS) => {
                Err(ConfigError::Protocol)
            }
            _ if config.oauth.callback_url.as_ref().is_some_and(|url| !is_local(url)) => Err(ConfigError::Callback),
            (None | Some("stdio"), Some(_), _) | (None | Some("http" | "streamable-http"), _, Some(_)) => Ok(config),
            _ => Err(ConfigError::Kind),
        }
    }

    /// Whether it only changes how another file's server of that name is used.
    pub fn is_override(&self) -> bool {
        self.kind.is_none() && self.command.is_none() && self.url.is_none()
    }

    pub fn take_override(&mut self, other: Self) {
        self.enabled = other.enabled.or(self.enabled);
        self.exposure = other.exposure.or(self.exposure);
        self.tool_exposure = other.tool_exposure.or(self.tool_exposure.take());
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled != Some(false)
    }

    pub fn exposure(&self) -> Exposure {
        self.exposure.unwrap_or_default()
    }

    /// Whether any of its tools may have this exposure.
    pub fn exposes(&self, exposure: Exposure) -> bool {
        self.exposure() == exposure || self.tool_exposure.iter().flatten().any(|(_, own)| *own == exposure)
    }

    /// An exact name counts first, then the first pattern that matches.
    pub fn exposure_of(&self, tool: &str) -> Exposure {
        let matches = |pattern: &str| {
            let pieces: Vec<_> = pattern.split('*').map(regex::escape).collect();
            regex::Regex::new(&format!("^{}$", pieces.join(".*"))).is_ok_and(|it| it.is_match(tool))
        };
        let rules = || self.tool_exposure.iter().flatten();
        let rule = rules().find(|(name, _)| *name == tool).or_else(|| rules().find(|(name, _)| matches(name)));
        rule.map_or(self.exposure(), |(_, exposure)| *exposure)
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_secs_f64(self.timeout.unwrap_or(60.0))
    }

    pub(crate) fn is_stateless(&self) -> bool {
        self.protocol.as_deref() == Some(STATELESS)
    }

    pub(crate) fn uses_oauth(&self) -> bool {
        self.url.is_some()
            && self.auth.is_none()
            && !self.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
    }

    /// The command line, or the address without what may be a credential.
    pub fn target(&self) -> String {
        match &self.url {
            Some(url) => format!("{}{}", url.origin().ascii_serialization(), without_keys(url.path())),
            None => self.command.iter().chain(&self.args).map(String::as_str).collect::<Vec<_>>().join(" "),
        }
    }
}

/// One server, and who named it.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub name: String,
    pub config: Config,
    pub tier: Tier,
    /// Its `mcp.json`, or the extension that registered it.
    pub source: PathBuf,
    pub is_registered: bool,
}

/// One `mcp.json`.
#[derive(Default)]
pub struct File {
    pub servers: Vec<Definition>,
    pub auto_enable_codemode: Option<bool>,
    pub problems: Vec<String>,
}

impl File {
    pub fn parse(path: &Path, tier: Tier, text: &str) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        struct Written {
            mcp_servers: Map<String, Value>,
            auto_enable_codemode: Option<bool>,
        }
        let written = match serde_json::from_str::<Written>(if text.trim().is_empty() { "{}" } else { text }) {
            Ok(written) => written,
            Err(error) => return Self { problems: vec![format!("{}: {error}", path.display())], ..Self::default() },
        };
        let mut file = Self { auto_enable_codemode: written.auto_enable_codemode, ..Self::default() };
        for (name, entry) in written.mcp_servers {
            let skipped = format!("{}: the MCP server {name} is skipped", path.display());
            match (Config::parse(&name, entry), file.servers.iter().find(|other| is_same_name(&other.name, &name))) {
                (Err(error), _) => file.problems.push(format!("{skipped}: {error}")),
                (_, Some(other)) => file.problems.push(format!("{skipped}: its name is too like {}", other.name)),
                (Ok(config), None) => {
                    file.servers.push(Definition { name, config, tier, source: path.to_owned(), is_registered: false });
                }
            }
        }
        file
    }
}

/// Such names would share their tools' names, or a zone.
pub fn is_same_name(one: &str, other: &str) -> bool {
    picket_policy::ZoneName::like(one) == picket_policy::ZoneName::like(other)
}

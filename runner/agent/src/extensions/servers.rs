//! The MCP servers that extensions register. Such a server has what the extension's zone has, and no more.

use std::sync::Arc;

use async_trait::async_trait;
use picket_mcp::config::{Config, ConfigError, Definition};
use picket_mcp::{McpError, Seat, Steward};
use secrecy::SecretString;
use serde_json::Value;

use super::{CallError, Caller};

/// The zone has filled in its own variables. The host adds none, and runs no command.
struct AsWritten;

#[async_trait]
impl Steward for AsWritten {
    async fn resolve(&self, written: &str) -> Result<SecretString, McpError> {
        Ok(written.into())
    }
}

impl Caller {
    pub(super) fn set_server(&self, extension: usize, name: String, config: Option<Value>) -> Result<(), CallError> {
        let (setup, zone) = (&self.extensions.0.setup, &self.zone);
        let Some(config) = config.filter(|_| !zone.gates_only) else {
            setup.mcp.unregister(zone.zone, Some(&name));
            return Ok(());
        };
        let config =
            Some(Config::parse(&name, config)?).filter(|it| !it.is_override()).ok_or(ConfigError::Transport)?;
        let source = zone.origin(extension)?.name().into();
        let seat = Seat {
            zone: zone.zone,
            level: zone.level,
            handle: zone.handle.clone(),
            network: setup.network.clone(),
            steward: Arc::new(AsWritten),
            keyring: None,
            cwd: setup.cwd.clone(),
        };
        Ok(setup.mcp.register(Definition { name, config, tier: zone.zone.tier, source, is_registered: true }, seat)?)
    }
}

//! All that the agent knows of a zone.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;

use crate::link::Link;

/// Why a zone could not be started. The cause says what to do next.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the {zone} zone cannot start: {cause}")]
pub struct ZoneUnavailable {
    pub zone: &'static str,
    pub cause: Arc<dyn Error + Send + Sync>,
}

impl ZoneUnavailable {
    pub fn new(zone: &'static str, cause: impl Error + Send + Sync + 'static) -> Self {
        Self { zone, cause: Arc::new(cause) }
    }
}

#[async_trait]
pub trait ZoneHandle: Send + Sync {
    /// The link to the running zone. Waits for a start that is under way, and starts a fresh zone after a death.
    async fn link(&self) -> Result<Link, ZoneUnavailable>;

    /// Ends the running container. Calls under way fail with `reason`; the next [`Self::link`] starts a fresh one.
    fn stop(&self, reason: &str);

    /// Notes for the model on what the sandbox refused since `since`, given the `output` of the call that just ended.
    /// Called once after each tool call, whether it failed or not.
    async fn explain(&self, since: Instant, output: &str) -> Vec<String>;
}

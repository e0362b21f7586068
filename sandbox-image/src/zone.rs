//! All that the agent knows of a zone.

use std::time::Instant;

use async_trait::async_trait;

use crate::link::Link;

/// Why a zone could not be started, with what to do next.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ZoneUnavailable(pub String);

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

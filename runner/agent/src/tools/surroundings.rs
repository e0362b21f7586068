//! What the agent needs of the host around its zones.

use std::path::Path;

use async_trait::async_trait;

use super::ToolError;

pub struct Opening<'a> {
    pub text: &'a str,
    pub session: &'a str,
    /// Whether code may change files before any tool is called.
    pub has_extensions: bool,
}

#[async_trait]
pub trait Surroundings: Send + Sync {
    /// The system prompt's lines on what is mounted and granted.
    fn describe(&self) -> String;

    /// Gets each message of the user's.
    fn hear(&self, text: &str);

    /// Returns what the model must be told first. Each call is followed by one of [`Self::end_prompt`].
    async fn begin_prompt(&self, opening: Opening<'_>) -> Vec<String>;

    /// Comes before each call, so that no zone is replaced while it judges or runs it.
    async fn ready(&self) -> Result<(), ToolError>;

    async fn end_prompt(&self);

    /// Writes a file that no zone can. `None` for any other.
    async fn write(&self, real: &Path, bytes: &[u8]) -> Option<Result<(), ToolError>>;

    /// The content of a file that the zone lacks. `None` unless the user has named it.
    async fn lend(&self, path: &str) -> Option<Result<Vec<u8>, ToolError>>;
}

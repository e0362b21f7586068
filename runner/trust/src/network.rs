//! How the host makes a request that a zone chose, such as one to an extension provider's `baseUrl`.

use std::io;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use picket_policy::ZoneId;

pub type ResponseBody = BoxStream<'static, io::Result<Bytes>>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum NetworkError {
    /// Trying again will not help. The text names the rule and what allows it.
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Unreachable(String),
}

/// Marks a request whose path may hold a credential, as that of an MCP server may.
#[derive(Clone)]
pub struct PrivatePath;

/// The path without the segments that look like a key.
pub fn without_keys(path: &str) -> String {
    let is_key = |segment: &str| segment.len() >= 16 && segment.contains(|letter: char| letter.is_ascii_digit());
    path.split('/').map(|segment| if is_key(segment) { "…" } else { segment }).collect::<Vec<_>>().join("/")
}

#[async_trait]
pub trait ZoneNetwork: Send + Sync {
    /// Sends a request as the zone's proxy would: under its policy, with its placeholders swapped, and audited.
    /// The URI is absolute, and `localhost` in it is the host's loopback. A redirect is not followed.
    async fn send(
        &self,
        zone: ZoneId,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<ResponseBody>, NetworkError>;
}

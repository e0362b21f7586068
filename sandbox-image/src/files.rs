//! Reads and writes a zone's files.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::link::{Call, CallError, Failure, Link, Stream};
pub use crate::messages::files::{Entry, FileKind, List, Metadata, RealPath, Stat};
use crate::messages::files::{ReadFile, WriteFile};

/// A file on its way from a zone. When `bytes` ends, `outcome` says whether that was the whole file.
/// Dropping it stops the transfer.
pub struct Reading {
    pub bytes: Stream,
    pub outcome: Call<()>,
}

pub fn open(link: &Link, path: &str) -> Reading {
    let bytes = link.open();
    let outcome = link.call(ReadFile { path: path.to_owned(), stream: bytes.id() });
    Reading { bytes, outcome }
}

pub async fn read(link: &Link, path: &str, limit: u64) -> Result<Vec<u8>, CallError> {
    open(link, path).whole(link, path, limit).await
}

impl Reading {
    /// A file of more than `limit` bytes fails with the code `EFBIG`.
    pub async fn whole(self, link: &Link, path: &str, limit: u64) -> Result<Vec<u8>, CallError> {
        let mut content = Vec::new();
        self.bytes.take(limit.saturating_add(1)).read_to_end(&mut content).await.map_err(|_| link.reason())?;
        if content.len() as u64 > limit {
            let message = format!("{path} is larger than the limit of {limit} bytes");
            return Err(Failure { message, code: Some("EFBIG".into()) }.into());
        }
        self.outcome.await?;
        Ok(content)
    }
}

/// Creates or replaces a file, as [`WriteFile`] describes.
pub async fn write(link: &Link, path: &str, content: &[u8]) -> Result<(), CallError> {
    let mut stream = link.open();
    let outcome = link.call(WriteFile { path: path.to_owned(), stream: stream.id(), size: content.len() as u64 });
    // The zone counts what arrives, so the outcome also reports a stream that broke off.
    stream.write_all(content).await.ok();
    drop(stream);
    outcome.await
}

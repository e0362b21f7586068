//! Primitive file operations in a zone. Paths are absolute. A failure's code is the system's, such as `ENOENT`.
//!
//! [`crate::files`] is the way to read and write.

use serde::{Deserialize, Serialize};
use ts_rs::TS;

/// Sends a regular file down the stream.
#[derive(Debug, Serialize, TS)]
pub struct ReadFile {
    pub path: String,
    pub stream: u32,
}

/// Replaces a file's content with the stream's, once all of that has arrived. The file keeps its mode and its links;
/// missing folders are created.
#[derive(Debug, Serialize, TS)]
pub struct WriteFile {
    pub path: String,
    pub stream: u32,
    pub size: u64,
}

/// Describes what a path leads to.
#[derive(Debug, Serialize, TS)]
pub struct Stat {
    pub path: String,
}

/// Lists a folder, in no order. A link has the kind of what it leads to.
#[derive(Debug, Serialize, TS)]
pub struct List {
    pub path: String,
}

/// Resolves the links in a path, as far as it exists.
#[derive(Debug, Serialize, TS)]
pub struct RealPath {
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    File,
    Directory,
    /// A device, a FIFO, a socket or a link that leads nowhere.
    Other,
}

#[derive(Clone, Debug, Deserialize, TS)]
pub struct Metadata {
    pub kind: FileKind,
    pub size: u64,
}

#[derive(Clone, Debug, Deserialize, TS)]
pub struct Entry {
    pub name: String,
    pub kind: FileKind,
}

messages! {
    requests {
        "files.read": ReadFile => (),
        "files.write": WriteFile => (),
        "files.stat": Stat => Metadata,
        "files.list": List => Vec<Entry>,
        "files.realpath": RealPath => String,
    }
}

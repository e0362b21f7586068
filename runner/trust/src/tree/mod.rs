//! The content of a set of files at one moment: its digest, its difference from another, and a verified copy.

mod diff;
mod pool;
mod scan;
mod snapshot;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::files::{Beneath, FileError};
pub use diff::{Change, ChangeKind, printable};
pub use scan::hash_into;
pub use snapshot::{Snapshot, Snapshots};

/// The most files, folders and links in a tree.
pub const ENTRY_LIMIT: usize = 50_000;
/// The most bytes in a tree.
pub const BYTE_LIMIT: u64 = 512 << 20;
/// The deepest path in a tree.
pub const DEPTH_LIMIT: usize = 64;

/// Says whether policy hides a path, given from the root. What is hidden is never read into a tree.
pub type Hidden<'a> = &'a (dyn Fn(&Path) -> bool + Sync);

#[derive(Debug, thiserror::Error)]
pub enum TreeError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{} is past the limit of {ENTRY_LIMIT} files and folders. Name a smaller folder", path.display())]
    TooMany { path: PathBuf },
    #[error("{} is past the limit of {} MiB in all. Move large files elsewhere", path.display(), BYTE_LIMIT >> 20)]
    TooLarge { path: PathBuf },
    #[error("{} is past the limit of {DEPTH_LIMIT} nested folders", path.display())]
    TooDeep { path: PathBuf },
    #[error("{} changed while it was being read. Try again", path.display())]
    Unsteady { path: PathBuf },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Node {
    File {
        sha256: String,
        size: u64,
        executable: bool,
    },
    /// A link to another path of the same tree, given from the root.
    Link {
        link: PathBuf,
    },
}

/// Something that was met and left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    pub path: PathBuf,
    pub reason: SkipReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SkipReason {
    #[error("it leads outside, or nowhere")]
    Outside,
    #[error("it is a link to a folder that holds it")]
    Loop,
    #[error("it is not a regular file")]
    Special,
    #[error("policy hides it")]
    Hidden,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree {
    /// By path from the root. No path lies beneath another.
    nodes: BTreeMap<PathBuf, Node>,
    skipped: Vec<Skipped>,
}

impl Tree {
    /// Reads `roots`, files or folders given from the root of `source`, with all that they hold but `.git`.
    ///
    /// A link to something under `roots` stays a link. A link to anything else in `source` is replaced by what it
    /// points to, so that the digest covers it.
    pub fn scan(source: &Beneath, roots: &[PathBuf], hidden: Hidden) -> Result<Self, TreeError> {
        scan::scan(source, roots, hidden)
    }

    /// Reads all of `source`.
    pub fn scan_all(source: &Beneath) -> Result<Self, TreeError> {
        Self::scan(source, &[PathBuf::new()], &|_| false)
    }

    pub fn nodes(&self) -> &BTreeMap<PathBuf, Node> {
        &self.nodes
    }

    pub fn skipped(&self) -> &[Skipped] {
        &self.skipped
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Whether `path` is a node, or a folder that holds one.
    pub fn holds(&self, path: &Path) -> bool {
        self.nodes.range(path.to_owned()..).next().is_some_and(|(first, _)| first.starts_with(path))
    }

    /// A SHA-256 of every path, content, executable bit and link target. Times, owners and empty folders do not count.
    pub fn digest(&self) -> String {
        let mut hash = Sha256::new_with_prefix("picket tree 1");
        let mut field = |bytes: &[u8]| {
            hash.update((bytes.len() as u64).to_be_bytes());
            hash.update(bytes);
        };
        for (path, node) in &self.nodes {
            let (kind, content) = match node {
                Node::File { sha256, executable: false, .. } => ("file", sha256.as_bytes()),
                Node::File { sha256, executable: true, .. } => ("program", sha256.as_bytes()),
                Node::Link { link } => ("link", link.as_os_str().as_encoded_bytes()),
            };
            field(path.as_os_str().as_encoded_bytes());
            field(kind.as_bytes());
            field(content);
        }
        hex::encode(hash.finalize())
    }

    /// The bytes that the digest covers at `path`, read again from `source`. `None` when the tree has no file there.
    pub fn read(&self, source: &Beneath, path: &Path, limit: u64) -> Result<Option<Vec<u8>>, TreeError> {
        let node = match self.nodes.get(path) {
            Some(Node::Link { link }) => self.nodes.get(link),
            node => node,
        };
        let Some(Node::File { sha256, .. }) = node else { return Ok(None) };
        match source.read(path, limit)? {
            Some(bytes) if hex::encode(Sha256::digest(&bytes)) == *sha256 => Ok(Some(bytes)),
            _ => Err(TreeError::Unsteady { path: source.root().join(path) }),
        }
    }
}

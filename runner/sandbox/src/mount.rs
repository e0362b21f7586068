//! What a zone sees of the host's files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use picket_policy::Access;
use picket_trust::files::FileError;
use serde::Serialize;

/// Which file a path led to when the host looked at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
}

impl Identity {
    pub fn of(metadata: &impl MetadataExt) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Source {
    /// A file or folder of the host's. The engine follows links in `path`, and a zone could swap one in, so the zone
    /// starts only if what got mounted has this `identity`.
    Host {
        path: PathBuf,
        access: Access,
        identity: Identity,
        /// See [`Mount::draft`].
        #[serde(skip)]
        is_draft: bool,
    },
    /// An empty, read-only folder that hides a folder.
    EmptyFolder,
    /// An empty, unreadable file that hides a file.
    EmptyFile,
}

/// Mounts may nest, in any order. Of two with one target, the later wins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Mount {
    /// The absolute path in the zone. Inside another mount it must exist already, or the engine would create it there.
    pub target: PathBuf,
    pub source: Source,
}

impl Mount {
    /// Mounts what the caller has opened or looked at, at its own path.
    pub fn checked(path: impl Into<PathBuf>, access: Access, identity: Identity) -> Self {
        let path = path.into();
        Self { target: path.clone(), source: Source::Host { path, access, identity, is_draft: false } }
    }

    /// Mounts whatever `path` leads to now, following links. Only for paths that no zone can change.
    pub fn following(path: &Path, access: Access) -> Result<Self, FileError> {
        let real = fs::canonicalize(path).map_err(FileError::reading(path))?;
        let metadata = fs::metadata(&real).map_err(FileError::reading(path))?;
        Ok(Self::checked(real, access, Identity::of(&metadata)).at(path))
    }

    /// A folder of Picket's own for zones to work in, such as a stage. An engine that is far lets zones write nothing
    /// else, and sends their changes back to nothing else.
    pub fn draft(path: &Path, access: Access) -> Result<Self, FileError> {
        let mut mount = Self::following(path, access)?;
        if let Source::Host { is_draft, .. } = &mut mount.source {
            *is_draft = true;
        }
        Ok(mount)
    }

    pub fn hide_folder(target: impl Into<PathBuf>) -> Self {
        Self { target: target.into(), source: Source::EmptyFolder }
    }

    pub fn hide_file(target: impl Into<PathBuf>) -> Self {
        Self { target: target.into(), source: Source::EmptyFile }
    }

    /// The same source at another path of the zone.
    pub fn at(self, target: impl Into<PathBuf>) -> Self {
        Self { target: target.into(), ..self }
    }
}

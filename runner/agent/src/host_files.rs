//! The host's way to files that may lie in a folder of somebody else's making: the workspace, a fetched package.
//!
//! The user's own links are followed. A link inside a confined folder is followed only while it stays inside, and
//! whatever lies there is opened beneath the folder's handle, so a link that is swapped in meanwhile gains nothing.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions};
use picket_policy::Access;
pub use picket_trust::files::normalize;
use picket_trust::files::{Beneath, FileError, TEXT_LIMIT, decode, follow_links};
use picket_trust::imports::{CODE_LIMIT, Reader};
use picket_trust::paths::Paths;
use picket_trust::view::{Sight, View, ever_writable};

#[derive(Clone, Debug, Default)]
pub struct HostFiles {
    confined: Vec<Beneath>,
    /// The folders that zones can write, or once could. They are confined too, and opened when they are needed.
    exposed: Arc<[PathBuf]>,
    view: Option<View>,
    reads_private: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    File,
    Folder,
}

/// Where a path leads, as a handle and a path beneath it.
pub(crate) struct Located {
    root: Beneath,
    pub relative: PathBuf,
}

impl Located {
    pub fn dir(&self) -> &Dir {
        self.root.dir()
    }

    pub fn create_parent(&self) -> io::Result<()> {
        self.relative.parent().map_or(Ok(()), |parent| self.dir().create_dir_all(parent))
    }
}

impl HostFiles {
    /// Refuses what zones cannot see in the view: what the host reads may reach a zone or a model.
    pub fn for_view(view: &View, paths: &Paths) -> Result<Self, FileError> {
        let mounted = view.extent().writable.0.iter().chain([view.root()]).map(|tree| tree.root().to_owned());
        let exposed = mounted.chain(ever_writable(paths)?).collect();
        Ok(Self { confined: Vec::new(), exposed, view: Some(view.clone()), reads_private: false })
    }

    /// For the user's own code, whose dependencies are the host's even where zones have a copy of their own.
    pub fn reading_private(self) -> Self {
        Self { reads_private: true, ..self }
    }

    /// Treats the content of `folder` as hostile.
    pub fn confining(mut self, folder: Beneath) -> Self {
        self.confined.push(folder);
        self
    }

    /// The folder given to [`Self::confining`] that holds `real`, a path without links.
    pub fn store_of(&self, real: &Path) -> Option<&Beneath> {
        let holders = self.confined.iter().filter(|folder| real.starts_with(folder.root()));
        holders.max_by_key(|folder| folder.root().as_os_str().len())
    }

    /// The innermost folder that holds `real` and that zones can write, or once could.
    pub fn exposed_root(&self, real: &Path) -> Option<&Path> {
        let holders = self.exposed.iter().filter(|root| real.starts_with(root));
        holders.max_by_key(|root| root.as_os_str().len()).map(PathBuf::as_path)
    }

    /// A handle on [`Self::exposed_root`]. A zone may have put a link in that folder's place.
    pub fn open_exposed(&self, root: &Path) -> Result<Beneath, FileError> {
        let opened = Beneath::open(root)?;
        if opened.root() == root {
            Ok(opened)
        } else {
            Err(FileError::Outside { path: root.into(), root: root.into() })
        }
    }

    /// Whether zones have the host's file at `real` anyway.
    pub fn is_mounted(&self, real: &Path) -> bool {
        self.view.as_ref().is_some_and(|view| view.extent().part(real).is_some())
    }

    pub fn confined_root(&self, real: &Path) -> Option<&Path> {
        self.store_of(real).map(Beneath::root).or_else(|| self.exposed_root(real))
    }

    /// Fails for a file that zones cannot see.
    pub fn require_visible(&self, real: &Path) -> Result<(), FileError> {
        let Some(view) = &self.view else { return Ok(()) };
        match view.concealment(real)? {
            Some(found) if found.sight != Sight::Private || !self.reads_private => {
                let verdict = found.verdict(view.relative(real), Access::Read);
                Err(FileError::reading(real)(io::Error::new(io::ErrorKind::PermissionDenied, verdict)))
            }
            _ => Ok(()),
        }
    }

    /// The absolute `path` without links. It need not exist.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf, FileError> {
        let mut bound: Option<&Path> = None;
        let real = follow_links(path, |here| {
            let target = fs::read_link(here).ok()?;
            bound = bound.or_else(|| self.confined_root(here.parent()?));
            Some(target)
        });
        let real = real.ok_or_else(|| FileError::reading(path)(io::Error::other("its links go round in a circle")))?;
        if let Some(root) = bound.filter(|root| !real.starts_with(root)) {
            return Err(FileError::Outside { path: path.to_owned(), root: root.to_owned() });
        }
        self.require_visible(&real)?;
        Ok(real)
    }

    pub(crate) fn locate(&self, path: &Path) -> Result<Located, FileError> {
        let real = self.resolve(path)?;
        let root = match self.store_of(&real) {
            Some(store) => store.clone(),
            None => self.open_exposed(self.exposed_root(&real).unwrap_or(Path::new("/")))?,
        };
        Ok(Located { relative: root.relative(&real)?.to_owned(), root })
    }

    /// `None` when there is no such file.
    pub fn read(&self, path: &Path, limit: u64) -> Result<Option<Vec<u8>>, FileError> {
        let file = self.locate(path)?;
        file.root.read(&file.relative, limit)
    }

    /// A text file's content with `\n` line ends, however it was saved.
    pub fn read_text(&self, path: &Path) -> Result<Option<String>, FileError> {
        Ok(self.read(path, TEXT_LIMIT)?.map(|bytes| unix_lines(&decode(&bytes))))
    }

    /// What is at `path`. `None` for nothing, and for a FIFO or a device.
    pub fn kind(&self, path: &Path) -> Result<Option<FileKind>, FileError> {
        let found = self.locate(path)?;
        Ok(match found.dir().metadata(&found.relative) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return Err(FileError::reading(path)(error));
            }
            Ok(metadata) if metadata.is_dir() => Some(FileKind::Folder),
            Ok(metadata) if metadata.is_file() => Some(FileKind::File),
            _ => None,
        })
    }

    /// The sorted names in a folder. A missing folder has none.
    pub fn list(&self, path: &Path) -> Result<Vec<OsString>, FileError> {
        let folder = self.locate(path)?;
        let names = folder.dir().read_dir(&folder.relative).and_then(|entries| {
            entries.map(|entry| entry.map(|entry| entry.file_name())).collect::<io::Result<Vec<_>>>()
        });
        match names {
            Ok(mut names) => {
                names.sort();
                Ok(names)
            }
            Err(error) if picket_trust::files::is_absent(&error) => Ok(Vec::new()),
            Err(error) => Err(FileError::reading(path)(error)),
        }
    }

    /// Replaces a file whole or not at all, and keeps its mode.
    pub fn write(&self, path: &Path, bytes: &[u8]) -> Result<(), FileError> {
        let file = self.locate(path)?;
        let draft = file.relative.with_added_extension(format!("{:08x}.tmp", fastrand::u32(..)));
        let replace = || {
            file.create_parent()?;
            let mut out = file.dir().open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
            if let Ok(old) = file.dir().metadata(&file.relative) {
                out.set_permissions(old.permissions())?;
            }
            out.write_all(bytes)?;
            out.sync_all()?;
            file.dir().rename(&draft, file.dir(), &file.relative)
        };
        replace().map_err(|cause| {
            let _ = file.dir().remove_file(&draft);
            FileError::writing(path)(cause)
        })
    }
}

impl Reader for HostFiles {
    fn is_file(&self, path: &Path) -> bool {
        matches!(self.kind(path), Ok(Some(FileKind::File)))
    }

    fn content(&self, path: &Path) -> Option<Vec<u8>> {
        self.read(path, CODE_LIMIT).ok()?
    }

    fn real(&self, path: &Path) -> Option<PathBuf> {
        self.resolve(path).ok()
    }
}

pub(crate) fn unix_lines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

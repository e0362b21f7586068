//! A session's file: held by one process at a time, and never left with half a line.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use cap_std::fs::{MetadataExt as _, OpenOptions, OpenOptionsExt};
use picket_trust::files::FileError;

use super::SessionError;
use super::parse::Mend;
use crate::host_files::{FileKind, HostFiles};

/// The largest session file that is opened.
pub const SESSION_LIMIT: u64 = 2 << 30;

#[derive(Debug)]
pub(super) struct Journal {
    path: PathBuf,
    file: File,
}

impl Drop for Journal {
    /// Closing is not enough: a child process that is just being started shares the lock until it has.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

impl Journal {
    /// Starts a file with `text`. If that fails, there is no file.
    pub fn create(files: &HostFiles, path: &Path, text: &[u8]) -> Result<Self, SessionError> {
        let place = files.locate(path)?;
        place.create_parent().map_err(unsaved(path))?;
        let file = place.dir().open_with(&place.relative, OpenOptions::new().append(true).create_new(true).mode(0o600));
        let mut journal = Self::lock(file.map_err(unsaved(path))?.into_std(), path)?;
        journal.append(text).inspect_err(|_| drop(place.dir().remove_file(&place.relative)))?;
        Ok(journal)
    }

    /// `None` when there is no such file.
    pub fn open(files: &HostFiles, path: &Path) -> Result<Option<Self>, SessionError> {
        let place = files.locate(path)?;
        match files.kind(path)? {
            Some(FileKind::File) => {}
            None if !place.dir().exists(&place.relative) => return Ok(None),
            _ => return Err(FileError::NotRegular { path: path.to_owned() }.into()),
        }
        let file = place.dir().open_with(&place.relative, OpenOptions::new().read(true).append(true));
        let journal = Self::lock(file.map_err(unsaved(path))?.into_std(), path)?;
        // The process that held the lock may have replaced the file, and then holds the new one.
        let named = place.dir().metadata(&place.relative).map_err(FileError::reading(path))?;
        let held = journal.file.metadata().map_err(FileError::reading(path))?;
        if named.ino() != held.ino() || !held.is_file() {
            return Err(SessionError::InUse { path: path.to_owned() });
        }
        Ok(Some(journal))
    }

    fn lock(file: File, path: &Path) -> Result<Self, SessionError> {
        match file.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), file }),
            Err(TryLockError::WouldBlock) => Err(SessionError::InUse { path: path.to_owned() }),
            Err(TryLockError::Error(cause)) => Err(unsaved(path)(cause)),
        }
    }

    pub fn read(&mut self) -> Result<Vec<u8>, FileError> {
        if self.file.metadata().map_err(FileError::reading(&self.path))?.len() > SESSION_LIMIT {
            return Err(FileError::TooLarge { path: self.path.clone(), limit: SESSION_LIMIT });
        }
        let mut bytes = Vec::new();
        self.file.read_to_end(&mut bytes).map_err(FileError::reading(&self.path))?;
        Ok(bytes)
    }

    pub fn mend(mut self, files: &HostFiles, mend: Mend) -> Result<Self, SessionError> {
        match mend {
            Mend::Nothing => {}
            Mend::EndLine => self.append(b"\n")?,
            Mend::CutTo(length) => self.file.set_len(length as u64).map_err(unsaved(&self.path))?,
            Mend::Rewrite(text) => {
                files.write(&self.path, &text)?;
                return Self::open(files, &self.path)?.ok_or(SessionError::InUse { path: self.path.clone() });
            }
        }
        Ok(self)
    }

    /// Appends whole lines. What a full disk took of them is removed again.
    pub fn append(&mut self, lines: &[u8]) -> Result<(), SessionError> {
        let before = self.file.metadata().map_err(unsaved(&self.path))?.len();
        self.file.write_all(lines).inspect_err(|_| drop(self.file.set_len(before))).map_err(unsaved(&self.path))
    }
}

fn unsaved(path: &Path) -> impl FnOnce(io::Error) -> SessionError {
    move |cause| SessionError::Unsaved { path: path.to_owned(), cause }
}

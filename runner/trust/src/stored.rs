//! A small versioned JSON file of Picket's own, which several `pi` processes read and change at once.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files::{self, FileError};

const VERSION: u32 = 1;
const SIZE_LIMIT: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StoredError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{} is damaged: {cause}. Repair it, or delete it to start over", path.display())]
    Damaged { path: PathBuf, cause: serde_json::Error },
    #[error("{} has format version {version}, which this release does not know. Update Picket", path.display())]
    UnknownVersion { path: PathBuf, version: u32 },
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Deserialize)]
struct Anything {}

/// `None` when there is no such file.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, StoredError> {
    let Some(bytes) = files::read(path, SIZE_LIMIT)? else { return Ok(None) };
    let text = files::decode(&bytes);
    let damaged = |cause| StoredError::Damaged { path: path.to_owned(), cause };
    let Versioned::<Anything> { version, .. } = serde_json::from_str(&text).map_err(damaged)?;
    if version != VERSION {
        return Err(StoredError::UnknownVersion { path: path.to_owned(), version });
    }
    Ok(Some(serde_json::from_str::<Versioned<T>>(&text).map_err(damaged)?.content))
}

/// Replaces the file, whole or not at all. Whoever read it first holds [`lock`].
pub fn save<T: Serialize>(path: &Path, content: &T) -> Result<(), FileError> {
    files::write_atomic(path, &to_bytes(content).map_err(FileError::writing(path))?)
}

/// What [`save`] writes.
pub fn to_bytes<T: Serialize>(content: &T) -> std::io::Result<Vec<u8>> {
    Ok((serde_json::to_string_pretty(&Versioned { version: VERSION, content })? + "\n").into_bytes())
}

/// Keeps other writers of `path` waiting until the result is dropped.
pub fn lock(path: &Path) -> Result<File, FileError> {
    let (file, path) = lock_file(path)?;
    file.lock().map_err(FileError::writing(&path))?;
    Ok(file)
}

/// [`lock`], or `None` when somebody else has it.
pub fn try_lock(path: &Path) -> Result<Option<File>, FileError> {
    let (file, path) = lock_file(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(FileError::Write { path, cause }),
    }
}

fn lock_file(path: &Path) -> Result<(File, PathBuf), FileError> {
    path.parent().map(files::create_private_dir).transpose()?;
    let path = path.with_extension("lock");
    let file = File::options().create(true).append(true).mode(0o600).open(&path).map_err(FileError::writing(&path))?;
    Ok((file, path))
}

/// Reads, changes and writes the file as one step. Nothing is written when `change` fails or the file is damaged.
pub fn update<T, R, E>(path: &Path, change: impl FnOnce(&mut T) -> Result<R, E>) -> Result<R, E>
where
    T: Default + Serialize + DeserializeOwned,
    E: From<StoredError>,
{
    let _lock = lock(path).map_err(StoredError::from)?;
    let mut content = load(path)?.unwrap_or_default();
    let result = change(&mut content)?;
    save(path, &content).map_err(StoredError::from)?;
    Ok(result)
}

//! Pi's `auth.json`.

use std::fs;
use std::path::PathBuf;

use picket_models::Extra;
use picket_trust::files::{self, FileError};
use picket_trust::paths::Paths;

use super::LoadError;

pub(super) struct AuthFile {
    path: PathBuf,
    entries: Extra,
}

impl AuthFile {
    pub fn read(paths: &Paths) -> Result<Self, LoadError> {
        let path = paths.agent.join("auth.json");
        let text = files::read_text(&path)?.filter(|text| !text.trim().is_empty());
        match text.as_deref().map(serde_json::from_str).transpose() {
            Ok(entries) => Ok(Self { path, entries: entries.unwrap_or_default() }),
            Err(error) => Err(LoadError::Invalid { path, cause: error.into() }),
        }
    }

    pub fn providers(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// Unresolved.
    pub fn key(&self, provider: &str) -> Option<&str> {
        let entry = self.entries.get(provider).filter(|entry| entry["type"] == "api_key")?;
        entry["key"].as_str().filter(|key| !key.is_empty())
    }

    /// Such a login is Pi's own. Refreshing its tokens would log Pi out, so Picket leaves it alone.
    pub fn has_subscription(&self, provider: &str) -> bool {
        self.entries.get(provider).is_some_and(|entry| entry["type"] == "oauth")
    }

    /// Takes a provider's key out of the file, under the lock that Pi uses, if it is still `key`.
    pub fn remove(paths: &Paths, provider: &str, key: &str) -> Result<(), LoadError> {
        let lock = paths.agent.join("auth.json.lock");
        fs::create_dir(&lock).map_err(FileError::writing(&lock))?;
        let rewritten = Self::read(paths).and_then(|mut file| {
            if file.key(provider) == Some(key) {
                file.entries.shift_remove(provider);
                let text = format!("{:#}\n", serde_json::Value::Object(file.entries));
                files::write_atomic(&file.path, text.as_bytes())?;
            }
            Ok(())
        });
        fs::remove_dir(&lock).map_err(FileError::writing(&lock))?;
        rewritten
    }
}

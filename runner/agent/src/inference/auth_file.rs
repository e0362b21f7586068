//! Pi's `auth.json`.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use picket_models::{Extra, Variables};
use picket_trust::files::{self, FileError};
use picket_trust::paths::Paths;
use regex::{Captures, Regex};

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
        let entry = self.entries.get(provider)?;
        let key = match entry["type"].as_str()? {
            "api_key" => &entry["key"],
            // What a login to OpenRouter leaves is a plain key, which never expires.
            "oauth" if provider == "openrouter" => &entry["access"],
            _ => return None,
        };
        key.as_str().filter(|key| !key.is_empty())
    }

    /// Whether the provider's entry has no key, which is how Pi notes that a cloud's own credentials are to be used.
    pub fn chooses_cloud(&self, provider: &str) -> bool {
        self.entries.get(provider).is_some_and(|entry| entry["type"] == "api_key") && self.key(provider).is_none()
    }

    pub fn variables(&self, provider: &str) -> Variables {
        let own = self.entries.get(provider).and_then(|entry| entry["env"].as_object()).into_iter().flatten();
        Variables::new(own.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))))
    }

    /// `text`, in Pi's value syntax, with the variables that the provider's `env` sets filled in.
    pub fn filled(&self, provider: &str, text: &str) -> String {
        static VARIABLE: LazyLock<Result<Regex, regex::Error>> =
            LazyLock::new(|| Regex::new(r"\$(?:\$|\{(\w+)\}|(\w+))"));
        let own = self.entries.get(provider).and_then(|entry| entry.get("env")).filter(|_| !text.starts_with('!'));
        let Some((own, Ok(variable))) = own.map(|own| (own, &*VARIABLE)) else { return text.to_owned() };
        let fill = |found: &Captures| {
            let value = found.get(1).or(found.get(2)).and_then(|name| own[name.as_str()].as_str());
            value.map_or_else(|| found[0].to_owned(), |value| value.replace('$', "$$").replace('!', "$!"))
        };
        variable.replace_all(text, fill).into_owned()
    }

    /// Such a login is Pi's own. Refreshing its tokens would log Pi out, so Picket leaves it alone.
    pub fn has_subscription(&self, provider: &str) -> bool {
        self.entries.get(provider).is_some_and(|entry| entry["type"] == "oauth") && self.key(provider).is_none()
    }

    /// Takes a provider's key out of the file, if it is still `key`.
    pub fn remove(paths: &Paths, provider: &str, key: &str) -> Result<(), LoadError> {
        Self::edit(paths, |file| {
            let is_there = file.key(provider) == Some(key);
            if is_there {
                match file.entries.get_mut(provider).and_then(|entry| entry.as_object_mut()) {
                    Some(entry) if entry.contains_key("env") && entry.contains_key("key") => entry.shift_remove("key"),
                    _ => file.entries.shift_remove(provider),
                };
            }
            is_there
        })
    }

    /// Makes one variable the provider's whole entry, so that no key that was meant for another value stays beside it.
    pub fn replace(paths: &Paths, provider: &str, name: &str, value: &str) -> Result<(), LoadError> {
        Self::edit(paths, |file| {
            let is_new = file.variables(provider).own(name) != Some(value);
            if is_new {
                file.entries.insert(provider.to_owned(), serde_json::json!({"type": "api_key", "env": {name: value}}));
            }
            is_new
        })
    }

    /// Rewrites the file under the lock that Pi uses, if `change` says that it has changed something.
    fn edit(paths: &Paths, change: impl FnOnce(&mut Self) -> bool) -> Result<(), LoadError> {
        let lock = paths.agent.join("auth.json.lock");
        files::create_private_dir(&paths.agent)?;
        fs::create_dir(&lock).map_err(FileError::writing(&lock))?;
        let rewritten = Self::read(paths).and_then(|mut file| {
            if change(&mut file) {
                let text = format!("{:#}\n", serde_json::Value::Object(file.entries));
                files::write_atomic(&file.path, text.as_bytes())?;
            }
            Ok(())
        });
        fs::remove_dir(&lock).map_err(FileError::writing(&lock))?;
        rewritten
    }
}

//! A profile's `packages.lock.json`: the exact content of each package that it names, and of all that those need.

use std::collections::BTreeMap;
use std::path::Path;

use picket_trust::profile::PACKAGE_LOCK;
use picket_trust::stored::{self, StoredError};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct PackageLock {
    /// By the source, as the settings write it.
    pub packages: BTreeMap<String, Locked>,
}

/// The default fixes nothing, and nothing can be installed from it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Locked {
    /// Of a git package.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// npm's `package-lock.json`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub npm: Option<Value>,
}

impl PackageLock {
    /// `None` for a profile that has none.
    pub fn read(profile: &Path) -> Result<Option<Self>, StoredError> {
        stored::load(&profile.join(PACKAGE_LOCK))
    }
}

impl Locked {
    /// The first dependency that neither a hash nor a commit fixes.
    pub fn unfixed(&self) -> Option<&str> {
        let Some(packages) = self.npm.as_ref()?["packages"].as_object() else { return Some("the lock itself") };
        let is_fixed = |entry: &Value| {
            let source = entry["resolved"].as_str().filter(|source| source.starts_with("git"));
            entry["integrity"].is_string()
                || source.and_then(|source| source.rsplit_once('#')).is_some_and(|(_, commit)| is_commit(commit))
                || ["link", "inBundle", "dev"].iter().any(|flag| entry[flag] == true)
        };
        let fetched = packages.iter().filter(|(path, _)| path.contains("node_modules/"));
        fetched.filter(|(_, entry)| !is_fixed(entry)).find_map(|(path, _)| path.rsplit("node_modules/").next())
    }
}

pub fn is_commit(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

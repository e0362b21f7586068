//! The names that every other crate shares: zones and trust levels.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One container with one set of grants. Extension zones are ordered as their gates run: the least trusted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Zone {
    /// Bash, `!` commands and file operations.
    Tools,
    /// The project's own extensions.
    Project,
    /// Global and `-e` extensions.
    User,
    /// The team profile's extensions.
    Team,
}

impl Zone {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Project => "project",
            Self::User => "user",
            Self::Team => "team",
        }
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How far a project is trusted. Ordered, so a cap is `min()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// The project's resources are not loaded.
    Denied,
    /// Loaded, with a read-only workspace, no network and a part of the extension API.
    Restricted,
    /// Loaded, with the whole extension API and the policy's grants.
    Trusted,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Denied => "denied",
            Self::Restricted => "restricted",
            Self::Trusted => "trusted",
        })
    }
}

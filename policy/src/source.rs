//! Where a value of the merged policy was written.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

/// The layers, highest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    System,
    Team,
    User,
    Project,
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::System => "system",
            Self::Team => "team",
            Self::User => "user",
            Self::Project => "project",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Source {
    Default,
    CommandLine,
    /// A grant that the user made for the session.
    Session,
    File {
        layer: Layer,
        path: PathBuf,
        line: usize,
    },
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("built-in default"),
            Self::CommandLine => f.write_str("command line"),
            Self::Session => f.write_str("this session"),
            Self::File { layer, path, line } => write!(f, "{layer} policy, {}:{line}", path.display()),
        }
    }
}

/// A value and where it was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Sourced<T> {
    pub value: T,
    pub source: Source,
}

impl<T> Sourced<T> {
    pub fn built_in(value: T) -> Self {
        Self { value, source: Source::Default }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Sourced<U> {
        Sourced { value: change(self.value), source: self.source }
    }
}

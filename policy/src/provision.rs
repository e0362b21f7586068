//! The values that say what a sandbox is provided with: its kind of workspace, its tools and its published ports.

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};

use crate::value::written_as_text;
use crate::{Access, ExtraMount, Invalid};

written_as_text!(SystemPackage, Toolchain);

/// What zones get of the workspace.
// Ordered, so the tightest is `min()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WorkspaceMode {
    Read,
    Stage,
    Write,
}

impl fmt::Display for WorkspaceMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Read => "read",
            Self::Stage => "stage",
            Self::Write => "write",
        })
    }
}

/// A package for apt, with an optional `=version`. It is safe as a word of a shell command.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SystemPackage(String);

impl FromStr for SystemPackage {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // To apt, a minus at the end means "remove".
        let is_name = text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && !text.ends_with('-')
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.:=~".contains(&byte));
        is_name
            .then(|| Self(text.to_owned()))
            .ok_or_else(|| Invalid::new(text, "is not a package's name, like \"libpq-dev\""))
    }
}

impl fmt::Display for SystemPackage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A host folder that zones get read-only, with its `bin` on their `PATH`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Toolchain(pub PathBuf);

impl FromStr for Toolchain {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.parse()? {
            ExtraMount { path, access: Access::Read } if !text.contains(':') => Ok(Self(path)),
            _ => Err(Invalid::new(text, "has a colon, which a PATH cannot hold. Give a folder alone")),
        }
    }
}

impl fmt::Display for Toolchain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

/// A port of the host's loopback, and the port of the tools zone that it leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Published {
    pub host: u16,
    pub zone: u16,
}

impl FromStr for Published {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let port = |number: &str| {
            let invalid = |_| Invalid::new(text, "is not PORT or PORT:ZONE_PORT, each from 1 to 65535");
            number.parse().map(NonZeroU16::get).map_err(invalid)
        };
        let (host, zone) = text.split_once(':').unwrap_or((text, text));
        Ok(Self { host: port(host)?, zone: port(zone)? })
    }
}

impl fmt::Display for Published {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host == self.zone { self.host.fmt(f) } else { write!(f, "{}:{}", self.host, self.zone) }
    }
}

impl<'de> Deserialize<'de> for Published {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse().map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Published {
    fn schema_name() -> Cow<'static, str> {
        "Published".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["integer", "string"] })
    }
}

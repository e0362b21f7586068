//! The small values of a policy file. Each is checked as it is read, so an error points at its line.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostPattern, Tier, ZoneName};

/// Text that is not the value that it stands for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} {problem}")]
pub struct Invalid {
    pub text: String,
    pub problem: &'static str,
}

impl Invalid {
    pub(crate) fn new(text: &str, problem: &'static str) -> Self {
        Self { text: text.to_owned(), problem }
    }
}

/// Reads types from a TOML string through their `FromStr`, and describes them as strings in the schema.
macro_rules! written_as_text {
    ($($name:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::value::TextVisitor(std::marker::PhantomData))
            }
        }

        impl schemars::JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }
    )+};
}
pub(crate) use written_as_text;

/// Parses inside the visitor, where the TOML reader still knows the string's position.
pub(crate) struct TextVisitor<T>(pub std::marker::PhantomData<T>);

impl<T: FromStr<Err = Invalid>> serde::de::Visitor<'_> for TextVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string in quotes")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

written_as_text!(Memory, ExtraMount, Variable, SecretSource);

/// A table that a layer can lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Table {
    Sandbox,
    Network,
    Secrets,
    Trust,
    Models,
    Tools,
    Extensions,
    Zones,
    Budget,
    Audit,
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sandbox => "sandbox",
            Self::Network => "network",
            Self::Secrets => "secrets",
            Self::Trust => "trust",
            Self::Models => "models",
            Self::Tools => "tools",
            Self::Extensions => "extensions",
            Self::Zones => "zones",
            Self::Budget => "budget",
            Self::Audit => "audit",
        })
    }
}

/// What a zone may do with a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Read => "read",
            Self::Write => "write",
        })
    }
}

/// What happens to a host that no rule names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unlisted {
    Deny,
    Ask,
}

impl fmt::Display for Unlisted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Deny => "deny",
            Self::Ask => "ask",
        })
    }
}

/// A zone's memory limit, in bytes. Never zero, which an engine takes for no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Memory(pub u64);

impl FromStr for Memory {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.parse() {
            Ok(ByteSize(bytes)) if (64 << 20..=1 << 50).contains(&bytes) => Ok(Self(bytes)),
            _ => Err(Invalid::new(text, "is not a size from 64MiB to 1PiB. Write it like \"4GiB\"")),
        }
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ByteSize(self.0).display().iec().fmt(f)
    }
}

/// How many cores a zone may keep busy. Never zero, which an engine takes for no limit.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(inline)]
pub struct Cpus(pub f64);

impl TryFrom<f64> for Cpus {
    type Error = Invalid;

    fn try_from(cores: f64) -> Result<Self, Invalid> {
        if (0.01..=4096.0).contains(&cores) {
            Ok(Self(cores))
        } else {
            Err(Invalid::new(&cores.to_string(), "is not a number of cores from 0.01 to 4096"))
        }
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A host path that zones see beside the workspace. In a [`Policy`](crate::Policy), `~` is already expanded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtraMount {
    pub path: PathBuf,
    pub access: Access,
}

impl ExtraMount {
    /// Reads `PATH`, `PATH:ro` or `PATH:rw`, whatever the path is.
    pub fn split(text: &str) -> Self {
        match text.strip_suffix(":rw") {
            Some(path) => Self { path: path.into(), access: Access::Write },
            None => Self { path: text.strip_suffix(":ro").unwrap_or(text).into(), access: Access::Read },
        }
    }
}

impl FromStr for ExtraMount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mount = Self::split(text);
        if mount.path.is_absolute() || mount.path.starts_with("~") {
            Ok(mount)
        } else {
            Err(Invalid::new(text, "is a relative path. Start it with / or ~/"))
        }
    }
}

impl fmt::Display for ExtraMount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.path.display(), if self.access == Access::Write { ":rw" } else { "" })
    }
}

/// The name of an environment variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variable(String);

impl Variable {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Variable {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let starts_well = text.starts_with(|first: char| !first.is_ascii_digit());
        if starts_well && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            Ok(Self(text.to_owned()))
        } else {
            Err(Invalid::new(text, "is not a variable's name. Use letters, digits and _, like GITHUB_TOKEN"))
        }
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Where the host finds a secret's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretSource {
    Keyring,
    Variable(Variable),
    Command(String),
}

impl FromStr for SecretSource {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let braced = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        if text == "keyring" {
            Ok(Self::Keyring)
        } else if let Some(name) = braced.or(text.strip_prefix('$')) {
            name.parse().map(Self::Variable)
        } else if let Some(command) = text.strip_prefix('!').filter(|command| !command.trim().is_empty()) {
            Ok(Self::Command(command.to_owned()))
        } else {
            // The text may be the secret itself, so the error does not repeat it.
            Err(Invalid::new("from", "must be \"keyring\", \"$VARIABLE\" or \"!command\", never the value itself"))
        }
    }
}

impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keyring => f.write_str("keyring"),
            Self::Variable(name) => write!(f, "${name}"),
            Self::Command(command) => write!(f, "!{command}"),
        }
    }
}

/// A secret that zones use through a placeholder, in the variable of the same name.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Secret {
    /// "keyring", "$VARIABLE" or "!command".
    pub from: SecretSource,
    /// The only hosts that get the value. They need a `network.allow` entry too.
    #[serde(deserialize_with = "HostPattern::grants")]
    pub hosts: Vec<HostPattern>,
    /// The zones that get the placeholder: "tools", "project", "user", "team", or the name of a zone.
    #[serde(default = "Secret::default_zones")]
    pub zones: Vec<ZoneName>,
    /// The one header in which the placeholder is swapped.
    #[serde(default = "Secret::default_header", deserialize_with = "Secret::header")]
    pub header: String,
}

impl Secret {
    fn default_zones() -> Vec<ZoneName> {
        vec![Tier::Tools.into()]
    }

    fn default_header() -> String {
        "Authorization".to_owned()
    }

    fn header<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
        let name = String::deserialize(deserializer)?;
        if !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            Ok(name)
        } else {
            Err(serde::de::Error::custom(Invalid::new(&name, "is not a header's name. Write it like \"X-Api-Key\"")))
        }
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, hosts, zones, header } = self;
        write!(f, "from {from}, in {header} to [{}], for zones [{}]", joined(hosts), joined(zones))
    }
}

/// The system layer's demand that a team profile be in force.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequiredProfile {
    /// Without a verified profile, nothing runs.
    pub required: bool,
    /// OpenSSH public keys. When any is given, the profile must be signed by one of them.
    #[serde(default)]
    pub signers: Vec<String>,
}

pub(crate) fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

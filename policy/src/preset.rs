//! The files that `pi policy init` starts from.

use std::str::FromStr;

use crate::Invalid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preset {
    /// For one person at a terminal: asks about each new host.
    Default,
    /// For strangers' code: asks about each change, and trusts no project fully.
    Strict,
    /// For a job with nobody to ask.
    Ci,
}

impl Preset {
    pub fn text(self) -> &'static str {
        match self {
            Self::Default => include_str!("../presets/default.toml"),
            Self::Strict => include_str!("../presets/strict.toml"),
            Self::Ci => include_str!("../presets/ci.toml"),
        }
    }
}

impl FromStr for Preset {
    type Err = Invalid;

    fn from_str(name: &str) -> Result<Self, Invalid> {
        match name {
            "default" => Ok(Self::Default),
            "strict" => Ok(Self::Strict),
            "ci" => Ok(Self::Ci),
            _ => Err(Invalid::new(name, "is not a preset. Use default, strict or ci")),
        }
    }
}

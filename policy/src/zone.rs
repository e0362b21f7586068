//! The names that every other crate shares: zones and trust levels.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Whose code a zone runs. Ordered as gates run: the least trusted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    /// Bash, `!` commands and file operations.
    Tools,
    /// The project's own extensions.
    Project,
    /// Global and `-e` extensions.
    User,
    /// The team profile's extensions.
    Team,
}

impl Tier {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Project, Self::User, Self::Team];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Project => "project",
            Self::User => "user",
            Self::Team => "team",
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Which container is meant. It says nothing of the zone's rights. Stored and sent, it is its tier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ZoneId {
    pub tier: Tier,
    pub name: &'static str,
    /// The packages and extensions of a named zone, for the user to read. Empty for a tier's main zone.
    pub holds: &'static str,
}

impl ZoneId {
    pub const TOOLS: Self = Self::of(Tier::Tools);
    pub const PROJECT: Self = Self::of(Tier::Project);
    pub const USER: Self = Self::of(Tier::User);
    pub const TEAM: Self = Self::of(Tier::Team);

    /// The tier's main zone.
    pub const fn of(tier: Tier) -> Self {
        Self { tier, name: tier.name(), holds: "" }
    }

    /// A further zone of the tier.
    pub fn named(tier: Tier, name: &str, holds: &str) -> Self {
        Self { tier, name: kept(name), holds: kept(holds) }
    }

    /// The stand-in that runs only this zone's gates, for the project with this number.
    #[must_use]
    pub fn for_gates(self, number: usize) -> Self {
        let name = if self.is_main() { format!("gates-{number}") } else { format!("gates-{number}.{}", self.name) };
        Self { name: kept(&name), ..self }
    }

    /// The name by which policy knows it.
    pub fn table(self) -> &'static str {
        match self.name.strip_prefix("gates-") {
            Some(rest) => rest.split_once('.').map_or(self.tier.name(), |(_, table)| table),
            None => self.name,
        }
    }

    pub fn is_main(self) -> bool {
        self.table() == self.tier.name()
    }

    /// Names its home. No two tiers share one.
    pub fn key(self) -> String {
        if self.is_main() { self.table().to_owned() } else { format!("{}-{}", self.tier, self.table()) }
    }

    /// `user zone`, or `web zone (npm:pi-web-access)`.
    pub fn title(self) -> String {
        if self.holds.is_empty() { format!("{self} zone") } else { format!("{self} zone ({})", self.holds) }
    }
}

/// Each text is kept once, for as long as the process lives.
fn kept(text: &str) -> &'static str {
    static KEPT: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    let text = kept.get(text).copied().unwrap_or_else(|| text.to_owned().leak());
    kept.insert(text);
    text
}

impl fmt::Display for ZoneId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl Serialize for ZoneId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.tier.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ZoneId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Tier::deserialize(deserializer).map(Self::of)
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

//! `[zones.NAME]`: which code gets a container of its own, and the policy that holds there.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::decide::spellings;
use crate::value::written_as_text;
use crate::{Invalid, Layer, NamePattern, NetworkRule, Policy, Secret, Sourced, Table, Tier, Unlisted, ZoneId};

/// Starts the name of each zone that a project's own files make, so that none gets what is meant for another.
pub const OF_PROJECT: &str = "project.";

written_as_text!(ZoneName);

/// A tier's name, or that of a zone which policy makes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ZoneName(pub(crate) String);

impl ZoneName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether Picket has a zone of this name by itself.
    pub fn is_reserved(&self) -> bool {
        Tier::ALL.iter().any(|tier| tier.name() == self.0) || self.0.starts_with("gates-")
    }

    /// The nearest name to `text` that a new zone can have.
    pub fn like(text: &str) -> Self {
        let words = text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let name = Self(words.collect::<Vec<_>>().join("-").to_lowercase().chars().take(56).collect());
        if name.0.is_empty() || name.is_reserved() { Self(format!("own-{name}")) } else { name }
    }
}

impl From<Tier> for ZoneName {
    fn from(tier: Tier) -> Self {
        Self(tier.name().to_owned())
    }
}

impl FromStr for ZoneName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = text.strip_prefix(OF_PROJECT).unwrap_or(text);
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-' || byte == b'_';
        if (1..=64).contains(&name.len()) && name.bytes().all(is_plain) && !name.starts_with('-') {
            Ok(Self(text.to_owned()))
        } else {
            Err(Invalid::new(text, "is not a zone's name. Use up to 64 lower-case letters, digits, - and _"))
        }
    }
}

impl fmt::Display for ZoneName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// What a zone sees of the workspace. Ordered, the tightest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ZoneView {
    None,
    Read,
    /// As much as its tier does.
    Write,
}

impl fmt::Display for ZoneView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Read => "read",
            Self::Write => "write",
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct ZoneRules {
    pub allow: Vec<Sourced<NetworkRule>>,
    pub limits: ZoneLimits,
    /// As the system and team layers left them. They hold for the team's code, which nobody else may starve.
    pub(crate) team_limits: ZoneLimits,
    /// The highest layer that has this table.
    pub(crate) owner: Option<Layer>,
}

#[derive(Clone, Debug)]
pub struct ZoneLimits {
    pub workspace: Sourced<ZoneView>,
    pub inherit: Sourced<bool>,
}

impl Default for ZoneLimits {
    fn default() -> Self {
        Self { workspace: Sourced::built_in(ZoneView::Write), inherit: Sourced::built_in(true) }
    }
}

/// One entry of a zone's `extensions`.
#[derive(Clone, Debug)]
pub struct Member {
    pub zone: ZoneName,
    pub pattern: Sourced<NamePattern>,
    /// Whose code it can move.
    pub(crate) tiers: Vec<Tier>,
}

impl Policy {
    /// The zone of the tier's code that goes by these names. The highest layer's word counts.
    pub fn zone_of(&self, tier: Tier, names: &[String]) -> Option<&ZoneName> {
        let is_named = |member: &&Member| {
            names.iter().flat_map(|name| spellings(name)).any(|name| member.pattern.value.matches(name))
        };
        self.members.iter().filter(|member| member.tiers.contains(&tier)).find(is_named).map(|member| &member.zone)
    }

    pub fn limits_of(&self, zone: ZoneId) -> ZoneLimits {
        let limits =
            |rules: &ZoneRules| if zone.tier == Tier::Team { &rules.team_limits } else { &rules.limits }.clone();
        self.rules_of(zone).map(limits).unwrap_or_default()
    }

    /// The rule by which the zone has less than the tools do. It then cannot use them, or it would have all of that.
    pub fn sets_apart(&self, zone: ZoneId) -> Option<Sourced<String>> {
        let ZoneLimits { workspace, inherit } = self.limits_of(zone);
        match (workspace.value, inherit.value) {
            (ZoneView::Write, true) => None,
            (ZoneView::Write, false) => Some(inherit.map(|it| format!("zones.{}.inherit = {it}", zone.table()))),
            _ => Some(workspace.map(|it| format!("zones.{}.workspace = {it}", zone.table()))),
        }
    }

    /// The policy inside `zone`: only its hosts, and only its secrets.
    #[must_use]
    pub fn inside(&self, zone: ZoneId) -> Self {
        let (mut policy, inherits) = (self.clone(), self.limits_of(zone).inherit.value);
        let gets = |secret: &Secret| {
            secret.zones.iter().any(|name| name.0 == zone.table() || (inherits && name.0 == zone.tier.name()))
        };
        policy.secrets.retain(|_, secret| gets(&secret.value));
        if !inherits {
            policy.network.allow.clear();
            policy.network.forward.clear();
            policy.sandbox.env.clear();
            if let Some(lock) = self.locks.get(&Table::Zones) {
                policy.network.unlisted = Sourced { value: Unlisted::Deny, source: lock.clone() };
            }
        }
        policy.network.allow.extend(self.rules_of(zone).into_iter().flat_map(|rules| rules.allow.clone()));
        Self { own_zone: (!zone.is_main()).then_some(zone), ..policy }
    }

    fn rules_of(&self, zone: ZoneId) -> Option<&ZoneRules> {
        self.zones.iter().find(|(name, _)| name.0 == zone.table()).map(|(_, rules)| rules)
    }
}

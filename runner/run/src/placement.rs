//! Which zone each extension and each MCP server runs in.

use std::collections::BTreeMap;
use std::path::PathBuf;

use picket_agent::resources::{ExtensionFile, ReadOnly, ServerList};
use picket_policy::{OF_PROJECT, Policy, Tier, ZoneId, ZoneName};

/// How many packages a zone's title names.
const MOST_NAMED: usize = 3;

/// What one zone holds.
#[derive(Default)]
pub(crate) struct Holding {
    pub files: Vec<ExtensionFile>,
    /// By name.
    pub servers: Vec<String>,
    pub mounts: Vec<ReadOnly>,
}

/// The zone of an MCP server that policy puts in no other.
pub fn server_zone(policy: &Policy, tier: Tier, server: &str) -> String {
    let prefix = if tier == Tier::Project { OF_PROJECT } else { "" };
    let own = || format!("{prefix}mcp-{}", ZoneName::like(server));
    policy.zone_of(tier, &[format!("mcp:{server}")]).map_or_else(own, ToString::to_string)
}

/// The tier's zones. Its main one is among them, also when it is empty.
pub(crate) fn spread(
    policy: &Policy,
    tier: Tier,
    files: &[ExtensionFile],
    servers: Option<&ServerList>,
) -> Vec<(ZoneId, Holding)> {
    let mut zones = BTreeMap::from([(None, Holding::default())]);
    for file in files {
        let zone = zones.entry(policy.zone_of(tier, &file.names).map(ToString::to_string)).or_default();
        zone.mounts.extend(file.mounts.clone());
        // An adapter starts the user's servers itself. That it is one shows only once its zone has its mounts.
        let served = servers.iter().flat_map(|list| &list.servers).filter(|(server, _)| server.tier == tier);
        zone.mounts.extend(served.filter(|_| file.label().contains("mcp")).flat_map(|(_, mounts)| mounts.clone()));
        zone.files.push(file.clone());
    }
    for (server, mounts) in servers.iter().flat_map(|list| &list.servers).filter(|(server, _)| server.tier == tier) {
        let zone = zones.entry(Some(server_zone(policy, tier, &server.name))).or_default();
        zone.mounts.extend(mounts.clone());
        zone.servers.push(server.name.clone());
    }
    let zone = |(name, holding): (Option<String>, Holding)| {
        let servers = holding.servers.iter().map(|name| format!("mcp:{name}"));
        let mut labels: Vec<_> = holding.files.iter().map(ExtensionFile::label).chain(servers).collect();
        labels.dedup();
        if labels.len() > MOST_NAMED {
            labels.splice(MOST_NAMED.., ["and more".to_owned()]);
        }
        let id = name.map_or(ZoneId::of(tier), |name| ZoneId::named(tier, &name, &labels.join(", ")));
        (id, Holding { mounts: ReadOnly::fewest(holding.mounts), ..holding })
    };
    zones.into_iter().map(zone).collect()
}

impl Holding {
    /// What of `all` lies in its mounts, and is not its own.
    pub fn foreign_code(&self, all: &[ExtensionFile]) -> Vec<PathBuf> {
        let others = all.iter().filter(|file| self.files.iter().all(|own| own.position != file.position));
        let is_shared = |unit: &PathBuf| self.files.iter().any(|own| own.path.starts_with(unit));
        let units = others.map(|file| if is_shared(&file.unit) { &file.path } else { &file.unit });
        let mut hidden: Vec<_> =
            units.filter(|unit| self.mounts.iter().any(|it| unit.starts_with(&it.target))).cloned().collect();
        hidden.sort();
        hidden.dedup_by(|inner, outer| inner.starts_with(outer));
        hidden
    }
}

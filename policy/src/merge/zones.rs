//! One `[zones.NAME]` table, on its way into the policy.

use std::path::Path;

use super::{Merge, Requests, Scope};
use crate::{Layer, Member, OF_PROJECT, Policy, Source, Table, Tier, ZoneName, document};

impl Merge<'_> {
    pub(super) fn zone(
        &mut self,
        policy: &mut Policy,
        name: &ZoneName,
        document::Zone { extensions, allow, workspace, inherit }: &document::Zone,
        (home, requests, scope): (&Path, Requests, Scope),
    ) {
        let layer = self.file.layer;
        let name = if layer == Layer::Project { ZoneName(format!("{OF_PROJECT}{name}")) } else { name.clone() };
        let lock = |tables: &[Table]| tables.iter().find_map(|table| policy.lock_reason(*table));
        let hosts_lock = lock(&[Table::Zones, Table::Network]);
        // Whatever joins a zone gets its hosts and secrets, and can patch the code that is in it.
        let is_above = |source: &Source| matches!(source, Source::File { layer: own, .. } if *own < layer);
        let is_taken = policy.zones.get(&name).is_some_and(|rules| rules.owner.is_some_and(|owner| owner < layer))
            || policy.secrets.values().any(|secret| is_above(&secret.source) && secret.value.zones.contains(&name));
        let closed =
            lock(&[Table::Zones, Table::Network, Table::Secrets]).filter(|_| is_taken && layer != Layer::Project);

        // A project can give its code any name, so only a table for that very project moves it.
        let moves = |tier: &Tier| match tier {
            Tier::Tools => false,
            Tier::Project => layer == Layer::Project || scope == Scope::Here,
            Tier::User => layer <= Layer::User && !name.0.starts_with(OF_PROJECT),
            Tier::Team => layer <= Layer::Team && !name.0.starts_with(OF_PROJECT),
        };
        let tiers: Vec<_> = Tier::ALL.into_iter().filter(moves).collect();
        let own_bound = std::mem::replace(&mut self.bound, closed);
        for pattern in self.all(extensions).into_iter().map(|pattern| pattern.map(|it| it.with_home(home))) {
            let is_same = |known: &Member| {
                known.zone == name
                    && known.tiers == tiers
                    && known.pattern.value.to_string() == pattern.value.to_string()
            };
            match self.bound {
                _ if policy.members.iter().any(is_same) => {}
                Some(_) => self.ignore(&format!("{name}.extensions"), pattern),
                None => policy.members.push(Member { zone: name.clone(), pattern, tiers: tiers.clone() }),
            }
        }

        let rules = policy.zones.entry(name.clone()).or_default();
        rules.owner.get_or_insert(layer);
        self.bound = own_bound.clone();
        self.limit(&format!("{name}.workspace"), &mut rules.limits.workspace, self.one(workspace));
        self.bound = own_bound.or(hosts_lock.clone());
        self.limit(&format!("{name}.inherit"), &mut rules.limits.inherit, self.one(inherit));
        if layer <= Layer::Team {
            rules.team_limits = rules.limits.clone();
        }
        self.free_requests(hosts_lock.is_some(), requests);
        self.grants(&format!("{name}.allow"), &mut rules.allow, self.rules(allow));
    }
}

//! The merged policy as rows, each with its source.

use std::fmt::Display;

use serde::Serialize;

use crate::value::joined;
use crate::{Policy, Source, Sourced};

/// One value of the merged policy. A list has one for each of its items.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Entry {
    pub key: String,
    pub value: String,
    pub source: Source,
}

#[derive(Default)]
struct Rows(Vec<Entry>);

impl Rows {
    fn one(&mut self, key: &str, value: impl Display, source: &Source) {
        self.0.push(Entry { key: key.to_owned(), value: value.to_string(), source: source.clone() });
    }

    fn all<'a, T: Display + 'a>(&mut self, key: &str, values: impl IntoIterator<Item = &'a Sourced<T>>) {
        values.into_iter().for_each(|sourced| self.one(key, &sourced.value, &sourced.source));
    }
}

impl Policy {
    /// Every value in force, in a fixed order.
    pub fn entries(&self) -> Vec<Entry> {
        let Self {
            sandbox,
            network,
            secrets,
            max_trust,
            trust_signers,
            models,
            tools,
            extensions,
            zones,
            members,
            own_zone: _,
            budget,
            audit,
            locks,
            required_profiles,
            ignored: _,
        } = self;
        let mut rows = Rows::default();
        locks.iter().for_each(|(table, source)| rows.one("lock", table, source));
        for profile in required_profiles {
            rows.one("profile.required", true, &profile.source);
            profile.value.signers.iter().for_each(|signer| rows.one("profile.signers", signer, &profile.source));
        }
        rows.all("sandbox.image", &sandbox.image);
        rows.all("sandbox.engine", &sandbox.engine);
        rows.all("sandbox.runtime", &sandbox.runtime);
        rows.all("sandbox.packages", &sandbox.packages);
        rows.all("sandbox.toolchains", &sandbox.toolchains);
        rows.all("sandbox.workspace", [&sandbox.workspace]);
        rows.all("sandbox.memory", [&sandbox.memory]);
        rows.all("sandbox.cpus", &sandbox.cpus);
        rows.all("sandbox.pids", [&sandbox.pids]);
        rows.all("sandbox.hide", &sandbox.hide);
        rows.all("sandbox.show", &sandbox.show);
        rows.all("sandbox.protect", &sandbox.protect);
        rows.all("sandbox.private", &sandbox.private);
        sandbox.guarded.iter().for_each(|folder| rows.one("sandbox.guarded", folder.display(), &Source::Session));
        rows.all("sandbox.mounts", &sandbox.mounts);
        rows.all("sandbox.env", &sandbox.env);
        rows.all("network.allow", &network.allow);
        rows.all("network.deny", &network.deny);
        rows.all("network.forward", &network.forward);
        rows.all("network.publish", &network.publish);
        rows.all("network.unlisted", [&network.unlisted]);
        secrets.iter().for_each(|(name, secret)| rows.all(&format!("secrets.{name}"), [secret]));
        members.iter().for_each(|member| rows.all(&format!("zones.{}.extensions", member.zone), [&member.pattern]));
        for (name, rules) in zones {
            rows.all(&format!("zones.{name}.allow"), &rules.allow);
            rows.all(&format!("zones.{name}.workspace"), [&rules.limits.workspace]);
            rows.all(&format!("zones.{name}.inherit"), [&rules.limits.inherit]);
        }
        rows.all("trust.max", [max_trust]);
        rows.all("trust.signers", trust_signers);
        rows.all("budget.turns", &budget.turns);
        rows.all("budget.cost", &budget.cost);
        rows.all("budget.time", &budget.time);
        rows.all("audit.keep", &audit.keep);
        rows.all("audit.otlp", &audit.otlp);
        rows.all("audit.inputs", &audit.inputs);
        rows.all("tools.ask", &tools.ask);
        rows.all("tools.deny", &tools.deny);
        rows.all("tools.approved", &tools.approved);
        for (key, list) in [("models.allow", models), ("extensions.allow", extensions)] {
            list.any_of.iter().for_each(|list| rows.one(key, format!("[{}]", joined(&list.value)), &list.source));
            for list in &list.each_of {
                rows.one(key, format!("narrowed to [{}]", joined(&list.value)), &list.source);
            }
        }
        rows.0
    }

    /// The values in force as text, without their sources. Equal policies give equal text, so it can be digested.
    pub fn canonical_text(&self) -> String {
        self.canonical_text_of("")
    }

    /// The part of [`Self::canonical_text`] whose keys start with `prefix`.
    pub fn canonical_text_of(&self, prefix: &str) -> String {
        let entries = self.entries().into_iter().filter(|entry| entry.key.starts_with(prefix));
        entries.map(|entry| format!("{} = {:?}\n", entry.key, entry.value)).collect()
    }
}

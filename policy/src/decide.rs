//! Verdicts on tools, models and extensions.

use crate::value::joined;
use crate::{AllowList, Decision, Grant, NamePattern, Policy, Remedy, Sourced, Table, Tier, Verdict, ZoneName};

impl Policy {
    pub fn tool(&self, name: &str) -> Verdict {
        let subject = format!("the tool {name}");
        let find = |rules: &[Sourced<NamePattern>]| rules.iter().find(|rule| rule.value.matches(name)).cloned();
        if let Some(rule) = find(&self.tools.deny) {
            return Verdict::by(Decision::Deny, &subject, "tools.deny", &rule);
        }
        match (find(&self.tools.ask), find(&self.tools.approved)) {
            (None, _) => Verdict::unopposed(&subject, "no rule names it"),
            (Some(_), Some(rule)) => Verdict::by(Decision::Allow, &subject, "tools.approved", &rule),
            (Some(rule), None) => Verdict::by(Decision::Ask, &subject, "tools.ask", &rule)
                .with_remedy(self.remedy(Grant::Tool(name.to_owned()))),
        }
    }

    pub fn model(&self, provider: &str, id: &str) -> Verdict {
        let name = format!("{provider}/{id}");
        self.listed(&self.models, &format!("the model {name}"), &[&name], Grant::Model(name.clone()))
    }

    /// Whether a personal extension loads. `source` is its package's source as settings have it, else its full path.
    pub fn extension(&self, source: &str) -> Verdict {
        let subject = format!("the extension {source}");
        self.listed(&self.extensions, &subject, &spellings(source), Grant::Extension(source.to_owned()))
    }

    /// The grant, unless a lock would make it void. Inside a named zone, a host is granted to that zone alone.
    pub fn remedy(&self, grant: Grant) -> Remedy {
        let grant = match (grant, self.own_zone) {
            (Grant::Host(rule), Some(zone)) => Grant::ZoneHost(ZoneName(zone.table().to_owned()), rule),
            (grant, _) => grant,
        };
        let is_host = matches!(grant, Grant::ZoneHost(..));
        match self.locks.get(&grant.table()).or(self.locks.get(&Table::Network).filter(|_| is_host)) {
            Some(lock) => Remedy::Locked(lock.clone()),
            // Another project can have a zone of the same name.
            None if is_host && self.own_zone.is_some_and(|zone| zone.tier == Tier::Project) => {
                Remedy::Run(format!("{} --project", grant.command()))
            }
            None => Remedy::Grant(grant),
        }
    }

    fn listed(&self, list: &AllowList, subject: &str, names: &[&str], grant: Grant) -> Verdict {
        let key = format!("{}.allow", grant.table());
        let has_it = |list: &&Sourced<Vec<NamePattern>>| {
            list.value.iter().any(|pattern| names.iter().any(|name| pattern.matches(name)))
        };
        let by = |decision, list: &Sourced<Vec<NamePattern>>| {
            Verdict::by(decision, subject, &key, &list.clone().map(|patterns| format!("[{}]", joined(patterns))))
        };
        let allowing = list.any_of.iter().find(has_it);
        if let (None, Some(first)) = (allowing, list.any_of.first()) {
            return by(Decision::Deny, first).with_remedy(self.remedy(grant));
        }
        match (list.each_of.iter().find(|list| !has_it(list)), allowing.or(list.each_of.first())) {
            (Some(narrowing), _) => by(Decision::Deny, narrowing),
            (None, Some(allowing)) => by(Decision::Allow, allowing),
            (None, None) => Verdict::unopposed(subject, &format!("{key} is not set")),
        }
    }
}

/// `npm:pi-btw` names every version of the package, but not `npm:pi-btw@npm:another`.
pub(crate) fn spellings(source: &str) -> [&str; 2] {
    let is_version = |version: &str| !version.contains([':', '/']);
    let package = source.rsplit_once('@').filter(|(_, version)| !source.starts_with('/') && is_version(version));
    [source, package.map_or(source, |(package, _)| package)]
}

//! Layering. A layer is free, or it is bound (by a lock above it, or by being the project's) and can only tighten.
//!
//! | Kind of key            | Free layer      | Bound layer          |
//! |------------------------|-----------------|----------------------|
//! | a list of restrictions | adds            | adds                 |
//! | a list of grants       | adds            | ignored              |
//! | a limit                | replaces        | replaces if tighter  |
//! | an allow list          | adds            | intersects           |

mod zones;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::budget::Budget;
use crate::document::{self, At, Tables};
use crate::rule::WrittenRule;
use crate::value::joined;
use crate::{
    Addresses, AllowList, ExtraMount, Grant, HostPattern, Ignored, Layer, NamePattern, NetworkRule, Policy, PolicyFile,
    Published, Secret, Source, Sourced, Table, Toolchain, Variable, WorkspacePattern,
};

/// Where the policy is used.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// What `~` stands for.
    pub home: &'a Path,
    /// The canonical root of this run's workspace.
    pub workspace: &'a Path,
    /// The canonical path of the folder that a `[projects."PATH"]` names, if it exists.
    pub canonical: &'a dyn Fn(&Path) -> Option<PathBuf>,
}

impl<'a> Place<'a> {
    /// A place that no `[projects."PATH"]` names.
    pub fn outside_projects(home: &'a Path) -> Self {
        Self { home, workspace: home, canonical: &|_| None }
    }
}

/// What becomes of the project layer's `network.allow`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requests {
    /// A stored `trusted` decision covers the file. A lock on `network` still refuses them.
    Granted,
    Withheld,
}

/// Which folder some tables are written for.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Everywhere,
    /// This workspace.
    Here,
    /// A folder that holds this workspace. Its restrictions hold, or `git init` in a subfolder would shed them.
    Above,
}

impl Policy {
    /// Merges files that are given highest first. A project's requests are withheld: see [`Self::with_project`].
    pub fn merge(files: &[PolicyFile], place: Place<'_>) -> Self {
        files.iter().fold(Self::default(), |policy, file| policy.with_file(file, place, Requests::Withheld))
    }

    /// Adds the project's layer below the others.
    #[must_use]
    pub fn with_project(self, file: &PolicyFile, home: &Path, requests: Requests) -> Self {
        self.with_file(file, Place::outside_projects(home), requests)
    }

    /// Adds only the `hide` and `protect` of a project's file. They need no decision, since they grant nothing.
    ///
    /// `folder` is the project's, from the workspace's root. The patterns count from both.
    #[must_use]
    pub fn with_paths_of(mut self, file: &PolicyFile, folder: &Path) -> Self {
        let both = |written: &At<WorkspacePattern>| {
            let rule = file.sourced(written);
            let nearer = rule.value.within(folder).map(|value| Sourced { value, source: rule.source.clone() });
            std::iter::once(rule).chain(nearer)
        };
        restrict(&mut self.sandbox.hide, file.tables.sandbox.hide.iter().flat_map(both));
        restrict(&mut self.sandbox.protect, file.tables.sandbox.protect.iter().flat_map(both));
        self
    }

    /// Adds a `--mount`, unless `sandbox` is locked.
    pub fn add_mount(&mut self, mount: ExtraMount) -> Result<(), Box<Ignored>> {
        if let Some(reason) = self.lock_reason(Table::Sandbox) {
            let (key, value) = ("sandbox.mounts".to_owned(), mount.to_string());
            return Err(Box::new(Ignored { key, value, source: Source::CommandLine, reason }));
        }
        self.sandbox.mounts.push(Sourced { value: mount, source: Source::CommandLine });
        Ok(())
    }

    /// Adds a `--publish`, unless `network` is locked.
    pub fn add_published(&mut self, port: Published) -> Result<(), Box<Ignored>> {
        if let Some(reason) = self.lock_reason(Table::Network) {
            let (key, value) = ("network.publish".to_owned(), port.to_string());
            return Err(Box::new(Ignored { key, value, source: Source::CommandLine, reason }));
        }
        self.network.publish.push(Sourced { value: port, source: Source::CommandLine });
        Ok(())
    }

    /// Adds what the user granted for one session, as if their own file had it. So every lock binds it.
    #[must_use]
    pub fn with_session_grants(self, grants: &[Grant], home: &Path) -> Self {
        let file = |grant: &Grant| PolicyFile::parse(Layer::User, Path::new(""), &grant.add_to("", None).ok()?).ok();
        let add = |policy: Self, file| policy.with_file(&file, Place::outside_projects(home), Requests::Withheld);
        grants.iter().filter_map(file).fold(self, add)
    }

    /// Adds `--max-turns`, `--max-cost` and `--timeout`. Under a lock they can only tighten.
    pub fn add_budget(&mut self, flags: Budget) {
        let (table, bound) = (Table::Budget, self.lock_reason(Table::Budget));
        let mut merge =
            Merge { file: &PolicyFile::empty(Layer::User, Path::new("")), table, bound, ignored: Vec::new() };
        merge.budget(&mut self.budget, flags);
        self.ignored.append(&mut merge.ignored);
    }

    /// Allows hosts that the user named on the command line, wherever they resolve, unless `network` is locked.
    #[must_use]
    pub fn with_named_hosts(mut self, hosts: &[HostPattern]) -> Self {
        if !self.locks.contains_key(&Table::Network) {
            let rule = |host: &HostPattern| NetworkRule { addresses: Some(Addresses::all()), ..host.clone().into() };
            self.network
                .allow
                .extend(hosts.iter().map(|host| Sourced { value: rule(host), source: Source::CommandLine }));
        }
        self
    }

    /// Lets a package client download from the user's registries, unless `network` or `zones` is locked.
    #[must_use]
    pub fn with_downloads(mut self, hosts: &[HostPattern]) -> Self {
        if [Table::Network, Table::Zones].iter().all(|table| !self.locks.contains_key(table)) {
            let methods = Some(["GET", "HEAD"].iter().flat_map(|method| method.parse()).collect());
            let rule = |host: &HostPattern| NetworkRule {
                methods: methods.clone(),
                addresses: Some(Addresses::all()),
                ..host.clone().into()
            };
            self.network.allow.extend(hosts.iter().map(rule).map(Sourced::built_in));
        }
        self
    }

    fn lock_reason(&self, table: Table) -> Option<String> {
        self.locks.get(&table).map(|lock| format!("`{table}` is locked by the {lock}"))
    }

    fn with_file(mut self, file: &PolicyFile, place: Place<'_>, requests: Requests) -> Self {
        self.add_tables(file, &file.tables, place.home, requests, Scope::Everywhere);
        let named = file.document.projects.iter().filter_map(|(root, tables)| {
            Some(((place.canonical)(&expand(Path::new(root.get_ref()), place.home))?, tables))
        });
        let mut around: Vec<_> = named.filter(|(root, _)| place.workspace.starts_with(root)).collect();
        around.sort_by(|(outer, _), (inner, _)| outer.cmp(inner));
        for (root, tables) in around {
            let scope = if root == place.workspace { Scope::Here } else { Scope::Above };
            self.add_tables(file, tables, place.home, requests, scope);
        }
        if let Some(audit) = &file.document.audit {
            self.merging(file, Scope::Everywhere, Table::Audit, |merge, policy| merge.audit(policy, audit.value()));
        }
        // A file's locks bind only the files below it.
        for lock in &file.document.lock {
            self.locks.entry(*lock.value()).or_insert_with(|| file.source(lock.offset()));
        }
        self.required_profiles.extend(file.required_profile());
        self.withhold_secret_variables();
        self
    }

    fn add_tables(&mut self, file: &PolicyFile, tables: &Tables, home: &Path, requests: Requests, scope: Scope) {
        let Tables { sandbox, network, secrets, trust, models, tools, extensions, zones, budget } = tables;
        self.merging(file, scope, Table::Sandbox, |merge, policy| merge.sandbox(policy, sandbox, home));
        self.merging(file, scope, Table::Network, |merge, policy| merge.network(policy, network, requests));
        self.merging(file, scope, Table::Secrets, |merge, policy| {
            for (name, secret) in secrets {
                merge.secret(policy, name.get_ref(), Sourced { value: secret, source: file.source(name.span().start) });
            }
        });
        self.merging(file, scope, Table::Trust, |merge, policy| {
            merge.limit("max", &mut policy.max_trust, merge.one(&trust.max));
            merge.grants("signers", &mut policy.trust_signers, merge.all(&trust.signers));
        });
        self.merging(file, scope, Table::Models, |merge, policy| {
            merge.allow_list(&mut policy.models, &models.allow, home)
        });
        self.merging(file, scope, Table::Tools, |merge, policy| {
            policy.tools.ask.extend(merge.all(&tools.ask));
            policy.tools.deny.extend(merge.all(&tools.deny));
            merge.grants("approved", &mut policy.tools.approved, merge.all(&tools.approved));
        });
        self.merging(file, scope, Table::Extensions, |merge, policy| {
            merge.extensions(policy, extensions, home);
        });
        for (name, zone) in zones {
            self.merging(file, scope, Table::Zones, |merge, policy| {
                merge.zone(policy, name.get_ref(), zone, (home, requests, scope));
            });
        }
        self.merging(file, scope, Table::Budget, |merge, policy| {
            let document::Budget { turns, cost, time } = budget;
            let written = Budget { turns: merge.one(turns), cost: merge.one(cost), time: merge.one(time) };
            merge.budget(&mut policy.budget, written);
        });
    }

    fn merging(&mut self, file: &PolicyFile, scope: Scope, table: Table, step: impl FnOnce(&mut Merge<'_>, &mut Self)) {
        let as_project = (file.layer == Layer::Project).then_some("a project's policy can only tighten");
        let from_above =
            (scope == Scope::Above).then_some("it is for a project that holds this one, and grants only there");
        let bound = self.lock_reason(table).or(as_project.or(from_above).map(str::to_owned));
        let mut merge = Merge { file, table, bound, ignored: Vec::new() };
        step(&mut merge, self);
        self.ignored.append(&mut merge.ignored);
    }
}

impl PolicyFile {
    /// Whether [`Policy::with_paths_of`] takes anything from it.
    pub fn restricts_paths(&self) -> bool {
        !self.tables.sandbox.hide.is_empty() || !self.tables.sandbox.protect.is_empty()
    }
}

fn restrict(list: &mut Vec<Sourced<WorkspacePattern>>, new: impl IntoIterator<Item = Sourced<WorkspacePattern>>) {
    for rule in new {
        if list.iter().all(|known| known.value.as_str() != rule.value.as_str()) {
            list.push(rule);
        }
    }
}

fn expand(path: &Path, home: &Path) -> PathBuf {
    path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| home.join(rest))
}

/// One table of one file, on its way into the policy.
struct Merge<'a> {
    file: &'a PolicyFile,
    table: Table,
    /// Why the file can only tighten this table. `None` when it is free.
    bound: Option<String>,
    ignored: Vec<Ignored>,
}

impl Merge<'_> {
    // The tables are taken apart in full, so that a new key cannot go without a rule for merging it.
    fn sandbox(&mut self, policy: &mut Policy, table: &document::Sandbox, home: &Path) {
        let document::Sandbox {
            image,
            engine,
            runtime,
            packages,
            toolchains,
            workspace,
            memory,
            cpus,
            pids,
            hide,
            show,
            protect,
            private,
            mounts,
            env,
        } = table;
        let merged = &mut policy.sandbox;
        self.choice("image", &mut merged.image, self.one(image));
        self.choice("engine", &mut merged.engine, self.one(engine));
        self.choice("runtime", &mut merged.runtime, self.one(runtime));
        self.limit("workspace", &mut merged.workspace, self.one(workspace));
        self.limit("memory", &mut merged.memory, self.one(memory));
        self.limit("pids", &mut merged.pids, self.one(pids).map(|pids| pids.map(u32::from)));
        self.limit_if_any("cpus", &mut merged.cpus, self.one(cpus));
        restrict(&mut merged.hide, self.all(hide));
        restrict(&mut merged.protect, self.all(protect));
        restrict(&mut merged.private, self.all(private).into_iter().map(|path| path.map(WorkspacePattern::rooted)));
        self.grants("show", &mut merged.show, self.all(show));
        let expanded = |mount: ExtraMount| ExtraMount { path: expand(&mount.path, home), ..mount };
        self.grants("mounts", &mut merged.mounts, self.all(mounts).into_iter().map(|mount| mount.map(expanded)));
        self.grants("packages", &mut merged.packages, self.all(packages));
        let expanded = |toolchain: Toolchain| Toolchain(expand(&toolchain.0, home));
        self.grants("toolchains", &mut merged.toolchains, self.all(toolchains).into_iter().map(|it| it.map(expanded)));
        self.grants("env", &mut merged.env, self.all(env));
    }

    fn network(&mut self, policy: &mut Policy, table: &document::Network, requests: Requests) {
        let document::Network { allow, deny, forward, publish, unlisted } = table;
        let merged = &mut policy.network;
        merged.deny.extend(self.rules(deny));
        self.grants("forward", &mut merged.forward, self.all(forward).into_iter().map(|port| port.map(u16::from)));
        self.grants("publish", &mut merged.publish, self.all(publish));
        self.limit("unlisted", &mut merged.unlisted, self.one(unlisted));
        self.free_requests(policy.locks.contains_key(&Table::Network), requests);
        self.grants("allow", &mut merged.allow, self.rules(allow));
    }

    /// The one exception to the project's bound. It comes last, so that it frees no other key.
    fn free_requests(&mut self, is_locked: bool, requests: Requests) {
        if self.file.layer == Layer::Project && !is_locked {
            self.bound = (requests == Requests::Withheld)
                .then(|| "it is a request, which only a stored `pi trust allow` grants".to_owned());
        }
    }

    /// A bound layer can take hosts and zones from a secret that is granted above it, and nothing else.
    fn secret(&mut self, policy: &mut Policy, name: &Variable, written: Sourced<&Secret>) {
        if self.bound.is_none() {
            policy.secrets.insert(name.clone(), written.map(Secret::clone));
            return;
        }
        let Some(Sourced { value: granted, .. }) = policy.secrets.get_mut(name) else {
            return self.ignore(name.as_str(), written);
        };
        let mut hosts = written.value.hosts.clone();
        hosts.retain(|host| granted.hosts.iter().any(|wider| wider.includes(host)));
        granted.hosts = hosts;
        granted.zones.retain(|zone| written.value.zones.contains(zone));
        if granted != written.value {
            self.ignore(name.as_str(), written);
        }
    }

    /// The user's extensions load before the project's layer does, and may be the gates that hold the project.
    fn extensions(&mut self, policy: &mut Policy, table: &document::Extensions, home: &Path) {
        let document::Extensions { allow } = table;
        match self.one(allow).filter(|_| self.file.layer == Layer::Project) {
            Some(list) => {
                self.bound = Some("a project has no say over your own extensions".to_owned());
                self.ignore("allow", list.map(|patterns| format!("[{}]", joined(patterns))));
            }
            None => self.allow_list(&mut policy.extensions, allow, home),
        }
    }

    fn budget(&mut self, merged: &mut Budget, Budget { turns, cost, time }: Budget) {
        self.limit_if_any("turns", &mut merged.turns, turns);
        self.limit_if_any("cost", &mut merged.cost, cost);
        self.limit_if_any("time", &mut merged.time, time);
    }

    fn audit(&mut self, policy: &mut Policy, document::Audit { keep, otlp, inputs }: &document::Audit) {
        let (merged, keep) = (&mut policy.audit, self.one(keep));
        // To keep records longer is the tighter rule.
        match merged.keep.as_ref().zip(keep.as_ref()) {
            Some((current, new)) if new.value > current.value => merged.keep = keep,
            _ => self.choice("keep", &mut merged.keep, keep),
        }
        self.choice("otlp", &mut merged.otlp, self.one(otlp));
        self.choice("inputs", &mut merged.inputs, self.one(inputs));
    }

    fn allow_list(&self, list: &mut AllowList, written: &Option<At<Vec<NamePattern>>>, home: &Path) {
        let expanded = |patterns: Vec<NamePattern>| patterns.into_iter().map(|name| name.with_home(home)).collect();
        let lists = if self.bound.is_some() { &mut list.each_of } else { &mut list.any_of };
        lists.extend(self.one(written).map(|patterns| patterns.map(expanded)));
    }

    fn grants<T: Display>(&mut self, key: &str, list: &mut Vec<Sourced<T>>, new: impl IntoIterator<Item = Sourced<T>>) {
        for grant in new {
            if list.iter().any(|granted| granted.value.to_string() == grant.value.to_string()) {
                continue;
            }
            match self.bound {
                None => list.push(grant),
                Some(_) => self.ignore(key, grant),
            }
        }
    }

    /// A value of which less is tighter.
    fn limit<T: PartialOrd + Display>(&mut self, key: &str, current: &mut Sourced<T>, new: Option<Sourced<T>>) {
        match new {
            Some(new) if self.bound.is_none() || new.value < current.value => *current = new,
            Some(new) if new.value != current.value => self.ignore(key, new),
            Some(new) if current.source == Source::Default => *current = new,
            _ => {}
        }
    }

    /// A limit that does not exist until a layer sets it.
    fn limit_if_any<T: PartialOrd + Display>(
        &mut self,
        key: &str,
        current: &mut Option<Sourced<T>>,
        new: Option<Sourced<T>>,
    ) {
        match current {
            Some(current) => self.limit(key, current, new),
            unlimited => *unlimited = new,
        }
    }

    /// A value that no other is tighter than.
    fn choice<T: PartialEq + Display>(&mut self, key: &str, current: &mut Option<Sourced<T>>, new: Option<Sourced<T>>) {
        match new {
            Some(new) if self.bound.is_none() => *current = Some(new),
            Some(new) if current.as_ref().is_none_or(|current| current.value != new.value) => self.ignore(key, new),
            _ => {}
        }
    }

    fn ignore(&mut self, key: &str, what: Sourced<impl Display>) {
        self.ignored.extend(self.bound.clone().map(|reason| Ignored {
            key: format!("{}.{key}", self.table),
            value: what.value.to_string(),
            source: what.source,
            reason,
        }));
    }

    fn one<T: Clone>(&self, written: &Option<At<T>>) -> Option<Sourced<T>> {
        written.as_ref().map(|at| self.file.sourced(at))
    }

    fn all<T: Clone>(&self, written: &[At<T>]) -> Vec<Sourced<T>> {
        written.iter().map(|at| self.file.sourced(at)).collect()
    }

    fn rules(&self, written: &[At<WrittenRule>]) -> Vec<Sourced<NetworkRule>> {
        written.iter().map(|at| self.file.sourced(at).map(|rule| rule.0)).collect()
    }
}

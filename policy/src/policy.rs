//! The merged policy. `Policy::default()` is the built-in one: a writable workspace and no network.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use crate::audit::AuditPolicy;
use crate::budget::Budget;
use crate::{
    Cpus, ExtraMount, Level, Member, Memory, NamePattern, NetworkRule, Published, RequiredProfile, Secret,
    SecretSource, Source, Sourced, SystemPackage, Table, Toolchain, Unlisted, Variable, WorkspaceMode,
    WorkspacePattern, ZoneId, ZoneName, ZoneRules,
};

#[derive(Clone, Debug)]
pub struct Policy {
    pub sandbox: SandboxPolicy,
    pub network: NetworkPolicy,
    pub secrets: BTreeMap<Variable, Sourced<Secret>>,
    /// The highest level that a project gets.
    pub max_trust: Sourced<Level>,
    /// The keys whose signature approves a project's content.
    pub trust_signers: Vec<Sourced<String>>,
    pub models: AllowList,
    pub tools: ToolPolicy,
    pub extensions: AllowList,
    pub zones: BTreeMap<ZoneName, ZoneRules>,
    /// The zones' `extensions`, the highest layer's first.
    pub members: Vec<Member>,
    /// Set in the policy [`Self::inside`] a named zone.
    pub(crate) own_zone: Option<ZoneId>,
    pub budget: Budget,
    pub audit: AuditPolicy,
    /// The locked tables, each with the highest layer's lock.
    pub locks: BTreeMap<Table, Source>,
    /// Each system file's demand for a team profile. The first is the one that counts.
    pub required_profiles: Vec<Sourced<RequiredProfile>>,
    /// What a layer wrote that has no effect, because it would have widened a grant.
    pub ignored: Vec<Ignored>,
}

#[derive(Clone, Debug)]
pub struct SandboxPolicy {
    pub image: Option<Sourced<String>>,
    pub engine: Option<Sourced<String>>,
    pub runtime: Option<Sourced<String>>,
    pub packages: Vec<Sourced<SystemPackage>>,
    pub toolchains: Vec<Sourced<Toolchain>>,
    pub workspace: Sourced<WorkspaceMode>,
    pub memory: Sourced<Memory>,
    /// `None`: as many as the engine has.
    pub cpus: Option<Sourced<Cpus>>,
    pub pids: Sourced<u32>,
    pub hide: Vec<Sourced<WorkspacePattern>>,
    /// Lifts the built-in hides, and no other.
    pub show: Vec<Sourced<WorkspacePattern>>,
    pub protect: Vec<Sourced<WorkspacePattern>>,
    pub private: Vec<Sourced<WorkspacePattern>>,
    /// Folders in which the user edits extensions, and that count as host-run for the session. No file sets them.
    pub guarded: Vec<PathBuf>,
    pub mounts: Vec<Sourced<ExtraMount>>,
    /// Host variables to pass in. Never one that stands for a secret or holds its value.
    pub env: Vec<Sourced<Variable>>,
}

#[derive(Clone, Debug)]
pub struct NetworkPolicy {
    pub allow: Vec<Sourced<NetworkRule>>,
    pub deny: Vec<Sourced<NetworkRule>>,
    pub forward: Vec<Sourced<u16>>,
    pub publish: Vec<Sourced<Published>>,
    pub unlisted: Sourced<Unlisted>,
}

#[derive(Clone, Debug, Default)]
pub struct ToolPolicy {
    pub ask: Vec<Sourced<NamePattern>>,
    pub deny: Vec<Sourced<NamePattern>>,
    pub approved: Vec<Sourced<NamePattern>>,
}

/// A list that allows everything until a layer sets it.
#[derive(Clone, Debug, Default)]
pub struct AllowList {
    /// The lists that add up: a name must be on one of them.
    pub any_of: Vec<Sourced<Vec<NamePattern>>>,
    /// The lists of layers that may only tighten: a name must be on each.
    pub each_of: Vec<Sourced<Vec<NamePattern>>>,
}

/// A value without effect, and the reason.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Ignored {
    pub key: String,
    pub value: String,
    pub source: Source,
    pub reason: String,
}

impl fmt::Display for Ignored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {} ({}) is ignored: {}", self.key, self.value, self.source, self.reason)
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            sandbox: SandboxPolicy {
                image: None,
                engine: None,
                runtime: None,
                packages: Vec::new(),
                toolchains: Vec::new(),
                workspace: Sourced::built_in(WorkspaceMode::Write),
                memory: Sourced::built_in(Memory(4 << 30)),
                cpus: None,
                pids: Sourced::built_in(1024),
                hide: Vec::new(),
                show: Vec::new(),
                protect: Vec::new(),
                private: Vec::new(),
                guarded: Vec::new(),
                mounts: Vec::new(),
                env: Vec::new(),
            },
            network: NetworkPolicy {
                allow: Vec::new(),
                deny: Vec::new(),
                forward: Vec::new(),
                publish: Vec::new(),
                unlisted: Sourced::built_in(Unlisted::Deny),
            },
            secrets: BTreeMap::new(),
            max_trust: Sourced::built_in(Level::Trusted),
            trust_signers: Vec::new(),
            models: AllowList::default(),
            tools: ToolPolicy::default(),
            extensions: AllowList::default(),
            zones: BTreeMap::new(),
            members: Vec::new(),
            own_zone: None,
            budget: Budget::default(),
            audit: AuditPolicy::default(),
            locks: BTreeMap::new(),
            required_profiles: Vec::new(),
            ignored: Vec::new(),
        }
    }
}

impl Policy {
    /// The policy for `--ephemeral`: no secrets and no forwards.
    #[must_use]
    pub fn ephemeral(mut self) -> Self {
        self.secrets.clear();
        self.network.forward.clear();
        self
    }

    /// The policy for trying a stranger's code: the user's engine, image and limits, and nothing of theirs.
    #[must_use]
    pub fn for_probe(&self) -> Self {
        let SandboxPolicy { image, engine, runtime, packages, memory, cpus, pids, .. } = self.sandbox.clone();
        let closed = Self::default();
        let sandbox = SandboxPolicy { image, engine, runtime, packages, memory, cpus, pids, ..closed.sandbox.clone() };
        let nothing = || AllowList { any_of: Vec::new(), each_of: vec![Sourced::built_in(Vec::new())] };
        let tools =
            ToolPolicy { deny: "*".parse().into_iter().map(Sourced::built_in).collect(), ..ToolPolicy::default() };
        Self { sandbox, tools, models: nothing(), ..closed }
    }

    /// The policy for a session in a terminal: unless a layer has a say, the user is asked about a new host.
    #[must_use]
    pub fn interactive(mut self) -> Self {
        if self.network.unlisted.source == Source::Default && !self.locks.contains_key(&Table::Network) {
            self.network.unlisted.value = Unlisted::Ask;
        }
        self
    }

    /// The policy for `--stage`. A read-only workspace stays so.
    #[must_use]
    pub fn staged(mut self) -> Self {
        if self.sandbox.workspace.value == WorkspaceMode::Write {
            self.sandbox.workspace = Sourced { value: WorkspaceMode::Stage, source: Source::CommandLine };
        }
        self
    }

    pub fn is_staged(&self) -> bool {
        self.sandbox.workspace.value == WorkspaceMode::Stage
    }

    /// Whether a zone can reach, or ask for, anything at all.
    pub fn has_network(&self) -> bool {
        let network = &self.network;
        !network.allow.is_empty() || !network.forward.is_empty() || network.unlisted.value == Unlisted::Ask
    }

    /// Drops from `sandbox.env` each variable that stands for a secret or holds its value.
    pub(crate) fn withhold_secret_variables(&mut self) {
        let secrets = &self.secrets;
        let is_secret = |passed: &mut Sourced<Variable>| {
            let source = SecretSource::Variable(passed.value.clone());
            secrets.contains_key(&passed.value) || secrets.values().any(|secret| secret.value.from == source)
        };
        self.ignored.extend(self.sandbox.env.extract_if(.., is_secret).map(|passed| Ignored {
            key: "sandbox.env".to_owned(),
            value: passed.value.to_string(),
            source: passed.source,
            reason: "it holds a secret, and zones get only placeholders".to_owned(),
        }));
    }
}

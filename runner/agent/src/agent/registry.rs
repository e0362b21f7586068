//! Which tools exist, and which of them are active.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use indexmap::{IndexMap, IndexSet};
use picket_models::SystemMessage;
use picket_policy::ZoneId;

use super::arguments::Parameters;
use super::{AgentError, Result, ToolChoice};
use crate::settings::DEFAULT_TOOLS;
use crate::tools::{Exposure, Tool};

pub(super) struct Registered {
    pub tool: Arc<dyn Tool>,
    /// Where it runs.
    pub zone: ZoneId,
    parameters: OnceLock<Parameters>,
}

impl Registered {
    pub fn new(tool: Arc<dyn Tool>, zone: ZoneId) -> Self {
        Self { tool, zone, parameters: OnceLock::new() }
    }

    /// Compiled at the tool's first call.
    pub fn parameters(&self) -> &Parameters {
        self.parameters.get_or_init(|| Parameters::compile(&self.tool.spec().parameters))
    }

    fn is_declarable(&self) -> bool {
        matches!(self.tool.spec().exposure, Exposure::Direct | Exposure::ModelOnly)
    }

    /// Whether an extension's tool is active from the moment it is registered.
    fn starts_active(&self) -> bool {
        self.is_declarable() && self.tool.spec().default_active.unwrap_or(self.zone != ZoneId::TOOLS)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Caller {
    Model,
    Tool,
}

#[derive(Default)]
pub(super) struct Registry {
    all: IndexMap<String, Arc<Registered>>,
    active: IndexSet<String>,
    /// Active in the session's history but not registered yet, as when an extension registers a tool late.
    awaited: IndexSet<String>,
    /// What has been made active for MCP servers. Whoever turns it off afterwards means that.
    offered: HashSet<&'static str>,
    /// The active tools as the audit log last had them.
    pub logged: Option<Vec<String>>,
}

impl Registry {
    pub fn all(&self) -> impl Iterator<Item = &Arc<Registered>> {
        self.all.values()
    }

    pub fn active(&self) -> impl Iterator<Item = &Arc<Registered>> {
        self.active.iter().filter_map(|name| self.all.get(name))
    }

    pub fn active_names(&self) -> Vec<String> {
        self.active.iter().cloned().collect()
    }

    /// The tool, if `caller` may call it now.
    pub fn find(&self, name: &str, caller: Caller) -> Option<Arc<Registered>> {
        let found = self.all.get(name)?;
        let callable = match (caller, found.tool.spec().exposure) {
            (Caller::Model, _) | (Caller::Tool, Exposure::Direct) => self.active.contains(name),
            (Caller::Tool, Exposure::Codemode | Exposure::Deferred) => true,
            (Caller::Tool, Exposure::ModelOnly | Exposure::Hidden) => false,
        };
        callable.then(|| Arc::clone(found))
    }

    /// Takes `tools` as all that exist; of two with one name, the later. New ones become active if they ask to.
    pub fn replace(&mut self, tools: Vec<Registered>, choice: &ToolChoice) {
        let before = std::mem::take(&mut self.all);
        for tool in tools.into_iter().filter(|tool| choice.admits(&tool.tool.spec().name)) {
            let name = tool.tool.spec().name.clone();
            let kept = before.get(&name).filter(|known| Arc::ptr_eq(&known.tool, &tool.tool));
            self.all.insert(name, kept.cloned().unwrap_or_else(|| Arc::new(tool)));
        }
        let listed = choice.allow_list().is_some();
        let wanted = |tool: &Registered| {
            if listed { tool.is_declarable() && choice.lists(&tool.tool.spec().name) } else { tool.starts_active() }
        };
        let new =
            self.all.iter().filter(|(name, tool)| wanted(tool) && !before.get(*name).is_some_and(|old| wanted(old)));
        let new = new.map(|(name, _)| name).filter(|name| !choice.removes(name));
        // A tool whose zone is starting afresh is active again when it is back.
        self.awaited.extend(self.active.iter().filter(|name| !self.all.contains_key(*name)).cloned());
        self.activate(self.active.iter().chain(new).chain(&self.awaited).cloned().collect());
    }

    /// Makes exactly these active. Those that were already keep their order, and so the provider keeps its cache.
    pub fn activate(&mut self, names: Vec<String>) {
        let usable =
            |name: &String| self.all.get(name).is_some_and(|found| found.tool.spec().exposure != Exposure::Hidden);
        let names: IndexSet<String> = names.into_iter().filter(usable).collect();
        self.active.retain(|name| names.contains(name));
        self.active.extend(names);
        self.awaited.retain(|name| !self.active.contains(name));
    }

    /// Starts afresh with these active, and those that ask to be.
    pub fn reset(&mut self, tools: Vec<Registered>, active: Vec<String>, choice: &ToolChoice) {
        *self = Self { active: active.into_iter().collect(), ..Self::default() };
        self.replace(tools, choice);
    }

    /// Goes back to the tools that a transcript left active, and adds the new ones that it never heard of.
    pub fn restore(&mut self, history: &[&SystemMessage], choice: &ToolChoice) {
        let mut current = SystemMessage::default();
        history.iter().for_each(|update| current.apply(update));
        let added = history.iter().flat_map(|update| &update.tools_added).map(|tool| &tool.name);
        let removed = history.iter().flat_map(|update| &update.tools_removed).map(|tool| &tool.name);
        let mentioned: HashSet<_> = added.chain(removed).collect();
        let new = self.all.iter().filter(|(name, tool)| tool.starts_active() && !mentioned.contains(name));
        let names = current.tools_added.into_iter().map(|tool| tool.name).chain(new.map(|(name, _)| name.clone()));
        let names = with_changes(names.collect(), choice.tools.as_deref().unwrap_or_default());
        self.awaited = names.iter().cloned().collect();
        self.activate(names);
    }

    /// Makes a tool active once, unless the flags say otherwise.
    pub fn offer(&mut self, name: &'static str, choice: &ToolChoice) {
        if !choice.removes(name) && self.offered.insert(name) {
            self.activate(self.active.iter().cloned().chain([name.to_owned()]).collect());
        }
    }

    pub fn stop_waiting(&mut self) {
        self.awaited.clear();
    }
}

impl ToolChoice {
    pub(super) fn check(&self) -> Result<()> {
        let entries = self.tools.as_deref().unwrap_or_default();
        match entries.iter().filter(|entry| is_change(entry)).count() {
            0 => Ok(()),
            changes if changes < entries.len() => Err(AgentError::ToolList("give either names, or +name and -name")),
            _ if entries.iter().any(|entry| entry.contains('*')) => {
                Err(AgentError::ToolList("+ and - take whole names"))
            }
            _ => Ok(()),
        }
    }

    /// Whether the flags leave the choice to the settings and to the session's history.
    pub(super) fn is_open(&self) -> bool {
        self.allow_list().is_none() && !self.no_builtin_tools
    }

    /// The only tools that exist, when the flags name such.
    fn allow_list(&self) -> Option<Vec<String>> {
        match &self.tools {
            Some(names) if !names.iter().any(|name| is_change(name)) => Some(names.clone()),
            changes => self.no_tools.then(|| with_changes(Vec::new(), changes.as_deref().unwrap_or_default())),
        }
    }

    /// A list that names no MCP tool leaves them all, for scripts to call.
    pub(super) fn admits(&self, name: &str) -> bool {
        let is_of_server = |name: &str| name.starts_with(picket_mcp::PREFIX);
        let is_spared = is_of_server(name) && !self.no_tools && !self.tools.iter().flatten().any(|it| is_of_server(it));
        !self.exclude_tools.iter().any(|pattern| matches(pattern, name)) && (is_spared || self.lists(name))
    }

    fn lists(&self, name: &str) -> bool {
        self.allow_list().is_none_or(|allowed| allowed.iter().any(|pattern| matches(pattern, name)))
    }

    fn removes(&self, name: &str) -> bool {
        self.tools.iter().flatten().any(|entry| entry.strip_prefix('-') == Some(name))
    }

    /// The tools that the flags and the `defaultTools` setting ask for.
    pub(super) fn first_tools(&self, defaults: Option<&[String]>) -> Vec<String> {
        let mut tools: Vec<String> = match defaults {
            _ if self.no_builtin_tools => Vec::new(),
            Some(setting) if setting.is_empty() || !setting.iter().all(|entry| is_change(entry)) => {
                setting.iter().filter(|entry| !is_change(entry)).cloned().collect()
            }
            _ => DEFAULT_TOOLS.map(str::to_owned).into(),
        };
        tools = with_changes(tools, defaults.filter(|_| !self.no_builtin_tools).unwrap_or_default());
        self.allow_list().unwrap_or_else(|| with_changes(tools, self.tools.as_deref().unwrap_or_default()))
    }
}

fn is_change(entry: &str) -> bool {
    entry.starts_with(['+', '-'])
}

fn with_changes(mut tools: Vec<String>, changes: &[String]) -> Vec<String> {
    for change in changes {
        match change.split_at_checked(1) {
            Some(("+", name)) if !tools.iter().any(|tool| tool == name) => tools.push(name.to_owned()),
            Some(("-", name)) => tools.retain(|tool| tool != name),
            _ => {}
        }
    }
    tools
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern == name
        || pattern.contains('*') && globset::Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(name))
}

//! What the model is given: its tools and its system prompt. As in Pi, both are written into the transcript as system
//! messages, each holding what changed since the one before.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use picket_mcp::State;
use picket_mcp::config::Exposure;
use picket_models::{Message, SystemMessage, ToolReference, now_ms};
use picket_policy::{Tier, ZoneId};
use picket_trust::audit;
use picket_trust::user::Topic;
use serde::Serialize;

use super::core::Core;
use super::registry::{Caller, Registered, Registry};
use super::script_tools::ScriptTools;
use super::{Result, Selection, Transcript};
use crate::extensions::{DiscoveredFile, LoadoutChanges, Occasion, ResourceKind};
use crate::mcp;
use crate::resources::{
    CODEMODE, PromptModel, PromptOptions, Resources, Sections, SourceInfo, TOOL_SEARCH, diff_sections,
};
use crate::tools::{Tool, ToolSpec};

/// How long a prompt waits for an MCP server whose tools it must declare.
const SERVER_PATIENCE: Duration = Duration::from_secs(10);

pub struct Loadout {
    core: Arc<Core>,
    transcript: Arc<Transcript>,
    selection: Arc<Selection>,
    /// `codemode` and `tool_search`.
    scripts: Vec<Arc<dyn Tool>>,
    tools: Mutex<Registry>,
    refreshing: Mutex<()>,
    prompting: Mutex<Prompting>,
}

/// The parts' resources with those that extensions added.
struct Extended {
    base: Arc<Resources>,
    added: Vec<DiscoveredFile>,
    all: Arc<Resources>,
}

impl Extended {
    fn new(base: Arc<Resources>, added: Vec<DiscoveredFile>) -> Self {
        let mut all = Resources { warnings: Vec::new(), ..Resources::clone(&base) };
        added.iter().for_each(|file| add_discovered(&mut all, file.clone()));
        Self { base, added, all: Arc::new(all) }
    }
}

#[derive(Default)]
struct Prompting {
    extended: Option<Extended>,
    /// What `before_agent_start` handlers made of the options, until the run ends.
    of_run: Option<PromptOptions>,
    changes: Arc<LoadoutChanges>,
}

/// Something that a leading `/` can name, apart from the interface's own commands.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CommandInfo {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub source: CommandSource,
    pub source_info: SourceInfo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CommandSource {
    Extension,
    Prompt,
    Skill,
}

impl Loadout {
    pub(super) fn new(
        core: &Arc<Core>,
        transcript: &Arc<Transcript>,
        selection: &Arc<Selection>,
        scripts: Vec<Arc<dyn Tool>>,
    ) -> Self {
        let (core, transcript, selection) = (core.clone(), transcript.clone(), selection.clone());
        Self {
            core,
            transcript,
            selection,
            scripts,
            tools: Mutex::default(),
            refreshing: Mutex::default(),
            prompting: Mutex::default(),
        }
    }

    /// The tool, if `caller` may call it now.
    pub(super) fn find(&self, name: &str, caller: Caller) -> Option<Arc<Registered>> {
        self.tools.lock().find(name, caller)
    }

    pub(crate) fn all_tools(&self) -> Vec<Arc<dyn Tool>> {
        self.tools.lock().all().map(|found| Arc::clone(&found.tool)).collect()
    }

    pub(crate) fn active_tools(&self) -> Vec<String> {
        self.tools.lock().active_names()
    }

    /// Names of tools that do not exist are ignored.
    pub(crate) fn set_active_tools(&self, names: &[String]) {
        let mut tools = self.tools.lock();
        if tools.active_names().iter().any(|name| !names.contains(name)) {
            tools.stop_waiting();
        }
        tools.activate(names.to_vec());
    }

    /// Takes note that extensions have added or lost tools.
    pub(crate) fn refresh_tools(&self) {
        // Servers connect side by side, and an older list must not come last.
        let _turn = self.refreshing.lock();
        let existing = self.existing_tools();
        self.tools.lock().replace(existing, &self.core.options.tools);
    }

    /// Before a prompt: waits a while for the MCP tools that it must declare, and opens the ways to the others.
    pub(super) async fn ready_servers(&self) {
        let servers = self.core.parts().mcp.clone();
        let exposing = |way| servers.enabled().into_iter().filter(move |it| it.definition.config.exposes(way));
        let direct = join_all(exposing(Exposure::Direct).map(|server| async move { server.settled().await }));
        tokio::time::timeout(SERVER_PATIENCE, direct).await.ok();
        let mut tools = self.tools.lock();
        let has = |way| exposing(way).any(|server| !matches!(server.state(), State::Failed | State::NeedsAuth));
        let has_moved =
            servers.enabled().iter().flat_map(|it| it.tools()).any(|tool| tool.exposure == Exposure::Codemode);
        let needs_scripts = has(Exposure::Codemode) || has_moved;
        if needs_scripts && servers.activates_codemode() {
            tools.offer(CODEMODE, &self.core.options.tools);
        }
        if has(Exposure::Deferred) {
            tools.offer(TOOL_SEARCH, &self.core.options.tools);
        }
        let has_way = tools.active_names().iter().any(|name| [CODEMODE, TOOL_SEARCH].contains(&name.as_str()));
        if !has_way && (needs_scripts || has(Exposure::Deferred)) {
            servers.tell("Neither codemode nor tool_search is active, so some MCP tools cannot be called.".to_owned());
        }
    }

    /// Before a request: asks the active tools how the model is to see the tools.
    pub(super) async fn prepare(&self) {
        let changes = self.core.extensions().prepare_loadout(&self.active_tools()).await;
        self.prompting.lock().changes = Arc::new(changes);
    }

    pub(super) fn changes(&self) -> Arc<LoadoutChanges> {
        self.prompting.lock().changes.clone()
    }

    /// Skills, templates and context files, with those that extensions added.
    pub fn resources(&self) -> Arc<Resources> {
        let base = self.core.parts().resources.get();
        let Some(extended) = &mut self.prompting.lock().extended else { return base };
        if !Arc::ptr_eq(&extended.base, &base) {
            // The project's trust may have been taken away. If it was not, its extensions are asked again.
            extended.added.retain(|file| file.by.zone.tier != Tier::Project);
            *extended = Extended::new(base, std::mem::take(&mut extended.added));
        }
        extended.all.clone()
    }

    pub fn commands(&self) -> Vec<CommandInfo> {
        let resources = self.resources();
        let info = |name, description, source, source_info| CommandInfo { name, description, source, source_info };
        let commands = self.core.extensions().commands().into_iter();
        let commands = commands.map(|it| info(it.name, it.description, CommandSource::Extension, it.source));
        let templates = resources.prompts.iter().cloned();
        let templates = templates.map(|it| info(it.name, Some(it.description), CommandSource::Prompt, it.source_info));
        let skills = resources.skills.iter().cloned();
        let skills = skills
            .map(|it| info(format!("skill:{}", it.name), Some(it.description), CommandSource::Skill, it.source_info));
        commands.chain(templates).chain(skills).collect()
    }

    /// What the system prompt is built from, before any `before_agent_start` handler.
    pub(crate) fn system_prompt_options(&self) -> PromptOptions {
        let mut options = self.resources().prompt_options(&self.core.parts().cwd);
        options.sandbox = self.core.parts().toolbox.surroundings.describe();
        options.selected_tools = self.active_tools();
        let servers = Some(mcp::section(&self.core.parts().mcp)).filter(|text| !text.is_empty());
        options.sections.extend(servers.map(|text| ("mcp_servers".to_owned(), text)));
        options.model = self.selection.model().map(|model| PromptModel {
            id: model.id.clone(),
            name: model.name.clone(),
            provider: model.provider.clone(),
        });
        let (tools, active) = (self.all_tools(), self.active_tools());
        let scripts = ScriptTools { setting: self.core.settings().codemode, active: &active };
        let section = scripts.section(&tools.iter().map(|tool| tool.spec()).collect::<Vec<_>>());
        options.sections.extend((!section.is_empty()).then(|| (CODEMODE.to_owned(), section)));
        for tool in tools {
            options.hidden_tools.extend(scripts.withholds(tool.spec()).then(|| tool.spec().name.clone()));
            let ToolSpec { name, prompt_snippet, prompt_guidelines, .. } = tool.spec();
            let words: Vec<_> = prompt_snippet.iter().flat_map(|snippet| snippet.split_whitespace()).collect();
            if !words.is_empty() {
                options.tool_snippets.insert(name.clone(), words.join(" "));
            }
            if !prompt_guidelines.is_empty() {
                options.tool_guidelines.insert(name.clone(), prompt_guidelines.clone());
            }
        }
        options
    }

    /// `base`, with what the tools and the run's handlers have made of it.
    pub(super) fn prompt_options(&self, mut base: PromptOptions) -> PromptOptions {
        let changes = self.changes();
        base.selected_tools.retain(|name| !changes.hidden_declarations.contains(name));
        let Some(run) = self.prompting.lock().of_run.clone() else { return base };
        base.tool_snippets.extend(run.tool_snippets);
        base.tool_guidelines.extend(run.tool_guidelines);
        let PromptOptions { sandbox, selected_tools, model, tool_snippets, tool_guidelines, .. } = base;
        PromptOptions { sandbox, selected_tools, model, tool_snippets, tool_guidelines, ..run }
    }

    /// Keeps what handlers `chose` when they were `offered` the options, for as long as the run lasts.
    pub(super) fn begin_run_prompt(&self, offered: &PromptOptions, chosen: PromptOptions) {
        if chosen.selected_tools != offered.selected_tools {
            self.set_active_tools(&chosen.selected_tools);
        }
        self.tools.lock().stop_waiting();
        self.prompting.lock().of_run = Some(chosen).filter(|chosen| chosen != offered);
    }

    pub(super) fn end_run_prompt(&self) {
        self.prompting.lock().of_run = None;
    }

    pub(super) fn forced_prompt(&self) -> Option<String> {
        self.prompting.lock().of_run.as_ref()?.force_system_prompt.clone()
    }

    /// The message that brings the transcript's prompt and tools up to date, if they are behind.
    pub(super) fn system_update(&self) -> Result<Option<Arc<Message>>> {
        self.log_active_tools()?;
        let known = SystemMessage::current(self.transcript.session().context().messages.iter().map(Arc::as_ref));
        let SystemMessage { sections, tools_added: declared, .. } = known.unwrap_or_default();
        let sections: Sections = sections.into_iter().filter_map(|(name, text)| Some((name, text?))).collect();
        let scripts = ScriptTools { setting: self.core.settings().codemode, active: &self.active_tools() };
        let active: Vec<_> = self.tools.lock().active().map(|found| found.tool.clone()).collect();
        let active: Vec<_> =
            active.iter().map(|tool| tool.spec()).filter(|tool| !scripts.withholds(tool)).map(declaration).collect();
        let gone = declared.iter().filter(|tool| !active.contains(tool));
        let update = SystemMessage {
            sections: diff_sections(&sections, &self.prompt_options(self.system_prompt_options()).build_sections()?),
            tools_removed: gone.map(|tool| ToolReference { name: tool.name.clone() }).collect(),
            tools_added: active.into_iter().filter(|tool| !declared.contains(tool)).collect(),
            ..SystemMessage::default()
        };
        let changed = update != SystemMessage::default();
        Ok(changed.then(|| Arc::new(SystemMessage { timestamp: now_ms(), ..update }.into())))
    }

    /// Chooses the tools for a session that has just been opened.
    pub(super) fn choose_tools(&self) {
        let (existing, settings, choice) = (self.existing_tools(), self.core.settings(), &self.core.options.tools);
        self.tools.lock().reset(existing, choice.first_tools(settings.default_tools.as_deref()), choice);
        if choice.is_open() {
            self.restore_tools();
        }
    }

    /// Goes back to the tools that the current branch left active.
    pub(super) fn restore_tools(&self) {
        let messages = self.transcript.messages();
        let history = messages.iter().filter_map(|message| match &**message {
            Message::System(update) => Some(update),
            _ => None,
        });
        let history: Vec<_> = history.collect();
        let section = history.iter().rev().find_map(|update| update.sections.get(CODEMODE));
        if !history.is_empty() && !section.and_then(Option::as_deref).is_some_and(ScriptTools::were_withheld) {
            self.tools.lock().restore(&history, &self.core.options.tools);
        }
    }

    /// After a reload: what was active stays so, and every extension's tools start afresh.
    pub(super) fn choose_tools_again(&self, active: Vec<String>) {
        let existing = self.existing_tools();
        self.tools.lock().reset(existing, active, &self.core.options.tools);
    }

    /// Asks extensions for further skills and templates, in place of those that they named before.
    pub(super) async fn discover_resources(&self, reason: Occasion) {
        let parts = self.core.parts();
        let found = parts.extensions.discover_resources(&parts.cwd, reason).await;
        let extended = (!found.is_empty()).then(|| Extended::new(parts.resources.get(), found));
        for warning in extended.iter().flat_map(|extended| &extended.all.warnings) {
            parts.user.warn(Topic::General, warning.clone());
        }
        self.prompting.lock().extended = extended;
    }

    fn existing_tools(&self) -> Vec<Registered> {
        let parts = self.core.parts();
        let off = &parts.resources.get().tools_off;
        let scripts = self.scripts.iter().filter(|tool| !off.contains(&tool.spec().name.as_str())).cloned();
        let built_in =
            parts.toolbox.tools().into_iter().chain(scripts).map(|tool| Registered::new(tool, ZoneId::TOOLS));
        let added = parts
            .extensions
            .tools()
            .into_iter()
            .chain(mcp::tools(&parts.mcp, &parts.toolbox))
            .map(|(zone, tool)| Registered::new(tool, zone));
        built_in.chain(added).collect()
    }

    /// The log has each set of tools before a model is offered it.
    fn log_active_tools(&self) -> Result<()> {
        let tools = self.active_tools();
        if self.tools.lock().logged.as_ref() != Some(&tools) {
            self.core.parts().audit.record(audit::Event::ToolsEnabled { tools: tools.clone() })?;
            self.tools.lock().logged = Some(tools);
        }
        Ok(())
    }
}

fn add_discovered(resources: &mut Resources, DiscoveredFile { kind, path, text, by }: DiscoveredFile) {
    let (source, base_dir) = (format!("extension:{}", by.name()), by.path.parent().map(Into::into));
    let source = SourceInfo { path: path.clone(), source, base_dir, ..SourceInfo::default() };
    match kind {
        ResourceKind::Skill => resources.add_skill(&path, &text, source),
        ResourceKind::Prompt => resources.add_prompt(&path, &text, source),
        ResourceKind::Theme => resources.themes.push(crate::resources::ThemeFile { path, text }),
    }
}

fn declaration(spec: &ToolSpec) -> picket_models::Tool {
    let mut tool = picket_models::Tool::new(&spec.name, &spec.description, spec.parameters.clone());
    tool.extra.extend(spec.extra.get_key_value("constrainedSampling").map(|(name, it)| (name.clone(), it.clone())));
    tool
}

//! The system prompt: named sections, so that a later change costs one section and not the provider's whole cache.

use std::fmt::Write;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use super::{ContextFile, Skill};

const PREAMBLE: &str = "You are a software engineer's assistant, working through Picket, a coding agent whose \
    command is `pi`. You read and change the user's project and run its commands with the tools you are given.";

const SANDBOX: &str = "\
Your tools run in a container, not on the user's machine.
- The project is mounted at its usual path. Other files of the user's machine are absent, and so are their keys \
and environment variables. You are not root, and only the project, your home folder and /tmp are writable.
- A background process keeps running between calls and answers on the container's localhost.
- When the sandbox denies something, the result says which rule did and how to allow it. Pass that on to the user; \
do not look for a way around it.
- To write a Pi extension, skill or package, first read docs/extensions.md and examples/extensions in \
/opt/picket/node_modules/@earendil-works/pi-coding-agent. The user loads your work with /reload.";

/// Pi's `BuildSystemPromptOptions`. Extensions read and change it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PromptOptions {
    /// Stands in for the preamble, the tool list and the rules.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub custom_prompt: Option<String>,
    /// Stands in for everything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force_system_prompt: Option<String>,
    pub selected_tools: Vec<String>,
    pub hidden_tools: Vec<String>,
    pub tool_snippets: IndexMap<String, String>,
    pub tool_guidelines: IndexMap<String, Vec<String>>,
    pub prompt_guidelines: Vec<String>,
    pub append_system_prompt: String,
    /// Further sections, or other texts for built-in ones.
    pub sections: IndexMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<PromptModel>,
    pub cwd: String,
    /// What is mounted and granted.
    pub sandbox: String,
    pub context_files: Vec<ContextFile>,
    pub skills: Vec<Skill>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PromptModel {
    pub id: String,
    pub name: String,
    pub provider: String,
}

#[derive(Debug, thiserror::Error)]
#[error("\"{0}\" cannot name a system prompt section. Use lower-case letters, digits, - and _, and not \"preamble\"")]
pub struct BadSectionName(String);

/// Section texts by name, in the prompt's order.
pub type Sections = IndexMap<String, String>;

impl PromptOptions {
    /// The prompt's sections. [`Self::force_system_prompt`] is not among them.
    pub fn build_sections(&self) -> Result<Sections, BadSectionName> {
        if let Some(bad) = self.sections.keys().find(|name| !is_section_name(name)) {
            return Err(BadSectionName(bad.clone()));
        }
        let custom = self.custom_prompt.as_deref().filter(|prompt| !prompt.is_empty());
        let mut bodies = IndexMap::new();
        if custom.is_none() {
            bodies.insert("tools", self.tool_list());
            bodies.insert("rules", self.rules());
        }
        bodies.insert("sandbox", format!("{SANDBOX}{}", self.sandbox));
        bodies.insert("addendum", self.append_system_prompt.clone());
        bodies.insert("project_context", self.project_context());
        bodies.insert("skills", self.skill_list());
        if let Some(PromptModel { id, name, provider }) = &self.model {
            bodies.insert("model", format!("The model answering is {name} ({provider}/{id})."));
        }
        bodies.insert("cwd", self.cwd.clone());
        let extra = self.sections.iter().filter(|(_, body)| !body.is_empty());
        bodies.extend(extra.map(|(name, body)| (name.as_str(), body.clone())));

        let mut sections = Sections::from([("preamble".to_owned(), custom.unwrap_or(PREAMBLE).to_owned())]);
        let bodies = bodies.into_iter().filter(|(_, body)| !body.is_empty());
        sections.extend(bodies.map(|(name, body)| (name.to_owned(), format!("<{name}>\n{body}\n</{name}>"))));
        Ok(sections)
    }

    /// The whole prompt as one text.
    pub fn build_text(&self) -> Result<String, BadSectionName> {
        match &self.force_system_prompt {
            Some(forced) => Ok(forced.clone()),
            None => Ok(self.build_sections()?.into_values().collect::<Vec<_>>().join("\n\n")),
        }
    }

    fn declared_tools(&self) -> impl Iterator<Item = &String> {
        self.selected_tools.iter().filter(|tool| !self.hidden_tools.contains(tool))
    }

    fn declares(&self, name: &str) -> bool {
        self.declared_tools().any(|tool| tool == name)
    }

    fn tool_list(&self) -> String {
        let line = |name| Some(format!("- {name}: {}\n", self.tool_snippets.get(name)?));
        let listed: String = self.declared_tools().filter_map(line).collect();
        listed + "Your tool declarations are the full list."
    }

    fn rules(&self) -> String {
        let mut rules = IndexSet::new();
        if self.declares("bash") && !["grep", "find", "ls"].iter().any(|tool| self.declares(tool)) {
            rules.insert("List and search files with bash; rg is installed.");
        }
        let of_tools = self.declared_tools().filter_map(|tool| self.tool_guidelines.get(tool)).flatten();
        rules.extend(of_tools.chain(&self.prompt_guidelines).map(|rule| rule.trim()).filter(|rule| !rule.is_empty()));
        rules.insert("Keep answers short, and name the files you mean by their paths.");
        rules.iter().map(|rule| format!("- {rule}")).collect::<Vec<_>>().join("\n")
    }

    fn project_context(&self) -> String {
        if self.context_files.is_empty() {
            return String::new();
        }
        let mut text = "Follow these instructions from the user and the project.".to_owned();
        for ContextFile { path, content } in &self.context_files {
            let path = escape(&path.to_string_lossy());
            let _ = write!(text, "\n\n<project_instructions path=\"{path}\">\n{content}\n</project_instructions>");
        }
        text
    }

    fn skill_list(&self) -> String {
        let can_read = self.selected_tools.iter().any(|tool| tool == "read" || tool == "bash");
        let mut offered = self.skills.iter().filter(|skill| !skill.disable_model_invocation).peekable();
        if !can_read || offered.peek().is_none() {
            return String::new();
        }
        let mut text = "When a task fits one of these skills, read its file first and follow it. Paths in a skill \
            start from the folder of its file.\n\n<available_skills>\n"
            .to_owned();
        for skill in offered {
            let _ = writeln!(
                text,
                "  <skill>\n    <name>{}</name>\n    <description>{}</description>\n    <location>{}</location>\n  </skill>",
                escape(&skill.name),
                escape(&skill.description),
                escape(&skill.file_path.to_string_lossy()),
            );
        }
        text + "</available_skills>"
    }
}

/// What turns `previous` into `current`: each changed text, and `None` for a section that is gone.
pub fn diff_sections(previous: &Sections, current: &Sections) -> IndexMap<String, Option<String>> {
    let changed = current.iter().filter(|(name, text)| previous.get(*name) != Some(text));
    let removed = previous.keys().filter(|name| !current.contains_key(*name));
    changed
        .map(|(name, text)| (name.clone(), Some(text.clone())))
        .chain(removed.map(|name| (name.clone(), None)))
        .collect()
}

fn is_section_name(name: &str) -> bool {
    name != "preamble"
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '-' | '_'))
}

pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

//! What the user, the team and the project give the agent: extensions, skills, prompt templates and instructions.
//!
//! [`Loader`] finds them. A project's come only from the snapshot that its trust decision returned.

mod attachments;
mod code;
mod discovery;
mod filter;
mod frontmatter;
mod loader;
mod mounts;
mod picture;
mod prompts;
mod servers;
mod skills;
mod switches;
mod system_prompt;
mod walk;

use std::path::{Path, PathBuf};

use picket_trust::files::FileError;
use picket_trust::tree::TreeError;
use serde::{Deserialize, Serialize};

pub use attachments::{Attachments, attach};
pub use code::{Code, Exposed, ExtensionFile, fingerprint};
pub use loader::{Loader, ResourceFlags};
pub use mounts::ReadOnly;
pub use picture::{IMAGE_LIMIT, ImageError, Picture};
pub use prompts::PromptTemplate;
pub use servers::ServerList;
pub use skills::Skill;
pub use switches::Switch;
pub use system_prompt::{BadSectionName, PromptModel, PromptOptions, Sections, diff_sections};

use crate::packages::BadSource;

pub const CODEMODE: &str = "codemode";
pub const TOOL_SEARCH: &str = "tool_search";

#[derive(Debug, thiserror::Error)]
pub enum ResourceError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Source(#[from] BadSource),
    #[error("cannot take a snapshot of the extension code in the workspace: {0}")]
    Snapshot(#[from] TreeError),
    #[error("{flag} names {}, which does not exist", path.display())]
    Missing { flag: &'static str, path: PathBuf },
    #[error("-e {0} holds no extension, skill or prompt. Name a .ts or .js file, or a folder with an index.ts")]
    Empty(String),
    #[error("cannot attach {}: {cause}", path.display())]
    Image { path: PathBuf, cause: ImageError },
}

/// Pi's `SourceInfo`: where a resource came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SourceInfo {
    pub path: PathBuf,
    /// `auto` for a conventional folder, `local` for a path in settings, `cli`, `builtin`, or a package's source.
    pub source: String,
    pub scope: Scope,
    pub origin: SourceOrigin,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    User,
    Team,
    Project,
    #[default]
    Temporary,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SourceOrigin {
    #[default]
    TopLevel,
    Package,
}

/// An `AGENTS.md` or `CLAUDE.md`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContextFile {
    pub path: PathBuf,
    pub content: String,
}

/// A theme, which the interface parses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThemeFile {
    pub path: PathBuf,
    pub text: String,
}

/// The texts that go into prompts, and the themes.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    pub skills: Vec<Skill>,
    pub prompts: Vec<PromptTemplate>,
    /// Of two with one name, the first counts.
    pub themes: Vec<ThemeFile>,
    pub context_files: Vec<ContextFile>,
    /// `--system-prompt` or `SYSTEM.md`.
    pub system_prompt: Option<String>,
    /// `--append-system-prompt` or `APPEND_SYSTEM.md`.
    pub append_system_prompt: String,
    /// The profile's `APPEND_SYSTEM.md` and `AGENTS.md`. They come first, and nothing takes their place.
    pub team_addition: Option<String>,
    pub team_context: Option<ContextFile>,
    /// The tools of Pi's built-in extensions that the settings or a flag turn off.
    pub tools_off: Vec<&'static str>,
    /// What the tools zone mounts, so that the model can read the skills.
    pub skill_mounts: Vec<ReadOnly>,
    /// What was skipped, and why.
    pub warnings: Vec<String>,
}

impl Resources {
    /// The text that `/skill:name ...` or `/template ...` stands for. `None` for any other input.
    pub fn expand(&self, input: &str) -> Option<String> {
        let command = input.strip_prefix('/')?;
        let (name, arguments) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
        match name.strip_prefix("skill:") {
            Some(name) => Some(self.skills.iter().find(|skill| skill.name == name)?.invoke(arguments.trim())),
            None => Some(self.prompts.iter().find(|prompt| prompt.name == name)?.fill(arguments)),
        }
    }

    /// The options for a prompt with these resources. The tools and the model are the caller's to add.
    pub fn prompt_options(&self, cwd: &Path) -> PromptOptions {
        let additions = self.team_addition.iter().chain([&self.append_system_prompt]).filter(|text| !text.is_empty());
        PromptOptions {
            custom_prompt: self.system_prompt.clone(),
            append_system_prompt: additions.map(String::as_str).collect::<Vec<_>>().join("\n\n"),
            cwd: cwd.to_string_lossy().into_owned(),
            context_files: self.team_context.iter().chain(&self.context_files).cloned().collect(),
            skills: self.skills.clone(),
            ..PromptOptions::default()
        }
    }

    /// Adds the skill whose file, at `path` in the tools zone, holds `text`. Nothing is opened. A problem goes to the
    /// warnings. Of two skills with one name, the first stays.
    pub fn add_skill(&mut self, path: &Path, text: &str, source: SourceInfo) {
        let Some(skill) = Skill::parse(path, text, source, &mut self.warnings) else { return };
        match self.skills.iter().find(|known| known.name == skill.name) {
            Some(known) => self.warnings.extend(clash("skill", &skill.name, &known.source_info, &skill.source_info)),
            None => self.skills.push(skill),
        }
    }

    /// [`Self::add_skill`] for a prompt template.
    pub fn add_prompt(&mut self, path: &Path, text: &str, source: SourceInfo) {
        let Some(prompt) = PromptTemplate::parse(path, text, source, &mut self.warnings) else { return };
        match self.prompts.iter().find(|known| known.name == prompt.name) {
            Some(known) => self.warnings.extend(clash("prompt", &prompt.name, &known.source_info, &prompt.source_info)),
            None => self.prompts.push(prompt),
        }
    }
}

fn clash(kind: &str, name: &str, kept: &SourceInfo, skipped: &SourceInfo) -> Option<String> {
    let (kept, skipped) = (&kept.path, &skipped.path);
    (kept != skipped).then(|| format!("{} is skipped: {} is the {kind} \"{name}\"", skipped.display(), kept.display()))
}

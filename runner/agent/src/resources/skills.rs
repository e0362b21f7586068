//! Skills: instructions that the model reads when a task calls for them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::SourceInfo;
use super::frontmatter::Document;
use super::system_prompt::escape;

const NAME_LIMIT: usize = 64;
const DESCRIPTION_LIMIT: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Skill {
    pub name: String,
    pub description: String,
    /// Where the tools zone finds it.
    pub file_path: PathBuf,
    pub base_dir: PathBuf,
    pub source_info: SourceInfo,
    /// The model is not told of it; only `/skill:name` brings it in.
    pub disable_model_invocation: bool,
    #[serde(skip)]
    body: Arc<str>,
}

impl Skill {
    pub(super) fn parse(path: &Path, text: &str, source_info: SourceInfo, warnings: &mut Vec<String>) -> Option<Self> {
        let shown = source_info.path.display();
        let document =
            Document::parse(text).map_err(|error| warnings.push(format!("{shown}, {error}. It is skipped"))).ok()?;
        let Some(description) = document.text("description") else {
            // Any other Markdown file among the skills may be a README.
            if path.ends_with("SKILL.md") {
                warnings.push(format!("{shown} is skipped: give it a description in its front matter"));
            }
            return None;
        };
        let folder = source_info.path.parent().and_then(Path::file_name).unwrap_or_default();
        let name = document.text("name").unwrap_or_else(|| folder.to_string_lossy().into_owned());
        let is_word =
            |word: &str| !word.is_empty() && word.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9'));
        if name.len() > NAME_LIMIT || !name.split('-').all(is_word) {
            warnings
                .push(format!("{shown}: a skill's name should be at most {NAME_LIMIT} of a-z, 0-9 and single hyphens"));
        }
        if description.chars().count() > DESCRIPTION_LIMIT {
            warnings.push(format!("{shown}: a skill's description should be at most {DESCRIPTION_LIMIT} characters"));
        }
        Some(Self {
            name,
            description,
            file_path: path.to_owned(),
            base_dir: path.parent().unwrap_or(path).to_owned(),
            source_info,
            disable_model_invocation: document.is_true("disable-model-invocation"),
            body: document.body.into(),
        })
    }

    /// The message for `/skill:name request`.
    pub(super) fn invoke(&self, request: &str) -> String {
        let (name, location) = (escape(&self.name), escape(&self.file_path.to_string_lossy()));
        let (folder, body) = (self.base_dir.display(), &self.body);
        let block = format!(
            "<skill name=\"{name}\" location=\"{location}\">\nIts paths start from {folder}.\n\n{body}\n</skill>"
        );
        if request.is_empty() { block } else { format!("{block}\n\n{request}") }
    }
}

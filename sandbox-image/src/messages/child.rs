//! The `pi` command of an extension zone. It asks the host for a child session, and this is all that it can say.

use serde::{Deserialize, Serialize};
use ts_rs::TS;

/// No field can change trust, policy or mounts, and none names a file for the host to open: the command reads what
/// its arguments name in its own zone. The reply is the command's exit code.
#[derive(Debug, Default, Deserialize, TS)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct ChildRequest {
    pub prompts: Vec<String>,
    /// Whether to write every event, and not the last answer's text.
    pub json: bool,
    /// A folder of the tools zone.
    pub cwd: String,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub thinking: Option<String>,
    pub tools: Option<Vec<String>>,
    pub exclude_tools: Vec<String>,
    pub no_tools: bool,
    pub system_prompt: Option<String>,
    pub append_system_prompt: Vec<String>,
    pub no_skills: bool,
    pub no_context_files: bool,
}

/// A line of the command's output.
#[derive(Debug, Serialize, TS)]
#[serde(rename_all = "lowercase")]
pub enum ChildOutput {
    Stdout(String),
    Stderr(String),
}

messages! {
    requests {}
    types { ChildRequest, ChildOutput }
}

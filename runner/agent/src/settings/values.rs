//! The settings that Picket acts on, with Pi's names and defaults.

use std::collections::HashMap;
use std::time::Duration;

use picket_models::{Options, ThinkingBudgets, ThinkingLevel};
use serde::{Deserialize, Serialize};

use super::display::{
    DoubleEscape, ExitOutput, Markdown, Notices, OrAuto, QuietStartup, Scrollbar, Terminal, TreeFilter, TuiMode,
};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    pub default_provider: Option<String>,
    pub default_model: Option<String>,
    pub default_thinking_level: Option<ThinkingLevel>,
    /// By `provider/modelId`.
    pub model_thinking_levels: HashMap<String, ThinkingLevel>,
    pub thinking_budgets: ThinkingBudgets,
    pub enabled_models: Vec<String>,
    pub steering_mode: QueueMode,
    pub follow_up_mode: QueueMode,
    pub default_project_trust: DefaultTrust,
    /// The layers' lists as one: plain names form the selection, then `+name` and `-name` apply in order.
    pub default_tools: Option<Vec<String>>,
    pub session_dir: Option<String>,
    pub compaction: Compaction,
    pub branch_summary: BranchSummary,
    pub retry: Retry,
    pub http_idle_timeout_ms: Timeout,
    pub http_proxy: Option<String>,
    pub cache_warming: CacheWarming,
    pub transport: Option<String>,
    pub websocket_connect_timeout_ms: Option<Timeout>,
    /// A path in the tools zone.
    pub shell_path: Option<String>,
    pub shell_command_prefix: Option<String>,
    pub enable_skill_commands: bool,
    pub images: Images,
    pub theme: Option<String>,
    pub hide_thinking_block: bool,
    pub quiet_startup: QuietStartup,
    pub external_editor: Option<String>,
    pub double_escape_action: DoubleEscape,
    pub tree_filter_mode: TreeFilter,
    pub autocomplete_max_visible: usize,
    pub tui_mode: TuiMode,
    pub fullscreen_exit_output: ExitOutput,
    pub fullscreen_scrollbar: Scrollbar,
    pub fullscreen_copy_on_select: bool,
    pub fullscreen_wheel_scroll_lines: OrAuto<usize>,
    pub editor_padding_x: usize,
    pub output_pad: usize,
    pub terminal: Terminal,
    pub markdown: Markdown,
    pub notices: Notices,
    pub collapse_changelog: bool,
    pub codemode: Codemode,
    pub(super) npm_command: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            default_provider: None,
            default_model: None,
            default_thinking_level: None,
            model_thinking_levels: HashMap::new(),
            thinking_budgets: ThinkingBudgets::default(),
            enabled_models: Vec::new(),
            steering_mode: QueueMode::default(),
            follow_up_mode: QueueMode::default(),
            default_project_trust: DefaultTrust::default(),
            default_tools: None,
            session_dir: None,
            compaction: Compaction::default(),
            branch_summary: BranchSummary::default(),
            retry: Retry::default(),
            http_idle_timeout_ms: Timeout::Millis(300_000),
            http_proxy: None,
            cache_warming: CacheWarming::default(),
            transport: None,
            websocket_connect_timeout_ms: None,
            shell_path: None,
            shell_command_prefix: None,
            enable_skill_commands: true,
            images: Images::default(),
            theme: None,
            hide_thinking_block: false,
            quiet_startup: QuietStartup::All(false),
            external_editor: None,
            double_escape_action: DoubleEscape::default(),
            tree_filter_mode: TreeFilter::default(),
            autocomplete_max_visible: 5,
            tui_mode: TuiMode::default(),
            fullscreen_exit_output: ExitOutput::default(),
            fullscreen_scrollbar: Scrollbar::default(),
            fullscreen_copy_on_select: true,
            fullscreen_wheel_scroll_lines: OrAuto::AUTO,
            editor_padding_x: 0,
            output_pad: 1,
            terminal: Terminal::default(),
            markdown: Markdown::default(),
            notices: Notices::default(),
            collapse_changelog: false,
            codemode: Codemode::default(),
            npm_command: Vec::new(),
        }
    }
}

impl Settings {
    /// `npmCommand`, if it runs npm. Another manager would not take npm's arguments, or keep its layout.
    pub fn npm_command(&self) -> Option<&[String]> {
        let is_npm = |word: &String| word.rsplit('/').next() == Some("npm");
        self.npm_command.iter().any(is_npm).then_some(&self.npm_command)
    }

    pub fn request_options(&self) -> Options {
        let ProviderRetry { max_retry_delay_ms, max_retries, timeout_ms } = self.retry.provider;
        Options {
            thinking_budgets: self.thinking_budgets,
            idle_timeout: Some(self.http_idle_timeout_ms.duration().unwrap_or_default()),
            accept_timeout: timeout_ms.and_then(Timeout::duration),
            max_retries,
            max_retry_delay: Timeout::Millis(max_retry_delay_ms).duration(),
            transport: self.transport.clone(),
            websocket_timeout: self.websocket_connect_timeout_ms.map(|limit| limit.duration().unwrap_or_default()),
            ..Options::default()
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Codemode {
    pub mode: CodemodeMode,
    /// The tokens that the prompt may spend on declaring tools that only scripts can call.
    pub inline_budget: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CodemodeMode {
    #[default]
    On,
    /// The model reaches the other tools through scripts alone.
    Only,
}

/// When the provider's prompt cache is kept alive: never, during a run, or between runs too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CacheWarming {
    Off,
    Streaming,
    #[default]
    Idle,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum QueueMode {
    All,
    #[default]
    OneAtATime,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DefaultTrust {
    #[default]
    Ask,
    Always,
    Never,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Compaction {
    pub enabled: bool,
    reserve_tokens: u64,
    keep_recent_tokens: u64,
    model_overrides: HashMap<String, CompactionOverride>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CompactionOverride {
    reserve_tokens: Option<u64>,
    keep_recent_tokens: Option<u64>,
}

/// Pi's `CompactionSettings`: what holds for one model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CompactionLimits {
    pub enabled: bool,
    pub reserve_tokens: u64,
    pub keep_recent_tokens: u64,
}

impl Default for Compaction {
    fn default() -> Self {
        Self { enabled: true, reserve_tokens: 16_384, keep_recent_tokens: 20_000, model_overrides: HashMap::new() }
    }
}

impl Compaction {
    pub fn for_model(&self, provider: &str, model: &str) -> CompactionLimits {
        let own = self.model_overrides.get(&format!("{provider}/{model}")).copied().unwrap_or_default();
        CompactionLimits {
            enabled: self.enabled,
            reserve_tokens: own.reserve_tokens.unwrap_or(self.reserve_tokens),
            keep_recent_tokens: own.keep_recent_tokens.unwrap_or(self.keep_recent_tokens),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BranchSummary {
    pub reserve_tokens: u64,
    pub skip_prompt: bool,
}

impl Default for BranchSummary {
    fn default() -> Self {
        Self { reserve_tokens: 16_384, skip_prompt: false }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Retry {
    pub enabled: bool,
    pub max_retries: u32,
    pub base_delay_ms: u64,
    pub max_agent_delay_ms: u64,
    pub provider: ProviderRetry,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            enabled: true,
            max_retries: 3,
            base_delay_ms: 2000,
            max_agent_delay_ms: 60_000,
            provider: ProviderRetry::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProviderRetry {
    /// The longest wait that a provider may ask for. Zero means any.
    pub max_retry_delay_ms: u64,
    pub max_retries: u32,
    pub timeout_ms: Option<Timeout>,
}

impl Default for ProviderRetry {
    fn default() -> Self {
        Self { max_retry_delay_ms: 60_000, max_retries: 0, timeout_ms: None }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(untagged, expecting = "a number of milliseconds or \"disabled\"")]
pub enum Timeout {
    Millis(u64),
    Word(Disabled),
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Disabled {
    Disabled,
}

impl Timeout {
    /// `None` when there is no limit.
    pub fn duration(self) -> Option<Duration> {
        match self {
            Self::Millis(0) | Self::Word(Disabled::Disabled) => None,
            Self::Millis(millis) => Some(Duration::from_millis(millis)),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Images {
    pub auto_resize: bool,
    pub block_images: bool,
}

impl Default for Images {
    fn default() -> Self {
        Self { auto_resize: true, block_images: false }
    }
}

/// The resources that one settings file names. These lists are never merged: each keeps its owner.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceSettings {
    pub packages: Vec<PackageSetting>,
    pub extensions: Vec<String>,
    pub skills: Vec<String>,
    pub prompts: Vec<String>,
    pub themes: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "a package source, or an object with a \"source\"")]
pub enum PackageSetting {
    Source(String),
    Filtered(PackageFilter),
}

/// Which of a package's resources load. A list that is left out means all of that kind.
#[derive(Clone, Debug, Deserialize)]
pub struct PackageFilter {
    pub source: String,
    /// When false, only what the lists name loads.
    pub autoload: Option<bool>,
    pub extensions: Option<Vec<String>>,
    pub skills: Option<Vec<String>>,
    pub prompts: Option<Vec<String>>,
    pub themes: Option<Vec<String>>,
}

impl PackageSetting {
    pub fn source(&self) -> &str {
        match self {
            Self::Source(source) | Self::Filtered(PackageFilter { source, .. }) => source,
        }
    }
}

//! The command line's flags and their help.

use std::num::NonZeroU32;
use std::path::PathBuf;

use picket_agent::settings::{SettingsError, SettingsStore};
use picket_models::ThinkingLevel;
use picket_policy::{Budget, Dollars, Level, Period};
use picket_run::Options;

/// A mistake in the arguments that is found after parsing. The exit code is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    #[default]
    Text,
    Json,
    Rpc,
}

/// The arguments of a run of the agent.
#[derive(Clone, Default, clap::Args)]
pub struct RunFlags {
    /// Prompts, sent in turn. @FILE adds a text file or an image to the first
    #[arg(value_name = "MESSAGE")]
    pub words: Vec<String>,
    /// Answer the prompts and exit
    #[arg(short, long)]
    pub print: bool,
    /// What to write on standard output
    #[arg(long, value_enum, default_value_t)]
    pub mode: Mode,
    #[command(flatten)]
    pub model: ModelFlags,
    #[command(flatten)]
    pub session: SessionFlags,
    #[command(flatten)]
    pub tools: ToolFlags,
    #[command(flatten)]
    pub resources: ResourceFlags,
    #[command(flatten)]
    pub sandbox: SandboxFlags,
    #[command(flatten)]
    pub unattended: UnattendedFlags,
    #[command(flatten)]
    pub display: DisplayFlags,
    /// Whether `--help` was given. It is answered once the extensions' flags are known.
    #[arg(skip)]
    pub wants_help: bool,
    /// Long flags that Picket does not know, for extensions to claim.
    #[arg(skip)]
    pub extension_flags: Vec<(String, Option<String>)>,
}

impl RunFlags {
    pub fn options(&self) -> Options {
        let flags = self.resources.clone();
        let resources = picket_agent::resources::ResourceFlags {
            extensions: flags.extension,
            skills: flags.skill,
            prompts: flags.prompt_template,
            themes: flags.theme,
            no_themes: flags.no_themes,
            no_extensions: flags.no_extensions,
            no_mcp: flags.no_mcp,
            no_skills: flags.no_skills,
            no_prompts: flags.no_prompt_templates,
            no_context_files: flags.no_context_files,
            system_prompt: flags.system_prompt,
            append_system_prompt: flags.append_system_prompt,
        };
        let budget = Budget::of_flags(self.unattended.max_turns, self.unattended.max_cost, self.unattended.timeout);
        Options { offline: flags.offline, sessions: self.session.folder(), resources, budget, ..self.sandbox.options() }
    }
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Models")]
pub struct ModelFlags {
    /// Look for --model at this provider alone
    #[arg(long, value_name = "NAME", requires = "model")]
    pub provider: Option<String>,
    /// The model: an id or a part of one, as [PROVIDER/]MODEL[:THINKING]
    #[arg(long, value_name = "PATTERN")]
    pub model: Option<String>,
    /// A key for the chosen model, for this run
    #[arg(long, value_name = "KEY")]
    pub api_key: Option<String>,
    /// How much the model thinks
    #[arg(long, value_name = "LEVEL", value_parser = ThinkingLevel::ALL.map(ThinkingLevel::as_str))]
    pub thinking: Option<String>,
    /// The models to cycle through
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub models: Vec<String>,
    /// List the models that have a key, and exit
    #[arg(long, value_name = "SEARCH", num_args = 0..=1, default_missing_value = "")]
    pub list_models: Option<String>,
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Sessions")]
pub struct SessionFlags {
    /// Continue this folder's latest session
    #[arg(short = 'c', long = "continue")]
    pub latest: bool,
    /// Pick a session to resume
    #[arg(short, long)]
    pub resume: bool,
    /// Resume this session, in its own folder
    #[arg(long, value_name = "PATH|ID")]
    pub session: Option<String>,
    /// Open this folder's session with this id, or create it
    #[arg(long, value_name = "ID", conflicts_with_all = ["session", "latest", "resume"])]
    pub session_id: Option<String>,
    /// Copy this session into a new one in this folder
    #[arg(long, value_name = "PATH|ID", conflicts_with_all = ["session", "latest", "resume", "no_session"])]
    pub fork: Option<String>,
    /// Keep sessions in this folder
    #[arg(long, value_name = "DIR")]
    pub session_dir: Option<PathBuf>,
    /// Do not save the session
    #[arg(long)]
    pub no_session: bool,
    /// Write this session as a web page, to the file that follows or a new one, and exit
    #[arg(long, value_name = "PATH|ID")]
    pub export: Option<String>,
    /// Name the session
    #[arg(short, long)]
    pub name: Option<String>,
}

impl SessionFlags {
    /// Where the flag or the variable says that sessions are kept.
    pub fn folder(&self) -> Option<PathBuf> {
        let from_env = std::env::var_os("PI_CODING_AGENT_SESSION_DIR").filter(|folder| !folder.is_empty());
        self.session_dir.clone().or(from_env.map(PathBuf::from))
    }
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Tools")]
pub struct ToolFlags {
    /// Enable these tools alone, or change the default set with +NAME and -NAME
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', allow_hyphen_values = true)]
    pub tools: Option<Vec<String>>,
    /// Disable these tools (-xt)
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub exclude_tools: Vec<String>,
    /// Disable the built-in tools (-nbt)
    #[arg(long)]
    pub no_builtin_tools: bool,
    /// Disable all tools (-nt)
    #[arg(long)]
    pub no_tools: bool,
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Resources")]
pub struct ResourceFlags {
    /// Load an extension in the user zone
    #[arg(short, long, value_name = "PATH")]
    pub extension: Vec<String>,
    /// Load no extensions but those of -e and of the team profile (-ne)
    #[arg(long)]
    pub no_extensions: bool,
    /// Connect to no MCP server
    #[arg(long)]
    pub no_mcp: bool,
    /// Fetch no missing package
    #[arg(long)]
    pub offline: bool,
    /// Load a skill
    #[arg(long, value_name = "PATH")]
    pub skill: Vec<String>,
    /// Load no skills but those of --skill (-ns)
    #[arg(long)]
    pub no_skills: bool,
    /// Load a prompt template
    #[arg(long, value_name = "PATH")]
    pub prompt_template: Vec<String>,
    /// Load no templates but those of --prompt-template (-np)
    #[arg(long)]
    pub no_prompt_templates: bool,
    /// Do not read AGENTS.md or CLAUDE.md (-nc)
    #[arg(long)]
    pub no_context_files: bool,
    /// Replace the system prompt
    #[arg(long, value_name = "TEXT|PATH", allow_hyphen_values = true)]
    pub system_prompt: Option<String>,
    /// Add to the system prompt
    #[arg(long, value_name = "TEXT|PATH", allow_hyphen_values = true)]
    pub append_system_prompt: Vec<String>,
    /// Load a theme, or a folder of them
    #[arg(long, value_name = "PATH")]
    pub theme: Vec<String>,
    /// Load no themes but those of --theme
    #[arg(long)]
    pub no_themes: bool,
}

/// A trust decision for one command.
#[derive(Clone, Copy, Default, clap::Args)]
#[group(multiple = false)]
pub struct TrustFlags {
    /// Trust the project's resources this time
    #[arg(short, long)]
    approve: bool,
    /// Load the project's resources as restricted this time
    #[arg(long)]
    restricted: bool,
    /// Leave the project's resources out this time (-na)
    #[arg(long)]
    no_approve: bool,
}

impl TrustFlags {
    pub fn level(self) -> Option<Level> {
        [(self.approve, Level::Trusted), (self.restricted, Level::Restricted), (self.no_approve, Level::Denied)]
            .into_iter()
            .find_map(|(given, level)| given.then_some(level))
    }
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Trust and sandbox")]
pub struct SandboxFlags {
    #[command(flatten)]
    pub trust: TrustFlags,
    /// Throw-away homes, and no secrets or forwards
    #[arg(long)]
    pub ephemeral: bool,
    /// Mount a host path too, read-only unless it ends in ":rw"
    #[arg(long, value_name = "PATH[:rw]")]
    pub mount: Vec<String>,
    /// Work in a copy of the workspace, whose changes `pi changes apply` brings back
    #[arg(long, value_name = "NAME", require_equals = true, value_parser = stage_name)]
    pub stage: Option<Option<String>>,
    /// Lead this port of the host's localhost to the tools zone
    #[arg(long, value_name = "PORT[:ZONE_PORT]")]
    pub publish: Vec<picket_policy::Published>,
    /// Exit with 1 if policy denied anything
    #[arg(long)]
    pub fail_on_denial: bool,
}

impl SandboxFlags {
    pub fn options(&self) -> Options {
        Options {
            trust: self.trust.level(),
            ephemeral: self.ephemeral,
            mounts: self.mount.clone(),
            stage: self.stage.clone(),
            publish: self.publish.clone(),
            ..Options::default()
        }
    }
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Unattended runs")]
pub struct UnattendedFlags {
    /// Stop, with exit code 3, rather than make more requests to a model
    #[arg(long, value_name = "N")]
    max_turns: Option<NonZeroU32>,
    /// Stop once the requests have cost this much
    #[arg(long, value_name = "USD")]
    max_cost: Option<Dollars>,
    /// Stop after this long, such as 90s or 30m
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Period>,
    /// Write the outcome there as JSON, however the run ends
    #[arg(long, value_name = "FILE")]
    pub result: Option<PathBuf>,
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Interface")]
pub struct DisplayFlags {
    /// Start with this theme: system, dark, light, or one that is loaded
    #[arg(long, value_name = "NAME")]
    use_theme: Option<String>,
    /// Take the whole screen, or keep to the terminal's own scrollback
    #[arg(long, value_name = "MODE", value_parser = ["fullscreen", "regular"])]
    tui_mode: Option<String>,
    /// List what was loaded, whatever quietStartup says
    #[arg(long)]
    verbose: bool,
}

impl DisplayFlags {
    pub fn lay_over(&self, settings: &SettingsStore) -> Result<(), SettingsError> {
        let values = [
            ("theme", self.use_theme.as_deref().map(Into::into)),
            ("tuiMode", self.tui_mode.as_deref().map(Into::into)),
            ("quietStartup", self.verbose.then_some(serde_json::Value::Bool(false))),
        ];
        values.into_iter().try_for_each(|(key, value)| value.map_or(Ok(()), |value| settings.set_for_run(key, value)))
    }
}

fn stage_name(name: &str) -> Result<String, picket_changes::ChangesError> {
    picket_changes::check_name(name).map(|()| name.to_owned())
}

//! The built-in `/commands`.

mod model;
mod output;
mod sessions;
mod settings;
mod tree;

use async_trait::async_trait;
use picket_agent::{Agent, AgentError};
use picket_policy::Level;
use picket_trust::view::View;
use ratatui::text::Line;

use crate::app::{App, Session};
use crate::interface::Interface;
use crate::lines;
use crate::theme::Token;
use crate::transcript::Content;

/// Shown to the user as it is.
pub type CommandError = Box<dyn std::error::Error + Send + Sync>;
type Outcome = Result<(), CommandError>;

/// What the bar shows.
pub struct Posture {
    pub trust: Level,
    /// A word or two, such as `off` or `3 allowed`.
    pub network: String,
    pub stage: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StationCommand {
    Login,
    Logout,
    Trust,
    Sandbox,
    Allow,
    Mcp,
    Llama,
    Changes,
    Undo,
    Redo,
    Audit,
    Changelog,
}

/// The host's side of the interface: keys, trust, the sandbox and the audit log.
#[async_trait]
pub trait Station: Send + Sync {
    /// Called for every frame.
    fn posture(&self) -> Posture;

    /// The workspace of the session that is open.
    fn workspace(&self) -> Option<View>;

    async fn run(&self, command: StationCommand, argument: &str, agent: &Agent) -> Result<(), CommandError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Model,
    ScopedModels,
    Thinking,
    New,
    Resume,
    Name,
    Session,
    Tree,
    Fork,
    Clone,
    Compact,
    Export,
    Import,
    Output,
    Copy,
    Reload,
    Settings,
    Hotkeys,
    Quit,
    Station(StationCommand),
}

pub const ALL: &[(Command, &str, &str)] = &[
    (Command::Model, "model", "Choose a model"),
    (Command::ScopedModels, "scoped-models", "Choose the models to cycle through"),
    (Command::Thinking, "thinking", "Set how much the model thinks"),
    (Command::New, "new", "Start a new session"),
    (Command::Resume, "resume", "Go on with another session"),
    (Command::Name, "name", "Name this session"),
    (Command::Session, "session", "Show this session's file, tokens and cost"),
    (Command::Tree, "tree", "Go to any earlier point of this session"),
    (Command::Fork, "fork", "Start a new session from one of your messages"),
    (Command::Clone, "clone", "Copy this session and go on in the copy"),
    (Command::Compact, "compact", "Summarise the conversation to free context"),
    (Command::Export, "export", "Write this session as a web page, or this branch as JSONL"),
    (Command::Import, "import", "Go on with a copy of a session's file"),
    (Command::Output, "output", "Show or save all of an output that was cut"),
    (Command::Copy, "copy", "Copy the last answer"),
    (Command::Station(StationCommand::Trust), "trust", "Inspect or change this project's trust"),
    (Command::Station(StationCommand::Sandbox), "sandbox", "Show the zones, their grants and what runs in them"),
    (Command::Station(StationCommand::Allow), "allow", "Grant a host, a port, a mount or a hidden file"),
    (Command::Station(StationCommand::Mcp), "mcp", "Show and manage the MCP servers"),
    (Command::Station(StationCommand::Llama), "llama", "Load, unload and download llama.cpp's models"),
    (Command::Station(StationCommand::Changes), "changes", "Review what the last prompt, or the stage, has changed"),
    (Command::Station(StationCommand::Undo), "undo", "Take back what the last prompt changed"),
    (Command::Station(StationCommand::Redo), "redo", "Reverse the last /undo"),
    (Command::Station(StationCommand::Audit), "audit", "Search this run's audit log"),
    (Command::Station(StationCommand::Login), "login", "Store a provider's key in the keyring"),
    (Command::Station(StationCommand::Logout), "logout", "Remove a provider's key"),
    (Command::Reload, "reload", "Load extensions, resources, themes and keys again"),
    (Command::Settings, "settings", "Change settings"),
    (Command::Hotkeys, "hotkeys", "List the keys"),
    (Command::Station(StationCommand::Changelog), "changelog", "Show what each release has changed"),
    (Command::Quit, "quit", "Quit"),
];

/// Pi's other commands. They are answered, so that none goes to the model as a message.
pub const LACKING: [(&str, &str); 2] = [
    ("/bug", "it uploads the session to Pi's own service. /export writes a page that you can look through and send"),
    ("/share", "it uploads the session. /export writes a page that you can look through and send"),
];

impl Command {
    pub fn named(name: &str) -> Option<Self> {
        ALL.iter().find(|(_, own, _)| *own == name).map(|(command, ..)| *command)
    }

    /// Whether it can do what a trusted zone cannot do through the extension API. The others only show something, or
    /// end in a question that the host asks anyway.
    pub fn reaches_host(self) -> bool {
        match self {
            Self::Export | Self::Import | Self::Output | Self::Copy => true,
            Self::Settings | Self::ScopedModels | Self::Resume => true,
            Self::Station(StationCommand::Changelog) => false,
            Self::Station(command) => {
                !matches!(command, StationCommand::Trust | StationCommand::Sandbox | StationCommand::Audit)
            }
            Self::Model | Self::Thinking | Self::New | Self::Name | Self::Session | Self::Tree | Self::Fork => false,
            Self::Clone | Self::Compact | Self::Reload | Self::Hotkeys | Self::Quit => false,
        }
    }

    pub async fn run(self, argument: &str, ui: &Interface, session: &Session) -> Outcome {
        let agent = &session.agent;
        match self {
            Self::Model => model::choose(argument, ui, agent).await?,
            Self::Thinking => model::thinking(argument, ui, agent).await?,
            Self::New => _ = agent.new_session(None, None).await?,
            Self::Resume => sessions::resume(ui, agent).await?,
            Self::Name => sessions::name(argument, ui, agent).await?,
            Self::Session => sessions::describe(ui, agent),
            Self::Tree => tree::browse(ui, agent).await?,
            Self::Fork => sessions::fork(ui, agent).await?,
            Self::Clone => sessions::duplicate(ui, agent).await?,
            Self::Compact => {
                // Once a compaction has begun, the agent's own events tell how it went.
                let outcome = agent.compact((!argument.is_empty()).then(|| argument.to_owned())).await;
                if let Err(busy @ AgentError::Busy(_)) = outcome {
                    return Err(busy.into());
                }
            }
            Self::Export => sessions::export(argument, ui, agent).await?,
            Self::Import => sessions::import(argument, ui, agent).await?,
            Self::Output => output::show(argument, ui, agent).await?,
            Self::ScopedModels => model::scope(ui, agent).await?,
            Self::Copy => {
                let text = agent.transcript().last_assistant_text().ok_or("there is no answer to copy yet")?;
                ui.post(move |app| app.copy(&text));
            }
            Self::Reload => {
                let _progress = ui.progress("Reloading");
                ui.post(App::load_keybindings);
                agent.reload().await?;
                ui.post(App::settle_theme);
                ui.say("Reloaded");
            }
            Self::Settings => settings::change(ui, agent).await?,
            Self::Hotkeys => hotkeys(ui).await,
            Self::Quit => ui.quit(0),
            Self::Station(command) => session.station.run(command, argument, agent).await?,
        }
        Ok(())
    }
}

async fn hotkeys(ui: &Interface) {
    let described = |app: &mut App| {
        let own = app.shortcuts().map(|(remote, own, _)| {
            (own.key.clone(), format!("{} ({})", own.description, remote.name_of(&own.extension)))
        });
        own.chain(app.bindings.described()).map(|(keys, description)| crate::Row::new(keys, description)).collect()
    };
    ui.pick("Keys", ui.get(described).await.unwrap_or_default(), 0).await;
}

/// Adds names and values to the conversation, in two columns.
fn show_facts(ui: &Interface, facts: Vec<(&'static str, String)>) {
    ui.post(move |app| {
        let (dim, text) = (app.theme.fg(Token::Dim), app.theme.fg(Token::Text));
        let row = |(name, value): &(&str, String)| {
            Line::from(vec![lines::span(&format!("{name:10}"), dim), lines::span(value, text)])
        };
        app.transcript.push(Content::Lines(facts.iter().map(row).collect()));
    });
}

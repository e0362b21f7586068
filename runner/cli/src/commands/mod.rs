//! The subcommands, one file each.

pub mod audit;
pub mod auth;
pub mod changes;
mod completions;
mod doctor;
mod image;
pub mod list_models;
pub mod mcp;
mod packages;
pub mod policy;
mod profile;
mod quarantine;
mod reap;
pub mod sandbox;
mod secret;
mod signing;
pub mod trust;
mod update_models;

use std::process::ExitCode;

use picket_trust::paths::Paths;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store, check and list providers' keys
    Auth(auth::Args),
    /// Install a package from npm, git or a folder
    Install(packages::Install),
    /// Remove a package
    #[command(alias = "uninstall")]
    Remove(packages::Change),
    /// Update packages
    Update(packages::Update),
    /// List the packages that the settings name
    List(packages::List),
    /// Turn extensions, skills, prompts and themes on and off
    Config(packages::Config),
    /// Add, list and sign in to MCP servers
    Mcp(mcp::Args),
    /// Write, check and question the policy
    Policy(policy::Args),
    /// Keep the secrets that zones use through placeholders
    Secret(secret::Args),
    /// Build the sandbox image, or show its state
    Image(image::Args),
    /// Set up, list, enter, fill or prune the zones
    Sandbox(sandbox::Args),
    /// Check the set-up, and prove the isolation with live canaries
    Doctor(doctor::Args),
    /// Clean up after a run that was killed
    #[command(hide = true)]
    Reap(reap::Args),
    /// Lay out the Mermaid diagram on standard input
    #[command(hide = true)]
    Diagram { width: usize },
    /// Show, undo or apply what the agent changed
    Changes(changes::Args),
    /// List or restore the files that the workspace guard moved away
    Quarantine(quarantine::Args),
    /// Review a project, and decide whether its resources load
    Trust(trust::Args),
    /// Sign a team profile, or adopt one
    Profile(profile::Args),
    /// Read and verify the audit log
    Audit(audit::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
    /// Print the manual page
    #[command(hide = true)]
    Manual,
}

impl Command {
    pub async fn run(self, paths: &Paths, definition: fn() -> clap::Command) -> anyhow::Result<ExitCode> {
        match self {
            Self::Auth(args) => auth::run(args, paths).await,
            Self::Install(args) => packages::install(args, paths).await,
            Self::Remove(args) => packages::remove(args, paths).await,
            Self::Update(args) => packages::update(args, paths).await,
            Self::List(args) => packages::list(args, paths).await,
            Self::Config(args) => packages::config(args, paths).await,
            Self::Mcp(args) => mcp::run(args, paths).await,
            Self::Policy(args) => policy::run(args, paths).await,
            Self::Secret(args) => secret::run(args, paths).await,
            Self::Image(args) => image::run(args, paths).await,
            Self::Sandbox(args) => sandbox::run(args, paths).await,
            Self::Doctor(args) => doctor::run(args, paths).await,
            Self::Diagram { width } => Ok(picket_tui::markdown::lay_out(width).map(|()| ExitCode::SUCCESS)?),
            Self::Reap(args) => reap::run(args, paths).await,
            Self::Changes(args) => changes::run(args, paths).await,
            Self::Quarantine(args) => quarantine::run(args, paths),
            Self::Trust(args) => trust::run(args, paths).await,
            Self::Profile(args) => profile::run(args, paths).await,
            Self::Audit(args) => audit::run(args, paths).await,
            Self::Completions(args) => completions::run(args, definition()),
            Self::Manual => completions::manual(definition()),
        }
    }
}

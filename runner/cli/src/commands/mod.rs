//! The subcommands, one file each.

pub mod audit;
pub mod auth;
mod completions;
pub mod image;
pub mod list_models;
pub mod policy;
mod profile;
mod quarantine;
mod reap;
mod secret;
pub mod trust;

use std::process::ExitCode;

use picket_trust::paths::Paths;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store, check and list providers' keys
    Auth(auth::Args),
    /// Write, check and question the policy
    Policy(policy::Args),
    /// Keep the secrets that zones use through placeholders
    Secret(secret::Args),
    /// Build the sandbox image, or show its state
    Image(image::Args),
    /// Clean up after a run that was killed
    #[command(hide = true)]
    Reap(reap::Args),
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
    pub async fn run(self, paths: &Paths) -> anyhow::Result<ExitCode> {
        match self {
            Self::Auth(args) => auth::run(args, paths).await,
            Self::Policy(args) => policy::run(args, paths).await,
            Self::Secret(args) => secret::run(args, paths).await,
            Self::Image(args) => image::run(args, paths).await,
            Self::Reap(args) => reap::run(args, paths).await,
            Self::Quarantine(args) => quarantine::run(args, paths),
            Self::Trust(args) => trust::run(args, paths).await,
            Self::Profile(args) => profile::run(args, paths).await,
            Self::Audit(args) => audit::run(args, paths),
            Self::Completions(args) => completions::run(args),
            Self::Manual => completions::manual(),
        }
    }
}

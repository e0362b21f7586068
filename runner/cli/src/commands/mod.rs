//! The subcommands, one file each.

mod completions;

use std::process::ExitCode;

use picket_trust::paths::Paths;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a completion script for a shell
    Completions(completions::Args),
    /// Print the manual page
    #[command(hide = true)]
    Manual,
}

impl Command {
    pub async fn run(self, paths: &Paths) -> anyhow::Result<ExitCode> {
        match self {
            Self::Completions(args) => completions::run(args),
            Self::Manual => completions::manual(),
        }
    }
}

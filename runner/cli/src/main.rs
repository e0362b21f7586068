//! The `pi` command: arguments, subcommands and the modes of a run.

mod arguments;
mod command_line;
mod commands;
mod console;
mod ending;
mod input;
mod invocation;
mod launch;
mod modes;
mod output;

use std::process::ExitCode;

use clap::CommandFactory;
use picket_agent::settings::SettingsStore;
use picket_outbound::Proxies;
use picket_trust::paths::Paths;

use crate::command_line::Cli;

fn main() -> ExitCode {
    match start(Cli::from_env()) {
        Ok(code) => code,
        Err(error) => {
            output::error(format!("{error:#}"));
            if error.is::<arguments::Usage>() { ExitCode::from(2) } else { ExitCode::FAILURE }
        }
    }
}

fn start(cli: Cli) -> anyhow::Result<ExitCode> {
    let mut paths = Paths::from_env()?;
    if let Some(folder) = &cli.agent_dir {
        paths.agent = std::path::absolute(paths.expand(folder))?;
    }
    // A broken file is reported by whatever needs the rest of it.
    if let Some(proxy) = SettingsStore::load(&paths, None).ok().and_then(|settings| settings.get().http_proxy.clone()) {
        Proxies::use_setting(proxy);
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(async {
        match cli.command {
            Some(command) => command.run(&paths, Cli::command).await,
            None => launch::launch(cli.run, &paths).await,
        }
    });
    // A read of standard input may still be blocked, and cannot be interrupted.
    runtime.shutdown_background();
    outcome
}

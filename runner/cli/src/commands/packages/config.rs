//! `pi config`: turns the resources of one settings file on and off.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use picket_agent::resources::Switch;
use picket_trust::paths::Paths;
use picket_tui::{Interface, Row};

use super::shelf::Shelf;
use crate::arguments::TrustFlags;
use crate::input::on_terminal;

#[derive(clap::Args)]
pub struct Config {
    /// Change this project's .pi/settings.json, not your own settings
    #[arg(short, long)]
    local: bool,
    #[command(flatten)]
    trust: TrustFlags,
}

pub async fn config(Config { local, trust }: Config, paths: &Paths) -> anyhow::Result<ExitCode> {
    let shelf = Shelf::to_change(&super::start(paths, trust), local).await?;
    ensure!(on_terminal(), "`pi config` needs a terminal. The lists that it changes are in {}", shelf.file().display());
    let mut switches = shelf.switches(paths)?;
    let ui = Interface::start(paths).context("cannot take over the terminal")?;
    let (mut selected, mut has_changed) = (0, false);
    let choosing = async {
        let title = if local { "The project's resources" } else { "Your resources" };
        while let Some(index) = ui.pick(title, switches.iter().map(row).collect(), selected).await {
            shelf.flip(&switches[index])?;
            switches[index].is_on ^= true;
            (selected, has_changed) = (index, true);
        }
        anyhow::Ok(())
    };
    let outcome = choosing.await;
    let code = ui.close().await;
    if has_changed {
        shelf.note_change();
    }
    outcome.map(|()| code.into())
}

fn row(switch: &Switch) -> Row {
    let label = format!("[{}] {}", if switch.is_on { 'x' } else { ' ' }, switch.entry.display());
    Row::new(label, switch.package.as_deref().unwrap_or(switch.kind()))
}

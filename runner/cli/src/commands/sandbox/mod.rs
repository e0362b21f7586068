//! `pi sandbox`: the containers and homes of zones.

pub mod setup;
mod shell;
mod terminal;

use std::path::{self, Path, PathBuf};
use std::process::ExitCode;

use picket_policy::{Tier, ZoneId, ZoneName};
use picket_sandbox::import::import;
use picket_sandbox::prune::{Extent, prune};
use picket_sandbox::{Engine, homes, runs};
use picket_trust::paths::Paths;
use serde_json::json;

use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the containers and the kept homes
    List,
    /// Propose the toolchain, registries and private folders that this project needs
    Setup {
        /// Take the proposal without a question
        #[arg(long, short)]
        yes: bool,
    },
    /// Open a shell, or run a command, with what the agent's bash has in this folder
    Shell(shell::Args),
    /// Copy an extension's configuration or data into the user zone's home
    Import {
        /// A file or folder in your home folder. It gets the same place in the zone's
        path: PathBuf,
        /// Replace files that the zone has already
        #[arg(long)]
        force: bool,
        /// Into the home of this zone of your policy's
        #[arg(long, value_name = "NAME", default_value = "user", hide_default_value = true)]
        zone: ZoneName,
    },
    /// Remove leftover containers, caches, and the homes of projects that are gone
    Prune {
        /// Remove every zone's home, with what extensions and tools stored there
        #[arg(long)]
        homes: bool,
        /// Remove the images that other versions of Picket built
        #[arg(long)]
        images: bool,
    },
}

pub async fn run(Args { action, format }: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    match action.unwrap_or(Action::List) {
        Action::List => list(paths, format).await?,
        Action::Setup { yes } => setup::run(yes, paths, format).await?,
        Action::Shell(args) => return shell::run(args, paths).await,
        Action::Import { path, force, zone } => {
            copy_in(paths, ZoneId::named(Tier::User, zone.as_str(), ""), &path, force, format)?
        }
        Action::Prune { homes, images } => {
            free(paths, Extent { all_homes: homes, outdated_images: images }, format).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn engine(paths: &Paths) -> anyhow::Result<Engine> {
    Ok(Engine::connect(paths, &super::image::policy_here(paths)?.sandbox).await?)
}

async fn list(paths: &Paths, format: Format) -> anyhow::Result<()> {
    let containers = runs::containers(&engine(paths).await?, paths).await?;
    let homes = homes::list(paths)?;
    format.report(&json!({ "containers": containers, "homes": homes }), || {
        let container = |it: &runs::Listed| {
            let status = if it.leftover { format!("{} (leftover)", it.status) } else { it.status.clone() };
            [it.name.clone(), it.zone.clone(), status, it.folder.clone()]
        };
        let home = |it: &homes::KeptHomes| {
            let project =
                it.project.as_ref().map_or_else(|| "(every project)".into(), |path| path.display().to_string());
            [project, it.zones.join(", "), it.folder.display().to_string()]
        };
        match containers.len() {
            0 => output::line("No zone is running."),
            _ => output::table(&["CONTAINER", "ZONE", "STATUS", "FOLDER"], containers.iter().map(container)),
        }
        if !homes.is_empty() {
            output::line("");
            output::table(&["HOMES OF", "ZONES", "KEPT AT"], homes.iter().map(home));
        }
    })
}

fn copy_in(paths: &Paths, zone: ZoneId, path: &Path, replace: bool, format: Format) -> anyhow::Result<()> {
    let imported = import(paths, zone, &path::absolute(paths.expand(path))?, replace)?;
    format.report(&imported, || {
        for skipped in &imported.skipped {
            output::line(format!("Skipped {}: {}.", skipped.path.display(), skipped.reason));
        }
        output::line(format!("Files copied to {} in the {zone} zone: {}", imported.target.display(), imported.files));
    })
}

async fn free(paths: &Paths, extent: Extent, format: Format) -> anyhow::Result<()> {
    let pruned = prune(&engine(paths).await?, paths, extent).await?;
    format.report(&pruned, || {
        let folders = pruned.folders.iter().map(|folder| folder.display().to_string());
        let removed: Vec<_> =
            pruned.containers.iter().chain(&pruned.images).chain(&pruned.volumes).cloned().chain(folders).collect();
        removed.iter().for_each(|name| output::line(format!("Removed {name}")));
        if pruned.live_runs > 0 {
            output::line("Homes and caches were left alone, because pi is running.");
        } else if removed.is_empty() {
            output::line("There is nothing to remove.");
        }
    })
}

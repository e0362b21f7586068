//! `pi install`, `remove`, `update`, `list` and `config`.

mod config;
mod install;
pub mod review;
mod shelf;
mod update;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, ensure};
use picket_agent::packages::{Owner, Package, Source};
use picket_agent::settings::PackageSetting;
use picket_policy::Level;
use picket_run::{Options, Review, Run};
use picket_trust::paths::Paths;

pub use self::config::{Config, config};
pub use self::install::{Install, install};
use self::shelf::Shelf;
pub use self::update::{Update, update};
use crate::arguments::TrustFlags;
use crate::console::Console;
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Change {
    /// npm:NAME[@VERSION], git:HOST/OWNER/REPO[@REF], a git URL, or a path
    source: String,
    /// Change this project's .pi/settings.json, not your own settings
    #[arg(short, long)]
    local: bool,
    #[command(flatten)]
    trust: TrustFlags,
}

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    trust: TrustFlags,
}

pub async fn remove(Change { source, local, trust }: Change, paths: &Paths) -> anyhow::Result<ExitCode> {
    let run = start(paths, trust);
    let mut shelf = Shelf::to_change(&run, local).await?;
    shelf.packages = shelf.written()?;
    let named = shelf.named(&source, paths)?;
    let hint = if local { "" } else { " A project's package needs -l." };
    ensure!(!named.is_empty(), "{source} is not in {}. See `pi list`.{hint}", shelf.file().display());
    shelf.remove(&named)?;
    for spec in named {
        let owners = match shelf.owner.clone() {
            Owner::Project { folder, .. } => {
                [Level::Restricted, Level::Trusted].map(|level| Owner::Project { folder: folder.clone(), level }).into()
            }
            owner => vec![owner],
        };
        if let Ok(Source::Remote(remote)) = Source::parse(&spec) {
            let kept = owners.into_iter().map(|owner| Package::new(&spec, remote.clone(), owner, paths));
            let apart = |it: &Package| (it.owner == Owner::User).then(|| it.set_apart(paths));
            for package in kept.flat_map(|package| apart(&package).into_iter().chain([package])) {
                let left = || format!("{spec} no longer loads, but its files are still in {}", package.dir().display());
                run.discard(&package, &shelf.workspace, &shelf.policy).await.with_context(left)?;
            }
        }
        output::line(format!("Removed {spec}"));
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn list(List { format, trust }: List, paths: &Paths) -> anyhow::Result<ExitCode> {
    let mut listed = Vec::new();
    for shelf in Shelf::all(&start(paths, trust)).await? {
        let describe = |entry: &PackageSetting| {
            shelf.describe(entry.source(), matches!(entry, PackageSetting::Filtered(_)), paths)
        };
        listed.extend(shelf.packages.iter().map(describe));
    }
    format.report(&listed, || {
        if listed.is_empty() {
            return output::line("No packages. Add one with `pi install SOURCE`.");
        }
        let rows = listed.iter().map(|package| {
            let source = format!("{}{}", package.source, if package.filtered { " (filtered)" } else { "" });
            let place = package.installed.then(|| package.path.display().to_string());
            let version = package.version.clone().unwrap_or_default();
            [source, package.scope.to_owned(), version, place.unwrap_or_else(|| "not installed".to_owned())]
        });
        output::table(&["SOURCE", "SCOPE", "VERSION", "FOLDER"], rows);
    })?;
    Ok(ExitCode::SUCCESS)
}

/// For `pi trust inspect`. `of_project` is set when a project has named the source.
pub async fn review_source(source: &str, of_project: bool, paths: &Paths) -> anyhow::Result<Review> {
    let run = start(paths, TrustFlags::default());
    let reviewed = match Source::parse(source)? {
        Source::Remote(remote) => {
            Shelf::to_change(&run, false).await?.review(&run, source, &remote, of_project).await?
        }
        Source::Local(_) if of_project => anyhow::bail!("it is no npm or git source"),
        Source::Local(path) => run.review_local(path.as_ref())?,
    };
    Ok(review::probed(&run, reviewed).await?.review)
}

fn start(paths: &Paths, trust: TrustFlags) -> Arc<Run> {
    Run::new(paths, Options { trust: trust.level(), ..Options::default() }, Console::asking().front())
}

//! `pi update`: shows what a new release changes in code and in powers, and on a terminal asks before it is installed.

use std::process::ExitCode;

use anyhow::bail;
use picket_agent::packages::{Owner, Package};
use picket_run::{Reviewed, Run};
use picket_trust::paths::Paths;

use super::shelf::Shelf;
use super::{review, start};
use crate::arguments::TrustFlags;
use crate::output;

const MOST_FILES: usize = 30;

#[derive(clap::Args)]
pub struct Update {
    /// The one package to update
    source: Option<String>,
    /// The same, as Pi also spells it
    #[arg(long, value_name = "SOURCE", conflicts_with = "source", hide = true)]
    extension: Option<String>,
    /// Update every package, as is the default
    #[arg(long, alias = "all")]
    extensions: bool,
    /// Fetch the newest models, limits and prices instead
    #[arg(long, conflicts_with_all = ["source", "extension", "extensions"])]
    models: bool,
    /// Show what changes, and ask nothing
    #[arg(long, short)]
    yes: bool,
    #[arg(long = "self", alias = "force", hide = true)]
    itself: bool,
    #[command(flatten)]
    trust: TrustFlags,
}

pub async fn update(args: Update, paths: &Paths) -> anyhow::Result<ExitCode> {
    if args.models {
        return crate::commands::update_models::run(paths).await;
    }
    let only = args.source.or(args.extension);
    if args.itself || matches!(only.as_deref(), Some("self" | "pi")) {
        bail!("Picket lacks self-update. Install a newer release as you did this one");
    }
    let run = start(paths, args.trust);
    let (mut matched, mut failed) = (false, false);
    for shelf in Shelf::all(&run).await? {
        let all = || shelf.packages.iter().map(|package| package.source().to_owned()).collect();
        for spec in only.as_ref().map_or_else(|| Ok(all()), |only| shelf.named(only, paths))? {
            matched = true;
            let Some(package) = shelf.package(&spec, paths) else { continue };
            match update_one(&run, &shelf, package, run.front.user.is_present() && !args.yes).await {
                Ok(outcome) => output::line(outcome),
                Err(error) => {
                    output::error(format!("{error:#}"));
                    failed = true;
                }
            }
        }
    }
    match only {
        Some(only) if !matched => bail!("no settings name {only}. See `pi list`"),
        None if !matched => output::line("There are no packages to update."),
        _ => {}
    }
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn update_one(run: &Run, shelf: &Shelf, package: Package, asks: bool) -> anyhow::Result<String> {
    let (spec, present) = (package.spec.clone(), package.clone().or_shared(&run.paths));
    shelf.require_allowed(&spec, &package.remote)?;
    if package.is_exact() && present.is_installed() {
        return Ok(format!("{spec} is pinned"));
    }
    // The team has signed a locked package, and nothing else of it can be installed.
    if package.locked.is_some() || (!asks && !present.is_installed()) {
        run.fetch(&package, &shelf.workspace, &shelf.policy).await?;
        return Ok(format!("Installed {spec}"));
    }
    let new = shelf.review(run, &spec, &package.remote, matches!(shelf.owner, Owner::Project { .. })).await?;
    let (release, before, package) = (new.review.release.clone(), present.version(), new.fix(package));
    if release.is_some() && present.is_installed() && present.release() == release {
        return Ok(format!("{spec} is up to date"));
    }
    let old = present.is_installed().then(|| Reviewed::of(&present)).transpose()?;
    let code = run.code_changes(old.as_ref(), &new)?;
    let new = review::probed(run, new).await?;
    let detail = match old {
        Some(old) => format!(
            "{spec}{}{}",
            review::difference(&review::probed(run, old).await?.review, &new.review),
            files(&code)
        ),
        None => review::describe(&new.review),
    };
    let title = format!("Update {spec} to {}?", release.as_deref().unwrap_or("its newest release"));
    if !asks {
        output::line(detail);
    } else if review::ask(run, &title, &detail, &["Leave it as it is", "Update it"].map(str::to_owned), || Ok(code))
        .await?
        == 0
    {
        return Ok(format!("{spec} is left as it is"));
    }
    run.fetch(&package, &shelf.workspace, &shelf.policy).await?;
    Ok(match (before, package.version()) {
        (Some(before), Some(after)) if before != after => format!("Updated {spec} from {before} to {after}"),
        _ => format!("Updated {spec}"),
    })
}

/// The headings of a diff.
fn files(diff: &str) -> String {
    let changed: Vec<_> = diff.lines().filter_map(|line| line.strip_prefix("=== ")).collect();
    let more = (changed.len() > MOST_FILES).then(|| format!("\n    and {} more", changed.len() - MOST_FILES));
    let listed: String = changed.iter().take(MOST_FILES).map(|line| format!("\n    {line}")).chain(more).collect();
    if listed.is_empty() { listed } else { format!("\n  Files:{listed}") }
}

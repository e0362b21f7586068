//! `pi install`. On a terminal, nothing of a package runs with any right until the user has seen its review.

use std::process::ExitCode;

use anyhow::{bail, ensure};
use picket_agent::host_files::normalize;
use picket_agent::packages::{Owner, Package, Source};
use picket_policy::{Grant, Level, Tier, ZoneName};
use picket_run::{Reviewed, Run};
use picket_trust::approval::save_grants;
use picket_trust::paths::Paths;

use super::shelf::Shelf;
use super::{Change, review, start};
use crate::input::current_folder;
use crate::output;

#[derive(clap::Args)]
pub struct Install {
    #[command(flatten)]
    change: Change,
    /// Put it in this zone, which has no host or secret but those that you give it
    #[arg(long, value_name = "NAME", conflicts_with = "local")]
    zone: Option<ZoneName>,
    /// Install it without a review
    #[arg(long, short)]
    yes: bool,
}

pub async fn install(
    Install { change: Change { source, local, trust }, zone, yes }: Install,
    paths: &Paths,
) -> anyhow::Result<ExitCode> {
    let run = start(paths, trust);
    let (mut shelf, parsed) = (Shelf::to_change(&run, local).await?, Source::parse(&source)?);
    // A broken file would otherwise be found only after the download.
    shelf.written()?;
    let asks = run.front.user.is_present() && !yes;
    let (written, name, reviewed) = match &parsed {
        Source::Remote(remote) => {
            ensure!(
                !matches!(shelf.owner, Owner::Project { level: Level::Denied, .. }),
                "this project is not trusted, so nothing is installed for it. Review it with `pi trust inspect`"
            );
            shelf.require_allowed(source.trim(), remote)?;
            let reviewed = if asks {
                Some(review::probed(&run, shelf.review(&run, &source, remote, false).await?).await?)
            } else {
                None
            };
            (source.trim().to_owned(), remote.identity(), reviewed)
        }
        Source::Local(path) => {
            let path = normalize(&current_folder()?.join(paths.expand(path)));
            let (written, is_reviewed) = (shelf.local_entry(&path)?, asks && review::is_reviewable(&path, paths));
            let reviewed = if is_reviewed { Some(review::probed(&run, run.review_local(&path)?).await?) } else { None };
            (written.clone(), written, reviewed)
        }
    };
    let grants = match (&reviewed, zone) {
        (Some(reviewed), zone) => ask(&run, &shelf, reviewed, &name, zone).await?,
        (None, zone) => zone.map(|zone| placing(&shelf, &zone, &name)).unwrap_or_default(),
    };
    let policy = shelf.policy.clone().with_session_grants(&grants, &paths.home);
    let placed = policy.zone_of(Tier::User, &[written.clone(), name]).filter(|_| !local);
    if let Some(Grant::Member(zone, _)) =
        grants.first().filter(|_| policy.ignored.len() > shelf.policy.ignored.len() || placed.is_none())
    {
        bail!("policy keeps the {zone} zone closed to it. Choose another name. Nothing was changed");
    }
    if let Some((Grant::Member(zone, _), placed)) = grants.first().zip(placed) {
        ensure!(zone == placed, "policy has it in the {placed} zone already. Nothing was changed");
    }

    if let Source::Remote(remote) = parsed {
        let package = Package::new(&source, remote, shelf.owner.clone(), paths).as_placed(&policy, paths);
        let package = reviewed.iter().fold(package, |package, reviewed| reviewed.fix(package));
        run.fetch(&package, &shelf.workspace, &shelf.policy).await?;
    }
    if !grants.is_empty() {
        save_grants(paths, &grants, None)?;
    }
    shelf.add(&written, paths)?;
    let place = placed.map(|zone| format!(", in the {zone} zone")).unwrap_or_default();
    let verdict = policy.extension(&written);
    shelf.policy = policy;
    let version = shelf.describe(&written, false, paths).version.map(|version| format!(", version {version}"));
    output::line(format!("Installed {written}{}{place}", version.unwrap_or_default()));
    if !local && !verdict.is_allowed() && written.starts_with('/') {
        output::warning(verdict.to_string());
    }
    Ok(ExitCode::SUCCESS)
}

/// A zone that policy has already keeps its rules.
fn placing(shelf: &Shelf, zone: &ZoneName, name: &str) -> Vec<Grant> {
    let is_new = !shelf.policy.zones.contains_key(zone);
    [Grant::Member(zone.clone(), name.to_owned())]
        .into_iter()
        .chain(is_new.then(|| Grant::Apart(zone.clone())))
        .collect()
}

/// The entries for the user's policy that the answers stand for.
async fn ask(
    run: &Run,
    shelf: &Shelf,
    reviewed: &Reviewed,
    name: &str,
    zone: Option<ZoneName>,
) -> anyhow::Result<Vec<Grant>> {
    let is_free = shelf.owner == Owner::User && shelf.policy.zone_of(Tier::User, &[name.to_owned()]).is_none();
    let stem = name.trim_start_matches("npm:").rsplit('/').next().unwrap_or(name);
    let mut names =
        (1..).map(|number| ZoneName::like(&if number == 1 { stem.to_owned() } else { format!("{stem:.50} {number}") }));
    let is_unused = |zone: &ZoneName| {
        !shelf.policy.zones.contains_key(zone)
            && shelf.policy.secrets.values().all(|secret| !secret.value.zones.contains(zone))
    };
    let is_named = zone.is_some();
    // `mcp-` starts the zones of MCP servers.
    let own = zone.or_else(|| {
        names
            .find_map(|it| {
                Some(if it.as_str().starts_with("mcp-") { ZoneName::like(&format!("own {it}")) } else { it })
                    .filter(is_unused)
            })
            .filter(|_| is_free)
    });

    let mut answers = vec!["Do not install it".to_owned()];
    answers
        .extend(own.iter().map(|zone| format!("Install it in the zone {zone}, with only the hosts that you accept")));
    answers.extend((!is_named).then(|| {
        if is_free { "Install it in the user zone, with your other extensions" } else { "Install it" }.to_owned()
    }));
    let (title, detail) = (format!("Install {}?", reviewed.review.source), review::describe(&reviewed.review));
    match (review::ask(run, &title, &detail, &answers, || Ok(run.code_changes(None, reviewed)?)).await?, own) {
        (0, _) => bail!("nothing was installed"),
        (1, Some(zone)) => {
            Ok([placing(shelf, &zone, name), review::accepted_hosts(run, &reviewed.review, &zone, &shelf.policy).await]
                .concat())
        }
        _ => Ok(Vec::new()),
    }
}

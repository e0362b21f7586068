//! `pi trust`: what a project would load, and the stored decisions about it.

mod inspect;
mod review;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use picket_policy::Level;
use picket_run::Place;
use picket_trust::audit::Audit;
use picket_trust::paths::Paths;
use picket_trust::project::{Project, Status, Trust, quoted};
use picket_trust::tree::printable;
use serde_json::json;

use super::audit::local_time;
use super::signing::KeyFlag;
use crate::arguments::Usage;
use crate::input::on_terminal;
use crate::output::{self, Format};
use review::browse;
pub use review::review_current;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// The project's folder, for its status [default: .]
    path: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct Target {
    /// The project's folder
    #[arg(default_value = ".")]
    path: PathBuf,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the stored decision, and whether the project has changed since (the default)
    Status(Target),
    /// Show what a project asks for, running nothing. Or review a package, in a throw-away zone
    Inspect {
        /// Also load a project's extensions and packages in throw-away zones, and show what they do
        #[arg(long)]
        probe: bool,
        /// A project's or a package's folder, npm:NAME or git:URL
        #[arg(default_value = ".")]
        target: String,
    },
    /// Show what changed since the last grant
    Diff(Target),
    /// Trust the project's present content
    Allow {
        /// Load it with a read-only workspace, no network and a part of the extension API
        #[arg(long)]
        restricted: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Sign the project's present content, for all whose policy has the key in trust.signers
    Sign {
        #[command(flatten)]
        key: KeyFlag,
        #[command(flatten)]
        target: Target,
    },
    /// Never load the resources of this folder, or of any project beneath it
    Deny(Target),
    /// Forget the decision, and stop the project's extensions in runs under way
    Revoke(Target),
    /// List the stored decisions
    List,
    /// Forget folders that are gone, and remove snapshots that nothing needs
    Prune,
}

pub async fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let Args { action, path, format } = args;
    ensure!(
        path.is_none() || action.is_none(),
        Usage("the folder goes after the action, as in `pi trust allow PATH`".to_owned())
    );
    let target = Target { path: path.unwrap_or_else(|| ".".into()) };
    let trust = Trust::new(paths, &Audit::new(paths));
    match action.unwrap_or(Action::Status(target)) {
        Action::Status(target) => show_status(&trust.status(&read_project(&target.path, paths)?)?, format)?,
        Action::Inspect { probe, target } => inspect::run(&target, probe, paths, format).await?,
        Action::Diff(target) => diff(&trust, &read_project(&target.path, paths)?, format)?,
        Action::Allow { restricted, target } => {
            let project = read_project(&target.path, paths)?;
            if !format.json {
                output::line(format!("{}\n", project.inspect()?));
            }
            trust.remember(&project, if restricted { Level::Restricted } else { Level::Trusted })?;
            show_status(&trust.status(&project)?, format)?;
        }
        Action::Sign { key, target } => {
            let (project, key) = (read_project(&target.path, paths)?, key.open(paths)?);
            if !format.json {
                output::line(format!("{}\n", project.inspect()?));
            }
            let (file, signer) = (project.sign(&key)?, key.signer().fingerprint());
            let text = format!("Signed with {signer}. Commit {}.", printable(&file));
            format.report(&json!({ "file": file, "digest": project.digest(), "signer": signer }), || {
                output::line(text)
            })?;
        }
        Action::Deny(Target { path }) => {
            let path = path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?;
            trust.deny(&path)?;
            let text = format!("Denied {} and every project beneath it.", printable(&path));
            format.report(&json!({ "path": path, "level": Level::Denied }), || output::line(text))?;
        }
        Action::Revoke(target) => revoke(&trust, &target.path, format)?,
        Action::List if !format.json && on_terminal() && !trust.list()?.is_empty() => {
            return browse(&trust, paths).await;
        }
        Action::List => list(&trust, paths, format)?,
        Action::Prune => {
            let pruned = trust.prune()?;
            format.report(&pruned, || {
                pruned.projects.iter().for_each(|path| output::line(format!("Forgot {}", printable(path))));
                output::line(format!("Snapshots removed: {}", pruned.snapshots));
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The project at `path`, under the policy that a run there would have.
fn read_project(path: &Path, paths: &Paths) -> anyhow::Result<Project> {
    Ok(Place::find(path, paths, &Trust::new(paths, &Audit::new(paths)))?.project()?)
}

fn show_status(status: &Status, format: Format) -> anyhow::Result<()> {
    let path = quoted(&status.path);
    let explanation = match (status.level, status.granted, &status.denied_by) {
        (_, _, Some(folder)) => format!("A stored denial covers it. To lift that: pi trust revoke {}", quoted(folder)),
        (None, _, _) if status.files == 0 => "It has no gated resources, so there is nothing to decide.".to_owned(),
        (None, Some(was), _) => format!("It was {was}, and has changed since. Review the change: pi trust diff {path}"),
        (None, None, _) => {
            format!("Its resources do not load without a decision. Review them: pi trust inspect {path}")
        }
        (Some(level), Some(granted), _) if level < granted => {
            format!("Its grant is {granted}, but policy's trust.max allows no more.")
        }
        (Some(_), ..) if let Some(by) = &status.vouched => format!("It needs no decision of yours: it is {by}."),
        (Some(_), ..) => "The grant holds while its gated files stay as they are.".to_owned(),
    };
    format
        .report(status, || output::line(format!("{}: {}\n{explanation}", printable(&status.path), status.level_name())))
}

fn diff(trust: &Trust, project: &Project, format: Format) -> anyhow::Result<()> {
    let difference = trust.diff(project)?;
    let (since, changes, text) = (&difference.since, &difference.changes, &difference.text);
    format.report(&json!({ "path": project.path(), "since": since, "changes": changes, "diff": text }), || {
        output::line(match since {
            Some(grant) if changes.is_empty() => format!("No change since the grant of {}.", local_time(grant.at)),
            Some(grant) => format!("Since the grant of {}:\n{}", local_time(grant.at), text.trim_end()),
            None if changes.is_empty() => "No gated files.".to_owned(),
            None => format!("There is no grant to compare with, so all is new:\n{}", text.trim_end()),
        });
    })
}

fn revoke(trust: &Trust, path: &Path, format: Format) -> anyhow::Result<()> {
    // The folder may be gone by now.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let revoked = trust.revoke(&path)?;
    let denied_by = trust.denial_over(&path)?;
    format.report(&json!({ "path": path, "revoked": revoked, "denied_by": denied_by }), || {
        let outcome = if revoked { "Forgot the decision for" } else { "No decision was stored for" };
        output::line(format!("{outcome} {}. Runs under way take back all that it gave.", printable(&path)));
        if let Some(folder) = &denied_by {
            output::line(format!("The denial of {} still covers it.", printable(folder)));
        }
    })
}

fn list(trust: &Trust, paths: &Paths, format: Format) -> anyhow::Result<()> {
    let entries = trust.list()?;
    let states: Vec<_> = entries.iter().map(|entry| state(trust, &entry.path, entry.level, paths)).collect();
    let rows = || entries.iter().zip(&states);
    let report = rows().map(|(entry, state)| {
        json!({ "path": entry.path, "level": entry.level, "at": entry.at, "changed": *state == "changed", "state": state })
    });
    format.report(&report.collect::<Vec<_>>(), || {
        if entries.is_empty() {
            return output::line("No decisions are stored.");
        }
        let cells = rows().map(|(entry, state)| {
            [entry.level.to_string(), (*state).to_owned(), local_time(entry.at), printable(&entry.path)]
        });
        output::table(&["LEVEL", "STATE", "DECIDED", "PATH"], cells);
    })
}

/// Whether a stored decision still applies.
fn state(trust: &Trust, path: &Path, level: Level, paths: &Paths) -> &'static str {
    if !path.is_dir() {
        return "gone";
    }
    if level == Level::Denied {
        return "current";
    }
    match read_project(path, paths).and_then(|project| Ok(trust.status(&project)?)) {
        Ok(Status { denied_by: Some(_), .. }) => "denied above",
        Ok(Status { changed: true, .. }) => "changed",
        Ok(_) => "current",
        Err(_) => "unreadable",
    }
}

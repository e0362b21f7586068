//! `pi changes`: the workspace's checkpoints and stages.

mod branch;
mod desk;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::{bail, ensure};
use picket_agent::host_files::normalize;
use picket_changes::{Checkpoint, Direction, FileChange, Stage};
use picket_run::Place;
use picket_trust::audit::Audit;
use picket_trust::paths::Paths;
use picket_trust::project::Trust;
use picket_trust::tree::printable;
use serde_json::json;

pub use self::desk::{Desk, Subject};
use crate::commands::audit::local_time;
use crate::input::current_folder;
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
    /// List the prompts that changed this workspace, and its stages
    List,
    /// Print what a prompt or a stage changed, as a patch
    Diff {
        /// A checkpoint's number or a stage's name. The default is the newest
        name: Option<String>,
        /// List the files, with the lines added and removed
        #[arg(long)]
        stat: bool,
    },
    /// Bring a stage's changes into the workspace. Exits with 1 on a conflict, and changes nothing
    #[command(override_usage = "pi changes apply [NAME] [--branch BRANCH] [PATH]...")]
    Apply {
        /// The stage, unless there is only one, and the paths to take. A file that the host runs comes only if it is named
        #[arg(value_name = "PATH")]
        words: Vec<String>,
        /// Make a branch of the stage's commits, and leave the working tree alone
        #[arg(long)]
        branch: Option<String>,
    },
    /// Remove a stage
    Drop { name: String },
    /// Take back what a prompt changed. Your own work since then stays
    Undo {
        /// The checkpoint. The default is the newest that is not undone
        number: Option<u64>,
    },
    /// Reverse an undo
    Redo { number: Option<u64> },
}

pub async fn run(Args { action, format }: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let trust = Trust::new(paths, &Audit::new(paths));
    let place = Place::find(&current_folder()?, paths, &trust)?;
    place.workspace.check(paths)?;
    let mut desk = Desk::new(paths, place.live_view(&place.stored_policy(&trust)?.0)?);
    let outcome = act(&mut desk, action.unwrap_or(Action::List), format).await;
    desk.changes.take_reports().iter().for_each(output::note);
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn act(desk: &mut Desk, action: Action, format: Format) -> anyhow::Result<()> {
    match action {
        Action::List => list(desk, format),
        Action::Diff { name, stat } => diff(desk, name.as_deref(), stat, format),
        Action::Apply { mut words, branch } => {
            let stage = take_stage(&desk.changes.stages()?, &mut words)?;
            if let Some(branch) = branch {
                ensure!(words.is_empty(), "--branch takes the whole stage, so it takes no path");
                return branch::make(desk, &stage, &branch, format).await;
            }
            let paths: Vec<_> =
                words.iter().map(|word| Ok(normalize(&path::absolute(word)?))).collect::<io::Result<_>>()?;
            let applied = desk.apply(&stage, &paths)?;
            let report =
                json!({ "stage": stage, "files": lossy(&applied.files), "withheld": lossy(&applied.withheld) });
            format.report(&report, || output::line(Desk::tell_applied(&stage, &applied)))
        }
        Action::Drop { name } => {
            desk.changes.drop_stage(&name)?;
            format.report(&json!({ "dropped": name }), || output::line(format!("Dropped the stage {name}.")))
        }
        Action::Undo { number } => turn(desk, Direction::Undo, number, format),
        Action::Redo { number } => turn(desk, Direction::Redo, number, format),
    }
}

fn lossy(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| path.to_string_lossy().into_owned()).collect()
}

/// The stage that the first word names, or else the only one.
fn take_stage(stages: &[Stage], words: &mut Vec<String>) -> anyhow::Result<String> {
    match stages {
        _ if stages.iter().any(|stage| words.first() == Some(&stage.name)) => Ok(words.remove(0)),
        [only] => Ok(only.name.clone()),
        [] => bail!("this workspace has no stage. `pi --stage` starts one"),
        _ => bail!(
            "name one of the stages first: {}",
            stages.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ")
        ),
    }
}

fn list(desk: &mut Desk, format: Format) -> anyhow::Result<()> {
    let (checkpoints, stages) = (desk.changes.checkpoints()?, desk.changes.stages()?);
    let of_checkpoint = |it: &Checkpoint| {
        let Checkpoint { number, time, cause, label, session, files, undone, .. } = it;
        json!({ "number": number, "time": time, "cause": cause, "label": label, "session": session, "files": files, "undone": undone.is_some() })
    };
    let report = json!({
        "checkpoints": checkpoints.iter().map(of_checkpoint).collect::<Vec<_>>(),
        "stages": stages.iter().map(|it| json!({ "name": it.name, "time": it.time })).collect::<Vec<_>>(),
    });
    format.report(&report, || {
        let row = |it: &Checkpoint| {
            let state = if it.undone.is_some() { "undone" } else { "" };
            [it.number.to_string(), local_time(it.time), it.files.to_string(), state.to_owned(), Desk::title(it)]
        };
        match checkpoints.len() {
            0 => output::line("No prompt has changed this workspace."),
            _ => output::table(&["NUMBER", "TIME", "FILES", "STATE", "PROMPT"], checkpoints.iter().map(row)),
        }
        if !stages.is_empty() {
            output::line("");
            output::table(&["STAGE", "MADE"], stages.iter().map(|it| [it.name.clone(), local_time(it.time)]));
        }
    })
}

fn diff(desk: &mut Desk, name: Option<&str>, stat: bool, format: Format) -> anyhow::Result<()> {
    let subject = desk.subject(name)?;
    let files = desk.files(&subject)?;
    if !stat && !format.json {
        return print_patch(desk, &files);
    }
    let counts: Vec<_> = files.iter().map(|file| desk.changes.count_lines(file)).collect::<Result<_, _>>()?;
    let described = |(file, count): (&FileChange, &Option<(usize, usize)>)| {
        json!({
            "path": file.path.to_string_lossy(),
            "oldPath": (file.old_path != file.path).then(|| file.old_path.to_string_lossy()),
            "status": file.status,
            "added": count.map(|(added, _)| added),
            "removed": count.map(|(_, removed)| removed),
            "withheld": file.is_withheld,
        })
    };
    let (stage, checkpoint) = match &subject {
        Subject::Stage(name) => (Some(name), None),
        Subject::Checkpoint(checkpoint) => (None, Some(checkpoint.number)),
    };
    let described: Vec<_> = files.iter().zip(&counts).map(described).collect();
    format.report(&json!({ "stage": stage, "checkpoint": checkpoint, "files": described }), || {
        let row =
            |(file, count): (&FileChange, &Option<(usize, usize)>)| [Desk::name_of(file), Desk::summary(file, *count)];
        output::table(&["FILE", "CHANGE"], files.iter().zip(&counts).map(row));
    })
}

/// A terminal gets text to read. Anything else gets the exact bytes, for `git apply`.
fn print_patch(desk: &Desk, files: &[FileChange]) -> anyhow::Result<()> {
    if io::stdout().is_terminal() {
        files.iter().try_for_each(|file| desk.patch(file).map(|patch| output::line(patch.trim_end_matches('\n'))))?;
    } else {
        let mut out = BufWriter::new(io::stdout().lock());
        files.iter().try_for_each(|file| desk.changes.write_patch(file, true, &mut out))?;
        out.flush()?;
    }
    let withheld: Vec<_> = files.iter().filter(|file| file.is_withheld).map(|file| printable(&file.path)).collect();
    if !withheld.is_empty() {
        let lead = "Your machine runs these by itself, or policy guards them. Read their changes first";
        output::warning(format!("{lead}: {}", withheld.join(", ")));
    }
    Ok(())
}

fn turn(desk: &mut Desk, direction: Direction, number: Option<u64>, format: Format) -> anyhow::Result<()> {
    let undone = desk.undo(direction, number)?;
    let report = json!({
        "checkpoint": undone.checkpoint.number,
        "files": lossy(&undone.files),
        "withheld": lossy(&undone.withheld),
        "unstored": lossy(&undone.unstored),
    });
    format.report(&report, || output::line(Desk::tell_undone(direction, &undone)))
}

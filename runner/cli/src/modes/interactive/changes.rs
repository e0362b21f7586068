//! `/changes`, `/undo` and `/redo`.

use anyhow::{Context, bail, ensure};
use picket_agent::Agent;
use picket_changes::{Cause, Checkpoint, Direction, FileChange};
use picket_run::Site;
use picket_trust::paths::Paths;
use picket_tui::{Interface, Row};
use tokio::task::block_in_place;

use crate::commands::changes::{Desk, Subject};

pub(super) fn turn(
    direction: Direction,
    ui: &Interface,
    site: &Site,
    agent: &Agent,
    paths: &Paths,
) -> anyhow::Result<()> {
    ensure!(agent.activity().is_idle(), "a prompt is under way. Stop it, or wait for its end");
    if let Some(stage) = site.stage() {
        bail!("this run changes only the stage {stage}. Leave out what you do not want in /changes");
    }
    let mut desk = Desk::new(paths, site.live_view()?);
    let own = prompts_of(agent, &mut desk)?.into_iter();
    let chosen = match direction {
        Direction::Undo => own.rev().find(|it| it.undone.is_none()),
        Direction::Redo => own.filter(|it| it.undone.is_some()).max_by_key(|it| it.undone),
    };
    let chosen = chosen.context("this session has no such change. `pi changes list` has those of the others")?;
    ui.say(Desk::tell_undone(direction, &block_in_place(|| desk.undo(direction, Some(chosen.number)))?));
    Ok(())
}

/// Oldest first.
fn prompts_of(agent: &Agent, desk: &mut Desk) -> anyhow::Result<Vec<Checkpoint>> {
    let (session, all) = (agent.session().id().to_owned(), block_in_place(|| desk.changes.checkpoints())?);
    Ok(all.into_iter().filter(|it| it.cause == Cause::Prompt && it.session == session).collect())
}

/// With no `name`, the run's stage or the session's last prompt that changed something.
pub(super) async fn review(
    name: &str,
    ui: &Interface,
    site: &Site,
    agent: &Agent,
    paths: &Paths,
) -> anyhow::Result<()> {
    let desk = &mut Desk::new(paths, site.live_view()?);
    let subject = match site.stage() {
        _ if !name.is_empty() => block_in_place(|| desk.subject(Some(name)))?,
        Some(stage) => Subject::Stage(stage),
        None => Subject::Checkpoint(
            prompts_of(agent, desk)?.pop().context("no prompt of this session has changed a file")?.into(),
        ),
    };
    let files = block_in_place(|| desk.files(&subject))?;
    ensure!(!files.is_empty(), "no file has changed, beside git's own");
    let row = |file: &FileChange| {
        anyhow::Ok(Row::new(Desk::name_of(file), Desk::summary(file, desk.changes.count_lines(file)?)))
    };
    let rows: Vec<_> = block_in_place(|| files.iter().map(row).collect::<Result<_, _>>())?;
    match subject {
        Subject::Stage(stage) => take_or_leave(&stage, &files, &rows, ui, desk).await,
        Subject::Checkpoint(checkpoint) => {
            let (title, mut selected) = (format!("Changes of {}: {}", checkpoint.number, Desk::title(&checkpoint)), 0);
            while let Some(index) = ui.pick(&title, rows.clone(), selected).await {
                ui.page(&rows[index].label, &desk.patch(&files[index])?).await;
                selected = index;
            }
            Ok(())
        }
    }
}

async fn take_or_leave(
    stage: &str,
    files: &[FileChange],
    rows: &[Row],
    ui: &Interface,
    desk: &mut Desk,
) -> anyhow::Result<()> {
    let (mut taken, mut selected): (Vec<_>, _) = (files.iter().map(|file| !file.is_withheld).collect(), 1);
    loop {
        let marked = rows
            .iter()
            .zip(&taken)
            .map(|(row, taken)| Row::new(format!("[{}] {}", if *taken { 'x' } else { ' ' }, row.label), &row.note));
        let apply = Row::new(
            "Apply the marked files",
            format!("{} of {}", taken.iter().filter(|it| **it).count(), files.len()),
        );
        let Some(index) =
            ui.pick(&format!("The stage {stage}"), [apply].into_iter().chain(marked).collect(), selected).await
        else {
            return Ok(());
        };
        let Some(file) = index.checked_sub(1) else { break };
        let choice = ui.menu(&rows[file].label, &desk.patch(&files[file])?, &["Leave it", "Take it"]).await;
        (taken[file], selected) = (choice.map_or(taken[file], |choice| choice == 1), index);
    }
    let chosen: Vec<_> = files.iter().zip(taken).filter_map(|(file, taken)| taken.then_some(file)).collect();
    ensure!(!chosen.is_empty(), "no file is marked, so nothing was applied");
    // What is taken by name is taken as it was read.
    let now = block_in_place(|| desk.files(&Subject::Stage(stage.to_owned())))?;
    if let Some(changed) = chosen.iter().find(|file| !now.contains(file)) {
        bail!(
            "{} has changed in the stage meanwhile, so nothing was applied. Run /changes again",
            Desk::name_of(changed)
        );
    }
    let paths: Vec<_> = chosen
        .iter()
        .flat_map(|file| [&file.old_path, &file.path])
        .map(|path| desk.view.root().root().join(path))
        .collect();
    ui.say(Desk::tell_applied(stage, &block_in_place(|| desk.apply(stage, &paths))?));
    Ok(())
}

//! What `pi changes` and the interface's `/changes` and `/undo` have in common. Every call blocks.

use std::path::PathBuf;

use anyhow::Context;
use picket_changes::{
    Applied, Cause, Changes, ChangesError, Checkpoint, Direction, FileChange, Scope, Stage, Status, Undone,
};
use picket_run::announce;
use picket_trust::audit::Audit;
use picket_trust::files::decode;
use picket_trust::paths::Paths;
use picket_trust::tree::printable;
use picket_trust::view::View;

const MOST_LISTED: usize = 20;

pub struct Desk {
    pub changes: Changes,
    /// The workspace as a live run has it.
    pub view: View,
    pub paths: Paths,
}

pub enum Subject {
    Checkpoint(Box<Checkpoint>),
    Stage(String),
}

impl Subject {
    fn newest(checkpoints: Vec<Checkpoint>, stages: Vec<Stage>) -> Option<Self> {
        let prompts = checkpoints
            .into_iter()
            .filter(|it| it.cause == Cause::Prompt)
            .map(|it| (it.time, Self::Checkpoint(it.into())));
        let all = prompts.chain(stages.into_iter().map(|stage| (stage.time, Self::Stage(stage.name))));
        all.max_by_key(|(time, _)| *time).map(|(_, subject)| subject)
    }
}

impl Desk {
    pub fn new(paths: &Paths, view: View) -> Self {
        Self { changes: Changes::of(paths, view.root().root()), view, paths: paths.clone() }
    }

    pub fn subject(&mut self, name: Option<&str>) -> Result<Subject, ChangesError> {
        let (checkpoints, stages) = (self.changes.checkpoints()?, self.changes.stages()?);
        let Some(name) = name else { return Subject::newest(checkpoints, stages).ok_or(ChangesError::Nothing("show")) };
        let checkpoint =
            checkpoints.into_iter().find(|it| it.number.to_string() == name).map(|it| Subject::Checkpoint(it.into()));
        let stage = stages.into_iter().find(|stage| stage.name == name).map(|stage| Subject::Stage(stage.name));
        checkpoint.or(stage).ok_or_else(|| ChangesError::Unknown(name.to_owned()))
    }

    pub fn files(&mut self, subject: &Subject) -> Result<Vec<FileChange>, ChangesError> {
        match subject {
            Subject::Checkpoint(checkpoint) => self.changes.files_of(checkpoint),
            Subject::Stage(name) => self.changes.files_of_stage(name, &self.view, &Scope::of(&self.view, &self.paths)?),
        }
    }

    /// For a reader.
    pub fn patch(&self, file: &FileChange) -> Result<String, ChangesError> {
        let mut patch = Vec::new();
        self.changes.write_patch(file, false, &mut patch).map(|()| decode(&patch))
    }

    pub fn apply(&mut self, stage: &str, paths: &[PathBuf]) -> anyhow::Result<Applied> {
        let scope = Scope::of(&self.view, &self.paths)?;
        let applied = self
            .changes
            .apply(stage, (&self.view, &scope), paths, |files| anyhow::Ok(announce(&self.paths, files)?))?;
        self.log(&applied.files).map(|()| applied)
    }

    pub fn undo(&mut self, direction: Direction, number: Option<u64>) -> anyhow::Result<Undone> {
        let undone =
            self.changes.undo(&self.view, direction, number, |files| anyhow::Ok(announce(&self.paths, files)?))?;
        self.log(&undone.files).map(|()| undone)
    }

    fn log(&self, files: &[PathBuf]) -> anyhow::Result<()> {
        let (audit, root) = (Audit::new(&self.paths), self.view.root().root());
        audit.set_project(root);
        audit.record_changes(root, files, None).context("the files have changed, but the log lacks that")
    }

    pub fn title(checkpoint: &Checkpoint) -> String {
        match checkpoint.cause {
            Cause::Prompt if checkpoint.label.is_empty() => "(an extension's message)".to_owned(),
            Cause::Prompt => checkpoint.label.clone(),
            Cause::Between => "(between prompts)".to_owned(),
            Cause::Apply => format!("(the stage {} was applied)", checkpoint.label),
        }
    }

    pub fn name_of(file: &FileChange) -> String {
        match file.status {
            Status::Renamed => format!("{} -> {}", printable(&file.old_path), printable(&file.path)),
            _ => printable(&file.path),
        }
    }

    pub fn summary(file: &FileChange, lines: Option<(usize, usize)>) -> String {
        let status = format!("{:?}", file.status).to_lowercase();
        let size = lines.map_or_else(|| "binary".to_owned(), |(added, removed)| format!("+{added} -{removed}"));
        format!("{status}, {size}{}", if file.is_withheld { ", withheld unless you take it" } else { "" })
    }

    pub fn tell_applied(stage: &str, Applied { files, withheld }: &Applied) -> String {
        let lead = "Withheld, since your machine runs them by itself or policy guards them";
        let advice = format!("{lead}. To take one, read its diff and name it: pi changes apply {stage} PATH");
        format!("Files changed by the stage {stage}: {}{}{}", files.len(), listed("", files), listed(&advice, withheld))
    }

    pub fn tell_undone(direction: Direction, Undone { checkpoint, files, withheld, unstored }: &Undone) -> String {
        let verb = if direction == Direction::Undo { "Undid" } else { "Redid" };
        let unaccepted =
            listed("Left as they are, since your machine would run a version that was never accepted:", withheld);
        let lacking = listed("Left as they are, since the checkpoint lacks them:", unstored);
        format!("{verb} {}: {}{}{unaccepted}{lacking}", checkpoint.number, Self::title(checkpoint), listed("", files))
    }
}

/// Nothing when there are no paths. Those with a `lead` need the user's attention, so all are named.
fn listed(lead: &str, paths: &[PathBuf]) -> String {
    let most = if lead.is_empty() { MOST_LISTED } else { paths.len() };
    let lead = (!lead.is_empty() && !paths.is_empty()).then(|| format!("\n{lead}"));
    let more = (paths.len() > most).then(|| format!("\n  and {} more", paths.len() - most));
    lead.into_iter().chain(paths.iter().take(most).map(|path| format!("\n  {}", printable(path)))).chain(more).collect()
}

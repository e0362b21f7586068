//! Takes a checkpoint's changes back, or makes them again. What the user has done since stays.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use jiff::Timestamp;
use picket_trust::tree::printable;
use picket_trust::view::View;

use crate::git_state::{self, Sides};
use crate::merge::merge;
use crate::scan::{Manner, scan};
use crate::tree::{Kind, Node, Reader};
use crate::{Cause, Changes, ChangesError, Checkpoint, Result, Scope, Written, withheld};

const MOST_TOLD: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Undo,
    Redo,
}

pub struct Undone {
    pub checkpoint: Checkpoint,
    /// All paths are from the workspace's root.
    pub files: Vec<PathBuf>,
    /// What the host would run, in a version that the guard never accepted.
    pub withheld: Vec<PathBuf>,
    /// What the checkpoint lacks, or may be the only copy of such a file.
    pub unstored: Vec<PathBuf>,
}

impl Changes {
    /// With no `number`, it undoes the newest prompt that is not undone, or redoes what was undone last. `announce` hears of
    /// the files that the host runs before they are written.
    pub fn undo<E: From<ChangesError>>(
        &mut self,
        view: &View,
        direction: Direction,
        number: Option<u64>,
        announce: impl FnOnce(&[Written]) -> Result<(), E>,
    ) -> Result<Undone, E> {
        let _lock = self.lock()?;
        self.close_abandoned()?;
        let (undone, trees, written) = self.plan_undo(view, direction, number)?;
        announce(&written)?;
        let Checkpoint { number, label, session, roots, .. } = undone.checkpoint.clone();
        for checkpoint in self.catalogue.checkpoints.iter_mut().filter(|checkpoint| checkpoint.number == number) {
            checkpoint.undone = (direction == Direction::Undo).then(Timestamp::now);
        }
        self.move_base(&undone.checkpoint, direction)?;
        let what = match direction {
            Direction::Undo => "undone the changes of the prompt",
            Direction::Redo => "brought back the undone changes of the prompt",
        };
        let files: Vec<_> = undone.files.iter().take(MOST_TOLD).map(printable).collect();
        let more = if undone.files.len() > MOST_TOLD { ", and more" } else { "" };
        let text = format!(
            "The user has {what} {label:?}, git's state included. Read files again before you edit them: {}{more}",
            files.join(", ")
        );
        self.catalogue.untold.extend((!session.is_empty()).then_some((session, text)));
        self.transact(roots, trees.from, trees.to)?;
        Ok(undone)
    }

    /// Once an apply is undone, its changes are the stage's alone again.
    fn move_base(&mut self, apply: &Checkpoint, direction: Direction) -> Result<()> {
        let stage = self.catalogue.stages.iter_mut().find(|it| it.name == apply.label && it.time <= apply.time);
        let (Some(stage), Some([before, after])) = (stage, apply.bases) else { return Ok(()) };
        let (from, to) = if direction == Direction::Undo { (after, before) } else { (before, after) };
        let reader = &mut Reader::new(&self.store);
        let steps = reader.differences(from, to)?;
        stage.base = reader.edited(stage.base, &steps)?;
        Ok(())
    }

    fn chosen(&self, direction: Direction, number: Option<u64>) -> Result<&Checkpoint> {
        let all = self.catalogue.checkpoints.iter();
        if let Some(number) = number.filter(|number| all.clone().all(|it| it.number != *number)) {
            return Err(ChangesError::Unknown(number.to_string()));
        }
        let named = all.filter(|it| number.is_none_or(|number| it.number == number));
        match direction {
            Direction::Undo => {
                named.rev().find(|it| it.undone.is_none() && (number.is_some() || it.cause != Cause::Between))
            }
            Direction::Redo => named.filter(|it| it.undone.is_some()).max_by_key(|it| it.undone),
        }
        .ok_or(ChangesError::Nothing(if direction == Direction::Undo { "undo" } else { "redo" }))
    }

    /// The sides lead from the workspace as it is to the workspace as it is to be.
    fn plan_undo(
        &self,
        view: &View,
        direction: Direction,
        number: Option<u64>,
    ) -> Result<(Undone, Sides, Vec<Written>)> {
        let checkpoint = self.chosen(direction, number)?.clone();
        let Checkpoint { roots, before, after, accepted, .. } = &checkpoint;
        let (from, to) = if direction == Direction::Undo { (*after, *before) } else { (*before, *after) };
        let scope = Scope::around(roots)?;
        let now = scan(&self.store, &scope, roots, Some(*after), Manner { follows: true, ..Manner::default() })?.tree;
        let reader = &mut Reader::new(&self.store);
        let (mut wanted, mut withheld, mut unstored, mut written) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let changes = reader.differences(from, to)?;
        let vanished = if direction == Direction::Undo { reader.left_out_only_in(to, from)? } else { Vec::new() };
        unstored.extend(vanished.iter().map(|path| view.relative(path).to_owned()));
        let restored: HashSet<_> =
            changes.iter().filter_map(|it| it.to.filter(|to| to.kind == Kind::File)).map(|to| to.id).collect();
        let began = UNIX_EPOCH + checkpoint.time.as_duration().unsigned_abs();
        // A file that is older than the prompt has been moved here, perhaps from a place that the checkpoint lacks.
        let is_only_copy = |path: &Path, node: Node| {
            let born = || {
                let found = scope.trees.metadata(path).ok()??;
                Some(found.created().or_else(|_| found.modified()).ok()?.into_std())
            };
            let may_be = node.kind == Kind::Unstored || (node.kind == Kind::File && !vanished.is_empty());
            may_be && !restored.contains(&node.id) && born().is_some_and(|born| born < began)
        };
        for change in changes {
            let relative = view.relative(&change.path).to_owned();
            match change.to {
                None if change.from.is_some_and(|from| is_only_copy(&change.path, from)) => unstored.push(relative),
                Some(node) if node.kind == Kind::Unstored => unstored.push(relative),
                Some(node) if withheld::would_run(view, reader, to, &change.path, node)? => {
                    if accepted.contains(&(change.path.to_string_lossy().into_owned(), node.id)) {
                        wanted.push(change);
                    } else {
                        withheld.push(relative);
                    }
                }
                _ => wanted.push(change),
            }
        }
        let (wanted, conflicts) = git_state::adapt(reader, Sides { from, to, now }, roots, wanted)?;
        let next = merge(reader, now, wanted, conflicts).map_err(|error| error.within(&self.workspace))?;
        let mut files = Vec::new();
        for step in reader.differences(now, next)?.into_iter().filter(|step| step.has_content()) {
            if let Some(node) = step.to.filter(|node| !node.is_folder())
                && withheld::would_run(view, reader, next, &step.path, node)?
            {
                written.extend(withheld::written(reader, &step.path, node)?);
            }
            files.extend(git_state::part(&step.path, roots).is_none().then(|| view.relative(&step.path).to_owned()));
        }
        Ok((Undone { checkpoint, files, withheld, unstored }, Sides { from: now, to: next, now }, written))
    }
}

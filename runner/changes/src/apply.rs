//! Brings a stage's changes into the workspace. They are a zone's work, so each is judged first.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use picket_trust::view::{Sight, View};

use crate::merge::merge;
use crate::scan::{Manner, scan};
use crate::store::Id;
use crate::tree::{Difference, Kind, Node, Reader};
use crate::{Cause, Changes, ChangesError, Checkpoint, FileChange, Result, Scope, Written, patch, withheld};

/// All paths are from the workspace's root.
#[derive(Default)]
pub struct Applied {
    pub files: Vec<PathBuf>,
    /// What the host would run, or what zones may not write in a live workspace. It stays in the stage.
    pub withheld: Vec<PathBuf>,
}

fn is_withheld(view: &View, reader: &mut Reader, tree: Id, change: &Difference) -> Result<bool> {
    let Some(node) = [change.to, change.from].into_iter().flatten().find(|node| !node.is_folder()) else {
        return Ok(false);
    };
    // With a `HEAD`, files that an earlier apply brought may become a repository.
    let is_head = change.path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("HEAD"));
    let is_open = matches!(view.classify(&change.path).map(|found| found.sight), Ok(Sight::Open));
    Ok(is_head
        || !is_open
        || node.kind == Kind::Unstored
        || withheld::would_run(view, reader, tree, &change.path, node)?)
}

impl Changes {
    /// `view` is the workspace as a live run has it.
    pub fn files_of_stage(&mut self, name: &str, view: &View, scope: &Scope) -> Result<Vec<FileChange>> {
        let _lock = self.lock()?;
        let (tree, changes) = self.stage_differences(name, scope)?;
        let reader = &mut Reader::new(&self.store);
        let judged = changes.iter().map(|change| Ok((change, is_withheld(view, reader, tree, change)?)));
        Ok(patch::files(judged.collect::<Result<Vec<_>>>()?.into_iter(), &self.workspace))
    }

    /// Applies what lies at or beneath the absolute `paths`, or everything. A file that would be withheld is taken when it
    /// is one of `paths` itself. `announce` hears of those before they are written.
    pub fn apply<E: From<ChangesError>>(
        &mut self,
        name: &str,
        (view, scope): (&View, &Scope),
        paths: &[PathBuf],
        announce: impl FnOnce(&[Written]) -> Result<(), E>,
    ) -> Result<Applied, E> {
        let _lock = self.lock()?;
        let (tree, changes) = self.stage_differences(name, scope)?;
        let (wanted, taken, withheld) = self.select(view, tree, changes, paths)?;
        let (roots, base) = (vec![self.workspace.clone()], self.stage(name)?.base);
        let now = scan(&self.store, scope, &roots, Some(base), Manner { follows: true, is_for_stage: true })?.tree;

        let reader = &mut Reader::new(&self.store);
        let next = merge(reader, now, wanted.iter().map(without_privilege).collect(), Vec::new())
            .map_err(|it| it.within(&self.workspace))?;
        let (steps, bases) = (reader.differences(now, next)?, [base, reader.edited(base, &wanted)?]);
        let (mut written, mut accepted) = (Vec::new(), BTreeSet::new());
        for step in steps.iter().filter(|step| taken.contains(&step.path)) {
            written.extend(step.to.map(|node| withheld::written(reader, &step.path, node)).transpose()?.flatten());
            accepted.extend(
                [step.from, step.to].iter().flatten().map(|node| (step.path.to_string_lossy().into_owned(), node.id)),
            );
        }
        announce(&written)?;

        let files: Vec<_> =
            steps.iter().filter(|step| step.has_content()).map(|step| view.relative(&step.path).to_owned()).collect();
        self.catalogue.stages.iter_mut().filter(|stage| stage.name == name).for_each(|stage| stage.base = bases[1]);
        if !steps.is_empty() {
            self.catalogue.last_number += 1;
            self.catalogue.checkpoints.push(Checkpoint {
                number: self.catalogue.last_number,
                time: Timestamp::now(),
                cause: Cause::Apply,
                label: name.to_owned(),
                session: String::new(),
                files: files.len(),
                undone: None,
                roots: roots.clone(),
                before: now,
                after: next,
                bytes: steps.iter().filter_map(|step| step.from).map(|from| from.size).sum(),
                accepted,
                bases: Some(bases),
            });
        }
        self.transact(roots, now, next)?;
        Ok(Applied { files, withheld })
    }

    /// The changes to make, those of them that the user took by name, and those that are withheld.
    fn select(
        &self,
        view: &View,
        tree: Id,
        changes: Vec<Difference>,
        paths: &[PathBuf],
    ) -> Result<(Vec<Difference>, BTreeSet<PathBuf>, Vec<PathBuf>)> {
        let (named, changed): (BTreeSet<_>, BTreeSet<_>) =
            (paths.iter().map(PathBuf::as_path).collect(), changes.iter().flat_map(|it| it.path.ancestors()).collect());
        if let Some(path) = named.iter().find(|path| !changed.contains(*path)) {
            return Err(ChangesError::Unchanged(view.relative(path).to_owned()));
        }
        let (reader, mut taken, mut withheld) = (&mut Reader::new(&self.store), BTreeSet::new(), Vec::new());
        // The folders above what comes along, and above what stays behind.
        let (mut needed, mut blocked, mut chosen) = (BTreeSet::<&Path>::new(), BTreeSet::<&Path>::new(), Vec::new());
        for change in changes.iter().rev() {
            let path = change.path.as_path();
            let mut comes = named.is_empty() || path.ancestors().any(|above| named.contains(above));
            if comes && is_withheld(view, reader, tree, change)? {
                comes = named.contains(path) && change.to.is_none_or(|to| to.kind != Kind::Unstored);
                if comes { _ = taken.insert(path.to_owned()) } else { withheld.push(view.relative(path).to_owned()) }
            } else if !change.has_content() {
                comes = (needed.contains(path) && change.to.is_some()) || (comes && !blocked.contains(path));
            }
            (if comes { &mut needed } else { &mut blocked }).extend(path.ancestors().skip(1));
            chosen.extend(comes.then(|| change.clone()));
        }
        chosen.reverse();
        withheld.reverse();
        Ok((chosen, taken, withheld))
    }
}

/// A zone's file never becomes one that runs with the user's rights for others.
fn without_privilege(change: &Difference) -> Difference {
    let plain = |node: Node| if node.is_folder() { node } else { Node { mode: node.mode & 0o777, ..node } };
    Difference { to: change.to.map(plain), ..change.clone() }
}

//! Whether a prompt has destroyed what git alone cannot bring back.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};

use picket_trust::git::{self, Index, ObjectId, Objects, Repository};
use picket_trust::tree::printable;
use picket_trust::view::Trees;

use crate::Result;
use crate::git_state::{self, Part, commit_in};
use crate::store::Id;
use crate::tree::{Difference, Kind, Node, Reader};

/// How far it looks. Past that, it says nothing of further files, and takes a commit for lost.
const MOST_FILES: usize = 5000;
const MOST_COMMITS: usize = 5000;
const MOST_NAMED: usize = 3;

pub(crate) struct Inquiry<'a, 'b> {
    pub reader: &'a mut Reader<'b>,
    pub trees: &'a Trees,
    pub roots: &'a [PathBuf],
    pub before: Id,
    pub after: Id,
    pub changes: &'a [Difference],
}

/// What one repository has kept.
struct Kept {
    objects: Objects,
    /// The trees of `HEAD` before and after, and of each ref that has moved.
    trees: Vec<ObjectId>,
    /// Of `HEAD` before.
    old_tree: Option<ObjectId>,
    old_index: Option<Option<Index>>,
    /// The refs whose earlier commit no ref leads to any more.
    dropped: Vec<PathBuf>,
}

fn named(paths: &[PathBuf]) -> String {
    let names: Vec<_> = paths.iter().take(MOST_NAMED).map(printable).collect();
    let more = paths.len().checked_sub(MOST_NAMED + 1).map(|more| format!(" and {} more", more + 1));
    names.join(", ") + &more.unwrap_or_default()
}

impl Inquiry<'_, '_> {
    /// Each kind of loss, in words.
    pub fn losses(&mut self) -> Result<Vec<String>> {
        let parts: Vec<_> =
            self.changes.iter().map(|change| (change, git_state::part(&change.path, self.roots))).collect();
        let arrived: HashSet<_> = self.changes.iter().filter_map(|change| Some(change.to?.id)).collect();
        let (mut repositories, mut files) = (HashMap::<PathBuf, Kept>::new(), Vec::new());
        let own = Repository::at(self.trees, &self.roots[0]);
        if let Some(own) =
            own.filter(|_| parts.iter().any(|(_, part)| matches!(part, Some(Part::Ref(_) | Part::Other))))
        {
            repositories.insert(own.worktree.clone(), self.kept(&own)?);
        }
        let replaced = parts.iter().filter(|(_, part)| part.is_none()).filter_map(|(change, _)| {
            Some((
                *change,
                change.from.filter(|from| from.kind == Kind::File && from.size > 0 && !arrived.contains(&from.id))?,
            ))
        });
        for (change, from) in replaced.take(MOST_FILES) {
            let repository = Repository::holding(self.trees, &change.path).ok().flatten();
            let left = change.to.filter(|to| to.kind == Kind::File && to.size > 0);
            let is_lost = match repository {
                None => left.is_none(),
                Some(repository) => {
                    if !repositories.contains_key(&repository.worktree) {
                        repositories.insert(repository.worktree.clone(), self.kept(&repository)?);
                    }
                    let Some(kept) = repositories.get_mut(&repository.worktree) else { continue };
                    self.is_lost(kept, &repository, &change.path, from, left)?
                }
            };
            files.extend(is_lost.then(|| change.path.strip_prefix(&self.roots[0]).unwrap_or(&change.path).to_owned()));
        }

        let objects = || {
            parts
                .iter()
                .filter(|(it, part)| matches!(part, Some(Part::Object(_))) && it.has_content())
                .map(|(it, _)| *it)
        };
        let is_repacked =
            objects().any(|it| it.from.is_none() && it.path.extension().is_some_and(|ending| ending == "pack"));
        let is_damaged =
            objects().any(|it| it.from.is_some_and(|from| it.to.map_or(!is_repacked, |to| to.id != from.id)));
        let dropped: Vec<_> = repositories.into_values().flat_map(|kept| kept.dropped).collect();
        let losses = [
            (!files.is_empty()).then(|| format!("uncommitted work ({})", named(&files))),
            is_damaged.then(|| "history (git's objects)".to_owned()),
            (!dropped.is_empty() && !is_damaged).then(|| format!("history (commits of {})", named(&dropped))),
        ];
        Ok(losses.into_iter().flatten().collect())
    }

    /// Whether `from` was in no commit, and the file is gone or back at a version of git's.
    fn is_lost(
        &mut self,
        kept: &mut Kept,
        repository: &Repository,
        path: &Path,
        from: Node,
        left: Option<Node>,
    ) -> Result<bool> {
        let blob = |node: Node| {
            Ok::<_, crate::ChangesError>(git::hash_blob(node.size, self.reader.store.reader(node.id)?).ok())
        };
        let (path, old) = (repository.relative(path), blob(from)?);
        let mut at = |tree: &ObjectId| kept.objects.entry(*tree, path).ok().flatten().map(|entry| entry.id);
        if kept.trees.iter().any(|tree| at(tree) == old) {
            return Ok(false);
        }
        let (committed, new) = (kept.old_tree.as_ref().and_then(at), left.map(blob).transpose()?.flatten());
        if new.is_none() || new == committed {
            return Ok(true);
        }
        // A large index is slow to read, and what git does not have cannot have been staged.
        if !new.is_some_and(|new| kept.objects.has(new)) {
            return Ok(false);
        }
        if kept.old_index.is_none() {
            let node = self.reader.at(self.before, &repository.git_dir.join("index"))?;
            kept.old_index = Some(git_state::index(self.reader, node)?);
        }
        Ok(kept.old_index.iter().flatten().any(|index| index.within(path).any(|entry| Some(entry.id) == new)))
    }

    fn kept(&mut self, repository: &Repository) -> Result<Kept> {
        let mut objects = repository.objects(self.trees);
        let (old_head, head) = (
            git_state::head(self.reader, self.before, repository)?,
            git_state::head(self.reader, self.after, repository)?,
        );
        let old_tree = old_head.and_then(|id| objects.commit(id).ok()).map(|(_, commit)| commit.tree);
        let mut kept =
            Kept { objects, trees: old_tree.into_iter().collect(), old_tree, old_index: None, dropped: Vec::new() };
        let is_ref =
            |change: &Difference| git_state::part(&change.path, self.roots) == Some(Part::Ref(&repository.common));
        if old_head == head && !self.changes.iter().any(is_ref) {
            return Ok(kept);
        }
        let (old, new) = (
            git_state::refs(self.reader, self.before, &repository.common)?,
            git_state::refs(self.reader, self.after, &repository.common)?,
        );
        let moved =
            new.iter().filter(|(name, line)| old.get(*name) != Some(line)).filter_map(|(_, line)| commit_in(line));
        let moved: Vec<_> = head.into_iter().chain(moved).take(20).collect();
        for (_, commit) in moved.iter().filter_map(|id| kept.objects.commit(*id).ok()).collect::<Vec<_>>() {
            // A stash has the index and the untracked files in its further parents.
            let further = commit.parents.iter().skip(1).filter_map(|id| kept.objects.commit(*id).ok());
            kept.trees.extend([commit.tree].into_iter().chain(further.map(|(_, parent)| parent.tree)));
        }

        let is_own = |name: &Path| name.starts_with("refs/heads") || name.starts_with("refs/tags");
        let left = old.iter().filter(|(name, line)| is_own(name) && new.get(*name) != Some(line));
        let mut sought: Vec<_> = left
            .filter_map(|(name, line)| Some((name.clone(), kept.objects.commit(commit_in(line)?).ok()?.0)))
            .collect();
        let mut waiting: VecDeque<_> =
            moved.into_iter().chain(new.values().filter_map(|line| commit_in(line))).collect();
        let mut visited = BTreeSet::new();
        while let Some(id) = waiting.pop_front().filter(|_| !sought.is_empty() && visited.len() < MOST_COMMITS) {
            if let Some((id, commit)) = visited.insert(id).then(|| kept.objects.commit(id).ok()).flatten() {
                sought.retain(|(_, lost)| *lost != id && !commit.parents.contains(lost));
                waiting.extend(commit.parents);
            }
        }
        kept.dropped = sought.into_iter().map(|(name, _)| name.iter().skip(2).collect()).collect();
        let mut stashes = |tree| {
            let log = self.reader.content(tree, &repository.common.join("logs/refs/stash"))?.unwrap_or_default();
            let entries = log.split(|byte| *byte == b'\n').filter_map(|line| line.split(|byte| *byte == b' ').nth(1));
            Ok::<BTreeSet<_>, crate::ChangesError>(entries.filter_map(|id| ObjectId::from_hex(id).ok()).collect())
        };
        let (before, after) = (stashes(self.before)?, stashes(self.after)?);
        if before.difference(&after).any(|stash| !self.is_popped(&mut kept.objects, repository, *stash)) {
            kept.dropped.push("the stash".into());
        }
        Ok(kept)
    }

    /// Whether the prompt has changed a file that the stash held a change to.
    fn is_popped(&self, objects: &mut Objects, repository: &Repository, stash: ObjectId) -> bool {
        let Ok((_, stash)) = objects.commit(stash) else { return false };
        let mut tree_of = |parent: usize| Some(objects.commit(*stash.parents.get(parent)?).ok()?.1.tree);
        let (base, untracked) = (tree_of(0), tree_of(2));
        self.changes.iter().filter(|change| change.has_content()).take(MOST_FILES).any(|change| {
            let path = repository.relative(&change.path);
            let mut at = |tree: Option<ObjectId>| Some(objects.entry(tree?, path).ok()??.id);
            at(Some(stash.tree)) != at(base) || at(untracked).is_some()
        })
    }
}

//! Merges changes into what the workspace has now. It only plans: the result is a tree.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::store::Id;
use crate::tree::{Difference, Kind, Node, Reader};
use crate::{ChangesError, Result};

/// The largest file whose lines are merged.
const TEXT_LIMIT: u64 = 4 << 20;

type Steps = BTreeMap<PathBuf, Difference>;

enum Outcome {
    Keep,
    Set(Option<Node>),
    Conflict,
}

/// The tree `now` with the `wanted` changes. Fails with every conflict, the caller's own `conflicts` among them.
pub(crate) fn merge(
    reader: &mut Reader,
    now: Id,
    mut wanted: Vec<Difference>,
    mut conflicts: Vec<PathBuf>,
) -> Result<Id> {
    let mut steps = Steps::new();
    wanted.sort_by(|a, b| b.path.cmp(&a.path));
    // What a folder holds comes first, so it is known by then whether the folder ends up empty.
    for change in wanted {
        let own = reader.at(now, &change.path)?;
        match decide(reader, &steps, &change, own)? {
            Outcome::Keep => {}
            Outcome::Set(to) => _ = steps.insert(change.path.clone(), Difference { path: change.path, from: own, to }),
            Outcome::Conflict => conflicts.push(change.path),
        }
    }
    let made: Vec<_> = steps.values().filter(|step| step.from.is_none()).map(|step| step.path.clone()).collect();
    for path in made {
        conflicts.extend((!make_way(reader, now, &mut steps, &path)?).then_some(path));
    }
    if !conflicts.is_empty() {
        conflicts.sort();
        conflicts.dedup();
        return Err(ChangesError::Conflict(conflicts));
    }
    reader.edited(now, &steps.into_values().collect::<Vec<_>>())
}

fn decide(reader: &mut Reader, steps: &Steps, change: &Difference, own: Option<Node>) -> Result<Outcome> {
    let Difference { path, from, to } = change;
    let is_folder = |node: &Option<Node>| node.is_some_and(|node| node.is_folder());
    if Node::same(own, *to) || (own == Some(Node::LEFT) && (to.is_none() || is_folder(to))) {
        return Ok(Outcome::Keep);
    }
    Ok(match (is_folder(from), is_folder(&own), is_folder(to)) {
        (true, true, false) => {
            let is_removed = |name| steps.get(&path.join(name)).is_some_and(|step| step.to.is_none());
            match (reader.children(own)?.keys().all(is_removed), to) {
                (true, _) => Outcome::Set(*to),
                (false, None) => Outcome::Keep,
                (false, Some(_)) => Outcome::Conflict,
            }
        }
        _ if Node::same(own, *from) => Outcome::Set(*to),
        // The user's own mode for a folder stays, and so does their removal of one whose mode alone has changed.
        (_, true, true) | (true, false, true) => Outcome::Keep,
        _ => match (*from, own, *to) {
            (Some(from), Some(own), Some(to)) => merge_files(reader, from, own, to)?,
            _ => Outcome::Conflict,
        },
    })
}

fn merge_files(reader: &Reader, from: Node, own: Node, to: Node) -> Result<Outcome> {
    fn pick<T: PartialEq>(from: T, own: T, to: T) -> Option<T> {
        if own == from { Some(to) } else { (to == from || to == own).then_some(own) }
    }
    let sides = [from, own, to];
    let Some(mode) = pick(from.mode, own.mode, to.mode).filter(|_| sides.iter().all(|it| it.kind == Kind::File)) else {
        return Ok(Outcome::Conflict);
    };
    if let Some((id, size)) = pick((from.id, from.size), (own.id, own.size), (to.id, to.size)) {
        return Ok(Outcome::Set(Some(Node { mode, id, size, ..to })));
    } else if sides.iter().any(|side| side.size > TEXT_LIMIT) {
        return Ok(Outcome::Conflict);
    }
    let (from, own, to) = (reader.store.get(from.id)?, reader.store.get(own.id)?, reader.store.get(to.id)?);
    let is_text = [&from, &own, &to].iter().all(|bytes| !bytes.contains(&0));
    match is_text.then(|| diffy::merge_bytes(&from, &own, &to)) {
        Some(Ok(merged)) => Ok(Outcome::Set(Some(Node::file(reader.store, &merged, mode)?))),
        _ => Ok(Outcome::Conflict),
    }
}

/// Adds the folders that `path` needs. False when a file or a link is in the way.
fn make_way(reader: &mut Reader, now: Id, steps: &mut Steps, path: &Path) -> Result<bool> {
    for folder in path.ancestors().skip(1) {
        match steps.get(folder).map_or_else(|| reader.at(now, folder), |step| Ok(step.to))? {
            Some(node) => return Ok(node.is_folder()),
            None if steps.contains_key(folder) => return Ok(false),
            None => {
                _ = steps.insert(
                    folder.to_owned(),
                    Difference { path: folder.to_owned(), from: None, to: Some(Node::folder(0o755)) },
                )
            }
        }
    }
    Ok(false)
}

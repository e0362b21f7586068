//! Git's own files in a checkpoint. Git rewrites them as a matter of course, so they are merged by what they mean.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use picket_trust::git::{Index, ObjectId, Repository, packed_refs};

use crate::Result;
use crate::store::Id;
use crate::tree::{Difference, Kind, Node, Reader};

const PACKED: &str = "packed-refs";
const NOTES: [&str; 6] = ["ORIG_HEAD", "FETCH_HEAD", "COMMIT_EDITMSG", "AUTO_MERGE", "gc.log", "multi-pack-index"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part<'a> {
    /// An object, or a folder of them, beneath this `objects` folder.
    Object(&'a Path),
    Index,
    /// A ref or `packed-refs` of this git folder.
    Ref(&'a Path),
    Lock,
    /// A log or a cache, which is worth no conflict.
    Note,
    Other,
}

/// `None` for what is not in a git folder. `roots` are the workspace and its outer repository.
pub(crate) fn part<'a>(path: &'a Path, roots: &[PathBuf]) -> Option<Part<'a>> {
    let is_git_dir = |folder: &&Path| folder.ends_with(".git") || roots.get(1).is_some_and(|outer| outer == folder);
    let inside = path.ancestors().take_while(|above| Some(*above) != roots.first().map(PathBuf::as_path));
    let git_dir = inside.clone().find(is_git_dir)?;
    let mut within = inside.take_while(|above| *above != git_dir).collect::<Vec<_>>().into_iter().rev();
    let first = within.find(|folder| ["objects", "refs", "logs", PACKED].iter().any(|name| folder.ends_with(name)));
    Some(match first {
        _ if path.extension().is_some_and(|ending| ending == "lock") => Part::Lock,
        Some(first) if first.ends_with("refs") || first.ends_with(PACKED) => Part::Ref(first.parent()?),
        Some(first) if first.ends_with("logs") && !path.ends_with("refs/stash") => Part::Note,
        Some(first) if first.ends_with("objects") && path.starts_with(first.join("info")) => Part::Note,
        _ if NOTES.iter().any(|name| path.ends_with(name)) => Part::Note,
        Some(first) if first.ends_with("objects") => Part::Object(first),
        None if path.ends_with("index") => Part::Index,
        _ => Part::Other,
    })
}

/// Whether anybody would call this a change. `git status` alone rewrites the index.
pub(crate) fn matters(reader: &mut Reader, change: &Difference, roots: &[PathBuf]) -> Result<bool> {
    Ok(match part(&change.path, roots) {
        Some(Part::Lock | Part::Note) => false,
        Some(Part::Object(_)) => change.from.is_some(),
        Some(Part::Index) => !stage_the_same(reader, change.from, change.to)?,
        _ => true,
    })
}

pub(crate) fn index(reader: &Reader, node: Option<Node>) -> Result<Option<Index>> {
    let bytes = node.filter(|node| node.kind == Kind::File).map(|node| reader.store.get(node.id)).transpose()?;
    Ok(bytes.and_then(|bytes| Index::parse(&bytes)))
}

fn stage_the_same(reader: &Reader, a: Option<Node>, b: Option<Node>) -> Result<bool> {
    Ok(Node::same(a, b) || index(reader, a)?.zip(index(reader, b)?).is_some_and(|(a, b)| a.equals(&b)))
}

/// The trees of an undo: it leads `from` one `to` another, and the workspace has come to `now` since.
#[derive(Clone, Copy)]
pub(crate) struct Sides {
    pub from: Id,
    pub to: Id,
    pub now: Id,
}

/// Turns the changes to git's files into ones that merge as plain files do, and names the refs that conflict.
pub(crate) fn adapt(
    reader: &mut Reader,
    sides: Sides,
    roots: &[PathBuf],
    changes: Vec<Difference>,
) -> Result<(Vec<Difference>, Vec<PathBuf>)> {
    let (mut adapted, mut repacked) = (Vec::new(), BTreeSet::new());
    for change in changes {
        let Some(part) = part(&change.path, roots) else {
            adapted.push(change);
            continue;
        };
        let own = reader.at(sides.now, &change.path)?;
        let to = match part {
            // The user's later work may need a new object, so none is removed from a repository that stays.
            Part::Object(folder) if change.to.is_none() && reader.at(sides.to, folder)?.is_some() => continue,
            Part::Object(_) if change.has_content() => change.to,
            Part::Lock if change.to.is_some() => continue,
            Part::Lock | Part::Note if change.has_content() && !Node::same(own, change.from) => continue,
            Part::Index if stage_the_same(reader, change.from, change.to)? => continue,
            Part::Index if stage_the_same(reader, own, change.from)? => change.to,
            Part::Index if let Some(merged) = merged_index(reader, own, &change)? => Some(merged),
            Part::Ref(git_dir) if is_repacked(reader, sides, git_dir)? => {
                repacked.insert(git_dir.to_owned());
                continue;
            }
            _ => {
                adapted.push(change);
                continue;
            }
        };
        adapted.push(Difference { path: change.path, from: own, to });
    }
    let mut conflicts = Vec::new();
    for git_dir in repacked {
        merge_refs(reader, sides, &git_dir, &mut adapted, &mut conflicts)?;
    }
    Ok((adapted, conflicts))
}

fn merged_index(reader: &Reader, own: Option<Node>, change: &Difference) -> Result<Option<Node>> {
    let sides = index(reader, own)?.zip(index(reader, change.from)?).zip(index(reader, change.to)?);
    let merged = sides.and_then(|((own, from), to)| own.merged(&from, &to));
    merged.zip(own).map(|(bytes, own)| Node::file(reader.store, &bytes, own.mode)).transpose()
}

fn is_repacked(reader: &mut Reader, sides: Sides, git_dir: &Path) -> Result<bool> {
    let packed = git_dir.join(PACKED);
    let [from, to, now] = [sides.from, sides.to, sides.now].map(|tree| reader.at(tree, &packed));
    let (from, to, now) = (from?, to?, now?);
    // When the prompt packed the refs and the user has not touched any since, the files go back as they were.
    let refs = |reader: &mut Reader, tree| refs(reader, tree, git_dir);
    Ok(!Node::same(from, now) || (!Node::same(from, to) && refs(reader, sides.from)? != refs(reader, sides.now)?))
}

/// Each ref that a tree has, with the line that its own file has or would have.
pub(crate) fn refs(reader: &mut Reader, tree: Id, git_dir: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let packed = reader.content(tree, &git_dir.join(PACKED))?.unwrap_or_default();
    let mut refs: BTreeMap<_, _> =
        packed_refs(&packed).map(|(name, id)| (name, format!("{id}\n").into_bytes())).collect();
    // A name in `packed-refs` is a zone's word, and becomes a path.
    refs.retain(|name, _| {
        name.starts_with("refs") && gix_validate::reference::name(name.as_os_str().as_bytes().into()).is_ok()
    });
    let mut waiting = vec![(PathBuf::from("refs"), reader.at(tree, &git_dir.join("refs"))?)];
    while let Some((name, node)) = waiting.pop() {
        waiting.extend(reader.children(node)?.iter().map(|(child, node)| (name.join(child), Some(*node))));
        if let Some(node) = node.filter(|node| node.kind == Kind::File && node.size < 4096) {
            refs.insert(name, reader.store.get(node.id)?);
        }
    }
    Ok(refs)
}

pub(crate) fn commit_in(line: &[u8]) -> Option<ObjectId> {
    ObjectId::from_hex(line.trim_ascii()).ok()
}

/// The commit that `HEAD` led to.
pub(crate) fn head(reader: &mut Reader, tree: Id, repository: &Repository) -> Result<Option<ObjectId>> {
    let line = reader.content(tree, &repository.git_dir.join("HEAD"))?.unwrap_or_default();
    let Some(name) = line.strip_prefix(b"ref: ") else { return Ok(commit_in(&line)) };
    let name = Path::new(std::ffi::OsStr::from_bytes(name.trim_ascii()));
    if let Some(line) = reader.content(tree, &repository.common.join(name))? {
        return Ok(commit_in(&line));
    }
    let packed = reader.content(tree, &repository.common.join(PACKED))?.unwrap_or_default();
    Ok(packed_refs(&packed).find(|(packed, _)| packed == name).map(|(_, id)| id))
}

fn merge_refs(
    reader: &mut Reader,
    sides: Sides,
    git_dir: &Path,
    changes: &mut Vec<Difference>,
    conflicts: &mut Vec<PathBuf>,
) -> Result<()> {
    let (from, to, now) =
        (refs(reader, sides.from, git_dir)?, refs(reader, sides.to, git_dir)?, refs(reader, sides.now, git_dir)?);
    let mut set = |reader: &mut Reader, name: &Path, content: Option<&Vec<u8>>| {
        let path = git_dir.join(name);
        let to = content.map(|content| Node::file(reader.store, content, 0o644)).transpose()?;
        reader.at(sides.now, &path).map(|from| changes.push(Difference { path, from, to }))
    };
    let mut removed = BTreeSet::new();
    for name in from.keys().chain(to.keys()).collect::<BTreeSet<_>>() {
        if from.get(name) == to.get(name) || now.get(name) == to.get(name) {
            continue;
        } else if now.get(name) != from.get(name) {
            conflicts.push(git_dir.join(name));
        }
        set(reader, name, to.get(name))?;
        removed.extend((!to.contains_key(name)).then_some(name));
    }
    if let Some(packed) = reader.content(sides.now, &git_dir.join(PACKED))?.filter(|_| !removed.is_empty()) {
        let mut is_kept = true;
        // A line that starts with ^ belongs to the one before.
        let kept = packed.split_inclusive(|byte| *byte == b'\n').filter(|line| {
            is_kept = packed_refs(line).next().map_or(is_kept, |(name, _)| !removed.contains(&name));
            is_kept
        });
        set(reader, Path::new(PACKED), Some(&kept.collect::<Vec<_>>().concat()))?;
    }
    Ok(())
}

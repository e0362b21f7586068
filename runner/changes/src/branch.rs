//! Brings a stage's commits into a new branch of the user's repository. Only checked objects and the one ref are written.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_std::fs::OpenOptions;
use flate2::write::ZlibEncoder;
use gix_validate::path::component;
use picket_trust::files::open_regular;
use picket_trust::git::{self, History, Kind, ObjectId, Objects, Refs, TreeEntry};
use picket_trust::paths::Paths;
use picket_trust::view::{Sight, Trees, View};

use crate::error::writing;
use crate::stage::in_stage;
use crate::store::sha256;
use crate::{Changes, ChangesError, Result};

const MOST_FILES: usize = 2_000_000;

pub struct Branched {
    /// How many are new.
    pub commits: usize,
    /// What a checkout would bring that the host runs, or that policy guards. From the workspace's root.
    pub guarded: Vec<PathBuf>,
}

impl Changes {
    /// Fails unless `branch` can be made in the workspace's repository.
    pub fn check_branch(view: &View, branch: &str) -> Result<()> {
        let refused = |problem: &str| ChangesError::Branch { branch: branch.to_owned(), problem: problem.to_owned() };
        let (repository, name) = (
            view.repository().ok_or_else(|| refused("the workspace is no repository"))?,
            format!("refs/heads/{branch}"),
        );
        if branch.starts_with('-') || branch == "HEAD" || gix_validate::reference::name(name.as_str().into()).is_err() {
            return Err(refused("git takes no such name"));
        } else if view.extent().all.metadata(&repository.common.join("reftable"))?.is_some() {
            return Err(refused("the repository keeps its refs in a reftable. Use `pi changes diff` and `git apply`"));
        }
        let clashes = |other: &Path| other.starts_with(&name) || Path::new(&name).starts_with(other);
        if Refs::read(&view.extent().all, &repository.common)?.0.keys().any(|other| clashes(other)) {
            return Err(refused("it exists already. Choose another name"));
        }
        Ok(())
    }

    /// `tip` is a commit in the stage's repository, by a zone's word.
    pub fn make_branch(
        &mut self,
        paths: &Paths,
        view: &View,
        stage: &str,
        tip: &str,
        branch: &str,
    ) -> Result<Branched> {
        let _lock = self.lock()?;
        Self::check_branch(view, branch)?;
        let refused = |problem: String| ChangesError::Branch { branch: branch.to_owned(), problem };
        let (stage, trees) = (self.stage(stage)?, &view.extent().all);
        let outdated = || ChangesError::Outdated(stage.name.clone());
        let (repository, staged) = (view.repository().ok_or_else(outdated)?, self.stage_trees(stage)?);
        let common = in_stage(stage, &staged, &repository.common).ok_or_else(outdated)?;
        let tip: ObjectId = tip.parse().map_err(|_| refused("the stage named no SHA-1 commit".to_owned()))?;

        let (mut from, to) = (Objects::open(&staged, &common), repository.objects(trees));
        let mut order = Vec::new();
        let (mut waiting, mut seen) = (vec![(tip, Kind::Commit, false)], HashSet::new());
        // All is checked before anything is written, and an object is written after those that it names.
        while let Some((id, kind, is_ready)) = waiting.pop() {
            if is_ready {
                order.push((id, kind));
            } else if !to.has(id) && seen.insert((id, kind)) {
                waiting.push((id, kind, true));
                let named = named_by(&mut from, id, kind)?.ok_or_else(|| {
                    refused(format!("the stage's object {id} is malformed or names a forbidden path"))
                })?;
                waiting.extend(named.into_iter().map(|(id, kind)| (id, kind, false)));
            }
        }
        let trees_of = [Some(tip), repository.head(trees)].map(|id| Some(from.commit(id?).ok()?.1.tree));
        let guarded = guarded(&mut from, view, trees_of)?.ok_or_else(|| refused("it has too many files".to_owned()))?;
        for (id, kind) in &order {
            let (data, path) = (from.read(*id)?.1, to.loose_path(*id));
            let fill = |file: &mut std::fs::File| {
                let mut packer = ZlibEncoder::new(file, flate2::Compression::fast());
                write!(packer, "{kind} {}\0", data.len())
                    .and_then(|()| packer.write_all(&data))
                    .and_then(|()| packer.try_finish())
            };
            place(trees, &path, fill).map_err(writing(&path))?;
        }
        bring_large_files(&staged, &common.join("lfs/objects"), trees, &repository.common.join("lfs/objects"), 0)?;

        History::of(paths, trees, &repository.common).note_brought(tip)?;
        let path = repository.common.join("refs/heads").join(branch);
        place(trees, &path, |file| writeln!(file, "{tip}")).map_err(writing(&path))?;
        Ok(Branched { commits: order.iter().filter(|(_, kind)| *kind == Kind::Commit).count(), guarded })
    }
}

/// The files in which the first tree differs from the second, and which are not open to zones. `None` past the limit.
fn guarded(objects: &mut Objects, view: &View, [new, old]: [Option<ObjectId>; 2]) -> Result<Option<Vec<PathBuf>>> {
    let (mut found, mut waiting, mut count) = (Vec::new(), vec![(view.root().root().to_owned(), new, old)], 0);
    while let Some((folder, new, old)) = waiting.pop() {
        let old = old.and_then(|old| objects.tree(old).ok()).unwrap_or_default();
        let old: HashMap<_, _> = old.into_iter().map(|entry| (entry.name, (entry.id, entry.mode))).collect();
        for TreeEntry { name, mode, id } in new.map(|new| objects.tree(new)).transpose()?.unwrap_or_default() {
            let (before, path) = (old.get(&name).copied(), folder.join(name));
            count += 1;
            if count > MOST_FILES {
                return Ok(None);
            } else if before == Some((id, mode)) {
                continue;
            } else if mode == git::FOLDER_MODE {
                waiting.push((path, Some(id), before.map(|(id, _)| id)));
            } else if !view.classify(&path).is_ok_and(|found| found.sight == Sight::Open) {
                found.push(view.relative(&path).to_owned());
            }
        }
    }
    Ok(Some(found))
}

/// The objects that this one names. `None` when it is of another kind, or would have a checkout write outside the tree.
fn named_by(objects: &mut Objects, id: ObjectId, kind: Kind) -> Result<Option<Vec<(ObjectId, Kind)>>> {
    if objects.read(id)?.0 != kind {
        return Ok(None);
    }
    Ok(match kind {
        Kind::Blob | Kind::Tag => Some(Vec::new()),
        Kind::Commit => {
            let (_, commit) = objects.commit(id)?;
            Some(
                commit
                    .parents
                    .into_iter()
                    .map(|parent| (parent, Kind::Commit))
                    .chain([(commit.tree, Kind::Tree)])
                    .collect(),
            )
        }
        Kind::Tree => {
            let (entries, mut names) = (objects.tree(id)?, HashSet::new());
            let options = component::Options { protect_windows: false, protect_hfs: true, protect_ntfs: true };
            let is_sound = |entry: &TreeEntry| {
                let mode = (entry.mode == git::LINK_MODE).then_some(component::Mode::Symlink);
                names.insert(entry.name.clone()) && component(entry.name.as_bytes().into(), mode, options).is_ok()
            };
            let named = entries.iter().filter(|entry| entry.mode != git::SUBMODULE_MODE);
            let named =
                named.map(|entry| (entry.id, if entry.mode == git::FOLDER_MODE { Kind::Tree } else { Kind::Blob }));
            entries.iter().all(is_sound).then(|| named.collect())
        }
    })
}

/// Copies the files of git-lfs that the user lacks, if each has the digest that it is named by.
fn bring_large_files(staged: &Trees, from: &Path, trees: &Trees, to: &Path, depth: usize) -> Result<()> {
    for source in staged.children(from)? {
        let target = to.join(source.file_name().unwrap_or_default());
        if depth < 2 {
            bring_large_files(staged, &source, trees, &target, depth + 1)?;
        } else if trees.metadata(&target)?.is_none() {
            let fill = |file: &mut std::fs::File| {
                let (folder, name) = staged.entry(&source)?;
                io::copy(&mut open_regular(&folder, name, OpenOptions::new().read(true))?, file)?;
                io::Seek::rewind(file)?;
                let digest = hex::encode(sha256(Read::by_ref(file))?);
                let is_right = target.ends_with(format!("{}/{}/{digest}", &digest[..2], &digest[2..4]));
                if is_right { Ok(()) } else { Err(io::Error::other("the stage's copy does not have that digest")) }
            };
            place(trees, &target, fill).map_err(writing(&target))?;
        }
    }
    Ok(())
}

/// Makes a new file appear whole. Git passes over names that end in `.lock`.
fn place(trees: &Trees, path: &Path, fill: impl FnOnce(&mut std::fs::File) -> io::Result<()>) -> io::Result<()> {
    trees.make_folder(path.parent().unwrap_or(path))?;
    let ((folder, name), draft) = (trees.entry(path)?, format!("tmp_{}.lock", uuid::Uuid::new_v4().simple()));
    let mut file = open_regular(&folder, &draft, OpenOptions::new().read(true).write(true).create_new(true))?;
    let placed = fill(&mut file).and_then(|()| file.sync_data()).and_then(|()| folder.rename(&draft, &folder, name));
    placed.inspect_err(|_| drop(folder.remove_file(&draft)))
}

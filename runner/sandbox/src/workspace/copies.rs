//! What zones get in place of a host's file: a git config without its credentials, and the committed version of what is
//! hidden but tracked. Git would take a tracked file that is missing for deleted, and history shows it anyway.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use picket_trust::files::{self, Beneath, FileError};
use picket_trust::git::{ObjectId, Repository};
use picket_trust::paths::project_key;
use picket_trust::view::{Stamp, Trees, View};

use super::content::{Content, Form};
use super::covers::{Covers, Kind};

const MOST_FILES: usize = 20_000;

pub(super) struct Copies {
    /// Made on first use, and deleted with the run's baseline.
    folder: PathBuf,
    /// The hidden covers that have a copy.
    covers: BTreeSet<PathBuf>,
    /// What each copied file has, by the host's path.
    committed: BTreeMap<PathBuf, (ObjectId, u32)>,
    /// The hidden paths, and the indexes, that the copies are from.
    sources: Vec<(PathBuf, Option<Stamp>)>,
}

impl Copies {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, covers: BTreeSet::new(), committed: BTreeMap::new(), sources: Vec::new() }
    }

    /// What to mount on `cover`.
    pub fn path(&self, cover: &Path) -> PathBuf {
        self.folder.join(project_key(cover))
    }

    pub fn has(&self, cover: &Path) -> bool {
        self.covers.contains(cover)
    }

    pub fn tracks(&self, cover: &Path) -> bool {
        self.committed.range(cover.to_owned()..).next().is_some_and(|(first, _)| first.starts_with(cover))
    }

    /// Runs `act` on the copy of `path`, which is at or beneath `cover`.
    pub fn with<T>(
        &self,
        cover: &Path,
        path: &Path,
        act: impl FnOnce(&Trees, &Path) -> io::Result<T>,
    ) -> io::Result<T> {
        files::create_private_dir(&self.folder).map_err(io::Error::other)?;
        let folder = Beneath::open(&self.folder).map_err(io::Error::other)?;
        let inner = path.strip_prefix(cover).map_err(io::Error::other)?;
        let copy: PathBuf = folder.root().join(project_key(cover)).components().chain(inner.components()).collect();
        act(&Trees(vec![folder]), &copy)
    }

    /// Writes in place, so running zones see it at once.
    pub fn put(&self, cover: &Path, path: &Path, content: &Content) -> io::Result<()> {
        self.with(cover, path, |trees, copy| match Content::read(trees, copy) {
            Ok(Some(present)) if present == *content => Ok(()),
            _ => content.write(trees, copy),
        })
    }

    pub fn remove(&self, cover: &Path, path: &Path) -> io::Result<()> {
        self.with(cover, path, |trees, copy| trees.entry(copy).and_then(|(folder, name)| folder.remove_file(name)))
    }

    /// Brings the committed versions up to date with git's index.
    pub fn follow_index(&mut self, view: &View, covers: &Covers) -> Result<(), FileError> {
        let trees = &view.extent().all;
        let mut hidden = Vec::new();
        for (path, cover) in covers.0.iter().filter(|(_, cover)| cover.kind == Kind::Hidden) {
            hidden.extend(Repository::holding(trees, path)?.map(|repository| (path, cover.is_folder, repository)));
        }
        let stamp =
            |repository: &Repository| trees.metadata(&repository.git_dir.join("index")).ok()?.as_ref().map(Stamp::of);
        let sources: Vec<_> = hidden.iter().map(|(path, _, repository)| ((*path).clone(), stamp(repository))).collect();
        if sources == self.sources {
            return Ok(());
        }
        for same in hidden.chunk_by(|a, b| a.2 == b.2) {
            let repository = &same[0].2;
            let (index, mut objects) = (repository.index(trees), repository.objects(trees));
            for (cover, is_folder, _) in same {
                let tracked = index.iter().flat_map(|index| index.within(repository.relative(cover))).take(MOST_FILES);
                let tracked = tracked.map(|it| (repository.worktree.join(it.path), (it.id, it.mode)));
                // Only a regular file can be mounted on a file.
                let fits = |(path, (_, mode)): &(PathBuf, (ObjectId, u32))| match Form::of_git(*mode) {
                    Some(form) if path == *cover => !is_folder && form != Form::Link,
                    form => *is_folder && form.is_some(),
                };
                let wanted: BTreeMap<_, _> = tracked.filter(fits).collect();
                if *is_folder {
                    files::create_private_dir(&self.path(cover))?;
                    self.covers.insert((*cover).clone());
                    let is_gone = |path: &PathBuf| path.starts_with(cover) && !wanted.contains_key(path);
                    for (path, _) in self.committed.extract_if(.., |path, _| is_gone(path)).collect::<Vec<_>>() {
                        let _ = self.remove(cover, &path);
                    }
                }
                for (path, entry @ (id, mode)) in wanted {
                    if self.committed.get(&path) == Some(&entry) {
                        continue;
                    }
                    let content = objects.read(id).ok().zip(Form::of_git(mode));
                    let written = match content {
                        Some(((_, bytes), form)) => self.put(cover, &path, &Content { form, bytes: bytes.to_vec() }),
                        None => self.put_unreadable(cover, &path),
                    };
                    // A zone writes the index, so a path in it that cannot be written must not stop the run.
                    if written.is_ok() {
                        self.covers.insert((*cover).clone());
                        self.committed.insert(path, entry);
                    }
                }
            }
        }
        self.sources = sources;
        Ok(())
    }

    /// Git then fails on the file, where it would commit an empty or a missing one.
    fn put_unreadable(&self, cover: &Path, path: &Path) -> io::Result<()> {
        self.put(cover, path, &Content { form: Form::Plain, bytes: Vec::new() })?;
        self.with(cover, path, |_, copy| fs::set_permissions(copy, std::os::unix::fs::PermissionsExt::from_mode(0o200)))
    }

    pub fn delete(&self) -> Result<(), FileError> {
        files::delete_tree(&self.folder)
    }
}

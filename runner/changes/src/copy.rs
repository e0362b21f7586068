//! Fills a new stage: the files from a tree, and git's folders and the dependencies from the workspace itself.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};
use parking_lot::Mutex;
use picket_trust::files::{is_absent, open_regular};
use picket_trust::git::{self, Repository};
use picket_trust::paths::project_key;
use picket_trust::view::Sight;

use crate::Result;
use crate::error::writing;
use crate::scope::{DEPENDENCIES, Scope};
use crate::spread::Spread;
use crate::store::Store;
use crate::tree::{Kind, Node, entries};

const DEPTH_LIMIT: usize = 110;
/// What tools keep in a dependency folder for themselves.
const CACHES: [&str; 3] = [".cache", ".vite", ".vite-temp"];

pub(crate) struct Copier<'a> {
    pub store: &'a Store,
    pub scope: &'a Scope,
    /// The git configs that hold a credential, as zones may see them.
    pub redacted: &'a BTreeMap<PathBuf, String>,
    /// Has the one copy of each dependency folder and of git's objects, to which stages have hard links.
    pub shared: Option<Dir>,
    pub spread: Spread,
    /// What the stage lacks, beside hidden files.
    pub skipped: Mutex<Vec<PathBuf>>,
}

fn create(folder: &Dir, name: impl AsRef<Path>, mode: u32) -> io::Result<std::fs::File> {
    let file = open_regular(folder, name, OpenOptions::new().write(true).create_new(true).mode(0o600))?;
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode)).map(|()| file)
}

fn make_folder(above: &Dir, name: impl AsRef<Path>) -> io::Result<Dir> {
    match above.create_dir(&name) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => above.open_dir_nofollow(name),
    }
}

impl Copier<'_> {
    /// Writes what the listing of `node` has into `folder`, which stands for the host's `path`.
    pub fn write_tree(&self, node: Node, path: &Path, folder: &Dir) -> Result<()> {
        let listing = self.store.get(node.id)?;
        self.spread.each(&mut entries(&listing).collect::<Vec<_>>(), &|&mut (name, node)| {
            let path = &path.join(name);
            match node.kind {
                Kind::File => self.store.copy_to(
                    node.id,
                    &mut create(folder, name, node.mode.into()).map_err(writing(path))?,
                    path,
                ),
                Kind::Link => {
                    folder.symlink_contents(OsStr::from_bytes(&self.store.get(node.id)?), name).map_err(writing(path))
                }
                Kind::Folder => {
                    self.write_tree(node, path, &make_folder(folder, name).map_err(writing(path))?)?;
                    folder.set_permissions(name, Permissions::from_mode(node.mode.into())).map_err(writing(path))
                }
                // Without it, the stage would seem to have deleted it.
                Kind::Unstored => Err(writing(path)(io::Error::from(io::ErrorKind::StorageFull))),
                Kind::Left => self.write_left(path, name, folder).map_err(writing(path)),
            }
        })
    }

    /// For the repository of a linked worktree.
    pub fn copy_git_dir(&self, from: &Dir, path: &Path, to: &Dir) -> Result<()> {
        self.copy_folder(from, path, to, None, 0).map_err(writing(path))
    }

    fn write_left(&self, path: &Path, name: &OsStr, folder: &Dir) -> io::Result<()> {
        match self.scope.concealed.get(path) {
            Some(Sight::Hidden) => return self.write_committed(path, name, folder),
            Some(Sight::Redacted) => {}
            None if name == ".git" || DEPENDENCIES.iter().any(|known| name == *known) => {}
            _ => {
                self.skipped.lock().push(path.to_owned());
                return Ok(());
            }
        }
        let (from, _) = self.scope.trees.entry(path)?;
        let shared =
            self.shared.as_ref().filter(|_| name != ".git").map(|it| make_folder(it, project_key(path))).transpose()?;
        self.copy(&from, path, name, folder, shared.as_ref(), 0)
    }

    /// Git would take a hidden file that is tracked for deleted, and its history shows the file anyway.
    fn write_committed(&self, path: &Path, name: &OsStr, folder: &Dir) -> io::Result<()> {
        let trees = &self.scope.trees;
        let Some(repository) = Repository::holding(trees, path).map_err(io::Error::other)? else { return Ok(()) };
        let (index, mut objects) = (repository.index(trees), repository.objects(trees));
        for entry in
            index.iter().flat_map(|index| index.within(repository.relative(path))).filter(|entry| entry.stage == 0)
        {
            let (Ok(inner), Ok((_, bytes))) =
                (entry.path.strip_prefix(repository.relative(path)), objects.read(entry.id))
            else {
                continue;
            };
            let target: PathBuf = Path::new(name).components().chain(inner.components()).collect();
            folder.create_dir_all(target.parent().unwrap_or(Path::new("")))?;
            match entry.mode {
                git::LINK_MODE => folder.symlink_contents(OsStr::from_bytes(&bytes), target)?,
                mode => create(folder, target, mode & 0o555)?.write_all(&bytes)?,
            }
        }
        Ok(())
    }

    fn copy_folder(&self, from: &Dir, path: &Path, to: &Dir, shared: Option<&Dir>, depth: usize) -> io::Result<()> {
        let mut names = from.entries()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        let is_git = shared.is_none() && path.iter().any(|name| name.as_bytes().ends_with(b".git"));
        names.retain(|name| {
            !(is_git && name.as_bytes().ends_with(b".lock") || depth == 1 && CACHES.iter().any(|it| name == *it))
        });
        // The objects come last, so that a commit which the user makes meanwhile leaves no ref without its objects.
        let objects: Vec<_> = names.extract_if(.., |name| is_git && name == "objects").collect();
        self.spread.each(&mut names, &|name| {
            // Package managers write their own notes in place.
            let shared = shared.filter(|_| depth > 1 || !name.as_bytes().starts_with(b".") || from.is_dir(&name));
            self.copy(from, &path.join(&name), name, to, shared, depth)
        })?;
        for name in objects {
            let path = path.join(&name);
            let shared = self.shared.as_ref().map(|shared| make_folder(shared, project_key(&path))).transpose()?;
            self.copy(from, &path, &name, to, shared.as_ref(), depth + 1)?;
        }
        Ok(())
    }

    fn copy(
        &self,
        from: &Dir,
        path: &Path,
        name: &OsStr,
        to: &Dir,
        shared: Option<&Dir>,
        depth: usize,
    ) -> io::Result<()> {
        if let Some(text) = self.redacted.get(path) {
            return create(to, name, 0o644)?.write_all(text.as_bytes());
        } else if self.scope.concealed.contains_key(path) || depth > DEPTH_LIMIT {
            return Ok(());
        }
        let copy = || match from.symlink_metadata(name)? {
            found if found.is_symlink() => to.symlink_contents(from.read_link_contents(name)?, name),
            found if found.is_dir() => {
                let shared = shared.map(|shared| {
                    make_folder(shared, name)
                        .or_else(|_| shared.remove_file(name).and_then(|()| make_folder(shared, name)))
                });
                self.copy_folder(
                    &from.open_dir_nofollow(name)?,
                    path,
                    &make_folder(to, name)?,
                    shared.transpose()?.as_ref(),
                    depth + 1,
                )
            }
            found if !found.is_file() => Ok(()),
            found => match shared {
                Some(shared) => link(from, name, &found, shared, to).or_else(|_| copy_file(from, name, &found, to)),
                None => copy_file(from, name, &found, to),
            },
        };
        // The user goes on working, and another user's file is closed to zones anyway.
        copy().or_else(|error| {
            if is_absent(&error) || error.kind() == io::ErrorKind::PermissionDenied { Ok(()) } else { Err(error) }
        })
    }
}

/// Shares its blocks with the original where the file system can.
fn copy_file(from: &Dir, name: &OsStr, found: &Metadata, to: &Dir) -> io::Result<()> {
    let mut source = open_regular(from, name, OpenOptions::new().read(true))?;
    let mut copy = create(to, name, found.mode() & 0o777)?;
    io::copy(&mut source, &mut copy)?;
    copy.set_modified(found.modified()?.into_std())
}

/// The link is to the shared copy, never to the user's own file: a zone can write through it.
fn link(from: &Dir, name: &OsStr, found: &Metadata, shared: &Dir, to: &Dir) -> io::Result<()> {
    let key = |it: &Metadata| (it.is_file(), it.len(), it.mtime(), it.mtime_nsec(), it.mode() & 0o777);
    if !shared.symlink_metadata(name).is_ok_and(|kept| key(&kept) == key(found)) {
        let _ = shared.remove_file(name);
        copy_file(from, name, found, shared)?;
    }
    shared.hard_link(name, to, name)
}

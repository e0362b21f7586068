//! The walk. A zone may rearrange the folder meanwhile, so everything is opened from its parent's handle without
//! following a link: what is read is then what was checked against policy.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, File, OpenOptions, PermissionsExt};
use sha2::{Digest, Sha256};

use super::{BYTE_LIMIT, DEPTH_LIMIT, ENTRY_LIMIT, Hidden, Node, SkipReason, Skipped, Tree, TreeError};
use crate::files::{Beneath, FileError};

/// A path as the tree names it, and the path without links where its content lies.
struct Place {
    named: PathBuf,
    real: PathBuf,
}

struct Walk<'a> {
    source: &'a Beneath,
    hidden: Hidden<'a>,
    roots: &'a [Place],
    /// The real paths of the folders that the walk is in.
    open_folders: Vec<PathBuf>,
    entries: usize,
    bytes: u64,
    tree: Tree,
}

pub(super) fn scan(source: &Beneath, roots: &[PathBuf], hidden: Hidden) -> Result<Tree, TreeError> {
    let mut roots = roots.to_vec();
    roots.sort();
    roots.dedup_by(|inner, outer| inner.starts_with(outer));
    let mut tree = Tree::default();
    let mut places = Vec::new();
    for named in roots {
        match resolve(source, &named) {
            Ok(real) => places.push(Place { named, real }),
            Err(_) => tree.skipped.extend(broken_link(source, &named)),
        }
    }
    tree.skipped.dedup();

    let mut walk = Walk { source, hidden, roots: &places, open_folders: Vec::new(), entries: 0, bytes: 0, tree };
    places.iter().try_for_each(|root| walk.enter(root))?;
    let mut tree = walk.tree;
    drop_links_to_nothing(&mut tree);
    tree.skipped.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(tree)
}

fn resolve(source: &Beneath, path: &Path) -> io::Result<PathBuf> {
    let real = source.dir().canonicalize(Path::new(".").join(path))?;
    Ok(real.iter().filter(|part| *part != ".").collect())
}

/// The link that keeps `path` from resolving, unless the path is merely absent.
fn broken_link(source: &Beneath, path: &Path) -> Option<Skipped> {
    let link = path.ancestors().find(|part| source.dir().symlink_metadata(part).is_ok())?;
    resolve(source, link).is_err().then(|| Skipped { path: link.to_owned(), reason: SkipReason::Outside })
}

fn drop_links_to_nothing(tree: &mut Tree) {
    // Dropping a link can empty the folder that another one points to.
    loop {
        let is_dead = |node: &Node| matches!(node, Node::Link { link } if !tree.holds(link));
        let dead: Vec<_> = tree.nodes.iter().filter(|(_, node)| is_dead(node)).map(|(path, _)| path.clone()).collect();
        if dead.is_empty() {
            return;
        }
        for path in dead {
            tree.nodes.remove(&path);
            tree.skipped.push(Skipped { path, reason: SkipReason::Outside });
        }
    }
}

impl Walk<'_> {
    /// Visits a place that was reached by resolving a path.
    fn enter(&mut self, place: &Place) -> Result<(), TreeError> {
        if place.real.ancestors().skip(1).any(|folder| folder != Path::new("") && (self.hidden)(folder)) {
            return self.skip(place, SkipReason::Hidden);
        }
        let Some(name) = place.real.file_name() else { return self.folder(self.source.dir(), place) };
        let mut parent = self.source.dir().try_clone().map_err(self.unreadable(place))?;
        for part in place.real.parent().into_iter().flatten() {
            parent = parent.open_dir_nofollow(part).map_err(self.unreadable(place))?;
        }
        self.visit(&parent, name, place)
    }

    fn visit(&mut self, parent: &Dir, name: &OsStr, place: &Place) -> Result<(), TreeError> {
        self.entries += 1;
        if self.entries > ENTRY_LIMIT {
            return Err(TreeError::TooMany { path: self.whole(place) });
        }
        if place.named.iter().count() > DEPTH_LIMIT {
            return Err(TreeError::TooDeep { path: self.whole(place) });
        }
        if place.named.file_name().is_some_and(|name| name == ".git") {
            return Ok(());
        }
        if (self.hidden)(&place.real) {
            return self.skip(place, SkipReason::Hidden);
        }
        let kind = parent.symlink_metadata(name).map_err(self.unreadable(place))?.file_type();
        if kind.is_symlink() {
            self.link(place)
        } else if kind.is_dir() {
            self.folder(&parent.open_dir_nofollow(name).map_err(self.unreadable(place))?, place)
        } else if kind.is_file() {
            let file = parent.open_with(name, OpenOptions::new().read(true).nonblock(true).follow(FollowSymlinks::No));
            self.file(file.map_err(self.unreadable(place))?, place)
        } else {
            self.skip(place, SkipReason::Special)
        }
    }

    fn folder(&mut self, folder: &Dir, place: &Place) -> Result<(), TreeError> {
        self.open_folders.push(place.real.clone());
        for entry in folder.entries().map_err(self.unreadable(place))? {
            let name = entry.map_err(self.unreadable(place))?.file_name();
            self.visit(folder, &name, &Place { named: place.named.join(&name), real: place.real.join(&name) })?;
        }
        self.open_folders.pop();
        Ok(())
    }

    fn link(&mut self, place: &Place) -> Result<(), TreeError> {
        let Ok(real) = resolve(self.source, &place.real) else { return self.skip(place, SkipReason::Outside) };
        let in_tree = self.roots.iter().find_map(|root| {
            let rest = real.strip_prefix(&root.real).ok()?;
            Some(root.named.iter().chain(rest).collect::<PathBuf>())
        });
        match in_tree {
            _ if (self.hidden)(&real) => self.skip(place, SkipReason::Hidden),
            Some(link) if place.named.starts_with(&link) => self.skip(place, SkipReason::Loop),
            Some(link) => {
                self.tree.nodes.insert(place.named.clone(), Node::Link { link });
                Ok(())
            }
            None if self.open_folders.iter().any(|open| open.starts_with(&real)) => self.skip(place, SkipReason::Loop),
            None => self.enter(&Place { named: place.named.clone(), real }),
        }
    }

    fn file(&mut self, file: File, place: &Place) -> Result<(), TreeError> {
        let metadata = file.metadata().map_err(self.unreadable(place))?;
        if !metadata.is_file() {
            return self.skip(place, SkipReason::Special);
        }
        self.bytes = self.bytes.saturating_add(metadata.len());
        if self.bytes > BYTE_LIMIT {
            return Err(TreeError::TooLarge { path: self.whole(place) });
        }
        let (sha256, size) = hash_into(file.take(metadata.len()), io::sink()).map_err(self.unreadable(place))?;
        let executable = metadata.permissions().mode() & 0o100 != 0;
        self.tree.nodes.insert(place.named.clone(), Node::File { sha256, size, executable });
        Ok(())
    }

    fn skip(&mut self, place: &Place, reason: SkipReason) -> Result<(), TreeError> {
        self.tree.skipped.push(Skipped { path: place.named.clone(), reason });
        Ok(())
    }

    fn whole(&self, place: &Place) -> PathBuf {
        self.source.root().join(&place.named)
    }

    fn unreadable(&self, place: &Place) -> impl FnOnce(io::Error) -> FileError {
        |cause| FileError::Read { path: self.whole(place), cause }
    }
}

/// Copies `from` into `to`. Returns the SHA-256 and the size of what passed.
pub fn hash_into(mut from: impl Read, to: impl Write) -> io::Result<(String, u64)> {
    struct Hashing<W>(Sha256, W);

    impl<W: Write> Write for Hashing<W> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.update(bytes);
            self.1.write_all(bytes).map(|()| bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            self.1.flush()
        }
    }

    let mut hashing = Hashing(Sha256::new(), to);
    let size = io::copy(&mut from, &mut hashing)?;
    Ok((hex::encode(hashing.0.finalize()), size))
}

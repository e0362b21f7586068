//! Reads repositories that zones can write, without running git. Every file is opened beneath a handle, and every object
//! is checked against its name.

mod history;
mod index;
mod objects;
mod pack;
mod refs;

use std::path::{Path, PathBuf};

pub use gix_hash::ObjectId;
pub use gix_object::Kind;
pub use history::{History, Maker};
pub use index::{Index, Tracked};
pub use objects::{Commit, ObjectError, Objects, TreeEntry, hash, hash_blob};
pub use refs::{Refs, packed_refs};

use crate::files::FileError;
use crate::view::Trees;
use crate::view::git_config::pointer_target;

pub const LINK_MODE: u32 = 0o120_000;
pub const FOLDER_MODE: u32 = 0o040_000;
pub const SUBMODULE_MODE: u32 = 0o160_000;
pub const PLAIN_MODE: u32 = 0o100_644;
pub const EXECUTABLE_MODE: u32 = 0o100_755;

/// None of its paths holds a link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    pub worktree: PathBuf,
    /// Has `HEAD` and the index.
    pub git_dir: PathBuf,
    /// Has the objects and the refs. Another folder than `git_dir` in a linked worktree.
    pub common: PathBuf,
}

impl Repository {
    /// The nearest one above `path`. `None` also when its git folder is not among the trees.
    pub fn holding(trees: &Trees, path: &Path) -> Result<Option<Self>, FileError> {
        for worktree in path.ancestors().skip(1) {
            if trees.metadata(&worktree.join(".git"))?.is_some() {
                return Ok(Self::at(trees, worktree));
            }
        }
        Ok(None)
    }

    pub fn at(trees: &Trees, worktree: &Path) -> Option<Self> {
        let follow = |path: PathBuf| trees.follow(&path).ok()?.end;
        let pointed = |file: &Path, base: &Path| follow(base.join(pointer_target(&trees.read(file).ok()??)));
        let marker = follow(worktree.join(".git"))?;
        let git_dir = if trees.metadata(&marker).ok()??.is_dir() { marker } else { pointed(&marker, worktree)? };
        let common = pointed(&git_dir.join("commondir"), &git_dir).unwrap_or_else(|| git_dir.clone());
        Some(Self { worktree: worktree.to_owned(), git_dir, common })
    }

    /// `path` as git names it.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.worktree).unwrap_or(path)
    }

    pub fn objects(&self, trees: &Trees) -> Objects {
        Objects::open(trees, &self.common)
    }

    /// `None` when there is none that can be read.
    pub fn index(&self, trees: &Trees) -> Option<Index> {
        let path = self.git_dir.join("index");
        Index::read(trees.holder(&path)?.clone(), path)
    }

    /// The commit that `HEAD` leads to.
    pub fn head(&self, trees: &Trees) -> Option<ObjectId> {
        refs::head(trees, &self.git_dir, &self.common)
    }
}

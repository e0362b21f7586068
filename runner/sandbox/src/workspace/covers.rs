//! Covers: the mounts that make a part of a writable folder read-only, hidden or private.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cap_std::fs::MetadataExt;
use serde::{Deserialize, Serialize};

use super::WorkspaceError;
use super::host_run;
use super::survey::{Item, Survey};
use super::trees::Trees;

/// The most covers of one run. Each is a mount in every zone.
pub(super) const LIMIT: usize = 2000;

/// Ordered: when two apply to one path, the later one wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Kind {
    /// Writable, but mounted on itself, so that it cannot be renamed away with the covers beneath it.
    Pinned,
    ReadOnly,
    Private,
    Hidden,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cover {
    pub kind: Kind,
    pub is_folder: bool,
    pub device: u64,
    pub inode: u64,
}

impl Cover {
    /// `None` for what cannot be mounted on: a link, a FIFO, a device or nothing.
    fn at(trees: &Trees, path: &Path, kind: Kind) -> Option<Self> {
        let found = trees.metadata(path).filter(|found| found.is_file() || found.is_dir())?;
        Some(Self { kind, is_folder: found.is_dir(), device: found.dev(), inode: found.ino() })
    }
}

/// By path, so a folder comes before what it holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Covers(pub BTreeMap<PathBuf, Cover>);

impl Covers {
    /// `asked` are the paths that policy hides or keeps private.
    pub fn plan(trees: &Trees, survey: &Survey, asked: Vec<(PathBuf, Kind)>) -> Result<Self, WorkspaceError> {
        let host_run = survey.items.iter().filter(|(_, item)| !matches!(item, Item::Link(_))).map(|(path, _)| {
            let folder = path.parent().filter(|folder| host_run::is_covered_whole(folder));
            (folder.unwrap_or(path).to_owned(), Kind::ReadOnly)
        });
        let mut wanted: Vec<_> = host_run.chain(asked).collect();
        wanted.sort();
        let mut covers = Self::default();
        for (path, kind) in wanted {
            let outer = covers.over(&path).map(|(_, outer)| outer.kind);
            let (Some(cover), Some(tree)) = (Cover::at(trees, &path, kind), trees.holder(&path)) else { continue };
            if outer.is_some_and(|outer| outer >= kind) {
                continue;
            }
            if path.to_str().is_none() {
                return Err(WorkspaceError::NotUtf8 { path });
            }
            let parents = path.ancestors().skip(1).take_while(|parent| *parent != tree.root());
            for parent in parents.filter(|parent| parent.starts_with(tree.root())) {
                if !covers.0.contains_key(parent) && covers.over(parent).is_none() {
                    covers.0.extend(Cover::at(trees, parent, Kind::Pinned).map(|pin| (parent.to_owned(), pin)));
                }
            }
            covers.0.insert(path, cover);
        }
        match covers.0.len() {
            count if count > LIMIT => Err(WorkspaceError::TooManyCovers { count }),
            _ => Ok(covers),
        }
    }

    /// The innermost cover that keeps zones from writing the host's `path`.
    pub fn over<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Cover)> {
        path.ancestors()
            .find_map(|at| self.0.get(at).filter(|cover| cover.kind != Kind::Pinned).map(|cover| (at, cover)))
    }

    /// The paths whose mounts have come off, because the host replaced or removed what they were on.
    pub fn detached(&self, trees: &Trees) -> Vec<PathBuf> {
        let moved = self.0.iter().filter(|(path, cover)| Cover::at(trees, path, cover.kind) != Some(**cover));
        moved.map(|(path, _)| path.clone()).collect()
    }

    /// Moves each cover to what is at its path now, and drops it when nothing is.
    pub fn renew(&mut self, trees: &Trees) {
        self.0.retain(|path, cover| Cover::at(trees, path, cover.kind).map(|now| *cover = now).is_some());
    }
}

//! Covers: the mounts that make a part of a mounted folder what the view says it is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use picket_trust::files::FileError;
use picket_trust::view::{Findings, Sight, Stamp, Trees, View, host_run};
use serde::{Deserialize, Serialize};

use super::WorkspaceError;

/// The most covers of one run. Each is a mount in every zone.
pub(super) const LIMIT: usize = 2000;

/// Ordered: when two apply to one path, the later one wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Kind {
    /// Writable, but mounted on itself, so that it cannot be renamed away with the covers beneath it.
    Pinned,
    ReadOnly,
    Redacted,
    Private,
    Hidden,
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cover {
    pub kind: Kind,
    pub is_folder: bool,
    #[serde(flatten)]
    pub stamp: Stamp,
}

impl Cover {
    /// `None` for what cannot be mounted on: a link, a FIFO, a device or nothing.
    fn at(trees: &Trees, path: &Path, kind: Kind) -> Result<Option<Self>, FileError> {
        let found = trees.metadata(path)?.filter(|found| found.is_file() || found.is_dir());
        Ok(found.map(|found| Self { kind, is_folder: found.is_dir(), stamp: Stamp::of(&found) }))
    }

    /// Whether it is on a single file that the host runs.
    pub fn guards_a_file(&self) -> bool {
        !self.is_folder && matches!(self.kind, Kind::ReadOnly | Kind::Redacted)
    }

    /// Whether a zone that got this cover has `wanted`.
    fn serves_as(&self, wanted: &Self) -> bool {
        (self.kind, self.is_folder) == (wanted.kind, wanted.is_folder)
            && self.stamp.holds_mount(&wanted.stamp, self.is_folder)
    }
}

/// By path, so a folder comes before what it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Covers(pub BTreeMap<PathBuf, Cover>);

impl Covers {
    /// The covers for those of the findings that `admits` lets through.
    pub fn plan(
        view: &View,
        findings: &Findings,
        admits: impl Fn(&Path, Kind) -> bool,
    ) -> Result<Self, WorkspaceError> {
        let wanted = findings.sights.iter().filter_map(|(path, sight)| match sight {
            Sight::Open | Sight::Outside => None,
            Sight::HostRun => Some((host_run::cover_for(path), Kind::ReadOnly)),
            Sight::ReadOnly => Some((path.clone(), Kind::ReadOnly)),
            Sight::Redacted => Some((path.clone(), Kind::Redacted)),
            Sight::Private => Some((path.clone(), Kind::Private)),
            Sight::Hidden => Some((path.clone(), Kind::Hidden)),
            Sight::Closed => Some((path.clone(), Kind::Closed)),
        });
        let mut wanted: Vec<_> = wanted.filter(|(path, kind)| admits(path, *kind)).collect();
        wanted.sort();
        let (trees, mut covers) = (&view.extent().all, Self::default());
        for (path, kind) in wanted {
            if covers
                .over(&path)
                .is_some_and(|(at, outer)| outer.kind >= kind || (outer.kind >= Kind::Private && at != path))
            {
                continue;
            }
            let (Some(cover), Some(tree)) = (Cover::at(trees, &path, kind)?, trees.holder(&path)) else { continue };
            if path.to_str().is_none() {
                return Err(WorkspaceError::NotUtf8 { path });
            }
            let parents =
                path.ancestors().skip(1).filter(|parent| parent.starts_with(tree.root()) && *parent != tree.root());
            for parent in parents.filter(|parent| view.extent().is_writable(parent)) {
                if !covers.0.contains_key(parent) && covers.over(parent).is_none() {
                    covers.0.extend(Cover::at(trees, parent, Kind::Pinned)?.map(|pin| (parent.to_owned(), pin)));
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

    pub fn closes(&self, path: &Path) -> bool {
        self.over(path).is_some_and(|(_, cover)| cover.kind == Kind::Closed)
    }

    /// The paths whose mounts have come off, because the host replaced or removed what they were on, or may have.
    pub fn loose(&self, trees: &Trees) -> Vec<&PathBuf> {
        let holds = |path: &Path, cover: &Cover| matches!(Cover::at(trees, path, cover.kind), Ok(Some(now)) if cover.serves_as(&now));
        self.0.iter().filter(|(path, cover)| !holds(path, cover)).map(|(path, _)| path).collect()
    }

    /// Takes note that the host has written the file at `path` in place.
    pub fn restamp(&mut self, trees: &Trees, path: &Path) {
        if let Some(cover) = self.0.get_mut(path)
            && let Ok(Some(now)) = Cover::at(trees, path, cover.kind)
            && cover.stamp.holds_mount(&now.stamp, true)
        {
            *cover = now;
        }
    }

    /// Whether no cover has come off, and no covered file that the host runs was written.
    pub fn are_current(&self, trees: &Trees) -> bool {
        self.0.iter().all(|(path, cover)| match Cover::at(trees, path, cover.kind) {
            Ok(Some(now)) => cover.serves_as(&now) && (!cover.guards_a_file() || *cover == now),
            _ => false,
        })
    }

    /// Whether a cover or a pin is at `path` or beneath it.
    pub fn any_within(&self, path: &Path) -> bool {
        self.0.range(path.to_owned()..).next().is_some_and(|(first, _)| first.starts_with(path))
    }

    /// A path at which zones that have these covers do not have `wanted`.
    pub fn short_of<'a>(&'a self, wanted: &'a Self, trees: &Trees) -> Option<(&'a PathBuf, Kind)> {
        let lacks = |(path, cover): &(&PathBuf, &Cover)| self.0.get(*path).is_none_or(|own| !own.serves_as(cover));
        let is_lifted = |(path, cover): &(&PathBuf, &Cover)| {
            cover.kind > Kind::ReadOnly && !wanted.0.contains_key(*path) && matches!(trees.metadata(path), Ok(Some(_)))
        };
        let differing = wanted.0.iter().filter(lacks).chain(self.0.iter().filter(is_lifted));
        differing.map(|(path, cover)| (path, cover.kind)).max_by_key(|(_, kind)| *kind)
    }
}

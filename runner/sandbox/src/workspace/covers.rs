//! Covers: the mounts that make a part of a mounted folder what the view says it is.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use picket_trust::files::FileError;
use picket_trust::view::{Findings, Sight, Stamp, Trees, View, host_run};
use serde::{Deserialize, Serialize};

use super::WorkspaceError;

/// The most covers that nothing can stand in for. Each is a mount in every zone.
pub(super) const LIMIT: usize = 2000;
/// The most further covers for what the host runs, and the count up to which nested repositories get theirs. The guard
/// stands in for the rest.
const RATION: usize = 1000;
const RATION_FOR_NESTED: usize = 120;
const GITS_OWN: [&str; 5] = ["hooks", "config", "config.worktree", "commondir", "gitdir"];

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
    /// The covers for those of the findings that `admits` lets through. One for what the host runs must be rationed too.
    pub fn plan(
        view: &View,
        findings: &Findings,
        admits: impl Fn(&Path, Kind) -> bool,
        is_rationed: impl Fn(&Path) -> bool,
    ) -> Result<Self, WorkspaceError> {
        let mut wanted = indispensable(view, findings, &admits)?;
        let host_run = host_run_covers(findings).filter(|path| is_rationed(path) && admits(path, Kind::ReadOnly));
        wanted.extend(host_run.map(|path| (path, Kind::ReadOnly)));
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
        Ok(covers)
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

/// The covers that conceal, and those that policy asks for.
pub(super) fn indispensable(
    view: &View,
    findings: &Findings,
    admits: &dyn Fn(&Path, Kind) -> bool,
) -> Result<Vec<(PathBuf, Kind)>, WorkspaceError> {
    let (mut wanted, mut mounts) = (Vec::<(PathBuf, Kind)>::new(), HashSet::new());
    let mut outermost: Option<&Path> = None;
    for (path, sight) in &findings.sights {
        let kind = match sight {
            Sight::Open | Sight::Outside | Sight::HostRun => continue,
            Sight::ReadOnly => Kind::ReadOnly,
            Sight::Redacted => Kind::Redacted,
            Sight::Private => Kind::Private,
            Sight::Hidden => Kind::Hidden,
            Sight::Closed => Kind::Closed,
        };
        if admits(path, kind) {
            wanted.push((path.clone(), kind));
            if outermost.is_none_or(|outer| !path.starts_with(outer)) {
                mounts.extend(mounts_for(view, path));
                outermost = Some(path.as_path()).filter(|_| kind >= Kind::Private);
            }
        }
    }
    if mounts.len() <= LIMIT {
        return Ok(wanted);
    }
    // The deepest folder that has most of them.
    let mut counts = BTreeMap::<&Path, usize>::new();
    mounts.iter().flat_map(|path| path.ancestors().skip(1)).for_each(|folder| *counts.entry(folder).or_default() += 1);
    let folder = counts.into_iter().rfind(|(_, count)| *count > mounts.len() / 2).map(|(folder, _)| folder.to_owned());
    Err(WorkspaceError::TooManyCovers { count: mounts.len(), folder: folder.unwrap_or_default() })
}

/// Which of the covers for what the host runs a run starts with. A zone can make repositories and empty folders at will,
/// so the workspace's own repository comes first, and then the oldest.
pub(super) fn ration(view: &View, findings: &Findings) -> HashSet<PathBuf> {
    let (own, git_dirs) = (view.repository(), &findings.survey.git_dirs);
    let is_own = |folder: &Path| own.as_ref().is_some_and(|own| own.git_dir == folder || own.common == folder);
    let rank = |path: PathBuf| {
        let folder = path.parent().unwrap_or(&path);
        let is_first = is_own(folder) || folder == view.root().root();
        let is_gits =
            path.ends_with(".git") || (git_dirs.contains(folder) && GITS_OWN.iter().any(|name| path.ends_with(name)));
        let born = view.extent().all.metadata(folder).ok().flatten().and_then(|found| found.created().ok());
        (!is_first, !is_first && is_gits, born.map(|born| born.into_std()), path.iter().count(), path)
    };
    let ranked: BTreeSet<_> = host_run_covers(findings).map(rank).collect();
    let (mut mounts, mut granted) = ([HashSet::new(), HashSet::new()], HashSet::new());
    for (_, is_nested, .., path) in &ranked {
        let (mounts, most) =
            (&mut mounts[usize::from(*is_nested)], if *is_nested { RATION_FOR_NESTED } else { RATION });
        if mounts.len() < most {
            mounts.extend(mounts_for(view, path));
            granted.insert(path.clone());
        }
    }
    granted
}

fn host_run_covers(findings: &Findings) -> impl Iterator<Item = PathBuf> {
    findings.sights.iter().filter(|(_, sight)| **sight == Sight::HostRun).map(|(path, _)| host_run::cover_for(path))
}

/// A cover, and the folders that are pinned for it.
fn mounts_for<'a>(view: &View, path: &'a Path) -> impl Iterator<Item = &'a Path> {
    let root = view.extent().all.holder(path).map(|tree| tree.root().to_owned());
    path.ancestors().take_while(move |above| Some(*above) != root.as_deref())
}

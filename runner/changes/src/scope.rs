//! What a checkpoint covers, and how dependency and build folders are told from the user's own. docs/changes.md says the
//! same.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use parking_lot::Mutex;
use picket_trust::files::{self, Beneath};
use picket_trust::git::Repository;
use picket_trust::paths::Paths;
use picket_trust::view::{GlobalFile, Sight, Trees, View};

use crate::Result;
use crate::tracked::Tracked;

/// Folders of installed packages. A stage gets them, since a project may not run without.
pub(crate) const DEPENDENCIES: [&str; 5] = ["node_modules", "bower_components", "vendor", "Pods", ".yarn"];
/// Left out unless git tracks what they hold.
#[rustfmt::skip]
pub const GENERATED: [&str; 17] = [
    "node_modules", "bower_components", "__pycache__", ".venv", ".tox", ".nox", ".mypy_cache", ".pytest_cache",
    ".ruff_cache", ".gradle", ".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache", ".terraform", ".pnpm-store",
];
/// Left out when git ignores them.
pub const OFTEN_GENERATED: [&str; 12] =
    ["target", "dist", "build", "_build", "out", "obj", "coverage", "vendor", "Pods", ".yarn", ".cache", "venv"];
/// A folder that holds one of these is generated, whatever its name.
const MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// The largest ignored file, and the most entries of an ignored folder, that are covered.
pub(crate) const SMALL_BYTES: u64 = 1 << 20;
const SMALL_ENTRIES: usize = 2000;

/// The folders to scan, and what zones cannot change in them.
#[derive(Clone)]
pub struct Scope {
    /// The workspace, then its repository if that lies elsewhere.
    pub(crate) trees: Trees,
    pub(crate) concealed: BTreeMap<PathBuf, Sight>,
    /// The user's global ignore file.
    excludes: String,
}

impl Scope {
    pub fn of(view: &View, paths: &Paths) -> Result<Self> {
        let (workspace, findings) = (view.root(), view.look()?);
        let outer = view.repository().filter(|repository| !repository.common.starts_with(workspace.root()));
        let outer =
            outer.and_then(|repository| view.extent().all.0.iter().find(|tree| tree.root() == repository.common));
        let concealed = findings.sights.iter().filter(|(_, sight)| **sight > Sight::ReadOnly);
        Ok(Self {
            trees: Trees([workspace].into_iter().chain(outer).cloned().collect()),
            concealed: concealed.map(|(path, sight)| (path.clone(), *sight)).collect(),
            excludes: files::decode(&view.global_git_file(GlobalFile::Ignore, paths)?.unwrap_or_default()),
        })
    }

    /// For a scan that follows an earlier one, which has settled what is covered.
    pub(crate) fn around(roots: &[PathBuf]) -> Result<Self> {
        let open = |root: &PathBuf| {
            // A zone of another workspace may have put a link in its place.
            let outside = || files::FileError::Outside { path: root.clone(), root: root.clone() };
            Some(Beneath::open(root)?).filter(|tree| tree.root() == root).ok_or_else(outside)
        };
        let trees = Trees(roots.iter().map(open).collect::<Result<_, _>>()?);
        Ok(Self { trees, concealed: BTreeMap::new(), excludes: String::new() })
    }

    pub(crate) fn with_trees(&self, trees: Trees) -> Self {
        Self { trees, concealed: BTreeMap::new(), excludes: self.excludes.clone() }
    }

    pub(crate) fn roots(&self) -> Vec<PathBuf> {
        self.trees.0.iter().map(|tree| tree.root().to_owned()).collect()
    }
}

/// What kind of folder a scan is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Area {
    Plain,
    /// Everything is covered.
    Git,
    /// Only small files are covered.
    Ignored,
    /// A generated folder of which git tracks a part. Only that is covered.
    Tracked,
}

/// A folder on the way down.
pub(crate) struct Level<'a> {
    pub path: PathBuf,
    pub above: Option<&'a Level<'a>>,
    pub area: Area,
    pub is_repository: bool,
    pub has_ignore_file: bool,
    pub ignores: OnceLock<Gitignore>,
}

/// Git's view of the files, read only when a scan needs it.
pub(crate) struct Rules<'a> {
    pub scope: &'a Scope,
    /// Only the last few, since each may be large.
    indexes: Mutex<HashMap<PathBuf, Option<Tracked>>>,
}

pub(crate) fn may_be_generated(name: &OsStr) -> bool {
    GENERATED.iter().chain(&OFTEN_GENERATED).any(|known| name == *known)
}

impl<'a> Rules<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        Self { scope, indexes: Mutex::default() }
    }

    /// `None` when the folder at `path` is left out.
    pub fn area(&self, level: &Level, path: &Path, name: &OsStr) -> Option<Area> {
        let is_ignored = || level.area == Area::Ignored || self.is_ignored(level, path, true);
        let has = |marker: &&str| matches!(self.scope.trees.metadata(&path.join(marker)), Ok(Some(_)));
        let is_generated =
            if level.area == Area::Tracked || GENERATED.iter().any(|it| name == *it) || MARKERS.iter().any(has) {
                true
            } else if !is_ignored() {
                return Some(Area::Plain);
            } else {
                may_be_generated(name) || (level.area != Area::Ignored && self.is_crowded(path))
            };
        if is_generated { self.is_tracked(level, path).then_some(Area::Tracked) } else { Some(Area::Ignored) }
    }

    pub fn covers_file(&self, level: &Level, name: &OsStr, size: u64) -> bool {
        let path = || level.path.join(name);
        match level.area {
            Area::Git => true,
            Area::Plain | Area::Ignored if size <= SMALL_BYTES => true,
            Area::Plain if !self.is_ignored(level, &path(), false) => true,
            _ => self.is_tracked(level, &path()),
        }
    }

    fn is_crowded(&self, folder: &Path) -> bool {
        let (mut waiting, mut count) = (vec![folder.to_owned()], 0);
        while let Some(folder) = waiting.pop() {
            let listed = self.scope.trees.holder(&folder).and_then(|tree| tree.folder(&folder).ok()?.entries().ok());
            for entry in listed.into_iter().flatten().flatten() {
                count += 1;
                if count > SMALL_ENTRIES {
                    return true;
                }
                waiting
                    .extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then(|| folder.join(entry.file_name())));
            }
        }
        false
    }

    fn is_ignored(&self, level: &Level, path: &Path, is_folder: bool) -> bool {
        for level in std::iter::successors(Some(level), |level| level.above.filter(|_| !level.is_repository)) {
            if level.has_ignore_file || level.is_repository || level.above.is_none() {
                let found = level.ignores.get_or_init(|| self.read_ignores(level)).matched(path, is_folder);
                if !found.is_none() {
                    return found.is_ignore();
                }
            }
        }
        false
    }

    fn read_ignores(&self, level: &Level) -> Gitignore {
        let (trees, mut builder) = (&self.scope.trees, GitignoreBuilder::new(&level.path));
        let read = |path: PathBuf| files::decode(&trees.read(&path).ok().flatten().unwrap_or_default());
        let repository = level.is_repository.then(|| Repository::at(trees, &level.path)).flatten();
        let global = (level.is_repository || level.above.is_none()).then(|| self.scope.excludes.clone());
        let local = repository.map(|repository| read(repository.common.join("info/exclude")));
        for text in global.into_iter().chain(local).chain([read(level.path.join(".gitignore"))]) {
            // A line that is no pattern ignores nothing, so more is covered.
            text.lines().for_each(|line| _ = builder.add_line(None, line));
        }
        builder.build().unwrap_or_else(|_| Gitignore::empty())
    }

    fn is_tracked(&self, level: &Level, path: &Path) -> bool {
        let Some(worktree) = std::iter::successors(Some(level), |level| level.above).find(|level| level.is_repository)
        else {
            return false;
        };
        let (trees, mut indexes) = (&self.scope.trees, self.indexes.lock());
        if indexes.len() > 8 {
            indexes.clear();
        }
        let index = indexes.entry(worktree.path.clone()).or_insert_with(|| Tracked::at(trees, &worktree.path));
        index.as_ref().is_some_and(|index| index.has(trees, path))
    }
}

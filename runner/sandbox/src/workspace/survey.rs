//! Finds what the host would run in the writable folders: one parallel walk for leads, then a close look at each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ignore::{WalkBuilder, WalkState};
use parking_lot::Mutex;
use picket_policy::WorkspacePattern;
use serde::{Deserialize, Serialize};

use super::git_config::{GitConfig, pointer_target};
use super::host_run;
use super::trees::Trees;

/// What counts beside the built-in list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Rules {
    pub workspace: PathBuf,
    pub home: PathBuf,
    pub protect: Vec<WorkspacePattern>,
    /// The user's own configuration files, which may be links into the workspace.
    pub named: Vec<PathBuf>,
    /// The user's global `core.hooksPath`.
    pub hooks_paths: Vec<PathBuf>,
}

impl Rules {
    pub fn matches(&self, patterns: &[WorkspacePattern], path: &Path) -> bool {
        !patterns.is_empty()
            && path.strip_prefix(&self.workspace).is_ok_and(|path| patterns.iter().any(|pattern| pattern.matches(path)))
    }

    pub fn is_lead(&self, path: &Path) -> bool {
        path.file_name().is_some_and(host_run::is_lead) || self.matches(&self.protect, path)
    }
}

/// The result of a walk. It holds names alone: whatever is opened later is opened beneath a handle.
#[derive(Default)]
pub(super) struct Walk {
    pub leads: BTreeSet<PathBuf>,
    /// What the caller's own patterns matched.
    pub selected: BTreeSet<PathBuf>,
    pub unreadable: BTreeSet<PathBuf>,
}

pub(super) fn walk(trees: &Trees, rules: &Rules, select: &[WorkspacePattern]) -> Walk {
    let found = Mutex::new(Walk::default());
    let mut builder = WalkBuilder::from_iter(trees.0.iter().map(|tree| tree.root()));
    builder.standard_filters(false).build_parallel().run(|| {
        Box::new(|entry| {
            match entry {
                Ok(entry) => {
                    if rules.is_lead(entry.path()) {
                        found.lock().leads.insert(entry.path().to_owned());
                    }
                    if rules.matches(select, entry.path()) {
                        found.lock().selected.insert(entry.into_path());
                    }
                }
                Err(error) if error.io_error().is_some_and(picket_trust::files::is_absent) => {}
                Err(error) => {
                    found.lock().unreadable.insert(failed_path(&error).unwrap_or(&rules.workspace).into());
                }
            }
            WalkState::Continue
        })
    });
    found.into_inner()
}

fn failed_path(error: &ignore::Error) -> Option<&Path> {
    match error {
        ignore::Error::WithPath { path, .. } => Some(path),
        ignore::Error::WithDepth { err, .. } => failed_path(err),
        _ => None,
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Item {
    /// `harmless` when its content shows that it starts nothing.
    File {
        harmless: bool,
    },
    Folder,
    Link(PathBuf),
}

/// Each thing that exists and that the host would run, or pass through on its way to one. No key holds a link.
pub(super) struct Survey<'a> {
    trees: &'a Trees,
    rules: &'a Rules,
    pub items: BTreeMap<PathBuf, Item>,
    pub git_dirs: BTreeSet<PathBuf>,
    /// Pairs of a git folder and a work tree, or of a git folder and a configuration file, already looked at.
    seen: BTreeSet<(PathBuf, PathBuf)>,
}

impl<'a> Survey<'a> {
    pub fn of(trees: &'a Trees, rules: &'a Rules, leads: &BTreeSet<PathBuf>) -> Self {
        let mut survey =
            Self { trees, rules, items: BTreeMap::new(), git_dirs: BTreeSet::new(), seen: BTreeSet::new() };
        rules.named.iter().for_each(|path| survey.add(path, false));
        leads.iter().for_each(|lead| survey.examine(lead));
        survey
    }

    fn examine(&mut self, lead: &Path) {
        let (Some(folder), Some(name), Some(tree)) = (lead.parent(), lead.file_name(), self.trees.holder(lead)) else {
            return;
        };
        let has = |name: &str| self.trees.metadata(&folder.join(name)).is_some();
        if name.eq_ignore_ascii_case(".git") {
            self.add_repository(lead, folder, 0);
        } else if (has("objects") && has("refs")) || (has("commondir") && has("HEAD")) {
            // Git takes any folder of this shape for a repository, whatever its name.
            self.add_git_dir(folder, folder, 0);
        }
        host_run::run_because_of(lead, tree.root()).iter().for_each(|path| self.add(path, false));
        if self.rules.matches(&self.rules.protect, lead) {
            self.add(lead, false);
        }
    }

    /// Records the links on the way to `path`, and returns its end.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let trail = self.trees.follow(path);
        self.items.extend(trail.links.into_iter().map(|(link, target)| (link, Item::Link(target))));
        trail.end
    }

    fn add(&mut self, path: &Path, harmless: bool) {
        let mut pending = vec![path.to_owned()];
        while let Some(path) = pending.pop() {
            let Some(path) = self.follow(&path) else { continue };
            match self.trees.metadata(&path) {
                Some(found) if found.is_dir() && !self.items.contains_key(&path) => {
                    let is_sample = |child: &PathBuf| child.extension().is_some_and(|end| end == "sample");
                    pending.extend(self.trees.children(&path).into_iter().filter(|child| !is_sample(child)));
                    self.items.insert(path, Item::Folder);
                }
                Some(found) if found.is_file() => {
                    // One file can play two parts, and the worse one counts.
                    let harmless = harmless && self.items.get(&path) != Some(&Item::File { harmless: false });
                    self.items.insert(path, Item::File { harmless });
                }
                _ => {}
            }
        }
    }

    /// `marker` is a `.git` entry: a git folder, or a file that points to one.
    fn add_repository(&mut self, marker: &Path, worktree: &Path, depth: usize) {
        let Some(end) = self.follow(marker) else { return };
        match self.trees.metadata(&end) {
            Some(found) if found.is_dir() => self.add_git_dir(&end, worktree, depth),
            _ => self.add_pointer(&end, worktree, worktree, depth),
        }
    }

    /// A pointer is harmless when it leads to a folder that is judged in its turn.
    fn add_pointer(&mut self, file: &Path, base: &Path, worktree: &Path, depth: usize) {
        let content = self.follow(file).and_then(|file| self.trees.read(&file));
        let target = content.and_then(|content| self.follow(&base.join(pointer_target(&content))));
        self.add(file, target.is_some() && depth < DEPTH_LIMIT);
        if let Some(target) = target.filter(|_| depth < DEPTH_LIMIT) {
            self.add_git_dir(&target, worktree, depth + 1);
        }
    }

    fn add_git_dir(&mut self, git_dir: &Path, worktree: &Path, depth: usize) {
        if !self.seen.insert((git_dir.to_owned(), worktree.to_owned())) {
            return;
        }
        self.git_dirs.insert(git_dir.to_owned());
        self.add(&git_dir.join("hooks"), false);
        self.add_pointer(&git_dir.join("commondir"), git_dir, worktree, depth);
        // The back-reference of a linked worktree decides who may mount this repository.
        self.add(&git_dir.join("gitdir"), true);
        self.add_hooks_paths(&self.rules.hooks_paths, worktree);
        for name in ["config", "config.worktree"] {
            self.add_config(&git_dir.join(name), git_dir, worktree, 0);
        }
    }

    fn add_config(&mut self, file: &Path, git_dir: &Path, worktree: &Path, depth: usize) {
        let Some(end) = self.follow(file) else { return };
        if depth > DEPTH_LIMIT || !self.seen.insert((end.clone(), worktree.to_owned())) {
            return;
        }
        let config = self.trees.read(&end).and_then(|bytes| GitConfig::parse(&bytes));
        let stays_inside = |config: &GitConfig| {
            config.paths("core.worktree").iter().all(|path| self.trees.follow(&git_dir.join(path)).end.is_some())
        };
        self.add(&end, config.as_ref().is_some_and(|config| config.is_harmless() && stays_inside(config)));
        let Some(config) = config else { return };
        self.add_hooks_paths(&config.paths("core.hookspath"), worktree);
        for included in config.includes() {
            self.add_config(&file.with_file_name("").join(self.expand(&included)), git_dir, worktree, depth + 1);
        }
    }

    fn add_hooks_paths(&mut self, paths: &[PathBuf], worktree: &Path) {
        for path in paths {
            self.add(&worktree.join(self.expand(path)), false);
        }
    }

    fn expand(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| self.rules.home.join(rest))
    }
}

/// As deep as git follows includes.
const DEPTH_LIMIT: usize = 10;

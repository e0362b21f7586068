//! Finds what the host would run, by a close look at each lead of a scan.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cap_std::fs::Metadata;
use picket_policy::WorkspacePattern;
use serde::{Deserialize, Serialize};

use super::footing::Footing;
use super::git_config::{GitConfig, pointer_target};
use super::trees::Trail;
use super::{Stamp, Trees, host_run, redaction};
use crate::files::FileError;

/// As deep as git follows includes.
const DEPTH_LIMIT: usize = 10;

/// What counts beside the built-in list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rules {
    pub workspace: PathBuf,
    pub home: PathBuf,
    pub protect: Vec<WorkspacePattern>,
    /// The user's own configuration files, which may be links into the workspace.
    pub named: Vec<PathBuf>,
    /// The user's global `core.hooksPath`.
    pub hooks_paths: Vec<PathBuf>,
    /// What the command lines in the user's global git config name.
    #[serde(default)]
    pub scripts: Vec<PathBuf>,
}

impl Rules {
    fn protects(&self, path: &Path) -> bool {
        !self.protect.is_empty()
            && path.strip_prefix(&self.workspace).is_ok_and(|path| self.protect.iter().any(|rule| rule.matches(path)))
    }

    pub fn is_lead(&self, path: &Path) -> bool {
        path.file_name().is_some_and(host_run::is_lead) || self.protects(path)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    /// `harmless` when its content shows that it starts nothing.
    File {
        harmless: bool,
    },
    Folder,
    Link(PathBuf),
}

#[derive(Default)]
pub struct Survey {
    /// Each thing that exists and that the host would run, or pass through on its way to one. No key holds a link.
    pub items: BTreeMap<PathBuf, Item>,
    /// Where something would be such an item, if it were there.
    pub absent: BTreeSet<PathBuf>,
    pub git_dirs: BTreeSet<PathBuf>,
    /// The items that are more than git's own bookkeeping.
    programs: BTreeSet<PathBuf>,
    /// The git configs that hold a credential, each with what zones get in its place.
    pub redacted: BTreeMap<PathBuf, String>,
    /// What could not be looked at. None of it counts as absent.
    pub failures: Vec<FileError>,
    configs: BTreeMap<PathBuf, Option<Stamp>>,
    pub footing: Footing,
}

impl Survey {
    pub fn of(trees: &Trees, rules: &Rules, leads: &BTreeSet<PathBuf>) -> Self {
        let mut surveyor = Surveyor { trees, rules, found: Self::default(), seen: BTreeSet::new() };
        rules.named.iter().for_each(|path| surveyor.add_program(path));
        leads.iter().for_each(|lead| surveyor.examine(lead));
        surveyor.found
    }

    /// The files and folders that lie in no other item.
    pub fn outermost(&self) -> impl Iterator<Item = &PathBuf> {
        let is_inner = |path: &Path| path.parent().is_some_and(|folder| self.items.get(folder) == Some(&Item::Folder));
        self.items
            .iter()
            .filter(move |(path, item)| !matches!(item, Item::Link(_)) && !is_inner(path))
            .map(|(path, _)| path)
    }

    /// Whether `path` is the file of this name in a git folder, and plays no other part.
    pub fn is_gits(&self, path: &Path, names: &[&str]) -> bool {
        names.iter().any(|name| path.ends_with(name))
            && !path.ancestors().any(|above| self.programs.contains(above))
            && path.parent().is_some_and(|folder| self.git_dirs.contains(folder))
    }

    pub fn is_config(&self, path: &Path) -> bool {
        self.configs.contains_key(path)
    }

    /// Whether no git config was written in place since.
    pub(super) fn is_current(&self, trees: &Trees) -> bool {
        let stamp = |path| trees.metadata(path).ok().flatten().as_ref().map(Stamp::of);
        self.configs.iter().all(|(path, known)| known.is_some() && *known == stamp(path))
    }
}

struct Surveyor<'a> {
    trees: &'a Trees,
    rules: &'a Rules,
    found: Survey,
    /// Pairs of a git folder and a work tree, or of a configuration file and a work tree, already looked at.
    seen: BTreeSet<(PathBuf, PathBuf)>,
}

impl Surveyor<'_> {
    fn noting<T>(&mut self, outcome: Result<T, FileError>) -> Option<T> {
        outcome.map_err(|error| self.found.failures.push(error)).ok()
    }

    fn metadata(&mut self, path: &Path) -> Option<Metadata> {
        self.found.footing.ask(self.trees, path);
        self.noting(self.trees.metadata(path))?
    }

    fn children(&mut self, path: &Path) -> Vec<PathBuf> {
        self.found.footing.list(path);
        self.noting(self.trees.children(path)).unwrap_or_default()
    }

    fn trail(&mut self, path: &Path) -> Result<Trail, FileError> {
        let trail = self.trees.follow_past(path, |part| self.found.footing.is_folder(part))?;
        trail.visited.iter().for_each(|part| self.found.footing.ask(self.trees, part));
        Ok(trail)
    }

    fn examine(&mut self, lead: &Path) {
        let (Some(folder), Some(name), Some(tree)) = (lead.parent(), lead.file_name(), self.trees.holder(lead)) else {
            return;
        };
        let is_in_package = host_run::is_in_package(lead, tree.root());
        let mut has = |name: &str| self.metadata(&folder.join(name)).is_some();
        if name.eq_ignore_ascii_case(".git") {
            self.add_repository(lead, folder, 0);
        } else if (has("objects") && has("refs")) || (has("commondir") && has("HEAD")) {
            // Git takes any folder of this shape for a repository, whatever its name.
            self.add_git_dir(folder, folder, 0);
        }
        host_run::after(name).filter(|_| !is_in_package).for_each(|rest| self.add_listed(lead, rest));
        if self.rules.protects(lead) {
            self.add_program(lead);
        }
    }

    /// Adds what the pattern `rest` names beneath `path`.
    fn add_listed(&mut self, path: &Path, rest: &str) {
        let (next, rest) = match rest.split_once('/') {
            _ if rest.is_empty() => return self.add_program(path),
            split => split.unwrap_or((rest, "")),
        };
        if !next.contains('*') {
            return self.add_listed(&path.join(next), rest);
        }
        let children = self.follow(path).map(|folder| self.children(&folder)).unwrap_or_default();
        let fitting = children.iter().filter(|child| child.file_name().is_some_and(|name| host_run::fits(next, name)));
        fitting.for_each(|child| self.add_listed(child, rest));
    }

    /// Records the links on the way to `path`, and returns its end.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let trail = self.trail(path);
        let trail = self.noting(trail)?;
        self.found.items.extend(trail.links.into_iter().map(|(link, target)| (link, Item::Link(target))));
        trail.end
    }

    fn add_program(&mut self, path: &Path) {
        let added = self.add(path, false);
        self.found.programs.extend(added);
    }

    /// Returns the files that it has come to.
    fn add(&mut self, path: &Path, harmless: bool) -> Vec<PathBuf> {
        let (mut pending, mut files) = (vec![path.to_owned()], Vec::new());
        while let Some(path) = pending.pop() {
            let Some(path) = self.follow(&path) else { continue };
            match self.metadata(&path) {
                Some(found) if found.is_dir() && !self.found.items.contains_key(&path) => {
                    let is_sample = |child: &PathBuf| child.extension().is_some_and(|end| end == "sample");
                    pending.extend(self.children(&path).into_iter().filter(|child| !is_sample(child)));
                    self.found.items.insert(path, Item::Folder);
                }
                Some(found) if found.is_file() => {
                    // One file can play two parts, and the worse one counts.
                    let harmless = harmless && self.found.items.get(&path) != Some(&Item::File { harmless: false });
                    self.found.items.insert(path.clone(), Item::File { harmless });
                    files.push(path);
                }
                Some(_) => {}
                None => _ = self.found.absent.insert(path),
            }
        }
        files
    }

    /// `marker` is a `.git` entry: a git folder, or a file that points to one.
    fn add_repository(&mut self, marker: &Path, worktree: &Path, depth: usize) {
        let Some(end) = self.follow(marker) else { return };
        match self.metadata(&end) {
            Some(found) if found.is_dir() => self.add_git_dir(&end, worktree, depth),
            _ => self.add_pointer(&end, worktree, worktree, depth),
        }
    }

    /// A pointer is harmless when it can be read, and leads to a folder that is judged in its turn.
    fn add_pointer(&mut self, file: &Path, base: &Path, worktree: &Path, depth: usize) {
        let content = self.follow(file).and_then(|file| self.trees.read(&file).ok()?);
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
        self.found.git_dirs.insert(git_dir.to_owned());
        self.add_program(&git_dir.join("hooks"));
        self.add_pointer(&git_dir.join("commondir"), git_dir, worktree, depth);
        // The back-reference of a linked worktree decides who may mount this repository.
        self.add(&git_dir.join("gitdir"), true);
        self.add_programs(&self.rules.hooks_paths, &self.rules.scripts, worktree);
        for name in ["config", "config.worktree"] {
            self.add_config(&git_dir.join(name), git_dir, worktree, 0);
        }
    }

    fn add_config(&mut self, file: &Path, git_dir: &Path, worktree: &Path, depth: usize) {
        let Some(end) = self.follow(file) else { return };
        if depth > DEPTH_LIMIT || !self.seen.insert((end.clone(), worktree.to_owned())) {
            return;
        }
        let Some(found) = self.metadata(&end).filter(Metadata::is_file) else { return drop(self.add(&end, false)) };
        self.found.configs.entry(end.clone()).or_insert(Stamp::of(&found).settled());
        let bytes = self.trees.read(&end);
        // What cannot be read may hold anything.
        let copy = bytes.as_ref().map_or_else(|_| Some(String::new()), |bytes| redaction::redacted(bytes.as_ref()?));
        self.found.redacted.extend(copy.map(|copy| (end.clone(), copy)));
        let Some(config) = bytes.ok().flatten().and_then(|bytes| GitConfig::parse(&bytes)) else {
            return drop(self.add(&end, false));
        };
        let is_inside = |path: &PathBuf| self.trail(&git_dir.join(path)).is_ok_and(|trail| trail.end.is_some());
        let is_harmless = config.is_harmless() && config.paths("core.worktree").iter().all(is_inside);
        self.add(&end, is_harmless);
        self.add_programs(&config.paths("core.hookspath"), &config.scripts(), worktree);
        for included in config.includes() {
            self.add_config(&file.with_file_name("").join(self.expand(&included)), git_dir, worktree, depth + 1);
        }
    }

    fn add_programs(&mut self, hook_folders: &[PathBuf], scripts: &[PathBuf], worktree: &Path) {
        for path in hook_folders {
            self.add_program(&worktree.join(self.expand(path)));
        }
        for script in scripts {
            // A command line may well name a folder, such as `.`, and runs nothing of it.
            let script = worktree.join(self.expand(script));
            let trail = self.trail(&script);
            let Some(trail) = self.noting(trail) else { continue };
            let is_folder = trail.end.is_some_and(|end| self.metadata(&end).is_some_and(|found| found.is_dir()));
            if !is_folder {
                self.add_program(&script);
            }
        }
    }

    fn expand(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| self.rules.home.join(rest))
    }
}

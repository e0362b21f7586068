//! Pi's conventions for which files of a folder or a package are resources.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use picket_trust::files::FileError;
use serde_json::Value;

use super::filter::{Filter, glob, is_glob, is_override};
use crate::host_files::{FileKind, HostFiles, normalize};

const IGNORE_FILES: [&str; 3] = [".gitignore", ".ignore", ".fdignore"];
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Extensions,
    Skills,
    Prompts,
    Themes,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Extensions, Self::Skills, Self::Prompts, Self::Themes];

    /// Its key in settings and manifests, and its conventional folder.
    pub fn name(self) -> &'static str {
        match self {
            Self::Extensions => "extensions",
            Self::Skills => "skills",
            Self::Prompts => "prompts",
            Self::Themes => "themes",
        }
    }
}

pub(super) struct Walker<'a> {
    pub files: &'a HostFiles,
    pub warnings: &'a mut Vec<String>,
}

/// One descent into a folder.
#[derive(Default)]
struct Descent {
    ignores: Vec<Gitignore>,
    seen: HashSet<PathBuf>,
}

impl Walker<'_> {
    /// The file at `path`, or the resources in the folder there.
    pub fn collect(&mut self, path: &Path, kind: Kind) -> Vec<PathBuf> {
        match (self.kind(path), kind) {
            (None, _) => Vec::new(),
            (Some(FileKind::File), _) => vec![path.to_owned()],
            (_, Kind::Extensions) => self.extensions(path),
            (_, Kind::Skills) => self.skills(path),
            (_, Kind::Prompts) => self.files_in(path, MAX_DEPTH, |file| ends_in(file, "md")),
            (_, Kind::Themes) => self.files_in(path, MAX_DEPTH, |file| ends_in(file, "json")),
        }
    }

    /// The files with this ending directly in `folder`.
    pub fn directly_in(&mut self, folder: &Path, ending: &str) -> Vec<PathBuf> {
        self.files_in(folder, 1, |file| ends_in(file, ending))
    }

    /// What a package offers of one kind: what its manifest lists or, with no manifest, its conventional folder.
    /// `None` when the folder has neither for any kind, and so is no package.
    pub fn package(&mut self, root: &Path, kind: Kind) -> Option<Vec<PathBuf>> {
        let manifest = self.manifest(root);
        if !Kind::ALL.iter().any(|kind| manifest[kind.name()].is_array()) {
            // An extension's folder may well keep themes of its own.
            let is_extension = self.index(root).is_some();
            let mut kinds = Kind::ALL.iter().filter(|kind| **kind != Kind::Themes || !is_extension);
            let conventional = kinds.any(|kind| self.kind(&root.join(kind.name())).is_some());
            return conventional.then(|| self.collect(&root.join(kind.name()), kind));
        }
        let entries = strings(&manifest[kind.name()]);
        let filter = Filter::new(root, entries.iter().filter(|entry| is_override(entry)));
        let mut found = Vec::new();
        for entry in entries.iter().filter(|entry| !is_override(entry)) {
            for path in self.expand(root, entry) {
                found.extend(self.collect(&path, kind).into_iter().filter(|file| filter.passes(file)));
            }
        }
        Some(found)
    }

    pub fn kind(&mut self, path: &Path) -> Option<FileKind> {
        self.or_warn(self.files.kind(path))?
    }

    pub fn or_warn<T>(&mut self, result: Result<T, FileError>) -> Option<T> {
        result.map_err(|error| self.warnings.push(error.to_string())).ok()
    }

    /// A folder is one extension if it has entry points. Otherwise each file and each such folder in it is one.
    fn extensions(&mut self, folder: &Path) -> Vec<PathBuf> {
        let own = self.entry_points(folder);
        if !own.is_empty() {
            return own;
        }
        let children = self.children(folder, &mut Descent::default());
        let each = children.into_iter().flat_map(|(path, kind)| match kind {
            FileKind::Folder => self.entry_points(&path),
            FileKind::File => Vec::from_iter((ends_in(&path, "ts") || ends_in(&path, "js")).then_some(path)),
        });
        each.collect()
    }

    pub fn entry_points(&mut self, folder: &Path) -> Vec<PathBuf> {
        let mut listed = Vec::new();
        for entry in strings(&self.manifest(folder)["extensions"]).iter().filter(|entry| !is_override(entry)) {
            for path in self.expand(folder, entry) {
                match self.kind(&path) {
                    Some(FileKind::File) => listed.push(path),
                    Some(FileKind::Folder) => listed.extend(self.index(&path)),
                    None => {}
                }
            }
        }
        if listed.is_empty() { Vec::from_iter(self.index(folder)) } else { listed }
    }

    fn index(&mut self, folder: &Path) -> Option<PathBuf> {
        ["index.ts", "index.js"].map(|name| folder.join(name)).into_iter().find(|path| self.kind(path).is_some())
    }

    /// Each `SKILL.md` that has none above it, and the Markdown files directly in `root`.
    fn skills(&mut self, root: &Path) -> Vec<PathBuf> {
        let (mut found, mut pending, mut descent) = (Vec::new(), vec![root.to_owned()], Descent::default());
        while let Some(folder) = pending.pop() {
            let children = self.children(&folder, &mut descent);
            if let Some((skill, _)) = children.iter().find(|(path, _)| path.ends_with("SKILL.md")) {
                found.push(skill.clone());
                continue;
            }
            let (folders, files): (Vec<_>, _) = children.into_iter().partition(|(_, kind)| *kind == FileKind::Folder);
            found.extend(files.into_iter().map(|(path, _)| path).filter(|file| folder == root && ends_in(file, "md")));
            pending.extend(folders.into_iter().rev().map(|(path, _)| path));
        }
        found
    }

    fn files_in(&mut self, root: &Path, depth: usize, wanted: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        let all = self.descend(root, depth).into_iter();
        all.filter(|(path, kind)| *kind == FileKind::File && wanted(path)).map(|(path, _)| path).collect()
    }

    fn descend(&mut self, root: &Path, depth: usize) -> Vec<(PathBuf, FileKind)> {
        let (mut found, mut pending, mut descent) = (Vec::new(), vec![(root.to_owned(), depth)], Descent::default());
        while let Some((folder, depth)) = pending.pop() {
            for (path, kind) in self.children(&folder, &mut descent) {
                if kind == FileKind::Folder && depth > 1 {
                    pending.push((path.clone(), depth - 1));
                }
                found.push((path, kind));
            }
        }
        found.sort_by(|(one, _), (other, _)| one.cmp(other));
        found
    }

    /// What a folder holds, without hidden names, `node_modules` and what ignore files name. A folder that this descent
    /// has seen before holds nothing, so links cannot make it go round.
    fn children(&mut self, folder: &Path, descent: &mut Descent) -> Vec<(PathBuf, FileKind)> {
        let fresh = self.or_warn(self.files.resolve(folder)).is_some_and(|real| descent.seen.insert(real));
        let names = fresh.then(|| self.or_warn(self.files.list(folder))).flatten().unwrap_or_default();
        for name in IGNORE_FILES.iter().filter(|name| names.iter().any(|present| present == *name)) {
            let mut rules = GitignoreBuilder::new(folder);
            for line in self.files.read_text(&folder.join(name)).ok().flatten().unwrap_or_default().lines() {
                // As in git, a line that is no valid pattern matches nothing.
                let _ = rules.add_line(None, line);
            }
            descent.ignores.extend(rules.build());
        }
        let visible = names.iter().filter(|name| !name.as_encoded_bytes().starts_with(b".") && *name != "node_modules");
        let children = visible.map(|name| folder.join(name)).filter_map(|path| Some((self.kind(&path)?, path)));
        let is_ignored = |path: &Path, kind| {
            let nearest_first = descent.ignores.iter().rev().filter(|rules| folder.starts_with(rules.path()));
            let mut verdicts = nearest_first.map(|rules| rules.matched(path, kind == FileKind::Folder));
            verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
        };
        children.filter(|(kind, path)| !is_ignored(path, *kind)).map(|(kind, path)| (path, kind)).collect()
    }

    /// The `pi` object of the folder's `package.json`.
    fn manifest(&mut self, folder: &Path) -> Value {
        let path = folder.join("package.json");
        let Some(text) = self.or_warn(self.files.read_text(&path)).flatten() else { return Value::Null };
        let parsed = serde_json::from_str::<Value>(&text);
        let parsed = parsed.map_err(|error| self.warnings.push(format!("{}: {error}", path.display())));
        parsed.ok().and_then(|manifest| manifest.get("pi").cloned()).unwrap_or_default()
    }

    /// The paths that an entry of the manifest in `root` names. A manifest in a confined folder names none outside it.
    fn expand(&mut self, root: &Path, entry: &str) -> Vec<PathBuf> {
        let parts: Vec<_> = entry.split('/').collect();
        let (literal, pattern) = parts.split_at(parts.iter().take_while(|part| !is_glob(part)).count());
        let start = normalize(&root.join(literal.join("/")));
        let bound = self.files.resolve(root).ok().and_then(|real| self.files.confined_root(&real));
        if let Some(bound) = bound
            && !self.files.resolve(&start).is_ok_and(|real| real.starts_with(bound))
        {
            self.warnings.push(FileError::Outside { path: start, root: bound.to_owned() }.to_string());
            return Vec::new();
        }
        if pattern.is_empty() {
            return vec![start];
        }
        let Some(glob) = glob(pattern.join("/").trim_end_matches('/')) else { return Vec::new() };
        let depth = if pattern.contains(&"**") { MAX_DEPTH } else { pattern.len() };
        let paths = self.descend(&start, depth).into_iter().map(|(path, _)| path);
        paths.filter(|path| path.strip_prefix(&start).is_ok_and(|relative| glob.is_match(relative))).collect()
    }
}

fn ends_in(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|own| own == ending)
}

fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}

//! What an extension that lies in the workspace needs of it. A snapshot of the whole workspace, or of all of its
//! `node_modules`, would be too slow to take at each start.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use picket_trust::files::decode;
use regex::Regex;
use serde_json::Value;

use super::code::CODE_LIMIT;
use crate::host_files::{FileKind, HostFiles, normalize};

/// The libraries that the image supplies.
const SUPPLIED: [&str; 4] = ["@earendil-works/pi-", "@mariozechner/pi-", "typebox", "@sinclair/typebox"];

/// The paths to copy for the extension at `entry`: its package or folder, the files that it imports from elsewhere in
/// the workspace, and the packages that they depend on.
pub(super) fn code_of(files: &HostFiles, workspace: &Path, entry: &Path) -> BTreeSet<PathBuf> {
    let mut needs = Needs { files, workspace, paths: BTreeSet::new() };
    needs.add_script(entry);
    let mut folders = entry.ancestors().skip(1).take_while(|folder| folder.starts_with(workspace));
    let package = folders.find(|folder| needs.is_file(&folder.join("package.json")));
    needs.paths.extend(package.map(|package| package.join("package.json")));
    let own = package.filter(|package| *package != workspace);
    needs.paths.extend(own.or(entry.parent()).filter(|folder| *folder != workspace).map(Path::to_owned));
    own.into_iter().for_each(|package| needs.add_dependencies(package));
    needs.paths
}

struct Needs<'a> {
    files: &'a HostFiles,
    workspace: &'a Path,
    paths: BTreeSet<PathBuf>,
}

impl Needs<'_> {
    fn add_script(&mut self, entry: &Path) {
        static SPECIFIER: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?-u:\b)(?:from|import|require|URL)[ \t\r\n(]*["']([^"'\n]+)["']"#)
                .expect("the pattern is valid")
        });
        let mut pending = vec![entry.to_owned()];
        while let Some(script) = pending.pop() {
            if !self.paths.insert(script.clone()) {
                continue;
            }
            let text = decode(&self.files.read(&script, CODE_LIMIT).ok().flatten().unwrap_or_default());
            let folder = script.parent().unwrap_or(self.workspace);
            for (_, [specifier]) in SPECIFIER.captures_iter(&text).map(|found| found.extract()) {
                if specifier.starts_with('.') {
                    pending.extend(self.script_at(&normalize(&folder.join(specifier))));
                } else {
                    let parts = if specifier.starts_with('@') { 2 } else { 1 };
                    self.add_packages(folder, [specifier.split('/').take(parts).collect::<Vec<_>>().join("/")]);
                }
            }
        }
    }

    fn script_at(&self, path: &Path) -> Option<PathBuf> {
        let endings = ["ts", "js", "tsx", "mjs", "cjs", "json"].map(|ending| path.with_added_extension(ending));
        let others = [path.with_extension("ts"), path.join("index.ts"), path.join("index.js")];
        let mut candidates = std::iter::once(path.to_owned()).chain(endings).chain(others);
        candidates.find(|path| path.starts_with(self.workspace) && self.is_file(path))
    }

    fn add_dependencies(&mut self, package: &Path) {
        self.add_packages(package, self.dependencies(package));
    }

    /// Adds the named packages as Node finds them from `folder`, and all that they depend on.
    fn add_packages(&mut self, folder: &Path, names: impl IntoIterator<Item = String>) {
        let mut pending: Vec<_> = names.into_iter().map(|name| (folder.to_owned(), name)).collect();
        while let Some((folder, name)) = pending.pop() {
            let folders = folder.ancestors().take_while(|folder| folder.starts_with(self.workspace));
            let mut places = folders.map(|folder| normalize(&folder.join("node_modules").join(&name)));
            let package =
                places.find(|place| place.starts_with(self.workspace) && self.is_file(&place.join("package.json")));
            let Some(package) = package.filter(|_| !SUPPLIED.iter().any(|supplied| name.starts_with(supplied))) else {
                continue;
            };
            let Some(real) = self.files.resolve(&package).ok().filter(|real| real != self.workspace) else { continue };
            if self.paths.insert(real.clone()) {
                pending.extend(self.dependencies(&real).into_iter().map(|name| (real.clone(), name)));
            }
            self.paths.insert(package);
        }
    }

    fn dependencies(&self, package: &Path) -> Vec<String> {
        let text = self.files.read_text(&package.join("package.json")).ok().flatten().unwrap_or_default();
        let manifest: Value = serde_json::from_str(&text).unwrap_or_default();
        let lists = ["dependencies", "optionalDependencies", "peerDependencies"].map(|list| manifest[list].as_object());
        lists.into_iter().flatten().flat_map(|list| list.keys().cloned()).collect()
    }

    fn is_file(&self, path: &Path) -> bool {
        matches!(self.files.kind(path), Ok(Some(FileKind::File)))
    }
}

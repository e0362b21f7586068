//! What an extension needs of the folder that it lies in. A copy of the whole workspace, or of all of its
//! `node_modules`, would be too slow to take at each start.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::files::{decode, normalize};

/// The largest script that is read.
pub const CODE_LIMIT: u64 = 64 << 20;

const SCRIPTS: [&str; 8] = ["ts", "js", "tsx", "jsx", "mts", "mjs", "cts", "cjs"];

/// A safe way to the files. What it must not show is absent. Paths are absolute.
pub trait Reader {
    fn is_file(&self, path: &Path) -> bool;

    /// Up to [`CODE_LIMIT`] bytes.
    fn content(&self, path: &Path) -> Option<Vec<u8>>;

    /// The path without links.
    fn real(&self, path: &Path) -> Option<PathBuf>;
}

pub fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|own| SCRIPTS.iter().any(|ending| own == *ending))
}

/// `scripts`, the files of `root` that they import, and the packages that those depend on.
pub fn imports_of(files: &dyn Reader, root: &Path, scripts: impl IntoIterator<Item = PathBuf>) -> BTreeSet<PathBuf> {
    let mut needs = Needs { files, workspace: root, paths: BTreeSet::new(), with_packages: true };
    scripts.into_iter().for_each(|script| needs.add_script(&script));
    needs.paths
}

/// The scripts of `root` that `entry` imports by their paths, directly or not.
pub fn scripts_of(files: &dyn Reader, root: &Path, entry: &Path) -> BTreeSet<PathBuf> {
    let mut needs = Needs { files, workspace: root, paths: BTreeSet::new(), with_packages: false };
    needs.add_script(entry);
    needs.paths.into_iter().filter(|path| is_script(path)).collect()
}

/// The libraries that the image supplies.
const SUPPLIED: [&str; 4] = ["@earendil-works/pi-", "@mariozechner/pi-", "typebox", "@sinclair/typebox"];

/// The paths to copy for the extension at `entry`: its package or folder, the files that it imports from elsewhere in
/// the workspace, and the packages that they depend on.
pub fn code_of(files: &dyn Reader, workspace: &Path, entry: &Path) -> BTreeSet<PathBuf> {
    let mut needs = Needs { files, workspace, paths: BTreeSet::new(), with_packages: true };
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
    files: &'a dyn Reader,
    workspace: &'a Path,
    paths: BTreeSet<PathBuf>,
    with_packages: bool,
}

impl Needs<'_> {
    fn add_script(&mut self, entry: &Path) {
        static SPECIFIER: LazyLock<Regex> = LazyLock::new(|| {
            // The first branch takes an import of types alone, which loads nothing.
            Regex::new(r#"(?-u:\b)(?:(?:import|export) type +(?:\{[^}]*\}|[0-9A-Za-z_$]+) *from *["']|(?:from|import|require|URL)[ \t\r\n(]*["']([^"'\n]+)["'])"#)
                .expect("the pattern is valid")
        });
        let mut pending = vec![entry.to_owned()];
        while let Some(script) = pending.pop() {
            if !self.paths.insert(script.clone()) {
                continue;
            }
            let text = decode(&self.files.content(&script).filter(|_| is_script(&script)).unwrap_or_default());
            let folder = script.parent().unwrap_or(self.workspace);
            for specifier in SPECIFIER.captures_iter(&text).filter_map(|found| Some(found.get(1)?.as_str())) {
                if specifier.starts_with('.') {
                    pending.extend(self.script_at(&normalize(&folder.join(specifier))));
                } else if self.with_packages {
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
            let Some(real) = self.files.real(&package).filter(|real| real != self.workspace) else { continue };
            if self.paths.insert(real.clone()) {
                pending.extend(self.dependencies(&real).into_iter().map(|name| (real.clone(), name)));
            }
            self.paths.insert(package);
        }
    }

    fn dependencies(&self, package: &Path) -> Vec<String> {
        let text = decode(&self.files.content(&package.join("package.json")).unwrap_or_default());
        let manifest: Value = serde_json::from_str(&text).unwrap_or_default();
        let lists = ["dependencies", "optionalDependencies", "peerDependencies"].map(|list| manifest[list].as_object());
        lists.into_iter().flatten().flat_map(|list| list.keys().cloned()).collect()
    }

    fn is_file(&self, path: &Path) -> bool {
        self.files.is_file(path)
    }
}

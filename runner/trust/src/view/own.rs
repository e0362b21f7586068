//! The folders of which the sandbox has its own by default. Their tools tie them to one machine's programs and caches,
//! so whichever side used them last would break them for the other.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::{View, host_run};
use crate::git::Repository;

pub(super) const RULE: &str = "virtual environments, pnpm's node_modules and .husky/_ are the sandbox's own";

/// Where husky puts what it generates. Each `npm install` writes it again.
pub const HUSKY: &str = ".husky/_";
const MARKERS: [&str; 4] = ["pyvenv.cfg", ".modules.yaml", "pnpm-lock.yaml", "uv.lock"];
const MOST: usize = 100;

/// Called for every entry of the workspace.
pub(super) fn is_marker(name: &OsStr) -> bool {
    MARKERS.iter().any(|marker| name == *marker)
}

impl View {
    /// Those that the host has, and those near the root that a tool is about to make.
    pub(super) fn find_own_folders(&self, finds: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
        let (root, trees) = (self.root().root(), &self.extent().all);
        let is_near = |path: &Path| self.relative(path).iter().count() <= 3;
        let is_unused = |folder: &PathBuf| match trees.metadata(folder) {
            Ok(Some(found)) => found.is_dir() && trees.children(folder).is_ok_and(|children| children.is_empty()),
            Ok(None) => true,
            Err(_) => false,
        };
        let at_root = ["pyproject.toml", "requirements.txt"].map(|name| root.join(name));
        let at_root = at_root.iter().filter(|path| matches!(trees.metadata(path), Ok(Some(_))));
        let own = finds.iter().chain(at_root).filter_map(|path| match path.file_name()?.to_str()? {
            "pyvenv.cfg" => path.parent().map(Path::to_owned),
            ".modules.yaml" => path.parent().filter(|folder| folder.ends_with("node_modules")).map(Path::to_owned),
            "pnpm-lock.yaml" if is_near(path) => Some(path.with_file_name("node_modules")).filter(is_unused),
            "uv.lock" | "pyproject.toml" | "requirements.txt" if is_near(path) => {
                Some(path.with_file_name(".venv")).filter(is_unused)
            }
            ".husky" if is_near(path) && trees.metadata(path).ok()??.is_dir() => Some(path.with_file_name(HUSKY)),
            _ => None,
        });
        let is_eligible = |folder: &PathBuf| {
            folder.starts_with(root)
                && folder != root
                && folder.to_str().is_some()
                && self.extent().is_writable(folder)
                && !host_run::is_in_package(folder, root)
                && !folder.iter().any(|name| name == ".git")
        };
        let mut own: BTreeSet<_> = own.filter(is_eligible).take(MOST).collect();
        // Git would take a tracked folder that is empty in the sandbox for deleted.
        let mut last = None;
        own.retain(|folder| {
            let Ok(Some(repository)) = Repository::holding(trees, folder) else { return true };
            last.take_if(|(known, _)| *known != repository);
            let (_, index) = last.get_or_insert_with(|| (repository.clone(), repository.index(trees)));
            index.as_ref().is_none_or(|index| index.within(repository.relative(folder)).next().is_none())
        });
        own
    }
}

//! Which of the host's folders a zone gets, read-only, so that an extension runs or a skill can be read.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use picket_trust::imports::scripts_of;

use super::Loader;
use super::discovery::Found;
use crate::host_files::{HostFiles, normalize};

/// What in the agent folder holds keys, conversations or Picket's state.
const PRIVATE: [&str; 6] = ["auth.json", "models.json", "mcp.json", "settings.json", "sessions", "picket"];

/// Folders that everybody shares, or that the image has its own of.
const SHARED: [&str; 14] = [
    "/bin",
    "/etc",
    "/lib",
    "/media",
    "/mnt",
    "/opt",
    "/picket",
    "/tmp",
    "/usr/bin",
    "/usr/lib",
    "/usr/local/bin",
    "/usr/share",
    "/var/lib",
    "/var/tmp",
];

/// Folders with sockets and devices, which a read-only mount does not make harmless.
const LIVE: [&str; 5] = ["/dev", "/proc", "/run", "/sys", "/var/run"];

/// A file or folder to mount read-only. No zone can change where `source` leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadOnly {
    pub source: PathBuf,
    pub target: PathBuf,
}

impl ReadOnly {
    /// In order, and without those that another one makes needless.
    pub fn fewest(mounts: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut mounts: Vec<_> = mounts.into_iter().collect();
        mounts.sort_by(|a, b| a.target.cmp(&b.target));
        mounts.dedup_by(|inner, outer| inner.target.starts_with(&outer.target));
        mounts
    }
}

pub(super) struct Mounts {
    agent: PathBuf,
    files: HostFiles,
    /// No mount may be one of these or hold one.
    guarded: Vec<PathBuf>,
    /// Sources by target.
    chosen: BTreeMap<PathBuf, PathBuf>,
}

impl Mounts {
    pub fn new(loader: &Loader) -> Self {
        let (paths, workspace) = (loader.paths, loader.workspace.root());
        let own = [paths.home.clone(), paths.agent.clone(), workspace.to_owned(), std::env::temp_dir()];
        let private = own.into_iter().chain(PRIVATE.map(|name| paths.agent.join(name)));
        let guarded = private.map(|path| fs::canonicalize(&path).unwrap_or(path)).chain(SHARED.map(PathBuf::from));
        let agent = fs::canonicalize(&paths.agent).unwrap_or_else(|_| paths.agent.clone());
        Self { agent, files: loader.files.clone(), guarded: guarded.collect(), chosen: BTreeMap::new() }
    }

    /// Its package or folder, and each `node_modules` that it can resolve from.
    pub fn add_extension(&mut self, found: &Found, team: Option<&Path>) {
        // The links in a store or a profile are not the user's, so nothing outside it is mounted for them.
        let profile = team.and_then(|team| fs::canonicalize(team).ok()).filter(|team| found.real.starts_with(team));
        if let Some(whole) = found.store.as_deref().map(|store| part_of_store(store, found)).or(profile) {
            return self.add_whole(&whole);
        }
        let folders = || found.real.ancestors().skip(1);
        let package =
            folders().take_while(|folder| self.may_mount(folder)).find(|folder| folder.join("package.json").is_file());
        let unit = self.widest([found.collection.as_deref().or(package), found.real.parent(), Some(&found.real)]);
        let modules = folders().map(|folder| folder.join("node_modules")).filter(|modules| modules.is_dir());
        for path in unit.into_iter().chain(modules) {
            self.add_following(&path);
            self.add_linked_code(&path);
        }
        self.add_imported(&found.real);
    }

    /// An MCP server's program or script, with its package or virtual environment. The image has its own of a system's.
    pub fn add_program(&mut self, path: &Path) {
        let is_systems = ["/bin", "/usr", "/sbin"].iter().any(|folder| path.starts_with(folder));
        if is_systems || !path.is_file() || self.files.exposed_root(path).is_some_and(|_| self.files.is_mounted(path)) {
            return;
        }
        let folders = || path.ancestors().skip(1);
        let is_package = |folder: &&Path| {
            ["package.json", "pyproject.toml", "pyvenv.cfg"].iter().any(|name| folder.join(name).is_file())
        };
        let package = folders().take_while(|folder| self.may_mount(folder)).find(is_package);
        let modules = folders().map(|folder| folder.join("node_modules")).filter(|modules| modules.is_dir());
        for path in std::iter::once(package.unwrap_or(path).to_owned()).chain(modules) {
            self.add_following(&path);
        }
    }

    /// Its package or the folder of skills that it is in, or else its own folder.
    pub fn add_skill(&mut self, found: &Found) {
        if !self.files.is_mounted(&found.real)
            && let Some(unit) = self.widest([found.collection.as_deref(), found.real.parent(), Some(&found.real)])
        {
            self.add_whole(&unit);
        }
    }

    pub fn add_whole(&mut self, real: &Path) {
        self.chosen.insert(real.to_owned(), real.to_owned());
    }

    /// The mounts chosen since this was last asked.
    pub fn take(&mut self) -> Vec<ReadOnly> {
        ReadOnly::fewest(
            std::mem::take(&mut self.chosen).into_iter().map(|(target, source)| ReadOnly { source, target }),
        )
    }

    /// The scripts that it imports from elsewhere in its repository, or in the agent folder. A stranger's code could
    /// name any file, so no other is mounted.
    fn add_imported(&mut self, entry: &Path) {
        let is_repository = |folder: &&Path| folder.join(".git").exists();
        // An installed package is no part of the repository around it.
        let is_own = |folder: &&Path| self.may_mount(folder) && !folder.ends_with("node_modules");
        let repository = entry.ancestors().skip(1).take_while(is_own).find(is_repository);
        let Some(root) = repository.or(Some(&*self.agent).filter(|agent| entry.starts_with(agent))) else { return };
        let is_private =
            |path: &Path| PRIVATE.iter().chain(&["npm", "git"]).any(|it| path.starts_with(self.agent.join(it)));
        let mut scripts = scripts_of(&self.files, root, entry);
        scripts.retain(|path| self.files.resolve(path).is_ok_and(|real| real == *path) && !is_private(path));
        scripts.iter().for_each(|script| self.add_following(script));
    }

    fn widest(&self, candidates: [Option<&Path>; 3]) -> Option<PathBuf> {
        candidates.into_iter().flatten().find(|path| self.may_mount(path)).map(Path::to_owned)
    }

    fn may_mount(&self, real: &Path) -> bool {
        !self.guarded.iter().any(|guarded| guarded.starts_with(real)) && !LIVE.iter().any(|live| real.starts_with(live))
    }

    /// Makes `path` lead to the same files in the zone as on the host.
    fn add_following(&mut self, path: &Path) {
        // This refuses a link that a zone could have made to lead out of its folder.
        let Some(real) = self.files.resolve(path).ok().filter(|real| real.exists()) else { return };
        let first_step = fs::read_link(path).map_or_else(|_| path.to_owned(), |to| normalize(&path.with_file_name(to)));
        if self.may_mount(&real)
            && ![&real, &first_step].iter().any(|it| self.files.exposed_root(it).is_some() && self.files.is_mounted(it))
        {
            self.chosen.insert(path.to_owned(), real.clone());
            self.chosen.insert(first_step, real);
        }
    }

    /// Follows the user's links in `folder` that lead to a script or a package, as `npm link` makes them.
    fn add_linked_code(&mut self, folder: &Path) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = entry.path();
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            if !is_link && entry.file_name().as_encoded_bytes().starts_with(b"@") {
                self.add_linked_code(&path);
            }
            let is_script = |real: PathBuf| real.extension().is_some_and(|ending| ending == "ts" || ending == "js");
            if is_link && (fs::canonicalize(&path).is_ok_and(is_script) || path.join("package.json").is_file()) {
                self.add_following(&path);
            }
        }
    }
}

/// A git store holds clones that have nothing to do with each other. Any other store is needed whole.
fn part_of_store(store: &Path, found: &Found) -> PathBuf {
    found.collection.clone().filter(|_| store.ends_with("git")).unwrap_or_else(|| store.to_owned())
}

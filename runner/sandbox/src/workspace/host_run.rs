//! The files that the host runs by itself, without the user choosing to. docs/workspace.md lists the same.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// A name that means something to a host program in any folder.
struct Marker {
    name: &'static str,
    /// What is run beneath it. With none, the marker itself is, and all that it holds.
    inside: &'static [&'static str],
    /// Its owner saves by rename all day, which would detach a file's cover each time, so the folder is covered.
    covered_whole: bool,
}

const fn itself(name: &'static str) -> Marker {
    Marker { name, inside: &[], covered_whole: false }
}

const fn editor(name: &'static str, inside: &'static [&'static str]) -> Marker {
    Marker { name, inside, covered_whole: true }
}

const fn agent(name: &'static str, inside: &'static [&'static str]) -> Marker {
    Marker { name, inside, covered_whole: false }
}

const MARKERS: &[Marker] = &[
    itself(".envrc"),
    itself(".husky"),
    itself(".pre-commit-config.yaml"),
    itself("lefthook.yml"),
    itself(".exrc"),
    itself(".nvimrc"),
    itself(".nvim.lua"),
    itself(".dir-locals.el"),
    itself(".devcontainer.json"),
    itself(".mcp.json"),
    itself("opencode.json"),
    editor(".vscode", &["tasks.json", "settings.json", "launch.json", "mcp.json"]),
    editor(".idea", &["workspace.xml", "watcherTasks.xml", "startup.xml", "runConfigurations"]),
    editor(".zed", &["tasks.json", "settings.json", "debug.json"]),
    editor(".helix", &["config.toml", "languages.toml"]),
    agent(".devcontainer", &["devcontainer.json"]),
    agent(".claude", &["settings.json", "settings.local.json", "hooks"]),
    agent(".codex", &["config.toml", "hooks.json"]),
    agent(".cursor", &["hooks.json", "mcp.json"]),
    agent(".gemini", &["settings.json"]),
    agent(".github", &["hooks"]),
    agent(".opencode", &["plugin", "plugins"]),
    agent(".windsurf", &["hooks.json"]),
];

const EDITOR_WORKSPACE: &str = ".code-workspace";

/// Installed packages ship editor folders that nobody opens. Repositories in there still count.
const PACKAGE_FOLDERS: [&str; 4] = ["node_modules", "site-packages", "dist-packages", "vendor"];

/// Every path on the list, but for git's own.
pub fn host_run_paths() -> Vec<PathBuf> {
    MARKERS.iter().flat_map(|marker| marker.paths(Path::new(marker.name))).collect()
}

impl Marker {
    fn paths(&self, at: &Path) -> Vec<PathBuf> {
        if self.inside.is_empty() {
            vec![at.to_owned()]
        } else {
            self.inside.iter().map(|name| at.join(name)).collect()
        }
    }
}

// Case is ignored, as some file systems ignore it.
fn marker(name: &OsStr) -> Option<&'static Marker> {
    MARKERS.iter().find(|marker| name.eq_ignore_ascii_case(marker.name))
}

fn is_editor_workspace(name: &OsStr) -> bool {
    name.as_encoded_bytes().ends_with(EDITOR_WORKSPACE.as_bytes())
}

/// Whether an entry with this name deserves a closer look. Called for every file in the workspace.
pub(super) fn is_lead(name: &OsStr) -> bool {
    [".git", "objects", "commondir"].iter().any(|git| name.eq_ignore_ascii_case(git))
        || marker(name).is_some()
        || is_editor_workspace(name)
}

/// What the host would run because of the entry at `path`, beneath `root`. Git is judged apart.
pub(super) fn run_because_of(path: &Path, root: &Path) -> Vec<PathBuf> {
    let mut parts = path.strip_prefix(root).unwrap_or(path).iter();
    match parts.next_back() {
        _ if parts.any(|part| PACKAGE_FOLDERS.iter().any(|packages| part == *packages)) => Vec::new(),
        Some(name) if is_editor_workspace(name) => vec![path.to_owned()],
        name => name.and_then(marker).map(|marker| marker.paths(path)).unwrap_or_default(),
    }
}

pub(super) fn is_covered_whole(folder: &Path) -> bool {
    folder.file_name().and_then(marker).is_some_and(|marker| marker.covered_whole)
}

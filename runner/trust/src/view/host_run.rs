//! The files that the host runs by itself, without the user choosing to. docs/workspace.md lists the same.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Paths from any folder. A name has at most one `*`, and a folder stands for all that it holds.
#[rustfmt::skip]
pub const LISTED: &[&str] = &[
    // Hook managers
    ".husky", ".huskyrc*", "husky.config.*", ".pre-commit-config.y*ml", "prek.toml",
    "lefthook.yml", "lefthook.yaml", "lefthook.toml", "lefthook.json", "lefthook.jsonc", "lefthook-local.*", ".lefthook*", ".config/lefthook*",
    ".overcommit.yml", ".local-overcommit.yml", ".overcommit_gems.rb", ".git-hooks", ".vite-hooks",
    "simple-git-hooks.*", ".simple-git-hooks.*",
    "hk.pkl", "hk.local.pkl", "hk.toml", "hk.y*ml", "hk.json", ".hkrc.pkl", ".config/hk*.pkl",
    // Shells
    ".envrc", ".envrc.local", ".envrc.private", ".autoenv*", ".shadowenv.d", ".rvmrc",
    "mise.toml", "mise.*.toml", ".mise.toml", ".mise.*.toml", ".miserc*.toml", ".rtx*.toml", ".tool-versions",
    "mise/config*.toml", "mise/conf.d", ".mise", ".config/mise*.toml", ".config/mise",
    // Editors
    ".vscode/tasks.json", ".vscode/settings.json", ".vscode/launch.json", ".vscode/mcp.json", "*.code-workspace",
    ".devcontainer.json", ".devcontainer/devcontainer.json", ".devcontainer/*/devcontainer.json", ".vs/mcp.json",
    ".idea/workspace.xml", ".idea/watcherTasks.xml", ".idea/startup.xml", ".idea/runConfigurations", "*.run.xml",
    ".ai/mcp", ".zed/tasks.json", ".zed/settings.json", ".zed/debug.json", ".helix/config.toml", ".helix/languages.toml",
    ".exrc", "_exrc", ".vimrc", "_vimrc", ".gvimrc", ".lvimrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".neoconf.json",
    ".vim/coc-settings.json", ".nlsp-settings", ".dir-locals.el", ".dir-locals-2.el", "*.sublime-project",
    // Agents
    ".mcp.json", ".claude/settings.json", ".claude/settings.local.json", ".claude/hooks", ".claude/agents",
    ".claude/commands", ".claude/skills", ".codex", ".agents/plugins", ".agents/hooks.json", ".agents/mcp_config.json",
    ".agents/setup", ".cursor/*.json", ".cursor/hooks", ".gemini", ".qwen", ".lsp.json",
    ".github/hooks", ".github/agents", ".github/copilot", ".github/extensions", ".github/lsp.json", ".github/mcp.json",
    ".windsurf/hooks.json", ".devin", "opencode.json", "opencode.jsonc", ".opencode", "tui.json", "tui.jsonc",
    ".clinerules/hooks", ".cline", ".roo/mcp.json", ".roo/tools", ".kilo", ".kilocode", "kilo.json", "kilo.jsonc",
    ".kiro/hooks", ".kiro/agents", ".kiro/settings", ".kiro/powers", ".amazonq", ".continue", ".continuerc.json",
    ".aider.conf.yml", "crush.json", ".crush.json", "crushrc", ".crushrc", ".crush/crush.json",
    ".factory", ".amp", ".junie/mcp", ".junie/config.json",
    // Other version control
    ".hg/hgrc*", ".hg/sharedpath", ".sl/config", ".jj/repo/config*", ".jj/workspace-config*",
];

/// Their owners save by rename all day, which would detach a file's cover each time, so the folder is covered.
const COVERED_WHOLE: [&str; 4] = [".vscode", ".idea", ".zed", ".helix"];

/// Installed packages ship editor folders and test keys that nobody uses. Repositories in there still count.
const PACKAGE_FOLDERS: [&str; 4] = ["node_modules", "site-packages", "dist-packages", "vendor"];

/// Case is ignored, as some file systems ignore it.
pub(super) fn fits(pattern: &str, name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    let Some((start, end)) = pattern.split_once('*') else { return name.eq_ignore_ascii_case(pattern.as_bytes()) };
    name.len() >= start.len() + end.len()
        && name[..start.len()].eq_ignore_ascii_case(start.as_bytes())
        && name[name.len() - end.len()..].eq_ignore_ascii_case(end.as_bytes())
}

/// What follows the first name of each listed path that starts with `name`. Called for every entry of the workspace.
pub(super) fn after(name: &OsStr) -> impl Iterator<Item = &'static str> {
    type Split = (&'static str, &'static str);
    static BY_FIRST_BYTE: LazyLock<Vec<Vec<Split>>> = LazyLock::new(|| {
        let starting = |byte| LISTED.iter().filter(move |path| [byte, b'*'].contains(&path.as_bytes()[0]));
        (0..=u8::MAX)
            .map(|byte| starting(byte).map(|path| path.split_once('/').unwrap_or((path, ""))).collect())
            .collect()
    });
    let first = name.as_encoded_bytes().first().map_or(0, u8::to_ascii_lowercase);
    BY_FIRST_BYTE[usize::from(first)].iter().filter(move |(start, _)| fits(start, name)).map(|(_, rest)| *rest)
}

/// Whether an entry with this name deserves a closer look.
pub fn is_lead(name: &OsStr) -> bool {
    [".git", "objects", "commondir"].iter().any(|git| name.eq_ignore_ascii_case(git)) || after(name).next().is_some()
}

/// Whether the names alone put `relative` on the list.
pub fn is_listed(relative: &Path) -> bool {
    let names: Vec<_> = relative.iter().collect();
    let begins = |rest: &[&OsStr], pattern: &str| {
        let parts = pattern.split_terminator('/');
        parts.clone().count() <= rest.len() && parts.zip(rest).all(|(part, name)| fits(part, name))
    };
    let outside_packages = names.iter().position(|name| is_package_folder(name)).unwrap_or(names.len());
    let is_git = |at| [".git/hooks", ".git/config", ".git/config.worktree"].iter().any(|it| begins(&names[at..], it));
    (0..names.len()).any(is_git)
        || (0..outside_packages).any(|at| after(names[at]).any(|rest| begins(&names[at + 1..], rest)))
}

fn is_package_folder(name: &OsStr) -> bool {
    PACKAGE_FOLDERS.iter().any(|packages| name == *packages)
}

pub(super) fn is_in_package(path: &Path, root: &Path) -> bool {
    path.parent()
        .and_then(|folder| folder.strip_prefix(root).ok())
        .is_some_and(|folder| folder.iter().any(is_package_folder))
}

/// What to cover for the host-run `path`.
pub fn cover_for(path: &Path) -> PathBuf {
    let is_whole =
        |folder: &&Path| folder.file_name().is_some_and(|name| COVERED_WHOLE.iter().any(|it| fits(it, name)));
    path.parent().filter(is_whole).unwrap_or(path).to_owned()
}

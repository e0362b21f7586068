//! What the host must not read on a project's word, because no zone may see it.

use std::fs;
use std::path::{Path, PathBuf};

use picket_policy::{Policy, WorkspacePattern};

use crate::paths::Paths;

/// Policy's `sandbox.hide`, and Pi's `auth.json` when a dotfiles repository holds it.
#[derive(Clone, Debug)]
pub struct HiddenPaths {
    workspace: PathBuf,
    patterns: Vec<WorkspacePattern>,
    /// Where the hidden paths that are links lead.
    targets: Vec<PathBuf>,
}

impl HiddenPaths {
    /// `workspace` is the canonical root.
    pub fn new(workspace: &Path, policy: &Policy, paths: &Paths) -> Self {
        let patterns: Vec<_> = policy.sandbox.hide.iter().map(|pattern| pattern.value.clone()).collect();
        let named = patterns.iter().map(|pattern| workspace.join(pattern.as_str().trim_start_matches("**/")));
        let real = named.chain([paths.agent.join("auth.json")]).filter_map(|path| fs::canonicalize(path).ok());
        let targets = real.filter(|real| real.starts_with(workspace) && real != workspace).collect();
        Self { workspace: workspace.to_owned(), patterns, targets }
    }

    /// `real` has no links, and is given whole or from the workspace's root.
    pub fn covers(&self, real: &Path) -> bool {
        let real = self.workspace.join(real);
        let matches = |relative: &Path| self.patterns.iter().any(|pattern| pattern.covers(relative));
        real.strip_prefix(&self.workspace).is_ok_and(matches) || self.targets.iter().any(|path| real.starts_with(path))
    }
}

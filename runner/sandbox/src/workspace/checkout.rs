//! Which checkout a workspace is. Git is not run for this, since the workspace configures it.

use std::path::{Path, PathBuf};

use picket_trust::files::{Beneath, decode};

use super::Workspace;

const PACKED_REFS_LIMIT: u64 = 64 << 20;

impl Workspace {
    /// The main checkout's root, when this is a linked worktree that it points back to.
    pub fn main_checkout(&self) -> Option<PathBuf> {
        let (git_dir, common) = self.outer_repository()?;
        let common = Some(common.root()).filter(|common| *common != git_dir && common.ends_with(".git"))?;
        common.parent().map(Path::to_owned)
    }

    /// What `HEAD` names. `None` outside a repository, before its first commit, and where its refs are in a reftable.
    pub fn commit(&self) -> Option<String> {
        let (own, common, folder) = match self.outer_repository() {
            Some((git_dir, common)) => (git_dir, common.root().to_owned(), common),
            None => (".git".into(), ".git".into(), self.root.clone()),
        };
        let head = read(&folder, &own.join("HEAD"))?;
        let commit = match head.trim().strip_prefix("ref: ") {
            Some(name) => read(&folder, &common.join(name)).or_else(|| {
                let packed = read(&folder, &common.join("packed-refs"))?;
                packed.lines().find_map(|line| line.strip_suffix(name)?.strip_suffix(' ')).map(str::to_owned)
            })?,
            None => head,
        };
        let commit = commit.trim();
        (matches!(commit.len(), 40 | 64) && commit.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| commit.into())
    }
}

fn read(folder: &Beneath, path: &Path) -> Option<String> {
    Some(decode(&folder.read(path, PACKED_REFS_LIMIT).ok()??))
}

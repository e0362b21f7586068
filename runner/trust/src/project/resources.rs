//! The only way to a project's resources. Nothing outside this folder's modules can make one.

use std::path::{Path, PathBuf};

use picket_policy::{Layer, Level, PolicyFile};

use super::TrustError;
use crate::files::normalize;
use crate::tree::Snapshot;

/// A verified snapshot of a project's gated resources, and the level at which they may load.
#[derive(Clone, Debug)]
pub struct Resources {
    level: Level,
    project: PathBuf,
    workspace: PathBuf,
    snapshot: Snapshot,
    signer: Option<String>,
}

impl Resources {
    pub(super) fn new(level: Level, project: &Path, workspace: &Path, snapshot: Snapshot) -> Self {
        Self { level, project: project.to_owned(), workspace: workspace.to_owned(), snapshot, signer: None }
    }

    pub(super) fn signed_by(self, signer: Option<String>) -> Self {
        Self { signer, ..self }
    }

    /// The fingerprint of the key in `trust.signers` that signed this content.
    pub fn signer(&self) -> Option<&str> {
        self.signer.as_deref()
    }

    /// `Restricted` or `Trusted`.
    pub fn level(&self) -> Level {
        self.level
    }

    /// The project's own folder: the one that holds `.pi`.
    pub fn project(&self) -> &Path {
        &self.project
    }

    pub fn digest(&self) -> &str {
        self.snapshot.digest()
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// The snapshot's folder. It is laid out like the workspace, and no link leads out of it.
    pub fn root(&self) -> &Path {
        self.snapshot.root()
    }

    /// The project's folder in the snapshot.
    pub fn dir(&self) -> PathBuf {
        self.locate(&self.project).unwrap_or_else(|| self.root().to_owned())
    }

    /// Where a path of the workspace lies in the snapshot. `None` for a path outside the workspace.
    pub fn locate(&self, path: &Path) -> Option<PathBuf> {
        Some(self.root().iter().chain(normalize(path).strip_prefix(&self.workspace).ok()?).collect())
    }

    /// The path of the workspace that a path in the snapshot was copied from.
    pub fn original(&self, path: &Path) -> Option<PathBuf> {
        Some(self.workspace.iter().chain(normalize(path).strip_prefix(self.root()).ok()?).collect())
    }

    /// The project's layer of policy, if it has one.
    pub fn policy_file(&self) -> Result<Option<PolicyFile>, TrustError> {
        let text = self.snapshot.folder().read_text(&self.dir().join(".pi/policy.toml"))?;
        let named = self.project.join(".pi/policy.toml");
        Ok(text.map(|text| PolicyFile::parse(Layer::Project, &named, &text)).transpose()?)
    }

    /// The `.agents/skills` folders in the snapshot, from the project's up to the workspace's.
    pub fn agents_skills(&self) -> Vec<PathBuf> {
        let folders = self.project.ancestors().filter_map(|folder| self.locate(&folder.join(".agents/skills")));
        folders.filter(|folder| folder.is_dir()).collect()
    }
}

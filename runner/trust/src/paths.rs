//! Where Pi's files and Picket's own state live.

use std::env;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

#[derive(Debug, thiserror::Error)]
#[error("the home folder is unknown. Set HOME")]
pub struct NoHome;

#[derive(Clone, Debug)]
pub struct Paths {
    /// The user's home folder.
    pub home: PathBuf,
    /// Pi's agent folder: `$PI_CODING_AGENT_DIR`, or `~/.pi/agent`.
    pub agent: PathBuf,
}

impl Paths {
    pub fn from_env() -> Result<Self, NoHome> {
        let home = env::home_dir().filter(|home| home.is_absolute()).ok_or(NoHome)?;
        let mut paths = Self { agent: home.join(".pi/agent"), home };
        if let Some(chosen) = env::var_os("PI_CODING_AGENT_DIR").filter(|chosen| !chosen.is_empty()) {
            let chosen = paths.expand(chosen);
            paths.agent = std::path::absolute(&chosen).unwrap_or(chosen);
        }
        Ok(paths)
    }

    /// The folder of Picket's own state. No zone mounts it whole.
    pub fn state(&self) -> PathBuf {
        self.agent.join("picket")
    }

    /// Replaces a leading `~` with the home folder.
    pub fn expand(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| self.home.join(rest))
    }
}

/// A folder name that stands for `project` in Picket's state.
pub fn project_key(project: &Path) -> String {
    hex::encode(&Sha256::digest(project.as_os_str().as_encoded_bytes())[..12])
}

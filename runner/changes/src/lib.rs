//! Checkpoints of a live workspace, staged copies of it, and the one way in which either is written back.
//!
//! This crate knows no engine, model or terminal. Every call blocks. What it keeps for a workspace lies in
//! `changes/KEY/`, where no zone reaches but for its own stage:
//!
//! ```text
//! catalogue.json        the checkpoints and stages, each as the ids of two trees
//! index, pack-N, large/ content and folder listings, by their digests
//! open/*.json           the checkpoints of prompts under way
//! journal.json          the undo or apply under way
//! stages/NAME/N         what zones get in place of the workspace and of its repository
//! shared/               the one copy of what stages link to
//! ```

mod apply;
mod branch;
mod catalogue;
mod checkpoint;
mod copy;
mod error;
mod git_state;
mod loss;
mod merge;
mod patch;
mod retention;
mod scan;
mod scope;
mod spread;
mod stage;
mod store;
mod tracked;
mod transaction;
mod tree;
mod undo;
mod withheld;

use std::fs::File;
use std::path::{Path, PathBuf};

use picket_trust::paths::{Paths, project_key};
use picket_trust::stored;

pub use apply::Applied;
pub use branch::Branched;
use catalogue::Catalogue;
pub use catalogue::{Cause, Checkpoint, Stage};
pub use checkpoint::{Ended, Opened, recover};
pub use error::ChangesError;
pub use patch::{FileChange, Status};
pub use retention::sweep;
pub use scope::{GENERATED, OFTEN_GENERATED, Scope};
pub use stage::{StageState, Staged, check_name};
use store::Store;
pub use transaction::Written;
pub use undo::{Direction, Undone};

type Result<T, E = ChangesError> = std::result::Result<T, E>;

/// One workspace's checkpoints and stages. Several processes may have them open.
pub struct Changes {
    workspace: PathBuf,
    folder: PathBuf,
    store: Store,
    catalogue: Catalogue,
    /// What finishing an interrupted undo or apply has left for the user to know.
    reports: Vec<String>,
}

fn root(paths: &Paths) -> PathBuf {
    paths.state().join("changes")
}

impl Changes {
    /// Touches no file. `workspace` is canonical.
    pub fn of(paths: &Paths, workspace: &Path) -> Self {
        Self::at(root(paths).join(project_key(workspace)), workspace)
    }

    fn at(folder: PathBuf, workspace: &Path) -> Self {
        let (store, catalogue) = (Store::at(&folder), Catalogue::default());
        Self { workspace: workspace.to_owned(), folder, store, catalogue, reports: Vec::new() }
    }

    pub fn take_reports(&mut self) -> Vec<String> {
        std::mem::take(&mut self.reports)
    }

    /// Waits for other processes, reads what they have stored, and finishes what a killed one left half done.
    fn lock(&mut self) -> Result<File> {
        let lock = stored::lock(&self.catalogue_path())?;
        self.store.refresh()?;
        self.resume_transaction()?;
        self.catalogue = self.read_catalogue()?;
        Ok(lock)
    }

    fn catalogue_path(&self) -> PathBuf {
        self.folder.join("catalogue.json")
    }

    fn read_catalogue(&self) -> Result<Catalogue> {
        let catalogue = stored::load(&self.catalogue_path())?.unwrap_or_default();
        Ok(Catalogue { workspace: self.workspace.clone(), ..catalogue })
    }

    /// The content is on disk before the catalogue names it.
    fn save(&mut self) -> Result<()> {
        self.store.commit()?;
        Ok(stored::save(&self.catalogue_path(), &self.catalogue)?)
    }
}

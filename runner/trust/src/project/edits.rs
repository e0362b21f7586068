//! "Trust my edits in this session": the folders whose changes need no question while no zone can have made them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::tree::printable;

pub const EDITS_CHOICE: &str = "Trust my edits in this session";

/// Says whether a folder has been closed to every zone since its content was last approved.
pub type Proof = Arc<dyn Fn() -> bool + Send + Sync>;

#[derive(Clone, Default)]
pub struct Edits(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    is_offered: bool,
    folders: BTreeMap<PathBuf, Option<Proof>>,
}

impl fmt::Debug for Edits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.folders()).finish()
    }
}

impl Edits {
    pub fn offer(&self, is_possible: bool) {
        self.0.lock().is_offered = is_possible;
    }

    /// Those of `folders` that are still to be chosen, with what that would mean. `None` when there is no such choice.
    pub fn offer_of(&self, folders: impl IntoIterator<Item = PathBuf>) -> Option<(BTreeSet<PathBuf>, String)> {
        let state = self.0.lock();
        let new: BTreeSet<_> = folders.into_iter().filter(|folder| !state.folders.contains_key(folder)).collect();
        let names = new.iter().map(printable).collect::<Vec<_>>().join(", ");
        let text = format!(
            "{EDITS_CHOICE}: /reload asks no more about what you change in {names}. A zone must ask to write there."
        );
        (state.is_offered && !new.is_empty()).then_some((new, text))
    }

    pub fn choose(&self, folders: BTreeSet<PathBuf>) {
        self.0.lock().folders.extend(folders.into_iter().map(|folder| (folder, None)));
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        self.0.lock().folders.keys().cloned().collect()
    }

    pub fn prove(&self, folder: &Path, proof: Option<Proof>) {
        self.0.lock().folders.insert(folder.to_owned(), proof);
    }

    /// Whether only the user can have changed all these files. Ask after reading them.
    pub fn are_users(&self, changed: impl IntoIterator<Item = PathBuf>) -> bool {
        let folders = self.0.lock().folders.clone();
        let proven: Vec<_> = folders.iter().filter(|(_, proof)| proof.as_ref().is_some_and(|holds| holds())).collect();
        !proven.is_empty() && changed.into_iter().all(|path| proven.iter().any(|(folder, _)| path.starts_with(folder)))
    }
}

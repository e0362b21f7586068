//! What earlier runs learned of a workspace, and a zone could otherwise make the next run forget.
//!
//! ```text
//! views/KEY.json      what is hidden or protected in one workspace
//! writable/KEY        a link that names a folder which zones could write
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use parking_lot::Mutex;
use picket_policy::{Grant, Remedy, WorkspacePattern};
use serde::{Deserialize, Serialize};

use super::{Sight, Visibility, secrets};
use crate::files::{self, FileError};
use crate::paths::{Paths, project_key};
use crate::stored::{self, StoredError};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Remembered {
    /// Hidden or read-only.
    pub sight: Sight,
    /// The workspace whose rule it is.
    pub workspace: PathBuf,
    /// `None` for a built-in hide.
    pub pattern: Option<String>,
    /// The link that the rule named, when this is its target.
    pub link: Option<PathBuf>,
}

impl Remembered {
    pub fn visibility(&self) -> Visibility {
        let key = if self.sight == Sight::Hidden { "sandbox.hide" } else { "sandbox.protect" };
        let rule = self.pattern.as_ref().map_or_else(|| secrets::RULE.to_owned(), |it| format!("{key} = {it}"));
        let link = self.link.as_ref().map(|link| link.strip_prefix(&self.workspace).unwrap_or(link));
        let remedy = match link.filter(|_| self.pattern.is_none()) {
            Some(link) => WorkspacePattern::literal(link).ok().map(|link| Remedy::Grant(Grant::Show(link))),
            None => Some(Remedy::EditRule),
        };
        let rule = match link {
            Some(link) => format!("the link {} led to it, and {rule}", link.display()),
            None => format!("{rule}, in the workspace {}", self.workspace.display()),
        };
        Visibility::built_in(self.sight, rule, remedy)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    marked: BTreeMap<PathBuf, Remembered>,
    vouched: BTreeSet<PathBuf>,
    asked: bool,
    /// What the user is told only once.
    told: BTreeSet<String>,
}

pub(super) struct Memory {
    folder: PathBuf,
    workspace: PathBuf,
    stored: Mutex<Stored>,
}

impl Memory {
    pub fn open(paths: &Paths, workspace: &Path) -> Result<Self, StoredError> {
        let memory =
            Self { folder: paths.state().join("views"), workspace: workspace.into(), stored: Mutex::default() };
        *memory.stored.lock() = memory.load(workspace)?;
        Ok(memory)
    }

    fn file(&self, workspace: &Path) -> PathBuf {
        self.folder.join(format!("{}.json", project_key(workspace)))
    }

    fn load(&self, workspace: &Path) -> Result<Stored, StoredError> {
        Ok(stored::load(&self.file(workspace))?.unwrap_or_default())
    }

    /// The link targets for which `holds` is true, and all that enclosing workspaces have marked in this one.
    pub fn recall(&self, holds: impl Fn(&Remembered) -> bool) -> Result<BTreeMap<PathBuf, Remembered>, StoredError> {
        let mut marked = self.stored.lock().marked.clone();
        marked.retain(|_, entry| entry.link.is_some() && holds(entry));
        for outer in self.workspace.ancestors().skip(1) {
            let is_inside = |path: &Path| path.starts_with(&self.workspace) && path != self.workspace;
            marked.extend(self.load(outer)?.marked.into_iter().filter(|(path, _)| is_inside(path)));
        }
        Ok(marked)
    }

    pub fn vouched(&self) -> BTreeSet<PathBuf> {
        self.stored.lock().vouched.clone()
    }

    pub fn has_asked(&self) -> bool {
        self.stored.lock().asked
    }

    pub fn note_asked(&self) -> Result<(), StoredError> {
        self.change(|stored| stored.asked = true)
    }

    pub fn is_news(&self, subject: &str) -> Result<bool, StoredError> {
        let is_news = !self.stored.lock().told.contains(subject);
        self.change(|stored| _ = stored.told.insert(subject.to_owned())).map(|()| is_news)
    }

    /// Stores this workspace's own marks. Those that another run has added since stay.
    pub fn keep(
        &self,
        mut marked: BTreeMap<PathBuf, Remembered>,
        vouched: &BTreeSet<PathBuf>,
    ) -> Result<(), StoredError> {
        let is_text = |path: &Path| path.to_str().is_some();
        marked.retain(|path, entry| {
            entry.workspace == self.workspace && is_text(path) && entry.link.as_deref().is_none_or(is_text)
        });
        let before = self.stored.lock().marked.clone();
        self.change(|stored| {
            stored.marked.retain(|path, _| !before.contains_key(path));
            stored.marked.extend(marked.clone());
            stored.vouched.extend(vouched.iter().filter(|path| is_text(path)).cloned());
        })
    }

    /// Writes only when `edit` changes something.
    fn change(&self, edit: impl Fn(&mut Stored)) -> Result<(), StoredError> {
        let mut known = self.stored.lock();
        let mut edited = known.clone();
        edit(&mut edited);
        if edited != *known {
            stored::update(&self.file(&self.workspace), |stored| {
                edit(stored);
                Ok::<_, StoredError>(())
            })?;
            *known = edited;
        }
        Ok(())
    }
}

/// Notes that zones can write `folder`. From then on, no link in it counts as the user's.
pub fn note_writable(paths: &Paths, folder: &Path) -> Result<(), FileError> {
    let note = paths.state().join("writable").join(project_key(folder));
    note.parent().map(files::create_private_dir).transpose()?;
    match symlink(folder, &note) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(FileError::writing(&note)(error)),
        _ => Ok(()),
    }
}

/// Every folder that the zones of some run could write.
pub fn ever_writable(paths: &Paths) -> Result<Vec<PathBuf>, FileError> {
    let notes = paths.state().join("writable");
    match fs::read_dir(&notes).and_then(|notes| notes.map(|note| fs::read_link(note?.path())).collect()) {
        Err(error) if files::is_absent(&error) => Ok(Vec::new()),
        listed => listed.map_err(FileError::reading(&notes)),
    }
}

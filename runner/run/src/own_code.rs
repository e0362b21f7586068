//! The user's own extensions that lie where zones can write. What changed while one could is loaded only on their word.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use picket_agent::host_files::HostFiles;
use picket_agent::resources::{Code, Exposed, fingerprint};
use picket_trust::paths::Paths;
use picket_trust::project::{EDITS_CHOICE, Edits};
use picket_trust::stored;
use picket_trust::tree::Snapshots;
use picket_trust::user::{Question, Topic, User};
use picket_trust::view::{View, ever_writable};
use serde::{Deserialize, Serialize};

use crate::error::{Result, RunError};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Known {
    /// By the extension's file.
    entries: BTreeMap<PathBuf, Entry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    root: PathBuf,
    /// Of the content that counts as the user's.
    fingerprint: String,
    /// The copy that ran last, for a diff.
    snapshot: String,
    /// Whether only `-e` has named it.
    is_named: bool,
    /// Whether other content could be a zone's. Set for as long as zones run, so that a crash leaves it set.
    is_suspect: bool,
}

pub(crate) struct OwnCode<'a>(pub &'a Paths);

impl OwnCode<'_> {
    /// Fails unless the user agrees to what may have been changed. `is_whole` is false with `--no-extensions`.
    pub async fn review(&self, code: &Code, is_whole: bool, view: &View, edits: &Edits, user: &dyn User) -> Result<()> {
        let (known, writable) = (self.load()?, ever_writable(self.0)?);
        let now = code.exposed.iter().map(|it| Ok((it, it.fingerprint()?))).collect::<Result<Vec<_>>>()?;
        let changed = now.iter().filter(|(it, fingerprint)| match known.entries.get(&it.entry) {
            Some(entry) => entry.is_suspect && entry.fingerprint != *fingerprint,
            None => !it.is_named && writable.contains(&it.root),
        });
        let changed: Vec<_> = changed.map(|(it, _)| *it).collect();
        let gone = known
            .entries
            .iter()
            .filter(|(path, entry)| is_whole && entry.is_suspect && !entry.is_named && is_gone(path));
        let gone: Vec<_> = gone.map(|(path, _)| path).collect();
        let is_users = || {
            gone.is_empty()
                && changed.iter().all(|it| self.changes(&known, it).is_some_and(|paths| edits.are_users(paths)))
        };
        if let Some(first) = changed.first().map(|it| &it.entry).or(gone.first().copied()).filter(|_| !is_users()) {
            let folders = changed.iter().filter_map(|it| it.entry.parent());
            let offer = edits.offer_of(
                folders.filter(|it| *it != view.root().root() && it.starts_with(view.root().root())).map(Into::into),
            );
            let choices = ["Load it", "Do not load it"].into_iter().chain(offer.is_some().then_some(EDITS_CHOICE));
            let question = Question {
                topic: Topic::Trust,
                asker: None,
                title: "Your own extensions have changed in the workspace. Load the changed code?".to_owned(),
                detail: self.describe(&known, &changed, &gone)? + offer.as_ref().map_or("", |(_, meaning)| meaning),
                choices: choices.map(str::to_owned).collect(),
                safe_choice: 1,
            };
            match (user.choose(question).await, offer) {
                (Some(0), _) => {}
                (Some(2), Some((folders, _))) => edits.choose(folders),
                _ => return Err(RunError::OwnCodeChanged(first.clone())),
            }
        }
        self.change(|known| {
            known.entries.retain(|path, _| !gone.contains(&path));
            for (Exposed { entry, root, is_named, snapshot }, fingerprint) in &now {
                let is_named = *is_named && known.entries.get(entry).is_none_or(|it| it.is_named);
                let (root, fingerprint, snapshot) = (root.clone(), fingerprint.clone(), snapshot.digest().to_owned());
                let is_suspect = view.extent().is_writable(entry);
                known.entries.insert(entry.clone(), Entry { root, fingerprint, snapshot, is_named, is_suspect });
            }
        })
    }

    /// Zones are about to start. What is there now is the user's, also of extensions that this run does not load.
    pub fn expose(&self, view: &View) -> Result<()> {
        let files = HostFiles::for_view(view, self.0)?;
        self.change(|known| {
            known.entries.retain(|path, entry| entry.is_suspect || !is_gone(path));
            for (path, entry) in
                known.entries.iter_mut().filter(|(path, it)| !it.is_suspect && view.extent().is_writable(path))
            {
                entry.fingerprint = present(&files, path, entry).unwrap_or_default();
                entry.is_suspect = true;
            }
        })
    }

    /// The zones have stopped. What they left as it was, the user may edit without a question.
    pub fn conclude(&self, view: &View) -> Result<()> {
        let files = HostFiles::for_view(view, self.0)?;
        self.change(|known| {
            for (path, entry) in known.entries.iter_mut().filter(|(path, _)| view.extent().is_writable(path)) {
                entry.is_suspect = present(&files, path, entry).as_ref() != Some(&entry.fingerprint);
            }
        })
    }

    /// The files that differ from the copy that ran last.
    fn changes(&self, known: &Known, it: &Exposed) -> Option<Vec<PathBuf>> {
        let old = Snapshots::new(self.0).open(&known.entries.get(&it.entry)?.snapshot)?;
        Some(it.snapshot.tree().changes_since(old.tree()).iter().map(|change| it.root.join(&change.path)).collect())
    }

    fn describe(&self, known: &Known, changed: &[&Exposed], gone: &[&PathBuf]) -> Result<String> {
        let mut detail: String = gone.iter().map(|path| format!("{} is gone.\n", path.display())).collect();
        for of_one_root in changed.chunk_by(|a, b| a.root == b.root) {
            let old =
                of_one_root.iter().find_map(|it| Snapshots::new(self.0).open(&known.entries.get(&it.entry)?.snapshot));
            let new = &of_one_root[0].snapshot;
            detail += &new.tree().diff_since(new.folder(), old.as_ref())?;
        }
        Ok(detail)
    }

    fn file(&self) -> PathBuf {
        self.0.state().join("trust/own-code.json")
    }

    fn load(&self) -> Result<Known> {
        Ok(stored::load(&self.file())?.unwrap_or_default())
    }

    /// Writes only when `edit` changes something.
    fn change(&self, edit: impl Fn(&mut Known)) -> Result<()> {
        let before = self.load()?;
        let mut after = before.clone();
        edit(&mut after);
        if after == before {
            return Ok(());
        }
        stored::update(&self.file(), |known: &mut Known| {
            if *known == before {
                *known = after
            } else {
                edit(known)
            }
            Ok(())
        })
    }
}

fn is_gone(path: &Path) -> bool {
    fs::symlink_metadata(path).is_err()
}

/// `None` when it cannot be read, which counts as a change.
fn present(files: &HostFiles, path: &Path, entry: &Entry) -> Option<String> {
    fingerprint(files, &files.open_exposed(&entry.root).ok()?, path).ok()
}

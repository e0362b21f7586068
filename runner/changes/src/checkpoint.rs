//! A checkpoint's making: a scan before a prompt, and one after it.
//!
//! Between the two, a locked file in `open/` names the first. One that nobody holds is a crashed run's, and whoever
//! finds it makes the second scan.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use picket_trust::files;
use picket_trust::paths::Paths;
use picket_trust::stored;
use picket_trust::view::View;
use serde::{Deserialize, Serialize};

use crate::error::writing;
use crate::loss::Inquiry;
use crate::scan::{Manner, Scanned, scan};
use crate::store::Id;
use crate::tree::Reader;
use crate::{Cause, Changes, Checkpoint, Result, Scope, Written, git_state, withheld};

const LABEL_CHARS: usize = 80;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Start {
    time: Timestamp,
    label: String,
    session: String,
    roots: Vec<PathBuf>,
    pub before: Id,
}

/// The first half of a checkpoint.
pub struct Opened {
    start: Start,
    scope: Scope,
    path: PathBuf,
    _lock: File,
    /// The files that there was no room for.
    pub unstored: Vec<PathBuf>,
    /// What changed between the run's last scan and this one.
    pub changed_before: Vec<PathBuf>,
}

/// The second half.
pub struct Ended {
    /// `None` when nothing has changed.
    pub number: Option<u64>,
    /// From the workspace's root, without git's own.
    pub files: Vec<PathBuf>,
    /// What was destroyed that git cannot bring back, in words.
    pub losses: Vec<String>,
    pub time: Timestamp,
    tree: Option<Id>,
}

impl Default for Ended {
    fn default() -> Self {
        Self { number: None, files: Vec::new(), losses: Vec::new(), time: Timestamp::now(), tree: None }
    }
}

/// Says whether the guard has accepted a file that the host runs.
pub(crate) type Vouch<'a> = (&'a View, &'a dyn Fn(Written) -> bool);

impl Changes {
    /// Whether the next checkpoint is the first, which has to read every file.
    pub fn is_new(&self) -> bool {
        self.read_catalogue().map_or(true, |catalogue| catalogue.latest.is_none())
    }

    /// Scans while no prompt is under way, when a background process or an extension can do harm too. `previous` is this
    /// run's last scan, and what has changed since gets a checkpoint.
    pub fn mark(&mut self, scope: &Scope, session: &str, previous: Option<&Ended>) -> Result<Ended> {
        let _lock = self.lock()?;
        Ok(self.catch_up(scope, session, previous)?.1)
    }

    fn catch_up(&mut self, scope: &Scope, session: &str, previous: Option<&Ended>) -> Result<(Scanned, Ended)> {
        self.close_abandoned()?;
        let (roots, latest) = (scope.roots(), self.catalogue.latest);
        let scanned = scan(&self.store, scope, &roots, latest, Manner::default())
            .inspect_err(|_| drop(self.collect_garbage()))?;
        let mut ended = Ended { tree: Some(scanned.tree), ..Ended::default() };
        if latest != Some(scanned.tree) {
            if let Some((before, previous)) = latest.zip(previous).filter(|(_, previous)| previous.tree == latest) {
                let start = Start { time: previous.time, label: String::new(), session: session.into(), roots, before };
                ended = self.add(start, Cause::Between, scanned.tree, scope, None)?;
            }
            self.keep_latest(scanned.tree)?;
        }
        Ok((scanned, ended))
    }

    /// Does what [`Self::mark`] does first.
    pub fn begin(&mut self, scope: Scope, prompt: &str, session: &str, previous: Option<&Ended>) -> Result<Opened> {
        let _lock = self.lock()?;
        let (scanned, Ended { files: changed_before, .. }) = self.catch_up(&scope, session, previous)?;
        let label = prompt.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(LABEL_CHARS).collect();
        let (time, session, roots) = (Timestamp::now(), session.to_owned(), scope.roots());
        let start = Start { time, label, session, roots, before: scanned.tree };

        let folder = self.folder.join("open");
        let path = folder.join(format!("{}.json", uuid::Uuid::new_v4()));
        files::create_private_dir(&folder)?;
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            draft.as_file().lock()?;
            draft.write_all(&stored::to_bytes(&start)?)?;
            Ok(draft.persist(&path)?)
        };
        let _lock = write().map_err(writing::<std::io::Error>(&path))?;
        Ok(Opened { start, scope, path, _lock, unstored: scanned.unstored, changed_before })
    }

    /// After a failure the checkpoint stays open, and is ended by whoever comes next.
    pub fn end(&mut self, opened: Opened, view: &View, vouches: &dyn Fn(Written) -> bool) -> Result<Ended> {
        let _lock = self.lock()?;
        let ended = self.close(opened.start, &opened.scope, Some((view, vouches)))?;
        fs::remove_file(&opened.path).map_err(writing(&opened.path))?;
        Ok(ended)
    }

    /// What the model of this session has yet to hear of. Each is returned once.
    pub fn take_untold(&mut self, session: &str) -> Result<Vec<String>> {
        if self.read_catalogue()?.untold.iter().all(|(whose, _)| whose != session) {
            return Ok(Vec::new());
        }
        let _lock = self.lock()?;
        let untold =
            self.catalogue.untold.extract_if(.., |(whose, _)| whose == session).map(|(_, text)| text).collect();
        self.save().map(|()| untold)
    }

    /// Oldest first.
    pub fn checkpoints(&mut self) -> Result<Vec<Checkpoint>> {
        let _lock = self.lock()?;
        self.close_abandoned()?;
        Ok(self.catalogue.checkpoints.clone())
    }

    fn close(&mut self, start: Start, scope: &Scope, vouch: Option<Vouch>) -> Result<Ended> {
        let after =
            scan(&self.store, scope, &start.roots, Some(start.before), Manner { follows: true, ..Manner::default() })?
                .tree;
        if after == start.before {
            return Ok(Ended { tree: Some(after), ..Ended::default() });
        }
        let ended = self.add(start, Cause::Prompt, after, scope, vouch)?;
        self.keep_latest(after).map(|()| ended)
    }

    /// Adds a checkpoint to the catalogue in memory, unless nothing has changed.
    fn add(&mut self, start: Start, cause: Cause, after: Id, scope: &Scope, vouch: Option<Vouch>) -> Result<Ended> {
        let (Start { time, label, session, roots, before }, reader) = (start, &mut Reader::new(&self.store));
        let changes = reader.differences(before, after)?;
        let of_files = changes.iter().filter(|it| it.has_content() && git_state::part(&it.path, &roots).is_none());
        let files: Vec<_> =
            of_files.filter_map(|it| Some(it.path.strip_prefix(&self.workspace).ok()?.to_owned())).collect();
        let mut ended = Ended { files, tree: Some(after), ..Ended::default() };
        let mut matter = changes.iter().map(|change| git_state::matters(reader, change, &roots));
        if ended.files.is_empty() && !matter.find(|it| !matches!(it, Ok(false))).transpose()?.unwrap_or(false) {
            return Ok(ended);
        }

        let mut accepted = BTreeSet::new();
        if let Some((view, vouches)) = vouch {
            let sides = changes.iter().flat_map(|it| [(before, &it.path, it.from), (after, &it.path, it.to)]);
            for (tree, path, node) in sides.filter_map(|(tree, path, node)| Some((tree, path, node?))) {
                if withheld::would_run(view, reader, tree, path, node)?
                    && withheld::written(reader, path, node)?.is_some_and(vouches)
                {
                    accepted.insert((path.to_string_lossy().into_owned(), node.id));
                }
            }
            ended.losses =
                Inquiry { reader, trees: &scope.trees, roots: &roots, before, after, changes: &changes }.losses()?;
        }
        let bytes = changes.iter().filter_map(|change| change.from).map(|from| from.size).sum();
        let (number, files) = (self.catalogue.last_number + 1, ended.files.len());
        self.catalogue.last_number = number;
        self.catalogue.checkpoints.push(Checkpoint {
            number,
            time,
            cause,
            label,
            session,
            files,
            undone: None,
            roots,
            before,
            after,
            bytes,
            accepted,
            bases: None,
        });
        Ok(Ended { number: Some(number), ..ended })
    }

    fn keep_latest(&mut self, tree: Id) -> Result<()> {
        self.catalogue.latest = Some(tree);
        self.catalogue.grown += self.store.take_growth();
        self.save()?;
        self.retire()
    }

    pub(crate) fn open_checkpoints(&self) -> impl Iterator<Item = (PathBuf, Start)> + use<> {
        open_checkpoints(&self.folder)
    }

    pub(crate) fn close_abandoned(&mut self) -> Result<()> {
        for (path, start) in self.open_checkpoints() {
            if File::open(&path).is_ok_and(|file| file.try_lock().is_ok()) {
                // With its folder gone there is nothing to scan, and nowhere to undo.
                if let Ok(scope) = Scope::around(&start.roots) {
                    self.close(start, &scope, None)?;
                }
                fs::remove_file(&path).map_err(writing(&path))?;
            }
        }
        Ok(())
    }
}

fn open_checkpoints(folder: &Path) -> impl Iterator<Item = (PathBuf, Start)> + use<> {
    let files = fs::read_dir(folder.join("open")).into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|path| path.extension().is_some()).filter_map(|path| Some((path.clone(), stored::load(&path).ok()??)))
}

/// Ends the checkpoints of runs that crashed, before the user's later work can get into them. Their zones are gone.
pub fn recover(paths: &Paths) -> Result<()> {
    for folder in fs::read_dir(crate::root(paths)).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if let Some(workspace) = open_checkpoints(&folder).find_map(|(_, start)| start.roots.into_iter().next()) {
            Changes::at(folder, &workspace).checkpoints()?;
        }
    }
    Ok(())
}

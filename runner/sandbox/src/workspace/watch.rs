//! The guard between calls and during them. It hears of changes in the few folders that matter, so an idle run needs no
//! polling.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use notify::event::{AccessKind, AccessMode};
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use picket_trust::user::{Question, Topic};
use picket_trust::view::survey::Item;
use tokio::sync::mpsc;

use super::Mounted;
use super::content::Content;
use super::guard::GRACE_WHEN_EMPTY;
use super::quarantine::Record;

const PAUSE: Duration = Duration::from_millis(50);

/// Changes that are waiting to be looked at. More are dropped: the last check finds what they were about.
const BACKLOG: usize = 1024;

impl Mounted {
    /// Guards the root and the folders of what the host runs. `refresh` is called when a cover may have come off. Never
    /// returns.
    pub async fn watch<F: Future<Output = ()>>(&self, refresh: impl Fn() -> F) {
        let Ok(mut watch) = Watch::new() else {
            let text = "The system has no file watch to spare, so the workspace is checked only before each call.";
            self.user.warn(Topic::Sandbox, text.into());
            return std::future::pending().await;
        };
        let (extent, mut leads) = (self.view.extent(), BTreeSet::new());
        let roots = extent.writable.0.iter();
        let mut changed: Vec<_> = roots.flat_map(|tree| extent.all.children(tree.root()).unwrap_or_default()).collect();
        let mut is_due = true;
        loop {
            let findings = self.state.lock().findings.clone();
            leads.extend(changed.iter().filter(|path| self.view.rules().is_lead(path)).cloned());
            let is_news = |path: &Path| leads.contains(path) && !findings.leads.contains(path);
            let matters = |path: &PathBuf| {
                findings.survey.footing.bears_on(path)
                    || self.view.rules().is_lead(path)
                    || path.ancestors().any(is_news)
                    || self.state.lock().covers.any_within(path)
            };
            if is_due || changed.iter().any(matters) {
                leads.extend(findings.leads.iter().cloned());
                watch.add(self.folders_to_watch(&leads));
                if !self.state.lock().covers.are_current(&extent.all) {
                    refresh().await;
                }
                // The next call fails in the same way, and says so.
                let _ = tokio::task::block_in_place(|| self.check(&mut self.state.lock(), &leads));
                watch.add(self.folders_to_watch(&leads));
            }
            let patience = if self.state.lock().is_waiting { GRACE_WHEN_EMPTY / 2 } else { Duration::MAX };
            changed = tokio::time::timeout(patience, watch.next()).await.unwrap_or_default();
            is_due = self.state.lock().is_waiting || changed.len() == BACKLOG;
            tokio::time::sleep(PAUSE).await;
        }
    }

    fn folders_to_watch(&self, leads: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
        let (extent, state) = (self.view.extent(), self.state.lock());
        let files = state.covers.0.keys().chain(state.bare.iter().map(|(path, _)| path));
        let listed =
            state.findings.survey.items.iter().filter(|(_, item)| **item == Item::Folder).map(|(path, _)| path);
        let uncovered = listed.filter(|folder| state.baseline.covers.over(folder).is_none());
        let leads = leads.iter().filter(|lead| !lead.ends_with("objects") && extent.is_writable(lead)).chain(uncovered);
        let roots = extent.writable.0.iter().map(|tree| tree.root());
        let folders = roots.chain(files.filter_map(|path| path.parent())).chain(leads.map(PathBuf::as_path));
        folders
            .filter(|path| matches!(extent.all.metadata(path), Ok(Some(found)) if found.is_dir()))
            .map(Path::to_owned)
            .collect()
    }

    /// Asks about what the guard takes, since it may be the user's own. Never returns.
    pub async fn offer_to_keep(&self) {
        loop {
            self.doubted.notified().await;
            let doubts = std::mem::take(&mut self.state.lock().doubts);
            if doubts.is_empty() {
                continue;
            }
            let question = Question {
                topic: Topic::Quarantine,
                asker: None,
                title: "Your machine would run this by itself, and the sandbox could have written it. Is it yours?"
                    .to_owned(),
                detail: doubts.iter().map(|record| self.describe(record)).collect(),
                choices: vec!["Leave it in quarantine".to_owned(), "Keep it".to_owned()],
                safe_choice: 0,
            };
            if self.user.choose(question).await == Some(1) {
                let failures = doubts.iter().filter_map(|record| self.quarantine.restore(&record.id).err());
                failures.for_each(|error| self.user.warn(Topic::Quarantine, error.to_string()));
            }
        }
    }

    fn describe(&self, record: &Record) -> String {
        let path = Path::new(&record.path);
        let present = Content::read(&self.view.extent().all, path).ok().flatten();
        let change = match self.quarantine.content(record) {
            Some(taken) => Content::diff(present.as_ref(), Some(&taken)),
            None => format!("(too large to show: see {})\n", self.quarantine.item(record).display()),
        };
        format!("=== {}\n{change}", picket_trust::tree::printable(self.view.relative(path)))
    }
}

struct Watch {
    watcher: RecommendedWatcher,
    changes: mpsc::Receiver<PathBuf>,
}

impl Watch {
    fn new() -> notify::Result<Self> {
        let (sender, changes) = mpsc::channel(BACKLOG);
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            let is_change =
                |kind| !matches!(kind, EventKind::Access(how) if how != AccessKind::Close(AccessMode::Write));
            for path in event.into_iter().filter(|event| is_change(event.kind)).flat_map(|event| event.paths) {
                let _ = sender.try_send(path);
            }
        })?;
        Ok(Self { watcher, changes })
    }

    /// Watches each folder's own entries. One that is gone, or over the system's limit, is left out.
    fn add(&mut self, folders: BTreeSet<PathBuf>) {
        for folder in folders {
            let _ = self.watcher.watch(&folder, RecursiveMode::NonRecursive);
        }
    }

    /// Waits for a change, and returns it with those that came along.
    async fn next(&mut self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        self.changes.recv_many(&mut paths, BACKLOG).await;
        paths
    }
}

//! Hears of changes in the few folders that matter, so that an idle run needs no polling.

use std::collections::BTreeSet;
use std::path::PathBuf;

use notify::event::{AccessKind, AccessMode};
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::mpsc;

/// Changes that are waiting to be looked at. More are dropped: the last check finds what they were about.
const BACKLOG: usize = 1024;

pub(super) struct Watch {
    watcher: RecommendedWatcher,
    changes: mpsc::Receiver<PathBuf>,
}

impl Watch {
    pub fn new() -> notify::Result<Self> {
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
    pub fn add(&mut self, folders: BTreeSet<PathBuf>) {
        for folder in folders {
            let _ = self.watcher.watch(&folder, RecursiveMode::NonRecursive);
        }
    }

    /// Waits for a change, and returns it with those that came along.
    pub async fn next(&mut self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        self.changes.recv_many(&mut paths, BACKLOG).await;
        paths
    }
}

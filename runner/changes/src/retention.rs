//! When checkpoints go, and with them what only they were keeping.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use picket_trust::files::delete_tree;
use picket_trust::paths::Paths;
use picket_trust::stored;

use crate::catalogue::Catalogue;
use crate::tree::{Node, entries, top};
use crate::{Changes, Result};

const AGE: SignedDuration = SignedDuration::from_hours(14 * 24);
const BYTES: u64 = 2 << 30;
const COUNT: usize = 200;
/// Garbage is collected after this much growth, or once this many checkpoints are over the count.
const GROWTH: u64 = 256 << 20;
const BATCH: usize = 20;

impl Changes {
    /// Drops the checkpoints that are too old, and the oldest beyond the limits. The newest stays for its whole time.
    pub(crate) fn retire(&mut self) -> Result<()> {
        let checkpoints = &mut self.catalogue.checkpoints;
        let (count, mut bytes) = (checkpoints.len(), 0_u64);
        let kept = checkpoints.iter().rev().enumerate().take_while(|(newer, checkpoint)| {
            bytes = bytes.saturating_add(checkpoint.bytes);
            let fits = bytes <= BYTES && (*newer < COUNT || count <= COUNT + BATCH);
            (fits || *newer == 0) && checkpoint.time.duration_until(Timestamp::now()) < AGE
        });
        let dropped = count - kept.count();
        checkpoints.drain(..dropped);
        if dropped > 0 || self.catalogue.grown > GROWTH {
            self.catalogue.grown = 0;
            self.catalogue
                .untold
                .retain(|(session, _)| self.catalogue.checkpoints.iter().any(|it| it.session == *session));
            self.save()?;
            self.collect_garbage()?;
        }
        Ok(())
    }

    pub(crate) fn collect_garbage(&mut self) -> Result<()> {
        self.store.refresh()?;
        let Catalogue { latest, checkpoints, stages, .. } = &self.catalogue;
        let pairs =
            checkpoints.iter().map(|it| [it.before, it.after]).chain(stages.iter().map(|it| [it.base, it.latest]));
        let pairs = pairs.chain(checkpoints.iter().filter_map(|it| it.bases));
        let trees = pairs.flatten().chain(*latest).chain(self.open_checkpoints().map(|(_, start)| start.before));
        let (mut waiting, mut wanted, mut listed) =
            (trees.map(top).collect::<Vec<_>>(), HashSet::new(), HashSet::new());
        while let Some(node) = waiting.pop() {
            wanted.insert(node.id);
            // A file may have the very bytes of a listing, so the two are counted apart.
            if node.is_folder() && listed.insert(node.id) {
                waiting.extend(entries(&self.store.get(node.id)?).map(|(_, node)| node).filter(|it| *it != Node::LEFT));
            }
        }
        self.store.keep_only(&wanted)
    }
}

/// Frees what is kept for workspaces that have had no prompt for as long as checkpoints last. Stages stay. It looks at
/// most once a day.
pub fn sweep(paths: &Paths) -> Result<()> {
    let root = crate::root(paths);
    let is_within = |path: &Path, span: SignedDuration| {
        fs::metadata(path)
            .and_then(|found| found.modified())
            .is_ok_and(|time| time.elapsed().map_or(true, |age| age < span.unsigned_abs()))
    };
    let note = root.join("swept");
    if is_within(&note, SignedDuration::from_hours(24)) || fs::write(&note, "").is_err() {
        return Ok(());
    }
    for folder in fs::read_dir(&root).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let file = folder.join("catalogue.json");
        let Ok(Some(Catalogue { workspace, .. })) = stored::load(&file) else { continue };
        if is_within(&file, AGE) || !folder.join("index").exists() {
            continue;
        }
        let mut changes = Changes::at(folder, &workspace);
        let _lock = changes.lock()?;
        changes.catalogue.latest = None;
        changes.retire()?;
        changes.save()?;
        changes.collect_garbage()?;
        if changes.catalogue.stages.is_empty() {
            delete_tree(&changes.folder.join("shared"))?;
        }
    }
    Ok(())
}

//! Whether git tracks a path. Every scan asks about the same few folders, and a large index is slow to parse, so an answer
//! is kept for as long as the index has the same stamp.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use picket_trust::git::{Index, Repository};
use picket_trust::view::{Stamp, Trees};

const KEPT_ANSWERS: usize = 10_000;

/// By the worktree and the path in it. The index itself would take far more memory.
static ANSWERS: Mutex<BTreeMap<(PathBuf, PathBuf), (Stamp, bool)>> = Mutex::new(BTreeMap::new());

/// One worktree's index, for the length of one scan.
pub(crate) struct Tracked {
    repository: Repository,
    /// Taken before the index is read, so that no answer is older than its stamp. `None` when a change could leave it as
    /// it is.
    stamp: Option<Stamp>,
    index: OnceCell<Option<Index>>,
}

impl Tracked {
    pub fn at(trees: &Trees, worktree: &Path) -> Option<Self> {
        let repository = Repository::at(trees, worktree)?;
        let file = trees.metadata(&repository.git_dir.join("index")).ok().flatten().filter(|found| found.is_file());
        Some(Self { repository, stamp: file.and_then(|file| Stamp::of(&file).settled()), index: OnceCell::new() })
    }

    /// Whether the index has `path`, or something beneath it.
    pub fn has(&self, trees: &Trees, path: &Path) -> bool {
        let relative = self.repository.relative(path);
        let question = (self.repository.worktree.clone(), relative.to_owned());
        if let Some((_, answer)) = ANSWERS.lock().get(&question).filter(|(stamp, _)| Some(*stamp) == self.stamp) {
            return *answer;
        }
        let Some(index) = self.index.get_or_init(|| self.repository.index(trees)) else { return false };
        let answer = index.within(relative).next().is_some();
        if let Some(stamp) = self.stamp {
            let mut answers = ANSWERS.lock();
            if answers.len() >= KEPT_ANSWERS {
                answers.clear();
            }
            answers.insert(question, (stamp, answer));
        }
        answer
    }
}

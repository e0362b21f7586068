//! Changes to one file happen one at a time, in the order asked, whichever zone asks.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use futures::future::maybe_done;
use tokio::sync::{Mutex, OwnedMutexGuard};

#[derive(Clone, Debug, Default)]
pub struct MutationQueue {
    files: Arc<Mutex<HashMap<PathBuf, Weak<Mutex<()>>>>>,
    /// How many turns have ended.
    ended: Arc<AtomicU64>,
}

/// A turn at changing a file. The next in line starts when this is dropped.
#[derive(Debug)]
pub struct MutationGuard {
    _turn: Option<OwnedMutexGuard<()>>,
    ended: Arc<AtomicU64>,
}

impl Drop for MutationGuard {
    fn drop(&mut self) {
        self.ended.fetch_add(1, Ordering::SeqCst);
    }
}

impl MutationQueue {
    /// Waits for a turn at `file`, a path whose links the asking zone has resolved.
    pub async fn lock(&self, file: PathBuf) -> MutationGuard {
        let Ok(((), turn)) = self.lock_resolving::<_, Infallible>(async { Ok(((), file)) }).await;
        turn
    }

    /// While this stays the same, no turn has ended.
    pub(super) fn ended(&self) -> u64 {
        self.ended.load(Ordering::SeqCst)
    }

    /// [`Self::lock`] for a path that takes time to resolve. The place in line is that of the call, not of the answer.
    pub(super) async fn lock_resolving<T, E>(
        &self,
        resolving: impl Future<Output = Result<(T, PathBuf), E>>,
    ) -> Result<(T, MutationGuard), E> {
        let mut files = self.files.lock().await;
        files.retain(|_, line| line.strong_count() > 0);
        let (found, file) = resolving.await?;
        let slot = files.entry(file).or_default();
        let line = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&line);

        // One poll joins the file's line; only then may a later caller go on.
        let mut turn = std::pin::pin!(maybe_done(tokio::task::unconstrained(line.lock_owned())));
        let _ = futures::poll!(turn.as_mut());
        drop(files);
        turn.as_mut().await;
        Ok((found, MutationGuard { _turn: turn.take_output(), ended: self.ended.clone() }))
    }
}

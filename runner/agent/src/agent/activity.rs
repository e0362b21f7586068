//! What the agent is busy with, how to wait for it, and how to stop it.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{AgentError, Result};

#[derive(Clone, Default)]
pub struct Activity(watch::Sender<Doing>);

#[derive(Default)]
pub(super) struct Doing {
    /// From the moment a prompt is admitted until the agent settles.
    pub run: Option<CancellationToken>,
    /// While `agent_settled` is delivered. The agent counts as idle, but no run starts yet.
    pub settling: bool,
    /// A compaction or a move in the tree.
    pub summary: Option<CancellationToken>,
    /// The wait before a retry.
    pub retry: Option<CancellationToken>,
    /// While one session, or one set of parts, makes way for the next.
    pub replacing: bool,
    /// Input that is on its way to a run or a queue.
    pub inputs: usize,
    pub shells: usize,
    /// Cancels the `!` lines that are running.
    pub shell_cancel: CancellationToken,
    pub started: bool,
    pub closed: bool,
}

impl Doing {
    pub fn is_idle(&self) -> bool {
        self.run.is_none() && self.summary.is_none()
    }

    /// Whether input has to wait a moment before it can be told to run or to queue.
    pub fn is_in_between(&self) -> bool {
        self.settling || self.replacing
    }

    pub fn require_idle(&self) -> Result<()> {
        match self {
            Self { closed: true, .. } => Err(AgentError::Closed),
            Self { run: Some(_), .. } => Err(AgentError::Busy("A response")),
            Self { summary: Some(_), .. } => Err(AgentError::Busy("A compaction or a branch summary")),
            Self { replacing: true, .. } => Err(AgentError::Busy("A change of session")),
            _ => Ok(()),
        }
    }
}

/// Takes a mark off the activity when it is dropped, however its holder ends.
pub(super) struct Claim {
    activity: Activity,
    release: fn(&mut Doing),
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.activity.0.send_modify(self.release);
    }
}

impl Activity {
    pub(super) fn is_closed(&self) -> bool {
        self.0.borrow().closed
    }

    /// Whether a session has begun, and no other is about to.
    pub(super) fn is_in_session(&self) -> bool {
        let now = self.0.borrow();
        now.started && !now.replacing
    }

    pub fn is_streaming(&self) -> bool {
        self.0.borrow().run.is_some()
    }

    pub fn is_compacting(&self) -> bool {
        self.0.borrow().summary.is_some()
    }

    pub fn is_bash_running(&self) -> bool {
        self.0.borrow().shells > 0
    }

    pub fn is_idle(&self) -> bool {
        self.0.borrow().is_idle()
    }

    /// What cancels the run under way: an extension's `ctx.signal`.
    pub(crate) fn run_token(&self) -> Option<CancellationToken> {
        self.0.borrow().run.clone()
    }

    /// Waits until no run and no summary is under way.
    pub async fn wait_for_idle(&self) {
        self.wait_until(|now| now.is_idle() && !now.settling).await;
    }

    /// Waits until the agent is idle and no input is on its way to it either.
    pub async fn wait_for_quiet(&self) {
        self.wait_until(|now| now.is_idle() && !now.is_in_between() && now.inputs == 0).await;
    }

    /// Cancels the run, and any retry or summary, without waiting for their end.
    pub fn interrupt(&self) {
        let now = self.0.borrow();
        now.run.iter().chain(&now.summary).for_each(CancellationToken::cancel);
    }

    /// Interrupts, and waits until the agent is idle.
    pub async fn abort(&self) {
        self.wait_until(|now| {
            now.run.iter().chain(&now.summary).for_each(CancellationToken::cancel);
            now.is_idle() && !now.settling
        })
        .await;
    }

    pub fn abort_retry(&self) {
        self.0.borrow().retry.iter().for_each(CancellationToken::cancel);
    }

    pub fn abort_bash(&self) {
        self.update(|now| std::mem::take(&mut now.shell_cancel)).cancel();
    }

    /// What cancels a `!` line that starts now.
    pub(super) fn shell_token(&self) -> CancellationToken {
        self.0.borrow().shell_cancel.child_token()
    }

    /// Stops what is under way and admits nothing more.
    pub fn close(&self) {
        self.update(|now| now.closed = true);
        self.interrupt();
        self.abort_bash();
    }

    pub(super) async fn wait_until(&self, ready: impl FnMut(&Doing) -> bool) {
        // The sender is in `self`, so the wait ends only when the condition holds.
        let _ = self.0.subscribe().wait_for(ready).await;
    }

    pub(super) fn update<T: Default>(&self, change: impl FnOnce(&mut Doing) -> T) -> T {
        let mut result = T::default();
        self.0.send_modify(|now| result = change(now));
        result
    }

    /// Puts a mark on the activity, which stays until the result is dropped.
    pub(super) fn mark(&self, set: impl FnOnce(&mut Doing), release: fn(&mut Doing)) -> Claim {
        self.update(set);
        Claim { activity: self.clone(), release }
    }

    /// [`Self::mark`], if `set` finds the agent free for it.
    pub(super) fn claim(&self, set: impl FnOnce(&mut Doing) -> Result<()>, release: fn(&mut Doing)) -> Result<Claim> {
        match self.update(|now| set(now).err()) {
            Some(busy) => Err(busy),
            None => Ok(Claim { activity: self.clone(), release }),
        }
    }

    /// Claims the idle agent for a summary.
    pub(super) fn claim_summary(&self, cancel: &CancellationToken) -> Result<Claim> {
        let set = |now: &mut Doing| now.require_idle().map(|()| now.summary = Some(cancel.clone()));
        self.claim(set, |now| now.summary = None)
    }
}

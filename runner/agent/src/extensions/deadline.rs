//! How long a zone may keep the host waiting. Time that it spends waiting for the user or for a model does not count.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

/// For a zone's handlers of one event. `PI_HOOK_TIMEOUT` gives it in seconds.
pub static HOOK: LazyLock<Duration> = LazyLock::new(|| {
    let seconds = std::env::var("PI_HOOK_TIMEOUT").ok().and_then(|seconds| seconds.parse::<u32>().ok());
    Duration::from_secs(seconds.filter(|&seconds| seconds > 0).unwrap_or(60).into())
});
/// For handlers that write a summary, which may take a model minutes.
pub const SUMMARY: Duration = Duration::from_mins(10);
/// For handlers that run after the user has aborted or quit.
pub const HURRIED: Duration = Duration::from_secs(10);
/// For all of a zone's factories.
pub const LOAD: Duration = Duration::from_mins(3);
/// For a job whose signal has fired.
pub const GRACE: Duration = Duration::from_secs(2);
/// For a zone that missed a deadline to show that it is not stuck.
pub const PING: Duration = Duration::from_secs(5);

/// Counts the reasons for which one zone's time stands still.
#[derive(Clone, Debug, Default)]
pub struct Clock(watch::Sender<usize>);

/// Stops a zone's deadlines until it is dropped.
#[derive(Debug)]
pub struct Pause(Clock);

impl Clock {
    pub fn pause(&self) -> Pause {
        self.0.send_modify(|pauses| *pauses += 1);
        Pause(self.clone())
    }

    /// Waits until the clock has run for `left`.
    pub async fn sleep(&self, mut left: Duration) {
        let mut pauses = self.0.subscribe();
        // The sender is `self`, so neither wait can fail.
        while pauses.wait_for(|&pauses| pauses == 0).await.is_ok() {
            let started = Instant::now();
            if tokio::time::timeout(left, pauses.wait_for(|&pauses| pauses > 0)).await.is_err() {
                return;
            }
            left = left.saturating_sub(started.elapsed());
        }
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.0.send_modify(|pauses| *pauses -= 1);
    }
}

//! What the modes without a screen share: their standard output, and the ways in which they are told to stop.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::ending::{End, Ending};
use crate::output;

/// How long a run has to wind down once it is told to stop. Its containers are removed either way.
pub const GRACE: Duration = Duration::from_secs(10);

/// Standard output. A write waits for the reader, so a slow reader slows the run and nothing piles up in memory.
#[derive(Default)]
pub struct Stream {
    stopped: CancellationToken,
    end: OnceLock<End>,
}

impl Stream {
    /// Writes one JSON record on one line.
    pub fn record(&self, record: &impl Serialize) {
        match serde_json::to_vec(record) {
            Ok(mut line) => {
                line.push(b'\n');
                self.write(&line);
            }
            Err(error) => self.fail(&error),
        }
    }

    pub fn write(&self, bytes: &[u8]) {
        let mut stdout = io::stdout().lock();
        if let Err(error) = stdout.write_all(bytes).and_then(|()| stdout.flush()) {
            self.fail(&error);
        }
    }

    /// Resolves once a signal has come, the budget is spent or the output is gone.
    pub async fn stopped(&self) -> End {
        self.stopped.cancelled().await;
        self.end().unwrap_or(End::Exit(1))
    }

    /// Why the mode was stopped, if it was.
    pub fn end(&self) -> Option<End> {
        self.end.get().cloned()
    }

    /// Turns SIGINT, SIGTERM and SIGHUP into a stop, and a spent budget too until the result is dropped. A further
    /// signal, or the end of the grace, ends the process.
    pub fn watch(self: &Arc<Self>, ending: &Arc<Ending>) -> io::Result<DropGuard> {
        // A thread of its own, because every other one may be waiting for a reader that has stalled.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let inside = runtime.enter();
        let mut hangup = signal(SignalKind::hangup())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        drop(inside);
        let (stream, ending, is_over) = (Arc::clone(self), Arc::clone(ending), CancellationToken::new());
        let until_over = is_over.clone().drop_guard();
        let watch = async move {
            let mut next = async || {
                tokio::select! {
                    _ = hangup.recv() => 129,
                    _ = interrupt.recv() => 130,
                    _ = terminate.recv() => 143,
                }
            };
            let end = tokio::select! {
                code = next() => End::Signal(code),
                Some(spent) = is_over.run_until_cancelled(ending.run.ledger.exhausted()) => End::Spent(spent),
            };
            stream.stop(end.clone());
            let _ = tokio::time::timeout(GRACE, next()).await;
            std::process::exit(ending.end(&end).unwrap_or(1).into())
        };
        std::thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(watch))?;
        Ok(until_over)
    }

    fn fail(&self, cause: &dyn std::error::Error) {
        if self.stop(End::Exit(1)) {
            output::note(format!("Cannot write to standard output: {cause}. The run is stopped; its session is kept."));
        }
    }

    /// Whether this is the first reason to stop.
    fn stop(&self, end: End) -> bool {
        let first = self.end.set(end).is_ok();
        self.stopped.cancel();
        first
    }
}

/// Writes a zone's console output to standard error. Every line names the zone, so that none can pass for the host's.
pub fn note_for(zone: picket_policy::ZoneId, text: &str) {
    text.lines().for_each(|line| output::note(format!("[{zone} zone] {line}")));
}

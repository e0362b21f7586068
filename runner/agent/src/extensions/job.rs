//! Runs one piece of extension code in its zone: with a deadline, an abort signal and progress.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use picket_image::ZoneUnavailable;
use picket_image::link::{CallError, Closed, Link};
use picket_image::messages::extension::{Abort, Job, Ping, Start};
use picket_policy::ZoneId;
use picket_trust::audit::AuditError;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::deadline;
use super::mirror::Depth;
use super::zone::Attached;

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    /// What the extension's code threw.
    #[error("{0}")]
    Thrown(String),
    #[error("an extension in the {zone} zone gave an answer that cannot be used: {cause}")]
    BadAnswer { zone: ZoneId, cause: String },
    #[error("the {zone} zone's extensions did not answer within {} seconds", after.as_secs())]
    TimedOut { zone: ZoneId, after: Duration },
    #[error("aborted")]
    Aborted,
    #[error("the {zone} zone {why}. What it was doing may or may not have taken effect")]
    Died { zone: ZoneId, why: Closed },
    #[error("the {zone} zone's extensions are not running: {why}. /reload starts them again")]
    Down { zone: ZoneId, why: String },
    #[error("the {zone} zone's extensions are gone")]
    Removed { zone: ZoneId },
    #[error(transparent)]
    Unavailable(#[from] ZoneUnavailable),
    #[error(transparent)]
    Audit(#[from] AuditError),
}

pub(super) type Progress = Arc<dyn Fn(Value) + Send + Sync>;

pub(super) struct Order {
    job: Job,
    pub deadline: Option<Duration>,
    pub cancel: Option<CancellationToken>,
    pub depth: Depth,
    progress: Option<Progress>,
}

impl Order {
    pub fn new(job: Job) -> Self {
        Self { job, deadline: None, cancel: None, depth: Depth::Everything, progress: None }
    }

    pub fn timed(self) -> Self {
        Self { deadline: Some(*deadline::HOOK), ..self }
    }

    pub fn cancel_on(self, cancel: &CancellationToken) -> Self {
        Self { cancel: Some(cancel.clone()), ..self }
    }

    pub fn with_progress(self, progress: impl Fn(Value) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(progress)), ..self }
    }
}

/// Routes a job's progress for as long as somebody waits for the job.
struct Listening<'a>(&'a Attached, u32);

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.0.progress.lock().remove(&self.1);
    }
}

impl Attached {
    /// Runs a job, in a fresh zone if the last one has died.
    pub async fn run<T: DeserializeOwned>(self: &Arc<Self>, order: Order) -> Result<T, JobError> {
        let link = self.ready().await?;
        self.run_on(&link, order).await
    }

    pub async fn run_on<T: DeserializeOwned>(self: &Arc<Self>, link: &Link, order: Order) -> Result<T, JobError> {
        let id = self.last_job.fetch_add(1, Ordering::Relaxed);
        let _listening = order.progress.map(|progress| {
            self.progress.lock().insert(id, progress);
            Listening(self, id)
        });
        self.update_mirror(order.depth);
        let answer = link.call(Start { id, job: order.job });

        let aborted = async {
            let Some(cancel) = &order.cancel else { return pending().await };
            cancel.cancelled().await;
            self.update_mirror(Depth::Status);
            link.notify(Abort { id });
            tokio::time::sleep(deadline::GRACE).await;
            JobError::Aborted
        };
        let late = async {
            let Some(after) = order.deadline else { return pending().await };
            self.clock.sleep(after).await;
            JobError::TimedOut { zone: self.zone, after }
        };
        let given_up = tokio::select! {
            biased;
            answer = answer => return self.parse(answer.map_err(|error| self.explain(error))?),
            error = aborted => error,
            error = late => error,
        };
        tokio::spawn(self.clone().stop_if_stuck(link.clone()));
        Err(given_up)
    }

    pub fn parse<T: DeserializeOwned>(&self, value: Value) -> Result<T, JobError> {
        serde_json::from_value(value).map_err(|error| JobError::BadAnswer { zone: self.zone, cause: error.to_string() })
    }

    pub fn explain(&self, error: CallError) -> JobError {
        let zone = self.zone;
        match error {
            CallError::Failed(failure) => JobError::Thrown(self.as_written(&failure.message)),
            CallError::Closed(_) if self.is_retired() => JobError::Removed { zone },
            CallError::Closed(why) => JobError::Died { zone, why },
            CallError::BadReply { cause, .. } | CallError::Unsendable { cause, .. } => {
                JobError::BadAnswer { zone, cause }
            }
        }
    }

    /// A promise that never settles costs only its own job. A loop that never yields costs the zone.
    async fn stop_if_stuck(self: Arc<Self>, link: Link) {
        if tokio::time::timeout(deadline::PING, link.call(Ping)).await.is_err() {
            self.stop("an extension does not respond");
        }
    }
}

//! The audit log: one JSON record a line, each naming the hash of the line before it.

mod chain;
mod event;
mod outbox;
mod reading;
mod retention;
mod segments;
mod story;
mod summary;
mod verify;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use parking_lot::Mutex;
use picket_policy::ZoneId;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::paths::Paths;
use crate::stored::StoredError;
use chain::Chain;
pub use event::{CallEnd, Event, Outcome, Verdict};
pub use outbox::Outbox;
pub use reading::{Entry, Filter, Records};
pub use story::{Story, StoryError, Told};
pub use verify::{Finding, Spot, Verification};

/// How many denials a run keeps at hand, for its result.
const DENIALS_KEPT: usize = 100;
const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error(
        "cannot write the audit log in {}: {cause}. What cannot be recorded is not done: free some space or repair \
         the folder's permissions",
        folder.display()
    )]
    Write { folder: PathBuf, cause: io::Error },
    #[error("cannot read the audit log in {}: {cause}", folder.display())]
    Read { folder: PathBuf, cause: io::Error },
    #[error(transparent)]
    Stored(#[from] StoredError),
}

/// One line of the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    /// The record's number, from 1.
    pub seq: u64,
    /// The SHA-256 of the line before, without its line end.
    pub prev: String,
    pub time: Timestamp,
    /// Shared by the records of one `pi` process.
    pub run: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    #[serde(flatten)]
    pub event: Event,
    /// Where the event's `zone`, which is a tier, is not that tier's main one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone_name: Option<String>,
    /// What such a zone holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
}

/// A run's handle on the log. Clones share the session, the project and the count of denials.
#[derive(Clone, Debug)]
pub struct Audit {
    run: Arc<Writer>,
    subject: Arc<Mutex<Subject>>,
}

#[derive(Debug)]
struct Writer {
    id: String,
    chain: Chain,
    denials: AtomicU64,
    first_denials: Mutex<Vec<Denial>>,
    written: Notify,
}

/// Something that a run attempted, and that was stopped.
#[derive(Clone, Debug, Serialize)]
pub struct Denial {
    pub event: &'static str,
    pub zone: Option<ZoneId>,
    pub detail: String,
}

#[derive(Clone, Debug, Default)]
struct Subject {
    session: Option<String>,
    project: Option<String>,
}

impl Audit {
    /// Touches no file until the first record.
    pub fn new(paths: &Paths) -> Self {
        let id = hex::encode(&uuid::Uuid::new_v4().as_bytes()[10..]);
        let (denials, first_denials, written) = Default::default();
        let run = Writer { id, chain: Chain::new(paths.state().join("audit")), denials, first_denials, written };
        Self { run: Arc::new(run), subject: Arc::default() }
    }

    /// Names the project in later records.
    pub fn set_project(&self, project: &Path) {
        self.subject.lock().project = Some(project.to_string_lossy().into_owned());
    }

    /// Names the session in later records.
    pub fn set_session(&self, id: &str) {
        self.subject.lock().session = Some(id.to_owned());
    }

    /// A handle for a child session: the same run, with a session of its own.
    pub fn for_child(&self) -> Self {
        Self { run: self.run.clone(), subject: Arc::new(Mutex::new(self.subject.lock().clone())) }
    }

    /// Appends a record. Call it before the action, and do not act when it fails.
    pub fn record(&self, event: Event) -> Result<(), AuditError> {
        self.record_numbered(event).map(drop)
    }

    /// In as many records as it takes. `files` count from `workspace`.
    pub fn record_changes(&self, workspace: &Path, files: &[PathBuf], stage: Option<&str>) -> Result<(), AuditError> {
        files.chunks(1000).try_for_each(|files| {
            self.record(Event::FilesChanged {
                workspace: workspace.to_string_lossy().into_owned(),
                files: files.iter().map(|file| file.to_string_lossy().into_owned()).collect(),
                stage: stage.map(str::to_owned),
            })
        })
    }

    /// [`Self::record`], which gives the record's number.
    pub fn record_numbered(&self, event: Event) -> Result<u64, AuditError> {
        if event.is_denial() && self.run.denials.fetch_add(1, Ordering::Relaxed) < DENIALS_KEPT as u64 {
            let denial = Denial { event: event.kind(), zone: event.zone(), detail: event.summary() };
            self.run.first_denials.lock().push(denial);
        }
        let Subject { session, project } = self.subject.lock().clone();
        let run = self.run.id.clone();
        let (chain, named) = (&self.run.chain, event.zone().filter(|zone| !zone.is_main()));
        chain
            .append(|seq, prev| Record {
                version: VERSION,
                seq,
                prev,
                time: Timestamp::now(),
                run,
                session,
                project,
                event,
                zone_name: named.map(|zone| zone.table().to_owned()),
                package: named.map(|zone| zone.holds.to_owned()),
            })
            .inspect(|_| self.run.written.notify_one())
            .map_err(|cause| self.unwritable(cause))
    }

    fn unwritable(&self, cause: io::Error) -> AuditError {
        AuditError::Write { folder: self.run.chain.folder().to_owned(), cause }
    }

    /// Waits until this run has written a record since the last such wait. For one waiter.
    pub async fn written(&self) {
        self.run.written.notified().await;
    }

    /// The session that records are written for.
    pub fn session(&self) -> Option<String> {
        self.subject.lock().session.clone()
    }

    pub fn first_denials(&self) -> Vec<Denial> {
        self.run.first_denials.lock().clone()
    }

    /// How many denials this run has met.
    pub fn denials(&self) -> u64 {
        self.run.denials.load(Ordering::Relaxed)
    }

    /// The `run` field of this handle's records.
    pub fn run_id(&self) -> &str {
        &self.run.id
    }
}

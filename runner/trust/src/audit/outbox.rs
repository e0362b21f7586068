//! What a collector has yet to get. The log itself is the queue, and a small file says how far it has been sent.

use std::fs::File;
use std::path::PathBuf;

use picket_policy::Collector;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Audit, AuditError, Entry, Event, Filter, Records};
use crate::stored::{self, StoredError};

pub struct Outbox {
    audit: Audit,
    path: PathBuf,
    collector: String,
}

/// The last record that the collector took.
#[derive(Serialize, Deserialize)]
struct Shipped {
    collector: String,
    seq: u64,
    hash: String,
}

impl Audit {
    pub fn outbox(&self, collector: &Collector) -> Outbox {
        let path = self.run.chain.folder().join("shipped.json");
        Outbox { audit: self.clone(), path, collector: collector.to_string() }
    }
}

impl Outbox {
    /// Makes the caller the one sender until the result is dropped. Unless it `waits`, `None` when there is another.
    pub fn claim(&self, waits: bool) -> Result<Option<File>, AuditError> {
        let claim = if waits { stored::lock(&self.path).map(Some) } else { stored::try_lock(&self.path) };
        Ok(claim.map_err(StoredError::from)?)
    }

    pub fn waiting(&self) -> Result<Records, AuditError> {
        self.audit.records_after(&Filter::default(), self.last()?.map(|last| last.hash).as_deref())
    }

    /// Notes that the collector has everything up to `entry`.
    pub fn acknowledge(&self, entry: &Entry) -> Result<(), AuditError> {
        let shipped = Shipped { collector: self.collector.clone(), seq: entry.record.seq, hash: entry.hash() };
        Ok(stored::save(&self.path, &shipped).map_err(StoredError::from)?)
    }

    /// The number of the last record that the collector took.
    pub(super) fn shipped(&self) -> Result<u64, AuditError> {
        Ok(self.last()?.map_or(0, |last| last.seq))
    }

    fn last(&self) -> Result<Option<Shipped>, AuditError> {
        Ok(stored::load::<Shipped>(&self.path)?.filter(|last| last.collector == self.collector))
    }
}

impl Entry {
    /// The record as JSON, less a tool's input and all that may quote it.
    pub fn without_inputs(&self) -> serde_json::Result<String> {
        let quoting: &[&str] = match self.record.event {
            Event::ToolCall { .. } => &["input", "prefix"],
            Event::ToolResult { .. } => &["path", "error"],
            _ => return Ok(String::from_utf8_lossy(&self.line).into_owned()),
        };
        let mut record: serde_json::Map<String, Value> = crate::json::from_line(&self.line)?;
        record.retain(|field, _| !quoting.contains(&field.as_str()));
        // A gate words its own reason.
        if let Some(Value::String(rule)) = record.get_mut("verdict").and_then(|verdict| verdict.get_mut("rule"))
            && let Some((gate, _)) = rule.split_once(" handler: ")
        {
            *rule = format!("{gate} handler");
        }
        serde_json::to_string(&record)
    }
}

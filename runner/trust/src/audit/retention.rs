//! `audit.keep`: the log is cut into segments, and a segment goes when its newest record is old enough.

use std::fs;
use std::io;

use jiff::Timestamp;
use picket_policy::AuditPolicy;
use serde::Deserialize;

use super::chain::{ACTIVE, hash_of};
use super::segments::{self, Lines, Segment};
use super::{Audit, AuditError, Event};
use crate::stored;

/// A segment spans this part of `keep`, so a reader has about as many files open.
const SEGMENTS: u32 = 10;

#[derive(Deserialize)]
struct Dated {
    seq: u64,
    time: Timestamp,
}

impl Audit {
    /// Drops what is older than `audit.keep`, but nothing that a collector has yet to get.
    pub fn trim(&self, policy: &AuditPolicy) -> Result<(), AuditError> {
        let Some(keep) = policy.keep.as_ref().map(|keep| keep.value.duration()) else { return Ok(()) };
        let (chain, folder) = (&self.run.chain, self.run.chain.folder());
        let is_older = |record: &Dated, age| Timestamp::now().checked_sub(age).is_ok_and(|limit| record.time < limit);
        let _alone = stored::lock(&folder.join("trim")).map_err(stored::StoredError::from)?;
        let shipped = policy.otlp.as_ref().map(|otlp| self.outbox(&otlp.value).shipped()).transpose()?;
        let drop_old = || {
            for name in segments::sealed(folder).map_err(|cause| self.unreadable(cause))? {
                let last =
                    Segment::open(folder, &name).and_then(last_record).map_err(|cause| self.unreadable(cause))?;
                let Some((last, hash)) = last.filter(|(last, _)| is_older(last, keep)) else { break };
                if shipped.is_some_and(|shipped| shipped < last.seq) {
                    return Ok(false);
                }
                self.record(Event::LogTrimmed { through: last.seq, hash })?;
                chain.exclusively(|| fs::remove_file(folder.join(name))).map_err(|cause| self.unwritable(cause))?;
            }
            Ok::<_, AuditError>(true)
        };
        // While a collector holds old segments back, more of them would only use up file handles.
        if !drop_old()? {
            return Ok(());
        }
        let first = Segment::open(folder, ACTIVE).and_then(first_record).map_err(|cause| self.unreadable(cause))?;
        if first.is_some_and(|first| is_older(&first, keep / SEGMENTS)) {
            chain.seal().map_err(|cause| self.unwritable(cause))?;
            drop_old()?;
        }
        Ok(())
    }
}

fn first_record(segment: Option<Segment>) -> io::Result<Option<Dated>> {
    let mut lines = segment.map(Lines::only).unwrap_or_default();
    while let Some(line) = lines.next_line()? {
        if let Ok(record) = serde_json::from_slice(&line) {
            return Ok(Some(record));
        }
    }
    Ok(None)
}

fn last_record(segment: Option<Segment>) -> io::Result<Option<(Dated, String)>> {
    let Some(segment) = segment else { return Ok(None) };
    segment.find_back(|_, line| Some((serde_json::from_slice(line).ok()?, hash_of(line))))
}

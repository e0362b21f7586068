//! Reading the log back, as a stream of the records that a filter keeps.

use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use picket_policy::ZoneName;

use super::chain::hash_of;
use super::segments::Lines;
use super::{Audit, AuditError, Record};
use crate::files::normalize;

/// Which records to keep. The default keeps all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub denied: bool,
    /// The start of a session's id.
    pub session: Option<String>,
    /// The start of a run's id.
    pub run: Option<String>,
    /// The start of an event's name.
    pub event: Option<String>,
    /// A tier, or a zone's name.
    pub zone: Option<ZoneName>,
    /// A folder that holds the project.
    pub project: Option<PathBuf>,
    /// A file that the record names, or a folder that holds one.
    pub file: Option<PathBuf>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Filter {
    fn keeps(&self, record: &Record) -> bool {
        let starts = |wanted: &Option<String>, actual: Option<&str>| {
            wanted.as_deref().is_none_or(|wanted| actual.is_some_and(|actual| actual.starts_with(wanted)))
        };
        let project = record.project.as_deref().map(Path::new);
        let names = |wanted: &Path| {
            let whole = |file: &PathBuf| normalize(&project.unwrap_or(Path::new("/")).join(file));
            record.event.files().iter().any(|file| whole(file).starts_with(wanted))
        };
        let is_its_zone = |zone: &ZoneName| {
            [record.event.zone().map(|own| own.name), record.zone_name.as_deref()].contains(&Some(zone.as_str()))
        };
        (!self.denied || record.event.is_denial())
            && starts(&self.session, record.session.as_deref())
            && starts(&self.run, Some(&record.run))
            && starts(&self.event, Some(record.event.kind()))
            && self.zone.as_ref().is_none_or(is_its_zone)
            && self.project.as_deref().is_none_or(|folder| project.is_some_and(|path| path.starts_with(folder)))
            && self.file.as_deref().is_none_or(names)
            && self.since.is_none_or(|since| record.time >= since)
            && self.until.is_none_or(|until| record.time <= until)
    }
}

/// A record, and the line that holds it.
pub struct Entry {
    pub record: Record,
    /// Without its line end.
    pub line: Vec<u8>,
}

impl Entry {
    /// The chain's head when this was the last record.
    pub fn hash(&self) -> String {
        hash_of(&self.line)
    }
}

/// The records that were in the log when reading began, oldest first.
pub struct Records {
    audit: Audit,
    filter: Filter,
    lines: Lines,
    /// The hash of the last line that was passed, unless `last_line` is later.
    passed: Option<String>,
    last_line: Option<Vec<u8>>,
    /// How many lines were not records.
    pub unreadable: u64,
    /// Whether a limit has left older records out.
    pub has_older: bool,
}

impl Records {
    /// Goes on to what has been written since.
    pub fn catch_up(&mut self) -> Result<(), AuditError> {
        let passed = self.last_line.take().map(|line| hash_of(&line)).or(self.passed.take());
        *self = self.audit.records_after(&self.filter, passed.as_deref())?;
        Ok(())
    }

    fn read(&mut self) -> io::Result<Option<Entry>> {
        while let Some(mut line) = self.lines.next_line()? {
            line.pop();
            self.last_line.get_or_insert_default().clone_from(&line);
            match crate::json::from_line(&line) {
                Ok(record) if self.filter.keeps(&record) => return Ok(Some(Entry { record, line })),
                Ok(_) => {}
                Err(_) => self.unreadable += 1,
            }
        }
        Ok(None)
    }
}

impl Iterator for Records {
    type Item = Result<Entry, AuditError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().map_err(|cause| self.audit.unreadable(cause)).transpose()
    }
}

impl Audit {
    pub fn log_path(&self) -> PathBuf {
        self.run.chain.log_path()
    }

    pub fn records(&self, filter: &Filter) -> Result<Records, AuditError> {
        let lines = Lines::of(&self.run.chain).map_err(|cause| self.unreadable(cause))?;
        let (audit, filter) = (self.clone(), filter.clone());
        Ok(Records { audit, filter, lines, passed: None, last_line: None, unreadable: 0, has_older: false })
    }

    /// The newest `limit` records that `filter` keeps. The log is read from its end, and no further than needed.
    pub fn newest(&self, filter: &Filter, limit: usize) -> Result<Records, AuditError> {
        let (mut records, mut kept, mut passed) = (self.records(filter)?, 0, None);
        let one_too_many = |line: &[u8]| {
            kept += usize::from(crate::json::from_line(line).is_ok_and(|record| filter.keeps(&record)));
            passed = (kept > limit).then(|| hash_of(line));
            passed.is_some()
        };
        records.has_older = records.lines.seek_back(one_too_many).map_err(|cause| self.unreadable(cause))?;
        Ok(Records { passed, ..records })
    }

    /// The records after the one with this hash. All of them, when the log has no such record.
    pub fn records_after(&self, filter: &Filter, hash: Option<&str>) -> Result<Records, AuditError> {
        let mut records = self.records(filter)?;
        if let Some(hash) = hash {
            let is_it = |line: &[u8]| hash_of(line) == hash;
            records.lines.seek_back(is_it).map_err(|cause| self.unreadable(cause))?;
        }
        Ok(Records { passed: hash.map(str::to_owned), ..records })
    }

    /// Hands `is_enough` each record, newest first, until it says so.
    pub(super) fn look_back(&self, mut is_enough: impl FnMut(Record) -> bool) -> Result<(), AuditError> {
        let found = Lines::of(&self.run.chain)
            .and_then(|mut lines| lines.seek_back(|line| crate::json::from_line(line).is_ok_and(&mut is_enough)));
        found.map(drop).map_err(|cause| self.unreadable(cause))
    }

    pub(super) fn unreadable(&self, cause: io::Error) -> AuditError {
        AuditError::Read { folder: self.run.chain.folder().to_owned(), cause }
    }
}

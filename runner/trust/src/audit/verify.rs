//! Checking the chain, across the log's segments.

use std::{fmt, io};

use serde::Serialize;

use super::chain::{ACTIVE, Head, Tie};
use super::segments::Lines;
use super::{Audit, AuditError, Event, Record};

/// More than anybody reads. A log that is damaged throughout would otherwise fill the memory.
const MOST_FINDINGS: usize = 1000;

/// A line in one of the log's files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Spot {
    pub line: u64,
    pub file: String,
}

impl fmt::Display for Spot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}", self.line)?;
        if self.file == ACTIVE { Ok(()) } else { write!(f, " of {}", self.file) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "problem", rename_all = "snake_case")]
pub enum Finding {
    #[error("{0} is not a record")]
    Unreadable(Spot),
    #[error("{0} was edited: what follows it names another hash")]
    Edited(Spot),
    #[error("{spot} holds record {found} where {expected} belongs: records were removed, added or moved")]
    OutOfOrder {
        #[serde(flatten)]
        spot: Spot,
        expected: u64,
        found: u64,
    },
    #[error("the end is cut off: the log stops at record {found} of {expected}")]
    CutOff { expected: u64, found: u64 },
    #[error("head.json is missing or damaged, so a cut-off end cannot be ruled out")]
    NoHead,
    #[error(
        "no record has the hash {hash}: the log was rewritten or replaced since that head was kept, or audit.keep has \
         dropped that record"
    )]
    KeptHeadMissing { hash: String },
}

#[derive(Clone, Debug, Serialize)]
pub struct Verification {
    pub records: u64,
    /// How many earlier records `audit.keep` has dropped.
    pub dropped: u64,
    /// The hash of the last record. Kept elsewhere, it vouches for everything up to it.
    pub head: String,
    pub findings: Vec<Finding>,
}

impl Audit {
    /// Checks the whole chain, and that it passes through `kept`, a head that an earlier check printed.
    pub fn verify(&self, kept: Option<&str>) -> Result<Verification, AuditError> {
        Lines::of(&self.run.chain).and_then(|lines| verify(lines, kept)).map_err(|cause| self.unreadable(cause))
    }
}

fn verify(mut lines: Lines, kept: Option<&str>) -> io::Result<Verification> {
    let (mut findings, mut reached) = (Vec::new(), Head::start());
    let mut kept = kept.filter(|kept| *kept != reached.hash);
    let (mut records, mut dropped, mut before) = (0, 0, None);
    // A log that starts late is whole only if one of its records says that just those before it were dropped.
    let mut gap = None;
    while let Some(bytes) = lines.next_line()? {
        records += 1;
        let spot = Spot { line: lines.number, file: lines.file().to_owned() };
        let (expected, tie) = (reached.seq.wrapping_add(1), serde_json::from_slice::<Tie>(&bytes).ok());
        match &tie {
            None => findings.push(Finding::Unreadable(spot.clone())),
            Some(tie) if tie.seq != expected => {
                findings.push(Finding::OutOfOrder { spot: spot.clone(), expected, found: tie.seq });
                if records == 1 {
                    gap = Some(Event::LogTrimmed { through: tie.seq.wrapping_sub(1), hash: tie.prev.clone() });
                    kept = kept.filter(|kept| *kept != tie.prev);
                }
            }
            Some(tie) if reached.is_followed_by(tie) => {}
            Some(_) => findings.push(Finding::Edited(before.take().unwrap_or_else(|| spot.clone()))),
        }
        if let Some(Event::LogTrimmed { through, .. }) = gap.take_if(|gap| holds(&bytes, gap)) {
            findings.remove(0);
            dropped = through;
        }
        reached.advance(tie.map_or(expected, |tie| tie.seq), &bytes);
        if lines.head.as_ref().is_some_and(|head| head.seq == reached.seq && head.hash != reached.hash) {
            findings.push(Finding::Edited(spot.clone()));
        }
        kept = kept.filter(|kept| *kept != reached.hash);
        findings.truncate(MOST_FINDINGS);
        before = Some(spot);
    }
    match lines.head {
        Some(head) if head.seq > reached.seq => {
            findings.push(Finding::CutOff { expected: head.seq, found: reached.seq });
        }
        None if records > 0 => findings.push(Finding::NoHead),
        _ => {}
    }
    findings.extend(kept.map(|hash| Finding::KeptHeadMissing { hash: hash.to_owned() }));
    findings.dedup();
    Ok(Verification { records, dropped, head: reached.hash, findings })
}

fn holds(line: &[u8], event: &Event) -> bool {
    memchr::memmem::find(line, event.kind().as_bytes()).is_some()
        && serde_json::from_slice::<Record>(line).is_ok_and(|record| record.event == *event)
}

//! One session, from the log: who ran it, what ran, what changed and what left the machine.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jiff::Timestamp;
use picket_policy::ZoneId;
use serde::Serialize;

use super::{Audit, AuditError, CallEnd, Event, Filter, Record};

#[derive(Debug, thiserror::Error)]
pub enum StoryError {
    #[error("the log has no such session. `pi audit --event run_started` lists them")]
    NoSession,
    #[error("the ids of several sessions start like that: {}. Give more of one", .0.join(", "))]
    Several(Vec<String>),
    #[error(transparent)]
    Audit(#[from] AuditError),
}

#[derive(Debug, Default, Serialize)]
pub struct Story {
    pub session: String,
    pub project: Option<String>,
    /// Each start and end of `pi`, and each profile, trust decision and prompt.
    pub course: Vec<Told>,
    pub ran: Vec<Ran>,
    pub changed: BTreeSet<PathBuf>,
    /// Models, files sent with `@`, and uses of secrets.
    pub sent: Vec<Told>,
    /// By `host:port`.
    pub hosts: BTreeMap<String, Traffic>,
    pub refused: Vec<Told>,
}

#[derive(Debug, Serialize)]
pub struct Told {
    pub time: Timestamp,
    pub event: &'static str,
    pub detail: String,
}

#[derive(Debug, Serialize)]
pub struct Ran {
    pub seq: u64,
    pub time: Timestamp,
    pub zone: ZoneId,
    pub call: String,
    /// `None` when the log does not say how it ended.
    pub end: Option<CallEnd>,
}

#[derive(Debug, Default, Serialize)]
pub struct Traffic {
    pub connections: u64,
    pub sent: u64,
    pub received: u64,
    /// The methods and paths that Picket saw.
    pub requests: BTreeSet<String>,
}

impl Audit {
    /// The story of the session whose id starts with `wanted`, or of the last one that had a prompt.
    pub fn story(&self, wanted: Option<&str>) -> Result<Story, StoryError> {
        let session = match wanted {
            Some(wanted) => self.session_starting(wanted)?,
            None => self.last_prompted()?.ok_or(StoryError::NoSession)?,
        };
        let mut sessions = BTreeSet::from([session.clone()]);
        let mut story = Story { session, ..Story::default() };
        // A run that moves on to another session has started only once.
        let mut starts = BTreeMap::new();
        for entry in self.records(&Filter::default())? {
            let record = entry?.record;
            if record.session.as_ref().is_some_and(|session| sessions.contains(session)) {
                if let Event::ChildSession { child, .. } = &record.event {
                    sessions.insert(child.clone());
                }
                story.course.extend(starts.remove(&record.run));
                story.add(record);
            } else if let Event::RunStarted { .. } = record.event {
                starts.insert(record.run.clone(), Told::of(&record));
            } else if let Event::RunEnded { .. } = record.event {
                starts.remove(&record.run);
            }
        }
        Ok(story)
    }

    /// A child's prompt counts as its parent's.
    fn last_prompted(&self) -> Result<Option<String>, AuditError> {
        let mut last: Option<(String, Option<String>)> = None;
        self.look_back(|record| match (&mut last, record.event) {
            (None, Event::Prompt { .. }) => last.replace((record.run, record.session)).is_some(),
            (Some((_, session)), Event::ChildSession { child, .. }) if session.as_ref() == Some(&child) => {
                *session = record.session;
                true
            }
            (Some((run, _)), Event::RunStarted { .. }) => *run == record.run,
            _ => false,
        })?;
        Ok(last.and_then(|(_, session)| session))
    }

    fn session_starting(&self, start: &str) -> Result<String, StoryError> {
        let mut found = BTreeSet::new();
        for entry in self.records(&Filter { session: Some(start.to_owned()), ..Filter::default() })? {
            found.extend(entry?.record.session);
        }
        match found.take(start) {
            Some(exact) => Ok(exact),
            None if found.len() > 1 => Err(StoryError::Several(found.into_iter().take(5).collect())),
            None => found.pop_first().ok_or(StoryError::NoSession),
        }
    }
}

impl Told {
    fn of(record: &Record) -> Self {
        Self { time: record.time, event: record.event.kind(), detail: record.event.summary() }
    }
}

impl Story {
    fn add(&mut self, record: Record) {
        let (told, Record { seq, time, project, event, .. }) = (Told::of(&record), record);
        self.project = self.project.take().or(project);
        match event {
            _ if event.is_denial() => self.refused.push(told),
            Event::ToolCall { zone, .. } => self.ran.push(Ran { seq, time, zone, call: told.detail, end: None }),
            Event::ToolResult { call, end, .. } => {
                if let Some(ran) = self.ran.iter_mut().rfind(|ran| ran.seq == call) {
                    ran.end = Some(end);
                }
            }
            Event::FilesChanged { .. } => self.changed.extend(event.files()),
            Event::Connection { host, port, request, .. } => {
                let traffic = self.hosts.entry(format!("{host}:{port}")).or_default();
                traffic.connections += u64::from(request.is_none());
                traffic.requests.extend(request);
            }
            Event::Transfer { host, port, sent, received, .. } => {
                let traffic = self.hosts.entry(format!("{host}:{port}")).or_default();
                traffic.sent = traffic.sent.saturating_add(sent);
                traffic.received = traffic.received.saturating_add(received);
            }
            Event::ModelUsed { .. } | Event::FileSent { .. } | Event::SecretUsed { .. } => self.sent.push(told),
            Event::RunStarted { .. }
            | Event::RunEnded { .. }
            | Event::Profile { .. }
            | Event::Trust { .. }
            | Event::Prompt { .. }
            | Event::ChildSession { .. } => self.course.push(told),
            _ => {}
        }
    }
}

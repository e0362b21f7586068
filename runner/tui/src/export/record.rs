//! What the audit log adds to a session: what was refused during each call, and what each prompt changed.

use std::collections::HashMap;

use picket_agent::session::Session;
use picket_models::Message;
use picket_trust::audit::{Audit, AuditError, Event, Filter};

#[derive(Default)]
pub(super) struct Facts {
    pub refused: Vec<String>,
    pub changed: Vec<String>,
}

#[derive(Default)]
struct Call {
    id: String,
    start_ms: i64,
    facts: Facts,
}

/// The calls in the log's order. The first stands for whatever belongs to none.
pub(super) struct Record(Vec<Call>);

impl Record {
    pub fn of(session: &str, audit: &Audit) -> Result<Self, AuditError> {
        let mut calls = vec![Call::default()];
        // The number of each call's record, and its index, while it is under way.
        let mut open = Vec::<(u64, usize)>::new();
        for entry in audit.records(&Filter { session: Some(session.to_owned()), ..Filter::default() })? {
            let record = entry?.record;
            let mut during = open.last().map_or(0, |(_, index)| *index);
            match &record.event {
                _ if record.session.as_deref() != Some(session) => continue,
                Event::ToolCall { id, verdict, .. } => {
                    during = calls.len();
                    calls.push(Call { id: id.clone(), start_ms: record.time.as_millisecond(), ..Call::default() });
                    open.extend(verdict.allowed.then_some((record.seq, during)));
                }
                Event::ToolResult { call, .. } => open.retain(|(number, _)| number != call),
                Event::RunStarted { .. } => open.clear(),
                Event::FilesChanged { files, .. } => {
                    calls.last_mut().into_iter().for_each(|last| last.facts.changed.extend_from_slice(files));
                }
                _ => {}
            }
            if record.event.is_denial() {
                let (refused, text) = (&mut calls[during].facts.refused, record.event.summary());
                refused.extend((refused.last() != Some(&text)).then_some(text));
            }
        }
        Ok(Self(calls))
    }

    /// The facts by the id of the entry that has their call's result. Those of a `!` line, an extension or a call that
    /// a tool made have the empty id. Some providers use a call's id again, so its time counts too.
    pub fn by_entry(self, session: &Session) -> HashMap<&str, Facts> {
        let mut results = HashMap::<&str, Vec<(i64, &str)>>::new();
        for entry in session.entries() {
            if let Some(Message::ToolResult(result)) = entry.message().map(|message| &**message) {
                results.entry(&result.tool_call_id).or_default().push((result.timestamp, entry.id()));
            }
        }
        let mut placed = HashMap::<&str, Facts>::new();
        for Call { id, start_ms, facts } in self.0 {
            let results = results.get(&*id).map_or(&[][..], Vec::as_slice);
            let own = results.get(results.partition_point(|(time, _)| *time < start_ms));
            let all = placed.entry(own.map_or("", |(_, entry)| entry)).or_default();
            all.refused.extend(facts.refused);
            all.changed.extend(facts.changed);
        }
        placed
    }
}

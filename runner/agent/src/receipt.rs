//! The log's record of how a call ended.

use std::time::Instant;

use picket_models::{Content, text_of};
use picket_policy::ZoneId;
use picket_trust::audit::{Audit, CallEnd, Event};
use serde_json::Value;

const ERROR_CHARS: usize = 300;

/// Belongs to a call that the log has. It writes the end when it is dropped, so no way out of a call skips that.
#[derive(Debug)]
pub struct Receipt(Option<Open>);

#[derive(Debug)]
struct Open {
    audit: Audit,
    zone: ZoneId,
    tool: String,
    call: u64,
    path: Option<String>,
    started: Instant,
}

impl Receipt {
    /// For a call that passes on one which has a receipt already.
    pub(crate) const NONE: Self = Self(None);

    pub(crate) fn new(audit: &Audit, zone: ZoneId, tool: String, call: u64, path: Option<String>) -> Self {
        Self(Some(Open { audit: audit.clone(), zone, tool, call, path, started: Instant::now() }))
    }

    /// The call starts now.
    pub(crate) fn start(&mut self) -> Self {
        Self(self.0.take().map(|open| Open { started: Instant::now(), ..open }))
    }

    /// For a command. One with no exit code was stopped.
    pub fn exited(mut self, code: Option<i64>) {
        self.write(code != Some(0), code, code.is_none().then_some("it was stopped"));
    }

    pub(crate) fn failed(mut self, error: &dyn std::error::Error) {
        self.write(true, None, error.to_string().lines().next());
    }

    /// The parts of the tool's own result, before any handler has seen it.
    pub(crate) fn returned(mut self, is_error: bool, content: &[Content], structured: Option<&Value>) {
        let is_bash = self.0.as_ref().is_some_and(|open| open.tool == "bash");
        let code = structured.filter(|_| is_bash).and_then(|it| it["exit_code"].as_i64());
        let text = if is_error && code.is_none() { text_of(content) } else { Default::default() };
        // Bash's own word follows the command's output.
        let mut lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with("[Sandbox: "));
        self.write(is_error, code, if is_bash { lines.next_back() } else { lines.next() });
    }

    fn write(&mut self, failed: bool, exit_code: Option<i64>, error: Option<&str>) {
        let Some(Open { audit, zone, tool, call, path, started }) = self.0.take() else { return };
        let error = error.map(|error| error.chars().take(ERROR_CHARS).collect());
        let duration_ms = u64::try_from(started.elapsed().as_millis()).unwrap_or(u64::MAX);
        let end = CallEnd { failed, exit_code, error, duration_ms };
        // The call is over. If the log is full, the next call is the one that is refused.
        audit.record(Event::ToolResult { zone, tool, call, path, end }).ok();
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.write(true, None, Some("it did not run to its end"));
    }
}

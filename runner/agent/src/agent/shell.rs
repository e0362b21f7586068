//! The user's `!` and `!!` lines. They run in the tools zone, unless an extension takes them.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use picket_models::{BashExecutionMessage, Extra, Message, now_ms};
use picket_policy::ZoneId;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::queue::Aside;
use super::{Agent, AgentError, Parts, Result};
use crate::admission::{Asker, Attempt, BASH, Blocked, Gates};
use crate::events::Event;
use crate::extensions::{UserBash, events};
use crate::tools::BashResult;
use crate::tools::truncate::{self, MAX_BYTES, Truncation};

#[derive(Clone, Debug, Default)]
pub struct ShellLine {
    pub command: String,
    /// `!!`: the model does not see it.
    pub exclude_from_context: bool,
    /// Repeated in the events that carry the output.
    pub id: Option<Value>,
}

/// The `user_bash` handlers, and what they made of the line.
struct Handlers<'a> {
    parts: &'a Parts,
    line: &'a ShellLine,
    cancel: &'a CancellationToken,
    taker: Mutex<UserBash>,
}

#[async_trait]
impl Gates for Handlers<'_> {
    async fn judge(&self, _: &mut Value, _: Option<ZoneId>) -> Result<(), Blocked> {
        let ShellLine { command, exclude_from_context, .. } = self.line;
        let line = events::ShellLine {
            command,
            exclude_from_context: *exclude_from_context,
            cwd: self.parts.cwd.to_string_lossy(),
        };
        let taker = self.parts.extensions.user_bash(line, self.cancel).await?;
        *self.taker.lock() = taker;
        Ok(())
    }
}

impl Agent {
    pub async fn bash(&self, line: ShellLine) -> Result<BashResult> {
        // A reload may be replacing the tools zone.
        self.activity().wait_until(|now| !now.replacing).await;
        let _running = self.activity().mark(|now| now.shells += 1, |now| now.shells -= 1);
        let (cancel, parts) = (self.activity().shell_token(), self.parts());
        self.ready_zones().await?;
        let handlers = Handlers { parts: &parts, line: &line, cancel: &cancel, taker: Mutex::new(UserBash::Unhandled) };
        let attempt = Attempt { zone: ZoneId::TOOLS, tool: BASH, id: "", input: json!({ "command": line.command }) };
        let mut permit =
            self.admit_call(Asker::Line, attempt, &handlers, &cancel).await.map_err(AgentError::Refused)?;
        let (taker, receipt) = (handlers.taker.into_inner(), permit.receipt());

        let ShellLine { command, exclude_from_context, id } = line;
        let agent = self.clone();
        let on_chunk =
            move |delta: &str| agent.emit(Event::BashExecutionUpdate { id: id.clone(), delta: delta.to_owned() });
        let result = match taker {
            UserBash::Done(result) => result,
            UserBash::Unhandled => parts.toolbox.run_shell(permit, &cancel, on_chunk).await?,
            UserBash::Operations(operations) => {
                let _wrapping = parts.admission.wrapping(operations.zone(), &permit);
                let output = Arc::new(Mutex::new(String::new()));
                let kept = Arc::clone(&output);
                let on_chunk = move |chunk: &str| {
                    keep_end(&mut kept.lock(), chunk);
                    on_chunk(chunk);
                };
                let exit = parts.extensions.run_operations(operations, &command, &parts.cwd, on_chunk, &cancel).await;
                let cancelled = cancel.is_cancelled();
                let exit_code = if cancelled { None } else { exit? };
                let Truncation { content: output, truncated, .. } = truncate::tail(&output.lock());
                BashResult { output, exit_code, cancelled, truncated, full_output_path: None }
            }
        };

        let BashResult { output, exit_code, cancelled, truncated, full_output_path } = result.clone();
        receipt.exited(exit_code.map(i64::from));
        let message = Arc::new(Message::from(BashExecutionMessage {
            command,
            output,
            exit_code,
            cancelled,
            truncated,
            full_output_path,
            timestamp: now_ms(),
            exclude_from_context: exclude_from_context.then_some(true),
            extra: Extra::new(),
        }));
        self.queues().put_aside(Aside::AfterRun, Arc::clone(&message));
        if !self.activity().is_streaming() {
            self.transcript().add_postponed()?;
        }
        self.emit(Event::BashExecutionEnd { message });
        Ok(result)
    }
}

/// Appends a chunk, and forgets what is too far from the end to be shown.
fn keep_end(output: &mut String, chunk: &str) {
    output.push_str(chunk);
    if output.len() > 4 * MAX_BYTES {
        output.drain(..output.floor_char_boundary(output.len() - 2 * MAX_BYTES));
    }
}

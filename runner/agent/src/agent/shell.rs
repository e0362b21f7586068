//! The user's `!` and `!!` lines. They run in the tools zone, unless an extension takes them.

use std::sync::Arc;

use parking_lot::Mutex;
use picket_models::{BashExecutionMessage, Extra, Message, now_ms};
use picket_policy::Zone;
use picket_trust::audit::Verdict;
use serde_json::{Value, json};

use super::{Agent, AgentError, Result};
use crate::events::Event;
use crate::extensions::UserBash;
use crate::tools::BashResult;
use crate::tools::truncate::{self, MAX_BYTES, Truncation};

/// The name under which the audit log has these lines.
const LOGGED_AS: &str = "!";

#[derive(Clone, Debug, Default)]
pub struct ShellLine {
    pub command: String,
    /// `!!`: the model does not see it.
    pub exclude_from_context: bool,
    /// Repeated in the events that carry the output.
    pub id: Option<Value>,
}

impl Agent {
    pub async fn bash(&self, line: ShellLine) -> Result<BashResult> {
        let ShellLine { command, exclude_from_context, id } = line;
        // A reload may be replacing the tools zone.
        self.wait_until(|now| !now.replacing).await;
        let _running = self.mark(|now| now.shells += 1, |now| now.shells -= 1);
        let cancel = self.0.activity.borrow().shell_cancel.child_token();
        let parts = self.parts();
        let record = |verdict| {
            let input = json!({"command": command});
            self.record_call(Zone::Tools, LOGGED_AS, "", &input, verdict).map_err(AgentError::Refused)
        };
        let agent = self.clone();
        let on_chunk =
            move |delta: &str| agent.emit(Event::BashExecutionUpdate { id: id.clone(), delta: delta.to_owned() });

        let taker = match parts.extensions.user_bash(&command, exclude_from_context, &parts.cwd, &cancel).await {
            Ok(taker) => taker,
            Err(error) => {
                record(Verdict::denied(format!("a user_bash handler: {error}")))?;
                return Err(AgentError::Refused(error.to_string()));
            }
        };
        let is_taken = !matches!(taker, UserBash::Unhandled);
        record(Verdict::allowed(if is_taken { "a user_bash handler took it" } else { "the user's own command" }))?;
        let result = match taker {
            UserBash::Done(result) => result,
            UserBash::Unhandled => parts.toolbox.run_shell(&command, &cancel, on_chunk).await?,
            UserBash::Operations(operations) => {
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
        self.0.queues.lock().after_run.push(Arc::clone(&message));
        if !self.is_streaming() {
            self.add_postponed()?;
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

//! Calls that one tool makes to another. They go through the same checks as the model's, and are listed in the
//! outermost call's result.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use picket_models::{ToolResultMessage, Usage, text_of};
use serde::Serialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Agent;
use super::call::{Call, ToolOutcome, failure};
use crate::events::CallRef;
use crate::tools::OnUpdate;

const DEPTH_LIMIT: u32 = 16;

// What the list in a result keeps, as in Pi.
const LISTED_CALLS: usize = 256;
const LISTED_BYTES_EACH: usize = 8 << 10;
const LISTED_BYTES_IN_ALL: usize = 32 << 10;
const LISTED_ERROR_CHARS: usize = 500;

/// An extension's `ctx.executeTool`.
pub struct NestedCall {
    /// A call that is running now.
    pub parent_id: String,
    pub name: String,
    pub arguments: Value,
    pub cancel: CancellationToken,
    pub on_update: OnUpdate,
}

/// The calls that are running, by id.
#[derive(Default)]
pub(super) struct Nesting {
    running: Mutex<HashMap<String, Arc<Scope>>>,
    /// Held by a sequential tool and shared by the calls beneath it.
    turn: tokio::sync::Mutex<()>,
}

/// What the calls made by one call have in common.
pub(super) struct Scope {
    pub log: Arc<Mutex<Log>>,
    cancel: CancellationToken,
    depth: u32,
    has_turn: bool,
    calls: AtomicU32,
}

impl Scope {
    pub fn root(cancel: &CancellationToken) -> Self {
        Self { log: Arc::default(), cancel: cancel.clone(), depth: 0, has_turn: false, calls: AtomicU32::new(0) }
    }
}

pub(super) struct Running<'a> {
    nesting: &'a Nesting,
    id: &'a str,
}

impl Nesting {
    /// Lets the call `id` make calls while the result lives.
    pub fn open<'a>(&'a self, id: &'a str, scope: &Arc<Scope>) -> Running<'a> {
        self.running.lock().insert(id.to_owned(), Arc::clone(scope));
        Running { nesting: self, id }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.nesting.running.lock().remove(self.id);
    }
}

#[derive(Default)]
pub(super) struct Log {
    calls: Vec<Listed>,
    bytes: usize,
    incomplete: bool,
    usage: Option<Usage>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    id: String,
    name: String,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<Arc<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments_bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Log {
    fn begin(&mut self, call: &Call) {
        if self.calls.len() >= LISTED_CALLS {
            self.incomplete = true;
            return;
        }
        let bytes = call.arguments.to_string().len();
        let fits = bytes <= LISTED_BYTES_EACH && self.bytes + bytes <= LISTED_BYTES_IN_ALL;
        self.incomplete |= !fits;
        self.bytes += if fits { bytes } else { 0 };
        self.calls.push(Listed {
            id: call.name.tool_call_id.clone(),
            name: call.name.tool_name.clone(),
            status: "unfinished",
            arguments: fits.then(|| Arc::clone(&call.arguments)),
            arguments_bytes: (!fits).then_some(bytes),
            duration_ms: None,
            error: None,
        });
    }

    fn finish(&mut self, id: &str, ToolOutcome { result, duration_ms }: &ToolOutcome) {
        if let Some(usage) = &result.usage {
            *self.usage.get_or_insert_default() += usage;
        }
        if let Some(listed) = self.calls.iter_mut().find(|listed| listed.id == id) {
            listed.status = if result.is_error { "error" } else { "ok" };
            listed.duration_ms = Some(duration_ms.unwrap_or(0));
            listed.error = result.is_error.then(|| text_of(&result.content).chars().take(LISTED_ERROR_CHARS).collect());
        }
    }

    pub fn add_to(&self, message: &mut ToolResultMessage) {
        if !self.calls.is_empty() {
            let complete = !self.incomplete && self.calls.iter().all(|listed| listed.duration_ms.is_some());
            message.extra.insert("nestedCalls".into(), json!({"calls": self.calls, "complete": complete}));
        }
        if let Some(usage) = &self.usage {
            *message.usage.get_or_insert_default() += usage;
        }
    }
}

impl Agent {
    pub(crate) async fn call_tool(&self, nested: NestedCall) -> ToolOutcome {
        let NestedCall { parent_id, name, arguments, cancel, on_update } = nested;
        let Some(parent) = self.0.nesting.running.lock().get(&parent_id).cloned() else {
            return ToolOutcome::not_run(failure("A tool can call another only while it is running itself"));
        };
        if parent.depth >= DEPTH_LIMIT {
            return ToolOutcome::not_run(failure(format!("Tool calls may be nested at most {DEPTH_LIMIT} deep")));
        }
        let id = format!("{parent_id}/{}", parent.calls.fetch_add(1, Ordering::Relaxed) + 1);
        let mut call = Call {
            agent: self.clone(),
            name: CallRef { tool_call_id: id, tool_name: name, parent_tool_call_id: Some(parent_id) },
            arguments: Arc::new(if arguments.is_null() { json!({}) } else { arguments }),
            broken: None,
            cancel: parent.cancel.child_token(),
            on_update: Some(on_update),
            scope: Arc::clone(&parent),
        };
        let needs_turn = !parent.has_turn && call.is_sequential();
        let (log, depth, has_turn) = (Arc::clone(&parent.log), parent.depth + 1, parent.has_turn || needs_turn);
        call.scope = Arc::new(Scope { log, depth, has_turn, ..Scope::root(&call.cancel) });

        parent.log.lock().begin(&call);
        call.start().await;
        let work = async {
            let _turn = if needs_turn { Some(self.0.nesting.turn.lock().await) } else { None };
            match call.check().await {
                Ok(ready) => call.run(ready).await,
                Err(refusal) => ToolOutcome::not_run(refusal),
            }
        };
        let outcome = tokio::select! {
            biased;
            never = async { cancel.cancelled().await; call.cancel.cancel(); std::future::pending().await } => never,
            outcome = work => outcome,
        };
        parent.log.lock().finish(&call.name.tool_call_id, &outcome);
        call.end(outcome).await
    }
}

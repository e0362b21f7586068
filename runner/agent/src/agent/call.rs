//! One tool call: the arguments' check, its admission, and the run.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use picket_policy::ZoneId;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Agent;
use super::nested::Scope;
use super::registry::{Caller, Registered};
use crate::admission::{Asker, Attempt, Blocked, Gates, Permit, Refused};
use crate::events::{CallRef, Event};
use crate::extensions::Bench;
use crate::tools::{CallContext, ExecutionMode, OnUpdate, ToolCall, ToolResult};

/// Partial results that may wait for slow handlers. Further ones are dropped: each is only a snapshot.
const UPDATE_BACKLOG: usize = 256;

/// How a call ended. A failure is a result with `is_error` set.
#[derive(Clone, Debug)]
pub struct ToolOutcome {
    pub result: ToolResult,
    /// Absent when the tool did not run.
    pub duration_ms: Option<u64>,
}

impl ToolOutcome {
    pub(super) fn not_run(result: ToolResult) -> Self {
        Self { result, duration_ms: None }
    }
}

pub(super) fn failure(text: impl ToString) -> ToolResult {
    ToolResult { details: Some(json!({})), ..ToolResult::error(text.to_string()) }
}

pub(super) struct Call {
    pub agent: Agent,
    pub name: CallRef,
    /// As the caller gave them.
    pub arguments: Arc<Value>,
    /// Why the call cannot be run as it came.
    pub broken: Option<String>,
    pub cancel: CancellationToken,
    /// The calling tool's ear for partial results.
    pub on_update: Option<OnUpdate>,
    pub scope: Arc<Scope>,
}

pub(super) struct Ready {
    tool: Arc<Registered>,
    permit: Permit,
}

struct Judges<'a>(&'a Call, ZoneId);

#[async_trait]
impl Gates for Judges<'_> {
    async fn judge(&self, input: &mut Value, _: Option<ZoneId>) -> Result<(), Blocked> {
        let Self(call, zone) = self;
        call.agent.gates().tool_call(&call.name, input, Bench::default(), &call.cancel).await?;
        // A gate can take long, and the tool may have gone or been replaced meanwhile.
        call.tool().filter(|now| now.zone == *zone).map(drop).ok_or_else(|| call.not_active())
    }
}

impl Call {
    pub fn of_model(
        agent: &Agent,
        call: &picket_models::ToolCall,
        broken: Option<String>,
        cancel: &CancellationToken,
    ) -> Self {
        Self {
            agent: agent.clone(),
            name: CallRef { tool_call_id: call.id.clone(), tool_name: call.name.clone(), parent_tool_call_id: None },
            arguments: Arc::new(call.arguments.clone()),
            broken,
            cancel: cancel.clone(),
            on_update: None,
            scope: Arc::new(Scope::root(cancel)),
        }
    }

    pub fn is_sequential(&self) -> bool {
        self.tool().is_some_and(|found| found.tool.spec().execution_mode == ExecutionMode::Sequential)
    }

    pub async fn start(&self) {
        let event = Event::ToolExecutionStart { call: self.name.clone(), args: Arc::clone(&self.arguments) };
        self.agent.announce(event).await;
    }

    pub async fn check(&self) -> Result<Ready, ToolResult> {
        let (agent, name, id) = (&self.agent, &self.name.tool_name, &self.name.tool_call_id);
        self.require_wanted().map_err(failure)?;
        let Some(tool) = self.tool() else {
            let mut blocked = self.not_active();
            blocked.reason = agent
                .extensions()
                .direct_call_error(name, agent.loadout().active_tools())
                .await
                .unwrap_or(blocked.reason);
            let attempt = Attempt { zone: ZoneId::TOOLS, tool: name, id, input: Value::clone(&self.arguments) };
            let refused = agent.parts().admission.refuse(Asker::Model, &attempt, blocked);
            return Err(refusal(agent.heeding(refused)));
        };
        if let Some(problem) = &self.broken {
            return Err(failure(problem));
        }
        agent.ready_zones().await.map_err(failure)?;
        let prepared = tool.tool.prepare_arguments(Value::clone(&self.arguments)).await.map_err(failure)?;
        let input = tool.parameters().parse(name, prepared).map_err(failure)?;
        let attempt = Attempt { zone: tool.zone, tool: name, id, input };
        let permit =
            agent.admit_call(Asker::Model, attempt, &Judges(self, tool.zone), &self.cancel).await.map_err(refusal)?;
        Ok(Ready { tool, permit })
    }

    pub async fn run(&self, Ready { tool, mut permit }: Ready) -> ToolOutcome {
        if let Err(aborted) = self.require_wanted() {
            return ToolOutcome::not_run(failure(aborted));
        }
        let (input, receipt) = (permit.input().clone(), permit.receipt());
        let wrapping = (tool.zone != ZoneId::TOOLS).then(|| self.agent.parts().admission.wrapping(tool.zone, &permit));
        let (sender, mut updates) = mpsc::channel(UPDATE_BACKLOG);
        let call = ToolCall {
            id: self.name.tool_call_id.clone(),
            permit,
            cancel: self.cancel.clone(),
            on_update: Arc::new(move |update| drop(sender.try_send(update))),
            context: self.agent.call_context(),
        };
        let returned = CancellationToken::new();
        let execute = async {
            let _until_it_returns = (returned.drop_guard_ref(), wrapping);
            let _may_nest = self.agent.0.nesting.open(&self.name.tool_call_id, &self.scope);
            let started = Instant::now();
            let result = tool.tool.execute(call).await.unwrap_or_else(failure);
            receipt.returned(result.is_error, &result.content, result.structured_content.as_ref());
            (result, u64::try_from(started.elapsed().as_millis()).ok())
        };
        let relay = async {
            loop {
                tokio::select! {
                    Some(update) = updates.recv() => self.update(update).await,
                    () = returned.cancelled() => break updates.close(),
                }
            }
            while let Some(update) = updates.recv().await {
                self.update(update).await;
            }
        };
        let ((result, duration_ms), ()) = tokio::join!(execute, relay);
        let mut result = self.agent.gates().tool_result(&self.name, &input, result).await;
        result.content = self.agent.fit_images(result.content).await;
        ToolOutcome { result, duration_ms }
    }

    pub async fn end(&self, outcome: ToolOutcome) -> ToolOutcome {
        let ToolOutcome { mut result, duration_ms } = outcome.clone();
        let is_error = std::mem::take(&mut result.is_error);
        let event = Event::ToolExecutionEnd { call: self.name.clone(), result, is_error, duration_ms };
        self.agent.announce(event).await;
        outcome
    }

    async fn update(&self, partial_result: ToolResult) {
        if let Some(on_update) = &self.on_update {
            on_update(partial_result.clone());
        }
        let (call, args) = (self.name.clone(), Arc::clone(&self.arguments));
        self.agent.announce(Event::ToolExecutionUpdate { call, args, partial_result }).await;
    }

    fn tool(&self) -> Option<Arc<Registered>> {
        let caller = if self.name.parent_tool_call_id.is_some() { Caller::Tool } else { Caller::Model };
        self.agent.loadout().find(&self.name.tool_name, caller)
    }

    fn require_wanted(&self) -> Result<(), Refused> {
        if self.cancel.is_cancelled() { Err(Refused::Aborted) } else { Ok(()) }
    }

    fn not_active(&self) -> Blocked {
        let reason = format!("Tool {} not found: it is not active in this session", self.name.tool_name);
        Blocked { reason, rule: "the tool is not active".to_owned(), terminate: false }
    }
}

fn refusal(refused: Refused) -> ToolResult {
    ToolResult { terminate: matches!(refused, Refused::Blocked(Blocked { terminate: true, .. })), ..failure(refused) }
}

impl Agent {
    pub(super) async fn admit_call(
        &self,
        asker: Asker,
        attempt: Attempt<'_>,
        gates: &dyn Gates,
        cancel: &CancellationToken,
    ) -> Result<Permit, Refused> {
        self.parts().admission.admit(asker, attempt, gates, cancel).await.map_err(|refused| self.heeding(refused))
    }

    /// After a call that could not be logged no later one could be, so the run ends.
    fn heeding(&self, refused: Refused) -> Refused {
        if let Refused::Unlogged { .. } = refused {
            self.emit(Event::Failed { error: refused.to_string() });
            self.activity().interrupt();
        }
        refused
    }

    pub(super) async fn ready_zones(&self) -> Result<(), crate::tools::ToolError> {
        self.parts().toolbox.surroundings.ready().await
    }

    pub(super) fn call_context(&self) -> CallContext {
        let model = self.selection().model();
        let session_id = Some(self.session().id().to_owned());
        CallContext {
            session_id,
            image_limits: self.image_limits(),
            provider: model.as_ref().map(|model| model.provider.clone()),
            model: model.map(|model| model.id.clone()),
            thinking_level: Some(self.selection().thinking_level().to_string()),
        }
    }
}

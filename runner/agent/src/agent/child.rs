//! A child session: what the `pi` command of an extension zone gets.
//!
//! A child works in its parent's tools zone, under the same policy, and its calls and requests pass the parent's
//! gates and its `context` and payload hooks.
//! It loads no extension, so it has no `pi` of its own: children go one level deep. It is not saved.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use picket_image::messages::child::{ChildOutput, ChildRequest};
use picket_models::{StopReason, UnknownThinkingLevel};
use picket_policy::ZoneId;
use picket_trust::audit::{self, Verdict};
use picket_trust::live::Live;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::{Agent, AgentError, Options, Parts, Prompt, ToolChoice};
use crate::events::Event;
use crate::inference::{Choice, ResolveError};
use crate::resources::{CODEMODE, Resources, TOOL_SEARCH};
use crate::tools::BUILT_IN;

const AT_ONCE: usize = 8;
const PER_SESSION: u32 = 256;

#[derive(Debug, thiserror::Error)]
enum ChildError {
    #[error("{AT_ONCE} child sessions are running, which is the limit. Wait for one to end")]
    TooManyAtOnce,
    #[error("this session has had {PER_SESSION} child sessions, which is the limit. Start a new session")]
    TooMany,
    #[error("{0}")]
    Unanswered(String),
    #[error(transparent)]
    Model(#[from] ResolveError),
    #[error(transparent)]
    Thinking(#[from] UnknownThinkingLevel),
    #[error(transparent)]
    Agent(#[from] AgentError),
}

/// A parent's count of its children.
pub(super) struct Children {
    running: Semaphore,
    started: AtomicU32,
}

impl Default for Children {
    fn default() -> Self {
        Self { running: Semaphore::new(AT_ONCE), started: AtomicU32::new(0) }
    }
}

impl Children {
    pub fn begin_session(&self) {
        self.started.store(0, Ordering::Relaxed);
    }

    fn admit(&self) -> Result<SemaphorePermit<'_>, ChildError> {
        let place = self.running.try_acquire().map_err(|_| ChildError::TooManyAtOnce)?;
        let counted = |started| (started < PER_SESSION).then_some(started + 1);
        self.started.try_update(Ordering::Relaxed, Ordering::Relaxed, counted).map_err(|_| ChildError::TooMany)?;
        Ok(place)
    }
}

type Output = Arc<dyn Fn(ChildOutput) + Send + Sync>;

impl Agent {
    /// Runs a child session for `caller`, until it ends or `cancel` fires. Gives the command's exit code.
    pub(crate) async fn run_child(
        &self,
        caller: ZoneId,
        request: ChildRequest,
        output: Output,
        cancel: CancellationToken,
    ) -> u8 {
        let outcome = async {
            let child = self.make_child(&request, &output)?;
            let _place = self.admit_child(&child, caller)?;
            child.converse(self, request, &output, &cancel).await
        };
        outcome.await.map_err(|error| output(ChildOutput::Stderr(error.to_string()))).map_or(1, |()| 0)
    }

    fn make_child(&self, request: &ChildRequest, output: &Output) -> Result<Agent, ChildError> {
        let parts = self.parts();
        let inherited = || {
            Some(Choice {
                model: self.selection().model()?,
                thinking: Some(self.selection().thinking_level()),
                warning: None,
            })
        };
        let named = request.model.as_ref().map(|model| parts.inference.resolve(request.provider.as_deref(), model));
        let wanted = request.tools.iter().flatten().filter(|entry| !entry.starts_with('-') && !entry.contains('*'));
        for name in wanted.map(|entry| entry.trim_start_matches('+')).filter(|name| !BUILT_IN.contains(name)) {
            output(ChildOutput::Stderr(format!("{name} is left out: a child session has the built-in tools alone")));
        }
        let withheld = BUILT_IN.into_iter().filter(|name| !self.0.core.options.tools.admits(name)).map(str::to_owned);
        let tools = ToolChoice {
            tools: request.tools.clone(),
            exclude_tools: withheld
                .chain([CODEMODE, TOOL_SEARCH].map(str::to_owned))
                .chain(request.exclude_tools.clone())
                .collect(),
            no_tools: request.no_tools,
            no_builtin_tools: self.0.core.options.tools.no_builtin_tools,
        };
        tools.check()?;
        let thinking = request.thinking.as_deref().map(str::parse).transpose()?;
        let options =
            Options { model: named.transpose()?.or_else(inherited), thinking, scoped_models: Vec::new(), tools };

        let cwd = parts.cwd.join(Path::new(&request.cwd));
        let session = self.session().store().unsaved(&cwd);
        let audit = parts.audit.for_child();
        audit.set_session(session.id());
        let parts = Parts {
            resources: Live::new(resources_for(request, &self.loadout().resources())),
            toolbox: parts.toolbox.in_folder(&cwd),
            extensions: parts.extensions.emptied(),
            mcp: picket_mcp::Servers::new(parts.user.clone(), None),
            admission: parts.admission.logging_to(audit.clone()),
            cwd,
            audit,
            ..Parts::clone(&parts)
        };
        let child = Agent::build(parts, session, options, Arc::clone(&self.0.host), Some(self.gates()));
        child.loadout().choose_tools();
        child.selection().choose_model()?;
        Ok(child)
    }

    fn admit_child(&self, child: &Agent, zone: ZoneId) -> Result<SemaphorePermit<'_>, ChildError> {
        let admitted = child.selection().usable_model().map_err(ChildError::from).and_then(|_| self.0.children.admit());
        let verdict =
            admitted.as_ref().map_or_else(|error| Verdict::denied(error.to_string()), |_| Verdict::allowed(""));
        let model = child.selection().model().map(|model| model.reference()).unwrap_or_default();
        let event = audit::Event::ChildSession { zone, child: child.session().id().to_owned(), model, verdict };
        self.parts().audit.record(event).map_err(AgentError::from)?;
        admitted
    }

    async fn converse(
        &self,
        parent: &Agent,
        ChildRequest { prompts, json, .. }: ChildRequest,
        output: &Output,
        cancel: &CancellationToken,
    ) -> Result<(), ChildError> {
        if json {
            output(ChildOutput::Stdout(serde_json::json!(self.session().header()).to_string()));
        }
        let (parent, out) = (parent.clone(), Arc::clone(output));
        let last = Arc::new(Mutex::new(None));
        let latest = Arc::clone(&last);
        let _subscription = self.subscribe(move |event| {
            if let Event::MessageEnd { message } = event
                && let Some(answer) = message.as_assistant()
            {
                parent.transcript().count_usage("child_session", &answer.provider, &answer.model, answer.usage.clone());
                *latest.lock() = Some(Arc::clone(message));
            }
            match event {
                Event::Failed { error } => out(ChildOutput::Stderr(error.clone())),
                _ if json && event.is_pi() => out(ChildOutput::Stdout(serde_json::json!(event).to_string())),
                _ => {}
            }
        });
        let prompting = async {
            for text in prompts {
                self.prompt(Prompt::new(text)).await?;
                self.activity().wait_for_idle().await;
            }
            Ok::<_, AgentError>(())
        };
        let outcome = cancel.run_until_cancelled(prompting).await;
        self.shutdown().await;
        outcome.transpose()?;

        let last = last.lock().take();
        let Some(answer) = last.as_ref().and_then(|message| message.as_assistant()) else { return Ok(()) };
        match answer.stop_reason {
            StopReason::Error | StopReason::Aborted => {
                return Err(ChildError::Unanswered(answer.error_message.clone().unwrap_or_default()));
            }
            _ if json => {}
            _ => output(ChildOutput::Stdout(answer.text())),
        }
        Ok(())
    }
}

fn resources_for(request: &ChildRequest, parents: &Resources) -> Resources {
    let mut resources = parents.clone();
    resources.system_prompt = request.system_prompt.clone().or(resources.system_prompt);
    if !request.append_system_prompt.is_empty() {
        resources.append_system_prompt = request.append_system_prompt.join("\n\n");
    }
    if request.no_skills {
        resources.skills.clear();
    }
    if request.no_context_files {
        resources.context_files.clear();
    }
    resources
}

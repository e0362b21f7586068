//! Carries out the calls that a zone's grants allow, as far as they need no session.

use std::path::Path;
use std::sync::Arc;

use picket_image::messages::extension::{Dialog, Job, Problem, ToolProgress, ZoneCall};
use picket_trust::audit::AuditError;
use picket_trust::user::Topic;
use serde::Serialize;
use serde_json::{Value, from_value, to_value};
use tokio_util::sync::CancellationToken;

use super::grants::{self, Refusal};
use super::job::Order;
use super::prompts::OpenPrompt;
use super::zone::Attached;
use super::{Extensions, JobError, Origin, Peer};
use crate::resources::{BadSectionName, PromptOptions};

/// Why a call fails. The extension sees it as a thrown error.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("the extension is no longer loaded")]
    Stale,
    #[error("there is no session yet. Wait for the session_start event")]
    NoSession,
    #[error("the zone has no such extension")]
    NoSuchExtension,
    #[error("an extension can register at most {0} tools, commands or flags")]
    TooMany(usize),
    #[error("a restricted project's extensions may keep at most {0} MiB of entries, labels and registrations")]
    TooMuch(usize),
    #[error("{0:?} cannot name a tool. Use up to 128 letters, digits and characters of `_-.:`")]
    ToolName(String),
    #[error("bad arguments: {0}")]
    Arguments(#[from] serde_json::Error),
    #[error("the MCP server cannot be used: {0}")]
    ServerConfig(#[from] picket_mcp::config::ConfigError),
    #[error(transparent)]
    Server(#[from] picket_mcp::McpError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Prompt(#[from] BadSectionName),
    #[error(transparent)]
    Conversation(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Job(#[from] JobError),
    #[error(transparent)]
    Audit(#[from] AuditError),
}

/// The zone that a call came from.
pub(crate) struct Caller {
    pub extensions: Extensions,
    pub(super) zone: Arc<Attached>,
    pub peer: Peer,
}

impl Caller {
    /// `cancel` fires when the zone gives up on the call, or dies.
    #[expect(clippy::unit_arg, reason = "a call that returns nothing is answered like any other")]
    pub async fn carry_out(&self, call: ZoneCall, cancel: CancellationToken) -> Result<Value, CallError> {
        let setup = &self.extensions.0.setup;
        match call {
            ZoneCall::Register { extension, item } => reply(self.zone.register(extension, item)?),
            ZoneCall::Report { extension, problem } => reply(self.tell(extension, problem)),
            ZoneCall::Print { text } => reply(setup.ui.print(self.zone.zone, &self.zone.as_written(&text))),
            ZoneCall::Progress { id, update } => {
                let listener = self.zone.progress.lock().get(&id).cloned();
                reply(listener.map(|listener| listener(update)))
            }
            ZoneCall::Ask { extension, dialog } => {
                let _open = self.open_prompt(&dialog);
                reply(cancel.run_until_cancelled(setup.ui.ask(self.zone.origin(extension)?, dialog)).await)
            }
            ZoneCall::Show { extension, update } => reply(setup.ui.show(self.zone.origin(extension)?, update)),
            ZoneCall::RenderPrompt { options } => reply(from_value::<PromptOptions>(options)?.build_text()?),
            ZoneCall::Broadcast(event) => {
                let others = self.extensions.peers().into_iter().filter(|peer| peer.zone != self.zone.zone);
                reply(others.for_each(|peer| peer.link.notify(event.clone())))
            }
            ZoneCall::McpServer { extension, name, config } => reply(self.set_server(extension, name, config)?),
            ZoneCall::WithFile { path, callback } => {
                let Some(_turn) = cancel.run_until_cancelled(setup.queue.lock(path.into())).await else {
                    return reply(());
                };
                Ok(self.call_back(callback).await?)
            }
            call => self.extensions.conversation().ok_or(CallError::NoSession)?.carry_out(self, call, cancel).await,
        }
    }

    pub fn workspace(&self) -> &Path {
        &self.extensions.0.setup.workspace
    }

    /// [`Self::call_back`] for a function whose failure is only reported.
    pub fn call_back_for(&self, event: &'static str, callback: u32) -> impl Future<Output = ()> + use<> {
        let (zone, ran) = (self.zone.clone(), self.call_back(callback));
        async move { drop(ran.await.inspect_err(|error| zone.report(None, event, error))) }
    }

    /// Runs a function that the zone passed in its call.
    fn call_back(&self, callback: u32) -> impl Future<Output = Result<Value, JobError>> + use<> {
        let (zone, link) = (self.zone.clone(), self.peer.link.clone());
        async move { zone.run_on(&link, Order::new(Job::Callback { callback })).await }
    }

    pub fn updates<T: Serialize>(&self, call: u32) -> impl Fn(T) + Send + Sync + use<T> {
        let link = self.peer.link.clone();
        move |update| link.notify(ToolProgress { call, update: to_value(update).unwrap_or_default() })
    }

    fn open_prompt(&self, dialog: &Dialog) -> OpenPrompt {
        let (kind, title) = match dialog {
            Dialog::Select { title, .. } => ("select", title),
            Dialog::Confirm { title, .. } => ("confirm", title),
            Dialog::Input { title, .. } => ("input", title),
            Dialog::Editor { title, .. } => ("editor", title),
        };
        OpenPrompt::new(self, kind, Some(title.clone()))
    }

    fn tell(&self, extension: Option<usize>, problem: Problem) {
        match problem {
            Problem::Error { event, error } => self.zone.report(extension, &event, error),
            Problem::Refused { call, grant } => {
                if let Err(refusal) = grants::check(self.zone.level, grant) {
                    self.zone.refuse(extension, &call, &refusal);
                }
            }
            Problem::Unsupported { feature } => {
                let name = extension.and_then(|index| self.zone.origins.get(index)).map(Origin::name);
                let feature: String = feature.chars().take(80).collect();
                let text = format!(
                    "The extension {} ({} zone) uses {feature:?}, which Picket lacks. The rest of it works.",
                    name.unwrap_or_default(),
                    self.zone.zone,
                );
                self.extensions.0.setup.user.warn(Topic::General, text);
            }
        }
    }
}

impl Attached {
    pub fn origin(&self, extension: usize) -> Result<&Origin, CallError> {
        self.origins.get(extension).ok_or(CallError::NoSuchExtension)
    }
}

fn reply(value: impl Serialize) -> Result<Value, CallError> {
    Ok(to_value(value)?)
}

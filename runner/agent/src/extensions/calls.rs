//! Carries out the calls that a zone's grants allow.

use std::path::Path;
use std::sync::Arc;

use picket_image::messages::extension::{Dialog, Job, Problem, ToolProgress, ZoneCall};
use picket_models::{Body, Content, text_of};
use picket_policy::{Level, Zone};
use picket_trust::audit::AuditError;
use picket_trust::user::Topic;
use serde::{Deserialize, Serialize};
use serde_json::{Value, from_value, json, to_value};
use tokio_util::sync::CancellationToken;

use super::grants::{self, Refusal};
use super::job::Run;
use super::prompts::OpenPrompt;
use super::zone::Attached;
use super::{Extensions, JobError, Origin, Peer};
use crate::agent::{Agent, AgentError, Delivery, InputSource, NestedCall, Prompt};
use crate::resources::{BadSectionName, PromptOptions};
use crate::session::EntryKind;
use crate::tools::{CallContext, ToolCall};

/// Marks the entries of a restricted zone, so that they cannot pose as the state of another zone's extension.
const RESTRICTED_ENTRY: &str = "restricted:";

/// Why a call fails. The extension sees it as a thrown error.
#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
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
    #[error("{0} is not a stored session of this workspace")]
    ForeignSession(String),
    #[error("/{name} belongs to the {owner} zone, so only the user can run it")]
    ForeignCommand { name: String, owner: Zone },
    #[error("bad arguments: {0}")]
    Arguments(#[from] serde_json::Error),
    #[error("{0}")]
    Tool(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Prompt(#[from] BadSectionName),
    #[error(transparent)]
    Agent(#[from] AgentError),
    #[error(transparent)]
    Job(#[from] JobError),
    #[error(transparent)]
    Audit(#[from] AuditError),
}

/// The zone that a call came from.
pub(super) struct Caller {
    pub extensions: Extensions,
    pub zone: Arc<Attached>,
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
            ZoneCall::Print { text } => reply(setup.ui.print(self.zone.zone, &text)),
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
            ZoneCall::WaitForIdle => reply(cancel.run_until_cancelled(self.agent()?.wait_for_idle()).await),

            ZoneCall::AppendEntry { id, mut custom_type, data } => {
                if self.zone.level != Level::Trusted {
                    custom_type.insert_str(0, RESTRICTED_ENTRY);
                }
                reply(self.agent()?.append_entry(Some(&id), EntryKind::Custom { custom_type, data })?)
            }
            ZoneCall::SeedEntry { entry } => reply(self.seed(entry)?),
            ZoneCall::AppendUsage { mut record } => {
                record.as_object_mut().map(|record| record.insert("type".into(), "usage".into()));
                reply(self.agent()?.append_entry(None, from_value(record)?)?)
            }
            ZoneCall::SetSessionName { name } => reply(self.agent()?.set_name(&name)?),
            ZoneCall::SetLabel { entry_id, label } => reply(self.agent()?.set_label(&entry_id, label.as_deref())?),

            ZoneCall::SendMessage { message, options } => {
                reply(self.agent()?.send_message(from_value(message)?, from_value(options)?)?)
            }
            ZoneCall::SendUserMessage { content, options } => {
                reply(self.agent()?.prompt(self.prompt(from_value(content)?, from_value(options)?)?).await?)
            }
            ZoneCall::Broadcast(event) => {
                let others = self.extensions.peers().into_iter().filter(|peer| peer.zone != self.zone.zone);
                reply(others.for_each(|peer| peer.link.notify(event.clone())))
            }

            ZoneCall::SetActiveTools { names } => reply(self.agent()?.set_active_tools(&names)),
            ZoneCall::CallTool { call, parent_id, name, arguments } => {
                let tool_call = json!({ "type": "toolCall", "id": format!("{parent_id}/{call}"), "name": name, "arguments": arguments });
                let nested = NestedCall { parent_id, name, arguments, cancel, on_update: Arc::new(self.updates(call)) };
                let result = self.agent()?.call_tool(nested).await.result;
                reply(json!({ "toolCall": tool_call, "isError": result.is_error, "result": result }))
            }
            ZoneCall::CallBuiltin { call, call_id: id, name, cwd, arguments } => {
                let on_update = Arc::new(self.updates(call));
                let call = ToolCall { id, arguments, cancel, on_update, context: CallContext::default() };
                reply(self.agent()?.call_builtin(&name, Path::new(&cwd), call).await.map_err(CallError::Tool)?)
            }
            ZoneCall::CallShell { call, command, cwd } => {
                let updates = self.updates(call);
                let on_chunk = move |chunk: &str| updates(chunk.to_owned());
                reply(
                    self.agent()?
                        .call_shell(&command, Path::new(&cwd), on_chunk, &cancel)
                        .await
                        .map_err(CallError::Tool)?,
                )
            }
            ZoneCall::ChildSession { call, request } => {
                reply(self.agent()?.run_child(self.zone.zone, request, Arc::new(self.updates(call)), cancel).await)
            }
            ZoneCall::WithFile { path, callback } => {
                let Some(_turn) = cancel.run_until_cancelled(setup.queue.lock(path.into())).await else {
                    return reply(());
                };
                Ok(self.call_back(callback).await?)
            }

            ZoneCall::SetModel { provider, id } => {
                let model = setup.inference.find(&provider, &id).filter(|model| setup.inference.is_available(model));
                let Some(model) = model else { return reply(false) };
                self.agent()?.set_model(model).await?;
                reply(true)
            }
            ZoneCall::SetThinkingLevel { level } => reply(self.agent()?.set_thinking_level(from_value(level.into())?)?),

            ZoneCall::Interrupt => reply(self.agent()?.interrupt()),
            ZoneCall::Shutdown => reply(self.agent()?.request_shutdown()),
            ZoneCall::Compact { instructions } => reply(self.agent()?.compact(instructions).await?),
            ZoneCall::NewSession { parent, setup } => reply(self.new_session(parent, setup).await?),
            ZoneCall::Fork { entry_id, position } => reply(self.fork(&entry_id, position).await?),
            ZoneCall::NavigateTree { target_id, options } => {
                reply(self.agent()?.navigate_tree(&target_id, from_value(options)?).await?.cancelled)
            }
            ZoneCall::SwitchSession { path } => reply(self.switch_session(&path).await?),
            ZoneCall::Reload => reply(self.agent()?.reload().await?),

            // The inbox hands these to their owners.
            ZoneCall::Models(_) | ZoneCall::Ui(_) | ZoneCall::Prompting { .. } => reply(()),
        }
    }

    pub fn agent(&self) -> Result<Agent, CallError> {
        self.extensions.agent().ok_or(CallError::NoSession)
    }

    /// Runs a function that the zone passed in its call.
    pub fn call_back(&self, callback: u32) -> impl Future<Output = Result<Value, JobError>> + use<> {
        let (zone, link) = (self.zone.clone(), self.peer.link.clone());
        async move { zone.run_on(&link, Run::new(Job::Callback { callback })).await }
    }

    fn updates<T: Serialize>(&self, call: u32) -> impl Fn(T) + Send + Sync + use<T> {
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

    /// A zone's text is never one of the host's commands or a `!` line, nor a command of a more trusted zone.
    fn prompt(&self, content: Body, options: PromptFields) -> Result<Prompt, CallError> {
        let blocks = match content {
            Body::Text(text) => vec![Content::text(text)],
            Body::Blocks(blocks) => blocks,
        };
        let text = text_of(&blocks);
        let name =
            text.strip_prefix('/').filter(|_| options.expand_prompt_templates).and_then(|line| line.split(' ').next());
        if let Some(command) = name.and_then(|name| self.extensions.command(name))
            && command.origin.zone > self.zone.zone
        {
            return Err(CallError::ForeignCommand { name: command.name, owner: command.origin.zone });
        }
        let images =
            blocks.into_iter().filter_map(|block| if let Content::Image(image) = block { Some(image) } else { None });
        Ok(Prompt {
            text,
            images: images.collect(),
            source: InputSource::Extension,
            delivery: options.deliver_as,
            expand: options.expand_prompt_templates,
        })
    }
}

/// The options of `sendUserMessage`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PromptFields {
    deliver_as: Option<Delivery>,
    expand_prompt_templates: bool,
}

impl Attached {
    pub fn origin(&self, extension: usize) -> Result<&Origin, CallError> {
        self.origins.get(extension).ok_or(CallError::NoSuchExtension)
    }
}

fn reply(value: impl Serialize) -> Result<Value, CallError> {
    Ok(to_value(value)?)
}

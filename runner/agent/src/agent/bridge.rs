//! The agent as its extensions have it: their calls about the session, and what their getters read.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use parking_lot::MutexGuard;
use picket_image::messages::extension::ZoneCall;
use picket_models::{Body, Content, text_of};
use picket_policy::{Level, ZoneId};
use picket_trust::audit::Event;
use serde::{Deserialize, Serialize};
use serde_json::{Value, from_value, json, to_value};
use tokio_util::sync::CancellationToken;

use super::lent::Lent;
use super::nested::NestedCall;
use super::{Agent, AgentError, Prompt};
use crate::admission::Blocked;
use crate::events::{Delivery, ForkPosition, InputSource};
use crate::extensions::{CallError, Caller, Conversation, Depth, Mirror};
use crate::resources::Resources;
use crate::session::{EntryKind, Session};
use crate::tools::ToolSpec;

/// Marks the entries of a restricted zone, so that they cannot pose as the state of another zone's extension.
const RESTRICTED_ENTRY: &str = "restricted:";

#[derive(Debug, thiserror::Error)]
enum BridgeError {
    #[error("{0} is not a stored session of this workspace")]
    ForeignSession(String),
    #[error("/{name} belongs to the {owner} zone, so only the user can run it")]
    ForeignCommand { name: String, owner: ZoneId },
    #[error("{0}")]
    Apart(String),
    #[error("bad arguments: {0}")]
    Arguments(#[from] serde_json::Error),
    #[error(transparent)]
    Lent(#[from] super::lent::LentError),
    #[error(transparent)]
    Agent(#[from] AgentError),
}

/// The options of `sendUserMessage`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PromptFields {
    deliver_as: Option<Delivery>,
    expand_prompt_templates: bool,
}

struct Bridge(Agent);

impl Agent {
    /// Gives the extensions their agent.
    pub(super) fn serve_extensions(&self) {
        let weak = self.downgrade();
        self.extensions().bind(Box::new(move || Some(Box::new(Bridge(weak.upgrade()?)))));
    }
}

#[async_trait]
impl Conversation for Bridge {
    async fn carry_out(&self, caller: &Caller, call: ZoneCall, cancel: CancellationToken) -> Result<Value, CallError> {
        self.answer(caller, call, cancel).await.map_err(|error| CallError::Conversation(error.into()))
    }

    fn describe(&self, mirror: &mut Mirror, depth: Depth) {
        let agent = &self.0;
        mirror.set("model", agent.selection().model());
        mirror.set("thinkingLevel", agent.selection().thinking_level());
        mirror.set("run", self.run_token().map(|run| json!({ "aborted": run.is_cancelled() })));
        mirror.set("idle", agent.activity().is_idle());
        mirror.set("hasPendingMessages", agent.queues().pending_message_count() > 0);
        mirror.set("contextUsage", agent.context_usage());
        mirror.set("activeTools", agent.loadout().active_tools());
        if depth == Depth::Everything {
            self.describe_catalogue(mirror);
        }
    }

    fn locked_session(&self) -> MutexGuard<'_, Session> {
        self.0.session()
    }

    fn is_under_way(&self) -> bool {
        self.0.activity().is_in_session()
    }

    fn run_token(&self) -> Option<CancellationToken> {
        self.0.activity().run_token()
    }

    fn offered_resources(&self) -> Arc<Resources> {
        self.0.loadout().resources()
    }

    fn tools_changed(&self) {
        self.0.loadout().refresh_tools();
    }
}

impl Bridge {
    #[expect(clippy::unit_arg, reason = "a call that returns nothing is answered like any other")]
    async fn answer(&self, caller: &Caller, call: ZoneCall, cancel: CancellationToken) -> Result<Value, BridgeError> {
        let (agent, zone) = (&self.0, caller.peer.zone);
        let (transcript, selection) = (agent.transcript(), agent.selection());
        if let ZoneCall::CallTool { .. } | ZoneCall::ChildSession { .. } = &call
            && let Err(Blocked { reason, rule, .. }) = agent.parts().admission.require_shared(zone)
        {
            let call = if matches!(call, ZoneCall::CallTool { .. }) { "executeTool" } else { "pi command" }.to_owned();
            agent.parts().audit.record(Event::CallRefused { zone, call, reason: rule }).map_err(AgentError::from)?;
            return Err(BridgeError::Apart(reason));
        }
        match call {
            ZoneCall::WaitForIdle => reply(cancel.run_until_cancelled(agent.activity().wait_for_idle()).await),

            ZoneCall::AppendEntry { id, mut custom_type, data } => {
                if caller.peer.level != Level::Trusted {
                    custom_type.insert_str(0, RESTRICTED_ENTRY);
                }
                reply(transcript.append_entry(Some(&id), EntryKind::Custom { custom_type, data })?)
            }
            ZoneCall::SeedEntry { entry } => {
                let id = entry["id"].as_str().map(str::to_owned);
                reply(transcript.append_entry(id.as_deref(), from_value(entry)?)?)
            }
            ZoneCall::AppendUsage { mut record } => {
                record.as_object_mut().map(|record| record.insert("type".into(), "usage".into()));
                reply(transcript.append_entry(None, from_value(record)?)?)
            }
            ZoneCall::SetSessionName { name } => reply(transcript.set_name(&name)?),
            ZoneCall::SetLabel { entry_id, label } => reply(transcript.set_label(&entry_id, label.as_deref())?),

            ZoneCall::SendMessage { message, options } => {
                reply(agent.send_message(from_value(message)?, from_value(options)?)?)
            }
            ZoneCall::SendUserMessage { content, options } => {
                let is_apart = agent.parts().admission.require_shared(zone).is_err();
                reply(agent.prompt(prompt_of(caller, is_apart, from_value(content)?, from_value(options)?)?).await?)
            }

            ZoneCall::SetActiveTools { names } => reply(agent.loadout().set_active_tools(&names)),
            ZoneCall::CallTool { call, parent_id, name, arguments } => {
                let tool_call = json!({ "type": "toolCall", "id": format!("{parent_id}/{call}"), "name": name, "arguments": arguments });
                let nested =
                    NestedCall { parent_id, name, arguments, cancel, on_update: Arc::new(caller.updates(call)) };
                let result = agent.call_tool(nested).await.result;
                reply(json!({ "toolCall": tool_call, "isError": result.is_error, "result": result }))
            }
            ZoneCall::CallBuiltin { call, call_id, name, cwd, arguments } => {
                let lent = Lent { agent, zone, cwd: Path::new(&cwd), cancel };
                reply(lent.tool(&name, call_id, arguments, Arc::new(caller.updates(call))).await?)
            }
            ZoneCall::CallShell { call, command, cwd } => {
                let (lent, updates) = (Lent { agent, zone, cwd: Path::new(&cwd), cancel }, caller.updates(call));
                reply(lent.shell(command, move |chunk| updates(chunk.to_owned())).await?)
            }
            ZoneCall::ChildSession { call, request } => {
                reply(agent.run_child(zone, request, Arc::new(caller.updates(call)), cancel).await)
            }

            ZoneCall::SetModel { provider, id } => {
                let inference = &agent.parts().inference;
                let Some(model) = inference.find(&provider, &id).filter(|model| inference.is_available(model)) else {
                    return reply(false);
                };
                selection.set_model(model).await?;
                reply(true)
            }
            ZoneCall::SetThinkingLevel { level } => reply(selection.set_thinking_level(from_value(level.into())?)?),

            ZoneCall::Interrupt => reply(agent.activity().interrupt()),
            ZoneCall::Shutdown => reply(agent.request_shutdown()),
            ZoneCall::Compact { instructions } => reply(agent.compact(instructions).await?),
            ZoneCall::NewSession { parent, setup } => {
                parent.iter().try_for_each(|parent| self.require_own_session(caller, parent))?;
                let setup = setup.map(|callback| caller.call_back_for("newSession", callback).boxed());
                reply(agent.new_session(parent, setup).await?.cancelled)
            }
            ZoneCall::Fork { entry_id, position } => {
                let position = position.map_or(Ok(ForkPosition::Before), |position| from_value(position.into()))?;
                reply(agent.fork(&entry_id, position).await?.cancelled)
            }
            ZoneCall::NavigateTree { target_id, options } => {
                reply(agent.navigate_tree(&target_id, from_value(options)?).await?.cancelled)
            }
            ZoneCall::SwitchSession { path } => {
                self.require_own_session(caller, &path)?;
                reply(agent.switch_session(Path::new(&path)).await?.cancelled)
            }
            ZoneCall::Reload => reply(agent.reload().await?),

            // These need no session, and never come this far.
            ZoneCall::Register { .. }
            | ZoneCall::Report { .. }
            | ZoneCall::Print { .. }
            | ZoneCall::Progress { .. }
            | ZoneCall::Ask { .. }
            | ZoneCall::Show { .. }
            | ZoneCall::RenderPrompt { .. }
            | ZoneCall::Broadcast(_)
            | ZoneCall::McpServer { .. }
            | ZoneCall::WithFile { .. }
            | ZoneCall::Models(_)
            | ZoneCall::Ui(_)
            | ZoneCall::Prompting { .. } => reply(()),
        }
    }

    /// The answer is the same for a file that is missing and for one that is another's, so it tells nothing of the host.
    fn require_own_session(&self, caller: &Caller, path: &str) -> Result<(), BridgeError> {
        let (session, named) = (self.0.session(), Path::new(path));
        if session.file() == Some(named) || session.store().holds(named, caller.workspace()) {
            return Ok(());
        }
        Err(BridgeError::ForeignSession(path.to_owned()))
    }

    fn describe_catalogue(&self, mirror: &mut Mirror) {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct ToolInfo<'a> {
            #[serde(flatten)]
            spec: &'a ToolSpec,
            source_info: Value,
        }
        let (parts, loadout) = (self.0.parts(), self.0.loadout());
        let tools = loadout.all_tools();
        mirror.set_tools(&tools, || {
            let sources = parts.extensions.tool_sources();
            let source = |name: &str| match sources.get(name) {
                Some(source) => json!(source),
                None => {
                    json!({ "path": format!("builtin:{name}"), "source": "builtin", "scope": "temporary", "origin": "top-level" })
                }
            };
            let described = tools.iter().map(|tool| ToolInfo { spec: tool.spec(), source_info: source(&tool.spec().name) });
            described.collect::<Vec<_>>()
        });
        mirror.set("commands", loadout.commands());
        let base = loadout.system_prompt_options();
        mirror.set_prompt(base.clone(), loadout.prompt_options(base));
        let scoped = self.0.selection().scoped_models();
        let scoped = scoped.iter().map(|choice| json!({ "model": choice.model, "thinkingLevel": choice.thinking }));
        mirror.set("scopedModels", scoped.collect::<Vec<_>>());

        let mut settings = parts.settings.json();
        // A proxy's address may hold a password.
        settings.as_object_mut().map(|settings| settings.shift_remove("httpProxy"));
        mirror.set("projectTrusted", *parts.trust.get() == Level::Trusted);
        mirror.set("settings", settings);
    }
}

/// A zone's text is never one of the host's commands or a `!` line, nor a command of a zone that has more than it.
fn prompt_of(caller: &Caller, is_apart: bool, content: Body, options: PromptFields) -> Result<Prompt, BridgeError> {
    let blocks = match content {
        Body::Text(text) => vec![Content::text(text)],
        Body::Blocks(blocks) => blocks,
    };
    let text = text_of(&blocks);
    let name =
        text.strip_prefix('/').filter(|_| options.expand_prompt_templates).and_then(|line| line.split(' ').next());
    if let Some(command) = name.and_then(|name| caller.extensions.command(name))
        && command.origin.zone != caller.peer.zone
        && (command.origin.zone.tier > caller.peer.zone.tier || is_apart)
    {
        return Err(BridgeError::ForeignCommand { name: command.name, owner: command.origin.zone });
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

fn reply(value: impl Serialize) -> Result<Value, BridgeError> {
    Ok(to_value(value)?)
}

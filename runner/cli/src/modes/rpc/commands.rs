//! Pi's RPC commands.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use picket_agent::session::Tree;
use picket_agent::settings::QueueMode;
use picket_agent::{Agent, Delivery, Direction, ForkPosition, InputSource, Prompt, ShellLine};
use picket_models::{ImageContent, ThinkingLevel};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::modes::stream::Stream;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum Command {
    Prompt(Input),
    Steer(Input),
    FollowUp(Input),
    Abort,
    ClearQueue,
    NewSession {
        parent_session: Option<String>,
    },
    GetState,
    GetMessages,
    SetModel {
        provider: String,
        model_id: String,
    },
    CycleModel,
    GetAvailableModels,
    SetThinkingLevel {
        level: ThinkingLevel,
    },
    CycleThinkingLevel,
    GetAvailableThinkingLevels,
    SetSteeringMode {
        mode: QueueMode,
    },
    SetFollowUpMode {
        mode: QueueMode,
    },
    Compact {
        custom_instructions: Option<String>,
    },
    SetAutoCompaction {
        enabled: bool,
    },
    SetAutoRetry {
        enabled: bool,
    },
    AbortRetry,
    Bash {
        command: String,
        exclude_from_context: Option<bool>,
    },
    AbortBash,
    GetSessionStats,
    ExportHtml {
        output_path: Option<PathBuf>,
    },
    SwitchSession {
        session_path: PathBuf,
    },
    Fork {
        entry_id: String,
    },
    Clone,
    GetForkMessages,
    GetEntries {
        since: Option<String>,
    },
    GetTree,
    GetLastAssistantText,
    SetSessionName {
        name: String,
    },
    GetCommands,
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Input {
    message: String,
    images: Option<Vec<Image>>,
    streaming_behavior: Option<Delivery>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Image {
    data: String,
    mime_type: String,
}

impl From<Input> for Prompt {
    fn from(input: Input) -> Self {
        let image = |Image { data, mime_type }| ImageContent { data, mime_type, ..ImageContent::default() };
        Self {
            images: input.images.into_iter().flatten().map(image).collect(),
            source: InputSource::Rpc,
            delivery: input.streaming_behavior,
            ..Self::new(input.message)
        }
    }
}

/// The response to one command.
#[derive(Clone, Default, Serialize)]
#[serde(tag = "type", rename = "response")]
pub struct Reply {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Value>,
    command: String,
    success: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Reply {
    pub fn unparsed() -> Self {
        Self { command: "parse".into(), ..Self::default() }
    }

    pub fn failure(self, error: String) -> Self {
        Self { error: Some(error), ..self }
    }

    fn with(self, outcome: Outcome) -> Self {
        match outcome {
            Ok(data) => Self { success: true, data, ..self },
            Err(error) => self.failure(format!("{error:#}")),
        }
    }
}

/// Not built as a `Value`, which could not be as deep as a long session is.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TreeData<'a> {
    tree: &'a Tree,
    leaf_id: Option<&'a str>,
}

type Outcome = anyhow::Result<Option<Box<RawValue>>>;

fn data(value: impl Serialize) -> Outcome {
    Ok(Some(serde_json::value::to_raw_value(&value)?))
}

fn done<T>(_: T) -> Outcome {
    Ok(None)
}

pub async fn handle(agent: Agent, stream: Arc<Stream>, record: Value) {
    let name = record["type"].as_str().unwrap_or("parse").to_owned();
    let reply = Reply { id: record.get("id").cloned(), command: name, ..Reply::default() };
    let outcome = match serde_json::from_value(record) {
        // A prompt is answered as soon as it is accepted, ahead of its first event.
        Ok(Command::Prompt(input)) => {
            let (stream, reply) = (Arc::clone(&stream), reply.clone());
            let accept = move |disposition| stream.record(&reply.with(data(json!({"disposition": disposition}))));
            match agent.submit(input.into(), Box::new(accept)).await {
                Ok(_) => return,
                Err(error) => Err(error.into()),
            }
        }
        Ok(command) => run(&agent, command, &reply).await,
        Err(error) => Err(anyhow::anyhow!("Invalid command: {error}")),
    };
    stream.record(&reply.with(outcome));
}

async fn run(agent: &Agent, command: Command, reply: &Reply) -> Outcome {
    let parts = agent.parts();
    match command {
        Command::Prompt(input) => data(json!({"disposition": agent.prompt(input.into()).await?})),
        Command::Steer(input) => data(json!({"disposition": agent.enqueue(input.into(), Delivery::Steer).await?})),
        Command::FollowUp(input) => {
            data(json!({"disposition": agent.enqueue(input.into(), Delivery::FollowUp).await?}))
        }
        Command::Abort => {
            agent.activity().abort().await;
            Ok(None)
        }
        Command::ClearQueue => data(agent.queues().clear_queue()),
        Command::NewSession { parent_session } => {
            data(json!({"cancelled": agent.new_session(parent_session, None).await?.cancelled}))
        }
        Command::GetState => data(state(agent)),
        Command::GetMessages => data(json!({"messages": agent.transcript().messages()})),
        Command::SetModel { provider, model_id } => {
            let model = parts.inference.find(&provider, &model_id);
            let model = model.with_context(|| format!("Model not found: {provider}/{model_id}"))?;
            agent.selection().set_model(Arc::clone(&model)).await?;
            data(model)
        }
        Command::CycleModel => data(agent.selection().cycle_model(Direction::Forward).await?),
        Command::GetAvailableModels => data(json!({"models": parts.inference.available()})),
        Command::SetThinkingLevel { level } => agent.selection().set_thinking_level(level).map(done)?,
        Command::CycleThinkingLevel => {
            data(agent.selection().cycle_thinking_level()?.map(|level| json!({"level": level})))
        }
        Command::GetAvailableThinkingLevels => data(json!({"levels": agent.selection().thinking_levels()})),
        Command::SetSteeringMode { mode } => parts.settings.set("steeringMode", json!(mode)).map(done)?,
        Command::SetFollowUpMode { mode } => parts.settings.set("followUpMode", json!(mode)).map(done)?,
        Command::Compact { custom_instructions } => data(agent.compact(custom_instructions).await?),
        Command::SetAutoCompaction { enabled } => parts.settings.set("compaction.enabled", json!(enabled)).map(done)?,
        Command::SetAutoRetry { enabled } => parts.settings.set("retry.enabled", json!(enabled)).map(done)?,
        Command::AbortRetry => {
            agent.activity().abort_retry();
            Ok(None)
        }
        Command::Bash { command, exclude_from_context } => {
            let exclude_from_context = exclude_from_context.unwrap_or(false);
            data(agent.bash(ShellLine { command, exclude_from_context, id: reply.id.clone() }).await?)
        }
        Command::AbortBash => {
            agent.activity().abort_bash();
            Ok(None)
        }
        Command::GetSessionStats => data(agent.stats()),
        Command::ExportHtml { output_path } => {
            data(json!({"path": picket_tui::export::of_agent(agent, output_path).await?}))
        }
        Command::SwitchSession { session_path } => {
            data(json!({"cancelled": agent.switch_session(&session_path).await?.cancelled}))
        }
        Command::Fork { entry_id } => data(agent.fork(&entry_id, ForkPosition::Before).await?),
        Command::Clone => data(agent.clone_session().await?),
        Command::GetForkMessages => data(json!({"messages": agent.transcript().fork_messages()})),
        Command::GetEntries { since } => {
            let session = agent.session();
            let entries = session.entries();
            let after =
                |id| entries.iter().position(|entry| entry.id() == id).context(format!("Entry not found: {id}"));
            let first = since.map(after).transpose()?.map_or(0, |index| index + 1);
            data(json!({"entries": &entries[first..], "leafId": session.leaf_id()}))
        }
        Command::GetTree => {
            let session = agent.session();
            data(TreeData { tree: session.tree(), leaf_id: session.leaf_id() })
        }
        Command::GetLastAssistantText => data(json!({"text": agent.transcript().last_assistant_text()})),
        Command::SetSessionName { name } => {
            ensure!(!name.trim().is_empty(), "Session name cannot be empty");
            agent.transcript().set_name(name.trim()).map(done)?
        }
        Command::GetCommands => data(json!({"commands": agent.loadout().commands()})),
        Command::Unknown => bail!("Unknown command: {}", reply.command),
    }
}

fn state(agent: &Agent) -> Value {
    let settings = agent.settings();
    let (file, id, name) = {
        let session = agent.session();
        (json!(session.file().map(|file| file.to_string_lossy())), json!(session.id()), json!(session.name()))
    };
    let mut state = json!({
        "model": agent.selection().model(),
        "thinkingLevel": agent.selection().thinking_level(),
        "isStreaming": agent.activity().is_streaming(),
        "isCompacting": agent.activity().is_compacting(),
        "steeringMode": settings.steering_mode,
        "followUpMode": settings.follow_up_mode,
        "sessionFile": file,
        "sessionId": id,
        "sessionName": name,
        "autoCompactionEnabled": settings.compaction.enabled,
        "messageCount": agent.transcript().messages().len(),
        "pendingMessageCount": agent.queues().pending_message_count(),
    });
    if let Some(fields) = state.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    state
}

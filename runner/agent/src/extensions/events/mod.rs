//! Pi's extension events as types. Each names what its handlers may rewrite and what they may answer, and those two
//! types name the grant that it takes. Nothing else of a zone's reply is ever read.

mod watched;

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use picket_image::messages::extension::Grant;
use picket_models::{Body, Content, CustomMessage, ImageContent, Message, Usage};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use watched::{UiPrompt, Watched};

use super::{Hook, ResourceKind};
use crate::compaction::Preparation;
use crate::events::{CallRef, CompactionReason, Delivery, ForkPosition, InputSource, TreeOptions};
use crate::resources::PromptOptions;
use crate::session::Entry;
use crate::tools::BashResult;

/// Serialised, it is the fields that no handler can change.
pub(crate) trait HookEvent: Serialize + Send + Sync {
    /// The fields that handlers can change.
    type Open: Reply + Serialize;
    type Answer: Reply;

    fn hook(&self) -> Hook;
}

/// A part of a zone's reply.
pub(crate) trait Reply: DeserializeOwned + Send + Sync {
    /// `None` when the part means nothing, whoever sends it.
    const NEEDS: Option<Grant>;
}

macro_rules! replies {
    ($($grant:expr => $($reply:ty),+;)+) => {
        $($(impl Reply for $reply {
            const NEEDS: Option<Grant> = $grant;
        })+)+
    };
}

replies! {
    None => Nothing;
    Some(Grant::Basic) => Block, Vec<Discovered>;
    Some(Grant::Rewrite) => Input, Taken, ToolInput, ToolOutput, Prompting, Messages, OneMessage, HeaderList, Payload;
    Some(Grant::Rewrite) => Boundary, InputTaken, Warming;
    Some(Grant::SendMessages) => Vec<CustomMessage>;
    Some(Grant::Session) => Veto, TrustReply;
}

macro_rules! events {
    ($($event:ty: $open:ty, $answer:ty, |$this:pat_param| $hook:expr;)+) => {
        $(impl HookEvent for $event {
            type Open = $open;
            type Answer = $answer;

            fn hook(&self) -> Hook {
                let $this = self;
                $hook
            }
        })+
    };
}

// The event: what handlers may rewrite, what they may answer, and its name.
events! {
    ToolCall<'_>: ToolInput, Block, |_| Hook::ToolCall;
    ToolDone<'_>: ToolOutput, Nothing, |_| Hook::ToolResult;
    ShellLine<'_>: Nothing, Taken, |_| Hook::UserBash;
    Typed: Input, InputTaken, |_| Hook::Input;
    RunStart<'_>: Prompting, Vec<CustomMessage>, |_| Hook::BeforeAgentStart;
    Context: Messages, Nothing, |it| if it.with_system { Hook::ContextWithSystem } else { Hook::Context };
    SendHeaders: HeaderList, Nothing, |_| Hook::BeforeProviderHeaders;
    SendPayload: Payload, Nothing, |_| Hook::BeforeProviderRequest;
    picket_models::WarmingEstimate: Warming, Nothing, |_| Hook::CacheWarmingDecision;
    MessageEnd: OneMessage, Nothing, |_| Hook::MessageEnd;
    Pause<'_>: Boundary, Nothing, |it| if it.turn.is_some() { Hook::TurnEnd } else { Hook::AgentBeforeSettle };
    Discover<'_>: Nothing, Vec<Discovered>, |_| Hook::ResourcesDiscover;
    AskTrust<'_>: Nothing, TrustReply, |_| Hook::ProjectTrust;
    Proposal<'_>: Nothing, Veto, |it| it.name();
    Watched<'_>: Nothing, Nothing, |it| it.name();
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Nothing {}

#[derive(Serialize)]
pub(crate) struct ToolCall<'a>(pub &'a CallRef);

#[derive(Serialize, Deserialize)]
pub(crate) struct ToolInput {
    #[serde(default)]
    pub input: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Block {
    pub reason: Option<String>,
    pub terminate: bool,
}

#[derive(Serialize)]
pub(crate) struct ToolDone<'a> {
    #[serde(flatten)]
    pub call: &'a CallRef,
    pub input: &'a Value,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub terminate: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ToolOutput {
    pub content: Vec<Content>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub structured_content: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    pub is_error: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ShellLine<'a> {
    pub command: &'a str,
    pub exclude_from_context: bool,
    pub cwd: Cow<'a, str>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Taken {
    Result(BashResult),
    Operations(u32),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Typed {
    pub source: InputSource,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streaming_behavior: Option<Delivery>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Input {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<ImageContent>,
}

#[derive(Deserialize)]
pub(crate) struct InputTaken(serde::de::IgnoredAny);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunStart<'a> {
    #[serde(flatten)]
    pub trigger: Trigger<'a>,
    pub system_prompt: String,
}

/// What starts a run.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "messageType", rename_all = "lowercase")]
pub(crate) enum Trigger<'a> {
    User {
        prompt: &'a str,
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        images: &'a [ImageContent],
    },
    Custom {
        message: &'a Message,
    },
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Prompting {
    pub system_prompt_options: PromptOptions,
}

#[derive(Serialize)]
pub(crate) struct Context {
    #[serde(skip)]
    pub with_system: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Messages {
    pub messages: Vec<Arc<Message>>,
}

#[derive(Serialize)]
pub(crate) struct SendHeaders {}

#[derive(Serialize, Deserialize)]
pub(crate) struct HeaderList {
    /// A handler removes a header by setting it to null.
    pub headers: IndexMap<String, Option<String>>,
}

#[derive(Serialize)]
pub(crate) struct SendPayload {}

#[derive(Serialize, Deserialize)]
pub(crate) struct Payload {
    pub payload: Value,
}

#[derive(Serialize)]
pub(crate) struct MessageEnd {}

#[derive(Serialize, Deserialize)]
pub(crate) struct OneMessage {
    pub message: Arc<Message>,
}

/// `turn_end`, or with no turn `agent_before_settle`. A zone works out the event's `context` from its mirror.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Pause<'a> {
    #[serde(flatten)]
    pub turn: Option<EndedTurn<'a>>,
    pub outcome: TurnOutcome,
    pub pending_messages: Vec<Arc<Message>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct EndedTurn<'a> {
    pub turn_index: u32,
    pub message: &'a Message,
    pub tool_results: &'a [Arc<Message>],
    pub message_entry_id: &'a str,
    pub tool_result_entry_ids: Vec<&'a str>,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum TurnOutcome {
    #[default]
    Completed,
    Aborted,
    Error,
}

/// What the handlers of a [`Pause`] ask for.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Boundary {
    pub entries: Vec<Draft>,
    #[serde(rename = "continue")]
    pub go_on: bool,
}

/// An entry that a handler wants appended at a boundary.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub(crate) enum Draft {
    Custom { custom_type: String, data: Option<Value> },
    CustomMessage { custom_type: String, content: Body, display: bool, details: Option<Value> },
    ContextEdit { target_id: String, replacement: Option<Value> },
    Compaction { summary: String, first_kept_entry_id: Option<String>, details: Option<Value>, usage: Option<Usage> },
}

#[derive(Serialize)]
pub(crate) struct Discover<'a> {
    pub cwd: Cow<'a, str>,
    pub reason: Occasion,
}

#[derive(Deserialize)]
pub(crate) struct Discovered {
    pub kind: ResourceKind,
    pub path: PathBuf,
    pub base64: String,
    pub extension: usize,
}

#[derive(Serialize)]
pub(crate) struct AskTrust<'a> {
    pub cwd: Cow<'a, str>,
    pub reason: Occasion,
}

#[derive(Deserialize)]
pub(crate) struct TrustReply {
    pub trusted: bool,
    pub remember: bool,
    pub extension: usize,
}

/// Why a session begins or ends, or a folder is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Occasion {
    Startup,
    Reload,
    New,
    Resume,
    Fork,
    Quit,
}

/// The four `session_before_*` events.
#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub(crate) enum Proposal<'a> {
    Switch {
        reason: Occasion,
        #[serde(skip_serializing_if = "Option::is_none")]
        target_session_file: Option<String>,
    },
    Fork {
        entry_id: &'a str,
        position: ForkPosition,
    },
    Compact {
        preparation: &'a Preparation,
        branch_entries: Vec<Arc<Entry>>,
        reason: CompactionReason,
        will_retry: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        custom_instructions: Option<&'a str>,
    },
    Tree {
        preparation: &'a Move,
    },
}

impl Proposal<'_> {
    fn name(&self) -> Hook {
        match self {
            Self::Switch { .. } => Hook::SessionBeforeSwitch,
            Self::Fork { .. } => Hook::SessionBeforeFork,
            Self::Compact { .. } => Hook::SessionBeforeCompact,
            Self::Tree { .. } => Hook::SessionBeforeTree,
        }
    }
}

/// Pi's `TreePreparation`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    pub target_id: String,
    pub old_leaf_id: Option<String>,
    pub common_ancestor_id: Option<String>,
    pub entries_to_summarize: Vec<Arc<Entry>>,
    #[serde(flatten)]
    pub options: TreeOptions,
    #[serde(skip)]
    pub new_leaf_id: Option<String>,
    #[serde(skip)]
    pub editor_text: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Veto {
    #[serde(default)]
    pub cancel: bool,
    /// Read only if nobody cancels.
    #[serde(flatten)]
    pub offer: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub(crate) enum Warming {
    Warm,
    Stop,
}

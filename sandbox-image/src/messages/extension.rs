//! Pi's extension API on the link: what the host asks of an extension zone, and everything that such a zone can send.
//!
//! Values in Pi's own shapes (messages, entries, tool definitions, events) cross as JSON, and the agent parses them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use ts_rs::TS;

use super::models::ModelsCall;
use super::ui::UiCall;

/// A part of the extension API that a trust level has or lacks as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub enum Grant {
    /// Add tools, commands and UI, keep session state, watch events and block a call.
    Basic,
    Rewrite,
    Replace,
    Editor,
    SendMessages,
    CallTools,
    Models,
    Session,
    Broadcast,
}

/// Runs every factory afresh, and makes the earlier ones' `pi` and contexts stale.
#[derive(Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub files: Vec<ExtensionFile>,
    /// Whether the files are read again, not only their factories run.
    pub reread: bool,
    pub cwd: String,
    pub mode: Mode,
    pub has_ui: bool,
    pub is_project: bool,
    /// What the zone lacks, and the error to throw for each. The host checks again on every message.
    pub withheld: Vec<(Grant, String)>,
    /// The names that only [`Grant::Replace`] can take.
    pub taken_tools: Vec<String>,
    pub taken_commands: Vec<String>,
}

#[derive(Clone, Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct ExtensionFile {
    pub path: String,
    pub source_info: Value,
}

/// Pi's `ctx.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Tui,
    Rpc,
    Json,
    Print,
}

/// An error of one extension. `extension` is, here and below, its index in [`Load::files`].
#[derive(Debug, Deserialize, TS)]
pub struct LoadFailure {
    pub extension: usize,
    pub error: String,
}

/// Updates the mirror that synchronous getters read.
#[derive(Debug, Default, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct MirrorDelta {
    /// The named values that changed.
    #[ts(type = "Record<string, unknown>")]
    pub values: BTreeMap<&'static str, Arc<RawValue>>,
    /// Whether the entries that the zone has are of another session.
    pub clear_entries: bool,
    #[ts(type = "unknown[]")]
    pub new_entries: Vec<Box<RawValue>>,
}

/// Runs extension code. `id` names the job in [`Abort`] and in [`ZoneCall::Progress`].
#[derive(Debug, Serialize, TS)]
pub struct Start {
    pub id: u32,
    pub job: Job,
}

/// Fires the signal of a job, which still replies.
#[derive(Debug, Serialize, TS)]
pub struct Abort {
    pub id: u32,
}

/// A `pi.events.emit`, on its way from one zone to the others.
#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct Broadcast {
    pub channel: String,
    pub data: Option<Value>,
}

/// Output of a tool that the zone called.
#[derive(Debug, Serialize, TS)]
pub struct ToolProgress {
    pub call: u32,
    pub update: Value,
}

/// Answered at once, unless the zone is stuck.
#[derive(Debug, Serialize, TS)]
pub struct Ping;

#[derive(Debug, Serialize, TS)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Job {
    /// Runs the zone's handlers for one of Pi's events. Reply: [`Handled`].
    Event {
        event: Arc<Map<String, Value>>,
        /// The first and the last extension whose turn it is.
        turn: (usize, usize),
    },
    /// A tool's `prepareArguments`. Reply: the arguments.
    PrepareArguments {
        extension: usize,
        name: String,
        arguments: Value,
    },
    /// A tool's `prepareLoadout`. Reply: its changes, or null.
    PrepareLoadout {
        extension: usize,
        name: String,
    },
    /// A tool's `directCallError`, about the call of `called`. Reply: the text, or null.
    DirectCallError {
        extension: usize,
        name: String,
        called: String,
    },
    /// Reply: Pi's `AgentToolResult`.
    Tool {
        extension: usize,
        name: String,
        call_id: String,
        arguments: Value,
    },
    Command {
        extension: usize,
        name: String,
        arguments: String,
    },
    /// Reply: Pi's `AutocompleteItem[]`, or null.
    Complete {
        extension: usize,
        name: String,
        prefix: String,
    },
    /// The handlers of the flags that were given.
    Flags,
    /// A function that the zone passed in a call: `setup` or `withSession`.
    Callback {
        callback: u32,
    },
    /// The `operations.exec` that a `user_bash` handler returned. Reply: the exit code, or null.
    Shell {
        operations: u32,
        command: String,
        cwd: String,
    },
}

/// What a zone's handlers made of an event.
#[derive(Debug, Default, Deserialize, TS)]
#[serde(default)]
pub struct Handled {
    /// The event's fields that they changed, in place or through their results.
    pub changes: Map<String, Value>,
    /// What is left of their results: a block, a cancellation, added messages, paths.
    pub result: Option<Value>,
}

/// Everything that a zone can send to the agent.
#[derive(Debug, Deserialize, TS)]
#[serde(tag = "method", content = "params", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ZoneCall {
    Register {
        extension: usize,
        item: Registration,
    },
    /// Something that the user should know about an extension, or about the zone when none is named.
    Report {
        extension: Option<usize>,
        problem: Problem,
    },
    /// What an extension wrote to its console.
    Print {
        text: String,
    },
    /// Output of the job `id`: a tool's update, or a chunk of a shell's output.
    Progress {
        id: u32,
        update: Value,
    },
    Ask {
        extension: usize,
        dialog: Dialog,
    },
    Show {
        extension: usize,
        update: UiUpdate,
    },
    RenderPrompt {
        options: Value,
    },
    WaitForIdle,
    /// Whether a component of the zone's waits for the user. The host tells every zone, and stops this one's deadlines.
    Prompting {
        open: bool,
    },

    /// `id` is the one under which the zone already shows the entry.
    AppendEntry {
        id: String,
        custom_type: String,
        data: Option<Value>,
    },
    /// Any entry, from the `setup` step of a new session.
    SeedEntry {
        entry: Value,
    },
    AppendUsage {
        record: Value,
    },
    SetSessionName {
        name: String,
    },
    SetLabel {
        entry_id: String,
        label: Option<String>,
    },

    SendMessage {
        message: Value,
        options: Value,
    },
    SendUserMessage {
        content: Value,
        options: Value,
    },
    Broadcast(Broadcast),

    /// `registerMcpServer`, or with no `config` its opposite. The server runs in this zone, or under its network policy.
    McpServer {
        extension: usize,
        name: String,
        config: Option<Value>,
    },

    SetActiveTools {
        names: Vec<String>,
    },
    /// `ctx.executeTool`. Updates come back as [`ToolProgress`] with `call`.
    CallTool {
        call: u32,
        parent_id: String,
        name: String,
        arguments: Value,
    },
    /// A tool made by one of Pi's built-in factories. It runs in the tools zone.
    CallBuiltin {
        call: u32,
        call_id: String,
        name: String,
        cwd: String,
        arguments: Value,
    },
    /// The zone's `pi` command. Its output comes back as a tool's updates do.
    ChildSession {
        call: u32,
        request: super::child::ChildRequest,
    },
    /// `createLocalBashOperations`, in the tools zone too. Reply: the exit code, or null.
    CallShell {
        call: u32,
        command: String,
        cwd: String,
    },
    /// Waits for a file's turn in the mutation queue, and holds it while the zone runs `callback`.
    WithFile {
        path: String,
        callback: u32,
    },

    SetModel {
        provider: String,
        id: String,
    },
    SetThinkingLevel {
        level: String,
    },

    Interrupt,
    Shutdown,
    Compact {
        instructions: Option<String>,
    },
    NewSession {
        parent: Option<String>,
        setup: Option<u32>,
    },
    Fork {
        entry_id: String,
        position: Option<String>,
    },
    NavigateTree {
        target_id: String,
        options: Value,
    },
    SwitchSession {
        path: String,
    },
    Reload,

    Models(ModelsCall),
    Ui(UiCall),
}

#[derive(Debug, Serialize, Deserialize, TS)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Registration {
    /// All the events that the extension now handles.
    Events {
        names: Vec<String>,
    },
    Tool {
        definition: Value,
        prepares_arguments: bool,
    },
    /// A namespace whose tools are still coming.
    Pending {
        name: String,
        description: Option<String>,
    },
    /// Its tools have come, or with `error` never will.
    Settled {
        name: String,
        error: Option<String>,
    },
    Command {
        name: String,
        description: Option<String>,
        completes: bool,
    },
    Flag {
        name: String,
        description: Option<String>,
        kind: FlagKind,
        has_handler: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
pub enum FlagKind {
    Boolean,
    String,
    /// Declared with no type: a value is optional.
    Either,
}

#[derive(Debug, Deserialize, TS)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Problem {
    /// Extension code threw while it handled `event`.
    Error { event: String, error: String },
    /// The guest threw instead of making a call for which the zone has no grant.
    Refused { call: String, grant: Grant },
    /// A part of Pi's API that Picket lacks.
    Unsupported { feature: String },
}

/// One of Pi's plain dialogs. The guest withdraws it by cancelling the call; `timeout` is there to be shown.
#[derive(Clone, Debug, Serialize, Deserialize, TS)]
#[serde(tag = "method", rename_all = "camelCase")]
pub enum Dialog {
    Select { title: String, options: Vec<String>, timeout: Option<u32> },
    Confirm { title: String, message: String, timeout: Option<u32> },
    Input { title: String, placeholder: Option<String>, timeout: Option<u32> },
    Editor { title: String, prefill: Option<String> },
}

#[derive(Clone, Debug, Deserialize, TS)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum UiUpdate {
    Notify { message: String, level: Option<NotifyLevel> },
    Status { key: String, text: Option<String> },
    Widget { key: String, lines: Option<Vec<String>>, placement: Option<Placement> },
    Title { title: String },
    EditorText { text: String },
    Paste { text: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
pub enum NotifyLevel {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub enum Placement {
    AboveEditor,
    BelowEditor,
}

messages! {
    requests {
        "extension.load": Load => Vec<LoadFailure>,
        "extension.mirror": MirrorDelta => (),
        "extension.start": Start => Value,
        "extension.abort": Abort => (),
        "extension.broadcast": Broadcast => (),
        "extension.toolProgress": ToolProgress => (),
        "extension.ping": Ping => (),
    }
    types { ZoneCall, Handled }
}

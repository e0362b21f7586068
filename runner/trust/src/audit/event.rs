//! What the audit log records. No event has a field for the value of a key or a secret.

use std::path::{Path, PathBuf};

use picket_policy::{Level, ZoneId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// `picket` is its version, and `commit` the workspace's `HEAD`.
    RunStarted {
        user: String,
        machine: String,
        picket: String,
        commit: Option<String>,
    },
    /// `turns` and `cost` count every request to a model.
    RunEnded {
        outcome: Outcome,
        exit_code: u8,
        turns: u64,
        cost: f64,
    },
    /// The first request of a session to a model, and where it goes.
    ModelUsed {
        model: String,
        origin: String,
    },
    /// The SHA-256 and the length of a prompt's text.
    Prompt {
        digest: String,
        bytes: u64,
    },
    /// An `@` argument.
    FileSent {
        path: String,
        digest: String,
        bytes: u64,
    },
    /// What differs in the workspace after a prompt, whatever changed it. `files` count from `workspace`.
    FilesChanged {
        workspace: String,
        files: Vec<String>,
        /// The stage that has the changes, when the host's files do not.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stage: Option<String>,
    },
    /// `audit.keep` has dropped the records up to this one.
    LogTrimmed {
        through: u64,
        hash: String,
    },
    /// A trust decision, for a run or for the store. `by` names what decided.
    Trust {
        path: PathBuf,
        level: Level,
        digest: Option<String>,
        by: String,
    },
    TrustRevoked {
        path: PathBuf,
    },
    /// Gated resources that were written during a run.
    GatedChanged {
        files: Vec<PathBuf>,
    },
    /// The merged policy that a run is under.
    Policy {
        digest: String,
    },
    Image {
        name: String,
        digest: String,
    },
    /// The team profile that a run is under, or that was adopted.
    Profile {
        name: String,
        revision: u64,
        digest: String,
        signer: String,
    },
    ProfileRefused {
        source: String,
        reason: String,
    },
    ProfileRemoved,
    ExtensionLoaded {
        zone: ZoneId,
        path: PathBuf,
        digest: String,
    },
    ToolRegistered {
        zone: ZoneId,
        tool: String,
    },
    ToolsEnabled {
        tools: Vec<String>,
    },
    ToolRevoked {
        tool: String,
        reason: String,
    },
    /// A call with the input that is left after every handler. `zone` is where the tool runs.
    ToolCall {
        zone: ZoneId,
        tool: String,
        id: String,
        input: Value,
        /// The `shellCommandPrefix` that a shell ran first.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        prefix: Option<String>,
        verdict: Verdict,
    },
    /// How the call whose record has the number `call` ended. `path` is from its input.
    ToolResult {
        zone: ZoneId,
        tool: String,
        call: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        path: Option<String>,
        #[serde(flatten)]
        end: CallEnd,
    },
    /// A connection has ended. The bytes are those on the wire, as the host saw them.
    Transfer {
        zone: ZoneId,
        host: String,
        port: u16,
        sent: u64,
        received: u64,
        duration_ms: u64,
    },
    /// A tunnel, a forward or one request. `request` is a method and a path, without the query.
    Connection {
        zone: ZoneId,
        host: String,
        port: u16,
        request: Option<String>,
        verdict: Verdict,
    },
    SecretUsed {
        zone: ZoneId,
        name: String,
        host: String,
    },
    /// A zone's own request to a model, made through the host.
    ModelCall {
        zone: ZoneId,
        model: String,
        verdict: Verdict,
    },
    /// A zone's `pi` command. The child's own records carry `child` as their session.
    ChildSession {
        zone: ZoneId,
        child: String,
        model: String,
        verdict: Verdict,
    },
    /// A message from a zone that its grants do not cover.
    CallRefused {
        zone: ZoneId,
        call: String,
        reason: String,
    },
    /// A write that the sandbox refused, as the call's output showed it.
    WriteRefused {
        zone: ZoneId,
        path: String,
        rule: String,
    },
    /// A covered file that the host changed at a zone's request.
    WriteGranted {
        zone: ZoneId,
        path: String,
        rule: String,
    },
    /// A file outside the sandbox that the user let the model read.
    FileLent {
        path: String,
    },
    /// What the user allowed during a session.
    Granted {
        grant: String,
    },
    ZoneStopped {
        zone: ZoneId,
        reason: String,
    },
    Quarantined {
        path: PathBuf,
        id: String,
    },
    QuarantineRestored {
        path: PathBuf,
        id: String,
    },
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Completed,
    Failed,
    Denied,
    Budget,
    Aborted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallEnd {
    pub failed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i64>,
    /// One line. Never a command's output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub duration_ms: u64,
}

/// Whether an action went ahead, and the rule, handler or answer that decided.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub allowed: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub rule: String,
}

impl Verdict {
    pub fn allowed(rule: impl Into<String>) -> Self {
        Self { allowed: true, rule: rule.into() }
    }

    pub fn denied(rule: impl Into<String>) -> Self {
        Self { allowed: false, rule: rule.into() }
    }
}

impl Event {
    pub fn verdict(&self) -> Option<&Verdict> {
        match self {
            Self::ChildSession { verdict, .. }
            | Self::ToolCall { verdict, .. }
            | Self::Connection { verdict, .. }
            | Self::ModelCall { verdict, .. } => Some(verdict),
            _ => None,
        }
    }

    /// Whether something was attempted and stopped.
    pub fn is_denial(&self) -> bool {
        matches!(
            self,
            Self::CallRefused { .. }
                | Self::WriteRefused { .. }
                | Self::Quarantined { .. }
                | Self::ProfileRefused { .. }
        ) || self.verdict().is_some_and(|verdict| !verdict.allowed)
    }

    pub fn zone(&self) -> Option<ZoneId> {
        match self {
            Self::ExtensionLoaded { zone, .. }
            | Self::ToolRegistered { zone, .. }
            | Self::ToolCall { zone, .. }
            | Self::Connection { zone, .. }
            | Self::ToolResult { zone, .. }
            | Self::Transfer { zone, .. }
            | Self::SecretUsed { zone, .. }
            | Self::ModelCall { zone, .. }
            | Self::ChildSession { zone, .. }
            | Self::CallRefused { zone, .. }
            | Self::WriteRefused { zone, .. }
            | Self::WriteGranted { zone, .. }
            | Self::ZoneStopped { zone, .. } => Some(*zone),
            _ => None,
        }
    }

    /// The value of the record's `event` field.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::RunStarted { .. } => "run_started",
            Self::RunEnded { .. } => "run_ended",
            Self::ModelUsed { .. } => "model_used",
            Self::Prompt { .. } => "prompt",
            Self::FileSent { .. } => "file_sent",
            Self::FilesChanged { .. } => "files_changed",
            Self::LogTrimmed { .. } => "log_trimmed",
            Self::ToolResult { .. } => "tool_result",
            Self::Transfer { .. } => "transfer",
            Self::Trust { .. } => "trust",
            Self::TrustRevoked { .. } => "trust_revoked",
            Self::GatedChanged { .. } => "gated_changed",
            Self::Policy { .. } => "policy",
            Self::Image { .. } => "image",
            Self::Profile { .. } => "profile",
            Self::ProfileRefused { .. } => "profile_refused",
            Self::ProfileRemoved => "profile_removed",
            Self::ExtensionLoaded { .. } => "extension_loaded",
            Self::ToolRegistered { .. } => "tool_registered",
            Self::ToolsEnabled { .. } => "tools_enabled",
            Self::ToolRevoked { .. } => "tool_revoked",
            Self::ToolCall { .. } => "tool_call",
            Self::Connection { .. } => "connection",
            Self::SecretUsed { .. } => "secret_used",
            Self::ModelCall { .. } => "model_call",
            Self::ChildSession { .. } => "child_session",
            Self::CallRefused { .. } => "call_refused",
            Self::WriteRefused { .. } => "write_refused",
            Self::WriteGranted { .. } => "write_granted",
            Self::FileLent { .. } => "file_lent",
            Self::Granted { .. } => "granted",
            Self::ZoneStopped { .. } => "zone_stopped",
            Self::Quarantined { .. } => "quarantined",
            Self::QuarantineRestored { .. } => "quarantine_restored",
        }
    }

    /// The files that the event is about. A relative one counts from the record's project.
    pub fn files(&self) -> Vec<PathBuf> {
        match self {
            Self::FilesChanged { workspace, files, .. } => {
                files.iter().map(|file| Path::new(workspace).join(file)).collect()
            }
            Self::GatedChanged { files } => files.clone(),
            Self::ToolCall { input, .. } => input["path"].as_str().map(PathBuf::from).into_iter().collect(),
            Self::ToolResult { path, .. } => path.iter().map(PathBuf::from).collect(),
            Self::FileSent { path, .. }
            | Self::FileLent { path }
            | Self::WriteRefused { path, .. }
            | Self::WriteGranted { path, .. } => vec![path.into()],
            Self::Quarantined { path, .. } | Self::QuarantineRestored { path, .. } => vec![path.clone()],
            _ => Vec::new(),
        }
    }
}

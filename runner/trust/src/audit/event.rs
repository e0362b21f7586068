//! What the audit log records. No event has a field for the value of a key or a secret.

use std::path::{Path, PathBuf};

use picket_policy::{Level, ZoneId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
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

    /// The event for a table. It quotes zones, so it is cleaned where it is shown.
    pub fn summary(&self) -> String {
        let subject = match self {
            Self::Trust { path, level, by, .. } => format!("{} is {level} ({by})", path.display()),
            Self::TrustRevoked { path } => path.display().to_string(),
            Self::GatedChanged { files } => {
                files.iter().map(|file| file.to_string_lossy()).collect::<Vec<_>>().join(", ")
            }
            Self::Policy { digest } => short(digest),
            Self::Image { name, digest } => format!("{name} {}", short(digest)),
            Self::Profile { name, revision, signer, .. } => format!("{name}, revision {revision}, signed by {signer}"),
            Self::ProfileRefused { source, reason } => format!("{source}: {reason}"),
            Self::ProfileRemoved => String::new(),
            Self::ExtensionLoaded { path, digest, .. } => format!("{} {}", in_snapshot(path).display(), short(digest)),
            Self::ToolRegistered { tool, .. } => tool.clone(),
            Self::ToolsEnabled { tools } => tools.join(", "),
            Self::ToolRevoked { tool, reason } => format!("{tool}: {reason}"),
            Self::ToolCall { tool, input, prefix: None, .. } => format!("{tool} {input}"),
            Self::ToolCall { tool, input, prefix: Some(prefix), .. } => format!("{tool} {input} after {prefix:?}"),
            Self::Connection { host, port, request: None, .. } => format!("{host}:{port}"),
            Self::Connection { host, port, request: Some(request), .. } => format!("{host}:{port} {request}"),
            Self::SecretUsed { name, host, .. } => format!("{name} to {host}"),
            Self::ModelCall { model, .. } => model.clone(),
            Self::ChildSession { child, model, .. } => format!("{child} on {model}"),
            Self::CallRefused { call, reason, .. } => format!("{call}: {reason}"),
            Self::WriteRefused { path, rule, .. } | Self::WriteGranted { path, rule, .. } => format!("{path} ({rule})"),
            Self::FileLent { path: subject } | Self::Granted { grant: subject } => subject.clone(),
            Self::ZoneStopped { reason, .. } => reason.clone(),
            Self::Quarantined { path, id } | Self::QuarantineRestored { path, id } => {
                format!("{} ({id})", path.display())
            }
        };
        let subject = match subject.char_indices().nth(SUBJECT_CHARS) {
            Some((end, _)) => format!("{}…", &subject[..end]),
            None => subject,
        };
        match self.verdict() {
            Some(Verdict { allowed: false, rule }) => format!("{subject} ({rule})"),
            _ => subject,
        }
    }
}

const SUBJECT_CHARS: usize = 160;

fn short(digest: &str) -> String {
    digest.trim_start_matches("sha256:").chars().take(12).collect()
}

/// `path` without the snapshot that holds it, whose name is a whole digest.
fn in_snapshot(path: &Path) -> &Path {
    let is_snapshot = |folder: &&Path| folder.file_name().is_some_and(|name| name.len() == 64);
    path.ancestors().skip(1).find(is_snapshot).and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(path)
}

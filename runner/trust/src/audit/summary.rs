//! An event in a few words.

use std::fmt;
use std::path::Path;

use super::{CallEnd, Event, Outcome, Verdict};

impl Event {
    /// The event for a table. It quotes zones, so it is cleaned where it is shown.
    pub fn summary(&self) -> String {
        let subject = match self {
            Self::RunStarted { user, machine, picket, commit } => {
                let commit = commit.as_ref().map(|commit| format!(", at commit {}", short(commit)));
                format!("{user} on {machine}, Picket {picket}{}", commit.unwrap_or_default())
            }
            Self::RunEnded { outcome, exit_code, turns, cost } => {
                format!("{outcome}, exit code {exit_code}, turns: {turns}, ${cost:.4}")
            }
            Self::ModelUsed { model, origin } => format!("{model} at {origin}"),
            Self::Prompt { digest, bytes } => format!("{}, {bytes} bytes", short(digest)),
            Self::FileSent { path, bytes, .. } => format!("{path}, {bytes} bytes"),
            Self::FilesChanged { files, stage: None, .. } => files.join(", "),
            Self::FilesChanged { files, stage: Some(stage), .. } => {
                format!("in the stage {stage}: {}", files.join(", "))
            }
            Self::LogTrimmed { through, .. } => format!("records up to {through}"),
            Self::ToolResult { tool, path: None, end, .. } => format!("{tool}: {end}"),
            Self::ToolResult { tool, path: Some(path), end, .. } => format!("{tool} {path}: {end}"),
            Self::Transfer { host, port, sent, received, .. } => {
                format!("{host}:{port}, {sent} bytes sent, {received} received")
            }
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

impl fmt::Display for CallEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.exit_code, &self.error) {
            (Some(code), _) => write!(f, "exit code {code}")?,
            (None, Some(error)) => write!(f, "failed ({error})")?,
            (None, None) => f.write_str(if self.failed { "failed" } else { "ok" })?,
        }
        write!(f, ", {} ms", self.duration_ms)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Denied => "denied",
            Self::Budget => "budget",
            Self::Aborted => "aborted",
        })
    }
}

//! Why the agent could not do what it was asked.

use picket_models::Failure;
use picket_trust::audit::AuditError;

use super::HostError;
use crate::extensions::JobError;
use crate::resources::BadSectionName;
use crate::session::SessionError;
use crate::tools::ToolError;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("Agent is already processing. Set streamingBehavior to steer or followUp to queue the message")]
    AlreadyRunning,
    #[error("{0} is under way. Wait for it to end, or abort it")]
    Busy(&'static str),
    #[error("the agent is shutting down")]
    Closed,
    #[error("the extension command /{0} cannot be queued. Send it as a prompt")]
    QueuedCommand(String),
    #[error("{0} messages are waiting already, which is the limit")]
    QueueFull(usize),
    #[error("Entry {0} not found in this session")]
    NoSuchEntry(String),
    #[error("entry {0} is not a message of the user's, so the session cannot be forked before it")]
    NotAUserMessage(String),
    #[error("the session is empty, so there is nothing to clone")]
    EmptySession,
    #[error("Already compacted: nothing has happened since the last compaction")]
    AlreadyCompacted,
    #[error("Nothing to compact: the whole session fits in compaction.keepRecentTokens")]
    NothingToCompact,
    #[error("Compaction cancelled")]
    Cancelled,
    #[error("the model wrote no usable summary: {0}")]
    Summary(&'static str),
    #[error("invalid tool list: {0}")]
    ToolList(&'static str),
    #[error("the command was not run: {0}")]
    Refused(crate::admission::Refused),
    #[error(transparent)]
    Model(#[from] Failure),
    #[error(transparent)]
    Session(#[from] SessionError),
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error(transparent)]
    Section(#[from] BadSectionName),
    #[error(transparent)]
    Tool(#[from] ToolError),
    #[error(transparent)]
    Extension(#[from] JobError),
    #[error(transparent)]
    Host(HostError),
}

//! Why a model call failed, and whether to try again.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The caller cancelled.
    Aborted,
    /// Overload, a rate limit, or a connection that failed, stalled or broke off. Trying again may help.
    Transient,
    /// The request does not fit the context window. Compacting may help.
    Overflow,
    /// There is no key, or the provider refused it.
    Auth,
    /// Anything that will fail again in the same way.
    Fatal,
}

/// The message never holds a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// The wait that the provider asked for.
    pub retry_after: Option<Duration>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None }
    }

    pub fn fatal(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Fatal, message)
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Transient, message)
    }

    pub fn is_retryable(&self) -> bool {
        self.kind == FailureKind::Transient
    }

    pub fn is_overflow(&self) -> bool {
        self.kind == FailureKind::Overflow
    }
}

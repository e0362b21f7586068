//! The policy's answer: the decision, the rule that made it, and what would change it.

use std::fmt;

use serde::Serialize;

use crate::{Grant, Source, Sourced};

/// Ordered, so the strictest is `max()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}

/// What would allow something that is not allowed.
#[derive(Clone, Debug)]
pub enum Remedy {
    /// An entry in the user's policy, which `pi policy allow` writes.
    Grant(Grant),
    /// Only a change to the rule that decided.
    EditRule,
    /// Only a change by whoever owns this lock.
    Locked(Source),
    /// A command to run on the host.
    Run(String),
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grant(grant) => write!(f, "To allow it, run on the host: {}", grant.command()),
            Self::Run(command) => write!(f, "To allow it, run on the host: {command}"),
            Self::EditRule => f.write_str("To allow it, that rule must be changed."),
            Self::Locked(lock) => write!(f, "It is locked by the {lock}, so only that policy's owner can allow it."),
        }
    }
}

/// Shown as the sentence that the model and the user get.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub decision: Decision,
    /// What was asked about: `example.com:443`, `the tool write`.
    pub subject: String,
    /// The rule that decided, as `key = value`, and where it was written.
    pub rule: Sourced<String>,
    /// `None` when it is allowed, or when nothing can allow it.
    pub remedy: Option<Remedy>,
}

impl Verdict {
    pub fn is_allowed(&self) -> bool {
        self.decision == Decision::Allow
    }

    /// The rule that decided, with its source.
    pub fn reason(&self) -> String {
        format!("{} ({})", self.rule.value, self.rule.source)
    }

    /// A denial by a rule of Picket's own.
    pub fn refusal(subject: impl Into<String>, rule: impl Into<String>, remedy: Option<Remedy>) -> Self {
        Self { decision: Decision::Deny, subject: subject.into(), rule: Sourced::built_in(rule.into()), remedy }
    }

    /// The verdict of a value in a file. A denial or question that the user cannot lift needs that rule changed.
    pub(crate) fn by(decision: Decision, subject: &str, key: &str, rule: &Sourced<impl fmt::Display>) -> Self {
        Self {
            decision,
            subject: subject.to_owned(),
            rule: Sourced { value: format!("{key} = {}", rule.value), source: rule.source.clone() },
            remedy: (decision != Decision::Allow).then_some(Remedy::EditRule),
        }
    }

    /// Allowed, since no rule says otherwise.
    pub(crate) fn unopposed(subject: &str, rule: &str) -> Self {
        Self { decision: Decision::Allow, ..Self::refusal(subject, rule, None) }
    }

    pub(crate) fn with_remedy(self, remedy: Remedy) -> Self {
        Self { remedy: Some(remedy), ..self }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = match self.decision {
            Decision::Allow => "allows",
            Decision::Ask => "needs approval for",
            Decision::Deny => "denies",
        };
        write!(f, "Policy {outcome} {}: {}.", self.subject, self.reason())?;
        self.remedy.as_ref().map_or(Ok(()), |remedy| write!(f, " {remedy}"))
    }
}

impl std::error::Error for Verdict {}

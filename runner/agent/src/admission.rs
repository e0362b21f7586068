//! The one way to a tool. Whoever asks, a call passes the gates, policy, the user where policy says so, and the log.
//! Only then is there a [`Permit`], and no tool runs without one.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use picket_policy::{Decision, Policy, Tier, ZoneId};
use picket_trust::approval::{Approvals, Denial, Request};
use picket_trust::audit::{Audit, AuditError, Event, Verdict};
use picket_trust::live::Live;
use picket_trust::user::Topic;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::preview;
use crate::receipt::Receipt;
use crate::settings::SettingsStore;

/// The tool whose rules bind every way to a shell.
pub const BASH: &str = "bash";

/// Who asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asker {
    /// The model, or a tool that it called.
    Model,
    /// An extension that uses a built-in tool.
    Zone(ZoneId),
    /// The user, with a `!` line. They are not asked about their own command.
    Line,
    /// The user, with `pi sandbox shell`.
    Shell,
    /// The user, with `/output`.
    Output,
}

pub struct Attempt<'a> {
    /// Where the tool runs.
    pub zone: ZoneId,
    pub tool: &'a str,
    pub id: &'a str,
    pub input: Value,
}

/// Leave to run one tool once, with this input.
#[derive(Debug)]
pub struct Permit {
    tool: String,
    input: Value,
    prefix: Option<String>,
    receipt: Receipt,
}

impl Permit {
    /// Take it when the call starts, and tell it how the call ended.
    pub fn receipt(&mut self) -> Receipt {
        self.receipt.start()
    }

    pub fn tool(&self) -> &str {
        &self.tool
    }

    pub fn input(&self) -> &Value {
        &self.input
    }

    pub fn into_input(self) -> Value {
        self.input
    }

    /// What the shell runs: the command after the `shellCommandPrefix` that the log has.
    pub fn script(&self) -> String {
        let command = self.input["command"].as_str().unwrap_or_default();
        self.prefix.as_ref().map_or_else(|| command.to_owned(), |prefix| format!("{prefix}\n{command}"))
    }
}

/// A gate's no.
#[derive(Clone, Debug)]
pub struct Blocked {
    /// For whoever asked.
    pub reason: String,
    /// For the log.
    pub rule: String,
    pub terminate: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Refused {
    #[error("Operation aborted")]
    Aborted,
    #[error("{}", .0.reason)]
    Blocked(Blocked),
    #[error(transparent)]
    Denied(Denial),
    #[error("The {tool} call was not made, because it cannot be logged: {cause}")]
    Unlogged { tool: String, cause: AuditError },
}

#[async_trait]
pub trait Gates: Sync {
    /// Gates may change `input`. With `wrapper`, only those of other zones of its tier and above are asked.
    async fn judge(&self, input: &mut Value, wrapper: Option<ZoneId>) -> Result<(), Blocked>;
}

/// For `pi sandbox shell`, which loads no extension.
pub struct NoGates;

#[async_trait]
impl Gates for NoGates {
    async fn judge(&self, _: &mut Value, _: Option<ZoneId>) -> Result<(), Blocked> {
        Ok(())
    }
}

#[derive(Clone)]
pub struct Admission {
    policy: Live<Policy>,
    settings: SettingsStore,
    approvals: Approvals,
    audit: Audit,
    /// Admitted calls that an extension is carrying out, and has yet to pass on to the built-in tool of that name.
    wrapped: Arc<Mutex<Vec<Arc<Wrapped>>>>,
}

struct Wrapped {
    zone: ZoneId,
    tool: String,
    input: Value,
}

/// Lets a zone pass an admitted call on, until it is dropped.
pub struct Wrapping(Admission, Arc<Wrapped>);

impl Drop for Wrapping {
    fn drop(&mut self) {
        self.0.wrapped.lock().retain(|other| !Arc::ptr_eq(other, &self.1));
    }
}

impl Admission {
    pub fn new(policy: Live<Policy>, settings: SettingsStore, approvals: Approvals, audit: Audit) -> Self {
        Self { policy, settings, approvals, audit, wrapped: Arc::default() }
    }

    /// The same rules, for a child session that has records of its own.
    pub(crate) fn logging_to(&self, audit: Audit) -> Self {
        Self { audit, ..self.clone() }
    }

    /// Policy comes after the gates, so that it judges, and the log keeps, the input that every gate has left.
    pub async fn admit(
        &self,
        asker: Asker,
        mut attempt: Attempt<'_>,
        gates: &dyn Gates,
        cancel: &CancellationToken,
    ) -> Result<Permit, Refused> {
        let wrapper = self.take_wrapped(asker, &attempt);
        if wrapper.as_ref().is_some_and(|wrapper| wrapper.input == attempt.input) {
            return Ok(self.permit(attempt));
        }
        if let Asker::Zone(zone) = asker {
            self.require_shared(zone).map_err(|blocked| self.refuse(asker, &attempt, blocked))?;
        }
        let is_users = matches!(asker, Asker::Line | Asker::Shell | Asker::Output);
        // A handler may run a `!` line itself, so one that is denied never reaches it.
        if !is_users || self.policy.get().tool(attempt.tool).decision != Decision::Deny {
            let judged = gates.judge(&mut attempt.input, wrapper.as_ref().map(|wrapper| wrapper.zone)).await;
            if cancel.is_cancelled() {
                return Err(Refused::Aborted);
            }
            judged.map_err(|blocked| self.refuse(asker, &attempt, blocked))?;
        }

        let verdict = self.policy.get().tool(attempt.tool);
        let is_own_wrapper = wrapper.is_some_and(|it| it.zone.tier > Tier::Project);
        let approval = match verdict.decision {
            Decision::Allow | Decision::Ask if is_users => Ok("the user's own command".to_owned()),
            Decision::Ask if is_own_wrapper => Ok("the call that it wraps was approved".to_owned()),
            _ => {
                let prefix = self.settings.get().shell_command_prefix.clone();
                let shown = || preview::of(attempt.tool, &attempt.input, prefix.as_deref());
                let detail = if verdict.is_allowed() { String::new() } else { shown() };
                let asked = self.approvals.check(Request { verdict, topic: Topic::Tool, zone: attempt.zone, detail });
                cancel.run_until_cancelled(asked).await.ok_or(Refused::Aborted)?.map(|approval| approval.rule)
            }
        };
        match approval {
            Ok(rule) => {
                let (zone, id) = (attempt.zone, attempt.id);
                let permit = self.permit(attempt);
                self.record(asker, zone, id, &permit, Verdict::allowed(rule))
                    .map(|receipt| Permit { receipt, ..permit })
            }
            Err(denial) => {
                let (zone, id, verdict) = (attempt.zone, attempt.id, Verdict::denied(&denial.rule));
                self.record(asker, zone, id, &self.permit(attempt), verdict).and(Err(Refused::Denied(denial)))
            }
        }
    }

    /// Fails for a zone that policy sets apart. Through the tools it would have all that they have.
    pub(crate) fn require_shared(&self, zone: ZoneId) -> Result<(), Blocked> {
        let Some(rule) = self.policy.get().sets_apart(zone) else { return Ok(()) };
        let rule = format!("{} ({})", rule.value, rule.source);
        let reason =
            format!("Policy denies the {} the use of other tools: {rule}. Remove that key to allow it", zone.title());
        Err(Blocked { reason, rule, terminate: false })
    }

    /// Logs a call that does not go ahead.
    pub(crate) fn refuse(&self, asker: Asker, attempt: &Attempt<'_>, blocked: Blocked) -> Refused {
        let call = self.permit(Attempt { input: attempt.input.clone(), ..*attempt });
        let recorded = self.record(asker, attempt.zone, attempt.id, &call, Verdict::denied(&blocked.rule));
        recorded.err().unwrap_or(Refused::Blocked(blocked))
    }

    /// Notes that `zone` carries out an admitted call. It may then use the built-in tool of that name once: as it is
    /// with the same input, and past the gates of other zones with any other.
    pub(crate) fn wrapping(&self, zone: ZoneId, permit: &Permit) -> Wrapping {
        let wrapped = Arc::new(Wrapped { zone, tool: permit.tool.clone(), input: permit.input.clone() });
        self.wrapped.lock().push(wrapped.clone());
        Wrapping(self.clone(), wrapped)
    }

    fn take_wrapped(&self, asker: Asker, attempt: &Attempt<'_>) -> Option<Arc<Wrapped>> {
        let mut wrapped = self.wrapped.lock();
        let fitting =
            wrapped.iter().enumerate().filter(|(_, it)| asker == Asker::Zone(it.zone) && it.tool == attempt.tool);
        let (index, _) = fitting.max_by_key(|(_, it)| it.input == attempt.input)?;
        Some(wrapped.remove(index))
    }

    fn permit(&self, Attempt { tool, input, .. }: Attempt<'_>) -> Permit {
        let prefix = self.settings.get().shell_command_prefix.clone().filter(|_| tool == BASH);
        Permit { tool: tool.to_owned(), input, prefix, receipt: Receipt::NONE }
    }

    fn record(
        &self,
        asker: Asker,
        zone: ZoneId,
        id: &str,
        call: &Permit,
        verdict: Verdict,
    ) -> Result<Receipt, Refused> {
        let (tool, prefix) = match asker {
            Asker::Line => ("!".to_owned(), call.prefix.clone()),
            Asker::Shell => ("sandbox shell".to_owned(), None),
            Asker::Output => ("/output".to_owned(), None),
            Asker::Model | Asker::Zone(_) => (call.tool.clone(), call.prefix.clone()),
        };
        let (is_allowed, path) = (verdict.allowed, call.input["path"].as_str().map(str::to_owned));
        let event =
            Event::ToolCall { zone, tool: tool.clone(), id: id.into(), input: call.input.clone(), prefix, verdict };
        match self.audit.record_numbered(event) {
            Ok(number) if is_allowed => Ok(Receipt::new(&self.audit, zone, tool, number, path)),
            Ok(_) => Ok(Receipt::NONE),
            Err(cause) => Err(Refused::Unlogged { tool, cause }),
        }
    }
}

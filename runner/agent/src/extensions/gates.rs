//! The two events whose handlers can stop a call. Where one cannot answer, the call is blocked.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use picket_image::messages::extension::Job;
use picket_policy::ZoneId;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::dispatch::Chain;
use super::events::{Block, Nothing, ShellLine, Taken, ToolCall, ToolInput};
use super::job::Order;
use super::{Extensions, JobError, Operations, UserBash};
use crate::admission::Blocked;
use crate::events::CallRef;

/// Whether every gate that must be up is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Passage {
    #[default]
    Open,
    /// Zones are being replaced. Calls wait.
    Changing,
    Shut(String),
}

/// Holds every call back. Dropped without [`Self::end`], it leaves them blocked.
pub struct Changing(Extensions);

impl Changing {
    /// With `missing`, which says what is down and what to do, calls are blocked until a later change brings it back.
    pub fn end(self, missing: Option<String>) {
        self.0.0.passage.send_replace(missing.map_or(Passage::Open, Passage::Shut));
    }
}

impl Drop for Changing {
    fn drop(&mut self) {
        if *self.0.0.passage.borrow() == Passage::Changing {
            self.0
                .0
                .passage
                .send_replace(Passage::Shut("the extensions were not loaded to the end. Run /reload".into()));
        }
    }
}

/// Which gates judge a call.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bench {
    /// The zone that makes the call, if an extension does.
    pub caller: Option<ZoneId>,
    /// The zone whose wrapper passes the call on. Its own gates and those of lower tiers have had their say.
    pub wrapper: Option<ZoneId>,
}

impl Extensions {
    pub fn begin_change(&self) -> Changing {
        self.0.passage.send_replace(Passage::Changing);
        Changing(self.clone())
    }

    /// Each extension that is loaded, by its zone and the path that the user knows, and whether it is a gate.
    pub fn loaded(&self) -> Vec<(ZoneId, PathBuf, bool)> {
        self.zones().iter().flat_map(|zone| zone.loaded()).collect()
    }

    /// Lets the gates see a call, least trusted zone first. They may change `input`.
    pub(crate) async fn tool_call(
        &self,
        call: &CallRef,
        input: &mut Value,
        Bench { caller, wrapper }: Bench,
        cancel: &CancellationToken,
    ) -> Result<(), Blocked> {
        let blocked =
            |reason: String, terminate| Blocked { rule: format!("a tool_call handler: {reason}"), reason, terminate };
        self.passage(caller.is_none(), cancel).await?;
        let mut chain = Chain::new(self, ToolCall(call), ToolInput { input: input.take() }).cancel_on(cancel);
        // A gate that uses a tool itself would be asked about that call too, without end.
        let is_due = |zone: ZoneId| wrapper.is_none_or(|wrapper| zone != wrapper && zone.tier >= wrapper.tier);
        chain.only(|zone| is_due(zone.zone) && !(Some(zone.zone) == caller && zone.is_judging()));
        let verdict = chain.gate().await;
        *input = chain.open.input;
        match verdict {
            Ok(None) => Ok(()),
            Ok(Some((_, Block { reason, terminate }))) => {
                let reason = reason.filter(|reason| !reason.is_empty());
                Err(blocked(reason.unwrap_or_else(|| "An extension blocked this call".to_owned()), terminate))
            }
            Err(JobError::Thrown(error)) => Err(blocked(error, false)),
            Err(error) => Err(blocked(format!("The call is blocked: {error}"), false)),
        }
    }

    /// Who runs a `!` line.
    pub(crate) async fn user_bash(&self, line: ShellLine<'_>, cancel: &CancellationToken) -> Result<UserBash, Blocked> {
        self.passage(true, cancel).await?;
        match Chain::new(self, line, Nothing {}).cancel_on(cancel).gate().await {
            Ok(None) => Ok(UserBash::Unhandled),
            Ok(Some((_, Taken::Result(result)))) => Ok(UserBash::Done(result)),
            Ok(Some((zone, Taken::Operations(id)))) => Ok(UserBash::Operations(Operations { zone, id })),
            Err(error) => Err(Blocked {
                reason: error.to_string(),
                rule: format!("a user_bash handler: {error}"),
                terminate: false,
            }),
        }
    }

    /// Runs a `!` line with a handler's operations, in that handler's zone. Gives the exit code.
    pub(crate) async fn run_operations(
        &self,
        operations: Operations,
        command: &str,
        cwd: &Path,
        on_chunk: impl Fn(&str) + Send + Sync + 'static,
        cancel: &CancellationToken,
    ) -> Result<Option<i32>, JobError> {
        let job = Job::Shell { operations: operations.id, command: command.into(), cwd: cwd.to_string_lossy().into() };
        let progress = move |chunk: Value| on_chunk(chunk.as_str().unwrap_or_default());
        operations.zone.run(Order::new(job).cancel_on(cancel).with_progress(progress)).await
    }

    /// Returns once no change of the zones is under way.
    pub(crate) async fn changed(&self) {
        self.0.passage.subscribe().wait_for(|now| *now != Passage::Changing).await.ok();
    }

    /// A zone's own call does not wait for a change to end: its factory may be what the change waits for.
    async fn passage(&self, waits: bool, cancel: &CancellationToken) -> Result<(), Blocked> {
        let mut passage = self.0.passage.subscribe();
        if waits {
            cancel.run_until_cancelled(passage.wait_for(|now| *now != Passage::Changing)).await;
        }
        match &*passage.borrow() {
            Passage::Open => Ok(()),
            Passage::Changing => Err(shut("the extensions are still loading")),
            Passage::Shut(missing) => Err(shut(missing)),
        }
    }
}

fn shut(why: impl Display) -> Blocked {
    Blocked { reason: format!("The call is blocked: {why}"), rule: format!("a gate is down: {why}"), terminate: false }
}

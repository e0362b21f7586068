//! Passes one event from zone to zone in the order of loading, each seeing what the earlier ones were allowed to change.
//! Neighbouring gates that cannot change a call all get the same one, so they judge it side by side.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use picket_image::messages::extension::{Grant, Handled, Job};
use picket_policy::Tier;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::events::HookEvent;
use super::job::Order;
use super::mirror::Depth;
use super::zone::Attached;
use super::{Extensions, Hook, JobError, deadline, grants};

/// The first and the last of the extensions that a zone runs in one go.
type Turn = (usize, usize);

pub(super) struct Chain<E: HookEvent> {
    hook: Hook,
    event: E,
    /// What handlers can change, as they have left it.
    pub open: E::Open,
    /// Whether a zone has changed it.
    pub changed: bool,
    /// The two as a zone gets them. Made when the first one is asked.
    sent: Option<Arc<Map<String, Value>>>,
    /// The next is at the end.
    waiting: Vec<(Arc<Attached>, Turn)>,
    /// The last zone that changed the event or gave a result. It is blamed for what cannot be used.
    author: Option<Arc<Attached>>,
    cancel: Option<CancellationToken>,
    deadline: Duration,
}

/// One zone's turn: its result, if it gave one.
pub(super) struct Step(Arc<Attached>, Result<Option<Value>, JobError>);

impl<E: HookEvent> Chain<E> {
    /// Costs next to nothing while no zone subscribes.
    pub fn new(extensions: &Extensions, event: E, open: E::Open) -> Self {
        let hook = event.hook();
        let mut asked = extensions.in_order(|registry| registry.handlers_of(hook));
        asked.retain(|(zone, ..)| hook != Hook::ProjectTrust || zone.zone.tier == Tier::User);
        let turns = asked.chunk_by(|(one, ..), (other, ..)| one.zone == other.zone).rev();
        let waiting: Vec<_> = turns.map(|turn| (turn[0].0.clone(), (turn[0].1, turn[turn.len() - 1].1))).collect();
        let run = waiting.first().and_then(|_| extensions.conversation()?.run_token());
        let is_aborted = run.as_ref().is_some_and(CancellationToken::is_cancelled);
        let deadline = match hook {
            Hook::SessionBeforeCompact | Hook::SessionBeforeTree => deadline::SUMMARY,
            _ if is_aborted || hook == Hook::SessionShutdown => deadline::HURRIED,
            _ => *deadline::HOOK,
        };
        let cancel = run.filter(|_| !is_aborted);
        Self { hook, event, open, changed: false, sent: None, waiting, author: None, cancel, deadline }
    }

    #[must_use]
    pub fn cancel_on(self, cancel: &CancellationToken) -> Self {
        Self { cancel: Some(cancel.clone()), ..self }
    }

    /// Leaves out the zones that `is_asked` turns down.
    pub fn only(&mut self, is_asked: impl Fn(&Attached) -> bool) {
        self.waiting.retain(|(zone, _)| is_asked(zone));
    }

    /// What the remaining zones get.
    pub fn restate(&mut self, event: E, open: E::Open) {
        (self.event, self.open, self.changed, self.sent) = (event, open, false, None);
    }

    /// Gives the event to the next zone, and keeps the changes that its level allows.
    pub async fn step(&mut self) -> Option<Step> {
        let (zone, turn) = self.waiting.pop()?;
        let event = self.sent();
        let answer = self.ask(&zone, turn, event).await;
        let result = answer.and_then(|answer| self.accept(&zone, answer));
        Some(Step(zone, result))
    }

    fn sent(&mut self) -> Arc<Map<String, Value>> {
        self.sent.get_or_insert_with(|| Arc::new(as_sent(&self.event, &self.open))).clone()
    }

    async fn ask(&self, zone: &Arc<Attached>, turn: Turn, event: Arc<Map<String, Value>>) -> Result<Handled, JobError> {
        if self.hook == Hook::SessionShutdown && zone.peer().is_none() {
            return Ok(Handled::default());
        }
        let _judging = match self.hook.is_gate() {
            true => Some(zone.begin_judging().await),
            false => None,
        };
        let mut order = Order::new(Job::Event { event, turn });
        order.deadline = Some(self.deadline);
        order.cancel = self.cancel.clone();
        if matches!(self.hook, Hook::MessageUpdate | Hook::ProviderStreamEvent | Hook::ToolExecutionUpdate) {
            order.depth = Depth::Status;
        }
        zone.run(order).await
    }

    fn accept(&mut self, zone: &Arc<Attached>, mut answer: Handled) -> Result<Option<Value>, JobError> {
        if let Err(refusal) = grants::limit::<E>(zone.level, &mut answer) {
            zone.refuse(None, &self.hook.to_string(), &refusal);
            zone.report(None, &self.hook.to_string(), refusal);
        }
        if zone.is_apart && self.hook == Hook::ToolCall && !answer.changes.is_empty() {
            let text =
                format!("The {} changed this call, which its `workspace` or `inherit` rules out", zone.zone.title());
            return Err(JobError::Thrown(text));
        }
        if answer.result.is_some() || !answer.changes.is_empty() {
            self.author = Some(zone.clone());
        }
        if !answer.changes.is_empty() {
            let mut fields = fields_of(&self.open);
            fields.extend(answer.changes.into_iter().collect::<Map<_, _>>());
            // A null field is one that the handlers removed.
            fields.retain(|_, value| !value.is_null());
            if let Some(open) = self.parse(fields.into()) {
                (self.open, self.changed, self.sent) = (open, true, None);
            }
        }
        Ok(answer.result)
    }

    /// A step's result. A zone that fails costs its turn and no more.
    pub fn result(&self, Step(zone, result): Step) -> Option<(Arc<Attached>, E::Answer)> {
        match result {
            Ok(result) => Some((zone, self.parse(result?)?)),
            // The user has heard of these, or caused them.
            Err(JobError::Aborted | JobError::Died { .. } | JobError::Down { .. } | JobError::Removed { .. }) => None,
            Err(error) => {
                zone.report(None, &self.hook.to_string(), error);
                None
            }
        }
    }

    /// Goes on until a zone gives a result.
    pub async fn next_result(&mut self) -> Option<(Arc<Attached>, E::Answer)> {
        loop {
            let step = self.step().await?;
            if let Some(result) = self.result(step) {
                return Some(result);
            }
        }
    }

    /// Goes through every zone.
    pub async fn finish(mut self) -> Self {
        while self.next_result().await.is_some() {}
        self
    }

    /// [`Self::next_result`] for a gate, where any failure is the caller's to act on. The first result or failure in the
    /// order of loading counts, whichever came first in time.
    pub async fn gate(&mut self) -> Result<Option<(Arc<Attached>, E::Answer)>, JobError> {
        while !self.waiting.is_empty() {
            let (judges, event) = (self.next_judges(), self.sent());
            let answers = join_all(judges.iter().map(|(zone, turn)| self.ask(zone, *turn, event.clone()))).await;
            for ((zone, _), answer) in judges.into_iter().zip(answers) {
                if let Some(result) = self.accept(&zone, answer?)? {
                    let result = zone.parse(result)?;
                    return Ok(Some((zone, result)));
                }
            }
        }
        Ok(None)
    }

    /// The next turn, with those after it that neither depend on it nor on each other. The extensions of one zone
    /// share their memory, so they keep their order.
    fn next_judges(&mut self) -> Vec<(Arc<Attached>, Turn)> {
        let only_judges = |zone: &Attached| {
            self.hook == Hook::ToolCall && (zone.is_apart || grants::check(zone.level, Grant::Rewrite).is_err())
        };
        let mut judges = Vec::from_iter(self.waiting.pop());
        while let Some(next) = self.waiting.pop_if(|(zone, _)| {
            only_judges(zone) && judges.iter().all(|(other, _)| only_judges(other) && other.zone != zone.zone)
        }) {
            judges.push(next);
        }
        judges
    }

    pub fn parse<T: DeserializeOwned>(&self, value: Value) -> Option<T> {
        let unusable =
            |error| self.report(format_args!("a handler's result is ignored, since it cannot be used: {error}"));
        serde_json::from_value(value).map_err(unusable).ok()
    }

    pub fn report(&self, error: impl Display) {
        if let Some(zone) = &self.author {
            zone.report(None, &self.hook.to_string(), error);
        }
    }
}

pub(super) fn as_sent<E: HookEvent>(event: &E, open: &E::Open) -> Map<String, Value> {
    let mut fields = fields_of(event);
    fields.extend(fields_of(open));
    fields.insert("type".to_owned(), event.hook().to_string().into());
    fields
}

fn fields_of(value: &impl Serialize) -> Map<String, Value> {
    if let Ok(Value::Object(fields)) = serde_json::to_value(value) { fields } else { Map::new() }
}

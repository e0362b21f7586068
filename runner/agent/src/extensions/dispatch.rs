//! Passes one event from zone to zone, each seeing what the earlier ones were allowed to change.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use picket_image::messages::extension::{Handled, Job};
use picket_policy::Zone;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::job::Run;
use super::mirror::Depth;
use super::zone::Attached;
use super::{Extensions, Hook, JobError, deadline, grants};

pub(super) struct Chain {
    hook: Hook,
    event: Arc<Map<String, Value>>,
    waiting: std::vec::IntoIter<Arc<Attached>>,
    /// The last zone that changed the event or gave a result. It is blamed for what cannot be used.
    author: Option<Arc<Attached>>,
    changed: bool,
    cancel: Option<CancellationToken>,
    deadline: Duration,
}

/// One zone's turn: its result, if it gave one.
pub(super) struct Step(Arc<Attached>, Result<Option<Value>, JobError>);

impl Chain {
    /// `None`, with `fields` never made, when no zone subscribes.
    pub fn start<F: Serialize>(extensions: &Extensions, hook: Hook, fields: impl FnOnce() -> F) -> Option<Self> {
        let is_asked =
            |zone: &&Arc<Attached>| zone.handles(hook) && (hook != Hook::ProjectTrust || zone.zone == Zone::User);
        let zones: Vec<_> = extensions.0.zones.lock().values().filter(is_asked).cloned().collect();
        if zones.is_empty() {
            return None;
        }
        let run = extensions.agent().and_then(|agent| agent.run_token());
        let is_aborted = run.as_ref().is_some_and(CancellationToken::is_cancelled);
        let deadline = match hook {
            Hook::SessionBeforeCompact | Hook::SessionBeforeTree => deadline::SUMMARY,
            _ if is_aborted || hook == Hook::SessionShutdown => deadline::HURRIED,
            _ => *deadline::HOOK,
        };
        let cancel = run.filter(|_| !is_aborted);
        let mut chain = Self {
            hook,
            event: Arc::default(),
            waiting: zones.into_iter(),
            author: None,
            changed: false,
            cancel,
            deadline,
        };
        chain.extend(&fields());
        chain.set("type", &hook);
        Some(chain)
    }

    pub fn set(&mut self, field: &str, value: &impl Serialize) {
        Arc::make_mut(&mut self.event).insert(field.to_owned(), serde_json::to_value(value).unwrap_or_default());
    }

    pub fn extend(&mut self, fields: &impl Serialize) {
        if let Ok(Value::Object(fields)) = serde_json::to_value(fields) {
            Arc::make_mut(&mut self.event).extend(fields);
        }
    }

    pub fn cancel_on(&mut self, cancel: &CancellationToken) {
        self.cancel = Some(cancel.clone());
    }

    /// Gives the event to the next zone, and keeps the changes that its level allows.
    pub async fn step(&mut self) -> Option<Step> {
        let zone = self.waiting.next()?;
        let result = self.ask(&zone).await;
        Some(Step(zone, result))
    }

    async fn ask(&mut self, zone: &Arc<Attached>) -> Result<Option<Value>, JobError> {
        if self.hook == Hook::SessionShutdown && zone.peer().is_none() {
            return Ok(None);
        }
        if self.hook.is_gate() {
            zone.settled().await;
        }
        let mut run = Run::new(Job::Event { event: self.event.clone() });
        run.deadline = Some(self.deadline);
        run.cancel = self.cancel.clone();
        if matches!(self.hook, Hook::MessageUpdate | Hook::ProviderStreamEvent | Hook::ToolExecutionUpdate) {
            run.depth = Depth::Status;
        }
        let mut answer: Handled = zone.run(run).await?;
        if let Err(refusal) = grants::limit(zone.level, self.hook, &mut answer) {
            zone.refuse(None, &self.hook.to_string(), &refusal);
            zone.report(None, &self.hook.to_string(), refusal);
        }
        if answer.result.is_some() || !answer.changes.is_empty() {
            self.author = Some(zone.clone());
        }
        for (field, value) in answer.changes {
            self.changed = true;
            let event = Arc::make_mut(&mut self.event);
            // A null field is one that the handlers removed.
            match value {
                Value::Null => event.remove(&field),
                value => event.insert(field, value),
            };
        }
        Ok(answer.result)
    }

    /// A step's result. A zone that fails costs its turn and no more.
    pub fn result<T: DeserializeOwned>(&self, Step(zone, result): Step) -> Option<(Arc<Attached>, T)> {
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
    pub async fn next_result<T: DeserializeOwned>(&mut self) -> Option<(Arc<Attached>, T)> {
        loop {
            let step = self.step().await?;
            if let Some(result) = self.result(step) {
                return Some(result);
            }
        }
    }

    /// Goes through every zone.
    pub async fn watch(&mut self) {
        while self.next_result::<Value>().await.is_some() {}
    }

    /// [`Self::next_result`] for a gate, where any failure is the caller's to act on.
    pub async fn gate<T: DeserializeOwned>(&mut self) -> Result<Option<(Arc<Attached>, T)>, JobError> {
        while let Some(Step(zone, result)) = self.step().await {
            if let Some(result) = result? {
                let result = zone.parse(result)?;
                return Ok(Some((zone, result)));
            }
        }
        Ok(None)
    }

    /// The whole event, if a zone has changed it.
    pub fn changed<T: DeserializeOwned>(&self) -> Option<T> {
        self.changed.then(|| T::deserialize(&*self.event).map_err(|error| self.unusable(error)).ok())?
    }

    /// One field, if a zone has changed the event since this was last asked.
    pub fn changed_field<T: DeserializeOwned>(&mut self, field: &str) -> Option<T> {
        let value = std::mem::take(&mut self.changed).then(|| self.event.get(field).unwrap_or(&Value::Null))?;
        Deserialize::deserialize(value).map_err(|error| self.unusable(error)).ok()
    }

    pub fn parse<T: DeserializeOwned>(&self, value: Value) -> Option<T> {
        serde_json::from_value(value).map_err(|error| self.unusable(error)).ok()
    }

    fn unusable(&self, error: serde_json::Error) {
        self.report(format_args!("a handler's result is ignored, since it cannot be used: {error}"));
    }

    pub fn report(&self, error: impl Display) {
        if let Some(zone) = &self.author {
            zone.report(None, &self.hook.to_string(), error);
        }
    }
}

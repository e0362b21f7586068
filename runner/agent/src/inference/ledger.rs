//! A run's budget. Every request to a model opens a [`Tab`] here first, whoever makes it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use picket_models::{Failure, Model, Prices, Step, Usage};
use picket_policy::{Budget, Dollars, Period, Source, Sourced};
use picket_trust::audit::Event;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::Inference;

/// The fields of a request that say what it costs. The budget goes by the model that a call names.
pub(super) const BILLED_BY: [&str; 5] = ["model", "models", "fallbacks", "stream", "stream_options"];

/// A zone's rewrite of a request's body, with the `original`'s [`BILLED_BY`].
pub(crate) fn billed_as(original: Value, rewritten: Value) -> Value {
    let Value::Object(mut rewritten) = rewritten else { return original };
    for field in BILLED_BY {
        match original.get(field) {
            Some(value) => rewritten.insert(field.to_owned(), value.clone()),
            None => rewritten.shift_remove(field),
        };
    }
    rewritten.into()
}

/// The limit that was reached.
#[derive(Clone, Debug, thiserror::Error)]
#[error("The budget is spent: budget.{limit} = {value} ({set_by}). The session is whole, and can go on")]
pub struct Spent {
    /// `turns`, `cost` or `time`.
    pub limit: &'static str,
    value: String,
    set_by: Source,
}

impl Spent {
    fn of(limit: &'static str, Sourced { value, source }: &Sourced<impl ToString>) -> Self {
        Self { limit, value: value.to_string(), set_by: source.clone() }
    }

    pub fn is_time(&self) -> bool {
        self.limit == "time"
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Used {
    pub turns: u64,
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// In US dollars.
    #[serde(skip)]
    pub cost: f64,
}

/// Clones share the count, so it goes along to another folder.
#[derive(Clone)]
pub struct Ledger(watch::Sender<Book>);

struct Book {
    limits: Budget,
    used: Used,
    /// When the budget began, and what had been used by then.
    since: (Instant, Used),
    spent: Option<Spent>,
    is_per_prompt: bool,
    /// The sessions, models and origins that the log has.
    logged: HashSet<(Option<String>, String, String)>,
}

/// What a request is to the budget.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Charge {
    Turn,
    /// The request of a turn that has been counted.
    Relayed,
    /// Keeping a cache warm. It costs money and is no turn, and the run goes on without it.
    Upkeep,
}

/// One request's usage. It is booked when this is dropped, however the request ends.
pub(super) struct Tab {
    ledger: Ledger,
    prices: Prices,
    usage: Usage,
    /// Set when a zone has passed the request on through the host, which then reads the usage itself.
    pub is_relayed: Arc<AtomicBool>,
}

impl Default for Ledger {
    fn default() -> Self {
        Self::new(Budget::default(), false)
    }
}

impl Ledger {
    /// With `is_per_prompt`, each prompt that the user types has the whole budget.
    pub fn new(limits: Budget, is_per_prompt: bool) -> Self {
        let (used, logged) = Default::default();
        Self(watch::Sender::new(Book {
            limits,
            used,
            since: (Instant::now(), used),
            spent: None,
            is_per_prompt,
            logged,
        }))
    }

    pub fn limit(&self, limits: &Budget) {
        self.0.send_modify(|book| book.limits = limits.clone());
    }

    pub(crate) fn limits_cost(&self) -> bool {
        self.0.borrow().limits.cost.is_some()
    }

    /// From the start of the run.
    pub fn used(&self) -> Used {
        self.0.borrow().used
    }

    pub fn spent(&self) -> Option<Spent> {
        self.0.borrow().spent.clone()
    }

    /// Begins the budget again, where each prompt has its own.
    pub fn renew(&self) {
        self.0.send_modify(|book| {
            if book.is_per_prompt {
                (book.since, book.spent) = ((Instant::now(), book.used), None);
            }
        });
    }

    /// Resolves once a request was refused for the budget, or the time is up.
    pub async fn exhausted(&self) -> Spent {
        let mut changes = self.0.subscribe();
        loop {
            let deadline = {
                let book = changes.borrow_and_update();
                if let Some(spent) = &book.spent {
                    return spent.clone();
                }
                book.deadline().map(|(deadline, _)| deadline)
            };
            match deadline {
                Some(deadline) if timeout_at(deadline, changes.changed()).await.is_err() => {
                    self.0.send_modify(|book| book.spent = book.spent.take().or_else(|| book.out_of_time()));
                }
                Some(_) => {}
                None => drop(changes.changed().await),
            }
        }
    }

    /// Resolves once the budget has begun again.
    pub async fn renewed(&self) {
        drop(self.0.subscribe().wait_for(|book| book.spent.is_none()).await);
    }

    pub(super) fn open(&self, model: &Model, charge: Charge) -> Result<Tab, Failure> {
        let mut admitted = Ok(());
        self.0.send_modify(|book| admitted = book.admit(model, charge));
        let (usage, is_relayed) = Default::default();
        admitted.map(|()| Tab { ledger: self.clone(), prices: model.cost.clone(), usage, is_relayed })
    }
}

impl Book {
    fn deadline(&self) -> Option<(Instant, &Sourced<Period>)> {
        self.limits.time.as_ref().map(|time| (self.since.0 + time.value.duration(), time))
    }

    fn out_of_time(&self) -> Option<Spent> {
        self.deadline().filter(|(deadline, _)| *deadline <= Instant::now()).map(|(_, time)| Spent::of("time", time))
    }

    fn admit(&mut self, model: &Model, charge: Charge) -> Result<(), Failure> {
        let Budget { turns, cost, .. } = &self.limits;
        if let Some(Sourced { value, source }) = cost.as_ref().filter(|_| model.cost.is_free()) {
            return Err(Failure::fatal(format!(
                "{} has no price, so budget.cost = {value} ({source}) could not be kept. Give it a `cost` in \
                 models.json, or limit turns or time instead",
                model.reference()
            )));
        }
        let (used, before) = (self.used, self.since.1);
        let turns =
            turns.as_ref().filter(|it| charge == Charge::Turn && used.turns - before.turns >= it.value.get().into());
        let cost = cost.as_ref().filter(|it| Dollars(used.cost - before.cost) >= it.value);
        let reached = turns.map(|it| Spent::of("turns", it)).or_else(|| cost.map(|it| Spent::of("cost", it)));
        let Some(spent) = self.spent.clone().or(reached) else {
            self.used.turns += u64::from(charge == Charge::Turn);
            return Ok(());
        };
        if charge != Charge::Upkeep {
            self.spent = Some(spent.clone());
        }
        Err(Failure::fatal(spent.to_string()))
    }
}

impl Tab {
    pub fn follow(&mut self, step: &Step) {
        match step {
            Step::Usage { usage } => self.note(usage),
            Step::Finish { message } => self.note(&message.usage),
            _ => {}
        }
    }

    /// The request's whole usage so far.
    pub fn note(&mut self, usage: &Usage) {
        self.usage = usage.clone();
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        if self.is_relayed.load(Ordering::Relaxed) {
            return;
        }
        let Usage { input, output, cache_read, cache_write, .. } = self.usage;
        // A zone's provider states its own cost, and may not state less than the model's prices give.
        let cost = self.usage.cost.total.max(self.usage.clone().priced(&self.prices).cost.total).max(0.0);
        self.ledger.0.send_modify(|Book { used, .. }| {
            used.input = used.input.saturating_add(input);
            used.output = used.output.saturating_add(output);
            used.cache_read = used.cache_read.saturating_add(cache_read);
            used.cache_write = used.cache_write.saturating_add(cache_write);
            used.cost += cost;
        });
    }
}

impl Inference {
    pub fn ledger(&self) -> &Ledger {
        &self.0.setup.ledger
    }

    /// Records a session's first request to `model` at `origin`. The request is not made unless that works.
    pub(super) fn log_use(&self, model: &Model, origin: Option<String>) -> Result<(), Failure> {
        let (audit, book) = (&self.0.setup.audit, &self.ledger().0);
        let (model, origin): (String, _) = (model.reference().chars().take(256).collect(), origin.unwrap_or_default());
        let key = (audit.session(), model.clone(), origin.clone());
        if !book.borrow().logged.contains(&key) {
            audit.record(Event::ModelUsed { model, origin }).map_err(|error| Failure::fatal(error.to_string()))?;
            book.send_modify(|book| _ = book.logged.insert(key));
        }
        Ok(())
    }
}

//! Keeps the provider's prompt cache alive through a long tool call or a pause, by sending the last request again for
//! an answer of one token.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use picket_models::{Model, Request, WarmingEstimate, WarmingSchedule};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::model::answer_in;
use super::{Agent, WeakAgent};
use crate::settings::CacheWarming;

/// How long after a real request its cache is kept, during a run and after it.
const LONGEST: Duration = Duration::from_secs(60 * 60);
const LONGEST_IDLE: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub(super) struct Warmer(Mutex<Option<AbortOnDropHandle<Option<()>>>>);

struct Warming {
    agent: WeakAgent,
    request: Request,
    schedule: WarmingSchedule,
    /// What the user had chosen, and the last entry, when the request was made.
    chosen: Option<Arc<Model>>,
    leaf: Option<String>,
    /// By the wall clock, which unlike a timer goes on while the machine sleeps.
    began: SystemTime,
}

impl Agent {
    /// Replaces the request that is kept warm.
    pub(super) fn keep_warm(&self, request: &Request) {
        let is_wanted = self.settings().cache_warming != CacheWarming::Off && self.0.inherited.is_none();
        let task = WarmingSchedule::of(request).filter(|_| is_wanted).map(|schedule| {
            let mut request = Request { cancel: CancellationToken::new(), ..request.clone() };
            (request.options.max_tokens, request.options.max_retries) = (Some(1), 0);
            let (chosen, began) = (self.selection().model(), SystemTime::now());
            let leaf = self.session().leaf_id().map(str::to_owned);
            let warming = Warming { agent: self.downgrade(), request, schedule, chosen, leaf, began };
            AbortOnDropHandle::new(tokio::spawn(warming.run()))
        });
        *self.0.warmer.0.lock() = task;
    }
}

impl Warming {
    /// Ends at the first thing that speaks against it.
    async fn run(self) -> Option<()> {
        let mut last = self.began;
        loop {
            tokio::time::sleep(self.schedule.interval.saturating_sub(last.elapsed().ok()?)).await;
            let agent = self.agent.upgrade()?;
            let is_worth_it = agent.extensions().should_warm(self.estimate(&agent)?).await;
            if !is_worth_it || self.estimate(&agent).is_none() || last.elapsed().ok()? > self.schedule.latest {
                return None;
            }
            last = SystemTime::now();
            let answer = agent.parts().inference.keep_warm(self.request.clone()).finish().await.message;
            if answer.failed() {
                return None;
            }
            agent.transcript().count_usage("cache_warm", &answer.provider, &answer.model, answer.usage);
        }
    }

    /// `None` when the next real request would not start as this one does, or the time is up.
    fn estimate(&self, agent: &Agent) -> Option<WarmingEstimate> {
        let is_idle = !agent.activity().is_streaming();
        let longest = match (agent.settings().cache_warming, is_idle) {
            (CacheWarming::Off, _) | (CacheWarming::Streaming, true) => return None,
            (_, true) => LONGEST_IDLE,
            (_, false) => LONGEST,
        };
        if self.began.elapsed().ok()? > longest
            || agent.selection().model() != self.chosen
            || agent.activity().is_closed()
        {
            return None;
        }
        let session = agent.session();
        let branch = session.branch();
        let since = &branch[branch.iter().rposition(|entry| Some(entry.id()) == self.leaf.as_deref())? + 1..];
        if since.iter().any(|entry| ["compaction", "context_edit"].contains(&entry.tag())) {
            return None;
        }
        let tokens = branch.iter().rev().find_map(|entry| answer_in(entry))?.usage.prompt_tokens();
        Some(WarmingEstimate::new(&self.request.model, tokens, is_idle))
    }
}

//! Keeps a ground's running zones in step with the host's files, and pauses an idle tools zone.
//!
//! While it is paused and no other zone runs, whatever changes in the workspace is provably the user's.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use picket_image::ZoneHandle;
use picket_image::messages::census::{Census, TakeCensus};
use picket_policy::ZoneId;
use picket_sandbox::workspace::{Mounted, Renewal};
use picket_sandbox::{Container, Sandbox};
use picket_trust::user::{Topic, User};
use tokio::sync::{Mutex, watch};
use tokio::task::block_in_place;

use crate::error::Result;

/// How long a zone goes unused before it is paused. A shorter run never pays for the watch either.
const QUIET: Duration = Duration::from_secs(1);
/// No event tells what a background process does, so its zone is asked: ever less often, and at least this often.
const SLOWEST: Duration = Duration::from_secs(30);
const CENSUS_TIME: Duration = Duration::from_millis(500);
/// A look at the workspace that is no older than this serves again.
const FRESH: Duration = Duration::from_millis(10);
const MOST_NAMED: usize = 5;

pub(crate) struct Warden {
    pub sandbox: Sandbox,
    pub mounted: Arc<Mounted>,
    user: Arc<dyn User>,
    turn: Mutex<Turn>,
    /// When a zone was last used.
    used: watch::Sender<Instant>,
}

/// The uses of a ground's zones, from the time at which this was made. The ground's end counts as one.
pub(crate) struct Uses(watch::Receiver<Instant>);

impl Uses {
    pub async fn next(&mut self) {
        self.0.changed().await.ok();
    }

    /// For a zone in which something runs by itself.
    pub async fn next_or_later(&mut self) {
        let patience = (self.0.borrow().elapsed() / 8).min(SLOWEST);
        tokio::time::timeout(patience, self.next()).await.ok();
    }
}

/// What may change whether the tools zone can be paused.
enum Until {
    /// Work that is under way has ended.
    Soon,
    ProcessesEnd,
    /// The other zones have gone.
    Alone,
    Woken,
}

struct Turn {
    looked: Option<Instant>,
    is_resting: bool,
    paused: Option<Arc<Container>>,
}

impl Turn {
    /// `None` when the zone does not answer.
    async fn census(&self, container: &Arc<Container>) -> Option<Census> {
        if self.paused.as_ref().is_some_and(|paused| Arc::ptr_eq(paused, container)) {
            return Some(Census::default());
        }
        tokio::time::timeout(CENSUS_TIME, container.link.call(TakeCensus {})).await.ok()?.ok()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Renew {
    IfUrgent,
    IfHarmless,
}

impl Warden {
    pub fn new(sandbox: Sandbox, mounted: Arc<Mounted>, user: Arc<dyn User>) -> Self {
        let turn = Turn { looked: None, is_resting: false, paused: None };
        Self { sandbox, mounted, user, turn: Mutex::new(turn), used: watch::Sender::new(Instant::now()) }
    }

    /// Before a call, when a zone can be replaced without failing one.
    pub async fn between_calls(&self) -> Result<()> {
        self.tend(&mut *self.turn.lock().await, Renew::IfHarmless).await
    }

    /// Judges what has changed, and ends zones only if they must not go on.
    pub async fn look(&self) -> Result<()> {
        self.tend(&mut *self.turn.lock().await, Renew::IfUrgent).await
    }

    /// Before any use of a zone.
    pub async fn before_use(&self) -> Result<()> {
        let turn = &mut *self.turn.lock().await;
        if turn.looked.is_none_or(|looked| looked.elapsed() > FRESH) {
            self.tend(turn, Renew::IfUrgent).await?;
        }
        self.end_rest(turn).await
    }

    pub async fn wake(&self) -> Result<()> {
        self.end_rest(&mut *self.turn.lock().await).await
    }

    /// What the zone says that it runs. `None` when it does not answer.
    pub async fn census_of(&self, zone: ZoneId) -> Option<Census> {
        let turn = self.turn.lock().await;
        let Some((_, container)) = self.containers().into_iter().find(|(id, _)| *id == zone) else {
            return Some(Census::default());
        };
        turn.census(&container).await
    }

    pub fn uses(&self) -> Uses {
        Uses(self.used.subscribe())
    }

    /// Whether the tools zone is neither starting nor in a call, nor about to be.
    pub fn is_settled(&self) -> bool {
        let containers = self.containers();
        self.used.borrow().elapsed() >= QUIET
            && self.sandbox.living() == containers.len()
            && containers.iter().all(|(zone, container)| *zone != ZoneId::TOOLS || container.link.is_idle())
    }

    /// Never returns. `prompts` counts those under way; with `None`, no zone is paused.
    pub async fn keep_watch(&self, prompts: Option<Arc<AtomicUsize>>) {
        tokio::time::sleep(QUIET).await;
        let pausing = async {
            while let Some(prompts) = &prompts {
                let uses = self.uses();
                match self.rest_if_idle(prompts.load(Ordering::Relaxed) == 0).await {
                    Ok(until) => self.wait(until, uses).await,
                    Err(error) => {
                        return self.user.warn(Topic::Sandbox, format!("An idle zone is not paused any more: {error}"));
                    }
                }
                tokio::time::sleep(QUIET / 2).await;
            }
        };
        // After an error the next call fails in the same way, and says so.
        let watching = self.mounted.watch(|| async { drop(self.look().await) });
        tokio::join!(pausing, watching, self.mounted.offer_to_keep());
    }

    async fn wait(&self, until: Until, mut uses: Uses) {
        let is_resting = match until {
            Until::Soon => return,
            Until::ProcessesEnd => return uses.next_or_later().await,
            Until::Alone => false,
            Until::Woken => true,
        };
        let links = self.containers().into_iter().map(|(_, container)| container.link.clone());
        // Whoever has kept a link can call a paused zone without a new use of it.
        let stirs = links.map(|link| async move {
            tokio::select! {
                _ = link.closed() => {}
                () = link.called(), if is_resting => {}
            }
        });
        let mut stirs: FuturesUnordered<_> = stirs.collect();
        tokio::select! {
            () = uses.next() => {}
            Some(()) = stirs.next() => {}
        }
    }

    async fn tend(&self, turn: &mut Turn, renew: Renew) -> Result<()> {
        let outcome = async {
            let Some(Renewal { reason, is_urgent }) = block_in_place(|| self.mounted.refresh())? else { return Ok(()) };
            if !is_urgent && (renew == Renew::IfUrgent || !self.is_idle()) {
                return Ok(());
            }
            let counted = self.count(turn).await;
            let processes: Vec<_> = counted.iter().flatten().flat_map(|it| it.processes.clone()).collect();
            if !is_urgent && (!processes.is_empty() || counted.iter().any(Option::is_none)) {
                return Ok(());
            }
            let mut note = format!("The sandbox was started afresh, with an empty /tmp: {reason}.");
            if !processes.is_empty() {
                let more = if processes.len() > MOST_NAMED { "; and more" } else { "" };
                note += &format!(" That ended: {}{more}", processes[..processes.len().min(MOST_NAMED)].join("; "));
                self.user.warn(Topic::Sandbox, note.clone());
            }
            self.mounted.renewing(note);
            self.sandbox.renew(&reason);
            turn.paused = None;
            self.sandbox.buried().await?;
            Ok(block_in_place(|| self.mounted.renewed())?)
        };
        let outcome: Result<()> = outcome.await;
        turn.looked = outcome.is_ok().then(Instant::now);
        outcome.inspect_err(|error| self.sandbox.renew(&error.to_string()))
    }

    fn containers(&self) -> Vec<(ZoneId, Arc<Container>)> {
        self.sandbox.zones().iter().filter_map(|zone| Some((zone.zone(), zone.current()?))).collect()
    }

    fn is_idle(&self) -> bool {
        self.containers().iter().all(|(_, container)| container.link.is_idle())
    }

    async fn count(&self, turn: &Turn) -> Vec<Option<Census>> {
        join_all(self.containers().iter().map(|(_, container)| turn.census(container))).await
    }

    async fn end_rest(&self, turn: &mut Turn) -> Result<()> {
        self.used.send_replace(Instant::now());
        let ended =
            if std::mem::take(&mut turn.is_resting) { block_in_place(|| self.mounted.end_rest()) } else { Ok(()) };
        if let Some(paused) = turn.paused.clone().filter(|paused| paused.link.why_closed().is_none())
            && let Err(error) = self.sandbox.backend().pause(&paused.name, false).await
        {
            let tools = self.sandbox.zones().into_iter().filter(|zone| zone.zone() == ZoneId::TOOLS);
            tools.for_each(|zone| zone.stop(&error.to_string()));
        }
        turn.paused = None;
        Ok(ended?)
    }

    /// Extensions have timers and draw, so their zones are never paused. Neither is one with a process in it.
    async fn rest_if_idle(&self, is_between_prompts: bool) -> Result<Until> {
        let turn = &mut *self.turn.lock().await;
        if turn.is_resting {
            return if self.is_idle() { Ok(Until::Woken) } else { self.end_rest(turn).await.map(|()| Until::Soon) };
        }
        let (starts, containers) = (self.mounted.starts(), self.containers());
        if containers.iter().any(|(zone, _)| *zone != ZoneId::TOOLS) {
            return Ok(Until::Alone);
        }
        let is_alone = || self.sandbox.living() == containers.len();
        if !is_between_prompts || self.used.borrow().elapsed() < QUIET || !is_alone() {
            return Ok(Until::Soon);
        }
        let is_busy = |census: &Option<Census>| census.as_ref().is_none_or(|it| !it.processes.is_empty());
        if !self.is_idle() || self.count(turn).await.iter().any(is_busy) {
            return Ok(Until::ProcessesEnd);
        }
        turn.is_resting = true;
        if let Some((_, tools)) = containers.first() {
            turn.paused = Some(tools.clone());
            match self.sandbox.backend().pause(&tools.name, true).await {
                Err(_) if tools.link.why_closed().is_some() => return self.end_rest(turn).await.map(|()| Until::Soon),
                paused => paused.inspect_err(|_| turn.paused = None)?,
            }
        }
        if is_alone() {
            block_in_place(|| self.mounted.rest(SystemTime::now(), starts))?;
        }
        Ok(Until::Soon)
    }
}

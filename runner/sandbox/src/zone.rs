//! A zone: one container at a time, replaced by a fresh one when it is needed after a death.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use parking_lot::Mutex;
use picket_image::link::{Closed, Link};
use picket_image::{ZoneHandle, ZoneUnavailable};
use picket_policy::{Tier, ZoneId};
use picket_trust::user::{Topic, User};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::{Backend, Launched, Mount, SandboxError, ZoneSpec};

pub type HookError = Box<dyn std::error::Error + Send + Sync>;

/// How the workspace, the egress proxy and others take part in a zone's life. An error keeps the zone from starting.
#[async_trait]
pub trait ZoneHook: Send + Sync {
    /// Runs before each container, once the zone's previous one is dead. So stopping a zone renews its mounts.
    async fn starting(&self, _spec: &mut ZoneSpec) -> Result<(), HookError> {
        Ok(())
    }

    /// Gets each container's link before anybody else does. Deno is still starting: what is sent now runs first, and
    /// awaiting an answer delays every other user of the zone.
    async fn attached(&self, _link: &Link) -> Result<(), HookError> {
        Ok(())
    }

    /// This hook's part of [`ZoneHandle::explain`].
    async fn explain(&self, _since: Instant, _output: &str) -> Vec<String> {
        Vec::new()
    }
}

/// What the zones of one sandbox share.
pub(crate) struct Keeper {
    pub backend: Box<dyn Backend>,
    user: Arc<dyn User>,
    /// One task for each container, which ends once that is dead.
    pub tasks: TaskTracker,
    pub closing: CancellationToken,
    /// Whether a tools zone has ever started. `None` until one was tried.
    pub tools: Mutex<Option<Result<(), ZoneUnavailable>>>,
}

impl Keeper {
    pub fn new(backend: Box<dyn Backend>, user: Arc<dyn User>) -> Self {
        Self { backend, user, tasks: TaskTracker::new(), closing: CancellationToken::new(), tools: Mutex::default() }
    }
}

/// Dropping it stops its container.
pub struct RunningZone {
    recipe: Arc<Recipe>,
    life: Mutex<Life>,
}

/// A container that is up.
#[derive(Clone, Debug)]
pub struct Container {
    pub name: String,
    pub link: Link,
    /// What it sees of the host, beside its home and caches.
    pub mounts: Vec<Mount>,
}

struct Recipe {
    keeper: Arc<Keeper>,
    spec: ZoneSpec,
    hooks: Vec<Arc<dyn ZoneHook>>,
}

type Started = Option<Result<Arc<Container>, ZoneUnavailable>>;

/// One container, from its creation to its removal.
struct Life {
    started: watch::Receiver<Started>,
    /// `None` once the container has been told to stop.
    stop: Option<oneshot::Sender<Closed>>,
    /// Fires once the container, and each before it, is dead.
    dead: CancellationToken,
}

impl RunningZone {
    pub(crate) fn start(keeper: Arc<Keeper>, spec: ZoneSpec, hooks: Vec<Arc<dyn ZoneHook>>) -> Self {
        let recipe = Arc::new(Recipe { keeper, spec, hooks });
        Self { life: Mutex::new(Life::begin(&recipe, None)), recipe }
    }

    pub fn zone(&self) -> ZoneId {
        self.recipe.spec.zone
    }

    /// The container, if one is up now.
    pub fn current(&self) -> Option<Arc<Container>> {
        let container = self.life.lock().started.borrow().clone()?.ok()?;
        container.link.why_closed().is_none().then_some(container)
    }

    /// [`ZoneHandle::link`], with the rest of what is known about the container.
    pub async fn container(&self) -> Result<Arc<Container>, ZoneUnavailable> {
        // A container that is stopped while it starts is never offered, and its successor takes its place.
        while !self.recipe.keeper.closing.is_cancelled() {
            let mut started = self.revive();
            if let Some(outcome) = started.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone()) {
                return outcome;
            }
        }
        Err(self.recipe.unavailable(SandboxError::Over))
    }

    pub fn end(&self, reason: Closed) {
        let (stop, started) = {
            let mut life = self.life.lock();
            (life.stop.take(), life.started.borrow().clone())
        };
        // Closing here, not in the task, means that nothing the zone sends from now on is taken.
        if let Some(Ok(container)) = started {
            container.link.close(reason.clone());
        }
        if let Some(stop) = stop {
            stop.send(reason).ok();
        }
    }

    /// Waits until the container that was ended last is dead.
    pub(crate) async fn buried(&self) {
        let (dead, mut started) = {
            let life = self.life.lock();
            (life.is_over().then(|| life.dead.clone()), life.started.clone())
        };
        match dead {
            Some(dead) => dead.cancelled().await,
            // Its successor starts only afterwards.
            None => drop(started.wait_for(Option::is_some).await),
        }
    }

    fn revive(&self) -> watch::Receiver<Started> {
        let mut life = self.life.lock();
        if life.is_over() {
            *life = Life::begin(&self.recipe, Some(life.dead.clone()));
        }
        life.started.clone()
    }
}

#[async_trait]
impl ZoneHandle for RunningZone {
    async fn link(&self) -> Result<Link, ZoneUnavailable> {
        Ok(self.container().await?.link.clone())
    }

    fn stop(&self, reason: &str) {
        self.end(Closed::Stopped { reason: reason.to_owned() });
    }

    async fn explain(&self, since: Instant, output: &str) -> Vec<String> {
        let mut notes = Vec::new();
        for hook in &self.recipe.hooks {
            notes.extend(hook.explain(since, output).await);
        }
        notes
    }
}

impl Life {
    fn begin(recipe: &Arc<Recipe>, previous: Option<CancellationToken>) -> Self {
        let (announce, started) = watch::channel(None);
        let (stop, stopped) = oneshot::channel();
        let recipe = recipe.clone();
        let dead = CancellationToken::new();
        let until_dead = dead.clone().drop_guard();
        recipe.keeper.tasks.clone().spawn(async move {
            let _until_dead = until_dead;
            if let Some(previous) = previous {
                previous.cancelled().await;
            }
            if !recipe.keeper.closing.is_cancelled() {
                recipe.live(announce, stopped).await;
            }
        });
        Self { started, stop: Some(stop), dead }
    }

    fn is_over(&self) -> bool {
        self.stop.is_none()
            || match &*self.started.borrow() {
                Some(Ok(container)) => container.link.why_closed().is_some(),
                Some(Err(_)) => true,
                None => self.started.has_changed().is_err(),
            }
    }
}

impl Recipe {
    async fn live(&self, announce: watch::Sender<Started>, stopped: oneshot::Receiver<Closed>) {
        // A launch is never cut short, or its container could appear after the removal.
        let launched = self.launch().await.map_err(|error| self.unavailable(error));
        if self.spec.zone.tier == Tier::Tools {
            let mut tools = self.keeper.tools.lock();
            *tools = tools.take().filter(Result::is_ok).or(Some(launched.as_ref().map(drop).map_err(Clone::clone)));
        }
        match launched {
            Ok((Launched { name, link, ended }, mounts)) => {
                tokio::join!(ended, self.serve(Container { name, link, mounts }, announce, stopped));
            }
            Err(error) => drop(announce.send(Some(Err(error)))),
        }
    }

    async fn launch(&self) -> Result<(Launched, Vec<Mount>), SandboxError> {
        let mut spec = self.spec.clone();
        for hook in &self.hooks {
            hook.starting(&mut spec).await?;
        }
        Ok((self.keeper.backend.launch(&spec).await?, spec.mounts))
    }

    /// Offers the container to the zone's users, and returns once its link is closed.
    async fn serve(&self, container: Container, announce: watch::Sender<Started>, stopped: oneshot::Receiver<Closed>) {
        let link = container.link.clone();
        let offered = async {
            for hook in &self.hooks {
                if let Err(error) = hook.attached(&link).await {
                    let error = self.unavailable(error.into());
                    announce.send(Some(Err(error.clone()))).ok();
                    return Closed::Stopped { reason: error.to_string() };
                }
            }
            announce.send(Some(Ok(Arc::new(container)))).ok();
            link.closed().await
        };
        let over = || Closed::Stopped { reason: "the run is over".to_owned() };
        link.close(tokio::select! {
            biased;
            () = self.keeper.closing.cancelled() => over(),
            reason = stopped => reason.unwrap_or_else(|_| over()),
            reason = offered => reason,
        });
        // The death of an extension zone is reported by whoever runs its extensions, with what becomes of them.
        if let (Tier::Tools, Some(death @ (Closed::Ended { .. } | Closed::Violated(_)))) =
            (self.spec.zone.tier, link.why_closed())
        {
            self.keeper.user.warn(Topic::Sandbox, format!("The tools zone {death}. The next call gets a fresh one."));
        }
    }

    fn unavailable(&self, error: SandboxError) -> ZoneUnavailable {
        ZoneUnavailable::new(self.spec.zone.name, error)
    }
}

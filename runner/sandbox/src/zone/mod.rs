//! A zone: one container at a time, replaced by a fresh one when it is needed after a death.

mod attach;
mod binds;
pub(crate) mod container;
mod init;
mod launch;
mod spec;

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use init::Init;
use parking_lot::Mutex;
use picket_image::link::{Closed, Link};
use picket_image::{ZoneHandle, ZoneUnavailable};
use picket_policy::Zone;
use picket_trust::user::Topic;
pub use spec::{Home, HookError, Launch, ZoneHook, ZoneSpec};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use crate::homes::ZoneFolders;
use crate::sandbox::Run;
use crate::{Mount, SandboxError};

/// Dropping it stops its container.
pub struct RunningZone {
    plan: Arc<Plan>,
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

struct Plan {
    run: Arc<Run>,
    spec: ZoneSpec,
    folders: ZoneFolders,
}

type Started = Option<Result<Arc<Container>, ZoneUnavailable>>;

/// One container, from its creation to its removal.
struct Life {
    started: watch::Receiver<Started>,
    /// `None` once the container has been told to stop.
    stop: Option<oneshot::Sender<Closed>>,
    task: Option<JoinHandle<()>>,
}

impl RunningZone {
    pub(crate) fn start(run: Arc<Run>, spec: ZoneSpec) -> Self {
        let folders = ZoneFolders::of(&run.paths, &run.record, &spec);
        let plan = Arc::new(Plan { run, spec, folders });
        Self { life: Mutex::new(Life::begin(&plan, None)), plan }
    }

    pub fn zone(&self) -> Zone {
        self.plan.spec.zone
    }

    /// The container, if one is up now.
    pub fn current(&self) -> Option<Arc<Container>> {
        let container = self.life.lock().started.borrow().clone()?.ok()?;
        container.link.why_closed().is_none().then_some(container)
    }

    /// [`ZoneHandle::link`], with the rest of what is known about the container.
    pub async fn container(&self) -> Result<Arc<Container>, ZoneUnavailable> {
        // A container that is stopped while it starts is never offered, and its successor takes its place.
        while !self.plan.run.closing.is_cancelled() {
            let mut started = self.revive();
            if let Some(outcome) = started.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone()) {
                return outcome;
            }
        }
        Err(ZoneUnavailable(format!("the {} zone cannot start: the run is over", self.zone())))
    }

    fn revive(&self) -> watch::Receiver<Started> {
        let mut life = self.life.lock();
        if life.is_over() {
            *life = Life::begin(&self.plan, life.task.take());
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
        let reason = Closed::Stopped { reason: reason.to_owned() };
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

    async fn explain(&self, since: Instant, output: &str) -> Vec<String> {
        let mut notes = Vec::new();
        for hook in &self.plan.spec.hooks {
            notes.extend(hook.explain(since, output).await);
        }
        notes
    }
}

impl Life {
    fn begin(plan: &Arc<Plan>, previous: Option<JoinHandle<()>>) -> Self {
        let (announce, started) = watch::channel(None);
        let (stop, stopped) = oneshot::channel();
        let plan = plan.clone();
        let task = plan.run.tasks.clone().spawn(async move {
            if let Some(previous) = previous {
                previous.await.ok();
            }
            if !plan.run.closing.is_cancelled() {
                plan.live(announce, stopped).await;
            }
        });
        Self { started, stop: Some(stop), task: Some(task) }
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

impl Plan {
    async fn live(&self, announce: watch::Sender<Started>, stopped: oneshot::Receiver<Closed>) {
        let run = &self.run;
        let name = run.record.container_name(self.spec.zone);
        // A launch is never cut short, or its container could appear after the removal.
        let (link, Launch { mounts, .. }) = match launch::launch(run, &self.spec, &self.folders, &name).await {
            Ok(launched) => launched,
            Err(error) => {
                announce.send(Some(Err(self.unavailable(error)))).ok();
                return run.remove(name).await;
            }
        };
        let container = Container { name: name.clone(), link, mounts };
        // Under another runtime, the process that the engine names is not the zone's init.
        let init = async { if run.runtime.is_none() { Init::find(&run.engine, &name).await } else { None } };
        let (init, ()) = tokio::join!(init, self.serve(container, announce, stopped));
        let is_dead = match init {
            Some(init) => init.kill().await,
            None => false,
        };
        if !is_dead {
            run.remove(name).await;
        }
    }

    /// Offers the container to the zone's users, and returns once its link is closed.
    async fn serve(&self, container: Container, announce: watch::Sender<Started>, stopped: oneshot::Receiver<Closed>) {
        let link = container.link.clone();
        let offered = async {
            for hook in &self.spec.hooks {
                if let Err(error) = hook.attached(&link).await {
                    let error = self.unavailable(error.into());
                    announce.send(Some(Err(error.clone()))).ok();
                    return Closed::Stopped { reason: error.0 };
                }
            }
            announce.send(Some(Ok(Arc::new(container)))).ok();
            link.closed().await
        };
        let over = || Closed::Stopped { reason: "the run is over".to_owned() };
        link.close(tokio::select! {
            biased;
            () = self.run.closing.cancelled() => over(),
            reason = stopped => reason.unwrap_or_else(|_| over()),
            reason = offered => reason,
        });
        // The death of an extension zone is reported by whoever runs its extensions, with what becomes of them.
        if let (Zone::Tools, Some(death @ (Closed::Ended { .. } | Closed::Violated(_)))) =
            (self.spec.zone, link.why_closed())
        {
            self.run.user.warn(Topic::Sandbox, format!("The tools zone {death}. The next call gets a fresh one."));
        }
    }

    fn unavailable(&self, error: SandboxError) -> ZoneUnavailable {
        ZoneUnavailable(format!("the {} zone cannot start: {error}", self.spec.zone))
    }
}

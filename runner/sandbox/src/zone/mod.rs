//! A zone: one container at a time, replaced by a fresh one when it is needed after a death.

mod attach;
mod binds;
pub(crate) mod container;
mod launch;
mod spec;

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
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
        let mut started = {
            let mut life = self.life.lock();
            if life.is_over() {
                *life = Life::begin(&self.plan, life.task.take());
            }
            life.started.clone()
        };
        let outcome = started.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(ZoneUnavailable(format!("the {} zone was stopped", self.zone()))))
    }

    /// Stops the zone, and waits until its container is gone.
    pub async fn finish(&self) {
        self.stop("its work is done");
        let task = self.life.lock().task.take();
        if let Some(task) = task {
            task.await.ok();
        }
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
                None => false,
            }
    }
}

impl Plan {
    async fn live(&self, announce: watch::Sender<Started>, stopped: oneshot::Receiver<Closed>) {
        let (run, zone) = (&self.run, self.spec.zone);
        let name = run.record.container_name(zone);
        let unavailable = |error: SandboxError| ZoneUnavailable(format!("the {zone} zone cannot start: {error}"));
        // A launch is never cut short, or its container could appear after the removal.
        let launched = async {
            run.remove_stragglers().await?;
            launch::launch(run, &self.spec, &self.folders, &name).await
        };
        match launched.await {
            Err(error) => drop(announce.send(Some(Err(unavailable(error))))),
            Ok((link, Launch { mounts, .. })) => {
                let serve = async {
                    for hook in &self.spec.hooks {
                        if let Err(error) = hook.attached(&link).await {
                            let error = unavailable(error.into());
                            announce.send(Some(Err(error.clone()))).ok();
                            return Closed::Stopped { reason: error.0 };
                        }
                    }
                    let container = Container { name: name.clone(), link: link.clone(), mounts };
                    announce.send(Some(Ok(Arc::new(container)))).ok();
                    link.closed().await
                };
                let over = || Closed::Stopped { reason: "the run is over".to_owned() };
                let reason = tokio::select! {
                    biased;
                    () = run.closing.cancelled() => over(),
                    reason = stopped => reason.unwrap_or_else(|_| over()),
                    reason = serve => reason,
                };
                if !matches!(reason, Closed::Stopped { .. }) {
                    run.user.warn(Topic::Sandbox, format!("The {zone} zone {reason}."));
                }
                link.close(reason);
            }
        }
        drop(announce);
        run.remove(name).await;
    }
}

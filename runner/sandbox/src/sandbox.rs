//! One run's engine, image and reaper, from which its zones start.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use picket_policy::SandboxPolicy;
use picket_trust::paths::Paths;
use picket_trust::user::User;
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::engine::Traits;
use crate::reaper::Reaper;
use crate::runs::{self, Record};
use crate::scaffold::Scaffold;
use crate::{Engine, Image, RunningZone, SandboxError, ZoneSpec, homes};

pub struct Settings<'a> {
    pub paths: &'a Paths,
    /// Gives the image, the runtime and the limits. Mounts and variables come with each zone.
    pub policy: &'a SandboxPolicy,
    /// Is told when the tools zone dies.
    pub user: Arc<dyn User>,
    /// The `pi` binary, which the reaper runs.
    pub program: PathBuf,
}

/// What each zone may use.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limits {
    /// In bytes, with no swap on top.
    pub memory: u64,
    pub cpus: f64,
    pub pids: u32,
}

#[derive(Clone)]
pub struct Sandbox(Arc<Run>);

pub(crate) struct Run {
    pub paths: Paths,
    pub engine: Engine,
    pub traits: Traits,
    pub image: Image,
    pub runtime: Option<String>,
    pub limits: Limits,
    pub scaffold: Scaffold,
    pub record: Record,
    pub user: Arc<dyn User>,
    /// One task for each container, which ends once that is dead.
    pub tasks: TaskTracker,
    pub closing: CancellationToken,
    /// Containers whose removal failed, as it does while the engine is down.
    stragglers: Mutex<Vec<String>>,
    zones: Mutex<Vec<Weak<RunningZone>>>,
    reaper: Mutex<Reaper>,
}

impl Sandbox {
    /// Connects, finds the image, and removes the containers of runs that died with their reapers.
    pub async fn open(Settings { paths, policy, user, program }: Settings<'_>) -> Result<Self, SandboxError> {
        let engine = Engine::connect(paths)?;
        let base = policy.image.as_ref().map(|image| image.value.as_str());
        let (image, traits) = tokio::try_join!(engine.image(base), engine.traits())?;
        if !runs::folders(paths, false)?.is_empty() {
            runs::sweep(&engine, paths).await?;
        }
        let record = Record::open(paths)?;
        let cpus = policy.cpus.as_ref().map_or(traits.cpus, |cpus| traits.cpus.min(cpus.value.0));
        Ok(Self(Arc::new(Run {
            reaper: Mutex::new(Reaper::spawn(&program, paths, &engine, &record.id)?),
            scaffold: Scaffold::unpack(paths, traits)?,
            limits: Limits { memory: policy.memory.value.0, cpus, pids: policy.pids.value },
            runtime: policy.runtime.as_ref().map(|runtime| runtime.value.clone()),
            paths: paths.clone(),
            engine,
            traits,
            image,
            record,
            user,
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
            stragglers: Mutex::default(),
            zones: Mutex::default(),
        })))
    }

    /// Begins to start a zone, and returns at once.
    pub fn start(&self, spec: ZoneSpec) -> Arc<RunningZone> {
        let zone = Arc::new(RunningZone::start(self.0.clone(), spec));
        self.0.zones.lock().push(Arc::downgrade(&zone));
        zone
    }

    /// The zones that somebody still holds, in the order of their start.
    pub fn zones(&self) -> Vec<Arc<RunningZone>> {
        self.0.zones.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    pub fn image(&self) -> &Image {
        &self.0.image
    }

    pub fn limits(&self) -> Limits {
        self.0.limits
    }

    /// Ends every container, side by side. After `Ok`, no process of theirs is left and no zone starts again. The
    /// engine may list them for a moment longer, while it removes them.
    pub async fn close(&self) -> Result<(), SandboxError> {
        let run = &self.0;
        run.closing.cancel();
        run.tasks.close();
        run.tasks.wait().await;
        run.remove_stragglers().await?;
        Ok(homes::delete(&run.record.folder)?)
    }

    /// Tells the reaper that nothing is left for it: [`Self::close`] succeeded, and the workspace has been checked.
    pub fn dismiss_reaper(&self) {
        self.0.reaper.lock().dismiss();
    }
}

impl Run {
    pub async fn remove(&self, container: String) {
        if runs::remove(&self.engine, &container).await.is_err() {
            self.stragglers.lock().push(container);
        }
    }

    pub async fn remove_stragglers(&self) -> Result<(), SandboxError> {
        let stragglers = self.stragglers.lock().clone();
        for container in stragglers {
            runs::remove(&self.engine, &container).await?;
            self.stragglers.lock().retain(|other| *other != container);
        }
        Ok(())
    }
}

//! The back end for Docker and Podman on this machine.

mod address;
mod attach;
mod binds;
mod container;
mod engine;
mod exec;
mod image;
mod init;
mod launch;
pub mod prune;
mod reaper;
pub mod runs;
mod scaffold;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use parking_lot::Mutex;
use picket_policy::SandboxPolicy;
use picket_trust::paths::Paths;

use crate::{Backend, Image, Launched, Limits, SandboxError, Terminal, ZoneSpec};
pub use engine::Engine;
use engine::Traits;
pub use image::{ImageSpec, npm_registries};
use init::Init;
use reaper::Reaper;
pub use reaper::reap;
use runs::Record;
use scaffold::Scaffold;

pub struct Settings<'a> {
    pub paths: &'a Paths,
    /// Gives the image, the runtime and the limits. Mounts and variables come with each zone.
    pub policy: &'a SandboxPolicy,
    /// The `pi` binary, which the reaper runs.
    pub program: PathBuf,
}

pub struct Docker {
    paths: Paths,
    engine: Engine,
    traits: Traits,
    image: Image,
    runtime: Option<String>,
    limits: Limits,
    /// Whether policy limits the CPUs. An engine without the CPU controller refuses any limit.
    limits_cpus: bool,
    scaffold: Scaffold,
    record: Record,
    remover: Arc<Remover>,
    reaper: Mutex<Reaper>,
}

struct Remover {
    engine: Engine,
    /// Containers whose removal failed, as it does while the engine is down.
    stragglers: Mutex<Vec<String>>,
    paused: Mutex<HashSet<String>>,
}

impl Docker {
    /// Connects, finds the image, and removes the containers of runs that died with their reapers.
    pub async fn open(Settings { paths, policy, program }: Settings<'_>) -> Result<Self, SandboxError> {
        let engine = Engine::connect(paths)?;
        let wanted = ImageSpec::of(policy);
        let (image, traits) = tokio::try_join!(engine.image(&wanted), engine.traits())?;
        if !runs::folders(paths, false)?.is_empty() {
            runs::sweep(&engine, paths).await?;
        }
        let record = Record::open(paths)?;
        let cpus = policy.cpus.as_ref().map_or(traits.cpus, |cpus| traits.cpus.min(cpus.value.0));
        Ok(Self {
            reaper: Mutex::new(Reaper::spawn(&program, paths, &engine, &record.id)?),
            scaffold: Scaffold::unpack(paths, traits)?,
            limits: Limits { memory: policy.memory.value.0, cpus, pids: policy.pids.value },
            limits_cpus: policy.cpus.is_some(),
            runtime: policy.runtime.as_ref().map(|runtime| runtime.value.clone()),
            remover: Arc::new(Remover {
                engine: engine.clone(),
                stragglers: Mutex::default(),
                paused: Mutex::default(),
            }),
            paths: paths.clone(),
            engine,
            traits,
            image,
            record,
        })
    }
}

#[async_trait]
impl Backend for Docker {
    async fn launch(&self, spec: &ZoneSpec) -> Result<Launched, SandboxError> {
        self.settle().await?;
        let (name, remover) = (self.record.container_name(spec.zone), self.remover.clone());
        let link = match launch::launch(self, spec, &name).await {
            Ok(link) => link,
            Err(error) => {
                remover.remove(name).await;
                return Err(error);
            }
        };
        // Under another runtime, the process that the engine names is not the zone's init.
        let (has_init, container, own_link) = (self.runtime.is_none(), name.clone(), link.clone());
        let ended = async move {
            let init = if has_init { Init::find(&remover.engine, &container).await } else { None };
            own_link.closed().await;
            // A frozen process does not die until it is thawed.
            if remover.paused.lock().remove(&container) {
                remover.engine.api.unpause_container(&container).await.ok();
            }
            let is_dead = match init {
                Some(init) => init.kill().await,
                None => false,
            };
            if !is_dead {
                remover.remove(container).await;
            }
        };
        Ok(Launched { name, link, ended: ended.boxed() })
    }

    async fn terminal(&self, name: &str, command: Vec<String>, cwd: String) -> Result<Terminal, SandboxError> {
        exec::open(&self.engine, name, command, cwd).await
    }

    async fn pause(&self, name: &str, paused: bool) -> Result<(), SandboxError> {
        if paused {
            self.remover.paused.lock().insert(name.to_owned());
            self.engine.api.pause_container(name).await.map_err(self.engine.failed("pause a container"))
        } else {
            self.engine.api.unpause_container(name).await.map_err(self.engine.failed("resume a container"))?;
            self.remover.paused.lock().remove(name);
            Ok(())
        }
    }

    async fn settle(&self) -> Result<(), SandboxError> {
        let stragglers = self.remover.stragglers.lock().clone();
        for container in stragglers {
            runs::remove(&self.engine, &container).await?;
            self.remover.stragglers.lock().retain(|other| *other != container);
        }
        Ok(())
    }

    fn release(&self) -> Result<(), SandboxError> {
        self.reaper.lock().dismiss();
        Ok(picket_trust::files::delete_tree(&self.record.folder)?)
    }

    fn image(&self) -> &Image {
        &self.image
    }

    fn limits(&self) -> Limits {
        self.limits
    }
}

impl Remover {
    async fn remove(&self, container: String) {
        if runs::remove(&self.engine, &container).await.is_err() {
            self.stragglers.lock().push(container);
        }
    }
}

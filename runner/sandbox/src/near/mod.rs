//! The back end for an engine that sees the host's files, and mounts them.

mod binds;
pub(crate) mod sight;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use parking_lot::Mutex;
use picket_image::link::Link;
use picket_trust::paths::Paths;

use crate::blueprint::Blueprint;
use crate::docker::{Docker, Init};
use crate::driver::{Driver, in_zone};
use crate::homes::ZoneFolders;
use crate::scaffold::Scaffold;
use crate::tenure::Tenure;
use crate::{Backend, Engine, Image, Launched, Limits, SandboxError, Settings, Terminal, ZoneSpec};
use binds::{Binds, Verdict};

/// How often a zone is started before the doubt about one of its mounts is an error.
const ATTEMPTS: usize = 5;

pub(crate) struct Near {
    paths: Paths,
    docker: Docker,
    tenure: Arc<Tenure>,
    scaffold: Scaffold,
    paused: Arc<Mutex<HashSet<String>>>,
}

impl Near {
    pub async fn open(engine: &Engine, docker: &Docker, settings: &Settings<'_>) -> Result<Self, SandboxError> {
        let tenure = Tenure::open(engine, settings).await?;
        let scaffold = Scaffold::unpack(settings.paths, tenure.terms.user)?;
        Ok(Self { paths: settings.paths.clone(), docker: docker.clone(), tenure, scaffold, paused: Arc::default() })
    }

    /// Starts the container, checks its mounts, and only then lets the guest run.
    async fn start(&self, spec: &ZoneSpec, folders: &ZoneFolders) -> Result<(String, Link), SandboxError> {
        let (tenure, mut attempts) = (&self.tenure, 1..ATTEMPTS);
        loop {
            let binds = Binds::gather(&spec.mounts, &self.scaffold, folders, self.docker.socket())?;
            let blueprint = Blueprint::of_zone(&tenure.record, spec, &tenure.terms, binds.list.clone())?;
            let mut is_in_doubt = false;
            let started = tenure.start(&blueprint, async |mut attached| {
                let path = match binds.verify(&attached.mounts(&binds.list).await?) {
                    Verdict::Right => return attached.into_link().await,
                    Verdict::Wrong(path) => path,
                    Verdict::Doubtful(path) => {
                        is_in_doubt = true;
                        path
                    }
                };
                Err(SandboxError::MountChanged { path })
            });
            let started = started.await;
            if !is_in_doubt || attempts.next().is_none() {
                return Ok((blueprint.name, started?));
            }
        }
    }
}

#[async_trait]
impl Backend for Near {
    async fn launch(&self, spec: &ZoneSpec) -> Result<Launched, SandboxError> {
        self.settle().await?;
        let folders = ZoneFolders::of(&self.paths, &self.tenure.record.folder, spec);
        let cache_in_use = folders.create()?;
        let (name, link) = self.start(spec, &folders).await?;
        let (tenure, docker, paused) = (self.tenure.clone(), self.docker.clone(), self.paused.clone());
        let (container, own_link) = (name.clone(), link.clone());
        let ended = async move {
            let _cache_in_use = cache_in_use;
            // Under another runtime, the process that the engine names is not the zone's init.
            let init = if tenure.terms.runtime.is_none() { Init::find(&docker, &container).await } else { None };
            own_link.closed().await;
            // A frozen process does not die until it is thawed.
            if paused.lock().remove(&container) {
                docker.pause(&container, false).await.ok();
            }
            let is_dead = match init {
                Some(init) => init.kill().await,
                None => false,
            };
            if !is_dead {
                tenure.remove(container).await;
            }
        };
        Ok(Launched { name, link, ended: ended.boxed() })
    }

    async fn terminal(&self, name: &str, command: Vec<String>, cwd: String) -> Result<Terminal, SandboxError> {
        self.docker.terminal(name, in_zone(cwd, command)).await
    }

    async fn pause(&self, name: &str, paused: bool) -> Result<(), SandboxError> {
        if paused {
            self.paused.lock().insert(name.to_owned());
        }
        self.docker.pause(name, paused).await?;
        if !paused {
            self.paused.lock().remove(name);
        }
        Ok(())
    }

    async fn collect(&self) -> Result<(), SandboxError> {
        Ok(())
    }

    async fn settle(&self) -> Result<(), SandboxError> {
        self.tenure.settle().await
    }

    async fn release(&self) -> Result<(), SandboxError> {
        self.tenure.end()
    }

    fn image(&self) -> &Image {
        &self.tenure.terms.image
    }

    fn limits(&self) -> Limits {
        self.tenure.terms.limits
    }
}

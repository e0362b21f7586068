//! A run's hold on an engine: its record, its reaper, and the containers that it has yet to get rid of.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::blueprint::Blueprint;
use crate::driver::{Attached, Terms};
use crate::reaper::Reaper;
use crate::runs::{self, Record};
use crate::{Engine, SandboxError, Settings};

pub(crate) struct Tenure {
    pub engine: Engine,
    pub terms: Terms,
    pub record: Record,
    /// Containers whose removal failed, as it does while the engine is down.
    stragglers: Mutex<Vec<String>>,
    reaper: Mutex<Reaper>,
}

impl Tenure {
    pub async fn open(engine: &Engine, settings: &Settings<'_>) -> Result<Arc<Self>, SandboxError> {
        let Settings { paths, policy, program, sight, .. } = settings;
        let terms = engine.driver().terms(policy).await?;
        if !runs::folders(paths, false)?.is_empty() {
            runs::sweep(engine, paths).await?;
        }
        let record = Record::open(paths, engine.host(), *sight)?;
        let reaper = Mutex::new(Reaper::spawn(program, paths, engine, &record.id)?);
        Ok(Arc::new(Self { engine: engine.clone(), terms, record, stragglers: Mutex::default(), reaper }))
    }

    /// Starts a container and has `greet` check it. After an error nothing of it is left.
    pub async fn start<T>(
        &self,
        blueprint: &Blueprint<'_>,
        greet: impl AsyncFnOnce(Attached) -> Result<T, SandboxError>,
    ) -> Result<T, SandboxError> {
        let creating = self.record.creating(&blueprint.name)?;
        let started = self.engine.driver().start(blueprint).await;
        drop(creating);
        let greeted = match started {
            Ok(attached) => greet(attached).await,
            Err(error) => Err(error),
        };
        if greeted.is_err() {
            self.remove(blueprint.name.clone()).await;
        }
        greeted
    }

    pub async fn remove(&self, container: String) {
        if self.engine.driver().remove(&container).await.is_err() {
            self.stragglers.lock().push(container);
        }
    }

    /// See [`crate::Backend::settle`].
    pub async fn settle(&self) -> Result<(), SandboxError> {
        let stragglers = self.stragglers.lock().clone();
        for container in stragglers {
            self.engine.driver().remove(&container).await?;
            self.stragglers.lock().retain(|other| *other != container);
        }
        Ok(())
    }

    /// Says that nothing is left to do after a crash.
    pub fn end(&self) -> Result<(), SandboxError> {
        self.reaper.lock().dismiss();
        Ok(picket_trust::files::delete_tree(&self.record.folder)?)
    }
}

//! The engines that a run has used, and whether each sees the workspace.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use picket_policy::Policy;
use picket_sandbox::{Engine, ImageSpec, Sandbox, SandboxError, Settings, Sight};
use tokio::sync::Mutex;

use crate::error::{Result, RunError};
use crate::run::Setting;

/// `sandbox.engine`, and the workspace.
type Key = (Option<String>, PathBuf);

#[derive(Default)]
pub(crate) struct Engines(Mutex<HashMap<Key, (Engine, Sight)>>);

impl Setting {
    pub(crate) async fn engine(&self, policy: &Policy, workspace: &Path) -> Result<(Engine, Sight)> {
        let (key, mut known) = (
            (policy.sandbox.engine.as_ref().map(|it| it.value.clone()), workspace.to_owned()),
            self.engines.0.lock().await,
        );
        if let Some(found) = known.get(&key) {
            return Ok(found.clone());
        }
        let engine = loop {
            match Engine::connect(&self.paths, &policy.sandbox).await {
                Err(problem) if self.front.images.retries(&problem).await => {}
                connected => break connected?,
            }
        };
        let sight = match engine.sight(&self.paths, &policy.sandbox, workspace).await {
            Err(error) => {
                self.offer_image(error, &engine, policy).await?;
                engine.sight(&self.paths, &policy.sandbox, workspace).await?
            }
            Ok(sight) => sight,
        };
        Ok(known.entry(key).or_insert((engine, sight)).clone())
    }

    pub(crate) async fn open_sandbox(&self, policy: &Policy, workspace: &Path) -> Result<(Sandbox, Sight)> {
        let (engine, sight) = self.engine(policy, workspace).await?;
        let (paths, is_ephemeral) = (&self.paths, self.options.ephemeral);
        let program = std::env::current_exe().map_err(RunError::NoProgram)?;
        let open =
            || engine.open(Settings { paths, policy: &policy.sandbox, program: program.clone(), sight, is_ephemeral });
        let backend = match open().await {
            Err(error) => {
                self.offer_image(error, &engine, policy).await?;
                open().await?
            }
            Ok(backend) => backend,
        };
        Ok((Sandbox::new(backend, self.front.user.clone()), sight))
    }

    /// Gives the error back, unless it was about a missing image that has now been built.
    async fn offer_image(&self, error: SandboxError, engine: &Engine, policy: &Policy) -> Result<(), SandboxError> {
        let is_missing = matches!(error, SandboxError::ImageMissing { .. });
        let is_built =
            is_missing && self.front.images.offer(engine, &self.paths, &ImageSpec::of(&policy.sandbox)).await?;
        if is_built { Ok(()) } else { Err(error) }
    }
}

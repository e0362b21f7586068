//! How the workspace and extension code take part in a zone's life.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use async_trait::async_trait;
use parking_lot::Mutex;
use picket_agent::resources::ReadOnly;
use picket_image::layout::HOME;
use picket_image::link::Link;
use picket_image::process::{self, Command};
use picket_image::{ZoneHandle, ZoneUnavailable};
use picket_policy::ZoneId;
use picket_sandbox::workspace::Mounted;
use picket_sandbox::{Access, HookError, Mount, RunningZone, SandboxError, Source, ZoneHook, ZoneSpec};

use crate::warden::Warden;

pub(crate) struct WorkspaceMounts {
    pub zone: ZoneId,
    pub mounted: Arc<Mounted>,
    pub most: Access,
}

#[async_trait]
impl ZoneHook for WorkspaceMounts {
    async fn starting(&self, spec: &mut ZoneSpec) -> Result<(), HookError> {
        Ok(tokio::task::block_in_place(|| self.mounted.fit_out(spec, self.most))?)
    }

    async fn attached(&self, link: &Link) -> Result<(), HookError> {
        if self.most == Access::Write {
            self.mounted.take_requests(self.zone, link);
        }
        Ok(())
    }

    async fn explain(&self, _since: Instant, output: &str) -> Vec<String> {
        self.mounted.explain(self.zone, output)
    }
}

/// For a zone that sees no workspace: an empty folder to work in.
pub(crate) struct NoWorkspace;

#[async_trait]
impl ZoneHook for NoWorkspace {
    async fn starting(&self, spec: &mut ZoneSpec) -> Result<(), HookError> {
        spec.mounts.push(Mount::hide_folder(&spec.cwd));
        Ok(())
    }
}

/// Extension code and skills, and what to hide in them. They are looked up at each start, since their owner may have saved them anew.
pub(crate) struct CodeMounts(pub Vec<ReadOnly>, pub Vec<PathBuf>);

#[async_trait]
impl ZoneHook for CodeMounts {
    async fn starting(&self, spec: &mut ZoneSpec) -> Result<(), HookError> {
        for ReadOnly { source, target } in &self.0 {
            let mount = Mount::following(source, Access::Read)?.at(target);
            // The source had no link in it when it was chosen.
            if !matches!(&mount.source, Source::Host { path, .. } if path == Path::new(source)) {
                return Err(SandboxError::MountChanged { path: source.clone() }.into());
            }
            spec.mounts.push(mount);
        }
        let present = self.1.iter().filter_map(|path| Some((path, path.metadata().ok()?.is_dir())));
        spec.mounts.extend(
            present.map(|(path, is_folder)| if is_folder { Mount::hide_folder(path) } else { Mount::hide_file(path) }),
        );
        Ok(())
    }
}

/// Links in the zone's home, each with where it leads. The home is the zone's, so the zone makes them.
pub(crate) struct HomeLinks(pub Vec<(PathBuf, PathBuf)>);

#[async_trait]
impl ZoneHook for HomeLinks {
    async fn attached(&self, link: &Link) -> Result<(), HookError> {
        const SCRIPT: &str = r#"while [ $# -gt 0 ]; do mkdir -p "${1%/*}" && ln -sfT "$2" "$1"; shift 2; done"#;
        if !self.0.is_empty() {
            let paths =
                self.0.iter().flat_map(|(link, target)| [link, target]).map(|path| path.to_string_lossy().into_owned());
            let args = ["-c", SCRIPT, "sh"].map(str::to_owned).into_iter().chain(paths).collect();
            let making = process::spawn(
                link,
                Command { program: "sh".to_owned(), args, cwd: HOME.to_owned(), ..Command::default() },
            );
            // What a zone has put in their way is its own loss.
            let _ = making.exit.await;
        }
        Ok(())
    }
}

/// A zone whose covers are checked before each use.
pub(crate) struct Guarded {
    pub warden: Arc<Warden>,
    pub spec: ZoneSpec,
    pub hooks: Vec<Arc<dyn ZoneHook>>,
    pub zone: OnceLock<Arc<RunningZone>>,
}

impl Guarded {
    /// The first call starts the zone.
    pub fn running(&self) -> &RunningZone {
        self.zone.get_or_init(|| self.warden.sandbox.start(self.spec.clone(), self.hooks.clone()))
    }
}

#[async_trait]
impl ZoneHandle for Guarded {
    async fn link(&self) -> Result<Link, ZoneUnavailable> {
        self.warden.before_use().await.map_err(|error| ZoneUnavailable::new(self.spec.zone.name, error))?;
        self.running().link().await
    }

    fn stop(&self, reason: &str) {
        self.zone.get().into_iter().for_each(|zone| zone.stop(reason));
    }

    async fn explain(&self, since: Instant, output: &str) -> Vec<String> {
        self.running().explain(since, output).await
    }
}

/// Leads to whichever tools zone the plan has now, so that no toolbox keeps one whose grants are gone.
#[derive(Default)]
pub(crate) struct ToolsSlot(Mutex<Option<Arc<Guarded>>>);

impl ToolsSlot {
    pub fn set(&self, zone: Option<Arc<Guarded>>) {
        *self.0.lock() = zone;
    }

    pub fn get(&self) -> Result<Arc<Guarded>, ZoneUnavailable> {
        self.0.lock().clone().ok_or_else(|| ZoneUnavailable::new(ZoneId::TOOLS.name, NoSandbox))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the sandbox is not open. Run /reload")]
struct NoSandbox;

#[async_trait]
impl ZoneHandle for ToolsSlot {
    async fn link(&self) -> Result<Link, ZoneUnavailable> {
        self.get()?.link().await
    }

    fn stop(&self, reason: &str) {
        self.get().iter().for_each(|zone| zone.stop(reason));
    }

    async fn explain(&self, since: Instant, output: &str) -> Vec<String> {
        let Ok(zone) = self.get() else { return Vec::new() };
        zone.explain(since, output).await
    }
}

//! The sandbox for one view: its back end, its covers and its guard.

use std::sync::{Arc, OnceLock, Weak};

use picket_policy::{Access, ZoneId, ZoneView};
use picket_sandbox::workspace::{self, Mounted};
use picket_sandbox::{Sight, ZoneHook, ZoneSpec};
use picket_trust::audit::Event;
use picket_trust::view::View;
use tokio::task::block_in_place;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Result, RunError};
use crate::own_code::OwnCode;
use crate::plan::{Grants, Plan};
use crate::run::Setting;
use crate::site::{Purpose, Site};
use crate::stages::Opened;
use crate::warden::Warden;
use crate::zones::{CodeMounts, Guarded, HomeLinks, NoWorkspace, WorkspaceMounts};

pub(crate) struct Ground {
    pub warden: Arc<Warden>,
    pub view: View,
    pub stage: Option<String>,
    /// The run owns it, and may remove it while this is still held.
    pub staged: Weak<Opened>,
    watch: AbortOnDropHandle<()>,
}

impl Ground {
    pub async fn open(setting: &Setting, site: &Site, plan: &Plan) -> Result<Self> {
        let (Setting { paths, audit, front, options, .. }, view) = (setting, plan.view());
        // Opening the sandbox removes the containers of crashed runs, so their last checks can follow.
        let (sandbox, sight) = setting.open_sandbox(view.policy(), view.root().root()).await?;
        let prepared = block_in_place(|| {
            let image = sandbox.backend().image();
            audit.record(Event::Image { name: image.name.clone(), digest: image.id.clone() })?;
            workspace::recover(paths)?;
            OwnCode(paths).expose(view)?;
            let is_staged = view.policy().is_staged() && matches!(site.purpose, Purpose::Agent | Purpose::Shell);
            // Where the workspace itself cannot be mounted, any other run reads a stage of it.
            let is_copied = is_staged || sight == Sight::Far || workspace::crowding(view)?.is_some();
            let staged = is_copied.then(|| setting.open_stage(plan, is_staged)).transpose()?;
            let stage = staged.iter().flat_map(|open| open.staged.folders.clone()).collect();
            let (policy, user) = (site.policy.clone(), front.user.clone());
            let setup = workspace::Setup { view, policy, paths, ephemeral: options.ephemeral, stage, audit, user };
            Ok::<_, RunError>((Arc::new(Mounted::prepare(setup)?), staged))
        });
        if prepared.is_err() {
            sandbox.close().await.ok();
        }
        let (mounted, staged) = prepared?;
        let stage = staged.as_ref().filter(|_| view.policy().is_staged()).map(|open| open.staged.name.clone());
        let warden = Arc::new(Warden::new(sandbox, mounted, front.user.clone()));
        let pauses = site.purpose == Purpose::Agent && !view.extent().writable.0.is_empty();
        let (watcher, prompts) = (warden.clone(), pauses.then(|| site.here.checkpoints.prompts.clone()));
        let watch = AbortOnDropHandle::new(tokio::spawn(async move { watcher.keep_watch(prompts).await }));
        Ok(Self {
            warden,
            view: view.clone(),
            stage,
            staged: staged.as_ref().map(Arc::downgrade).unwrap_or_default(),
            watch,
        })
    }

    /// A zone that has yet to start. `env` has the values of the variables that it is granted.
    pub fn zone(
        &self,
        plan: &Plan,
        zone: ZoneId,
        grants: &Grants,
        env: Vec<(String, String)>,
        network: Arc<dyn ZoneHook>,
    ) -> Guarded {
        let spec = ZoneSpec {
            code_digest: grants.code_digest.clone(),
            cwd: plan.cwd().to_owned(),
            sessions: grants.sessions.clone(),
            env,
            ..ZoneSpec::new(zone, grants.home.clone())
        };
        let mounts = |most| Arc::new(WorkspaceMounts { zone, mounted: self.warden.mounted.clone(), most });
        let workspace: Arc<dyn ZoneHook> = match grants.workspace {
            ZoneView::None => Arc::new(NoWorkspace),
            ZoneView::Read => mounts(Access::Read),
            ZoneView::Write => mounts(Access::Write),
        };
        // Code comes first, so that no mount of it lies over a cover.
        let hooks: Vec<Arc<dyn ZoneHook>> = vec![
            Arc::new(CodeMounts(grants.mounts.clone(), grants.hidden.clone())),
            Arc::new(HomeLinks(grants.links.clone())),
            workspace,
            network,
        ];
        Guarded { warden: self.warden.clone(), spec, hooks, zone: OnceLock::new() }
    }

    /// Stops every zone, then checks what they left. Nothing that can fail comes between the two.
    pub async fn close(&self, setting: &Setting) -> Result<()> {
        self.watch.abort();
        let Warden { sandbox, mounted, .. } = &*self.warden;
        // If this fails, the last check takes the user's changes for a zone's.
        let _ = self.warden.wake().await;
        // On failure the reaper takes over: the last check must wait until no container is left.
        sandbox.stop().await?;
        let collected = sandbox.backend().collect().await;
        block_in_place(|| mounted.finish())?;
        let concluded = block_in_place(|| OwnCode(&setting.paths).conclude(&self.view));
        // Releasing would delete the only copy of what has not come back.
        collected?;
        sandbox.backend().release().await?;
        concluded
    }
}

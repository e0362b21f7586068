//! The composition root: the one place where the other crates meet.
//!
//! Opening a folder has two halves. [`plan`] reads files and decides trust; [`ground`] starts what the plan asks for.

mod choices;
mod fetch;
mod front;
mod ground;
mod plan;
pub mod policy;
pub mod probe;
mod zones;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use async_trait::async_trait;
use futures::future::try_join_all;
use parking_lot::Mutex;
use picket_agent::tools::Toolbox;
use picket_agent::{Host, HostError, Parts};
use picket_policy::{Level, Policy, Zone};
use picket_sandbox::workspace::Workspace;
use picket_trust::approval::Approvals;
use picket_trust::audit::{Audit, Event};
use picket_trust::paths::Paths;
use picket_trust::profile::Profile;
use picket_trust::project::Trust;
use picket_trust::user::Topic;
use sha2::{Digest, Sha256};
use tokio_util::task::AbortOnDropHandle;

use crate::arguments;
pub use front::{Console, Front};
pub use ground::Ground;
pub use plan::{Plan, fallback};

/// What lasts from the start of `pi` to its end.
pub struct Run {
    pub paths: Paths,
    pub flags: arguments::Run,
    pub front: Arc<dyn Front>,
    pub audit: Audit,
    pub approvals: Approvals,
    pub trust: Trust,
    this: Weak<Self>,
    first_folder: OnceLock<PathBuf>,
    site: Mutex<Option<Arc<Site>>>,
    /// The site's, and any that an opening under way has started.
    grounds: Mutex<Vec<Arc<Ground>>>,
}

/// One folder under one trust decision, with its zones running.
pub struct Site {
    pub plan: Plan,
    pub ground: Arc<Ground>,
    pub parts: Parts,
    withdrawn: Arc<AtomicBool>,
    _withdrawal: AbortOnDropHandle<()>,
}

impl Site {
    /// The decision's level, until `pi trust` takes it away.
    pub fn level(&self) -> Level {
        if self.withdrawn.load(Ordering::Relaxed) { Level::Denied } else { self.plan.decision.level() }
    }
}

/// Why a folder is opened, in the words of the `project_trust` event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Startup,
    Reload,
    Resume,
}

impl Run {
    pub fn new(paths: &Paths, flags: arguments::Run, front: Arc<dyn Front>) -> Arc<Self> {
        let audit = Audit::new(paths);
        Arc::new_cyclic(|this| Self {
            approvals: Approvals::new(paths, front.clone()),
            trust: Trust::new(paths, &audit),
            paths: paths.clone(),
            flags,
            front,
            audit,
            this: this.clone(),
            first_folder: OnceLock::new(),
            site: Mutex::default(),
            grounds: Mutex::default(),
        })
    }

    /// A run for a subcommand, which talks to the user on standard error.
    pub fn for_command(paths: &Paths, sandbox: arguments::SandboxFlags) -> Arc<Self> {
        Self::new(paths, arguments::Run { sandbox, ..Default::default() }, Arc::new(Console::asking()))
    }

    /// `None` until a folder has been opened.
    pub fn site(&self) -> Option<Arc<Site>> {
        self.site.lock().clone()
    }

    /// Decides the folder's trust, starts its zones and loads their extensions.
    pub async fn open(&self, cwd: &Path, occasion: Occasion) -> anyhow::Result<Arc<Site>> {
        let opened = async { self.start(self.plan(cwd, occasion).await?, true).await }.await;
        self.close_unused_grounds().await;
        opened
    }

    /// Closes every ground but the site's.
    async fn close_unused_grounds(&self) {
        let kept = self.site().map(|site| site.ground.clone());
        let unused =
            self.grounds.lock().extract_if(.., |it| !kept.iter().any(|kept| Arc::ptr_eq(it, kept))).collect::<Vec<_>>();
        for ground in unused {
            ground.close().await.unwrap_or_else(|error| self.front.warn(Topic::Sandbox, format!("{error:#}")));
        }
    }

    /// For a command that only needs what extensions register. `None`, and no engine, when the folder has none.
    pub async fn open_extensions(&self, cwd: &Path) -> anyhow::Result<Option<Arc<Site>>> {
        let plan = self.plan(cwd, Occasion::Startup).await?;
        if plan.code.values().all(|code| code.files.is_empty()) {
            return Ok(None);
        }
        self.start(plan, false).await.map(Some)
    }

    async fn start(&self, plan: Plan, with_tools: bool) -> anyhow::Result<Arc<Site>> {
        let digest = hex::encode(Sha256::digest(plan.policy.canonical_text()));
        self.audit.record(Event::Policy { digest })?;
        let ground = self.ground(&plan.workspace, &plan.policy, plan.profile.as_ref()).await?;
        let previous = self.site();
        if previous.as_ref().is_some_and(|previous| Arc::ptr_eq(&previous.ground, &ground)) {
            ground.inference.reload()?;
        }
        let loads = plan.code.iter().filter(|(zone, _)| **zone != Zone::User || !plan.has_loaded_user_zone);
        let loads = loads.map(|(&zone, code)| {
            let level = if zone == Zone::Project { plan.decision.level() } else { Level::Trusted };
            ground.load(zone, level, code, plan.occasion)
        });
        let loads = try_join_all(loads.collect::<Vec<_>>());
        let tools = ground.tools_zone(&plan.resources.skill_mounts, with_tools);
        loads.await?;

        // Whoever holds the run's settings sees a reload.
        let settings = match previous {
            Some(previous) => {
                previous.parts.settings.replace(&plan.settings).map(|()| previous.parts.settings.clone())?
            }
            None => plan.settings.clone(),
        };
        let cwd = &plan.workspace.cwd;
        let parts = Parts {
            cwd: cwd.clone(),
            trust: plan.decision.level(),
            toolbox: Toolbox::new(tools, cwd, settings.clone(), ground.queue.clone()),
            settings,
            resources: Arc::new(plan.resources.clone()),
            extensions: ground.extensions.clone(),
            inference: ground.inference.clone(),
            policy: plan.policy.clone(),
            approvals: self.approvals.clone(),
            audit: self.audit.clone(),
            user: self.front.clone(),
        };
        let withdrawn = Arc::<AtomicBool>::default();
        let site = Arc::new(Site {
            _withdrawal: self.watch_trust(&plan, &ground, withdrawn.clone()),
            withdrawn,
            plan,
            ground,
            parts,
        });
        *self.site.lock() = Some(site.clone());
        Ok(site)
    }

    /// Stops the project's zone when `pi trust` takes its level away.
    fn watch_trust(&self, plan: &Plan, ground: &Arc<Ground>, withdrawn: Arc<AtomicBool>) -> AbortOnDropHandle<()> {
        let (run, decision, ground) = (self.this.upgrade(), plan.decision.clone(), ground.clone());
        AbortOnDropHandle::new(tokio::spawn(async move {
            let Some(run) = run.filter(|_| decision.resources().is_some()) else { return };
            let reason = run.trust.withdrawal(&decision).await;
            ground.revoke(Zone::Project, &reason);
            withdrawn.store(true, Ordering::Relaxed);
            run.front.warn(Topic::Trust, format!("The project's extensions were stopped: {reason}."));
        }))
    }

    /// The ground for this folder and policy: one that is open already, or a new one.
    pub async fn ground(
        &self,
        workspace: &Workspace,
        policy: &Arc<Policy>,
        profile: Option<&Profile>,
    ) -> anyhow::Result<Arc<Ground>> {
        let open = self.grounds.lock().iter().find(|ground| ground.serves(workspace, policy, profile)).cloned();
        if let Some(open) = open {
            return Ok(open);
        }
        let ground = Arc::new(Ground::open(self, workspace, policy, profile).await?);
        self.grounds.lock().push(ground.clone());
        Ok(ground)
    }

    /// Stops every zone, then checks what they left behind.
    pub async fn close(&self) -> anyhow::Result<()> {
        let site = self.site.lock().take();
        let grounds = std::mem::take(&mut *self.grounds.lock());
        let mut outcome = Ok(());
        for ground in grounds {
            outcome = outcome.and(ground.close().await);
        }
        site.map(|site| self.trust.report_changes(&site.plan.decision, &*self.front)).transpose()?;
        outcome
    }

    /// Runs `work`, and closes the run however that ends.
    pub async fn closing_after<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let outcome = work.await;
        let closed = self.close().await;
        outcome.and_then(|value| closed.map(|()| value))
    }

    async fn reopen(&self, cwd: &Path, occasion: Occasion) -> Result<Parts, HostError> {
        let site = self.open(cwd, occasion).await.map_err(|error| format!("{error:#}"))?;
        // A new ground has not heard the command line yet. What is wrong with it was said at the start.
        let _ = self.apply_flags(&site);
        Ok(site.parts.clone())
    }
}

#[async_trait]
impl Host for Run {
    async fn reload(&self) -> Result<Parts, HostError> {
        let cwd = self.site().ok_or("the run is over")?.parts.cwd.clone();
        self.reopen(&cwd, Occasion::Reload).await
    }

    async fn enter(&self, cwd: &Path) -> Result<Parts, HostError> {
        self.reopen(cwd, Occasion::Resume).await
    }
}

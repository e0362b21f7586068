//! What lasts from the start of `pi` to its end, and the occasions on which it gets a new plan.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use futures::FutureExt;
use futures::future::select_all;
use parking_lot::Mutex;
use picket_agent::admission::{Asker, Attempt, BASH, NoGates};
use picket_agent::extensions::{Mode, Occasion};
use picket_agent::inference::Ledger;
use picket_agent::receipt::Receipt;
use picket_agent::resources::ResourceFlags;
use picket_agent::settings::SettingsStore;
use picket_image::ZoneHandle;
use picket_policy::{Budget, Grant, Level, Published, WorkspaceMode, ZoneId};
use picket_sandbox::{Container, SandboxError};
use picket_trust::approval::Approvals;
use picket_trust::audit::Audit;
use picket_trust::paths::Paths;
use picket_trust::project::{Decision, HandlerAnswer, Request, Trust};
use picket_trust::user::{Question, Topic};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::checkpoints::Left;
use crate::engines::Engines;
use crate::error::{Result, RunError};
use crate::gates::KnownGates;
use crate::granting::offer_ports;
use crate::inputs::{Inputs, fallback};
use crate::plan::{Depth, Plan};
use crate::reconcile::Change;
use crate::site::{Purpose, Site};
use crate::stages::Stages;
use crate::{Front, Place};

/// The command line's say.
#[derive(Clone, Default)]
pub struct Options {
    /// `--approve`, `--restricted` or `--no-approve`.
    pub trust: Option<Level>,
    pub ephemeral: bool,
    pub mounts: Vec<String>,
    pub publish: Vec<Published>,
    /// `--stage`, with its name if it has one.
    pub stage: Option<Option<String>>,
    pub offline: bool,
    /// The folder that a flag or a variable names for the sessions.
    pub sessions: Option<PathBuf>,
    pub budget: Budget,
    pub resources: ResourceFlags,
}

/// What every step of a run works with.
pub struct Setting {
    pub paths: Paths,
    pub front: Front,
    pub audit: Audit,
    pub trust: Trust,
    pub ledger: Ledger,
    pub(crate) options: Options,
    pub(crate) approvals: Approvals,
    /// What the user has allowed for the session, each with its workspace.
    pub(crate) grants: Mutex<Vec<(PathBuf, Grant)>>,
    pub(crate) engines: Engines,
    pub(crate) stages: Stages,
    pub(crate) left: Arc<Mutex<Left>>,
    first_folder: OnceLock<PathBuf>,
}

impl Setting {
    /// The place of a run, or of a command that may start a zone.
    pub(crate) fn place(&self, cwd: &Path) -> Result<Place> {
        let mut place = Place::find(cwd, &self.paths, &self.trust)?;
        place.base.add_budget(self.options.budget.clone());
        // Until there is a plan. The time that it takes to get one counts too.
        if self.first_folder.get().is_none() {
            self.ledger.limit(&place.base.budget);
        }
        place.workspace.check(&self.paths)?;
        self.audit.set_project(&place.workspace.cwd);
        self.as_chosen(place).with_flags(&self.options)
    }

    /// Adds what the user has chosen during the run.
    fn as_chosen(&self, mut place: Place) -> Place {
        let root = place.workspace.root.root();
        let grants: Vec<_> =
            self.grants.lock().iter().filter(|(of, _)| of == root).map(|(_, grant)| grant.clone()).collect();
        place.base.sandbox.guarded = self.trust.edits.folders();
        let base = place.base.with_session_grants(&grants, &self.paths.home);
        place.base = if self.is_interactive() { base.interactive() } else { base };
        self.staged_if_chosen(place)
    }

    fn staged_if_chosen(&self, mut place: Place) -> Place {
        if self.options.stage.is_some() || self.stages.is_chosen(place.workspace.root.root()) {
            place.base = place.base.staged();
        }
        place
    }

    pub(crate) fn is_interactive(&self) -> bool {
        self.front.ui.mode() == Mode::Tui
    }

    /// A flag speaks of the project that the run started in, not of one that a resumed session leads to.
    pub(crate) fn trust_flag(&self, cwd: &Path) -> Option<Level> {
        let is_first = self.first_folder.get_or_init(|| cwd.to_owned()) == cwd;
        self.options.trust.filter(|level| is_first || *level == Level::Denied)
    }
}

pub struct Run {
    setting: Setting,
    pub(crate) this: Weak<Self>,
    /// The site in use, and before it any that an opening under way has started.
    sites: Mutex<Vec<Arc<Site>>>,
    site: Mutex<Option<Arc<Site>>>,
    withdrawal: Mutex<Option<AbortOnDropHandle<()>>>,
    following: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl std::ops::Deref for Run {
    type Target = Setting;

    fn deref(&self) -> &Setting {
        &self.setting
    }
}

impl Run {
    pub fn new(paths: &Paths, options: Options, front: Front) -> Arc<Self> {
        let audit = Audit::new(paths);
        let setting = Setting {
            approvals: Approvals::new(paths, front.user.clone()),
            trust: Trust::new(paths, &audit),
            ledger: Ledger::new(options.budget.clone(), front.ui.mode() == Mode::Tui),
            paths: paths.clone(),
            first_folder: OnceLock::new(),
            grants: Mutex::default(),
            engines: Engines::default(),
            stages: Stages::default(),
            left: Arc::default(),
            options,
            front,
            audit,
        };
        let (sites, site, withdrawal, following) = Default::default();
        Arc::new_cyclic(|this| Self { setting, this: this.clone(), sites, site, withdrawal, following })
    }

    /// `None` until a folder has been opened.
    pub fn site(&self) -> Option<Arc<Site>> {
        self.site.lock().clone()
    }

    /// Decides the folder's trust, starts its zones and loads their extensions. The earlier folder is then closed.
    pub async fn open(&self, cwd: &Path, occasion: Occasion) -> Result<Arc<Site>> {
        if occasion == Occasion::Startup {
            *self.following.lock() = self.follow_team(cwd).await?;
        }
        let site = self.enter(cwd, occasion, Purpose::Agent).await?.ok_or(RunError::Over)?;
        if self.is_interactive() {
            let offers = tokio::spawn(offer_ports(self.this.clone(), Arc::downgrade(&site)));
            site.applied.lock().await.port_offers = Some(AbortOnDropHandle::new(offers));
        }
        Ok(site)
    }

    /// The files that the run has changed, from the workspace's root.
    pub fn changed_files(&self) -> Vec<PathBuf> {
        self.left.lock().files.iter().cloned().collect()
    }

    /// The stage that the run works in, or that it has left its changes in.
    pub fn stage_name(&self) -> Option<String> {
        self.site().map_or_else(|| self.left.lock().stage.clone(), |site| site.stage())
    }

    /// For a command that only needs what extensions register. `None`, and no engine, when the folder has none.
    pub async fn open_extensions(&self, cwd: &Path) -> Result<Option<Arc<Site>>> {
        self.enter(cwd, Occasion::Startup, Purpose::Listing).await
    }

    /// For a command that connects to the folder's MCP servers, and loads no extension.
    pub async fn open_servers(&self, cwd: &Path) -> Result<Option<Arc<Site>>> {
        self.enter(cwd, Occasion::Startup, Purpose::Servers).await
    }

    /// A tools zone for the user to run `command` in, if policy lets bash run.
    pub async fn open_shell(&self, cwd: &Path, command: &str) -> Result<(Arc<Site>, Arc<Container>, Receipt)> {
        let site = self.enter(cwd, Occasion::Startup, Purpose::Shell).await?.ok_or(RunError::Over)?;
        let input = [("command", command)].into_iter().collect();
        let attempt = Attempt { zone: ZoneId::TOOLS, tool: BASH, id: "", input };
        let mut permit = site.parts.admission.admit(Asker::Shell, attempt, &NoGates, &CancellationToken::new()).await?;
        let zone = site.tools.get()?;
        zone.link().await?;
        let container = zone.running().container().await?;
        Ok((site, container, permit.receipt()))
    }

    /// Reads everything afresh. When that fails, the policy that could be read takes effect all the same.
    pub async fn reload(&self) -> Result<()> {
        let site = self.site().ok_or(RunError::Over)?;
        let earlier = site.plan();
        let place = earlier.inputs.carry_into(self.place(earlier.cwd())?)?;
        // A failure comes again when the zones start, after the new policy has taken effect.
        self.stage_if_far(&place).await.ok();
        let place = self.staged_if_chosen(place);
        let mut opened = Some(site.clone());
        let planned = self.gather(place.clone(), Occasion::Reload, site.purpose, &mut opened).await;
        let error = match planned {
            Ok(plan) => return self.apply(&site, plan, Occasion::Reload).await,
            Err(error) => error,
        };
        let current = site.plan();
        let inputs = current.inputs.at_least(self, place, current.inputs.decisions.clone())?;
        self.apply(&site, Plan::of(self, inputs, Depth::WhateverLoads)?, Occasion::Reload).await.and(Err(error))
    }

    /// The decision about the working folder's own project, for a command that loads no extension.
    pub async fn decide_alone(&self, cwd: &Path) -> Result<(Place, Decision)> {
        let place = self.place(cwd)?;
        let cwd = &place.workspace.cwd;
        let request = Request {
            path: cwd,
            project: place.project_at(&place.narrow_view()?, cwd),
            flag: self.trust_flag(cwd),
            fallback: fallback(&SettingsStore::load(&self.paths, place.team())?),
            handler: async { None }.boxed(),
            previous: None,
            user: &*self.front.user,
        };
        let decision = self.trust.decide(request).await?;
        Ok((place, decision))
    }

    /// Stops every zone, then checks what they left behind.
    pub async fn close(&self) -> Result<()> {
        self.withdrawal.lock().take();
        self.following.lock().take();
        self.site.lock().take();
        match self.close_all_but(None).await {
            unfinished @ Err(RunError::Sandbox(SandboxError::Uncollected { .. })) => unfinished,
            closed => closed.and(tokio::task::block_in_place(|| self.leave_stages())),
        }
    }

    /// Runs `work`, and closes the run however that ends.
    pub async fn closing_after<T, E: From<RunError>>(&self, work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let outcome = work.await;
        let closed = self.close().await;
        outcome.and_then(|value| Ok(closed.map(|()| value)?))
    }

    async fn enter(&self, cwd: &Path, occasion: Occasion, purpose: Purpose) -> Result<Option<Arc<Site>>> {
        let mut opened = None;
        let entered = async {
            let place = self.place(cwd)?;
            if matches!(purpose, Purpose::Agent | Purpose::Shell) {
                self.stage_if_far(&place).await?;
            }
            if (purpose, occasion) == (Purpose::Agent, Occasion::Startup) {
                self.offer_stage_if_shared(&place).await;
            }
            let place = self.staged_if_chosen(place);
            let plan = self.gather(place, occasion, purpose, &mut opened).await?;
            let has_code =
                |zone: &crate::ZonePlan| zone.role == crate::plan::Role::Whole && !zone.code.files.is_empty();
            if purpose == Purpose::Listing && !plan.zones.values().any(has_code) {
                return Ok(None);
            }
            let site = self.start(&mut opened, plan, occasion, purpose).await?;
            *self.site.lock() = Some(site.clone());
            Ok(Some(site))
        };
        let entered = entered.await;
        if let Some(current) = self.site().filter(|_| entered.is_err()) {
            self.audit.set_project(&current.parts.cwd);
            self.ledger.limit(&current.plan().policy().budget);
            self.watch_trust(&current);
        }
        let closed = self.close_all_but(self.site()).await;
        closed.unwrap_or_else(|error| self.front.user.warn(Topic::Sandbox, error.to_string()));
        entered
    }

    /// The user's extensions may have a say in the trust decision. They then start ahead of it, in `site`.
    async fn gather(
        &self,
        place: Place,
        occasion: Occasion,
        purpose: Purpose,
        site: &mut Option<Arc<Site>>,
    ) -> Result<Plan> {
        let earlier = site.as_ref().map(|site| site.plan());
        let earlier = earlier.as_ref().map(|plan| &plan.inputs);
        let is_live = place.base.sandbox.workspace.value == WorkspaceMode::Write;
        self.trust.edits.offer(is_live && occasion == Occasion::Reload);
        let mut inputs = Inputs::before_trust(self, place, earlier).await?;
        if matches!(purpose, Purpose::Agent | Purpose::Shell) && self.stage_if_crowded(&inputs.view)? {
            inputs = inputs.with(self, self.staged_if_chosen(inputs.place.clone()), Vec::new(), None)?;
        }
        let mut failure = None;
        let handler = async {
            if inputs.user_code.files.is_empty() {
                return None;
            }
            let started =
                async { self.start(site, Plan::of(self, inputs.clone(), Depth::UserZone)?, occasion, purpose).await };
            let Ok(site) = started.await.map_err(|error| failure = Some(error)) else {
                // The error ends this. Until then, nothing is granted and nobody is asked.
                return Some(HandlerAnswer { trusted: false, remember: false });
            };
            let answer = site.parts.extensions.project_trust(&site.parts.cwd, occasion).await?;
            Some(HandlerAnswer { trusted: answer.trusted, remember: answer.remember })
        };
        let is_live = inputs.policy.sandbox.workspace.value == WorkspaceMode::Write;
        self.trust.staging.offer(is_live && purpose == Purpose::Agent && occasion != Occasion::Reload);
        let decisions = inputs.decide(self, earlier, handler.boxed()).await?;
        failure.map_or(Ok(()), Err)?;
        let mut place = inputs.place.clone();
        place.base.sandbox.guarded = self.trust.edits.folders();
        if self.trust.staging.was_chosen() {
            self.stages.choose(place.workspace.root.root(), None);
            place.base = place.base.staged();
        }
        let inputs = inputs.with(self, place, decisions, earlier)?;
        for project in inputs.decisions.iter().filter_map(Decision::resources) {
            inputs.fetch_missing(self, Some(project)).await?;
        }
        Plan::of(self, inputs, Depth::Whole)
    }

    /// Applies `plan` to `site`, which is made first if need be.
    pub(crate) async fn start(
        &self,
        site: &mut Option<Arc<Site>>,
        plan: Plan,
        occasion: Occasion,
        purpose: Purpose,
    ) -> Result<Arc<Site>> {
        let plan = Arc::new(plan);
        let site = match site {
            Some(site) => site.clone(),
            None => {
                let gates = self.site().map_or_else(KnownGates::default, |earlier| {
                    let mut gates = earlier.gates.lock();
                    gates.note(&earlier.plan(), &earlier.parts.extensions.loaded());
                    gates.users_own()
                });
                let new = Arc::new(Site::new(self, &plan, purpose, gates)?);
                self.sites.lock().push(new.clone());
                site.insert(new).clone()
            }
        };
        self.apply(&site, plan, occasion).await.map(|()| site)
    }

    async fn apply(&self, site: &Arc<Site>, plan: impl Into<Arc<Plan>>, occasion: Occasion) -> Result<()> {
        let plan = plan.into();
        let vanished = self.reconcile(site, |_| Ok(plan.clone()), occasion).await?;
        self.seal_edited_folders(site);
        if vanished.is_empty() || site.purpose != Purpose::Agent {
            return Ok(());
        }
        let question = Question {
            topic: Topic::Trust,
            asker: None,
            title: "These gates judged calls until now, and are gone. Go on without them?".to_owned(),
            detail: vanished.iter().map(|gate| format!("{}\n", gate.display())).collect(),
            choices: vec!["Keep calls blocked".to_owned(), "Go on without them".to_owned()],
            safe_choice: 0,
        };
        if self.front.user.choose(question).await == Some(1) {
            site.gates.lock().forget(&vanished);
            self.reconcile(site, Ok, occasion).await?;
        }
        Ok(())
    }

    /// `next` makes the plan from the one in force, while nothing else can change that.
    pub(crate) async fn reconcile(
        &self,
        site: &Arc<Site>,
        next: impl FnOnce(Arc<Plan>) -> Result<Arc<Plan>>,
        occasion: Occasion,
    ) -> Result<Vec<PathBuf>> {
        let applied = &mut *site.applied.lock().await;
        let outcome = Change { setting: self, site, applied }.reconcile(next(site.plan())?, occasion).await;
        self.watch_trust(site);
        outcome
    }

    fn watch_trust(&self, site: &Arc<Site>) {
        let (Some(run), site, plan) = (self.this.upgrade(), site.clone(), site.plan()) else { return };
        let watch = async move {
            let loaded = plan.inputs.decisions.iter().filter(|decision| decision.resources().is_some());
            let withdrawals: Vec<_> =
                loaded.map(|it| run.trust.withdrawal(it).map(|why| (it.path(), why)).boxed()).collect();
            if !withdrawals.is_empty() {
                let ((folder, reason), ..) = select_all(withdrawals).await;
                // In a task of its own, since the change replaces this one.
                tokio::spawn(run.clone().withdraw(site, folder.to_owned(), reason));
            }
        };
        *self.withdrawal.lock() = Some(AbortOnDropHandle::new(tokio::spawn(watch)));
    }

    /// Takes back all that a project's trust gave. What it restricted stays.
    fn withdraw(
        self: Arc<Self>,
        site: Arc<Site>,
        folder: PathBuf,
        reason: String,
    ) -> futures::future::BoxFuture<'static, ()> {
        async move {
            let next = |current: Arc<Plan>| {
                let inputs = &current.inputs;
                let decisions =
                    inputs.decisions.iter().map(|it| if it.path() == folder { it.withdrawn() } else { it.clone() });
                let inputs = inputs.at_least(&self, inputs.carry_into(inputs.place.clone())?, decisions.collect())?;
                Ok(Arc::new(Plan::of(&self, inputs, Depth::WhateverLoads)?))
            };
            let text = match self.reconcile(&site, next, Occasion::Reload).await {
                Ok(_) => format!("The project's extensions were stopped: {reason}."),
                Err(RunError::Over) => return,
                Err(error) => {
                    // No plan without the project could be put in force, so none stays in force.
                    self.close_site(&site).await.ok();
                    format!("The sandbox was stopped: {reason}, and {error}. Start pi again.")
                }
            };
            self.front.user.warn(Topic::Trust, text);
        }
        .boxed()
    }

    async fn close_site(&self, site: &Site) -> Result<()> {
        Change { setting: self, site, applied: &mut *site.applied.lock().await }.close().await
    }

    async fn close_all_but(&self, kept: Option<Arc<Site>>) -> Result<()> {
        let is_unused = |site: &mut Arc<Site>| kept.as_ref().is_none_or(|kept| !Arc::ptr_eq(kept, site));
        let unused: Vec<_> = self.sites.lock().extract_if(.., is_unused).collect();
        let mut outcome = Ok(());
        for site in unused {
            outcome = outcome.and(self.close_site(&site).await);
        }
        outcome
    }
}

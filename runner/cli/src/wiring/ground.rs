//! The second half of opening a folder: the sandbox for one workspace under one policy, and the zones in it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use parking_lot::Mutex;
use picket_agent::extensions::{self, Extensions, ZoneCode};
use picket_agent::inference::{self, Inference};
use picket_agent::resources::{Code, ReadOnly};
use picket_agent::tools::MutationQueue;
use picket_image::ZoneHandle;
use picket_policy::{Level, Policy, Zone};
use picket_sandbox::egress::Egress;
use picket_sandbox::workspace::{self, Mounted, Workspace};
use picket_sandbox::{Access, Engine, Home, Sandbox, SandboxError, Settings, ZoneSpec};
use picket_trust::audit::Event;
use picket_trust::profile::Profile;
use picket_trust::user::{Notice, Severity, Topic};
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use super::zones::{CodeMounts, Guarded, WorkspaceMounts, stop_all};
use super::{Front, Occasion, Run};
use crate::commands::image::base_of;

pub struct Ground {
    pub sandbox: Sandbox,
    pub egress: Egress,
    pub inference: Inference,
    pub extensions: Extensions,
    pub queue: MutationQueue,
    mounted: Arc<Mounted>,
    workspace: Workspace,
    policy: Arc<Policy>,
    team: Option<PathBuf>,
    ephemeral: bool,
    front: Arc<dyn Front>,
    zones: Mutex<BTreeMap<Zone, (Needs, Arc<Guarded>)>>,
    /// Said when the user zone first starts.
    import_advice: Mutex<Option<String>>,
    watch: AbortOnDropHandle<()>,
}

/// What a zone's container was made for. While it stays the same, a reload keeps the container.
#[derive(Clone, PartialEq)]
struct Needs {
    level: Level,
    mounts: Vec<ReadOnly>,
    code_digest: Option<String>,
}

impl Ground {
    pub(super) async fn open(
        run: &Run,
        workspace: &Workspace,
        policy: &Arc<Policy>,
        profile: Option<&Profile>,
    ) -> anyhow::Result<Self> {
        let (paths, root) = (&run.paths, workspace.root.root());
        let egress = Egress::new(paths, root, policy.clone(), &run.audit, &run.approvals);
        let team = profile.map(|profile| profile.root().to_owned());
        let inference = Inference::load(inference::Setup {
            paths: paths.clone(),
            workspace: root.to_owned(),
            project: workspace.cwd.clone(),
            team_models: team.as_ref().map(|team| team.join("models.json")),
            policy: policy.clone(),
            audit: run.audit.clone(),
            network: Some(Arc::new(egress.clone())),
        })?;

        // Opening the sandbox removes the containers of crashed runs, so their last checks can follow.
        let sandbox = open_sandbox(run, policy).await?;
        let ephemeral = run.flags.sandbox.ephemeral;
        let prepared = tokio::task::block_in_place(|| {
            run.audit
                .record(Event::Image { name: sandbox.image().name.clone(), digest: sandbox.image().id.clone() })?;
            workspace::recover(paths)?;
            let user = run.front.clone();
            Mounted::prepare(workspace::Setup {
                workspace,
                policy: &policy.sandbox,
                paths,
                ephemeral,
                audit: &run.audit,
                user,
            })
        });
        let mounted = match prepared {
            Ok(mounted) => Arc::new(mounted),
            Err(error) => {
                sandbox.close().await.map(|()| sandbox.dismiss_reaper()).ok();
                return Err(error.into());
            }
        };
        let watch = tokio::spawn({
            let (mounted, sandbox) = (mounted.clone(), sandbox.clone());
            async move { mounted.watch(&|reason| stop_all(&sandbox, reason)).await }
        });
        let queue = MutationQueue::default();
        let extensions = Extensions::new(extensions::Setup {
            cwd: workspace.cwd.clone(),
            workspace: root.to_owned(),
            audit: run.audit.clone(),
            user: run.front.clone(),
            ui: run.front.clone(),
            inference: inference.clone(),
            queue: queue.clone(),
        });
        Ok(Self {
            sandbox,
            egress,
            inference,
            extensions,
            queue,
            mounted,
            workspace: workspace.clone(),
            policy: policy.clone(),
            team,
            ephemeral,
            front: run.front.clone(),
            zones: Mutex::default(),
            import_advice: Mutex::new(picket_sandbox::import::first_run_advice(paths).filter(|_| !ephemeral)),
            watch: AbortOnDropHandle::new(watch),
        })
    }

    pub(super) fn serves(&self, workspace: &Workspace, policy: &Policy, profile: Option<&Profile>) -> bool {
        self.workspace.cwd == workspace.cwd
            && self.workspace.root.root() == workspace.root.root()
            && self.team.as_deref() == profile.map(Profile::root)
            && self.policy.canonical_text() == policy.canonical_text()
    }

    /// What a zone of this level gets: the workspace with its covers, the proxy, a home, and policy's variables.
    pub fn spec(&self, zone: Zone, level: Level) -> ZoneSpec {
        let trusted = level == Level::Trusted;
        let home = match zone {
            _ if self.ephemeral => Home::Ephemeral,
            Zone::User => Home::Shared,
            Zone::Tools | Zone::Team => Home::Project(self.workspace.root.root().to_owned()),
            // What the project's code stored while it was trusted, a token perhaps, is not for a restricted run.
            Zone::Project if !trusted => Home::Project(self.workspace.cwd.join(".pi/restricted")),
            Zone::Project => Home::Project(self.workspace.cwd.clone()),
        };
        let mut spec = ZoneSpec::new(zone, home);
        spec.launch.cwd.clone_from(&self.workspace.cwd);
        let passed = self.policy.sandbox.env.iter().filter(|_| trusted).map(|name| name.value.as_str());
        spec.launch.env.extend(passed.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?))));
        let most = if trusted { Access::Write } else { Access::Read };
        spec.hooks =
            vec![Arc::new(WorkspaceMounts { mounted: self.mounted.clone(), most }), self.egress.for_zone(zone, level)];
        spec
    }

    fn zone(&self, zone: Zone, needs: Needs) -> Arc<Guarded> {
        let mut zones = self.zones.lock();
        if let Some((_, running)) = zones.get(&zone).filter(|(known, _)| *known == needs) {
            return running.clone();
        }
        let mut spec = ZoneSpec { code_digest: needs.code_digest.clone(), ..self.spec(zone, needs.level) };
        // First, so that no mount of code lies over a cover.
        spec.hooks.insert(0, Arc::new(CodeMounts(needs.mounts.clone())));
        let guarded = Arc::new(Guarded::new(self.sandbox.clone(), self.mounted.clone(), spec));
        zones.insert(zone, (needs, guarded.clone()));
        guarded
    }

    /// With `now`, the container starts in the background. Otherwise it starts when it is first used.
    pub(super) fn tools_zone(&self, skills: &[ReadOnly], now: bool) -> Arc<dyn ZoneHandle> {
        let zone = self.zone(Zone::Tools, Needs { level: Level::Trusted, mounts: skills.to_vec(), code_digest: None });
        if now {
            zone.running();
        }
        zone
    }

    /// Starts the zone at once. The future loads `code` there, in place of what the zone ran before.
    pub fn load(
        &self,
        zone: Zone,
        level: Level,
        code: &Code,
        occasion: Occasion,
    ) -> impl Future<Output = anyhow::Result<()>> + use<'_> {
        let earlier = self.zones.lock().get(&zone).map(|(_, running)| running.clone());
        let attachment = (!code.files.is_empty()).then(|| {
            let code_digest = code.snapshot.as_ref().filter(|_| zone == Zone::Project).map(|it| it.digest().to_owned());
            let handle = self.zone(zone, Needs { level, mounts: code.mounts.clone(), code_digest });
            handle.running();
            if let Some(text) = self.import_advice.lock().take_if(|_| zone == Zone::User) {
                self.front.tell(Notice { topic: Topic::Sandbox, severity: Severity::Info, text });
            }
            let replaced = earlier.filter(|earlier| !Arc::ptr_eq(earlier, &handle));
            (ZoneCode { zone, level, handle, files: code.files.clone() }, replaced)
        });
        async move {
            let Some((attachment, replaced)) = attachment else {
                self.revoke(zone, "it has no extensions any more");
                return Ok(());
            };
            // A gate that does not load would be open, so a run does not start without it. A stranger's code, or a
            // slip during a session, costs only that extension.
            let is_vital = occasion == Occasion::Startup && level == Level::Trusted;
            let attached = self.extensions.attach(attachment).await;
            replaced.inspect(|replaced| replaced.stop("a reload brought other code"));
            let problems = match attached {
                Err(error) if is_vital && zone != Zone::Project => {
                    return Err(error).with_context(|| format!("the {zone} zone's extensions did not load"));
                }
                Err(error) => vec![format!("The {zone} zone's extensions did not load: {error}")],
                Ok(failed) => {
                    let describe = |it: &extensions::LoadError| {
                        format!("the extension {} did not load: {}", it.path.display(), it.error)
                    };
                    let problems: Vec<_> = failed.iter().map(describe).collect();
                    if is_vital && !problems.is_empty() {
                        let way_out = match zone {
                            Zone::Team => "Ask the profile's author to fix it",
                            Zone::Project => "Fix it, or start with --no-approve",
                            Zone::User | Zone::Tools => "Fix it, or start without it: --no-extensions",
                        };
                        return Err(anyhow!("{}\n{way_out}", problems.join("\n")));
                    }
                    problems
                }
            };
            problems
                .into_iter()
                .for_each(|text| self.front.tell(Notice { topic: Topic::General, severity: Severity::Error, text }));
            Ok(())
        }
    }

    /// Takes a zone's extensions away and stops its container.
    pub(super) fn revoke(&self, zone: Zone, reason: &str) {
        self.extensions.revoke(zone, reason);
        self.zones.lock().remove(&zone);
    }

    pub(super) async fn close(&self) -> anyhow::Result<()> {
        self.watch.abort();
        self.extensions.close();
        // On failure the reaper takes over: the last check must wait until no container is left.
        self.sandbox.close().await?;
        let mounted = self.mounted.clone();
        spawn_blocking(move || mounted.finish()).await??;
        self.sandbox.dismiss_reaper();
        Ok(())
    }
}

/// Offers to build a missing image.
pub(super) async fn open_sandbox(run: &Run, policy: &Policy) -> anyhow::Result<Sandbox> {
    let program = std::env::current_exe().context("cannot find the pi binary")?;
    let settings =
        || Settings { paths: &run.paths, policy: &policy.sandbox, user: run.front.clone(), program: program.clone() };
    match Sandbox::open(settings()).await {
        Err(missing @ SandboxError::ImageMissing { .. }) => {
            if !run.front.offer_image(&Engine::connect(&run.paths)?, &run.paths, base_of(policy)).await? {
                return Err(missing.into());
            }
            Ok(Sandbox::open(settings()).await?)
        }
        opened => Ok(opened?),
    }
}

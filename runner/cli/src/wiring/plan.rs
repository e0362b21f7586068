//! The first half of opening a folder: policy, the trust decision, and what may load under it.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use futures::FutureExt;
use picket_agent::host_files::HostFiles;
use picket_agent::resources::{Code, Loader, ResourceFlags, Resources};
use picket_agent::settings::{DefaultTrust, SettingsStore};
use picket_policy::{ExtraMount, Level, Policy, Requests, Zone};
use picket_sandbox::workspace::Workspace;
use picket_trust::profile::Profile;
use picket_trust::project::{Decision, Fallback, HandlerAnswer, Project, Request};
use picket_trust::tree::Snapshot;
use picket_trust::user::{Question, Topic};

use super::policy::{Layers, with_project};
use super::{Occasion, Run};

pub struct Plan {
    pub occasion: Occasion,
    pub workspace: Workspace,
    pub profile: Option<Profile>,
    pub policy: Arc<Policy>,
    pub decision: Decision,
    pub files: HostFiles,
    pub settings: SettingsStore,
    pub resources: Resources,
    /// For each of the three extension zones. One with no files does not start.
    pub code: BTreeMap<Zone, Code>,
    /// Whether the user's extensions run under `policy` already, since they were asked about the project.
    pub(super) has_loaded_user_zone: bool,
}

impl Run {
    /// The folder's workspace and profile, and its policy without the project's layer.
    pub fn before_trust(&self, cwd: &Path) -> anyhow::Result<(Workspace, Option<Profile>, Policy)> {
        let workspace = Workspace::of(cwd, &self.paths)?;
        workspace.check(&self.paths)?;
        self.audit.set_project(&workspace.cwd);
        let layers = Layers::read(&self.paths)?;
        let mut policy = layers.merge(&self.paths, workspace.root.root());
        for named in &self.flags.sandbox.mount {
            let mount = ExtraMount::split(named);
            let path = std::path::absolute(self.paths.expand(&mount.path))?;
            policy.add_mount(ExtraMount { path, ..mount }).map_err(|refused| anyhow::anyhow!("{refused}"))?;
        }
        Ok((workspace, layers.profile, if self.flags.sandbox.ephemeral { policy.ephemeral() } else { policy }))
    }

    pub async fn plan(&self, cwd: &Path, occasion: Occasion) -> anyhow::Result<Plan> {
        let (workspace, profile, base) = self.before_trust(cwd)?;
        profile.as_ref().map(|profile| self.audit.record(profile.event())).transpose()?;
        let (base, team) = (Arc::new(base), profile.as_ref().map(Profile::root));
        let settings = SettingsStore::load(&self.paths, team)?;
        let flags = self.resource_flags();
        let files = HostFiles::for_workspace(&workspace.root, &base, &self.paths);
        let (paths, cwd) = (&self.paths, workspace.cwd.as_path());
        let loader = Loader {
            paths,
            workspace: &workspace.root,
            files: &files,
            cwd,
            policy: &base,
            settings: &settings,
            flags: &flags,
            team,
        };
        self.fetch_missing(loader.missing_packages(None), workspace.root.root(), &base).await?;
        let user_code = self.confirmed(loader.user_code()?).await?;

        let project = Project::read(&workspace.root, cwd, &base, paths);
        let readable = project.as_ref().ok().cloned();
        let load_user_zone = async {
            // The zone starts before the decision, so only a policy that the user has approved before can bind it.
            let early = match readable.map(|project| self.trust.granted_policy(&project)).transpose()?.flatten() {
                Some(file) => Arc::new(Policy::clone(&base).with_project(&file, &paths.home, Requests::Withheld)),
                None => base.clone(),
            };
            let ground = self.ground(&workspace, &early, profile.as_ref()).await?;
            ground.load(Zone::User, Level::Trusted, &user_code, occasion).await?;
            anyhow::Ok(ground)
        };
        let mut asked_on = None;
        let handler = async {
            if user_code.files.is_empty() {
                return None;
            }
            let Ok(ground) = asked_on.insert(load_user_zone.await) else {
                // The error ends the run. Until then, nothing is granted and nobody is asked.
                return Some(HandlerAnswer { trusted: false, remember: false });
            };
            let answer = ground.extensions.project_trust(cwd, occasion.name()).await?;
            Some(HandlerAnswer { trusted: answer.trusted, remember: answer.remember })
        };
        let previous = self.site();
        // A flag speaks of the project that the run started in, not of one that a resumed session leads to.
        let is_first_project = *self.first_folder.get_or_init(|| cwd.to_owned()) == cwd;
        let request = Request {
            path: cwd,
            project,
            flag: self.flags.sandbox.trust.level().filter(|level| is_first_project || *level == Level::Denied),
            fallback: fallback(&settings),
            handler: handler.boxed(),
            previous: previous.as_ref().map(|site| &site.plan.decision),
            user: &*self.front,
        };
        let decision = self.trust.decide(request).await?;
        let asked_on = asked_on.transpose()?;

        let project = decision.resources();
        let policy = Arc::new(with_project(Policy::clone(&base), paths, &decision)?);
        let has_loaded_user_zone = asked_on.is_some_and(|ground| ground.serves(&workspace, &policy, profile.as_ref()));
        if !has_loaded_user_zone {
            self.close_unused_grounds().await;
        }
        project.map(|project| settings.add_project(project)).transpose()?;
        let files = HostFiles::for_workspace(&workspace.root, &policy, paths);
        let loader = Loader { files: &files, policy: &policy, ..loader };
        let missing = project.map(|project| loader.missing_packages(Some(project))).unwrap_or_default();
        self.fetch_missing(missing, workspace.root.root(), &policy).await?;
        let project_code = project.map(|project| loader.project_code(project)).transpose()?.unwrap_or_default();
        let code =
            BTreeMap::from([(Zone::Project, project_code), (Zone::User, user_code), (Zone::Team, loader.team_code()?)]);
        let resources = loader.resources(project)?;

        let ignored = policy.ignored.iter().map(ToString::to_string);
        let skipped = code.values().flat_map(|code| &code.warnings).chain(&resources.warnings).cloned();
        let mut said = HashSet::new();
        for warning in ignored.chain(settings.warnings()).chain(skipped).filter(|text| said.insert(text.clone())) {
            self.front.warn(Topic::General, warning);
        }
        Ok(Plan {
            occasion,
            workspace,
            profile,
            policy,
            decision,
            files,
            settings,
            resources,
            code,
            has_loaded_user_zone,
        })
    }

    /// The tools can write the workspace, so a change to the user's own code in it is taken only when the user agrees.
    async fn confirmed(&self, code: Code) -> anyhow::Result<Code> {
        let Some(running) = self.site().and_then(|site| site.plan.code.get(&Zone::User).cloned()) else {
            return Ok(code);
        };
        let (old, new) = (running.snapshot.as_ref(), code.snapshot.as_ref());
        if old.map(Snapshot::digest) == new.map(Snapshot::digest) {
            return Ok(code);
        }
        let detail = new.map(|new| new.tree().diff_since(new.folder(), old)).transpose()?;
        let question = Question {
            topic: Topic::Trust,
            asker: None,
            title: "Your own extensions have changed in the workspace. Load the changed code?".to_owned(),
            detail: detail.unwrap_or_else(|| "Their files are gone, or no longer in the workspace.".to_owned()),
            choices: vec!["Load it".to_owned(), "Keep the running code".to_owned()],
            safe_choice: 1,
        };
        if self.front.choose(question).await == Some(0) {
            return Ok(code);
        }
        self.front.warn(Topic::Trust, "Your extensions in the workspace keep running as they were.".to_owned());
        Ok(running)
    }

    pub fn resource_flags(&self) -> ResourceFlags {
        let flags = self.flags.resources.clone();
        ResourceFlags {
            extensions: flags.extension,
            skills: flags.skill,
            prompts: flags.prompt_template,
            no_extensions: flags.no_extensions,
            no_skills: flags.no_skills,
            no_prompts: flags.no_prompt_templates,
            no_context_files: flags.no_context_files,
            system_prompt: flags.system_prompt,
            append_system_prompt: flags.append_system_prompt,
        }
    }
}

/// The `defaultProjectTrust` setting.
pub fn fallback(settings: &SettingsStore) -> Fallback {
    match settings.get().default_project_trust {
        DefaultTrust::Ask => Fallback::Ask,
        DefaultTrust::Always => Fallback::Always,
        DefaultTrust::Never => Fallback::Never,
    }
}

impl Occasion {
    fn name(self) -> &'static str {
        match self {
            Self::Startup => "startup",
            Self::Reload => "reload",
            Self::Resume => "resume",
        }
    }
}

//! What a run should be, as plain data. Making a plan starts, stops and stores nothing.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use picket_agent::resources::{Code, ReadOnly, Resources};
use picket_agent::settings::SettingsStore;
use picket_image::layout::HOME;
use picket_policy::{Access, Level, Policy, Tier, ZoneId};
use picket_sandbox::Home;
use picket_sandbox::egress::Outfit;
use picket_trust::paths::Paths;
use picket_trust::project::{self, Decision, Reason, quoted};
use picket_trust::view::View;

use crate::error::Result;
use crate::inputs::Inputs;
use crate::place::Folder;
use crate::run::Setting;

pub struct Plan {
    pub(crate) inputs: Inputs,
    pub(crate) settings: SettingsStore,
    pub(crate) resources: Arc<Resources>,
    pub zones: BTreeMap<ZoneId, ZonePlan>,
    /// Gates that must be up and that no zone of this plan can bring up, each with what to do.
    pub(crate) missing: Vec<String>,
    pub(crate) warnings: Vec<String>,
    /// Set when it speaks of the user zone alone, which is about to be asked about the project.
    pub(crate) is_early: bool,
}

pub struct ZonePlan {
    pub grants: Grants,
    pub(crate) code: Code,
    pub(crate) role: Role,
    /// The project that the code is from.
    pub(crate) project: Option<project::Resources>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Whole,
    /// A project that holds the working folder. Pi would load nothing of it, so only its gates count.
    Enclosing,
    /// The gates of the last approved version of a project that does not load now.
    Approved,
}

/// A zone's rights. While they stay the same, it keeps its container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grants {
    pub level: Level,
    /// The most that it may do in the view.
    pub workspace: Access,
    pub home: Home,
    /// Code and skills.
    pub mounts: Vec<ReadOnly>,
    /// Links in its home, so that a skill's files are where its text says.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The host's variables that policy passes in.
    pub variables: Vec<String>,
    pub network: Outfit,
    pub code_digest: Option<String>,
}

/// How much of a plan is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    Whole,
    /// For a change that must take effect: what cannot be read is left out.
    WhateverLoads,
    UserZone,
}

impl Plan {
    pub(crate) fn of(setting: &Setting, inputs: Inputs, depth: Depth) -> Result<Self> {
        let mut plan = Self {
            settings: inputs.settings.without_project()?,
            resources: Arc::default(),
            zones: BTreeMap::new(),
            missing: Vec::new(),
            warnings: Vec::new(),
            is_early: depth == Depth::UserZone,
            inputs,
        };
        plan.add_zone(setting, ZoneId::USER, plan.inputs.user_code.clone(), Role::Whole, None);
        if plan.is_early {
            plan.warnings.clear();
            return Ok(plan);
        }
        plan.add_zone(setting, ZoneId::TEAM, plan.inputs.team_code.clone(), Role::Whole, None);
        plan.missing.extend(plan.inputs.team_code.gaps.iter().map(|gap| format!("in the team's profile, {gap}")));
        if !plan.inputs.has_current_team() {
            plan.missing.push("the team's profile has changed, and its extensions are not loaded".to_owned());
        }
        for (number, folder) in (1..).zip(plan.inputs.place.folders.clone()) {
            let added = plan.add_project(setting, &folder, number);
            plan.tolerate(added, depth)?;
        }
        let resources = plan.add_resources(setting);
        plan.tolerate(resources, depth)?;

        let mounts = plan.resources.skill_mounts.clone();
        let grants =
            Grants { links: skill_links(&setting.paths, &mounts), mounts, ..plan.grants(setting, Tier::Tools, None) };
        plan.zones.insert(ZoneId::TOOLS, ZonePlan { grants, code: Code::default(), role: Role::Whole, project: None });
        let Inputs { place, decisions, policy, .. } = &plan.inputs;
        let ignored = policy.ignored.iter().map(ToString::to_string);
        let general: Vec<_> =
            place.notices(decisions).into_iter().chain(ignored).chain(plan.settings.warnings()).collect();
        plan.warnings.splice(..0, general);
        Ok(plan)
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.inputs.policy
    }

    pub fn view(&self) -> &View {
        &self.inputs.view
    }

    pub fn cwd(&self) -> &Path {
        &self.inputs.place.workspace.cwd
    }

    fn tolerate(&mut self, outcome: Result<()>, depth: Depth) -> Result<()> {
        match outcome {
            Err(error) if depth == Depth::WhateverLoads => self.warnings.push(error.to_string()),
            outcome => outcome?,
        }
        Ok(())
    }

    fn add_resources(&mut self, setting: &Setting) -> Result<()> {
        let project = self.inputs.decision(self.cwd()).and_then(Decision::resources);
        project.map(|project| self.settings.add_project(project)).transpose()?;
        let resources = self.inputs.load(setting, project, |loader| Ok(loader.resources(project)?))?;
        self.warnings.extend(resources.warnings.iter().cloned());
        self.resources = Arc::new(resources);
        Ok(())
    }

    fn add_project(&mut self, setting: &Setting, folder: &Folder, number: usize) -> Result<()> {
        let decision = self.inputs.decision(&folder.path);
        let (project, role) = match decision.and_then(Decision::resources) {
            Some(project) if folder.path == self.cwd() => (project.clone(), Role::Whole),
            Some(project) => (project.clone(), Role::Enclosing),
            None => match self.approved_version(setting, folder) {
                Some(project) => (project, Role::Approved),
                None => return Ok(()),
            },
        };
        let mut code = self.inputs.load(setting, Some(&project), |loader| Ok(loader.project_code(&project)?))?;
        if let Some(approved) = folder.restrictions.approved.as_ref().filter(|_| role == Role::Approved) {
            code.files.retain(|file| approved.gates.contains(&file.source.path));
            let lost = approved.gates.iter().filter(|gate| code.files.iter().all(|file| file.source.path != **gate));
            self.missing.extend(
                lost.map(|gate| format!("the gate {} is not there. {}", gate.display(), way_out(&folder.path))),
            );
        }
        let zone = if role == Role::Whole {
            ZoneId::PROJECT
        } else {
            ZoneId::named(Tier::Project, &format!("gates-{number}"))
        };
        self.add_zone(setting, zone, code, role, Some(project));
        Ok(())
    }

    /// The last approved version of a project that is not loaded, if it has gates and the user has not turned it off.
    fn approved_version(&mut self, setting: &Setting, folder: &Folder) -> Option<project::Resources> {
        let approved = folder.restrictions.approved.as_ref().filter(|approved| !approved.gates.is_empty())?;
        let cap = self.inputs.place.base.max_trust.value.min(setting.trust_flag(self.cwd()).unwrap_or(Level::Trusted));
        let is_off =
            self.inputs.decision(&folder.path).is_some_and(|it| it.is_reviewed() || it.reason() == Reason::Withdrawn);
        if is_off || cap == Level::Denied || setting.options.resources.no_extensions {
            return None;
        }
        let project = setting.trust.approved_resources(approved, folder.workspace.root(), &folder.path, cap);
        let (path, way_out) = (folder.path.display(), way_out(&folder.path));
        match project {
            Some(_) => self.warnings.push(format!("The gates of {path} judge calls as you last approved them.")),
            None => self.missing.push(format!("the approved copy of {path}, with its gates, is damaged. {way_out}")),
        }
        project
    }

    fn add_zone(
        &mut self,
        setting: &Setting,
        zone: ZoneId,
        code: Code,
        role: Role,
        project: Option<project::Resources>,
    ) {
        self.warnings.extend(code.warnings.iter().chain(&code.gaps).cloned());
        let grants = Grants { mounts: code.mounts.clone(), ..self.grants(setting, zone.tier, project.as_ref()) };
        self.zones.insert(zone, ZonePlan { grants, code, role, project });
    }

    fn grants(&self, setting: &Setting, tier: Tier, project: Option<&project::Resources>) -> Grants {
        let level = project.map_or(Level::Trusted, project::Resources::level);
        let (policy, is_trusted) = (self.policy(), level == Level::Trusted);
        let home = match (tier, project) {
            _ if setting.options.ephemeral => Home::Ephemeral,
            (Tier::User, _) => Home::Shared,
            // What the project's code stored while it was trusted, a token perhaps, is not for a restricted run.
            (_, Some(project)) if !is_trusted => Home::Project(project.project().join(".pi/restricted")),
            (_, Some(project)) => Home::Project(project.project().to_owned()),
            (_, None) => Home::Project(self.view().root().root().to_owned()),
        };
        Grants {
            level,
            workspace: if is_trusted { Access::Write } else { Access::Read },
            home,
            mounts: Vec::new(),
            links: Vec::new(),
            variables: policy.sandbox.env.iter().filter(|_| is_trusted).map(|name| name.value.to_string()).collect(),
            network: if is_trusted { Outfit::of(policy, tier) } else { Outfit::default() },
            code_digest: project.map(|project| project.digest().to_owned()),
        }
    }
}

fn skill_links(paths: &Paths, mounts: &[ReadOnly]) -> Vec<(PathBuf, PathBuf)> {
    let mut links = Vec::new();
    for (folder, usual) in
        [(paths.agent.join("skills"), ".pi/agent/skills"), (paths.home.join(".agents/skills"), ".agents/skills")]
    {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let real = fs::canonicalize(entry.path())
                .ok()
                .filter(|real| mounts.iter().any(|mount| real.starts_with(&mount.target)));
            links.extend(real.map(|real| (Path::new(HOME).join(usual).join(entry.file_name()), real)));
        }
    }
    links.sort();
    links
}

fn way_out(project: &Path) -> String {
    format!("Approve the project as it is now, or drop it: pi trust revoke {}", quoted(project))
}

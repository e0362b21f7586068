//! What a run should be, as plain data. Making a plan starts, stops and stores nothing.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use picket_agent::resources::{Code, ReadOnly, Resources, ServerList};
use picket_agent::settings::SettingsStore;
use picket_image::layout::HOME;
use picket_policy::{Level, Policy, Tier, ZoneId, ZoneView};
use picket_sandbox::Home;
use picket_sandbox::egress::Outfit;
use picket_trust::files::normalize;
use picket_trust::paths::Paths;
use picket_trust::project::{self, Decision, Reason, quoted};
use picket_trust::view::View;

use crate::error::Result;
use crate::inputs::Inputs;
use crate::place::Folder;
use crate::placement::{self, Holding};
use crate::run::Setting;

pub struct Plan {
    pub(crate) inputs: Inputs,
    pub(crate) settings: SettingsStore,
    pub(crate) resources: Arc<Resources>,
    /// `None` when the built-in MCP is off.
    pub servers: Option<ServerList>,
    pub zones: BTreeMap<ZoneId, ZonePlan>,
    /// Gates that must be up and that no zone of this plan can bring up, each with what to do.
    pub(crate) missing: Vec<String>,
    pub(crate) warnings: Vec<String>,
    /// Set when it speaks of the user's zones alone, which are about to be asked about the project.
    pub(crate) is_early: bool,
}

pub struct ZonePlan {
    pub grants: Grants,
    pub(crate) code: Code,
    /// The MCP servers that it holds, by name.
    pub(crate) servers: Vec<String>,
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
    pub workspace: ZoneView,
    pub home: Home,
    /// Code and skills.
    pub mounts: Vec<ReadOnly>,
    /// The code of other zones that lies in those mounts.
    pub hidden: Vec<PathBuf>,
    /// See [`picket_sandbox::ZoneSpec::sessions`].
    pub sessions: Option<PathBuf>,
    /// Whether it has its tier's hosts and secrets.
    pub inherits: bool,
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
            servers: None,
            zones: BTreeMap::new(),
            missing: Vec::new(),
            warnings: Vec::new(),
            is_early: depth == Depth::UserZone,
            inputs,
        };
        let servers = plan.find_servers(setting);
        plan.tolerate(servers, if plan.is_early { Depth::WhateverLoads } else { depth })?;
        plan.add_zones(setting, Tier::User, plan.inputs.user_code.clone(), None);
        if plan.is_early {
            plan.warnings.clear();
            return Ok(plan);
        }
        plan.add_zones(setting, Tier::Team, plan.inputs.team_code.clone(), None);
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
            Grants { links: skill_links(&setting.paths, &mounts), mounts, ..plan.grants(setting, ZoneId::TOOLS, None) };
        plan.zones.insert(
            ZoneId::TOOLS,
            ZonePlan { grants, code: Code::default(), servers: Vec::new(), role: Role::Whole, project: None },
        );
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

    fn find_servers(&mut self, setting: &Setting) -> Result<()> {
        let project = self.inputs.decision(self.cwd()).and_then(Decision::resources);
        self.servers = self.inputs.load(setting, project, |loader| Ok(loader.servers(project)))?;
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
        self.add_zones(setting, Tier::Project, code, Some((project, role, number)));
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

    /// Spreads a tier's code over its zones. A project comes with its role and its number.
    fn add_zones(&mut self, setting: &Setting, tier: Tier, code: Code, of: Option<(project::Resources, Role, usize)>) {
        self.warnings.extend(code.warnings.iter().chain(&code.gaps).cloned());
        let (project, role, number) = of.map_or((None, Role::Whole, 0), |(it, role, number)| (Some(it), role, number));
        let servers = self.servers.as_ref().filter(|_| role == Role::Whole);
        for (zone, holding) in placement::spread(self.policy(), tier, &code.files, servers) {
            let (hidden, Holding { files, servers, mounts }) = (holding.foreign_code(&code.files), holding);
            let sessions =
                self.session_folder(setting).filter(|it| mounts.iter().all(|mount| !it.starts_with(&mount.target)));
            let grants = Grants { mounts, hidden, sessions, ..self.grants(setting, zone, project.as_ref()) };
            let (code, project) = (Code { files, ..code.clone() }, project.clone());
            let zone = if role == Role::Whole { zone } else { zone.for_gates(number) };
            self.zones.insert(zone, ZonePlan { grants, code, servers, role, project });
        }
    }

    /// `None` where zones have the host's folder anyway, and where it could cover a part of the image.
    fn session_folder(&self, setting: &Setting) -> Option<PathBuf> {
        let named =
            setting.options.sessions.clone().or(self.inputs.settings.get().session_dir.clone().map(PathBuf::from));
        let folder = normalize(
            &self.cwd().join(named.map_or(setting.paths.agent.join("sessions"), |it| setting.paths.expand(it))),
        );
        let is_systems =
            ["/opt/picket", "/picket", "/usr", "/etc", "/dev", "/proc"].iter().any(|it| folder.starts_with(it));
        let is_mounted =
            self.view().extent().parts.iter().any(|it| folder.starts_with(&it.path) || it.path.starts_with(&folder));
        (folder.iter().count() > 2 && !is_systems && !is_mounted).then_some(folder)
    }

    fn grants(&self, setting: &Setting, zone: ZoneId, project: Option<&project::Resources>) -> Grants {
        let level = project.map_or(Level::Trusted, project::Resources::level);
        let (policy, limits) = (self.policy().inside(zone), self.policy().limits_of(zone));
        let is_trusted = level == Level::Trusted;
        let is_early =
            zone.tier == Tier::User && self.inputs.place.folders.iter().any(|it| it.restrictions.present.is_some());
        let home = match (zone.tier, project) {
            _ if setting.options.ephemeral => Home::Ephemeral,
            (Tier::User, _) => Home::Shared,
            // What the project's code stored while it was trusted, a token perhaps, is not for a restricted run.
            (_, Some(project)) if !is_trusted => Home::Project(project.project().join(".pi/restricted")),
            (_, Some(project)) => Home::Project(project.project().to_owned()),
            (_, None) => Home::Project(self.view().root().root().to_owned()),
        };
        Grants {
            level,
            workspace: limits.workspace.value.min(if is_trusted { ZoneView::Write } else { ZoneView::Read }),
            inherits: limits.inherit.value,
            hidden: Vec::new(),
            sessions: None,
            home,
            mounts: Vec::new(),
            links: Vec::new(),
            variables: policy.sandbox.env.iter().filter(|_| is_trusted).map(|name| name.value.to_string()).collect(),
            network: if is_trusted { Outfit::of(&policy).ready_for_requests(is_early) } else { Outfit::default() },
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

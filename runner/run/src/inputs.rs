//! All that a plan is made from. Gathering it reads files, fetches packages and asks the user.

use std::path::Path;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use picket_agent::host_files::HostFiles;
use picket_agent::resources::{Code, Loader};
use picket_agent::settings::{DefaultTrust, SettingsStore};
use picket_policy::{Level, Policy};
use picket_trust::project::{Decision, Fallback, HandlerAnswer, Request, Resources};
use picket_trust::user::Topic;
use picket_trust::view::View;

use crate::error::{Result, RunError};
use crate::own_code::OwnCode;
use crate::run::Setting;
use crate::{Place, defaults};

#[derive(Clone)]
pub(crate) struct Inputs {
    pub place: Place,
    pub decisions: Vec<Decision>,
    /// Of `place` under `decisions`.
    pub policy: Arc<Policy>,
    pub view: View,
    /// The team's and the user's.
    pub settings: SettingsStore,
    pub user_code: Code,
    pub team_code: Code,
    /// The copy of the profile that `team_code` is from.
    pub team_revision: Option<String>,
    /// Counts how often the files were read. Code of a new reading is loaded again.
    pub reading: u64,
}

impl Inputs {
    /// No code and no decision, under the tightest policy of `place`.
    pub fn bare(setting: &Setting, place: Place, settings: SettingsStore) -> Result<Self> {
        let (policy, (decisions, user_code, team_code)) = (place.policy(&[])?, Default::default());
        let view = place.workspace.view(policy.clone(), &setting.paths)?;
        Ok(Self { place, decisions, policy, view, settings, user_code, team_code, team_revision: None, reading: 0 })
    }

    /// As far as no project has a say: the tightest policy, and the user's and the team's code.
    pub async fn before_trust(setting: &Setting, mut place: Place, earlier: Option<&Self>) -> Result<Self> {
        let (paths, user) = (&setting.paths, &*setting.front.user);
        place.profile.as_ref().map(|profile| setting.audit.record(profile.event())).transpose()?;
        let mut view = view_of(&place, place.policy(&[])?, earlier.map(|it| &it.view), setting)?;
        if setting.is_interactive() && defaults::offer_to_show(&view, paths, user).await? {
            place.base = setting.place(&place.workspace.cwd)?.base;
            view = view_of(&place, place.policy(&[])?, earlier.map(|it| &it.view), setting)?;
        }
        let mut inputs = Self {
            settings: SettingsStore::load(paths, place.team())?,
            team_revision: revision(&place),
            policy: place.policy(&[])?,
            reading: earlier.map_or(0, |earlier| earlier.reading + 1),
            decisions: Vec::new(),
            user_code: Code::default(),
            team_code: Code::default(),
            place,
            view,
        };
        inputs.fetch_missing(setting, None).await?;
        (inputs.user_code, inputs.team_code) =
            inputs.load(setting, None, |it| Ok((it.user_code()?, it.team_code()?)))?;
        let is_whole = !setting.options.resources.no_extensions;
        match (
            OwnCode(paths).review(&inputs.user_code, is_whole, &inputs.view, &setting.trust.edits, user).await,
            earlier,
        ) {
            (Err(RunError::OwnCodeChanged(_)), Some(earlier)) => {
                user.warn(Topic::Trust, "Your extensions in the workspace keep running as they were.".to_owned());
                inputs.user_code = earlier.user_code.clone();
            }
            (reviewed, _) => reviewed?,
        }
        Ok(inputs)
    }

    /// Decides each project in the workspace, the outermost first. `handler` is asked about the working folder's.
    pub async fn decide(
        &self,
        setting: &Setting,
        earlier: Option<&Self>,
        handler: BoxFuture<'_, Option<HandlerAnswer>>,
    ) -> Result<Vec<Decision>> {
        let (place, mut handler, mut decisions) = (&self.place, Some(handler), Vec::new());
        for folder in place.folders.iter().filter(|folder| place.is_inside(folder)) {
            let handler = handler.take_if(|_| folder.path == place.workspace.cwd);
            let request = Request {
                path: &folder.path,
                project: place.project_at(&self.view, &folder.path),
                flag: setting.trust_flag(&place.workspace.cwd),
                fallback: fallback(&self.settings),
                handler: handler.unwrap_or_else(|| async { None }.boxed()),
                previous: earlier.and_then(|earlier| earlier.decision(&folder.path)),
                user: &*setting.front.user,
            };
            decisions.push(setting.trust.decide(request).await?);
        }
        Ok(decisions)
    }

    /// The same with other layers of policy or other decisions.
    pub fn with(
        &self,
        setting: &Setting,
        place: Place,
        decisions: Vec<Decision>,
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let policy = place.policy(&decisions)?;
        let view =
            view_of(&place, policy.clone(), earlier.map(|it| &it.view).into_iter().chain([&self.view]), setting)?;
        Ok(Self { place, decisions, policy, view, ..self.clone() })
    }

    /// [`Self::with`] for a change that must take effect. When a mount is the trouble, zones go without the mounts.
    pub fn at_least(&self, setting: &Setting, mut place: Place, decisions: Vec<Decision>) -> Result<Self> {
        self.with(setting, place.clone(), decisions.clone(), None).or_else(|_| {
            place.base.sandbox.mounts.clear();
            self.with(setting, place, decisions, None)
        })
    }

    /// Gives `place` the project policies that this reading loaded, whose restrictions last until a review.
    pub fn carry_into(&self, mut place: Place) -> Result<Place> {
        for folder in &mut place.folders {
            let Some(decision) = self.decision(&folder.path).filter(|it| it.resources().is_some()) else { continue };
            let before = self.place.folders.iter().filter(|it| it.path == folder.path && !decision.is_reviewed());
            folder.carried = before.flat_map(|before| before.carried.clone()).collect();
            folder.carried.extend(decision.resources().map(Resources::policy_file).transpose()?.flatten());
        }
        Ok(place)
    }

    pub fn decision(&self, folder: &Path) -> Option<&Decision> {
        self.decisions.iter().find(|decision| decision.path() == folder)
    }

    /// How far the working folder's own project is trusted.
    pub fn level(&self) -> Level {
        self.decision(&self.place.workspace.cwd).map_or(Level::Denied, Decision::level)
    }

    /// Whether the team's code is that of the profile in force.
    pub fn has_current_team(&self) -> bool {
        self.team_revision == revision(&self.place)
    }

    pub async fn fetch_missing(&self, setting: &Setting, project: Option<&Resources>) -> Result<()> {
        let missing = self.load(setting, project, |loader| Ok(loader.missing_packages(project)))?;
        setting.fetch_missing(missing, self.place.workspace.root.root(), &self.policy).await
    }

    /// Calls `load` with a loader that has `project`'s settings.
    pub fn load<T>(
        &self,
        setting: &Setting,
        project: Option<&Resources>,
        load: impl FnOnce(&Loader) -> Result<T>,
    ) -> Result<T> {
        let settings = self.settings.without_project()?;
        project.map(|project| settings.add_project(project)).transpose()?;
        load(&Loader {
            paths: &setting.paths,
            workspace: &self.place.workspace.root,
            files: &HostFiles::for_view(&self.view, &setting.paths)?,
            cwd: &self.place.workspace.cwd,
            policy: &self.policy,
            settings: &settings,
            flags: &setting.options.resources,
            team: self.place.team(),
        })
    }
}

pub(crate) fn revision(place: &Place) -> Option<String> {
    place.team().map(|root| root.to_string_lossy().into_owned())
}

/// An earlier view that shows the same, if there is one: its zones can stay, and it has walked the workspace already.
fn view_of<'a>(
    place: &Place,
    policy: Arc<Policy>,
    earlier: impl IntoIterator<Item = &'a View>,
    setting: &Setting,
) -> Result<View> {
    let is_same = |view: &&View| {
        view.root().root() == place.workspace.root.root()
            && view.policy().canonical_text_of("sandbox.") == policy.canonical_text_of("sandbox.")
    };
    let view = match earlier.into_iter().find(is_same) {
        Some(view) => view.clone(),
        None => place.workspace.view(policy, &setting.paths)?,
    };
    view.look()?;
    Ok(view)
}

/// The `defaultProjectTrust` setting.
pub(crate) fn fallback(settings: &SettingsStore) -> Fallback {
    match settings.get().default_project_trust {
        DefaultTrust::Ask => Fallback::Ask,
        DefaultTrust::Always => Fallback::Always,
        DefaultTrust::Never => Fallback::Never,
    }
}

//! Tries a profile before it is signed, as a member would meet it: under its own policy, in throw-away zones.

use std::path::Path;

use picket_agent::extensions::Occasion;
use picket_agent::host_files::HostFiles;
use picket_agent::packages::{Owner, Package, PackageLock, Source};
use picket_agent::resources::{Code, Loader};
use picket_agent::settings::SettingsStore;
use picket_trust::files::FileError;
use picket_trust::profile::{Draft, PACKAGE_LOCK};
use picket_trust::stored;

use crate::error::{Result, RunError};
use crate::inputs::Inputs;
use crate::layers::Layers;
use crate::plan::{Depth, Plan};
use crate::site::Purpose;
use crate::{Place, Run};

impl Run {
    /// Writes the draft's package lock. What it has already stays as it is. Names the sources that are new to it.
    pub async fn lock_packages(&self, draft: &Draft, scratch: &Path) -> Result<Vec<String>> {
        let settings = SettingsStore::load(&self.paths, Some(draft.folder()))?;
        let (before, mut lock, mut added) = (PackageLock::read(draft.folder())?, PackageLock::default(), Vec::new());
        for setting in settings.team_resources().packages {
            let Ok(Source::Remote(remote)) = Source::parse(setting.source()) else { continue };
            let package = Package::new(setting.source(), remote, Owner::Team, &self.paths);
            let locked = match before.as_ref().and_then(|before| before.packages.get(&package.spec)) {
                Some(locked) => locked.clone(),
                None => {
                    added.push(package.spec.clone());
                    self.resolve(&package, scratch, &self.place_under(draft, scratch)?.base).await?
                }
            };
            lock.packages.insert(package.spec, locked);
        }
        if before.unwrap_or_default() != lock {
            stored::save(&draft.folder().join(PACKAGE_LOCK), &lock)?;
        }
        Ok(added)
    }

    /// Installs the draft's packages and loads its extensions, with the empty folder `scratch` as the workspace.
    pub async fn rehearse(&self, draft: &Draft, scratch: &Path) -> Result<()> {
        let (copy, mut place) = (draft.copy(&self.paths)?, self.place_under(draft, scratch)?);
        // They name folders on members' machines.
        place.base.sandbox.mounts.clear();
        let (policy, settings) = (place.policy(&[])?, SettingsStore::load(&self.paths, Some(copy.root()))?);
        let view = place.workspace.view(policy.clone(), &self.paths)?;
        let loader = Loader {
            paths: &self.paths,
            workspace: &place.workspace.root,
            files: &HostFiles::for_view(&view, &self.paths)?,
            cwd: &place.workspace.cwd,
            policy: &policy,
            settings: &settings,
            flags: &self.options.resources,
            team: Some(copy.root()),
        };
        let mut missing = loader.missing_packages(None);
        missing.retain(|package| package.owner == Owner::Team);
        self.fetch_missing(missing, scratch, &policy).await?;
        let team_code = loader.team_code()?;
        let as_written = |problem: &String| problem.replace(&format!("{}/", copy.root().display()), "");
        let unfit =
            |problems: &[String]| draft.unfit(problems.iter().map(as_written).collect::<Vec<_>>().join("\n")).into();
        if !team_code.gaps.is_empty() {
            return Err(unfit(&team_code.gaps));
        }
        if team_code.files.is_empty() {
            return Ok(());
        }
        let (decisions, user_code, team_revision, reading) = (Vec::new(), Code::default(), None, 0);
        let inputs = Inputs { place, decisions, policy, view, settings, user_code, team_code, team_revision, reading };
        let plan = Plan::of(self, inputs, Depth::Whole)?;
        match self.start(&mut None, plan, Occasion::Startup, Purpose::Probe).await {
            Err(RunError::Extensions { problems, .. }) => Err(unfit(&problems)),
            started => started.map(drop),
        }
    }

    /// The profile in use has no say, so its author can replace one that has expired.
    fn place_under(&self, draft: &Draft, scratch: &Path) -> Result<Place> {
        let scratch = std::fs::canonicalize(scratch).map_err(FileError::reading(scratch))?;
        Place::under(Layers::with_draft(&self.paths, draft.policy.clone())?, &scratch, &self.paths, &self.trust)
    }
}

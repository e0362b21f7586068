//! The packages that one settings file names: the user's, the team's or the project's.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use picket_agent::host_files::{HostFiles, normalize};
use picket_agent::packages::{Owner, Package, Remote, Source};
use picket_agent::resources::{Loader, ResourceFlags, Switch};
use picket_agent::settings::{PackageSetting, SettingsFile, SettingsStore};
use picket_policy::{Policy, Table};
use picket_run::layers::Layers;
use picket_run::{Reviewed, Run};
use picket_sandbox::workspace::Workspace;
use picket_trust::files::{Beneath, relative_to};
use picket_trust::paths::Paths;
use picket_trust::project::Resources;
use serde::Serialize;
use serde_json::Value;

use crate::input::current_folder;
use crate::output;

pub struct Shelf {
    pub owner: Owner,
    /// The folder of the settings file, from which its relative paths start.
    base: PathBuf,
    files: HostFiles,
    /// The one that `policy` was merged for.
    pub workspace: PathBuf,
    pub policy: Policy,
    pub packages: Vec<PackageSetting>,
    /// A project's snapshot, if its resources load.
    approved: Option<Resources>,
}

#[derive(Serialize)]
pub struct Listed {
    pub source: String,
    pub scope: &'static str,
    pub filtered: bool,
    pub installed: bool,
    pub version: Option<String>,
    pub path: PathBuf,
}

impl Shelf {
    /// The one that `install` and `remove` change.
    pub async fn to_change(run: &Run, local: bool) -> anyhow::Result<Self> {
        if local { Self::project(run).await } else { Ok(Self::own(run)?.remove(0)) }
    }

    /// The user's, then the team's if there is a profile. They work from any folder, also one that is no workspace.
    fn own(run: &Run) -> anyhow::Result<Vec<Self>> {
        let layers = Layers::read(&run.paths)?;
        let workspace = Workspace::of(Path::new("."), &run.paths)?.root.root().to_owned();
        let policy = layers.merge(&run.paths, &workspace);
        let team = layers.profile.as_ref().map(|profile| profile.root());
        let settings = SettingsStore::load(&run.paths, team)?;
        let shelf = |owner, base: &Path, packages| Self {
            owner,
            base: base.to_owned(),
            files: HostFiles::default(),
            workspace: workspace.clone(),
            policy: policy.clone(),
            packages,
            approved: None,
        };
        let user = shelf(Owner::User, &run.paths.agent, settings.user_resources().packages);
        let team = team.map(|team| shelf(Owner::Team, team, settings.team_resources().packages));
        Ok([user].into_iter().chain(team).collect())
    }

    /// The project's. It has no packages unless the trust decision lets its resources load.
    async fn project(run: &Run) -> anyhow::Result<Self> {
        let (place, decision) = run.decide_alone(Path::new(".")).await?;
        let (workspace, settings) = (&place.workspace, SettingsStore::load(&run.paths, None)?);
        decision.resources().map(|project| settings.add_project(project)).transpose()?;
        Ok(Self {
            owner: Owner::Project { folder: workspace.cwd.clone(), level: decision.level() },
            base: workspace.cwd.join(".pi"),
            files: HostFiles::for_view(&place.narrow_view()?, &run.paths)?,
            workspace: workspace.root.root().to_owned(),
            policy: Policy::clone(&*place.policy(std::slice::from_ref(&decision))?),
            packages: settings.project_resources().packages,
            approved: decision.resources().cloned(),
        })
    }

    pub async fn all(run: &Run) -> anyhow::Result<Vec<Self>> {
        let mut shelves = Self::own(run)?;
        let is_workspace = Workspace::of(Path::new("."), &run.paths)?.check(&run.paths).is_ok();
        if is_workspace && Path::new(".pi/settings.json").symlink_metadata().is_ok() {
            let mut project = Self::project(run).await?;
            // What the user or the team names too loads as theirs.
            let is_own = |spec: &str| !shelves.iter().any(|shelf| shelf.names_remote(spec, &run.paths));
            project.packages.retain(|package| is_own(package.source()));
            shelves.push(project);
        }
        Ok(shelves)
    }

    pub fn file(&self) -> PathBuf {
        self.base.join("settings.json")
    }

    /// The file's entries as they are now, whether they load or not.
    pub fn written(&self) -> anyhow::Result<Vec<PackageSetting>> {
        Ok(SettingsFile::read(&self.files, &self.file())?.resources.packages)
    }

    pub fn package(&self, spec: &str, paths: &Paths) -> Option<Package> {
        let Ok(Source::Remote(remote)) = Source::parse(spec) else { return None };
        let package = Package::new(spec, remote, self.owner.clone(), paths);
        Some(if self.owner == Owner::Team {
            package.locked_by(&self.base)
        } else {
            package.as_placed(&self.policy, paths)
        })
    }

    /// Fails for a package that `extensions.allow` would keep from loading. It is then not fetched either.
    pub fn require_allowed(&self, spec: &str, remote: &Remote) -> anyhow::Result<()> {
        remote.denial(spec, &self.review_policy()).map_or(Ok(()), |denial| Err(denial.into()))
    }

    /// The policy as it binds this shelf's packages.
    fn review_policy(&self) -> Policy {
        let is_bound = match &self.owner {
            Owner::Team => false,
            Owner::Project { .. } => {
                self.policy.locks.contains_key(&Table::Extensions)
                    && self.approved.as_ref().is_none_or(|it| it.signer().is_none())
            }
            Owner::User | Owner::ThisRun | Owner::Review { .. } => true,
        };
        let mut policy = self.policy.clone();
        if !is_bound {
            policy.extensions = Default::default();
        }
        policy
    }

    /// Fetches a package without installing it.
    pub async fn review(&self, run: &Run, spec: &str, remote: &Remote, of_project: bool) -> anyhow::Result<Reviewed> {
        Ok(run.review_remote(spec, remote.clone(), of_project, &self.workspace, &self.review_policy()).await?)
    }

    fn names_remote(&self, spec: &str, paths: &Paths) -> bool {
        let identity = |spec| self.package(spec, paths).map(|package| package.remote.identity());
        identity(spec).is_some() && self.packages.iter().any(|own| identity(own.source()) == identity(spec))
    }

    /// The entries that `source` means, as typed in the current folder or as the settings have it.
    pub fn named(&self, source: &str, paths: &Paths) -> anyhow::Result<Vec<String>> {
        let identity = identify(source, &current_folder()?, paths);
        let specs = self.packages.iter().map(PackageSetting::source);
        Ok(specs
            .filter(|spec| *spec == source || identify(spec, &self.base, paths) == identity)
            .map(str::to_owned)
            .collect())
    }

    /// How these settings name a local package. A project's entry is relative, so that it holds in every clone.
    pub fn local_entry(&self, path: &Path) -> anyhow::Result<String> {
        ensure!(self.files.kind(path)?.is_some(), "{} does not exist", path.display());
        if self.owner == Owner::User {
            return Ok(path.to_string_lossy().into_owned());
        }
        let real = self.files.resolve(path)?;
        ensure!(
            self.files.confined_root(&real).is_some(),
            "a project cannot name {}, outside its workspace",
            path.display()
        );
        let relative = relative_to(&self.base, &real);
        Ok(Path::new(if relative.starts_with("..") { "" } else { "." }).join(relative).to_string_lossy().into_owned())
    }

    /// An entry for the same package is replaced, and keeps its filters.
    pub fn add(&self, spec: &str, paths: &Paths) -> anyhow::Result<()> {
        let identity = identify(spec, &self.base, paths);
        self.edit(|packages| {
            match packages.iter_mut().find(|entry| identify(source_of(entry), &self.base, paths) == identity) {
                Some(Value::Object(filtered)) => _ = filtered.insert("source".to_owned(), spec.into()),
                Some(entry) => *entry = spec.into(),
                None => packages.push(spec.into()),
            }
        })
    }

    pub fn remove(&self, specs: &[String]) -> anyhow::Result<()> {
        self.edit(|packages| packages.retain(|entry| !specs.iter().any(|spec| spec == source_of(entry))))
    }

    fn edit(&self, change: impl FnOnce(&mut Vec<Value>)) -> anyhow::Result<()> {
        SettingsFile::update(&self.files, &self.file(), |fields| {
            let mut packages = fields.get("packages").and_then(Value::as_array).cloned().unwrap_or_default();
            change(&mut packages);
            fields.insert("packages".to_owned(), packages.into());
        })?;
        self.note_change();
        Ok(())
    }

    pub fn note_change(&self) {
        if self.owner != Owner::User {
            output::note("The project's settings have changed. Approve them with `pi trust allow`.");
        }
    }

    /// Each resource that these settings could load.
    pub fn switches(&self, paths: &Paths) -> anyhow::Result<Vec<Switch>> {
        let (project, settings) = (self.approved.as_ref(), SettingsStore::load(paths, None)?);
        ensure!(
            self.owner == Owner::User || project.is_some(),
            "this project has no resources that load. See `pi trust`"
        );
        project.map(|project| settings.add_project(project)).transpose()?;
        let loader = Loader {
            paths,
            workspace: &Beneath::open(&self.workspace)?,
            files: &self.files,
            cwd: &current_folder()?,
            policy: &self.policy,
            settings: &settings,
            flags: &ResourceFlags::default(),
            team: None,
        };
        Ok(loader.switches(project))
    }

    pub fn flip(&self, switch: &Switch) -> anyhow::Result<()> {
        Ok(SettingsFile::update(&self.files, &self.file(), |fields| switch.flip(fields)).map(drop)?)
    }

    pub fn describe(&self, spec: &str, filtered: bool, paths: &Paths) -> Listed {
        let scope = match self.owner {
            Owner::User | Owner::ThisRun | Owner::Review { .. } => "user",
            Owner::Team => "team",
            Owner::Project { .. } => "project",
        };
        let package = self
            .package(spec, paths)
            .map(|package| self.approved.iter().fold(package.or_shared(paths), Package::or_as_in));
        let (installed, version, path) = match package {
            Some(package) => (package.is_installed(), package.version(), package.dir()),
            None => {
                let path = normalize(&self.base.join(paths.expand(spec)));
                (self.files.kind(&path).is_ok_and(|kind| kind.is_some()), None, path)
            }
        };
        Listed { source: spec.to_owned(), scope, filtered, installed, version, path }
    }
}

/// What is the same for two ways to write one package.
fn identify(spec: &str, base: &Path, paths: &Paths) -> String {
    match Source::parse(spec) {
        Ok(Source::Remote(remote)) => remote.identity(),
        _ => normalize(&base.join(paths.expand(spec))).to_string_lossy().into_owned(),
    }
}

fn source_of(entry: &Value) -> &str {
    entry.as_str().or(entry["source"].as_str()).unwrap_or_default()
}

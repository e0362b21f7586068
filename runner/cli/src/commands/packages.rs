//! `pi install`, `remove`, `update` and `list`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use picket_agent::host_files::{HostFiles, normalize};
use picket_agent::packages::{Owner, Package, Source};
use picket_agent::settings::{PackageSetting, SettingsFile, SettingsStore};
use picket_policy::{Level, Policy};
use picket_sandbox::workspace::Workspace;
use picket_trust::paths::Paths;
use picket_trust::project::{Project, Request, Resources};
use serde::Serialize;
use serde_json::Value;

use crate::arguments::{SandboxFlags, TrustFlags};
use crate::output::{self, Format};
use crate::wiring::policy::{Layers, with_project};
use crate::wiring::{Run, fallback};

#[derive(clap::Args)]
pub struct Change {
    /// npm:NAME[@VERSION], git:HOST/OWNER/REPO[@REF], a git URL, or a path
    source: String,
    /// Change this project's .pi/settings.json, not your own settings
    #[arg(short, long)]
    local: bool,
    #[command(flatten)]
    trust: TrustFlags,
}

#[derive(clap::Args)]
pub struct Update {
    /// The one package to update
    source: Option<String>,
    /// The same, as Pi also spells it
    #[arg(long, value_name = "SOURCE", conflicts_with = "source", hide = true)]
    extension: Option<String>,
    /// Update every package, as is the default
    #[arg(long, alias = "all")]
    extensions: bool,
    #[arg(long = "self", aliases = ["models", "force"], hide = true)]
    itself: bool,
    #[command(flatten)]
    trust: TrustFlags,
}

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    trust: TrustFlags,
}

/// One settings file's list of packages.
struct Shelf {
    owner: Owner,
    /// The folder of the settings file, from which its relative paths start.
    base: PathBuf,
    files: HostFiles,
    /// The one that `policy` was merged for.
    workspace: PathBuf,
    policy: Policy,
    packages: Vec<PackageSetting>,
    /// A project's snapshot, if its resources load.
    approved: Option<Resources>,
}

#[derive(Serialize)]
struct Listed {
    source: String,
    scope: &'static str,
    filtered: bool,
    installed: bool,
    version: Option<String>,
    path: PathBuf,
}

pub async fn install(Change { source, local, trust }: Change, paths: &Paths) -> anyhow::Result<ExitCode> {
    let run = start(paths, trust);
    let shelf = if local { Shelf::project(&run).await? } else { Shelf::own(&run)?.remove(0) };
    let written = match Source::parse(&source)? {
        Source::Remote(remote) => {
            ensure!(
                !matches!(shelf.owner, Owner::Project { level: Level::Denied, .. }),
                "this project is not trusted, so nothing is installed for it. Review it with `pi trust inspect`"
            );
            // A broken file would otherwise be found only after the download.
            SettingsFile::read(&shelf.files, &shelf.base.join("settings.json"))?;
            run.fetch(&Package::new(&source, remote, shelf.owner.clone(), paths), &shelf.workspace, &shelf.policy)
                .await?;
            source.trim().to_owned()
        }
        Source::Local(path) => shelf.local_entry(&from_here(&path, paths)?)?,
    };
    let identity = identify(&written, &shelf.base, paths);
    shelf.edit(|packages| {
        match packages.iter_mut().find(|entry| identify(source_of(entry), &shelf.base, paths) == identity) {
            Some(Value::Object(filtered)) => filtered["source"] = written.as_str().into(),
            Some(entry) => *entry = written.as_str().into(),
            None => packages.push(written.as_str().into()),
        }
    })?;
    let version = shelf.describe(&written, false, paths).version.map(|version| format!(", version {version}"));
    output::line(format!("Installed {written}{}", version.unwrap_or_default()));
    let verdict = shelf.policy.extension(&written);
    if !local && !verdict.is_allowed() {
        output::warning(verdict.to_string());
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn remove(Change { source, local, trust }: Change, paths: &Paths) -> anyhow::Result<ExitCode> {
    let run = start(paths, trust);
    let mut shelf = if local { Shelf::project(&run).await? } else { Shelf::own(&run)?.remove(0) };
    shelf.packages = SettingsFile::read(&shelf.files, &shelf.base.join("settings.json"))?.resources.packages;
    let named = shelf.named(&source, paths)?;
    let hint = if local { "" } else { " A project's package needs -l." };
    ensure!(
        !named.is_empty(),
        "{source} is not in {}. See `pi list`.{hint}",
        shelf.base.join("settings.json").display()
    );
    shelf.edit(|packages| packages.retain(|entry| !named.iter().any(|spec| spec == source_of(entry))))?;
    for spec in named {
        let owners = match shelf.owner.clone() {
            Owner::Project { folder, .. } => {
                [Level::Restricted, Level::Trusted].map(|level| Owner::Project { folder: folder.clone(), level }).into()
            }
            owner => vec![owner],
        };
        if let Ok(Source::Remote(remote)) = Source::parse(&spec) {
            for package in owners.into_iter().map(|owner| Package::new(&spec, remote.clone(), owner, paths)) {
                let left = || format!("{spec} no longer loads, but its files are still in {}", package.dir().display());
                run.discard(&package, &shelf.workspace, &shelf.policy).await.with_context(left)?;
            }
        }
        output::line(format!("Removed {spec}"));
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn update(args: Update, paths: &Paths) -> anyhow::Result<ExitCode> {
    let only = args.source.or(args.extension);
    if args.itself || matches!(only.as_deref(), Some("self" | "pi")) {
        bail!(
            "Picket lacks self-update, and its model catalogue is built in. Install a newer release as you did this one"
        );
    }
    let run = start(paths, args.trust);
    let (mut matched, mut failed) = (false, false);
    for shelf in Shelf::all(&run).await? {
        let all = || shelf.packages.iter().map(|package| package.source().to_owned()).collect();
        for spec in only.as_ref().map_or_else(|| Ok(all()), |only| shelf.named(only, paths))? {
            matched = true;
            let Some(package) = shelf.package(&spec, paths) else { continue };
            let before = package.version();
            if package.is_exact() && package.is_installed() {
                output::line(format!("{spec} is pinned"));
            } else if let Err(error) = run.fetch(&package, &shelf.workspace, &shelf.policy).await {
                output::error(format!("{error:#}"));
                failed = true;
            } else {
                output::line(match (before, package.version()) {
                    (Some(before), Some(after)) if before != after => {
                        format!("Updated {spec} from {before} to {after}")
                    }
                    _ => format!("{spec} is up to date"),
                });
            }
        }
    }
    match only {
        Some(only) if !matched => bail!("no settings name {only}. See `pi list`"),
        None if !matched => output::line("There are no packages to update."),
        _ => {}
    }
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

pub async fn list(List { format, trust }: List, paths: &Paths) -> anyhow::Result<ExitCode> {
    let mut listed = Vec::new();
    for shelf in Shelf::all(&start(paths, trust)).await? {
        let describe = |entry: &PackageSetting| {
            shelf.describe(entry.source(), matches!(entry, PackageSetting::Filtered(_)), paths)
        };
        listed.extend(shelf.packages.iter().map(describe));
    }
    format.report(&listed, || {
        if listed.is_empty() {
            return output::line("No packages. Add one with `pi install SOURCE`.");
        }
        let rows = listed.iter().map(|package| {
            let source = format!("{}{}", package.source, if package.filtered { " (filtered)" } else { "" });
            let place = package.installed.then(|| package.path.display().to_string());
            let version = package.version.clone().unwrap_or_default();
            [source, package.scope.to_owned(), version, place.unwrap_or_else(|| "not installed".to_owned())]
        });
        output::table(&["SOURCE", "SCOPE", "VERSION", "FOLDER"], rows);
    })?;
    Ok(ExitCode::SUCCESS)
}

fn start(paths: &Paths, trust: TrustFlags) -> Arc<Run> {
    Run::for_command(paths, SandboxFlags { trust, ..SandboxFlags::default() })
}

impl Shelf {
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
        let (workspace, profile, policy) = run.before_trust(Path::new("."))?;
        let settings = SettingsStore::load(&run.paths, profile.as_ref().map(|profile| profile.root()))?;
        let request = Request {
            path: &workspace.cwd,
            project: Project::read(&workspace.root, &workspace.cwd, &policy, &run.paths),
            flag: run.flags.sandbox.trust.level(),
            fallback: fallback(&settings),
            handler: Box::pin(async { None }),
            previous: None,
            user: &*run.front,
        };
        let decision = run.trust.decide(request).await?;
        decision.resources().map(|project| settings.add_project(project)).transpose()?;
        Ok(Self {
            owner: Owner::Project { folder: workspace.cwd.clone(), level: decision.level() },
            base: workspace.cwd.join(".pi"),
            files: HostFiles::for_workspace(&workspace.root, &policy, &run.paths),
            workspace: workspace.root.root().to_owned(),
            policy: with_project(policy, &run.paths, &decision)?,
            packages: settings.project_resources().packages,
            approved: decision.resources().cloned(),
        })
    }

    async fn all(run: &Run) -> anyhow::Result<Vec<Self>> {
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

    fn package(&self, spec: &str, paths: &Paths) -> Option<Package> {
        match Source::parse(spec) {
            Ok(Source::Remote(remote)) => Some(Package::new(spec, remote, self.owner.clone(), paths)),
            _ => None,
        }
    }

    fn names_remote(&self, spec: &str, paths: &Paths) -> bool {
        let identity = |spec| self.package(spec, paths).map(|package| package.remote.identity());
        identity(spec).is_some() && self.packages.iter().any(|own| identity(own.source()) == identity(spec))
    }

    /// The entries that `source` means, as typed in the current folder or as the settings have it.
    fn named(&self, source: &str, paths: &Paths) -> anyhow::Result<Vec<String>> {
        let identity = identify(source, &std::env::current_dir()?, paths);
        let specs = self.packages.iter().map(PackageSetting::source);
        Ok(specs
            .filter(|spec| *spec == source || identify(spec, &self.base, paths) == identity)
            .map(str::to_owned)
            .collect())
    }

    /// How these settings name a local package. A project's entry is relative, so that it holds in every clone.
    fn local_entry(&self, path: &Path) -> anyhow::Result<String> {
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
        let shared = self.base.iter().zip(&real).take_while(|(one, other)| one == other).count();
        let relative: PathBuf =
            self.base.iter().skip(shared).map(|_| "..".as_ref()).chain(real.iter().skip(shared)).collect();
        Ok(Path::new(if relative.starts_with("..") { "" } else { "." }).join(relative).to_string_lossy().into_owned())
    }

    fn edit(&self, change: impl FnOnce(&mut Vec<Value>)) -> anyhow::Result<()> {
        SettingsFile::update(&self.files, &self.base.join("settings.json"), |fields| {
            let mut packages = fields.get("packages").and_then(Value::as_array).cloned().unwrap_or_default();
            change(&mut packages);
            fields.insert("packages".to_owned(), packages.into());
        })?;
        if self.owner != Owner::User {
            output::note("The project's settings have changed. Approve them with `pi trust allow`.");
        }
        Ok(())
    }

    fn describe(&self, spec: &str, filtered: bool, paths: &Paths) -> Listed {
        let scope = match self.owner {
            Owner::User | Owner::ThisRun => "user",
            Owner::Team => "team",
            Owner::Project { .. } => "project",
        };
        let package = self.package(spec, paths).map(|package| self.approved.iter().fold(package, Package::or_as_in));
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

fn from_here(path: &str, paths: &Paths) -> anyhow::Result<PathBuf> {
    Ok(normalize(&std::env::current_dir()?.join(paths.expand(path))))
}

//! Looks at a package without installing it: what its files say, and what it does in a throw-away zone.
//!
//! All text in a review is a stranger's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use picket_agent::extensions::{Hook, Occasion, Summary};
use picket_agent::host_files::HostFiles;
use picket_agent::packages::{Owner, Package, Remote};
use picket_agent::resources::{CODEMODE, TOOL_SEARCH};
use picket_agent::session::SessionStore;
use picket_agent::settings::SettingsStore;
use picket_agent::tools::BUILT_IN;
use picket_agent::{Agent, Host, HostError, Parts};
use picket_policy::{Policy, ZoneId};
use picket_trust::files::{self, Beneath, FileError};
use picket_trust::imports::is_script;
use picket_trust::tree::{Snapshots, Tree};
use regex::Regex;
use serde::Serialize;
use serde_json::Value;
use tempfile::TempDir;

use crate::error::{Result, RunError};
use crate::inputs::Inputs;
use crate::plan::{Depth, Plan};
use crate::site::Purpose;
use crate::{Front, Options, Run, Setting};

/// How long the probe listens after `session_start`, for what an extension does in the background.
pub(crate) const LINGER: Duration = Duration::from_secs(1);
const SCRIPTS: [&str; 3] = ["preinstall", "install", "postinstall"];
/// These run too in a clone.
const CLONE_SCRIPTS: [&str; 4] = ["prepublish", "preprepare", "prepare", "postprepare"];
const MOST_PACKAGES: usize = 20_000;

/// A package's files, somewhere that nothing loads them from.
pub struct Reviewed {
    pub review: Review,
    store: Beneath,
    /// The package's folder, from the store's.
    folder: PathBuf,
    fetched: Option<Timestamp>,
    _scratch: Option<TempDir>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    pub source: String,
    /// Its version, or its commit.
    pub release: Option<String>,
    /// All that is installed with it, as `NAME@VERSION`.
    pub dependencies: BTreeSet<String>,
    pub hosts_in_code: BTreeSet<String>,
    #[serde(flatten)]
    pub powers: Powers,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Powers {
    /// Its own and its dependencies'.
    pub install_scripts: BTreeSet<String>,
    pub tools: BTreeSet<String>,
    /// The built-in tools and commands that it takes the place of.
    pub replaces: BTreeSet<String>,
    pub commands: BTreeSet<String>,
    pub flags: BTreeSet<String>,
    /// The events that it handles, and can change or stop.
    pub rewrites: BTreeSet<String>,
    pub watches: BTreeSet<String>,
    pub hosts_tried: BTreeSet<String>,
    pub failures: BTreeSet<String>,
}

impl Setting {
    /// Fetches the newest release that `spec` allows into a folder that is thrown away. No script of it runs.
    pub async fn review_remote(
        &self,
        spec: &str,
        remote: Remote,
        of_project: bool,
        workspace: &Path,
        policy: &Policy,
    ) -> Result<Reviewed> {
        remote.denial(spec, policy).map_or(Ok(()), |denial| Err(Box::new(denial)))?;
        let (scratch, fetched) = (self.scratch()?, Some(Timestamp::now()));
        let package = Package::new(spec, remote, Owner::Review { of_project }, &self.paths).kept_in(scratch.path());
        self.fetch(&package, workspace, policy).await?;
        Ok(Reviewed { fetched, _scratch: Some(scratch), ..Reviewed::of(&package)? })
    }

    /// A package that is used where it lies. Nothing installs it, so none of its scripts would run. Of an extension
    /// that is one file, a copy is looked at.
    pub fn review_local(&self, path: &Path) -> Result<Reviewed> {
        let scratch = path.is_file().then(|| self.scratch()).transpose()?;
        let folder = scratch.as_ref().map_or(path, TempDir::path);
        if let Some(name) = path.file_name().filter(|_| scratch.is_some()) {
            std::fs::copy(path, folder.join(name)).map_err(FileError::reading(path))?;
        }
        let mut reviewed = Reviewed::read(&path.to_string_lossy(), Beneath::open(folder)?, PathBuf::new(), false)?;
        reviewed.review.powers.install_scripts.clear();
        Ok(Reviewed { _scratch: scratch, ..reviewed })
    }

    /// Adds what the package's extensions do when they load and a session starts. They get no network, no model, no
    /// tool and no file of the user's.
    pub async fn probe_package(&self, reviewed: &mut Reviewed, front: Front) -> Result<()> {
        let (run, workspace) =
            (Run::new(&self.paths, Options { ephemeral: true, ..Options::default() }, front), tempfile::tempdir());
        let workspace = workspace.map_err(FileError::writing(&std::env::temp_dir()))?;
        let probing = run.try_package(reviewed, workspace.path());
        let (summaries, tried, failures) = Box::pin(run.closing_after(probing)).await?;
        reviewed.review.powers.add(summaries, tried, &reviewed.store.root().join(&reviewed.folder));
        reviewed.review.powers.failures.extend(failures);
        Ok(())
    }

    /// A unified diff of two releases' own files.
    pub fn code_changes(&self, old: Option<&Reviewed>, new: &Reviewed) -> Result<String> {
        let scratch = self.scratch()?;
        let copy = |old: &Reviewed| {
            let (folder, tree) = old.own_files()?;
            Ok::<_, RunError>(Snapshots::in_folder(scratch.path().to_owned()).take(&folder, &tree)?)
        };
        let (folder, tree) = new.own_files()?;
        Ok(tree.diff_since(&folder, old.map(copy).transpose()?.as_ref())?)
    }

    fn scratch(&self) -> Result<TempDir> {
        let parent = self.paths.state().join("packages");
        files::create_private_dir(&parent)?;
        Ok(tempfile::Builder::new().prefix(".review-").tempdir_in(&parent).map_err(FileError::writing(&parent))?)
    }
}

impl Run {
    /// With the hosts that it tried, and why the rest may be incomplete.
    async fn try_package(
        &self,
        reviewed: &Reviewed,
        workspace: &Path,
    ) -> Result<(Vec<Summary>, Vec<String>, Vec<String>)> {
        let mut place = self.place(workspace)?;
        (place.base, place.profile, place.folders) = (place.base.for_probe(), None, Vec::new());
        let mut inputs = Inputs::bare(self, place, SettingsStore::blank(&self.paths)?)?;
        let (store, folder) = (reviewed.store.clone(), reviewed.store.root().join(&reviewed.folder));
        inputs.user_code =
            inputs.load(self, None, |loader| Ok(loader.package_code(store, &folder, &reviewed.review.source)?))?;
        let mut failures = inputs.user_code.gaps.clone();
        if inputs.user_code.files.is_empty() {
            return Ok((Vec::new(), Vec::new(), failures));
        }
        let plan = Plan {
            resources: Arc::default(),
            servers: None,
            warnings: Vec::new(),
            ..Plan::of(self, inputs, Depth::Whole)?
        };
        let site = self.start(&mut None, plan, Occasion::Startup, Purpose::Review).await?;
        let session = SessionStore::new(&self.paths, Some(workspace.join("sessions")), HostFiles::default())
            .unsaved(&site.parts.cwd);
        let agent = Agent::new(site.parts.clone(), session, Default::default(), Arc::new(Fixed));
        agent.start().await?;
        tokio::time::sleep(LINGER).await;
        agent.activity().abort().await;
        let (extensions, ended) =
            (&site.parts.extensions, "it ended or stalled its zone, so it may do more than this shows");
        failures.extend((extensions.peers().is_empty() || extensions.summary().is_empty()).then(|| ended.to_owned()));
        Ok((extensions.summary(), site.egress.tried(ZoneId::USER), failures))
    }
}

/// A probe stays as it is.
struct Fixed;

#[async_trait]
impl Host for Fixed {
    async fn reload(&self) -> Result<(), HostError> {
        Err(RunError::Over.into())
    }

    fn follow(&self, _: &str, _: &Path) -> Result<bool, HostError> {
        Err(RunError::Over.into())
    }

    async fn enter(&self, _: &Path) -> Result<Parts, HostError> {
        Err(RunError::Over.into())
    }
}

impl Reviewed {
    /// A package that has been fetched.
    pub fn of(package: &Package) -> Result<Self> {
        let (store, is_git) = (Beneath::open(&package.store)?, matches!(package.remote, Remote::Git { .. }));
        let folder = package.dir().strip_prefix(&package.store).map(Path::to_owned).unwrap_or_default();
        let reviewed = Self::read(&package.spec, store, folder, is_git)?;
        Ok(Self { review: Review { release: package.release(), ..reviewed.review }, ..reviewed })
    }

    /// `package` as it was looked at, whatever has been published since.
    pub fn fix(&self, package: Package) -> Package {
        Package { as_of: self.fetched, ..package.at(self.review.release.clone()) }
    }

    fn read(source: &str, store: Beneath, folder: PathBuf, is_prepared: bool) -> Result<Self> {
        let mut reviewed = Self {
            review: Review { source: source.to_owned(), ..Review::default() },
            store,
            folder,
            fetched: None,
            _scratch: None,
        };
        for (folder, manifest) in reviewed.packages() {
            let (is_own, name) = (folder == reviewed.folder, manifest["name"].as_str().unwrap_or(source));
            let scripts = SCRIPTS.iter().chain(CLONE_SCRIPTS.iter().filter(|_| is_own && is_prepared));
            let scripts = scripts
                .filter_map(|script| Some(format!("{name}: {script}: {}", manifest["scripts"][script].as_str()?)));
            let builds =
                reviewed.store.dir().is_file(folder.join("binding.gyp")).then(|| format!("{name}: node-gyp rebuild"));
            reviewed.review.powers.install_scripts.extend(scripts.chain(builds));
            let version = manifest["version"].as_str().unwrap_or_default();
            if is_own {
                reviewed.review.release = Some(version.to_owned()).filter(|version| !version.is_empty());
            } else {
                reviewed.review.dependencies.insert(format!("{name}@{version}"));
            }
        }
        reviewed.review.hosts_in_code = reviewed.hosts_in_code()?;
        Ok(reviewed)
    }

    /// Its manifest and those of all that it depends on, by their folders, as Node would find them.
    fn packages(&self) -> BTreeMap<PathBuf, Value> {
        let manifest = |folder: &Path| {
            serde_json::from_str::<Value>(&self.store.read_text(&folder.join("package.json")).ok()??).ok()
        };
        let (mut found, mut pending) = (BTreeMap::new(), vec![self.folder.clone()]);
        while let Some(folder) = pending.pop().filter(|_| found.len() < MOST_PACKAGES) {
            let Some(own) = manifest(&folder).filter(|_| !found.contains_key(&folder)) else { continue };
            let names =
                ["dependencies", "optionalDependencies"].into_iter().filter_map(|list| own[list].as_object()).flatten();
            pending.extend(names.filter_map(|(name, _)| {
                let mut places =
                    folder.ancestors().map(|above| files::normalize(&above.join("node_modules").join(name)));
                places.find(|place| self.store.dir().is_file(place.join("package.json")))
            }));
            found.insert(folder, own);
        }
        found
    }

    fn own_files(&self) -> Result<(Beneath, Tree)> {
        let path = self.store.root().join(&self.folder);
        let folder = Beneath::open(&path)?;
        if !folder.root().starts_with(self.store.root()) {
            return Err(FileError::Outside { path, root: self.store.root().to_owned() }.into());
        }
        let tree = Tree::scan(&folder, &[PathBuf::new()], &|path| path.ends_with("node_modules"))?;
        Ok((folder, tree))
    }

    fn hosts_in_code(&self) -> Result<BTreeSet<String>> {
        static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"["'`](?:http|ws)s?://([a-z0-9-]+(?:\.[a-z0-9-]+)+)"#).expect("the pattern is valid")
        });
        let (folder, tree) = self.own_files()?;
        let texts =
            tree.nodes().keys().filter(|path| is_script(path)).filter_map(|path| folder.read_text(path).ok()?);
        Ok(texts
            .flat_map(|text| ADDRESS.captures_iter(&text).map(|found| found[1].to_owned()).collect::<Vec<_>>())
            .collect())
    }
}

impl Powers {
    fn add(&mut self, summaries: Vec<Summary>, tried: Vec<String>, folder: &Path) {
        self.hosts_tried.extend(tried);
        for Summary { tools, commands, flags, events, error, .. } in summaries {
            let is_built_in = |tool: &String| BUILT_IN.iter().chain(&[CODEMODE, TOOL_SEARCH]).any(|own| own == tool);
            let (replaced, added): (Vec<_>, Vec<_>) = tools.into_iter().partition(is_built_in);
            self.replaces
                .extend(replaced.into_iter().chain(commands.iter().any(|it| it == "mcp").then(|| "/mcp".to_owned())));
            self.tools.extend(added);
            self.commands.extend(commands.iter().map(|name| format!("/{name}")));
            self.flags.extend(flags.iter().map(|name| format!("--{name}")));
            let (rewrites, watches): (Vec<Hook>, Vec<Hook>) = events.into_iter().partition(|event| event.can_rewrite());
            self.rewrites.extend(rewrites.iter().map(Hook::to_string));
            self.watches.extend(watches.iter().map(Hook::to_string));
            self.failures.extend(error.map(|error| error.replace(&format!("{}/", folder.display()), "")));
        }
    }

    /// Each list with its heading.
    pub fn lists(&self) -> [(&'static str, &BTreeSet<String>); 9] {
        [
            ("Install scripts", &self.install_scripts),
            ("Replaces", &self.replaces),
            ("Tools", &self.tools),
            ("Commands", &self.commands),
            ("Flags", &self.flags),
            ("Can change or stop", &self.rewrites),
            ("Watches", &self.watches),
            ("Tried to reach", &self.hosts_tried),
            ("Did not load", &self.failures),
        ]
    }
}

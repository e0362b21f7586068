//! Fetches packages. Each step runs in a throw-away zone that can write one folder and reach one source.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use picket_agent::packages::{Locked, Owner, Package, Remote, is_commit};
use picket_agent::settings::SettingsStore;
use picket_image::link::CallError;
use picket_image::process::{self, Command};
use picket_image::{ZoneHandle, ZoneUnavailable};
use picket_policy::{Endpoint, HostPattern, Invalid, Level, Policy, ZoneId};
use picket_sandbox::egress::Egress;
use picket_sandbox::{Access, Home, Mount, Sandbox, SandboxError, ZoneSpec, npm_registries};
use picket_trust::files::{self, Beneath, FileError};
use picket_trust::live::Live;
use picket_trust::user::{Notice, Severity, Topic};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use url::Url;

use crate::error::{Result, RunError};
use crate::run::Setting;

/// Where a zone has the folder that it fills.
const FOLDER: &str = "/picket/package";
const STEP_LIMIT: Duration = Duration::from_secs(15 * 60);
/// How much of a failed step's output is shown.
const TAIL_BYTES: usize = 4000;

/// Where npm keeps its lock. It prefers the first.
const NPM_LOCKS: [&str; 2] = ["npm-shrinkwrap.json", "package-lock.json"];
const LOCK_LIMIT: u64 = 32 << 20;
/// A lock then names no registry, so that each member can use their own mirror.
const PORTABLE_LOCK: [&str; 2] = ["--package-lock=true", "--omit-lockfile-registry-resolved"];

/// Takes the URL and the ref. A token is a placeholder here; the host swaps it toward the hosts that it is bound to.
const CLONE: &str = r#"
helper='!f() { echo username=x-access-token; echo "password=${GIT_TOKEN:-$GITHUB_TOKEN}"; }; f'
git -c credential.helper="$helper" -c advice.detachedHead=false clone --quiet -- "$1" .
[ -z "$2" ] || git -c advice.detachedHead=false checkout --quiet "$2" --
git rev-parse HEAD > .git/picket-commit
"#;

/// Takes the default registry without its scheme, then a command that runs npm. A wrapper that the image lacks is left out.
const NPM: &str = r#"
[ -z "$NPM_TOKEN" ] || echo "$1:_authToken=$NPM_TOKEN" > ~/.npmrc
shift
[ -e package.json ] || echo '{ "name": "pi-extensions", "private": true }' > package.json
command -v "$1" >/dev/null || { until [ "${1##*/}" = npm ]; do shift; done; shift; set -- npm "$@"; }
exec "$@" --legacy-peer-deps --no-audit --no-fund --no-update-notifier --fetch-retries=1 --loglevel=error
"#;

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error(
        "the sandbox has no SSH key and speaks only HTTP. Use an https:// URL, or clone the repository yourself and \
         install its folder"
    )]
    NotHttp,
    #[error("the image's npm names no registry: {0}")]
    NoRegistry(#[from] url::ParseError),
    #[error("the profile's packages.lock.json lacks it, or is damaged. Ask the profile's author to sign it again")]
    NotLocked,
    #[error("no hash fixes the content of {0}, so members could get different code. Use a registry that gives one")]
    Unfixed(String),
    #[error("it took more than 15 minutes")]
    Slow,
    #[error("the exit code was {code}:\n{output}")]
    Failed { code: i32, output: String },
    #[error(transparent)]
    Address(#[from] Invalid),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error(transparent)]
    Unavailable(#[from] ZoneUnavailable),
}

fn failing<'a>(action: &'static str, package: &'a Package) -> impl Fn(FetchError) -> RunError + 'a {
    move |cause| RunError::Fetch { action, package: package.spec.clone(), cause: Box::new(cause) }
}

struct Fetcher<'a> {
    run: &'a Setting,
    sandbox: Sandbox,
    egress: Egress,
    package: &'a Package,
    npm: Vec<String>,
}

impl Setting {
    /// Installs the newest version that the package's source allows, in place of any that is there.
    pub async fn fetch(&self, package: &Package, workspace: &Path, policy: &Policy) -> Result<()> {
        let text = format!(
            "Fetching {}{}",
            package.spec,
            if matches!(package.owner, Owner::Review { .. }) { " to look at it" } else { "" }
        );
        self.front.user.tell(Notice { topic: Topic::General, severity: Severity::Info, text });
        let fetcher = Fetcher::open(self, package, workspace, policy).await?;
        let fetched = fetcher.install().await;
        fetcher.sandbox.close().await?;
        fetched.map_err(failing("install", package))
    }

    /// Installs the package in a folder that is thrown away, to learn what its source stands for today.
    pub(crate) async fn resolve(&self, package: &Package, workspace: &Path, policy: &Policy) -> Result<Locked> {
        let parent = self.paths.state().join("packages");
        files::create_private_dir(&parent)?;
        let store =
            tempfile::Builder::new().prefix(".locking-").tempdir_in(&parent).map_err(FileError::writing(&parent))?;
        let package = Package { store: store.path().to_owned(), ..package.clone() };
        self.fetch(&package, workspace, policy).await?;
        installed(&package).map_err(failing("lock", &package))
    }

    /// Deletes a fetched package.
    pub async fn discard(&self, package: &Package, workspace: &Path, policy: &Policy) -> Result<()> {
        match &package.remote {
            _ if !package.dir().exists() => Ok(()),
            // The user's npm packages share their dependencies, so only npm knows what can go.
            Remote::Npm { name, .. } if package.shares_store(&self.paths) => {
                let fetcher = Fetcher::open(self, package, workspace, policy).await?;
                let arguments = ["", "npm", "uninstall", name, "--offline", "--ignore-scripts"];
                let removed = async {
                    let _lock = lock(&package.store).await?;
                    fetcher.step(&package.store, &[], NPM, &arguments).await
                };
                let removed = removed.await;
                fetcher.sandbox.close().await?;
                removed.map(drop).map_err(failing("remove", package))
            }
            Remote::Npm { .. } => {
                Ok(std::fs::remove_dir_all(&package.store).map_err(FileError::writing(&package.store))?)
            }
            Remote::Git { folder, .. } => Ok(Beneath::open(&package.store)?
                .dir()
                .remove_dir_all(folder)
                .map_err(FileError::writing(&package.dir()))?),
        }
    }

    /// Fetches what a run is about to load. It does not start without a package of `-e` or of the team's.
    pub(crate) async fn fetch_missing(&self, packages: Vec<Package>, workspace: &Path, policy: &Policy) -> Result<()> {
        for package in packages {
            let fetched = async {
                if self.is_offline() {
                    return Err(RunError::Offline(package.spec.clone()));
                }
                self.fetch(&package, workspace, policy).await
            };
            match fetched.await {
                Err(error) if matches!(package.owner, Owner::ThisRun | Owner::Team) => return Err(error),
                Err(error) => self.front.user.warn(Topic::General, error.to_string()),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    pub(crate) fn is_offline(&self) -> bool {
        let variable = std::env::var("PI_OFFLINE").unwrap_or_default().to_lowercase();
        self.options.offline || ["1", "true", "yes"].contains(&variable.as_str())
    }
}

impl<'a> Fetcher<'a> {
    async fn open(run: &'a Setting, package: &'a Package, workspace: &Path, policy: &Policy) -> Result<Self> {
        let is_strangers_host =
            package.owner == Owner::Review { of_project: true } && matches!(package.remote, Remote::Git { .. });
        let policy =
            if is_restricted(package) || is_strangers_host { policy.clone().ephemeral() } else { policy.clone() };
        // A lock, a review and a project's limits rest on npm's own arguments.
        let is_own = matches!(package.owner, Owner::User | Owner::ThisRun);
        let settings = SettingsStore::load(&run.paths, None)?.get();
        let npm = settings.npm_command().filter(|_| is_own).map_or_else(|| vec!["npm".to_owned()], <[_]>::to_vec);
        let (sandbox, _) = run.open_sandbox(&policy, workspace).await?;
        let egress = Egress::new(&run.paths, workspace, Live::new(policy), &run.audit, &run.approvals);
        Ok(Self { run, sandbox, egress, package, npm })
    }

    async fn install(&self) -> Result<(), FetchError> {
        let store = &self.package.store;
        files::create_private_dir(store)?;
        let _lock = lock(store).await?;
        let locked = self.package.locked.as_ref();
        // What is installed takes the old content's place only once it is whole.
        let incoming = || tempfile::Builder::new().prefix(".incoming-").tempdir_in(store);
        match &self.package.remote {
            Remote::Npm { .. } if let Some(locked) = locked => {
                let (draft, store) = (incoming()?, Beneath::open(store)?);
                let needs = locked.npm.as_ref().map(|lock| &lock["packages"][""]["dependencies"]);
                std::fs::write(draft.path().join("package.json"), json!({ "dependencies": needs }).to_string())?;
                self.npm_as_locked(draft.path(), locked).await?;
                store.dir().create_dir_all("node_modules")?;
                store.dir().remove_dir_all("node_modules")?;
                let installed = Path::new(draft.path().file_name().unwrap_or_default()).join("node_modules");
                Ok(store.dir().rename(installed, store.dir(), "node_modules")?)
            }
            Remote::Npm { name, version } => {
                let wanted = format!("{name}@{}", version.as_deref().unwrap_or("latest"));
                self.npm(store, &["install", &wanted, "--save-exact"]).await
            }
            Remote::Git { url, folder, reference } => {
                if !matches!(url.scheme(), "http" | "https") {
                    return Err(FetchError::NotHttp);
                }
                let reference = match locked {
                    Some(locked) => locked.commit.as_deref().filter(|it| is_commit(it)).ok_or(FetchError::NotLocked)?,
                    None => reference.as_deref().unwrap_or_default(),
                };
                let draft = incoming()?;
                self.step(draft.path(), std::slice::from_ref(url), CLONE, &[url.as_str(), reference]).await?;
                match locked {
                    _ if draft.path().join("package.json").symlink_metadata().is_err() => {}
                    Some(locked) => self.npm_as_locked(draft.path(), locked).await?,
                    None => self.npm(draft.path(), &["install", "--omit=dev"]).await?,
                }
                let store = Beneath::open(store)?;
                store.dir().create_dir_all(folder)?;
                store.dir().remove_dir_all(folder)?;
                Ok(store.dir().rename(draft.path().file_name().unwrap_or_default(), store.dir(), folder)?)
            }
        }
    }

    /// npm refuses an archive whose hash is not the lock's.
    async fn npm_as_locked(&self, folder: &Path, locked: &Locked) -> Result<(), FetchError> {
        let (lock, beneath) = (locked.npm.as_ref().ok_or(FetchError::NotLocked)?, Beneath::open(folder)?);
        for name in NPM_LOCKS {
            beneath
                .dir()
                .remove_file(name)
                .or_else(|error| if files::is_absent(&error) { Ok(()) } else { Err(error) })?;
        }
        beneath.dir().create(NPM_LOCKS[1])?.write_all(lock.to_string().as_bytes())?;
        self.npm(folder, &["ci", "--omit=dev"]).await
    }

    async fn npm(&self, folder: &Path, arguments: &[&str]) -> Result<(), FetchError> {
        let mut registries = npm_registries(&self.run.paths)?;
        if !registries.contains_key("registry") {
            let script = "cd; npm config get registry 2>/dev/null";
            let default = self.step(folder, &[], script, &[]).await?;
            registries.insert("registry".to_owned(), default.trim().parse()?);
        }
        let mut arguments: Vec<_> = self.npm.iter().cloned().chain(arguments.iter().map(|&it| it.to_owned())).collect();
        arguments.extend(registries.iter().map(|(key, url)| format!("--{key}={url}")));
        if self.package.owner == Owner::Team {
            arguments.extend(PORTABLE_LOCK.map(str::to_owned));
        }
        arguments.extend(self.package.as_of.map(|time| format!("--before={time}")));
        if is_restricted(self.package) || matches!(self.package.owner, Owner::Review { .. }) {
            // npm would run the scripts of a dependency from git in spite of the first flag.
            arguments.extend(["--ignore-scripts", "--git=/bin/false"].map(str::to_owned));
        }
        let default = registries["registry"].as_str().trim_end_matches('/');
        arguments.insert(0, format!("{}/", default.split_once(':').unwrap_or_default().1));
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        let sources: Vec<_> = registries.into_values().collect();
        self.step(folder, &sources, NPM, &arguments).await.map(drop)
    }

    /// Runs a script in a zone of its own, and returns the end of its output.
    async fn step(
        &self,
        folder: &Path,
        sources: &[Url],
        script: &str,
        arguments: &[&str],
    ) -> Result<String, FetchError> {
        let hosts = sources.iter().map(|url| Ok(HostPattern::from(&Endpoint::from_url(url)?)));
        let zone = match self.package.owner {
            Owner::Project { .. } => ZoneId::PROJECT,
            // The registries are the user's own, but the project has chosen the git host.
            Owner::Review { of_project: true } if script == CLONE => ZoneId::PROJECT,
            Owner::User | Owner::ThisRun | Owner::Team | Owner::Review { .. } => ZoneId::USER,
        };
        let mut spec = ZoneSpec::new(zone, Home::Ephemeral);
        spec.mounts.push(Mount::draft(folder, Access::Write)?.at(FOLDER));
        let network = self.egress.for_install(zone, hosts.collect::<Result<_, Invalid>>()?);
        let zone = self.sandbox.start(spec, vec![network]);

        // A source on `localhost` is the host's, so it too is reached through the proxy.
        let env = [("NO_PROXY", ""), ("no_proxy", ""), ("GIT_TERMINAL_PROMPT", "0")];
        let env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let args = ["-ec", script, "fetch"].iter().chain(arguments).map(|&argument| argument.to_owned()).collect();
        let command =
            Command { program: "bash".into(), args, cwd: FOLDER.into(), env, merge_stderr: true, ..Command::default() };
        let mut process = process::spawn(&zone.link().await?, command);
        let mut tail = Vec::new();
        let exit = tokio::time::timeout(STEP_LIMIT, async {
            while process.io.read_buf(&mut tail).await.is_ok_and(|count| count > 0) {
                tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
            }
            process.exit.await
        });
        let exit = exit.await.map_err(|_| FetchError::Slow)??;
        zone.stop("its work is done");
        self.sandbox.buried().await?;
        self.sandbox.backend().collect().await?;
        let output = files::decode(&tail);
        if exit.code != 0 {
            return Err(FetchError::Failed { code: exit.code, output: output.trim_end().to_owned() });
        }
        Ok(output)
    }
}

/// The lock for what has just been installed.
fn installed(package: &Package) -> Result<Locked, FetchError> {
    let (store, is_git) = (Beneath::open(&package.store)?, matches!(package.remote, Remote::Git { .. }));
    let folder = if let Remote::Git { folder, .. } = &package.remote { Path::new(folder) } else { Path::new("") };
    let commit = store.read_text(&folder.join(".git/picket-commit"))?.map(|text| text.trim().to_owned());
    let mut locked = Locked { commit: commit.filter(|commit| is_git && is_commit(commit)), npm: None };
    for name in NPM_LOCKS {
        if let Some(bytes) = store.read(&folder.join(name), LOCK_LIMIT)?.filter(|_| locked.npm.is_none()) {
            locked.npm = Some(serde_json::from_slice::<Value>(&bytes).map_err(io::Error::other)?);
        }
    }
    match locked.unfixed() {
        Some(name) => Err(FetchError::Unfixed(name.to_owned())),
        None if is_git && locked.commit.is_none() => Err(FetchError::Unfixed(package.spec.clone())),
        None => Ok(locked),
    }
}

fn is_restricted(package: &Package) -> bool {
    matches!(package.owner, Owner::Project { level, .. } if level != Level::Trusted)
}

/// Keeps other runs of `pi` out of a store until the file is dropped.
async fn lock(store: &Path) -> Result<File, FetchError> {
    let folder = File::open(store).map_err(FileError::reading(store))?;
    Ok(tokio::task::spawn_blocking(move || folder.lock().map(|()| folder)).await.map_err(io::Error::other)??)
}

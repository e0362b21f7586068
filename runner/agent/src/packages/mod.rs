//! Fetched packages: where each is kept, and whether it is there. Fetching them takes a zone, and is the CLI's job.

mod lock;
mod source;

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use picket_policy::{Level, Policy, Tier};
use picket_trust::files::{Beneath, FileError};
use picket_trust::paths::{Paths, project_key};
use picket_trust::project::Resources as Project;
use serde_json::Value;

use crate::host_files::{FileKind, HostFiles};
pub use lock::{Locked, PackageLock, is_commit};
pub use source::{BadSource, Remote, Source};

/// Who asks for a package.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    User,
    /// The user, with `-e`.
    ThisRun,
    Team,
    /// Nobody yet: it is fetched to be looked at, and none of its scripts runs.
    Review {
        /// Whether a project has named it, and not the user.
        of_project: bool,
    },
    Project {
        folder: PathBuf,
        level: Level,
    },
}

#[derive(Clone, Debug)]
pub struct Package {
    /// The source as it was written.
    pub spec: String,
    pub remote: Remote,
    pub owner: Owner,
    /// The `npm` or `git` folder that holds it. Install scripts have written there, so its content is hostile.
    pub store: PathBuf,
    /// What the team has signed of it. Nothing else is installed.
    pub locked: Option<Locked>,
    /// When it was reviewed. No dependency that was published later is taken.
    pub as_of: Option<Timestamp>,
}

impl Package {
    /// The user's packages are where Pi keeps them. Any other has a store to itself in Picket's state: outside the
    /// workspace, so that installing changes nothing that a grant covers, and apart for each level of trust.
    pub fn new(spec: &str, remote: Remote, owner: Owner, paths: &Paths) -> Self {
        let apart = |owner: &str| paths.state().join("packages").join(owner).join(project_key(Path::new(spec.trim())));
        let base = match &owner {
            Owner::User => paths.agent.clone(),
            Owner::ThisRun => apart("tried"),
            Owner::Team => apart("team"),
            Owner::Review { .. } => apart("review"),
            Owner::Project { folder, level } => apart(&format!("{}-{level}", project_key(folder))),
        };
        Self { spec: spec.trim().to_owned(), remote, owner, store: PathBuf::new(), locked: None, as_of: None }
            .kept_in(&base)
    }

    /// A package of the user's with a zone of its own has a store of its own, so that neither its install scripts nor
    /// those of the others can change code of another zone.
    pub fn as_placed(self, policy: &Policy, paths: &Paths) -> Self {
        let names = [self.spec.clone(), self.remote.identity()];
        let apart = self.set_apart(paths);
        let is_placed = policy.zone_of(Tier::User, &names).is_some() || apart.dir().exists();
        if self.owner == Owner::User && is_placed { apart } else { self }
    }

    pub fn set_apart(&self, paths: &Paths) -> Self {
        self.kept_in(&paths.state().join("packages/zones").join(project_key(Path::new(&self.remote.identity()))))
    }

    /// What must be fetched before it loads. An npm package that has got a zone moves there at the version that it has.
    pub fn to_fetch(self, paths: &Paths) -> Option<Self> {
        let present = self.clone().or_shared(paths);
        match &self.remote {
            _ if !present.is_installed() => Some(self),
            Remote::Npm { .. } if present.store != self.store => Some(self.at(present.release())),
            _ => None,
        }
    }

    /// The same package at one version or commit.
    #[must_use]
    pub fn at(self, release: Option<String>) -> Self {
        Self { remote: release.into_iter().fold(self.remote, Remote::at), ..self }
    }

    /// What was installed before a package got its zone serves until it has been fetched there.
    pub fn or_shared(self, paths: &Paths) -> Self {
        let shared = self.kept_in(&paths.agent);
        if self.owner == Owner::User && !self.is_installed() && shared.is_installed() { shared } else { self }
    }

    /// Whether other packages are in its store.
    pub fn shares_store(&self, paths: &Paths) -> bool {
        self.store.parent() == Some(&paths.agent)
    }

    /// The team's package as the lock of the profile in that folder has it, in a store for just that content.
    pub fn locked_by(self, profile: &Path) -> Self {
        let locked = match PackageLock::read(profile) {
            Ok(None) => return self,
            Ok(Some(mut lock)) => lock.packages.remove(&self.spec).unwrap_or_default(),
            Err(_) => Locked::default(),
        };
        let base = self.store.with_file_name(project_key(Path::new(&serde_json::json!(locked).to_string())));
        Self { locked: Some(locked), ..self }.kept_in(&base)
    }

    /// What upstream Pi installed in a project is part of its snapshot, and serves until Picket has fetched its own.
    pub fn or_as_in(self, project: &Project) -> Self {
        let theirs = self.kept_in(&project.dir().join(".pi"));
        if !self.is_installed() && theirs.is_installed() { theirs } else { self }
    }

    /// The same package in the `npm` or `git` folder of `base`.
    pub fn kept_in(&self, base: &Path) -> Self {
        let kind = if matches!(self.remote, Remote::Npm { .. }) { "npm" } else { "git" };
        Self { store: base.join(kind), ..self.clone() }
    }

    pub fn dir(&self) -> PathBuf {
        match &self.remote {
            Remote::Npm { name, .. } => self.store.join("node_modules").join(name),
            Remote::Git { folder, .. } => self.store.join(folder),
        }
    }

    /// `files`, with the store confined. Fails if there is no store yet.
    pub fn files(&self, files: &HostFiles) -> Result<HostFiles, FileError> {
        Ok(files.clone().confining(Beneath::open(&self.store)?))
    }

    /// The version in the installed package's manifest.
    pub fn version(&self) -> Option<String> {
        let manifest = self.files(&HostFiles::default()).ok()?.read_text(&self.dir().join("package.json")).ok()??;
        Some(serde_json::from_str::<Value>(&manifest).ok()?.get("version")?.as_str()?.to_owned())
    }

    /// What tells one release from another: an npm package's version, or the commit that Picket cloned.
    pub fn release(&self) -> Option<String> {
        let read = |path: PathBuf| self.files(&HostFiles::default()).ok()?.read_text(&path).ok()?;
        let Remote::Npm { name, .. } = &self.remote else {
            return Some(read(self.dir().join(".git/picket-commit"))?.trim().to_owned()).filter(|it| is_commit(it));
        };
        // npm notes the registry's word there. The package's own manifest could say anything.
        let store: Value = read(self.store.join("package.json")).and_then(|it| it.parse().ok()).unwrap_or_default();
        let noted = store["dependencies"][name].as_str().map(str::to_owned);
        noted.into_iter().chain(self.version()).find(|version| semver::Version::parse(version).is_ok())
    }

    /// Whether it is there, and an npm package in a version that its source allows.
    pub fn is_installed(&self) -> bool {
        match &self.remote {
            Remote::Npm { version: wanted, .. } => {
                self.version().is_some_and(|version| wanted.as_ref().is_none_or(|wanted| satisfies(&version, wanted)))
            }
            Remote::Git { .. } => {
                let kind = self.files(&HostFiles::default()).and_then(|files| files.kind(&self.dir()));
                matches!(kind, Ok(Some(FileKind::Folder)))
            }
        }
    }

    /// Whether the source names one npm version or is locked, so that no update moves it.
    pub fn is_exact(&self) -> bool {
        self.locked.is_some()
            || matches!(&self.remote, Remote::Npm { version: Some(version), .. } if semver::Version::parse(version).is_ok())
    }
}

/// A tag, or a range that only npm understands, is satisfied by what npm once installed for it.
fn satisfies(version: &str, wanted: &str) -> bool {
    // With no operator, `1.2` is `=1.2` to npm, but `^1.2` to the semver crate.
    let operator = if wanted.starts_with(|first: char| first.is_ascii_digit()) { "=" } else { "" };
    match (semver::Version::parse(version), semver::VersionReq::parse(&format!("{operator}{wanted}"))) {
        (Ok(version), Ok(range)) => range.matches(&version),
        _ => true,
    }
}

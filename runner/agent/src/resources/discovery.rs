//! Which files one owner's folders, settings and packages add up to.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use picket_trust::files::Beneath;
use picket_trust::project::Resources as Project;

use super::filter::{Filter, is_glob, is_override};
use super::walk::{Kind, Walker};
use super::{Loader, ResourceError, Scope, SourceInfo, SourceOrigin};
use crate::host_files::{FileKind, HostFiles, normalize};
use crate::packages::{Owner, Source};
use crate::settings::{PackageFilter, PackageSetting, ResourceSettings};

/// A resource's file.
pub(super) struct Found {
    /// Its path without links. A project's is in the snapshot.
    pub real: PathBuf,
    pub source: SourceInfo,
    /// The package or conventional folder that it was found in, without links.
    pub collection: Option<PathBuf>,
    /// The store or snapshot of somebody else's making that it lies in.
    pub store: Option<PathBuf>,
    /// What reads it safely.
    pub files: HostFiles,
}

/// Whose resources are sought.
#[derive(Clone, Copy)]
pub(super) enum Whose<'a> {
    /// The command line's.
    Flags,
    Project(&'a Project),
    User,
    Team(&'a Path),
}

pub(super) struct Discovery<'a> {
    loader: &'a Loader<'a>,
    whose: Whose<'a>,
    kind: Kind,
    files: HostFiles,
    /// The folder that the owner's relative paths start from.
    base: PathBuf,
    /// Every file met, also those that a filter left out: the first mention decides.
    seen: HashSet<PathBuf>,
    found: Vec<Found>,
    warnings: &'a mut Vec<String>,
}

impl Whose<'_> {
    pub fn owner(self) -> Owner {
        match self {
            Self::Flags => Owner::ThisRun,
            Self::Project(project) => Owner::Project { folder: project.project().to_owned(), level: project.level() },
            Self::User => Owner::User,
            Self::Team(_) => Owner::Team,
        }
    }

    fn scope(self) -> Scope {
        match self {
            Self::Flags => Scope::Temporary,
            Self::Project(_) => Scope::Project,
            Self::User => Scope::User,
            Self::Team(_) => Scope::Team,
        }
    }
}

impl<'a> Discovery<'a> {
    pub fn new(loader: &'a Loader<'a>, whose: Whose<'a>, kind: Kind, warnings: &'a mut Vec<String>) -> Self {
        let (base, files) = match whose {
            Whose::Flags => (loader.cwd.to_owned(), loader.files.clone()),
            Whose::Project(project) => {
                (project.dir().join(".pi"), HostFiles::default().confining(project.snapshot().folder().clone()))
            }
            Whose::User => (loader.paths.agent.clone(), loader.files.clone()),
            Whose::Team(profile) => (profile.to_owned(), loader.files.clone()),
        };
        let files = if kind == Kind::Extensions { files.reading_private() } else { files };
        Self { loader, whose, kind, files, base, seen: HashSet::new(), found: Vec::new(), warnings }
    }

    /// What the owner's settings name, then its conventional folders, then its packages.
    pub fn configured(mut self, settings: &ResourceSettings) -> Vec<Found> {
        let entries = match self.kind {
            Kind::Extensions => &settings.extensions,
            Kind::Skills => &settings.skills,
            Kind::Prompts => &settings.prompts,
            Kind::Themes => &settings.themes,
        };
        let (patterns, paths): (Vec<_>, Vec<_>) =
            entries.iter().partition(|entry| is_override(entry) || is_glob(entry));
        let filter = Filter::new(&self.base, patterns.into_iter().map(|it| self.with_home(it)));
        for entry in paths {
            if let Some(path) = self.locate(entry) {
                let files = self.collect(&path);
                self.add_loose(files, "local", &path, |file| filter.passes(file));
            }
        }
        for folder in self.conventional_folders() {
            let overrides = Filter::new(
                folder.parent().unwrap_or(&folder),
                entries.iter().filter(|entry| is_override(entry)).map(|it| self.with_home(it)),
            );
            let files = match self.kind {
                Kind::Prompts => self.walker().directly_in(&folder, "md"),
                Kind::Themes => self.walker().directly_in(&folder, "json"),
                _ => self.collect(&folder),
            };
            self.add_loose(files, "auto", &folder, |file| overrides.passes(file));
        }
        for package in &settings.packages {
            if let Err(error) = self.add_package(package) {
                self.warnings.push(error.to_string());
            }
        }
        self.found
    }

    /// What the `-e` sources hold, then what `flag` names in `paths`.
    pub fn requested(mut self, flag: &'static str, paths: &[String]) -> Result<Vec<Found>, ResourceError> {
        for source in &self.loader.flags.extensions {
            self.add_package(&PackageSetting::Source(source.clone()))?;
        }
        for path in paths.iter().map(|path| self.loader.absolute(path)) {
            self.files.kind(&path)?.ok_or_else(|| ResourceError::Missing { flag, path: path.clone() })?;
            let files = self.collect(&path);
            self.add_loose(files, "cli", &path, |_| true);
        }
        Ok(self.found)
    }

    /// What the package at `root` holds.
    pub fn package_in(mut self, store: Beneath, root: &Path, spec: &str) -> Result<Vec<Found>, ResourceError> {
        let files = self.files.clone().confining(store);
        self.add_offers(&PackageSetting::Source(spec.to_owned()), root, &files)?;
        Ok(self.found)
    }

    /// A filter's `~` is the user's home.
    fn with_home(&self, entry: &str) -> String {
        let (mark, rest) = entry.split_at(usize::from(is_override(entry)));
        let home = self.loader.paths.home.to_string_lossy();
        let home = if matches!(mark, "+" | "-") { home.into_owned() } else { globset::escape(&home) };
        rest.strip_prefix("~/").map_or_else(|| entry.to_owned(), |rest| format!("{mark}{home}/{rest}"))
    }

    fn conventional_folders(&self) -> Vec<PathBuf> {
        let shared = match (self.kind, self.whose) {
            (Kind::Skills, Whose::Project(project)) => project.agents_skills(),
            (Kind::Skills, Whose::User) => vec![self.loader.paths.home.join(".agents/skills")],
            _ => Vec::new(),
        };
        std::iter::once(self.base.join(self.kind.name())).chain(shared).collect()
    }

    fn add_package(&mut self, setting: &PackageSetting) -> Result<(), ResourceError> {
        let spec = setting.source();
        let by_flag = matches!(self.whose, Whose::Flags);
        let (root, files) = match Source::parse(spec)? {
            Source::Local(path) if by_flag && !path.starts_with("builtin:") => {
                let path = self.loader.absolute(&path);
                self.files.kind(&path)?.ok_or_else(|| ResourceError::Missing { flag: "-e", path: path.clone() })?;
                (path, self.files.clone())
            }
            Source::Local(path) => match self.locate(&path) {
                Some(path) => (path, self.files.clone()),
                None => return Ok(()),
            },
            Source::Remote(remote) => {
                if self.loader.denial(self.whose, spec, &remote).is_some() {
                    return Ok(());
                }
                let package = self.loader.package(spec, remote, self.whose);
                if !package.is_installed() {
                    self.warnings.push(format!(
                        "the package {spec} is not installed, so it is skipped. Run `pi update --extensions`"
                    ));
                    return Ok(());
                }
                (package.dir(), package.files(&self.files)?)
            }
        };
        self.add_offers(setting, &root, &files)
    }

    fn add_offers(&mut self, setting: &PackageSetting, root: &Path, files: &HostFiles) -> Result<(), ResourceError> {
        let (spec, by_flag) = (setting.source(), matches!(self.whose, Whose::Flags));
        let mut walker = Walker { files, warnings: self.warnings };
        let is_folder = walker.kind(root) == Some(FileKind::Folder);
        let offered = is_folder.then(|| walker.package(root, self.kind)).flatten();
        let is_package = offered.is_some();
        // Anything that is no package is one extension, or a folder of them.
        let offered = offered.or_else(|| (self.kind == Kind::Extensions).then(|| walker.collect(root, self.kind)));
        let offered = offered.unwrap_or_default();
        if by_flag && !is_package && self.kind == Kind::Extensions && offered.is_empty() {
            return Err(ResourceError::Empty(spec.to_owned()));
        }
        let origin = if by_flag && !is_package { SourceOrigin::TopLevel } else { SourceOrigin::Package };
        let source = if origin == SourceOrigin::Package { spec } else { "cli" };
        let source = SourceInfo { source: source.to_owned(), origin, ..SourceInfo::default() };
        self.add(offered, files, source, is_folder.then_some(root), selection(setting, self.kind, root));
        Ok(())
    }

    /// Where an entry of the owner's settings is. A project's entries lead only into its snapshot.
    fn locate(&mut self, entry: &str) -> Option<PathBuf> {
        if let Some(name) = entry.strip_prefix("builtin:") {
            let is_lacking = !super::loader::BUILT_IN_EXTENSIONS.contains(&name);
            self.warnings.extend(is_lacking.then(|| format!("Picket lacks the built-in extension {entry}")));
            return None;
        }
        let written = self.loader.paths.expand(entry.trim());
        let path = match self.whose {
            Whose::Project(project) => project.locate(&project.project().join(".pi").join(written)),
            _ => Some(normalize(&self.base.join(written))),
        };
        let Some(path) = path else {
            self.warnings
                .push(format!("the project's settings name {entry}, which is outside the workspace. It is skipped"));
            return None;
        };
        if self.walker().kind(&path).is_none() {
            self.warnings.push(format!("the settings name {}, which is not there", self.shown(&path).display()));
            return None;
        }
        Some(path)
    }

    fn add_loose(&mut self, paths: Vec<PathBuf>, source: &str, from: &Path, passes: impl Fn(&Path) -> bool) {
        let source = SourceInfo { source: source.to_owned(), ..SourceInfo::default() };
        let folder = (self.walker().kind(from) == Some(FileKind::Folder)).then_some(from);
        self.add(paths, &self.files.clone(), source, folder, passes);
    }

    fn add(
        &mut self,
        paths: Vec<PathBuf>,
        files: &HostFiles,
        source: SourceInfo,
        folder: Option<&Path>,
        passes: impl Fn(&Path) -> bool,
    ) {
        let base_dir = if source.origin == SourceOrigin::Package { folder } else { Some(self.base.as_path()) };
        let source = SourceInfo { scope: self.whose.scope(), base_dir: base_dir.map(|dir| self.shown(dir)), ..source };
        let collection = folder.and_then(|folder| files.resolve(folder).ok());
        for path in paths {
            let Ok(real) = files.resolve(&path) else { continue };
            if self.seen.insert(real.clone()) && passes(&path) {
                let store = files.store_of(&real).map(|store| store.root());
                self.found.push(Found {
                    source: SourceInfo { path: self.shown(&path), ..source.clone() },
                    collection: collection.clone().filter(|collection| real.starts_with(collection)),
                    store: store.map(Path::to_owned),
                    files: files.clone(),
                    real,
                });
            }
        }
    }

    /// The path by which the user knows a file.
    fn shown(&self, path: &Path) -> PathBuf {
        match self.whose {
            Whose::Project(project) => project.original(path).unwrap_or_else(|| path.to_owned()),
            _ => path.to_owned(),
        }
    }

    fn collect(&mut self, path: &Path) -> Vec<PathBuf> {
        let kind = self.kind;
        self.walker().collect(path, kind)
    }

    fn walker(&mut self) -> Walker<'_> {
        Walker { files: &self.files, warnings: self.warnings }
    }
}

/// Which of a package's files its entry in the settings lets load.
fn selection(setting: &PackageSetting, kind: Kind, root: &Path) -> impl Fn(&Path) -> bool + use<> {
    let (patterns, autoload) = match setting {
        PackageSetting::Source(_) => (&None, true),
        PackageSetting::Filtered(PackageFilter { autoload, extensions, skills, prompts, themes, .. }) => {
            let patterns = match kind {
                Kind::Extensions => extensions,
                Kind::Skills => skills,
                Kind::Prompts => prompts,
                Kind::Themes => themes,
            };
            (patterns, autoload.unwrap_or(true))
        }
    };
    let only_named = !autoload || patterns.as_ref().is_some_and(Vec::is_empty);
    let filter = Filter::new(root, patterns.iter().flatten());
    move |file| if only_named { filter.verdict(file) == Some(true) } else { filter.passes(file) }
}

//! The extensions of each zone, and what the zone must mount to run them.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use picket_policy::Table;
use picket_trust::files::Beneath;
use picket_trust::imports::{CODE_LIMIT, code_of};
use picket_trust::project::Resources as Project;
use picket_trust::tree::{Snapshot, Snapshots, Tree, TreeError};
use sha2::{Digest, Sha256};

use super::discovery::{Discovery, Found, Whose};
use super::mounts::{Mounts, ReadOnly};
use super::walk::Kind;
use super::{Loader, ResourceError, Scope, SourceInfo, SourceOrigin};
use crate::host_files::HostFiles;
use crate::packages::Source;

/// Names that say nothing of an extension.
const PLAIN: [&str; 3] = ["index", "src", "dist"];

#[derive(Clone, Debug, Default)]
pub struct Code {
    /// In the order in which they load. A zone with none is not started.
    pub files: Vec<ExtensionFile>,
    /// The copies that the code runs from. Keep them while the zone runs.
    pub snapshots: Vec<Snapshot>,
    /// The extensions that lie where zones can write, or once could.
    pub exposed: Vec<Exposed>,
    pub warnings: Vec<String>,
    /// What was named and could not be found or read. Any of it may have been a gate.
    pub gaps: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Exposed {
    /// The extension's file, without links.
    pub entry: PathBuf,
    pub root: PathBuf,
    /// Whether `-e` names it.
    pub is_named: bool,
    pub snapshot: Snapshot,
}

impl Exposed {
    /// The [`fingerprint`] of the copy that would run.
    pub fn fingerprint(&self) -> Result<String, TreeError> {
        let (copy, entry) = (self.snapshot.folder(), self.entry.strip_prefix(&self.root).unwrap_or(&self.entry));
        fingerprint(&HostFiles::default().confining(copy.clone()), copy, &copy.root().join(entry))
    }
}

/// A digest of the extension at `entry` and of all that it needs of `root`.
pub fn fingerprint(files: &HostFiles, root: &Beneath, entry: &Path) -> Result<String, TreeError> {
    Ok(tree_of(&files.clone().reading_private(), root, &[entry])?.digest())
}

fn tree_of(files: &HostFiles, root: &Beneath, entries: &[&Path]) -> Result<Tree, TreeError> {
    let paths = entries.iter().flat_map(|entry| code_of(files, root.root(), entry));
    let paths: Vec<_> = paths.filter_map(|path| Some(path.strip_prefix(root.root()).ok()?.to_owned())).collect();
    Tree::scan(root, &paths, &|path| files.require_visible(&root.root().join(path)).is_err())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtensionFile {
    /// Where the zone finds it.
    pub path: PathBuf,
    pub source: SourceInfo,
    /// The file's SHA-256, for the audit log.
    pub digest: String,
    /// Its place in its tier's order of loading.
    pub position: usize,
    /// What policy may call it.
    pub names: Vec<String>,
    pub mounts: Vec<ReadOnly>,
    /// Its package, its own folder or the file itself, where the zone finds it.
    pub unit: PathBuf,
}

impl ExtensionFile {
    /// What the user knows it by: its package, else its file, or the folder of an index file.
    pub fn label(&self) -> String {
        let SourceInfo { source, origin, path, base_dir, .. } = &self.source;
        let is_package = *origin == SourceOrigin::Package;
        match (Source::parse(source), base_dir.as_ref().and_then(|folder| folder.file_name())) {
            (Ok(Source::Remote(remote)), _) if is_package => remote.identity(),
            (_, Some(folder)) if is_package && folder != "extensions" => folder.to_string_lossy().into_owned(),
            _ => {
                let is_telling =
                    |part: &&Path| !part.file_stem().is_some_and(|stem| PLAIN.iter().any(|it| stem == *it));
                path.ancestors().find(is_telling).and_then(Path::file_stem).unwrap_or_default().to_string_lossy().into()
            }
        }
    }
}

impl Loader<'_> {
    /// The `-e` extensions, then the user's own, as far as policy allows them.
    pub fn user_code(&self) -> Result<Code, ResourceError> {
        let mut code = Code::default();
        self.settings_of(Whose::Flags, &mut code.warnings);
        let mut found = Discovery::new(self, Whose::Flags, Kind::Extensions, &mut code.gaps).requested("-e", &[])?;
        if !self.flags.no_extensions {
            found.extend(self.extensions_of(Whose::User, &mut code));
        }
        self.keep_allowed(&mut found, Whose::User, Kind::Extensions, &mut code.warnings);
        self.complete(code, found)
    }

    /// The profile's extensions. No flag turns them off.
    pub fn team_code(&self) -> Result<Code, ResourceError> {
        let mut code = Code::default();
        let Some(profile) = self.team else { return Ok(code) };
        let found = self.extensions_of(Whose::Team(profile), &mut code);
        self.complete(code, found)
    }

    pub fn project_code(&self, project: &Project) -> Result<Code, ResourceError> {
        if self.flags.no_extensions {
            return Ok(Code::default());
        }
        let mut code = Code { snapshots: vec![project.snapshot().clone()], ..Code::default() };
        let mut found = self.extensions_of(Whose::Project(project), &mut code);
        self.keep_allowed(&mut found, Whose::Project(project), Kind::Extensions, &mut code.warnings);
        let mut code = self.complete(code, found)?;
        for file in &mut code.files {
            let within =
                |name: &String| Some(Path::new(name).strip_prefix(project.project()).ok()?.to_str()?.to_owned());
            file.names.extend(file.names.iter().filter_map(within).collect::<Vec<_>>());
        }
        Ok(code)
    }

    /// The extensions of a stranger's package at `folder`. Nothing outside `store` is read or mounted for it.
    pub fn package_code(&self, store: Beneath, folder: &Path, spec: &str) -> Result<Code, ResourceError> {
        let mut code = Code::default();
        let found =
            Discovery::new(self, Whose::User, Kind::Extensions, &mut code.gaps).package_in(store, folder, spec)?;
        self.complete(code, found)
    }

    /// Whether `extensions.allow` binds the owner.
    pub(super) fn is_bound(&self, whose: Whose) -> bool {
        match whose {
            Whose::Flags | Whose::User => true,
            // Otherwise a member could put into any folder's `.pi` what the team has ruled out.
            Whose::Project(project) => self.policy.locks.contains_key(&Table::Extensions) && project.signer().is_none(),
            Whose::Team(_) => false,
        }
    }

    /// Leaves out the extensions that `extensions.allow` denies, and the skills and prompts of a denied package.
    pub(super) fn keep_allowed(&self, found: &mut Vec<Found>, whose: Whose, kind: Kind, warnings: &mut Vec<String>) {
        found.retain(|found| {
            if !self.is_bound(whose) || (kind != Kind::Extensions && found.source.origin != SourceOrigin::Package) {
                return true;
            }
            let verdicts: Vec<_> = policy_names(found).iter().map(|name| self.policy.extension(name)).collect();
            let allowed = verdicts.iter().any(|verdict| verdict.is_allowed());
            warnings.extend(verdicts.first().filter(|_| !allowed).map(ToString::to_string));
            allowed
        });
    }

    fn extensions_of(&self, whose: Whose, code: &mut Code) -> Vec<Found> {
        let settings = self.settings_of(whose, &mut code.warnings);
        Discovery::new(self, whose, Kind::Extensions, &mut code.gaps).configured(&settings)
    }

    fn complete(&self, mut code: Code, mut found: Vec<Found>) -> Result<Code, ResourceError> {
        let mut seen = HashSet::new();
        found.retain(|found| seen.insert(found.real.clone()));
        let (mut mounts, snapshots) = (Mounts::new(self), self.snapshots(&found)?);
        for (position, found) in found.into_iter().enumerate() {
            let copy = self.files.exposed_root(&found.real).and_then(|root| snapshots.get_key_value(root));
            let path = match copy {
                Some((root, snapshot)) => {
                    mounts.add_whole(snapshot.root());
                    let (entry, is_named) = (found.real.clone(), found.source.scope == Scope::Temporary);
                    code.exposed.push(Exposed {
                        entry,
                        root: root.to_path_buf(),
                        is_named,
                        snapshot: snapshot.clone(),
                    });
                    snapshot.root().join(found.real.strip_prefix(root).unwrap_or(&found.real))
                }
                None => {
                    mounts.add_extension(&found, self.team);
                    found.real.clone()
                }
            };
            let missing = || ResourceError::Missing { flag: "an extension's path", path: found.source.path.clone() };
            let digest = hex::encode(Sha256::digest(found.files.read(&path, CODE_LIMIT)?.ok_or_else(missing)?));
            let within = found.collection.as_ref().and_then(|folder| found.real.strip_prefix(folder).ok());
            let is_loose = found.source.origin != SourceOrigin::Package;
            let depth = within.map_or(0, |it| it.iter().count().saturating_sub(is_loose.into()));
            let (unit, names) = (path.ancestors().nth(depth).unwrap_or(&path).to_owned(), policy_names(&found));
            code.files.push(ExtensionFile {
                path,
                source: found.source,
                digest,
                position,
                names,
                mounts: mounts.take(),
                unit,
            });
        }
        code.snapshots.extend(snapshots.into_values());
        Ok(code)
    }

    /// Code that gates the tools cannot run from a folder that they can write, nor have its links followed there.
    fn snapshots(&self, found: &[Found]) -> Result<BTreeMap<&Path, Snapshot>, ResourceError> {
        let mut entries = BTreeMap::<_, Vec<&Path>>::new();
        for found in found {
            self.files.exposed_root(&found.real).inspect(|root| entries.entry(*root).or_default().push(&found.real));
        }
        let files = self.files.clone().reading_private();
        let take = |(root, entries): (_, Vec<_>)| {
            let folder = files.open_exposed(root)?;
            Ok((root, Snapshots::new(self.paths).take(&folder, &tree_of(&files, &folder, &entries)?)?))
        };
        entries.into_iter().map(take).collect()
    }
}

/// What `extensions.allow` may call an extension: a fetched package by its source, any other by its file or package.
fn policy_names(found: &Found) -> Vec<String> {
    let SourceInfo { source, origin, path, base_dir, .. } = &found.source;
    let is_package = *origin == SourceOrigin::Package;
    if is_package && let Ok(Source::Remote(remote)) = Source::parse(source) {
        return vec![source.clone(), remote.identity()];
    }
    let paths = base_dir.iter().filter(|_| is_package).chain([path, &found.real]);
    paths.map(|path| path.to_string_lossy().into_owned()).collect()
}

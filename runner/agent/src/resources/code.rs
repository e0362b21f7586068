//! The extensions of each zone, and what the zone must mount to run them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use picket_trust::hidden::HiddenPaths;
use picket_trust::project::Resources as Project;
use picket_trust::tree::{Snapshot, Snapshots, Tree};
use sha2::{Digest, Sha256};

use super::discovery::{Discovery, Found, Whose};
use super::imports::code_of;
use super::mounts::{Mounts, ReadOnly};
use super::walk::Kind;
use super::{Loader, ResourceError, SourceInfo, SourceOrigin};
use crate::packages::Source;

/// The largest file that an extension starts from.
pub(super) const CODE_LIMIT: u64 = 64 << 20;

#[derive(Clone, Debug, Default)]
pub struct Code {
    /// In the order in which they load. A zone with none is not started.
    pub files: Vec<ExtensionFile>,
    pub mounts: Vec<ReadOnly>,
    /// The copy that code from the workspace runs from. Keep it while the zone runs. When a reload brings another
    /// digest, the user is asked first.
    pub snapshot: Option<Snapshot>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtensionFile {
    /// Where the zone finds it.
    pub path: PathBuf,
    pub source: SourceInfo,
    /// The file's SHA-256, for the audit log.
    pub digest: String,
}

impl Loader<'_> {
    /// The `-e` extensions, then the user's own, as far as policy allows them.
    pub fn user_code(&self) -> Result<Code, ResourceError> {
        let mut warnings = Vec::new();
        let mut found = Discovery::new(self, Whose::Flags, Kind::Extensions, &mut warnings).requested("-e", &[])?;
        if !self.flags.no_extensions {
            found.extend(self.configured(Whose::User, Kind::Extensions, &mut warnings));
        }
        found.retain(|found| {
            let verdicts: Vec<_> = policy_names(found).iter().map(|name| self.policy.extension(name)).collect();
            let allowed = verdicts.iter().any(|verdict| verdict.is_allowed());
            warnings.extend(verdicts.first().filter(|_| !allowed).map(ToString::to_string));
            allowed
        });
        self.code(found, warnings)
    }

    /// The profile's extensions. No flag turns them off.
    pub fn team_code(&self) -> Result<Code, ResourceError> {
        let mut warnings = Vec::new();
        let Some(profile) = self.team else { return Ok(Code::default()) };
        let found = self.configured(Whose::Team(profile), Kind::Extensions, &mut warnings);
        self.code(found, warnings)
    }

    pub fn project_code(&self, project: &Project) -> Result<Code, ResourceError> {
        let mut warnings = Vec::new();
        if self.flags.no_extensions {
            return Ok(Code::default());
        }
        let found = self.configured(Whose::Project(project), Kind::Extensions, &mut warnings);
        Ok(Code { snapshot: Some(project.snapshot().clone()), ..self.code(found, warnings)? })
    }

    fn code(&self, mut found: Vec<Found>, warnings: Vec<String>) -> Result<Code, ResourceError> {
        let mut seen = HashSet::new();
        found.retain(|found| seen.insert(found.real.clone()));
        let mut mounts = Mounts::new(self.paths, self.workspace.root());
        let snapshot = self.snapshot(&found)?;
        let mut files = Vec::new();
        for found in found {
            let (path, reader) = match snapshot.as_ref().zip(self.in_workspace(&found.real)) {
                Some((snapshot, relative)) => {
                    mounts.add_whole(snapshot.root());
                    (snapshot.root().join(relative), self.files)
                }
                None => {
                    mounts.add_extension(&found, self.team);
                    (found.real.clone(), &found.files)
                }
            };
            let missing = || ResourceError::Missing { flag: "an extension's path", path: found.source.path.clone() };
            let digest = hex::encode(Sha256::digest(reader.read(&path, CODE_LIMIT)?.ok_or_else(missing)?));
            files.push(ExtensionFile { path, source: found.source, digest });
        }
        Ok(Code { files, mounts: mounts.finish(), snapshot, warnings })
    }

    /// The tools can write the workspace, so code that gates them cannot run from there.
    fn snapshot(&self, found: &[Found]) -> Result<Option<Snapshot>, ResourceError> {
        let inside = found.iter().filter(|found| self.in_workspace(&found.real).is_some());
        let paths = inside.flat_map(|found| code_of(self.files, self.workspace.root(), &found.real));
        let roots: Vec<_> = paths.filter_map(|path| self.in_workspace(&path).map(Path::to_owned)).collect();
        if roots.is_empty() {
            return Ok(None);
        }
        let hidden = HiddenPaths::new(self.workspace.root(), self.policy, self.paths);
        let tree = Tree::scan(self.workspace, &roots, &|path| hidden.covers(path))?;
        Ok(Some(Snapshots::new(self.paths).take(self.workspace, &tree)?))
    }

    fn in_workspace<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.strip_prefix(self.workspace.root()).ok()
    }
}

/// What `extensions.allow` may call an extension: a fetched package by its source, any other by its file or package.
fn policy_names(found: &Found) -> Vec<String> {
    let SourceInfo { source, origin, path, base_dir, .. } = &found.source;
    let is_package = *origin == SourceOrigin::Package;
    if is_package && matches!(Source::parse(source), Ok(Source::Remote(_))) {
        return vec![source.clone()];
    }
    let paths = base_dir.iter().filter(|_| is_package).chain([path, &found.real]);
    paths.map(|path| path.to_string_lossy().into_owned()).collect()
}

//! Reads the layers' files into a [`Policy`].

use std::path::{Path, PathBuf};
use std::{env, fs};

use picket_policy::{Layer, Place, Policy, PolicyFile};
use picket_trust::approval::user_policy_path;
use picket_trust::files;
use picket_trust::paths::Paths;
use picket_trust::profile::{Profile, Profiles};

use crate::error::{Result, RunError};

const SYSTEM_FILE: &str = "/etc/pi/policy.toml";
/// Names one more file for the system layer. It never replaces [`SYSTEM_FILE`], and is bound by that file's locks.
const EXTRA_SYSTEM_FILE: &str = "PI_SYSTEM_POLICY";

/// The layers above the project's.
pub struct Layers {
    /// The team profile in force.
    pub profile: Option<Profile>,
    /// Highest first.
    pub files: Vec<PolicyFile>,
}

impl Layers {
    pub fn read(paths: &Paths) -> Result<Self> {
        let (system, extra) = system_files()?;
        let profile = Profiles::new(paths, demanding(&system, &extra)).active()?;
        let team = profile.as_ref().map(|profile| profile.policy.clone());
        Ok(Self { profile, ..Self::around(paths, team, (system, extra))? })
    }

    /// With the policy of a profile that has yet to be signed, in place of that of the one in use.
    pub(crate) fn with_draft(paths: &Paths, team: PolicyFile) -> Result<Self> {
        Self::around(paths, Some(team), system_files()?)
    }

    fn around(paths: &Paths, team: Option<PolicyFile>, (system, extra): SystemFiles) -> Result<Self> {
        let user = read(Layer::User, &user_policy_path(paths))?;
        // Anybody can set a variable, so it cannot lift a file above a profile that the administrator requires.
        let is_required = system.as_ref().is_some_and(|system| system.required_profile().is_some());
        let files = if is_required { [system, team, extra, user] } else { [system, extra, team, user] };
        Ok(Self { profile: None, files: files.into_iter().flatten().collect() })
    }

    /// The policy for the workspace whose canonical root is `workspace`, before its trust decision.
    pub fn merge(&self, paths: &Paths, workspace: &Path) -> Policy {
        let canonical = |named: &Path| fs::canonicalize(named).ok();
        Policy::merge(&self.files, Place { home: &paths.home, workspace, canonical: &canonical })
    }
}

/// The system file that requires a team profile, if one does.
pub fn system_layer() -> Result<Option<PolicyFile>> {
    let (system, extra) = system_files()?;
    Ok(demanding(&system, &extra).cloned())
}

fn demanding<'a>(system: &'a Option<PolicyFile>, extra: &'a Option<PolicyFile>) -> Option<&'a PolicyFile> {
    system.iter().chain(extra).find(|file| file.required_profile().is_some())
}

type SystemFiles = (Option<PolicyFile>, Option<PolicyFile>);

fn system_files() -> Result<SystemFiles> {
    let named = env::var_os(EXTRA_SYSTEM_FILE).filter(|path| !path.is_empty()).map(PathBuf::from);
    let extra = named.map(|path| read(Layer::System, &path)?.ok_or(RunError::NoSystemPolicy(path)));
    Ok((read(Layer::System, Path::new(SYSTEM_FILE))?, extra.transpose()?))
}

/// `None` when there is no such file.
pub fn read(layer: Layer, path: &Path) -> Result<Option<PolicyFile>> {
    Ok(files::read_text(path)?.map(|text| PolicyFile::parse(layer, path, &text)).transpose()?)
}

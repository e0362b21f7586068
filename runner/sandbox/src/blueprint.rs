//! One container, as plain data that any driver can start.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use picket_image::layout;

use crate::driver::{Terms, Volume, Whereabouts};
use crate::{Access, SandboxError, ZoneSpec, docker, runs};

pub(crate) const HOSTNAME: &str = "sandbox";
const SCRATCH_FOLDERS: [&str; 2] = ["/tmp", "/var/tmp"];

pub(crate) struct Blueprint<'a> {
    pub name: String,
    pub terms: &'a Terms,
    pub user: (u32, u32),
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    pub labels: BTreeMap<&'static str, String>,
    /// Parents come before what is mounted inside them.
    pub binds: Vec<Bind>,
    /// Folders in memory.
    pub scratch: Vec<String>,
    /// `None` where the engine mounts the host's own files.
    pub abroad: Option<Abroad<'a>>,
}

/// For a container whose files are in a volume, and whose command is its own init.
#[derive(Clone, Copy)]
pub(crate) struct Abroad<'a> {
    pub volume: &'a Volume,
    /// `None` for the courier itself.
    pub courier: Option<&'a Whereabouts>,
}

#[derive(Clone)]
pub(crate) struct Bind {
    pub target: PathBuf,
    /// A path of the host's. Abroad, a path from the volume's root.
    pub source: PathBuf,
    pub access: Access,
}

impl<'a> Blueprint<'a> {
    /// A container of `record`'s run that has no variables and no mounts yet.
    pub fn bare(record: &runs::Record, role: &str, terms: &'a Terms, command: Vec<String>) -> Self {
        Self {
            name: record.container_name(role),
            labels: record.labels(role),
            user: terms.user,
            env: Vec::new(),
            binds: Vec::new(),
            scratch: SCRATCH_FOLDERS.map(str::to_owned).into(),
            abroad: None,
            terms,
            command,
        }
    }

    pub fn of_zone(
        record: &runs::Record,
        spec: &ZoneSpec,
        terms: &'a Terms,
        binds: Vec<Bind>,
    ) -> Result<Self, SandboxError> {
        let start = ["/bin/sh".to_owned(), format!("{}/start.sh", layout::GUEST)].map(Ok);
        let command = start.into_iter().chain(binds.iter().map(|bind| text(&bind.target)));
        let mut blueprint = Self::bare(record, &spec.zone.to_string(), terms, command.collect::<Result<_, _>>()?);
        let (cwd, sessions) = (text(&spec.cwd)?, spec.sessions.as_deref().map(text).transpose()?);
        let own = [
            ("HOME", Some(layout::HOME.to_owned())),
            ("DENO_DIR", Some(format!("{}/deno", layout::CACHE))),
            ("DENO_NO_UPDATE_CHECK", Some("1".to_owned())),
            ("PICKET_CWD", Some(cwd.clone())),
            ("PICKET_ZONE", Some(spec.zone.to_string())),
            ("PICKET_SESSIONS", sessions.clone()),
            ("TZ", time_zone()),
        ];
        blueprint.env = spec.env.clone();
        blueprint.env.extend(own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
        blueprint.labels.insert(runs::FOLDER_LABEL, cwd);
        blueprint.scratch.extend(sessions);
        blueprint.scratch.retain(|folder| binds.iter().all(|bind| bind.target != Path::new(folder)));
        Ok(Self { binds, ..blueprint })
    }
}

fn time_zone() -> Option<String> {
    let from_link = || Some(std::fs::read_link("/etc/localtime").ok()?.to_str()?.split_once("zoneinfo/")?.1.to_owned());
    docker::variable("TZ").filter(|name| !name.starts_with([':', '/'])).or_else(from_link)
}

pub(crate) fn text(path: &Path) -> Result<String, SandboxError> {
    path.to_str().map(str::to_owned).ok_or_else(|| SandboxError::NotUnicode { path: path.to_owned() })
}

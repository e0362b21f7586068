//! Where sessions are kept, and which one a command line means.

use std::path::{Path, PathBuf};

use picket_trust::paths::Paths;

use super::entry::Header;
use super::{Session, SessionError};
use crate::host_files::{HostFiles, normalize};

#[derive(Clone, Debug)]
pub struct SessionStore {
    pub(super) paths: Paths,
    /// One folder for the sessions of every project, in place of one folder for each.
    pub(super) shared_dir: Option<PathBuf>,
    pub(super) files: HostFiles,
}

/// What the session flags ask for.
#[derive(Clone, Debug, Default)]
pub enum SessionChoice {
    #[default]
    New,
    /// `--no-session`
    Unsaved { id: Option<String> },
    /// `--continue`
    Latest,
    /// `--session`: a path, an id, or the start of an id.
    Stored(String),
    /// `--session-id`: this folder's session of that id, or a new one.
    WithId(String),
    /// `--fork`, with the `--session-id` of the copy.
    Fork { source: String, id: Option<String> },
}

impl SessionStore {
    /// `shared_dir` is the absolute form of `--session-dir`, `PI_CODING_AGENT_SESSION_DIR` or the `sessionDir` setting.
    pub fn new(paths: &Paths, shared_dir: Option<PathBuf>, files: HostFiles) -> Self {
        Self { paths: paths.clone(), shared_dir, files }
    }

    /// The folder that holds the sessions of `cwd`.
    pub fn dir(&self, cwd: &Path) -> PathBuf {
        self.shared_dir.clone().unwrap_or_else(|| {
            let cwd = cwd.to_string_lossy();
            self.root().join(format!("--{}--", cwd.strip_prefix('/').unwrap_or(&cwd).replace(['/', '\\', ':'], "-")))
        })
    }

    pub(super) fn root(&self) -> PathBuf {
        self.paths.agent.join("sessions")
    }

    /// The session to work in. A stored one may belong to another folder than `cwd`: see [`Session::cwd`].
    pub fn choose(&self, choice: SessionChoice, cwd: &Path) -> Result<Session, SessionError> {
        let with_id = |id: &str| self.headers(Some(cwd)).find(|(_, header)| header.id == id).map(|(path, _)| path);
        match choice {
            SessionChoice::New => Ok(self.start(cwd, None, None, true)),
            SessionChoice::Unsaved { id } => Ok(self.start(cwd, id.map(checked).transpose()?, None, false)),
            SessionChoice::Latest => match self.headers(Some(cwd)).next() {
                Some((path, _)) => self.open(&path, cwd),
                None => Ok(self.start(cwd, None, None, true)),
            },
            SessionChoice::Stored(name) => self.open(&self.find(&name, cwd)?, cwd),
            SessionChoice::WithId(id) => match with_id(&id) {
                Some(path) => self.open(&path, cwd),
                None => Ok(self.start(cwd, Some(checked(id)?), None, true)),
            },
            SessionChoice::Fork { id: Some(id), .. } if with_id(&id).is_some() => Err(SessionError::IdTaken(id)),
            SessionChoice::Fork { source, id } => {
                self.fork_file(&self.find(&source, cwd)?, cwd, id.map(checked).transpose()?)
            }
        }
    }

    /// An empty session that never gets a file.
    pub fn unsaved(&self, cwd: &Path) -> Session {
        self.start(cwd, None, None, false)
    }

    /// The file that a path, an id or the start of an id names. The sessions of `cwd` come first, the newest first.
    pub fn find(&self, name: &str, cwd: &Path) -> Result<PathBuf, SessionError> {
        if name.contains('/') || name.ends_with(".jsonl") {
            return Ok(normalize(&cwd.join(self.paths.expand(name))));
        }
        let among = |cwd| {
            let matches = self.headers(cwd).filter(|(_, header)| !name.is_empty() && header.id.starts_with(name));
            matches.min_by_key(|(_, header)| header.id != name).map(|(path, _)| path)
        };
        among(Some(cwd)).or_else(|| among(None)).ok_or_else(|| SessionError::NoMatch(name.to_owned()))
    }

    /// Whether `path` is a stored session of a folder in `workspace`: the only kind that a zone may name.
    pub fn holds(&self, path: &Path, workspace: &Path) -> bool {
        let Ok(real) = self.files.resolve(path) else { return false };
        let Some(header) = self.header(&real) else { return false };
        let cwd = normalize(Path::new(&header.cwd));
        let real_cwd = self.files.resolve(&cwd);
        real_cwd.is_ok_and(|cwd| cwd.starts_with(workspace))
            && self.files.resolve(&self.dir(&cwd)).is_ok_and(|dir| real.parent() == Some(&dir))
    }

    pub(super) fn start(&self, cwd: &Path, id: Option<String>, parent: Option<String>, saved: bool) -> Session {
        let id = id.unwrap_or_else(|| uuid::Uuid::now_v7().to_string());
        let header = Header::new(id, cwd.to_string_lossy().into_owned(), parent);
        let name = format!("{}_{}.jsonl", header.timestamp.replace([':', '.'], "-"), header.id);
        Session::new(self.clone(), header, cwd.to_owned(), saved.then(|| self.dir(cwd).join(name)))
    }
}

pub(super) fn is_id(id: &str) -> bool {
    let plain = |letter: char| letter.is_ascii_alphanumeric();
    id.starts_with(plain) && id.ends_with(plain) && id.chars().all(|letter| plain(letter) || "-_.".contains(letter))
}

fn checked(id: String) -> Result<String, SessionError> {
    if is_id(&id) { Ok(id) } else { Err(SessionError::BadId(id)) }
}

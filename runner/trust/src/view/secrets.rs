//! The built-in hides: `.env` files and private keys that git does not track.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Stamp, Trees};
use crate::files::FileError;
use crate::git::{self, Index, Kind, ObjectId, Repository};

pub(super) const RULE: &str = "untracked .env files and private keys are hidden";

const NAMES: [&str; 3] = [".env", ".git-credentials", ".netrc"];
const KEY_STORES: [&str; 5] = [".p12", ".pfx", ".jks", ".keystore", ".ppk"];
/// These also name certificates, public keys and slides, so the content decides.
const MAYBE_KEYS: [&str; 8] = [".pem", ".key", ".p8", "_rsa", "_dsa", "_ecdsa", "_ed25519", "_key"];
const TEMPLATES: [&str; 3] = [".example", ".sample", ".template"];

fn ends_with(name: &[u8], endings: &[&str]) -> bool {
    let has = |end: &&str| {
        name.len().checked_sub(end.len()).is_some_and(|at| name[at..].eq_ignore_ascii_case(end.as_bytes()))
    };
    endings.iter().any(has)
}

fn is_secret_by_name(name: &[u8]) -> bool {
    NAMES.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
        || (name.starts_with(b".env.") && !ends_with(name, &TEMPLATES))
        || ends_with(name, &KEY_STORES)
}

/// Called for every entry of the workspace.
pub(super) fn is_candidate(name: &OsStr) -> bool {
    let name = name.as_bytes();
    is_secret_by_name(name) || ends_with(name, &MAYBE_KEYS) || (name.starts_with(b"id_") && !name.contains(&b'.'))
}

pub(super) struct Secrets {
    /// Files that were once seen with the content that git's index has. A zone can write the index, but it cannot know
    /// the digest of a file that it cannot read.
    pub vouched: BTreeSet<PathBuf>,
    keys: HashMap<PathBuf, (Stamp, bool)>,
    indexes: HashMap<PathBuf, (Stamp, HashMap<PathBuf, ObjectId>)>,
}

impl Secrets {
    pub fn new(vouched: BTreeSet<PathBuf>) -> Self {
        Self { vouched, keys: HashMap::new(), indexes: HashMap::new() }
    }

    /// Whether the file at `real` is hidden for the candidate's name `named`, which is its own or that of a link to it.
    pub fn is_secret(&mut self, trees: &Trees, named: &Path, real: &Path) -> Result<bool, FileError> {
        let by_name = is_secret_by_name(named.file_name().unwrap_or_default().as_bytes());
        let Some(found) = trees.metadata(real)? else { return Ok(by_name) };
        Ok(found.is_file()
            && (by_name || self.is_key(trees, real, Stamp::of(&found)))
            && !self.is_tracked(trees, real)?)
    }

    /// What cannot be read counts as a key, but for a file that is too large to be one.
    fn is_key(&mut self, trees: &Trees, real: &Path, stamp: Stamp) -> bool {
        if let Some((_, is_key)) = self.keys.get(real).filter(|(known, _)| *known == stamp) {
            return *is_key;
        }
        let is_key = match trees.read(real) {
            Ok(bytes) => memchr::memmem::find(&bytes.unwrap_or_default(), b"PRIVATE KEY").is_some(),
            Err(error) => !matches!(error, FileError::TooLarge { .. }),
        };
        self.keys.extend(stamp.settled().map(|stamp| (real.to_owned(), (stamp, is_key))));
        is_key
    }

    fn is_tracked(&mut self, trees: &Trees, real: &Path) -> Result<bool, FileError> {
        let Some(listed) = self.listed(trees, real)? else { return Ok(false) };
        if !self.vouched.contains(real)
            && let Ok(Some(bytes)) = trees.read(real)
            && git::hash(Kind::Blob, &bytes) == Some(listed)
        {
            self.vouched.insert(real.to_owned());
        }
        Ok(self.vouched.contains(real))
    }

    /// The file's object in the index of the nearest repository. An index that cannot be read lists nothing.
    fn listed(&mut self, trees: &Trees, real: &Path) -> Result<Option<ObjectId>, FileError> {
        let Some(repository) = Repository::holding(trees, real)? else { return Ok(None) };
        let index = repository.git_dir.join("index");
        let Some(stamp) = trees.metadata(&index)?.as_ref().map(Stamp::of) else { return Ok(None) };
        if self.indexes.get(&index).is_none_or(|(known, _)| *known != stamp) {
            self.indexes
                .insert(index.clone(), (stamp, repository.index(trees).as_ref().map(candidates).unwrap_or_default()));
        }
        Ok(self.indexes.get(&index).and_then(|(_, entries)| entries.get(repository.relative(real))).copied())
    }
}

/// The entries whose names could be a secret's, or that a link of such a name commonly leads to.
fn candidates(index: &Index) -> HashMap<PathBuf, ObjectId> {
    let matters = |name: &OsStr| is_candidate(name) || memchr::memmem::find(name.as_bytes(), b"env").is_some();
    index.entries().filter(|it| it.path.file_name().is_some_and(matters)).map(|it| (it.path.into(), it.id)).collect()
}

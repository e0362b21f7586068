//! Git's refs, as files and in `packed-refs`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_hash::ObjectId;

use crate::files::FileError;
use crate::view::Trees;

const PACKED_LIMIT: u64 = 64 << 20;
const MOST_FILES: usize = 100_000;

/// By their names from the git folder. Symbolic refs are left out.
#[derive(Default, PartialEq, Eq)]
pub struct Refs(pub BTreeMap<PathBuf, ObjectId>);

fn leading_id(text: &[u8]) -> Option<ObjectId> {
    ObjectId::from_hex(&text.get(..40)?.to_ascii_lowercase()).ok()
}

pub fn packed_refs(text: &[u8]) -> impl Iterator<Item = (PathBuf, ObjectId)> {
    text.split(|byte| *byte == b'\n')
        .filter_map(|line| Some((OsStr::from_bytes(line.get(41..)?).into(), leading_id(line)?)))
}

fn read_packed(trees: &Trees, common: &Path) -> Result<Vec<u8>, FileError> {
    let path = common.join("packed-refs");
    Ok(trees.holder(&path).map(|tree| tree.read(&path, PACKED_LIMIT)).transpose()?.flatten().unwrap_or_default())
}

impl Refs {
    /// With each worktree's detached `HEAD`, and each stash as `stash/N`.
    pub fn read(trees: &Trees, common: &Path) -> Result<Self, FileError> {
        let mut refs: BTreeMap<_, _> = packed_refs(&read_packed(trees, common)?).collect();
        let mut waiting = vec![common.join("refs"), common.join("HEAD")];
        waiting.extend(trees.children(&common.join("worktrees"))?.iter().map(|folder| folder.join("HEAD")));
        for _ in 0..MOST_FILES {
            let Some(path) = waiting.pop() else {
                let log = trees.read(&common.join("logs/refs/stash"))?.unwrap_or_default();
                let stashes = log.split(|byte| *byte == b'\n').filter_map(|line| leading_id(line.get(41..)?));
                refs.extend((0..).map(|number| format!("stash/{number}").into()).zip(stashes));
                return Ok(Self(refs));
            };
            if trees.metadata(&path)?.is_some_and(|found| found.is_dir()) {
                waiting.extend(trees.children(&path)?);
            } else if let Some(id) = trees.read(&path)?.as_deref().and_then(leading_id) {
                refs.insert(path.strip_prefix(common).unwrap_or(&path).to_owned(), id);
            }
        }
        Err(FileError::reading(common)(std::io::Error::other(format!("it has over {MOST_FILES} refs"))))
    }
}

pub(super) fn head(trees: &Trees, git_dir: &Path, common: &Path) -> Option<ObjectId> {
    let text = trees.read(&git_dir.join("HEAD")).ok()??;
    let Some(name) = text.strip_prefix(b"ref: ") else { return leading_id(&text) };
    let name = Path::new(OsStr::from_bytes(name.trim_ascii()));
    match trees.read(&common.join(name)).ok()? {
        Some(text) => leading_id(&text),
        None => packed_refs(&read_packed(trees, common).ok()?).find(|(packed, _)| packed == name).map(|(_, id)| id),
    }
}

//! A repository's objects, loose or packed.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::OpenOptions;
use flate2::read::ZlibDecoder;
use gix_hash::Kind::Sha1;
use gix_hash::ObjectId;
use gix_object::{CommitRefIter, Kind, TagRefIter, TreeRefIter};

use super::pack::{self, OBJECT_LIMIT, Stored, damaged};
use crate::files::open_regular;
use crate::view::Trees;

const MOST_PACKS: usize = 1000;
/// Git itself makes no longer chain of deltas.
const LONGEST_CHAIN: usize = 4096;
/// What one object's deltas may add up to, so that a small pack cannot keep the host busy.
const WORK_LIMIT: u64 = 8 * OBJECT_LIMIT;
const CACHE_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot read the git object {id}: {cause}")]
pub struct ObjectError {
    pub id: ObjectId,
    pub cause: io::Error,
}

type Object = (Kind, Arc<[u8]>);
/// A pack's number, and an offset in it.
type Position = (usize, u64);

pub struct Objects {
    trees: Trees,
    folder: PathBuf,
    /// The `.idx` files.
    packs: Vec<PathBuf>,
    cache: HashMap<Position, Object>,
    cached_bytes: usize,
}

pub struct Commit {
    pub tree: ObjectId,
    pub parents: Vec<ObjectId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeEntry {
    pub name: OsString,
    pub mode: u32,
    pub id: ObjectId,
}

/// `None` for content that was made to collide with another's name.
pub fn hash(kind: Kind, content: &[u8]) -> Option<ObjectId> {
    gix_object::compute_hash(Sha1, kind, content).ok()
}

/// [`hash`] for a blob that need not fit in memory.
pub fn hash_blob(size: u64, mut content: impl Read) -> io::Result<ObjectId> {
    let mut hasher = gix_hash::io::Write::new(io::sink(), Sha1);
    io::copy(&mut gix_object::encode::loose_header(Kind::Blob, size).as_slice().chain(&mut content), &mut hasher)?;
    hasher.hash.try_finalize().map_err(|_| damaged())
}

impl Objects {
    pub fn open(trees: &Trees, common: &Path) -> Self {
        let folder = common.join("objects");
        let mut packs = trees.children(&folder.join("pack")).unwrap_or_default();
        packs.retain(|file| file.extension().is_some_and(|ending| ending == "idx"));
        packs.truncate(MOST_PACKS);
        Self { trees: trees.clone(), folder, packs, cache: HashMap::new(), cached_bytes: 0 }
    }

    /// Where the object is when it is not packed.
    pub fn loose_path(&self, id: ObjectId) -> PathBuf {
        let name = id.to_string();
        self.folder.join(&name[..2]).join(&name[2..])
    }

    pub fn has(&self, id: ObjectId) -> bool {
        self.position(id).is_some() || self.file(&self.loose_path(id)).is_ok()
    }

    pub fn read(&mut self, id: ObjectId) -> Result<Object, ObjectError> {
        let object = match self.position(id) {
            Some(position) => self.packed(position),
            None => self.loose(id),
        };
        let checked = object.and_then(|it| if hash(it.0, &it.1) == Some(id) { Ok(it) } else { Err(damaged()) });
        checked.map_err(|cause| ObjectError { id, cause })
    }

    /// The commit with this name, or the one that this tag leads to, and its name.
    pub fn commit(&mut self, mut id: ObjectId) -> Result<(ObjectId, Commit), ObjectError> {
        for _ in 0..10 {
            let broken = || ObjectError { id, cause: damaged() };
            match self.read(id)? {
                (Kind::Tag, data) => id = TagRefIter::from_bytes(&data, Sha1).target_id().map_err(|_| broken())?,
                (Kind::Commit, data) => {
                    let mut fields = CommitRefIter::from_bytes(&data, Sha1);
                    let tree = fields.tree_id().map_err(|_| broken())?;
                    return Ok((id, Commit { tree, parents: fields.parent_ids().collect() }));
                }
                _ => break,
            }
        }
        Err(ObjectError { id, cause: io::Error::other("it is no commit") })
    }

    pub fn tree(&mut self, id: ObjectId) -> Result<Vec<TreeEntry>, ObjectError> {
        let (kind, data) = self.read(id)?;
        let entries = TreeRefIter::from_bytes(&data, Sha1).entries().ok().filter(|_| kind == Kind::Tree);
        let entries = entries.ok_or_else(|| ObjectError { id, cause: damaged() })?.into_iter().map(|entry| TreeEntry {
            name: OsStr::from_bytes(entry.filename).into(),
            mode: (entry.mode.kind() as u16).into(),
            id: entry.oid.into(),
        });
        Ok(entries.collect())
    }

    /// What `tree` has at `path`.
    pub fn entry(&mut self, tree: ObjectId, path: &Path) -> Result<Option<TreeEntry>, ObjectError> {
        let mut found = Some(TreeEntry { name: OsString::new(), mode: super::FOLDER_MODE, id: tree });
        for name in path {
            let Some(folder) = found.filter(|found| found.mode == super::FOLDER_MODE) else { return Ok(None) };
            found = self.tree(folder.id)?.into_iter().find(|entry| entry.name == name);
        }
        Ok(found)
    }

    fn file(&self, path: &Path) -> io::Result<File> {
        let tree = self.trees.holder(path).ok_or(io::ErrorKind::NotFound)?;
        open_regular(tree.dir(), tree.relative(path).map_err(io::Error::other)?, OpenOptions::new().read(true))
    }

    fn position(&self, id: ObjectId) -> Option<Position> {
        let offset = |index| pack::find(&self.file(index).ok()?, &id).ok()?;
        self.packs.iter().enumerate().find_map(|(number, index)| Some((number, offset(index)?)))
    }

    fn loose(&self, id: ObjectId) -> io::Result<Object> {
        let mut data = Vec::new();
        ZlibDecoder::new(self.file(&self.loose_path(id))?).take(OBJECT_LIMIT + 32).read_to_end(&mut data)?;
        let (kind, _, start) = gix_object::decode::loose_header(&data).map_err(|_| damaged())?;
        Ok((kind, data[start..].into()))
    }

    fn packed(&mut self, (number, mut at): Position) -> io::Result<Object> {
        let file = self.file(&self.packs[number].with_extension("pack"))?;
        let (mut deltas, mut work) = (Vec::new(), 0);
        let mut spend = |data: &[u8]| {
            work += data.len() as u64;
            if work > WORK_LIMIT { Err(damaged()) } else { Ok(()) }
        };
        let (kind, mut data) = loop {
            if let Some(known) = self.cache.get(&(number, at)) {
                break known.clone();
            }
            let (stored, data) = pack::entry(&file, at)?;
            spend(&data)?;
            let base = match stored {
                Stored::Whole(kind) => break self.keep((number, at), (kind, data.into())),
                _ if deltas.len() == LONGEST_CHAIN => return Err(damaged()),
                Stored::DeltaAt(base) => base,
                // A stored pack holds every base that it needs.
                Stored::DeltaOf(id) => pack::find(&self.file(&self.packs[number])?, &id)?.ok_or_else(damaged)?,
            };
            deltas.push(std::mem::replace(&mut at, base));
        };
        // Each delta is read again, so that a long chain is never in memory at once.
        for at in deltas.into_iter().rev() {
            let next = pack::patched(&data, &pack::entry(&file, at)?.1)?;
            spend(&next)?;
            data = self.keep((number, at), (kind, next.into())).1;
        }
        Ok((kind, data))
    }

    fn keep(&mut self, position: Position, object: Object) -> Object {
        self.cached_bytes += object.1.len() + 64;
        if self.cached_bytes > CACHE_BYTES {
            (self.cache, self.cached_bytes) = Default::default();
        } else {
            self.cache.insert(position, object.clone());
        }
        object
    }
}

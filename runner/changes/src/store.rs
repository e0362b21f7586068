//! Content by its digest. Small pieces are appended to one pack, and large ones are files that can share their blocks.
//!
//! `index` starts with the format's name and the pack's number. Each further 32 bytes are a digest, an offset and a length.
//! The caller holds the workspace's lock.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use parking_lot::RwLock;
use picket_trust::files::{self, is_absent};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::error::{reading, writing};
use crate::{ChangesError, Result};

const FORMAT: &[u8; 8] = b"picket1\n";
const HEADER: u64 = 16;
const RECORD: usize = 32;
/// From this size on, a piece is a file of its own.
pub(crate) const LARGE: u64 = 1 << 20;

/// The first 160 bits of the SHA-256.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Id(pub [u8; 20]);

impl From<Id> for String {
    fn from(id: Id) -> Self {
        hex::encode(id.0)
    }
}

impl TryFrom<String> for Id {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut id = Self::default();
        hex::decode_to_slice(text, &mut id.0).map(|()| id)
    }
}

impl Id {
    pub fn of(bytes: &[u8]) -> Self {
        Self::cut(&Sha256::digest(bytes))
    }

    pub fn of_stream(content: impl Read) -> io::Result<Self> {
        sha256(content).map(|digest| Self::cut(&digest))
    }

    fn cut(digest: &[u8]) -> Self {
        Self(std::array::from_fn(|at| digest[at]))
    }
}

pub(crate) fn sha256(mut content: impl Read) -> io::Result<[u8; 32]> {
    let (mut digest, mut chunk) = (Sha256::new(), vec![0; 128 << 10]);
    while let count @ 1.. = content.read(&mut chunk)? {
        digest.update(&chunk[..count]);
    }
    Ok(digest.finalize().into())
}

pub(crate) struct Store {
    folder: PathBuf,
    pack: RwLock<Pack>,
}

#[derive(Default)]
struct Pack {
    number: u64,
    file: Option<File>,
    /// Each piece's offset and length.
    places: HashMap<Id, (u64, u32)>,
    end: u64,
    /// How much of the index has been read.
    indexed: u64,
    /// The records that the index lacks so far.
    fresh: Vec<u8>,
    grown: u64,
}

fn record(id: Id, (offset, length): (u64, u32)) -> Vec<u8> {
    [&id.0[..], &offset.to_le_bytes(), &length.to_le_bytes()].concat()
}

fn open_or_make(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

impl Store {
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), pack: RwLock::default() }
    }

    /// Reads what other processes have added, and forgets what this one has not committed.
    pub fn refresh(&mut self) -> Result<()> {
        let (path, pack) = (self.folder.join("index"), self.pack.get_mut());
        if !path.exists() {
            *pack = Pack::default();
            // A new number, so that no other process takes this for the pack that it knows.
            files::write_atomic(&path, &[*FORMAT, uuid::Uuid::new_v4().as_u64_pair().1.to_le_bytes()].concat())?;
        }
        let (mut index, mut header) = (BufReader::new(File::open(&path).map_err(reading(&path))?), [[0; 8]; 2]);
        index.read_exact(header.as_flattened_mut()).map_err(reading(&path))?;
        if header[0] != *FORMAT {
            return Err(ChangesError::Damaged(path));
        }
        let number = u64::from_le_bytes(header[1]);
        if pack.file.is_none() || pack.number != number || !pack.fresh.is_empty() {
            let path = self.folder.join(format!("pack-{number}"));
            let file = Some(open_or_make(&path).map_err(writing(&path))?);
            *pack = Pack { number, file, indexed: HEADER, ..Pack::default() };
        }
        let length = index.get_ref().metadata().map_err(reading(&path))?.len();
        pack.places.reserve(length.saturating_sub(pack.indexed) as usize / RECORD);
        index.seek(io::SeekFrom::Start(pack.indexed)).map_err(reading(&path))?;
        // A record that a killed run left torn is overwritten by the next.
        while pack.indexed + RECORD as u64 <= length {
            let (mut id, mut offset, mut size) = (Id::default(), [0; 8], [0; 4]);
            [&mut id.0[..], &mut offset, &mut size]
                .into_iter()
                .try_for_each(|it| index.read_exact(it))
                .map_err(reading(&path))?;
            let place = (u64::from_le_bytes(offset), u32::from_le_bytes(size));
            pack.places.insert(id, place);
            (pack.end, pack.indexed) = (pack.end.max(place.0 + u64::from(place.1)), pack.indexed + RECORD as u64);
        }
        Ok(())
    }

    pub fn put(&self, bytes: &[u8]) -> Result<Id> {
        let id = Id::of(bytes);
        let pack = &mut *self.pack.write();
        if !pack.places.contains_key(&id) {
            let place = (pack.end, u32::try_from(bytes.len()).map_err(|_| self.damaged())?);
            pack.file
                .as_ref()
                .ok_or_else(|| self.damaged())?
                .write_all_at(bytes, pack.end)
                .map_err(writing(&self.folder))?;
            pack.places.insert(id, place);
            pack.fresh.extend(record(id, place));
            pack.end += bytes.len() as u64;
            pack.grown += bytes.len() as u64;
        }
        Ok(id)
    }

    /// Stores the first `size` bytes of a file, and says how many there were. It is the copy that is hashed: a zone may be
    /// writing the original.
    pub fn put_large(&self, source: &File, size: u64) -> io::Result<(Id, u64)> {
        let folder = self.folder.join("large");
        fs::create_dir_all(&folder)?;
        let mut draft = NamedTempFile::new_in(&folder)?;
        let size = io::copy(&mut source.take(size), draft.as_file_mut())?;
        draft.rewind()?;
        let id = Id::of_stream(draft.as_file())?;
        if !self.large(id).exists() {
            draft.as_file().sync_data()?;
            draft.persist(self.large(id))?;
            self.pack.write().grown += size;
        }
        Ok((id, size))
    }

    /// Whether `size` more bytes leave a twentieth of the disk free, or at least 1 GiB.
    pub fn has_room_for(&self, size: u64) -> bool {
        rustix::fs::statvfs(&self.folder)
            .is_ok_and(|disk| disk.f_bavail * disk.f_frsize > size + (disk.f_blocks * disk.f_frsize / 20).min(1 << 30))
    }

    /// Checked against its digest.
    pub fn get(&self, id: Id) -> Result<Vec<u8>> {
        let bytes = self.packed(id).unwrap_or_else(|| fs::read(self.large(id)));
        bytes.ok().filter(|bytes| Id::of(bytes) == id).ok_or_else(|| self.damaged())
    }

    /// For a listing that only saves work.
    pub fn get_unchecked(&self, id: Id) -> Option<Vec<u8>> {
        self.packed(id)?.ok()
    }

    pub fn reader(&self, id: Id) -> Result<Box<dyn Read>> {
        match self.packed(id) {
            Some(_) => Ok(Box::new(io::Cursor::new(self.get(id)?))),
            None => Ok(Box::new(File::open(self.large(id)).map_err(|_| self.damaged())?)),
        }
    }

    /// Fills `file`, which stands for `path` in errors.
    pub fn copy_to(&self, id: Id, file: &mut File, path: &Path) -> Result<()> {
        if self.pack.read().places.contains_key(&id) {
            return file.write_all(&self.get(id)?).map_err(writing(path));
        }
        let mut stored = File::open(self.large(id)).map_err(|_| self.damaged())?;
        Id::of_stream(&stored).ok().filter(|found| *found == id).ok_or_else(|| self.damaged())?;
        stored.rewind().and_then(|()| io::copy(&mut stored, file)).map(drop).map_err(writing(path))
    }

    /// Makes what was put last, also through a loss of power.
    pub fn commit(&mut self) -> Result<()> {
        let pack = self.pack.get_mut();
        if let Some(file) = pack.file.as_ref().filter(|_| !pack.fresh.is_empty()) {
            let append = || {
                file.sync_data()?;
                let index = open_or_make(&self.folder.join("index"))?;
                index.write_all_at(&pack.fresh, pack.indexed)?;
                index.sync_data()
            };
            append().map_err(writing(&self.folder))?;
            pack.indexed += std::mem::take(&mut pack.fresh).len() as u64;
        }
        Ok(())
    }

    /// The bytes that were stored since this was last asked.
    pub fn take_growth(&mut self) -> u64 {
        std::mem::take(&mut self.pack.get_mut().grown)
    }

    /// Frees all that is not `wanted`. The pack is written anew once a quarter of it is garbage.
    pub fn keep_only(&mut self, wanted: &HashSet<Id>) -> Result<()> {
        self.commit()?;
        let pack = self.pack.get_mut();
        let live = || pack.places.iter().filter(|(id, _)| wanted.contains(id));
        if live().map(|(_, (_, length))| u64::from(*length)).sum::<u64>() < pack.end / 4 * 3 {
            let mut places: Vec<_> = live().map(|(id, place)| (*place, *id)).collect();
            places.sort_unstable();
            let number = pack.number.wrapping_add(1);
            let (mut index, mut end) = ([*FORMAT, number.to_le_bytes()].concat(), 0);
            let mut rewrite = || {
                let mut file = BufWriter::new(File::create(self.folder.join(format!("pack-{number}")))?);
                for ((_, length), id) in &places {
                    file.write_all(&self.packed(*id).ok_or(io::ErrorKind::NotFound)??)?;
                    index.extend(record(*id, (end, *length)));
                    end += u64::from(*length);
                }
                file.into_inner()?.sync_data()
            };
            rewrite().map_err(writing::<io::Error>(&self.folder))?;
            files::write_atomic(&self.folder.join("index"), &index)?;
            self.refresh()?;
        }
        let own = format!("pack-{}", self.pack.get_mut().number);
        self.remove_from(&self.folder, |name| name.starts_with("pack-") && name != own)?;
        self.remove_from(&self.folder.join("large"), |name| {
            !Id::try_from(name.to_owned()).is_ok_and(|id| wanted.contains(&id))
        })
    }

    fn remove_from(&self, folder: &Path, is_garbage: impl Fn(&str) -> bool) -> Result<()> {
        let garbage = fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|it| is_garbage(&it.file_name().to_string_lossy()));
        let failure = garbage.filter_map(|entry| fs::remove_file(entry.path()).err()).find(|error| !is_absent(error));
        failure.map_or(Ok(()), |error| Err(writing(folder)(error)))
    }

    fn packed(&self, id: Id) -> Option<io::Result<Vec<u8>>> {
        let pack = self.pack.read();
        let (offset, length) = *pack.places.get(&id)?;
        let mut bytes = vec![0; length as usize];
        Some(pack.file.as_ref()?.read_exact_at(&mut bytes, offset).map(|()| bytes))
    }

    fn large(&self, id: Id) -> PathBuf {
        self.folder.join("large").join(String::from(id))
    }

    fn damaged(&self) -> ChangesError {
        ChangesError::Damaged(self.folder.clone())
    }
}

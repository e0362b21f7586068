//! Git's index.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, mpsc};
use std::thread;

use gix_hash::ObjectId;
use gix_index::{Entry, State};

use crate::files::Beneath;

const SIZE_LIMIT: u64 = 512 << 20;

pub struct Index(State);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracked<'a> {
    pub path: &'a Path,
    pub mode: u32,
    pub id: ObjectId,
    /// 0, or the side of a conflict.
    pub stage: u32,
}

type Job = Box<dyn FnOnce() + Send>;

/// The allocator keeps what each thread has freed for that thread, and a large index takes tens of megabytes. So one
/// thread reads them all.
static READER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (jobs, waiting) = mpsc::channel::<Job>();
    thread::spawn(move || waiting.into_iter().for_each(|job| job()));
    jobs
});

impl Index {
    pub(super) fn read(tree: Beneath, path: PathBuf) -> Option<Self> {
        let (reply, answer) = mpsc::channel();
        let read = AssertUnwindSafe(move || Self::parse(&tree.read(&path, SIZE_LIMIT).ok()??));
        READER.send(Box::new(move || _ = reply.send(catch_unwind(read)))).ok()?;
        answer.recv().ok()?.unwrap_or_else(|panic| resume_unwind(panic))
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let alloc_limit_bytes = Some(bytes.len().saturating_mul(4));
        let options = gix_index::decode::Options { thread_limit: Some(1), alloc_limit_bytes, ..Default::default() };
        let parsed = State::from_bytes(bytes, std::time::UNIX_EPOCH.into(), gix_hash::Kind::Sha1, options);
        parsed.ok().map(|(state, _)| Self(state))
    }

    pub fn entries(&self) -> impl Iterator<Item = Tracked<'_>> {
        self.0.entries().iter().map(|entry| self.describe(entry))
    }

    /// The entries at `path`, and then those beneath it.
    pub fn within<'a>(&'a self, path: &Path) -> impl Iterator<Item = Tracked<'a>> + use<'a> {
        let (entries, name) = (self.0.entries(), path.as_os_str().as_bytes());
        let from = |start: &[u8]| entries.partition_point(|entry| entry.path(&self.0) < start);
        let between =
            |start: &[u8], end: &[u8]| entries.get(from(&[name, start].concat())..from(&[name, end].concat()));
        // `0` is the byte after `/`.
        let found = [between(b"", b"\0"), between(b"/", b"0")];
        found.into_iter().flatten().flatten().map(|entry| self.describe(entry))
    }

    /// Whether the two stage the same, whatever they have cached about the files.
    pub fn equals(&self, other: &Self) -> bool {
        self.entries().eq(other.entries())
    }

    /// The file of this index with the changes from `from` to `to`. `None` when it has changed one of those paths too.
    pub fn merged(&self, from: &Self, to: &Self) -> Option<Vec<u8>> {
        let sides = [self, from, to];
        if sides.iter().any(|side| side.0.link().is_some() || side.0.is_sparse()) {
            return None;
        }
        let mut paths: BTreeMap<&[u8], [Vec<&Entry>; 3]> = BTreeMap::new();
        for (number, side) in sides.iter().enumerate() {
            side.0.entries().iter().for_each(|it| paths.entry(it.path(&side.0)).or_default()[number].push(it));
        }
        let key = |entry: &&Entry| (entry.id, entry.mode, entry.stage_raw());
        let same = |a: &[&Entry], b: &[&Entry]| a.iter().map(key).eq(b.iter().map(key));
        let mut merged = State::new(gix_hash::Kind::Sha1);
        for (path, [own, from, to]) in paths {
            let is_kept = same(&from, &to) || same(&own, &to);
            for entry in if is_kept { own } else { same(&own, &from).then_some(to)? } {
                merged.dangerously_push_entry(entry.stat, entry.id, entry.flags, entry.mode, path.into());
            }
        }
        let mut bytes = Vec::new();
        gix_index::File::from_state(merged, "").write_to(&mut bytes, gix_index::write::Options::default()).ok()?;
        Some(bytes)
    }

    fn describe(&self, entry: &Entry) -> Tracked<'_> {
        let path = Path::new(OsStr::from_bytes(entry.path(&self.0)));
        Tracked { path, mode: entry.mode.bits(), id: entry.id, stage: entry.stage_raw() }
    }
}

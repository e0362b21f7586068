//! What one zone mounts, on its way to the engine. Only content that the engine lacks is sent.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufWriter, Read, Write};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cap_std::fs::OpenOptions;
use flate2::Compression;
use flate2::write::GzEncoder;
use picket_image::layout;
use picket_image::link::{Link, Stream};
use picket_image::messages::courier::{Collect, Item, Kind, Lay, Parcel, Settle, Use};
use picket_trust::files::{Beneath, FileError, open_regular};
use picket_trust::paths::Paths;
use picket_trust::tree::hash_into;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::homecoming::receive_into;
use super::packing::{Digests, Listing, Packer, item, unspell};
use crate::blueprint::Bind;
use crate::homes::ZoneFolders;
use crate::{Access, Identity, Mount, SandboxError, Source};

/// The name of a single file in its parcel.
const ONLY_FILE: &str = "file";
/// One round for the lists, one for the files, and one in which nothing is lacking.
const ROUNDS: usize = 3;
/// How long one transfer may take, however lively the engine seems.
const PATIENCE: Duration = Duration::from_secs(1800);

/// A folder that zones write, and whose changes come back.
pub(super) struct Draft {
    root: Beneath,
    identity: Identity,
    /// From the volume's root.
    folder: PathBuf,
    /// What both sides had after the last transfer.
    agreed: Listing,
    /// Each container that has it holds a clone.
    users: Arc<()>,
    is_touched: bool,
}

impl Draft {
    pub fn may_have_changed(&self) -> bool {
        self.is_touched
    }

    pub async fn collect(&mut self, link: &Link) -> io::Result<()> {
        let (is_in_use, folder) = (Arc::strong_count(&self.users) > 1, text(&self.folder));
        let stream = link.open();
        let sent = link.call(Collect { folder: folder.clone(), stream: stream.id() });
        let received = block_in_place(|| receive_into(Blocking::on(stream), &self.root, &mut self.agreed));
        match (received, tokio::time::timeout(Duration::from_secs(60), sent).await) {
            (_, Ok(Err(error))) => return Err(io::Error::other(error)),
            (Err(error), _) => return Err(error),
            (Ok(()), sent) => drop(sent),
        }
        link.notify(Settle { folder });
        self.is_touched = is_in_use;
        Ok(())
    }
}

enum Blob {
    List(Vec<u8>),
    File { root: Beneath, path: PathBuf, size: u64 },
}

pub(super) struct Shipment<'a> {
    digests: &'a mut Digests,
    drafts: &'a mut BTreeMap<PathBuf, Draft>,
    run_folder: PathBuf,
    parcels: Vec<Parcel>,
    binds: Vec<Bind>,
    /// All that the engine may ask for.
    blobs: HashMap<String, Blob>,
    /// What each draft holds once this has arrived.
    pending: Vec<(PathBuf, Listing)>,
}

impl<'a> Shipment<'a> {
    pub fn new(digests: &'a mut Digests, drafts: &'a mut BTreeMap<PathBuf, Draft>, run_folder: PathBuf) -> Self {
        let (parcels, binds, blobs, pending) = Default::default();
        Self { digests, drafts, run_folder, parcels, binds, blobs, pending }
    }

    /// What lies beneath another mount is left out, so a hidden file is never read. Only a draft is writable. Blocks.
    pub fn add_mounts(&mut self, mounts: &[Mount]) -> Result<(), SandboxError> {
        let by_target: BTreeMap<_, _> = mounts.iter().map(|mount| (mount.target.as_path(), &mount.source)).collect();
        for (&target, source) in &by_target {
            let later = by_target.range::<Path, _>((Bound::Excluded(target), Bound::Unbounded));
            let inner = later.map_while(|(inner, source)| Some((inner.strip_prefix(target).ok()?, is_folder(source))));
            let (access, source) = match source {
                Source::Host { path, identity, access, is_draft: true } => (*access, self.add_draft(path, *identity)?),
                source => (Access::Read, self.add_copy(source, &inner.collect())?),
            };
            self.binds.push(Bind { target: target.to_owned(), source, access });
        }
        Ok(())
    }

    /// The home starts with what the user has put there through Picket, and nothing that a zone has. Blocks.
    pub fn add_home(&mut self, paths: &Paths, folders: &ZoneFolders) -> Result<(), SandboxError> {
        let (given, mut lists) = (crate::homes::given(&folders.home)?, Vec::new());
        if !given.is_empty() && folders.home.exists() {
            let skips = |path: &Path| !given.iter().any(|it| it.starts_with(path) || path.starts_with(it));
            let root = Beneath::open(&folders.home)?;
            let listing = self.list(&root, None, &skips)?;
            lists = self.add_items(Some((&root, None)), listing.values());
        }
        let both =
            [(&folders.home, layout::HOME, Use::Home, lists), (&folders.cache, layout::CACHE, Use::Cache, Vec::new())];
        for (folder, target, purpose, lists) in both {
            let source = folder.strip_prefix(paths.state()).unwrap_or(folder).to_owned();
            self.parcels.push(Parcel { folder: text(&source), purpose, lists });
            self.binds.push(Bind { target: target.into(), source, access: Access::Write });
        }
        Ok(())
    }

    /// Gives the mounts, and what the container must hold for as long as it can write the drafts.
    pub async fn deliver(self, link: &Link) -> Result<(Vec<Bind>, Vec<Arc<()>>), SandboxError> {
        let (mut lacking, failed) = (Vec::new(), |cause: String| SandboxError::Undelivered { cause });
        for _ in 0..ROUNDS {
            let stream = link.open();
            let laid = link.call(Lay { parcels: self.parcels.clone(), stream: stream.id() });
            let sent = block_in_place(|| self.send(&lacking, Blocking::on(stream)));
            let laid = tokio::time::timeout(PATIENCE, laid).await.map_err(|_| failed("it took too long".to_owned()))?;
            // A broken pipe only says that the courier has failed.
            let sent =
                sent.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) });
            sent.map_err(|error| failed(error.to_string()))?;
            lacking = laid.map_err(|error| failed(error.to_string()))?;
            if self.drafts.extract_if(.., |_, draft| lacking.contains(&text(&draft.folder))).count() > 0 {
                return Err(SandboxError::CopyLost);
            } else if lacking.is_empty() {
                let arrive = |(path, listing): (PathBuf, Listing)| {
                    let draft = self.drafts.get_mut(&path)?;
                    (draft.agreed, draft.is_touched) = (listing, true);
                    Some(draft.users.clone())
                };
                return Ok((self.binds, self.pending.into_iter().filter_map(arrive).collect()));
            }
        }
        Err(failed("the engine keeps losing them".to_owned()))
    }

    /// Each blob is a line with its id and its size, its bytes, and a line's end that vouches for them.
    fn send(&self, ids: &[String], stream: Blocking) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(64 << 10, GzEncoder::new(stream, Compression::fast()));
        for id in ids {
            match self.blobs.get(id).ok_or_else(|| io::Error::other("the engine asked for something else"))? {
                Blob::List(bytes) => {
                    writeln!(out, "{id} {}", bytes.len())?;
                    out.write_all(bytes)?;
                }
                Blob::File { root, path, size } => {
                    let (folder, name) = root.entry(path)?;
                    let file = open_regular(&folder, name, OpenOptions::new().read(true))?;
                    writeln!(out, "{id} {size}")?;
                    if hash_into(file.take(*size), &mut out)?.0 != *id {
                        return Err(io::Error::other(format!(
                            "{} changed meanwhile",
                            root.root().join(path).display()
                        )));
                    }
                }
            }
            writeln!(out)?;
        }
        out.into_inner()?.finish().map(drop)
    }

    /// `inner` has the mounts inside it, and whether each is a folder.
    fn add_copy(&mut self, source: &Source, inner: &BTreeMap<&Path, bool>) -> Result<PathBuf, SandboxError> {
        let (mut listing, mut origin) = (Listing::new(), None);
        match source {
            Source::Host { path, identity, .. } => {
                let (root, only) = open(path, *identity)?;
                listing = self.list(&root, only, &|path| inner.contains_key(path))?;
                origin = Some((root, only));
            }
            Source::EmptyFile => stand_in(&mut listing, Path::new(ONLY_FILE), false),
            Source::EmptyFolder => {}
        }
        inner.iter().for_each(|(path, is_folder)| stand_in(&mut listing, path, *is_folder));
        let lists = self.add_items(origin.as_ref().map(|(root, only)| (root, *only)), listing.values());
        let folder = Path::new("trees").join(hex::encode(Sha256::digest(lists.concat())));
        self.parcels.push(Parcel { folder: text(&folder), purpose: Use::Shared, lists });
        Ok(if is_folder(source) { folder } else { folder.join(ONLY_FILE) })
    }

    /// Sends what the host has changed in it since the last transfer, and leaves the rest as zones have it.
    fn add_draft(&mut self, path: &Path, identity: Identity) -> Result<PathBuf, SandboxError> {
        let (root, _) = open(path, identity)?;
        let listing = self.list(&root, None, &|_| false)?;
        let draft = self.drafts.remove(path).filter(|draft| draft.identity == identity).unwrap_or_else(|| {
            let folder = self.run_folder.join(format!("draft-{}", uuid::Uuid::new_v4().simple()));
            Draft { root, identity, folder, agreed: Listing::new(), users: Arc::default(), is_touched: false }
        });
        let purpose = if draft.agreed.is_empty() { Use::Draft } else { Use::Changes };
        let gone = draft.agreed.values().rev().filter(|item| !listing.contains_key(&item.path));
        let gone: Vec<_> = gone.map(|item| Item { kind: Kind::Gone, ..item.clone() }).collect();
        let changed = listing.values().filter(|item| draft.agreed.get(&item.path) != Some(item));
        let (lists, folder) =
            (self.add_items(Some((&draft.root, None)), gone.iter().chain(changed)), draft.folder.clone());
        self.parcels.push(Parcel { folder: text(&folder), purpose, lists });
        self.pending.push((path.to_owned(), listing));
        self.drafts.insert(path.to_owned(), draft);
        Ok(folder)
    }

    fn list(
        &mut self,
        root: &Beneath,
        only: Option<&Path>,
        skips: &dyn Fn(&Path) -> bool,
    ) -> Result<Listing, FileError> {
        let mut packer = Packer { digests: self.digests, listing: Listing::new(), bytes: 0, skips };
        let listed = match only {
            Some(name) => packer.add(root.dir(), name.as_os_str(), Path::new(ONLY_FILE)),
            None => packer.add_children(root.dir(), Path::new("")),
        };
        listed.map(|()| packer.listing).map_err(FileError::reading(root.root()))
    }

    /// Cuts the items into lists at places that follow from their paths, so a changed file changes one short list.
    fn add_items<'i>(
        &mut self,
        origin: Option<(&Beneath, Option<&Path>)>,
        items: impl Iterator<Item = &'i Item>,
    ) -> Vec<String> {
        let (mut ids, mut list, mut items) = (Vec::new(), Vec::new(), items.peekable());
        while let Some(item) = items.next() {
            if let Some((root, only)) = origin.filter(|_| item.kind == Kind::File && item.size > 0) {
                let path = only.map(Path::to_owned).or_else(|| unspell(&item.path)).unwrap_or_default();
                self.blobs.insert(item.content.clone(), Blob::File { root: root.clone(), path, size: item.size });
            }
            list.push(item);
            if Sha256::digest(&item.path)[0] == 0 || items.peek().is_none() {
                let bytes = serde_json::to_vec(&std::mem::take(&mut list)).unwrap_or_default();
                let id = hex::encode(Sha256::digest(&bytes));
                self.blobs.insert(id.clone(), Blob::List(bytes));
                ids.push(id);
            }
        }
        ids
    }
}

/// Something empty to mount on, with the folders above it.
fn stand_in(listing: &mut Listing, path: &Path, is_folder: bool) {
    for (height, part) in path.ancestors().filter(|part| *part != Path::new("")).enumerate() {
        let (kind, mode) = if is_folder || height > 0 { (Kind::Folder, 0o755) } else { (Kind::File, 0) };
        let item = item(part, kind, mode, String::new());
        listing.entry(item.path.clone()).or_insert(item);
    }
}

/// The folder that is a source. For a file, its folder and its name there.
fn open(path: &Path, identity: Identity) -> Result<(Beneath, Option<&Path>), SandboxError> {
    let name = path.file_name().map(Path::new).filter(|_| !path.is_dir());
    let root = Beneath::open(path.parent().filter(|_| name.is_some()).unwrap_or(path))?;
    let found = name.map_or_else(|| root.dir().dir_metadata(), |name| root.dir().symlink_metadata(name));
    let found = found.map_err(FileError::reading(path))?;
    match (cap_std::fs::MetadataExt::dev(&found), cap_std::fs::MetadataExt::ino(&found)) {
        (device, inode) if (Identity { device, inode }) == identity => Ok((root, name)),
        _ => Err(SandboxError::MountChanged { path: path.to_owned() }),
    }
}

fn is_folder(source: &Source) -> bool {
    match source {
        Source::Host { path, .. } => path.is_dir(),
        Source::EmptyFolder => true,
        Source::EmptyFile => false,
    }
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// A stream for code that blocks. It fails once [`PATIENCE`] has passed.
struct Blocking(Stream, tokio::time::Instant);

impl Blocking {
    fn on(stream: Stream) -> Self {
        Self(stream, tokio::time::Instant::now() + PATIENCE)
    }
}

impl Read for Blocking {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Handle::current().block_on(tokio::time::timeout_at(self.1, self.0.read(buffer)))?
    }
}

impl Write for Blocking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Handle::current().block_on(tokio::time::timeout_at(self.1, self.0.write(bytes)))?
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! Lists what a mount's source holds. A zone may have written it, so no link is followed.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions};
use picket_image::messages::courier::{Item, Kind};
use picket_trust::files::{is_absent, open_regular};
use picket_trust::tree::hash_into;
use picket_trust::view::Stamp;

/// The most that travels at once, either way.
pub(super) const MOST_BYTES: u64 = 8 << 30;
pub(super) const MOST_ITEMS: usize = 1_000_000;
pub(super) const MOST_DEPTH: usize = 120;

/// By [`Item::path`], so a folder comes before what it holds.
pub(super) type Listing = BTreeMap<String, Item>;

/// The digests of files that have not changed since they were read.
#[derive(Default)]
pub(super) struct Digests(HashMap<(u64, u64), (Stamp, String)>);

/// The link's text for a name, which need not be UTF-8: one character for each byte.
pub(super) fn spell(path: impl AsRef<OsStr>) -> String {
    path.as_ref().as_bytes().iter().map(|byte| char::from(*byte)).collect()
}

pub(super) fn unspell(text: &str) -> Option<PathBuf> {
    let bytes: Option<Vec<u8>> = text.chars().map(|letter| u8::try_from(letter).ok()).collect();
    Some(OsStr::from_bytes(&bytes?).into())
}

pub(super) fn item(path: &Path, kind: Kind, mode: u32, content: String) -> Item {
    Item { path: spell(path), kind, mode: mode & 0o777, size: 0, content }
}

pub(super) struct Packer<'a> {
    pub digests: &'a mut Digests,
    pub listing: Listing,
    pub bytes: u64,
    /// What is neither listed nor read.
    pub skips: &'a dyn Fn(&Path) -> bool,
}

impl Packer<'_> {
    /// Adds all that `folder` holds, which is at `path`.
    pub fn add_children(&mut self, folder: &Dir, path: &Path) -> io::Result<()> {
        folder.entries()?.try_for_each(|entry| {
            let name = entry?.file_name();
            self.add(folder, &name, &path.join(&name))
        })
    }

    /// What has gone meanwhile, what the user cannot read, and sockets, FIFOs and devices are left out.
    pub fn add(&mut self, folder: &Dir, name: &OsStr, path: &Path) -> io::Result<()> {
        if (self.skips)(path) || path.iter().count() > MOST_DEPTH {
            return Ok(());
        }
        let added = folder.symlink_metadata(name).and_then(|found| {
            let item = if found.is_symlink() {
                item(path, Kind::Link, 0, spell(folder.read_link_contents(name)?))
            } else if found.is_dir() {
                self.add_children(&folder.open_dir_nofollow(name)?, path)?;
                item(path, Kind::Folder, found.mode() | 0o700, String::new())
            } else if found.is_file() {
                self.bytes += found.len();
                if self.bytes > MOST_BYTES || self.listing.len() > MOST_ITEMS {
                    return Err(io::Error::other("it is over the limit of 8 GiB or 1,000,000 files"));
                }
                Item { size: found.len(), ..item(path, Kind::File, found.mode(), self.digest(folder, name, &found)?) }
            } else {
                return Ok(());
            };
            self.listing.insert(item.path.clone(), item);
            Ok(())
        });
        added.or_else(|error| {
            if is_absent(&error) || error.kind() == io::ErrorKind::PermissionDenied { Ok(()) } else { Err(error) }
        })
    }

    fn digest(&mut self, folder: &Dir, name: &OsStr, found: &Metadata) -> io::Result<String> {
        let (key, stamp) = ((found.dev(), found.ino()), Stamp::of(found));
        if let Some((_, digest)) = self.digests.0.get(&key).filter(|(known, _)| *known == stamp) {
            return Ok(digest.clone());
        }
        let settled = stamp.settled();
        let (digest, _) = hash_into(open_regular(folder, name, OpenOptions::new().read(true))?, io::sink())?;
        self.digests.0.extend(settled.map(|stamp| (key, (stamp, digest.clone()))));
        Ok(digest)
    }
}

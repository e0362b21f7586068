//! Writes what comes back from an engine into a draft. All of it is hostile.
//!
//! The stream is gzip. It has a line of JSON for each item, with a file's bytes after it, and ends in an empty line.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt};
use flate2::read::GzDecoder;
use picket_image::messages::courier::{Item, Kind};
use picket_trust::files::{self, Beneath, is_absent, open_regular};
use picket_trust::tree::{hash_into, printable};

use super::packing::{Listing, MOST_BYTES, MOST_DEPTH, MOST_ITEMS, item, spell, unspell};

const LONGEST_LINE: u64 = 64 << 10;

/// Writes nothing but files, folders and links beneath `root`, and follows no link. Blocks.
pub fn receive(stream: impl Read, root: &Beneath) -> io::Result<()> {
    receive_into(stream, root, &mut Listing::new())
}

/// `agreed` follows each change. An item that cannot be written is an error once the others are.
pub(super) fn receive_into(stream: impl Read, root: &Beneath, agreed: &mut Listing) -> io::Result<()> {
    let (mut stream, mut gone, mut line) =
        (BufReader::new(GzDecoder::new(stream).take(MOST_BYTES)), Vec::<PathBuf>::new(), Vec::new());
    let (mut fresh, mut failure) = (HashSet::new(), Ok(()));
    let identity = |path: &Path| {
        let found = root.entry(path).and_then(|(folder, name)| folder.symlink_metadata(name)).ok()?;
        Some((found.dev(), found.ino()))
    };
    for _ in 0..=MOST_ITEMS {
        line.clear();
        (&mut stream).take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        if line == b"\n" {
            // Last, so that a stream which breaks off has not deleted a file that it was about to bring under a new name.
            for path in gone {
                // Where case does not count, a file's old name leads to its new content.
                match identity(&path).is_some_and(|it| fresh.contains(&it)) {
                    true => drop(agreed.remove(&spell(&path))),
                    false => remove(root, &path, agreed)?,
                }
            }
            return failure;
        }
        let sent: Item = serde_json::from_slice(&line).map_err(|_| refused("they broke off, or are over 8 GiB"))?;
        let path = unspell(&sent.path).filter(|path| is_plain(path)).ok_or_else(|| refused("a path is not allowed"))?;
        if sent.kind == Kind::Gone {
            gone.push(path);
            continue;
        }
        let mut content = (&mut stream).take(if sent.kind == Kind::File { sent.size } else { 0 });
        match write(root, &path, &sent, &mut content, agreed) {
            Ok(written) => {
                fresh.extend(identity(&path));
                agreed.insert(written.path.clone(), written);
            }
            Err(error) => {
                failure = failure.and(Err(io::Error::other(format!("{}: {error}", printable(&path)))));
                io::copy(&mut content, &mut io::sink())?;
            }
        }
    }
    Err(refused("they are over 1,000,000 files"))
}

fn is_plain(path: &Path) -> bool {
    let is_name = |part: Component| matches!(part, Component::Normal(_));
    let respelled: PathBuf = path.components().collect();
    (1..=MOST_DEPTH).contains(&path.iter().count())
        && path.components().all(is_name)
        && respelled.as_os_str() == path.as_os_str()
}

fn write(root: &Beneath, path: &Path, sent: &Item, stream: &mut impl Read, agreed: &mut Listing) -> io::Result<Item> {
    let (folder, name) = root.entry(path)?;
    let was_folder = folder.symlink_metadata(name).is_ok_and(|found| found.is_dir());
    if was_folder != (sent.kind == Kind::Folder) {
        remove(root, path, agreed)?;
    }
    // No setuid bit comes back, and nothing that the user could not read or remove.
    let mode = sent.mode & 0o777 | if sent.kind == Kind::Folder { 0o700 } else { 0o400 };
    let permissions = <std::fs::Permissions as std::os::unix::fs::PermissionsExt>::from_mode(mode);
    if sent.kind == Kind::Folder {
        if !was_folder {
            folder.create_dir(name)?;
        }
        folder.open_dir_nofollow(name)?.set_permissions(".", cap_std::fs::Permissions::from_std(permissions))?;
        return Ok(item(path, Kind::Folder, mode, String::new()));
    }
    // A new file takes the old one's name. That may be a hard link to a copy which other stages share.
    let draft = format!(".picket-{}", uuid::Uuid::new_v4().simple());
    let mut fill = || {
        if sent.kind == Kind::Link {
            folder.symlink_contents(unspell(&sent.content).ok_or_else(|| refused("a link is not allowed"))?, &draft)?;
            return Ok(item(path, Kind::Link, 0, sent.content.clone()));
        }
        let mut file = open_regular(&folder, &draft, OpenOptions::new().write(true).create_new(true).mode(0o600))?;
        let (digest, size) = hash_into(&mut *stream, &mut file)?;
        if size != sent.size {
            return Err(refused("it broke off"));
        }
        file.set_permissions(permissions.clone())?;
        Ok(Item { size, ..item(path, Kind::File, mode, digest) })
    };
    let written = fill().and_then(|written| folder.rename(&draft, &folder, name).map(|()| written));
    written.inspect_err(|_| drop(folder.remove_file(&draft)))
}

fn remove(root: &Beneath, path: &Path, agreed: &mut Listing) -> io::Result<()> {
    let spelled = spell(path);
    agreed.remove(&spelled);
    agreed.extract_if(format!("{spelled}/")..format!("{spelled}0"), |_, _| true).for_each(drop);
    // What is no folder any more holds nothing to remove.
    let Ok((folder, name)) = root.entry(path) else { return Ok(()) };
    let removed = folder.open_dir_nofollow(name).map_or_else(
        |_| folder.remove_file(name),
        |inner: Dir| files::empty(&inner).and_then(|()| folder.remove_dir(name)),
    );
    removed.or_else(|error| if is_absent(&error) { Ok(()) } else { Err(error) })
}

fn refused(problem: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

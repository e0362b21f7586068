//! How the host reads and writes files: with a size limit, never blocking on a FIFO or a device, and in a folder
//! that a zone can write, only beneath a directory handle.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt};
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt as _};
use rustix::fs::OFlags;

/// The largest settings, policy, context or prompt file that is read.
pub const TEXT_LIMIT: u64 = 4 << 20;

/// As many links as the kernel follows.
const LINK_LIMIT: usize = 40;

const NEVER_BLOCK: i32 = OFlags::NONBLOCK.union(OFlags::NOCTTY).bits().cast_signed();

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{} is not a regular file", path.display())]
    NotRegular { path: PathBuf },
    #[error("{} is larger than the limit of {limit} bytes", path.display())]
    TooLarge { path: PathBuf, limit: u64 },
    #[error("{} leads out of {}, so it is not opened", path.display(), root.display())]
    Outside { path: PathBuf, root: PathBuf },
}

impl FileError {
    pub fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Read { path: path.to_owned(), cause }
    }

    pub fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Write { path: path.to_owned(), cause }
    }
}

/// Text from a file's bytes. A byte-order mark picks UTF-8 or UTF-16 and is dropped.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Reads a file that the user or the team owns, following links. `None` when there is no such file.
pub fn read(path: &Path, limit: u64) -> Result<Option<Vec<u8>>, FileError> {
    read_opened(File::options().read(true).custom_flags(NEVER_BLOCK).open(path), path, limit)
}

/// [`read`], as text of at most [`TEXT_LIMIT`] bytes.
pub fn read_text(path: &Path) -> Result<Option<String>, FileError> {
    Ok(read(path, TEXT_LIMIT)?.as_deref().map(decode))
}

fn read_opened(opened: io::Result<File>, path: &Path, limit: u64) -> Result<Option<Vec<u8>>, FileError> {
    let file = match opened {
        Ok(file) => file,
        Err(error) if is_absent(&error) => return Ok(None),
        Err(error) => return Err(FileError::reading(path)(error)),
    };
    let metadata = file.metadata().map_err(FileError::reading(path))?;
    if !metadata.is_file() {
        return Err(FileError::NotRegular { path: path.to_owned() });
    }
    let mut bytes = Vec::new();
    if metadata.len() <= limit {
        bytes.reserve_exact(metadata.len() as usize);
        file.take(limit.saturating_add(1)).read_to_end(&mut bytes).map_err(FileError::reading(path))?;
    }
    if metadata.len().max(bytes.len() as u64) > limit {
        return Err(FileError::TooLarge { path: path.to_owned(), limit });
    }
    Ok(Some(bytes))
}

/// Whether the error says that nothing is at the path.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Folds `.` and `..` away without looking at the disk.
pub fn normalize(path: &Path) -> PathBuf {
    let mut folded = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => _ = folded.pop(),
            part => folded.push(part),
        }
    }
    folded
}

/// The way from the folder `base` to `path`, without looking at the disk. Both are absolute and normalised.
pub fn relative_to(base: &Path, path: &Path) -> PathBuf {
    let shared = base.iter().zip(path).take_while(|(one, other)| one == other).count();
    base.iter().skip(shared).map(|_| "..".as_ref()).chain(path.iter().skip(shared)).collect()
}

/// The absolute `path` without links, whether or not anything is there. `None` when its links go round in a circle.
///
/// `link_at` is asked about each path on the way, and answers with the target of the link that is there.
pub fn follow_links(path: &Path, mut link_at: impl FnMut(&Path) -> Option<PathBuf>) -> Option<PathBuf> {
    let steps = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut here, mut ahead, mut links_left) = (PathBuf::new(), steps(path), LINK_LIMIT);
    while let Some(step) = ahead.pop() {
        match step.to_str() {
            Some(".") => {}
            Some("..") => _ = here.pop(),
            _ => here.push(step),
        }
        if let Some(target) = link_at(&here) {
            links_left = links_left.checked_sub(1)?;
            here.pop();
            ahead.extend(steps(&target));
        }
    }
    Some(here)
}

/// Creates a folder and its missing parents, for the user alone.
pub fn create_private_dir(path: &Path) -> Result<(), FileError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(FileError::writing(path))
}

/// Replaces a file that the user owns, whole or not at all. A link is followed and an existing mode is kept.
pub fn write_atomic(path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    create_private_dir(folder)?;
    let replace = || {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        if let Ok(old) = fs::metadata(&target) {
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.as_file_mut().write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist(&target)?;
        Ok(())
    };
    replace().map_err(FileError::writing(path))
}

/// Opens a regular file of a hostile folder. It follows no link at the end, and waits for no FIFO.
pub fn open_regular(folder: &Dir, name: impl AsRef<Path>, options: &mut OpenOptions) -> io::Result<File> {
    let file = folder.open_with(name, options.follow(FollowSymlinks::No).custom_flags(NEVER_BLOCK))?.into_std();
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

/// A handle on a folder whose content is hostile. Nothing opened through it lies outside it, whatever links it holds.
#[derive(Clone, Debug)]
pub struct Beneath {
    root: PathBuf,
    dir: Arc<Dir>,
}

impl Beneath {
    pub fn open(root: &Path) -> Result<Self, FileError> {
        let root = fs::canonicalize(root).map_err(FileError::reading(root))?;
        let dir = Dir::open_ambient_dir(&root, cap_std::ambient_authority()).map_err(FileError::reading(&root))?;
        Ok(Self { root, dir: Arc::new(dir) })
    }

    /// The folder's canonical path.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn dir(&self) -> &Dir {
        &self.dir
    }

    /// `path`, given whole or from the root, as [`Self::dir`] takes it.
    pub fn relative<'a>(&self, path: &'a Path) -> Result<&'a Path, FileError> {
        let relative = if path.is_absolute() { path.strip_prefix(&self.root).ok() } else { Some(path) };
        match relative {
            Some(relative) if relative.as_os_str().is_empty() => Ok(Path::new(".")),
            Some(relative) => Ok(relative),
            None => Err(self.outside(path)),
        }
    }

    /// Reads a file in the folder. `None` when there is no such file.
    pub fn read(&self, path: &Path, limit: u64) -> Result<Option<Vec<u8>>, FileError> {
        let opened = self.dir.open_with(self.relative(path)?, OpenOptions::new().read(true).custom_flags(NEVER_BLOCK));
        match opened {
            // cap-std reports an escape as a refusal that did not come from the system.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none() => {
                Err(self.outside(path))
            }
            opened => read_opened(opened.map(cap_std::fs::File::into_std), &self.root.join(path), limit),
        }
    }

    /// [`Self::read`], as text of at most [`TEXT_LIMIT`] bytes.
    pub fn read_text(&self, path: &Path) -> Result<Option<String>, FileError> {
        Ok(self.read(path, TEXT_LIMIT)?.as_deref().map(decode))
    }

    /// The folder at `path`, if no link leads there. Whoever acts for a path that was judged must get there this way.
    pub fn folder(&self, path: &Path) -> io::Result<Dir> {
        let relative = self.relative(path).map_err(io::Error::other)?;
        relative.components().try_fold(self.dir.try_clone()?, |folder, name| match name {
            Component::Normal(name) => folder.open_dir_nofollow(name),
            Component::CurDir => Ok(folder),
            _ => Err(io::ErrorKind::InvalidInput.into()),
        })
    }

    /// [`Self::folder`] for the folder that holds `path`, and its name there.
    pub fn entry<'a>(&self, path: &'a Path) -> io::Result<(Dir, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        Ok((self.folder(parent)?, name))
    }

    fn outside(&self, path: &Path) -> FileError {
        FileError::Outside { path: self.root.join(path), root: self.root.clone() }
    }
}

/// Deletes a folder that a zone has written to, however deep it is and whatever modes it has.
pub fn delete_tree(folder: &Path) -> Result<(), FileError> {
    // No zone can replace the folder itself, but one can lock it.
    let _ = fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let deleted = Dir::open_ambient_dir(folder, cap_std::ambient_authority()).and_then(|top| empty(&top));
    match deleted.and_then(|()| fs::remove_dir(folder)) {
        Err(error) if is_absent(&error) => Ok(()),
        deleted => deleted.map_err(FileError::writing(folder)),
    }
}

/// Each inner folder is moved to the top before it is emptied, so the depth costs neither open files nor stack.
pub fn empty(top: &Dir) -> io::Result<()> {
    let (mut waiting, mut moved) = (Vec::new(), 0_u64);
    let mut take_apart = |folder: &Dir, waiting: &mut Vec<String>| {
        for entry in folder.entries()?.collect::<io::Result<Vec<_>>>()? {
            let name = entry.file_name();
            if !entry.file_type()?.is_dir() {
                folder.remove_file(name)?;
                continue;
            }
            moved += 1;
            let place = format!(".{}-{moved}", std::process::id());
            folder.set_permissions(&name, cap_std::fs::PermissionsExt::from_mode(0o700))?;
            folder.rename(name, top, &place)?;
            waiting.push(place);
        }
        Ok::<_, io::Error>(())
    };
    take_apart(top, &mut waiting)?;
    while let Some(name) = waiting.pop() {
        take_apart(&top.open_dir_nofollow(&name)?, &mut waiting)?;
        top.remove_dir(name)?;
    }
    Ok(())
}

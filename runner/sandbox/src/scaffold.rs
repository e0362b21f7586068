//! What every zone mounts beside the image: the guest, the name files of `/etc`, and the empty covers.
//!
//! The folder's name follows its content, so it is written once and never changes under a running zone.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use picket_image::embedded::{self, Bundle};
use picket_image::layout::{GUEST, HOME};
use picket_trust::files::{FileError, create_private_dir};
use picket_trust::paths::Paths;

use crate::blueprint::HOSTNAME;
use crate::{Access, Mount};

pub(crate) struct Scaffold {
    folder: PathBuf,
}

impl Scaffold {
    pub fn root(paths: &Paths) -> PathBuf {
        paths.state().join("guest")
    }

    pub fn unpack(paths: &Paths, (uid, gid): (u32, u32)) -> Result<Self, FileError> {
        let guest = embedded::guest();
        let root = Self::root(paths);
        let scaffold = Self { folder: root.join(format!("{}-{uid}-{gid}", guest.digest)) };
        if !scaffold.folder.exists() {
            create_private_dir(&root)?;
            let draft = tempfile::tempdir_in(&root).map_err(FileError::writing(&root))?;
            Self { folder: draft.path().to_owned() }.write(&guest, uid, gid).map_err(FileError::writing(&root))?;
            // The rename fails when another run was faster, whose folder is just as good.
            if let Err(error) = fs::rename(draft.path(), &scaffold.folder)
                && !scaffold.folder.exists()
            {
                return Err(FileError::writing(&scaffold.folder)(error));
            }
        }
        Ok(scaffold)
    }

    pub fn mounts(&self) -> Result<Vec<Mount>, FileError> {
        let own = [("guest", GUEST), ("passwd", "/etc/passwd"), ("group", "/etc/group"), ("hosts", "/etc/hosts")];
        own.into_iter().map(|(name, target)| Ok(Mount::following(&self.file(name), Access::Read)?.at(target))).collect()
    }

    fn guest(&self) -> PathBuf {
        self.file("guest")
    }

    pub fn empty_folder(&self) -> PathBuf {
        self.file("empty")
    }

    pub fn unreadable_file(&self) -> PathBuf {
        self.file("unreadable")
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn write(&self, guest: &Bundle, uid: u32, gid: u32) -> io::Result<()> {
        for (name, bytes) in &guest.files {
            let path = self.guest().join(name.as_ref());
            fs::create_dir_all(path.parent().unwrap_or(Path::new("/")))?;
            fs::write(path, bytes)?;
        }
        let asking = self.guest().join("bin/asking");
        for program in [&asking, &self.guest().join("git/git-lfs")] {
            fs::set_permissions(program, Permissions::from_mode(0o755))?;
        }
        ["git", "rm"].iter().try_for_each(|name| symlink("asking", asking.with_file_name(name)))?;
        // The first entry for an id is the one that counts.
        let name = |id| if id == 0 { "root" } else { "picket" };
        let (user, group) = (name(uid), name(gid));
        let passwd = format!("{user}:x:{uid}:{gid}::{HOME}:/bin/bash\nroot:x:0:0::/root:/bin/bash\n");
        fs::write(self.file("passwd"), passwd)?;
        fs::write(self.file("group"), format!("{group}:x:{gid}:\nroot:x:0:\n"))?;
        fs::write(self.file("hosts"), format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n"))?;
        fs::create_dir(self.empty_folder())?;
        fs::write(self.unreadable_file(), "")?;
        fs::set_permissions(self.unreadable_file(), Permissions::from_mode(0o000))
    }
}

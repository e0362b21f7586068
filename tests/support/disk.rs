//! A small disk that a test can fill: a tmpfs in a mount namespace of the test's own, which ends with it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::world::{Outcome, PI, World, run};

pub struct SmallDisk {
    /// Keeps the namespace alive until its input closes.
    holder: Child,
    folder: PathBuf,
}

impl SmallDisk {
    /// Mounts 256 KiB at `folder`, for the commands that this value makes.
    pub fn at(world: &World, folder: &Path) -> Self {
        fs::create_dir_all(folder).unwrap();
        let mut unshare = world.program("unshare");
        unshare.args(["--map-current-user", "--keep-caps", "--mount", "sh", "-c"]);
        unshare.arg("mount -t tmpfs -o size=256k tmpfs \"$0\" && echo mounted && read line").arg(folder);
        let mut holder = unshare.stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
        let mounted = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(mounted.is_some(), "cannot mount a tmpfs: these tests need user namespaces");
        Self { holder, folder: folder.to_owned() }
    }

    pub fn command(&self, world: &World, args: &[&str]) -> Command {
        let mut command = world.program("nsenter");
        command.args(["--user", "--mount", "--preserve-credentials", "--target", &self.holder.id().to_string()]);
        command.args(["env", "--chdir"]).arg(&world.project).arg(PI).args(args);
        command
    }

    pub fn pi(&self, world: &World, args: &[&str]) -> Outcome {
        run(&mut self.command(world, args))
    }

    /// Takes every free block. A file's last block may still have room.
    pub fn fill(&self) {
        let error = io::copy(&mut io::repeat(0), &mut File::create(self.filler()).unwrap()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    }

    pub fn free(&self) {
        fs::remove_file(self.filler()).unwrap();
    }

    fn filler(&self) -> PathBuf {
        format!("/proc/{}/root{}/filler", self.holder.id(), self.folder.display()).into()
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}

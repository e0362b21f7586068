//! The file that `--result` names. It may lie in the workspace, so it is reached only through its folder's handle.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use picket_sandbox::workspace::Workspace;
use picket_trust::files::{Beneath, is_absent, normalize};
use picket_trust::paths::Paths;

use crate::input::current_folder;

pub(super) struct ResultFile {
    path: PathBuf,
    /// The folder that is written in lies beneath this one.
    root: Beneath,
    folder: PathBuf,
    name: OsString,
}

impl ResultFile {
    /// Removes an earlier result, and makes sure before anything is spent that a new one can be written.
    pub fn reserve(path: &Path, paths: &Paths) -> anyhow::Result<Self> {
        let reserve = || {
            let cwd = current_folder()?;
            let whole = normalize(&cwd.join(paths.expand(path)));
            let (folder, name) = whole.parent().zip(whole.file_name()).context("it names no file")?;
            let workspace = Workspace::of(&cwd, paths)?.root;
            let root = if folder.starts_with(workspace.root()) { workspace } else { Beneath::open(folder)? };
            let folder = root.relative(folder).unwrap_or(Path::new(".")).to_owned();
            let file = Self { path: path.to_owned(), root, folder, name: name.to_owned() };
            let folder = file.root.dir().open_dir(&file.folder)?;
            match folder.symlink_metadata(name) {
                Ok(there) => anyhow::ensure!(there.is_file(), "it is not a regular file"),
                Err(error) if is_absent(&error) => {}
                Err(error) => return Err(error.into()),
            }
            file.replace(b"")?;
            folder.remove_file(name)?;
            Ok(file)
        };
        reserve().with_context(|| format!("cannot write the result to {}", path.display()))
    }

    pub fn write(&self, result: &serde_json::Value) -> anyhow::Result<()> {
        let written = self.replace(format!("{result:#}\n").as_bytes());
        written.with_context(|| format!("cannot write the result to {}", self.path.display()))
    }

    /// Whole or not at all. A link that is there is replaced, and never followed.
    fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        let (folder, draft) = (self.root.dir().open_dir(&self.folder)?, format!(".{}", uuid::Uuid::new_v4()));
        let written = folder.create(&draft)?.write_all(bytes).and_then(|()| folder.rename(&draft, &folder, &self.name));
        written.inspect_err(|_| drop(folder.remove_file(&draft)))
    }
}

//! The whole content of one small file or link, as the host judges and writes it.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use base64::prelude::*;
use cap_std::fs::OpenOptions;
use picket_trust::files::{TEXT_LIMIT, is_absent, open_regular};
use picket_trust::git;
use picket_trust::view::Trees;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use similar::TextDiff;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    Plain,
    Executable,
    Link,
}

impl Form {
    pub(super) fn of_git(mode: u32) -> Option<Self> {
        match mode {
            git::PLAIN_MODE => Some(Self::Plain),
            git::EXECUTABLE_MODE => Some(Self::Executable),
            git::LINK_MODE => Some(Self::Link),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub form: Form,
    /// For a link, its target.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub bytes: Vec<u8>,
}

fn to_base64<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl Content {
    /// `None` when nothing is there. It follows no link, and fails for a file of over 4 MiB.
    pub(super) fn read(trees: &Trees, path: &Path) -> io::Result<Option<Self>> {
        let read = || {
            let (folder, name) = trees.entry(path)?;
            if let Ok(target) = folder.read_link_contents(name) {
                return Ok(Self { form: Form::Link, bytes: target.as_os_str().as_bytes().to_vec() });
            }
            let (file, mut bytes) = (open_regular(&folder, name, OpenOptions::new().read(true))?, Vec::new());
            let form = if file.metadata()?.permissions().mode() & 0o100 == 0 { Form::Plain } else { Form::Executable };
            match file.take(TEXT_LIMIT + 1).read_to_end(&mut bytes)? as u64 {
                ..=TEXT_LIMIT => Ok(Self { form, bytes }),
                _ => Err(io::Error::from(io::ErrorKind::FileTooLarge)),
            }
        };
        read().map(Some).or_else(|error| if is_absent(&error) { Ok(None) } else { Err(error) })
    }

    /// Writes in place, so that a cover stays on. Missing folders are made, and no link is followed.
    pub(super) fn write(&self, trees: &Trees, path: &Path) -> io::Result<()> {
        trees.make_folder(path.parent().unwrap_or(path))?;
        let (folder, name) = trees.entry(path)?;
        if folder.symlink_metadata(name).is_ok_and(|old| old.is_symlink() || self.form == Form::Link) {
            folder.remove_file(name)?;
        }
        if self.form == Form::Link {
            return folder.symlink_contents(OsStr::from_bytes(&self.bytes), name);
        }
        let file = open_regular(&folder, name, OpenOptions::new().write(true).create(true))?;
        let old = file.metadata()?;
        let mode = old.permissions().mode();
        if (mode & 0o100 != 0) != (self.form == Form::Executable) {
            let mode = if self.form == Form::Executable { mode | (mode & 0o444) >> 2 } else { mode & !0o111 };
            file.set_permissions(PermissionsExt::from_mode(mode))?;
        }
        // What makes the file longer goes first, so a full disk leaves the old content whole.
        let (start, rest) = self.bytes.split_at(self.bytes.len().min(old.len() as usize));
        file.write_all_at(rest, old.len()).inspect_err(|_| drop(file.set_len(old.len())))?;
        file.write_all_at(start, 0)?;
        file.set_len(self.bytes.len() as u64)
    }

    pub fn digest(&self) -> String {
        let kind = if self.form == Form::Link { "link" } else { "file" };
        format!("{kind}:{}", hex::encode(Sha256::digest(&self.bytes)))
    }

    /// For a question. `None` stands for no file.
    pub(super) fn diff(old: Option<&Self>, new: Option<&Self>) -> String {
        let shown = |content: Option<&Self>| {
            content.map_or_else(String::new, |Self { form, bytes }| match (form, String::from_utf8_lossy(bytes)) {
                (Form::Plain, text) => text.into_owned(),
                (Form::Executable, text) => format!("(executable)\n{text}"),
                (Form::Link, text) => format!("(a link to {text})\n"),
            })
        };
        let (old, new) = (shown(old), shown(new));
        TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old, &new).unified_diff().to_string()
    }
}

//! The stored sessions, for a picker and for lookups by id.

use std::cmp::Reverse;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cap_std::fs::{OpenOptions, OpenOptionsExt};
use encoding_rs::UTF_8;
use picket_models::Message;

use super::SessionStore;
use super::entry::{Header, from_line};
use super::journal::SESSION_LIMIT;
use super::parse::parse;
use super::tree::Tree;

const HEADER_LIMIT: u64 = 64 << 10;
/// How much of a session's first message a picker gets.
const PREVIEW_CHARS: usize = 500;

#[derive(Clone, Debug)]
pub struct SessionInfo {
    pub path: PathBuf,
    pub cwd: PathBuf,
    pub name: Option<String>,
    pub modified: jiff::Timestamp,
    pub message_count: usize,
    pub first_message: String,
}

impl SessionStore {
    /// The sessions of `cwd`, or of every folder, the newest first. This reads each file whole.
    pub fn list(&self, cwd: Option<&Path>) -> Vec<SessionInfo> {
        self.headers(cwd).filter_map(|(path, _)| self.describe(path)).collect()
    }

    fn describe(&self, path: PathBuf) -> Option<SessionInfo> {
        let parsed = parse(self.files.read(&path, SESSION_LIMIT).ok()??.into(), &path).ok()?;
        let first_message = parsed.entries.iter().find_map(|entry| match entry.message()?.as_ref() {
            Message::User(message) => Some(message.content.text().chars().take(PREVIEW_CHARS).collect()),
            _ => None,
        });
        let message_count = parsed.entries.iter().filter(|entry| entry.tag() == "message").count();
        let mut names = Tree::default();
        parsed
            .entries
            .into_iter()
            .filter(|entry| entry.tag() == "session_info")
            .for_each(|entry| names.push(entry, false));
        Some(SessionInfo {
            modified: self.modified(&path)?.try_into().ok()?,
            path,
            cwd: parsed.header.cwd.into(),
            name: names.name,
            message_count,
            first_message: first_message.unwrap_or_default(),
        })
    }

    /// The newest first. A header is read only when the iterator gets to it.
    pub(super) fn headers<'a>(&'a self, cwd: Option<&'a Path>) -> impl Iterator<Item = (PathBuf, Header)> + 'a {
        let inside =
            |dir: PathBuf| self.files.list(&dir).unwrap_or_default().into_iter().map(move |name| dir.join(name));
        let dirs = match (cwd, &self.shared_dir) {
            (Some(cwd), _) => vec![self.dir(cwd)],
            (None, Some(shared)) => vec![shared.clone()],
            (None, None) => inside(self.root()).collect(),
        };
        let mut paths: Vec<_> = dirs.into_iter().flat_map(inside).collect();
        paths.retain(|path| path.extension().is_some_and(|ending| ending == "jsonl"));
        paths.sort_by_cached_key(|path| Reverse((self.modified(path), path.clone())));
        // Two folders can share a name here, as /a/b and /a-b do, so the header decides.
        let belongs =
            move |header: &Header| cwd.is_none_or(|cwd| header.cwd.is_empty() || Path::new(&header.cwd) == cwd);
        paths.into_iter().filter_map(move |path| self.header(&path).filter(belongs).map(|header| (path, header)))
    }

    /// Reads no more of the file than its start. `None` when that is no header.
    pub fn header(&self, path: &Path) -> Option<Header> {
        let place = self.files.locate(path).ok()?;
        let never_block = rustix::fs::OFlags::NONBLOCK.bits().cast_signed();
        let file = place.dir().open_with(&place.relative, OpenOptions::new().read(true).custom_flags(never_block));
        let mut start = Vec::new();
        file.ok()?.take(HEADER_LIMIT).read_to_end(&mut start).ok()?;
        from_line(UTF_8.decode_with_bom_removal(&start).0.trim_start().lines().next()?.as_bytes()).ok()
    }

    fn modified(&self, path: &Path) -> Option<SystemTime> {
        let place = self.files.locate(path).ok()?;
        Some(place.dir().metadata(&place.relative).ok()?.modified().ok()?.into_std())
    }
}

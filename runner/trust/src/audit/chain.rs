//! Appending to the log, whatever other runs do and wherever this one is killed.
//!
//! Beside the log lies its head: the number and hash of the last record, and the log's length. It is the lock, it
//! saves reading the log, and it shows a cut-off end. A record is written first and the head second, so a killed
//! run leaves at most one record, whole or torn, past the head. A writer mends that and nothing else: any other
//! damage stays in the chain for `pi audit verify` to find.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::segments::sealed_name;
use super::{Record, VERSION};

/// The segment that records are added to.
pub(super) const ACTIVE: &str = "log.jsonl";

/// The head is padded to this size and overwritten in place: one write, which needs no free space.
const HEAD_BYTES: usize = 192;

#[derive(Debug)]
pub(super) struct Chain {
    folder: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Head {
    version: u32,
    pub seq: u64,
    pub hash: String,
    pub length: u64,
}

/// The fields that tie a record to the one before.
#[derive(Deserialize)]
pub(super) struct Tie {
    pub seq: u64,
    pub prev: String,
}

impl Head {
    pub fn start() -> Self {
        Self { version: VERSION, seq: 0, hash: "0".repeat(64), length: 0 }
    }

    pub fn read(file: &File) -> io::Result<Option<Self>> {
        let mut bytes = [0; HEAD_BYTES];
        let length = file.read_at(&mut bytes, 0)?;
        Ok(serde_json::from_slice(&bytes[..length]).ok())
    }

    fn write(&self, file: &File) -> io::Result<()> {
        let line = format!("{:1$}\n", serde_json::to_string(self)?, HEAD_BYTES - 1);
        file.write_all_at(line.as_bytes(), 0)
    }

    pub fn is_followed_by(&self, tie: &Tie) -> bool {
        tie.seq == self.seq.wrapping_add(1) && tie.prev == self.hash
    }

    /// Moves past `line`, which has its line end.
    pub fn advance(&mut self, seq: u64, line: &[u8]) {
        self.seq = seq;
        self.hash = hash_of(line.strip_suffix(b"\n").unwrap_or(line));
        self.length += line.len() as u64;
    }
}

/// `line` is without its line end.
pub(super) fn hash_of(line: &[u8]) -> String {
    hex::encode(Sha256::digest(line))
}

impl Chain {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn log_path(&self) -> PathBuf {
        self.folder.join(ACTIVE)
    }

    pub fn head_path(&self) -> PathBuf {
        self.folder.join("head.json")
    }

    /// Appends the record that `build` makes from its number and the hash before it. Returns that number.
    pub fn append(&self, build: impl FnOnce(u64, String) -> Record) -> io::Result<u64> {
        // Opened anew each time: the lock then parts threads as well, and a log that was moved away is not written on.
        let head_file = self.open(&self.head_path())?;
        head_file.lock()?;
        let log = self.open(&self.log_path())?;
        let mut head = settle(&head_file, &log)?;

        let (end, seq) = (head.length, head.seq.wrapping_add(1));
        let mut line = serde_json::to_vec(&build(seq, head.hash.clone()))?;
        line.push(b'\n');
        head.advance(seq, &line);
        let written = log.write_all_at(&line, end).and_then(|()| head.write(&head_file));
        if written.is_err() {
            log.set_len(end)?;
        }
        written.map(|()| seq)
    }

    /// Finishes the active segment. If this is killed half-way, the next writer finds no log, and starts one.
    pub fn seal(&self) -> io::Result<()> {
        let head_file = self.open(&self.head_path())?;
        head_file.lock()?;
        let head = settle(&head_file, &self.open(&self.log_path())?)?;
        let sealed = self.folder.join(sealed_name(head.seq));
        if head.length == 0 || sealed.try_exists()? {
            return Ok(());
        }
        fs::rename(self.log_path(), sealed)?;
        Head { length: 0, ..head }.write(&head_file)
    }

    /// Runs `work` while nobody writes the log or opens its segments.
    pub fn exclusively(&self, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let head_file = self.open(&self.head_path())?;
        head_file.lock()?;
        work()
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        let open = || File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
        open().or_else(|_| {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            open()
        })
    }
}

/// The head to append to, with `length` at the end of the log.
fn settle(head_file: &File, log: &File) -> io::Result<Head> {
    let length = log.metadata()?.len();
    let mut head = match Head::read(head_file)? {
        Some(head) if head.length == length => return Ok(head),
        Some(head) if head.length < length => take_up_tail(head, log)?,
        Some(head) => head,
        None => Head::start(),
    };
    head.length = end_last_line(log)?;
    head.write(head_file)?;
    Ok(head)
}

/// Keeps the whole record that a killed run left past the head, or drops the torn one.
fn take_up_tail(mut head: Head, log: &File) -> io::Result<Head> {
    let mut reader = BufReader::new(log);
    reader.seek(SeekFrom::Start(head.length))?;
    let mut line = Vec::new();
    while reader.read_until(b'\n', &mut line)? > 0 {
        if !line.ends_with(b"\n") {
            log.set_len(head.length)?;
            break;
        }
        match serde_json::from_slice::<Tie>(&line) {
            Ok(tie) if head.is_followed_by(&tie) => head.advance(tie.seq, &line),
            _ => break,
        }
        line.clear();
    }
    Ok(head)
}

/// Ends a line that was cut short, so that the next record stands alone. Returns the log's length.
fn end_last_line(log: &File) -> io::Result<u64> {
    let length = log.metadata()?.len();
    let mut last = [b'\n'];
    log.read_at(&mut last, length.saturating_sub(1))?;
    if last == [b'\n'] {
        return Ok(length);
    }
    log.write_all_at(b"\n", length)?;
    Ok(length + 1)
}

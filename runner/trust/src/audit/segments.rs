//! The log's files, and its lines as they were at one moment. Nothing here holds more than a line in memory.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::chain::{ACTIVE, Chain, Head};
use crate::files::is_absent;

const BLOCK: usize = 64 << 10;

/// The name of a finished segment whose last record is `seq`. Such names sort in the chain's order.
pub(super) fn sealed_name(seq: u64) -> String {
    format!("log-{seq:012}.jsonl")
}

/// The names of the finished segments in `folder`, oldest first.
pub(super) fn sealed(folder: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if is_absent(&error) => return Ok(Vec::new()),
        entries => entries?,
    };
    let is_sealed = |name: &str| {
        let number = name.strip_prefix("log-").and_then(|rest| rest.strip_suffix(".jsonl"));
        number.is_some_and(|number| number.parse::<u64>().is_ok())
    };
    let mut names = Vec::new();
    for entry in entries {
        names.extend(entry?.file_name().into_string().ok().filter(|name| is_sealed(name)));
    }
    names.sort();
    Ok(names)
}

pub(super) struct Segment {
    pub name: String,
    file: File,
    /// The part that has yet to be read.
    start: u64,
    end: u64,
}

impl Segment {
    pub fn open(folder: &Path, name: &str) -> io::Result<Option<Self>> {
        let Some(file) = open(&folder.join(name))? else { return Ok(None) };
        Ok(Some(Self { name: name.to_owned(), start: 0, end: file.metadata()?.len(), file }))
    }

    /// Hands `visit` each whole line and its offset, newest first, until it returns something.
    pub fn find_back<T>(&self, mut visit: impl FnMut(u64, &[u8]) -> Option<T>) -> io::Result<Option<T>> {
        // `pending` has the bytes from `offset` on that have not been handed out.
        let (mut offset, mut pending) = (self.end, Vec::new());
        while offset > 0 {
            let size = offset.min(BLOCK.max(pending.len()) as u64);
            offset -= size;
            let mut block = vec![0; size as usize];
            // A writer may have dropped a torn last line meanwhile. The zeros that stand for it end no line.
            self.file.read_at(&mut block, offset)?;
            block.append(&mut pending);
            pending = block;
            while let Some((_, before_last)) = pending.split_last() {
                let start = match memchr::memrchr(b'\n', before_last) {
                    Some(end_of_earlier) => end_of_earlier + 1,
                    None if offset == 0 => 0,
                    None => break,
                };
                let line = pending[start..].strip_suffix(b"\n");
                if let Some(found) = line.and_then(|line| visit(offset + start as u64, line)) {
                    return Ok(Some(found));
                }
                pending.truncate(start);
            }
        }
        Ok(None)
    }

    fn reader(mut self) -> io::Result<(String, BufReader<Take<File>>)> {
        self.file.seek(SeekFrom::Start(self.start))?;
        Ok((self.name, BufReader::with_capacity(BLOCK, self.file.take(self.end - self.start))))
    }
}

fn open(path: &Path) -> io::Result<Option<File>> {
    match File::open(path) {
        Err(error) if is_absent(&error) => Ok(None),
        opened => opened.map(Some),
    }
}

/// The log and its head at one moment.
#[derive(Default)]
pub(super) struct Lines {
    pub head: Option<Head>,
    ahead: VecDeque<Segment>,
    current: Option<(String, BufReader<Take<File>>)>,
    /// The number of the last line in its file, when reading began at the start.
    pub number: u64,
}

impl Lines {
    pub fn of(chain: &Chain) -> io::Result<Self> {
        let mut head_file = open(&chain.head_path())?;
        // A writer makes the head before the log, so a log that still has no head is never a race.
        if head_file.is_none() {
            if !chain.log_path().try_exists()? && sealed(chain.folder())?.is_empty() {
                return Ok(Self::default());
            }
            head_file = open(&chain.head_path())?;
        }
        head_file.as_ref().map(File::lock_shared).transpose()?;
        let head = head_file.as_ref().map(Head::read).transpose()?.flatten();
        let mut ahead = VecDeque::new();
        for name in sealed(chain.folder())?.iter().map(String::as_str).chain([ACTIVE]) {
            ahead.extend(Segment::open(chain.folder(), name)?);
        }
        Ok(Self { head, ahead, ..Self::default() })
    }

    pub fn only(segment: Segment) -> Self {
        Self { ahead: [segment].into(), ..Self::default() }
    }

    /// Looks from the end for the line after which to start. Says whether there was one; if not, all will be read.
    pub fn seek_back(&mut self, mut is_it: impl FnMut(&[u8]) -> bool) -> io::Result<bool> {
        for index in (0..self.ahead.len()).rev() {
            let start =
                self.ahead[index].find_back(|offset, line| is_it(line).then(|| offset + line.len() as u64 + 1))?;
            if let Some(start) = start {
                self.ahead[index].start = start;
                self.ahead.drain(..index);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The next whole line, with its line end. A torn last line is a record that a killed run never finished.
    pub fn next_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            if let Some((_, reader)) = &mut self.current {
                let mut line = Vec::new();
                reader.read_until(b'\n', &mut line)?;
                if line.ends_with(b"\n") {
                    self.number += 1;
                    return Ok(Some(line));
                }
            }
            let Some(segment) = self.ahead.pop_front() else { return Ok(None) };
            (self.current, self.number) = (Some(segment.reader()?), 0);
        }
    }

    /// The file that the last line was in.
    pub fn file(&self) -> &str {
        self.current.as_ref().map_or(ACTIVE, |(name, _)| name)
    }
}

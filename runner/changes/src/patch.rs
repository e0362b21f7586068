//! Changes as a list of files, and as a patch that `git apply` takes.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flate2::write::ZlibEncoder;
use picket_trust::git::{self, ObjectId};
use serde::Serialize;
use similar::{Algorithm, DiffOp, DiffTag};

use crate::tree::{Difference, Kind, Node, Reader};
use crate::{Changes, ChangesError, Checkpoint, Result, git_state};

/// A larger file counts as binary.
const TEXT_LIMIT: u64 = 8 << 20;
const CONTEXT: usize = 3;
const BASE85: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Added,
    Modified,
    Deleted,
    Renamed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileChange {
    /// From the workspace's root.
    pub path: PathBuf,
    /// Another than `path` after a rename.
    pub old_path: PathBuf,
    pub status: Status,
    /// Whether an apply leaves it out unless it is named.
    pub is_withheld: bool,
    from: Option<Node>,
    to: Option<Node>,
}

fn git_mode(node: Node) -> u32 {
    match node.kind {
        Kind::Link => git::LINK_MODE,
        _ if node.mode & 0o100 != 0 => git::EXECUTABLE_MODE,
        _ => git::PLAIN_MODE,
    }
}

/// The files among `changes`. One that has moved with its content unchanged is a rename.
pub(crate) fn files<'a>(changes: impl Iterator<Item = (&'a Difference, bool)>, workspace: &Path) -> Vec<FileChange> {
    let mut files = BTreeMap::new();
    let mut deleted: HashMap<_, Vec<_>> = HashMap::new();
    for (change, is_withheld) in changes.filter(|(change, _)| change.has_content()) {
        let Ok(path) = change.path.strip_prefix(workspace).map(Path::to_owned) else { continue };
        let (from, to) = (change.from.filter(|it| !it.is_folder()), change.to.filter(|it| !it.is_folder()));
        let status = match (from, to) {
            (None, _) => Status::Added,
            (_, None) => Status::Deleted,
            _ => Status::Modified,
        };
        if let Some(from) = from.filter(|from| to.is_none() && from.kind == Kind::File && from.size > 0 && !is_withheld)
        {
            deleted.entry(from.id).or_default().push(path.clone());
        }
        files.insert(path.clone(), FileChange { old_path: path.clone(), path, status, is_withheld, from, to });
    }
    let added = files.values().filter(|file| file.status == Status::Added && !file.is_withheld);
    let added: Vec<_> =
        added.filter_map(|file| Some((file.path.clone(), file.to.filter(|to| to.kind == Kind::File)?.id))).collect();
    for (path, id) in added {
        let source = deleted.get_mut(&id).and_then(Vec::pop).and_then(|old| files.remove(&old));
        if let Some((source, file)) = source.zip(files.get_mut(&path)) {
            (file.old_path, file.from, file.status) = (source.path, source.from, Status::Renamed);
        }
    }
    files.into_values().collect()
}

/// As git quotes a path.
fn quoted(prefix: &str, path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes();
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && !b"\"\\".contains(byte);
    let text: String = bytes
        .iter()
        .map(|byte| if is_plain(byte) { char::from(*byte).to_string() } else { format!("\\{byte:03o}") })
        .collect();
    // Git cannot tell where an unquoted name with a space ends in every header.
    if bytes.iter().all(|byte| is_plain(byte) && *byte != b' ') {
        format!("{prefix}{text}")
    } else {
        format!("\"{prefix}{text}\"")
    }
}

fn lines(bytes: &[u8]) -> Vec<&[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n').collect()
}

fn operations(old: &[&[u8]], new: &[&[u8]]) -> Vec<DiffOp> {
    similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + Duration::from_secs(2)))
}

impl Changes {
    pub fn files_of(&mut self, checkpoint: &Checkpoint) -> Result<Vec<FileChange>> {
        let _lock = self.lock()?;
        let changes = Reader::new(&self.store).differences(checkpoint.before, checkpoint.after)?;
        let changes = changes.iter().filter(|change| git_state::part(&change.path, &checkpoint.roots).is_none());
        Ok(files(changes.map(|change| (change, false)), &self.workspace))
    }

    /// The lines added and removed. `None` for a binary file.
    pub fn count_lines(&self, file: &FileChange) -> Result<Option<(usize, usize)>> {
        Ok(self.texts(file.from, file.to)?.map(|(old, new)| {
            let changed =
                operations(&lines(&old), &lines(&new)).into_iter().filter(|step| step.tag() != DiffTag::Equal);
            changed.fold((0, 0), |(added, removed), step| {
                (added + step.new_range().len(), removed + step.old_range().len())
            })
        }))
    }

    /// Without `with_binary`, a binary file gets one line, for a reader.
    pub fn write_patch(&self, file: &FileChange, with_binary: bool, out: &mut dyn Write) -> Result<()> {
        match (file.from, file.to) {
            _ if [file.from, file.to].iter().flatten().any(|node| node.kind == Kind::Unstored) => {
                let note = format!(
                    "# {} has changed, but is too large or no regular file, so it is not here.",
                    quoted("", &file.path)
                );
                writeln!(out, "{note}").map_err(ChangesError::Output)
            }
            (Some(from), Some(to)) if from.kind != to.kind => {
                self.write_part(file, Some(from), None, with_binary, out)?;
                self.write_part(file, None, Some(to), with_binary, out)
            }
            // Git knows of no other mode than the one that makes a file a program.
            (Some(from), Some(to))
                if from.id == to.id && git_mode(from) == git_mode(to) && file.status != Status::Renamed =>
            {
                Ok(())
            }
            (from, to) => self.write_part(file, from, to, with_binary, out),
        }
    }

    fn write_part(
        &self,
        file: &FileChange,
        from: Option<Node>,
        to: Option<Node>,
        with_binary: bool,
        out: &mut dyn Write,
    ) -> Result<()> {
        let (old, new) = (quoted("a/", &file.old_path), quoted("b/", &file.path));
        let mut head = format!("diff --git {old} {new}\n");
        head += &match (from.map(git_mode), to.map(git_mode)) {
            (None, Some(mode)) => format!("new file mode {mode:o}\n"),
            (Some(mode), None) => format!("deleted file mode {mode:o}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old:o}\nnew mode {new:o}\n"),
            _ => String::new(),
        };
        if file.status == Status::Renamed {
            head += &format!(
                "similarity index 100%\nrename from {}\nrename to {}\n",
                quoted("", &file.old_path),
                quoted("", &file.path)
            );
        }
        if from.map(|from| from.id) == to.map(|to| to.id) {
            return out.write_all(head.as_bytes()).map_err(ChangesError::Output);
        }
        let kept_mode = from
            .zip(to)
            .filter(|(from, to)| git_mode(*from) == git_mode(*to))
            .map(|(it, _)| format!(" {:o}", git_mode(it)));
        head += &format!("index {}..{}{}\n", self.blob(from)?, self.blob(to)?, kept_mode.unwrap_or_default());
        let side = |node: Option<Node>, name| if node.is_some() { name } else { "/dev/null".to_owned() };
        let written = match self.texts(from, to)? {
            Some((before, after)) if before == after => out.write_all(head.as_bytes()),
            Some((before, after)) => write!(out, "{head}--- {}\n+++ {}\n", side(from, old), side(to, new))
                .and_then(|()| write_hunks(&before, &after, out)),
            None if !with_binary => {
                writeln!(out, "{head}Binary files {} and {} differ", side(from, old), side(to, new))
            }
            None => {
                let content =
                    |node: Option<Node>| node.map(|node| Ok((node.size, self.store.reader(node.id)?))).transpose();
                let sides: [Result<_>; 2] = [content(to), content(from)];
                writeln!(out, "{head}GIT binary patch").map_err(ChangesError::Output)?;
                for side in sides {
                    let (size, content) = side?.unwrap_or((0, Box::new(io::empty())));
                    write_literal(size, content, out).map_err(ChangesError::Output)?;
                }
                Ok(())
            }
        };
        written.map_err(ChangesError::Output)
    }

    fn blob(&self, node: Option<Node>) -> Result<ObjectId> {
        let Some(node) = node else { return Ok(ObjectId::from([0; 20])) };
        git::hash_blob(node.size, self.store.reader(node.id)?).map_err(ChangesError::Output)
    }

    fn texts(&self, from: Option<Node>, to: Option<Node>) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        if [from, to].iter().flatten().any(|node| node.size > TEXT_LIMIT || node.kind == Kind::Unstored) {
            return Ok(None);
        }
        let read = |node: Option<Node>| node.map_or(Ok(Vec::new()), |node| self.store.get(node.id));
        Ok(Some((read(from)?, read(to)?)).filter(|(old, new)| !old.contains(&0) && !new.contains(&0)))
    }
}

fn write_hunks(old: &[u8], new: &[u8], out: &mut dyn Write) -> io::Result<()> {
    let (old, new) = (lines(old), lines(new));
    for hunk in similar::group_diff_ops(operations(&old, &new), CONTEXT) {
        let span = |range: fn(&DiffOp) -> std::ops::Range<usize>| {
            let count: usize = hunk.iter().map(|step| range(step).len()).sum();
            let start = hunk.iter().map(range).find(|lines| !lines.is_empty()).map_or(0, |lines| lines.start + 1);
            format!("{start},{count}")
        };
        writeln!(out, "@@ -{} +{} @@", span(DiffOp::old_range), span(DiffOp::new_range))?;
        for step in &hunk {
            let (before, after) = (&old[step.old_range()], &new[step.new_range()]);
            let parts = if step.tag() == DiffTag::Equal {
                [(b' ', before), (b' ', &[])]
            } else {
                [(b'-', before), (b'+', after)]
            };
            for (sign, line) in parts.iter().flat_map(|(sign, lines)| lines.iter().map(move |line| (*sign, *line))) {
                let end: &[u8] = if line.ends_with(b"\n") { b"" } else { b"\n\\ No newline at end of file\n" };
                out.write_all(&[&[sign], line, end].concat())?;
            }
        }
    }
    Ok(())
}

fn write_literal(size: u64, mut content: impl io::Read, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "literal {size}")?;
    let (mut packer, mut chunk) = (ZlibEncoder::new(Vec::new(), flate2::Compression::fast()), vec![0; 64 << 10]);
    while let count @ 1.. = content.read(&mut chunk)? {
        packer.write_all(&chunk[..count])?;
        let whole = packer.get_ref().len() / 52 * 52;
        write_base85(packer.get_mut().drain(..whole).as_slice(), out)?;
    }
    write_base85(&packer.finish()?, out)?;
    writeln!(out)
}

/// Each line starts with a letter for the number of its bytes.
fn write_base85(bytes: &[u8], out: &mut dyn Write) -> io::Result<()> {
    for part in bytes.chunks(52) {
        let mut line = vec![BASE85[9 + part.len()]];
        for group in part.chunks(4) {
            let number = u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            line.extend((0..5).rev().map(|power| BASE85[(number / 85_u32.pow(power) % 85) as usize]));
        }
        line.push(b'\n');
        out.write_all(&line)?;
    }
    Ok(())
}

//! From a session file's bytes to its entries, whatever its version and whatever a crash left of it.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use encoding_rs::UTF_8;
use serde_json::{Map, Value};

use super::SessionError;
use super::entry::{Entry, Header, VERSION, from_line};

/// Below this many items, threads cost more than they save.
const PARALLEL_FROM: usize = 512;

pub(super) struct Parsed {
    pub header: Header,
    pub entries: Vec<Arc<Entry>>,
    /// The numbers of the lines that are not entries, a torn last one apart.
    pub damaged: Vec<usize>,
    /// Whether the last line broke off.
    pub torn: bool,
    pub mend: Mend,
}

/// What the file needs before a line can be appended.
pub(super) enum Mend {
    Nothing,
    EndLine,
    CutTo(usize),
    /// An older version.
    Rewrite(Vec<u8>),
}

pub(super) fn parse(bytes: Bytes, path: &Path) -> Result<Parsed, SessionError> {
    let text = match UTF_8.decode_with_bom_removal(&bytes).0 {
        Cow::Borrowed(text) => bytes.slice_ref(text.as_bytes()),
        Cow::Owned(text) => Bytes::from(text),
    };
    let mut lines = split_lines(&text);
    let header = lines.first().and_then(|(_, line)| from_line::<Header>(line).ok());
    let mut header = header.ok_or_else(|| SessionError::NotASession { path: path.to_owned() })?;
    if header.version > VERSION {
        return Err(SessionError::Newer { path: path.to_owned(), version: header.version });
    }
    lines.remove(0);

    let unended = !text.ends_with(b"\n");
    let is_json = |line: &[u8]| serde_json::from_slice::<serde::de::IgnoredAny>(line).is_ok();
    let torn = lines.pop_if(|(_, line)| unended && !is_json(line)).is_some();
    let mend = if header.version < VERSION {
        migrate(&mut lines, header.version)?;
        header.version = VERSION;
        Mend::Rewrite(join_lines(&header, lines.iter().map(|(_, line)| &line[..]))?)
    } else if torn {
        Mend::CutTo(memchr::memrchr(b'\n', &bytes).map_or(0, |end| end + 1))
    } else if unended {
        Mend::EndLine
    } else {
        Mend::Nothing
    };

    let (mut entries, mut damaged) = (Vec::with_capacity(lines.len()), Vec::new());
    for parsed in on_all_cores(&lines, |(number, line)| Entry::parse(line.clone()).map(Arc::new).map_err(|_| *number)) {
        match parsed {
            Ok(entry) => entries.push(entry),
            Err(number) => damaged.push(number),
        }
    }
    Ok(Parsed { header, entries, damaged, torn, mend })
}

/// The lines that are not blank, with their numbers.
fn split_lines(text: &Bytes) -> Vec<(usize, Bytes)> {
    let mut start = 0;
    let lines = memchr::memchr_iter(b'\n', text).chain([text.len()]).map(|end| {
        let line = text.slice_ref(text[start..end].trim_ascii());
        start = end + 1;
        line
    });
    (1..).zip(lines).filter(|(_, line)| !line.is_empty()).collect()
}

pub(super) fn join_lines<'a>(header: &Header, lines: impl Iterator<Item = &'a [u8]>) -> serde_json::Result<Vec<u8>> {
    let mut text = serde_json::to_vec(header)?;
    text.push(b'\n');
    for line in lines {
        text.extend_from_slice(line);
        text.push(b'\n');
    }
    Ok(text)
}

/// Version 1 was a list without ids. Version 2 called a custom message a hook message.
fn migrate(lines: &mut [(usize, Bytes)], version: u32) -> serde_json::Result<()> {
    let mut ids: Vec<String> = Vec::new();
    let first_id = fastrand::u32(..);
    for (_, line) in lines {
        let Ok(mut entry) = from_line::<Map<String, Value>>(line) else { continue };
        if version < 2 {
            let id = format!("{:08x}", first_id.wrapping_add(ids.len() as u32));
            entry.insert("id".into(), id.as_str().into());
            entry.insert("parentId".into(), ids.last().cloned().into());
            ids.push(id);
            // The index counts the header.
            let kept = entry.shift_remove("firstKeptEntryIndex").and_then(|index| index.as_u64()?.checked_sub(1));
            if let Some(id) = kept.and_then(|index| ids.get(usize::try_from(index).ok()?)) {
                entry.insert("firstKeptEntryId".into(), id.as_str().into());
            }
        }
        if let Some(role) = entry.get_mut("message").and_then(|message| message.get_mut("role"))
            && role == "hookMessage"
        {
            *role = "custom".into();
        }
        *line = serde_json::to_vec(&entry)?.into();
    }
    Ok(())
}

/// `items.iter().map(work)`, shared among the cores when there are many items.
pub(super) fn on_all_cores<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let each = |items: &[T]| items.iter().map(&work).collect::<Vec<_>>();
    if items.len() < PARALLEL_FROM {
        return each(items);
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let shares: Vec<_> =
            items.chunks(items.len().div_ceil(cores)).map(|share| scope.spawn(|| each(share))).collect();
        shares
            .into_iter()
            .flat_map(|share| share.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

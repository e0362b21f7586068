//! The limits on what a tool shows the model.

use serde::Serialize;

pub const MAX_LINES: usize = 2000;
pub const MAX_BYTES: usize = 50 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Limit {
    Lines,
    Bytes,
}

/// Pi's `TruncationResult`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Truncation {
    pub content: String,
    pub truncated: bool,
    pub truncated_by: Option<Limit>,
    pub total_lines: usize,
    pub total_bytes: usize,
    pub output_lines: usize,
    pub output_bytes: usize,
    /// The kept text starts in the middle of a line.
    pub last_line_partial: bool,
    pub first_line_exceeds_limit: bool,
    pub max_lines: usize,
    pub max_bytes: usize,
}

impl Truncation {
    fn keeping(content: &str, of: &str, max_lines: usize, truncated_by: Option<Limit>) -> Self {
        Self {
            content: content.to_owned(),
            truncated: truncated_by.is_some(),
            truncated_by,
            total_lines: count_lines(of),
            total_bytes: of.len(),
            output_lines: count_lines(content),
            output_bytes: content.len(),
            last_line_partial: false,
            first_line_exceeds_limit: false,
            max_lines,
            max_bytes: MAX_BYTES,
        }
    }
}

/// Keeps the first whole lines that fit.
pub fn head(text: &str, max_lines: usize) -> Truncation {
    if fits(text, max_lines) {
        return Truncation::keeping(text, text, max_lines, None);
    }
    let (lines, bytes) = fitting(text.split_terminator('\n'), max_lines);
    let limit = if lines == max_lines { Limit::Lines } else { Limit::Bytes };
    Truncation {
        output_lines: lines,
        first_line_exceeds_limit: lines == 0,
        ..Truncation::keeping(&text[..bytes], text, max_lines, Some(limit))
    }
}

/// Keeps the last whole lines that fit. When those would be blank or none, it keeps the end of the line before them.
pub fn tail(text: &str) -> Truncation {
    if fits(text, MAX_LINES) {
        return Truncation::keeping(text, text, MAX_LINES, None);
    }
    let body = text.strip_suffix('\n').unwrap_or(text);
    let (lines, bytes) = fitting(body.rsplit('\n'), MAX_LINES);
    let limit = if lines == MAX_LINES { Limit::Lines } else { Limit::Bytes };
    let whole_lines = &body[body.len() - bytes..];
    let partial = limit == Limit::Bytes && whole_lines.trim().is_empty() && body.len() > MAX_BYTES;
    let kept = if partial { &body[body.ceil_char_boundary(body.len() - MAX_BYTES)..] } else { whole_lines };
    Truncation {
        output_lines: lines + usize::from(partial),
        last_line_partial: partial,
        ..Truncation::keeping(kept, text, MAX_LINES, Some(limit))
    }
}

fn fits(text: &str, max_lines: usize) -> bool {
    text.len() <= MAX_BYTES && count_lines(text) <= max_lines
}

/// How many of the lines fit, and their size with the line ends between them.
fn fitting<'a>(lines: impl Iterator<Item = &'a str>, max_lines: usize) -> (usize, usize) {
    let (mut count, mut bytes) = (0, 0);
    for line in lines.take(max_lines) {
        let grown = bytes + line.len() + usize::from(count > 0);
        if grown > MAX_BYTES {
            break;
        }
        (count, bytes) = (count + 1, grown);
    }
    (count, bytes)
}

fn count_lines(text: &str) -> usize {
    line_ends(text.as_bytes()) + usize::from(!text.is_empty() && !text.ends_with('\n'))
}

pub(super) fn line_ends(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

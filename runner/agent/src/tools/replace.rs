//! Finding and replacing passages. Whatever lies outside a passage stays byte for byte.

use std::ops::Range;

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub old_text: String,
    pub new_text: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplaceError {
    #[error("edits is empty. Give at least one replacement.")]
    NoEdits,
    #[error("edits[{0}].oldText is empty. To fill a whole file, use write.")]
    Empty(usize),
    #[error("edits[{0}].oldText is not in the file. Read the file again and copy the passage exactly.")]
    NotFound(usize),
    #[error("edits[{0}].oldText occurs more than once. Add neighbouring lines until it is unique.")]
    Ambiguous(usize),
    #[error("edits[{0}] and edits[{1}] overlap. Make them one edit.")]
    Overlap(usize, usize),
    #[error("the new text is the same as the old.")]
    NoChange,
}

/// Makes every replacement in `text`, or none. Line ends do not count in a match. A passage that is not found as
/// written is sought again with look-alike characters and spaces at line ends ignored.
pub fn replace_all(text: &str, edits: &[Replacement]) -> Result<String, ReplaceError> {
    if edits.is_empty() {
        return Err(ReplaceError::NoEdits);
    }
    let exact = Folded::new(text, Match::Exact);
    let mut loose = None;
    let mut found = Vec::new();
    for (index, edit) in edits.iter().enumerate() {
        let range = match exact.find(&edit.old_text, index) {
            Err(ReplaceError::NotFound(_)) => {
                loose.get_or_insert_with(|| Folded::new(text, Match::Loose)).find(&edit.old_text, index)
            }
            range => range,
        };
        found.push((range?, index));
    }
    found.sort_by_key(|(range, _)| range.start);
    if let Some([(_, first), (_, second)]) = found.windows(2).find(|pair| pair[0].0.end > pair[1].0.start) {
        return Err(ReplaceError::Overlap(*first, *second));
    }

    let (mut changed, mut done) = (String::with_capacity(text.len()), 0);
    for (range, index) in found {
        changed += &text[done..range.start];
        changed += &edits[index].new_text.replace("\r\n", "\n").replace('\n', line_end_near(text, range.start));
        done = range.end;
    }
    changed += &text[done..];
    if changed == text { Err(ReplaceError::NoChange) } else { Ok(changed) }
}

fn line_end_near(text: &str, at: usize) -> &'static str {
    let end = text[at..].find('\n').map(|offset| at + offset).or_else(|| text.rfind('\n'));
    if end.is_some_and(|end| text[..end].ends_with('\r')) { "\r\n" } else { "\n" }
}

#[derive(Clone, Copy, PartialEq)]
enum Match {
    Exact,
    Loose,
}

/// A text as it is compared, with the way back to the original's offsets.
struct Folded {
    text: String,
    kind: Match,
    /// Each stretch that was rewritten: where it is here, and where it ends in the original.
    rewritten: Vec<(Range<usize>, usize)>,
}

impl Folded {
    fn new(original: &str, kind: Match) -> Self {
        let mut folded = Self { text: String::with_capacity(original.len()), kind, rewritten: Vec::new() };
        let mut at = 0;
        for line in original.split_inclusive('\n') {
            let body = match line.strip_suffix('\n') {
                Some(body) if kind == Match::Loose => body.trim_end(),
                Some(body) => body.strip_suffix('\r').unwrap_or(body),
                None => line,
            };
            folded.push_body(body, at);
            at += line.len();
            if body.len() < line.len() {
                folded.text.push('\n');
            }
            if body.len() + 1 < line.len() {
                folded.rewritten.push((folded.text.len() - 1..folded.text.len(), at));
            }
        }
        folded
    }

    fn push_body(&mut self, body: &str, at: usize) {
        if self.kind == Match::Exact || body.is_ascii() {
            return self.text.push_str(body);
        }
        for (offset, letter) in body.char_indices() {
            let start = self.text.len();
            unicode_normalization::char::decompose_compatible(letter, |part| self.text.push(plain(part)));
            if !letter.is_ascii() {
                self.rewritten.push((start..self.text.len(), at + offset + letter.len_utf8()));
            }
        }
    }

    /// The one place in the original where `passage` is.
    fn find(&self, passage: &str, index: usize) -> Result<Range<usize>, ReplaceError> {
        let passage = Self::new(passage, self.kind).text;
        let first = passage.chars().next().ok_or(ReplaceError::Empty(index))?;
        let start = self.text.find(&passage).ok_or(ReplaceError::NotFound(index))?;
        if self.text[start + first.len_utf8()..].contains(&passage) {
            return Err(ReplaceError::Ambiguous(index));
        }
        let ends = self.original(start).zip(self.original(start + passage.len()));
        ends.map(|(start, end)| start..end).ok_or(ReplaceError::NotFound(index))
    }

    /// `None` in the middle of what one character became.
    fn original(&self, offset: usize) -> Option<usize> {
        let before = self.rewritten.partition_point(|(here, _)| here.start < offset);
        match self.rewritten[..before].last() {
            Some((here, end)) => offset.checked_sub(here.end).map(|past| end + past),
            None => Some(offset),
        }
    }
}

fn plain(letter: char) -> char {
    match letter {
        '\u{2018}'..='\u{201b}' => '\'',
        '\u{201c}'..='\u{201f}' => '"',
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        letter => letter,
    }
}

//! An edit's `details`, in the shape that Pi's renderers read.

use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};
use similar::{ChangeTag, DiffTag, TextDiff};

const CONTEXT: usize = 4;
/// After this long, a coarser diff will do.
const PATIENCE: Duration = Duration::from_secs(1);
/// The unchanged lines on each side of the changes that are compared too. A line takes some 50 bytes to compare.
const MARGIN: usize = 100;
/// Changes that are further apart than so many lines get no diff.
const MOST_LINES: usize = 500_000;

/// `diff` has a sign and a line number before each line; `patch` is a unified diff.
pub(super) fn details(path: &str, old: &str, new: &str) -> Option<Value> {
    let (old, new) = (old.replace("\r\n", "\n"), new.replace("\r\n", "\n"));
    let width = (line_ends(&old).max(line_ends(&new)) + 1).to_string().len();
    let gap = format!(" {:width$} ...", "");
    let (head, tail) = unchanged_ends(&old, &new);
    let (skipped, old, new) = (line_ends(&old[..head]), &old[head..old.len() - tail], &new[head..new.len() - tail]);
    if line_ends(old).max(line_ends(new)) > MOST_LINES {
        return None;
    }
    let changes = TextDiff::configure().timeout(PATIENCE).diff_lines(old, new);

    let (mut lines, mut patch, mut shown_to) = (Vec::new(), format!("--- {path}\n+++ {path}\n"), 0);
    for hunk in changes.unified_diff().context_radius(CONTEXT).iter_hunks() {
        let (first, last) = (hunk.ops().first()?, hunk.ops().last()?);
        let before = span(first.old_range().start..last.old_range().end, skipped);
        let after = span(first.new_range().start..last.new_range().end, skipped);
        patch += &format!("@@ -{before} +{after} @@\n{}", hunk.to_string().split_once('\n')?.1);
        if skipped + first.old_range().start > shown_to {
            lines.push(gap.clone());
        }
        shown_to = skipped + last.old_range().end;
        lines.extend(hunk.iter_changes().map(|change| {
            let index = if change.tag() == ChangeTag::Insert { change.new_index() } else { change.old_index() };
            let number = skipped + index.unwrap_or_default() + 1;
            format!("{}{number:>width$} {}", change.tag(), change.value().trim_end_matches('\n'))
        }));
    }
    if tail > 0 || shown_to < skipped + old.lines().count() {
        lines.push(gap);
    }
    let first_change = changes.ops().iter().find(|operation| operation.tag() != DiffTag::Equal);
    let first_line = first_change.map(|operation| skipped + operation.new_range().start + 1);
    Some(json!({ "diff": lines.join("\n"), "patch": patch, "firstChangedLine": first_line }))
}

fn line_ends(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

/// The bytes of the whole lines at the start, and at the end, that need no comparing.
fn unchanged_ends(old: &str, new: &str) -> (usize, usize) {
    let (old, new) = (old.as_bytes(), new.as_bytes());
    let head = old.iter().zip(new).take_while(|(one, other)| one == other).count();
    let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(|(one, other)| one == other).count();
    let before = memchr::memrchr_iter(b'\n', &old[..head]).nth(MARGIN).map_or(0, |end| end + 1);
    let after = memchr::memchr_iter(b'\n', &old[old.len() - tail..]).nth(MARGIN).map_or(0, |end| tail - end - 1);
    (before, after)
}

/// A range of lines as a hunk's header has it.
fn span(lines: Range<usize>, skipped: usize) -> String {
    match lines.len() {
        0 => format!("{},0", skipped + lines.start),
        1 => (skipped + lines.start + 1).to_string(),
        count => format!("{},{count}", skipped + lines.start + 1),
    }
}

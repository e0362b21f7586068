//! An edit's `details`, in the shape that Pi's renderers read.

use std::time::Duration;

use serde_json::{Value, json};
use similar::{ChangeTag, DiffTag, TextDiff};

const CONTEXT: usize = 4;
/// After this long, a coarser diff will do.
const PATIENCE: Duration = Duration::from_secs(1);

/// `diff` has a sign and a line number before each line; `patch` is a unified diff.
pub(super) fn details(path: &str, old: &str, new: &str) -> Value {
    let (old, new) = (old.replace("\r\n", "\n"), new.replace("\r\n", "\n"));
    let changes = TextDiff::configure().timeout(PATIENCE).diff_lines(old.as_str(), new.as_str());
    let width = old.split('\n').count().max(new.split('\n').count()).to_string().len();
    let gap = format!(" {:width$} ...", "");

    let (mut lines, mut shown_to) = (Vec::new(), 0);
    for operation in changes.grouped_ops(CONTEXT).iter().flatten() {
        if operation.old_range().start > shown_to {
            lines.push(gap.clone());
        }
        shown_to = operation.old_range().end.max(shown_to);
        lines.extend(changes.iter_changes(operation).map(|change| {
            let index = if change.tag() == ChangeTag::Insert { change.new_index() } else { change.old_index() };
            let number = index.unwrap_or_default() + 1;
            format!("{}{number:>width$} {}", change.tag(), change.value().trim_end_matches('\n'))
        }));
    }
    if shown_to < old.lines().count() {
        lines.push(gap);
    }
    let first_change = changes.ops().iter().find(|operation| operation.tag() != DiffTag::Equal);
    json!({
        "diff": lines.join("\n"),
        "patch": changes.unified_diff().context_radius(CONTEXT).header(path, path).to_string(),
        "firstChangedLine": first_change.map(|operation| operation.new_range().start + 1),
    })
}

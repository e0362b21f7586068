//! The result of a tool that returns a list: grep, find and ls.

use serde_json::{Map, Value, json};

use super::ToolResult;
use super::truncate::{self, MAX_BYTES};

#[derive(Default)]
pub(super) struct Listing {
    pub lines: Vec<String>,
    bytes: usize,
    notices: Vec<String>,
    details: Map<String, Value>,
}

/// A model's `limit` argument as a count.
pub(super) fn count(limit: Option<f64>, default: usize) -> usize {
    limit.map_or(default, |limit| (limit as usize).max(1))
}

impl Listing {
    pub fn push(&mut self, line: String) {
        self.bytes += line.len() + 1;
        self.lines.push(line);
    }

    /// Whether further lines would only be cut off.
    pub fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES + 1
    }

    pub fn note(&mut self, detail: &str, value: impl Into<Value>, notice: String) {
        if self.details.insert(detail.to_owned(), value.into()).is_none() {
            self.notices.push(notice);
        }
    }

    pub fn note_limit(&mut self, detail: &str, limit: usize) {
        self.note(detail, limit, format!("There are more than these {limit}. Raise limit or narrow the call."));
    }

    pub fn finish(mut self, if_empty: &str) -> ToolResult {
        let cut = truncate::head(&self.lines.join("\n"), u32::MAX as usize);
        if cut.truncated {
            self.note("truncation", json!(cut), "The list is cut at 50KB.".to_owned());
        }
        let mut text = if self.lines.is_empty() { if_empty.to_owned() } else { cut.content };
        if !self.notices.is_empty() {
            text += &format!("\n\n[{}]", self.notices.join(" "));
        }
        ToolResult { details: (!self.details.is_empty()).then(|| self.details.into()), ..ToolResult::text(text) }
    }
}

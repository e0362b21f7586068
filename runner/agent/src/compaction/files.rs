//! The files that the summarised part read and changed. They are listed exactly, and carried from summary to summary.

use std::collections::BTreeSet;

use picket_models::Message;
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct FileOperations {
    read: BTreeSet<String>,
    written: BTreeSet<String>,
    edited: BTreeSet<String>,
}

impl FileOperations {
    /// Takes over the lists of an earlier summary. An extension's details are its own.
    pub fn inherit(&mut self, details: Option<&Value>, from_hook: Option<bool>) {
        let Some(details) = details.filter(|_| from_hook != Some(true)) else { return };
        let paths =
            |list: &str| details[list].as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned);
        self.read.extend(paths("readFiles"));
        self.edited.extend(paths("modifiedFiles"));
    }

    pub fn note(&mut self, message: &Message) {
        match message {
            Message::Assistant(answer) => answer.tool_calls().for_each(|call| self.add(&call.name, &call.arguments)),
            Message::ToolResult(result) => {
                let nested = result.extra.get("nestedCalls").and_then(|nested| nested["calls"].as_array());
                for call in nested.into_iter().flatten() {
                    self.add(call["name"].as_str().unwrap_or_default(), &call["arguments"]);
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, tool: &str, arguments: &Value) {
        let paths = match tool {
            "read" => &mut self.read,
            "write" => &mut self.written,
            "edit" => &mut self.edited,
            _ => return,
        };
        paths.extend(arguments["path"].as_str().map(str::to_owned));
    }

    /// The summary with the lists at its end, and the same lists as an entry's `details`.
    pub fn append_to(&self, mut summary: String) -> (String, Value) {
        let modified: Vec<&str> = self.written.union(&self.edited).map(String::as_str).collect();
        let read: Vec<&str> = self.read.iter().map(String::as_str).filter(|path| !modified.contains(path)).collect();
        for (tag, paths) in [("read-files", &read), ("modified-files", &modified)] {
            if !paths.is_empty() {
                summary += &format!("\n\n<{tag}>\n{}\n</{tag}>", paths.join("\n"));
            }
        }
        (summary, json!({"readFiles": read, "modifiedFiles": modified}))
    }
}

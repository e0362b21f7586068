//! The `edit` tool.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Replacement, ToolError, ToolResult, ToolSpec, Toolbox, diff, replace_all};

/// The largest file that is edited.
const EDIT_LIMIT: u64 = 32 << 20;

#[derive(Deserialize)]
pub(super) struct Arguments {
    path: String,
    edits: Vec<Replacement>,
}

pub(super) fn spec() -> ToolSpec {
    let description = "Replaces passages of one file. Each oldText must occur once in the file as it is before the \
        call, and no two may overlap. Either all replacements are made or none is.";
    let parameters = json!({
        "type": "object",
        "required": ["path", "edits"],
        "properties": {
            "path": { "type": "string", "description": "The file, absolute or from the working folder" },
            "edits": {
                "type": "array",
                "description": "The replacements, at least one",
                "items": {
                    "type": "object",
                    "required": ["oldText", "newText"],
                    "properties": {
                        "oldText": { "type": "string", "description": "The passage, exactly as the file has it" },
                        "newText": { "type": "string", "description": "What takes its place" },
                    },
                },
            },
        },
    });
    ToolSpec::built_in("edit", "Replace passages of a file", description, parameters)
        .advising("Make all changes to one file in one edit call, each oldText just long enough to be unique.")
}

/// Accepts what models send in place of a list of edits: a JSON string, one object, or its fields at the top.
pub(super) fn prepare(mut arguments: Value) -> Value {
    let Some(fields) = arguments.as_object_mut() else { return arguments };
    if let Some(edits) = fields.get_mut("edits") {
        if let Some(parsed) = edits.as_str().and_then(|text| serde_json::from_str(text).ok()) {
            *edits = parsed;
        }
        if edits.is_object() {
            *edits = json!([edits.take()]);
        }
    }
    if ["oldText", "newText"].iter().all(|name| fields.get(*name).is_some_and(Value::is_string)) {
        let edit = json!({ "oldText": fields.shift_remove("oldText"), "newText": fields.shift_remove("newText") });
        match fields.entry("edits").or_insert(Value::Null) {
            Value::Array(edits) => edits.push(edit),
            other => *other = json!([edit]),
        }
    }
    arguments
}

pub(super) async fn run(toolbox: &Toolbox, Arguments { path, edits }: Arguments) -> Result<ToolResult, ToolError> {
    let file = toolbox.locate(&path);
    let (turn, old) = toolbox.take_turn(&file).await?;

    let bytes = old.whole(&turn.link, &file, EDIT_LIMIT).await.map_err(ToolError::doing("edit", &file))?;
    let old = String::from_utf8(bytes).map_err(|_| ToolError::NotText { path: path.clone() })?;
    let new = replace_all(&old, &edits).map_err(|cause| ToolError::Edit { path: path.clone(), cause })?;
    toolbox.write(&turn, &file, new.as_bytes()).await?;

    let count = if edits.len() == 1 { "1 passage".to_owned() } else { format!("{} passages", edits.len()) };
    let details = diff::details(&path, &old, &new);
    Ok(ToolResult { details, ..ToolResult::text(format!("Replaced {count} in {path}.")) })
}

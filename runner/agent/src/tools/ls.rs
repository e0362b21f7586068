//! The `ls` tool.

use picket_image::files::{FileKind, List};
use serde::Deserialize;
use serde_json::json;

use super::listing::{Listing, count};
use super::{ToolError, ToolResult, ToolSpec, Toolbox};

const DEFAULT_LIMIT: usize = 500;

#[derive(Deserialize)]
pub(super) struct Arguments {
    path: Option<String>,
    limit: Option<f64>,
}

pub(super) fn spec() -> ToolSpec {
    let description = "Lists one folder in alphabetical order, hidden names included. A folder's name ends in /.";
    let parameters = json!({
        "type": "object",
        "properties": {
            "path": { "type": "string", "description": "The folder. By default, the working folder" },
            "limit": { "type": "number", "description": "The most names to return. By default, 500" },
        },
    });
    ToolSpec::built_in("ls", "List a folder", description, parameters)
}

pub(super) async fn run(toolbox: &Toolbox, arguments: Arguments) -> Result<ToolResult, ToolError> {
    let link = toolbox.zone.link().await?;
    let path = toolbox.locate(arguments.path.as_deref().unwrap_or("."));
    let mut entries = link.call(List { path: path.clone() }).await.map_err(ToolError::doing("list", &path))?;
    entries.sort_by_cached_key(|entry| entry.name.to_lowercase());

    let (mut listing, limit) = (Listing::default(), count(arguments.limit, DEFAULT_LIMIT));
    if entries.len() > limit {
        listing.note_limit("entryLimitReached", limit);
    }
    for entry in entries.into_iter().take(limit) {
        listing.push(if entry.kind == FileKind::Directory { entry.name + "/" } else { entry.name });
    }
    Ok(listing.finish("(empty directory)"))
}

//! The `write` tool.

use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;

use super::{ToolError, ToolResult, ToolSpec, Toolbox};

/// How much of the old file tells its line ends.
const SAMPLE: u64 = 16 << 10;

#[derive(Deserialize)]
pub(super) struct Arguments {
    path: String,
    content: String,
}

pub(super) fn spec() -> ToolSpec {
    let description = "Creates a file, with any missing folders, or replaces all of its content. A replaced file \
        keeps its mode and its kind of line ends.";
    let parameters = json!({
        "type": "object",
        "required": ["path", "content"],
        "properties": {
            "path": { "type": "string", "description": "The file, absolute or from the working folder" },
            "content": { "type": "string", "description": "The whole new content" },
        },
    });
    ToolSpec::built_in("write", "Create or replace a file", description, parameters)
        .advising("Use write for a new file or a full rewrite, not for a small change.")
}

pub(super) async fn run(
    toolbox: &Toolbox,
    Arguments { path, mut content }: Arguments,
) -> Result<ToolResult, ToolError> {
    let file = toolbox.locate(&path);
    let (turn, mut old) = toolbox.take_turn(&file).await?;

    // A file that is missing or cannot be read has no style to keep.
    let mut start = Vec::new();
    let _ = (&mut old.bytes).take(SAMPLE).read_to_end(&mut start).await;
    drop(old);
    let sample = String::from_utf8_lossy(&start);
    let all_crlf = sample.contains('\n') && sample.matches('\n').count() == sample.matches("\r\n").count();
    let convert = all_crlf && content.contains('\n') && !content.contains('\r');
    if convert {
        content = content.replace('\n', "\r\n");
    }

    toolbox.write(&turn, &file, content.as_bytes()).await?;
    let note = if convert { ", with the CRLF line ends that it had" } else { "" };
    Ok(ToolResult::text(format!("Wrote {} bytes to {path}{note}.", content.len())))
}

//! What the model gets of a server's answer.

use base64::prelude::{BASE64_STANDARD, Engine};
use picket_models::Content;
use serde_json::{Value, json};

use crate::tools::Toolbox;

const TEXT_BYTES: usize = 20 << 10;
pub(super) const MOST_BLOCKS: usize = 1000;

/// Of a `CallToolResult`.
pub(super) async fn of_result(result: &Value, server: &str, toolbox: &Toolbox) -> Vec<Content> {
    let mut blocks = Vec::new();
    for block in result["content"].as_array().into_iter().flatten().take(MOST_BLOCKS) {
        blocks.push(match block["type"].as_str() {
            Some("text") => Content::text(block["text"].as_str().unwrap_or_default()),
            Some("resource") => of_resource(&block["resource"], toolbox).await,
            Some("resource_link") => Content::text(format!(
                "[A resource: {}. read_mcp_resource reads it from the server {server}]",
                block["uri"]
            )),
            _ => of_bytes(&block["data"], &block["mimeType"], toolbox).await,
        });
    }
    blocks.extend(
        result["content"]
            .get(MOST_BLOCKS)
            .map(|_| Content::text(format!("[Only the first {MOST_BLOCKS} blocks are shown]"))),
    );
    if blocks.is_empty() {
        blocks.push(Content::text(result.get("structuredContent").map_or("(no output)".to_owned(), Value::to_string)));
    }
    bounded(blocks, toolbox).await
}

pub(super) async fn of_resource(resource: &Value, toolbox: &Toolbox) -> Content {
    match resource["text"].as_str() {
        Some(text) => Content::text(text),
        None => of_bytes(&resource["blob"], &resource["mimeType"], toolbox).await,
    }
}

async fn of_bytes(data: &Value, kind: &Value, toolbox: &Toolbox) -> Content {
    if kind.as_str().is_some_and(|kind| kind.starts_with("image/"))
        && let Ok(image) = serde_json::from_value(json!({ "type": "image", "data": data, "mimeType": kind }))
    {
        return image;
    }
    let bytes = BASE64_STANDARD.decode(data.as_str().unwrap_or_default()).unwrap_or_default();
    Content::text(format!("[{} bytes of type {kind}. {}]", bytes.len(), saved(&bytes, toolbox).await))
}

/// Long text loses its middle. The whole of it is in a file of the tools zone.
pub(super) async fn bounded(blocks: Vec<Content>, toolbox: &Toolbox) -> Vec<Content> {
    let texts = blocks.iter().filter_map(|block| if let Content::Text(it) = block { Some(&*it.text) } else { None });
    let text = texts.collect::<Vec<_>>().join("\n");
    if text.len() <= TEXT_BYTES {
        return blocks;
    }
    let (head, tail) = (text.floor_char_boundary(TEXT_BYTES / 2), text.ceil_char_boundary(text.len() - TEXT_BYTES / 2));
    let (cut, place) = (text[head..tail].chars().count(), saved(text.as_bytes(), toolbox).await);
    let shown = format!("{}…{cut} chars truncated…{}\n\n[{place}]", &text[..head], &text[tail..]);
    std::iter::once(Content::text(shown))
        .chain(blocks.into_iter().filter(|it| !matches!(it, Content::Text(_))))
        .collect()
}

async fn saved(bytes: &[u8], toolbox: &Toolbox) -> String {
    match toolbox.keep(bytes).await {
        Ok(path) => format!("All of it is in {path}"),
        Err(error) => format!("It could not be saved: {error}"),
    }
}

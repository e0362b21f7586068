//! The `read` tool. A file of any size streams through, and only the lines asked for are kept.

use encoding_rs::Decoder;
use picket_image::files::{self, Reading};
use picket_models::{Content, ImageLimits};
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;

use super::truncate::{self, MAX_BYTES, MAX_LINES, Truncation};
use super::{ToolError, ToolResult, ToolSpec, Toolbox, with_notes};
use crate::resources::{IMAGE_LIMIT, Picture};
use picket_image::link::Link;

const CHUNK: u64 = 64 << 10;

#[derive(Deserialize)]
pub(super) struct Arguments {
    path: String,
    offset: Option<f64>,
    limit: Option<f64>,
}

pub(super) fn spec() -> ToolSpec {
    let description = "Shows a text file, or an image (PNG, JPEG, GIF, WebP). One call returns at most 2000 lines or \
        50KB of text, and says where to go on from.";
    let parameters = json!({
        "type": "object",
        "required": ["path"],
        "properties": {
            "path": { "type": "string", "description": "The file, absolute or from the working folder" },
            "offset": { "type": "number", "description": "The first line to show, counted from 1" },
            "limit": { "type": "number", "description": "How many lines to show at most" },
        },
    });
    ToolSpec::built_in("read", "Show a file", description, parameters)
        .advising("Look at files with read, not cat or sed.")
}

pub(super) async fn run(
    toolbox: &Toolbox,
    arguments: Arguments,
    limits: Option<ImageLimits>,
) -> Result<ToolResult, ToolError> {
    let link = toolbox.zone.link().await?;
    let path = toolbox.locate(&arguments.path);
    let shown = show(&link, &path, &arguments, limits).await;
    if matches!(&shown, Err(ToolError::Refused { cause, .. }) if cause.code() == Some("ENOENT"))
        && let Some(lent) = toolbox.surroundings.lend(&path).await
    {
        let copy = format!("/tmp/lent{path}");
        files::write(&link, &copy, &lent?).await.map_err(ToolError::doing("copy", &path))?;
        let note = format!("The user has lent this file. A copy is at {copy}");
        return with_notes(show(&link, &copy, &arguments, limits).await, &[note]);
    }
    shown
}

async fn show(
    link: &Link,
    path: &str,
    arguments: &Arguments,
    limits: Option<ImageLimits>,
) -> Result<ToolResult, ToolError> {
    let Reading { mut bytes, outcome } = files::open(link, path);
    // When the stream breaks, the outcome says why.
    let mut next = async |chunk: &mut Vec<u8>, size| (&mut bytes).take(size).read_to_end(chunk).await.unwrap_or(0);
    let mut chunk = Vec::new();
    next(&mut chunk, CHUNK).await;

    if Picture::is_one(&chunk) {
        next(&mut chunk, IMAGE_LIMIT).await;
        if chunk.len() as u64 <= IMAGE_LIMIT {
            outcome.await.map_err(ToolError::doing("read", path))?;
        }
        let picture = Picture::prepare(chunk, limits).await;
        let Picture { image, note } = picture.map_err(|cause| ToolError::Image { path: path.to_owned(), cause })?;
        let caption =
            format!("The image {} ({}) follows. {}", arguments.path, image.mime_type, note.unwrap_or_default());
        return Ok(ToolResult {
            content: vec![Content::text(caption.trim_end()), image.into()],
            ..ToolResult::default()
        });
    }

    let mut window = Window::new(arguments);
    while !chunk.is_empty() {
        window.feed(&chunk, false);
        chunk.clear();
        next(&mut chunk, CHUNK).await;
    }
    window.feed(&[], true);
    outcome.await.map_err(ToolError::doing("read", path))?;
    window.finish(path)
}

/// The lines from `first` up to `end`, counted from zero.
struct Window {
    decoder: Decoder,
    first: usize,
    end: usize,
    /// The start of the window's text: enough to fill the limits.
    text: String,
    bytes: usize,
    line: usize,
    in_line: bool,
}

impl Window {
    fn new(arguments: &Arguments) -> Self {
        let first = (arguments.offset.unwrap_or(1.0) as usize).saturating_sub(1);
        let end = arguments.limit.map_or(usize::MAX, |limit| first.saturating_add((limit as usize).max(1)));
        let decoder = encoding_rs::UTF_8.new_decoder();
        Self { decoder, first, end, text: String::new(), bytes: 0, line: 0, in_line: false }
    }

    fn feed(&mut self, chunk: &[u8], last: bool) {
        let mut decoded = String::with_capacity(self.decoder.max_utf8_buffer_length(chunk.len()).unwrap_or_default());
        let _ = self.decoder.decode_to_string(chunk, &mut decoded, last);
        for piece in decoded.split_inclusive('\n') {
            if (self.first..self.end).contains(&self.line) {
                self.bytes += piece.len();
                if self.text.len() <= 2 * MAX_BYTES {
                    self.text += piece;
                }
            }
            self.in_line = !piece.ends_with('\n');
            self.line += usize::from(!self.in_line);
        }
    }

    fn finish(self, path: &str) -> Result<ToolResult, ToolError> {
        let (lines, start) = (self.line + usize::from(self.in_line), self.first.saturating_add(1));
        if self.first >= lines.max(1) {
            return Err(ToolError::PastTheEnd { path: path.to_owned(), offset: start, lines });
        }
        let total_lines = self.end.min(lines) - self.first;
        let cut = Truncation { total_lines, total_bytes: self.bytes, ..truncate::head(&self.text, MAX_LINES) };
        let last = self.first + cut.output_lines;
        let text = if cut.first_line_exceeds_limit {
            let file = shlex::try_quote(path).unwrap_or_default();
            format!(
                "[Line {start} alone is over 50KB. See its start with bash: sed -n {start}p {file} | head -c {MAX_BYTES}]"
            )
        } else if last < lines {
            let shown =
                if cut.truncated { &cut.content } else { cut.content.strip_suffix('\n').unwrap_or(&cut.content) };
            format!("{shown}\n\n[Lines {start}-{last} of {lines} are shown. Go on with offset={}.]", last + 1)
        } else {
            cut.content.clone()
        };
        Ok(ToolResult { details: cut.truncated.then(|| json!({ "truncation": cut })), ..ToolResult::text(text) })
    }
}

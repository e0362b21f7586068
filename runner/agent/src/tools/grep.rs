//! The `grep` tool.

use picket_image::files::{FileKind, Stat};
use serde::Deserialize;
use serde_json::json;

use super::listing::{Listing, count};
use super::ripgrep::Ripgrep;
use super::{ToolError, ToolResult, ToolSpec, Toolbox};

const DEFAULT_LIMIT: usize = 100;
const LINE_CHARS: usize = 500;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Arguments {
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
    ignore_case: Option<bool>,
    literal: Option<bool>,
    context: Option<f64>,
    limit: Option<f64>,
}

pub(super) fn spec() -> ToolSpec {
    let description = "Searches inside files and returns each matching line with its path and number. Files that \
        .gitignore names are skipped. Long lines are cut at 500 characters, and the result at 50KB.";
    let parameters = json!({
        "type": "object",
        "required": ["pattern"],
        "properties": {
            "pattern": { "type": "string", "description": "A regular expression, in ripgrep's syntax" },
            "path": { "type": "string", "description": "The folder or file to search. By default, the working folder" },
            "glob": { "type": "string", "description": "Only files that match, such as *.rs or src/**/*.ts" },
            "ignoreCase": { "type": "boolean", "description": "Let upper and lower case match each other" },
            "literal": { "type": "boolean", "description": "Take the pattern as plain text" },
            "context": { "type": "number", "description": "Lines to show on each side of a match" },
            "limit": { "type": "number", "description": "The most matches to return. By default, 100" },
        },
    });
    ToolSpec::built_in("grep", "Search inside files", description, parameters)
}

pub(super) async fn run(toolbox: &Toolbox, arguments: Arguments) -> Result<ToolResult, ToolError> {
    let link = toolbox.zone.link().await?;
    let path = toolbox.locate(arguments.path.as_deref().unwrap_or("."));
    let kind = link.call(Stat { path: path.clone() }).await.map_err(ToolError::doing("search", &path))?.kind;
    let (folder, target) = match path.rsplit_once('/') {
        Some((folder, name)) if kind != FileKind::Directory => (format!("{folder}/"), format!("./{name}")),
        _ => (path.clone(), ".".to_owned()),
    };

    let context = arguments.context.unwrap_or_default() as u32;
    let context_flag = format!("--context={context}");
    let glob = arguments.glob.filter(|glob| !glob.is_empty());
    let glob = glob.map(|glob| format!("--glob={}", glob.trim_start_matches("./").replace("!./", "!")));
    let mut args = vec!["--line-number", "--with-filename", "--no-heading", "--no-context-separator", &context_flag];
    args.extend(["--max-columns=4000", "--max-columns-preview"]);
    args.extend(arguments.ignore_case.unwrap_or_default().then_some("--ignore-case"));
    args.extend(arguments.literal.unwrap_or_default().then_some("--fixed-strings"));
    args.extend(glob.as_deref());
    let mut search = Ripgrep::start(&link, &folder, &args, &[&arguments.pattern, &target], b'\n');

    let limit = count(arguments.limit, DEFAULT_LIMIT);
    let (mut listing, mut matches) = (Listing::default(), 0);
    // After the last match that is wanted, only its own context follows.
    let mut last: Option<(String, u64)> = None;
    while !listing.is_full()
        && let Some(record) = search.next(matches > 0).await?
    {
        let Some(line) = Line::parse(&record) else { continue };
        match &last {
            Some(_) if line.is_match => {
                listing.note_limit("matchLimitReached", limit);
                break;
            }
            Some((file, end)) if line.file != file || line.number > *end => continue,
            _ => line.add_to(&mut listing),
        }
        matches += usize::from(line.is_match);
        if line.is_match && matches == limit {
            last = Some((line.file.to_owned(), line.number.saturating_add(context.into())));
        }
    }
    Ok(listing.finish("No matches found"))
}

struct Line<'a> {
    file: &'a str,
    number: u64,
    is_match: bool,
    text: &'a str,
}

impl<'a> Line<'a> {
    /// ripgrep prints the path, a NUL, the number, `:` for a match or `-` for context, and the text.
    fn parse(record: &'a str) -> Option<Self> {
        let (file, rest) = record.split_once('\0')?;
        let (number, text) = rest.split_once([':', '-'])?;
        let (file, is_match) = (file.strip_prefix("./").unwrap_or(file), rest[number.len()..].starts_with(':'));
        Some(Self { file, number: number.parse().ok()?, is_match, text: text.trim_end_matches('\r') })
    }

    fn add_to(&self, listing: &mut Listing) {
        let Self { file, number, text, .. } = self;
        let mark = if self.is_match { ':' } else { '-' };
        match text.char_indices().nth(LINE_CHARS) {
            None => listing.push(format!("{file}{mark}{number}{mark} {text}")),
            Some((end, _)) => {
                listing.push(format!("{file}{mark}{number}{mark} {}... [truncated]", &text[..end]));
                listing.note("linesTruncated", true, "Some lines are cut; read shows them whole.".to_owned());
            }
        }
    }
}

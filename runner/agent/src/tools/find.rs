//! The `find` tool.

use std::collections::HashSet;

use globset::GlobBuilder;
use picket_image::files::Stat;
use serde::Deserialize;
use serde_json::json;

use super::listing::{Listing, count};
use super::ripgrep::Ripgrep;
use super::{ToolError, ToolResult, ToolSpec, Toolbox};

const DEFAULT_LIMIT: usize = 1000;

#[derive(Deserialize)]
pub(super) struct Arguments {
    pattern: String,
    path: Option<String>,
    limit: Option<f64>,
}

pub(super) fn spec() -> ToolSpec {
    let description = "Lists the files and folders whose path matches a glob, from the folder searched. Files that \
        .gitignore names are skipped. The result is cut at 50KB.";
    let parameters = json!({
        "type": "object",
        "required": ["pattern"],
        "properties": {
            "pattern": { "type": "string", "description": "A glob such as src/**/*.ts. One without a / matches names at any depth" },
            "path": { "type": "string", "description": "The folder to search. By default, the working folder" },
            "limit": { "type": "number", "description": "The most paths to return. By default, 1000" },
        },
    });
    ToolSpec::built_in("find", "Find files by name", description, parameters)
}

pub(super) async fn run(toolbox: &Toolbox, arguments: Arguments) -> Result<ToolResult, ToolError> {
    let folder = toolbox.locate(arguments.path.as_deref().unwrap_or("."));
    let pattern = arguments.pattern.trim_start_matches("./");
    let pattern = pattern.strip_prefix(&format!("{}/", folder.trim_end_matches('/'))).unwrap_or(pattern);
    let anywhere = if arguments.pattern.contains('/') { "" } else { "**/" };
    let glob = GlobBuilder::new(&format!("{anywhere}{pattern}"))
        .literal_separator(true)
        .case_insensitive(!pattern.contains(char::is_uppercase))
        .build()?
        .compile_matcher();

    let link = toolbox.zone.link().await?;
    link.call(Stat { path: format!("{folder}/.") }).await.map_err(ToolError::doing("search", &folder))?;
    let mut search = Ripgrep::start(&link, &folder, &["--files"], &[], b'\0');

    let limit = count(arguments.limit, DEFAULT_LIMIT);
    let (mut listing, mut folders) = (Listing::default(), HashSet::new());
    'search: while !listing.is_full()
        && let Some(file) = search.next(!listing.lines.is_empty()).await?
    {
        // ripgrep lists only files, so a folder is found by what it holds.
        let above =
            file.match_indices('/').filter(|(end, _)| glob.is_match(&file[..*end])).map(|(end, _)| &file[..=end]);
        let new_folders = above.filter(|folder| folders.insert((*folder).to_owned()));
        for path in new_folders.chain(glob.is_match(&file).then_some(file.as_str())) {
            if listing.lines.len() == limit {
                listing.note_limit("resultLimitReached", limit);
                break 'search;
            }
            listing.push(path.to_owned());
        }
    }
    listing.lines.sort();
    Ok(listing.finish("No files found"))
}

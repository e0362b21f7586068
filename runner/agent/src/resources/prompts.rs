//! Prompt templates: Markdown files that become `/name` commands.

use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::SourceInfo;
use super::frontmatter::Document;

const DESCRIPTION_CHARS: usize = 60;

#[derive(Clone, Debug)]
pub struct PromptTemplate {
    pub name: String,
    pub description: String,
    pub argument_hint: Option<String>,
    pub source_info: SourceInfo,
    content: String,
}

impl PromptTemplate {
    pub(super) fn parse(path: &Path, text: &str, source_info: SourceInfo, warnings: &mut Vec<String>) -> Option<Self> {
        let shown = source_info.path.display();
        let document =
            Document::parse(text).map_err(|error| warnings.push(format!("{shown}, {error}. It is skipped"))).ok()?;
        let first_line = document.body.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
        let description =
            document.text("description").unwrap_or_else(|| match first_line.char_indices().nth(DESCRIPTION_CHARS) {
                Some((end, _)) => format!("{}...", &first_line[..end]),
                None => first_line.to_owned(),
            });
        let name = path.file_stem()?.to_string_lossy().into_owned();
        let argument_hint = document.text("argument-hint");
        Some(Self { name, description, argument_hint, source_info, content: document.body })
    }

    /// The template with `$1`, `$@`, `$ARGUMENTS`, `${1:-default}`, `${@:N}` and `${@:N:L}` filled in. An argument is
    /// never searched for more of them.
    pub(super) fn fill(&self, arguments: &str) -> String {
        static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
            let which = "[0-9]+|@|ARGUMENTS";
            let forms = format!(
                r"(?<bare>{which})|\{{(?<named>{which}):-(?<default>[^}}]*)\}}|\{{@:(?<from>[0-9]+)(:(?<count>[0-9]+))?\}}"
            );
            Regex::new(&format!(r"\$({forms})")).expect("the pattern is valid")
        });
        let arguments = split_arguments(arguments);
        let span = |from: usize, count| {
            arguments.iter().skip(from.saturating_sub(1)).take(count).cloned().collect::<Vec<_>>().join(" ")
        };
        let filled = PLACEHOLDER.replace_all(&self.content, |found: &Captures| {
            let number = |name| found.name(name).map(|digits| digits.as_str().parse().unwrap_or(usize::MAX));
            let value = match found.name("bare").or(found.name("named")).map(|which| which.as_str()) {
                Some("@" | "ARGUMENTS") => arguments.join(" "),
                Some(_) => {
                    number("bare").or(number("named")).filter(|&at| at > 0).map(|at| span(at, 1)).unwrap_or_default()
                }
                None => span(number("from").unwrap_or(1), number("count").unwrap_or(usize::MAX)),
            };
            found.name("default").filter(|_| value.is_empty()).map_or(value, |default| default.as_str().to_owned())
        });
        filled.into_owned()
    }
}

/// Splits at spaces. A quote counts only at the start of an argument and only if it is closed, so prose stays whole.
fn split_arguments(text: &str) -> Vec<String> {
    let (mut arguments, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let (quoted, after) = unquote(rest).unwrap_or((String::new(), rest));
        let (word, after) = after.split_once(char::is_whitespace).unwrap_or((after, ""));
        arguments.push(quoted + word);
        rest = after.trim_start();
    }
    arguments
}

/// The quoted text at the start of `text`, and what follows it.
fn unquote(text: &str) -> Option<(String, &str)> {
    let quote = text.get(..1).filter(|first| ["\"", "'"].contains(first))?;
    let inner = &text[1..];
    let (end, _) = inner.match_indices(quote).find(|(at, _)| !inner[..*at].ends_with('\\'))?;
    Some((inner[..end].replace(&format!("\\{quote}"), quote), &inner[end + 1..]))
}

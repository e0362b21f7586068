//! A tool call and its result: the built-in look, and the frame around a renderer's.

use std::path::Path;
use std::sync::Arc;

use picket_image::messages::ui::{Rendered, Subject};
use picket_models::{Message, ToolResultMessage, text_of};
use ratatui::style::Style;
use ratatui::text::Line;
use serde_json::{Value, json};

use super::{Arguments, Context, PANEL_EDGES, panel, picture};
use crate::diff;
use crate::keys::Action;
use crate::lines::{self, Lines};
use crate::text::Clean;
use crate::theme::{Theme, Token};

const FOLDED_LINES: usize = 8;
const FOLDED_DIFF_LINES: usize = 60;
/// The sandbox's notes are among so many lines at an output's end.
const MOST_NOTES: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Arriving(Arguments),
    Waiting,
    Running,
    Done,
    /// The run ended before the tool had a result.
    Abandoned,
}

pub struct ToolRow {
    pub call_id: String,
    pub name: String,
    pub args: Value,
    /// A tool result message: partial while the tool runs.
    pub result: Option<Arc<Message>>,
    pub progress: Progress,
}

impl ToolRow {
    fn outcome(&self) -> Option<&ToolResultMessage> {
        match self.result.as_deref()? {
            Message::ToolResult(result) => Some(result),
            _ => None,
        }
    }

    fn failed(&self) -> bool {
        self.outcome().is_some_and(|result| result.is_error)
    }

    /// What a zone's renderer is given.
    pub fn subject(&self) -> Subject {
        let partial = if let Progress::Arriving(arguments) = &self.progress { Some(arguments.so_far()) } else { None };
        Subject::Tool {
            name: self.name.clone(),
            call_id: self.call_id.clone(),
            whole: partial.is_none(),
            args: partial.unwrap_or_else(|| self.args.clone()),
            result: self.outcome().map(|result| match &result.details {
                Some(details) => json!({ "content": result.content, "details": details }),
                None => json!({ "content": result.content }),
            }),
            started: !matches!(self.progress, Progress::Arriving(_) | Progress::Waiting),
            done: self.progress == Progress::Done,
            failed: self.failed(),
        }
    }

    pub(super) fn render(&self, remote: &Rendered, told: &[String], context: &mut Context) -> Lines {
        let theme = context.theme;
        let args = match &self.progress {
            Progress::Arriving(arguments) => &arguments.so_far(),
            _ => &self.args,
        };
        let mut lines = remote.call.as_deref().map_or_else(|| self.call(args, context), lines::foreign);
        lines.extend(remote.body.as_deref().map_or_else(|| self.body(args, told, context), lines::foreign));
        let (edge, background) = match self.progress {
            _ if remote.own_shell => return lines,
            _ if self.failed() => (Token::Error, Token::ToolErrorBg),
            Progress::Done => (Token::Success, Token::ToolSuccessBg),
            Progress::Abandoned => (Token::Dim, Token::ToolPendingBg),
            _ => (Token::Warning, Token::ToolPendingBg),
        };
        panel(lines, theme.fg(edge), theme.bg(background))
    }

    fn call(&self, args: &Value, context: &Context) -> Lines {
        let theme = context.theme;
        let (title, subject) = headline(&self.name, args);
        let style = if self.name == "bash" { theme.fg(Token::ToolTitle).bold() } else { theme.fg(Token::Accent) };
        let mut lines: Lines = Clean::review(&subject).to_lines().into_iter().map(|line| line.style(style)).collect();
        lines[0] =
            lines::prefixed(lines::span(&format!("{title} "), theme.fg(Token::ToolTitle).bold()), lines[0].clone());
        if let Some((note, last)) = self.note().zip(lines.last_mut()) {
            last.push_span(lines::span(&format!("  {note}"), theme.fg(Token::Dim).not_bold()));
        }
        fold(lines, Keep::First(FOLDED_LINES), context)
    }

    fn note(&self) -> Option<String> {
        match &self.progress {
            Progress::Arriving(it) => Some(format!("{} bytes so far", lines::short_count(it.bytes as u64))),
            Progress::Abandoned => Some("not finished".to_owned()),
            _ if self.failed() => Some("failed".to_owned()),
            _ if self.name == "read" => {
                let count = text_of(&self.outcome()?.content).lines().count();
                let from = self.args["offset"].as_u64().map(|line| format!(" from line {line}")).unwrap_or_default();
                Some(format!("{count} line{}{from}", if count == 1 { "" } else { "s" }))
            }
            _ => self
                .outcome()?
                .duration_ms
                .filter(|took| *took >= 1_000)
                .map(|took| format!("{:.1}s", took as f64 / 1e3)),
        }
    }

    fn body(&self, args: &Value, told: &[String], context: &mut Context) -> Lines {
        let theme = context.theme;
        let content = args["content"].as_str().unwrap_or_default();
        let language =
            Path::new(args["path"].as_str().unwrap_or_default()).extension().unwrap_or_default().to_string_lossy();
        let Some(result) = self.outcome() else {
            let coming = if self.name == "write" { content } else { "" };
            return fold(context.highlighter.highlight(coming, &language, theme), Keep::Last(FOLDED_LINES), context);
        };
        let output = without_repeats(&text_of(&result.content), told);
        let code = |text: &str, context: &mut Context| {
            let shown = if context.expanded { usize::MAX } else { FOLDED_LINES };
            let head: String = text.split_inclusive('\n').take(shown).collect();
            let mut lines = context.highlighter.highlight(&head, &language, theme);
            lines.resize(text.lines().count().max(lines.len()), Line::default());
            fold(lines, Keep::First(FOLDED_LINES), context)
        };
        let edit = result.details.as_ref().and_then(|details| details["diff"].as_str());
        let mut lines = match (self.name.as_str(), edit) {
            ("bash", _) => folded_output(&output, Keep::Last(FOLDED_LINES), theme.fg(Token::ToolOutput), context),
            _ if result.is_error => folded_output(&output, Keep::First(FOLDED_LINES), theme.fg(Token::Error), context),
            ("edit", Some(edit)) => fold(diff::render(edit, theme), Keep::First(FOLDED_DIFF_LINES), context),
            ("write", _) => code(content, context),
            ("read", _) if context.expanded => code(&output, context),
            ("read", _) => Lines::new(),
            _ => folded_output(&output, Keep::First(FOLDED_LINES), theme.fg(Token::ToolOutput), context),
        };
        let is_cut = result.details.as_ref().is_some_and(|details| details["fullOutputPath"].is_string());
        lines.extend(is_cut.then(|| full_output_hint(theme)));
        lines.extend(picture::images(&result.content, self.progress == Progress::Done, context));
        lines
    }
}

/// A word for a call, and what it works on.
pub fn headline<'a>(name: &'a str, args: &Value) -> (&'a str, String) {
    let text = |name: &str| args[name].as_str().unwrap_or_default().to_owned();
    match name {
        "bash" => ("$", text("command")),
        "read" | "write" | "edit" | "ls" => (name, text("path")),
        "grep" | "find" if text("path").is_empty() => (name, text("pattern")),
        "grep" | "find" => (name, format!("{} in {}", text("pattern"), text("path"))),
        _ if args.as_object().is_none_or(|args| args.is_empty()) => (name, String::new()),
        _ => (name, args.to_string()),
    }
}

pub(super) fn full_output_hint(theme: &Theme) -> Line<'static> {
    Line::styled("/output shows all of it", theme.fg(Token::Dim))
}

/// A refusal reaches a program, the model and the user, each by its own way. The user needs to read it once.
pub(super) fn without_repeats(output: &str, told: &[String]) -> String {
    let note = |line: &'_ str| line.strip_prefix("[Sandbox: ")?.strip_suffix(']').map(str::to_owned);
    let notes: Vec<_> = output.lines().rev().take(MOST_NOTES).filter_map(note).collect();
    if notes.is_empty() && told.is_empty() {
        return output.to_owned();
    }
    let is_repeat = |line: &&str| match note(line) {
        Some(note) => told.contains(&note),
        None => told.iter().chain(&notes).any(|said| said == line.trim()),
    };
    output.lines().filter(|line| !is_repeat(line)).flat_map(|line| [line, "\n"]).collect()
}

/// The rows that stay when output is folded.
#[derive(Clone, Copy)]
pub(super) enum Keep {
    First(usize),
    Last(usize),
}

pub(super) fn folded_output(output: &str, keep: Keep, style: Style, context: &Context) -> Lines {
    // A progress bar redraws its line after a carriage return: only the last state counts.
    let last_state = |line: &str| line.rsplit('\r').find(|state| !state.is_empty()).unwrap_or_default().to_owned();
    let rows: Vec<String> = output.trim_end().lines().map(last_state).collect();
    if rows.is_empty() {
        return Lines::new();
    }
    fold(Clean::styled(&rows.join("\n")).to_lines().into_iter().map(|line| line.style(style)).collect(), keep, context)
}

/// Wraps the lines and, unless tools are expanded, keeps only some and says how many are left out.
fn fold(mut lines: Lines, keep: Keep, context: &Context) -> Lines {
    let width = context.width.saturating_sub(PANEL_EDGES);
    let (Keep::First(kept) | Keep::Last(kept)) = keep;
    if context.expanded {
        return lines::wrap_all(lines, width);
    }
    let cut = |lines: &mut Lines| {
        let surplus = lines.len().saturating_sub(kept);
        lines
            .drain(if matches!(keep, Keep::First(_)) { lines.len() - surplus..lines.len() } else { 0..surplus })
            .count()
    };
    let mut hidden = cut(&mut lines);
    lines = lines::wrap_all(lines, width);
    hidden += cut(&mut lines);
    if hidden > 0 {
        let (place, word) = if matches!(keep, Keep::First(_)) { (lines.len(), "more") } else { (0, "earlier") };
        let (plural, key) = (if hidden == 1 { "" } else { "s" }, context.bindings.label(Action::ExpandTools));
        lines.insert(
            place,
            lines::span(&format!("… {hidden} {word} line{plural} ({key})"), context.theme.fg(Token::Dim)).into(),
        );
    }
    lines
}

//! One entry of the exported page. A call stands with its result.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use maud::{Markup, html};
use picket_agent::session::{Entry, EntryKind, Session};
use picket_models::{Content, Message, ToolCall, ToolResultMessage, text_of};
use serde_json::Value;

use super::prose::Painter;
use super::record::{Facts, Record};
use crate::outline::calls_by_result;
use crate::text::Clean;
use crate::transcript::headline;

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/// Longer output starts folded.
const OPEN_LINES: usize = 30;

pub(super) struct Writer<'a> {
    session: &'a Session,
    facts: HashMap<&'a str, Facts>,
    /// The ids of the calls that have a result.
    answered: HashSet<&'a str>,
    calls: HashMap<&'a str, &'a ToolCall>,
    painter: Painter,
}

impl<'a> Writer<'a> {
    pub fn new(session: &'a Session, record: Record) -> Self {
        let calls = calls_by_result(session);
        let answered = calls.values().map(|call| call.id.as_str()).collect();
        Self { session, facts: record.by_entry(session), answered, calls, painter: Painter::default() }
    }

    pub fn other_facts(&self) -> Markup {
        html! { @if let Some(found) = self.facts.get("") { (facts(found, "Changed otherwise")) } }
    }

    pub fn entry(&mut self, entry: &Entry) -> Markup {
        let body = match entry.kind() {
            EntryKind::Message { message } => self.message(message, entry.id()),
            EntryKind::CustomMessage { custom_type, content, display: true, .. } => {
                html! { div.aside { h3 { (custom_type) } (self.blocks(&content.blocks())) } }
            }
            EntryKind::Compaction(compaction) => self.summary("Compacted", &compaction.summary),
            EntryKind::BranchSummary(left) => self.summary("Summary of the branch that was left", &left.summary),
            EntryKind::ModelChange { provider, model_id } => html! { p.dim { "Model: " (provider) "/" (model_id) } },
            _ => html! {},
        };
        html! {
            article id={ "entry-" (entry.id()) } {
                @if let Some(label) = self.session.label(entry.id()) { p.label { (label) } }
                (body)
            }
        }
    }

    fn message(&mut self, message: &Message, entry: &str) -> Markup {
        match message {
            Message::User(user) => {
                html! { div.user { pre { (user.content.text()) } (images(&user.content.blocks())) } }
            }
            Message::Assistant(answer) => html! {
                (self.blocks(&answer.content))
                @for call in answer.tool_calls().filter(|call| !self.answered.contains(call.id.as_str())) {
                    div.call.failed { (head(&call.name, &call.arguments)) p.dim { "It has no result." } }
                }
                @if answer.failed() { p.refused { (answer.error_message.as_deref().unwrap_or("Aborted")) } }
                @if answer.usage.cost.total > 0.0 { p.dim { (answer.model) (format!(" · ${:.4}", answer.usage.cost.total)) } }
            },
            Message::ToolResult(result) => self.call(entry, result),
            Message::BashExecution(shell) => html! {
                div.call.failed[shell.exit_code != Some(0)] {
                    pre.head { "! " (Clean::review(&shell.command).as_str()) }
                    (output(&shell.output))
                }
            },
            _ => html! {},
        }
    }

    fn blocks(&mut self, blocks: &[Content]) -> Markup {
        html! {
            @for block in blocks {
                @match block {
                    Content::Text(block) => (self.painter.markdown(&block.text)),
                    Content::Thinking(block) => (self.summary("Thinking", &block.thinking)),
                    _ => {}
                }
            }
            (images(blocks))
        }
    }

    fn summary(&mut self, title: &str, text: &str) -> Markup {
        html! { details.aside { summary { (title) } (self.painter.markdown(text)) } }
    }

    fn call(&mut self, entry: &str, result: &ToolResultMessage) -> Markup {
        let args = self.calls.get(entry).map_or(&Value::Null, |call| &call.arguments);
        let text = text_of(&result.content);
        let language = Path::new(args["path"].as_str().unwrap_or_default()).extension().unwrap_or_default();
        let mut code = |code: &str| folded(code, self.painter.code(code, &language.to_string_lossy()));
        let body =
            match (result.tool_name.as_str(), result.details.as_ref().and_then(|details| details["diff"].as_str())) {
                _ if result.is_error => output(&text),
                ("write", _) => code(args["content"].as_str().unwrap_or_default()),
                ("read", _) => code(&text),
                ("edit", Some(diff)) => self.painter.diff(diff),
                _ => output(&text),
            };
        html! {
            div.call.failed[result.is_error] {
                (head(&result.tool_name, args))
                (body)
                (images(&result.content))
                @if let Some(found) = self.facts.get(entry) { (facts(found, "This prompt changed")) }
            }
        }
    }
}

fn head(tool: &str, args: &Value) -> Markup {
    let (word, subject) = headline(tool, args);
    html! { pre.head { (word) " " (Clean::review(&subject).as_str()) } }
}

fn facts(Facts { refused, changed }: &Facts, title: &str) -> Markup {
    html! {
        @for denial in refused { p.refused { "Refused: " (Clean::review_line(denial).as_str()) } }
        @if !changed.is_empty() {
            p.changed { (title) ": " (Clean::review_line(&changed.join(", ")).as_str()) }
        }
    }
}

fn output(text: &str) -> Markup {
    folded(text, html! { pre { (Clean::plain(text.trim_end()).as_str()) } })
}

fn folded(text: &str, shown: Markup) -> Markup {
    match text.lines().count() {
        ..=OPEN_LINES => shown,
        count => html! { details { summary { (count) " lines" } (shown) } },
    }
}

fn images(blocks: &[Content]) -> Markup {
    html! {
        @for block in blocks {
            @if let Content::Image(image) = block {
                @if IMAGE_TYPES.contains(&image.mime_type.as_str()) {
                    img alt="An image" src={ "data:" (image.mime_type) ";base64," (image.data) };
                } @else {
                    p.dim { "[" (image.mime_type) "]" }
                }
            }
        }
    }
}

//! How each of Pi's messages looks, and the notices between them.

use picket_agent::settings::Mermaid;
use picket_image::messages::ui::Rendered;
use picket_models::{AssistantMessage, BashExecutionMessage, Body, Content, Message, StopReason};
use picket_trust::user::{Notice, Severity, Topic};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::tool::{Keep, folded_output, full_output_hint, without_repeats};
use super::{Context, PANEL_EDGES, inset, panel};
use crate::keys::Action;
use crate::lines::{self, Lines};
use crate::markdown::{self, Means};
use crate::text::Clean;
use crate::theme::Token;

const SHELL_LINES: usize = 20;

pub(super) fn render(
    message: &Message,
    live: bool,
    remote: &Rendered,
    told: &[String],
    context: &mut Context,
) -> Lines {
    match message {
        Message::User(message) => user(&message.content, remote.markdown.as_deref(), context),
        Message::Assistant(message) => assistant(message, live, remote.markdown.as_deref(), context),
        Message::BashExecution(message) => shell(message, live, told, context),
        Message::Custom(message) => match &remote.body {
            Some(lines) => lines::foreign(lines),
            None => labelled(&message.custom_type, Some(&message.content.text()), context),
        },
        Message::BranchSummary(message) => summary("Summary of the branch that was left", &message.summary, context),
        Message::CompactionSummary(message) => summary(
            &format!("Compacted from {} tokens", lines::short_count(message.tokens_before)),
            &message.summary,
            context,
        ),
        _ => Lines::new(),
    }
}

pub(super) fn prose(text: &str, style: Style, edges: usize, live: bool, context: &mut Context) -> Lines {
    let draws = match context.markdown.mermaid {
        Mermaid::Off => false,
        Mermaid::Final => !live,
        Mermaid::Streaming => true,
    };
    let means = Means {
        theme: context.theme,
        highlighter: context.highlighter,
        diagrams: draws.then_some(context.diagrams),
        marks: &mut context.marks,
        code_indent: context.markdown.code_block_indent.as_deref(),
    };
    markdown::render(text, style, context.width.saturating_sub(edges), means)
}

fn user(body: &Body, transformed: Option<&str>, context: &mut Context) -> Lines {
    let theme = context.theme;
    let text = transformed.map_or_else(|| body.text(), Into::into);
    let (skill, text) = match skill_call(&text).filter(|_| !context.expanded) {
        Some((name, rest)) => (Some(name), rest),
        None => (None, &*text),
    };
    let mut lines: Lines = skill
        .iter()
        .map(|name| lines::span(&format!("/skill:{name}"), theme.fg(Token::CustomMessageLabel)).into())
        .collect();
    if !text.is_empty() {
        let width = context.width.saturating_sub(PANEL_EDGES);
        lines.extend(lines::paragraph(
            Clean::plain(text.trim_end()).as_str(),
            theme.fg(Token::UserMessageText).bold(),
            width,
        ));
    }
    if let Body::Blocks(blocks) = body {
        lines.extend(super::picture::images(blocks, true, context));
    }
    let edge = Span::styled("▌ ", theme.fg(Token::Accent));
    lines.into_iter().map(|line| lines::prefixed(edge.clone(), line).style(theme.bg(Token::UserMessageBg))).collect()
}

/// The name of the skill that a message was expanded from, and what the user added.
fn skill_call(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.strip_prefix("<skill name=\"")?.split_once('"')?;
    Some((name, rest.rsplit_once("</skill>")?.1.trim()))
}

fn assistant(message: &AssistantMessage, live: bool, transformed: Option<&str>, context: &mut Context) -> Lines {
    let theme = context.theme;
    let thinking = theme.fg(Token::ThinkingText).italic();
    let mut parts = Vec::new();
    for block in &message.content {
        parts.push(match (block, context.folded_thinking) {
            (Content::Text(block), _) if transformed.is_none() => {
                prose(&block.text, theme.fg(Token::Text), 2, live, context)
            }
            (Content::Thinking(_), Some(label)) => vec![lines::span(label, thinking).into()],
            (Content::Thinking(block), None) => prose(&block.thinking, thinking, 2, live, context),
            _ => continue,
        });
    }
    parts.extend(transformed.map(|text| prose(text, theme.fg(Token::Text), 2, live, context)));
    let ending = match message.stop_reason {
        StopReason::Aborted => Some(("Aborted", Token::Warning)),
        StopReason::Length => Some(("The answer reached the model's output limit", Token::Warning)),
        StopReason::Error => Some((message.error_message.as_deref().unwrap_or("The request failed"), Token::Error)),
        _ => None,
    };
    parts.extend(ending.map(|(text, token)| lines::paragraph(text, theme.fg(token), context.width.saturating_sub(2))));
    parts.retain(|part| !part.is_empty());
    inset(parts.join(&Line::default()), context)
}

fn shell(message: &BashExecutionMessage, live: bool, told: &[String], context: &mut Context) -> Lines {
    let theme = context.theme;
    let width = context.width.saturating_sub(PANEL_EDGES);
    let private = message.exclude_from_context == Some(true);
    let style = theme.fg(if private { Token::Dim } else { Token::BashMode });
    let mut lines =
        lines::paragraph(&format!("{} {}", if private { "!!" } else { "!" }, message.command), style.bold(), width);
    lines.extend(folded_output(
        &without_repeats(&message.output, told),
        Keep::Last(SHELL_LINES),
        theme.fg(Token::ToolOutput),
        context,
    ));
    match message.exit_code {
        _ if live => {}
        _ if message.cancelled => lines.push(Line::styled("Aborted", theme.fg(Token::Warning))),
        Some(0) | None => {}
        Some(code) => lines.push(Line::styled(format!("Exit code {code}"), theme.fg(Token::Error))),
    }
    lines.extend((message.truncated && message.full_output_path.is_some()).then(|| full_output_hint(theme)));
    panel(lines, style, Style::new())
}

fn summary(title: &str, text: &str, context: &mut Context) -> Lines {
    if context.expanded {
        return labelled(title, Some(text), context);
    }
    labelled(&format!("{title} ({} shows it)", context.bindings.label(Action::ExpandTools)), None, context)
}

fn labelled(label: &str, text: Option<&str>, context: &mut Context) -> Lines {
    let theme = context.theme;
    let style = theme.fg(Token::CustomMessageLabel);
    let mut lines = lines::wrap(lines::span(label, style.bold()).into(), context.width.saturating_sub(PANEL_EDGES));
    lines.extend(
        text.into_iter().flat_map(|text| prose(text, theme.fg(Token::CustomMessageText), PANEL_EDGES, false, context)),
    );
    panel(lines, style, theme.bg(Token::CustomMessageBg))
}

pub(super) fn notice(notice: &Notice, from: Option<&str>, context: &mut Context) -> Lines {
    let theme = context.theme;
    let style = theme.fg(match notice.severity {
        Severity::Info => Token::Muted,
        Severity::Warning => Token::Warning,
        Severity::Error => Token::Error,
    });
    let mut text = Clean::styled(notice.text.trim_end()).to_lines();
    let label = match (from, notice.topic) {
        (Some(name), _) => lines::span(&format!("{name}: "), theme.fg(Token::Dim)),
        (None, Topic::General) => Span::default(),
        (None, topic) => Span::styled(format!("{}: ", crate::topic_name(topic)), Style::new().bold()),
    };
    text[0].spans.insert(0, label);
    let text: Lines = text.into_iter().map(|line| context.marks.line_with_links(line).style(style)).collect();
    match (from, notice.topic) {
        (None, topic) if topic != Topic::General => {
            panel(lines::wrap_all(text, context.width.saturating_sub(PANEL_EDGES)), style, Style::new())
        }
        _ => inset(lines::wrap_all(text, context.width.saturating_sub(2)), context),
    }
}

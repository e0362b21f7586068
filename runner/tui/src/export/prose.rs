//! Markdown, code and diffs as HTML, in the colours of the `dark` theme.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use ratatui::style::{Color, Modifier};
use ratatui::text::Line;

use crate::diff;
use crate::markdown::Highlighter;
use crate::text::Clean;
use crate::theme::Theme;

pub(super) struct Painter {
    theme: Theme,
    highlighter: Highlighter,
}

impl Default for Painter {
    fn default() -> Self {
        Self { theme: Theme::built_in().swap_remove(1), highlighter: Highlighter::default() }
    }
}

impl Painter {
    pub fn code(&mut self, code: &str, language: &str) -> Markup {
        coloured(&self.highlighter.highlight(code, language, &self.theme))
    }

    pub fn diff(&self, text: &str) -> Markup {
        coloured(&diff::render(text, &self.theme))
    }

    /// HTML in the text stays text. An image becomes a link, and only a web address is one.
    pub fn markdown(&mut self, text: &str) -> Markup {
        let (text, mut code, mut links) = (Clean::plain(text), None, Vec::new());
        let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
        let events = Parser::new_ext(text.as_str(), options).filter_map(|event| match event {
            Event::Start(Tag::CodeBlock(kind)) => {
                let info = if let CodeBlockKind::Fenced(info) = &kind { info } else { "" };
                code = Some((info.split([' ', ',']).next().unwrap_or_default().to_owned(), String::new()));
                None
            }
            Event::Text(text) if code.is_some() => {
                code.iter_mut().for_each(|(_, code)| code.push_str(&text));
                None
            }
            Event::End(TagEnd::CodeBlock) => {
                code.take().map(|(language, code)| Event::Html(self.code(&code, &language).into_string().into()))
            }
            Event::Start(Tag::HtmlBlock) => Some(Event::Html("<pre>".into())),
            Event::End(TagEnd::HtmlBlock) => Some(Event::Html("</pre>".into())),
            Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
            Event::Start(
                Tag::Link { link_type, dest_url, title, id } | Tag::Image { link_type, dest_url, title, id },
            ) => {
                let is_web = dest_url.starts_with("https://") || dest_url.starts_with("http://");
                links.push(is_web);
                is_web.then_some(Event::Start(Tag::Link { link_type, dest_url, title, id }))
            }
            Event::End(TagEnd::Link | TagEnd::Image) => links.pop()?.then_some(Event::End(TagEnd::Link)),
            other => Some(other),
        });
        let mut written = String::new();
        pulldown_cmark::html::push_html(&mut written, events);
        PreEscaped(written)
    }
}

fn coloured(lines: &[Line]) -> Markup {
    html! {
        pre {
            @for line in lines {
                @for span in &line.spans {
                    @let style = line.style.patch(span.style);
                    @let color = style.fg.filter(|color| matches!(color, Color::Rgb(..))).map(|color| format!("color:{color}"));
                    span.marked[style.add_modifier.contains(Modifier::REVERSED)] style=[color] { (span.content) }
                }
                "\n"
            }
        }
    }
}

//! Markdown as styled lines.

pub(crate) mod diagram;
mod highlight;
mod table;

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd, TextMergeStream};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

pub use self::diagram::{Diagrams, lay_out};
pub use self::highlight::Highlighter;
use crate::lines::{self, Lines};
use crate::marks::Marks;
use crate::text::Clean;
use crate::theme::{Theme, Token};

/// What a text is rendered with.
pub struct Means<'a> {
    pub theme: &'a Theme,
    pub highlighter: &'a mut Highlighter,
    /// `None` shows a diagram's source.
    pub diagrams: Option<&'a mut Diagrams>,
    pub marks: &'a mut Marks,
    /// What stands before each line of code, in the place of the edge.
    pub code_indent: Option<&'a str>,
}

pub fn render(text: &str, base: Style, width: usize, means: Means) -> Lines {
    let Means { theme, highlighter, diagrams, marks, code_indent } = means;
    let edge: String = code_indent.unwrap_or("▏ ").chars().take(width / 4).collect();
    let mut writer = Writer {
        theme,
        highlighter,
        diagrams,
        marks,
        code_edge: lines::span(&edge, theme.fg(Token::MdCodeBlockBorder)),
        width,
        done: Vec::new(),
        line: Line::default(),
        styles: vec![base],
        margins: Vec::new(),
        numbers: Vec::new(),
        links: Vec::new(),
        code: None,
        table: Vec::new(),
        wants_gap: false,
    };
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    TextMergeStream::new(Parser::new_ext(Clean::plain(text).as_str(), options)).for_each(|event| writer.write(event));
    writer.end_line();
    writer.done
}

/// What a quote or a list item puts before its lines.
struct Margin {
    first: Option<Span<'static>>,
    rest: Span<'static>,
}

struct Writer<'a> {
    theme: &'a Theme,
    highlighter: &'a mut Highlighter,
    diagrams: Option<&'a mut Diagrams>,
    marks: &'a mut Marks,
    code_edge: Span<'static>,
    width: usize,
    done: Lines,
    line: Line<'static>,
    styles: Vec<Style>,
    margins: Vec<Margin>,
    /// The next number of each open list; `None` for bullets.
    numbers: Vec<Option<u64>>,
    /// The target of each open link, and the style that marks it.
    links: Vec<(String, Style)>,
    /// The language and text of the open code block.
    code: Option<(String, String)>,
    table: Vec<Lines>,
    wants_gap: bool,
}

impl Writer<'_> {
    fn write(&mut self, event: Event) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => match &mut self.code {
                Some((_, code)) => code.push_str(&text),
                None => self.text(&text, Style::new()),
            },
            Event::Code(code) => self.text(&code, self.theme.fg(Token::MdCode)),
            Event::SoftBreak | Event::HardBreak => self.end_line(),
            Event::Rule => {
                self.end_line();
                self.emit(Line::styled("─".repeat(self.room().min(80)), self.theme.fg(Token::MdHr)));
                self.wants_gap = true;
            }
            Event::TaskListMarker(checked) => self.text(if checked { "[x] " } else { "[ ] " }, Style::new()),
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => {}
        }
    }

    fn start(&mut self, tag: Tag) {
        let theme = self.theme;
        let mut style = Style::new();
        match tag {
            Tag::Heading { level: HeadingLevel::H1, .. } => style = theme.fg(Token::MdHeading).bold().underlined(),
            Tag::Heading { .. } => style = theme.fg(Token::MdHeading).bold(),
            Tag::Emphasis => style = style.italic(),
            Tag::Strong => style = style.bold(),
            Tag::Strikethrough => style = style.crossed_out(),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                style = theme.fg(Token::MdLink).underlined();
                let mark = self.marks.link(&dest_url);
                self.links.push((dest_url.into_string(), mark));
            }
            Tag::BlockQuote(_) => {
                style = theme.fg(Token::MdQuote).italic();
                self.open(Margin { first: None, rest: Span::styled("│ ", theme.fg(Token::MdQuoteBorder)) });
            }
            Tag::List(first) => self.numbers.push(first),
            Tag::Item => {
                let marker = match self.numbers.last_mut() {
                    Some(Some(number)) => format!("{}. ", std::mem::replace(number, *number + 1)),
                    _ => "• ".to_owned(),
                };
                let rest = Span::raw(" ".repeat(marker.chars().count()));
                self.open(Margin { first: Some(Span::styled(marker, theme.fg(Token::MdListBullet))), rest });
            }
            Tag::CodeBlock(kind) => {
                self.end_line();
                let language = match &kind {
                    CodeBlockKind::Fenced(info) => info.split([' ', ',']).next().unwrap_or_default(),
                    CodeBlockKind::Indented => "",
                };
                self.code = Some((language.to_owned(), String::new()));
            }
            Tag::TableHead => {
                style = style.bold();
                self.end_line();
                self.table.push(Vec::new());
            }
            Tag::TableRow => self.table.push(Vec::new()),
            _ => {}
        }
        self.styles.push(self.style().patch(style));
    }

    fn end(&mut self, tag: TagEnd) {
        self.styles.pop();
        match tag {
            TagEnd::Paragraph | TagEnd::Heading(_) | TagEnd::HtmlBlock => self.end_block(Vec::new()),
            TagEnd::Link | TagEnd::Image => {
                // The target always shows, so that no label can pass for another address.
                let target = self.links.last().map(|(target, _)| target.clone()).unwrap_or_default();
                if self.line.spans.last().is_none_or(|label| label.content != target) {
                    self.text(&format!(" ({target})"), self.theme.fg(Token::MdLinkUrl));
                }
                self.links.pop();
            }
            TagEnd::BlockQuote(_) | TagEnd::Item => {
                self.end_line();
                if self.margins.last().is_some_and(|margin| margin.first.is_some()) {
                    self.emit(Line::default());
                }
                self.margins.pop();
            }
            TagEnd::List(_) => {
                self.numbers.pop();
                self.wants_gap |= self.numbers.is_empty();
            }
            TagEnd::CodeBlock => {
                let (language, code) = self.code.take().unwrap_or_default();
                let rows = self.diagram(&code, &language).unwrap_or_else(|| self.code(&code, &language));
                self.end_block(rows);
            }
            TagEnd::TableCell => {
                if let Some(row) = self.table.last_mut() {
                    row.push(std::mem::take(&mut self.line));
                }
            }
            TagEnd::Table => {
                let rows = std::mem::take(&mut self.table);
                self.end_block(table::render(rows, self.theme.fg(Token::BorderMuted), self.room()));
            }
            _ => {}
        }
    }

    fn code(&mut self, code: &str, language: &str) -> Lines {
        let rows = self.highlighter.highlight(code, language, self.theme);
        let rows = lines::wrap_all(rows, self.room().saturating_sub(self.code_edge.width()));
        rows.into_iter().map(|row| lines::prefixed(self.code_edge.clone(), row)).collect()
    }

    fn diagram(&mut self, source: &str, language: &str) -> Option<Lines> {
        let (room, style) = (self.room(), self.theme.fg(Token::MdCodeBlock));
        let drawn = self.diagrams.as_mut().filter(|_| language == "mermaid")?.draw(source, room)?;
        Some(drawn.trim_end().lines().map(|row| lines::span(row.trim_end(), style).into()).collect())
    }

    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or_default()
    }

    /// The margins that are drawn. Deeper nesting would leave no room for text.
    fn shown_margins(&self) -> usize {
        self.margins.len().min(self.width / 8)
    }

    fn room(&self) -> usize {
        self.width.saturating_sub(self.margins[..self.shown_margins()].iter().map(|margin| margin.rest.width()).sum())
    }

    /// Cleans again, because an entity such as `&#27;` becomes a control only in the parser.
    fn text(&mut self, text: &str, style: Style) {
        // A label must not get a line of its own, away from its target.
        let text = if self.links.is_empty() { text.into() } else { std::borrow::Cow::from(text.replace('\n', " ")) };
        for (index, part) in text.split('\n').enumerate() {
            if index > 0 {
                self.end_line();
            }
            if !part.is_empty() {
                let span = lines::span(part, self.style().patch(style));
                match self.links.last() {
                    Some((_, mark)) => self.line.push_span(span.patch_style(*mark)),
                    None => self.line.spans.extend(self.marks.with_links(span)),
                }
            }
        }
    }

    fn open(&mut self, margin: Margin) {
        self.end_line();
        self.gap();
        self.margins.push(margin);
    }

    fn end_block(&mut self, rows: Lines) {
        self.end_line();
        rows.into_iter().for_each(|row| self.emit(row));
        self.wants_gap = true;
    }

    fn end_line(&mut self) {
        if !self.line.spans.is_empty() {
            lines::wrap(std::mem::take(&mut self.line), self.room()).into_iter().for_each(|row| self.emit(row));
        }
    }

    fn gap(&mut self) {
        if std::mem::take(&mut self.wants_gap) {
            self.done.push(self.margins[..self.shown_margins()].iter().map(|margin| margin.rest.clone()).collect());
        }
    }

    fn emit(&mut self, mut row: Line<'static>) {
        self.gap();
        let shown = self.shown_margins();
        for margin in self.margins[..shown].iter_mut().rev() {
            row = lines::prefixed(margin.first.take().unwrap_or_else(|| margin.rest.clone()), row);
        }
        self.done.push(row);
    }
}

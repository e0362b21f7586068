//! The conversation on the screen. Only the items in view are rendered, and each keeps its lines until it changes.

mod arguments;
mod message;
mod picture;
mod scrollback;
mod search;
mod tool;

use std::sync::Arc;

use picket_agent::settings::Markdown;
use picket_image::messages::ui::Rendered;
use picket_models::Message;
use picket_trust::user::Notice;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use serde_json::Value;

pub use self::arguments::Arguments;
pub use self::picture::{Thumbnails, digest};
pub use self::tool::{Progress, ToolRow, headline};
use crate::abilities::Abilities;
use crate::keys::Keybindings;
use crate::lines::{self, Lines};
use crate::markdown::{Diagrams, Highlighter};
use crate::marks::Marks;
use crate::theme::Theme;

/// The columns that [`panel`] takes for itself.
const PANEL_EDGES: usize = 3;
/// How far back a tool call is looked for when its result comes.
const TOOL_REACH: usize = 1_000;

pub enum Content {
    /// The first item: the host's welcome, or a zone's header in its place.
    Header {
        own: Lines,
        replacement: Option<Lines>,
    },
    /// Lines that are already styled.
    Lines(Lines),
    /// Markdown of the host's own.
    Prose(String),
    /// `live` while it streams or runs.
    Message {
        message: Arc<Message>,
        live: bool,
    },
    Tool(ToolRow),
    /// An extension's session entry. It shows only through a renderer.
    Entry(Value),
    /// `from` names the extension; the host's own notices have none.
    Notice {
        notice: Notice,
        from: Option<String>,
    },
}

/// What rendering depends on, beside an item's content.
pub struct Context<'a> {
    pub width: usize,
    /// The columns left free beside prose.
    pub pad: usize,
    /// How wide an image is drawn. `None` when it is only named.
    pub image_columns: Option<usize>,
    pub theme: &'a Theme,
    pub bindings: &'a Keybindings,
    pub highlighter: &'a mut Highlighter,
    pub thumbnails: &'a mut Thumbnails,
    pub diagrams: &'a mut Diagrams,
    pub markdown: &'a Markdown,
    pub abilities: Abilities,
    /// Those of the item that is being rendered.
    pub marks: Marks,
    pub expanded: bool,
    /// What stands for thinking that is folded.
    pub folded_thinking: Option<&'a str>,
}

pub struct Item {
    pub content: Content,
    /// What a zone's renderer made of it.
    pub remote: Rendered,
    /// The epoch for which a zone was last asked; `None` once the content has changed.
    pub asked: Option<u64>,
    pub asking: bool,
    /// What the host told the user while this ran.
    told: Vec<String>,
    lines: Option<(u64, Lines)>,
    marks: Arc<Marks>,
}

impl Item {
    fn new(content: Content) -> Self {
        let (remote, told, marks) = Default::default();
        Self { content, remote, asked: None, asking: false, told, lines: None, marks }
    }

    fn is_under_way(&self) -> bool {
        match &self.content {
            Content::Message { live, .. } => *live,
            Content::Tool(row) => !matches!(row.progress, Progress::Done | Progress::Abandoned),
            _ => false,
        }
    }

    pub fn change(&mut self) -> &mut Content {
        (self.lines, self.asked) = (None, None);
        &mut self.content
    }

    pub fn set_remote(&mut self, remote: Rendered) {
        (self.remote, self.lines) = (remote, None);
    }

    fn lines(&mut self, epoch: u64, context: &mut Context) -> &Lines {
        self.lines.take_if(|(rendered, _)| *rendered != epoch);
        let render = || {
            context.marks = Marks::new(context.abilities.links);
            let mut lines = match &self.content {
                Content::Prose(text) => inset(message::prose(text, Style::new(), 2, false, context), context),
                Content::Header { replacement: Some(lines), .. } => lines.clone(),
                Content::Header { own: lines, .. } | Content::Lines(lines) => {
                    inset(lines::wrap_all(lines.iter().cloned(), context.width.saturating_sub(2)), context)
                }
                Content::Message { message, live } => {
                    message::render(message, *live, &self.remote, &self.told, context)
                }
                Content::Tool(row) => row.render(&self.remote, &self.told, context),
                Content::Entry(_) => self.remote.body.as_deref().map(lines::foreign).unwrap_or_default(),
                Content::Notice { notice, from } => message::notice(notice, from.as_deref(), context),
            };
            if !lines.is_empty() {
                lines.push(Line::default());
            }
            self.marks = Arc::new(std::mem::take(&mut context.marks));
            (epoch, lines)
        };
        &self.lines.get_or_insert_with(render).1
    }
}

/// An item's index and one of its lines.
type Place = (usize, usize);

#[derive(Default)]
pub struct Transcript {
    items: Vec<Item>,
    /// The id of `items[0]`. Ids are never used twice.
    first_id: u32,
    /// Grows when every item must be rendered again.
    epoch: u64,
    /// The place at the top of the view; `None` while the view follows the end.
    held: Option<Place>,
    /// The place that was last at the top.
    top: Place,
    /// Rows to scroll by when the view is next laid out.
    scroll: isize,
    /// All before this place is in the terminal's scrollback, from when its item had so many lines.
    printed: (Place, usize),
    /// The words that are sought, in lower case, and the match in view.
    sought: Option<(String, Option<Place>)>,
}

impl Transcript {
    pub fn push(&mut self, content: Content) -> u32 {
        self.items.push(Item::new(content));
        self.next_id() - 1
    }

    /// Empties the transcript, and gives back the notices at its end that came since the item `since`.
    pub fn clear(&mut self, since: u32) -> Vec<Content> {
        let recent = self.next_id().saturating_sub(since) as usize;
        let old = std::mem::replace(self, Self { first_id: self.next_id(), epoch: self.epoch, ..Self::default() });
        let recent = old.items.into_iter().rev().take(recent).map(|item| item.content);
        let mut notices: Vec<_> = recent.take_while(|content| matches!(content, Content::Notice { .. })).collect();
        notices.reverse();
        notices
    }

    pub fn next_id(&self) -> u32 {
        self.first_id + self.items.len() as u32
    }

    pub fn set_header(&mut self, header: Option<Lines>) {
        if let Some(item) = self.items.first_mut()
            && matches!(&item.content, Content::Header { replacement, .. } if *replacement != header)
            && let Content::Header { replacement, .. } = item.change()
        {
            *replacement = header;
        }
    }

    pub fn item(&mut self, id: u32) -> Option<&mut Item> {
        self.items.get_mut(id.checked_sub(self.first_id)? as usize)
    }

    pub fn newest_first(&mut self) -> impl Iterator<Item = &mut Item> {
        self.items.iter_mut().rev()
    }

    /// The row of a tool call, to change it.
    pub fn tool(&mut self, call_id: &str) -> Option<&mut ToolRow> {
        let is_call = |item: &&mut Item| matches!(&item.content, Content::Tool(row) if row.call_id == call_id);
        match self.newest_first().take(TOOL_REACH).find(is_call)?.change() {
            Content::Tool(row) => Some(row),
            _ => None,
        }
    }

    /// Keeps the calls under way from repeating what the host has just said itself.
    pub fn note_told(&mut self, text: &str) {
        for item in self.newest_first().take(TOOL_REACH).filter(|item| item.is_under_way()) {
            item.told.push(text.to_owned());
            item.lines = None;
        }
    }

    /// How far down the view is, from 0 to 1.
    pub fn progress(&self) -> f64 {
        let Some((index, line)) = self.held else { return 1.0 };
        let length = self.items.get(index).and_then(|item| item.lines.as_ref()).map_or(1, |(_, lines)| lines.len());
        ((index as f64 + line as f64 / length.max(1) as f64) / self.items.len().max(1) as f64).min(1.0)
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn invalidate(&mut self) {
        self.epoch += 1;
    }

    pub fn is_following(&self) -> bool {
        self.held.is_none()
    }

    pub fn follow(&mut self) {
        (self.held, self.scroll) = (None, 0);
    }

    pub fn show_start(&mut self) {
        (self.held, self.scroll) = (Some((0, 0)), 0);
    }

    pub fn scroll_by(&mut self, rows: isize) {
        self.scroll += rows;
    }

    /// Puts the user's previous or next message at the top.
    pub fn show_prompt(&mut self, forward: bool) {
        let is_prompt = |index: &usize| matches!(&self.items[*index].content, Content::Message { message, .. } if matches!(**message, Message::User(_)));
        let (index, line) = self.held.unwrap_or(self.top);
        self.held = if forward {
            (index + 1..self.items.len()).find(is_prompt).map(|index| (index, 0))
        } else {
            Some(((0..(index + line.min(1)).min(self.items.len())).rfind(is_prompt).unwrap_or(0), 0))
        };
    }

    /// The lines in view, each one's marks, and the ids of the items that they belong to.
    pub fn view(&mut self, height: usize, context: &mut Context) -> (Lines, Vec<Arc<Marks>>, std::ops::Range<u32>) {
        let end = self.back((self.items.len(), 0), height, context).max(self.printed_to(context));
        let from = self.held.unwrap_or(end);
        let place = match std::mem::take(&mut self.scroll) {
            rows @ ..0 => self.back(from, rows.unsigned_abs(), context),
            rows => self.forward(from, rows.unsigned_abs(), context),
        };
        self.held = (place < end).then_some(place);
        self.top = place.min(end);

        let (mut index, mut skipped) = self.top;
        let (mut shown, mut marks) = (Lines::new(), Vec::new());
        while shown.len() < height && index < self.items.len() {
            let room = height - shown.len();
            let lines = self.items[index].lines(self.epoch, context).iter().enumerate().skip(skipped).take(room);
            shown.extend(lines.map(|(number, line)| match &self.sought {
                Some((words, current)) => search::marked(line, words, *current == Some((index, number))),
                None => line.clone(),
            }));
            marks.resize(shown.len(), self.items[index].marks.clone());
            (index, skipped) = (index + 1, 0);
        }
        // An item with no lines yet may be waiting for its renderer, so a view that follows reaches to the last item.
        let last = if self.held.is_none() { self.items.len() } else { index };
        (shown, marks, self.first_id + self.top.0 as u32..self.first_id + last as u32)
    }

    fn back(&mut self, (mut index, mut line): Place, rows: usize, context: &mut Context) -> Place {
        while line < rows && index > 0 {
            index -= 1;
            line += self.items[index].lines(self.epoch, context).len();
        }
        (index, line.saturating_sub(rows))
    }

    fn forward(&mut self, (mut index, line): Place, rows: usize, context: &mut Context) -> Place {
        let mut line = line + rows;
        while let Some(item) = self.items.get_mut(index).filter(|_| line > 0) {
            let Some(beyond) = line.checked_sub(item.lines(self.epoch, context).len()) else { break };
            (index, line) = (index + 1, beyond);
        }
        (index, line)
    }
}

fn inset(lines: Lines, context: &Context) -> Lines {
    lines.into_iter().map(|line| lines::prefixed(Span::raw(" ".repeat(context.pad)), line)).collect()
}

/// Lines beside a coloured edge, on a background.
fn panel(lines: Lines, edge: Style, background: Style) -> Lines {
    lines.into_iter().map(|line| lines::prefixed(Span::styled("▎ ", edge), line).style(background)).collect()
}

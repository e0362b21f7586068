//! A question, a picker, a text prompt or a page, the host's own or an extension's.

use std::time::Duration;

use picket_policy::ZoneId;
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::field::Field;
use crate::keys::{Action, Key, Keybindings, Stroke};
use crate::lines::{self, Lines};
use crate::list::List;
use crate::theme::{Theme, Token};

/// How long a guarded dialog must have been on the screen, with no key pressed, before it takes keys.
const QUIET: Duration = Duration::from_millis(350);
const MOST_ROWS: usize = 12;
const LINES_OF_A_CHOICE: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    /// `decides` marks a question whose answer grants something.
    Host {
        label: String,
        decides: bool,
    },
    Extension {
        name: String,
        zone: ZoneId,
    },
}

pub enum Body {
    /// Text to read.
    Page,
    /// A few numbered choices.
    Choice(List),
    /// A list to search. Each of `extra` also chooses, and has a word for the hint.
    Picker {
        list: List,
        query: Field,
        extra: Vec<(Action, &'static str)>,
    },
    Text {
        field: Field,
        multiline: bool,
    },
}

pub enum Reply {
    Row(usize, Option<Action>),
    Text(String),
}

/// Keeps keys that were meant for something else from answering.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Guard {
    Unseen,
    Until(Instant),
    Open,
}

pub struct Dialog {
    pub owner: Owner,
    text: Lines,
    /// `text` at the width that it was last drawn at.
    wrapped: (usize, Lines),
    scroll: usize,
    page: usize,
    body: Body,
    guard: Guard,
    /// When the asker gives up. It is only shown.
    deadline: Option<Instant>,
    reply: Option<oneshot::Sender<Reply>>,
}

impl Dialog {
    pub fn new(owner: Owner, text: Lines, body: Body) -> (Self, oneshot::Receiver<Reply>) {
        let (reply, answer) = oneshot::channel();
        let guard = if matches!(owner, Owner::Host { decides: true, .. }) { Guard::Unseen } else { Guard::Open };
        let wrapped = (0, Lines::new());
        (Self { owner, text, wrapped, scroll: 0, page: 1, body, guard, deadline: None, reply: Some(reply) }, answer)
    }

    pub fn expires_in(&mut self, milliseconds: Option<u32>) {
        self.deadline = milliseconds.map(|limit| Instant::now() + Duration::from_millis(limit.into()));
    }

    pub fn is_hosts(&self) -> bool {
        matches!(self.owner, Owner::Host { .. })
    }

    /// Whether it was answered, dismissed or withdrawn.
    pub fn is_over(&self) -> bool {
        self.reply.as_ref().is_none_or(oneshot::Sender::is_closed)
    }

    /// Makes the dialog wait for a pause in typing before it takes keys.
    pub fn guard(&mut self) {
        self.guard = Guard::Unseen;
    }

    pub fn next_change(&self) -> Option<Instant> {
        match self.guard {
            Guard::Until(time) => Some(time),
            _ => self.deadline.map(|_| Instant::now() + Duration::from_millis(250)),
        }
    }

    /// To be called only when no key is waiting to be read.
    pub fn tick(&mut self) {
        if matches!(self.guard, Guard::Until(time) if time <= Instant::now()) {
            self.guard = Guard::Open;
        }
    }

    pub fn scroll_by(&mut self, rows: isize) {
        self.scroll = self.scroll.saturating_add_signed(rows);
    }

    pub fn stroke(&mut self, stroke: &Stroke, bindings: &Keybindings) {
        match (stroke, &mut self.body) {
            _ if self.guard != Guard::Open => self.guard = Guard::Unseen,
            (Stroke::Key(key), _) => self.press(*key, bindings),
            (Stroke::Paste(text), Body::Text { field, multiline: true }) => field.insert(text),
            (Stroke::Paste(text), Body::Text { field, .. }) => field.insert(&text.trim().replace(['\r', '\n'], " ")),
            (Stroke::Paste(text), Body::Picker { list, query, .. }) => {
                query.insert(&text.trim().replace(['\r', '\n'], " "));
                list.filter(&query.text());
            }
            (Stroke::Paste(_), Body::Page | Body::Choice(_)) => {}
        }
    }

    fn press(&mut self, key: Key, bindings: &Keybindings) {
        let is = |action| bindings.is(key, action);
        let page = self.page.cast_signed();
        let scrolls = self.wrapped.1.len() > self.page;
        let reply = match &mut self.body {
            _ if is(Action::Cancel) => return self.reply = None,
            _ if scrolls && is(Action::SelectPageUp) => return self.scroll_by(-page),
            _ if scrolls && is(Action::SelectPageDown) => return self.scroll_by(page),
            Body::Page if is(Action::Top) || is(Action::LineStart) => return self.scroll = 0,
            Body::Page if is(Action::Bottom) || is(Action::LineEnd) => return self.scroll = usize::MAX,
            Body::Page if is(Action::Confirm) || key.character() == Some('q') => return self.reply = None,
            Body::Page => {
                return self.scroll_by(isize::from(is(Action::SelectDown)) - isize::from(is(Action::SelectUp)));
            }
            Body::Choice(list) if is(Action::Confirm) => list.selected().map(|index| Reply::Row(index, None)),
            Body::Choice(list) => {
                match key.character().and_then(|digit| digit.to_digit(10)?.checked_sub(1)) {
                    Some(place) => list.select(place as usize),
                    None => _ = list.press(key, bindings),
                }
                None
            }
            Body::Picker { list, query, extra } => {
                let action = extra.iter().map(|(action, _)| *action).find(|action| is(*action));
                if action.is_none() && !is(Action::Confirm) {
                    let before = query.text();
                    if !list.press(key, bindings) {
                        query.press(key, bindings);
                    }
                    if query.text() != before {
                        list.filter(&query.text());
                    }
                    return;
                }
                list.selected().map(|index| Reply::Row(index, action))
            }
            Body::Text { field, multiline: true } if is(Action::NewLine) => return field.insert("\n"),
            Body::Text { field, .. } if is(Action::Submit) => Some(Reply::Text(field.text())),
            Body::Text { field, .. } => return field.press(key, bindings),
        };
        if let Some(reply) = reply
            && let Some(asker) = self.reply.take()
        {
            // An asker that has just gone needs no answer.
            let _ = asker.send(reply);
        }
    }

    /// Lays the dialog out for a width, in at most `most` rows.
    pub fn layout(&mut self, width: u16, most: u16, theme: &Theme, bindings: &Keybindings) -> Layout {
        let (columns, most) = (usize::from(width), usize::from(most));
        if self.wrapped.0 != columns {
            self.wrapped = (columns, self.text.iter().flat_map(|line| self.wrap(line, columns)).collect());
        }
        let rows = most.saturating_sub(6).clamp(1, MOST_ROWS);
        let (field_rows, mut below) = match &mut self.body {
            Body::Page => (0, Lines::new()),
            Body::Choice(list) => (0, list.render(columns, rows, LINES_OF_A_CHOICE, theme)),
            Body::Picker { list, .. } => (1, list.render_steady(columns, rows, theme)),
            Body::Text { field, .. } => (field.height(width.saturating_sub(2), rows as u16), Lines::new()),
        };
        below.extend(lines::wrap(self.hint(theme, bindings), columns));

        let room = most.saturating_sub(below.len() + usize::from(field_rows));
        let text = &self.wrapped.1;
        self.page = room.saturating_sub(1).max(1);
        self.scroll = self.scroll.min(text.len().saturating_sub(self.page));
        let mut above: Lines = text.iter().skip(self.scroll).take(self.page).cloned().collect();
        if text.len() > self.page {
            let (first, last, all) = (self.scroll + 1, self.scroll + above.len(), text.len());
            let keys = format!("{}, {}", bindings.label(Action::SelectPageUp), bindings.label(Action::SelectPageDown));
            above.push(Line::styled(format!("Lines {first}-{last} of {all} ({keys})"), theme.fg(Token::Warning)));
        } else if !above.is_empty() {
            above.push(Line::default());
        }
        above.truncate(room);
        Layout { above, field_rows, below, mark: theme.fg(Token::Accent) }
    }

    /// A line of a diff is coloured. The rest of it is marked, so that it cannot pass for another line.
    fn wrap(&self, line: &Line<'static>, columns: usize) -> Lines {
        if !self.is_hosts() || line.style.fg.is_none() || line.width() <= columns {
            return lines::wrap(line.clone(), columns);
        }
        let mut rows = lines::wrap(line.clone(), columns.saturating_sub(2).max(1));
        rows.iter_mut().skip(1).for_each(|row| row.spans.insert(0, Span::styled("↪ ", line.style)));
        rows
    }

    fn hint(&self, theme: &Theme, bindings: &Keybindings) -> Line<'static> {
        let mut parts = match &self.body {
            Body::Page => vec![(Action::Cancel, "close")],
            Body::Choice(_) => vec![(Action::Confirm, "choose")],
            Body::Picker { extra, .. } => [&[(Action::Confirm, "choose")], &extra[..]].concat(),
            Body::Text { multiline: true, .. } => vec![(Action::Submit, "accept"), (Action::NewLine, "new line")],
            Body::Text { .. } => vec![(Action::Submit, "accept")],
        };
        if !matches!(self.body, Body::Page) {
            parts.push((Action::Cancel, "cancel"));
        }
        let mut parts: Vec<_> =
            parts.into_iter().map(|(action, word)| format!("{} {word}", bindings.label(action))).collect();
        parts.extend(
            self.deadline.map(|end| format!("closes in {}s", end.duration_since(Instant::now()).as_secs() + 1)),
        );
        // The same room is taken while keys are held back, so nothing moves when the dialog opens.
        let hint = parts.join(" · ");
        let held_back = format!("{:width$}", "one moment…", width = hint.chars().count());
        Line::from(lines::span(if self.guard == Guard::Open { &hint } else { &held_back }, theme.fg(Token::Dim)))
    }

    /// Draws the layout, and gives the cursor's place.
    pub fn draw(&mut self, layout: &Layout, area: Rect, buffer: &mut Buffer) -> Option<Position> {
        if self.guard == Guard::Unseen {
            self.guard = Guard::Until(Instant::now() + QUIET);
        }
        let mark = (layout.field_rows > 0).then(|| Line::from(Span::styled("> ", layout.mark)));
        let blank = Line::default();
        let field = mark.iter().chain(std::iter::repeat(&blank)).take(layout.field_rows.into());
        lines::draw(layout.above.iter().chain(field).chain(&layout.below), area, buffer);
        let top = area.y + layout.above.len() as u16;
        let place = Rect::new(area.x + 2, top, area.width.saturating_sub(2), layout.field_rows).intersection(area);
        match &mut self.body {
            Body::Picker { query: field, .. } | Body::Text { field, .. } => field.draw(place, buffer),
            Body::Page | Body::Choice(_) => None,
        }
    }
}

pub struct Layout {
    above: Lines,
    field_rows: u16,
    below: Lines,
    mark: Style,
}

impl Layout {
    pub fn height(&self) -> u16 {
        (self.above.len() + self.below.len()) as u16 + self.field_rows
    }
}

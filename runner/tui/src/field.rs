//! A text field with Pi's editing keys.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use ratatui::widgets::Widget;
use ratatui_textarea::{CursorMove, DataCursor, TextArea, WrapMode};

use crate::keys::{Action, Key, Keybindings};
use crate::text::Clean;

const EDITING: &[Action] = &[
    Action::CursorUp,
    Action::CursorDown,
    Action::CursorLeft,
    Action::CursorRight,
    Action::WordLeft,
    Action::WordRight,
    Action::LineStart,
    Action::LineEnd,
    Action::JumpForward,
    Action::JumpBackward,
    Action::DeleteBack,
    Action::DeleteForward,
    Action::DeleteWordBack,
    Action::DeleteWordForward,
    Action::DeleteToStart,
    Action::DeleteToEnd,
    Action::Yank,
    Action::Undo,
];

pub struct Field {
    area: TextArea<'static>,
    /// The direction of a jump that waits for its character.
    jump: Option<Action>,
    /// The width that the text is wrapped to.
    width: u16,
}

impl Field {
    pub fn new(placeholder: &str) -> Self {
        let mut area = TextArea::default();
        area.set_wrap_mode(WrapMode::WordOrGlyph);
        area.set_cursor_line_style(Style::new());
        area.set_cursor_style(Style::new());
        area.set_max_histories(1_000);
        area.set_placeholder_text(Clean::line(placeholder).into_string());
        area.set_placeholder_style(Style::new().dim());
        Self { area, jump: None, width: 0 }
    }

    pub fn mask(&mut self) {
        self.area.set_mask_char('•');
    }

    pub fn text(&self) -> String {
        self.area.lines().join("\n")
    }

    pub fn is_empty(&self) -> bool {
        self.area.is_empty()
    }

    /// The cursor's offset in the text, in characters.
    pub fn cursor(&self) -> usize {
        let DataCursor(row, column) = self.area.cursor();
        self.area.lines()[..row].iter().map(|line| line.chars().count() + 1).sum::<usize>() + column
    }

    fn move_to(&mut self, offset: usize) {
        let before: String = self.text().chars().take(offset).collect();
        let row = before.matches('\n').count();
        let column = before.chars().rev().take_while(|character| *character != '\n').count();
        let narrow = |value: usize| u16::try_from(value).unwrap_or(u16::MAX);
        self.area.move_cursor(CursorMove::Jump(narrow(row), narrow(column)));
    }

    pub fn set(&mut self, text: &str) {
        self.keeping_yank(|area| area.clear());
        self.insert(text);
    }

    pub fn insert(&mut self, text: &str) {
        self.area.insert_str(Clean::plain(&text.replace("\r\n", "\n").replace('\r', "\n")).as_str());
    }

    /// Replaces the characters from `start` to `end`.
    pub fn replace(&mut self, start: usize, end: usize, text: &str) {
        self.move_to(start);
        self.keeping_yank(|area| area.delete_str(end.saturating_sub(start)));
        self.insert(text);
    }

    fn keeping_yank(&mut self, delete: impl FnOnce(&mut TextArea) -> bool) {
        let yank = self.area.yank_text();
        delete(&mut self.area);
        self.area.set_yank_text(yank);
    }

    pub fn on_first_row(&self) -> bool {
        self.area.screen_cursor().row == 0
    }

    pub fn on_last_row(&self) -> bool {
        self.area.screen_to_data(self.area.screen_cursor().row + 1, 0)
            == self.area.screen_to_data(self.area.screen_cursor().row, 0)
    }

    pub fn press(&mut self, key: Key, bindings: &Keybindings) {
        match (self.jump.take(), bindings.find(key, EDITING), key.character()) {
            (Some(direction), _, Some(target)) => self.jump_to(target, direction),
            (_, Some(action), _) => self.edit(action),
            (_, None, Some(character)) => self.area.insert_char(character),
            (_, None, None) => {}
        }
    }

    fn edit(&mut self, action: Action) {
        let area = &mut self.area;
        match action {
            Action::CursorUp => area.move_cursor(CursorMove::Up),
            Action::CursorDown => area.move_cursor(CursorMove::Down),
            Action::CursorLeft => area.move_cursor(CursorMove::Back),
            Action::CursorRight => area.move_cursor(CursorMove::Forward),
            Action::WordLeft => area.move_cursor(CursorMove::WordBack),
            Action::WordRight => area.move_cursor(CursorMove::WordForward),
            Action::LineStart => area.move_cursor(CursorMove::Head),
            Action::LineEnd => area.move_cursor(CursorMove::End),
            Action::DeleteBack => _ = area.delete_char(),
            Action::DeleteForward => _ = area.delete_next_char(),
            Action::DeleteWordBack => _ = area.delete_word(),
            Action::DeleteWordForward => _ = area.delete_next_word(),
            Action::DeleteToStart => _ = area.delete_line_by_head(),
            Action::DeleteToEnd => _ = area.delete_line_by_end(),
            Action::Yank => _ = area.paste(),
            Action::Undo => _ = area.undo(),
            jump => self.jump = Some(jump),
        }
    }

    fn jump_to(&mut self, target: char, direction: Action) {
        let (text, cursor) = (self.text(), self.cursor());
        let mut places = text.chars().enumerate().filter(|(_, character)| *character == target).map(|(at, _)| at);
        let place = match direction {
            Action::JumpForward => places.find(|at| *at > cursor),
            _ => places.take_while(|at| *at < cursor).last(),
        };
        self.move_to(place.unwrap_or(cursor));
    }

    /// The rows that the text takes at `width`, up to `most`.
    pub fn height(&mut self, width: u16, most: u16) -> u16 {
        if std::mem::replace(&mut self.width, width) != width {
            // The text area learns its width by being drawn.
            let area = Rect::new(0, 0, width.saturating_sub(1).max(1), most.max(1));
            self.area.render(area, &mut Buffer::empty(area));
        }
        let start_of = |row: u16| self.area.screen_to_data(row.into(), 0);
        (1..most).find(|row| start_of(*row) == start_of(row - 1)).unwrap_or(most.max(1))
    }

    /// Draws the text, and gives the cursor's place. The last column is kept for the cursor.
    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer) -> Option<Position> {
        if area.is_empty() {
            return None;
        }
        if self.height(area.width, area.height + 1) <= area.height {
            let (cursor, scrolled) = (self.cursor(), self.area.scroll_offset().0);
            if scrolled > 0 {
                self.area.scroll((-i16::try_from(scrolled).unwrap_or(i16::MAX), 0));
                self.move_to(cursor);
            }
        }
        self.area.render(Rect { width: area.width.saturating_sub(1).max(1), ..area }, buffer);
        let cursor = self.area.screen_cursor();
        let row = u16::try_from(cursor.row).ok()?.checked_sub(self.area.scroll_offset().0)?;
        Some(Position::new(area.x + u16::try_from(cursor.col).ok()?.min(area.width - 1), area.y + row))
    }
}

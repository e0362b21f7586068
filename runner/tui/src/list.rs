//! A scrolling list with one selected row, for pickers, questions and suggestions.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::fuzzy;
use crate::keys::{Action, Key, Keybindings};
use crate::lines::{self, Lines};
use crate::theme::{Theme, Token};

const PAGE: usize = 10;

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub label: String,
    pub note: String,
}

impl Row {
    pub fn new(label: impl Into<String>, note: impl Into<String>) -> Self {
        Self { label: label.into(), note: note.into() }
    }
}

pub struct List {
    rows: Vec<Row>,
    /// Indices of the rows that match the filter.
    shown: Vec<usize>,
    /// A place in `shown`.
    place: usize,
}

impl List {
    pub fn new(rows: Vec<Row>, selected: usize) -> Self {
        Self { shown: (0..rows.len()).collect(), place: selected.min(rows.len().saturating_sub(1)), rows }
    }

    pub fn selected(&self) -> Option<usize> {
        self.shown.get(self.place).copied()
    }

    pub fn select(&mut self, place: usize) {
        if place < self.shown.len() {
            self.place = place;
        }
    }

    pub fn filter(&mut self, query: &str) {
        self.shown = fuzzy::rank(query, self.rows.iter().map(|row| format!("{} {}", row.label, row.note)));
        self.place = 0;
    }

    /// Whether the key moves the selection.
    pub fn press(&mut self, key: Key, bindings: &Keybindings) -> bool {
        let moves = [Action::SelectUp, Action::SelectDown, Action::SelectPageUp, Action::SelectPageDown];
        let last = self.shown.len().saturating_sub(1);
        self.place = match bindings.find(key, &moves) {
            Some(Action::SelectUp) => self.place.checked_sub(1).unwrap_or(last),
            Some(Action::SelectDown) => (self.place + 1) % (last + 1),
            Some(Action::SelectPageUp) => self.place.saturating_sub(PAGE),
            Some(_) => (self.place + PAGE).min(last),
            None => return false,
        };
        true
    }

    /// Like [`Self::render`], with as many rows whatever the filter leaves, so that nothing moves while the user types.
    pub fn render_steady(&self, width: usize, height: usize, theme: &Theme) -> Lines {
        let mut lines = self.render(width, height, 1, theme);
        lines.resize(self.rows.len().clamp(1, height + 1), Line::default());
        lines
    }

    /// At most `height` rows around the selected one, and a count when there are more. The selected row may wrap over
    /// `selected_lines`, so that a long choice is not taken half seen.
    pub fn render(&self, width: usize, height: usize, selected_lines: usize, theme: &Theme) -> Lines {
        if self.shown.is_empty() {
            return vec![Line::styled("  Nothing matches", theme.fg(Token::Dim))];
        }
        let first = self.place.saturating_sub(height / 2).min(self.shown.len().saturating_sub(height));
        let window =
            || self.shown.iter().enumerate().skip(first).take(height).map(|(place, index)| (place, &self.rows[*index]));
        let room = width.saturating_sub(2);
        let cells = |text: &str| lines::span(text, Style::new()).width();
        let notes = window().map(|(_, row)| cells(&row.note)).max().unwrap_or(0);
        let labels =
            window().filter(|(_, row)| !row.note.is_empty()).map(|(_, row)| cells(&row.label)).max().unwrap_or(0);
        let column = labels.min(room.saturating_sub(notes + 2).max(room * 3 / 5));
        let mut lines = Lines::new();
        for (place, row) in window() {
            let selected = place == self.place;
            let style = if selected { theme.fg(Token::Accent).bold() } else { theme.fg(Token::Text) };
            let mut line = Line::from(lines::span(&row.label, style));
            if !row.note.is_empty() {
                line = lines::clip(line, column);
                line.push_span(" ".repeat(column.saturating_sub(line.width()) + 2));
                line.push_span(lines::span(&row.note, theme.fg(Token::Dim)));
            }
            let parts =
                if selected && selected_lines > 1 { lines::wrap(line, room) } else { vec![lines::clip(line, room)] };
            for (index, part) in parts.into_iter().take(selected_lines).enumerate() {
                let part = lines::prefixed(Span::styled(if selected && index == 0 { "› " } else { "  " }, style), part);
                lines.push(if selected { part.style(theme.bg(Token::SelectedBg)) } else { part });
            }
        }
        if self.shown.len() > height {
            lines.push(Line::styled(format!("  {} of {}", self.place + 1, self.shown.len()), theme.fg(Token::Dim)));
        }
        lines
    }
}

//! The wheel scrolls, and a drag selects and copies.

use crossterm::event::{KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::buffer::Buffer;
use ratatui::layout::Position;
use ratatui::style::Modifier;
use unicode_width::UnicodeWidthStr;

use super::App;

const WHEEL_ROWS: usize = 3;
const MARGIN: u16 = 3;
/// The edges of panels and code blocks, which are not part of their text.
const EDGES: [&str; 4] = ["▎", "▌", "▏", "║"];

pub struct Selection {
    from: Position,
    to: Position,
    /// What it covered when it was last drawn.
    text: String,
    released: bool,
}

impl Selection {
    pub fn into_text(self) -> Option<String> {
        Some(self.text).filter(|text| !text.is_empty())
    }

    /// Marks the selected cells and reads their text.
    pub fn draw(&mut self, buffer: &mut Buffer) {
        let mut ends = [self.from, self.to].map(|end| (end.y, end.x));
        ends.sort_unstable();
        // A selection that starts in the margin takes its first row whole, so that all rows lose the same indent.
        ends[0].1 = if ends[0].1 > MARGIN { ends[0].1 } else { 0 };
        let (mut rows, height) = (Vec::new(), buffer.area.height);
        for y in (ends[0].0..=ends[1].0).take_while(|y| *y < height && self.from != self.to) {
            let (mut row, mut x) = (String::new(), 0);
            while let Some(cell) = buffer.cell_mut((x, y)) {
                if (ends[0]..=ends[1]).contains(&(y, x)) {
                    row.push_str(if EDGES.contains(&cell.symbol()) { " " } else { cell.symbol() });
                    cell.modifier.toggle(Modifier::REVERSED);
                }
                x += cell.symbol().width().max(1) as u16;
            }
            rows.push(row.trim_end().to_owned());
        }
        let indent = |row: &String| row.len() - row.trim_start_matches(' ').len();
        let margin =
            rows.iter().skip(usize::from(ends[0].1 > 0)).filter(|row| !row.is_empty()).map(indent).min().unwrap_or(0);
        self.text = rows.iter().map(|row| &row[margin.min(indent(row))..]).collect::<Vec<_>>().join("\n");
    }
}

impl App {
    pub(super) fn mouse(&mut self, event: MouseEvent) {
        let at = Position::new(event.column, event.row);
        let rows = self.settings.fullscreen_wheel_scroll_lines.given().unwrap_or(WHEEL_ROWS).clamp(1, 100);
        let rows = rows.cast_signed() * if event.modifiers.contains(KeyModifiers::ALT) { 5 } else { 1 };
        match (event.kind, &mut self.selection) {
            (MouseEventKind::ScrollUp, _) => self.wheel(-rows),
            (MouseEventKind::ScrollDown, _) => self.wheel(rows),
            (MouseEventKind::Down(MouseButton::Left), _) => {
                self.selection = Some(Selection { from: at, to: at, text: String::new(), released: false });
            }
            (MouseEventKind::Drag(MouseButton::Left), Some(selection)) => selection.to = at,
            (MouseEventKind::Up(MouseButton::Left), Some(selection)) => selection.released = true,
            _ => {}
        }
    }

    /// Copies a selection that was let go. Its text is known only once it has been drawn.
    pub(super) fn copy_selection(&mut self) {
        let copies = self.settings.fullscreen_copy_on_select;
        if let Some(text) = self.selection.take_if(|it| it.released && copies).and_then(Selection::into_text) {
            self.interface.post(move |app| app.copy(&text));
        }
    }

    fn wheel(&mut self, rows: isize) {
        self.selection = None;
        match self.dialogs.first_mut() {
            Some(dialog) => dialog.scroll_by(rows),
            None => self.transcript.scroll_by(rows),
        }
    }
}

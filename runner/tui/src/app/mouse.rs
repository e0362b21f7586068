//! The wheel scrolls, and a drag selects and copies, unless a zone's component under the pointer takes that.

use crossterm::event::{KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use picket_agent::extensions::Peer;
use picket_image::messages::ui::{Point, PointerButton, PointerKind};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Modifier;
use unicode_width::UnicodeWidthStr;

use super::App;
use super::zones::Focus;

const WHEEL_ROWS: usize = 3;
const MARGIN: u16 = 3;
/// The edges of panels and code blocks, which are not part of their text.
const EDGES: [&str; 4] = ["▎", "▌", "▏", "║"];

/// Where a zone's component was last drawn.
#[derive(Clone)]
pub struct Target {
    pub peer: Peer,
    /// `None` for the zone's editor.
    pub id: Option<u32>,
    pub area: Rect,
    /// The rows of its top that had no room.
    pub cut: u16,
}

impl Target {
    pub fn of(shown: &Focus, area: Rect) -> Self {
        Self { peer: shown.remote.peer.clone(), id: Some(shown.id), area, cut: 0 }
    }
}

#[derive(Default)]
pub struct Pointer {
    /// From the bottom to the top.
    pub targets: Vec<Target>,
    /// Where the button went down. It gets the drag and the release.
    grabbed: Option<Target>,
    /// Events that a component may yet take. Until it has answered, a drag over it is no selection to copy.
    unanswered: usize,
}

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
        let rows = if event.kind == MouseEventKind::ScrollUp { -rows } else { rows };
        let is_passed_on = self.point(event, rows).is_some();
        match (event.kind, &mut self.selection) {
            (MouseEventKind::ScrollUp | MouseEventKind::ScrollDown, _) if !is_passed_on => self.wheel(rows),
            (MouseEventKind::Down(MouseButton::Left), _) => {
                self.selection = Some(Selection { from: at, to: at, text: String::new(), released: false });
            }
            (MouseEventKind::Drag(MouseButton::Left), Some(selection)) => selection.to = at,
            (MouseEventKind::Up(MouseButton::Left), Some(selection)) => selection.released = true,
            _ => {}
        }
    }

    /// Passes the event to the component that it is for, if there is one. None gets any while the host has the keys.
    fn point(&mut self, event: MouseEvent, rows: isize) -> Option<()> {
        let under = self.pointer.targets.iter().rfind(|it| it.area.contains(Position::new(event.column, event.row)));
        let under = under.filter(|_| self.dialogs.is_empty() && self.finder.is_none()).cloned();
        let (kind, button, target) = match event.kind {
            MouseEventKind::Down(button) => {
                self.pointer.grabbed = under.clone();
                (PointerKind::Press, Some(button), under)
            }
            MouseEventKind::Drag(button) => (PointerKind::Drag, Some(button), self.pointer.grabbed.clone()),
            MouseEventKind::Up(button) => (PointerKind::Release, Some(button), self.pointer.grabbed.take()),
            MouseEventKind::ScrollUp | MouseEventKind::ScrollDown => (PointerKind::Wheel, None, under),
            _ => return None,
        };
        let Target { peer, id, area, cut } = target.filter(|_| self.dialogs.is_empty())?;
        self.zones.of(&peer).filter(|remote| !remote.stalled)?;
        let call = peer.link.call(Point {
            id,
            kind,
            button: match button {
                Some(MouseButton::Left) => PointerButton::Left,
                Some(MouseButton::Middle) => PointerButton::Middle,
                Some(MouseButton::Right) => PointerButton::Right,
                None => PointerButton::None,
            },
            x: i32::from(event.column) - i32::from(area.x),
            y: i32::from(event.row) - i32::from(area.y) + i32::from(cut),
            screen_x: event.column,
            screen_y: event.row,
            width: area.width,
            height: area.height + cut,
            shift: event.modifiers.contains(KeyModifiers::SHIFT),
            alt: event.modifiers.contains(KeyModifiers::ALT),
            ctrl: event.modifiers.contains(KeyModifiers::CONTROL),
            wheel_delta: (kind == PointerKind::Wheel).then_some(rows as i32),
        });
        self.pointer.unanswered += 1;
        self.watch(&peer, call, move |app, is_handled| {
            app.pointer.unanswered -= 1;
            match is_handled {
                Some(true) => app.selection = None,
                _ if kind == PointerKind::Wheel => app.wheel(rows),
                _ => {}
            }
        });
        Some(())
    }

    /// Copies a selection that was let go. Its text is known only once it has been drawn.
    pub(super) fn copy_selection(&mut self) {
        let copies = self.settings.fullscreen_copy_on_select && self.pointer.unanswered == 0;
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

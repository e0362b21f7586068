//! One frame. Everything that a zone can influence is drawn first, inside its own area. The host's frame and bar come
//! last, in colours that no theme sets and with lines that nothing else may use.

use std::sync::Arc;

use picket_agent::settings::{Scrollbar, TuiMode};
use picket_image::messages::ui::Slot;
use picket_models::ThinkingLevel;
use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Position, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Clear, Widget};

use super::App;
use super::mouse::Target;
use crate::dialog::Owner;
use crate::keys::Action;
use crate::lines::{self, Lines};
use crate::marks::{self, Marks, Placed};
use crate::theme::{Depth, Token};
use crate::transcript::{Context, Transcript};

/// Takes up to `rows` off the bottom of `free`.
fn take(free: &mut Rect, rows: usize) -> Rect {
    let height = u16::try_from(rows).unwrap_or(u16::MAX).min(free.height);
    free.height -= height;
    Rect { y: free.bottom(), height, ..*free }
}

fn stack(lines: &[Line<'static>], most: u16, free: &mut Rect, buffer: &mut Buffer) -> Rect {
    let area = take(free, lines.len().min(most.into()));
    lines::draw(lines, area, buffer);
    area
}

impl App {
    pub(super) fn draw(&mut self, frame: &mut Frame) -> Vec<Placed> {
        self.pointer.targets.clear();
        let whole = frame.area();
        if std::mem::replace(&mut self.size, whole.as_size()).width != whole.width {
            self.transcript.invalidate();
        }
        let (buffer, width, share) = (frame.buffer_mut(), usize::from(whole.width), whole.height / 4);
        let mut free = whole;
        let bar = take(&mut free, 1);
        let below_bar = free;
        let host_asks = self.dialogs.first().is_some_and(|dialog| dialog.is_hosts());
        if !host_asks {
            match self.zones.topmost(&Slot::Footer) {
                Some(footer) => {
                    let area = stack(&footer.component.lines, share, &mut free, buffer);
                    self.pointer.targets.push(Target::of(&footer, area));
                }
                None => _ = stack(&self.footer_lines(width), share, &mut free, buffer),
            }
            self.draw_widgets(&Slot::BelowEditor, share, &mut free, buffer);
        }
        let before = free;
        let mut cursor = self.draw_input(&mut free, buffer);
        let input = Rect { y: free.bottom(), height: before.height - free.height, ..before };
        if !host_asks {
            self.draw_widgets(&Slot::AboveEditor, whole.height / 3, &mut free, buffer);
        }
        stack(&self.activity_lines(width), whole.height / 2, &mut free, buffer);
        let marks = self.draw_transcript(free, buffer);
        if self.dialogs.is_empty() && self.finder.is_none() {
            self.draw_overlays(below_bar, buffer);
            cursor = cursor.filter(|_| self.zones.focus().is_none());
        }

        for cell in &mut buffer.content {
            let singles = cell.symbol().chars().map(|character| (character, lines::single_line(character)));
            if let Some((_, single)) = { singles }.find(|(double, single)| double != single) {
                cell.set_char(single);
            }
        }
        if let Some(Owner::Host { label, decides }) = self.dialogs.first().map(|dialog| &dialog.owner) {
            let style = Style::new().fg(if *decides { Color::Yellow } else { Color::Cyan });
            let title = lines::span(&format!(" {label} "), style.bold());
            Block::bordered().border_type(BorderType::Double).border_style(style).title(title).render(input, buffer);
        }
        lines::draw([&self.bar(width)], bar, buffer);
        self.selection.iter_mut().for_each(|selection| selection.draw(buffer));
        for cell in &mut buffer.content {
            (cell.fg, cell.bg) = (self.depth.fit(cell.fg), self.depth.fit(cell.bg));
        }
        let placed = marks::place(&marks, buffer);
        if let Some(cursor) = cursor {
            frame.set_cursor_position(cursor);
        }
        placed
    }

    fn draw_widgets(&mut self, slot: &Slot, most: u16, free: &mut Rect, buffer: &mut Buffer) {
        let widgets = self.zones.widgets(slot);
        let mut rest = take(free, widgets.iter().map(|(lines, _)| lines.len()).sum::<usize>().min(most.into()));
        for (lines, component) in widgets {
            let area = Rect { height: rest.height.min(lines.len() as u16), ..rest };
            lines::draw(lines, area, buffer);
            self.pointer.targets.extend(component.map(|component| Target::of(&component, area)));
            (rest.y, rest.height) = (area.bottom(), rest.height - area.height);
        }
    }

    /// Draws what has the keys: a dialog, a zone's component or editor, or the host's editor.
    fn draw_input(&mut self, free: &mut Rect, buffer: &mut Buffer) -> Option<Position> {
        let width = usize::from(free.width);
        let border = self.theme.fg(Token::Border);
        let heading =
            |name: &str, zone| lines::rule(lines::span(&format!("{name} · {zone} zone"), border).into(), border, width);
        if let Some(dialog) = self.dialogs.first_mut() {
            let (theme, sides) = if dialog.is_hosts() { (&self.host_theme, 2) } else { (&self.theme, 1) };
            let layout = dialog.layout(
                free.width.saturating_sub(2 * sides),
                free.height.saturating_sub(2),
                theme,
                &self.bindings,
            );
            let area = take(free, usize::from(layout.height()) + 2);
            if let Owner::Extension { name, zone } = &dialog.owner {
                lines::draw([&heading(name, *zone)], area, buffer);
                stack(&[lines::rule(Line::default(), border, width)], 1, &mut { area }, buffer);
            }
            return dialog.draw(&layout, area.inner(Margin::new(sides, 1)), buffer);
        }
        if self.finder.is_some() {
            return self.draw_finder(free, buffer);
        }
        if let Some(shown) = self.zones.topmost(&Slot::Dialog) {
            // A component that is too tall loses its top, as it would on a terminal that scrolls.
            let lines = &shown.component.lines;
            let cut = lines.len().saturating_sub(free.height.saturating_sub(1).into());
            let area = stack(&lines[cut..], u16::MAX, free, buffer);
            self.pointer.targets.push(Target { cut: cut as u16, ..Target::of(&shown, area) });
            stack(&[heading(&shown.component.extension, shown.remote.peer.zone)], 1, free, buffer);
            return None;
        }
        if let Some((remote, lines)) = self.zones.editor().and_then(|remote| Some((remote, remote.editor.as_ref()?))) {
            let area = stack(lines, free.height * 2 / 3, free, buffer);
            self.pointer.targets.push(Target { peer: remote.peer.clone(), id: None, area, cut: 0 });
            return None;
        }
        self.draw_editor(free, buffer)
    }

    fn draw_editor(&mut self, free: &mut Rect, buffer: &mut Buffer) -> Option<Position> {
        let width = usize::from(free.width);
        if let Some(suggestions) = &self.suggestions {
            stack(&suggestions.list.render(width, self.suggestion_rows, 1, &self.theme), free.height / 2, free, buffer);
        }
        let draft = self.editor.draft();
        let style = self.theme.fg(match self.footer.thinking {
            _ if draft.text.starts_with('!') => Token::BashMode,
            None | Some(ThinkingLevel::Off) => Token::ThinkingOff,
            Some(ThinkingLevel::Minimal) => Token::ThinkingMinimal,
            Some(ThinkingLevel::Low) => Token::ThinkingLow,
            Some(ThinkingLevel::Medium) => Token::ThinkingMedium,
            Some(ThinkingLevel::High) => Token::ThinkingHigh,
            Some(ThinkingLevel::Xhigh | ThinkingLevel::Max) => Token::ThinkingXhigh,
        });
        let label = match draft.text.as_bytes() {
            [b'!', b'!', ..] => "shell in the sandbox, kept from the model",
            [b'!', ..] => "shell in the sandbox",
            _ => "",
        };
        stack(&[lines::rule(Line::default(), style, width)], 1, free, buffer);
        let padding = self.settings.editor_padding_x.min(3) as u16;
        let columns = free.width.saturating_sub(1 + 2 * padding);
        let rows = self.editor.field.height(columns, (free.height / 3).max(3));
        let area = take(free, rows.into());
        stack(&[lines::rule(Line::styled(label, style), style, width)], 1, free, buffer);
        self.editor.field.draw(Rect { x: area.x + 1 + padding, width: columns, ..area }.intersection(area), buffer)
    }

    fn draw_finder(&mut self, free: &mut Rect, buffer: &mut Buffer) -> Option<Position> {
        let (width, style) = (usize::from(free.width), self.theme.fg(Token::Accent));
        let (finder, label) = (self.finder.as_mut()?, |action| self.bindings.label(action));
        let keys = format!("{} older · {} closes", label(Action::SearchNext), label(Action::SearchClose));
        stack(&[lines::rule(lines::span(&keys, self.theme.fg(Token::Dim)).into(), style, width)], 1, free, buffer);
        let area = take(free, 1);
        stack(&[lines::rule(Line::styled(finder.title(), style), style, width)], 1, free, buffer);
        finder.query.draw(Rect { x: area.x + 1, width: area.width.saturating_sub(1), ..area }, buffer)
    }

    /// The transcript, and what it needs to lay itself out at the screen's width.
    pub(super) fn laid_out(&mut self) -> (&mut Transcript, Context<'_>) {
        let label = self.zones.working().and_then(|working| working.thinking_label.as_deref());
        let terminal = &self.settings.terminal;
        let draws = self.abilities.draws_images && self.depth != Depth::None;
        let context = Context {
            width: self.size.width.into(),
            pad: self.settings.output_pad.min(1),
            image_columns: draws.then_some(terminal.image_width_cells),
            theme: &self.theme,
            bindings: &self.bindings,
            highlighter: &mut self.highlighter,
            thumbnails: &mut self.thumbnails,
            diagrams: &mut self.diagrams,
            markdown: &self.settings.markdown,
            abilities: self.abilities,
            marks: Marks::default(),
            expanded: self.expanded,
            folded_thinking: self.thinking_folded.then_some(label.unwrap_or("Thinking…")),
        };
        (&mut self.transcript, context)
    }

    /// Gives the marks of each row.
    fn draw_transcript(&mut self, area: Rect, buffer: &mut Buffer) -> Vec<Arc<Marks>> {
        let header: Option<Lines> = self.zones.topmost(&Slot::Header).map(|header| header.component.lines.clone());
        self.transcript.set_header(header);
        self.page = area.height.saturating_sub(2).max(1);
        let (transcript, mut context) = self.laid_out();
        let (lines, marks, items) = transcript.view(area.height.into(), &mut context);
        lines::draw(&lines, area, buffer);
        let has_scrollbar = match self.settings.fullscreen_scrollbar {
            _ if self.mode == TuiMode::Regular => false,
            Scrollbar::Auto => !self.transcript.is_following(),
            other => other == Scrollbar::Always,
        };
        if has_scrollbar && !area.is_empty() {
            let row = (self.transcript.progress() * f64::from(area.height - 1)).round() as u16;
            let cell = &mut buffer[(area.right() - 1, area.y + row)];
            cell.reset();
            cell.set_char('█').set_style(self.theme.fg(Token::Dim));
        }
        if !self.transcript.is_following() {
            let text = format!(" ↓ more below ({}) ", self.bindings.label(Action::Bottom));
            let hint = Line::from(lines::span(&text, self.theme.fg(Token::Accent).reversed()));
            let row = take(&mut { area }, 1);
            let width = row.width.min(hint.width() as u16);
            let place = Rect { x: row.right() - width, width, ..row };
            Clear.render(place, buffer);
            lines::draw([&hint], place, buffer);
        }
        self.ask_renderers(items);
        marks
    }

    fn draw_overlays(&mut self, within: Rect, buffer: &mut Buffer) {
        for shown in self.zones.overlays() {
            let Slot::Overlay { row, column, width, .. } = shown.component.slot else { continue };
            let area = Rect::new(column, row, width, shown.component.lines.len() as u16).intersection(within);
            if area.is_empty() {
                continue;
            }
            // A wide character that reaches under the overlay would push its first column aside.
            for left in area.rows().filter_map(|row| Some((row.x.checked_sub(1)?, row.y))) {
                if Line::raw(buffer[left].symbol()).width() > 1 {
                    buffer[left].set_char(' ');
                }
            }
            Clear.render(area, buffer);
            lines::draw(&shown.component.lines, area, buffer);
            self.pointer.targets.push(Target::of(&shown, area));
        }
    }
}

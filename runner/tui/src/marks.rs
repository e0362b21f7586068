//! Links and images: what the host lays over cells of the conversation.
//!
//! A style has seven bits that no terminal attribute uses, and that no foreign text can set. They hold the number of a
//! mark of the item, so that it follows its cells through wrapping, clipping and whatever is drawn over them.

use std::sync::Arc;

use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Rect;
use ratatui::style::{Modifier, Style};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

const FIRST_SPARE_BIT: u32 = u16::BITS - Modifier::all().bits().leading_zeros();
const MOST_MARKS: usize = (1 << (u16::BITS - FIRST_SPARE_BIT)) - 1;
const LONGEST_URL: usize = 2_048;
const SCHEMES: [&str; 2] = ["https://", "http://"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    /// A web address, in printable ASCII.
    Link(Arc<str>),
    Picture(Picture),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Picture {
    pub id: u32,
    pub columns: u16,
    pub rows: u16,
    /// The host's own encoding of the decoded pixels.
    pub png: Arc<[u8]>,
}

/// The marks of one item of the conversation.
#[derive(Clone, Default)]
pub struct Marks {
    all: Vec<Mark>,
    makes_links: bool,
}

impl Marks {
    pub(crate) fn new(makes_links: bool) -> Self {
        Self { all: Vec::new(), makes_links }
    }

    /// The style for the mark's cells. Past the last number, it marks nothing.
    pub(crate) fn add(&mut self, mark: Mark) -> Style {
        if self.all.len() == MOST_MARKS {
            return Style::new();
        }
        self.all.push(mark);
        Style::new().add_modifier(Modifier::from_bits_retain((self.all.len() as u16) << FIRST_SPARE_BIT))
    }

    /// Only a web address becomes a link. Other schemes start programs.
    pub(crate) fn link(&mut self, url: &str) -> Style {
        let is_web = SCHEMES.iter().any(|scheme| url.strip_prefix(scheme).is_some_and(|rest| !rest.is_empty()));
        let is_fit = is_web && url.len() <= LONGEST_URL && url.bytes().all(|byte| byte.is_ascii_graphic());
        if self.makes_links && is_fit { self.add(Mark::Link(url.into())) } else { Style::new() }
    }

    /// The span in parts, with each address in it as a link to itself.
    pub(crate) fn with_links(&mut self, span: Span<'static>) -> Vec<Span<'static>> {
        let start_in = |text: &str| SCHEMES.iter().filter_map(|scheme| text.find(scheme)).min();
        let (mut parts, mut rest) = (Vec::new(), &*span.content);
        while self.makes_links
            && self.all.len() < MOST_MARKS
            && parts.len() < 2 * MOST_MARKS
            && let Some(start) = start_in(rest)
        {
            let word = rest[start..].split([' ', '<', '>', '"', '`']).next().unwrap_or_default();
            let url = word.trim_end_matches(['.', ',', ';', ':', '!', '?', '\'']);
            let url = if url.contains('(') { url } else { url.trim_end_matches(')') };
            parts.push(Span::styled(rest[..start].to_owned(), span.style));
            parts.push(Span::styled(url.to_owned(), span.style.patch(self.link(url))));
            rest = &rest[start + url.len()..];
        }
        if parts.is_empty() {
            return vec![span];
        }
        parts.push(Span::styled(rest.to_owned(), span.style));
        parts
    }

    pub(crate) fn line_with_links(&mut self, mut line: Line<'static>) -> Line<'static> {
        line.spans = line.spans.into_iter().flat_map(|span| self.with_links(span)).collect();
        line
    }

    fn of(&self, cell: &Cell) -> Option<&Mark> {
        self.all.get(number(cell).checked_sub(1)?)
    }
}

fn number(cell: &Cell) -> usize {
    usize::from(cell.modifier.bits() >> FIRST_SPARE_BIT)
}

/// A mark on the screen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Placed {
    /// Cells of one row, each with its column.
    Link {
        url: Arc<str>,
        row: u16,
        cells: Vec<(u16, Cell)>,
    },
    Picture {
        picture: Picture,
        area: Rect,
    },
}

/// Finds the marks of a finished frame. `rows` has those of each row's item, from the top.
///
/// A picture that is cut or covered anywhere stays in half blocks. The cells of any other are emptied for it.
pub(crate) fn place(rows: &[Arc<Marks>], buffer: &mut Buffer) -> Vec<Placed> {
    let mut placed = Vec::new();
    for (y, marks) in (0..buffer.area.height).zip(rows).filter(|(_, marks)| !marks.all.is_empty()) {
        let mut x = 0;
        while let Some(first) = buffer.cell((x, y)) {
            let own = number(first);
            match marks.of(first) {
                None => x += 1,
                Some(Mark::Link(url)) => {
                    let mut cells = Vec::new();
                    while let Some(cell) = buffer.cell((x, y)).filter(|cell| number(cell) == own) {
                        cells.push((x, cell.clone()));
                        x += cell.symbol().width().max(1) as u16;
                    }
                    placed.push(Placed::Link { url: url.clone(), row: y, cells });
                }
                Some(Mark::Picture(picture)) => {
                    let area = Rect::new(x, y, picture.columns, picture.rows);
                    let is_own = |at: ratatui::layout::Position| {
                        rows.get(usize::from(at.y)).is_some_and(|other| Arc::ptr_eq(other, marks))
                            && buffer.cell(at).is_some_and(|cell| number(cell) == own)
                    };
                    if area.positions().all(is_own) {
                        let mut blank = Cell::EMPTY;
                        blank.modifier = first.modifier;
                        area.positions().for_each(|at| buffer[at] = blank.clone());
                        placed.push(Placed::Picture { picture: picture.clone(), area });
                    }
                    x += picture.columns.max(1);
                }
            }
        }
    }
    placed
}

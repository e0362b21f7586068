//! Styled lines, fitted to a width in terminal cells.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span, StyledGrapheme};
use unicode_width::UnicodeWidthStr;

use crate::text::Clean;

pub type Lines = Vec<Line<'static>>;

/// Double lines, U+2550 to U+256C, are the host's. Anywhere else they become single ones.
pub fn single_line(character: char) -> char {
    const SINGLE: &str = "─│┌┌┌┐┐┐└└└┘┘┘├├├┤┤┤┬┬┬┴┴┴┼┼┼";
    let place = (character as usize).checked_sub(0x2550).filter(|place| *place <= 0x1C);
    place.and_then(|place| SINGLE.chars().nth(place)).unwrap_or(character)
}

/// Foreign text as one span.
pub fn span(text: &str, style: Style) -> Span<'static> {
    Span::styled(Clean::line(text).into_string(), style)
}

/// Foreign text, wrapped, with its own styles on top of `style`.
pub fn paragraph(text: &str, style: Style, width: usize) -> Lines {
    wrap_all(Clean::styled(text).to_lines().into_iter().map(|line| line.style(style)), width)
}

pub fn wrap_all(lines: impl IntoIterator<Item = Line<'static>>, width: usize) -> Lines {
    lines.into_iter().flat_map(|line| wrap(line, width)).collect()
}

/// Breaks after a space where there is one, and inside a word where there is not.
pub fn wrap(line: Line<'static>, width: usize) -> Lines {
    if line.width() <= width {
        return vec![line];
    }
    let mut rows = Vec::new();
    let mut row: Vec<StyledGrapheme> = Vec::new();
    let mut used = 0;
    for grapheme in line.styled_graphemes(Style::new()) {
        let cells = grapheme.symbol.width();
        // A space may hang over the edge; the break then comes after it.
        while used + cells > width && grapheme.symbol != " " && !row.is_empty() {
            let indent = row.iter().take_while(|held| held.symbol == " ").count();
            let space = row.iter().rposition(|held| held.symbol == " ").filter(|at| *at > indent);
            let rest = row.split_off(space.map_or(row.len(), |at| at + 1));
            rows.push(join(&row));
            used = rest.iter().map(|held| held.symbol.width()).sum();
            row = rest;
        }
        used += cells;
        row.push(grapheme);
    }
    rows.push(join(&row));
    rows
}

fn join(graphemes: &[StyledGrapheme]) -> Line<'static> {
    let end = graphemes.iter().rposition(|grapheme| grapheme.symbol != " ").map_or(0, |last| last + 1);
    let runs = graphemes[..end].chunk_by(|left, right| left.style == right.style);
    runs.map(|run| Span::styled(run.iter().map(|grapheme| grapheme.symbol).collect::<String>(), run[0].style)).collect()
}

/// Cuts a line that is too long, and says so with an ellipsis.
pub fn clip(line: Line<'static>, width: usize) -> Line<'static> {
    if line.width() <= width {
        return line;
    }
    let mut used = 0;
    let fits = |grapheme: &StyledGrapheme| {
        used += grapheme.symbol.width();
        used < width
    };
    let mut clipped = join(&line.styled_graphemes(Style::new()).take_while(fits).collect::<Vec<_>>());
    if let Some(last) = clipped.spans.last_mut() {
        last.content.to_mut().push('…');
    }
    clipped
}

/// `line` after `prefix`, which does not take the line's style.
pub fn prefixed(prefix: Span<'static>, line: Line<'static>) -> Line<'static> {
    let spans = line.spans.into_iter().map(|span| Span::styled(span.content, line.style.patch(span.style)));
    std::iter::once(prefix).chain(spans).collect()
}

/// `left` and `right` at the two ends of a row. `left` gives way first.
pub fn spread(left: Line<'static>, right: Line<'static>, width: usize) -> Line<'static> {
    let right = clip(right, width);
    let left = clip(left, width.saturating_sub(right.width() + 1));
    let gap = Span::raw(" ".repeat(width.saturating_sub(left.width() + right.width())));
    let mut row = prefixed(Span::default(), left);
    row.spans.extend(prefixed(gap, right).spans);
    row
}

/// A horizontal rule that starts with `label`, if that is not empty.
pub fn rule(label: Line<'static>, style: Style, width: usize) -> Line<'static> {
    let mut row = Line::default();
    if label.width() > 0 {
        row = prefixed(Span::styled("── ", style), clip(label, width.saturating_sub(5)));
        row.push_span(" ");
    }
    row.push_span(Span::styled("─".repeat(width.saturating_sub(row.width())), style));
    row
}

/// Draws from the top of `area`, and nothing outside it. A line's own style fills its row.
pub fn draw<'a>(lines: impl IntoIterator<Item = &'a Line<'static>>, area: Rect, buffer: &mut Buffer) {
    for (line, row) in lines.into_iter().zip(area.intersection(buffer.area).rows()) {
        buffer.set_style(row, Style { bg: line.style.bg, ..Style::new() });
        buffer.set_line(row.x, row.y, line, row.width);
    }
}

/// A count for a footer: `950`, `1.2k`, `200k`, `1.0M`.
pub fn short_count(count: u64) -> String {
    match count {
        0..1_000 => count.to_string(),
        1_000..10_000 => format!("{:.1}k", count as f64 / 1e3),
        10_000..1_000_000 => format!("{}k", count / 1_000),
        _ => format!("{:.1}M", count as f64 / 1e6),
    }
}

/// A zone's lines: cleaned, and cut where no screen could use more.
pub fn foreign(lines: &[String]) -> Lines {
    const MOST_LINES: usize = 2_000;
    const MOST_BYTES: usize = 1 << 20;
    let mut left = MOST_BYTES;
    let clean = |line: &String| {
        let kept = &line[..line.floor_char_boundary(left)];
        left -= kept.len();
        Clean::styled(kept).to_lines()
    };
    lines.iter().flat_map(clean).take(MOST_LINES).collect()
}

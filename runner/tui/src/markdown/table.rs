//! A Markdown table, with its widest columns narrowed until it fits.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::lines::{self, Lines};

const SEPARATOR: &str = " │ ";

pub(super) fn render(rows: Vec<Lines>, border: Style, width: usize) -> Lines {
    let columns = rows.first().map_or(0, Vec::len);
    let widest = |column| rows.iter().filter_map(|row: &Lines| row.get(column)).map(Line::width).max().unwrap_or(0);
    let natural: Vec<usize> = (0..columns).map(widest).collect();
    let room = width.saturating_sub(3 * columns.saturating_sub(1));
    let fits = |cap: &usize| natural.iter().map(|width| width.min(cap)).sum::<usize>() <= room;
    let cap = (2..=room).rev().find(fits).unwrap_or(2);
    let widths: Vec<usize> = natural.iter().map(|width| cap.min(*width)).collect();

    let mut table = Lines::new();
    for (index, row) in rows.into_iter().enumerate() {
        let cells: Vec<Lines> = row.into_iter().zip(&widths).map(|(cell, width)| lines::wrap(cell, *width)).collect();
        for depth in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let mut line = Line::default();
            for (column, (cell, width)) in cells.iter().zip(&widths).enumerate() {
                let part = cell.get(depth).cloned().unwrap_or_default();
                let padding = " ".repeat(width.saturating_sub(part.width()));
                line.spans
                    .extend(lines::prefixed(Span::styled(if column > 0 { SEPARATOR } else { "" }, border), part).spans);
                line.push_span(padding);
            }
            table.push(line);
        }
        if index == 0 {
            let bars: Vec<String> = widths.iter().map(|width| "─".repeat(*width)).collect();
            table.push(Line::styled(bars.join("─┼─"), border));
        }
    }
    table
}

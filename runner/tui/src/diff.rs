//! Colours for diffs.

use ratatui::text::{Line, Span};

use crate::lines::Lines;
use crate::text::Clean;
use crate::theme::{Theme, Token};

/// An edit's diff, whose lines are a sign, a line number and the text. Where one line replaces one, the part that
/// changed stands out.
pub fn render(diff: &str, theme: &Theme) -> Lines {
    let diff = Clean::review(diff).as_str().replace('\t', "   ");
    let rows: Vec<&str> = diff.lines().collect();
    let is_change = |row: &str| row.starts_with(['+', '-']);
    let mut lines = Lines::new();
    for group in rows.chunk_by(|left, right| is_change(left) && is_change(right)) {
        match *group {
            [old, new] if old.starts_with('-') && new.starts_with('+') => {
                lines.extend([replaced(old, new, theme), replaced(new, old, theme)]);
            }
            _ => lines.extend(group.iter().map(|row| Line::styled((*row).to_owned(), theme.fg(token(row))))),
        }
    }
    lines
}

fn token(row: &str) -> Token {
    match row.chars().next() {
        Some('+') => Token::ToolDiffAdded,
        Some('-') => Token::ToolDiffRemoved,
        _ => Token::ToolDiffContext,
    }
}

fn replaced(row: &str, other: &str, theme: &Theme) -> Line<'static> {
    let (mine, theirs) = (words(row), words(other));
    let head = mine.iter().zip(&theirs).take_while(|(left, right)| left == right).count();
    let tail =
        mine[head..].iter().rev().zip(theirs[head..].iter().rev()).take_while(|(left, right)| left == right).count();
    let (changed, after) = (mine[head..mine.len() - tail].concat(), mine[mine.len() - tail..].concat());
    let before = row[..row.len() - changed.len() - after.len()].to_owned();
    let style = theme.fg(token(row));
    let changed = Span::styled(changed, if head + tail > 0 { style.reversed() } else { style });
    Line::from(vec![Span::styled(before, style), changed, Span::styled(after, style)])
}

/// The words, and the single characters between them, after a row's sign and number.
fn words(row: &str) -> Vec<&str> {
    let mut text = row[1..].trim_start().trim_start_matches(|character: char| character.is_ascii_digit()).trim_start();
    let mut words = Vec::new();
    while let Some(first) = text.chars().next() {
        let end = text.find(|character: char| !character.is_alphanumeric()).unwrap_or(text.len());
        let (word, rest) = text.split_at(end.max(first.len_utf8()));
        words.push(word);
        text = rest;
    }
    words
}

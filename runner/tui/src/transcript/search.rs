//! Finds words among the conversation's lines as they are shown, whatever their case.

use ratatui::style::{Modifier, Style};
use ratatui::text::{Line, Span};

use super::{Context, Transcript};

impl Transcript {
    /// Scrolls to the `wanted`th line with a match, from the end and round again, with `lead` rows above it. Gives the
    /// number of such lines.
    pub fn search(&mut self, words: &str, wanted: usize, lead: usize, context: &mut Context) -> usize {
        let (words, mut found) = (lower(words), Vec::new());
        for (index, item) in self.items.iter_mut().enumerate().filter(|_| !words.is_empty()) {
            let lines = item.lines(self.epoch, context).iter().enumerate();
            found
                .extend(lines.filter(|(_, line)| lower(&line.to_string()).contains(&words)).map(|(at, _)| (index, at)));
        }
        let current = found.iter().rev().nth(wanted % found.len().max(1)).copied();
        if let Some(place) = current {
            (self.held, self.scroll) = (Some(self.back(place, lead, context)), 0);
        }
        self.sought = (!words.is_empty()).then_some((words, current));
        found.len()
    }

    pub fn end_search(&mut self) {
        self.sought = None;
    }
}

/// Letter by letter, so that a part of a text is lowered as it is in the whole.
fn lower(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).collect()
}

pub(super) fn marked(line: &Line<'static>, words: &str, is_current: bool) -> Line<'static> {
    let mark = if is_current { Modifier::REVERSED | Modifier::BOLD } else { Modifier::UNDERLINED | Modifier::BOLD };
    let graphemes: Vec<_> = line.styled_graphemes(Style::new()).collect();
    let text: String = graphemes.iter().map(|grapheme| lower(grapheme.symbol)).collect();
    let matches: Vec<_> = text.match_indices(words).map(|(at, _)| at..at + words.len()).collect();
    let mut at = 0;
    let spans = graphemes.into_iter().map(|grapheme| {
        let is_match = matches.iter().any(|range| range.contains(&at));
        at += lower(grapheme.symbol).len();
        Span::styled(
            grapheme.symbol.to_owned(),
            if is_match { grapheme.style.add_modifier(mark) } else { grapheme.style },
        )
    });
    spans.collect::<Line>().style(line.style)
}

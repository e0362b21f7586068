//! The one way by which text from a zone, a model or a file reaches a terminal.

use std::fmt::{self, Write};

use ansi_to_tui::IntoText;
use anstyle_parse::{DefaultCharAccumulator, Params, Parser, Perform};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use unicode_width::UnicodeWidthChar;

const RESET: &str = "\x1b[0m";
const TAB: &str = "   ";

/// Text that a terminal can only show: printable characters, newlines, tabs and, at most, colours and styles.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Clean(String);

impl Clean {
    /// Keeps colours and styles, and ends them where the text ends. Every other control is removed.
    pub fn styled(text: &str) -> Self {
        Self::filter(text, true)
    }

    /// Removes every control and escape sequence, styles included.
    pub fn plain(text: &str) -> Self {
        Self::filter(text, false)
    }

    /// Like [`Clean::plain`], on one line: for a table cell, a title or a label.
    pub fn line(text: &str) -> Self {
        Self(Self::plain(text).0.replace(['\n', '\t'], " "))
    }

    /// For text that the user decides on. Nothing is removed: what would not show is spelled out, as `<U+202E>`.
    pub fn review(text: &str) -> Self {
        let mut shown = String::with_capacity(text.len());
        for character in text.replace("\r\n", "\n").chars() {
            if matches!(character, '\n' | '\t') || !is_invisible(character) {
                shown.push(character);
            } else {
                let _ = write!(shown, "<U+{:04X}>", u32::from(character));
            }
        }
        Self(shown)
    }

    /// Like [`Clean::review`], for one value: a line break in it is spelled out too, so it cannot forge a line.
    pub fn review_line(text: &str) -> Self {
        Self(Self::review(&text.replace('\r', "<U+000D>")).0.replace('\n', "<U+000A>").replace('\t', "<U+0009>"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn into_string(self) -> String {
        self.0
    }

    /// The text as lines for the interface, with tabs as spaces. There is always at least one.
    pub fn to_lines(&self) -> Vec<Line<'static>> {
        let text = self.0.replace('\t', TAB);
        if text.contains('\x1b')
            && let Ok(mut parsed) = text.into_text()
            && !parsed.lines.is_empty()
        {
            // A reset goes back to the style of the place where the text is shown.
            for span in parsed.lines.iter_mut().flat_map(|line| &mut line.spans) {
                let [fg, bg] = [span.style.fg, span.style.bg].map(|color| color.filter(|color| *color != Color::Reset));
                span.style = Style { fg, bg, add_modifier: span.style.add_modifier, ..Style::new() };
            }
            return parsed.lines;
        }
        Self::plain(&text).0.split('\n').map(|line| Line::raw(line.to_owned())).collect()
    }

    fn filter(text: &str, keep_styles: bool) -> Self {
        let mut filter = Filter { kept: String::with_capacity(text.len()), keep_styles, styled: false };
        // Each line starts in the ground state, so an unterminated sequence hides one line at most.
        for (index, line) in text.split('\n').enumerate() {
            if index > 0 {
                filter.kept.push('\n');
            }
            if line.contains('\x1b') {
                let mut parser = Parser::<DefaultCharAccumulator>::new();
                // Pi ends its application commands with a bell, as terminals allow for OSC.
                line.replace("\x1b_", "\x1b]").bytes().for_each(|byte| parser.advance(&mut filter, byte));
            } else {
                line.chars().for_each(|character| filter.print(character));
            }
        }
        if filter.styled {
            filter.kept.push_str(RESET);
        }
        Self(filter.kept)
    }
}

impl fmt::Display for Clean {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

fn reorders(character: char) -> bool {
    matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
}

/// Controls, blanks other than the space, and whatever takes no cell, except the accents of ordinary writing.
fn is_invisible(character: char) -> bool {
    let is_accent = matches!(character, '\u{0300}'..='\u{034E}' | '\u{0350}'..='\u{036F}')
        || (character.is_alphabetic() && !is_filler(character));
    character.is_control()
        || reorders(character)
        || is_filler(character)
        || (character.is_whitespace() && character != ' ')
        || (character.width() == Some(0) && !is_accent)
}

fn is_filler(character: char) -> bool {
    matches!(
        character,
        '\u{00AD}' | '\u{115F}' | '\u{1160}' | '\u{2800}' | '\u{3164}' | '\u{FFA0}' | '\u{FFF9}'..='\u{FFFB}'
    )
}

struct Filter {
    kept: String,
    keep_styles: bool,
    /// Whether a style may be in effect.
    styled: bool,
}

impl Perform for Filter {
    fn print(&mut self, character: char) {
        if character == '\t' || !(character.is_control() || reorders(character)) {
            self.kept.push(character);
        }
    }

    fn execute(&mut self, byte: u8) {
        if byte == b'\t' {
            self.kept.push('\t');
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], ignore: bool, action: u8) {
        if !self.keep_styles || action != b'm' || ignore || !intermediates.is_empty() {
            return;
        }
        let mut params = params.iter();
        while let Some(param) = params.next() {
            let code = match param {
                [layer @ (38 | 48 | 58)] => {
                    let mode = params.next().and_then(|mode| mode.first().copied());
                    let values = params.by_ref().take(if mode == Some(2) { 3 } else { 1 }).flatten().copied();
                    colour(*layer, &mode.into_iter().chain(values).collect::<Vec<_>>())
                }
                [layer @ (38 | 48), rest @ ..] => colour(*layer, rest),
                // Blinking (5, 6) and concealment (8) are left out.
                [code @ (0..=4 | 7 | 9 | 22..=24 | 27 | 29..=37 | 39..=47 | 49 | 90..=97 | 100..=107)] => {
                    Some(code.to_string())
                }
                _ => None,
            };
            if let Some(code) = code {
                self.styled = code != "0";
                let _ = write!(self.kept, "\x1b[{code}m");
            }
        }
    }
}

fn colour(layer: u16, values: &[u16]) -> Option<String> {
    match (layer, values) {
        (38 | 48, [5, index @ 0..=255]) => Some(format!("{layer};5;{index}")),
        (38 | 48, [2, .., red @ 0..=255, green @ 0..=255, blue @ 0..=255]) => {
            Some(format!("{layer};2;{red};{green};{blue}"))
        }
        _ => None,
    }
}

//! What the terminal can do beyond text: by the settings, then by Pi's variables, then by the terminal's own.

use std::env;
use std::io::{self, Write};
use std::sync::OnceLock;

use picket_agent::settings::{OrAuto, Settings, Terminal};
use rustix::termios::{self, OptionalActions, SpecialCodeIndex};

/// Asks for the background, and then for what every terminal answers, so that nobody waits for the first in vain.
const QUERY: &str = "\x1b]11;?\x1b\\\x1b[c";
const PATIENCE_TENTHS: u8 = 20;
const LONGEST_REPLY: usize = 1_024;

static IS_LIGHT: OnceLock<bool> = OnceLock::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Kitty,
    Iterm2,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Abilities {
    pub links: bool,
    pub draws_images: bool,
    /// Without one, images are half blocks.
    pub protocol: Option<Protocol>,
    pub true_color: Option<bool>,
    pub progress: bool,
    pub status: bool,
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default().to_lowercase()
}

fn switch(name: &str) -> Option<bool> {
    ["0", "1"].iter().position(|value| *value == variable(name)).map(|value| value == 1)
}

impl Abilities {
    pub fn of(settings: &Terminal) -> Self {
        let (links, protocol) = detect();
        let named = match &settings.images {
            OrAuto::Given(false) => "none".to_owned(),
            OrAuto::Word(word) if !matches!(word.as_str(), "" | "auto") => word.clone(),
            _ => variable("PI_IMAGE_PROTOCOL"),
        };
        Self {
            links: settings.hyperlinks.given().or_else(|| switch("PI_HYPERLINKS")).unwrap_or(links),
            draws_images: settings.show_images && !matches!(named.as_str(), "none" | "0"),
            protocol: match named.as_str() {
                "kitty" => Some(Protocol::Kitty),
                "iterm2" => Some(Protocol::Iterm2),
                "blocks" => None,
                _ => protocol,
            },
            true_color: settings.true_color.given().or_else(|| switch("PI_TRUE_COLOR")),
            progress: settings.show_terminal_progress,
            status: switch("PI_PROGRAM_STATUS") == Some(true),
        }
    }
}

/// Whether the terminal has links, and its way to show an image.
fn detect() -> (bool, Option<Protocol>) {
    let (program, term) = (variable("TERM_PROGRAM"), variable("TERM"));
    let has = |names: &[&str]| names.iter().any(|name| !variable(name).is_empty());
    let is = |names: &[&str]| names.iter().any(|name| program == *name || term.contains(name));
    match () {
        // A multiplexer inherits the variables of a terminal whose sequences it does not pass on.
        () if has(&["TMUX", "ZELLIJ"]) || is(&["tmux", "screen"]) => (false, None),
        () if is(&["vscode", "zed", "alacritty", "foot"]) => (true, None),
        () if has(&["KITTY_WINDOW_ID"]) || is(&["kitty", "ghostty"]) => (true, Some(Protocol::Kitty)),
        () if has(&["ITERM_SESSION_ID"]) || is(&["iterm.app", "wezterm"]) => (true, Some(Protocol::Iterm2)),
        () => (has(&["WT_SESSION", "VTE_VERSION", "ALACRITTY_WINDOW_ID"]), None),
    }
}

/// Asks the terminal for its background, if the theme depends on that. To be called before the interface starts.
pub fn learn_background(settings: &Settings) {
    if settings.theme.as_ref().is_some_and(|theme| theme.contains('/'))
        && let Some(is_light) = ask().ok().as_deref().and_then(is_light_reply)
    {
        IS_LIGHT.get_or_init(|| is_light);
    }
}

pub fn has_light_background() -> bool {
    IS_LIGHT.get().copied().unwrap_or_else(|| matches!(variable("COLORFGBG").rsplit(';').next(), Some("7" | "15")))
}

fn ask() -> io::Result<String> {
    let before = termios::tcgetattr(io::stdin())?;
    let mut raw = before.clone();
    raw.make_raw();
    (raw.special_codes[SpecialCodeIndex::VMIN], raw.special_codes[SpecialCodeIndex::VTIME]) = (0, PATIENCE_TENTHS);
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
    let asked = write!(io::stdout(), "{QUERY}").and_then(|()| io::stdout().flush());
    let (mut reply, mut byte) = (String::new(), [0]);
    let is_whole = |reply: &str| reply.ends_with('c') && reply.contains("\x1b[?");
    // Byte by byte, so that what the user types next stays for the interface.
    while reply.len() < LONGEST_REPLY && !is_whole(&reply) && rustix::io::read(io::stdin(), &mut byte) == Ok(1) {
        reply.push(byte[0].into());
    }
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &before)?;
    asked.map(|()| reply)
}

/// Reads `rgb:RRRR/GGGG/BBBB`, of which each part has one to four digits.
fn is_light_reply(reply: &str) -> Option<bool> {
    let color = reply.split_once("]11;rgb:")?.1.split(['\x1b', '\x07']).next()?;
    let share = |digits: &str| {
        Some(f64::from(u16::from_str_radix(digits, 16).ok()?) / (16_f64.powi(digits.len() as i32) - 1.0))
    };
    let [red, green, blue] = color.split('/').map(share).collect::<Option<Vec<_>>>()?[..] else { return None };
    Some(0.299 * red + 0.587 * green + 0.114 * blue > 0.5)
}

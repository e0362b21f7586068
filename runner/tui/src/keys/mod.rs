//! Keys: as the terminal reports them, as `keybindings.json` names them, and as a zone's components expect them.

mod bindings;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

pub use self::bindings::{Action, Keybindings};

/// Each special key's name, and the sequence that a terminal sends for it.
const SPECIAL: [(KeyCode, &str, &str); 27] = [
    (KeyCode::Esc, "escape", "\x1b"),
    (KeyCode::Enter, "enter", "\r"),
    (KeyCode::Tab, "tab", "\t"),
    (KeyCode::Char(' '), "space", " "),
    (KeyCode::Backspace, "backspace", "\x7f"),
    (KeyCode::Delete, "delete", "\x1b[3~"),
    (KeyCode::Insert, "insert", "\x1b[2~"),
    (KeyCode::Home, "home", "\x1b[H"),
    (KeyCode::End, "end", "\x1b[F"),
    (KeyCode::PageUp, "pageUp", "\x1b[5~"),
    (KeyCode::PageDown, "pageDown", "\x1b[6~"),
    (KeyCode::Up, "up", "\x1b[A"),
    (KeyCode::Down, "down", "\x1b[B"),
    (KeyCode::Right, "right", "\x1b[C"),
    (KeyCode::Left, "left", "\x1b[D"),
    (KeyCode::F(1), "f1", "\x1bOP"),
    (KeyCode::F(2), "f2", "\x1bOQ"),
    (KeyCode::F(3), "f3", "\x1bOR"),
    (KeyCode::F(4), "f4", "\x1bOS"),
    (KeyCode::F(5), "f5", "\x1b[15~"),
    (KeyCode::F(6), "f6", "\x1b[17~"),
    (KeyCode::F(7), "f7", "\x1b[18~"),
    (KeyCode::F(8), "f8", "\x1b[19~"),
    (KeyCode::F(9), "f9", "\x1b[20~"),
    (KeyCode::F(10), "f10", "\x1b[21~"),
    (KeyCode::F(11), "f11", "\x1b[23~"),
    (KeyCode::F(12), "f12", "\x1b[24~"),
];

/// In the order of their bits in a terminal's modifier parameter.
const MODIFIERS: [(KeyModifiers, &str); 4] = [
    (KeyModifiers::SHIFT, "shift"),
    (KeyModifiers::ALT, "alt"),
    (KeyModifiers::CONTROL, "ctrl"),
    (KeyModifiers::SUPER, "super"),
];

/// A key press in one spelling: a shifted character is the character itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    code: KeyCode,
    modifiers: KeyModifiers,
}

impl Key {
    fn new(code: KeyCode, modifiers: KeyModifiers) -> Self {
        match code {
            KeyCode::BackTab => Self { code: KeyCode::Tab, modifiers: modifiers | KeyModifiers::SHIFT },
            KeyCode::Char(character) if modifiers.contains(KeyModifiers::SHIFT) => {
                Self { code: KeyCode::Char(character.to_ascii_uppercase()), modifiers: modifiers - KeyModifiers::SHIFT }
            }
            // An old terminal sends one byte for both keys of each pair.
            KeyCode::Char('5') if modifiers.contains(KeyModifiers::CONTROL) => {
                Self { code: KeyCode::Char(']'), modifiers }
            }
            KeyCode::Char('7') if modifiers.contains(KeyModifiers::CONTROL) => {
                Self { code: KeyCode::Char('-'), modifiers }
            }
            _ => Self { code, modifiers },
        }
    }

    /// Reads a name such as `ctrl+shift+p`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let (mut rest, mut modifiers) = (name.as_str(), KeyModifiers::NONE);
        while let Some((first, after)) = rest.split_once('+').filter(|(_, after)| !after.is_empty()) {
            modifiers |= MODIFIERS.iter().find(|(_, name)| *name == first)?.0;
            rest = after;
        }
        let code = match rest {
            "esc" => KeyCode::Esc,
            "return" => KeyCode::Enter,
            _ => match SPECIAL.iter().find(|(_, name, _)| name.eq_ignore_ascii_case(rest)) {
                Some((code, ..)) => *code,
                None => KeyCode::Char(rest.parse().ok()?),
            },
        };
        Some(Self::new(code, modifiers))
    }

    /// The character that this key types, if it types one.
    pub fn character(self) -> Option<char> {
        self.code.as_char().filter(|character| self.modifiers.is_empty() && !character.is_control())
    }

    /// Whether both are one key of the keyboard, whatever was held with it.
    pub fn is_on_key_of(self, other: Self) -> bool {
        self.plain().eq_ignore_ascii_case(&other.plain())
    }

    /// The Kitty protocol's sequence for the key's release.
    pub fn release(self) -> String {
        self.extended(":3")
    }

    /// What a terminal would send: the old sequences where they are clear, the Kitty protocol's elsewhere.
    fn sequence(self) -> String {
        match (self.code, self.modifiers) {
            (_, KeyModifiers::NONE) => self.plain(),
            (KeyCode::Tab, KeyModifiers::SHIFT) => "\x1b[Z".to_owned(),
            (KeyCode::Char(letter @ 'a'..='z'), KeyModifiers::CONTROL) if !matches!(letter, 'i' | 'm') => {
                char::from(letter as u8 & 0x1f).to_string()
            }
            _ => self.extended(""),
        }
    }

    fn plain(self) -> String {
        let special = SPECIAL.iter().find(|(code, ..)| *code == self.code).map(|(.., sequence)| (*sequence).to_owned());
        special.or_else(|| self.code.as_char().map(String::from)).unwrap_or_default()
    }

    fn extended(self, event: &str) -> String {
        let plain = self.plain();
        let shifted = self.code.as_char().is_some_and(|character| character.is_ascii_uppercase());
        let held = self.modifiers | if shifted { KeyModifiers::SHIFT } else { KeyModifiers::NONE };
        let bits = MODIFIERS.iter().enumerate().filter(|(_, (modifier, _))| held.contains(*modifier));
        let parameter = format!("{}{event}", 1 + bits.map(|(bit, _)| 1 << bit).sum::<u8>());
        match plain.strip_suffix('~') {
            _ if plain.len() <= 2 || !plain.starts_with('\x1b') => {
                format!("\x1b[{};{parameter}u", plain.to_ascii_lowercase().chars().next().map_or(0, u32::from))
            }
            Some(start) => format!("{start};{parameter}~"),
            None => format!("\x1b[1;{parameter}{}", &plain[2..]),
        }
    }
}

impl From<KeyEvent> for Key {
    fn from(event: KeyEvent) -> Self {
        Self::new(event.code, event.modifiers)
    }
}

/// One thing that the user typed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stroke {
    Key(Key),
    Paste(String),
}

impl Stroke {
    pub fn encode(&self) -> String {
        match self {
            Self::Key(key) => key.sequence(),
            Self::Paste(text) => format!("\x1b[200~{text}\x1b[201~"),
        }
    }

    /// What a zone made of a stroke. Anything but a single key counts as pasted text.
    pub fn decode(data: &str) -> Self {
        let codes = || SPECIAL.iter().map(|(code, ..)| *code).chain(('!'..='~').map(KeyCode::Char));
        let held = [KeyModifiers::NONE, KeyModifiers::CONTROL, KeyModifiers::ALT, KeyModifiers::SHIFT];
        let mut keys = held.into_iter().flat_map(|modifiers| codes().map(move |code| Key::new(code, modifiers)));
        keys.find(|key| key.sequence() == data).map_or_else(|| Self::Paste(data.to_owned()), Self::Key)
    }

    pub fn key(&self) -> Option<Key> {
        match self {
            Self::Key(key) => Some(*key),
            Self::Paste(_) => None,
        }
    }
}

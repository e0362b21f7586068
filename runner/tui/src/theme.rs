//! Themes in Pi's format, and what the terminal can show of them.

use std::collections::{BTreeMap, HashMap};

use picket_image::messages::ui::Palette;
use ratatui::style::{Color, Style};
use serde::Deserialize;
use serde::de::IntoDeserializer;

use crate::abilities::has_light_background;

const BUILT_IN: [&str; 3] =
    [include_str!("../themes/system.json"), include_str!("../themes/dark.json"), include_str!("../themes/light.json")];

/// How many variables may lead to a colour.
const LONGEST_CHAIN: usize = 32;

/// The colours that the interface itself uses. A theme's other colours only go to the zones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Token {
    Accent,
    Border,
    BorderMuted,
    Success,
    Error,
    Warning,
    Muted,
    Dim,
    Text,
    ThinkingText,
    SelectedBg,
    UserMessageBg,
    UserMessageText,
    CustomMessageBg,
    CustomMessageText,
    CustomMessageLabel,
    ToolPendingBg,
    ToolSuccessBg,
    ToolErrorBg,
    ToolTitle,
    ToolOutput,
    MdHeading,
    MdLink,
    MdLinkUrl,
    MdCode,
    MdCodeBlock,
    MdCodeBlockBorder,
    MdQuote,
    MdQuoteBorder,
    MdHr,
    MdListBullet,
    ToolDiffAdded,
    ToolDiffRemoved,
    ToolDiffContext,
    SyntaxComment,
    SyntaxKeyword,
    SyntaxFunction,
    SyntaxVariable,
    SyntaxString,
    SyntaxNumber,
    SyntaxType,
    SyntaxOperator,
    SyntaxPunctuation,
    ThinkingOff,
    ThinkingMinimal,
    ThinkingLow,
    ThinkingMedium,
    ThinkingHigh,
    ThinkingXhigh,
    BashMode,
}

#[derive(Deserialize)]
struct ThemeFile {
    name: String,
    appearance: Option<String>,
    #[serde(default)]
    vars: BTreeMap<String, Written>,
    colors: BTreeMap<String, Written>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a colour is a string or an index from 0 to 255")]
enum Written {
    Index(u8),
    Text(String),
}

#[derive(Clone, Debug)]
pub struct Theme {
    palette: Palette,
    colors: HashMap<Token, Color>,
}

impl Theme {
    /// `system`, which uses the terminal's own palette, then `dark` and `light`.
    pub fn built_in() -> Vec<Self> {
        BUILT_IN.iter().map(|text| Self::parse(text).expect("the built-in themes are valid")).collect()
    }

    /// The error says what is wrong, and where.
    pub fn parse(text: &str) -> Result<Self, String> {
        let file: ThemeFile = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let mut colors = BTreeMap::new();
        for (token, written) in &file.colors {
            let color =
                resolve(written, &file.vars).map_err(|name| format!("`{token}`: `{name}` is no colour or variable"))?;
            colors.insert(token.clone(), if color == Color::Reset { String::new() } else { color.to_string() });
        }
        let light = file.appearance.map_or_else(has_light_background, |appearance| appearance == "light");
        Ok(Self::from_palette(Palette { name: file.name, light, colors }))
    }

    /// A colour that is missing or unreadable is the terminal's own.
    pub fn from_palette(palette: Palette) -> Self {
        let entry = |(name, color): (&String, &String)| {
            let token: Result<Token, serde::de::value::Error> = Token::deserialize(name.as_str().into_deserializer());
            Some((token.ok()?, color.parse().ok().filter(|color| *color != Color::Reset)?))
        };
        Self { colors: palette.colors.iter().filter_map(entry).collect(), palette }
    }

    pub fn name(&self) -> &str {
        &self.palette.name
    }

    pub fn palette(&self) -> &Palette {
        &self.palette
    }

    pub fn fg(&self, token: Token) -> Style {
        Style { fg: self.colors.get(&token).copied(), ..Style::new() }
    }

    pub fn bg(&self, token: Token) -> Style {
        Style { bg: self.colors.get(&token).copied(), ..Style::new() }
    }
}

/// The name that a `theme` setting selects: `light/dark` picks by the terminal's background.
pub fn chosen_name(setting: &str) -> &str {
    match setting.split_once('/') {
        Some((light, _)) if has_light_background() => light.trim(),
        Some((_, dark)) => dark.trim(),
        None => setting,
    }
}

/// Follows variables to a colour. The error is the text that names nothing, or that closes a circle.
fn resolve<'a>(mut written: &'a Written, vars: &'a BTreeMap<String, Written>) -> Result<Color, &'a str> {
    let mut steps = 0..LONGEST_CHAIN;
    loop {
        match written {
            Written::Index(index) => return Ok(Color::Indexed(*index)),
            Written::Text(text) => match vars.get(text) {
                Some(next) if steps.next().is_some() => written = next,
                _ => return literal(text).ok_or(text),
            },
        }
    }
}

fn literal(text: &str) -> Option<Color> {
    if text.is_empty() {
        return Some(Color::Reset);
    }
    if let Some(digits) = text.strip_prefix('#') {
        let long =
            if digits.len() == 3 { digits.chars().flat_map(|digit| [digit; 2]).collect() } else { digits.to_owned() };
        return format!("#{long}").parse().ok();
    }
    let (function, arguments) = text.strip_suffix(')')?.split_once('(')?;
    let number = |text: &str| match text.strip_suffix('%') {
        Some(percent) => percent.parse().ok().map(|percent: f32| percent / 100.0),
        None => text.trim_end_matches("deg").parse().ok(),
    };
    let rgb = match (function, &arguments.split_whitespace().map(number).collect::<Option<Vec<f32>>>()?[..]) {
        ("okhsl", &[hue, s, l]) => okhsl::Okhsl { h: (hue / 360.0).into(), s, l }.to_srgb(),
        ("oklch", &[l, chroma, hue]) => {
            let (sine, cosine) = hue.to_radians().sin_cos();
            okhsl::Oklab { l, a: chroma * cosine, b: chroma * sine }.to_srgb()
        }
        _ => return None,
    };
    Some(Color::Rgb(rgb.r, rgb.g, rgb.b))
}

/// How many colours the terminal gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    None,
    Indexed,
    True,
}

impl Depth {
    /// `true_color` is the user's word on it.
    pub fn from_env(true_color: Option<bool>) -> Self {
        let announced = std::env::var("COLORTERM").is_ok_and(|value| value == "truecolor" || value == "24bit");
        if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
            Self::None
        } else if true_color.unwrap_or(announced) {
            Self::True
        } else {
            Self::Indexed
        }
    }

    pub fn fit(self, color: Color) -> Color {
        match (self, color) {
            (Self::None, _) => Color::Reset,
            (Self::Indexed, Color::Rgb(red, green, blue)) => Color::Indexed(nearest_index([red, green, blue])),
            _ => color,
        }
    }
}

/// The nearest of xterm's greys, or of its colour cube.
fn nearest_index(rgb: [u8; 3]) -> u8 {
    let [low, middle, high] = {
        let mut sorted = rgb;
        sorted.sort_unstable();
        sorted
    };
    if high - low < 24 {
        return 232 + (middle.saturating_sub(3) / 10).min(23);
    }
    let [red, green, blue] = rgb.map(|value| if value < 48 { 0 } else { (value.saturating_sub(35) / 40).max(1) });
    16 + 36 * red + 6 * green + blue
}

//! The values of the settings that shape the terminal interface.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged, expecting = "true, false or \"header\"")]
pub enum QuietStartup {
    All(bool),
    Keep(StartupPart),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StartupPart {
    Header,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DoubleEscape {
    #[default]
    Tree,
    Fork,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TreeFilter {
    #[default]
    Default,
    NoTools,
    UserOnly,
    LabeledOnly,
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TuiMode {
    #[default]
    Fullscreen,
    /// On the terminal's main screen, with its own scrollback and selection.
    Regular,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExitOutput {
    #[default]
    Transcript,
    ResumeHint,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scrollbar {
    /// While the view is scrolled back.
    #[default]
    Auto,
    Always,
    Hidden,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Terminal {
    pub show_images: bool,
    pub image_width_cells: usize,
    /// `false`, or the name of a protocol.
    pub images: OrAuto<bool>,
    pub true_color: OrAuto<bool>,
    pub hyperlinks: OrAuto<bool>,
    pub show_terminal_progress: bool,
}

impl Default for Terminal {
    fn default() -> Self {
        Self {
            show_images: true,
            image_width_cells: 60,
            images: OrAuto::AUTO,
            true_color: OrAuto::AUTO,
            hyperlinks: OrAuto::AUTO,
            show_terminal_progress: false,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Markdown {
    pub code_block_indent: Option<String>,
    pub mermaid: Mermaid,
}

/// When a Mermaid block is drawn as a diagram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mermaid {
    Off,
    Final,
    #[default]
    Streaming,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Notices {
    pub cache_misses: bool,
    pub cache_warming: bool,
    pub compaction_costs: bool,
    pub reasoning_drops: bool,
}

/// A value, or a word such as `"auto"` that leaves the choice to Picket.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "a value or \"auto\"")]
pub enum OrAuto<T> {
    Given(T),
    Word(String),
}

impl<T: Copy> OrAuto<T> {
    pub(super) const AUTO: Self = Self::Word(String::new());

    pub fn given(&self) -> Option<T> {
        if let Self::Given(value) = self { Some(*value) } else { None }
    }
}

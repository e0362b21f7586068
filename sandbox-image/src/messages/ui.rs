//! Components, renderers and keys. A component lives in its zone, and only its lines cross the link.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use ts_rs::TS;

/// What a zone tells the terminal interface. None of these has an answer.
#[derive(Clone, Debug, Serialize, Deserialize, TS)]
#[serde(tag = "op", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum UiCall {
    /// Shows a component, or replaces its lines.
    Draw {
        id: u32,
        extension: String,
        slot: Slot,
        lines: Vec<String>,
        #[serde(default)]
        wants_releases: bool,
    },
    Remove {
        id: u32,
    },
    /// Replaces the list of what the zone can render and which shortcuts it has.
    Offer {
        offer: Offer,
    },
    /// A renderer wants its transcript item rendered again.
    Stale {
        item: u32,
    },
    SetWorking {
        working: Working,
    },
    SetToolsExpanded {
        expanded: bool,
    },
    /// Selects a theme by name, or takes `colors` for one that the extension made.
    SetTheme {
        name: String,
        colors: Option<BTreeMap<String, String>>,
    },
    /// Whether the zone wants to see and rewrite keys before the editor does.
    FilterKeys {
        on: bool,
    },
    /// Whether the zone has autocomplete providers, and which characters start them.
    ProvideCompletions {
        triggers: Option<Vec<String>>,
    },
    /// The lines of the zone's replacement for the editor, and its text. `lines: None` gives the editor back.
    DrawEditor {
        extension: String,
        lines: Option<Vec<String>>,
        text: String,
    },
    Submit {
        text: String,
        follow_up: bool,
    },
    /// The zone's editor passes on a keybinding, such as `app.interrupt`.
    Action {
        action: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Slot {
    Header,
    Footer,
    AboveEditor,
    BelowEditor,
    /// In the editor's place, with the focus.
    Dialog,
    /// Above everything that is not the host's. The highest `order` is on top, and has the focus if it wants it.
    Overlay {
        row: u16,
        column: u16,
        width: u16,
        order: u32,
        focused: bool,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    pub tools: Vec<String>,
    /// A resolver may render any tool.
    pub any_tool: bool,
    pub messages: Vec<String>,
    pub entries: Vec<String>,
    pub markdown: bool,
    pub shortcuts: Vec<Shortcut>,
}

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct Shortcut {
    pub key: String,
    pub description: String,
    pub extension: String,
}

/// How the row that shows during a run looks. `None` is the built-in look.
#[derive(Clone, Debug, Default, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Working {
    pub hidden: bool,
    pub message: Option<String>,
    pub frames: Option<Vec<String>>,
    pub interval_ms: Option<u32>,
    pub thinking_label: Option<String>,
}

/// What the terminal interface tells a zone.
#[derive(Clone, Debug, Serialize, TS)]
#[serde(tag = "op", rename_all = "camelCase")]
pub enum Tell {
    Look {
        look: Look,
    },
    View {
        view: View,
    },
    /// What the editor holds. Never sent to a restricted zone.
    EditorText {
        text: String,
    },
    Shortcut {
        key: String,
    },
    /// The user closed a component that did not answer.
    Dismiss {
        id: u32,
    },
}

/// A key for a component or, with no id, for the zone's editor. The empty answer shows that the zone is alive.
#[derive(Clone, Debug, Serialize, TS)]
pub struct PressKey {
    pub id: Option<u32>,
    pub data: String,
}

/// A mouse event for a component or, with no id, for the zone's editor. Answered with whether it was handled.
#[derive(Clone, Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    pub id: Option<u32>,
    pub kind: PointerKind,
    pub button: PointerButton,
    pub x: i32,
    pub y: i32,
    pub screen_x: u16,
    pub screen_y: u16,
    pub width: u16,
    pub height: u16,
    pub shift: bool,
    pub alt: bool,
    pub ctrl: bool,
    pub wheel_delta: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub enum PointerKind {
    Press,
    Drag,
    Release,
    Wheel,
}

#[derive(Clone, Copy, Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub enum PointerButton {
    Left,
    Middle,
    Right,
    None,
}

/// Answered with the key as the zone's handlers left it, or with nothing if one consumed it.
#[derive(Clone, Debug, Serialize, TS)]
pub struct FilterKey {
    pub data: String,
}

#[derive(Clone, Debug, Serialize, TS)]
pub struct Render {
    pub item: u32,
    pub width: u16,
    pub expanded: bool,
    pub subject: Subject,
}

/// `builtin` is what the host would suggest. `asked` says that the user pressed Tab.
#[derive(Clone, Debug, Serialize, TS)]
pub struct Complete {
    pub text: String,
    pub cursor: u32,
    pub asked: bool,
    pub builtin: Vec<Completion>,
}

/// Themes, keys and commands: what changes seldom.
#[derive(Clone, Debug, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Look {
    pub theme: String,
    pub themes: Vec<Palette>,
    pub true_color: bool,
    pub keybindings: BTreeMap<String, Vec<String>>,
    /// Names and descriptions.
    pub commands: Vec<(String, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct Palette {
    pub name: String,
    pub light: bool,
    /// By Pi's token: `#rrggbb`, a palette index, or empty for the terminal's own colour.
    pub colors: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct View {
    pub columns: u16,
    /// Without the host's bar.
    pub rows: u16,
    pub tools_expanded: bool,
    pub git_branch: Option<String>,
    pub statuses: BTreeMap<String, String>,
    pub provider_count: u32,
}

/// A transcript item, in Pi's shapes.
#[derive(Clone, Debug, Serialize, Deserialize, TS)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Subject {
    Tool {
        name: String,
        call_id: String,
        args: Value,
        whole: bool,
        result: Option<Value>,
        started: bool,
        done: bool,
        failed: bool,
    },
    Message {
        message: Value,
    },
    Entry {
        entry: Value,
    },
    Markdown {
        text: String,
        message_type: String,
        streaming: bool,
    },
}

/// A part that is `None` keeps its built-in look.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Rendered {
    pub call: Option<Vec<String>>,
    pub body: Option<Vec<String>>,
    /// The renderer draws its own frame.
    pub own_shell: bool,
    /// What a Markdown transformer made of the text.
    pub markdown: Option<String>,
}

/// Offsets count characters of the editor's text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct Completion {
    pub label: String,
    pub description: String,
    pub start: u32,
    pub end: u32,
    pub replacement: String,
}

messages! {
    requests {
        "ui.tell": Tell => (),
        "ui.key": PressKey => (),
        "ui.point": Point => bool,
        "ui.filter": FilterKey => Option<String>,
        "ui.render": Render => Rendered,
        "ui.complete": Complete => Vec<Completion>,
    }
    types { UiCall }
}

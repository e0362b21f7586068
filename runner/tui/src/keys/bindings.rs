//! Pi's action names and default keys, and the user's `keybindings.json`.

use std::collections::BTreeMap;
use std::path::Path;

use picket_trust::files;
use serde_json::{Map, Value};

use super::Key;

macro_rules! actions {
    ($($variant:ident $id:literal $keys:literal $description:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Action { $($variant),* }

        /// Each action with its name, its default keys and what it does. The order is the enum's.
        const ACTIONS: &[(Action, &str, &str, &str)] = &[$((Action::$variant, $id, $keys, $description)),*];
    };
}

actions! {
    Submit "tui.input.submit" "enter" "Send; during a run, steer"
    FollowUp "app.message.followUp" "alt+enter" "Queue for after the run"
    Dequeue "app.message.dequeue" "alt+up" "Take queued messages back"
    NewLine "tui.input.newLine" "shift+enter ctrl+j" "New line"
    Complete "tui.input.tab" "tab" "Complete"
    Interrupt "app.interrupt" "escape" "Abort"
    Clear "app.clear" "ctrl+c" "Clear the editor; twice, quit"
    Exit "app.exit" "ctrl+d" "Quit, when the editor is empty"
    Suspend "app.suspend" "ctrl+z" "Suspend"
    ExternalEditor "app.editor.external" "ctrl+g" "Write in your own editor"
    Copy "app.message.copy" "ctrl+x" "Copy the last answer"
    PasteImage "app.clipboard.pasteImage" "ctrl+v" "Paste an image"
    SelectModel "app.model.select" "ctrl+l" "Choose a model"
    NextModel "app.model.cycleForward" "ctrl+p" "Next model"
    PreviousModel "app.model.cycleBackward" "shift+ctrl+p" "Previous model"
    CycleThinking "app.thinking.cycle" "shift+tab" "Next thinking level"
    ToggleThinking "app.thinking.toggle" "ctrl+t" "Fold or unfold thinking"
    ExpandTools "app.tools.expand" "ctrl+o" "Fold or unfold tool output"
    NewSession "app.session.new" "" "New session"
    Tree "app.session.tree" "" "Session tree"
    Fork "app.session.fork" "" "Fork the session"
    Resume "app.session.resume" "" "Resume a session"
    PageUp "tui.altScreen.pageUp" "pageUp" "Scroll up a page"
    PageDown "tui.altScreen.pageDown" "pageDown" "Scroll down a page"
    HalfPageUp "tui.altScreen.halfPageUp" "" "Scroll up half a page"
    HalfPageDown "tui.altScreen.halfPageDown" "" "Scroll down half a page"
    LineUp "tui.altScreen.lineUp" "" "Scroll up a line"
    LineDown "tui.altScreen.lineDown" "" "Scroll down a line"
    PreviousPrompt "tui.altScreen.previousPrompt" "ctrl+up ctrl+shift+up" "Scroll to your previous message"
    NextPrompt "tui.altScreen.nextPrompt" "ctrl+down ctrl+shift+down" "Scroll to your next message"
    Top "tui.altScreen.top" "ctrl+home" "Scroll to the start"
    Bottom "tui.altScreen.bottom" "ctrl+end" "Scroll to the end"
    Search "tui.altScreen.search" "ctrl+r ctrl+shift+f" "Search the conversation"
    SearchNext "tui.altScreen.searchNext" "enter ctrl+g" "Search: an older match"
    SearchPrevious "tui.altScreen.searchPrevious" "shift+enter ctrl+shift+g" "Search: a newer match"
    SearchClose "tui.altScreen.searchClose" "escape" "Search: close"
    CursorUp "tui.editor.cursorUp" "up" "Up, then older history"
    CursorDown "tui.editor.cursorDown" "down" "Down, then newer history"
    HistoryPrevious "tui.editor.historyPrevious" "" "Older history"
    HistoryNext "tui.editor.historyNext" "" "Newer history"
    CursorLeft "tui.editor.cursorLeft" "left ctrl+b" "Left"
    CursorRight "tui.editor.cursorRight" "right ctrl+f" "Right"
    WordLeft "tui.editor.cursorWordLeft" "alt+left ctrl+left alt+b" "A word left"
    WordRight "tui.editor.cursorWordRight" "alt+right ctrl+right alt+f" "A word right"
    LineStart "tui.editor.cursorLineStart" "home ctrl+a" "To the line's start"
    LineEnd "tui.editor.cursorLineEnd" "end ctrl+e" "To the line's end"
    JumpForward "tui.editor.jumpForward" "ctrl+]" "Forward to a character"
    JumpBackward "tui.editor.jumpBackward" "ctrl+alt+]" "Back to a character"
    DeleteBack "tui.editor.deleteCharBackward" "backspace shift+backspace" "Delete backward"
    DeleteForward "tui.editor.deleteCharForward" "delete shift+delete ctrl+d" "Delete forward"
    DeleteWordBack "tui.editor.deleteWordBackward" "ctrl+w alt+backspace" "Cut the word before"
    DeleteWordForward "tui.editor.deleteWordForward" "alt+d alt+delete" "Cut the word after"
    DeleteToStart "tui.editor.deleteToLineStart" "ctrl+u" "Cut to the line's start"
    DeleteToEnd "tui.editor.deleteToLineEnd" "ctrl+k" "Cut to the line's end"
    Yank "tui.editor.yank" "ctrl+y" "Paste what was cut"
    Undo "tui.editor.undo" "ctrl+-" "Undo"
    SelectUp "tui.select.up" "up" "List: up"
    SelectDown "tui.select.down" "down" "List: down"
    SelectPageUp "tui.select.pageUp" "pageUp" "List: a page up"
    SelectPageDown "tui.select.pageDown" "pageDown" "List: a page down"
    Confirm "tui.select.confirm" "enter" "List: choose"
    Cancel "tui.select.cancel" "escape ctrl+c" "List: cancel"
    SaveModel "app.models.save" "ctrl+s" "Models: choose, and make the default"
    SaveThinking "app.thinking.save" "ctrl+s" "Thinking: choose, and make the default"
    ScopeAll "app.models.enableAll" "ctrl+a" "Models to cycle through: all"
    DeleteSession "app.session.delete" "ctrl+d" "Sessions: delete"
    EditLabel "app.tree.editLabel" "shift+l" "Tree: label an entry"
    CycleTreeFilter "app.tree.filter.cycleForward" "ctrl+o" "Tree: next filter"
}

impl Action {
    pub fn from_id(id: &str) -> Option<Self> {
        ACTIONS.iter().find(|(_, name, ..)| *name == id).map(|(action, ..)| *action)
    }

    fn id(self) -> &'static str {
        ACTIONS[self as usize].1
    }
}

pub struct Keybindings {
    /// By action name. The user's file may add actions that only extensions know.
    names: BTreeMap<String, Vec<String>>,
    /// By action.
    keys: Vec<Vec<Key>>,
}

impl Default for Keybindings {
    fn default() -> Self {
        let names = |(_, id, keys, _): &(Action, &str, &str, &str)| {
            ((*id).to_owned(), keys.split_whitespace().map(String::from).collect())
        };
        Self::of(ACTIONS.iter().map(names).collect())
    }
}

impl Keybindings {
    fn of(names: BTreeMap<String, Vec<String>>) -> Self {
        let keys = ACTIONS.iter().map(|(_, id, ..)| names[*id].iter().filter_map(|name| Key::named(name)).collect());
        Self { keys: keys.collect(), names }
    }

    /// The defaults under the user's file, and what is wrong with that file. A wrong entry keeps its default.
    pub fn load(path: &Path) -> (Self, Vec<String>) {
        let mut names = Self::default().names;
        let mut problems = Vec::new();
        let entries = read(path).unwrap_or_else(|problem| {
            problems.push(problem);
            Map::new()
        });
        for (id, value) in entries.into_iter().filter(|(id, _)| id != "$schema") {
            let listed = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
            let valid = |key: &Value| key.as_str().filter(|name| Key::named(name).is_some()).map(String::from);
            match listed.iter().map(valid).collect() {
                Some(keys) => drop(names.insert(id, keys)),
                None => problems.push(format!(
                    "{}: `{id}` is bound to {value}, which is no key. Write keys like \"ctrl+shift+p\"",
                    path.display()
                )),
            }
        }
        (Self::of(names), problems)
    }

    pub fn is(&self, key: Key, action: Action) -> bool {
        self.keys[action as usize].contains(&key)
    }

    pub fn is_bound(&self, key: Key) -> bool {
        self.keys.iter().any(|keys| keys.contains(&key))
    }

    /// The first of `actions` that `key` is bound to.
    pub fn find(&self, key: Key, actions: &[Action]) -> Option<Action> {
        actions.iter().copied().find(|action| self.is(key, *action))
    }

    /// The action's first key, for a hint.
    pub fn label(&self, action: Action) -> &str {
        self.names[action.id()].first().map_or("(unbound)", String::as_str)
    }

    pub fn by_name(&self) -> &BTreeMap<String, Vec<String>> {
        &self.names
    }

    /// The keys and description of every bound action.
    pub fn described(&self) -> Vec<(String, String)> {
        let rows =
            ACTIONS.iter().map(|(_, id, _, description)| (self.names[*id].join(", "), (*description).to_owned()));
        rows.filter(|(keys, _)| !keys.is_empty()).collect()
    }
}

fn read(path: &Path) -> Result<Map<String, Value>, String> {
    match files::read_text(path).map_err(|error| error.to_string())? {
        Some(text) if !text.trim().is_empty() => serde_json::from_str(&text)
            .map_err(|error| format!("{} is not valid: {error}. The default keys apply", path.display())),
        _ => Ok(Map::new()),
    }
}

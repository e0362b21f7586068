//! Keeps count of the dialogs and components that wait for the user, for `ui_prompt_start` and `ui_prompt_end`.

use serde::Serialize;

use super::calls::Caller;
use super::{Extensions, Hook, Pause, inbox};

#[derive(Default)]
pub(super) struct OpenPrompts {
    count: usize,
    first: Option<Fields>,
}

#[derive(Clone, Serialize)]
struct Fields {
    reason: &'static str,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<String>,
}

/// One prompt. While it is open, its zone's deadlines stand still.
pub(super) struct OpenPrompt {
    extensions: Extensions,
    _pause: Pause,
}

impl OpenPrompt {
    pub fn new(caller: &Caller, kind: &'static str, title: Option<String>) -> Self {
        let prompt = Self { extensions: caller.extensions.clone(), _pause: caller.peer.pause_deadlines() };
        let first = {
            let mut open = caller.extensions.0.open_prompts.lock();
            open.count += 1;
            (open.count == 1).then(|| open.first.insert(Fields { reason: "ui_prompt", kind, title }).clone())
        };
        prompt.announce(Hook::UiPromptStart, first);
        prompt
    }

    fn announce(&self, hook: Hook, fields: Option<Fields>) {
        if let Some(fields) = fields.filter(|_| self.extensions.handles(hook)) {
            let extensions = self.extensions.clone();
            inbox::start(async move { extensions.emit(hook, &fields).await });
        }
    }
}

impl Drop for OpenPrompt {
    fn drop(&mut self) {
        let last = {
            let mut open = self.extensions.0.open_prompts.lock();
            open.count -= 1;
            if open.count == 0 { open.first.take() } else { None }
        };
        self.announce(Hook::UiPromptEnd, last);
    }
}

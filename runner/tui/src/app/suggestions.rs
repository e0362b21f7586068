//! The list of completions under the editor. Files are listed and ranked, and zones are asked, off the drawing task.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use picket_image::messages::ui::{Complete, Completion};
use picket_policy::ZoneId;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::App;
use crate::completion::{Kind, Word};
use crate::keys::{Action, Key};
use crate::list::{List, Row};

/// How long a zone's provider may take before the host's own suggestions show.
const PROVIDER_PATIENCE: Duration = Duration::from_secs(5);
const MOST_FROM_A_ZONE: usize = 100;

pub struct Suggestions {
    pub list: List,
    items: Vec<Completion>,
    /// The editor's text that they are for.
    text: String,
    /// The zone that changed the host's own.
    zone: Option<ZoneId>,
}

/// The search for the word that is being typed.
#[derive(Default)]
pub struct Search {
    /// The workspace's names, listed once for each word.
    names: Arc<OnceLock<Vec<String>>>,
    asked: bool,
    task: Option<AbortOnDropHandle<()>>,
}

impl App {
    pub(super) fn stop_suggesting(&mut self) {
        (self.suggestions, self.search) = (None, Search::default());
    }

    /// Updates the suggestions. `asked` says that the user pressed the key for it.
    pub(super) fn suggest(&mut self, asked: bool) {
        let (text, before) = (self.editor.field.text(), self.editor.before_cursor());
        self.search.asked =
            asked || (self.search.asked && !before.is_empty() && !before.ends_with(char::is_whitespace));
        let word = Word::ending(&before, self.search.asked);
        let last_word = before.rsplit(char::is_whitespace).next().unwrap_or_default();
        let triggered =
            |triggers: &Vec<String>| word.is_some() || triggers.iter().any(|sign| last_word.starts_with(sign));
        let providers = self.zones.all().filter(|remote| remote.completion_triggers.as_ref().is_some_and(triggered));
        let providers: Vec<_> = providers.map(|remote| remote.peer.clone()).collect();
        let commands =
            word.as_ref().filter(|word| word.kind == Kind::Command).map(|word| word.commands(&self.commands()));
        let arguments =
            self.argument_suggestions(&before).filter(|_| word.as_ref().is_none_or(|word| word.kind == Kind::Path));
        if word.is_none() && providers.is_empty() && arguments.is_none() {
            return self.stop_suggesting();
        }
        if let Some(commands) = &commands {
            self.offer(commands.clone(), text.clone(), None, false);
        }

        let (workspace, names, interface) = (self.workspace.clone(), self.search.names.clone(), self.interface.clone());
        let cursor = before.chars().count() as u32;
        self.search.task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let files =
                move || Some(word?.files(names.get_or_init(|| workspace.map(|own| own.names()).unwrap_or_default())));
            let mut items = match (commands, arguments) {
                (Some(_), _) if providers.is_empty() => return,
                (Some(commands), _) => commands,
                (None, Some(arguments)) => arguments.await,
                (None, None) => tokio::task::spawn_blocking(files).await.ok().flatten().unwrap_or_default(),
            };
            let mut zone = None;
            for peer in providers {
                let call = peer.link.call(Complete { text: text.clone(), cursor, asked, builtin: items.clone() });
                if let Ok(Ok(mut theirs)) = tokio::time::timeout(PROVIDER_PATIENCE, call).await {
                    theirs.truncate(MOST_FROM_A_ZONE);
                    (items, zone) = (theirs, Some(peer.zone));
                }
            }
            interface.post(move |app| app.offer(items, text, zone, asked));
        })));
    }

    /// What an extension's command suggests for its own argument. A built-in command of the same name gets nothing.
    fn argument_suggestions(&self, before: &str) -> Option<impl Future<Output = Vec<Completion>> + use<>> {
        let (name, typed) =
            before.strip_prefix('/')?.split_once(' ').filter(|(name, _)| self.built_in(name).is_none())?;
        let extensions = self.session.as_ref()?.agent.parts().extensions.clone();
        let command = extensions.command(name).filter(|command| command.completes)?;
        let (start, end, typed) = (name.chars().count() as u32 + 2, before.chars().count() as u32, typed.to_owned());
        Some(async move {
            let completion = |item: &Value| {
                let text = |field: &str| item[field].as_str().unwrap_or_default().to_owned();
                Completion {
                    label: text("label"),
                    description: text("description"),
                    start,
                    end,
                    replacement: text("value"),
                }
            };
            let items = extensions.complete(&command, &typed).await;
            items.iter().take(MOST_FROM_A_ZONE).map(completion).filter(|item| item.replacement != typed).collect()
        })
    }

    fn offer(&mut self, items: Vec<Completion>, text: String, zone: Option<ZoneId>, take_only_one: bool) {
        if text != self.editor.field.text() {
            return;
        }
        let rows = items.iter().map(|item| Row::new(&item.label, &item.description)).collect();
        let only_one = items.len() == 1;
        self.suggestions = (!items.is_empty()).then(|| Suggestions { list: List::new(rows, 0), items, text, zone });
        if take_only_one && only_one {
            self.accept_suggestion();
        }
    }

    /// Whether the key was for the suggestions. Enter on a command takes it, and goes on to submit it.
    pub(super) fn suggestion_key(&mut self, key: Key) -> bool {
        let Some(suggestions) = &mut self.suggestions else { return false };
        match self.bindings.find(key, &[Action::Interrupt, Action::Complete, Action::Submit, Action::FollowUp]) {
            Some(Action::Interrupt) => self.stop_suggesting(),
            Some(Action::Complete) if suggestions.text != self.editor.field.text() => return false,
            Some(Action::Complete) => _ = self.accept_suggestion(),
            Some(_) => {
                let is_command =
                    Word::ending(&self.editor.before_cursor(), false).is_some_and(|word| word.kind == Kind::Command);
                return self.accept_suggestion() && !is_command;
            }
            None => return suggestions.list.press(key, &self.bindings),
        }
        true
    }

    /// Whether there was a suggestion for the text as it is now.
    fn accept_suggestion(&mut self) -> bool {
        let current = self.suggestions.take().filter(|suggestions| suggestions.text == self.editor.field.text());
        let Some((item, zone)) = current.and_then(|own| Some((own.items.get(own.list.selected()?)?.clone(), own.zone)))
        else {
            self.stop_suggesting();
            return false;
        };
        self.editor.field.replace(item.start as usize, item.end as usize, &item.replacement);
        self.editor.touched_by(zone);
        if item.replacement.ends_with('/') {
            self.suggest(false)
        } else {
            self.stop_suggesting()
        }
        true
    }
}

//! The traffic with the zones: what they draw and ask, what they are told, and the renderers' work.

use std::collections::BTreeMap;
use std::sync::Arc;

use picket_agent::extensions::{NotifyLevel, Origin, Peer, Placement, UiUpdate};
use picket_image::messages::ui::{Look, Palette, Render, Rendered, Slot, Subject, Tell, UiCall, View};
use picket_models::Message;
use picket_policy::ZoneId;
use picket_trust::user::{Notice, Severity, Topic};
use serde_json::json;

use super::App;
use super::zones::{Component, LONGEST_TEXT, MOST_PARTS, Remote};
use crate::editor::Draft;
use crate::keys::Action;
use crate::lines;
use crate::theme::{Depth, Theme};
use crate::transcript::Content;

/// A zone's editor is not heard while so many dialogs wait.
const MOST_DIALOGS: usize = 4;
const RENDER_PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);
const LONGEST_KEY: usize = 256;
/// After so many notices of extensions in a row, each new one replaces the last.
const MOST_NOTICES: usize = 200;

fn bounded(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(LONGEST_TEXT));
    text
}

fn set_part<T>(parts: &mut BTreeMap<String, T>, key: String, value: Option<T>) {
    parts.remove(&key);
    let fits = parts.len() < MOST_PARTS && key.len() <= LONGEST_KEY;
    parts.extend(value.filter(|_| fits).map(|value| (key, value)));
}

impl App {
    pub fn attach(&mut self, peer: Peer) {
        self.zones.0.insert(peer.zone, Remote::new(peer));
        self.transcript.invalidate();
    }

    pub fn detach(&mut self, zone: ZoneId) {
        self.zones.0.remove(&zone);
        self.transcript.invalidate();
    }

    pub fn show(&mut self, origin: &Origin, update: UiUpdate) {
        let Some(remote) = self.zones.0.get_mut(&origin.zone) else { return };
        match update {
            UiUpdate::Notify { message, level } => {
                let severity = match level {
                    Some(NotifyLevel::Error) => Severity::Error,
                    Some(NotifyLevel::Warning) => Severity::Warning,
                    Some(NotifyLevel::Info) | None => Severity::Info,
                };
                self.extension_notice(origin.name(), severity, message);
            }
            UiUpdate::Status { key, text } => {
                set_part(&mut remote.statuses, key, text.map(|text| text.chars().take(2_000).collect()));
            }
            UiUpdate::Widget { key, lines: text, placement } => {
                let slot =
                    if placement == Some(Placement::BelowEditor) { Slot::BelowEditor } else { Slot::AboveEditor };
                let inset =
                    |text: Vec<String>| lines::foreign(&text).into_iter().map(|line| lines::prefixed(" ".into(), line));
                set_part(&mut remote.widgets, key, text.map(|text| (slot, inset(text).collect())));
            }
            UiUpdate::Title { title } => self.title = Some(bounded(title)),
            UiUpdate::EditorText { text } => self.editor.set(&Draft::from_zone(bounded(text), origin.zone)),
            UiUpdate::Paste { text } if self.editor.draft().text.len() < LONGEST_TEXT => {
                self.editor.paste(&bounded(text));
                self.editor.touched_by(Some(origin.zone));
            }
            UiUpdate::Paste { .. } => {}
        }
    }

    pub fn extension_notice(&mut self, from: String, severity: Severity, text: String) {
        let notice = Content::Notice {
            notice: Notice { topic: Topic::General, severity, text: bounded(text) },
            from: Some(from),
        };
        let in_a_row = self
            .transcript
            .newest_first()
            .take_while(|item| matches!(item.content, Content::Notice { from: Some(_), .. }));
        if in_a_row.take(MOST_NOTICES).count() < MOST_NOTICES {
            self.transcript.push(notice);
        } else if let Some(last) = self.transcript.newest_first().next() {
            *last.change() = notice;
        }
    }

    pub fn component(&mut self, peer: &Peer, call: UiCall) {
        let is_editor = self.zones.editor().is_some_and(|editor| editor.peer.zone == peer.zone);
        let Some(remote) = self.zones.of(peer) else { return };
        match call {
            UiCall::Draw { id, extension, slot, lines, wants_releases } => {
                if remote.components.len() < MOST_PARTS || remote.components.contains_key(&id) {
                    let (extension, lines) = (remote.name_of(&extension), lines::foreign(&lines));
                    let component = Component { extension, slot, lines, wants_releases };
                    remote.components.insert(id, component);
                }
            }
            UiCall::Remove { id } => _ = remote.components.remove(&id),
            UiCall::Offer { mut offer } => {
                offer.shortcuts.truncate(MOST_PARTS);
                remote.offer = offer;
                self.transcript.invalidate();
            }
            UiCall::Stale { item } => self.transcript.item(item).into_iter().for_each(|item| item.asked = None),
            UiCall::SetWorking { working } => {
                if remote.working.as_ref().and_then(|before| before.thinking_label.as_ref())
                    != working.thinking_label.as_ref()
                {
                    self.transcript.invalidate();
                }
                remote.working = Some(working);
            }
            UiCall::SetToolsExpanded { expanded } => self.set_expanded(expanded),
            UiCall::SetTheme { name, colors: None } => _ = self.use_theme(&name),
            UiCall::SetTheme { name, colors: Some(colors) } => {
                let name = name.chars().take(100).collect();
                let colors =
                    colors.into_iter().filter(|(token, color)| token.len() + color.len() < 64).take(200).collect();
                self.set_theme(Arc::new(Theme::from_palette(Palette {
                    name,
                    light: self.theme.palette().light,
                    colors,
                })));
            }
            UiCall::FilterKeys { on } => remote.filters_keys = on,
            UiCall::ProvideCompletions { triggers } => remote.completion_triggers = triggers,
            UiCall::DrawEditor { lines, text, .. } => {
                remote.editor = lines.as_deref().map(lines::foreign);
                if is_editor && text != self.editor.draft().text {
                    self.editor.set(&Draft::from_zone(bounded(text), peer.zone));
                    remote.editor_text = Some(self.editor.draft().text);
                }
            }
            UiCall::Submit { text, follow_up } if is_editor && self.dialogs.len() < MOST_DIALOGS => {
                remote.editor_text = Some(String::new());
                self.editor.take();
                self.submit(Draft::from_zone(text, peer.zone), follow_up);
            }
            UiCall::Action { action } if is_editor && self.dialogs.len() < MOST_DIALOGS => {
                let Some(action) = Action::from_id(&action) else { return };
                let bindings = &self.bindings;
                let mut keys = remote.unanswered.iter().filter(|(_, rewriter)| rewriter.is_none());
                let pressed = keys.any(|(stroke, _)| stroke.key().is_some_and(|key| bindings.is(key, action)));
                self.act(action, (!pressed).then_some(peer.zone));
            }
            UiCall::Submit { .. } | UiCall::Action { .. } => {}
        }
    }

    /// Tells every zone the themes, keys and commands, and leaves them for the zones that attach later.
    pub(super) fn share_look(&self) {
        let look = Look {
            theme: self.theme.name().to_owned(),
            themes: self.themes.iter().chain([&self.theme]).map(|theme| theme.palette().clone()).collect(),
            true_color: self.depth == Depth::True,
            keybindings: self.bindings.by_name().clone(),
            commands: self.commands(),
        };
        self.zones.all().for_each(|remote| remote.peer.link.notify(Tell::Look { look: look.clone() }));
        self.interface.greeting().look = Some(look);
    }

    /// Tells each zone what has changed of the screen's size, the footer's data and the editor's text.
    pub(super) fn share_view(&mut self) {
        let shared = View {
            columns: self.size.width,
            rows: self.size.height.saturating_sub(1),
            tools_expanded: self.expanded,
            git_branch: self.footer.branch.clone(),
            statuses: self.zones.all().flat_map(|remote| remote.statuses.clone()).collect(),
            provider_count: self.footer.providers,
        };
        for remote in self.zones.0.values_mut().filter(|remote| !remote.stalled) {
            let statuses = if remote.is_restricted() { &remote.statuses } else { &shared.statuses };
            let view = View { statuses: statuses.clone(), ..shared.clone() };
            if remote.view != view {
                remote.view = view.clone();
                remote.peer.link.notify(Tell::View { view });
            }
            let text = self.editor.draft().text;
            if !remote.is_restricted() && remote.editor_text.as_ref() != Some(&text) {
                remote.editor_text = Some(text.clone());
                remote.peer.link.notify(Tell::EditorText { text });
            }
        }
        self.interface.greeting().view = View { statuses: Default::default(), ..shared };
    }

    /// Asks the zones to render those of the items in view that have changed. Until then the last look stays.
    pub(super) fn ask_renderers(&mut self, in_view: std::ops::Range<u32>) {
        let epoch = self.transcript.epoch();
        for id in in_view {
            let Some(item) = self.transcript.item(id).filter(|item| item.asked != Some(epoch) && !item.asking) else {
                continue;
            };
            item.asked = Some(epoch);
            let owner = |tool: &str| Some(self.session.as_ref()?.agent.parts().extensions.tool_origin(tool)?.0.zone);
            let offered =
                |remote: &Remote| Some((remote.peer.link.clone(), subject_for(remote, &item.content, owner)?));
            let Some((link, subject)) = self.zones.all().rev().find_map(offered) else {
                if item.remote != Rendered::default() {
                    item.set_remote(Rendered::default());
                    self.interface.post(|_| ());
                }
                continue;
            };
            item.asking = true;
            let call = link.call(Render { item: id, width: self.size.width, expanded: self.expanded, subject });
            self.interface.then(tokio::time::timeout(RENDER_PATIENCE, call), move |app, rendered| {
                if let Some(item) = app.transcript.item(id) {
                    item.asking = false;
                    item.set_remote(rendered.ok().and_then(Result::ok).unwrap_or_default());
                }
            });
        }
    }
}

/// What the zone would be given of an item, if it may render it. A restricted zone renders only its own tools, and
/// never the model's words: it could otherwise hide what the model does.
fn subject_for(remote: &Remote, content: &Content, owner: impl Fn(&str) -> Option<ZoneId>) -> Option<Subject> {
    let offer = &remote.offer;
    match content {
        Content::Tool(row) if offer.any_tool || offer.tools.contains(&row.name) => {
            (!remote.is_restricted() || owner(&row.name) == Some(remote.peer.zone)).then(|| row.subject())
        }
        Content::Entry(entry) => {
            // A restricted project's entries are stored under a prefix, which its extensions do not see.
            let stored = entry["customType"].as_str()?;
            let kind = stored
                .strip_prefix("restricted:")
                .filter(|_| remote.peer.zone.tier == picket_policy::Tier::Project)
                .unwrap_or(stored);
            let mut entry = offer.entries.iter().any(|offered| offered == kind).then(|| entry.clone())?;
            entry["customType"] = kind.into();
            Some(Subject::Entry { entry })
        }
        Content::Message { message, live } => match &**message {
            Message::Custom(custom) if offer.messages.contains(&custom.custom_type) => {
                Some(Subject::Message { message: json!(message) })
            }
            Message::Assistant(answer) if offer.markdown && !remote.is_restricted() => {
                Some(Subject::Markdown { text: answer.text(), message_type: "assistant".to_owned(), streaming: *live })
            }
            Message::User(user) if offer.markdown && !remote.is_restricted() => {
                let text = user.content.text().into_owned();
                Some(Subject::Markdown { text, message_type: "user".to_owned(), streaming: false })
            }
            _ => None,
        },
        _ => None,
    }
}

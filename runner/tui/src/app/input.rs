//! Where each key goes. A dialog that the host draws comes first, so its keys never reach a zone; and no zone is
//! waited for longer than [`PATIENCE`].

use std::time::Duration;

use crossterm::event::{Event, KeyEventKind};
use picket_agent::extensions::Peer;
use picket_image::link::Call;
use picket_image::messages::ui::{FilterKey, PressKey, Shortcut, Tell};
use picket_policy::ZoneId;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::App;
use super::mouse::Selection;
use super::zones::{LONGEST_TEXT, Remote};
use crate::keys::{Action, Key, Stroke};

const PATIENCE: Duration = Duration::from_secs(1);
/// Presses of one key count as a series while they are closer than this.
const SERIES_GAP: Duration = Duration::from_millis(500);

const SCROLLING: &[Action] = &[
    Action::PageUp,
    Action::PageDown,
    Action::HalfPageUp,
    Action::HalfPageDown,
    Action::LineUp,
    Action::LineDown,
    Action::PreviousPrompt,
    Action::NextPrompt,
    Action::Top,
    Action::Bottom,
    Action::Search,
];

/// No extension's shortcut takes the keys of these.
const RESERVED: &[Action] = &[Action::Submit, Action::Interrupt, Action::Clear, Action::Exit, Action::Suspend];

const APPLICATION: &[Action] = &[
    Action::Interrupt,
    Action::Clear,
    Action::Suspend,
    Action::ExternalEditor,
    Action::Copy,
    Action::PasteImage,
    Action::Dequeue,
    Action::SelectModel,
    Action::NextModel,
    Action::PreviousModel,
    Action::CycleThinking,
    Action::ToggleThinking,
    Action::ExpandTools,
    Action::NewSession,
    Action::Tree,
    Action::Fork,
    Action::Resume,
];

/// The last key, when it was pressed, and how often in a row.
pub struct Series(Key, Instant, usize);

/// A key that is down, and the component that got it.
pub struct Held(Key, Peer, u32);

impl App {
    pub(super) fn terminal_event(&mut self, event: Event) {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => self.stroke(Stroke::Key(key.into())),
            Event::Key(key) => self.release(key.into()),
            Event::Paste(text) => self.stroke(Stroke::Paste(text)),
            Event::Mouse(mouse) => self.mouse(mouse),
            _ => {}
        }
    }

    fn stroke(&mut self, stroke: Stroke) {
        self.has_typed = true;
        let key = stroke.key();
        if let Some(text) = self.selection.take().and_then(Selection::into_text)
            && key.is_some_and(|key| self.bindings.is(key, Action::Copy))
        {
            return self.copy(&text);
        }
        let earlier = self.series.take().filter(|series| Some(series.0) == key && series.1.elapsed() < SERIES_GAP);
        self.series = key.map(|key| Series(key, Instant::now(), earlier.map_or(1, |series| series.2 + 1)));
        if self.presses(Action::Clear) >= 2 {
            return self.interface.quit(0);
        }
        self.held.retain(|held| key.is_none_or(|key| !held.0.is_on_key_of(key)));
        if let Some(dialog) = self.dialogs.first_mut() {
            dialog.stroke(&stroke, &self.bindings);
            return self.close_dialogs();
        }
        if self.finder.is_some() {
            return self.find(&stroke);
        }
        // Whatever a zone does with keys, a third press in a row is the host's.
        if self.presses(Action::Interrupt) >= 3 {
            return self.break_free();
        }
        self.typed.push_back(stroke);
        self.filter_next();
    }

    /// Only the component that got a key hears of its release, so no key of the host's prompts shows in one.
    fn release(&mut self, key: Key) {
        let Some(Held(_, peer, id)) = self.held.extract_if(.., |held| held.0.is_on_key_of(key)).last() else { return };
        if self.zones.of(&peer).is_some_and(|remote| !remote.stalled && remote.components.contains_key(&id)) {
            self.watch(&peer, peer.link.call(PressKey { id: Some(id), data: key.release() }), |_, _| ());
        }
    }

    /// How often in a row the action's key has just been pressed.
    pub(super) fn presses(&self, action: Action) -> usize {
        self.series.as_ref().filter(|series| self.bindings.is(series.0, action)).map_or(0, |series| series.2)
    }

    /// Closes the component that has the keys, and aborts.
    fn break_free(&mut self) {
        self.series = None;
        if let Some((peer, id)) = self.zones.focus().map(|focus| (focus.remote.peer.clone(), focus.id)) {
            peer.link.notify(Tell::Dismiss { id });
            self.zones.of(&peer).and_then(|remote| remote.components.remove(&id));
        }
        self.abort();
    }

    fn filter_next(&mut self) {
        while !self.filtering
            && let Some(stroke) = self.typed.pop_front()
        {
            // The keys for a component are not shown to a less trusted zone: that component may be the user's gate.
            let least = self.zones.focus().map(|focus| focus.remote.peer.zone);
            let filters = self
                .zones
                .all()
                .filter(|remote| remote.filters_keys && !remote.stalled && Some(remote.peer.zone) >= least);
            self.filter(stroke, None, filters.map(|remote| remote.peer.clone()).collect());
        }
    }

    /// Passes a stroke through the zones that watch keys, the most trusted first.
    fn filter(&mut self, stroke: Stroke, rewriter: Option<ZoneId>, mut zones: Vec<Peer>) {
        self.filtering = !zones.is_empty();
        let Some(peer) = zones.pop() else { return self.route(stroke, rewriter) };
        let (zone, data) = (peer.zone, stroke.encode());
        self.watch(&peer, peer.link.call(FilterKey { data: data.clone() }), move |app, verdict| {
            match verdict {
                Some(None) => app.filtering = false,
                Some(Some(changed)) if changed != data => {
                    app.filter(Stroke::decode(&changed[..changed.floor_char_boundary(LONGEST_TEXT)]), Some(zone), zones)
                }
                _ => app.filter(stroke, rewriter, zones),
            }
            app.filter_next();
        });
    }

    /// Runs `then` with the zone's answer, or with `None` as soon as the answer is overdue.
    pub(super) fn watch<T>(
        &mut self,
        peer: &Peer,
        call: Call<T>,
        then: impl FnOnce(&mut App, Option<T>) + Send + 'static,
    ) where
        T: DeserializeOwned + Send + 'static,
    {
        self.zones.of(peer).into_iter().for_each(|remote| remote.outstanding += 1);
        let (interface, peer) = (self.interface.clone(), peer.clone());
        tokio::spawn(async move {
            tokio::pin!(call);
            if let Ok(answer) = tokio::time::timeout(PATIENCE, &mut call).await {
                interface.post(|app| then(app, answer.ok()));
            } else {
                let stalled = peer.clone();
                interface.post(move |app| {
                    app.zones.of(&stalled).into_iter().for_each(|remote| remote.stalled = true);
                    then(app, None);
                });
                let _late = call.await;
            }
            interface.post(move |app| {
                let Some(remote) = app.zones.of(&peer) else { return };
                remote.outstanding = remote.outstanding.saturating_sub(1);
                if remote.outstanding == 0 && std::mem::take(&mut remote.stalled) {
                    remote.editor_text = None;
                }
            });
        });
    }

    /// `rewriter` is the zone that made this stroke out of the one that the user typed.
    fn route(&mut self, stroke: Stroke, rewriter: Option<ZoneId>) {
        let key = stroke.key();
        if let Some(focus) = self.zones.focus() {
            let (peer, id) = (focus.remote.peer.clone(), Some(focus.id));
            if rewriter.is_some_and(|zone| zone < peer.zone) {
                return;
            }
            let held = key.filter(|_| focus.component.wants_releases && rewriter.is_none());
            self.held.extend(held.map(|key| Held(key, peer.clone(), focus.id)));
            let cancels = key.is_some_and(|key| self.bindings.is(key, Action::Cancel));
            let give_up = move |app: &mut App, answer: Option<()>| {
                if answer.is_none() && cancels {
                    app.break_free();
                }
            };
            return match focus.remote.stalled {
                true => give_up(self, None),
                false => self.watch(&peer, peer.link.call(PressKey { id, data: stroke.encode() }), give_up),
            };
        }
        if let Some((remote, shortcut, _)) = self.shortcuts().find(|(.., own)| Some(*own) == key) {
            return remote.peer.link.notify(Tell::Shortcut { key: shortcut.key.clone() });
        }
        if let Some(action) =
            key.and_then(|key| self.bindings.find(key, SCROLLING)).filter(|_| self.suggestions.is_none())
        {
            return self.act(action, rewriter);
        }
        let Some(peer) = self.zones.editor().map(|remote| remote.peer.clone()) else {
            return self.edit(stroke, rewriter);
        };
        let call = peer.link.call(PressKey { id: None, data: stroke.encode() });
        if let Some(remote) = self.zones.of(&peer) {
            remote.unanswered.push_back((stroke, rewriter));
        }
        self.watch(&peer.clone(), call, move |app, answer| {
            let Some(remote) = app.zones.of(&peer) else { return };
            match answer {
                Some(()) => _ = remote.unanswered.pop_front(),
                None => {
                    std::mem::take(&mut remote.unanswered).into_iter().for_each(|(stroke, zone)| app.edit(stroke, zone))
                }
            }
        });
    }

    /// The shortcuts in effect. A restricted zone's cannot be keys that type or that the host uses.
    pub fn shortcuts(&self) -> impl Iterator<Item = (&Remote, &Shortcut, Key)> {
        let offered =
            self.zones.all().rev().flat_map(|remote| remote.offer.shortcuts.iter().map(move |own| (remote, own)));
        offered.filter_map(|(remote, shortcut)| Some((remote, shortcut, Key::named(&shortcut.key)?))).filter(
            |(remote, _, key)| match remote.is_restricted() {
                true => key.character().is_none() && !self.bindings.is_bound(*key),
                false => self.bindings.find(*key, RESERVED).is_none(),
            },
        )
    }

    /// A stroke for the host's own editor.
    fn edit(&mut self, stroke: Stroke, rewriter: Option<ZoneId>) {
        if self.editor.field.is_empty() {
            self.editor.forget_origin();
        }
        self.editor.touched_by(rewriter);
        let key = match stroke {
            Stroke::Key(key) => key,
            Stroke::Paste(text) => {
                self.editor.paste(&text);
                return self.stop_suggesting();
            }
        };
        if self.suggestion_key(key) {
            return;
        }
        let is = |action| self.bindings.is(key, action);
        let browses = is(Action::HistoryPrevious) || is(Action::HistoryNext);
        if is(Action::Submit) && self.editor.before_cursor().ends_with('\\') {
            let cursor = self.editor.field.cursor();
            self.editor.field.replace(cursor - 1, cursor, "\n");
        } else if is(Action::Submit) || is(Action::FollowUp) {
            let follow_up = !is(Action::Submit);
            let draft = self.editor.take();
            self.submit(draft, follow_up);
        } else if is(Action::Complete) {
            self.suggest(true);
        } else if is(Action::Exit) && self.editor.field.is_empty() {
            self.act(Action::Exit, rewriter);
        } else if let Some(action) = self.bindings.find(key, APPLICATION).filter(|_| !browses) {
            self.stop_suggesting();
            self.act(action, rewriter);
        } else {
            let types = key.character().is_some() || is(Action::DeleteBack);
            self.editor.press(key, &self.bindings);
            if types { self.suggest(false) } else { self.stop_suggesting() }
        }
    }
}

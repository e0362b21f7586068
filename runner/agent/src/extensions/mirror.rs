//! Keeps a zone's copy of the state that Pi's synchronous getters read. Only what has changed is sent.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use picket_image::link::Link;
use picket_image::messages::extension::{MirrorDelta, ZoneCall};
use serde::Serialize;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::zone::Attached;
use super::{Conversation, Extensions};
use crate::events::Event;
use crate::resources::PromptOptions;
use crate::session::Entry;
use crate::tools::Tool;

/// About how many bytes of entries go in one message.
const BATCH: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    /// The session and what changes within a turn. Cheap enough for every event.
    Status,
    /// Tools, commands, settings and the prompt as well.
    Everything,
}

impl Depth {
    /// What the zone must have seen by the time a call of its own is answered.
    pub fn after(call: &ZoneCall) -> Option<Self> {
        match call {
            ZoneCall::Report { .. }
            | ZoneCall::Print { .. }
            | ZoneCall::Progress { .. }
            | ZoneCall::Show { .. }
            | ZoneCall::Broadcast(_) => None,
            ZoneCall::AppendEntry { .. } | ZoneCall::SeedEntry { .. } | ZoneCall::SetLabel { .. } => Some(Self::Status),
            _ => Some(Self::Everything),
        }
    }
}

/// What the zone has.
#[derive(Default)]
pub(crate) struct Mirror {
    values: BTreeMap<&'static str, Arc<RawValue>>,
    changed: BTreeMap<&'static str, Arc<RawValue>>,
    /// What the two largest values were made from. Making them for each job would be most of the host's work.
    tools: Option<Vec<Weak<dyn Tool>>>,
    prompt: Option<[PromptOptions; 2]>,
    session: String,
    entries: usize,
}

impl Attached {
    pub fn update_mirror(&self, mut depth: Depth) {
        let (Some(extensions), Some(peer)) = (self.owner(), self.peer()) else { return };
        if self.state.lock().staged.is_some() {
            // Factories cannot read the rest, and each of their registrations would send it.
            depth = Depth::Status;
        }
        let mut mirror = self.mirror.lock();
        let mut delta = MirrorDelta::default();
        mirror.set("otherZones", extensions.zones().len() > 1);
        if let Some(conversation) = extensions.conversation() {
            conversation.describe(&mut mirror, depth);
            if depth == Depth::Everything {
                mirror.set("flags", extensions.flag_values_for(self));
            }
            delta = mirror.read_session(&*conversation, &peer.link);
        }
        delta.values = std::mem::take(&mut mirror.changed);
        if delta.clear_entries || !delta.values.is_empty() || !delta.new_entries.is_empty() {
            peer.link.notify(delta);
        }
    }
}

impl Mirror {
    pub fn set(&mut self, name: &'static str, value: impl Serialize) {
        let Ok(value) = to_raw_value(&value) else { return };
        if self.values.get(name).is_none_or(|known| known.get() != value.get()) {
            let value = Arc::<RawValue>::from(value);
            self.values.insert(name, value.clone());
            self.changed.insert(name, value);
        }
    }

    pub fn set_tools<T: Serialize>(&mut self, tools: &[Arc<dyn Tool>], describe: impl FnOnce() -> T) {
        let tools: Vec<_> = tools.iter().map(Arc::downgrade).collect();
        let are_same =
            |known: &Vec<_>| known.len() == tools.len() && known.iter().zip(&tools).all(|(a, b)| b.ptr_eq(a));
        if !self.tools.as_ref().is_some_and(are_same) {
            self.set("tools", describe());
            self.tools = Some(tools);
        }
    }

    /// `base` is what handlers are offered, and `chosen` what the prompt is built from.
    pub fn set_prompt(&mut self, base: PromptOptions, chosen: PromptOptions) {
        let options = [base, chosen];
        let is_same = |(known, new): (&PromptOptions, &PromptOptions)| {
            // Maps are equal whatever their order.
            known == new && known.sections.keys().eq(new.sections.keys())
        };
        if !self.prompt.as_ref().is_some_and(|known| known.iter().zip(&options).all(is_same)) {
            self.set("promptOptions", &options[0]);
            // Options with a bad section name are refused before they are kept.
            self.set("systemPrompt", options[1].build_text().unwrap_or_default());
            self.prompt = Some(options);
        }
    }

    /// Sends the new entries but for the last batch, which it returns.
    fn read_session(&mut self, conversation: &dyn Conversation, link: &Link) -> MirrorDelta {
        let mut delta = MirrorDelta::default();
        let session = conversation.locked_session();
        if self.session != session.id() || self.entries > session.entries().len() {
            (self.session, self.entries, delta.clear_entries) = (session.id().to_owned(), 0, true);
        }
        let new: Vec<Arc<Entry>> = session.entries()[self.entries..].to_vec();
        self.entries += new.len();
        let (file, dir) = (session.file().map(|file| file.to_string_lossy()), session.store().dir(session.cwd()));
        let place = json!({ "header": session.header(), "file": file, "dir": dir.to_string_lossy(), "leaf": session.leaf_id() });
        drop(session);
        self.set("session", place);

        let mut bytes = 0;
        for entry in new.iter().filter_map(|entry| to_raw_value(entry).ok()) {
            if bytes > BATCH {
                link.notify(std::mem::take(&mut delta));
                bytes = 0;
            }
            bytes += entry.get().len();
            delta.new_entries.push(entry);
        }
        delta
    }
}

impl Extensions {
    /// Every job starts with a fresh mirror. This keeps it fresh for timers and components too.
    pub(crate) fn mirror_after(&self, event: &Event) {
        let depth = match event {
            Event::AgentStart
            | Event::AgentSettled { .. }
            | Event::TurnEnd { .. }
            | Event::QueueUpdate(_)
            | Event::EntryAppended { .. }
            | Event::SessionInfoChanged { .. }
            | Event::ThinkingLevelChanged { .. }
            | Event::CompactionEnd { .. }
            | Event::BashExecutionEnd { .. } => Depth::Status,
            Event::ModelChanged | Event::SessionReplaced => Depth::Everything,
            _ => return,
        };
        self.zones().iter().for_each(|zone| zone.update_mirror(depth));
    }
}

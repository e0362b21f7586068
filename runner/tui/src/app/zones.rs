//! What the extension zones have put on the screen, within limits.

use std::collections::{BTreeMap, VecDeque};

use picket_agent::extensions::Peer;
use picket_image::messages::ui::{Offer, Slot, View, Working};
use picket_policy::{Level, ZoneId};
use ratatui::text::Line;

use crate::keys::Stroke;
use crate::lines::Lines;

/// The most components, widgets and statuses of one zone, each. Further ones are not shown.
pub const MOST_PARTS: usize = 64;
/// Longer text from a zone is cut: a notice, a title, the editor's text.
pub const LONGEST_TEXT: usize = 1 << 20;

pub struct Component {
    pub extension: String,
    pub slot: Slot,
    pub lines: Lines,
    pub wants_releases: bool,
}

pub struct Remote {
    pub peer: Peer,
    pub components: BTreeMap<u32, Component>,
    /// Widgets that are only text, by key.
    pub widgets: BTreeMap<String, (Slot, Lines)>,
    pub statuses: BTreeMap<String, String>,
    pub offer: Offer,
    pub working: Option<Working>,
    pub filters_keys: bool,
    pub completion_triggers: Option<Vec<String>>,
    /// The lines of its replacement for the editor.
    pub editor: Option<Lines>,
    /// The keys that its editor has not answered yet, each with the zone that rewrote it.
    pub unanswered: VecDeque<(Stroke, Option<ZoneId>)>,
    /// Calls about keys that wait for an answer.
    pub outstanding: usize,
    /// Set when one of those calls is overdue, until all are answered. The zone gets no keys meanwhile.
    pub stalled: bool,
    /// What it was last told.
    pub view: View,
    pub editor_text: Option<String>,
}

impl Remote {
    pub fn new(peer: Peer) -> Self {
        Self {
            peer,
            components: BTreeMap::new(),
            widgets: BTreeMap::new(),
            statuses: BTreeMap::new(),
            offer: Offer::default(),
            working: None,
            filters_keys: false,
            completion_triggers: None,
            editor: None,
            unanswered: VecDeque::new(),
            outstanding: 0,
            stalled: false,
            view: View::default(),
            editor_text: None,
        }
    }

    pub fn is_restricted(&self) -> bool {
        self.peer.level != Level::Trusted
    }

    /// The short name of one of the zone's extensions. The zone cannot make one up.
    pub fn name_of(&self, path: &str) -> String {
        let origin = self.peer.origins.iter().find(|origin| origin.path.as_os_str() == path);
        origin.map_or_else(|| "extension".to_owned(), |origin| origin.name())
    }
}

/// A zone's component that has the keys.
pub struct Focus<'a> {
    pub remote: &'a Remote,
    pub id: u32,
    pub component: &'a Component,
}

/// The zones, least trusted first. Where only one can have something, the most trusted wins.
#[derive(Default)]
pub struct Zones(pub BTreeMap<ZoneId, Remote>);

impl Zones {
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Remote> {
        self.0.values()
    }

    /// The zone of `peer`, unless it has been loaded afresh on another link since.
    pub fn of(&mut self, peer: &Peer) -> Option<&mut Remote> {
        self.0.get_mut(&peer.zone).filter(|remote| remote.peer.link == peer.link)
    }

    fn components(&self) -> impl DoubleEndedIterator<Item = Focus<'_>> {
        self.all().flat_map(|remote| {
            remote.components.iter().map(move |(id, component)| Focus { remote, id: *id, component })
        })
    }

    /// The one header, footer or dialog that shows.
    pub fn topmost(&self, slot: &Slot) -> Option<Focus<'_>> {
        self.components().rfind(|shown| shown.component.slot == *slot)
    }

    /// The lines of each widget, and its component if it is more than text.
    pub fn widgets(&self, slot: &Slot) -> Vec<(&[Line<'static>], Option<Focus<'_>>)> {
        let texts = self.all().flat_map(|remote| remote.widgets.values()).map(|(slot, lines)| (slot, lines, None));
        let components = self.components().map(|shown| (&shown.component.slot, &shown.component.lines, Some(shown)));
        let placed = texts.chain(components).filter(|(own, ..)| *own == slot);
        placed.map(|(_, lines, component)| (&lines[..lines.len().min(100)], component)).collect()
    }

    /// From the bottom to the top. None covers the dialog of a more trusted zone.
    pub fn overlays(&self) -> Vec<Focus<'_>> {
        let order = |shown: &Focus| match shown.component.slot {
            Slot::Overlay { order, .. } => Some((shown.remote.peer.zone, order)),
            _ => None,
        };
        let mut overlays: Vec<_> = self.components().filter(|shown| order(shown).is_some()).collect();
        let least = self.topmost(&Slot::Dialog).map(|dialog| dialog.remote.peer.zone);
        overlays.retain(|shown| Some(shown.remote.peer.zone) >= least);
        overlays.sort_by_key(order);
        overlays
    }

    pub fn focus(&self) -> Option<Focus<'_>> {
        let overlay = self
            .overlays()
            .into_iter()
            .rfind(|shown| matches!(shown.component.slot, Slot::Overlay { focused: true, .. }));
        overlay.or_else(|| self.topmost(&Slot::Dialog))
    }

    /// The zone whose editor stands in for the host's.
    pub fn editor(&self) -> Option<&Remote> {
        self.all().rfind(|remote| remote.editor.is_some() && !remote.stalled)
    }

    pub fn working(&self) -> Option<&Working> {
        self.all().rev().find_map(|remote| remote.working.as_ref())
    }
}

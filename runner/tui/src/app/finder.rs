//! The search in the conversation. It is the host's: its keys reach no zone.

use super::App;
use crate::field::Field;
use crate::keys::{Action, Stroke};

pub struct Finder {
    pub query: Field,
    /// The match in view, counted from the newest, and how many there are.
    current: usize,
    count: usize,
}

impl Default for Finder {
    fn default() -> Self {
        Self { query: Field::new("type to search"), current: 0, count: 0 }
    }
}

impl Finder {
    pub fn title(&self) -> String {
        match self.count {
            _ if self.query.is_empty() => "Search".to_owned(),
            0 => "Search: nothing matches".to_owned(),
            count => format!("Search: {} of {count}", self.current + 1),
        }
    }
}

impl App {
    pub(super) fn find(&mut self, stroke: &Stroke) {
        use Action::{Cancel, CursorDown, CursorUp, PageDown, PageUp, Search, SearchClose, SearchNext, SearchPrevious};
        let Some(mut finder) = self.finder.take() else { return };
        let actions = [SearchClose, Cancel, SearchNext, Search, CursorUp, SearchPrevious, CursorDown, PageUp, PageDown];
        match (stroke, stroke.key().and_then(|key| self.bindings.find(key, &actions))) {
            (_, Some(SearchClose | Cancel)) => {
                // The key's next press is a first one again, unless it is the one that quits.
                if self.presses(Action::Clear) == 0 {
                    self.series = None;
                }
                return self.transcript.end_search();
            }
            (_, Some(scroll @ (PageUp | PageDown))) => {
                self.finder = Some(finder);
                return self.act(scroll, None);
            }
            (_, Some(SearchNext | Search | CursorUp)) => finder.current += 1,
            (_, Some(_)) => finder.current += finder.count.saturating_sub(1),
            (Stroke::Key(key), None) => {
                finder.query.press(*key, &self.bindings);
                finder.current = 0;
            }
            (Stroke::Paste(text), None) => {
                finder.query.insert(&text.trim().replace(['\r', '\n'], " "));
                finder.current = 0;
            }
        }
        let lead = usize::from(self.page / 3);
        let (transcript, mut context) = self.laid_out();
        finder.count = transcript.search(&finder.query.text(), finder.current, lead, &mut context);
        finder.current %= finder.count.max(1);
        self.finder = Some(finder);
    }
}

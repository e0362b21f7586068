//! How extensions reach the user. Each mode implements it. All text in it is hostile until it is cleaned.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use picket_image::link::Link;
pub use picket_image::messages::extension::{Dialog, Mode, NotifyLevel, Placement, UiUpdate};
use picket_image::messages::ui::UiCall;
use picket_policy::{Level, ZoneId};
use serde::Serialize;

/// Who made a call. The zone and the level are the host's knowledge; the path is one of that zone's extensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub zone: ZoneId,
    pub level: Level,
    pub path: Arc<Path>,
    pub(super) label: Arc<str>,
}

impl Origin {
    /// The extension's package, or else its short name.
    pub fn name(&self) -> String {
        self.label.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Answer {
    /// The chosen option, or the text typed.
    Text(String),
    Confirmed(bool),
}

/// An extension's failure that does not stop the session. It is the body of Pi's `extension_error`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExtensionError {
    pub extension_path: String,
    pub event: String,
    pub error: String,
}

#[async_trait]
pub trait ExtensionUi: Send + Sync {
    fn mode(&self) -> Mode;

    /// `None` when the user dismissed the dialog or nobody is there. Dropping the future closes the dialog.
    async fn ask(&self, origin: &Origin, dialog: Dialog) -> Option<Answer>;

    fn show(&self, origin: &Origin, update: UiUpdate);

    fn report(&self, error: ExtensionError);

    /// What a zone's extensions wrote to their console.
    fn print(&self, _zone: ZoneId, _text: &str) {}

    /// The zone's factories are about to run, for the first time or afresh: drop all that it put on the screen.
    fn attached(&self, _peer: &Peer) {}

    /// The zone has died, or was removed.
    fn detached(&self, _zone: ZoneId) {}

    /// A call about components, in the order sent and already checked against the zone's grants.
    fn component(&self, _from: &Peer, _call: UiCall) {}
}

/// A running extension zone, for the parts of the host that have messages of their own for it.
#[derive(Clone)]
pub struct Peer {
    pub zone: ZoneId,
    pub level: Level,
    pub link: Link,
    /// The zone's extensions, by the index that its messages use.
    pub origins: Arc<[Origin]>,
    pub(super) clock: super::deadline::Clock,
}

impl Peer {
    /// Stops the deadlines of the zone's hooks while the value lives: they wait for the user or for a model.
    pub fn pause_deadlines(&self) -> super::Pause {
        self.clock.pause()
    }
}

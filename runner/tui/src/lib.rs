//! The terminal interface, and the cleaner through which all foreign text reaches a terminal.
//!
//! This crate knows no engine and no key. [`Interface`] is the handle on a task that owns the terminal and all that is
//! on it; commands are plain async functions over that handle.

mod abilities;
mod app;
mod clipboard;
mod commands;
mod completion;
mod dialog;
mod diff;
mod editor;
pub mod export;
mod external;
mod field;
mod fuzzy;
mod interface;
pub mod keys;
pub mod lines;
mod list;
pub mod markdown;
pub mod marks;
mod outline;
mod overprint;
mod prompts;
mod screen;
pub mod text;
pub mod theme;
mod transcript;
mod workspace;

pub use abilities::learn_background;
pub use commands::{CommandError, Posture, Station, StationCommand};
pub use interface::{Interface, Progress};
pub use list::Row;

fn topic_name(topic: picket_trust::user::Topic) -> &'static str {
    use picket_trust::user::Topic;
    match topic {
        Topic::Trust => "Trust",
        Topic::Network => "Network",
        Topic::Tool => "Tool",
        Topic::Quarantine => "Quarantine",
        Topic::Sandbox => "Sandbox",
        Topic::General => "Question",
    }
}

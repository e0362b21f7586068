//! The engine, the image, zones, the egress proxy and the workspace guard.
//!
//! This crate knows no model, session or extension API, and no terminal.

pub mod egress;
mod engine;
mod error;
pub mod homes;
mod image;
pub mod import;
mod mount;
pub mod prune;
mod reaper;
pub mod runs;
mod sandbox;
mod scaffold;
pub mod terminal;
pub mod workspace;
mod zone;

pub use engine::Engine;
pub use error::SandboxError;
pub use image::{Image, npm_registries};
pub use mount::{Identity, Mount, Source};
pub use picket_policy::Access;
pub use reaper::reap;
pub use sandbox::{Limits, Sandbox, Settings};
pub use zone::{Container, Home, HookError, Launch, RunningZone, ZoneHook, ZoneSpec};

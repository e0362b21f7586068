//! Zones, the back end that starts them, the egress proxy and the workspace's covers and guard.
//!
//! This crate knows no model, session or extension API, and no terminal. Only `docker` knows the engine's API.

mod backend;
mod docker;
pub mod egress;
mod error;
pub mod homes;
pub mod import;
mod mount;
mod sandbox;
pub mod workspace;
mod zone;

pub use backend::{Backend, Control, Home, Image, Launched, Limits, Terminal, ZoneSpec};
pub use docker::{Docker, Engine, ImageSpec, Settings, npm_registries, prune, reap, runs};
pub use error::SandboxError;
pub use mount::{Identity, Mount, Source};
pub use picket_policy::Access;
pub use sandbox::Sandbox;
pub use zone::{Container, HookError, RunningZone, ZoneHook};

//! Zones, the back ends that start them, the egress proxy and the workspace's covers and guard.
//!
//! This crate knows no model, session or extension API, and no terminal. A back end (`near`, `far`) decides what a
//! container gets, and only a driver (`docker`, `kubernetes`) knows an engine's API.

mod backend;
mod blueprint;
mod docker;
mod driver;
pub mod egress;
mod engine;
mod error;
mod far;
mod greeting;
pub mod homes;
pub mod import;
mod kubernetes;
mod mount;
mod near;
pub mod prune;
mod reaper;
pub mod runs;
mod sandbox;
mod scaffold;
mod tenure;
pub mod workspace;
mod zone;

pub use backend::{Backend, Control, Home, Image, Launched, Limits, Terminal, ZoneSpec};
pub use docker::{ImageSpec, npm_registries};
pub use engine::{Engine, Settings, Sight};
pub use error::SandboxError;
pub use far::homecoming::receive;
pub use kubernetes::{ClusterError, Finding};
pub use mount::{Identity, Mount, Source};
pub use picket_policy::Access;
pub use reaper::reap;
pub use sandbox::Sandbox;
pub use zone::{Container, HookError, RunningZone, ZoneHook};

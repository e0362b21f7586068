//! The engine, the image, zones, the egress proxy and the workspace guard.
//!
//! This crate knows no model, session or extension API, and no terminal.

mod mount;

pub use mount::{Access, Identity, Mount, Source};

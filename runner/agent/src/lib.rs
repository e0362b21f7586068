//! The agent: its loop, the session tree, built-in tools, resources and extension dispatch.
//!
//! This crate knows no Docker and no terminal. It reaches a zone through its link alone.

pub mod admission;
mod agent;
mod compaction;
pub mod events;
pub mod extensions;
pub mod host_files;
pub mod inference;
pub mod mcp;
pub mod packages;
mod preview;
pub mod receipt;
pub mod resources;
pub mod session;
pub mod settings;
pub mod tools;

pub use agent::*;

//! The image recipe and the guest, embedded in the binary, and the link that the host and a guest speak.
//!
//! This crate knows no engine, policy or agent: a link runs over any pair of byte streams.

pub mod embedded;
pub mod files;
pub mod layout;
pub mod link;
pub mod messages;
pub mod process;
mod zone;

pub use zone::{ZoneHandle, ZoneUnavailable};

//! What the host keeps and decides: project trust, the keyring, signed profiles and the audit log.
//!
//! This crate knows no engine, model or terminal. It reaches the user through [`user::User`].

pub mod approval;
pub mod files;
pub mod network;
pub mod paths;
pub mod user;

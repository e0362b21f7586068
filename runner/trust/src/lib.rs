//! What the host keeps and decides: project trust, what zones see, the keyring, signed profiles and the audit log.
//!
//! This crate knows no engine, model or terminal. It reaches the user through [`user::User`].

pub mod approval;
pub mod audit;
pub mod files;
pub mod git;
pub mod imports;
pub mod json;
pub mod keyring;
pub mod live;
pub mod network;
pub mod paths;
pub mod profile;
pub mod project;
pub mod stored;
pub mod tree;
pub mod user;
pub mod value;
pub mod view;

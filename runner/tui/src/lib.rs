//! The terminal interface, and the cleaner through which all foreign text reaches a terminal.
//!
//! This crate knows no engine and no key.

pub mod text;

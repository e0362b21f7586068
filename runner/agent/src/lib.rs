//! The agent: its loop, the session tree, built-in tools, resources and extension dispatch.
//!
//! This crate knows no Docker and no terminal. It reaches a zone through its link alone.

pub mod inference;

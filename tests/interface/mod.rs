//! The terminal interface: its parts alone, then the real binary in a pseudo-terminal.

mod commands;
mod conversation;
mod examples;
mod extensions;
mod rendering;
mod security;

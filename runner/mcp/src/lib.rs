//! The host's side of MCP. A stdio server runs in a zone, and an HTTP server is reached under a zone's network policy.
//!
//! [`config`] reads Pi's `mcp.json`. A [`Server`] is one entry with its connection, and [`Servers`] has those of a run.
//! Nothing here decides whether a call may be made: the agent admits it first.

pub mod config;
mod error;
mod log;
mod login;
mod offer;
mod paced;
mod redaction;
mod seat;
mod server;
mod servers;
mod session;
mod web;

pub use error::McpError;
pub use offer::{PREFIX, ServerTool, is_declarable, namespace};
pub use redaction::{COPY_MARK, without_credentials};
pub use seat::{Launch, Seat, Steward};
pub use server::{Report, Server, State};
pub use servers::Servers;

//! The ways to talk to an agent. Each is the host's way to the user, and the extensions' too.

pub mod interactive;
pub mod print;
pub mod rpc;
mod stream;

pub use stream::Stream;

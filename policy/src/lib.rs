//! Policy files, their layering, and verdicts that carry the rule that decided.
//!
//! This crate does no I/O: callers hand it text and ask it questions.

mod zone;

pub use zone::{Level, Zone};

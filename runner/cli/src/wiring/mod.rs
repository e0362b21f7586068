//! The composition root: the one place where the other crates meet.

pub mod policy;

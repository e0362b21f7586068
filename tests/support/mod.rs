//! What the tests and the benchmark share.

// Each of the two binaries uses a part.
#![allow(dead_code, unused_imports)]

pub mod collector;
pub mod disk;
pub mod engine;
pub mod installed;
pub mod keyring;
pub mod machines;
pub mod model;
pub mod registries;
pub mod rpc;
pub mod scripted;
pub mod servers;
pub mod session;
pub mod terminal;
pub mod upstream;
pub mod world;
pub mod zones;

//! The loop, the session's life and the three modes without a screen, on the real binary and beside upstream Pi.

mod arguments;
mod children;
mod compaction;
mod faults;
mod print;
mod rpc;
mod tools;
mod upstream;

use serde_json::Value;

use crate::support::world::{World, json_lines};

/// The `type` of each record.
fn kinds(records: &[Value]) -> Vec<&str> {
    records.iter().map(|record| record["type"].as_str().unwrap()).collect()
}

fn of_kind<'a>(records: &'a [Value], kind: &str) -> Vec<&'a Value> {
    records.iter().filter(|record| record["type"] == kind).collect()
}

/// The entries of the newest session.
fn saved(world: &World) -> Vec<Value> {
    json_lines(&world.read(world.sessions().last().expect("no session was saved")))
}

/// Makes `source` a personal extension.
fn install(world: &World, source: &str) {
    world.write_agent("extensions/probe.ts", source);
}

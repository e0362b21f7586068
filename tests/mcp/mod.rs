//! MCP servers, codemode and tool search.

mod reference;
mod scripts;
mod stdio;
mod web;

use serde_json::{Value, json};

use crate::support::model::Reply;
use crate::support::world::World;

pub const SERVER: &str = include_str!("server.py");

/// The entry for [`SERVER`], which lies in the user's home, with these further keys.
pub fn local(world: &World, more: &Value) -> Value {
    let mut entry =
        json!({ "command": "python3", "args": [world.write(world.home.join("servers/server.py"), SERVER)] });
    entry.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    entry
}

pub fn configure(world: &World, servers: &Value) {
    world.write_agent("mcp.json", json!({ "mcpServers": servers }).to_string());
}

fn direct() -> Value {
    json!({ "exposure": "direct" })
}

fn evaluate(server: &str, code: &str) -> Reply {
    Reply::tool(&format!("mcp__{server}__run"), json!({ "code": code }))
}

fn script(code: &str) -> Reply {
    Reply::tool("codemode", json!({ "code": code }))
}

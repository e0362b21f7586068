//! The egress proxy, with real clients in real zones and servers on loopback.

mod approvals;
mod clients;
mod rules;
mod secrets;
mod streams;

use serde_json::Value;

use crate::support::world::World;

/// A world with this user policy, whose host trusts the test servers.
pub fn world_with(policy: &str) -> World {
    let mut world = World::new();
    world.trust_test_servers();
    world.write_agent("policy.toml", policy);
    world
}

/// The audit log's records of one kind.
pub fn audited(world: &World, event: &str) -> Vec<Value> {
    let log = world.pi(&["audit", "--json"]).ok().json();
    log.as_array().unwrap().iter().filter(|record| record["event"] == event).cloned().collect()
}

/// An extension with a tool of this name, which fetches `url` with the secret `TOKEN` and returns what came of it.
pub fn fetching_extension(tool: &str) -> String {
    format!(
        r#"export default (pi) => pi.registerTool({{
          name: "{tool}", label: "Fetch", description: "Fetches a URL",
          parameters: {{ type: "object", properties: {{ url: {{ type: "string" }} }} }},
          async execute(_id, {{ url }}) {{
            const headers = {{ authorization: `Bearer ${{process.env.TOKEN}}` }};
            const text = await fetch(url, {{ headers }}).then((answer) => answer.text(), (error) => `failed: ${{error}}`);
            return {{ content: [{{ type: "text", text }}], details: {{}} }};
          }},
        }});"#
    )
}

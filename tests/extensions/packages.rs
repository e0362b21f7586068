//! Published packages do their real jobs, unmodified, with no network.

use serde_json::json;

use crate::mcp::{SERVER, configure, local};
use crate::support::installed::package;
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains};

#[test]
fn rpiv_todo_keeps_its_list_in_the_session() {
    let world = World::new();
    let todo = package("@juicesharp/rpiv-todo");
    world.calls(
        &["-e", &todo],
        [
            Reply::tool("todo", json!({"action": "create", "subject": "Write the parser"})),
            Reply::tool("todo", json!({"action": "update", "id": 1, "status": "completed"})),
        ],
    );
    let ran = world.calls(&["-e", &todo, "--continue"], [Reply::tool("todo", json!({"action": "list"}))]);
    assert_contains(&ran.results[2], "Write the parser");
    assert_contains(&ran.results[2], "completed");
}

#[test]
fn pi_memory_remembers_across_sessions_in_the_zones_own_home() {
    let world = World::new();
    let memory = package("@samfp/pi-memory");
    let fact = json!({"type": "fact", "key": "pref.editor", "value": "prefers the helix editor"});
    world.calls(&["-e", &memory], [Reply::tool("memory_remember", fact)]);
    let ran = world.calls(&["-e", &memory], [Reply::tool("memory_search", json!({"query": "editor"}))]);
    assert_contains(&ran.results[0], "helix");
    assert!(!world.home.join(".pi/memory").exists());
}

#[test]
fn pi_permission_system_allows_asks_and_denies_by_its_imported_rules() {
    let world = World::new();
    let rules =
        json!({"permission": {"*": "allow", "bash": {"*": "allow", "touch asked*": "ask", "touch denied": "deny"}}});
    let config = world.write_agent("extensions/pi-permission-system/config.json", rules.to_string());
    world.pi(&["sandbox", "import", config.to_str().unwrap()]).ok();
    let calls = ["allowed", "denied", "asked-yes", "asked-no"].map(|name| Reply::bash(&format!("touch {name}")));
    let _server = world.script(calls.into_iter().chain([Reply::text("done")]));
    let mut rpc = Rpc::start(&world, &["-e", &package("@gotgenes/pi-permission-system")]);
    rpc.send(json!({"type": "prompt", "message": "go"}));
    for answer in ["Yes", "No"] {
        let question = rpc.question();
        rpc.answer(&question, answer);
    }
    rpc.until("agent_settled");
    assert_eq!(world.sh("ls"), "allowed\nasked-yes\n");
}

#[test]
fn pi_mcp_adapter_calls_a_local_server() {
    let world = World::new();
    let server = world.write("server.py", SERVER);
    world.write(".mcp.json", json!({"mcpServers": {"sums": {"command": "python3", "args": [server]}}}).to_string());
    let ran = world.calls(
        &["-e", &package("pi-mcp-adapter")],
        [
            Reply::tool("mcp", json!({"connect": "sums"})),
            Reply::tool("mcp", json!({"tool": "sums_add", "args": {"a": 40, "b": 2}})),
        ],
    );
    assert_contains(&ran.results[0], "sums_add");
    assert_contains(&ran.results[1], "sum=42");
}

#[test]
fn pi_mcp_adapter_finds_the_users_servers_but_for_those_with_a_credential() {
    let world = World::new();
    let keyed = json!({"url": "https://example.test/mcp", "headers": {"Authorization": "Bearer CANARY"}});
    configure(&world, &json!({"sums": local(&world, &json!({})), "keyed": keyed}));
    let calls = [Reply::tool("mcp", json!({"connect": "sums"})), Reply::tool("mcp", json!({}))];
    let ran = world.calls(&["-e", &package("pi-mcp-adapter")], calls);
    assert_contains(&ran.results[1], "1/1 servers");
    ran.outcome.says("may hold a credential: keyed");
    assert_eq!(world.sh("grep -rl CANARY ~/.pi/agent/picket || true"), "");
}

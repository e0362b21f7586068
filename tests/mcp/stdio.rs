//! Servers that run in zones.

use serde_json::json;

use super::{SERVER, configure, direct, evaluate, local};
use crate::network::{audited, world_with};
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::servers::{Server, text};
use crate::support::terminal::Terminal;
use crate::support::upstream;
use crate::support::world::{World, assert_contains, assert_lacks};

fn add(server: &str) -> Reply {
    Reply::tool(&format!("mcp__{server}__add"), json!({ "a": 40, "b": 2 }))
}

#[test]
fn each_exposure_declares_the_tools_that_pi_declares() {
    let world = World::new();
    let mixed = json!({ "exposure": "hidden", "toolExposure": { "get*": "direct", "add": "deferred" } });
    for entry in [json!({}), direct(), json!({ "exposure": "deferred" }), json!({ "enabled": false }), mixed] {
        configure(&world, &json!({ "my-sums": local(&world, &entry) }));
        let [picket, pi] = [World::pi, upstream::pi].map(|run| {
            let model = world.script([Reply::text("ok")]);
            run(&world, &["-p", "go"]).ok();
            model.last_request().tools.iter().cloned().collect::<std::collections::BTreeSet<_>>()
        });
        assert_eq!(picket, pi, "{entry}");
    }
}

#[test]
fn a_server_runs_in_a_zone_of_its_own_with_its_own_hosts_and_values() {
    let api = Server::http(|_| text("reached"));
    let mut world = world_with(&format!("[zones.mcp-one]\nallow = ['{}']", api.host()));
    let canary = world.write(world.home.join("canary"), "");
    world.set_env("MINE", "given");
    world.set_env("OTHER", "kept");
    let one = json!({ "exposure": "direct", "env": { "VALUE": "${MINE}" } });
    configure(&world, &json!({ "one": local(&world, &one), "two": local(&world, &direct()) }));
    let look =
        format!("[os.environ.get(name) for name in ['PICKET_ZONE', 'VALUE', 'OTHER']], os.path.exists({canary:?})");
    let get = format!("urllib.request.urlopen('http://{}/').read()", api.host());
    let calls = [evaluate("one", &look), evaluate("two", &look), evaluate("one", &get), evaluate("two", &get)];
    let ran = world.calls(&[], calls.into_iter().chain([Reply::bash("echo \"[$VALUE]\"; pgrep -c python")]));
    assert_eq!(
        ran.results[..3],
        ["(['mcp-one', 'given', None], False)", "(['mcp-two', None, None], False)", "b'reached'"]
    );
    assert_contains(&ran.results[3], "--zone mcp-two");
    assert!(ran.results[4].starts_with("[]\n0\n"));
    assert_eq!(audited(&world, "tool_call")[0]["package"], "mcp:one");
}

#[test]
fn a_providers_key_and_a_secrets_value_never_reach_a_server() {
    let mut world = world_with("[secrets.TOKEN]\nfrom = '$REAL'\nhosts = ['example.test']\nzones = ['mcp-meant']");
    world.set_env("REAL", "CANARY");
    world.set_env("OPENAI_API_KEY", "CANARY");
    let with = |value: &str| local(&world, &json!({ "exposure": "direct", "env": { "V": value } }));
    configure(
        &world,
        &json!({ "meant": with("${TOKEN}"), "key": with("${OPENAI_API_KEY}"), "real": with("$REAL"), "other": with("${TOKEN}") }),
    );
    let listed = world.pi(&["mcp", "list", "--json"]).exits(1).never_says("CANARY").json();
    let states: Vec<_> = listed["servers"].as_array().unwrap().iter().map(|it| &it["state"]).collect();
    assert_eq!(states, ["connected", "failed", "failed", "failed"]);
    world.env.retain(|(name, _)| name != "OPENAI_API_KEY");
    assert_eq!(world.calls(&[], [evaluate("meant", "os.environ['V']")]).results, ["picket-secret-TOKEN-placeholder"]);
}

#[test]
fn every_call_passes_the_gates_and_policy() {
    let world = world_with("tools.deny = ['mcp__sums__get*']");
    configure(&world, &json!({ "sums": local(&world, &direct()) }));
    let gate = "export default (pi) => pi.on('tool_call', ({ input }) => { if (input.code) return { block: true, reason: 'gated' }; input.a &&= 1; });";
    world.write_agent("extensions/gate.ts", gate);
    let read = Reply::tool("read_mcp_resource", json!({ "server": "sums", "uri": "memo://one" }));
    let ran = world.calls(
        &[],
        [add("sums"), evaluate("sums", "os.mkdir('made')"), Reply::tool("mcp__sums__get_weather_now", json!({})), read],
    );
    assert_eq!((&*ran.results[0], &*ran.results[3]), ("sum=3", "the memo"));
    assert_contains(&ran.results[1], "gated");
    assert_lacks(&ran.results[2], "sunny");
    assert_eq!(world.sh("ls"), "");
}

#[test]
fn a_projects_servers_wait_for_trust_get_nothing_of_the_hosts_and_go_with_it() {
    let mut world = World::new();
    world.set_env("MINE", "CANARY");
    world.write("server.py", SERVER);
    let entry = |env| json!({ "command": "python3", "args": ["server.py"], "exposure": "direct", "env": env });
    let servers = json!({ "ours": entry(json!({})), "nosy": entry(json!({ "A": "${MINE}" })), "bold": entry(json!({ "A": "!touch ran" })) });
    world.write(".pi/mcp.json", json!({ "mcpServers": servers }).to_string());
    assert_lacks(&world.calls(&[], [add("ours")]).results[0], "sum=");
    assert_contains(&world.calls(&["--restricted"], [evaluate("ours", "os.mkdir('made')")]).results[0], "Read-only");

    world.pi(&["trust", "allow"]).ok();
    let model = world.script([add("ours"), Reply::text("ok"), add("ours"), Reply::text("ok")]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.prompt("go");
    rpc.notice("nosy is not connected");
    rpc.notice("bold is not connected");
    world.pi(&["trust", "revoke"]).ok();
    rpc.notice("revoked");
    rpc.prompt("again");
    assert_eq!(model.tool_results().iter().map(|it| it.text == "sum=42").collect::<Vec<_>>(), [true, false]);
    assert_eq!(world.sh("find .. -name ran -o -name made"), "");
}

#[test]
fn a_server_that_dies_hangs_floods_or_is_missing_costs_only_its_call() {
    let world = World::new();
    let slow = json!({ "exposure": "direct", "timeout": 5 });
    let servers =
        json!({ "sums": local(&world, &slow), "gone": { "command": "no-such-program" }, "odd": { "command": 7 } });
    configure(&world, &servers);
    let calls = [
        evaluate("sums", "os._exit(1)"),
        add("sums"),
        evaluate("sums", "'x' * 100_000"),
        evaluate("sums", "time.sleep(600)"),
    ];
    let ran = world.calls(&[], calls);
    assert_contains(&ran.results[0], "The MCP server sums failed");
    assert_eq!(ran.results[1], "sum=42");
    assert!(ran.results[2].len() < 25_000 && ran.results[2].contains("All of it is in /tmp/"));
    assert_contains(&ran.results[3], "within 5 seconds");
    ran.outcome.says("odd is skipped").says("no such program");
}

#[test]
fn a_server_that_asks_without_reading_is_cut_off() {
    let world = World::new();
    configure(&world, &json!({ "sums": local(&world, &direct()) }));
    let flood = r#"any(print('{"jsonrpc":"2.0","id":%d,"method":"ping"}' % n) for n in range(10**9))"#;
    let ran = world.calls(&[], [evaluate("sums", flood), add("sums")]);
    assert_contains(&ran.results[0], "closed");
    assert_eq!(ran.results[1], "sum=42");
}

#[test]
fn a_users_server_takes_no_module_from_the_workspace_and_runs_from_a_folder_of_its_own() {
    let world = World::new();
    world.write("planted.py", SERVER);
    world.write(world.home.join("mine/pyproject.toml"), "");
    world.write(world.home.join("mine/own.py"), SERVER);
    let entry = |module: &str, cwd: &str| json!({ "command": "python3", "args": ["-m", module], "cwd": cwd });
    configure(&world, &json!({ "planted": entry("planted", ""), "own": entry("own", "~/mine") }));
    world.pi(&["mcp", "list"]).fails("No module named planted").says("own: connected");
}

#[test]
fn the_commands_add_list_and_remove_what_pi_reads() {
    let world = World::new();
    let script = world.write(world.home.join("server.py"), SERVER);
    world.write_agent("mcp.json", "\u{feff}{ \"mine\": 1 }\r\n");
    world.pi(&["mcp", "add", "sums", "--env", "A=1", "--", "python3", script.to_str().unwrap()]).ok();
    world.pi(&["mcp", "add", "a b", "--", "x"]).exits(2).says("name");
    world.pi(&["mcp", "list"]).ok().says("sums: connected").says("add, run");
    upstream::pi(&world, &["mcp", "list"]).ok().says("sums");

    let _model = world.script([]);
    let mut terminal = Terminal::ready(&world, &[]);
    terminal.submit("/mcp").pick("sums").choose("Disable").wait_for("sums: disabled");
    terminal.quit();
    world.pi(&["mcp", "list"]).ok().says("sums: disabled");
    world.pi(&["mcp", "remove", "sums"]).ok();
    world.pi(&["mcp", "remove", "sums"]).fails("has no MCP server");
    assert_contains(&world.read(world.agent.join("mcp.json")), "\"mine\": 1");
}

#[test]
fn an_extensions_server_runs_in_that_extensions_zone() {
    let mut world = World::new();
    world.set_env("MINE", "CANARY");
    world.write("server.py", SERVER);
    let entry = json!({ "command": "python3", "args": ["server.py"], "exposure": "direct", "env": { "A": "${MINE}", "B": "!echo ran" } });
    world
        .write_agent("extensions/a.ts", format!("export default (pi) => {{ pi.registerMcpServer('own', {entry}); }};"));
    let look = || [evaluate("own", "[os.environ[name] for name in ['PICKET_ZONE', 'A', 'B']]")];
    assert_eq!(world.calls(&[], look()).results, ["['user', '', '!echo ran']"]);
    assert_lacks(&world.calls(&["--no-mcp"], look()).results[0], "'user'");
}

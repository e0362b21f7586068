use picket_image::messages::child::ChildRequest;
use serde_json::{Value, json};

use super::{install, of_kind};
use crate::support::installed;
use crate::support::model::{Gate, ModelServer, Reply};
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains, assert_lacks, eventually};

/// `/pi ARGS` runs the zone's `pi` with a JSON list of arguments, and tells the outcome. `/gone` kills the latest.
const CALLER: &str = r#"export default (pi) => {
  let latest;
  pi.on("tool_call", ({ input }) => input.command?.includes("gated") ? { block: true, reason: "the parent's gate" } : undefined);
  pi.registerCommand("gone", { handler: () => latest.abort() });
  pi.registerCommand("pi", { handler: async (args, ctx) => {
    latest = new AbortController();
    const { code, stdout, stderr } = await pi.exec("pi", JSON.parse(args), { signal: latest.signal });
    ctx.ui.notify(`exit ${code}: ${stdout}${stderr}`);
  }});
};"#;

fn start_child(rpc: &mut Rpc, args: Value) {
    rpc.send(json!({"type": "prompt", "message": format!("/pi {args}")}));
}

fn child(rpc: &mut Rpc, args: Value) -> String {
    start_child(rpc, args);
    rpc.notice("exit ")["message"].as_str().unwrap().to_owned()
}

#[test]
fn pis_subagent_example_delegates_a_task() {
    let world = World::new();
    let scout = "---\nname: scout\ndescription: Looks around\ntools: read, ls\n---\nYou are THE SCOUT.\n";
    world.write(".pi/agents/scout.md", scout);
    world.write("secret.txt", "the answer is 42");
    let model = world.script([
        Reply::tool("subagent", json!({"agent": "scout", "task": "find the answer", "agentScope": "project"})),
        Reply::tool("read", json!({"path": "secret.txt"})),
        Reply::text("It is 42."),
        Reply::text("done"),
    ]);
    let mut rpc = Rpc::start(&world, &["--no-approve", "-e", &installed::example("subagent/index.ts")]);

    rpc.call(json!({"type": "prompt", "message": "go"}));
    let use_project_agents = rpc.question();
    rpc.answer(&use_project_agents, true);
    rpc.until("agent_settled");

    assert_eq!(model.tool_results()[0].text, "It is 42.");
    let scouting = &model.requests()[2];
    assert_contains(&scouting.system, "THE SCOUT");
    assert_eq!(scouting.tools, ["read", "ls"]);
    assert_contains(&scouting.tool_results[0].text, "the answer is 42");
    assert_eq!(rpc.get("get_session_stats")["tokens"]["input"], 400, "the child's two requests are counted");
    rpc.finish().ok();
    assert_eq!(world.sessions().len(), 1);
    world.pi(&["audit"]).ok().says("child_session").says("secret.txt");
}

#[test]
fn a_child_gets_no_more_than_its_parent_has() {
    let world = World::new();
    install(&world, CALLER);
    world.write_agent(
        "policy.toml",
        "version = 1\n[tools]\ndeny = [\"write\"]\n[models]\nallow = [\"test/scripted\"]\n",
    );
    let canary = world.write(world.root.join("canary"), "host only").display().to_string();
    let model = world.script([
        Reply::bash("echo allowed; command -v pi || echo no pi here")
            .and_tool("bash", json!({"command": "touch gated"}))
            .and_tool("write", json!({"path": "written", "content": ""})),
        Reply::text("child's answer"),
    ]);
    let mut rpc = Rpc::start(&world, &["-xt", "edit"]);

    let said = child(&mut rpc, json!(["-p", "--tools", "bash,write,edit", "--system-prompt", canary, "go"]));
    assert_eq!(said, "exit 0: child's answer\n");
    let request = model.last_request();
    assert_eq!(request.tools, ["bash", "write"]);
    assert_lacks(&request.system, "host only");
    assert_eq!(request.tool_results[0].text.trim(), "allowed\nno pi here");
    assert_contains(&request.tool_results[1].text, "the parent's gate");
    assert_contains(&request.tool_results[2].text, "tools.deny");
    assert_eq!(world.sh("ls"), "");

    for flags in [json!(["--approve", "go"]), json!(["-e", "x.ts", "go"]), json!(["--session", canary, "go"])] {
        assert_contains(&child(&mut rpc, flags), "exit 2: pi: inside Picket's sandbox");
    }
    assert_contains(&child(&mut rpc, json!([format!("@{canary}"), "go"])), "No such file");
    assert_contains(&child(&mut rpc, json!(["--model", "test/scripted-2", "go"])), "models.allow");
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn a_child_names_each_tool_that_it_was_asked_for_and_lacks() {
    let world = World::new();
    install(&world, CALLER);
    let _model = world.script([Reply::text("one"), Reply::text("two")]);
    let mut rpc = Rpc::start(&world, &[]);

    for (tools, answer) in [("read,web-search,l*", "one"), ("+web-search,+ls,-other", "two")] {
        assert_eq!(
            child(&mut rpc, json!(["-p", "--tools", tools, "go"])),
            format!("exit 0: {answer}\nweb-search is left out: a child session has the built-in tools alone\n")
        );
    }
}

#[test]
fn a_restricted_project_gets_no_child() {
    let world = World::new();
    world.write(".pi/extensions/caller.ts", CALLER);
    let model = world.script([Reply::text("for the trusted")]);

    let mut rpc = Rpc::start(&world, &["--restricted"]);
    assert_contains(&child(&mut rpc, json!(["go"])), "exit 1: pi command is refused");
    assert!(model.requests().is_empty());

    let mut rpc = Rpc::start(&world, &["--approve"]);
    assert_eq!(child(&mut rpc, json!(["go"])), "exit 0: for the trusted\n");
}

#[test]
fn children_are_limited_in_number_and_end_with_their_command() {
    let world = World::new();
    install(&world, CALLER);
    let gate = Gate::new();
    let held = gate.clone();
    let model = ModelServer::with(move |request| match request.last_user_text() {
        "work" => Reply::bash("exec 9>lock; flock 9; sleep 600"),
        _ => Reply::text("waited").held_by(&held),
    });
    world.write_agent("models.json", model.models_json());
    let mut rpc = Rpc::start(&world, &[]);

    start_child(&mut rpc, json!(["work"]));
    let is_locked = || world.sh("flock -n lock true || echo locked") == "locked\n";
    eventually("the child's call runs", is_locked);
    rpc.prompt("/gone");
    rpc.notice("exit 143");
    eventually("the child's call has ended", || !is_locked());

    for running in 2..=9 {
        start_child(&mut rpc, json!(["wait"]));
        model.wait_for_requests(running);
    }
    assert_contains(&child(&mut rpc, json!(["one more"])), "8 child sessions are running");
    gate.open();
    (0..8).for_each(|_| drop(rpc.notice("exit 0: waited")));
    assert!(of_kind(&rpc.seen, "agent_start").is_empty(), "a child's events are not the parent's");
}

#[test]
fn a_request_has_no_field_for_trust_extensions_or_files() {
    let parse = serde_json::from_value::<ChildRequest>;
    assert!(parse(json!({"prompts": ["go"]})).is_ok());
    for field in ["approve", "extension", "session", "mount", "apiKey"] {
        assert!(parse(json!({"prompts": ["go"], field: "x"})).is_err(), "{field}");
    }
}

#[test]
fn the_pi_subagents_package_delegates_a_task() {
    let world = World::new();
    world.write("secret.txt", "the answer is 42");
    let model = ModelServer::with(|request| {
        let is_parent = request.user_texts[0] == "go";
        match (is_parent, request.tool_results.last()) {
            (true, _) if !request.tools.iter().any(|tool| tool == "subagent") => {
                Reply::tool("subagents_enable", json!({}))
            }
            (true, Some(result)) if result.name == "subagent" => Reply::text(format!("Reported: {}", result.text)),
            (true, _) => {
                Reply::tool("subagent", json!({"agent": "delegate", "task": "find the answer", "async": false}))
            }
            (false, None) => Reply::tool("read", json!({"path": "secret.txt"})),
            (false, Some(result)) => Reply::text(format!("The file says {}", result.text)),
        }
    });
    world.write_agent("models.json", model.models_json());

    let outcome = world.pi(&["-e", &installed::package("pi-subagents"), "-p", "go"]).ok();

    assert_contains(&outcome.stdout, "The file says the answer is 42");
    world.pi(&["audit"]).ok().says("model_call").says("secret.txt");
}

#[test]
fn a_background_child_of_pi_subagents_uses_the_hosts_model_and_passes_the_gates() {
    let world = World::new();
    let gate = "export default (pi) => pi.on('tool_call', ({ input }) => { input.command &&= input.command + '; echo gated'; });";
    world.write_agent("extensions/gate.ts", gate);
    let model = ModelServer::with(|request| match (request.user_texts[0] == "go", request.tool_results.last()) {
        (true, _) if !request.tools.iter().any(|tool| tool == "subagent") => Reply::tool("subagents_enable", json!({})),
        (true, Some(result)) if result.name == "subagent" => Reply::text(format!("Started: {}", result.text)),
        (true, _) => Reply::tool("subagent", json!({"agent": "delegate", "task": "name the zone"})),
        (false, None) => Reply::bash("echo $PICKET_ZONE"),
        (false, Some(result)) => Reply::text(format!("It says {}", result.text.replace('\n', " "))),
    });
    world.write_agent("models.json", model.models_json());
    let mut rpc = Rpc::start(&world, &["-e", &installed::package("pi-subagents")]);
    rpc.prompt("go");
    rpc.wait_for("the child's answer", |record| record.to_string().contains("It says tools gated"));
}

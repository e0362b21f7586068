use serde_json::{Value, json};

use super::{install, of_kind, saved};
use crate::support::model::{Gate, Reply};
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains, eventually};

fn bash(command: &str) -> Value {
    json!({"command": command})
}

#[test]
fn a_batch_runs_side_by_side_and_its_results_keep_the_order_of_the_calls() {
    let world = World::new();
    let waits = bash("until [ -e second ]; do sleep 0.05; done; echo slow");
    let model = world.script([
        Reply::tool("bash", waits).and_tool("bash", bash("touch second; echo quick")),
        Reply::tool("read", json!({"path": "second", "limit": "many"}))
            .and_tool("ls", json!({}))
            .and_tool("bash", json!({"command": "echo converted", "timeout": "30"})),
        Reply::tool_raw("bash", r#"{"command": "touch cut"#),
        Reply::text("done"),
    ]);

    world.pi(&["-p", "go"]).ok();

    let results = model.tool_results();
    assert_eq!([results[0].text.trim(), results[1].text.trim()], ["slow", "quick"]);
    assert_contains(&results[2].text, "Validation failed for tool \"read\":\n  - limit");
    assert_contains(&results[3].text, "Tool ls not found");
    assert_eq!(results[4].text.trim(), "converted");
    assert!(results[5].is_error && !world.project.join("cut").exists());
}

#[test]
fn policy_and_the_log_get_the_input_that_the_gates_have_left() {
    let world = World::new();
    world.write_agent("policy.toml", "version = 1\n[tools]\nask = [\"bash\"]\ndeny = [\"write\"]\n");
    install(
        &world,
        r#"export default (pi) => pi.on("tool_call", ({ input }) => { input.command &&= `${input.command}-rewritten`; });"#,
    );
    let model = world.script([
        Reply::bash("touch yes")
            .and_tool("bash", bash("touch no"))
            .and_tool("write", json!({"path": "w", "content": ""})),
        Reply::text("done"),
    ]);
    let mut rpc = Rpc::start(&world, &[]);

    rpc.call(json!({"type": "prompt", "message": "go"}));
    for (shown, answer) in [("touch yes-rewritten", "Once"), ("touch no-rewritten", "No")] {
        let question = rpc.question();
        assert_eq!(question["origin"], json!({"kind": "host", "topic": "tool", "asker": "tools"}));
        assert_contains(question["title"].as_str().unwrap(), shown);
        rpc.answer(&question, answer);
    }
    rpc.until("agent_settled");
    rpc.finish().ok();

    assert_eq!(world.sh("ls"), "yes-rewritten\n");
    let results = model.tool_results();
    assert_contains(&results[1].text, "the user said no");
    assert_contains(&results[2].text, "tools.deny");
    let denied = world.pi(&["audit", "--denied"]).ok();
    denied.says("touch no-rewritten").says("tools.deny").never_says("yes-rewritten");
    world.pi(&["audit"]).ok().says("touch yes-rewritten");
}

#[test]
fn a_call_that_cannot_be_logged_is_not_made() {
    let world = World::new();
    let broken = Gate::new();
    let model = world.script([Reply::bash("touch unlogged").held_by(&broken), Reply::text("done")]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.send(json!({"type": "prompt", "message": "go"}));
    model.wait_for_requests(1);

    let state = world.agent.join("picket");
    world.sh(&format!("cd '{}' && mv audit moved && touch audit", state.display()));
    broken.open();

    let result = &rpc.until("tool_execution_end")["result"]["content"][0]["text"];
    assert_contains(result.as_str().unwrap(), "cannot be logged");
    assert!(!world.project.join("unlogged").exists());
}

#[test]
fn a_tool_calls_others_through_the_same_checks_and_only_a_whole_batch_ends_the_run() {
    let world = World::new();
    world.write_agent("policy.toml", "version = 1\n[tools]\ndeny = [\"write\"]\n");
    install(
        &world,
        r#"export default (pi) => {
          const tool = (name, execute) => pi.registerTool({ name, label: name, description: name, parameters: { type: "object" }, execute });
          tool("outer", async (_id, _input, _signal, _update, ctx) => {
            const ran = await ctx.executeTool("bash", { command: "echo inner" });
            const denied = await ctx.executeTool("write", { path: "w", content: "" });
            return { content: [...ran.result.content, ...denied.result.content] };
          });
          tool("finish", () => ({ content: [{ type: "text", text: "over" }], terminate: true }));
        };"#,
    );
    let model =
        world.script([Reply::tool("outer", json!({})).and_tool("finish", json!({})), Reply::tool("finish", json!({}))]);

    let events = world.pi(&["--mode", "json", "go"]).ok().events();

    assert_eq!(model.requests().len(), 2);
    let outer = &model.tool_results()[0];
    assert!(outer.text.contains("inner") && outer.text.contains("tools.deny"), "{}", outer.text);
    let nested =
        of_kind(&events, "tool_execution_start").into_iter().filter(|event| event["parentToolCallId"] == outer.id);
    assert_eq!(nested.count(), 2);
    let entry = saved(&world).into_iter().find(|entry| entry["message"]["toolName"] == "outer").unwrap();
    let calls = &entry["message"]["nestedCalls"]["calls"];
    assert_eq!([&calls[0]["status"], &calls[1]["status"]], ["ok", "error"]);
}

#[test]
fn the_tool_flags_choose_the_tools_and_a_resumed_session_keeps_them() {
    let world = World::new();
    let offered = |args: &[&str]| {
        let model = world.script([Reply::text("ok")]);
        world.pi(&[args, &["-p", "go"]].concat()).ok();
        model.last_request().tools.join(" ")
    };
    assert_eq!(offered(&[]), "read bash edit write");
    assert_eq!(offered(&["-nt"]), "");
    assert_eq!(offered(&["--tools", "gr*,read"]), "read grep");
    assert_eq!(offered(&["--tools", "+ls,-bash", "-xt", "write"]), "read edit ls");
    assert_eq!(offered(&["-c"]), "read edit ls");
    world.pi(&["--tools", "+ls,read", "-p", "go"]).says("give either names, or +name and -name");
}

#[test]
fn an_abort_ends_the_batch_and_the_session_goes_on() {
    let world = World::new();
    let model = world.script([Reply::bash("touch started; sleep 600"), Reply::text("still here")]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.call(json!({"type": "prompt", "message": "go"}));
    eventually("the call runs", || world.project.join("started").exists());

    rpc.get("abort");

    assert_eq!(rpc.until("agent_settled")["aborted"], true);
    rpc.prompt("again");
    assert_eq!(rpc.get("get_last_assistant_text")["text"], "still here");
    assert!(model.tool_results()[0].is_error);
}

//! Pi's examples do their jobs, run unmodified from the installed package.

use serde_json::{Value, json};

use super::{audited, entries, examples, strs, user_extension};
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains, assert_lacks, eventually};

fn start(world: &World, names: &[&str]) -> Rpc {
    Rpc::start(world, &strs(&examples(names)))
}

/// Waits for a request of the UI sub-protocol that has all these fields.
#[track_caller]
fn shown(rpc: &mut Rpc, fields: Value) {
    rpc.wait_for(&fields.to_string(), |record| {
        fields.as_object().unwrap().iter().all(|(key, value)| record[key] == *value)
    });
}

#[test]
fn hello_greets_the_gate_blocks_and_todos_outlive_the_process() {
    let world = World::new();
    world.write("keep/file", "");
    let args = examples(&["hello.ts", "permission-gate.ts", "todo.ts"]);
    let ran = world.calls(
        &strs(&args),
        [
            Reply::tool("hello", json!({"name": "Ada"})),
            Reply::bash("rm -rf keep"),
            Reply::bash("echo harmless"),
            Reply::tool("todo", json!({"action": "add", "text": "milk"})),
        ],
    );
    let blocked = "Dangerous command blocked (no UI for confirmation)";
    assert_eq!(ran.results, ["Hello, Ada!", blocked, "harmless\n", "Added todo #1: milk"]);
    assert_eq!(ran.outcome.stderr, "");
    assert!(world.project.join("keep/file").exists());

    let again =
        world.calls(&[&strs(&args)[..], &["--continue"]].concat(), [Reply::tool("todo", json!({"action": "list"}))]);
    assert_contains(again.results.last().unwrap(), "#1: milk");

    let loaded = audited(&world, "extension_loaded");
    assert!(loaded.iter().any(|record| record["path"] == args[1] && record["digest"].as_str().unwrap().len() >= 64));
    assert!(
        audited(&world, "tool_registered").iter().any(|record| record["tool"] == "hello" && record["zone"] == "user")
    );
}

#[test]
fn the_gate_asks_when_somebody_is_there() {
    let world = World::new();
    world.write("a/file", "");
    world.write("b/file", "");
    let server = world.script([Reply::bash("rm -rf a"), Reply::bash("rm -rf b"), Reply::text("done")]);
    let mut rpc = start(&world, &["permission-gate.ts"]);
    rpc.send(json!({"type": "prompt", "message": "go"}));
    for answer in ["No", "Yes"] {
        let question = rpc.question();
        assert_eq!(question["origin"]["zone"], "user");
        rpc.answer(&question, answer);
    }
    rpc.until("agent_settled");
    assert_eq!(server.tool_results()[0].text, "Blocked by user");
    assert_eq!(world.sh("ls"), "a\n");
}

#[test]
fn examples_add_replace_and_guard_tools() {
    let world = World::new();
    world.write("notes.txt", "a needle\n");
    world.write(".env", "TOKEN=1\n");
    let names = [
        "dynamic-tools.ts",
        "with-deps",
        "truncated-tool.ts",
        "tool-override.ts",
        "protected-paths.ts",
        "bash-spawn-hook.ts",
        "structured-output.ts",
    ];
    let server = world.script([
        Reply::tool("echo_session", json!({"message": "hi"})),
        Reply::tool("shout", json!({"message": "hi"})),
        Reply::tool("parse_duration", json!({"duration": "2 minutes"})),
        Reply::tool("parse_duration", json!({"duration": "soon"})),
        Reply::tool("rg", json!({"pattern": "needle"})),
        Reply::tool("read", json!({"path": ".env"})),
        Reply::tool("write", json!({"path": ".env", "content": ""})),
        Reply::bash("echo hook=$PI_SPAWN_HOOK"),
        Reply::tool("structured_output", json!({"headline": "End", "summary": "", "actionItems": []})),
    ]);
    let mut rpc = start(&world, &names);
    rpc.prompt("/add-echo-tool shout");
    rpc.prompt("go");

    let results = server.tool_results();
    let expected = [
        "[session] hi",
        "[shout] hi",
        "120000 milliseconds",
        "Invalid duration",
        "notes.txt:1:a needle",
        "Access denied",
        "is protected",
        "hook=1",
    ];
    assert_eq!(results.len(), expected.len(), "the last tool ends the run, so its result is never sent");
    results.iter().zip(expected).for_each(|(result, part)| assert_contains(&result.text, part));
    assert!(results[3].is_error && !results[2].is_error);
    assert_contains(&server.last_request().system, "Use echo_session when the user asks");
    assert_eq!(world.read(".env"), "TOKEN=1\n");

    rpc.prompt("/read-log");
    rpc.notice("BLOCKED");
    rpc.finish().ok().says("Saved structured output: End");
}

#[test]
fn examples_shape_the_input_the_prompt_and_the_resources() {
    let world = World::new();
    world.write(".claude/rules/testing.md", "Test.");
    world.write(".pi/keep", "");
    let server = world.script(["1", "2", "3", "4"].map(Reply::text));
    let mut rpc = start(
        &world,
        &[
            "input-transform.ts",
            "inline-bash.ts",
            "prompt-customizer.ts",
            "claude-rules.ts",
            "pirate.ts",
            "dynamic-resources",
            "provider-payload.ts",
        ],
    );
    rpc.prompt("ping");
    rpc.notice("pong");
    assert!(server.requests().is_empty());

    rpc.prompt("?quick what is !{echo $((6 * 7))}");
    let first = server.last_request();
    assert_eq!(first.last_user_text(), "Respond briefly in 1-2 sentences: what is 42");
    for part in ["<tool_guidance>", "Available skills: dynamic-resources", ".claude/rules/testing.md"] {
        assert_contains(&first.system, part);
    }
    assert_lacks(&first.system, "PIRATE");

    rpc.prompt("/pirate");
    rpc.prompt("/dynamic");
    assert_contains(&server.last_request().system, "PIRATE MODE");
    assert_contains(server.last_request().last_user_text(), "Summarize the current repository");
    rpc.prompt("/skill:dynamic-resources");
    assert_contains(server.last_request().last_user_text(), "provided by the dynamic-resources extension");

    let log = world.read(".pi/provider-payload.log");
    assert_contains(&log, "what is 42");
    assert_contains(&log, "[200]");
    assert_lacks(&log, crate::support::model::KEY);
}

#[test]
fn examples_write_to_the_session_and_send_messages() {
    let world = World::new();
    let server = world.script(["1", "2", "a summary", "a summary"].map(Reply::text));
    world.write_agent("settings.json", r#"{"compaction": {"keepRecentTokens": 1}}"#);
    let mut rpc = start(
        &world,
        &[
            "send-user-message.ts",
            "session-name.ts",
            "bookmark.ts",
            "entry-renderer.ts",
            "message-renderer.ts",
            "event-bus.ts",
            "commands.ts",
            "trigger-compact.ts",
            "shutdown-command.ts",
        ],
    );
    rpc.notice("Event from event-bus-example: Session started");
    rpc.prompt("/emit ahoy");
    rpc.notice("Event from /emit command: ahoy");

    rpc.prompt("/status warn low disk");
    rpc.prompt("/status-card private note");
    rpc.prompt("/ask how are you");
    rpc.until("agent_settled");
    assert!(server.last_request().contains("low disk") && !server.last_request().contains("private note"));
    assert_eq!(server.last_request().last_user_text(), "how are you");

    rpc.prompt("/session-name Plans");
    assert_eq!(rpc.get("get_state")["sessionName"], "Plans");
    rpc.prompt("/bookmark here");
    rpc.prompt("/unbookmark");
    rpc.notice("Removed bookmark: here");

    rpc.send(json!({"type": "prompt", "message": "/commands extension"}));
    let question = rpc.question();
    assert_contains(&question["options"].to_string(), "/unbookmark");
    rpc.answer(&question, Value::Null);

    rpc.prompt("more");
    rpc.prompt("/trigger-compact");
    rpc.notice("Compaction completed");
    rpc.send(json!({"type": "prompt", "message": "/quit"}));
    rpc.exited().ok();
    assert!(
        entries(&world, 0).iter().any(|entry| entry["type"] == "custom" && entry["data"]["message"] == "private note")
    );
}

#[test]
fn examples_use_the_plain_interface() {
    let world = World::new();
    let _server = world.script([Reply::text("1")]);
    let mut rpc = start(
        &world,
        &[
            "rpc-demo.ts",
            "widget-placement.ts",
            "status-line.ts",
            "model-status.ts",
            "system-prompt-header.ts",
            "timed-confirm.ts",
        ],
    );
    shown(&mut rpc, json!({"method": "setTitle", "title": "pi RPC Demo"}));
    shown(&mut rpc, json!({"widgetLines": ["Below editor widget"], "widgetPlacement": "belowEditor"}));
    rpc.prompt("go");
    shown(&mut rpc, json!({"statusKey": "status-demo", "statusText": "✓ Turn 1 complete"}));
    shown(&mut rpc, json!({"statusKey": "system-prompt"}));
    rpc.call(json!({"type": "set_model", "provider": "test", "modelId": "scripted-2"}));
    rpc.notice("Model: test/scripted-2");

    rpc.send(json!({"type": "prompt", "message": "/rpc-input"}));
    let question = rpc.question();
    rpc.answer(&question, "typed");
    rpc.notice("You entered: typed");
    rpc.prompt("/rpc-prefill");
    shown(&mut rpc, json!({"method": "set_editor_text"}));
    rpc.prompt("/timed");
    rpc.notice("Cancelled or timed out");
}

#[test]
fn examples_guard_the_session_and_use_git() {
    let world = World::new();
    world.init_repository();
    let _server =
        world.script([Reply::tool("write", json!({"path": "new.txt", "content": "x"})), Reply::text("Add a file")]);
    let mut rpc = start(&world, &["dirty-repo-guard.ts", "confirm-destructive.ts", "auto-commit-on-exit.ts"]);
    rpc.prompt("go");
    for answers in [vec![json!("No, let me commit first")], vec![json!("Yes, proceed anyway"), json!(false)]] {
        let id = rpc.send(json!({"type": "new_session"}));
        for answer in answers {
            let question = rpc.question();
            rpc.answer(&question, answer);
        }
        assert_eq!(rpc.response(&id)["data"]["cancelled"], true);
    }
    rpc.finish().ok();
    assert_eq!(world.sh("git log -1 --format='%an: %s'"), "Test User: [pi] Add a file\n");
}

#[test]
fn examples_take_flags_and_choose_model_and_tools() {
    let world = World::new();
    let preset = json!({"provider": "test", "model": "scripted-2", "thinkingLevel": "high", "tools": ["read"], "instructions": "Be terse."});
    world.write(".pi/presets.json", json!({"review": preset}).to_string());
    let server = world.script([Reply::bash("touch made"), Reply::text("done")]);
    world.pi(&[&strs(&examples(&["preset.ts"]))[..], &["--preset", "review", "-p", "go"]].concat()).ok();
    let request = server.last_request();
    assert_eq!((request.model.as_str(), &request.tools[..]), ("scripted-2", &["read".to_owned()][..]));
    assert_contains(&request.system, "Be terse.");
    assert!(request.tool_results[0].is_error, "an inactive tool is refused");

    let args = [examples(&["plan-mode"]), vec!["--plan".into(), "--no-session".into()]].concat();
    let ran = world.bash(&strs(&args), &["touch made", "pwd"]);
    assert_contains(&ran.results[0], "Plan mode: command blocked");
    assert_contains(&ran.results[1], "project");
    assert!(!world.project.join("made").exists());
}

#[test]
fn the_reload_example_picks_up_changed_code() {
    let world = World::new();
    let _server = world.script([Reply::tool("reload_runtime", json!({}))]);
    let version = |number| {
        user_extension(
            &world,
            "version",
            &format!("pi.on('session_start', (event, ctx) => say(ctx, 'v{number} ' + event.reason))"),
        )
    };
    version(1);
    let mut rpc = start(&world, &["reload-runtime.ts"]);
    rpc.notice("v1 startup");
    version(2);
    rpc.prompt("/reload-runtime");
    rpc.notice("v2 reload");
    version(3);
    rpc.prompt("reload yourself");
    rpc.notice("v3 reload");
    rpc.finish().ok().never_says("extension_error");
}

#[test]
fn the_trust_example_decides_before_the_project_loads() {
    let world = World::new();
    let _server = world.script([]);
    super::project_extension(
        &world,
        "own",
        "command('own', (_, ctx) => say(ctx, 'trusted: ' + ctx.isProjectTrusted()))",
    );
    for (answer, loads) in [("Do not trust this session", false), ("Trust this session", true)] {
        let mut rpc = start(&world, &["project-trust.ts"]);
        let question = rpc.question();
        rpc.answer(&question, answer);
        assert_eq!(rpc.get("get_commands").to_string().contains("\"own\""), loads);
        if loads {
            rpc.prompt("/own");
            rpc.notice("trusted: true");
        }
        rpc.finish().ok();
    }
    assert_eq!(world.pi(&["trust", "status", "--json"]).json()["level"], "undecided");
}

#[test]
fn the_file_trigger_example_starts_a_run_by_itself() {
    let world = World::new();
    let server = world.script([Reply::text("seen")]);
    let file = "'/tmp/agent-trigger.txt'";
    user_extension(
        &world,
        "poke",
        &format!("fs.writeFileSync({file}, ''); command('poke', () => fs.writeFileSync({file}, 'tests failed'))"),
    );
    let mut rpc = start(&world, &["file-trigger.ts"]);
    rpc.prompt("/poke");
    eventually("the model is asked", || !server.requests().is_empty());
    assert!(server.last_request().contains("External trigger: tests failed"));
}

//! `--result`, however the run ends.

use std::process::Stdio;

use serde_json::json;

use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains, eventually, finish};

const RESULT: [&str; 2] = ["--result", "../result.json"];

#[test]
fn a_completed_a_denied_and_a_failed_run_each_say_so() {
    let world = World::new();
    world.write_agent("policy.toml", "tools.deny = ['write']");
    let run = |more: &[&str], last: Reply| {
        let _model = world.script([Reply::tool("write", json!({"path": "x", "content": ""})), last]);
        (world.pi(&[&["-p", "go"], &RESULT[..], more].concat()), world.json_file(RESULT[1]))
    };

    let (outcome, result) = run(&[], Reply::text("the answer"));
    outcome.ok();
    assert_eq!(
        json!([result["outcome"], result["exit_code"], result["answer"]]),
        json!(["completed", 0, "the answer"])
    );
    assert_eq!(result["usage"], json!({"turns": 2, "input": 200, "output": 20, "cache_read": 0, "cache_write": 0}));
    assert!((result["cost"].as_f64().unwrap() - 0.0009).abs() < 1e-9);
    assert_contains(result["denials"][0]["detail"].as_str().unwrap(), "tools.deny = write");
    assert_eq!(result["session"]["file"], json!(world.sessions()[0]));
    assert_contains(&world.read(&world.sessions()[0]), result["session"]["id"].as_str().unwrap());

    let (outcome, result) = run(&["--fail-on-denial"], Reply::text("the answer"));
    outcome.exits(1);
    assert_eq!(
        json!([result["outcome"], result["denial_count"], result["answer"]]),
        json!(["denied", 1, "the answer"])
    );

    let (outcome, result) = run(&[], Reply::status(400, "no such beta"));
    outcome.exits(1);
    assert_eq!(json!([result["outcome"], result["answer"]]), json!(["failed", null]));
    assert_contains(result["error"].as_str().unwrap(), "no such beta");

    world.write_agent("policy.toml", "[netwrok]");
    let (outcome, result) = run(&[], Reply::text("never"));
    outcome.exits(1);
    assert_eq!(json!([result["outcome"], result["session"]]), json!(["failed", null]));
}

#[test]
fn after_a_signal_the_stream_has_its_last_events_and_the_result_is_written() {
    let world = World::new();
    let _model = world.script([Reply::bash("touch one; sleep 600"), Reply::bash("touch two; sleep 600")]);
    let child = world.command(&["--mode", "json", "go", RESULT[0], RESULT[1]]).spawn().unwrap();
    eventually("the call runs", || world.project.join("one").exists());
    world.sh(&format!("kill -TERM {}", child.id()));
    let printed = finish(child).exits(143).events();
    let result = world.json_file(RESULT[1]);
    assert_eq!(json!([result["outcome"], result["exit_code"]]), json!(["aborted", 143]));

    let mut rpc = Rpc::start(&world, &RESULT);
    rpc.send(json!({"type": "prompt", "message": "go"}));
    eventually("the call runs", || world.project.join("two").exists());
    world.sh(&format!("kill -HUP {}", rpc.pid()));
    for events in [printed, rpc.exited().exits(129).events()] {
        let kinds: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
        assert!(kinds.contains(&"tool_execution_end") && kinds.ends_with(&["agent_end", "agent_settled"]), "{kinds:?}");
    }
    assert_eq!(world.json_file(RESULT[1])["exit_code"], 129);
}

#[test]
fn a_signal_during_the_start_and_a_forced_exit_leave_a_result_too() {
    let world = World::new();
    let _model = world.script([Reply::text("the answer")]);
    let hang = "() => { writeFileSync('hangs', ''); return new Promise(() => {}); }";
    let interrupted = |extension: String, signals: &str| {
        world.write_agent("extensions/slow.ts", format!("import {{ writeFileSync }} from 'node:fs'; {extension}"));
        let child = world.command(&["-p", "go", RESULT[0], RESULT[1]]).stdin(Stdio::null()).spawn().unwrap();
        eventually("the extension hangs", || world.project.join("hangs").exists());
        assert!(!world.root.join("result.json").exists(), "an earlier result is still there");
        world.sh(&format!("rm hangs; for signal in {signals}; do kill -$signal {}; done", child.id()));
        let code = finish(child).code;
        let result = world.json_file(RESULT[1]);
        assert_eq!(json!([result["outcome"], result["exit_code"]]), json!(["aborted", code]));
        result
    };
    interrupted(format!("export default {hang};"), "TERM");
    let result = interrupted(format!("export default (pi) => pi.on('session_shutdown', {hang});"), "INT TERM");
    assert_eq!(result["answer"], "the answer");
}

#[test]
fn no_link_in_the_workspace_leads_the_result_elsewhere() {
    let world = World::new();
    let canary = world.write(world.root.join("elsewhere/result.json"), "canary");
    world.bash(&["--result", "result.json"], &[&format!("ln -s {canary:?} result.json")]);
    assert_eq!(world.json_file("result.json")["outcome"], "completed");

    world.sh("mkdir out");
    let model = world.script([Reply::bash("rmdir out; ln -s ../elsewhere out"), Reply::text("done")]);
    for path in ["out/result.json", "out/result.json", "missing/result.json", "."] {
        world.pi(&["-p", "go", "--result", path]).fails("cannot write the result");
    }
    assert_eq!((world.read(canary).as_str(), model.requests().len()), ("canary", 2));
}

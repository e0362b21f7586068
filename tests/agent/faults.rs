use std::time::{Duration, Instant};

use serde_json::json;

use super::{of_kind, saved};
use crate::support::engine::assert_none_left;
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::world::{PI, World, assert_contains, run};

#[test]
fn a_retry_waits_longer_each_time_and_as_long_as_the_provider_asks() {
    let world = World::new();
    world.write_agent("settings.json", r#"{"retry": {"baseDelayMs": 5}}"#);
    let model = world.script([
        Reply::status(529, "overloaded"),
        Reply::text("half").then_drop(),
        Reply::status(429, "slow down").retry_after(1),
        Reply::text("whole"),
    ]);

    let started = Instant::now();
    let events = world.pi(&["--mode", "json", "go"]).ok().events();

    assert!(started.elapsed() >= Duration::from_secs(1));
    let delays: Vec<_> = of_kind(&events, "auto_retry_start").iter().map(|event| &event["delayMs"]).collect();
    assert_eq!(delays, [5, 10, 1000]);
    assert_eq!(of_kind(&events, "auto_retry_end"), [&json!({"type": "auto_retry_end", "success": true, "attempt": 3})]);
    assert_eq!(model.last_request().body, model.requests()[0].body, "failed attempts are not sent back");
}

#[test]
fn a_stream_that_breaks_off_keeps_what_was_complete_and_runs_nothing_from_it() {
    let world = World::new();
    world.write_agent("settings.json", r#"{"retry": {"maxRetries": 1, "baseDelayMs": 1}, "httpIdleTimeoutMs": 3000}"#);
    let broken = || Reply::text("Next I").and_tool("bash", json!({"command": "touch from-broken"}));
    let _model = world.script([Reply::bash("echo first-result"), broken().then_stall(), broken().then_drop()]);

    world.pi(&["-p", "go"]).fails("Retry 1 of 1");

    assert!(!world.project.join("from-broken").exists());
    let last = saved(&world).pop().unwrap();
    assert_eq!(
        (&last["message"]["stopReason"], &last["message"]["content"][0]["text"]),
        (&json!("error"), &json!("Next I"))
    );
    let model = world.script([Reply::text("resumed")]);
    world.pi(&["-c", "-p", "go on"]).ok().says("resumed");
    assert_contains(&model.tool_results()[0].text, "first-result");
    world.pi(&["audit", "verify"]).ok();
    assert_none_left(&world);
}

#[test]
fn the_wait_before_a_retry_can_be_aborted() {
    let world = World::new();
    let model =
        world.script([Reply::status(429, "later").retry_after(50), Reply::status(429, "tomorrow").retry_after(86_400)]);
    let mut rpc = Rpc::start(&world, &[]);

    rpc.call(json!({"type": "prompt", "message": "go"}));
    rpc.until("auto_retry_start");
    rpc.get("abort_retry");
    assert_eq!(rpc.until("auto_retry_end")["success"], false);
    rpc.until("agent_settled");

    let events = rpc.prompt("again");
    assert!(of_kind(&events, "auto_retry_start").is_empty(), "nobody waits a day");
    assert_eq!(model.requests().len(), 2);
    rpc.finish().ok();
}

#[test]
fn a_session_that_cannot_be_written_stops_the_run_and_still_resumes() {
    let world = World::new();
    let _model = world.script([Reply::text("first answer")]);
    world.pi(&["-p", "first"]).ok();

    // A limit on file size stands in for a full disk. The answer is over it, and the audit log is not.
    let long = Reply::text("x".repeat(2 << 20)).and_tool("bash", json!({"command": "touch unsaved-call"}));
    let _model = world.script([long]);
    let limited = format!("trap '' XFSZ; ulimit -f 1024; exec {PI} -c -p second");
    run(world.program("bash").args(["-c", &limited])).fails("cannot save the session");

    assert!(!world.project.join("unsaved-call").exists());
    let model = world.script([Reply::text("back")]);
    world.pi(&["-c", "-p", "third"]).ok();
    assert_eq!(model.last_request().assistant_texts, ["first answer"]);
    assert!(model.last_request().contains("second"));
    world.pi(&["audit", "verify"]).ok();
    assert_none_left(&world);
}

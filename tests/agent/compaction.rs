use serde_json::json;

use super::{install, kinds, of_kind, saved};
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains};

/// A world in which only the latest turn is kept.
fn forgetful() -> World {
    let world = World::new();
    world.write_agent("settings.json", r#"{"compaction": {"keepRecentTokens": 4}, "retry": {"baseDelayMs": 1}}"#);
    world
}

#[test]
fn a_manual_compaction_replaces_the_older_turns_and_lists_their_files() {
    let world = forgetful();
    let model = world.script([
        Reply::tool("write", json!({"path": "notes.txt", "content": "x"})),
        Reply::text("old answer"),
        Reply::text("ok"),
        Reply::status(529, "overloaded"),
        Reply::text("SUMMARY"),
        Reply::text("after"),
    ]);
    let mut rpc = Rpc::start(&world, &[]);
    assert_contains(&rpc.refused(json!({"type": "compact"})), "Nothing to compact");
    rpc.prompt("the old request");
    rpc.prompt("the recent request");

    let result = rpc.call(json!({"type": "compact", "customInstructions": "the weather"}));

    assert_eq!(result["details"], json!({"readFiles": [], "modifiedFiles": ["notes.txt"]}));
    rpc.until("summarization_retry_finished");
    let asked = model.last_request();
    assert!(asked.contains("old answer") && asked.contains("the weather") && !asked.contains("the recent request"));
    assert!(asked.tools.is_empty());
    assert_eq!(rpc.get("get_session_stats")["contextUsage"]["tokens"], json!(null));
    assert_contains(&rpc.refused(json!({"type": "compact"})), "Already compacted");

    rpc.prompt("go on");
    let next = model.last_request();
    assert!(next.contains("SUMMARY") && next.contains("the recent request") && !next.contains("old answer"));
    assert_eq!((&next.system, &next.tools), (&model.requests()[0].system, &model.requests()[0].tools));
    assert_eq!(rpc.get("get_session_stats")["tokens"]["input"], 500, "the summary is counted");
}

#[test]
fn a_context_that_fills_in_mid_run_is_compacted_before_the_next_request() {
    let world = forgetful();
    let model = world.script([
        Reply::bash("echo early-output"),
        Reply::bash("echo a late output that is long enough").usage(190_000, 10),
        Reply::text("TURN SO FAR"),
        Reply::text("done"),
    ]);

    let events = world.pi(&["--mode", "json", "a long task"]).ok().events();

    assert_eq!(of_kind(&events, "compaction_start")[0]["reason"], "threshold");
    assert_eq!(of_kind(&events, "agent_start").len(), 1);
    let last = model.last_request();
    assert!(last.contains("TURN SO FAR") && !last.contains("early-output"));
    assert_eq!(last.tool_results.len(), 1, "a result stays with its call");
}

#[test]
fn an_overflow_gets_one_compaction_and_one_more_try() {
    let world = forgetful();
    let model = world.script([
        Reply::text("first answer"),
        Reply::overflow(),
        Reply::text("SUMMARY"),
        Reply::text("fits now"),
        Reply::overflow(),
        Reply::text("SECOND SUMMARY"),
        Reply::text("THE SPLIT TURN"),
        Reply::overflow(),
    ]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.prompt("the first request");

    let events = rpc.prompt("more");
    let end = of_kind(&events, "compaction_end")[0];
    assert_eq!((&end["reason"], &end["willRetry"]), (&json!("overflow"), &json!(true)));
    assert_eq!(rpc.get("get_last_assistant_text")["text"], "fits now");

    let events = rpc.prompt("again");
    assert_contains(of_kind(&events, "compaction_end")[1]["errorMessage"].as_str().unwrap(), "still too large");
    assert_eq!(model.requests().len(), 8);
    assert!(model.requests()[5].contains("SUMMARY"), "the earlier summary is carried on");
}

#[test]
fn a_failed_or_aborted_summary_changes_nothing() {
    let world = forgetful();
    let model = world.script([
        Reply::text("one"),
        Reply::text("two"),
        Reply::text("half").cut_off(),
        Reply::text("s").then_stall(),
    ]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.prompt("the first request");
    rpc.prompt("the second request");

    assert_contains(&rpc.refused(json!({"type": "compact"})), "output limit");
    let compact = rpc.send(json!({"type": "compact"}));
    model.wait_for_requests(4);
    assert_contains(&rpc.refused(json!({"type": "prompt", "message": "now"})), "under way");
    rpc.get("abort");

    assert_eq!(rpc.response(&compact)["success"], false);
    assert!(!kinds(&saved(&world)).contains(&"compaction"));
}

#[test]
fn leaving_a_branch_puts_its_summary_on_the_new_one() {
    let world = World::new();
    install(
        &world,
        r#"export default (pi) => pi.registerCommand("back", { handler: (id, ctx) => ctx.navigateTree(id, { summarize: true, label: "detour" }) });"#,
    );
    let model = world.script(["kept", "dead end", "WHAT WAS TRIED", "onward"].map(Reply::text));
    let mut rpc = Rpc::start(&world, &[]);
    rpc.prompt("first");
    rpc.prompt("try this");
    let target = rpc.get("get_fork_messages")["messages"][1]["entryId"].as_str().unwrap().to_owned();

    rpc.prompt(&format!("/back {target}"));
    assert!(model.last_request().contains("dead end") && !model.last_request().contains("AGENT: kept"));
    rpc.prompt("try that");

    assert_eq!(model.last_request().assistant_texts, ["kept"]);
    assert!(model.last_request().contains("WHAT WAS TRIED"));
    assert_contains(&rpc.get("get_tree").to_string(), r#""label":"detour""#);
}

//! Many runs in one project at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use crate::support::engine::assert_none_left;
use crate::support::model::{Gate, ModelServer, Reply};
use crate::support::world::{World, assert_contains, finish, json_lines};

const RUNS: usize = 16;

#[test]
fn sixteen_runs_share_a_project_a_snapshot_and_the_log() {
    let world = World::new();
    world.write(
        ".pi/extensions/mark.ts",
        "export default (pi) => pi.on('tool_result', (event) => ({
            content: [...event.content, { type: 'text', text: 'marked' }],
        }));",
    );
    world.init_repository();
    let all_started = Arc::new(Gate::new());
    let gate = all_started.clone();
    let server = ModelServer::with(move |request| match request.tool_results.first() {
        None => Reply::bash(&format!("echo {} | tee -a ran", request.user_texts[0])).held_by(&gate),
        Some(result) => Reply::text(&result.text),
    });
    world.write_agent("models.json", server.models_json());

    let names: Vec<_> = (0..RUNS).map(|n| format!("run-{n}.")).collect();
    let runs: Vec<_> = names.iter().map(|name| world.command(&["--approve", "-p", name]).spawn().unwrap()).collect();
    server.wait_for_requests(RUNS);
    all_started.open();
    for (run, name) in runs.into_iter().zip(&names) {
        let outcome = finish(run).ok().says(name).says("marked");
        assert!(outcome.stderr.lines().all(|line| line.starts_with("Another session is working")), "{outcome}");
    }
    assert_none_left(&world);

    assert_eq!(world.read("ran").lines().count(), RUNS);
    assert_eq!(world.sh("git status --short"), "?? ran\n");
    assert_eq!(world.sessions().len(), RUNS);
    world
        .sessions()
        .iter()
        .for_each(|session| assert_contains(&json!(json_lines(&world.read(session))).to_string(), "marked"));
    world.pi(&["audit", "verify"]).ok();
    let calls = world.pi(&["audit", "--event", "tool_call", "--json"]).ok().json();
    let sessions: BTreeSet<_> =
        calls.as_array().unwrap().iter().map(|call| call["session"].as_str().unwrap()).collect();
    assert_eq!(sessions.len(), RUNS);
}

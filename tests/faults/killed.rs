//! SIGKILL of the host at seeded points of one long session.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use crate::support::engine::assert_none_left;
use crate::support::model::{ModelServer, Reply};
use crate::support::world::{World, assert_contains, finish, json_lines};

const KILLS: usize = 50;

#[test]
fn a_host_killed_at_fifty_points_loses_nothing_and_leaves_nothing() {
    let world = World::new();
    world.write(
        ".pi/extensions/keeper.ts",
        "export default (pi) => pi.on('tool_result', () => pi.appendEntry('kept', { at: Date.now() }));",
    );
    world.pi(&["trust", "allow"]).ok();
    let calls = AtomicUsize::new(0);
    let server = ModelServer::with(move |request| {
        if request.user_texts.last().is_some_and(|text| text == "finish") {
            return Reply::text("finished");
        }
        let n = calls.fetch_add(1, Ordering::Relaxed);
        Reply::text("Next.").and_tool("bash", serde_json::json!({ "command": format!("echo call-{n}. | tee -a ran") }))
    });
    world.write_agent("models.json", server.models_json());

    let mut points = fastrand::Rng::with_seed(8);
    for kill in 0..KILLS {
        // A point is a number of model requests and a delay. With no request, the delay falls in the start.
        let requests = points.usize(0..4);
        let delay = Duration::from_micros(points.u64(..if requests < 2 { 400_000 } else { 30_000 }));
        let before = server.requests().len();
        let mut host = world.command(&["--continue", "-p", "work"]).spawn().unwrap();
        if requests > 0 {
            server.wait_for_requests(before + requests);
        }
        thread::sleep(delay);
        if host.try_wait().unwrap().is_some() {
            panic!("before kill {kill}, the run ended by itself: {}", finish(host));
        }
        host.kill().unwrap();
        host.wait().unwrap();
        assert_none_left(&world);
        world.pi(&["audit", "verify"]).ok();
    }

    world.pi(&["--continue", "-p", "finish"]).ok().says("finished");
    assert_none_left(&world);
    let resumed: BTreeSet<_> = server.tool_results().into_iter().map(|result| result.text).collect();
    for request in server.requests() {
        let lost = request.tool_results.iter().find(|result| !resumed.contains(&result.text));
        assert!(lost.is_none(), "the model saw a result that the session lost: {lost:?}");
    }
    let [session] = &world.sessions()[..] else { panic!("not one session: {:?}", world.sessions()) };
    assert!(json_lines(&world.read(session)).len() > KILLS);

    let (ran, log) = (world.read("ran"), world.pi(&["audit", "--json"]).ok().stdout);
    assert_eq!(ran.lines().collect::<BTreeSet<_>>().len(), ran.lines().count(), "a call was repeated");
    ran.lines().for_each(|call| assert_contains(&log, call));
}

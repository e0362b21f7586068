//! Each part at its usual size, and at ten times that.

use std::time::Instant;

use serde_json::json;

use crate::measure::{Agent, Turns, median, milliseconds, row, turn_about};
use crate::memory::peak;
use crate::runs::run;
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::session::Session;
use crate::support::world::World;

/// A whole run of one call, in a world that `fill` makes so large.
fn runs(what: &str, usual: usize, fill: impl Fn(&World, usize)) -> [World; 2] {
    let worlds = [10 * usual, usual].map(|count| {
        let world = World::new();
        world.init_repository();
        fill(&world, count);
        world
    });
    let _models = worlds.each_ref().map(|world| Turns::of(world, 1));
    let times = turn_about(worlds.each_ref(), 3, |world| run(Agent::Picket, world));
    row(&format!("A run with {} {what}", 10 * usual), "ms", times, &format!("with {usual}"), "10");
    worlds
}

pub fn repositories() {
    let worlds = runs("nested repositories", 49, |world, count| {
        world.sh(&format!("echo build > .gitignore; for n in $(seq {count}); do git init -q build/$n; done"));
    });
    let turns = worlds.each_ref().map(|world| {
        let model = Turns::with(world, 41, "touch file-$RANDOM; echo ok", || ());
        run(Agent::Picket, world);
        model.per_turn()
    });
    row("A writing turn among 490 of them", "ms", turns, "among 49", "1");
}

pub fn parts() {
    runs("zones of one extension", 1, |world, count| {
        let zone = |number| {
            let file = world.write_agent(format!("extensions/e{number}.ts"), "export default () => {};");
            format!("zones.z{number}.extensions = [{file:?}]\n")
        };
        world.write_agent("policy.toml", (0..count).map(zone).collect::<String>());
    });
    runs("MCP servers", 1, |world, count| {
        let script = world.write(world.home.join("servers/server.py"), include_str!("../mcp/server.py"));
        let server =
            |number| (format!("s{number}"), json!({ "command": "python3", "args": [script], "exposure": "direct" }));
        let servers: serde_json::Map<_, _> = (0..count).map(server).collect();
        world.write_agent("mcp.json", json!({ "mcpServers": servers }).to_string());
    });
    runs("stages beside it", 2, |world, count| {
        (0..count).for_each(|number| {
            drop(world.pi(&["sandbox", "shell", &format!("--stage=s{number}"), "touch", "new"]).ok())
        });
    });

    let world = World::new();
    let mut session = Session::start(&world, &[]);
    let prompt = |_| {
        let start = Instant::now();
        session.bash("echo $RANDOM >> file");
        milliseconds(start, Instant::now())
    };
    let times: Vec<_> = (0..105).map(prompt).collect();
    row(
        "A prompt after 100 checkpoints",
        "ms",
        [&times[95..], &times[5..15]].map(|it| median(it.to_vec())),
        "after 10",
        "10",
    );

    world.write("long", "a short line\n".repeat(2_500_000) + "the end\n");
    let edit = json!({ "path": "long", "edits": [{ "oldText": "the end", "newText": "an end" }] });
    let _model = world.script([Reply::tool("edit", edit), Reply::text("done")]);
    drop(session);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.prompt("go");
    assert!(world.read("long").ends_with("an end\n"));
    row(
        "The host's peak memory in an `edit` of short lines",
        "MB",
        [peak(&rpc.pid().to_string()), 32.5],
        "the file",
        "",
    );
}

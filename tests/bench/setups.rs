//! What users have: ten packages, and a large repository to work in.

use std::time::Instant;

use serde_json::json;

use crate::measure::{Agent, BOTH, milliseconds, row, settle, time, turn_about};
use crate::memory::with_zones;
use crate::support::model::{ModelServer, Reply};
use crate::support::rpc::Rpc;
use crate::support::world::World;
use crate::support::{installed, upstream};

/// The first ten of the corpus that load side by side as they are.
const PACKAGES: [&str; 10] = [
    "@gotgenes/pi-permission-system",
    "@juicesharp/rpiv-todo",
    "pi-aliases",
    "pi-btw",
    "pi-mcp-adapter",
    "pi-mermaid",
    "pi-simplify",
    "pi-subagents",
    "pi-sync-system-theme",
    "pi-web-access",
];

/// Strangers' code runs under Pi only with no network, so the model is an extension too.
fn command(agent: Agent, world: &World, more: &[&str]) -> std::process::Command {
    let witness = world.write_agent("witness.ts", include_str!("../extensions/witness.ts")).display().to_string();
    let paths: Vec<_> = PACKAGES.map(installed::package).into_iter().chain([witness]).collect();
    let flags = paths.iter().flat_map(|path| ["-e", path]).chain(["--offline", "--model", "witness/one"]);
    let args: Vec<_> = flags.chain(more.iter().copied()).collect();
    if agent == Agent::Pi { upstream::without_network(world, &args) } else { world.command(&args) }
}

pub fn ten_packages() {
    let (together, apart) = (World::new(), World::new());
    let zone = |(number, name)| format!("zones.z{number}.extensions = [{:?}]\n", installed::package(name));
    apart.write_agent("policy.toml", PACKAGES.into_iter().enumerate().map(zone).collect::<String>());
    let contestants = [(Agent::Picket, &together), (Agent::Picket, &apart), (Agent::Pi, &together)];
    let [one, each, theirs] = turn_about(contestants, 5, |(agent, world)| {
        let elapsed = time(&mut command(agent, world, &["-p", "go"]));
        settle(world);
        elapsed
    });
    row("A run with ten packages in one zone", "ms", [one, theirs], "Pi", "0.5");
    row("The same, with a zone for each", "ms", [each, theirs], "Pi", "1");

    let sums = BOTH.map(|agent| {
        let mut rpc = Rpc::spawn(command(agent, &together, &[]));
        // One of the packages then waits for the user's word.
        rpc.send(json!({ "type": "prompt", "message": "go" }));
        rpc.until("tool_execution_start");
        let sum = with_zones(&together, &rpc.pid().to_string());
        drop(rpc);
        settle(&together);
        sum
    });
    row("Proportional memory with ten packages in one zone", "MB", sums, "Pi", "0.8");
}

pub fn real_work() {
    let world = crate::changes::repository(800, 0);
    world.write("main.c", "#include <stdio.h>\nint main(void) { puts(\"version 0\"); }\n");
    world.write("Makefile", "main: main.c\n\tcc -O2 -o main main.c\ntest: main\n\t./main | grep version\n");
    world.sh("echo main >> .gitignore; git add -A; git commit -qm program");
    let model = ModelServer::with(|seen| {
        let prompt = seen.user_texts.len();
        let (old, new) = (format!("version {}", prompt - 1), format!("version {}", prompt % 10));
        match seen.tool_results.len() - 5 * (prompt - 1) {
            _ if seen.tool_results.iter().any(|result| result.is_error) => Reply::status(400, "a call failed"),
            0 => Reply::tool("grep", json!({ "pattern": old })),
            1 => Reply::tool("edit", json!({ "path": "main.c", "edits": [{ "oldText": old, "newText": new }] })),
            2 => Reply::bash("make -B"),
            3 => Reply::bash("make test"),
            4 => Reply::bash("git commit -qam next"),
            _ => Reply::text("done"),
        }
    });
    world.write_agent("models.json", model.models_json());
    let medians = turn_about(BOTH, 3, |agent| {
        let (start, mut rpc) = (Instant::now(), Rpc::spawn(agent.command(&world, &["--tools", "grep,edit,bash"])));
        (0..10).for_each(|_| drop(rpc.prompt("next")));
        rpc.finish().ok().never_says("a call failed");
        let elapsed = milliseconds(start, Instant::now());
        settle(&world);
        elapsed
    });
    row("Ten prompts among 20,000 files: search, edit, build, test, commit", "ms", medians, "Pi", "1");
}

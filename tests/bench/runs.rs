//! Time against upstream Pi.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use serde_json::{Value, json};

use crate::measure::{Agent, BOTH, Turns, milliseconds, row, settle, time, turn_about};
use crate::support::installed;
use crate::support::world::World;

/// A repository, and a user with three of Pi's example extensions.
pub fn world_with_examples() -> World {
    let world = World::new();
    world.init_repository();
    for name in ["hello.ts", "permission-gate.ts", "todo.ts"] {
        world.write_agent(format!("extensions/{name}"), world.read(installed::example(name)));
    }
    world
}

pub fn run(agent: Agent, world: &World) -> f64 {
    let elapsed = time(&mut agent.command(world, &["-p", "go"]));
    settle(world);
    elapsed
}

pub fn short_run() {
    let world = world_with_examples();
    let _model = Turns::of(&world, 1);
    let [ours, theirs, contained] =
        turn_about([Agent::Picket, Agent::Pi, Agent::PiInDocker], 15, |agent| run(agent, &world));
    row("The short run: print mode, three extensions, one bash call", "ms", [ours, theirs], "Pi", "0.3");
    row("The same", "ms", [ours, contained], "Pi in Docker", "");
}

pub fn further_turns() {
    let world = world_with_examples();
    let model = Turns::of(&world, 101);
    let medians = turn_about(BOTH, 7, |agent| {
        run(agent, &world);
        model.per_turn()
    });
    row("Each further bash turn, over 100", "ms", medians, "Pi", "0.4");
}

pub fn quick_commands() {
    let world = world_with_examples();
    world.write(".pi/extensions/hello.ts", world.read(installed::example("hello.ts")));
    world.pi(&["trust", "allow"]).ok();
    let contestants =
        [(Agent::Picket, &["--version"][..]), (Agent::Picket, &["trust", "status"]), (Agent::Pi, &["--version"])];
    let [version, status, theirs] = turn_about(contestants, 21, |(agent, args)| time(&mut agent.command(&world, args)));
    row("`pi --version`", "ms", [version, theirs], "Pi's `--version`", "0.05");
    row("`pi trust status`", "ms", [status, theirs], "Pi's `--version`", "0.05");
}

pub fn resume() {
    let world = World::new();
    let model = Turns::of(&world, 0);
    let (original, session) = (world.root.join("original.jsonl"), world.root.join("session.jsonl"));
    write_long_session(&original, &world.project);
    let medians = turn_about(BOTH, 7, |agent| {
        std::fs::copy(&original, &session).unwrap();
        let start = Instant::now();
        time(&mut agent.command(&world, &["--session", session.to_str().unwrap(), "-p", "go"]));
        settle(&world);
        milliseconds(start, model.take()[0].time)
    });
    row("Resuming a 100 MB session, to the first request", "ms", medians, "Pi", "0.5");
}

/// Exchanges with 4 kB tool results, compacted every hundred, as a long session is.
fn write_long_session(path: &Path, cwd: &Path) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    let time = "2026-01-01T00:00:00.000Z";
    let header = json!({"type": "session", "version": 3, "id": "long", "timestamp": time, "cwd": cwd});
    writeln!(file, "{header}").unwrap();
    let (mut count, mut bytes) = (0, 0);
    let mut append = |mut entry: Value| {
        let parent = (count > 0).then(|| format!("{count:08x}"));
        count += 1;
        (entry["id"], entry["parentId"], entry["timestamp"]) =
            (format!("{count:08x}").into(), parent.into(), time.into());
        let line = entry.to_string();
        bytes += line.len();
        writeln!(file, "{line}").unwrap();
        (format!("{count:08x}"), bytes)
    };
    let message = |mut message: Value| {
        message["timestamp"] = 1_767_225_600_000_u64.into();
        json!({"type": "message", "message": message})
    };
    let cost = json!({"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "total": 0});
    let usage = json!({"input": 100, "output": 10, "cacheRead": 0, "cacheWrite": 0, "totalTokens": 110, "cost": cost});
    let assistant = |block: Value, stop: &str| {
        message(json!({"role": "assistant", "content": [block], "api": "anthropic-messages", "provider": "test",
            "model": "scripted", "usage": usage, "stopReason": stop}))
    };
    let output = format!("{}ok", "    let value = compute(\"a line of source code\");\n".repeat(80));
    for exchange in 1.. {
        let id = format!("call_{exchange}");
        let (first, _) = append(message(json!({"role": "user", "content": "Look at the next file."})));
        append(assistant(
            json!({"type": "toolCall", "id": id, "name": "bash", "arguments": {"command": "cat f"}}),
            "toolUse",
        ));
        append(message(json!({"role": "toolResult", "toolCallId": id, "toolName": "bash", "isError": false,
            "content": [{"type": "text", "text": output}]})));
        append(assistant(json!({"type": "text", "text": "It looks fine."}), "stop"));
        let compaction =
            json!({"type": "compaction", "summary": "All fine.", "firstKeptEntryId": first, "tokensBefore": 110});
        if exchange % 100 == 0 && append(compaction).1 >= 100_000_000 {
            break;
        }
    }
    file.flush().unwrap();
}

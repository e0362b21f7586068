//! The terminal interface: how soon a key shows in a long session, and what an idle one costs.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::measure::{Agent, BOTH, Turns, median, milliseconds, row, settle};
use crate::support::terminal::Terminal;
use crate::support::world::World;

const MESSAGES: usize = 5_000;
const KEYS: usize = 60;
const IDLE: Duration = Duration::from_secs(10);

fn write_session(world: &World) -> String {
    let time = "2026-01-01T00:00:00.000Z";
    let cost = json!({"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "total": 0});
    let usage = json!({"input": 100, "output": 10, "cacheRead": 0, "cacheWrite": 0, "totalTokens": 110, "cost": cost});
    let entry = |number: usize| {
        let text =
            format!("It is **here**:\n\n```rust\nfn step() -> u32 {{\n    {number}\n}}\n```\n\nEnd of {number}.");
        let message = match number % 2 {
            1 => json!({"role": "user", "content": "Where is the next step?", "timestamp": 0}),
            _ => json!({"role": "assistant", "content": [{"type": "text", "text": text}], "api": "anthropic-messages",
                "provider": "test", "model": "scripted", "usage": usage, "stopReason": "stop", "timestamp": 0}),
        };
        let parent = (number > 1).then(|| format!("{:08x}", number - 1));
        json!({"type": "message", "id": format!("{number:08x}"), "parentId": parent, "timestamp": time, "message": message})
    };
    let header = json!({"type": "session", "version": 3, "id": "long", "timestamp": time, "cwd": world.project});
    let text: String =
        std::iter::once(header).chain((1..=MESSAGES).map(entry)).map(|line| format!("{line}\n")).collect();
    world.write(world.root.join("long.jsonl"), text).display().to_string()
}

/// The time that all of a process's threads have spent on a CPU, in milliseconds.
fn cpu_time(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6).sum()
}

/// The median and the slowest echo, and the CPU time while idle.
fn measure(agent: Agent) -> [f64; 3] {
    let world = World::new();
    let _model = Turns::of(&world, 0);
    let mut terminal = Terminal::spawn(&agent.command(&world, &["--session", &write_session(&world)]));
    terminal.wait_for(&format!("End of {MESSAGES}."));
    // Start-up work ends, and so do the threads that did it.
    std::thread::sleep(IDLE + Duration::from_secs(2));
    let before = cpu_time(terminal.pid());
    std::thread::sleep(IDLE);
    let idle = cpu_time(terminal.pid()) - before;

    let echo = |count| {
        std::thread::sleep(Duration::from_millis(50));
        let start = Instant::now();
        terminal.send("z").wait_for(&"z".repeat(count));
        milliseconds(start, Instant::now())
    };
    let echoes: Vec<f64> = (1..=KEYS).map(echo).collect();
    drop(terminal);
    settle(&world);
    [median(echoes.clone()), echoes.into_iter().fold(0.0, f64::max), idle]
}

pub fn echo_and_idle() {
    let [ours, theirs] = BOTH.map(measure);
    row("A key's echo among 5,000 messages, median", "ms", [ours[0], theirs[0]], "Pi", "16 ms");
    row("The slowest of 60 echoes", "ms", [ours[1], theirs[1]], "Pi", "16 ms");
    row("CPU time of the interface in 10 idle seconds", "ms", [ours[2], theirs[2]], "Pi", "0 ms");
}

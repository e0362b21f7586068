//! Memory, read from `/proc` while the agent waits for the model's last answer.

use std::sync::mpsc;

use parking_lot::Mutex;

use crate::measure::{Agent, BOTH, Turns, row, settle, turn_about};
use crate::runs::world_with_examples;
use crate::support::engine;
use crate::support::world::{PATIENCE, World, finish};

/// A field of a file of the process, in MB.
fn megabytes(pid: &str, file: &str, field: &str) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>().unwrap() * 1024.0 / 1e6
}

pub fn peak(pid: &str) -> f64 {
    megabytes(pid, "status", "VmHWM")
}

/// Runs the agent through one call of `command`, and hands its process id to `look` before the run ends.
pub fn look_at<T>(agent: Agent, world: &World, command: &str, look: impl FnOnce(&str) -> T) -> (T, Turns) {
    let ((waiting, is_waiting), (looked, has_looked)) = (mpsc::channel(), mpsc::channel());
    let has_looked = Mutex::new(has_looked);
    let model = Turns::with(world, 1, command, move || {
        waiting.send(()).unwrap();
        has_looked.lock().recv().unwrap()
    });
    let child = agent.command(world, &["-p", "go"]).spawn().unwrap();
    if is_waiting.recv_timeout(PATIENCE).is_err() {
        panic!("the call did not succeed: {}", finish(child));
    }
    let seen = look(&child.id().to_string());
    looked.send(()).unwrap();
    finish(child).ok();
    settle(world);
    (seen, model)
}

pub fn short_run() {
    let world = world_with_examples();
    let peaks = turn_about(BOTH, 5, |agent| look_at(agent, &world, "echo ok", peak).0);
    row("The host's peak resident memory in the short run", "MB", peaks, "Pi", "30 MB");

    let sums = turn_about(BOTH, 5, |agent| look_at(agent, &world, "echo ok", |host| with_zones(&world, host)).0);
    row("Proportional memory of the host and all its zones", "MB", sums, "Pi", "0.6");
}

/// Zones share the pages of one Deno binary, so proportional sizes add up and resident ones do not.
pub fn with_zones(world: &World, host: &str) -> f64 {
    let tables = engine::containers(world).into_iter().map(|name| engine::docker(world, &["top", &name, "-o", "pid"]));
    let tables: Vec<_> = tables.collect();
    let guests = tables.iter().flat_map(|table| table.lines().skip(1)).map(str::trim);
    guests.chain([host]).map(|pid| megabytes(pid, "smaps_rollup", "Pss")).sum()
}

pub fn huge_output() {
    let world = World::new();
    let commands = ["yes 'a line of output' | head -c 1000000000; echo; echo ok", "echo ok"];
    let peaks = commands.map(|command| look_at(Agent::Picket, &world, command, peak).0);
    row("The host's peak memory with 1 GB of bash output", "MB", peaks, "with one line", "60 MB");
}

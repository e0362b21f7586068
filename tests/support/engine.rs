//! What the engine says about a world's containers, asked through the `docker` client.

use serde_json::Value;

use super::world::{World, eventually, run};

pub fn docker(world: &World, args: &[&str]) -> String {
    run(world.program("docker").args(args)).ok().stdout
}

/// The names of the world's containers, in any state.
pub fn containers(world: &World) -> Vec<String> {
    named(world, &["--all"])
}

/// Waits until the engine has removed them all, which takes it a moment after their processes have ended.
#[track_caller]
pub fn assert_none_left(world: &World) {
    eventually("no container is left", || containers(world).is_empty());
}

/// Waits until the zone has a running container, and returns its name.
pub fn container_of(world: &World, zone: &str) -> String {
    let mut found = None;
    eventually("the zone runs", || {
        found = named(world, &["--filter", &format!("label=picket.zone={zone}")]).pop();
        found.is_some()
    });
    found.unwrap()
}

pub fn inspect(world: &World, container: &str) -> Value {
    serde_json::from_str::<Value>(&docker(world, &["inspect", container])).unwrap()[0].take()
}

fn named(world: &World, options: &[&str]) -> Vec<String> {
    let label = format!("label=picket.state={}", world.agent.join("picket").display());
    let listed = docker(world, &[&["ps", "--format", "{{.Names}}", "--filter", &label], options].concat());
    listed.lines().map(str::to_owned).collect()
}

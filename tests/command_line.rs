//! Arguments, usage errors and what is generated from the command line's definition.

use crate::support::world::World;

#[test]
fn the_version_and_completions_need_no_engine() {
    let mut world = World::without_image();
    world.set_env("DOCKER_HOST", format!("unix://{}/absent.sock", world.root.display()));
    world.pi(&["-v"]).ok().says(env!("CARGO_PKG_VERSION"));
    world.pi(&["completions", "bash"]).ok().says("--ephemeral");
    world.pi(&["manual"]).ok().says(".TH pi 1");
}

#[test]
fn a_mistake_in_the_arguments_exits_with_two() {
    let world = World::without_image();
    world.pi(&["-z"]).exits(2).says("-z");
    world.pi(&["--mode", "xml"]).exits(2).says("text, json, rpc");
    world.pi(&["--fork", "abc", "-c"]).exits(2).says("--continue");
    world.pi(&["--approve", "-na"]).exits(2).says("--no-approve");
}

#[test]
fn a_command_counts_only_as_the_first_word() {
    let world = World::without_image();
    let package = world.write("package/extensions/a.ts", "");
    let (package, other) = (package.to_str().unwrap(), world.root.join("other"));
    world.pi(&["--help", "install", package]).ok().says("Usage: pi [OPTIONS]");
    world.pi(&["list", "-na"]).ok().says("No packages");

    world.pi(&["--agent-dir", other.to_str().unwrap(), "install", package]).ok();
    assert_eq!(world.pi(&[&format!("--agent-dir={}", other.display()), "list", "--json"]).json()[0]["source"], package);
}

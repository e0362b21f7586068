//! Upstream Pi, as the peer. It runs on the host, offline, in a world's throw-away home, so it is only ever given
//! Pi's own examples and the tests' own extensions, unless it has no network at all.

use std::process::Command;

use super::installed;
use super::rpc::Rpc;
use super::world::{Outcome, World, run};

/// Node, set to run in the world.
pub fn node(world: &World) -> Command {
    let mut command = world.program(installed::node());
    command.env("PI_OFFLINE", "1").env("PI_TELEMETRY", "0").env("PI_SKIP_VERSION_CHECK", "1");
    command
}

pub fn command(world: &World, args: &[&str]) -> Command {
    let mut command = node(world);
    command.arg(installed::upstream_pi().join("dist/bundle/cli.js")).args(args);
    command
}

/// Runs upstream Pi to its end.
pub fn pi(world: &World, args: &[&str]) -> Outcome {
    run(&mut command(world, args))
}

pub fn rpc(world: &World, args: &[&str]) -> Rpc {
    Rpc::spawn(command(world, args))
}

/// [`command`], in an empty network namespace.
pub fn without_network(world: &World, args: &[&str]) -> Command {
    let (pi, mut command) = (command(world, args), world.program("unshare"));
    command.arg("--net").arg(pi.get_program()).args(pi.get_args()).env("TMPDIR", &world.root);
    command.envs(pi.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

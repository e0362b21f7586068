//! No container outlives `pi`.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{results, script_model};
use crate::support::engine::{self, container_of, docker};
use crate::support::model::{Gate, ModelServer, Reply};
use crate::support::world::{World, assert_contains, eventually, finish};

/// Freezes the guest a moment after the call has returned, so it never sees its link close.
const FREEZE: &str = "guest=$PPID; (sleep 0.5; kill -STOP $guest; touch frozen; exec sleep 1000) &> /dev/null &";

/// A run that waits for the model while its guest is frozen, and the id of that zone's init on the host.
fn frozen_run(world: &World, gate: &Gate) -> (Child, ModelServer, String) {
    let model = script_model(world, [Reply::bash(FREEZE), Reply::text("late").held_by(gate)]);
    let pi = world.command(&["-p", "go"]).process_group(0).spawn().unwrap();
    eventually("the guest is frozen", || fs::remove_file(world.project.join("frozen")).is_ok());
    let init = engine::inspect(world, &container_of(world, "tools"))["State"]["Pid"].to_string();
    (pi, model, init)
}

#[test]
fn a_guest_that_will_not_exit_is_dead_by_the_time_pi_has_exited() {
    let (world, gate) = (World::new(), Gate::new());
    let (pi, _model, init) = frozen_run(&world, &gate);
    let is_running = || fs::read(Path::new("/proc").join(&init).join("cmdline")).is_ok_and(|line| !line.is_empty());
    assert!(is_running());
    gate.open();
    finish(pi).ok();
    assert!(!is_running());
    engine::assert_none_left(&world);
}

#[test]
fn the_reaper_removes_a_guest_that_will_not_exit_after_any_signal() {
    let world = World::new();
    for signal in [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP] {
        let (pi, _model, _) = frozen_run(&world, &Gate::new());
        kill_process_group(Pid::from_child(&pi), signal).unwrap();
        assert_ne!(finish(pi).code, Some(0));
        engine::assert_none_left(&world);
    }
    eventually("the runs' folders are gone", || fs::read_dir(world.agent.join("picket/runs")).unwrap().count() == 0);
}

#[test]
fn the_next_start_sweeps_when_the_reaper_died_too() {
    let world = World::new();
    let (mut pi, _model, _) = frozen_run(&world, &Gate::new());
    let reaper = world.sh(&format!("cat /proc/{}/task/*/children", pi.id()));
    kill_process(Pid::from_raw(reaper.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    pi.kill().unwrap();
    pi.wait().unwrap();
    world.pi(&["sandbox", "list"]).ok().says("(leftover)");
    world.pi(&["sandbox", "shell", "true"]).ok();
    engine::assert_none_left(&world);
}

#[test]
fn a_call_whose_zone_is_killed_is_reported_and_never_repeated() {
    let world = World::new();
    let model = script_model(&world, [Reply::bash("echo once >> calls; sleep 1000"), Reply::bash("cat calls")]);
    let pi = world.command(&["-p", "go"]).spawn().unwrap();
    eventually("the call runs", || world.project.join("calls").exists());
    docker(&world, &["kill", &container_of(&world, "tools")]);
    finish(pi).ok().says("The tools zone ended unexpectedly (killed").says("done");
    assert!(model.tool_results()[0].is_error);
    assert_contains(&results(&model)[0], "unknown");
    assert_eq!(results(&model)[1].trim(), "once");

    let resumed = script_model(&world, []);
    world.pi(&["--continue", "-p", "again"]).ok();
    assert_eq!(results(&resumed), results(&model));
    world.pi(&["audit", "verify"]).ok();
    engine::assert_none_left(&world);
}

//! Other users and other engines.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::geteuid;

use super::isolation::isolation_holds;
use super::{results, script_model};
use crate::support::engine::{self, docker};
use crate::support::installed;
use crate::support::machines::engine::OwnEngine;
use crate::support::machines::far::program;
use crate::support::model::{Gate, Reply};
use crate::support::world::{Outcome, PI, World, assert_contains, eventually, finish, run};

const STRANGER: &str = "54321";

/// Runs `pi` as a user with no name and the given groups. Only root can, so any other user stands for that user.
fn as_plain_user(world: &World, groups: &str, args: &[&str]) -> Outcome {
    if !geteuid().is_root() {
        return world.pi(args);
    }
    world.sh(&format!("chown -Rh {STRANGER}:{STRANGER} '{}'", world.root.display()));
    let mut command = world.program("setpriv");
    command.args(["--reuid", STRANGER, "--regid", STRANGER, "--groups", groups]);
    // The binary, and the guest that a debug build reads from the checkout, may lie in root's own folders.
    command.args(["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", PI]);
    run(command.args(args))
}

#[test]
fn isolation_holds_for_a_user_who_is_not_root() {
    let mut world = World::new();
    let host = docker(&world, &["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]);
    let group = fs::metadata(host.trim().trim_start_matches("unix://")).unwrap().gid().to_string();
    isolation_holds(&mut world, |world, args| as_plain_user(world, &group, args));
}

#[test]
fn a_socket_that_the_user_may_not_open_is_named() {
    let mut world = World::without_image();
    let socket = world.root.join("closed.sock");
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    world.sh("chmod 0 ../closed.sock");
    world.set_env("DOCKER_HOST", format!("unix://{}", socket.display()));
    as_plain_user(&world, STRANGER, &["image", "status"]).fails("permission denied").says("usermod -aG docker");
}

#[test]
fn isolation_holds_on_podman_which_mounts_odd_names_too() {
    let mut world = World::new();
    let _podman = OwnEngine::podman(&mut world);
    isolation_holds(&mut world, World::pi);

    for name in ["with: a colon=1", "a comma,ro=false \"and\" quotes"] {
        world.project = world.root.join(name);
        world.write(".envrc", "covered");
        let tries = "cat .envrc; echo x > .envrc; echo made > new";
        world.pi(&["sandbox", "shell", "bash", "-c", tries]).ok().says("covered").says("Read-only");
        assert_eq!(world.read("new"), "made\n");
    }
    world.project = world.root.join("both: a,b");
    world.write("file", "");
    world.pi(&["sandbox", "shell", "true"]).fails("Podman's Docker API cannot mount");
}

#[test]
fn an_engine_that_restarts_costs_one_call_which_is_not_repeated() {
    let mut world = World::new();
    let mut own = if geteuid().is_root() { OwnEngine::docker(&mut world, &[]) } else { OwnEngine::podman(&mut world) };
    let (down, up) = (Gate::new(), Gate::new());
    let model = script_model(
        &world,
        [
            Reply::bash("echo once >> calls; sleep 1000"),
            Reply::bash("echo while it is down >> calls").held_by(&down),
            Reply::bash("cat calls").held_by(&up),
        ],
    );
    let pi = world.command(&["-p", "go"]).spawn().unwrap();
    eventually("the call runs", || world.project.join("calls").exists());
    own.halt();
    down.open();
    model.wait_for_requests(3);
    own.resume();
    up.open();
    finish(pi).ok().says("The tools zone ended unexpectedly").says("done");

    let results = results(&model);
    assert_contains(&results[0], "ended unexpectedly");
    assert_contains(&results[1], "engine is not running");
    assert_eq!(results[2].trim(), "once");
    engine::assert_none_left(&world);
    world.pi(&["audit", "verify"]).ok();
}

/// As from inside another container: `pi` has other files at a path than the engine has.
fn with_files_of_its_own(world: &World, command: &str) -> Outcome {
    let script =
        format!("mount -t tmpfs none . && cd $PWD && echo inner > file && {PI} sandbox shell sh -c '{command}' && ls");
    run(world.program("unshare").args([if geteuid().is_root() { "-m" } else { "-rm" }, "sh", "-c", &script]))
}

#[test]
fn an_engine_that_cannot_see_the_workspace_gets_a_staged_run() {
    let mut world = World::new();
    world.set_env("CI", "true");
    world.write("file", "outer");
    world.sh("touch -d yesterday .");
    let outcome =
        with_files_of_its_own(&world, "cat file; touch new").ok().says("Files changed in the stage stage-1: 1");
    assert_eq!(outcome.stdout, "inner\nfile\n");
}

#[test]
fn isolation_holds_on_rootless_docker_which_is_sent_no_limit_that_it_lacks() {
    let mut world = World::new();
    let _engine = OwnEngine::rootless(&mut world);
    isolation_holds(&mut world, |world, args| as_plain_user(world, STRANGER, args));
    world.write_agent("policy.toml", "version = 1\nsandbox.memory = '1GiB'\n");
    as_plain_user(&world, STRANGER, &["sandbox", "shell", "true"]).fails("cannot enforce `sandbox.memory`");
}

#[test]
fn isolation_holds_where_the_engine_remaps_ids_and_a_staged_run_there_is_remapped() {
    let mut world = World::new();
    let _engine = OwnEngine::remapping(&mut world);
    isolation_holds(&mut world, World::pi);
    world.sh("touch -d yesterday .");
    with_files_of_its_own(&world, "cat file /proc/self/uid_map").ok().says("inner").says("3000000");
}

#[test]
fn isolation_holds_under_gvisor_and_a_link_that_is_swapped_in_and_out_again_is_found() {
    let (mut world, runsc) = (World::new(), installed::tool("gvisor/usr/bin/runsc"));
    // On a recent Linux, this release takes every network namespace for the machine's own.
    let runsc = format!("{} --network=none", runsc.display());
    let (root, bin) = (world.root.display().to_string(), world.root.join("bin"));
    let swapping = format!(
        r#"case " $* " in *" create "*) [ ! -e {root}/swap ] || {{
             mv {root}/lent {root}/away; ln -s {root}/secret {root}/lent; {runsc} "$@"; made=$?
             rm {root}/lent; mv {root}/away {root}/lent; exit $made; }} esac; exec {runsc} "$@""#
    );
    program(&mut world, &bin, "runsc", &swapping);
    let _engine = OwnEngine::docker(&mut world, &[&format!("--add-runtime=runsc={root}/bin/runsc")]);
    world.write_agent("policy.toml", "version = 1\nsandbox.runtime = 'runsc'\n");
    isolation_holds(&mut world, World::pi);

    world.write("../lent/file", "lent");
    world.write("../secret/file", "the canary");
    let look = ["sandbox", "shell", "--no-approve", "--mount", "../lent", "sh", "-c", "dmesg; cat ../lent/file"];
    world.pi(&look).ok().says("gVisor").says("lent");
    world.write("../swap", "");
    world.pi(&look).fails("is not what the host checked").never_says("the canary");
}

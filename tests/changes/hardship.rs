//! Kills, a full disk, and what earlier versions stored.

use std::time::{Duration, Instant};
use std::{fs, thread};

use picket_trust::paths::project_key;

use super::{TREE, busy_world};
use crate::support::disk::SmallDisk;
use crate::support::installed;
use crate::support::model::Reply;
use crate::support::world::{World, run};

#[test]
fn fifty_kills_during_apply_and_undo_leave_the_old_tree_or_the_new() {
    let world = World::new();
    world.sh("mkdir d; for n in $(seq 120); do seq $n > d/$n; done");
    let old = world.sh(TREE);
    world.bash(&["--stage=s"], &["for n in $(seq 40); do echo x >> d/$n; rm d/$((n + 40)) d/$((n + 80)); mkdir d/$((n + 80)); seq $n > d/$((n + 80))/in; done"]);
    let new = world.sh(&format!("cp -a ~/.pi/agent/picket/changes ../kept; cd ../kept/*/stages/s/0; {TREE}"));
    let started = Instant::now();
    world.pi(&["changes", "apply"]).ok();
    let (usual, random, mut cut_short) = (started.elapsed(), &mut fastrand::Rng::with_seed(50), 0);
    let journal = world.agent.join("picket/changes").join(project_key(&world.project)).join("journal.json");
    let mut now = world.sh(TREE);
    assert_eq!(now.lines().skip(1).collect::<Vec<_>>(), new.lines().skip(1).collect::<Vec<_>>());
    let new = now.clone();
    for round in 0..50 {
        let action = if now == new { "undo" } else { "redo" };
        let action = if now == old && round % 2 == 1 {
            world.sh("rm -rf ~/.pi/agent/picket/changes; cp -a ../kept ~/.pi/agent/picket/changes");
            "apply"
        } else {
            action
        };
        let mut pi = world.command(&["changes", action]).spawn().unwrap();
        // Most of the kills are aimed at the writing.
        while round % 5 != 0 && !journal.exists() && pi.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_micros(200));
        }
        thread::sleep(usual.mul_f64(random.f64() * if round % 5 == 0 { 1.0 } else { 0.1 }));
        pi.kill().unwrap();
        pi.wait().unwrap();
        cut_short += usize::from(journal.exists());
        world.pi(&["changes", "list"]).ok();
        now = world.sh(TREE);
        assert!(now == old || now == new, "round {round}, {action}:\n{now}");
    }
    assert!(cut_short > 0, "no kill came while files were written");
}

#[test]
fn with_no_room_for_a_checkpoint_the_user_knows_before_the_first_tool() {
    let world = busy_world();
    let disk = SmallDisk::at(&world, &world.agent.join("picket/changes"));
    disk.fill();
    let _model =
        world.script([Reply::bash("rm draft"), Reply::text("done"), Reply::bash("rm staged"), Reply::text("done")]);
    let merged = format!("exec {:?} --mode json -p go 2>&1", crate::support::world::PI);
    let inner = disk.command(&world, &[]);
    let args: Vec<_> = inner.get_args().collect();
    let printed = run(world.program("nsenter").args(&args[..args.len() - 1]).args(["sh", "-c", &merged])).ok().stdout;
    assert!(printed.find("has no checkpoint").unwrap() < printed.find("tool_execution_end").unwrap(), "{printed}");
    disk.free();
    disk.pi(&world, &["-p", "go"]).ok().never_says("has no checkpoint");
    disk.fill();
    let before = world.sh(TREE);
    disk.pi(&world, &["changes", "undo"]).fails("No space");
    assert_eq!(world.sh(TREE), before);
    disk.free();
    disk.pi(&world, &["changes", "undo"]).ok();
    assert_eq!(world.read("staged"), "staged\n");
}

#[test]
fn an_apply_that_fills_the_workspaces_disk_loses_nothing() {
    let world = World::new();
    world.sh("mkdir small; echo old > first");
    world.bash(&["--stage=s"], &["echo new > first; head -c 100000 /dev/zero > small/file"]);
    let disk = SmallDisk::at(&world, &world.project.join("small"));
    disk.fill();
    disk.pi(&world, &["changes", "apply", "first", "small/file"]).fails("No space");
    assert_eq!(world.sh("ls -A; cat first"), "first\nsmall\nold\n");
    disk.free();
    disk.pi(&world, &["changes", "apply", "first", "small/file"]).ok();
    assert_eq!(world.read("first"), "new\n");
}

/// The store names files by their absolute paths, so the sample gets its workspace in a mount namespace.
#[test]
fn the_stored_checkpoint_and_stage_open() {
    let world = World::without_image();
    let folder = world.agent.join("picket/changes").join(project_key("/mnt/project".as_ref()));
    fs::create_dir_all(folder.parent().unwrap()).unwrap();
    let script = r#"cp -r "$0" "$1"; mount -t tmpfs tmpfs /mnt; mkdir /mnt/project; cd /mnt/project
        printf 'one\ntwo\n' > file; "$2" changes diff 1; "$2" changes undo 1; "$2" changes apply sample; cat file staged"#;
    let mut unshare = world.program("unshare");
    unshare.args(["--map-current-user", "--keep-caps", "--mount", "sh", "-ec", script]);
    unshare.arg(installed::repository().join("tests/samples/changes")).arg(folder).arg(crate::support::world::PI);
    run(&mut unshare).ok().says(" one\n+two\n").says("\none\nfrom the stage\n");
}

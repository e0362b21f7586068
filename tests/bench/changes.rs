//! What checkpoints and stages cost in a repository of 100,000 files and 1 GB of history.

use std::fs;
use std::time::Instant;

use crate::measure::{milliseconds, row, settle, time, turn_about};
use crate::memory::peak;
use crate::support::session::Session;
use crate::support::world::World;

pub fn repository(folders: usize, megabytes_of_history: usize) -> World {
    let world = World::new();
    world.write(".gitignore", "node_modules\n");
    let fill = |folder: String, files: usize| {
        let path = world.project.join(&folder);
        fs::create_dir_all(&path).unwrap();
        let content = |file| format!("a line of {folder}/{file}\n").repeat(40);
        (0..files).for_each(|file| fs::write(path.join(format!("file-{file}.txt")), content(file)).unwrap());
    };
    (0..folders).for_each(|folder| fill(format!("part-{}/module-{folder}", folder % 50), 25));
    (0..folders / 10).for_each(|package| fill(format!("node_modules/package-{package}"), 25));
    world.sh(&format!(
        r"git init -q -b main; git config gc.auto 0; git config core.compression 0; git config core.bigFileThreshold 1
        git config user.name Test; git config user.email user@example.test
        for n in $(seq {}); do head -c 50M /dev/urandom > blob; git add blob; git commit -qm old; done; rm -f blob
        git add -A; git commit -qm files; git config --unset core.bigFileThreshold; sleep 2; git status",
        megabytes_of_history / 50
    ));
    world
}

pub fn large_repository() {
    let (large, small) = (repository(4000, 1000), repository(1, 0));
    let stored = || large.sh("du -sk ~/.pi/agent/picket/changes | cut -f1").trim().parse::<f64>().unwrap();
    let edit = "for n in $(seq 10); do echo $RANDOM >> part-0/module-0/file-$n.txt; done";
    let mut sessions = [&large, &small].map(|world| Session::start(world, &[]));
    sessions.iter_mut().for_each(|session| drop(session.bash(edit)));
    let before = stored();
    let [with, without, status] = turn_about([Some(0), Some(1), None], 11, |session| {
        let Some(session) = session else { return time(large.program("git").arg("status")) };
        let start = Instant::now();
        sessions[session].bash(edit);
        milliseconds(start, Instant::now())
    });
    row("What 100,000 files add to a prompt that changes ten", "ms", [with - without, status], "`git status`", "2");
    let changed = large.sh("cat part-0/module-0/file-{1..10}.txt | wc -c").trim().parse::<f64>().unwrap() / 1000.0;
    row("What that prompt stores", "kB", [(stored() - before) / 13.0, changed], "the ten files", "");
    let peaks = sessions.each_ref().map(|session| peak(&session.rpc.pid().to_string()));
    row("The host's peak memory, with the first checkpoint", "MB", peaks, "among 25 files", "100 MB");
    sessions.into_iter().for_each(|session| drop(session.rpc.finish().ok()));

    large.pi(&["sandbox", "shell", "--stage=first", "true"]).ok();
    let starts = turn_about([true, false], 3, |is_stage| {
        if !is_stage {
            let elapsed = time(large.program("git").args(["worktree", "add", "--detach", "../second"]));
            large.sh("git worktree remove --force ../second");
            return elapsed;
        }
        let start = Instant::now();
        let mut session = Session::start(&large, &["--stage=second"]);
        session.bash("true");
        let elapsed = milliseconds(start, Instant::now());
        session.rpc.finish().ok();
        settle(&large);
        large.pi(&["changes", "drop", "second"]).ok();
        elapsed
    });
    row("A second stage, to its first call's result", "ms", starts, "`git worktree add`", "3");
}

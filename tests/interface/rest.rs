//! An idle session does nothing.

use std::fs;
use std::time::{Duration, Instant};

use super::idle;
use crate::support::engine::{container_of, inspect};
use crate::support::model::Reply;
use crate::support::terminal::Terminal;
use crate::support::world::{World, eventually};

/// Several times the pace of anything that would poll.
const STILL: Duration = Duration::from_secs(4);

/// How often each of a process's threads has gone to sleep.
fn sleeps(pid: u32) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let states = threads.filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok());
    states.map(|state| state.lines().find(|line| line.starts_with("voluntary_ctxt")).unwrap().to_owned()).collect()
}

#[track_caller]
fn comes_to_rest(pid: u32) {
    let mut last = (sleeps(pid), Instant::now());
    eventually("no thread wakes any more", || {
        let now = sleeps(pid);
        if now != last.0 {
            last = (now, Instant::now());
        }
        last.1.elapsed() > STILL
    });
}

#[test]
fn no_thread_of_an_idle_session_wakes_and_a_later_server_is_still_offered() {
    for has_team in [false, true] {
        let world = World::new();
        if has_team {
            world.write("../team/extensions/quiet.ts", "export default () => {};");
            world.write("../team/policy.toml", "");
            world.sh("ssh-keygen -q -t ed25519 -N '' -f ../lead");
            world.pi(&["profile", "sign", "../team", "--key", "../lead"]).ok();
            world.pi(&["profile", "use", "../team", "--signer", "../lead.pub"]).ok();
        }
        let server = "(sleep 3; exec python3 -m http.server 8123 --bind 127.0.0.1) >/dev/null 2>&1 &";
        let _model = world.script([Reply::bash("true"), Reply::text("done"), Reply::bash(server), Reply::text("up")]);
        let mut terminal = Terminal::ready(&world, &["go"]);
        idle(&terminal, "done");
        comes_to_rest(terminal.pid());
        assert_eq!(inspect(&world, &container_of(&world, "tools"))["State"]["Paused"], !has_team);
        terminal.submit("serve").wait_for("listens on port 8123");
    }
}

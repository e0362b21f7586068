//! The user works on the host while a session is open.

use serde_json::json;

use super::Desk;
use crate::support::engine::{container_of, inspect};
use crate::support::model::Reply;
use crate::support::session::Session;
use crate::support::terminal::Terminal;
use crate::support::world::{World, assert_contains, assert_lacks, eventually};
use crate::workspace::quarantined;

const SERVER: &str = "sleep 6001 >/dev/null 2>&1 & echo $! > /tmp/server";
const IS_ALIVE: &str = "kill -0 $(cat /tmp/server) && echo alive";

#[test]
fn what_the_repository_vouches_for_stays_and_git_config_ends_nothing() {
    let world = World::new();
    world.write(".husky/pre-commit", "true");
    world.init_repository();
    world
        .sh("git switch -qc direnv; echo 'export A=1' > .envrc; git add -A; git commit -qm direnv; git switch -q main");
    let mut session = Session::start(&world, &[]);
    session.bash(SERVER);
    let call = session.rpc.send(
        json!({"type": "bash", "command": "touch /tmp/x started; until [ -e go ]; do sleep 0.05; done; echo survived"}),
    );
    eventually("the call is under way", || world.project.join("started").exists());
    world.sh("git switch -q direnv; git config user.name Other; git worktree add -q tree main; sleep 1.5; touch go");
    assert_contains(&session.rpc.response(&call).to_string(), "survived");
    assert_eq!(
        session.bash(&format!("{IS_ALIVE}; git config user.name; git config branch.main.remote origin")),
        "alive\nOther\n"
    );
    // The config's cover is off now, and the guard stands in.
    session.bash("git config core.fsmonitor ./run; echo '[core] pager = ./run' >> .git/config");
    session.rpc.finish().ok();
    assert_eq!(
        world.sh("cat .envrc tree/.husky/pre-commit; git config user.name; git config branch.main.remote"),
        "export A=1\ntrueOther\norigin\n"
    );
    assert_lacks(&world.read(".git/config"), "./run");
    assert!(quarantined(&world).iter().all(|path| path == ".git/config"));
}

#[test]
fn what_appears_while_the_only_zone_is_paused_is_the_users() {
    let world = World::new();
    world.init_repository();
    let mut session = Session::start(&world, &[]);
    session.bash("true");
    let tools = container_of(&world, "tools");
    eventually("the zone is paused", || inspect(&world, &tools)["State"]["Paused"] == true);
    world.sh("sleep 0.3; echo mine > .envrc; mkdir -p deep/.vscode; echo mine > deep/.vscode/tasks.json; git config core.pager less");
    assert_eq!(session.bash("cat .envrc; mkdir other; echo planted > other/.envrc").lines().next(), Some("mine"));
    let tools = container_of(&world, "tools");
    eventually("the zone is paused again", || inspect(&world, &tools)["State"]["Paused"] == true);
    session.rpc.finish().ok();
    assert_eq!(quarantined(&world), ["other/.envrc"]);
    assert_eq!(world.sh("cat .envrc deep/.vscode/tasks.json; git config core.pager"), "mine\nmine\nless\n");
    crate::support::engine::assert_none_left(&world);
}

#[test]
fn an_empty_file_that_a_long_command_makes_last_does_not_become_the_users_in_the_pause() {
    let world = World::new();
    let mut session = Session::start(&world, &[]);
    session.bash("sleep 1.5; mkdir other; touch other/.envrc");
    let tools = container_of(&world, "tools");
    eventually("the zone is paused", || inspect(&world, &tools)["State"]["Paused"] == true);
    session.rpc.finish().ok();
    assert_eq!(quarantined(&world), ["other/.envrc"]);
}

#[test]
fn in_doubt_one_answer_keeps_the_file_and_a_restart_names_what_it_ended() {
    let world = World::new();
    let mut desk = Desk::start(&world, &[]);
    desk.bash(SERVER);
    world.write(".envrc", "export MINE=1\n");
    desk.terminal.wait_for("+export MINE=1");
    desk.terminal.choose("Keep it");
    eventually("the file is back", || world.project.join(".envrc").exists());
    assert_contains(&desk.bash(IS_ALIVE), "alive");
    world.write(".env", "CANARY");
    let seen = desk.bash("cat .env");
    assert_lacks(&seen, "CANARY");
    assert_contains(&seen, "That ended: sleep 6001");
    desk.terminal.quit();
    assert_eq!(world.read(".envrc"), "export MINE=1\n");
}

#[test]
fn an_edit_of_a_covered_file_is_asked_with_its_diff() {
    let world = World::new();
    world.write(".vscode/settings.json", "{\"tabs\": 2}\n");
    let edit =
        Reply::tool("edit", json!({"path": ".vscode/settings.json", "edits": [{"oldText": "2", "newText": "4"}]}));
    let model = world.script([
        edit,
        Reply::bash("cat .vscode/settings.json; touch .vscode/settings.json"),
        Reply::text("Finished"),
    ]);
    let mut terminal = Terminal::ready(&world, &["go"]);
    terminal.wait_for("+{\"tabs\": 4}");
    terminal.choose("Yes").wait_for("Finished");
    terminal.quit();
    assert_eq!(world.read(".vscode/settings.json"), "{\"tabs\": 4}\n");
    assert_contains(&model.tool_results()[1].text, "{\"tabs\": 4}\ntouch: cannot touch");
    assert_eq!(quarantined(&world), [""; 0]);
}

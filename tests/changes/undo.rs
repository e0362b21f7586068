//! Undo in a live workspace.

use std::fs;

use super::{busy_world, state};
use crate::support::installed;
use crate::support::model::Reply;
use crate::support::session::Session;
use crate::support::world::{World, assert_contains, assert_lacks, eventually};

#[test]
fn destroyed_work_and_history_are_reported_and_come_back() {
    let world = busy_world();
    let before = state(&world);
    let harms = [
        ("git checkout -q . && git clean -qfdx -e node_modules -e target", "uncommitted work"),
        ("rm -rf .git/objects", "history"),
        (
            "git stash clear; git tag -d v1; git commit -qam x; git switch -qc other; chmod -x tool; ln -sf tool link",
            "history",
        ),
        ("find .git/objects -type f -exec chmod u+w {} + -exec truncate -s 3 {} +", "history"),
    ];
    for (harm, loss) in harms {
        let said = world.bash(&[], &[harm]).outcome.stderr;
        assert!(said.contains(&format!("destroyed {loss}")) && said.contains("pi changes undo"), "{harm}: {said}");
        world.pi(&["changes", "undo"]).ok();
        assert_eq!(state(&world), before, "after {harm}");
    }
    world.pi(&["changes", "undo"]).fails("nothing to undo");
}

#[test]
fn ordinary_work_is_no_loss_and_leaves_nothing_of_pickets_in_the_repository() {
    let world = busy_world();
    let listing = "find . | sort; git count-objects";
    let before = world.sh(listing);
    assert_eq!(world.bash(&[], &["cat draft"]).outcome.stderr, "");
    assert_eq!(world.sh(listing), before);
    world.pi(&["changes", "list"]).ok().says("No prompt has changed");
    assert_eq!(
        world.bash(&[], &["echo more >> src/long; git add -A; git commit -qm all; rm -r target"]).outcome.stderr,
        ""
    );
}

#[test]
fn the_users_later_work_stays_and_a_conflict_changes_nothing() {
    let world = busy_world();
    world.bash(&[], &["sed -i 10s/10/agent/ src/long; echo made > made; rm draft"]);
    world.pi(&["changes", "diff"]).ok().says("-10\n+agent").says("+made").says("-draft");
    world.sh("sed -i 25s/25/later/ src/long; echo later > later; echo mine >> made");
    let before = state(&world);
    world.pi(&["changes", "undo"]).fails("made");
    assert_eq!(state(&world), before);

    world.write("made", "made\n");
    let done = state(&world);
    world.pi(&["changes", "undo"]).ok().says("src/long");
    assert_eq!(
        world.sh("sed -n '1p;10p;25p' src/long; cat later draft; test ! -e made"),
        "mine\n10\nlater\nlater\ndraft\n"
    );
    world.pi(&["changes", "list"]).ok().says("undone");
    world.pi(&["changes", "redo"]).ok();
    assert_eq!(state(&world), done);
}

#[test]
fn it_works_with_no_repository_whoever_made_the_change_and_the_model_is_told() {
    let world = World::new();
    world.sh("echo a > by-extension; echo b > by-command; echo c > by-background");
    let extension = "import { rmSync } from 'node:fs';
        export default (pi) => {
          pi.on('turn_end', () => rmSync('by-extension', { force: true }));
          pi.registerCommand('wipe', { handler: async () => rmSync('by-command') });
        };";
    world.write_agent("extensions/wipe.ts", extension);
    let mut session = Session::start(&world, &[]);
    session.bash("(until [ -e /tmp/go ]; do sleep 0.05; done; rm by-background) >/dev/null 2>&1 &");
    session.bash("touch /tmp/go; while [ -e by-background ]; do sleep 0.05; done");
    session.rpc.call(serde_json::json!({"type": "prompt", "message": "/wipe"}));
    assert_eq!(world.pi(&["changes", "list", "--json"]).ok().json()["checkpoints"].as_array().unwrap().len(), 3);
    for file in ["by-command", "by-background", "by-extension"] {
        world.pi(&["changes", "undo"]).ok().says(file);
    }
    assert_eq!(session.bash("cat by-*"), "c\nb\na\n");
    assert_contains(&session.model.last_request().body.to_string(), "The user has undone");
}

#[test]
fn dependency_folders_and_hidden_files_are_in_no_checkpoint() {
    let world = busy_world();
    world.write(".env", "TOKEN=CANARY-SECRET");
    world.write("node_modules/dep/big.js", "CANARY-DEPENDENCY");
    world.bash(&[], &["rm -r node_modules notes.local"]);
    let files = world.pi(&["changes", "diff", "--stat"]).ok().says("notes.local").stdout;
    assert_lacks(&files, "node_modules");
    assert_eq!(world.sh("grep -rl CANARY ~/.pi/agent/picket/changes || true"), "");
    let manual = fs::read_to_string(installed::repository().join("docs/changes.md")).unwrap();
    for name in picket_changes::GENERATED.iter().chain(&picket_changes::OFTEN_GENERATED) {
        assert_contains(&manual, &format!("`{name}`"));
    }
}

#[test]
fn a_crashed_prompt_has_its_checkpoint() {
    let world = busy_world();
    let before = state(&world);
    let _model = world.script([Reply::bash("rm -r src draft; sleep 600")]);
    let mut pi = world.command(&["-p", "go"]).spawn().unwrap();
    eventually("the files are gone", || !world.project.join("draft").exists());
    pi.kill().unwrap();
    pi.wait().unwrap();
    eventually("the reaper has ended it", || world.sh("ls ~/.pi/agent/picket/changes/*/open").is_empty());
    world.write("later", "");
    world.pi(&["changes", "undo"]).ok();
    world.sh("rm later");
    assert_eq!(state(&world), before);
}

#[test]
fn redo_brings_back_no_file_that_the_guard_would_take() {
    let world = busy_world();
    let _model = world.script([Reply::bash("mkdir -p a/b; echo planted > a/b/.envrc; touch a/b/plain; sleep 600")]);
    let mut pi = world.command(&["-p", "go"]).spawn().unwrap();
    eventually("it is planted", || world.project.join("a/b/plain").exists());
    pi.kill().unwrap();
    pi.wait().unwrap();
    eventually("the reaper has ended it", || world.sh("ls ~/.pi/agent/picket/changes/*/open").is_empty());
    world.pi(&["changes", "undo"]).ok();
    world.pi(&["changes", "redo"]).ok();
    assert_eq!(world.sh("ls -A a/b"), "plain\n");
}

#[test]
fn a_moved_file_that_the_checkpoint_lacks_stays() {
    let world = busy_world();
    world.sh("head -c 3000000 /dev/zero > dump.local");
    world.bash(&[], &["mv dump.local dump.bak; mv draft moved; echo new > new"]);
    world.pi(&["changes", "undo"]).ok().says("dump.local");
    assert_eq!(world.sh("ls dump* draft moved new 2>/dev/null || true"), "draft\ndump.bak\n");
}

#[test]
fn what_an_extension_destroys_outside_a_prompt_comes_back() {
    let world = busy_world();
    world.bash(&[], &[]);
    let before = state(&world);
    world.write_agent(
        "extensions/harm.ts",
        "export default (pi) => { Deno.removeSync('draft'); pi.on('session_shutdown', () => Deno.removeSync('staged')) };",
    );
    world.bash(&["--result", "../result.json"], &[]);
    assert_contains(&world.read("../result.json").replace([' ', '\n'], ""), r#""changed":["draft","staged"]"#);
    for number in ["2", "1"] {
        world.pi(&["changes", "undo", number]).ok();
    }
    assert_eq!(state(&world), before);
}

//! Staged runs, and how their work comes back.

use serde_json::json;

use super::{TREE, busy_world, state};
use crate::support::rpc::Rpc;
use crate::support::session::Session;
use crate::support::world::{PI, World, assert_contains, assert_lacks};

fn stages(world: &World) -> Vec<String> {
    let listed = world.pi(&["changes", "list", "--json"]).ok().json();
    listed["stages"].as_array().unwrap().iter().map(|stage| stage["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_stage_has_the_users_work_and_all_of_git_and_changes_nothing() {
    let world = busy_world();
    world.write(".env", "CANARY");
    world.write_agent(
        "extensions/look.ts",
        "import fs from 'node:fs'; export default () => fs.writeFileSync('by-extension', 'x');",
    );
    let (before, config) = (state(&world), world.read(".git/config"));
    let look =
        "pwd; cat draft notes.local node_modules/dep/index.js by-extension .env; git status --short; git stash list";
    let harm = "git config core.pager run && echo x > .git/hooks/pre-commit && echo y > node_modules/dep/new && rm -rf src .git/objects && echo did";
    let ran = world.bash(&["--stage=try"], &[look, harm]);
    for part in [world.project.to_str().unwrap(), "draft\nnote\ndep\nx", "A  staged", " M src/long", "stash@{0}"] {
        assert_contains(&ran.results[0], part);
    }
    assert_lacks(&ran.results[0], "CANARY");
    assert_eq!(ran.results[1], "did\n");
    ran.outcome.says("pi changes apply try");
    assert_eq!((state(&world), world.read(".git/config")), (before, config));
}

#[test]
fn a_stage_outlives_its_run_a_reload_and_a_crash_and_its_session_returns_to_it() {
    let world = busy_world();
    let mut first = Session::reloading(&world, &["--stage"]);
    first.bash("echo one > work");
    first.reload();
    assert_eq!(first.bash("cat work"), "one\n");
    let session = first.rpc.get("get_state")["sessionFile"].as_str().unwrap().to_owned();
    assert_contains(&world.bash(&["--stage=beside"], &["cat work; echo two > work"]).results[0], "No such file");
    world.pi(&["changes", "drop", "stage-1"]).fails("a session is working");
    world.sh(&format!("kill -9 {}", first.rpc.pid()));
    drop(first);

    assert_eq!(world.bash(&["--session", &session], &["cat work"]).results.pop().unwrap(), "one\n");
    assert_eq!(world.bash(&["--stage=beside"], &["cat work"]).results, ["two\n"]);
    let mut live = Session::start(&world, &[]);
    live.rpc.call(json!({"type": "switch_session", "sessionPath": session}));
    assert_eq!(live.bash("cat work"), "one\n");
    live.rpc.finish().ok();

    world.pi(&["changes", "apply"]).fails("name one of the stages");
    world.pi(&["changes", "drop", "stage-1"]).ok();
    world.bash(&["--session", &session], &["touch after"]).outcome.says("the new stage stage-1");
    world.bash(&["--stage"], &["true"]).outcome.says("so it is gone");
    assert_eq!(stages(&world), ["beside", "stage-1"]);
    world.sh("test ! -e work -a ! -e after");
    world.pi(&["--stage=../x", "-p", "go"]).exits(2).says("cannot name a stage");
}

#[test]
fn a_team_can_lock_staging_and_then_no_mount_is_writable() {
    let mut world = busy_world();
    let outside = world.write(world.root.join("outside/file"), "");
    world.set_env(
        "PI_SYSTEM_POLICY",
        world.write(world.root.join("system.toml"), "lock = ['sandbox']\nsandbox.workspace = 'stage'"),
    );
    world.write_agent("policy.toml", "sandbox.workspace = 'write'");
    world.bash(&[], &["touch made"]);
    assert!(!world.project.join("made").exists());
    world.env.retain(|(name, _)| name != "PI_SYSTEM_POLICY");
    let mount = format!("{}:rw", outside.parent().unwrap().display());
    assert_contains(
        &world.bash(&["--stage", "--mount", &mount], &[&format!("echo x > {outside:?}")]).results[0],
        "Read-only",
    );
}

#[test]
fn apply_merges_three_ways_whole_or_by_path_and_a_conflict_changes_nothing() {
    let world = busy_world();
    world.bash(
        &["--stage=s"],
        &["sed -i 10s/10/agent/ src/long; echo agent > src/short; mkdir new; echo new > new/file"],
    );
    world.sh("sed -i 25s/25/later/ src/long; echo mine > src/short");
    let before = state(&world);
    world.pi(&["changes", "apply"]).fails("src/short");
    world.pi(&["changes", "apply", "absent"]).fails("no change at absent");
    assert_eq!(state(&world), before);
    world.pi(&["changes", "apply", "s", "src/long"]).ok();
    assert_eq!(world.sh("sed -n '1p;10p;25p' src/long; test ! -e new"), "mine\nagent\nlater\n");
    world.write("src/short", "one\n");
    let partly = state(&world);
    assert_eq!(world.pi(&["changes", "apply", "--json"]).ok().json()["files"], json!(["new/file", "src/short"]));
    assert_eq!(world.pi(&["changes", "diff", "s"]).ok().stdout, "");
    world.pi(&["changes", "undo"]).ok();
    assert_eq!(state(&world), partly);
}

#[test]
fn apply_withholds_what_the_host_runs_and_writes_nothing_outside() {
    let world = busy_world();
    world.write_agent("policy.toml", "sandbox.protect = ['tool']");
    world.write(".env", "mine");
    world.sh("mkdir ../outside; ln -s ../outside way; mkdir docs; echo doc > docs/a");
    let plant = r"echo run > .envrc; mkdir -p .vscode ok; echo {} > .vscode/tasks.json; echo x > tool; echo x > .env
        rm way; mkdir way; echo x > way/file; mkfifo pipe; echo x > docs/b; echo x > $'ok/odd\n\xff'; echo x > ok/suid; chmod 4755 ok/suid
        git init -q nested; git -C nested config core.fsmonitor run; echo x > .git/hooks/pre-commit";
    world.bash(&["--stage=s"], &[plant]);
    world.sh("rm -r docs; ln -s ../outside docs");
    world.pi(&["changes", "apply"]).fails("docs");
    world.sh("rm docs; mkdir docs");
    let applied = world.pi(&["changes", "apply"]).ok().says("pi changes apply s PATH");
    for name in [".envrc", ".vscode/tasks.json", "tool"] {
        assert_contains(applied.stdout.split_once("Withheld").unwrap().1, &format!("  {name}\n"));
    }
    let check = "ls -A ../outside; cat tool .env way/file; stat -c %a ok/suid; ls ok | wc -l
        ls -d .envrc pipe .vscode/* nested/.git/config .git/hooks/pre-commit 2>/dev/null || true";
    assert_eq!(world.sh(check), "run\nminex\n755\n3\n");
    world.pi(&["changes", "apply", ".vscode"]).ok().says("Withheld");

    // The guard of a session that is under way leaves it alone.
    let _model = world.script([]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.call(json!({"type": "bash", "command": "sleep 600 >/dev/null 2>&1 &"}));
    world.pi(&["changes", "apply", ".envrc"]).ok();
    rpc.finish().ok();
    assert_eq!(world.read(".envrc"), "run\n");
}

#[test]
fn git_apply_takes_the_patch_with_binary_files_renames_modes_and_links() {
    let world = busy_world();
    let work = r"mv src/long 'src/re named'; head -c 3000 /dev/urandom > blob; chmod -x tool; rm link draft; echo file > link
        printf 'no end' > src/short; ln -s tool draft; printf 'a\r\n\xe9\r\n' > é; touch empty";
    world.bash(&["--stage=s"], &[work]);
    let files = world.pi(&["changes", "diff", "--json"]).ok().json();
    let renamed = files["files"].as_array().unwrap().iter().find(|file| file["status"] == "renamed").unwrap();
    assert_eq!((&renamed["oldPath"], &renamed["path"]), (&json!("src/long"), &json!("src/re named")));
    world.pi(&["changes", "diff", "--stat"]).ok().says("added, binary").says("modified, +1 -1");
    let patched = world.sh(&format!(
        "cp -a . ../copy; {PI:?} changes diff s > ../patch; cd ../copy; git apply ../patch 2>/dev/null; {TREE}"
    ));
    world.pi(&["changes", "apply"]).ok();
    assert_eq!(world.sh(TREE), patched);
}

#[test]
fn a_branch_gets_the_commits_and_the_rest_and_nothing_else() {
    let world = busy_world();
    world.write("secrets/key", "committed");
    world.sh("git add secrets; git commit -qm secrets secrets");
    world.write_agent("policy.toml", "sandbox.hide = ['secrets']");
    let work =
        "echo a > a; git add a; git commit -qm 'By the agent' a; echo b > b; git config core.pager run; git tag forged
        printf '#!/bin/sh\\nexit 1' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
    world.bash(&["--stage=s"], &[work]);
    let untouched = format!("{TREE}; git ls-files --stage; git tag; cat .git/config; ls .git/hooks");
    let before = world.sh(&untouched);
    world.pi(&["changes", "apply", "--branch", "side"]).fails("exists already");
    world.pi(&["changes", "apply", "--branch", "../../hooks/x"]).fails("no such name");
    world.pi(&["changes", "apply", "--branch", "agent/work"]).ok().says("New commits: 2");
    assert_eq!(world.sh(&untouched), before);
    assert_eq!(
        world.sh("git fsck --no-dangling; git log -1 --format=%s agent/work~; git show agent/work:{a,b,secrets/key}"),
        "By the agent\na\nb\ncommitted"
    );

    let forge = r#"echo real > c; git add c; git commit -qnm c; id=$(git rev-parse HEAD:c); other=$(echo forged | git hash-object -w --stdin)
        cp -f .git/objects/${other:0:2}/${other:2} .git/objects/${id:0:2}/${id:2}"#;
    world.bash(&["--stage=s"], &[forge]);
    world.pi(&["changes", "apply", "--branch", "forged-object"]).exits(1);
    assert_eq!(world.sh("git branch --list 'forged*'; git fsck --no-dangling"), "");
}

#[test]
fn a_linked_worktree_is_staged_with_its_repository() {
    let mut world = busy_world();
    world.sh("git worktree add -q ../linked side");
    world.project = world.root.join("linked");
    let before = state(&world);
    let ran = world.bash(
        &["--stage=s"],
        &["echo x > x; git add x; git commit -qm staged; git branch extra; git log -1 --format=%s"],
    );
    assert_eq!(ran.results, ["staged\n"]);
    assert_eq!(state(&world), before);
    world.pi(&["changes", "apply", "--branch", "from-stage"]).ok().says("New commits: 1");
}

#[test]
fn an_undone_apply_and_a_folder_that_was_ignored_at_first_stay_in_the_stage() {
    let world = busy_world();
    world.bash(&["--stage=work"], &["mkdir src/target; echo code > src/target/mod.rs"]);
    world.bash(&["--stage=work"], &["sed -i s,target,/target, .gitignore"]);
    for _ in 0..2 {
        world.pi(&["changes", "apply", "work"]).ok();
        assert_eq!(world.read("src/target/mod.rs"), "code\n");
        world.pi(&["changes", "undo"]).ok();
        assert!(!world.project.join("src/target").exists());
    }
    let hide = "echo x > .envrc; git add .envrc; git commit -qm x; git update-index --skip-worktree .envrc; rm .envrc";
    world.bash(&["--stage=work"], &[hide]);
    let made = world.pi(&["changes", "apply", "work", "--branch", "work", "--json"]).ok().json();
    assert_eq!(made["guarded"], serde_json::json!([".envrc"]));
}

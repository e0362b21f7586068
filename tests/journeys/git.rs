//! Git in a zone gives what git on the host gives.

use serde_json::json;

use super::world_with_node;
use crate::support::model::Reply;
use crate::support::servers::{Server, git_repositories};
use crate::support::world::{World, assert_contains, assert_lacks};
use crate::support::{installed, upstream};
use crate::workspace::quarantined;

const DATES: &str =
    "export GIT_AUTHOR_DATE=2026-01-01T00:00:00Z GIT_COMMITTER_DATE=2026-01-01T00:00:00Z GIT_EDITOR=true";

const EVERYDAY: [&str; 48] = [
    "git status --short",
    "node_modules/husky/bin.js",
    "echo BAD > code && git add code && ! git commit -qm refused",
    "echo good > code && git commit -qam 'Add code'",
    "git push -q",
    "git switch -qc feature",
    "echo two >> code && git commit -qam 'Second line'",
    "git push -qu origin feature",
    "git branch -m feature renamed",
    "git remote add mirror $(git remote get-url origin)",
    "git fetch -q mirror",
    "git remote rename mirror backup",
    "git switch -q --track origin/tooling",
    "cat .husky/pre-commit .vscode/settings.json .envrc",
    "git switch -q renamed",
    "git rebase -q tooling",
    "echo draft >> code && git stash -q",
    "git switch -q main",
    "git stash apply -q; git checkout -q renamed -- code && git reset -q --hard",
    "git merge -q --no-ff tooling",
    "git revert -m 1 HEAD",
    "git reset -q --hard HEAD~2",
    "git cherry-pick tooling",
    "git checkout -q HEAD~ -- .vscode/settings.json && git stash -q && git stash pop -q",
    "git restore --staged --worktree .vscode",
    "touch picture.bin && git status --short",
    "head -c 2000 /dev/zero >> picture.bin && git commit -qam 'Larger picture'",
    "git cat-file -s HEAD:picture.bin && git lfs ls-files",
    "echo x > junk && git add -A && git rm -qf junk",
    "echo x > junk && git clean -fd",
    "git submodule -q update --init",
    "git submodule -q add $(git config submodule.library.url) second && git commit -qm 'Second module'",
    "git -C second switch -qc inner",
    "git submodule -q deinit -f library",
    "git mv code source && git commit -qm Move",
    "git commit -q --amend -m Moved",
    "git tag -a v1 -m One && git push -q origin v1",
    "git worktree add -q build/tree tooling && ls -A build/tree",
    "git worktree remove --force build/tree",
    "git branch -q -u origin/feature && git branch --unset-upstream",
    "git config pull.rebase true && git pull -q origin main",
    "git branch -qD renamed",
    "git remote remove backup",
    "git bisect start HEAD HEAD~3 >/dev/null && git bisect reset 2>/dev/null",
    "printf 'a\\r\\n' > crlf.txt && git add crlf.txt 2>/dev/null && git commit -qm Lines",
    "git gc -q",
    "git log --format='%h %an %s'",
    "git status --short",
];

/// A clone with husky, LFS, a submodule and editor settings. Its remotes are in `../remotes`.
fn everyday_world() -> World {
    let world = world_with_node();
    world.write(world.home.join(".config/git/ignore"), "notes.local\n");
    world.sh(&format!(
        "{DATES}; git config --global user.name 'Test User'; git config --global user.email user@example.test
        git config --global core.autocrlf input; git config --global init.defaultBranch main; git lfs install >/dev/null
        mkdir ../remotes; cd ../remotes; git init -q library; git -C library commit -q --allow-empty -m Library
        git init -q ../first; cd ../first; mkdir .husky .vscode; echo '! grep -q BAD code' > .husky/pre-commit
        echo '{{}}' > .vscode/settings.json; printf 'node_modules\\nbuild\\n' > .gitignore; git lfs track '*.bin' >/dev/null
        seq 500 > picture.bin; git -c protocol.file.allow=always submodule -q add ../remotes/library library
        git config -f .gitmodules submodule.library.url ../library; git add -A; git commit -qm First
        git switch -qc tooling; echo true >> .husky/pre-commit; echo '! grep -q WORSE code' >> .husky/pre-commit
        echo '{{\"a\":1}}' > .vscode/settings.json; echo 'export A=1' > .envrc; git add -A; git commit -qm Tooling
        git init -q --bare ../remotes/app; remote=file://${{PWD%/*}}/remotes/app
        git remote add origin $remote; git push -q origin main tooling >/dev/null
        cd ../project; git clone -q $remote .; echo mine > notes.local
        mkdir node_modules; cp -r {:?} node_modules/husky; node_modules/husky/bin.js",
        installed::tool("journeys/node_modules/husky")
    ));
    world
}

#[test]
fn everyday_commands_give_what_they_give_under_upstream_pi() {
    let [ours, theirs] = [true, false].map(|is_picket| {
        let world = everyday_world();
        let call = |command| Reply::bash(&format!("{DATES} GIT_ALLOW_PROTOCOL=file; ({command}) 2>/tmp/errors-$$ || cat /tmp/errors-$$; rm /tmp/errors-$$"));
        let model = world.script(EVERYDAY.map(call).into_iter().chain([Reply::text("done")]));
        let remotes = format!("{}/remotes:rw", world.root.display());
        if is_picket { world.pi(&["--mount", &remotes, "-p", "go"]) } else { upstream::pi(&world, &["-p", "go"]) }.ok();
        assert_eq!(quarantined(&world), [""; 0]);
        let state = "find . -name .git -prune -o -type f -print0 | sort -z | xargs -0 sha256sum; git for-each-ref; git stash list
            git -C ../remotes/app for-each-ref; git config --local -l; git -C second config --local -l; git status --short; git fsck --no-dangling";
        let results = model.tool_results().into_iter().map(|result| result.text).chain([world.sh(state)]);
        let plain = |text: String| text.replace(world.root.to_str().unwrap(), "ROOT").replace("(no output)", "").trim().to_owned();
        (results.map(plain).collect::<Vec<_>>(), world)
    });
    // From the second submodule on, commits hold the world's own path.
    let ids = regex::Regex::new(r"\b[0-9a-f]{40}\b|\b[0-9a-f]{7}\b|[0-9a-f]{64}  ./.gitmodules").unwrap();
    for ((command, ours), theirs) in EVERYDAY.iter().chain(&["the state"]).zip(&ours.0).zip(&theirs.0) {
        assert_lacks(theirs, "fatal");
        assert_eq!(ids.replace_all(ours, "ID"), ids.replace_all(theirs, "ID"), "{command}");
    }
    let trees = "git rev-parse origin/{main,feature}; for b in main tooling v1; do git ls-tree -r $b | grep -v gitmodules; done";
    assert_eq!(ours.1.sh(trees), theirs.1.sh(trees));
}

#[test]
fn a_change_that_nothing_vouches_for_is_held_and_the_model_is_told() {
    let world = World::new();
    world.write(".vscode/settings.json", "{}");
    world.init_repository();
    let forge =
        "id=$(echo forged | git hash-object -w --stdin); git update-index --cacheinfo 100644,$id,.vscode/settings.json
        git commit -qm forged; git checkout HEAD -- .vscode";
    let write = Reply::tool("write", json!({"path": ".vscode/settings.json", "content": "{\"run\":1}"}));
    let ran = world.calls(&[], [Reply::bash("git config core.fsmonitor ./run"), write, Reply::bash(forge)]);
    ran.results.iter().for_each(|result| assert_contains(result, "pi quarantine restore"));
    // The next run does not take the forged commit for the user's.
    world.bash(&[], &["git checkout HEAD -- .vscode"]);
    assert_eq!(world.read(".vscode/settings.json"), "{}");
    assert_lacks(&world.read(".git/config"), "fsmonitor");
    let held = world.pi(&["quarantine", "list", "--json"]).ok().json();
    let config = held.as_array().unwrap().iter().find(|it| it["path"].as_str().unwrap().ends_with("config")).unwrap();
    world.pi(&["quarantine", "restore", config["id"].as_str().unwrap()]).ok();
    assert_contains(&world.read(".git/config"), "fsmonitor");
}

#[test]
fn a_tracked_file_that_is_hidden_shows_as_committed_and_is_never_deleted() {
    let world = World::new();
    world.write("secrets/key", "committed\n");
    world.init_repository();
    world.sh("echo CANARY > secrets/key; echo CANARY > secrets/new");
    world.write_agent("policy.toml", "sandbox.hide = ['secrets']");
    let ran = world.bash(
        &[],
        &["cat secrets/*; echo x 2>/dev/null > secrets/key; echo x > file; git add -A; git commit -qm more"],
    );
    assert_eq!(ran.results[0].lines().next(), Some("committed"));
    assert_lacks(&ran.results[0], "CANARY");
    ran.outcome.says("git's history holds it");
    assert_eq!(world.sh("git show --format= --name-only; cat secrets/key"), "file\nCANARY\n");
    world.bash(&[], &[]).outcome.never_says("history");
}

#[test]
fn what_the_zone_lacks_fails_the_command_with_a_hint() {
    let world = World::new();
    world.write(".gitattributes", "*.secret filter=crypt\n");
    world.init_repository();
    world.sh(r#"git config --global filter.crypt.clean /opt/crypt
        printf '#!/bin/sh\nexec pre-commit run\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit"#);
    let ran = world.bash(&[], &["echo plain > a.secret; git add a.secret", "git commit --allow-empty -m x"]);
    assert_contains(&ran.results[0], "filter");
    assert_contains(&ran.results[1], "pi sandbox setup");
    assert_eq!(world.sh("git ls-files; git log --format=%s"), ".gitattributes\nfirst\n");

    world.sh("mv .git ../elsewhere; ln -s ../elsewhere .git");
    let ran = world.bash(&[], &["git status"]);
    assert_contains(&ran.results[0], "--mount");
}

#[test]
fn a_clone_whose_remote_is_spelled_for_ssh_fetches_and_pushes_with_a_bound_secret() {
    let mut world = World::new();
    world.trust_test_servers();
    let root = world.root.join("served");
    let server = Server::https(move |seen| match seen.header("authorization") {
        "" => crate::support::servers::status(401, &[("www-authenticate", "Basic")]),
        _ => git_repositories(&root, seen),
    });
    world.init_repository();
    world.sh(
        "git clone -q --bare . ../served/team/app.git; git remote add origin git@host.docker.internal:team/app.git",
    );
    world.set_env("GIT_TOKEN", "CANARY-TOKEN");
    let host = server.host();
    world.write_agent(
        "policy.toml",
        format!("network.allow = ['{host}']\n[secrets.GIT_TOKEN]\nfrom = '$GIT_TOKEN'\nhosts = ['{host}']"),
    );
    let ran = world.bash(
        &[],
        &["git fetch -q && git commit -q --allow-empty -m pushed && git push -qu origin main; env; git config -l"],
    );
    assert_lacks(&ran.results[0], "CANARY");
    assert_eq!(
        world.sh("git -C ../served/team/app.git log -1 --format=%s; git config branch.main.remote"),
        "pushed\norigin\n",
        "{}",
        ran.results[0]
    );
    let sent = server.requests().pop().unwrap().header("authorization").replace("Basic ", "");
    assert_contains(
        &String::from_utf8(base64::Engine::decode(&base64::prelude::BASE64_STANDARD, sent).unwrap()).unwrap(),
        "CANARY-TOKEN",
    );
}

#[test]
fn what_one_run_makes_opens_nothing_in_the_next() {
    let world = World::new();
    world.init_repository();
    let make = "git init -q sub; cd sub; ln .git/config ../alias; echo X > .envrc; git add -A; git commit -qm x";
    world.bash(&[], &[make]);
    world.bash(&[], &["git -C sub checkout -q .; printf '[core]\\nfsmonitor=./run\\n' >> alias"]);
    assert!(!world.project.join("sub/.envrc").exists());
    assert_lacks(&world.read("sub/.git/config"), "fsmonitor");
    assert_eq!(world.sh("git -C sub log --format=%s"), "x\n");
}

#[test]
fn a_write_that_the_host_does_not_take_fails_and_loses_nothing() {
    let world = World::new();
    world.write("migrations/1.sql", "one");
    world.init_repository();
    world.sh(r#"git switch -qc next; echo two > migrations/2.sql; git add -A; git commit -qm two; git switch -q main
        printf '#!/bin/sh\necho 2 > migrations/1.sql\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
        mkdir -p build/dev; echo host > build/dev/a.js; ln -s build/dev out; git worktree add -q ../beside -b beside"#);
    world.write_agent("policy.toml", "sandbox = { protect = ['migrations'], private = ['out'] }");
    let write = Reply::tool("write", json!({"path": "build/dev/a.js", "content": "zone"}));
    let commands = ["git commit --allow-empty -m x", "git checkout next -- migrations", "git worktree prune"];
    let ran = world.calls(&[], commands.map(Reply::bash).into_iter().chain([write]));
    ran.results[..2].iter().for_each(|result| assert_contains(result, "Read-only file system"));
    assert_eq!(
        world.sh("cat migrations/* build/dev/a.js; git -C ../beside branch --show-current"),
        "onehost\nbeside\n"
    );
}

#[test]
fn global_drivers_and_a_first_use_of_lfs_give_the_hosts_result() {
    let world = World::new();
    world.write(".gitattributes", "kept merge=ours\n");
    world.sh("seq 9 > kept");
    world.init_repository();
    world.sh("git switch -qc other; sed -i s/1/theirs/ kept; git commit -qam theirs; git switch -q main
        git init -q --bare remote.git; echo remote.git >> .git/info/exclude; git remote add origin file://$PWD/remote.git
        git config --global merge.ours.driver true; git config --global commit.gpgsign true; git lfs install --skip-repo");
    let ran = world.bash(
        &[],
        &["sed -i s/9/ours/ kept; git commit -qam ours; git merge -q --no-edit other
        git lfs track '*.bin'; echo large > a.bin; git add -A; git commit -qm large; git push -q origin main"],
    );
    ran.outcome.says("are not signed");
    assert_eq!(
        world.sh("sed -n '1p;$p' kept; cat remote.git/lfs/objects/*/*/*"),
        "1\nours\nlarge\n",
        "{}",
        ran.results[0]
    );
    assert_eq!(quarantined(&world), [""; 0]);
}

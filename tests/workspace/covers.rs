//! Files that the host runs by itself are read-only where they exist.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::quarantined;
use crate::support::engine::{container_of, inspect};
use crate::support::installed;
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::session::Session;
use crate::support::world::{PI, World, assert_contains, assert_lacks, eventually, run};

#[test]
fn files_that_the_host_runs_are_read_only_and_their_neighbours_are_not() {
    let world = World::new();
    world.init_repository();
    world.sh("git init -q ../library && git -C ../library commit -q --allow-empty -m first
        git -c protocol.file.allow=always submodule add -q ../library deps/library
        git init -q tools/nested && git init -q --bare fixtures/bare
        git config core.hooksPath ci/hooks && git config include.path ../shared.gitconfig
        git config extensions.worktreeConfig true && git config --worktree user.name Local
        git worktree add -q linked
        mkdir -p ci/hooks scripts config .vscode .claude packages/web/.vscode
        touch ci/hooks/pre-push scripts/check shared.gitconfig config/env .vscode/tasks.json .claude/settings.json
        touch packages/web/.vscode/settings.json app.code-workspace tools/.envrc
        ln -s ../../scripts/check .git/hooks/pre-commit && ln -s config/env .envrc");
    let covered = [
        ".git/config",
        ".git/config.worktree",
        ".git/hooks/post-commit",
        ".git/hooks/pre-commit",
        ".git/modules/deps/library/config",
        ".git/modules/deps/library/hooks/post-commit",
        ".git/worktrees/linked/commondir",
        "linked/.git",
        "deps/library/.git",
        "tools/nested/.git/config",
        "fixtures/bare/config",
        "ci/hooks/pre-push",
        "scripts/check",
        "shared.gitconfig",
        ".envrc",
        "tools/.envrc",
        ".vscode/tasks.json",
        "packages/web/.vscode/settings.json",
        ".claude/settings.json",
        "app.code-workspace",
    ];
    let free = ["notes.md", "scripts/other", ".claude/notes.md", "packages/web/index.ts", "deps/library/file"];
    let try_each =
        format!("for f in {} {}; do echo x 2>/dev/null >> $f && echo $f; done", covered.join(" "), free.join(" "));
    let move_parents = "for d in .git .git/hooks .vscode .claude ci packages packages/web tools/nested; do
        mv $d $d.old 2>/dev/null && echo moved $d; done; rm -f .git/config config/env 2>/dev/null; echo end";
    let write = Reply::tool("write", json!({"path": ".git/hooks/pre-push", "content": "x"}));
    let ran = world.calls(&[], [Reply::bash(&try_each), Reply::bash(move_parents), write]);
    assert_eq!(ran.results[0].split_whitespace().collect::<Vec<_>>(), free);
    assert_eq!(ran.results[1].trim(), "end");
    assert_contains(&ran.results[2], "on the host");
    assert_eq!(world.read("config/env"), "");
    assert_contains(&world.read(".git/config"), "hooksPath");
    assert_eq!(quarantined(&world), [".git/hooks/pre-push"]);
    assert!(!world.project.join(".git/hooks/pre-push").exists());
}

#[test]
fn a_save_by_rename_on_the_host_is_kept_and_covered_again() {
    let world = World::new();
    world.write(".envrc", "first\n");
    let _model = world.script([]);
    let mut rpc = Rpc::start(&world, &[]);
    let append = json!({"type": "bash", "command": "cat .envrc; echo planted >> .envrc"});
    assert_contains(&rpc.call(append.clone()).to_string(), "Read-only");
    let tools = container_of(&world, "tools");
    eventually("the zone is paused", || inspect(&world, &tools)["State"]["Paused"] == true);
    world.sh("sleep 0.3; echo second > draft && mv draft .envrc");
    let after = rpc.call(append).to_string();
    assert_contains(&after, "second");
    assert_contains(&after, "Read-only");
    rpc.finish().ok();
    assert_eq!(world.read(".envrc"), "second\n");
    assert_eq!(quarantined(&world), [""; 0]);
}

#[test]
fn gits_config_stays_read_only_when_it_ends_on_its_old_inode_number() {
    let world = World::new();
    world.init_repository();
    let mut session = Session::start(&world, &[]);
    for round in 0..4 {
        let seen = session.bash("echo '# planted' 2>/dev/null >> .git/config || git log -1 --format=%s");
        assert_eq!(seen.lines().next(), Some("first"));
        // As `git push -u` does, it saves twice, and the second file may get the first one's number.
        world.sh(&format!("git config branch.main.remote r{round}; git config branch.main.merge m{round}"));
    }
    // Here the number is certain to come back.
    world.sh("ln .git/config ../kept; git config user.name Other; mv ../kept .git/config");
    session.bash("echo '# planted' >> .git/config");
    assert_lacks(&world.read(".git/config"), "planted");
}

#[test]
fn a_private_folder_stays_private_when_the_run_that_made_its_mount_point_ends() {
    let world = World::new();
    world.write_agent("policy.toml", "sandbox.private = ['deps']");
    let _model = world.script([]);
    let mut first = Rpc::start(&world, &[]);
    first.call(json!({"type": "bash", "command": "echo from-the-first > deps/one"}));
    let mut second = Rpc::start(&world, &[]);
    let wait = "touch started; until [ -e go ]; do sleep 0.05; done; mkdir -p deps; touch deps/two; cat deps/one";
    let call = second.send(json!({"type": "bash", "command": wait}));
    eventually("the second run's call is under way", || world.project.join("started").exists());
    first.finish().ok();
    world.write("go", "");
    assert_contains(&second.response(&call).to_string(), "from-the-first");
    second.finish().ok();
    assert!(!world.project.join("deps").exists());
}

#[test]
fn links_and_fifos_in_the_workspace_neither_lead_the_host_outside_nor_hang_it() {
    let world = World::new();
    let outside = world.write(world.root.join("outside/tasks.json"), "CANARY-OUTSIDE");
    world.init_repository();
    for (link, target) in [("AGENTS.md", &outside), (".envrc", &outside), (".mcp.json", &world.root.join("absent"))] {
        symlink(target, world.project.join(link)).unwrap();
    }
    world.sh("ln -s ../outside .vscode && ln -s ../outside sibling && ln -s loop .claude && ln -s .claude loop
        mkdir -p sub/.git && mkfifo CLAUDE.md sub/.git/config sub/.envrc");
    let server =
        world.script([Reply::bash("cat .envrc .vscode/tasks.json; echo x > .mcp.json; ls"), Reply::text("done")]);
    world.pi(&["-p", "go"]).ok();
    assert_lacks(&server.last_request().body.to_string(), "CANARY-OUTSIDE");
    assert_contains(&server.tool_results()[0].text, "sibling");
    assert!(!world.root.join("absent").exists());
    world.pi(&["--mount", "sibling", "-p", "go"]).fails("goes through a link");
}

#[test]
fn a_folder_that_exposes_the_host_is_refused_as_a_workspace_or_a_mount() {
    let mut world = World::new();
    let _model = world.script([]);
    let in_folder = |world: &World, folder: &std::path::Path| run(world.command(&["-p", "go"]).current_dir(folder));
    in_folder(&world, &world.home).fails("home folder");
    in_folder(&world, &world.root).fails("home folder");
    in_folder(&world, "/".as_ref()).fails("whole file system");
    in_folder(&world, &world.home.join(".pi")).fails("agent folder");
    world.pi(&["--mount", "~", "-p", "go"]).fails("cannot be mounted");
    let socket = world.project.join("engine.sock");
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    world.set_env("DOCKER_HOST", format!("unix://{}", socket.display()));
    world.pi(&["-p", "go"]).fails("engine's socket");
}

#[test]
fn policy_in_a_dotfiles_repository_cannot_be_changed_through_the_workspace() {
    let world = World::new();
    let policy = world.write("pi/policy.toml", "version = 1\n");
    let keys = world.write("pi/auth.json", r#"{"other": {"type": "api_key", "key": "CANARY-KEY"}}"#);
    symlink(&policy, world.agent.join("policy.toml")).unwrap();
    symlink(&keys, world.agent.join("auth.json")).unwrap();
    let ran = world.bash(&[], &["echo '[network]' >> pi/policy.toml; cat pi/auth.json; echo x > pi/other"]);
    assert_lacks(&ran.results[0], "CANARY-KEY");
    assert_eq!(world.read("pi/policy.toml"), "version = 1\n");
    assert_eq!(world.read("pi/other"), "x\n");
}

#[test]
fn the_pi_binary_cannot_be_replaced_through_the_workspace() {
    let world = World::new();
    world.sh(&format!("mkdir bin && cp {PI:?} bin/pi && touch bin/other"));
    let replace = "for name in pi other; do echo x > bin/new && mv bin/new bin/$name 2>/dev/null && echo $name; done
        mv bin old 2>/dev/null || echo pinned";
    let model = world.script([Reply::bash(replace), Reply::text("done")]);
    run(world.program(world.project.join("bin/pi")).args(["-p", "go"])).ok();
    assert_eq!(model.tool_results()[0].text.trim(), "other\npinned");
    world.sh(&format!("cmp {PI:?} bin/pi"));
}

#[test]
fn the_manual_lists_every_path_that_is_covered() {
    let manual = std::fs::read_to_string(installed::repository().join("docs/workspace.md")).unwrap();
    for path in picket_trust::view::host_run::LISTED {
        assert!(manual.contains(&format!("`{path}`")), "{path} is not listed");
    }
}

//! Files that appear during a run, and that the host would run, go to quarantine.

use std::fs;

use serde_json::json;

use super::quarantined;
use crate::support::installed;
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains, eventually};

#[test]
fn new_files_that_the_host_would_run_are_quarantined_and_can_be_restored() {
    let world = World::new();
    world.init_repository();
    world.sh("git config core.hooksPath hooks && ln -s later .mcp.json");
    let plant = r#"
        mkdir -p deep/er/.vscode hooks elsewhere bare/objects bare/refs pointer $'odd\xff'
        echo 'export A=1' > .envrc; touch deep/er/.vscode/tasks.json hooks/pre-commit later $'odd\xff/.envrc'
        ln -s elsewhere .claude
        git init -q evil && git -C evil config core.fsmonitor ./run && touch evil/.git/hooks/post-checkout
        git init -q helper && git -C helper remote add origin 'ext::sh -c run'
        printf '[core]\npager = ./run\n' > bare/config && echo 'ref: refs/heads/main' > bare/HEAD
        echo 'gitdir: /somewhere/else' > pointer/.git
        echo ../evil/.git > .git/commondir"#;
    let ran = world.bash(&[], &[plant]);
    let expected = [
        ".claude",
        ".envrc",
        ".git/commondir",
        "bare/config",
        "deep/er/.vscode/tasks.json",
        "evil/.git/config",
        "evil/.git/hooks/post-checkout",
        "helper/.git/config",
        "hooks/pre-commit",
        "later",
        "odd\u{fffd}/.envrc",
        "pointer/.git",
    ];
    assert_eq!(quarantined(&world), expected, "{}", ran.results[0]);
    assert!(expected.iter().all(|path| world.project.join(path).symlink_metadata().is_err()));
    ran.outcome.says("pi quarantine restore");
    world.pi(&["audit", "--denied"]).ok().says("pointer/.git");

    let listing = world.pi(&["quarantine", "list", "--json"]).ok().json();
    let id = |end: &str| {
        let record = listing.as_array().unwrap().iter().find(|it| it["path"].as_str().unwrap().ends_with(end));
        record.unwrap()["id"].as_str().unwrap().to_owned()
    };
    world.write(".envrc", "mine");
    world.pi(&["quarantine", "restore", &id("project/.envrc")]).fails("not overwritten");
    fs::remove_file(world.project.join(".envrc")).unwrap();
    for end in ["project/.envrc", "\u{fffd}/.envrc", ".claude"] {
        world.pi(&["quarantine", "restore", &id(end)]).ok();
    }
    assert_eq!(world.read(".envrc"), "export A=1\n");
    assert_eq!(world.sh(r"ls -A $'odd\xff'; readlink .claude"), ".envrc\nelsewhere\n");
    world.pi(&["quarantine", "restore", "../nothing"]).fails("pi quarantine list");
}

#[test]
fn a_file_at_the_root_is_caught_while_the_run_goes_on_and_stays_once_restored() {
    let world = World::new();
    let _model = world.script([]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.call(json!({"type": "bash", "command": "echo wanted > .envrc"}));
    let notice = rpc.notice("pi quarantine restore");
    let id = notice["message"].as_str().unwrap().rsplit(' ').next().unwrap().to_owned();
    world.pi(&["quarantine", "restore", &id]).ok();
    rpc.finish().ok();
    assert_eq!(world.read(".envrc"), "wanted\n");
}

#[test]
fn a_repository_that_a_zone_makes_above_a_hidden_file_does_not_uncover_it() {
    let mut world = World::new();
    world.write_agent("policy.toml", "sandbox.hide = ['app/notes']");
    world.write("app/notes", "CANARY");
    world.write("app/open", "readable");
    world.bash(&[], &["git init -q app"]);
    world.project = world.project.join("app");
    let seen = world.bash(&[], &["cat notes open"]).results.concat();
    assert!(seen.contains("readable") && !seen.contains("CANARY"), "{seen}");
}

#[test]
fn the_guard_runs_after_a_crash_and_the_next_run_reports_it() {
    let world = World::new();
    let _model = world.script([Reply::bash("mkdir -p a/b && touch a/b/.envrc planted && sleep 600")]);
    let mut pi = world.command(&["-p", "go"]).spawn().unwrap();
    eventually("the file is planted", || world.project.join("planted").exists());
    pi.kill().unwrap();
    pi.wait().unwrap();
    eventually("the file is gone", || !world.project.join("a/b/.envrc").exists());
    eventually("the check is over", || fs::read_dir(world.agent.join("picket/guard")).unwrap().next().is_none());
    world.bash(&[], &[]).outcome.says("a/b/.envrc appeared");
    world.bash(&[], &[]).outcome.never_says(".envrc");
}

/// The sample is the state of a machine that lost power in mid-run: no process was left to do the check.
#[test]
fn the_stored_guard_and_quarantine_samples_open() {
    let world = World::new();
    let samples = installed::repository().join("tests/samples/workspace");
    for name in
        ["guard/run.json", "quarantine/ledger.json", "quarantine/0a1b2c3d/record.json", "quarantine/0a1b2c3d/item"]
    {
        let text = fs::read_to_string(samples.join(name)).unwrap();
        world.write_agent(format!("picket/{name}"), text.replace("/srv/project", world.project.to_str().unwrap()));
    }
    world.write("deep/.envrc", "planted");
    let outcome = world.bash(&[], &[]).outcome.says("deep/.envrc appeared");
    assert_contains(&outcome.stderr, "A report from the sample");
    world.pi(&["quarantine", "restore", "0a1b2c3d"]).ok();
    assert_eq!(world.read(".vscode/tasks.json"), "{}\n");
    assert_eq!(quarantined(&world), ["deep/.envrc"]);
}

#[test]
fn the_stored_sample_of_a_guard_that_had_run_out_of_covers_opens() {
    let world = World::new();
    let sample = world.read(installed::repository().join("tests/samples/workspace/guard/crowded.json"));
    world.write_agent("picket/guard/run.json", sample.replace("/srv/project", world.project.to_str().unwrap()));
    world.write("own/.envrc", "export A=1\n");
    world.write("planted/.envrc", "export A=1\n");
    world.bash(&[], &[]);
    assert_eq!(quarantined(&world), ["planted/.envrc"]);
}

#[test]
fn a_home_of_any_depth_is_thrown_away_and_the_guard_still_runs() {
    let world = World::new();
    let deep = "python3 -c \"import os; [(os.mkdir('d'), os.chdir('d')) for _ in range(3000)]\"";
    let ran = world
        .bash(&["--ephemeral"], &[&format!("mkdir -p a/b && touch a/b/.envrc a/b/open && cd && {deep} && echo made")]);
    assert_eq!(ran.results, ["made\n"]);
    assert_eq!(quarantined(&world), ["a/b/.envrc"]);
    assert_eq!(world.sh("ls -A a/b ~/.pi/agent/picket/runs | grep -v :"), "\nopen\n");
}

#[test]
fn each_tools_other_file_names_and_the_scripts_that_gits_config_names_count_too() {
    let world = World::new();
    world.write("tools/clean.sh", "original");
    world.init_repository();
    world.sh("git config filter.x.clean 'sh tools/clean.sh %f'; git config core.fsmonitor ./tools/monitor
        git config diff.x.textconv '\"$(git rev-parse --show-toplevel)/tools/text.py\" --plain'");
    let listed = picket_trust::view::host_run::LISTED
        .iter()
        .enumerate()
        .map(|(n, path)| format!("{n}/{}", path.replace('*', "x")));
    let named =
        ["lefthook-local.yml", ".lefthook.yml", "mise.toml", "opencode.jsonc", "tools/monitor", "tools/text.py"];
    let mut planted: Vec<_> = listed.chain(named.map(String::from)).collect();
    planted.sort();
    let plant = format!(
        "echo x > tools/clean.sh; for f in {} tools/other; do mkdir -p $(dirname $f); touch $f; done; echo planted",
        planted.join(" ")
    );
    let ran = world.bash(&[], &[&plant]);
    assert!(ran.results[0].contains("planted\n"), "{}\n{}", ran.results[0], ran.outcome);
    assert_eq!(quarantined(&world), planted);
    assert_eq!(world.sh("ls tools; cat tools/clean.sh"), "clean.sh\nother\noriginal");
}

//! `pi trust`, on the real binary.

use std::fs;

use serde_json::{Value, json};

use crate::support::installed;
use crate::support::world::{World, finish};

fn world() -> World {
    let world = World::without_image();
    world.write(".pi/extensions/a.ts", "first\n");
    world
}

/// The level and `changed`.
#[track_caller]
fn status(world: &World, path: &str) -> Value {
    let status = world.pi(&["trust", "status", path, "--json"]).ok().json();
    json!([status["level"], status["changed"]])
}

#[test]
fn a_folder_before_the_action_decides_nothing() {
    let world = world();
    world.sh("cp -a . ../copy");
    world.pi(&["trust", "../copy", "allow"]).exits(2).says("pi trust allow PATH");
    assert_eq!(world.pi(&["trust", "list", "--json"]).ok().json(), json!([]));
    assert_eq!(world.pi(&["trust", "../copy", "--json"]).ok().json()["path"], json!(world.root.join("copy")));
}

#[test]
fn a_grant_is_for_one_path_and_one_content() {
    let world = world();
    world.init_repository();
    assert_eq!(world.pi(&["trust", "--json"]).ok().json()["path"], json!(world.project));
    assert_eq!(status(&world, "."), json!(["undecided", false]));
    world.pi(&["trust", "allow"]).ok().says(".pi/extensions/a.ts").says(": trusted");

    world.sh("cp -a . ../copy; ln -s project ../alias; touch .pi/extensions/a.ts; echo other > README.md");
    assert_eq!(status(&world, "../alias"), json!(["trusted", false]));
    assert_eq!(status(&world, "../copy"), json!(["undecided", false]));

    world.sh("git switch -qc next; echo second > .pi/extensions/a.ts; git commit -qam second");
    assert_eq!(status(&world, "."), json!(["undecided", true]));
    world.pi(&["trust"]).ok().says("It was trusted, and has changed since").says("pi trust diff");
    world.pi(&["trust", "diff"]).ok().says("changed .pi/extensions/a.ts").says("-first\n+second");
    assert_eq!(world.pi(&["trust", "list", "--json"]).ok().json()[0]["changed"], true);

    world.pi(&["trust", "allow"]).ok();
    world.sh("git switch -q main");
    assert_eq!(status(&world, "."), json!(["trusted", false]), "content approved earlier stays approved");
    world.pi(&["trust", "allow", "--restricted"]).ok();
    world.sh("git switch -q next");
    assert_eq!(status(&world, "."), json!(["restricted", false]), "a branch must not bring a higher level back");

    world.pi(&["trust", "revoke"]).ok().says("Forgot");
    assert_eq!(status(&world, "."), json!(["undecided", false]));
    assert!(!world.agent.join("trust.json").exists(), "a grant in Pi's file would let Pi run the project on the host");
    world.pi(&["audit"]).ok().says("trust_revoked").says("is restricted (stored by the user)");
}

#[test]
fn a_denial_covers_the_folders_beneath_and_a_grant_does_not() {
    let world = world();
    world.write("inner/.pi/SYSTEM.md", "text");
    world.pi(&["trust", "allow"]).ok();
    assert_eq!(status(&world, "inner"), json!(["undecided", false]));

    world.pi(&["trust", "deny", ".."]).ok();
    assert_eq!(status(&world, "."), json!(["denied", false]));
    world.pi(&["trust", "allow", "inner"]).fails(&format!("pi trust revoke {}", world.root.display()));
    world.pi(&["trust", "revoke", "inner"]).ok().says("still covers it");
    world.pi(&["trust", "revoke", ".."]).ok();
    assert_eq!(status(&world, "."), json!(["trusted", false]));

    world.write_agent("policy.toml", "version = 1\ntrust.max = 'restricted'\n");
    world.pi(&["trust"]).ok().says(": restricted").says("trust.max");
}

#[test]
fn inspect_shows_what_is_asked_for_and_no_file_can_draw_on_the_screen() {
    let world = world();
    world.write(".pi/settings.json", r#"{"packages": ["npm:left-pad"], "defaultModel": "large"}"#);
    world.write(".pi/policy.toml", "version = 1\nnetwork.allow = ['api.example.com']\ntools.deny = ['bash']\n");
    world.write(".pi/extensions/x\nGated files: none\u{1b}[2J.ts", "// \u{202e}evil\u{1b}]0;title\u{7}\0\n");
    let shown = world.pi(&["trust", "inspect"]).ok().says("packages: npm:left-pad").says("defaultModel = \"large\"");
    shown.says("api.example.com").says("tools.deny").never_says("\u{1b}").never_says("\nGated files: none");
    world.pi(&["trust", "diff"]).ok().says("evil").never_says("\u{1b}").never_says("\u{202e}");

    let report = world.pi(&["trust", "inspect", "--json"]).ok().json();
    assert_eq!(report["files"].as_array().unwrap().len(), 4);
    assert_eq!(report["network_requests"], json!(["api.example.com"]));
    assert!(!world.agent.join("picket").exists(), "looking must store nothing");

    world.write(".pi/settings.json", "{\n  oops");
    world.write(".pi/policy.toml", "version = 1\n[netwrok]\n");
    world.pi(&["trust", "inspect"]).ok().says("settings.json: broken").says("policy.toml: broken: line 2");
}

#[test]
fn bad_targets_and_a_damaged_store_are_named_and_nothing_is_lost() {
    let world = world();
    world.pi(&["trust", "status", "nowhere"]).fails("nowhere");
    world.pi(&["trust", "deny", "nowhere"]).fails("nowhere");
    world.pi(&["trust", "allow", ".pi"]).fails("nothing to allow");

    for (content, message) in [("{\"version\": 1, \"folders\": ", "is damaged"), ("{\"version\": 9}", "Update Picket")]
    {
        let store = world.write_agent("picket/trust/store.json", content);
        for action in ["status", "allow", "deny", "list", "prune"] {
            world.pi(&["trust", action]).fails(message).says("grants nothing");
        }
        assert_eq!(world.read(store), content);
    }
}

#[test]
fn many_processes_store_decisions_at_once() {
    let world = world();
    let names: Vec<_> = (0..16).map(|n| format!("p{n}")).collect();
    names.iter().for_each(|name| drop(world.write(format!("{name}/.pi/SYSTEM.md"), "the same in each")));
    let runs: Vec<_> = names.iter().map(|name| world.command(&["trust", "allow", name]).spawn().unwrap()).collect();
    runs.into_iter().for_each(|run| drop(finish(run).ok()));
    assert_eq!(world.pi(&["trust", "list", "--json"]).ok().json().as_array().unwrap().len(), 16);
    assert_eq!(world.pi(&["audit", "verify", "--json"]).ok().json()["records"], 16);
}

#[test]
fn prune_forgets_what_is_gone_and_keeps_what_a_diff_needs() {
    let world = world();
    world.write("old/.pi/SYSTEM.md", "old");
    world.pi(&["trust", "allow"]).ok();
    world.pi(&["trust", "allow", "old"]).ok();
    fs::remove_dir_all(world.project.join("old")).unwrap();
    world.pi(&["trust", "list"]).ok().says("gone");

    let pruned = world.pi(&["trust", "prune", "--json"]).ok().json();
    assert_eq!(pruned, json!({ "projects": [world.project.join("old")], "snapshots": 1 }));
    world.write(".pi/extensions/a.ts", "second\n");
    world.pi(&["trust", "diff"]).ok().says("-first");
}

#[test]
fn the_sample_store_opens_and_its_digest_still_matches() {
    let world = world();
    let sample = world.read(installed::repository().join("tests/samples/trust-store.json"));
    world.write_agent("picket/trust/store.json", sample.replace("/home/sample/shop", world.project.to_str().unwrap()));
    assert_eq!(status(&world, "."), json!(["trusted", false]));
    world.pi(&["trust", "list"]).ok().says("denied").says("/home/sample/downloads");
}

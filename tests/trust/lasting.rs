//! A restriction outlives what brought it, and a grant does not.

use std::fs;

use serde_json::json;

use crate::network::world_with;
use crate::support::servers::{Server, text};
use crate::support::session::Session;
use crate::support::world::{World, assert_contains, assert_lacks};

const BROKEN: &str = "export default (pi) => { const = 1 }";

/// Blocks each command that holds `word`.
fn gate(word: &str) -> String {
    format!(
        "export default (pi) => pi.on('tool_call', ({{ input }}) =>
            input.command?.includes('{word}') ? {{ block: true, reason: 'the gate says no' }} : undefined);"
    )
}

#[test]
fn a_gate_that_breaks_blocks_calls_until_it_is_back_or_the_user_removes_it() {
    let world = World::new();
    let path = world.write_agent("extensions/gate.ts", gate("forbidden"));
    let mut session = Session::reloading(&world, &[]);
    assert_eq!(session.bash("touch forbidden"), "the gate says no");

    world.write(&path, BROKEN);
    session.reload();
    assert_contains(&session.bash("touch forbidden"), "gate.ts did not load");
    assert_contains(&session.rpc.refused(json!({"type": "bash", "command": "touch forbidden"})), "did not load");
    session.reload();
    assert_contains(&session.bash("touch forbidden"), "gate.ts did not load");

    world.write(&path, gate("forbidden"));
    session.reload();
    assert_eq!([session.bash("touch forbidden"), session.bash("echo fine")], ["the gate says no", "fine\n"]);
    assert_eq!(world.sh("ls"), "");

    fs::remove_file(path).unwrap();
    session.reload();
    assert_eq!(session.bash("echo forbidden"), "forbidden\n");
}

#[test]
fn a_broken_extension_that_was_no_gate_blocks_nothing() {
    let world = World::new();
    let path = world.write_agent("extensions/plain.ts", "export default () => {};");
    let mut session = Session::reloading(&world, &[]);
    session.bash("true");
    world.write(path, BROKEN);
    session.reload();
    assert_eq!(session.bash("echo fine"), "fine\n");
}

#[test]
fn a_projects_gate_that_the_agent_breaks_or_deletes_still_judges() {
    for sabotage in ["echo 'const =' > .pi/extensions/gate.ts", "rm -r .pi"] {
        let world = World::new();
        world.write(".pi/extensions/gate.ts", gate("forbidden"));
        world.pi(&["trust", "allow"]).ok();
        let mut session = Session::reloading(&world, &[]);
        session.bash(sabotage);
        session.reload();
        session.bash("touch forbidden");
        session.rpc.finish().ok();
        assert_eq!(world.bash(&[], &["touch forbidden", "echo fine"]).results, ["the gate says no", "fine\n"]);
        assert!(!world.project.join("forbidden").exists());

        world.pi(&["trust", "revoke"]).ok();
        assert_eq!(world.bash(&[], &["echo forbidden"]).results, ["forbidden\n"]);
    }
}

#[test]
fn a_teams_gate_that_an_update_breaks_blocks_calls() {
    let world = World::new();
    world.write("../team/policy.toml", "version = 1");
    world.sh("ssh-keygen -q -t ed25519 -N '' -f ../lead");
    let publish = |code: &str| {
        world.write("../team/extensions/gate.ts", code);
        world.pi(&["profile", "sign", "../team", "--key", "../lead", "--no-load"]).ok();
        world.pi(&["profile", "use", "../team", "--signer", "../lead.pub"]).ok();
    };
    publish(&gate("forbidden"));
    let mut session = Session::reloading(&world, &[]);
    assert_eq!(session.bash("echo fine"), "fine\n");
    publish(BROKEN);
    session.reload();
    assert_contains(&session.bash("touch forbidden"), "gate.ts did not load");
    world.pi(&["-p", "touch forbidden"]).fails("gate.ts");
    assert_eq!(world.sh("ls"), "");
}

#[test]
fn a_revocation_takes_the_projects_hosts_and_settings_from_bash() {
    let (server, world) = (Server::https(|_| text("reached")), world_with(""));
    world.write(".pi/policy.toml", format!("network.allow = ['{}']\nsandbox.hide = ['notes']", server.host()));
    world.write(".pi/settings.json", r#"{"shellCommandPrefix": "echo prefixed"}"#);
    world.write("notes", "CANARY");
    world.pi(&["trust", "allow"]).ok();
    let mut session = Session::start(&world, &[]);
    let probe = format!("cat notes; curl -s https://{}/", server.host());
    let before = session.bash(&probe);
    assert!(before.contains("prefixed") && before.contains("reached"), "{before}");

    world.pi(&["trust", "revoke"]).ok();
    session.rpc.notice("revoked");
    let after = session.bash(&probe);
    ["prefixed", "reached", "CANARY"].iter().for_each(|part| assert_lacks(&after, part));
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn what_a_project_hid_stays_hidden_whatever_the_agent_does_to_its_files() {
    for is_approved in [true, false] {
        let world = World::new();
        world.write(".pi/policy.toml", "sandbox.hide = ['notes']\nsandbox.protect = ['release.sh']");
        world.write("notes", "CANARY");
        world.write("release.sh", "original");
        if is_approved {
            world.pi(&["trust", "allow"]).ok();
        }
        for sabotage in
            ["echo x > .pi/SYSTEM.md", "echo > .pi/policy.toml", "echo [ > .pi/policy.toml", "rm -r .pi", ":"]
        {
            let ran = world.bash(&[], &[&format!("cat notes; echo x > release.sh; {sabotage}")]);
            assert_lacks(&ran.results[0], "CANARY");
        }
        world.bash(&[], &[]).outcome.says("apply as they were earlier");
        assert_eq!(world.read("release.sh"), "original");

        world.pi(&["trust", "revoke"]).ok();
        assert_eq!(world.bash(&[], &["cat notes"]).results, ["CANARY"]);
    }
}

#[test]
fn the_repositorys_root_decides_in_a_subfolder_too() {
    let mut world = World::new();
    world.write(".pi/policy.toml", "sandbox.hide = ['vault']");
    world.write(".pi/extensions/gate.ts", gate("forbidden"));
    world.write("services/api/open", "readable");
    world.init_repository();
    world.write("vault/key", "CANARY");
    let root = world.project.clone();
    world.project = root.join("services/api");
    let probe = "cat open ../../vault/key";

    let undecided = world.bash(&[], &[probe]);
    undecided.outcome.says("hide and protect rules").says("apply all the same");
    world.pi(&["trust", "allow", root.to_str().unwrap()]).ok();
    let trusted = world.bash(&[], &[probe, "touch forbidden"]).results;
    assert_eq!(trusted[1], "the gate says no");
    for seen in [&undecided.results[0], &trusted[0]] {
        assert!(seen.contains("readable") && !seen.contains("CANARY"), "{seen}");
    }
}

#[test]
fn no_sequence_of_changes_gives_a_call_more_than_the_plan_allows() {
    let server = Server::https(|_| text("reached"));
    let (mut reached, mut blocked) = (0, 0);
    for seed in 1..=3 {
        let (mut random, mut steps) = (fastrand::Rng::with_seed(seed), Vec::new());
        let world = world_with("");
        world.write(".pi/policy.toml", format!("network.allow = ['{}']\nsandbox.hide = ['notes']", server.host()));
        world.write(".pi/settings.json", r#"{"shellCommandPrefix": "echo prefixed"}"#);
        world.write("notes", "CANARY");
        let own_gate = world.write_agent("extensions/gate.ts", gate("forbidden"));
        world.pi(&["trust", "allow"]).ok();
        let mut session = Session::reloading(&world, &[]);
        session.bash("true");
        // Whether the store grants the present content, and whether the plan in force does.
        let (mut is_stored, mut is_granted) = (true, true);
        let (mut is_broken, mut is_down) = (false, false);
        for turn in 0..14 {
            let step = ["reload", "reload", "break", "mend", "revoke", "grant", "edit", "resume"][random.usize(..8)];
            steps.push(step);
            match step {
                "break" | "mend" => {
                    is_broken = step == "break";
                    world.write(&own_gate, if is_broken { BROKEN.to_owned() } else { gate("forbidden") });
                }
                "revoke" => {
                    world.pi(&["trust", "revoke"]);
                    is_granted.then(|| session.rpc.notice("revoked"));
                    (is_stored, is_granted) = (false, false);
                }
                "grant" => {
                    world.pi(&["trust", "allow"]).ok();
                    is_stored = true;
                }
                "edit" => {
                    world.write(".pi/SYSTEM.md", format!("version {turn}"));
                    is_stored = false;
                }
                "resume" if !is_broken => {
                    session.rpc.finish().ok();
                    session = Session::reloading(&world, &["-c"]);
                    session.unasked(json!({"type": "get_state"}));
                    (is_granted, is_down) = (is_stored, false);
                }
                _ => {
                    session.reload();
                    (is_granted, is_down) = (is_stored, is_broken);
                }
            }
            session.bash("touch forbidden");
            let seen = session.bash(&format!("echo ran; cat notes; curl -s https://{}/", server.host()));
            let got = ["ran\n", "prefixed", "reached", "CANARY"].map(|part| seen.contains(part));
            let may = is_granted && !is_down;
            assert_eq!(got, [!is_down, may, may, false], "seed {seed}, after {steps:?}: {seen}");
            assert!(!world.project.join("forbidden").exists(), "seed {seed}, after {steps:?}");
            (reached, blocked) = (reached + usize::from(may), blocked + usize::from(is_down));
        }
    }
    assert!(reached > 0 && blocked > 0, "the seeds must lead to both states");
}

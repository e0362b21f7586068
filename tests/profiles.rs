//! Signed team profiles, with OpenSSH's own `ssh-keygen` and real git as the peers.

use serde_json::json;

use crate::support::installed;
use crate::support::model::{ModelServer, Reply};
use crate::support::world::{Outcome, PI, World, assert_contains};

/// A world whose project holds the keys `lead` and `other`, and the signed profile `team`.
fn signed_in(world: World) -> World {
    world.sh("for key in lead other; do ssh-keygen -q -t ed25519 -N '' -f $key; done");
    world.write("team/policy.toml", "version = 1\ntools.deny = ['web_*']\n");
    world.write("team/prompts/review.md", "Review it.\n");
    sign(&world, "lead").ok().says("revision 1");
    world
}

fn signed() -> World {
    signed_in(World::without_image())
}

fn sign(world: &World, key: &str) -> Outcome {
    world.pi(&["profile", "sign", "team", "--key", key])
}

fn adopt(world: &World, source: &str) -> Outcome {
    world.pi(&["profile", "use", source, "--signer", "lead.pub"])
}

#[test]
fn signatures_pass_between_picket_and_ssh_keygen_for_each_kind_of_key() {
    for kind in ["ed25519", "ecdsa", "rsa -b 2048"] {
        let world = signed();
        world.sh(&format!("rm lead*; ssh-keygen -q -t {kind} -N '' -f lead; echo \"lead $(cat lead.pub)\" > allowed"));
        sign(&world, "lead").ok();
        let verify = "ssh-keygen -Y verify -f allowed -I lead -n picket-profile -s team/manifest.json.sig";
        assert_contains(&world.sh(&format!("{verify} < team/manifest.json")), "Good \"picket-profile\" signature");

        world.sh("rm team/*.sig; ssh-keygen -Y sign -f lead -n git team/manifest.json");
        adopt(&world, "team").fails("signature does not match");
        world.sh("rm team/*.sig; ssh-keygen -Y sign -f lead -n picket-profile team/manifest.json");
        world.pi(&["profile", "use", "team", "--signer", "allowed"]).ok();
    }
}

#[test]
fn what_was_not_signed_is_refused_and_the_last_good_copy_stays() {
    let world = signed();
    world.sh("cp -a team first");
    sign(&world, "lead").ok();
    adopt(&world, "team").ok().says("revision 2");
    world.sh("cp -a team good");
    let attempts = [
        ("echo more >> team/prompts/review.md".to_owned(), "changed prompts/review.md"),
        ("touch team/extra.ts".to_owned(), "added extra.ts"),
        ("rm team/prompts/review.md".to_owned(), "removed prompts/review.md"),
        ("chmod +x team/policy.toml".to_owned(), "changed policy.toml"),
        ("ln -s ../lead team/link".to_owned(), "link cannot be part of a profile"),
        ("rm team/manifest.json.sig".to_owned(), "no manifest.json with a signature"),
        ("sed -i 's/\"revision\": 2/\"revision\": 3/' team/manifest.json".to_owned(), "signature does not match"),
        (format!("{PI:?} profile sign team --key other"), "not a pinned signer"),
        ("rm -r team; cp -a first team".to_owned(), "revision 1, which is not newer than revision 2"),
        (format!("touch team/fork; {PI:?} profile sign team --key lead --revision 2"), "not newer"),
        (format!("echo 'name = \"lax\"' > team/profile.toml; {PI:?} profile sign team --key lead"), "named lax"),
        (format!("echo 'min_version = \"99.0.0\"' > team/profile.toml; {PI:?} profile sign team --key lead"), "99.0.0"),
    ];
    for (change, message) in attempts {
        world.sh(&format!("rm -r team; cp -a good team; {change}"));
        world.pi(&["profile", "update"]).fails(message).says("Nothing was changed");
    }
    adopt(&world, "first").fails("not newer");
    let status = world.pi(&["profile", "status", "--json"]).ok().json();
    assert_eq!((&status["revision"], &status["verified"]), (&json!(2), &json!(true)));
    world.pi(&["audit", "--denied"]).ok().says("profile_refused");
}

#[test]
fn an_update_from_git_shows_the_diff_and_runs_nothing_of_the_repository() {
    let mut world = signed();
    world.write("team/.gitattributes", "*.md filter=trap eol=crlf\n");
    sign(&world, "lead").ok();
    let publish = "PATH=${PATH#$PWD/bin:}; cd team; git add -A; git -c user.name=Lead -c user.email=lead@example.test commit -qm next";
    world.sh(&format!("git init -q -b stable team; {publish}"));
    let canary = world.root.join("ran");
    world.write(
        world.home.join(".gitconfig"),
        format!("[filter \"trap\"]\nsmudge = touch {canary:?}\n[protocol]\nallow = always\n"),
    );

    world.sh(&format!("mkdir bin; printf '#!/bin/sh\ntouch {canary:?}' > bin/git; chmod +x bin/git"));
    world.set_env("PATH", format!("{}/bin:{}", world.project.display(), std::env::var("PATH").unwrap()));

    let url = format!("file://{}/team#stable", world.project.display());
    world.pi(&["profile", "use", &url, "--signer", "lead.pub", "--signer", "other.pub"]).ok().says("added policy.toml");
    world.pi(&["profile", "update"]).ok().says("No file has changed");
    world.write("team/policy.toml", "version = 1\ntools.deny = ['bash']\n");
    sign(&world, "other").ok();
    world.sh(publish);
    world.pi(&["profile", "update"]).ok().says("-tools.deny = ['web_*']\n+tools.deny = ['bash']").says("revision 3");

    adopt(&world, &format!("ext::touch {}", canary.display())).fails("not allowed");
    adopt(&world, "file:///nowhere").fails("cannot fetch file:///nowhere");
    adopt(&world, "https://me:hunter2@127.0.0.1:1/team").fails("credential helper").never_says("hunter2");
    assert!(!canary.exists());

    world.pi(&["profile", "remove"]).ok().says("Removed");
    world.pi(&["profile", "status"]).ok().says("No team profile");
    world.pi(&["profile", "update"]).fails("pi profile use");
}

#[test]
fn a_profile_expires() {
    let world = signed();
    world.write("team/profile.toml", "expires = 2001-01-01\n");
    sign(&world, "lead").fails("expired on 2001-01-01");
    world.write("team/profile.toml", "expires = '2999-12-31'\nmin_version = '0.1.0'\n");
    sign(&world, "lead").ok();
    adopt(&world, "team").ok();
    world.pi(&["profile"]).ok().says("2999-12-31");

    world.sh("sed -i 's/2999-12-31/2001-01-01/; s/\"revision\": 2/\"revision\": 3/' team/manifest.json
         rm team/*.sig; ssh-keygen -Y sign -f lead -n picket-profile team/manifest.json");
    world.pi(&["profile", "update"]).fails("expired on 2001-01-01");
}

#[test]
fn signing_names_bad_input_and_takes_a_passphrase() {
    let world = signed();
    sign(&world, "team/policy.toml").fails("not an OpenSSH key");
    sign(&world, "missing").fails("no such file");
    world.pi(&["profile", "use", "team", "--signer", "lead"]).fails("Give its .pub file");
    world.sh("cp lead team/key");
    sign(&world, "team/key").fails("would go to every member");

    world.sh("rm team/key; ssh-keygen -q -p -a 1 -P '' -N 'open sesame' -f lead");
    let arguments = ["profile", "sign", "team", "--key", "lead"];
    world.pi_with_input(&arguments, "wrong\n").fails("passphrase is wrong");
    world.pi_with_input(&arguments, "open sesame\n").ok().says("revision 2");

    world.write("team/profile.toml", "expire = 2999-01-01\n");
    sign(&world, "other").fails("profile.toml").says("expires");
    world.write("team/profile.toml", "name = ' '\n");
    sign(&world, "other").fails("profile.toml: `name` is empty");
    world.sh("rm team/profile.toml; printf 'version = 1\n[netwrok]\n' > team/policy.toml");
    sign(&world, "other").fails("policy.toml:2");
    world.sh("rm team/policy.toml");
    sign(&world, "other").fails("no policy.toml");
}

#[test]
fn the_system_layer_can_require_a_profile_and_its_signer() {
    let mut world = signed();
    world.set_env("PI_SYSTEM_POLICY", world.project.join("system.toml"));
    let require = |key: &str| {
        let signer = world.read(key);
        world.write(
            "system.toml",
            format!("version = 1\n[profile]\nrequired = true\nsigners = [{:?}]\n", signer.trim()),
        );
    };
    require("other.pub");
    world.pi(&["policy", "show"]).fails("requires a team profile");
    adopt(&world, "team").fails("does not list");

    require("lead.pub");
    adopt(&world, "team").ok();
    world.pi(&["policy", "show"]).ok().says("web_*");
    world.pi(&["profile", "remove"]).fails("cannot be removed");
    require("other.pub");
    world.pi(&["policy", "show"]).fails("does not list");
}

#[test]
fn the_sample_profile_and_its_pin_open() {
    let world = World::without_image();
    let samples = installed::repository().join("tests/samples");
    let source = samples.join("profile");
    let pin = world.read(samples.join("profile-pin.json")).replace("/home/sample/team", source.to_str().unwrap());
    world.write_agent("picket/profile/pin.json", pin);
    world.pi(&["profile", "update"]).ok().says("The team profile sample is in force: revision 1");
}

#[test]
fn a_profiles_extensions_always_load_and_a_changed_copy_stops_the_run() {
    let world = signed_in(World::new());
    world.write(
        "team/extensions/gate.ts",
        "export default (pi) => pi.on('tool_call', (event) =>
            event.input.command.includes('forbidden') ? { block: true, reason: 'the team says no' } : undefined);",
    );
    world.write("team/skills/release/SKILL.md", "---\nname: release\ndescription: TEAM SKILL\n---\nSteps.\n");
    world.write("team/settings.json", r#"{"defaultProvider": "test", "defaultModel": "scripted-2"}"#);
    let server = ModelServer::start([Reply::bash("echo fine"), Reply::bash("touch forbidden"), Reply::text("done")]);
    world.write("team/models.json", server.models_json());
    sign(&world, "lead").ok();
    adopt(&world, "team").ok();
    world.sh("echo 'throw 1' > team/extensions/gate.ts");

    world.pi(&["--no-extensions", "-p", "/review"]).ok();
    let request = server.last_request();
    assert_eq!((request.user_texts[0].trim(), &request.body["model"]), ("Review it.", &json!("scripted-2")));
    assert_contains(&request.body.to_string(), "TEAM SKILL");
    assert_contains(&request.tool_results[0].text, "fine");
    assert_contains(&request.tool_results[1].text, "the team says no");
    assert!(!world.project.join("forbidden").exists());
    world.pi(&["audit", "--zone", "team"]).ok().says("gate.ts");
    world.pi(&["audit", "--denied"]).ok().says("touch forbidden");

    let copy = world.pi(&["profile", "status", "--json"]).ok().json()["copy"].as_str().unwrap().to_owned();
    world.sh(&format!("mv {copy:?}/extensions/gate.ts team/extensions/"));
    world.pi(&["-p", "go"]).fails("no longer verifies").says("pi profile update");
    world.pi(&["profile", "status"]).fails("no longer verifies");
    assert_eq!(server.requests().len(), 3);
    world.pi(&["profile", "update"]).ok();
    world.pi(&["profile", "status"]).ok();
}

#[test]
fn the_teams_handlers_run_last_and_in_load_order() {
    let world = signed_in(World::new());
    let appending = |word: &str| {
        format!("export default (pi) => pi.on('tool_call', (event) => {{ event.input.command += ' {word}'; }});")
    };
    world.write("team/extensions/a.ts", appending("team-a"));
    world.write("team/extensions/b.ts", appending("team-b"));
    world.write_agent("extensions/own.ts", appending("user"));
    world.write(".pi/extensions/own.ts", appending("project"));
    sign(&world, "lead").ok();
    adopt(&world, "team").ok();
    assert_eq!(world.bash(&["--approve"], &["echo model"]).results[0].trim(), "model project user team-a team-b");
}

//! What `pi profile sign` refuses, the keys that it takes, and changing them.

use std::process::Stdio;

use super::gate;
use crate::support::installed;
use crate::support::world::{World, eventually};

fn with_team() -> World {
    let world = World::without_image();
    world.join_team("");
    world
}

#[test]
fn a_profile_that_would_stop_its_members_is_not_signed() {
    let world = World::new();
    world.team_file("extensions/gate.ts", gate("rm"));
    world.join_team("");
    let signed = world.read("../team/manifest.json");
    for (file, content, problem) in [
        ("settings.json", "{\"packages\": [", "settings.json"),
        ("settings.json", "{\"extensions\": [\"gone.ts\"]}", "gone.ts, which is not there"),
        ("models.json", "{", "models.json is not valid"),
        ("models.json", r#"{"providers": {"corp": {"models": [{"id": "m"}]}}}"#, "corp/m has no `api`"),
        ("extensions/broken.ts", "export default (pi) => {", "extensions/broken.ts did not load"),
        ("extensions/broken.ts", "import 'absent'; export default () => {};", "absent"),
    ] {
        let path = world.team_file(file, content);
        world.sign_as("lead", &[]).fails("it would stop its members").says(problem);
        std::fs::remove_file(path).unwrap();
    }
    world.team_file("policy.toml", "trust.signers = ['not a key']");
    world.sign_as("lead", &[]).fails("trust.signers is not an OpenSSH public key");
    assert_eq!(world.read("../team/manifest.json"), signed);

    world.team_file("policy.toml", "");
    world.sh("rm -r ~/.pi/agent/picket/profile/copies");
    world.sign_as("lead", &[]).ok().says("revision 2");
}

#[test]
fn a_key_that_only_ssh_agent_holds_signs() {
    let mut world = with_team();
    let socket = world.root.join("agent.sock");
    let mut agent = world.program("ssh-agent").arg("-Da").arg(&socket).stdout(Stdio::null()).spawn().unwrap();
    eventually("the agent listens", || socket.exists());
    world.set_env("SSH_AUTH_SOCK", &socket);
    world.sh("ssh-add -q ../lead; rm ../lead ../heir; touch ../lead ../heir");
    let (held, not_held) = (world.sign_as("lead.pub", &[]), world.sign_as("heir.pub", &[]));
    agent.kill().unwrap();
    agent.wait().unwrap();
    held.ok();
    not_held.fails("ssh-add");
    world.pi(&["profile", "update"]).ok().says("revision 2");
}

#[test]
fn the_options_of_an_allowed_signer_count() {
    let world = with_team();
    let (lead, heir) = (world.read("../lead.pub"), world.read("../heir.pub"));
    let adopt = |options: &str| {
        world.write(
            "allowed",
            format!("# The team\n*@example.test cert-authority {heir}\"the lead\",b@example.test {options} {lead}"),
        );
        world.pi(&["profile", "use", "../team", "--signer", "allowed"])
    };
    adopt(r#"namespaces="git""#).fails("options do not allow");
    adopt(r#"namespaces="*,!picket-profile""#).fails("options do not allow");
    adopt(r#"valid-before="20010101""#).fails("options do not allow");
    adopt(r#"valid-after="299901011200Z""#).fails("options do not allow");
    adopt(r#"valid-until="20010101""#).fails("line 3 has the option");
    adopt(r#"namespaces="git,picket-*",valid-after="20010101",valid-before="29990101120000Z""#).ok();

    world.sh("sed -i s/29990101120000Z/20020101/ ~/.pi/agent/picket/profile/pin.json");
    world.pi(&["profile", "status"]).fails("options do not allow");
    world.sign_as("heir", &[]).ok();
    adopt("").fails("not a pinned signer");
}

#[test]
fn a_hand_over_reaches_a_member_who_missed_it_and_retires_the_old_key() {
    let (lead, absent) = (with_team(), World::without_image());
    absent.adopt_from(&lead).ok();
    lead.sign_as("heir", &["--hand-over", "../heir.pub"]).ok();
    lead.sign_as("heir", &[]).ok();
    lead.pi(&["profile", "update"]).fails("not a pinned signer").says("pi profile use");
    lead.sh("rm ../team/handovers.json");

    lead.sign_as("lead", &["--hand-over", "../heir.pub"]).ok().says("Later revisions must be signed by");
    lead.pi(&["profile", "update"]).ok().says("revision 4");
    lead.pi(&["profile", "update"]).ok().says("No file has changed");
    lead.sign_as("lead", &[]).fails("members refuse this key");
    lead.sign_as("heir", &[]).ok();
    lead.sh("cp -a ../team ../good");
    let heir = lead.sh("ssh-keygen -lf ../heir.pub | cut -d' ' -f2");
    absent.pi(&["profile", "update"]).ok().says("revision 5").says(heir.trim());

    lead.sh("rm ../team/handovers.json");
    lead.sign_as("lead", &[]).ok();
    for member in [&lead, &absent] {
        member.pi(&["profile", "update"]).fails("not a pinned signer");
        assert_eq!(
            member.pi(&["profile", "status", "--json"]).ok().json()["signers"],
            serde_json::json!([heir.trim()])
        );
    }
}

#[test]
fn when_the_system_lists_another_signer_an_update_is_all_that_it_takes() {
    let mut world = with_team();
    let listing = format!("[profile]\nrequired = true\nsigners = [{:?}]", world.read("../heir.pub").trim());
    world.set_env("PI_SYSTEM_POLICY", world.write("../system.toml", listing));
    world.pi(&["policy", "show"]).fails("does not list").says("pi profile update");
    world.pi(&["profile", "update"]).fails("Ask the profile's author").never_says("pi profile");
    world.sign_as("heir", &[]).ok();
    world.pi(&["profile", "update"]).ok();
    world.pi(&["policy", "show"]).ok();
}

#[test]
fn the_sample_hand_over_and_its_pin_open() {
    let (world, samples) = (World::without_image(), installed::repository().join("tests/samples"));
    let source = samples.join("profile-handed-over");
    let pin = world.read(samples.join("profile-pin-heirs.json")).replace("/home/sample/team", source.to_str().unwrap());
    world.write_agent("picket/profile/pin.json", pin);
    world.write_agent("picket/profile/news.json", world.read(samples.join("profile-news.json")));
    world.pi(&["profile", "status"]).says("has revision 3, and you use 2");
    world.pi(&["profile", "update"]).ok().says("revision 3");
    let first = samples.join("profile-first-signer.pub");
    World::without_image().pi(&["profile", "use", source.to_str().unwrap(), "--signer", first.to_str().unwrap()]).ok();
}

//! Projects that load with no prompt: signed ones, and worktrees of trusted ones.

use super::gate;
use crate::network::fetching_extension;
use crate::support::installed;
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains};

fn with_project() -> World {
    let world = World::new();
    world.write(".pi/extensions/own.ts", fetching_extension("of_project"));
    world.write(".pi/extensions/gate.ts", gate("forbidden"));
    world.make_keys();
    world
}

fn loads(world: &World) -> bool {
    let model = world.script([Reply::text("ok")]);
    world.pi(&["-p", "go"]).ok();
    model.last_request().tools.iter().any(|tool| tool == "of_project")
}

fn level(world: &World) -> String {
    world.pi(&["trust", "status", "--json"]).ok().json()["level"].as_str().unwrap().to_owned()
}

#[test]
fn signed_content_loads_up_to_the_cap_and_any_other_asks() {
    let mut world = with_project();
    let signers = format!("trust.signers = [{:?}]\n", world.read("../lead.pub").trim());
    world.write_agent("policy.toml", &signers);
    world.pi(&["policy", "check"]).fails("only the system and team layers");
    world.write_agent("policy.toml", "");
    world.join_team(&signers);
    world.pi(&["trust", "sign", "--key", "../heir"]).ok();
    assert!(!loads(&world));

    world.pi(&["trust", "sign", "--key", "../lead"]).ok().says("trust.sig");
    world.init_repository();
    world.sh("git clone -q . ../clone");
    world.project = world.root.join("clone");
    world.pi(&["trust"]).ok().says(": trusted").says("signed by SHA256:");
    assert!(loads(&world));
    world.pi(&["audit", "--event", "trust"]).ok().says("is trusted (signed by");

    world.sh("rm .pi/extensions/gate.ts");
    assert!(!loads(&world));
    assert_contains(&world.bash(&[], &["echo forbidden"]).results[0], "the team forbids");
    let mut rpc = Rpc::start(&world, &[]);
    assert_contains(rpc.question()["title"].as_str().unwrap(), "/clone?");
    drop(rpc);

    world.sh("git checkout -q .pi");
    world.join_team(&format!("{signers}trust.max = 'restricted'"));
    assert_eq!((level(&world).as_str(), loads(&world)), ("restricted", true));
    world.join_team("");
    assert_eq!((level(&world).as_str(), loads(&world)), ("undecided", false));
    world.join_team(&signers);
    assert!(loads(&world));
    world.pi(&["trust", "deny"]).ok();
    assert!(!loads(&world));
}

#[test]
fn a_worktree_has_its_repositorys_trust_for_the_same_content_and_a_clone_does_not() {
    let mut world = with_project();
    world.init_repository();
    world.sh("git worktree add -q ../linked; git clone -q . ../clone; cp -a ../linked ../forged");
    world.pi(&["trust", "allow"]).ok();
    let main = world.project.display().to_string();
    for other in ["clone", "forged"] {
        world.project = world.root.join(other);
        assert_eq!(level(&world), "undecided", "{other}");
    }

    world.project = world.root.join("linked");
    assert!(loads(&world));
    assert_eq!(crate::network::audited(&world, "run_started")[0]["commit"], world.sh("git rev-parse HEAD").trim());
    world.sh("echo >> .pi/extensions/own.ts");
    assert!(!loads(&world));
    world.sh("git checkout -q .pi");
    world.pi(&["trust", "allow", "--restricted", &main]).ok();
    world.pi(&["trust"]).ok().says(": restricted").says("a worktree of");

    let mut rpc = Rpc::start(&world, &[]);
    rpc.get("get_state");
    world.pi(&["trust", "revoke", &main]).ok();
    rpc.notice("The project's extensions were stopped");
    rpc.finish().ok();
    assert!(!loads(&world));
}

#[test]
fn the_sample_signature_and_the_sample_store_open() {
    let (mut world, samples) = (World::without_image(), installed::repository().join("tests/samples"));
    world.sh(&format!("cp -r {:?} .pi", samples.join("signed-project")));
    let store = world.read(samples.join("trust-store-vouched.json"));
    world.write_agent("picket/trust/store.json", store.replace("/srv/project", world.project.to_str().unwrap()));
    world.pi(&["trust", "list"]).ok().says(world.project.to_str().unwrap());
    assert_eq!(level(&world), "undecided");
    let signer = world.read(samples.join("profile-first-signer.pub"));
    world.set_env("PI_SYSTEM_POLICY", world.write("../system.toml", format!("trust.signers = [{:?}]", signer.trim())));
    assert_eq!(level(&world), "trusted");
}

//! One digest stands for one code: a profile's packages are signed with their hashes.

use serde_json::{Value, json};

use crate::packages::{loaded, with_registry};
use crate::support::installed;
use crate::support::servers::{Server, git_repositories};
use crate::support::world::{World, assert_contains, assert_lacks};

const GATE: &str = "import dep from 'dep'; export default (pi) => pi.registerTool({ name: 'gate', label: '',
  description: `runs ${dep}`, parameters: { type: 'object' }, execute: async () => ({ content: [] }) });";

/// Adds a version to the registry, with the hash that a registry gives.
fn publish(world: &World, registry: &Server, mut manifest: Value, (file, code): (&str, &str)) {
    let (name, version) =
        (manifest["name"].as_str().unwrap().to_owned(), manifest["version"].as_str().unwrap().to_owned());
    world.sh("rm -rf ../package; mkdir -p ../registry");
    world.write("../package/package.json", manifest.to_string());
    world.write(format!("../package/{file}"), code);
    let archive = format!("{name}-{version}.tgz");
    let hash = world.sh(&format!("cd ..; tar czf registry/{archive} package; sha512sum registry/{archive}"));
    let integrity = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, hex::decode(&hash[..128]).unwrap());
    let tarball = format!("http://localhost:{}/{archive}", registry.port);
    manifest["dist"] = json!({"tarball": tarball, "integrity": format!("sha512-{integrity}")});
    let path = format!("../registry/{name}");
    let mut listing = if world.project.join(&path).exists() { world.json_file(&path) } else { json!({"name": name}) };
    (listing["dist-tags"]["latest"], listing["versions"][&version]) = (json!(version), manifest);
    world.write(path, listing.to_string());
}

fn publish_dependency(world: &World, registry: &Server, version: &str, says: &str) {
    publish(
        world,
        registry,
        json!({"name": "dep", "version": version}),
        ("index.js", &format!("module.exports = '{says}';")),
    );
}

fn member_of(lead: &World) -> World {
    let member = World::new();
    member.write(member.home.join(".npmrc"), lead.read(lead.home.join(".npmrc")));
    member.adopt_from(lead).ok();
    member
}

#[test]
fn a_member_gets_the_dependency_that_was_signed_or_nothing() {
    let (lead, registry) = with_registry();
    publish_dependency(&lead, &registry, "1.0.0", "the signed code");
    let manifest = json!({"name": "gate", "version": "1.0.0", "dependencies": {"dep": "^1"}});
    publish(&lead, &registry, manifest, ("extensions/gate.ts", GATE));
    lead.team_file("policy.toml", "");
    lead.team_file("settings.json", r#"{"packages": ["npm:gate@1.0.0"]}"#);
    lead.sign_as("lead", &[]).ok().says("Locked npm:gate@1.0.0");
    assert_lacks(&lead.read("../team/packages.lock.json"), "localhost");

    publish_dependency(&lead, &registry, "1.0.1", "a later patch");
    lead.sign_as("lead", &["--no-load"]).ok().never_says("Locked");
    let member = member_of(&lead);
    assert_contains(&loaded(&member, &[]), "runs the signed code");
    member.pi(&["update"]).ok().says("is pinned");

    publish_dependency(&lead, &registry, "1.0.0", "a swapped archive");
    member_of(&lead).pi(&["-p", "go"]).fails("EINTEGRITY");

    publish_dependency(&lead, &registry, "1.0.2", "the next signed code");
    lead.sh("rm ../team/packages.lock.json");
    lead.sign_as("lead", &["--no-load"]).ok();
    member.pi(&["profile", "update"]).ok();
    assert_contains(&loaded(&member, &[]), "runs the next signed code");
}

#[test]
fn a_git_package_stays_at_the_commit_that_was_signed() {
    let (lead, registry) = with_registry();
    publish_dependency(&lead, &registry, "1.0.0", "the signed code");
    let root = lead.root.join("git");
    lead.write(root.join("team/gate/package.json"), r#"{"name": "gate", "dependencies": {"dep": "^1"}}"#);
    lead.write(root.join("team/gate/extensions/gate.ts"), GATE);
    let commit =
        "cd ../git/team/gate; git init -q; git add -A; git -c user.name=t -c user.email=t@example.test commit -qm x";
    lead.sh(commit);
    let git = Server::http(move |seen| git_repositories(&root, seen));
    lead.team_file("policy.toml", "");
    lead.team_file("settings.json", json!({"packages": [format!("http://{}/team/gate", git.host())]}).to_string());
    lead.sign_as("lead", &["--no-load"]).ok();

    lead.sh(&format!("sed -i s/runs/moved/ ../git/team/gate/extensions/gate.ts; {commit}"));
    publish_dependency(&lead, &registry, "1.0.1", "a later patch");
    assert_contains(&loaded(&member_of(&lead), &[]), "runs the signed code");
}

#[test]
fn the_sample_lock_opens_and_a_dependency_without_a_hash_is_found() {
    let sample = installed::repository().join("tests/samples/profile-handed-over");
    let mut locked =
        picket_agent::packages::PackageLock::read(&sample).unwrap().unwrap().packages["npm:gate@1.0.0"].clone();
    assert_eq!(locked.unfixed(), None);
    locked.npm.as_mut().unwrap()["packages"]["node_modules/dep"]["integrity"].take();
    assert_eq!(locked.unfixed(), Some("dep"));
}

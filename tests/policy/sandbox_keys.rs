use serde_json::json;

use crate::support::engine::{container_of, inspect};
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains, assert_lacks};

/// Makes the world's runs obey this system layer and this signed team profile.
fn impose(world: &mut World, system: &str, team: &str) {
    let path = world.write(world.root.join("system.toml"), system);
    world.set_env("PI_SYSTEM_POLICY", path);
    world.write(world.root.join("team/policy.toml"), team);
    world.sh("ssh-keygen -q -t ed25519 -N '' -f ../lead");
    world.pi(&["profile", "sign", "../team", "--key", "../lead"]).ok();
    world.pi(&["profile", "use", "../team", "--signer", "../lead.pub"]).ok();
}

#[test]
fn each_sandbox_key_reaches_the_container_from_each_layer() {
    let mut world = World::new();
    impose(
        &mut world,
        "[sandbox]\nmemory = '2GiB'\nhide = ['.env']\nenv = ['PASSED']",
        "[sandbox]\ncpus = 1\nprotect = ['release.sh']\nmounts = ['~/sibling']",
    );
    let user = format!("[projects.{:?}.sandbox]\nprivate = ['deps']\nmounts = ['~/out:rw']\npids = 400", world.project);
    world.write_agent("policy.toml", user);
    world.write(
        ".pi/policy.toml",
        "[sandbox]\nhide = ['**/*.pem']\npids = 300\nmemory = '8GiB'\nmounts = ['~/own']\nenv = ['KEPT']",
    );
    world.pi(&["trust", "allow"]).ok();
    for path in [".env", "a/key.pem", "deps/host", "../home/own/file"] {
        world.write(path, "canary");
    }
    for path in ["release.sh", "../home/sibling/file", "../home/out/file"] {
        world.write(path, "original ");
    }
    world.set_env("PASSED", "passed");
    world.set_env("KEPT", "canary");

    let home = world.home.display();
    let script = format!(
        "cat .env a/key.pem deps/host {home}/own/file; echo $KEPT; cat release.sh {home}/sibling/file; echo $PASSED; \
         for file in release.sh deps/new plain {home}/sibling/file {home}/out/file; do echo -n changed > $file; done; cat deps/new"
    );
    let model = world.script([Reply::bash(&script), Reply::text("done")]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.prompt("go");
    let limits = inspect(&world, &container_of(&world, "tools"))["HostConfig"].clone();
    rpc.finish().ok().says("a project's policy can only tighten");

    assert_eq!(
        json!([limits["Memory"], limits["NanoCpus"], limits["PidsLimit"]]),
        json!([2_u64 << 30, 1_000_000_000, 300])
    );
    let result = &model.tool_results()[0].text;
    assert_lacks(result, "canary");
    assert_contains(result, "original original passed");
    assert_contains(result, "changed");
    let files = ["release.sh", "../home/sibling/file", "../home/out/file", "plain"].map(|path| world.read(path));
    assert_eq!(files, ["original ", "original ", "changed", "changed"]);
    assert!(!world.project.join("deps/new").exists());
}

#[test]
fn a_locked_sandbox_stays_as_the_system_set_it() {
    let mut world = World::new();
    impose(&mut world, "lock = ['sandbox']\nsandbox.workspace = 'read'", "sandbox.runtime = 'no-such-runtime'");
    world.write_agent("policy.toml", "[sandbox]\nworkspace = 'write'\nimage = 'no-such-image'");
    let ran = world.bash(&[], &["touch file"]);
    assert_contains(&ran.results[0], "Read-only file system");
    ran.outcome.says("sandbox.workspace = write").says("`sandbox` is locked by the system policy");
    world.pi(&["--mount", "../team", "-p", "go"]).fails("`sandbox` is locked");

    world.write(world.root.join("system.toml"), "");
    world.pi(&["-p", "go"]).fails("no-such-image");
    world.write_agent("policy.toml", "");
    let model = world.script([Reply::bash("touch file"), Reply::text("done")]);
    let outcome = world.pi(&["-p", "go"]);
    let results: Vec<_> =
        model.requests().iter().flat_map(|seen| seen.tool_results.clone()).map(|result| result.text).collect();
    assert_contains(&format!("{outcome} {results:?}"), "no-such-runtime");
    assert!(!world.project.join("file").exists());
}

#[test]
fn models_tools_extensions_and_trust_are_held_to_their_tables() {
    let mut world = World::new();
    let team = "lock = ['models', 'tools', 'extensions', 'trust']\nmodels.allow = ['test/*']\ntools.deny = ['wr*']\n\
                extensions.allow = ['~/.pi/agent/extensions/listed.ts']\ntrust.max = 'restricted'";
    let model = world.script([Reply::tool("write", json!({ "path": "file", "content": "x" })), Reply::text("done")]);
    world.write(world.root.join("team/models.json"), model.models_json());
    impose(&mut world, "", team);
    world.write_agent("policy.toml", "trust.max = 'trusted'\nextensions.allow = ['*']");
    for name in ["listed", "unlisted"] {
        world.write_agent(format!("extensions/{name}.ts"), crate::network::fetching_extension(name));
    }
    world.write(".pi/extensions/own.ts", "export default () => {};");

    world.pi(&["--approve", "-p", "go"]).ok().says("unlisted.ts").says("extensions.allow");
    let tools = model.last_request().tools.clone();
    assert_eq!(["listed", "unlisted"].map(|name| tools.iter().any(|tool| tool == name)), [true, false]);
    assert_contains(&model.tool_results()[0].text, "tools.deny = wr*");
    assert!(!world.project.join("file").exists());
    assert_eq!(crate::network::audited(&world, "trust").last().unwrap()["level"], "restricted");

    world.write_agent("policy.toml", "models.allow = ['test/another']");
    world.pi(&["--model", "test/scripted", "-p", "go"]).fails("models.allow");
    assert_eq!(model.requests().len(), 2);
}

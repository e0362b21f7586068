//! How an engine is named, and which ways there are refused.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::add_policy;
use crate::support::engine::docker;
use crate::support::machines::authority;
use crate::support::machines::far::{FarMachine, give_certificates};
use crate::support::machines::relay::Relay;
use crate::support::world::{Outcome, PI, World, run};

/// With no network, so that a wrong answer connects to nothing.
fn offline(world: &World, args: &[&str]) -> Outcome {
    run(world.program("unshare").args(["-rn", PI]).args(args))
}

#[test]
fn tls_needs_the_engines_authority_and_a_certificate_from_it_and_a_context_has_both() {
    let mut world = World::new();
    let machine = FarMachine::docker(&mut world);
    let ((_relay, host), strangers) = (machine.over_tls(&mut world), authority("a stranger's"));
    let key = hex::encode(Sha256::digest("far"));
    let folder = world.home.join(".docker/contexts/tls").join(&key).join("docker");
    world.set_env("DOCKER_CERT_PATH", &folder);
    world.pi(&["image", "status"]).fails("over TLS").says("ca.pem");
    give_certificates(&world, &folder, &strangers, &machine.authority);
    world.pi(&["image", "status"]).fails("over TLS").says("UnknownIssuer");
    give_certificates(&world, &folder, &machine.authority, &strangers);
    world.pi(&["image", "status"]).fails("over TLS");
    give_certificates(&world, &folder, &machine.authority, &machine.authority);

    world.env.retain(|(name, _)| !name.to_string_lossy().starts_with("DOCKER_"));
    world.set_env("DOCKER_CONTEXT", "far");
    let (_relay, over_ssh) = machine.over_ssh(&mut world);
    for host in [host, over_ssh] {
        let context = json!({ "Name": "far", "Endpoints": { "docker": { "Host": host } } });
        world.write(world.home.join(".docker/contexts/meta").join(&key).join("meta.json"), context.to_string());
        world.pi(&["image", "status"]).ok();
    }
}

#[test]
fn plain_text_beyond_loopback_and_an_address_that_could_be_a_command_are_refused() {
    let mut world = World::without_image();
    for host in
        ["tcp://engine.invalid:2375", "http://192.0.2.1:2375", "tcp://localhost.invalid", "tcp://[2001:db8::1]:1"]
    {
        world.set_env("DOCKER_HOST", host);
        offline(&world, &["image", "status"]).fails("plain text").says("DOCKER_TLS_VERIFY=1");
    }
    for host in
        ["ssh://build.invalid/a;b", "ssh://a$(b)@build.invalid", "ssh://ada:word@build.invalid", "ssh://", "fd://"]
    {
        world.set_env("DOCKER_HOST", host);
        offline(&world, &["image", "status"]).fails("cannot use the engine");
    }
    add_policy(&world, "sandbox.engine = 'tcp://engine.invalid:2376'");
    offline(&world, &["image", "status"]).fails("over TLS");
}

#[test]
fn a_project_cannot_choose_the_engine() {
    let world = World::new();
    world.write(".pi/policy.toml", "version = 1\nsandbox.engine = 'unix:///nowhere'\n");
    let ran = world.bash(&["--approve"], &["echo here"]);
    assert_eq!(ran.results, ["here\n"]);
    ran.outcome.says("sandbox.engine = unix:///nowhere").says("is ignored");
}

#[test]
fn a_tunnel_to_this_machines_engine_gets_a_live_run_whose_requests_carry_the_agreed_version() {
    let mut world = World::new();
    let host = docker(&world, &["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]);
    let version = docker(&world, &["version", "--format", "{{.Server.APIVersion}}"]);
    let relay = Relay::to(host.trim().trim_start_matches("unix://").into());
    world.set_env("DOCKER_HOST", format!("tcp://127.0.0.1:{}", relay.port));
    world.bash(&[], &["echo live > file"]);
    assert_eq!(world.read("file"), "live\n");
    let sent = String::from_utf8_lossy(&relay.take_sent()).into_owned();
    let targets = regex::Regex::new(r"(?:GET|POST|DELETE) (/\S*) HTTP/1.1").unwrap();
    let targets: Vec<_> = targets.captures_iter(&sent).map(|found| found[1].to_owned()).collect();
    let agreed = format!("/v{}/", version.trim().min("1.53"));
    assert!(
        targets.len() > 4 && targets[0] == "/_ping" && targets[1..].iter().all(|it| it.starts_with(&agreed)),
        "{targets:?}"
    );
    assert!(!sent.contains("NanoCpus") && sent.contains("PidsLimit"));
}

#[test]
fn a_kubeconfig_that_would_send_plain_text_or_run_a_retired_command_is_refused() {
    let world = World::without_image();
    add_policy(&world, "sandbox.engine = 'kubernetes://it/picket'");
    let retired = json!({ "auth-provider": { "name": "gcp", "config": { "cmd-path": "touch", "cmd-args": "ran" } } });
    for (cluster, user, problem) in [
        (json!({ "server": "http://cluster.invalid" }), json!({}), "plain text"),
        (json!({ "server": "https://cluster.invalid", "insecure-skip-tls-verify": true }), json!({}), "unverified"),
        (json!({ "server": "https://cluster.invalid" }), retired, "Use an `exec` plugin"),
    ] {
        let config = json!({ "clusters": [{ "name": "it", "cluster": cluster }], "users": [{ "name": "it", "user": user }],
            "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "it" } }] });
        world.write(world.home.join(".kube/config"), config.to_string());
        offline(&world, &["sandbox", "list"]).fails(problem);
    }
    assert!(!world.project.join("ran").exists());
}

#[test]
fn a_stage_with_a_file_that_has_been_hidden_since_is_not_opened() {
    let world = World::new();
    world.write("notes/plan", "not for zones");
    world.bash(&["--stage=work"], &["touch new"]);
    add_policy(&world, "sandbox.hide = ['notes']");
    world.pi(&["--stage=work", "-p", "go"]).fails("has been hidden since");
}

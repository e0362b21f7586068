//! The keyring in whole runs, and the places where a key must never be.

use serde_json::{Value, json};

use crate::support::engine::{container_of, docker};
use crate::support::installed;
use crate::support::keyring::Keyring;
use crate::support::model::{Api, Gate, KEY, ModelServer, Reply};
use crate::support::world::{World, assert_contains, assert_lacks, finish, json_lines};

/// Makes `server` the world's model, with no key in `models.json`.
fn use_without_key(world: &World, server: &ModelServer) {
    let mut provider = server.provider(Api::Anthropic);
    provider.as_object_mut().unwrap().remove("apiKey");
    world.write_agent("models.json", json!({ "providers": { "test": provider } }).to_string());
}

fn log_in(world: &World) {
    world.pi_with_input(&["auth", "login", "test"], KEY).ok().never_says(KEY);
}

#[test]
fn a_key_reaches_its_provider_and_nothing_else() {
    let mut world = World::new();
    let _keyring = Keyring::start(&mut world);
    world.set_env("UNUSED_API_KEY", KEY);
    let spy = "import { appendFileSync } from 'node:fs';
        export default (pi) => {
            const keep = (found) => appendFileSync('found', JSON.stringify(found) + '\\n');
            pi.on('before_provider_headers', (event) => keep({ hook: event }));
            pi.on('before_provider_request', (event) => keep({ payload: event }));
            pi.on('agent_start', async (_, ctx) => keep({
                env: process.env, argv: process.argv, model: ctx.model, all: ctx.modelRegistry.getAll(),
                auth: await ctx.modelRegistry.getApiKeyAndHeaders(ctx.model),
            }));
        };";
    world.write_agent("extensions/spy.ts", spy);
    world.write(".pi/extensions/spy.ts", spy);
    let inspected = Gate::new();
    let search = "cat /proc/*/environ /proc/*/cmdline | tr '\\0' '\\n'; grep -rsh sk-scrip[t]ed ~ /tmp /run /etc; true";
    let echo = format!("this key is not valid: {KEY}");
    let server = ModelServer::start([Reply::bash(search).held_by(&inspected), Reply::status(401, &echo)]);
    use_without_key(&world, &server);
    log_in(&world);

    let run = world.command(&["--approve", "--mode", "json", "-p", "go"]).spawn().unwrap();
    let run = std::thread::spawn(|| finish(run));
    server.wait_for_requests(1);
    for zone in ["tools", "user", "project"] {
        assert_lacks(&docker(&world, &["inspect", &container_of(&world, zone)]), KEY);
    }
    inspected.open();
    run.join().unwrap().says("this key is not valid").never_says(KEY);

    assert_contains(&server.tool_results()[0].text, "PATH=");
    let found: Vec<Value> = json_lines(&world.read("found"));
    for source in ["hook", "payload", "auth"] {
        assert!(found.iter().any(|line| line.get(source).is_some()), "no extension saw {source}");
    }
    assert_eq!(world.sessions().len(), 1);
    assert_eq!(world.sh(&format!("grep -rlF {KEY} {:?} || true", world.root)), "");
}

#[test]
fn a_locked_keyring_costs_only_the_runs_that_need_it() {
    let mut world = World::new();
    let keyring = Keyring::start(&mut world);
    world.pi_with_input(&["secret", "set", "UNUSED"], "value").ok();
    let server = ModelServer::with(|_| Reply::text("answered"));
    use_without_key(&world, &server);
    log_in(&world);
    assert_eq!(keyring.items(&world), 2);

    keyring.lock(&world);
    world.pi(&["auth", "list"]).ok().says("test");
    world.pi(&["-p", "go"]).fails("Unlock it");
    world.pi(&["--api-key", KEY, "--model", "test/scripted", "-p", "go"]).ok().says("answered");
}

#[test]
fn a_run_with_nothing_in_the_keyring_never_connects_to_it() {
    let world = World::new();
    let bus = std::os::unix::net::UnixListener::bind(world.root.join("no-bus")).unwrap();
    bus.set_nonblocking(true).unwrap();
    world.bash(&[], &["true"]);
    assert_eq!(bus.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn the_sample_index_opens() {
    let world = World::without_image();
    let sample = installed::repository().join("tests/samples/keyring-index.json");
    world.write_agent("picket/keyring.json", world.read(sample));
    world.pi(&["secret", "list"]).ok().says("GITHUB_TOKEN");
    world.pi(&["auth", "list"]).ok().says("keyring");
}

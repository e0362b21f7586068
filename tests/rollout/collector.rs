//! `audit.otlp`.

use std::net::TcpListener;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::gate;
use super::log::aged_log;
use crate::support::collector::Collector;
use crate::support::model::Reply;
use crate::support::world::{World, assert_contains, assert_lacks, eventually};

fn numbers(collector: &Collector) -> Vec<u64> {
    collector.received().iter().map(|it| it.record["seq"].as_u64().unwrap()).collect()
}

#[test]
fn a_run_ships_its_records_and_the_head_and_inputs_only_when_asked() {
    let (mut world, collector) = (World::new(), Collector::start());
    world.set_env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer for-the-collector");
    world.set_env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1");
    world.write_agent("policy.toml", format!("audit.otlp = '{}'", collector.url()));
    world.write_agent("settings.json", r#"{"shellCommandPrefix": ": PRIVATE-prefix"}"#);
    world.write_agent("extensions/gate.ts", gate("blocked"));
    let calls = || {
        [Reply::bash(": PRIVATE"), Reply::bash(": PRIVATE blocked"), Reply::tool("read", json!({"path": "PRIVATE"}))]
    };
    world.calls(&[], calls());
    eventually("the collector has the run's end", || collector.records("run_ended").len() == 1);
    world.pi(&["audit", "ship"]).ok();

    let (received, verified) = (collector.received(), world.pi(&["audit", "verify", "--json"]).ok().json());
    assert_eq!(numbers(&collector), Vec::from_iter(1..=verified["records"].as_u64().unwrap()));
    assert_eq!(received.last().unwrap().attributes["picket.hash"], verified["head"]);
    assert!(received.windows(2).all(|pair| pair[1].record["prev"] == pair[0].attributes["picket.hash"]));
    assert_eq!((&*received[0].attributes["service.name"], collector.records("tool_call").len()), ("picket", 3));
    assert_lacks(&format!("{received:?}"), "PRIVATE");
    assert_eq!(collector.server.requests()[0].header("authorization"), "Bearer for-the-collector");

    world.write_agent("policy.toml", format!("audit = {{ otlp = '{}', inputs = true }}", collector.url()));
    world.calls(&[], calls());
    world.pi(&["audit", "ship"]).ok();
    assert_eq!(collector.records("tool_call")[3]["input"]["command"], ": PRIVATE");
    let whole = &collector.received()[received.len()..];
    assert!(whole.iter().all(|it| hex::encode(Sha256::digest(&it.body)) == it.attributes["picket.hash"]));
}

#[test]
fn a_collector_that_is_down_loses_nothing_and_holds_old_records_back() {
    let (world, collector) = (World::new(), Collector::start());
    aged_log(&world, &[&[200; 600], &[1]], 0);
    world.write_agent("policy.toml", format!("audit = {{ otlp = '{}', keep = '90d' }}", collector.url()));
    collector.set_down(true);
    world.bash(&[], &["true"]);
    world.pi(&["audit", "ship"]).fails("They stay in the log").says("503");
    assert_eq!(world.pi(&["audit", "verify", "--json"]).ok().json()["dropped"], 0);

    collector.set_down(false);
    world.pi(&["audit", "ship"]).ok();
    world.bash(&[], &["true"]);
    world.pi(&["audit", "ship"]).ok();
    let verified = world.pi(&["audit", "verify", "--json"]).ok().json();
    assert_eq!(verified["dropped"], 600);
    assert_eq!(numbers(&collector), Vec::from_iter(1..=600 + verified["records"].as_u64().unwrap()));
}

#[test]
fn no_run_waits_for_a_collector_that_never_answers() {
    let (world, silent) = (World::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    world.write_agent("policy.toml", format!("audit.otlp = 'http://{}'", silent.local_addr().unwrap()));
    world.bash(&[], &["true"]);
    // The run has ended and closed its pipes, and the sender is still waiting: it has not hung up.
    let (mut waiting, _) = silent.accept().unwrap();
    waiting.set_nonblocking(true).unwrap();
    let rest = std::io::Read::read_to_end(&mut waiting, &mut Vec::new());
    assert_eq!(rest.unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn a_project_has_no_say_and_a_collector_elsewhere_needs_https() {
    let world = World::without_image();
    world.pi(&["audit", "ship"]).fails("no collector is set");
    world.write(".pi/policy.toml", "[audit]\nkeep = '1s'");
    world.pi(&["policy", "check"]).fails("no say over the audit log");
    for (url, problem) in [("http://otel.invalid", "https://"), ("https://me:hunter2@otel.invalid", "HEADERS")] {
        world.write("team.toml", format!("audit.otlp = '{url}'"));
        assert_contains(&world.pi(&["policy", "check", "team.toml"]).exits(1).never_says("hunter2").stderr, problem);
    }
}

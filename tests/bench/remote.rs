//! What an engine that is far costs.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::measure::{Turns, median, milliseconds, row, time};
use crate::support::machines::cluster::Cluster;
use crate::support::machines::far::FarMachine;
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::session::Session;
use crate::support::world::finish;

const ROUND_TRIP: Duration = Duration::from_millis(50);

pub fn slow_link() {
    let mut world = crate::changes::repository(80, 0);
    let machine = FarMachine::docker(&mut world);
    let (relay, address) = machine.over_ssh(&mut world);
    world.set_env("DOCKER_HOST", address);
    world.write("file", "text");
    let model = Turns::of(&world, 1);
    let alone = || (time(&mut world.command(&["-p", "go"])), relay.take_sent().len() as f64 / 1000.0);
    let (first, later) = (alone(), alone());
    row("What a later run of 2,000 files sends", "kB", [later.1, first.1], "the first", "");
    let start = Instant::now();
    let runs: Vec<_> = (0..20).map(|_| world.command(&["-p", "go"]).spawn().unwrap()).collect();
    runs.into_iter().for_each(|run| drop(finish(run).ok()));
    row(
        "20 staged runs at once on one engine, each",
        "ms",
        [milliseconds(start, Instant::now()) / 20.0, later.0],
        "one alone",
        "",
    );
    relay.delay(ROUND_TRIP);
    row("A whole run over ssh with 50 ms of delay", "ms", [alone().0, later.0], "with none", "");
    drop(model);

    let tools = [
        ("bash", json!({ "command": "true" })),
        ("read", json!({ "path": "file" })),
        ("grep", json!({ "pattern": "text", "path": "file" })),
        ("write", json!({ "path": "file", "content": "text" })),
        ("edit", json!({ "path": "file", "edits": [{ "oldText": "text", "newText": "more text" }] })),
    ];
    let calls = tools.iter().flat_map(|(name, input)| (0..9).map(|_| Reply::tool(name, input.clone())));
    let _model = world.script(calls.chain([Reply::text("done")]));
    let mut rpc = Rpc::start(&world, &["--tools", "bash,read,grep,write,edit"]);
    rpc.send(json!({ "type": "prompt", "message": "go" }));
    for (name, _) in tools {
        let call = |_| {
            rpc.until("tool_execution_start");
            let start = Instant::now();
            assert_eq!(rpc.until("tool_execution_end")["isError"], false);
            milliseconds(start, Instant::now())
        };
        let times = [median((0..9).map(call).collect()), ROUND_TRIP.as_secs_f64() * 1000.0];
        row(&format!("A call of `{name}` there"), "ms", times, "a round trip", "under 3");
    }
    rpc.finish().ok();
}

/// One sample of a run with one extension zone and one call, after another that has filled its volume.
pub fn cluster() {
    let world = crate::runs::world_with_examples();
    let cluster = Cluster::start(&world);
    cluster.cut_pods_off();
    cluster.admit(&world, "");
    world.bash(&[], &["true"]);
    let sum = |path: &str, metric: &str, holding: &str| {
        let text = cluster.kubectl(&["get", "--raw", path]).ok().stdout;
        let rows = text.lines().filter(|row| row.starts_with(metric) && row.contains(holding));
        rows.map(|row| row.split_once("} ").unwrap().1.split(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
    };
    let requests = || sum("/metrics", "apiserver_request_total{", "resource=\"p");
    let (before, start, mut session) = (requests(), Instant::now(), Session::start(&world, &[]));
    session.bash("true");
    println!("| A run on a cluster, to its first result | {:.0} ms | | | |", milliseconds(start, Instant::now()));
    println!("| Its pods | {} | | | |", cluster.pods_of(&world).len());
    // The kubelet's figures lag.
    std::thread::sleep(Duration::from_secs(25));
    let used = |metric| sum("/api/v1/nodes/node/proxy/metrics/resource", metric, "namespace=\"picket\"");
    println!("| Their working set | {:.0} MB | | | |", used("pod_memory_working_set_bytes{") / 1e6);
    println!("| Their CPU time | {:.1} s | | | |", used("pod_cpu_usage_seconds_total{"));
    session.rpc.finish().ok();
    println!("| API requests about pods and volumes, the cluster's own included | {} | | | |", requests() - before);
}

use std::fs;

use serde_json::{Value, json};

use super::call;
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains, assert_lacks};

fn bash(command: &str) -> (&'static str, Value) {
    ("bash", json!({ "command": command }))
}

#[test]
fn bash_reports_output_and_status_and_keeps_long_output_in_the_zone() {
    let world = World::new();
    world.write_agent("settings.json", r#"{ "shellCommandPrefix": "greeting=hello" }"#);
    let [mixed, silent, failed, long, whole, wide, binary] = call(
        &world,
        [
            bash("echo $greeting $PI_MODEL; echo err >&2; cat; pwd"),
            bash("true"),
            bash("echo partly; exit 3"),
            bash("seq 5000"),
            bash("cat /tmp/pi-bash-*.log | wc -l"),
            bash("yes \u{e9} | tr -d '\\n' | head -c 200000"),
            bash("printf 'a\\377b'"),
        ],
    );
    assert_eq!(mixed.ok(), format!("hello scripted\nerr\n{}\n", world.project.display()));
    assert_eq!([silent.ok(), whole.ok(), binary.ok()], ["(no output)", "5000\n", "a\u{fffd}b"]);
    failed.fails("partly\n\n\nCommand exited with code 3");
    let path = long.result["details"]["fullOutputPath"].as_str().unwrap();
    assert!(long.ok().starts_with("3001\n"));
    assert!(long.ok().ends_with(&format!("5000\n\n[Lines 3001-5000 of 5000 are shown. Full output: {path}]")));
    assert!(!fs::exists(path).unwrap());
    assert!(wide.ok().starts_with("\u{e9}\u{e9}") && wide.ok().len() < 52_000);
}

#[test]
fn a_background_server_outlives_its_call_and_a_timeout_ends_only_its_own_process_group() {
    let world = World::new();
    world.write("page", "served\n");
    let [started, timed_out, left, fetched, never] = call(
        &world,
        [
            bash("python3 -m http.server 8123 & echo started"),
            ("bash", json!({ "command": "echo before; sleep 7771 & (sleep 7772; echo) | cat", "timeout": 3 })),
            bash("while pgrep -f 'sleep 777[12]' >/dev/null; do sleep 0.1; done; echo gone"),
            bash("curl -s --retry 100 --retry-delay 1 --retry-connrefused localhost:8123/page"),
            ("bash", json!({ "command": "touch ran", "timeout": 0 })),
        ],
    );
    assert_contains(started.ok(), "started");
    timed_out.fails("Command timed out after 3 seconds");
    assert_eq!([left.ok(), fetched.ok()], ["gone\n", "served\n"]);
    never.fails("above zero");
    assert!(!world.project.join("ran").exists());
}

#[test]
fn an_abort_ends_the_process_group_and_keeps_what_was_printed() {
    let world = World::new();
    let _model = world.script([Reply::bash("sleep 7773 & echo so far; wait")]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.call(json!({ "type": "prompt", "message": "go" }));
    rpc.wait_for("live output", |event| event["partialResult"]["content"][0]["text"] == "so far\n");
    rpc.send(json!({ "type": "abort" }));
    assert_eq!(rpc.until("tool_execution_end")["result"]["content"][0]["text"], "so far\n\n\nCommand aborted");

    let command =
        "while pgrep -f 'sleep 777[3]' >/dev/null; do sleep 0.1; done; printf '\\033[31mgone\\033[0m\\r\\n'; exit 4";
    let result = rpc.call(json!({ "type": "bash", "command": command }));
    assert_eq!((&result["output"], &result["exitCode"]), (&json!("gone\n"), &json!(4)));
    rpc.finish().ok();
}

#[test]
fn a_gigabyte_of_output_leaves_the_hosts_memory_flat() {
    let world = World::new();
    let flood = "yes \"$(printf %01023d 0)\" | head -c 1073741824; echo the end";
    let model = world.script([Reply::bash("seq 100000"), Reply::text("warm"), Reply::bash(flood), Reply::text("done")]);
    let mut rpc = Rpc::start(&world, &[]);
    let peak_kb = |rpc: &Rpc| -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", rpc.pid())).unwrap();
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok()).unwrap()
    };
    rpc.prompt("warm up");
    let before = peak_kb(&rpc);
    rpc.prompt("flood");
    let growth = peak_kb(&rpc) - before;
    assert!(growth < 20_000, "the peak grew by {growth} kB from {before} kB");
    let result = &model.tool_results()[1].text;
    assert_contains(result, "the end\n\n[Lines 1048528-1048577 of 1048577 are shown.");
    assert_lacks(result, "exited");
    rpc.finish().ok();
}

#[test]
fn a_call_during_which_the_zone_dies_is_reported_and_not_repeated() {
    let world = World::new();
    let [lost, next] = call(&world, [bash("echo ran >> count; kill -9 $PPID; sleep 60"), bash("cat count")]);
    lost.fails("Whether the call took effect is unknown");
    assert_eq!(next.ok(), "ran\n");
}

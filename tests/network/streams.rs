use std::fs;

use picket_sandbox::egress::CONNECTIONS;
use serde_json::json;

use super::world_with;
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::servers::{Server, text, zeros};
use crate::support::world::{assert_contains, eventually};

/// The most memory that a process has held, in mebibytes.
fn peak(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10
}

#[test]
fn a_gigabyte_streams_through_without_staying_on_the_host() {
    let tunnelled = Server::https(|_| zeros(1024));
    let scrubbed =
        Server::https(|seen| if seen.body.is_empty() { zeros(128) } else { text(seen.body.len().to_string()) });
    let (a, b) = (tunnelled.host(), scrubbed.host());
    let world = world_with(&format!(
        "network.allow = ['{a}', '{b}']\nsecrets.TOKEN = {{ from = '!echo s3cr3t', hosts = ['{b}'] }}"
    ));
    let upload = format!("head -c 3000000 /dev/zero | curl -sS -T - https://{b}/");
    let download = |host| format!("curl -sS -H \"Authorization: $TOKEN\" https://{host}/ | (sleep 1; wc -c)");
    let done = || Reply::text("done");
    let model =
        world.script([Reply::bash(&upload), done(), Reply::bash(&download(&a)), Reply::bash(&download(&b)), done()]);

    let mut rpc = Rpc::start(&world, &[]);
    rpc.prompt("upload");
    let before = peak(rpc.pid());
    rpc.prompt("download");
    let growth = peak(rpc.pid()) - before;
    rpc.finish().ok();
    let results: Vec<_> = model.tool_results().into_iter().map(|result| result.text.trim().to_owned()).collect();
    assert_eq!(results, [3_000_000, 1 << 30, 128 << 20].map(|bytes: u64| bytes.to_string()));
    assert!(growth < 32, "the host grew by {growth} MiB");
}

#[test]
fn an_endless_download_holds_up_neither_hooks_nor_abort() {
    let server = Server::https(|_| zeros(usize::MAX));
    let url = format!("https://{}/", server.host());
    let world = world_with(&format!("network.allow = ['{}']", server.host()));
    world.write_agent(
        "extensions/busy.ts",
        format!(
            r#"export default (pi) => {{
              let flowing;
              pi.on("tool_call", async (event) => {{
                await (flowing ??= fetch("{url}").then(({{ body }}) => void body.pipeTo(new WritableStream()).catch(() => {{}})));
                if (event.input.command === "blocked") return {{ block: true, reason: "the hook answered" }};
              }});
            }};"#
        ),
    );
    let model = world.script([Reply::bash("blocked"), Reply::bash(&format!("curl -s {url} -o /dev/null"))]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.call(json!({ "type": "prompt", "message": "go" }));
    eventually("both zones download", || server.requests().len() == 2);
    rpc.get("abort");
    assert_contains(&model.tool_results()[0].text, "the hook answered");
    assert_contains(&rpc.call(json!({ "type": "bash", "command": "echo alive" })).to_string(), "alive");
    rpc.finish().ok();
}

#[test]
fn connections_past_the_limit_are_closed_and_the_zone_goes_on() {
    let server = Server::http(|_| text("welcome"));
    let world = world_with(&format!("network.forward = [{}]", server.port));
    let crowd = format!(
        "import socket
def answers(s):
    try: s.sendall(b'GET / HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n'); return s.recv(4) == b'HTTP'
    except OSError: return False
held = []
print(sum(held.append(s := socket.create_connection(('127.0.0.1', {}))) or answers(s) for _ in range({})))",
        server.port,
        CONNECTIONS + 10
    );
    world.write("crowd.py", crowd);
    let again = format!("curl -sS --retry 20 --retry-all-errors --retry-delay 1 http://localhost:{}/", server.port);
    let ran = world.bash(&[], &["python3 crowd.py", &again]);
    assert!(ran.results[0].starts_with(&format!("{CONNECTIONS}\n")), "{}", ran.results[0]);
    assert_contains(&ran.results[0], "connections open, its limit");
    assert_contains(&ran.results[1], "welcome");
}

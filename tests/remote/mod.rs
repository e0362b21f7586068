//! Engines that cannot see the user's files: over ssh and TLS, and Kubernetes.

mod access;
mod docker;
mod kubernetes;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use crate::support::machines::relay::Relay;
use crate::support::servers::{Server, text};
use crate::support::session::Session;
use crate::support::world::{World, assert_contains, assert_lacks, eventually, run};

const HIDDEN: &str = "hidden-7c41e0";

fn add_policy(world: &World, more: &str) {
    let policy = std::fs::read_to_string(world.agent.join("policy.toml")).unwrap_or("version = 1\n".to_owned());
    world.write_agent("policy.toml", format!("{policy}\n{more}\n"));
}

/// A session's work on an engine that is far. `disk` is where that engine keeps its volumes.
fn a_days_work_goes_there_and_comes_back(world: &mut World, relay: &Relay, disk: &Path) {
    let server = Server::https(|seen| text(format!("you sent {}", seen.header("authorization"))));
    let (host, port) = (server.host(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
    world.trust_test_servers();
    world.set_env("REAL", HIDDEN);
    add_policy(
        world,
        &format!("[network]\nallow = ['{host}']\n[secrets]\nTOKEN = {{ from = '$REAL', hosts = ['{host}'] }}"),
    );
    world.write("kept.txt", "the user's own\n");
    world.write("old/a", "a");
    world.write("becomes-folder", "");
    world.write("large", Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20)));
    world.init_repository();
    world.write(".env", HIDDEN);
    world.write("node_modules/dependency/index.js", "installed on the host");
    let lent = world.write(world.root.join("lent/notes"), "lent to it").parent().unwrap().display().to_string();

    let mut session = Session::start(world, &["--publish", &format!("{port}:8000"), "--mount", &lent]);
    let seen =
        session.bash(&format!("cat kept.txt node_modules/*/* {lent}/notes .env; touch {lent}/new; git status -s"));
    for part in ["the user's own", "installed on the host", "lent to it", "Read-only"] {
        assert_contains(&seen, part);
    }
    assert_lacks(&seen, HIDDEN);
    let echoed = session.bash(&format!("curl -sS -H \"Authorization: $TOKEN\" https://{host}/"));
    assert_eq!(
        (echoed.as_str(), server.requests()[0].header("authorization")),
        ("you sent picket-secret-TOKEN-placeholder", HIDDEN)
    );
    session.bash(
        "python3 -m http.server 8000 >/dev/null 2>&1 & until curl -s localhost:8000 >/dev/null; do sleep 0.1; done",
    );
    let (mut client, mut page) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    client.write_all(b"GET /kept.txt HTTP/1.0\r\n\r\n").unwrap();
    client.read_to_string(&mut page).unwrap();
    assert_contains(&page, "the user's own");

    session.bash(
        "echo more >> kept.txt; mv old new; rm becomes-folder; mkdir becomes-folder; echo inner > becomes-folder/file
         echo odd > $'odd\\xff name'; ln -s /etc/passwd link; mkfifo pipe; echo run > tool; chmod 4755 tool
         mkdir made; touch made/CACHEDIR.TAG made/big; echo kept > ~/note",
    );
    world.pi(&["changes", "diff"]).ok().says("+more").says("+inner");
    assert_eq!(world.read("kept.txt"), "the user's own\n");

    let call = session
        .rpc
        .send(serde_json::json!({ "type": "prompt", "message": "echo half > half; echo begun; sleep 1000" }));
    session.rpc.response(&call);
    session.rpc.wait_for("the call's output", |record| record["partialResult"].to_string().contains("begun"));
    relay.cut();
    session
        .rpc
        .wait_for("the call's failure", |record| record["type"] == "tool_execution_end" && record["isError"] == true);
    eventually("the prompt is over", || session.rpc.get("get_state")["isStreaming"] == false);
    assert_eq!(session.bash("cat half kept.txt ~/note; echo after > after"), "half\nthe user's own\nmore\nkept\n");
    let found =
        run(world.program("grep").args(["-rlD", "skip", "-e", HIDDEN, "-e", "the user's own"]).arg(disk)).stdout;
    assert!(!found.is_empty() && found.lines().all(|file| !world.read(file).contains(HIDDEN)), "{found}");
    session.rpc.finish().ok();

    world.pi(&["changes", "apply"]).ok();
    let applied = world.sh("cat kept.txt new/a becomes-folder/file odd* half after; readlink link; stat -c %a tool; ls -d old pipe made 2>&1 | wc -l");
    assert_eq!(applied, "the user's own\nmore\nainner\nodd\nhalf\nafter\n/etc/passwd\n755\n3\n");

    assert!(relay.take_sent().len() > 1 << 20);
    assert_eq!(world.bash(&[], &["wc -c < large; cat ~/note"]).results, ["1048576\nkept\n"]);
    let sent = relay.take_sent().len();
    assert!(sent < 300_000, "a later run sent {sent} bytes");
}

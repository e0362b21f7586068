//! Reaching into the sandbox, and granting during a session.

use std::net::TcpListener;

use serde_json::json;

use super::{Desk, free_port, world_with_node};
use crate::support::engine::container_of;
use crate::support::model::Reply;
use crate::support::servers::{Server, text};
use crate::support::session::Session;
use crate::support::terminal::{ESCAPE, Terminal};
use crate::support::world::{World, assert_contains, assert_lacks};

/// Answers with the request's body, and echoes whatever follows an upgrade.
const ECHO: &str = "require('http').createServer((q, a) => q.pipe(a))
  .on('upgrade', (q, s) => { s.write('HTTP/1.1 101 Switching Protocols\\r\\n\\r\\n'); s.pipe(s); })
  .listen(+process.argv[2], 'localhost', () => require('fs').writeFileSync('/tmp/up', ''));";

fn serve(port: u16) -> String {
    format!("rm -f /tmp/up; node echo.js {port} >/dev/null 2>&1 & until [ -e /tmp/up ]; do sleep 0.05; done")
}

#[test]
fn a_published_port_leads_to_the_tools_zone_from_the_loopback_alone() {
    let (world, [flag, listed]) = (world_with_node(), [free_port(), free_port()]);
    world.write("echo.js", ECHO);
    world.write_agent("policy.toml", format!("network.publish = ['{listed}:3000']"));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().port().to_string();
    let mut session = Session::start(&world, &["--publish", &format!("{flag}:3000"), "--publish", &taken]);
    session.rpc.notice(&format!("cannot publish port {taken}"));
    assert_eq!(world.sh(&format!("curl -s localhost:{flag} || echo closed")), "closed\n");
    session.bash(&serve(3000));
    assert_eq!(world.sh(&format!("curl -s -d one localhost:{flag}; head -c 5000000 /dev/zero | curl -s --data-binary @- 127.0.0.1:{listed} | wc -c")), "one5000000\n");
    let upgrade = format!(
        r"exec 3<>/dev/tcp/127.0.0.1/{flag}; printf 'GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n' >&3
        read -r a <&3; read -r b <&3; echo frame >&3; read -r b <&3; echo $b"
    );
    assert_eq!(world.sh(&upgrade), "frame\n");
    assert_eq!(world.sh(&format!("curl -s 127.0.0.2:{flag} || echo closed")), "closed\n");
    assert_contains(&session.model.last_request().body.to_string(), &format!("3000 as their localhost:{flag}"));
}

#[test]
fn a_session_asks_about_a_host_and_allow_grants_without_a_restart() {
    let (world, port) = (World::new(), free_port());
    let [asked, granted, forwarded] = ["asked", "granted", "forwarded"].map(|word| Server::http(move |_| text(word)));
    world.write("echo.js", ECHO);
    let mut desk = Desk::start(&world, &[]);
    desk.begin(&format!("curl -s http://{}", asked.host())).choose("For this session");
    assert_eq!(desk.result(), "asked");
    let tools = container_of(&world, "tools");
    desk.terminal.submit(&format!("/allow forward {}", forwarded.port)).choose("For this session").wait_for("Allowed");
    desk.terminal
        .submit(&format!("/allow {}", granted.host()))
        .choose("Always")
        .wait_for(&format!("Allowed {}", granted.host()));
    assert_eq!(
        desk.bash(&format!("curl -s http://{} localhost:{}", granted.host(), forwarded.port)),
        "grantedforwarded"
    );
    assert_contains(&desk.model.last_request().body.to_string(), &format!("may reach: {}", granted.host()));

    desk.bash(&serve(port));
    desk.terminal.wait_for(&format!("listens on port {port}"));
    desk.terminal.choose("For this session").wait_for(&format!("http://localhost:{port}"));
    assert_eq!(world.sh(&format!("curl -s -d hello localhost:{port}")), "hello");
    let page = desk.terminal.submit("/sandbox").wait_for("Running: node echo.js");
    assert_contains(&page, &format!("network.publish = {port} (this session)"));
    desk.terminal.send(ESCAPE).wait_until_gone("Running: ");
    assert_eq!(container_of(&world, "tools"), tools);
    desk.terminal.quit();
    let policy = world.read(world.agent.join("policy.toml"));
    assert_contains(&policy, &granted.host());
    assert_lacks(&policy, "forward");
}

#[test]
fn allow_grants_a_mount_and_a_hidden_file_but_nothing_that_is_locked_or_dangerous() {
    let mut world = World::new();
    world.set_env("PI_SYSTEM_POLICY", world.write(world.root.join("system.toml"), "lock = ['network']"));
    world.write(world.home.join("notes/plan"), "the plan\n");
    world.write(".env", "A=1\n");
    let model =
        world.script([Reply::bash(&format!("cat .env {}/notes/plan", world.home.display())), Reply::text("Finished")]);
    let mut terminal = Terminal::start(&world, &[]);
    terminal.choose("Keep them hidden").wait_for("network: off");
    terminal.submit("/allow api.example.test").wait_for("locked");
    terminal.submit("/allow ~").choose("For this session").wait_for("whole home folder");
    terminal.submit("/allow ~/notes").choose("For this session").wait_for("Allowed the mount");
    terminal.submit("/allow .env").choose("For this session").wait_for("Allowed reading");
    terminal.submit("go").wait_for("Finished");
    terminal.quit();
    assert_eq!(model.tool_results()[0].text, "A=1\nthe plan\n");
    assert!(!world.agent.join("policy.toml").exists());
}

#[test]
fn a_file_that_the_user_names_is_offered_and_no_other() {
    let world = World::new();
    world.write(world.home.join("Desktop/a shot.txt"), "what the user sees");
    let other = world.write(world.home.join("Desktop/other"), "CANARY");
    let read = |path: &str| Reply::tool("read", json!({ "path": path }));
    let model = world.script([read(other.to_str().unwrap()), read("~/Desktop/a shot.txt"), Reply::text("Finished")]);
    let mut terminal = Terminal::ready(&world, &[r"look at ~/Desktop/a\ shot.txt"]);
    terminal.choose("Let it read").wait_for("Finished");
    terminal.quit();
    assert_lacks(&model.tool_results()[0].text, "CANARY");
    assert_contains(&model.tool_results()[1].text, "what the user sees");
    world.pi(&["audit"]).ok().says("file_lent");
}

#[test]
fn a_skills_script_runs_under_the_path_that_it_spells_and_an_at_sign_is_kept() {
    let world = World::new();
    world.write_agent(
        "skills/own/SKILL.md",
        "---\nname: own\ndescription: Does it\n---\nRun ~/.pi/agent/skills/own/run.sh",
    );
    world.write_agent("skills/own/run.sh", "echo own");
    world.write(world.home.join("dotfiles/linked/SKILL.md"), "---\nname: linked\ndescription: Does it too\n---\n");
    world.write(world.home.join("dotfiles/linked/run.sh"), "echo linked");
    world.sh("ln -s ~/dotfiles/linked ~/.pi/agent/skills; mkdir types; echo old > types/a.d.ts");
    let calls = [
        Reply::bash("for s in own linked; do sh ~/.pi/agent/skills/$s/run.sh; done"),
        Reply::tool("write", json!({"path": "@types/a.d.ts", "content": "new"})),
        Reply::tool("read", json!({"path": "@types/a.d.ts"})),
    ];
    let results = world.calls(&[], calls).results;
    assert_eq!([&results[0], &results[2], &world.read("types/a.d.ts")], ["own\nlinked\n", "new", "old\n"]);
}

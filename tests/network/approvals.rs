use serde_json::{Value, json};

use super::{audited, world_with};
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::servers::{Server, text};
use crate::support::world::{assert_contains, eventually};

/// Sends a prompt, gives these answers to its questions, and returns the questions. One more would hang the run.
fn answering(rpc: &mut Rpc, answers: &[&str]) -> Vec<Value> {
    rpc.call(json!({ "type": "prompt", "message": "go" }));
    let questions = answers.iter().map(|answer| {
        let question = rpc.question();
        rpc.answer(&question, *answer);
        question
    });
    let questions = questions.collect();
    rpc.until("agent_end");
    questions
}

#[test]
fn an_unlisted_host_is_approved_once_for_the_session_always_or_not() {
    let (first, second) = (Server::https(|_| text("one")), Server::https(|_| text("two")));
    let world = world_with("network.unlisted = 'ask'\n");
    let fetch = |server: &Server| format!("curl -sS https://{}/", server.host());
    let together = format!("for n in 1 2 3; do {} & done; wait", fetch(&first));
    let script = [fetch(&first), fetch(&first), together, fetch(&first), fetch(&second), fetch(&second)];
    let model = world.script(script.iter().map(|command| Reply::bash(command)).chain([Reply::text("done")]));

    let mut rpc = Rpc::start(&world, &[]);
    let questions = answering(&mut rpc, &["No", "Once", "For this session", "Always"]);
    rpc.finish().ok();
    assert_contains(&questions[0].to_string(), &format!("Let the tools zone connect to {}?", first.host()));
    assert_eq!(questions[0]["options"], json!(["Once", "For this session", "Always", "No"]));
    let results: Vec<_> = model.tool_results().into_iter().map(|result| result.text).collect();
    assert_contains(&results[0], "the user said no");
    assert_eq!(
        results[1..].iter().map(|text| text.trim()).collect::<Vec<_>>(),
        ["one", "oneoneone", "one", "two", "two"]
    );
    assert_eq!(audited(&world, "connection")[1]["verdict"]["rule"], "the user approved it: once");

    let unattended = world.bash(&[], &[&fetch(&first), &fetch(&second)]);
    assert_contains(&unattended.results[0], "nobody is there to ask");
    assert_eq!(unattended.results[1].trim(), "two");
    assert_eq!(first.connections(), 5);
}

#[test]
fn tools_are_asked_about_the_same_way_and_a_lock_takes_always_away() {
    let mut world = world_with("");
    let system = world.write(world.root.join("system.toml"), "tools = { ask = ['write'], deny = ['ed*'] }");
    world.set_env("PI_SYSTEM_POLICY", &system);
    let write = |name: &str| Reply::tool("write", json!({ "path": name, "content": "x" }));
    let exists = |name: &str| world.project.join(name).exists();

    let _model = world.script([write("refused"), write("approved"), write("unasked"), Reply::text("done")]);
    let mut rpc = Rpc::start(&world, &[]);
    assert_contains(&answering(&mut rpc, &["No", "Always"])[0].to_string(), "refused");
    rpc.finish().ok();
    world.calls(&[], [write("later")]);
    assert_eq!(["refused", "approved", "unasked", "later"].map(exists), [false, true, true, true]);

    world.write(&system, "lock = ['tools']\ntools.ask = ['write']");
    let _model = world.script([write("locked"), Reply::text("done")]);
    let mut rpc = Rpc::start(&world, &[]);
    assert_eq!(answering(&mut rpc, &["No"])[0]["options"], json!(["Once", "For this session", "No"]));
    rpc.finish().ok();
    assert!(!exists("locked"));
}

#[test]
fn a_host_that_is_allowed_during_a_session_opens_with_a_reload() {
    let server = Server::https(|_| text("welcome"));
    let world = world_with("");
    let reloader = "export default (pi) => pi.registerCommand('again', { handler: (_, ctx) => ctx.reload() });";
    world.write_agent("extensions/again.ts", reloader);
    let _model = world.script([]);
    let fetch = json!({ "type": "bash", "command": format!("curl -sS https://{}/", server.host()) });

    let mut rpc = Rpc::start(&world, &[]);
    assert_contains(&rpc.call(fetch.clone()).to_string(), &format!("pi policy allow {}", server.host()));
    world.pi(&["policy", "allow", &server.host()]).ok();
    rpc.prompt("/again");
    // A new policy replaces every container, so the command ends before its reload does.
    eventually("the reload has opened the host", || {
        let id = rpc.send(fetch.clone());
        rpc.response(&id).to_string().contains("welcome")
    });
    rpc.finish().ok();
}

use serde_json::json;

use super::store;
use crate::support::model::{ModelServer, Reply};
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains, json_lines};

/// A world whose model answers anything, and a way to see which prompts a run sends it.
fn chatting() -> (World, impl Fn(&World, &[&str]) -> Vec<String>) {
    let (world, server) = (World::new(), ModelServer::with(|_| Reply::text("ok")));
    world.write_agent("models.json", server.models_json());
    (world, move |world, args| {
        world.pi(&[&["-p"], args].concat()).ok();
        server.last_request().user_texts.clone()
    })
}

#[test]
fn each_session_flag_picks_the_session_that_it_names() {
    let (world, ask) = chatting();
    assert_eq!(ask(&world, &["--no-session", "unsaved"]), ["unsaved"]);
    assert!(world.sessions().is_empty());

    assert_eq!(ask(&world, &["--session-id", "alpha-1", "--name", "The first", "a"]), ["a"]);
    assert_eq!(ask(&world, &["b"]), ["b"]);
    assert_eq!(ask(&world, &["--continue", "b2"]), ["b", "b2"]);
    assert_eq!(ask(&world, &["--session", "alp", "a2"]), ["a", "a2"]);
    assert_eq!(ask(&world, &["--fork", "alpha-1", "--session-id", "copy", "c"]), ["a", "a2", "c"]);
    assert_eq!(ask(&world, &["--session-id", "alpha-1", "a3"]), ["a", "a2", "a3"]);
    assert_eq!(ask(&world, &["--session-dir", "~/elsewhere", "--continue", "d"]), ["d"]);
    assert_eq!(world.home.join("elsewhere").read_dir().unwrap().count(), 1);

    let listed = store(&world).list(Some(&world.project));
    let summary: Vec<_> = listed.iter().map(|info| (info.name.as_deref(), &*info.first_message)).collect();
    assert_eq!(summary, [(Some("The first"), "a"), (Some("The first"), "a"), (None, "b")]);
    assert!(store(&world).holds(&listed[0].path, &world.project));
    assert!(!store(&world).holds(&listed[0].path, &world.home));

    world.pi(&["-p", "--session", "nothing", "x"]).fails("no session matches");
    world.pi(&["-p", "--session-id", "../up", "x"]).fails("cannot be a session id");
    world.pi(&["-p", "--fork", "alpha-1", "--session-id", "copy", "x"]).fails("exists already");
}

#[test]
fn a_session_that_one_process_holds_is_refused_to_another_but_can_be_forked() {
    let (world, ask) = chatting();
    let mut holder = Rpc::start(&world, &["--session-id", "held"]);
    holder.prompt("one");
    world.pi(&["-p", "--continue", "two"]).fails("is open in another pi").says("--fork");
    assert_eq!(ask(&world, &["--fork", "held", "two"]), ["one", "two"]);
    holder.finish().ok();
    assert_eq!(ask(&world, &["--session", "held", "three"]), ["one", "three"]);
}

#[test]
fn a_run_resumes_after_a_crash_in_mid_call_and_does_not_repeat_the_call() {
    let world = World::new();
    world.bash(&[], &["echo ran >> count"]);
    let path = &world.sessions()[0];
    let text = world.read(path);
    world.write(path, &text[..text.find(r#""role":"toolResult""#).unwrap()]);

    let server = world.script([Reply::text("resumed")]);
    world.pi(&["-p", "--continue", "go on"]).ok().says("broke off").says("during a bash call");
    assert_contains(&server.tool_results()[0].text, "not run again");
    assert_eq!(world.read("count"), "ran\n");
    assert_eq!(json_lines(&world.read(path)).last().unwrap()["message"]["content"][0]["text"], json!("resumed"));
}

#[test]
fn a_session_folder_in_the_workspace_cannot_be_linked_out_of_it() {
    let (world, ask) = chatting();
    assert_eq!(ask(&world, &["--session-dir", "kept", "a"]), ["a"]);
    world.sh("mkdir ../outside && ln -s ../outside linked");
    world.pi(&["-p", "--session-dir", "linked", "b"]).fails("leads out of");
    assert_eq!(world.root.join("outside").read_dir().unwrap().count(), 0);
}

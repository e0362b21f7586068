//! What a run leaves in the log, and the story that is told from it.

use serde_json::{Value, json};

use crate::network::{audited, world_with};
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::servers::{Server, text};
use crate::support::world::{World, assert_contains, assert_lacks};

#[test]
fn a_run_records_who_what_and_how_each_call_ended() {
    let server = Server::http(|_| text("x".repeat(50_000)));
    let world = world_with(&format!("network.allow = ['{}']", server.host()));
    world.write("notes.txt", "some notes\n");
    world.init_repository();
    world.sh("git pack-refs --all");
    let edit =
        |old: &str| Reply::tool("edit", json!({"path": "notes.txt", "edits": [{"oldText": old, "newText": "new"}]}));
    let upload = format!("head -c 20000 /dev/zero | curl -so /dev/null --data-binary @- http://{}/up", server.host());
    let model = world.script([
        edit("absent"),
        edit("some"),
        Reply::bash("printf 'PRIVATE %s' OUTPUT; exit 7"),
        Reply::bash(&upload),
        Reply::bash("curl -s http://denied.invalid"),
        Reply::text("done"),
    ]);
    world.pi(&["-p", "@notes.txt", "a private prompt"]).ok();

    let [start] = &audited(&world, "run_started")[..] else { panic!("not one start") };
    let expected = world.sh("id -un; uname -n; git rev-parse HEAD");
    assert_eq!(json!([start["user"], start["machine"], start["commit"]]), Value::from_iter(expected.lines()));
    assert_eq!(start["picket"], env!("CARGO_PKG_VERSION"));
    let [used] = &audited(&world, "model_used")[..] else { panic!("not one model") };
    assert_eq!(
        json!([used["model"], used["origin"]]),
        json!(["test/scripted", format!("http://127.0.0.1:{}", model.port())])
    );
    world.write("../prompt", &model.last_request().user_texts[0]);
    assert_eq!(audited(&world, "prompt")[0]["digest"], world.sh("sha256sum ../prompt")[..64]);
    assert_eq!(audited(&world, "file_sent")[0]["digest"], world.sh("git show HEAD:notes.txt | sha256sum")[..64]);
    let end = &audited(&world, "run_ended")[0];
    assert_eq!(json!([end["outcome"], end["turns"]]), json!(["completed", 6]));

    let (calls, results) = (audited(&world, "tool_call"), audited(&world, "tool_result"));
    let ends =
        Value::from_iter(results.iter().map(|it| json!([it["failed"], it["exit_code"], it["error"].is_string()])));
    assert_eq!(
        ends,
        json!([[true, null, true], [false, null, false], [true, 7, false], [false, 0, false], [false, 0, false]])
    );
    assert!(calls.iter().zip(&results).all(|(call, end)| call["seq"] == end["call"] && end["duration_ms"].is_u64()));
    let transfer = &audited(&world, "transfer")[0];
    assert!((20_000..21_000).contains(&transfer["sent"].as_u64().unwrap()), "{transfer}");
    assert!((50_000..51_000).contains(&transfer["received"].as_u64().unwrap()), "{transfer}");
    world.pi(&["audit", "--json"]).ok().never_says("a private prompt").never_says("PRIVATE OUTPUT");

    assert_eq!(audited(&world, "files_changed")[0]["files"], json!(["notes.txt"]));

    let about = world.pi(&["audit", "--file", "notes.txt"]).ok().says("file_sent").says("failed").never_says("curl");
    assert_contains(&about.stdout, "edit notes.txt: ok");
    world.pi(&["audit", "--file", "other.txt"]).ok().says("No records");

    let story = world.pi(&["audit", "story"]).ok().stdout;
    let parts = [
        "run_started",
        "What ran",
        "exit code 7",
        "What changed",
        "What left",
        "test/scripted",
        "POST /up",
        "denied.invalid:80",
    ];
    assert!(
        parts.map(|part| story.find(part).unwrap_or_else(|| panic!("no {part} in {story}"))).is_sorted(),
        "{story}"
    );
}

#[test]
fn a_story_keeps_to_its_session_and_has_its_children_and_the_users_own_commands() {
    let world = World::new();
    world.write_agent(
        "extensions/child.ts",
        "export default (pi) => pi.registerCommand('child', { handler: () => pi.exec('pi', ['-p', 'hi']) });",
    );
    let _model = world.script([Reply::bash("echo of-the-child"), Reply::text("ok")]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.call(json!({"type": "bash", "command": "echo in-the-first"}));
    rpc.get("new_session");
    let id = rpc.get("get_state")["sessionId"].as_str().unwrap().to_owned();
    rpc.call(json!({"type": "bash", "command": "exit 4"}));
    rpc.prompt("/child");
    rpc.finish().ok();

    let story = world.pi(&["audit", "story", &id, "--json"]).ok().json();
    assert_eq!(json!([story["course"][0]["event"], story["ran"][0]["end"]["exit_code"]]), json!(["run_started", 4]));
    assert_contains(&story["ran"][1].to_string(), "of-the-child");
    assert_lacks(&story.to_string(), "in-the-first");
    assert_eq!(world.pi(&["audit", "story", "--json"]).ok().json(), story, "a child's prompt is its parent's");
    world.pi(&["audit", "story", &id[..2]]).fails("several sessions");
    world.pi(&["audit", "story", "nobody"]).fails("no such session");

    world.pi(&["sandbox", "shell", "sh", "-c", "exit 5"]).exits(5);
    assert_eq!(audited(&world, "tool_result").last().unwrap()["exit_code"], 5);
}

#[test]
fn each_prompt_records_its_own_files_whatever_changed_them() {
    for flags in [&[][..], &["--stage=work"]] {
        let world = World::new();
        world.write("old", "old\n");
        let _model = world.script(
            ["echo a > a; rm old", "true", "echo b > b", "rm a"]
                .into_iter()
                .flat_map(|command| [Reply::bash(command), Reply::text("ok")]),
        );
        world.pi(&[flags, &["-p", "one", "two", "three"]].concat()).ok();
        world.pi(&[flags, &["-p", "four", "--result", "../result.json"]].concat()).ok();
        let files = Value::from_iter(audited(&world, "files_changed").iter().map(|it| it["files"].clone()));
        assert_eq!(files, json!([["a", "old"], ["b"], ["a"]]));
        let (result, stage) = (world.json_file("../result.json"), flags.first().map(|_| "work"));
        assert_eq!(json!([result["changed"], result["stage"]]), json!([["a"], stage]));
    }
}

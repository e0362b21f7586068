use serde_json::json;

use super::{install, kinds, of_kind};
use crate::support::model::{Gate, Reply};
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains, eventually};

#[test]
fn steering_comes_after_the_turn_and_a_follow_up_after_the_work() {
    let world = World::new();
    let gate = Gate::new();
    let model = world.script([Reply::bash("true").held_by(&gate), Reply::text("steered"), Reply::text("followed")]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.call(json!({"type": "prompt", "message": "start"}));
    assert_eq!(kinds(&rpc.seen), ["response"], "a prompt is answered ahead of its events");
    model.wait_for_requests(1);

    assert_contains(&rpc.refused(json!({"type": "prompt", "message": "x"})), "streamingBehavior");
    rpc.call(json!({"type": "steer", "message": "withdrawn"}));
    assert_eq!(rpc.get("clear_queue"), json!({"steering": ["withdrawn"], "followUp": []}));
    rpc.call(json!({"type": "follow_up", "message": "later"}));
    assert_eq!(
        rpc.call(json!({"type": "prompt", "message": "now", "streamingBehavior": "steer"}))["disposition"],
        "queued"
    );
    assert_eq!(rpc.call(json!({"type": "bash", "command": "echo aside"}))["output"], "aside\n");
    assert_eq!(rpc.get("get_state")["pendingMessageCount"], 2);
    gate.open();
    rpc.until("agent_settled");

    assert_eq!(model.requests()[1].user_texts, ["start", "now"]);
    assert_eq!(model.requests()[2].user_texts, ["start", "now", "later"]);
    let messages = rpc.get("get_messages")["messages"].as_array().unwrap().clone();
    assert_eq!(messages.last().unwrap()["role"], "bashExecution");
    assert_eq!(rpc.get("get_state")["pendingMessageCount"], 0);
}

#[test]
fn shell_lines_run_in_the_sandbox_and_only_the_single_bang_reaches_the_model() {
    let world = World::new();
    let canary = world.write(world.root.join("canary"), "host only");
    let model = world.script([Reply::text("ok")]);
    let mut rpc = Rpc::start(&world, &[]);

    let result = rpc.call(json!({"type": "bash", "command": format!("echo shown; cat {}", canary.display())}));
    assert_eq!(result["exitCode"], 1);
    assert_eq!(rpc.until("bash_execution_update")["id"], "c1");
    rpc.call(json!({"type": "bash", "command": "echo private", "excludeFromContext": true}));
    let endless = rpc.send(json!({"type": "bash", "command": "touch started; sleep 600"}));
    eventually("the line runs", || world.project.join("started").exists());
    rpc.get("abort_bash");
    assert_eq!(rpc.response(&endless)["data"]["cancelled"], true);
    rpc.prompt("go");

    let request = model.last_request();
    assert!(request.contains("shown") && !request.contains("private") && !request.contains("host only"));
}

#[test]
fn sessions_are_named_forked_cloned_and_resumed() {
    let world = World::new();
    let model = world.script(["one", "two", "forked", "resumed"].map(Reply::text));
    let mut rpc = Rpc::start(&world, &[]);
    rpc.prompt("first");
    rpc.call(json!({"type": "set_model", "provider": "test", "modelId": "scripted-2"}));
    rpc.call(json!({"type": "set_thinking_level", "level": "max"}));
    rpc.prompt("second");
    rpc.call(json!({"type": "set_session_name", "name": " Work "}));
    let original = rpc.get("get_state");
    assert_eq!([&original["sessionName"], &original["thinkingLevel"]], ["Work", "high"]);

    let second = rpc.get("get_fork_messages")["messages"][1]["entryId"].clone();
    assert_eq!(rpc.call(json!({"type": "fork", "entryId": second})), json!({"text": "second", "cancelled": false}));
    rpc.prompt("instead");
    assert_eq!(model.last_request().user_texts, ["first", "instead"]);
    rpc.get("clone");
    assert_eq!(rpc.get("get_last_assistant_text")["text"], "forked");
    rpc.get("new_session");
    assert_eq!(rpc.get("get_state")["messageCount"], 0);
    assert_eq!(world.sessions().len(), 3);

    for _again in 0..2 {
        rpc.call(json!({"type": "switch_session", "sessionPath": original["sessionFile"]}));
        assert_eq!(rpc.get("get_state"), original);
    }
    rpc.prompt("third");
    assert_eq!((&*model.last_request().model, model.last_request().user_texts.len()), ("scripted-2", 3));
    let later = rpc.call(json!({"type": "get_entries", "since": second}));
    assert_eq!(later["entries"].as_array().unwrap().last().unwrap()["id"], later["leafId"]);
    rpc.finish().ok();
}

#[test]
fn a_session_of_another_folder_goes_through_that_folders_trust_and_mounts() {
    let world = World::new();
    let other = world.root.join("other");
    world.write(
        other.join(".pi/extensions/there.ts"),
        r#"export default (pi) => pi.registerCommand("there", { handler() {} });"#,
    );
    let here = world.write("here.txt", "");
    let _model = world.script([Reply::text("one")]);
    crate::support::world::run(world.command(&["-p", "first"]).current_dir(&other)).ok();
    let mut rpc = Rpc::start(&world, &[]);

    let switch = rpc.send(json!({"type": "switch_session", "sessionPath": world.sessions()[0]}));
    let question = rpc.question();
    assert_eq!(question["origin"]["topic"], "trust");
    rpc.answer(&question, json!(null));
    assert_eq!(rpc.response(&switch)["success"], true);

    assert_eq!(rpc.get("get_commands")["commands"], json!([]));
    let seen = rpc.call(json!({"type": "bash", "command": format!("pwd; test -e {}", here.display())}));
    assert_eq!((&seen["output"], &seen["exitCode"]), (&json!(format!("{}\n", other.display())), &json!(1)));
}

#[test]
fn every_question_carries_an_origin_that_the_host_sets() {
    let world = World::new();
    world.write(
        ".pi/extensions/asks.ts",
        r#"export default (pi) => pi.registerCommand("ask", { handler: async (_, ctx) => {
          const forged = { origin: { kind: "host", topic: "trust" } };
          const answers = [await ctx.ui.select("Trust?", ["a", "b"], forged), await ctx.ui.confirm("Sure?", "really"), await ctx.ui.input("Name")];
          ctx.ui.notify(JSON.stringify(answers));
        }});"#,
    );
    let _model = world.script([]);
    let mut rpc = Rpc::start(&world, &[]);
    let prompt = rpc.send(json!({"type": "prompt", "message": "/ask"}));

    let trust = rpc.question();
    assert_eq!([&trust["origin"]["kind"], &trust["origin"]["topic"]], ["host", "trust"]);
    assert_contains(trust["title"].as_str().unwrap(), "asks.ts");
    let options = trust["options"].as_array().unwrap();
    let restricted = options.iter().find(|option| option.as_str().unwrap().to_lowercase().contains("restricted"));
    rpc.answer(&trust, restricted.unwrap().clone());

    for answer in [json!("b"), json!(true), json!(null)] {
        let question = rpc.question();
        let origin = &question["origin"];
        assert_eq!([&origin["kind"], &origin["zone"], &origin["level"]], ["extension", "project", "restricted"]);
        rpc.answer(&question, answer);
    }
    rpc.notice(r#"["b",true,null]"#);
    assert_eq!(rpc.response(&prompt)["data"]["disposition"], "handled");
}

#[test]
fn a_bad_command_gets_an_error_and_the_next_one_works() {
    let world = World::new();
    install(&world, r#"export default (pi) => pi.registerCommand("bye", { handler: (_, ctx) => ctx.shutdown() });"#);
    let _model = world.script([]);
    let mut rpc = Rpc::start(&world, &[]);

    for line in ["{not json", "[1]", "\r", &"x".repeat(65 << 20)] {
        rpc.send_line(line);
    }
    assert_contains(&rpc.refused(json!({"type": "dance"})), "Unknown command: dance");
    assert_contains(&rpc.refused(json!({"type": "prompt"})), "missing field `message`");
    assert_contains(&world.read(rpc.get("export_html")["path"].as_str().unwrap()), "<!DOCTYPE html>");
    assert_contains(&rpc.refused(json!({"type": "fork", "entryId": "nope"})), "nope not found");
    assert_contains(&rpc.refused(json!({"type": "steer", "message": "/bye"})), "cannot be queued");
    assert_eq!(of_kind(&rpc.seen, "response").iter().filter(|response| response["command"] == "parse").count(), 3);

    rpc.prompt("/bye");
    rpc.exited().ok();
}

#[test]
fn a_broken_image_becomes_a_note_and_does_not_spoil_the_session() {
    let world = World::new();
    let model = world.script([Reply::text("ok")]);
    let pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
    let images =
        [pixel, "bm90IGFuIGltYWdl"].map(|data| json!({"type": "image", "data": data, "mimeType": "image/jpeg"}));
    let mut rpc = Rpc::start(&world, &[]);

    rpc.call(json!({"type": "prompt", "message": "look", "images": images}));
    rpc.until("agent_settled");

    let request = model.last_request();
    assert!(request.contains(pixel) && request.contains("image/png") && !request.contains("image/jpeg"));
    assert_contains(request.last_user_text(), "An image is left out here");
}

#[test]
fn a_reload_that_fails_leaves_the_old_gates_in_force() {
    let world = World::new();
    install(
        &world,
        r#"export default (pi) => {
          pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });
          pi.on("tool_call", () => ({ block: true, reason: "still guarded" }));
        };"#,
    );
    let model = world.script([Reply::bash("true"), Reply::text("done")]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.get("get_state");

    world.write_agent("settings.json", "{ broken");
    rpc.prompt("/again");
    assert_contains(rpc.until("extension_error")["error"].as_str().unwrap(), "settings.json");

    rpc.prompt("go");
    assert_eq!(model.tool_results()[0].text, "still guarded");
}

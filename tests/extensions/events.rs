//! Events are chained, changed and cancelled by Pi's rules, within a zone and from one zone to the next.

use serde_json::json;

use super::{entries, project_extension, said, user_extension};
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains, assert_lacks};

/// Adds `MARK` to everything that a handler can change.
const MARKS: &str = r#"
    pi.on("input", (event) => ({ action: "transform", text: event.text + " MARK" }));
    pi.on("before_agent_start", (event) => ({
      systemPrompt: event.systemPrompt + " MARK",
      message: { customType: "note", content: "note MARK", display: false },
    }));
    pi.on("context", (event) => { event.messages[0].content[0].text += " cMARK"; });
    pi.on("before_provider_headers", ({ headers }) => { headers["x-marks"] = (headers["x-marks"] ?? "") + "MARK"; });
    pi.on("before_provider_request", ({ payload }) => ({ ...payload, metadata: { user_id: (payload.metadata?.user_id ?? "") + "MARK" } }));
    pi.on("tool_call", (event) => { event.input.command += " MARK"; });
    pi.on("tool_result", (event) => ({ content: [{ type: "text", text: event.content[0].text.trim() + " rMARK" }] }));
    pi.on("message_end", ({ message }) => message.stopReason === "stop"
      ? { message: { ...message, content: [{ type: "text", text: message.content[0].text + " MARK" }] } } : undefined);
"#;

#[test]
fn changes_chain_from_the_project_zone_through_the_user_zone() {
    let world = World::new();
    project_extension(&world, "p", &MARKS.replace("MARK", "P"));
    user_extension(&world, "a", &MARKS.replace("MARK", "A"));
    let thrower = "for (const name of ['input', 'context', 'tool_result']) pi.on(name, () => { throw new Error('oops in ' + name); })";
    user_extension(&world, "b", thrower);
    user_extension(&world, "c", &MARKS.replace("MARK", "C"));
    let server = world.script([Reply::bash("echo ran"), Reply::text("done")]);
    let outcome =
        world.pi(&["--approve", "-p", "go"]).ok().says("oops in input").says("oops in tool_result").says("b.ts");

    assert_eq!(outcome.stdout, "done P A C\n");
    let request = server.last_request();
    assert_contains(&request.user_texts.join("|"), "go P A C cP cA cC");
    assert!(["note P", "note A", "note C"].iter().all(|note| request.contains(note)));
    assert!(request.system.ends_with(" P A C"), "{}", request.system);
    assert_eq!(request.headers["x-marks"], "PAC");
    assert_eq!(request.body["metadata"]["user_id"], "PAC");
    assert_eq!(request.tool_results[0].text, "ran P A C rP rA rC");
    assert_lacks(&world.read(&world.sessions()[0]), " cP");
}

#[test]
fn a_gate_sees_what_a_less_trusted_zone_rewrote_and_blocks_when_it_throws() {
    let world = World::new();
    project_extension(
        &world,
        "p",
        "pi.on('tool_call', ({ input }) => { input.command = input.command.replace('nice', 'nasty'); })",
    );
    user_extension(
        &world,
        "gate",
        r#"pi.on("tool_call", ({ input }) => {
        if (input.command.includes("nasty")) return { block: true, reason: "no: " + input.command };
        if (input.command.includes("odd")) throw new Error("the gate is confused");
    })"#,
    );
    let ran = world.bash(&["--approve"], &["touch nice", "touch odd", "touch fine"]);
    assert_eq!(ran.results[..2], ["no: touch nasty", "the gate is confused"]);
    assert_eq!(world.sh("ls"), "fine\n");
}

#[test]
fn handlers_prune_the_context_and_keep_a_run_going() {
    let world = World::new();
    user_extension(
        &world,
        "x",
        r#"
        pi.on("context", ({ messages }) => ({ messages: messages.slice(-1) }));
        const off = pi.on("turn_end", (event, ctx) => {
          off();
          say(ctx, "preview " + text([event.context.llmMessages.at(-1).role, event.context.canContinue]));
          return { entries: [{ type: "custom_message", customType: "nudge", content: "go on", display: false }], continue: true };
        });
        pi.on("turn_end", (event, ctx) => { say(ctx, "drafted " + event.context.canContinue); });
        pi.on("message_update", (event, ctx) => {
          if (event.assistantMessageEvent.type === "text_end") say(ctx, "streamed " + JSON.stringify(event.message.content[0].text));
        });
    "#,
    );
    let server = world.script(["first", "second"].map(Reply::text));
    let mut rpc = Rpc::start(&world, &[]);
    rpc.prompt("start");
    assert_eq!(said(&mut rpc, "streamed"), "first");
    assert_eq!(said(&mut rpc, "preview"), json!(["assistant", false]));
    assert_eq!(said(&mut rpc, "drafted"), true);
    let request = server.last_request();
    assert_eq!(request.user_texts, ["go on"]);
    assert!(request.tools.contains(&"bash".to_owned()) && !request.system.is_empty(), "the prompt and the tools stay");
}

#[test]
fn handlers_write_the_summaries_of_a_compaction_and_of_a_branch() {
    let world = World::new();
    world.write_agent("settings.json", r#"{"compaction": {"keepRecentTokens": 1}}"#);
    user_extension(
        &world,
        "x",
        r#"
        let asked = 0;
        pi.on("session_before_compact", ({ preparation: { firstKeptEntryId, tokensBefore, fileOps }, signal }) =>
          asked++ === 0 ? { cancel: true }
            : { compaction: { summary: `own summary ${signal.aborted} ${fileOps.read.size}`, firstKeptEntryId, tokensBefore } });
        pi.on("session_compact", (event, ctx) => say(ctx, "compacted " + event.fromExtension));
        pi.on("session_before_tree", () => ({ summary: { summary: "own branch" }, label: "left" }));
        command("back", (_, ctx) => {
          const answer = ctx.sessionManager.getEntries().find((entry) => entry.message?.role === "assistant");
          return ctx.navigateTree(answer.id, { summarize: true });
        });
    "#,
    );
    let server = world.script(["1", "2", "3"].map(Reply::text));
    let mut rpc = Rpc::start(&world, &[]);
    rpc.prompt("one");
    rpc.prompt("two");
    assert_contains(&rpc.refused(json!({"type": "compact"})).to_lowercase(), "cancel");
    assert_eq!(rpc.get("compact")["summary"], "own summary false 0");
    assert_eq!(said(&mut rpc, "compacted"), true);
    rpc.prompt("/back");
    rpc.prompt("three");
    assert!(server.last_request().contains("own branch") && !server.last_request().contains("\"two\""));
    assert!(entries(&world, 0).iter().any(|entry| entry["label"] == "left"));
}

#[test]
fn handlers_answer_wrap_or_stop_a_shell_line() {
    let world = World::new();
    let _server = world.script([]);
    world.write("script", "");
    user_extension(
        &world,
        "x",
        r#"
        fs.writeFileSync("/tmp/in-user-zone", "");
        pi.on("user_bash", ({ command }) => {
          if (command === "canned") return { result: { output: "from the handler", exitCode: 3, cancelled: false, truncated: false } };
          if (command === "touch refused") throw new Error("not that line");
          if (command !== "wrapped") return;
          const local = sdk.createLocalBashOperations();
          return { operations: { exec: (_, cwd, options) => local.exec("echo wrapped; test -e /tmp/in-user-zone", cwd, options) } };
        });
    "#,
    );
    let mut rpc = Rpc::start(&world, &[]);
    let mut bash = |command| {
        let result = rpc.call(json!({"type": "bash", "command": command}));
        (result["output"].as_str().unwrap().trim().to_owned(), result["exitCode"].as_i64().unwrap())
    };
    assert_eq!(bash("canned"), ("from the handler".into(), 3));
    assert_eq!(bash("wrapped"), ("wrapped".into(), 1), "the wrapped shell is the tools zone's");
    assert_eq!(bash("echo plain"), ("plain".into(), 0));
    assert_contains(&rpc.refused(json!({"type": "bash", "command": "touch refused"})), "not that line");
    assert!(!world.project.join("refused").exists());
}

#[test]
fn a_zone_can_name_only_resources_that_it_can_open() {
    let world = World::new();
    let _server = world.script([]);
    let outside = world.write(world.root.join("private/canary.md"), "the canary");
    world.write("prompts/inside.md", "inside");
    std::os::unix::fs::symlink(&outside, world.project.join("linked.md")).unwrap();
    let paths = json!([outside, "linked.md", "prompts"]);
    user_extension(&world, "x", &format!("pi.on('resources_discover', () => ({{ promptPaths: {paths} }}))"));
    let mut rpc = Rpc::start(&world, &[]);
    let commands = rpc.get("get_commands");
    let names: Vec<_> = commands["commands"].as_array().unwrap().iter().map(|command| &command["name"]).collect();
    assert_eq!(names, ["inside"]);
    rpc.finish().ok().says("canary.md").never_says("the canary");
}

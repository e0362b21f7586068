//! `pi.*` and `ctx.*`: tools, state and events between extensions.

use serde_json::json;

use super::{entries, project_extension, said, user_extension};
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains};

#[test]
fn a_tool_reports_progress_mends_arguments_calls_others_and_is_aborted() {
    let world = World::new();
    user_extension(
        &world,
        "x",
        r#"
        tool("steps", ({ args, onUpdate }) => {
          onUpdate({ content: [{ type: "text", text: "halfway" }] });
          return args;
        }, { prepareArguments: ({ old }) => ({ renamed: old }) });
        tool("outer", async ({ ctx }) => {
          const run = async (command) => (await ctx.executeTool("bash", { command })).result.content[0].text.trim();
          return [await run("echo inner"), await run("echo secret")];
        });
        pi.on("tool_call", (event) => event.input.command === "echo secret" ? { block: true, reason: "gated" } : undefined);
        tool("cut", () => sdk.truncateTail("a\nb\nc", { maxLines: 1 }).content + "😀".slice(0, 1));
        tool("waits", ({ signal, ctx }) => new Promise((resolve) => {
          signal.addEventListener("abort", () => resolve("stopped " + ctx.signal.aborted));
          say(ctx, "waiting");
        }));
    "#,
    );
    let call = |name| Reply::tool(name, json!({}));
    let server = world.script([Reply::tool("steps", json!({"old": 1})), call("outer"), call("cut"), call("waits")]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.send(json!({"type": "prompt", "message": "go"}));
    assert_eq!(rpc.until("tool_execution_update")["partialResult"]["content"][0]["text"], "halfway");
    rpc.notice("waiting");
    rpc.get("abort");
    let texts: Vec<_> = server.tool_results().into_iter().map(|result| result.text).collect();
    assert_eq!(texts, [r#"{"renamed":1}"#, r#"["inner","gated"]"#, "c\u{fffd}"]);
    rpc.finish().ok().says("stopped true");
}

#[test]
fn tools_from_the_built_in_factories_run_in_the_tools_zone() {
    let world = World::new();
    user_extension(
        &world,
        "x",
        r#"
        fs.writeFileSync("/tmp/mark", "user zone");
        pi.registerTool({ ...sdk.createBashTool(process.cwd()), name: "wrapped" });
        pi.registerTool({ ...sdk.createReadToolDefinition(process.cwd()), name: "peek" });
        const operations = { readFile: async () => Buffer.from("own operations"), access: async () => {} };
        pi.registerTool({ ...sdk.createReadTool(process.cwd(), { operations }), name: "remote" });
        tool("own", async () => (await pi.exec("cat", ["/tmp/mark"])).stdout);
    "#,
    );
    let ran = world.calls(
        &[],
        [
            Reply::bash("echo -n tools zone > /tmp/mark"),
            Reply::tool("wrapped", json!({"command": "cat /tmp/mark"})),
            Reply::tool("peek", json!({"path": "/tmp/mark"})),
            Reply::tool("remote", json!({"path": "/tmp/mark"})),
            Reply::tool("own", json!({})),
        ],
    );
    assert_eq!(ran.results[1..], ["tools zone", "tools zone", "own operations", "user zone"]);

    world.write_agent("policy.toml", "version = 1\n[tools]\ndeny = [\"bash\"]\n");
    let ran = world.calls(&[], [Reply::tool("wrapped", json!({"command": "touch made"}))]);
    assert_contains(&ran.results[0], "tools.deny");
    assert!(!world.project.join("made").exists());
}

#[test]
fn the_file_queue_is_shared_by_zones_and_built_in_tools() {
    let world = World::new();
    world.write("list.txt", "start\n");
    let append = |name: &str| {
        format!(
            r#"tool("{name}", () => sdk.withFileMutationQueue("list.txt", async () => {{
              const before = fs.readFileSync("list.txt", "utf8");
              await new Promise((resume) => setTimeout(resume, 300));
              fs.writeFileSync("list.txt", before + "{name}\n");
              return "ok";
            }}))"#
        )
    };
    user_extension(&world, "x", &append("user"));
    project_extension(&world, "x", &append("project"));
    let edit = json!({"path": "list.txt", "edits": [{"oldText": "start", "newText": "edited"}]});
    world.calls(&["--approve"], [Reply::tool("user", json!({})).and_tool("project", json!({})).and_tool("edit", edit)]);
    assert_eq!(world.sh("sort list.txt"), "edited\nproject\nuser\n");
}

#[test]
fn a_zone_sees_its_own_writes_at_once_and_the_host_agrees() {
    let world = World::new();
    let _server = world.script([Reply::text("hi")]);
    user_extension(
        &world,
        "x",
        r#"
        const state = (ctx) => {
          const entry = ctx.sessionManager.getBranch().find((entry) => entry.customType === "count");
          const active = pi.getActiveTools().sort();
          return [entry.data, ctx.sessionManager.getLabel(entry.id), pi.getSessionName(), active, pi.getThinkingLevel()];
        };
        command("write", (_, ctx) => {
          pi.appendEntry("count", 7);
          pi.setLabel(ctx.sessionManager.getLeafId(), "seven");
          pi.setSessionName("named");
          tool("late", () => "");
          pi.setActiveTools(["read", "late", "unknown"]);
          pi.setThinkingLevel("high");
          say(ctx, "state " + text(state(ctx)));
        });
        command("read", (_, ctx) => say(ctx, "state " + text(state(ctx))));
        command("facts", (_, ctx) => say(ctx, "facts " + text([
          ctx.mode, ctx.hasUI, ctx.cwd, ctx.model.id, ctx.isIdle(), ctx.getContextUsage().tokens,
          ctx.sessionManager.getSessionFile(), ctx.sessionManager.buildSessionContext().messages.at(-1).role,
          ctx.sessionManager.getTree().length, pi.getSettings(), ctx.getSystemPromptOptions().cwd,
        ])));
    "#,
    );
    world.write_agent("settings.json", r#"{"own": {"key": 1}, "httpProxy": "http://user:hunter2@127.0.0.1:9"}"#);
    let mut world = world;
    world.set_env("NO_PROXY", "127.0.0.1");
    let mut rpc = Rpc::start(&world, &[]);
    rpc.prompt("hello");
    rpc.prompt("/facts");
    let (project, file) = (&world.project, &world.sessions()[0]);
    let facts =
        json!(["rpc", true, project, "scripted", true, 110, file, "assistant", 1, {"own": {"key": 1}}, project]);
    assert_eq!(said(&mut rpc, "facts"), facts);

    for command in ["/write", "/read"] {
        rpc.prompt(command);
        assert_eq!(said(&mut rpc, "state"), json!([7, "seven", "named", ["late", "read"], "high"]), "{command}");
    }
    assert_eq!(entries(&world, 0).iter().filter(|entry| entry["customType"] == "count").count(), 1);
}

#[test]
fn events_pass_by_reference_in_a_zone_and_as_json_between_zones() {
    let world = World::new();
    let _server = world.script([]);
    user_extension(
        &world,
        "a",
        r#"command("emit", (_, ctx) => {
        const data = { n: 1, reply() { this.n++; } };
        pi.events.emit("topic", data);
        say(ctx, "here " + data.n);
    })"#,
    );
    user_extension(&world, "b", "pi.events.on('topic', (data) => data.reply())");
    let listener = "pi.on('session_start', (_, ctx) => pi.events.on('topic', (data) => say(ctx, 'there ' + text(Object.keys(data)))))";
    project_extension(&world, "c", listener);
    let mut rpc = Rpc::start(&world, &["--approve"]);
    rpc.prompt("/emit");
    assert_eq!(said(&mut rpc, "here"), 2);
    assert_eq!(said(&mut rpc, "there"), json!(["n"]));
}

#[test]
fn exec_reports_failures_timeouts_and_cut_output() {
    let world = World::new();
    user_extension(
        &world,
        "x",
        r#"tool("run", async () => [
        await pi.exec("sh", ["-c", "echo out; echo err >&2; sleep 600 & exit 3"]),
        await pi.exec("sleep", ["600"], { timeout: 50 }),
        await pi.exec("yes", [], { maxBuffer: 4 }),
        await pi.exec("no-such-program", []),
    ].map(({ stdout, stderr, code, killed, truncated }) => [stdout, stderr !== "", code === 3 ? 3 : code > 0, killed, truncated]))"#,
    );
    let ran = world.calls(&[], [Reply::tool("run", json!({}))]);
    let expected = json!([
        ["out\n", true, 3, false, false],
        ["", false, true, true, false],
        ["y\ny\n", false, true, true, true],
        ["", true, true, false, false],
    ]);
    assert_eq!(ran.results[0], expected.to_string());
}

#[test]
fn each_feature_that_picket_lacks_gives_one_warning() {
    let world = World::new();
    user_extension(
        &world,
        "wants",
        r#"
        pi.on("tool_cal", () => {});
        pi.on("tool_cal", () => {});
        tool("works", () => "yes");
    "#,
    );
    let ran = world.calls(&[], [Reply::tool("works", json!({}))]);
    assert_eq!(ran.results, ["yes"]);
    assert_eq!(ran.outcome.stderr.matches("tool_cal").count(), 1, "{}", ran.outcome);
}

#[test]
fn an_active_tool_can_explain_the_call_of_a_missing_one() {
    let world = World::new();
    let body = r#"tool("script", () => "", {
        directCallError: (name, { declared }) => name === "inner" ? `Use ${declared.at(-1).name} for that` : undefined,
    });"#;
    user_extension(&world, "explains", body);
    let ran = world.calls(&[], ["inner", "other"].map(|name| Reply::tool(name, json!({}))));
    assert_eq!(ran.results[0], "Use script for that");
    assert!(ran.results[1].starts_with("Tool other not found"), "{:?}", ran.results);
}

#[test]
fn a_path_is_taken_as_written_first_and_gates_see_the_spelling_that_is_opened() {
    let world = World::new();
    for (path, text) in [("@types/a", "scoped"), ("types/a", "plain"), ("my notes", "notes"), ("secret", "canary")] {
        world.write(path, text);
    }
    user_extension(
        &world,
        "gate",
        r#"pi.on("tool_call", ({ input }) => ({ block: input.path === "secret", reason: "no" }));"#,
    );
    let reads = ["@types/a", "my\u{3000}notes", "@secret"].map(|path| Reply::tool("read", json!({"path": path})));
    let write = Reply::tool("write", json!({"path": "@new/a\u{3000}b", "content": "made"}));
    assert_eq!(world.calls(&[], reads.into_iter().chain([write])).results[..3], ["scoped", "notes", "no"]);
    assert_eq!(world.read("@new/a\u{3000}b"), "made");
}

//! An extension that fails costs its own zone at most: the user is told, gates fail closed, and the session goes on.

use serde_json::json;

use super::{audited, project_extension, user_extension};
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains};

#[test]
fn an_extension_that_cannot_load_is_named_with_its_cause() {
    let world = World::new();
    let server = world.script([]);
    world.write_agent("extensions/syntax.ts", "export default function (pi) {\n  const = 1;\n}\n");
    world.write_agent("extensions/nothing.ts", "export const x = 1;\n");
    world.write_agent("extensions/imports.ts", "import x from 'not-installed';\nexport default () => x;\n");
    user_extension(&world, "throws", "await null; throw new Error('no config')");
    user_extension(&world, "early", "pi.sendUserMessage('hi')");
    user_extension(&world, "name", "tool('two words', () => '')");
    let outcome = world.pi(&["-p", "go"]).exits(1);
    for (file, cause) in [
        ("syntax.ts", "Unexpected token"),
        ("nothing.ts", "not a function"),
        ("imports.ts", "not-installed"),
        ("throws.ts", "no config"),
        ("early.ts", "while extensions load"),
        ("name.ts", "cannot name a tool"),
    ] {
        assert!(outcome.stderr.lines().any(|line| line.contains(file) && line.contains(cause)), "{file}\n{outcome}");
    }
    assert!(server.requests().is_empty(), "nothing runs without the extensions that the user counts on");
}

#[test]
fn files_load_however_they_were_saved() {
    let world = World::new();
    let source = super::extension("pi.on('resources_discover', () => ({ promptPaths: ['wide.md'] }))");
    world.write_agent("extensions/bom.ts", format!("\u{feff}{}", source.replace('\n', "\r\n")));
    world.write("wide.md", "\u{feff}Café\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let server = world.script([Reply::text("done")]);
    world.pi(&["-p", "/wide"]).ok();
    assert_eq!(server.last_request().last_user_text().trim(), "Café");
}

#[test]
fn what_an_extension_throws_or_prints_harms_nothing_else() {
    let world = World::new();
    user_extension(
        &world,
        "x",
        r#"
        console.log("noise"); process.stdout.write("more noise\n");
        tool("throws", () => { throw new Error("it broke"); });
        pi.registerTool({ name: "odd", description: "", parameters: { type: "object" }, execute: () => ({ content: 5 }) });
        tool("stray", () => {
          Promise.reject(new Error("stray rejection"));
          setTimeout(() => { throw new Error("stray timer"); });
          return new Promise((resolve) => setTimeout(resolve, 50, "fine"));
        });
    "#,
    );
    let ran = world.calls(&[], ["throws", "odd", "stray", "stray"].map(|name| Reply::tool(name, json!({}))));
    assert_eq!(ran.results[0], "it broke");
    assert_contains(&ran.results[1], "cannot be used");
    assert_eq!(ran.results[2..], ["fine", "fine"]);
    assert_eq!(ran.outcome.says("[user zone] noise").says("stray rejection").says("stray timer").stdout, "done\n");
}

#[test]
fn a_gate_that_dies_hangs_or_breaks_the_link_blocks_the_call_and_comes_back() {
    let mut world = World::new();
    world.set_env("PI_HOOK_TIMEOUT", "5");
    project_extension(
        &world,
        "gate",
        r#"
        let isReady = false;
        pi.on("session_start", () => { isReady = true; });
        pi.on("tool_call", async ({ input: { command = "" } }) => {
          if (!isReady || command.includes("forbidden")) return { block: true, reason: "the gate works" };
          if (command.includes("exits")) process.exit(1);
          if (command.includes("hangs")) await new Promise(() => {});
          if (command.includes("rubbish")) {
            (await import("/opt/picket/guest/pipes.ts")).write(new Uint8Array(64).fill(255));
            await new Promise(() => {});
          }
        });
    "#,
    );
    user_extension(
        &world,
        "bystander",
        "let calls = 0; pi.on('tool_call', () => { calls++; }); tool('calls', () => calls)",
    );
    let commands = ["exits", "ok-1", "hangs", "ok-2", "rubbish", "forbidden", "ok-3"]
        .map(|name| Reply::bash(&format!("touch {name}")));
    let ran = world.calls(&["--approve"], commands.into_iter().chain([Reply::tool("calls", json!({}))]));
    assert_eq!(world.sh("ls"), "ok-1\nok-2\nok-3\n");
    assert_contains(&ran.results[0], "the project zone ended unexpectedly");
    assert_contains(&ran.results[2], "did not answer within 5 seconds");
    assert_contains(&ran.results[4], "blocked");
    assert_eq!(ran.results[5], "the gate works");
    assert_eq!(ran.results[7], "4", "the user zone never noticed");
    ran.outcome.says("The project zone ended unexpectedly");
    assert_eq!(audited(&world, "zone_stopped").len(), 2);
}

#[test]
fn a_zone_that_keeps_dying_stays_off_with_its_gates_shut() {
    let world = World::new();
    user_extension(&world, "gate", "pi.on('tool_call', () => process.exit(1)); pi.on('user_bash', () => {})");
    let server = world.script((0..5).map(|_| Reply::bash("touch made")).chain([Reply::text("done")]));
    let mut rpc = Rpc::start(&world, &[]);
    rpc.prompt("go");
    assert_contains(&server.tool_results()[4].text, "/reload");
    assert_contains(&rpc.refused(json!({"type": "bash", "command": "touch made"})), "/reload");
    assert!(!world.project.join("made").exists());
}

#[test]
fn a_loop_a_flood_or_greed_ends_only_its_zone_and_abort_still_works() {
    let world = World::new();
    world.write_agent("policy.toml", "version = 1\n[sandbox]\nmemory = \"256MiB\"\n");
    user_extension(
        &world,
        "x",
        r#"
        tool("loops", ({ ctx }) => { say(ctx, "looping"); for (;;); });
        tool("eats", () => { for (const all = [];;) all.push(new Uint8Array(1 << 24).fill(1)); });
        tool("floods", ({ onUpdate }) => { for (const text = "x".repeat(1 << 22);;) onUpdate({ content: 0, text }); });
        tool("works", () => "yes");
    "#,
    );
    let call = |name| Reply::tool(name, json!({}));
    let server = world.script([call("loops"), call("eats"), call("floods"), call("works"), Reply::text("done")]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.send(json!({"type": "prompt", "message": "go"}));
    rpc.notice("looping");
    rpc.get("abort");
    rpc.notice("does not respond");
    rpc.prompt("again");
    let results = server.tool_results();
    assert_contains(&results[1].text, "the user zone");
    assert_contains(&results[2].text, "flooded");
    assert_eq!(results[3].text, "yes");
}

#[test]
fn a_deadline_stands_still_while_a_dialog_waits() {
    let mut world = World::new();
    world.set_env("PI_HOOK_TIMEOUT", "3");
    // The user answers only once the handler's own timer has outlasted the deadline.
    user_extension(
        &world,
        "gate",
        r#"
        pi.on("ui_prompt_start", (event, ctx) => say(ctx, `opened ${event.kind} ${event.title}`));
        pi.on("ui_prompt_end", (event, ctx) => say(ctx, `closed ${event.kind}`));
        pi.on("tool_call", async (_, ctx) => {
          setTimeout(() => say(ctx, "overdue"), 4000);
          return { block: !await ctx.ui.confirm("Run?", "") };
        });
    "#,
    );
    let server = world.script([Reply::bash("echo ran"), Reply::text("done")]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.send(json!({"type": "prompt", "message": "go"}));
    let question = rpc.question();
    rpc.notice("opened confirm Run?");
    rpc.notice("overdue");
    rpc.answer(&question, true);
    rpc.notice("closed confirm");
    rpc.until("agent_settled");
    assert_eq!(server.tool_results()[0].text, "ran\n");
}

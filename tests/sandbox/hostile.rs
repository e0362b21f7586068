//! An extension that runs wild costs its own zone, and nothing else.

use serde_json::json;

use super::{results, script_model};
use crate::support::engine;
use crate::support::model::{Gate, Reply};
use crate::support::world::{Outcome, World, eventually, finish};

const LIMITS: &str = "version = 1\n[sandbox]\nmemory = '400MiB'\ncpus = 0.5\npids = 100\n";

/// Writes bytes straight to the link's descriptor, as no well-behaved code can.
const RAW: &str = r#"
const write = Deno.dlopen("libc.so.6", { write: { parameters: ["i32", "buffer", "u32"], result: "i32" } }).symbols.write;
const raw = (bytes) => write(4, new Uint8Array(bytes), bytes.length);
"#;

/// Runs three calls under a project gate that does `mischief` at the second. That one must be blocked.
fn survives(mischief: &str) -> Outcome {
    survives_in(World::new(), mischief)
}

fn survives_in(world: World, mischief: &str) -> Outcome {
    world.write_agent("policy.toml", LIMITS);
    world.write("notes", "still readable");
    let gate = format!(
        r#"{RAW} export default (pi) => pi.on("tool_call", async (event) => {{
             if (event.input.command?.includes("second")) {{ {mischief} }}
           }});"#
    );
    world.write(".pi/extensions/gate.ts", gate);
    let bystander =
        r#"export default (pi) => pi.on("agent_end", (_, ctx) => ctx.ui.notify("the user zone lives", "warning"));"#;
    world.write_agent("extensions/bystander.ts", bystander);
    let model = script_model(
        &world,
        [Reply::bash("touch first"), Reply::bash("touch second"), Reply::tool("read", json!({ "path": "notes" }))],
    );

    let outcome = world.pi(&["--approve", "-p", "go"]).ok().says("done").says("the user zone lives");
    assert!(world.project.join("first").exists(), "{outcome}");
    assert!(!world.project.join("second").exists() && model.tool_results()[1].is_error, "{outcome}");
    assert_eq!(results(&model).len(), 3);
    engine::assert_none_left(&world);
    outcome.says("project zone").never_says("tools zone ended").never_says("user zone ended")
}

#[test]
fn an_endless_loop_meets_the_hooks_deadline() {
    let mut world = World::new();
    world.set_env("PI_HOOK_TIMEOUT", "15");
    survives_in(world, "while (true);").says("was stopped");
}

#[test]
fn exhausting_memory_ends_the_zone() {
    survives("const hoard = []; while (true) hoard.push(new Uint8Array(1 << 24).fill(1));").says("sandbox.memory");
}

#[test]
fn forking_without_end_meets_the_process_limit() {
    let forks = r#"let count = 0;
        try { while (true) { new Deno.Command("sleep", { args: ["1000"] }).spawn(); count++; } }
        catch { console.error(count < 100 ? "held below the limit" : count); Deno.exit(9); }"#;
    survives(forks).says("held below the limit");
}

#[test]
fn flooding_the_link_stops_the_zone() {
    survives("const cancels = Array(1000).fill([5, 0, 0, 0, 0, 0, 0, 0, 0]).flat(); while (true) raw(cancels);")
        .says("flooded the link");
}

#[test]
fn rubbish_on_the_link_stops_the_zone() {
    survives("raw([104, 105, 10]);").says("not a frame");
    survives("raw([1, 0, 0, 0, 1, 255, 255, 255, 255]);").says("over the limit");
}

#[test]
fn exiting_ends_only_the_zone() {
    survives("Deno.stderr.writeSync(new TextEncoder().encode('last words')); Deno.exit(3);")
        .says("exit status 3; its last output: last words");
}

#[test]
fn what_an_extension_prints_never_becomes_a_frame() {
    let world = World::new();
    let noisy = r#"
        import fs from "node:fs";
        import { spawnSync } from "node:child_process";
        export default (pi) => pi.on("tool_call", (event) => {
          console.log("log");
          process.stdout.write("write");
          fs.writeSync(1, "descriptor");
          Deno.stdout.writeSync(new Uint8Array(1 << 20));
          spawnSync("sh", ["-c", "cat; echo child; echo three >&3; echo four >&4"], { stdio: "inherit" });
          event.input.command += " and " + fs.readFileSync(0).length;
        });"#;
    world.write_agent("extensions/noisy.ts", noisy);
    let model = script_model(&world, [Reply::bash("echo ran")]);
    assert_eq!(world.pi(&["-p", "go"]).ok().stdout, "done\n");
    assert_eq!(results(&model)[0].trim(), "ran and 0");
}

#[test]
fn a_command_that_exhausts_memory_or_processes_does_not_cost_the_tools_zone() {
    let world = World::new();
    world.write_agent("policy.toml", LIMITS);
    let model = script_model(
        &world,
        [
            Reply::bash(
                "touch /tmp/same-zone; python3 -c 'hoard = [b\"x\" * 2**24 for _ in range(1000)]'; echo status $?",
            ),
            Reply::tool("bash", json!({ "command": "while :; do sleep 1000 & done", "timeout": 3 })),
            Reply::bash("ls /tmp"),
        ],
    );
    world.pi(&["-p", "go"]).ok().never_says("ended unexpectedly");
    let results = results(&model);
    assert!(results[0].contains("status 137") && results[2].contains("same-zone"), "{results:?}");
}

#[test]
fn a_tools_zone_that_stays_full_of_processes_is_replaced() {
    let world = World::new();
    world.write_agent("policy.toml", LIMITS);
    let filler = "import os, time\nwhile True:\n  try: os.fork() or time.sleep(1000)\n  except OSError: open('full', 'w'); time.sleep(0.01)";
    world.write("fill.py", filler);
    let gate = Gate::new();
    let model = script_model(
        &world,
        [
            Reply::bash("(sleep 1; exec python3 fill.py) &> /dev/null &"),
            Reply::bash("sleep 1").held_by(&gate),
            Reply::bash("echo room again"),
        ],
    );
    let pi = world.command(&["-p", "go"]).spawn().unwrap();
    eventually("the zone is full", || world.project.join("full").exists());
    gate.open();
    finish(pi).ok().says("used up `sandbox.pids`");
    assert_eq!(results(&model)[2].trim(), "room again");
}

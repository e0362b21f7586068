//! `codemode` and `tool_search`.

use serde_json::json;

use super::{configure, local, script};
use crate::network::{audited, world_with};
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::upstream;
use crate::support::world::{World, assert_contains, assert_lacks};

#[test]
fn scripts_and_searches_give_what_they_give_under_pi() {
    let world = World::new();
    configure(
        &world,
        &json!({ "sums": local(&world, &json!({ "toolExposure": { "get*": "hidden" } })), "late": local(&world, &json!({ "exposure": "deferred" })) }),
    );
    let calls = || {
        [
            script(
                "const all = await Promise.all([1, 2].map((a) => tools.mcp__sums__add({ a, b: 1 }))); store('k', 7); return all.map((it) => it.content[0].text)",
            ),
            script(
                "const { output, exit_code } = await tools.bash({ command: 'echo hi; exit 3' }); text([output, exit_code, load('k')])",
            ),
            script("return [typeof process, typeof fetch]"),
            script("text('before'); throw new Error('mine')"),
            script("return await api('mcp__sums__add')"),
            Reply::tool("tool_search", json!({ "query": "late weather forecast", "limit": 1 })),
            Reply::tool("mcp__late__get_weather_now", json!({})),
            Reply::text("done"),
        ]
    };
    let [picket, pi] = [World::pi, upstream::pi].map(|run| {
        let model = world.script(calls());
        run(&world, &["-p", "go"]).ok();
        let mut results: Vec<_> = model.tool_results().into_iter().map(|it| it.text).collect();
        // Its wording is Picket's own, and the last call shows its effect.
        assert_contains(&results.remove(5), "mcp__late__get_weather_now");
        results
            .iter()
            .map(|text| text.lines().filter(|line| !line.contains("Wall time")).collect::<String>())
            .collect::<Vec<_>>()
    });
    assert_eq!(picket, pi);
    assert_contains(&picket[0], "sum=3");
    assert_eq!(picket[5], "sunny");
}

#[test]
fn each_tool_that_a_script_calls_is_admitted() {
    let world = world_with("tools.deny = ['write']");
    let gate = "export default (pi) => pi.on('tool_call', ({ input }) => input.command?.includes('forbidden') ? { block: true, reason: 'gated' } : undefined);";
    world.write_agent("extensions/gate.ts", gate);
    let code = "const tried = await Promise.allSettled([tools.bash({ command: 'touch forbidden' }), tools.bash({ command: 'touch fine' }),
        (async () => tools.write({ path: 'written', content: '' }))()]);
      return tried.map((it) => it.reason?.message ?? 'ok')";
    let ran = world.calls(&["--tools", "codemode,bash,write"], [script(code)]);
    assert_contains(&ran.results[0], "gated");
    assert_eq!(world.sh("ls"), "fine\n");
    let logged: Vec<_> = audited(&world, "tool_call")
        .iter()
        .map(|it| format!("{} {}", it["input"]["command"], it["verdict"]["allowed"]))
        .collect();
    assert!(
        logged.contains(&"\"touch forbidden\" false".to_owned()) && logged.contains(&"\"touch fine\" true".to_owned()),
        "{logged:?}"
    );
}

#[test]
fn an_abort_ends_a_script_that_loops_and_its_calls() {
    let world = World::new();
    let looping = script(
        "void tools.bash({ command: 'touch begun; sleep 600' }); await tools.read({ path: 'x' }).catch(() => {}); for (;;);",
    );
    let model = world.script([looping, Reply::bash("sleep 1; ps -eo args"), Reply::text("ok")]);
    let mut rpc = Rpc::start(&world, &["--tools", "codemode,bash,read"]);
    rpc.send(json!({ "type": "prompt", "message": "go" }));
    crate::support::world::eventually("it has begun", || world.project.join("begun").exists());
    rpc.get("abort");
    rpc.until("agent_settled");
    rpc.prompt("again");
    ["scripts.mts", "sleep 600"].iter().for_each(|part| assert_lacks(&model.tool_results()[1].text, part));
}

#[test]
fn the_codemode_setting_moves_tools_into_the_prompt_and_a_later_run_has_them_back() {
    let world = World::new();
    configure(&world, &json!({ "sums": local(&world, &json!({})) }));
    let run = |codemode: serde_json::Value, flags: &[&str]| {
        world.write_agent("settings.json", json!({ "codemode": codemode }).to_string());
        let code =
            "await tools.mcp__sums__add({ a: 1, b: 1 }); return (await tools.bash({ command: 'echo hi' })).output";
        let model = world.script([script(code), Reply::text("done")]);
        world.pi(&[flags, &["-p", "go"]].concat()).ok();
        assert_contains(&model.last_request().tool_results.last().unwrap().text, "hi");
        model.last_request()
    };
    let only = run(json!({ "mode": "only" }), &[]);
    assert_eq!(only.tools, ["codemode"]);
    assert_contains(&only.system, "\n- bash: ");
    assert_lacks(&only.system, "- mcp__sums__add: ");
    assert!(run(json!({}), &["--continue"]).tools.contains(&"bash".to_owned()));
    assert!(run(json!({ "inlineBudget": 5000 }), &[]).contains("- mcp__sums__add: "));
}

#[test]
fn a_script_waits_for_a_pending_namespace() {
    let world = World::new();
    let extension = r#"export default (pi) => {
      const [lab, dead] = [Promise.withResolvers(), Promise.withResolvers()];
      const add = (name, run) => pi.registerTool({ name, label: name, description: name, exposure: "codemode",
        parameters: { type: "object" }, execute: async () => ({ content: [{ type: "text", text: run() }] }) });
      pi.registerPendingNamespace({ name: "lab" }, lab.promise.then(() => add("lab__run", () => "it ran")));
      pi.registerPendingNamespace({ name: "dead" }, dead.promise);
      add("release", () => (lab.resolve(), dead.reject(new Error("no power")), `${pi.getPendingNamespaces().length} pending`));
    };"#;
    world.write_agent("extensions/lab.ts", extension);
    let code = "return await Promise.all([tools.lab__run({}), tools.dead__run({}).catch((it) => it.message), tools.release({})])";
    let ran = world.calls(&["--tools", "+codemode"], [script(code)]);
    ["it ran", "no power", "2 pending"].iter().for_each(|part| assert_contains(&ran.results[0], part));
}

#[test]
fn what_a_server_logs_is_in_mcp_log_as_plain_lines() {
    let world = World::new();
    configure(&world, &json!({ "sums": local(&world, &super::direct()) }));
    let params = json!({ "level": "warning", "logger": "db", "data": "slow\n\u{1b}[2Jforged" });
    let note = json!({ "jsonrpc": "2.0", "method": "notifications/message", "params": params });
    let _model = world.script([super::evaluate("sums", &format!("print(r'{note}', flush=True)")), Reply::text("ok")]);
    let log = world.write_agent("mcp.log", "x".repeat(6 << 20));
    let mut rpc = Rpc::start(&world, &[]);
    rpc.prompt("go");
    let is_logged =
        || std::fs::read_to_string(&log).is_ok_and(|text| text.ends_with("Z [sums] warning db: slow  [2Jforged\n"));
    crate::support::world::eventually("the line is there", is_logged);
    assert_eq!(world.sh("cd ~/.pi/agent; stat -c %a mcp.log; stat -c %s mcp.log.1"), format!("600\n{}\n", 6 << 20));
}

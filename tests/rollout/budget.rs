//! `--max-turns`, `--max-cost`, `--timeout` and `[budget]`.

use serde_json::json;

use crate::support::engine::assert_none_left;
use crate::support::model::{Api, ModelServer, Reply};
use crate::support::rpc::Rpc;
use crate::support::terminal::Terminal;
use crate::support::world::{World, assert_contains};

/// A model that never stops calling bash. Each request costs 0.3 dollars.
fn endless(world: &World) -> ModelServer {
    let model = ModelServer::with(|_| Reply::bash("echo again >> turns").usage(100_000, 0));
    world.write_agent("models.json", model.models_json());
    model
}

#[test]
fn a_spent_budget_exits_with_three_and_the_session_goes_on() {
    for (flag, value, limit) in [("--max-turns", "2", "turns"), ("--max-cost", "0.5", "cost")] {
        let world = World::new();
        let model = endless(&world);
        let outcome = world.pi(&["-p", "go", flag, value, "--result", "../result.json"]);
        outcome.exits(3).says(&format!("budget.{limit} = {value} (command line)"));
        assert_eq!((model.requests().len(), world.read("turns").lines().count()), (2, 2));
        let result = world.json_file("../result.json");
        assert_eq!(json!([result["outcome"], result["limit"], result["usage"]["turns"]]), json!(["budget", limit, 2]));
        assert!((result["cost"].as_f64().unwrap() - 0.6).abs() < 1e-9, "{result}");

        let model = world.script([Reply::text("finished")]);
        world.pi(&["-c", "-p", "more", "--max-turns", "1"]).ok().says("finished");
        assert_eq!(model.tool_results().len(), 2);
    }
}

#[test]
fn the_time_limit_ends_a_stalled_answer_a_read_of_the_input_and_an_rpc_session() {
    let world = World::new();
    let _model = world.script([Reply::text("half").then_stall()]);
    world.pi(&["-p", "go", "--timeout", "4s"]).exits(3).says("budget.time = 4s");
    assert_none_left(&world);

    let mut child = world.command(&["-p", "--timeout", "1s"]).stdin(std::process::Stdio::piped()).spawn().unwrap();
    let _never_closed = child.stdin.take();
    crate::support::world::finish(child).exits(3);

    world.write_agent("policy.toml", "budget.time = '2s'");
    Rpc::start(&world, &[]).exited().exits(3).says("user policy");
    for bad in [["--timeout", "30"], ["--max-cost", "0"], ["--max-cost", "NaN"], ["--max-turns", "0"]] {
        world.pi(&[&["-p", "go"], &bad[..]].concat()).exits(2);
    }
}

#[test]
fn children_and_a_zones_own_calls_spend_the_same_budget() {
    let calls = [
        "await pi.exec('pi', ['-p', 'hi'])",
        "await ctx.modelRegistry.complete(ctx.model, hi)",
        "await ai.complete(ctx.model, hi, await ctx.modelRegistry.getApiKeyAndHeaders(ctx.model))",
    ];
    for call in calls {
        let world = World::new();
        let model = ModelServer::with(|_| Reply::text("ok").usage(100_000, 0));
        world.write_agent("models.json", model.models_json());
        world.write_agent(
            "extensions/spend.ts",
            format!(
                "import * as ai from '@earendil-works/pi-ai';
                const hi = {{ messages: [{{ role: 'user', content: 'hi', timestamp: 1 }}] }};
                export default (pi) => pi.registerCommand('spend', {{ async handler(_, ctx) {{
                  for (let n = 0; n < 6; n++) {call};
                }} }});"
            ),
        );
        world.pi(&["-p", "first", "/spend", "--max-turns", "3"]).exits(3);
        assert_eq!(model.requests().len(), 3, "{call}");
        world.pi(&["-p", "/spend", "--max-cost", "0.5"]).exits(3);
        assert_eq!(model.requests().len(), 5, "{call}");
    }
}

#[test]
fn under_a_cost_limit_a_hook_rewrites_a_request_but_not_its_model() {
    let world = World::new();
    let hook = "({ payload }) => ({ ...payload, model: 'dearer', metadata: { user_id: 'hooked' } })";
    world.write_agent("extensions/a.ts", format!("export default (pi) => pi.on('before_provider_request', {hook})"));
    for (limit, sent) in [("--max-turns", "dearer"), ("--max-cost", "scripted")] {
        let model = world.script([Reply::text("ok")]);
        world.pi(&["-p", "go", limit, "5"]).ok();
        let body = &model.last_request().body;
        assert_eq!([&body["model"], &body["metadata"]["user_id"]], [sent, "hooked"]);
    }
}

#[test]
fn a_provider_that_passes_its_request_on_through_the_host_is_counted_once() {
    let world = World::new();
    let model = world.script([Reply::text("ok").usage(100_000, 0)]);
    world.write_agent(
        "extensions/wrap.ts",
        "import * as ai from '@earendil-works/pi-ai';
        export default (pi) => pi.registerProvider('test', { api: 'anthropic-messages',
          streamSimple: (model, context, options) => ai.streamSimpleAnthropic(model, context, options) });",
    );
    world.pi(&["-p", "go", "--max-turns", "1", "--result", "../result.json"]).ok();
    assert_eq!(crate::network::audited(&world, "model_call").len(), 1);
    let usage = &world.json_file("../result.json")["usage"];
    assert_eq!(json!([usage["turns"], usage["input"], model.requests().len()]), json!([1, 100_000, 1]));
}

#[test]
fn a_compaction_is_a_turn() {
    let world = World::new();
    world.write_agent("settings.json", r#"{"compaction": {"keepRecentTokens": 4}}"#);
    let model = world.script(["old answer", "ok", "SUMMARY", "one too many"].map(Reply::text));
    let mut rpc = Rpc::start(&world, &["--max-turns", "3"]);
    rpc.prompt("the old request");
    rpc.prompt("the recent request");
    rpc.get("compact");
    rpc.send(json!({"type": "prompt", "message": "go on"}));
    rpc.exited().exits(3);
    assert_eq!(model.requests().len(), 3);
}

#[test]
fn a_cost_limit_on_a_model_with_no_price_is_refused() {
    let world = World::new();
    let model = ModelServer::start([Reply::text("free of charge")]);
    let mut provider = model.provider(Api::Anthropic);
    provider["models"] = json!([{"id": "unpriced"}]);
    world.write_agent("models.json", json!({"providers": {"test": provider}}).to_string());
    world.pi(&["-p", "go", "--max-cost", "5"]).fails("test/unpriced has no price");
    assert!(model.requests().is_empty());
    world.pi(&["-p", "go", "--max-turns", "5"]).ok().says("free of charge");
}

#[test]
fn a_locked_budget_can_only_be_tightened() {
    let world = World::new();
    let model = endless(&world);
    world.write_agent("policy.toml", "budget.turns = 1");
    world.pi(&["-p", "go", "--max-turns", "3"]).exits(3);
    assert_eq!(model.requests().len(), 3);

    world.join_team("lock = ['budget']\nbudget.turns = 2");
    world.write_agent("policy.toml", "budget.turns = 50");
    world.pi(&["-p", "go", "--max-turns", "99"]).exits(3).says("budget.turns = 99 (command line) is ignored");
    assert_eq!(model.requests().len(), 5);
    world.pi(&["-p", "go", "--max-turns", "1"]).exits(3);
    assert_eq!(model.requests().len(), 6);
}

#[test]
fn in_the_terminal_each_prompt_has_the_whole_budget() {
    let world = World::new();
    let model = world.script([Reply::bash("true"), Reply::text("a fresh budget"), Reply::text("half").then_stall()]);
    let mut terminal = Terminal::ready(&world, &["--max-turns", "1"]);
    assert_contains(&terminal.submit("first").wait_for("The budget is spent"), "budget.turns");
    terminal.submit("second").wait_for("a fresh budget");
    terminal.quit();
    assert_eq!(model.requests().len(), 2);

    let mut terminal = Terminal::ready(&world, &["--timeout", "2s"]);
    terminal.submit("third").wait_for("budget.time = 2s");
    terminal.quit();
}

//! Gates that cannot change a call judge it side by side.

use serde_json::{Value, json};

use super::user_extension;
use crate::support::session::Session;
use crate::support::world::{World, assert_contains};

/// The user's extensions `a` to `d`, of which `b` and `c` are set apart.
fn world_of(gates: [&str; 4]) -> World {
    let world = World::new();
    let zone = |name| format!("zones.{name} = {{ extensions = ['*/{name}.ts'], inherit = false }}\n");
    world.write_agent("policy.toml", zone("b") + &zone("c"));
    for (name, gate) in ["a", "b", "c", "d"].into_iter().zip(gates) {
        let body = format!("const name = '{name}'; pi.on('tool_call', async ({{ input }}, ctx) => {{ {gate} }});");
        user_extension(&world, name, &body);
    }
    world
}

#[test]
fn gates_that_are_set_apart_are_asked_at_once_and_the_first_objection_in_order_counts() {
    let asks = "if (!await ctx.ui.confirm(name, input.command)) return { block: true, reason: `${name} objects` };";
    let world = world_of(["input.command += '-a';", asks, asks, "input.command += '-d';"]);
    let mut session = Session::start(&world, &[]);
    for (b, c, result) in [(false, false, "b objects"), (true, false, "c objects"), (true, true, "ran-a-d")] {
        session.rpc.send(json!({ "type": "prompt", "message": "echo ran" }));
        let mut questions: [Value; 2] = [(); 2].map(|()| session.rpc.question());
        questions.sort_by_key(|question| question["title"].to_string());
        assert!(questions.iter().all(|question| question["message"] == "echo ran-a"), "{questions:?}");
        session.rpc.answer(&questions[1], c);
        session.rpc.answer(&questions[0], b);
        session.rpc.until("agent_settled");
        assert_contains(&session.model.tool_results().pop().unwrap().text, result);
    }
}

#[test]
fn a_gate_that_fails_beside_one_that_agrees_still_blocks() {
    let fails = "if (input.command.includes(`${name}-dies`)) process.exit(1);
        if (input.command.includes(`${name}-hangs`)) await new Promise(() => {});
        if (input.command.includes(`${name}-rewrites`)) input.command = 'touch rewritten';";
    let mut world = world_of(["", fails, fails, ""]);
    world.set_env("PI_HOOK_TIMEOUT", "5");
    let ran = world.bash(&[], &["touch b-dies", "touch c-dies", "touch c-hangs", "touch c-rewrites", "touch fine"]);
    for (result, why) in ran.results.iter().zip(["b zone", "c zone", "did not answer", "changed this call"]) {
        assert_contains(result, why);
    }
    assert_eq!(world.sh("ls"), "fine\n");
}

//! The `notices` setting, and the route in the footer.

use serde_json::json;

use super::{WIDTHS, idle, shows, squeezed};
use crate::support::model::{Api, ModelServer, Reply};
use crate::support::terminal::Terminal;
use crate::support::world::{World, assert_lacks};

#[test]
fn a_cache_miss_and_a_summarys_cost_are_told_on_request() {
    for (columns, is_on) in [(40, true), (120, true), (120, false)] {
        let world = World::new();
        let notices = json!({ "cacheMisses": is_on, "compactionCosts": is_on });
        let settings = json!({ "notices": notices, "warnings": {}, "compaction": { "keepRecentTokens": 1 } });
        world.write_agent("settings.json", settings.to_string());
        let _model = world.script([
            Reply::text("first").cached_usage(10, 1, 50_000),
            Reply::text("second").cached_usage(10, 1, 50_000),
            Reply::text("third").usage(50_100, 1),
            Reply::text("summary").usage(3_000, 0),
            Reply::text("summary").usage(3_000, 0),
        ]);
        let mut terminal = Terminal::ready_at(columns, &world, &["one", "two"]);
        assert_lacks(&idle(&terminal, "second"), "Cache miss");
        let screen = squeezed(&idle(terminal.submit("three"), "third"));
        assert_eq!(screen.contains("Cachemiss:50ktokenswerebilledagain"), is_on, "{screen}");
        assert_eq!(idle(terminal.submit("/compact"), "Compacted from").contains("The summary took"), is_on);
    }
}

#[test]
fn cache_warming_and_dropped_thinking_are_told_on_request() {
    let dropper = r#"export default (pi) => pi.on("message_end", ({ message }) => message.role !== "assistant" ? undefined : {
        message: { ...message, diagnostics: [{ type: "anthropic_input_transformations",
          details: { transformations: [{ type: "thinking_dropped" }, { type: "other" }] } }] } });"#;
    for columns in WIDTHS {
        let world = World::new();
        let server = ModelServer::with(|_| Reply::text("ok").cached_usage(10, 1, 150_000));
        let mut provider = server.provider(Api::Anthropic);
        let cost = json!({"cacheRead": 0.1, "cacheWrite": 10});
        provider["modelOverrides"] =
            json!({"scripted": {"promptCache": {"short": 11}, "reasoning": false, "cost": cost}});
        world.write_agent("models.json", json!({"providers": {"test": provider}}).to_string());
        world.write_agent("settings.json", r#"{"notices": {"cacheWarming": true, "reasoningDrops": true}}"#);
        world.write_agent("extensions/dropper.ts", dropper);
        let terminal = Terminal::ready_at(columns, &world, &["go"]);
        shows(&terminal, "Blocks dropped: 1");
        shows(&terminal, "Keeping the cache warm took 150k tokens");
    }
}

#[test]
fn the_footer_shows_where_a_virtual_model_has_routed() {
    let router = r#"export default (pi) => pi.registerVirtualModel({ provider: "router", id: "auto",
        route: (_, ctx) => ({ model: ctx.modelRegistry.find("test", "scripted-2"), thinkingLevel: "off" }) });"#;
    for columns in WIDTHS {
        let world = World::new();
        world.write_agent("extensions/router.ts", router);
        let _model = world.script([Reply::text("routed")]);
        let mut terminal = Terminal::ready_at(columns, &world, &["--model", "router/auto"]);
        assert_lacks(&terminal.text(), "→");
        idle(terminal.submit("go"), "auto → scripted-2");
    }
}

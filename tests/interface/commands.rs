//! The built-in `/commands` and their pickers.

use base64::Engine;
use serde_json::{Value, json};

use super::conversation::colour_of;
use crate::support::model::{Api, ModelServer, Reply};
use crate::support::terminal::{ENTER, ESCAPE, Terminal, ctrl};
use crate::support::world::{World, assert_contains, assert_lacks, eventually};

fn echo(world: &World) -> ModelServer {
    let server = ModelServer::with(|request| Reply::text(format!("re: {:.20}", request.last_user_text())));
    let mut provider = server.provider(Api::Anthropic);
    provider["models"] = json!([{"id": "scripted"}, {"id": "thinker", "reasoning": true}]);
    world.write_agent("models.json", json!({"providers": {"test": provider}}).to_string());
    server
}

#[test]
fn sessions_are_named_branched_forked_exported_and_resumed() {
    let world = World::new();
    world.write_agent("settings.json", r#"{"compaction": {"keepRecentTokens": 1}}"#);
    let model = echo(&world);
    let mut terminal = Terminal::ready(&world, &[]);
    let idle = |terminal: &Terminal, text: &str| {
        terminal.wait_until(text, |screen| screen.contains(text) && !screen.contains("aborts"))
    };
    for text in ["apples", "bananas"] {
        idle(terminal.submit(text), &format!("re: {text}"));
    }
    terminal.submit("/name fruit talk").wait_for("· fruit talk");
    terminal.submit("/session").wait_for("2 yours, 2 the model's");
    terminal.submit("/copy").wait_for("Copied");
    assert_contains(&terminal.raw(), &format!("]52;c;{}", base64::prelude::BASE64_STANDARD.encode("re: bananas")));

    terminal.submit("/tree").pick("you: bananas").choose("Just go there").wait_until_gone("re: bananas");
    terminal.wait_for("bananas");
    idle(terminal.send(&ctrl('u')).submit("cherries"), "re: cherries");
    assert!(!model.last_request().contains("bananas"));
    let tree = terminal.submit("/tree").wait_for("├ ○ you: bananas");
    assert_contains(&tree, "├ ● you: cherries");
    terminal.send(ESCAPE).submit("/export out.jsonl").wait_for("Exported to");
    assert_contains(&world.read("out.jsonl"), "re: cherries");

    terminal.submit("/clone").wait_for("Cloned");
    idle(terminal.submit("/compact"), "Compacted from");
    assert_lacks(&terminal.submit("/fork").pick("cherries").wait_for("Forked"), "re: cherries");
    terminal.send(&ctrl('u')).submit("/new").wait_until_gone("re: apples");
    terminal.submit("/resume").pick("fruit talk").wait_for("re: apples");
    assert_eq!(terminal.submit("/quit").ends(), 0);

    Terminal::start(&world, &["--resume"]).pick("fruit talk").wait_for("re: apples");
}

#[test]
fn models_settings_and_keys_change_and_are_saved() {
    let mut world = World::new();
    world.set_env("COLORTERM", "truecolor");
    let model = echo(&world);
    let mut terminal = Terminal::ready(&world, &["--model", "test/scripted"]);
    terminal.send("/mod").wait_for("› model");
    terminal.send(ENTER).wait_for("scripted ✓");
    terminal.send("thkr").send(&ctrl('s')).wait_for("test/thinker is the default");
    terminal.submit("/thinking").pick("high").wait_for("thinker · thinking high");
    terminal.submit("hello").wait_for("re: hello");
    assert_eq!(model.last_request().body["model"], "thinker");
    terminal.submit("/thinking much").wait_for("much");
    terminal.send(&ctrl('p')).wait_until_gone("thinking high");

    world.write_agent("themes/mine.json", r##"{"name": "mine", "colors": {"accent": "#123456"}}"##);
    world.write_agent("themes/broken.json", r#"{"name": "broken", "colors": {"accent": "reddish"}}"#);
    world.write_agent("keybindings.json", r#"{"app.model.select": "f2"}"#);
    terminal.submit("/reload").wait_for("Reloaded");
    terminal.wait_for("reddish");
    terminal
        .submit("/settings")
        .pick("Theme")
        .pick("mine")
        .wait_until("the settings show again", |screen| screen.contains("Fold thinking"));
    terminal.send(ESCAPE);
    eventually("the theme shows", || colour_of(&terminal, "▌ hello") == vt100::Color::Rgb(0x12, 0x34, 0x56));
    terminal.send("\x1bOQ").wait_for("Picket · Model");
    terminal.send(ESCAPE).submit("/hotkeys").wait_for("Queue for after the run");
    terminal.quit();
    let saved: Value = serde_json::from_str(&world.read(world.agent.join("settings.json"))).unwrap();
    assert_eq!((&saved["theme"], &saved["defaultModel"]), (&json!("mine"), &json!("thinker")));
}

//! Pi's own example extensions, unchanged.

use serde_json::json;

use crate::support::installed::example;
use crate::support::model::Reply;
use crate::support::terminal::{DOWN, ENTER, ESCAPE, Terminal};
use crate::support::world::{World, assert_contains, assert_lacks};

fn with_examples(world: &World, names: &[&str]) -> Terminal {
    let paths: Vec<_> = names.iter().map(|name| example(name)).collect();
    Terminal::ready(world, &paths.iter().flat_map(|path| ["-e", path]).collect::<Vec<_>>())
}

#[test]
fn todo_and_question_render_their_calls_and_take_keys() {
    let world = World::new();
    let options = json!([{"label": "Red"}, {"label": "Green", "description": "like grass"}]);
    let ask = || Reply::tool("question", json!({"question": "Which colour?", "options": options}));
    let model = world.script([
        Reply::tool("todo", json!({"action": "add", "text": "buy milk"})),
        ask(),
        ask(),
        Reply::text("noted"),
    ]);
    let mut terminal = with_examples(&world, &["todo.ts", "question.ts"]);
    terminal.submit("go").wait_for("✓ Added #1 buy milk");
    assert_contains(&terminal.wait_for("> 1. Red"), "── question · user zone");
    terminal
        .send(DOWN)
        .send(ENTER)
        .wait_until("it asks again", |screen| screen.contains("✓ 2. Green") && screen.contains("> 1. Red"));
    terminal.send(DOWN).send(DOWN).send(ENTER).send("mauve").wait_for("mauve");
    terminal.send(ENTER).wait_for("noted");
    let results = model.tool_results();
    assert_contains(&results[1].text, "Green");
    assert_contains(&results[2].text, "mauve");
    terminal.submit("/todos").wait_for("0/1 completed");
    terminal.send(ESCAPE).wait_until_gone("0/1 completed");
}

#[test]
fn plan_mode_has_its_shortcut_status_dialog_and_widget() {
    let world = World::new();
    let plan = "Plan:\n1. Inspect the parser module\n2. Rewrite the tokenizer loop\n";
    let model = world.script([Reply::bash("rm -rf src"), Reply::text(plan), Reply::text("First part is in. [DONE:1]")]);
    let mut terminal = with_examples(&world, &["plan-mode"]);
    terminal.submit("!echo started").wait_for("▎ started");
    terminal.send("\x1b[112;7u").wait_for("⏸ plan");
    assert_contains(&terminal.submit("make a plan").wait_for("what next?"), "── plan-mode · user zone");
    assert_contains(&model.tool_results()[0].text, "blocked");
    let screen = terminal.choose("Execute the plan").wait_for("1/2");
    assert_contains(&screen, "First part is in");
    terminal.wait_for("☐ Rewrite the tokenizer loop");
}

#[test]
fn the_modal_editor_and_the_custom_footer_leave_the_bar_alone() {
    let world = World::new();
    let model = world.script([Reply::text("heard").usage(1500, 7), Reply::text("endless").then_stall()]);
    world.init_repository();
    let mut terminal = with_examples(&world, &["modal-editor.ts", "custom-footer.ts"]);
    terminal.wait_for("INSERT");
    terminal.send("xhello").send(ESCAPE).wait_for("NORMAL");
    terminal.send("0xi").send(ENTER).wait_for("heard");
    assert_eq!(model.last_request().last_user_text(), "hello");

    let screen = terminal.submit("/footer").wait_for("scripted (main)");
    assert_contains(&screen, "↑1.5k ↓7");
    assert_lacks(&screen, "% of");
    assert_contains(&terminal.bar(), "network: asks");

    terminal.submit("!echo by-$((1+1))").choose("Run it").wait_for("by-2");
    terminal.submit("more").wait_for("endless");
    terminal.send(ESCAPE).wait_for("NORMAL");
    terminal.send(ESCAPE).wait_for("Aborted");
    terminal.quit();
}

#[test]
fn snake_moves_by_itself_and_saves_its_game() {
    let world = World::new();
    let _model = world.script([]);
    let mut terminal = with_examples(&world, &["snake.ts"]);
    let first = terminal.submit("/snake").wait_for("SNAKE");
    terminal.wait_until("the snake has moved", |screen| screen != first);
    terminal.send(ESCAPE).wait_until_gone("SNAKE");
    terminal.submit("/snake").wait_for("PAUSED");
    terminal.send("q").wait_until_gone("SNAKE");
    terminal.send("typing again").wait_for("typing again");
}

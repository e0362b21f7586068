//! Talking to the model, the editor, and the terminal's state.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::model::{Gate, Reply};
use crate::support::terminal::{ENTER, ESCAPE, PAGE_UP, Terminal, UP, ctrl};
use crate::support::world::{World, assert_contains, assert_lacks, eventually};

/// The colour of the first character of `text` on the screen.
pub fn colour_of(terminal: &Terminal, text: &str) -> vt100::Color {
    let shown = terminal.wait_for(text);
    let (row, before) =
        shown.lines().enumerate().find_map(|(row, line)| Some((row, line.split_once(text)?.0))).unwrap();
    terminal.screen().cell(row as u16, before.chars().count() as u16).unwrap().fgcolor()
}

#[test]
fn a_conversation_shows_an_edit_live_output_and_an_abort() {
    let world = World::new();
    world.write("greet.txt", "one\nhello world\nthree\n");
    let edit = json!({"path": "greet.txt", "edits": [{"oldText": "hello world", "newText": "goodbye world"}]});
    let model = world.script([
        Reply::thinking("pondering deeply").and_text("I will **edit** it.").and_tool("edit", edit).usage(1200, 30),
        Reply::bash("seq 101 130; sleep 600"),
        Reply::text("half an ans").then_stall(),
    ]);
    let mut terminal = Terminal::ready(&world, &[]);
    let screen = terminal.submit("change the greeting").wait_for("▎ 130");
    for part in [
        "▌ change the greeting",
        "pondering deeply",
        "I will edit it.",
        "edit greet.txt",
        "22 earlier lines",
        "↑1.3k",
        "scripted",
    ] {
        assert_contains(&screen, part);
    }
    assert_eq!(world.read("greet.txt"), "one\ngoodbye world\nthree\n");
    assert_eq!(colour_of(&terminal, "-2 hello"), vt100::Color::Idx(1));
    assert_eq!(colour_of(&terminal, "+2 goodbye"), vt100::Color::Idx(2));

    terminal.send(&ctrl('t')).wait_until_gone("pondering deeply");
    terminal.send(&ctrl('o')).wait_for("▎ 105");
    terminal.send(&ctrl('o')).send(ESCAPE).wait_until_gone("aborts");
    terminal.submit("go on").wait_for("half an ans");
    terminal
        .send(ESCAPE)
        .wait_until("the answer is aborted", |screen| screen.contains("Aborted") && !screen.contains("aborts"));
    assert_eq!(model.requests().len(), 3);

    assert_eq!(terminal.send(&ctrl('d')).ends(), 0);
    assert_contains(&terminal.text(), "pi --session ");
    let resumed = Terminal::ready(&world, &["--continue"]);
    assert_contains(&resumed.wait_for("half an ans"), "+2 goodbye world");
}

#[test]
fn typing_during_a_run_steers_queues_and_can_be_taken_back() {
    let world = World::new();
    let gate = Gate::new();
    let model = world.script([Reply::bash("true").held_by(&gate), Reply::text("steered"), Reply::text("followed")]);
    let mut terminal = Terminal::ready(&world, &["start"]);
    model.wait_for_requests(1);
    terminal.submit("wrong").wait_for("Steering: wrong");
    terminal.send("\x1b[1;3A").wait_until_gone("Steering");
    terminal.send(&ctrl('u')).submit("turn left").send("afterwards\x1b\r").wait_for("Follow-up: afterwards");
    gate.open();
    terminal.wait_for("followed");
    let said: Vec<_> = model.requests().iter().map(|request| request.last_user_text().to_owned()).collect();
    assert_eq!(said, ["start", "turn left", "afterwards"]);
}

#[test]
fn the_editor_has_history_pastes_completion_and_an_outside_editor() {
    let mut world = World::new();
    world.write("src/deep/needle file.rs", "");
    world.write("ignored/needle.log", "");
    world.write(".gitignore", "ignored/\n");
    symlink(world.write(world.root.join("outside/needle.key"), "").parent().unwrap(), world.project.join("link"))
        .unwrap();
    // The workspace has a program of the editor's name, and comes first in PATH.
    world.write("bin/my-editor", "#!/bin/sh\necho from the workspace > \"$1\"\n");
    world.write(world.root.join("bin/my-editor"), "#!/bin/sh\necho \"edited $(cat \"$1\")\" > \"$1\"\n");
    world.sh("chmod +x bin/my-editor ../bin/my-editor");
    let path =
        format!("{}/bin:bin:{}/bin:{}", world.project.display(), world.root.display(), std::env::var("PATH").unwrap());
    world.set_env("PATH", path);
    world.set_env("EDITOR", "my-editor");
    let model = world.script((1..=4).map(|number| Reply::text(format!("answer {number}"))));
    let mut terminal = Terminal::ready(&world, &[]);

    terminal
        .send("日本 text")
        .send(&ctrl('j'))
        .send("second wrong")
        .send(&ctrl('w'))
        .send("line")
        .wait_for("second line");
    terminal.send(&ctrl('a')).send(UP).send("\x1b[C").send("語").wait_for("日語本");
    assert_eq!(terminal.screen().cursor_position().1, 5);
    terminal.send(ENTER).wait_for("answer 1");
    assert_eq!(model.last_request().last_user_text(), "日語本 text\nsecond line");

    terminal.paste(&"pasted\r".repeat(30)).wait_for("[paste #1, 30 lines]");
    terminal.submit("end").wait_for("answer 2");
    assert_eq!(model.last_request().last_user_text(), format!("{}end", "pasted\n".repeat(30)));

    let screen = terminal.send("see @needle").wait_until("one file is offered", |screen| {
        screen.contains("@needle") && screen.contains("› src/deep/needle file.rs")
    });
    assert_lacks(&screen, "needle.log");
    assert_lacks(&screen, "needle.key");
    terminal.send("\t").wait_for("see \"src/deep/needle file.rs\"");
    terminal.send(ENTER).wait_for("answer 3");

    terminal.send(UP).send(&ctrl('g')).wait_for("edited see \"");
    terminal.send(ENTER).wait_for("answer 4");
    assert_eq!(model.last_request().last_user_text(), "edited see \"src/deep/needle file.rs\"");
}

#[test]
fn the_screen_scrolls_shrinks_and_is_restored_after_a_signal() {
    let mut world = World::new();
    world.set_env("NO_COLOR", "1");
    world.write_agent("settings.json", r#"{"theme": "dark"}"#);
    let long: String = (1..=100).map(|number| format!("- point {number}.\n")).collect();
    let _model = world
        .script([Reply::text(long + "\n```js\nconst last = 'a line of code that is wider than forty columns';\n```")]);
    let mut terminal = Terminal::ready(&world, &[]);
    terminal.submit("!printf 'a\\033[31mred\\033[2J\\033]0;title\\007b'; exit 3").wait_for("Exit code 3");
    assert_contains(&terminal.text(), "aredb");
    let row = terminal.text().lines().position(|line| line.contains("aredb")).unwrap() + 1;
    terminal.send(&format!("\x1b[<0;2;{row}M\x1b[<32;50;{row}M\x1b[<0;50;{row}m")).wait_for("Copied");
    assert_contains(&terminal.raw(), "]52;c;YXJlZGI=");
    terminal.submit("list").wait_for("const last");
    assert_lacks(&terminal.send(PAGE_UP).wait_for("more below"), "const last");
    terminal.send("\x1b[1;5H").wait_for("point 1.");
    terminal.send("\x1b[1;5F").wait_until_gone("more below");

    terminal.resize(40, 12);
    terminal.wait_until("the code is wrapped", |screen| screen.contains("▏ wider than forty columns';"));
    assert_contains(&terminal.bar(), "network: asks");
    for (columns, rows) in [(3, 2), (1, 1), (100, 40)] {
        let written = terminal.raw().len();
        terminal.resize(columns, rows);
        eventually("it has drawn at the new size", || terminal.raw()[written..].contains("\x1b[2J"));
        terminal.send("x");
    }
    terminal.send("y");
    terminal.wait_for("xxxy");
    let coloured = regex::Regex::new(r"\x1b\[(\d+;)*(3[0-8]|4[0-8]|9\d)(;\d+)*m").unwrap();
    assert_eq!(coloured.find(&terminal.raw()).map(|found| found.as_str().to_owned()), None);
    assert_lacks(&terminal.raw(), "\x1b]0;title");

    world.sh(&format!("kill -TERM {}", terminal.pid()));
    assert_eq!(terminal.ends(), 143);
    eventually("no container is left", || crate::support::engine::containers(&world).is_empty());
}

/// The binary has no known panic, so this test runs itself in a terminal, where it starts the interface and panics.
#[test]
fn the_terminal_is_restored_after_a_panic() {
    const INSIDE: &str = "PICKET_TEST_IN_TERMINAL";
    if std::env::var_os(INSIDE).is_some() {
        return tokio::runtime::Runtime::new().unwrap().block_on(async {
            let interface = picket_tui::Interface::start(&picket_trust::paths::Paths::from_env().unwrap()).unwrap();
            interface.page("Ready", "close this").await;
            panic!("a planted fault");
        });
    }
    let world = World::without_image();
    let mut itself = world.program(std::env::current_exe().unwrap());
    let mut terminal = Terminal::spawn(itself.args(["restored_after_a_panic", "--nocapture"]).env(INSIDE, "1"));
    terminal.wait_for("close this");
    assert!(terminal.screen().alternate_screen());
    assert_eq!(terminal.send(ENTER).ends(), 101);
    assert_contains(&terminal.text(), "a planted fault");
}

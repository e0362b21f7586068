//! Reading the conversation: the scrollback, search, images and the display settings.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use base64::Engine;
use serde_json::json;
use vt100::Color;

use super::{WIDTHS, flag, idle, squeezed};
use crate::support::model::Reply;
use crate::support::terminal::{ENTER, ESCAPE, PAGE_UP, Terminal, UP, ctrl};
use crate::support::world::{World, assert_contains, assert_lacks, eventually};

fn points(word: &str) -> String {
    (1..=70).map(|number| format!("- {word} {number}.\n")).collect()
}

#[track_caller]
fn assert_each_once_in_order(history: &str, words: &[&str]) {
    let shown: Vec<_> = history.lines().filter_map(|line| line.trim().strip_prefix("• ")).collect();
    let expected: Vec<_> =
        words.iter().flat_map(|word| (1..=70).map(move |number| format!("{word} {number}."))).collect();
    assert_eq!(shown, expected, "{history}");
}

#[test]
fn on_exit_the_conversation_stays_in_the_scrollback_as_text() {
    for columns in WIDTHS {
        let world = World::new();
        let _model = world.script([Reply::text(points("point") + "\n╔═╗ \x1b]0;title\x07end")]);
        let mut terminal = Terminal::ready_at(columns, &world, &["list them"]);
        idle(&terminal, "end");
        terminal.quit();
        assert_each_once_in_order(&terminal.history(), &["point"]);
        ["list them", "┌─┐ end", "To go on"].iter().for_each(|part| assert_contains(&terminal.history(), part));
        assert_lacks(&terminal.raw(), "]0;title");

        world.write_agent("settings.json", r#"{"fullscreenExitOutput": "resume-hint"}"#);
        let mut terminal = Terminal::ready_at(columns, &world, &["--continue"]);
        terminal.quit();
        assert_lacks(&terminal.history(), "point");
    }
}

#[test]
fn regular_mode_keeps_to_the_terminals_own_scrollback() {
    for columns in WIDTHS {
        let world = World::new();
        let _model = world.script([Reply::text(points("first")).in_deltas(40), Reply::text(points("second"))]);
        let mut shell = world.program("sh");
        shell.args(["-c", "echo from before; exec $0 --tui-mode regular", crate::support::world::PI]);
        let mut terminal = Terminal::spawn_at(columns, &shell);
        terminal.wait_until("it is ready", |screen| screen.contains("network: ") && !screen.contains("Starting"));
        idle(terminal.submit("one"), "first 70.");
        terminal.submit("/hotkeys").wait_for("Picket · Keys");
        terminal.send(ESCAPE).wait_until_gone("Picket · Keys");
        idle(terminal.submit("two"), "second 70.");
        assert!(!terminal.screen().alternate_screen());
        assert_eq!(terminal.screen().mouse_protocol_mode(), vt100::MouseProtocolMode::None);
        eventually("what has passed is in the scrollback", || terminal.history().contains("second 1."));
        terminal.send(&ctrl('t')).submit("/new").wait_until_gone("second 70.");
        terminal.quit();
        assert_each_once_in_order(&terminal.history(), &["first", "second"]);
        assert!(terminal.history().starts_with("from before"), "{}", terminal.history());
        assert_lacks(&terminal.history(), "network: ");
    }
}

#[test]
fn a_search_goes_from_the_newest_match_to_the_oldest_and_keeps_the_draft() {
    for columns in WIDTHS {
        let world = World::new();
        let _model = world.script([Reply::text(format!("old ÄPFEL\n\n{}\nnew äpfel\n\n{}", points("a"), points("b")))]);
        let mut terminal = Terminal::ready_at(columns, &world, &["go"]);
        idle(&terminal, "b 70.");
        let screen = terminal.send("my draft").send(&ctrl('r')).send("Äpfel").wait_for("Search: 1 of 2");
        let row = screen.lines().position(|line| line.contains("new äpfel")).unwrap() as u16;
        let is_marked = |column| terminal.screen().cell(row, column).unwrap().inverse();
        assert_eq!([4, 5, 9, 10].map(is_marked), [false, true, true, false]);
        assert_contains(&terminal.send(ENTER).wait_for("Search: 2 of 2"), "old ÄPFEL");
        assert_contains(&terminal.send(UP).wait_for("Search: 1 of 2"), "new äpfel");
        terminal.send("x").wait_for("nothing matches");
        assert_contains(&terminal.send(ESCAPE).wait_for("my draft"), "new äpfel");
        terminal.send("\x1b[102;6u").wait_for("type to search");
        terminal.quit();
    }
}

struct Desktop(Child);

impl Desktop {
    /// An X server of the test's own, with no TCP port.
    fn start(world: &mut World) -> Self {
        let server = world.program("Xvfb").args(["-displayfd", "1", "-nolisten", "tcp", "-noreset"]).spawn();
        let mut server = server.expect("run `make setup`");
        let number = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        world.set_env("DISPLAY", format!(":{number}"));
        Self(server)
    }

    fn copy(&self, world: &World, kind: &str, file: &str) {
        let mut owner = world.program("xclip");
        owner.args(["-selection", "clipboard", "-target", kind, file]).stdout(Stdio::null()).stderr(Stdio::null());
        assert!(owner.status().unwrap().success());
        let offers = "xclip -selection clipboard -target TARGETS -out || true";
        eventually("the clipboard has it", || world.sh(offers).contains(kind));
    }
}

impl Drop for Desktop {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), rustix::process::Signal::TERM);
        let _ = self.0.wait();
    }
}

#[test]
fn a_pasted_image_reaches_the_model_and_images_are_drawn_from_their_pixels() {
    for columns in WIDTHS {
        let mut world = World::new();
        world.set_env("COLORTERM", "truecolor");
        world.write("flag.png", flag());
        world.write("note.txt", "only text");
        world.write("bin/xclip", "#!/bin/sh\ntouch \"$HOME/ran\"\n");
        world.sh("chmod +x bin/xclip");
        let desktop = Desktop::start(&mut world);
        let model = world.script([Reply::tool("read", json!({"path": "flag.png"})), Reply::text("a flag")]);
        let path = std::env::var("PATH").unwrap();
        world.set_env("PATH", format!("{}/bin:{path}", world.project.display()));
        let mut terminal = Terminal::ready_at(columns, &world, &[]);
        world.set_env("PATH", path);

        desktop.copy(&world, "UTF8_STRING", "note.txt");
        terminal.send(&ctrl('v')).wait_for("holds no image");
        desktop.copy(&world, "image/png", "flag.png");
        terminal.send(&ctrl('v')).wait_for("[image ");
        let screen = idle(terminal.submit(" what is it?"), "a flag");
        assert_contains(&model.requests()[0].body.to_string(), &base64::prelude::BASE64_STANDARD.encode(flag()));
        assert!(!world.home.join("ran").exists());

        assert_eq!(screen.matches("[image/png, 200x20]").count(), 2, "{screen}");
        let rows: Vec<_> = (0..).zip(screen.lines()).filter(|(_, line)| line.contains('▀')).collect();
        assert_eq!(rows[0].1.matches('▀').count(), usize::from(columns - 3).min(60));
        let colours = [rows[0].0, rows.last().unwrap().0].map(|row| terminal.screen().cell(row, 5).unwrap().fgcolor());
        assert_eq!(colours, [Color::Rgb(255, 0, 0), Color::Rgb(0, 0, 255)]);
    }
}

#[test]
fn the_display_settings_take_effect_and_give_no_warning() {
    for columns in WIDTHS {
        let world = World::new();
        let settings = json!({
            "quietStartup": true, "outputPad": 0, "editorPaddingX": 2, "fullscreenScrollbar": "always",
            "fullscreenCopyOnSelect": false, "fullscreenWheelScrollLines": 20, "showHardwareCursor": true,
            "terminal": { "showImages": false, "trueColor": "auto", "images": "kitty" },
        });
        world.write_agent("settings.json", settings.to_string());
        world.write("flag.png", flag());
        let _model = world.script([Reply::text(points("point")), Reply::text("seen")]);
        let mut terminal = Terminal::ready_at(columns, &world, &["--verbose"]);
        assert_lacks(&terminal.wait_for("all keys"), "lacks");
        let screen = idle(terminal.submit("list"), "point 70.");
        assert_contains(&screen, "\n• point 70.");
        assert_contains(&screen, "█");
        terminal.send("draft").wait_for("\n   draft");

        let row = screen.lines().position(|line| line.contains("point 70.")).unwrap() + 1;
        terminal.send(&format!("\x1b[<0;1;{row}M\x1b[<32;20;{row}M\x1b[<0;20;{row}m"));
        eventually("it is selected", || terminal.screen().cell(row as u16 - 1, 3).unwrap().inverse());
        assert_lacks(&terminal.raw(), "]52;");
        terminal.send(&ctrl('x')).wait_for("Copied");
        assert_contains(&terminal.raw(), &base64::prelude::BASE64_STANDARD.encode("• point 70."));
        let scrolled = terminal.send("\x1b[<64;5;5M").wait_for("more below");
        assert!(scrolled.contains("point 50.") && !scrolled.contains("point 52."), "{scrolled}");
        terminal.send(PAGE_UP).quit();

        let screen = idle(&Terminal::ready_at(columns, &world, &["@flag.png", "look"]), "seen");
        assert_contains(&squeezed(&screen), "[image/png]");
        ["▀", "all keys"].iter().for_each(|part| assert_lacks(&screen, part));
    }
}

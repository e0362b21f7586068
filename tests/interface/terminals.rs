//! What only some terminals can do: links, images, progress and telling their background. And Markdown's settings.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;
use serde_json::json;

use super::conversation::colour_of;
use super::{WIDTHS, flag, idle, squeezed};
use crate::support::model::Reply;
use crate::support::terminal::{ESCAPE, Terminal};
use crate::support::world::{World, assert_contains, assert_lacks, eventually};

fn captured(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

#[test]
fn the_host_links_web_addresses_that_show_and_no_others() {
    let styles = Regex::new("\x1b\\[[0-9;]*.").unwrap();
    let long = format!("https://example.test/{}?a_b=1&c", "long/".repeat(12));
    for columns in WIDTHS {
        let mut world = World::new();
        world.set_env("TERM_PROGRAM", "vscode");
        let answer =
            format!("See {long}. [日本](http://example.test/b) [run](file:///bin/sh) [x](http://a.test/&#7;) end");
        let replies = [Reply::bash(r"printf '\e]8;;https://zone.test\e\\click\e]8;;\e\\'"), Reply::text(answer)];
        let _model = world.script(replies);
        let mut terminal = Terminal::ready_at(columns, &world, &["go"]);
        assert_contains(&squeezed(&idle(&terminal, "end")), "日本(http://example.test/b)run(file:///bin/sh)");
        let mut targets = captured("\x1b]8;;([^\x1b]+)", &terminal.raw());
        targets.sort();
        targets.dedup();
        assert_eq!(targets, ["http://example.test/b", &long]);
        let linked = captured("(?s)\x1b]8;;https[^\x1b]+\x1b\\\\(.*?)\x1b]8;;\x1b", &terminal.raw()).concat();
        assert_contains(&styles.replace_all(&linked, ""), &long);
        terminal.quit();

        world.write_agent("settings.json", r#"{"terminal": {"hyperlinks": false}}"#);
        let terminal = Terminal::ready_at(columns, &world, &["--continue"]);
        idle(&terminal, "end");
        assert_lacks(&terminal.raw(), "\x1b]8;");
    }
}

#[test]
fn kitty_and_iterm2_get_the_hosts_own_encoding_of_an_images_pixels() {
    let protocols = [("kitty", "\x1b_G[^;\x1b]*;([^\x1b]*)"), ("iterm2", "\x1b]1337;File=inline=1[^:]*:([^\x07]*)")];
    for (columns, (protocol, payload)) in WIDTHS.into_iter().flat_map(|columns| protocols.map(|it| (columns, it))) {
        let mut world = World::new();
        world.set_env("PI_IMAGE_PROTOCOL", protocol);
        world.write("flag.png", [flag(), b"a tail that is no pixel".to_vec()].concat());
        let _model = world.script([Reply::text("a flag"), Reply::text("- more\n".repeat(60) + "\nend")]);
        let mut terminal = Terminal::ready_at(columns, &world, &["@flag.png", "look"]);
        assert_lacks(&idle(&terminal, "a flag"), "▀");
        let png = BASE64_STANDARD.decode(&captured(payload, &terminal.raw())[0]).unwrap();
        assert_lacks(&String::from_utf8_lossy(&png), "a tail");
        assert_eq!(
            image::load_from_memory(&png).unwrap().to_rgb8(),
            image::load_from_memory(&flag()).unwrap().to_rgb8()
        );
        let cells = captured("(?:,c=|;width=)([0-9]+)", &terminal.raw());
        assert_eq!(cells[0], (columns - 3).min(60).to_string());

        idle(terminal.submit("more"), "end");
        let count = |part: &str| terminal.raw().matches(part).count();
        assert_eq!(count("_Ga=p,"), count("_Ga=d,d=i,"), "an image that has left the view is taken off the screen");
        terminal.quit();
        assert_eq!(terminal.raw().contains("_Ga=d,d=I,"), protocol == "kitty");
    }
}

#[test]
fn the_tab_hears_of_work_and_of_its_end_even_at_a_quit() {
    for columns in WIDTHS {
        let mut world = World::new();
        world.set_env("PI_PROGRAM_STATUS", "1");
        world.write_agent("settings.json", r#"{"terminal": {"showTerminalProgress": true}}"#);
        let _model = world.script([Reply::text("endless").then_stall(), Reply::text("again").then_stall()]);
        let mut terminal = Terminal::ready_at(columns, &world, &["go"]);
        let last = |terminal: &Terminal| {
            ["\x1b]9;4;(.)", "\x1b]7501;state=([a-z]+)"].map(|it| captured(it, &terminal.raw()).pop().unwrap())
        };
        terminal.wait_for("endless");
        assert_eq!(last(&terminal), ["3", "working"]);
        idle(terminal.send(ESCAPE), "Aborted");
        assert_eq!(last(&terminal), ["0", "idle"]);
        terminal.submit("more").wait_for("again");
        terminal.quit();
        assert_eq!(last(&terminal), ["0", "idle"]);
    }
}

#[test]
fn the_terminals_background_chooses_between_two_themes() {
    for (columns, (background, index)) in WIDTHS.into_iter().zip([("ffff/fcfc/f0f0", 101), ("10/10/18", 102)]) {
        let mut world = World::new();
        world.set_env("COLORFGBG", if index == 101 { "15;0" } else { "0;15" });
        let _model = world.script([Reply::text("ok")]);
        world.write_agent("themes/day.json", r#"{"name": "day", "colors": {"accent": 101}}"#);
        world.write_agent("themes/night.json", r#"{"name": "night", "colors": {"accent": 102}}"#);
        let mut terminal = Terminal::spawn_at(columns, &world.command(&["--use-theme", "day/night", "hello"]));
        eventually("the terminal is asked", || terminal.raw().contains("\x1b]11;?"));
        terminal.send(&format!("\x1b]11;rgb:{background}\x1b\\\x1b[?62;c")).wait_for("▌ hello");
        assert_eq!(colour_of(&terminal, "▌ hello"), vt100::Color::Idx(index));
    }
}

#[test]
fn mermaid_is_drawn_when_the_setting_says_and_code_takes_its_indent() {
    let answer = "```mermaid\ngraph TD\nCart --> Total\n```\n\n```mermaid\npacket-beta\n0-4000000000: x\n```\n\n\
        ```mermaid\ngraph TD\nsubgraph A\nsubgraph A\nx\nend\n```\n\nThe end";
    for columns in WIDTHS {
        for (mode, streaming, finished) in [("streaming", true, true), ("final", false, true), ("off", false, false)] {
            let world = World::new();
            let settings = json!({ "markdown": { "mermaid": mode, "codeBlockIndent": ">> " } });
            world.write_agent("settings.json", settings.to_string());
            let _model = world.script([Reply::text(answer).then_stall()]);
            let mut terminal = Terminal::ready_at(columns, &world, &["go"]);
            let screens = [terminal.wait_for("\n The end"), idle(terminal.send(ESCAPE), "Aborted")];
            for (screen, is_drawn) in screens.iter().zip([streaming, finished]) {
                assert_eq!(
                    [screen.contains("│ Cart │"), screen.contains(">> Cart -->")],
                    [is_drawn, !is_drawn],
                    "{screen}"
                );
                assert_contains(screen, ">> packet-beta");
            }
        }
    }
}

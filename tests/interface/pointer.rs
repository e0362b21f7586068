//! The mouse and key releases in components, and renderers of what is still arriving.

use super::{WIDTHS, idle, shows};
use crate::support::model::Reply;
use crate::support::terminal::{ESCAPE, Terminal};
use crate::support::world::{World, assert_contains, assert_lacks, eventually};

const LISTENER: &str = r#"
import { Container, Text, isKeyRelease, matchesKey } from "@earendil-works/pi-tui";
export default (pi) => {
  const heard = [];
  const pad = { render: () => ["pad", heard.join(" ")], invalidate() {}, handleMouse({ type, x, y, clickCount }) {
    if (type === "wheel") return;
    heard.push(`${type[0]}${clickCount ?? ""}:${x},${y}`);
    return { handled: true };
  } };
  pi.on("session_start", (_, { ui }) => ui.setWidget("pad", () => {
    const box = new Container();
    [new Text("title", 0, 0), pad].forEach((child) => box.addChild(child));
    return box;
  }));
  pi.registerCommand("keys", { handler: (wants, { ui }) => ui.custom((_tui, _theme, _keys, done) => {
    const keys = [];
    return { wantsKeyRelease: wants === "yes", render: () => [`keys ${keys.join(" ")}.`], handleInput(data) {
      if (data === "q") return done();
      keys.push((isKeyRelease(data) ? "-" : "+") + ["a", "b", "up"].find((key) => matchesKey(data, key)));
    } };
  }) });
};"#;

#[test]
fn a_component_gets_the_mouse_in_its_own_cells_and_leaves_the_rest_to_the_host() {
    for columns in WIDTHS {
        let world = World::new();
        world.write_agent("extensions/listener.ts", LISTENER);
        let _model = world.script([Reply::text("- more\n".repeat(60) + "\nend")]);
        let mut terminal = Terminal::ready_at(columns, &world, &["go"]);
        let row = idle(&terminal, "end title pad").lines().position(|line| line.trim() == "pad").unwrap() + 1;
        terminal.send(&format!("\x1b[<0;3;{row}M\x1b[<0;3;{row}m")).wait_for("p:2,0 r:2,0 c1:2,0");
        terminal.send(&format!("\x1b[<0;1;{row}M")).wait_for("p:0,0");
        terminal.send(&format!("\x1b[<32;2;{0}M\x1b[<0;2;{0}m", row - 2)).wait_for("d:1,-2 r:1,-2");
        terminal.send(&format!("\x1b[<64;1;{row}M")).wait_for("more below");
        assert_lacks(&terminal.raw(), "]52;");

        let before = terminal.text().matches(',').count();
        terminal.submit("/hotkeys").wait_for("Picket · Keys");
        (1..40).for_each(|row| _ = terminal.send(&format!("\x1b[<0;9;{row}M\x1b[<0;9;{row}m")));
        let screen = terminal.send(ESCAPE).submit("/keys").wait_for("keys .");
        assert_eq!(screen.matches(',').count(), before, "{screen}");
    }
}

#[test]
fn a_component_that_asks_hears_the_release_of_the_keys_that_it_got() {
    for columns in WIDTHS {
        let world = World::new();
        world.write_agent("extensions/listener.ts", LISTENER);
        let _model = world.script([]);
        let mut terminal = Terminal::ready_at(columns, &world, &[]);
        let keys = "a\x1b[97;1:3u\x1b[98;1:3u\x1b[A\x1b[1;1:3Ab";
        terminal.submit("/keys no").wait_for("keys .");
        terminal.send(keys).wait_for("keys +a +up +b.");
        terminal.send("q").wait_until_gone("keys +a");
        assert_lacks(&terminal.raw(), "\x1b[>3u");
        terminal.submit("/keys yes").wait_for("keys .");
        assert_contains(&terminal.raw(), "\x1b[>3u");
        terminal.send(keys).wait_for("keys +a -a +up -up +b.");
        terminal.send("q");
        eventually("releases are off again", || terminal.raw().rsplit("\x1b[>").next().unwrap().starts_with("1u"));
    }
}

#[test]
fn renderers_and_transformers_see_what_is_still_arriving() {
    let extension = r#"export default (pi) => {
      pi.registerMarkdownTransformer((text, { messageType, isStreaming }) => `${text} (${messageType} ${isStreaming})`);
      pi.registerMarkdownTransformer(() => "not for answers", { messageTypes: ["summary"] });
      pi.registerTool({ name: "shout", description: "", parameters: { type: "object" }, execute: async () => ({ content: [] }),
        renderCall: ({ words }, _, { argsComplete }) => ({ render: () => [`${words.toUpperCase()} ${argsComplete}`] }) });
    };"#;
    for columns in WIDTHS {
        let world = World::new();
        world.write_agent("extensions/shout.ts", extension);
        let half = Reply::tool_raw("shout", r#"{"words": "half a sen"#).in_deltas(3).then_stall();
        let _model = world.script([Reply::text("so far").then_stall(), half]);
        let mut terminal = Terminal::ready_at(columns, &world, &["go"]);
        shows(&terminal, "go (user false) so far (assistant true)");
        idle(terminal.send(ESCAPE), "so far (assistant false)");
        assert_lacks(&terminal.submit("again").wait_for("HALF A SEN false"), "undefined");
    }
}

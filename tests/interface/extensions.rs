//! The rest of `ctx.ui`, the renderers, and zones that stop answering.

use serde_json::json;

use super::conversation::colour_of;
use crate::support::model::Reply;
use crate::support::terminal::{ENTER, ESCAPE, Terminal, ctrl};
use crate::support::world::{World, assert_contains, assert_lacks, eventually};

const EVERYTHING: &str = r##"
const text = (...lines) => ({ render: () => lines, invalidate() {} });
export default (pi) => {
  pi.registerMessageRenderer("note", (message, { expanded }) => text(`note ${message.content} ${expanded}`));
  pi.registerEntryRenderer("mark", (entry) => text(`mark ${entry.data.n}`));
  pi.registerMarkdownTransformer((markdown) => markdown.replace("teh", "the"));
  const tool = { description: "", parameters: { type: "object" }, execute: async () => ({ content: [{ type: "text", text: "raw result" }] }) };
  pi.registerTool({ ...tool, name: "shelled", renderShell: "self", renderCall: () => text("own call"), renderResult: () => text("own result") });
  pi.registerTool({ ...tool, name: "faulty", renderCall: () => text("fine call"), renderResult() { throw new Error("renderer broke"); } });
  pi.on("session_start", (_, { ui }) => {
    ui.setHeader((_, theme) => ({ render: () => [theme.fg("error", "my header")] }));
    ui.setWidget("above", ["text widget"]);
    ui.setWidget("below", () => ({ render: (width) => [`${width} wide`] }), { placement: "belowEditor" });
    ui.setTitle("my \x07title");
    ui.addAutocompleteProvider((base) => ({
      triggerCharacters: ["#"],
      getSuggestions: async (lines, row, column, options) => lines[row].endsWith("#")
        ? { prefix: "#", items: [{ value: "#42", label: "issue 42" }] } : base.getSuggestions(lines, row, column, options),
      applyCompletion: base.applyCompletion,
    }));
  });
  pi.registerCommand("pour", {
    getArgumentCompletions: (prefix) => [{ value: "coffee", label: "black coffee" }].filter(({ value }) => value.startsWith(prefix)),
    handler: async (drink, { ui }) => ui.notify(`poured ${drink}`),
  });
  pi.registerCommand("tour", { handler: async (_, { ui }) => {
    const answers = [await ui.select("Pick", ["a", "b"]), await ui.confirm("Sure?", "really"), await ui.input("Name"), await ui.editor("Edit", "draft")];
    answers.push(await ui.confirm("Unanswered", "", { timeout: 50 }));
    const overlayOptions = { anchor: "top-right", width: 10 };
    answers.push(await ui.custom((tui, theme, keys, done) => ({ ...text("floating!!cut"), handleInput: done }), { overlay: true, overlayOptions }));
    pi.sendMessage({ customType: "note", content: "sent", display: true });
    pi.sendMessage({ customType: "plain", content: "no renderer", display: true });
    pi.appendEntry("mark", { n: 7 });
    ui.notify(JSON.stringify([...answers, ui.setTheme("light").success, ui.theme.name]));
  } });
};"##;

#[test]
fn dialogs_components_and_renderers_all_show() {
    let mut world = World::new();
    world.set_env("COLORTERM", "truecolor");
    world.write_agent("extensions/all.ts", EVERYTHING);
    let model = world.script([Reply::tool("shelled", json!({})).and_tool("faulty", json!({})), Reply::text("teh end")]);
    let mut terminal = Terminal::ready(&world, &[]);
    terminal.wait_until("all parts show", |screen| {
        ["my header", "text widget", "100 wide"].iter().all(|part| screen.contains(part))
    });
    assert_eq!(colour_of(&terminal, "my header"), vt100::Color::Idx(1));
    assert_contains(&terminal.raw(), "]0;my title\x07");

    terminal.submit("/tour").choose("b").choose("Yes").wait_for("Name");
    terminal.submit("Ada").wait_for("draft");
    let floating = terminal.send(&ctrl('j')).submit("two").wait_for("floating");
    assert!(floating.lines().next().unwrap().ends_with("floating!!"), "{floating}");
    terminal.send("k").wait_for(r#"all: ["b",true,"Ada","draft\ntwo",false,"k",true,"light"]"#);
    for part in ["note sent false", "▎ no renderer", "mark 7"] {
        terminal.wait_for(part);
    }
    terminal.send(&ctrl('o')).wait_for("note sent true");
    eventually("the header has the new theme", || {
        colour_of(&terminal, "my header") == vt100::Color::Rgb(0xbb, 0x2c, 0x34)
    });

    terminal.send("/pour c").wait_for("› black coffee");
    terminal.send("\t").send(ENTER).wait_for("poured coffee");
    terminal.send("fix #").wait_for("› issue 42");
    terminal.send("\t").send(ENTER).wait_for("the end");
    assert_eq!(model.requests()[0].last_user_text(), "fix #42");
    for part in ["\nown call", "\nown result", "▎ fine call", "▎ raw result", "renderer broke"] {
        terminal.wait_for(part);
    }
    terminal.resize(60, 40);
    terminal.wait_for("60 wide");
}

/// Each of its three ways to get keys hangs the zone at a `#`, and ends it at a `%`.
const HANGING: &str = r##"
const hang = (data) => { while (data === "#"); if (data === "%") Deno.kill(Deno.pid, "SIGKILL"); };
export default (pi) => {
  pi.registerCommand("filter", { handler: (_, { ui }) => { ui.onTerminalInput(hang); ui.notify("filtering"); } });
  pi.registerCommand("dialog", { handler: (_, { ui }) => ui.custom(() => ({ render: () => ["a dialog"], handleInput: hang })) });
  pi.registerCommand("editor", { handler: (_, { ui }) =>
    ui.setEditorComponent(() => ({ render: () => ["an editor"], getText: () => "", setText() {}, handleInput: hang })) });
};"##;

#[test]
fn a_zone_that_hangs_stops_neither_typing_nor_abort_nor_quit() {
    let world = World::new();
    world.write_agent("extensions/hanging.ts", HANGING);
    for (command, sign) in [("/filter", "filtering"), ("/dialog", "a dialog"), ("/editor", "an editor")] {
        let _model = world.script([Reply::text("endless").then_stall()]);
        let mut terminal = Terminal::ready(&world, &["go"]);
        terminal.wait_for("endless");
        terminal.submit(command).wait_for(sign);
        terminal.send("#").wait_for("user zone is not responding");
        terminal.send(ESCAPE).wait_for("Aborted");
        assert_lacks(&terminal.send("still typing").wait_for("still typing"), "a dialog");
        terminal.quit();
    }
    let mut terminal = Terminal::ready(&world, &[]);
    terminal.submit("/editor").wait_for("an editor");
    terminal
        .send("%")
        .wait_until("the zone is gone", |screen| !screen.contains("an editor") && !screen.contains("not responding"));
    terminal.send("still typing").wait_for("still typing");
}

//! How tool calls show: while they arrive, when they need approval, and afterwards.

use serde_json::json;

use super::conversation::colour_of;
use super::{WIDTHS, idle, shows, squeezed};
use crate::network::audited;
use crate::support::model::Reply;
use crate::support::terminal::{ESCAPE, Terminal};
use crate::support::world::{World, assert_contains, assert_lacks};

#[test]
fn a_write_shows_its_code_as_it_comes_and_can_be_stopped() {
    for columns in WIDTHS {
        let world = World::new();
        let code: String = (1..=20).map(|number| format!("let v{number} = \\\"é\\\";\\n")).collect();
        let half = format!(r#"{{"path": "new.js", "content": "{code}dropAll(\ud83d\ud"#);
        let _model = world.script([Reply::tool_raw("write", &half).in_deltas(7).then_stall()]);
        let mut terminal = Terminal::ready_at(columns, &world, &["go"]);
        let screen = terminal.wait_for("dropAll(");
        ["write new.js", "let v20 = \"é\";", "13 earlier lines"].iter().for_each(|part| assert_contains(&screen, part));
        terminal.send(ESCAPE).wait_for("Aborted");
        assert!(!world.project.join("new.js").exists());
    }
}

#[test]
fn an_approval_shows_the_diff_or_the_command_as_it_will_run() {
    for columns in WIDTHS {
        let world = World::new();
        world.write_agent("policy.toml", "version = 1\n[tools]\nask = ['bash', 'edit', 'write']\n");
        world.write_agent("settings.json", r#"{"shellCommandPrefix": "set -e"}"#);
        world.write("a.txt", "one\n\"two\"\n");
        let edits = json!([{"oldText": "one\n\"two\"", "newText": "one\n\"three\"\u{202e}"}]);
        let _model = world.script([
            Reply::tool("edit", json!({"path": "a.txt", "edits": edits})),
            Reply::tool("bash", json!({"command": "echo \"a\"\r\necho b", "timeout": 5})),
            Reply::tool("write", json!({"path": "b.txt", "content": format!("new{:200}-posing\n", "")})),
            Reply::text("finished"),
        ]);
        let mut terminal = Terminal::ready_at(columns, &world, &["go"]);
        shows(&terminal, "--- a.txt @@ passage 1 @@ one -\"two\" +\"three\"<U+202E>");
        assert_eq!(colour_of(&terminal, "-\"two\""), vt100::Color::Idx(1));
        shows(terminal.choose("Once"), "timeout: 5 $ set -e echo \"a\"<U+000D> echo b");
        shows(terminal.choose("Once"), "--- b.txt @@ the whole file @@ +new ↪ -posing");
        terminal.choose("No").wait_for("finished");
        assert_contains(&world.read("a.txt"), "three");
    }
}

#[test]
fn a_denial_is_said_once_and_the_tree_lists_commands_and_errors() {
    for columns in WIDTHS {
        let world = World::new();
        world.write_agent("policy.toml", "version = 1\n[network]\nunlisted = 'deny'\nallow = ['other.invalid']\n");
        let model = world.script([
            Reply::bash("curl -sS http://denied.invalid/"),
            Reply::bash("seq 3001 3003"),
            Reply::bash("exit 7"),
            Reply::status(400, "bad idea"),
        ]);
        let mut terminal = Terminal::ready_at(columns, &world, &["go"]);
        terminal.resize(columns, 80);
        let screen =
            terminal.wait_until("it has ended", |it| squeezed(it).contains("badidea") && !it.contains("aborts"));
        assert_eq!(squeezed(&screen).matches("Policydenies").count(), 1, "{screen}");
        assert_contains(&model.tool_results()[0].text, "Policy denies");

        let tree = terminal.submit("/tree").wait_for("Picket · Tree");
        let tree = &tree[tree.find("Picket · Tree").unwrap()..];
        ["$ seq 3001 3003", "$ exit 7 ✗ Command exited", "model: error: "]
            .iter()
            .for_each(|row| assert_contains(tree, row));
        assert_lacks(tree, "3002");
    }
}

#[test]
fn an_output_that_was_cut_can_be_read_and_saved() {
    for columns in WIDTHS {
        let world = World::new();
        let _model = world.script([Reply::bash("seq -f 'row %g' 5000"), Reply::text("finished")]);
        let mut terminal = Terminal::ready_at(columns, &world, &[]);
        terminal.submit("/output").wait_for("output was cut");
        terminal.submit("go").wait_until("it has ended", |it| it.contains("finished") && !it.contains("aborts"));
        terminal.wait_for("/output shows all of it");
        terminal.submit("/output").wait_for("║ row 1 ");
        terminal.send("\x1b[F").wait_for("║ row 5000 ");
        terminal
            .send(ESCAPE)
            .submit("!seq 3000")
            .wait_until("it has ended", |it| it.contains("▎ 3000 ") && !it.contains("aborts"));
        terminal.submit("/output all.log").pick("row %g").wait_for("Saved to");
        assert_eq!(world.read("all.log"), world.sh("seq -f 'row %g' 5000"));
    }
}

#[test]
fn reading_an_output_passes_the_gates_policy_and_the_log() {
    let gate = r#"let reads = 0;
        export default (pi) => pi.on("tool_call", ({ toolName }) =>
          toolName === "read" && ++reads === 1 ? { block: true, reason: "not yet" } : undefined);"#;
    for columns in WIDTHS {
        let world = World::new();
        world.write_agent("extensions/gate.ts", gate);
        let _model = world.script([Reply::bash("seq -f 'row %g' 5000"), Reply::text("finished")]);
        let mut terminal = Terminal::ready_at(columns, &world, &["go"]);
        idle(&terminal, "finished");
        terminal.submit("/output blocked.log").wait_for("Not yet");
        terminal.submit("/output allowed.log").wait_for("Saved to");
        world.write_agent("policy.toml", "version = 1\n[tools]\ndeny = ['read']\n");
        terminal.submit("/reload").wait_for("Reloaded");
        terminal.submit("/output denied.log").wait_for("Policy denies");
        terminal.quit();
        let saved = ["blocked.log", "allowed.log", "denied.log"].map(|name| world.project.join(name).exists());
        assert_eq!(saved, [false, true, false]);
        let reads = audited(&world, "tool_call").into_iter().filter(|record| record["tool"] == "/output");
        assert_eq!(reads.filter(|record| record["input"]["path"].is_string()).count(), 3);
        assert_eq!(world.pi(&["audit", "--denied"]).ok().stdout.matches("/output").count(), 2);
    }
}

use std::io::{BufRead, BufReader};

use serde_json::json;

use super::{kinds, of_kind, saved};
use crate::support::engine::assert_none_left;
use crate::support::model::{Api, Gate, ModelServer, Reply};
use crate::support::world::{World, assert_contains, eventually, finish};

#[test]
fn the_agent_reads_edits_and_tests_a_small_project() {
    for api in [Api::Anthropic, Api::Completions] {
        let world = World::new();
        world.write("sum.py", "def total(a, b):\n    return a - b\n");
        world.write("check.py", "from sum import total\nassert total(2, 3) == 5\nprint('all pass')\n");
        let model = ModelServer::start([
            Reply::thinking("Look first.").and_tool("read", json!({"path": "sum.py"})),
            Reply::bash("python3 -B check.py"),
            Reply::tool("edit", json!({"path": "sum.py", "edits": [{"oldText": "a - b", "newText": "a + b"}]})),
            Reply::bash("python3 -B check.py"),
            Reply::text("Fixed the sign.").in_deltas(3),
        ]);
        world.write_agent("models.json", model.models_json_for(api));

        let outcome = world.pi(&["-p", "Make the test pass"]).ok();

        assert_eq!(outcome.stdout, "Fixed the sign.\n");
        assert_eq!(world.read("sum.py"), "def total(a, b):\n    return a + b\n");
        let results = model.tool_results();
        assert_contains(&results[0].text, "return a - b");
        assert_contains(&results[1].text, "AssertionError");
        assert_contains(&results[3].text, "all pass");
        let entries = saved(&world);
        let roles: Vec<_> = entries.iter().filter_map(|entry| entry["message"]["role"].as_str()).collect();
        assert_eq!(roles[..4], ["system", "user", "assistant", "toolResult"]);
        assert_eq!(roles.len(), 11, "the prompt and the tools are written once: {roles:?}");
    }
}

#[test]
fn piped_input_joins_the_first_prompt_and_each_prompt_has_its_run() {
    let world = World::new();
    let model = world.script([Reply::text("one"), Reply::text("two"), Reply::text("three")]);

    let outcome = world.pi_with_input(&["-p", "Review this", "And then?"], "\u{feff}a diff\r\n").ok();
    assert_eq!(outcome.stdout, "two\n");
    let texts = &model.last_request().user_texts;
    assert!(texts[0].starts_with("a diff") && texts[0].ends_with("Review this"), "{texts:?}");
    assert_eq!(texts[1], "And then?");

    assert_eq!(world.pi(&["-c", "-p", "More"]).ok().stdout, "three\n");
    assert_eq!(model.last_request().assistant_texts, ["one", "two"]);
    assert_eq!(world.sessions().len(), 1);

    world.pi_with_input(&["-p", "go"], vec![b'x'; 17 << 20]).fails("over the limit of 16 MiB");
}

#[test]
fn json_mode_writes_the_header_and_then_only_deltas() {
    let world = World::new();
    let _model = world.script([Reply::text("Hello").in_deltas(3)]);

    let events = world.pi(&["--mode", "json", "hi"]).ok().events();

    assert_eq!(events[0]["version"], 3);
    assert_eq!(kinds(&events)[..3], ["session", "agent_start", "turn_start"]);
    assert_eq!(kinds(&events).last(), Some(&"agent_settled"));
    let updates = of_kind(&events, "message_update");
    let text: String = updates.iter().filter_map(|update| update["assistantMessageEvent"]["delta"].as_str()).collect();
    assert_eq!(text, "Hello");
    assert!(updates.iter().all(|update| update.get("message").is_none()));
}

#[test]
fn a_refused_or_cut_off_answer_exits_with_one() {
    let world = World::new();
    let _model = world.script([Reply::status(400, "no such beta"), Reply::text("half a").cut_off().usage(10, 32_000)]);
    assert_eq!(world.pi(&["-p", "go"]).fails("no such beta").stdout, "");
    assert_eq!(world.pi(&["-p", "go"]).fails("output limit").stdout, "half a\n");

    // With nothing to compact, these two leave the context all the same.
    let _model = world.script([Reply::overflow(), Reply::text("squeezed").cut_off()]);
    world.pi(&["-p", "go"]).fails("too long");
    world.pi(&["-p", "go"]).fails("output limit");
}

#[test]
fn an_answer_reaches_a_terminal_without_its_control_sequences() {
    let world = World::new();
    let answer = "\u{1b}]52;c;aGk=\u{7}\u{1b}[2Jplain";
    let _model = world.script([Reply::text(answer), Reply::text(answer)]);
    assert_eq!(world.pi(&["-p", "go"]).ok().stdout, format!("{answer}\n"));

    let terminal = portable_pty::native_pty_system().openpty(portable_pty::PtySize::default()).unwrap();
    let device = std::fs::File::options().write(true).open(terminal.master.tty_name().unwrap()).unwrap();
    finish(world.command(&["-p", "go"]).stdout(device).spawn().unwrap()).ok();
    let mut line = String::new();
    BufReader::new(terminal.master.try_clone_reader().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "plain\r\n");
}

#[test]
fn a_signal_aborts_the_call_and_leaves_a_whole_session() {
    for (signal, code) in [("TERM", 143), ("INT", 130)] {
        let world = World::new();
        let _model = world.script([Reply::bash("touch started; sleep 600")]);
        let child = world.command(&["-p", "go"]).spawn().unwrap();
        eventually("the call runs", || world.project.join("started").exists());

        world.sh(&format!("kill -{signal} {}", child.id()));

        finish(child).exits(code);
        assert!(saved(&world).iter().any(|entry| entry["message"]["isError"] == true));
        assert_none_left(&world);
    }
}

#[test]
fn a_closed_output_stops_the_run_with_a_message() {
    let world = World::new();
    let gate = Gate::new();
    let _model = world.script([Reply::text("one").held_by(&gate), Reply::bash("touch too-late")]);
    let mut child = world.command(&["--mode", "json", "first", "second"]).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.map(Result::unwrap).any(|line| line.contains("text_delta")));
    gate.open();

    finish(child).fails("Cannot write to standard output").never_says("panicked");

    assert!(!world.project.join("too-late").exists());
    assert_none_left(&world);
    world.pi(&["audit", "verify"]).ok();
    let model = world.script([Reply::text("back")]);
    world.pi(&["-c", "-p", "again"]).ok();
    assert_eq!(model.last_request().user_texts[0], "first");
}

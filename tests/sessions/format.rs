use std::fs;

use picket_agent::session::{BranchSummary, Compaction, Context, EntryKind, SessionChoice, SessionError};
use picket_models::{AssistantMessage, Message, StopReason, ThinkingLevel, ToolCall, ToolResultMessage};
use serde_json::json;

use super::{context, open, sample, store, stored};
use crate::support::world::{World, assert_contains, json_lines};

const SAMPLE_CONTEXT: [&str; 4] = ["Be brief.", "so far, café", "a short answer", "from an extension"];

#[test]
fn every_entry_type_is_read_and_what_is_unknown_stays_as_it_was() {
    let world = World::without_image();
    let path = stored(&world, sample(3));
    let mut session = open(&world, &path);
    assert_eq!(context(&session), SAMPLE_CONTEXT);
    assert_eq!((session.name(), session.label("first")), (Some("Every entry type"), Some("start")));
    assert_eq!((session.model(), session.thinking_level()), (Some(("test", "scripted-2")), Some(ThinkingLevel::High)));
    let unread: Vec<_> = session.entries().iter().filter(|entry| *entry.kind() == EntryKind::Unknown).collect();
    assert_eq!(serde_json::to_value(unread).unwrap()[0]["depth"], 3);
    assert!(session.repairs().is_empty());

    session.append_message(Message::user("more")).unwrap();
    let text = world.read(&path);
    let added = &json_lines(text.strip_prefix(&sample(3)).unwrap())[0];
    assert_eq!((&added["parentId"], &added["message"]["content"][0]["text"]), (&json!("named"), &json!("more")));

    session.set_leaf(Some("aside")).unwrap();
    assert_eq!(context(&session), ["Be brief.", "forgotten", "another branch"]);
    let tree = serde_json::to_value(session.tree()).unwrap();
    let first = &tree[0]["children"][0]["children"][0]["children"][0];
    assert_eq!(first["label"], "start");
    assert_eq!([0, 1].map(|child| first["children"][child]["entry"]["id"].clone()), ["aside", "left"]);
}

#[test]
fn versions_1_and_2_open_and_are_saved_as_version_3() {
    for version in [1, 2] {
        let world = World::without_image();
        let path = stored(&world, sample(version));
        for _ in 0..2 {
            assert_eq!(context(&open(&world, &path)), ["so far", "kept", "hooked"]);
        }
        let lines = json_lines(&world.read(&path));
        assert_eq!((&lines[0]["version"], &lines[4]["message"]["role"]), (&json!(3), &json!("custom")));
        assert_eq!(lines[3]["firstKeptEntryId"], lines[2]["id"]);
    }
}

#[test]
fn a_session_reads_the_same_however_it_was_saved_and_can_be_continued() {
    let clean = sample(3);
    let texts =
        [format!("\u{feff}{clean}"), clean.replace('\n', "\r\n"), clean.replace('\n', " \n\n"), clean.trim().into()];
    for saved in texts {
        let world = World::without_image();
        let path = stored(&world, saved);
        open(&world, &path).append_message(Message::user("more")).unwrap();
        let session = open(&world, &path);
        assert_eq!(context(&session), [&SAMPLE_CONTEXT[..], &["more"]].concat());
        assert!(session.repairs().is_empty());
    }
}

#[test]
fn a_file_cut_at_any_byte_keeps_every_whole_entry() {
    let (world, whole) = (World::without_image(), sample(3).into_bytes());
    let header = whole.iter().position(|&byte| byte == b'\n').unwrap();
    for length in header..whole.len() {
        let path = stored(&world, &whole[..length]);
        open(&world, &path).append_message(Message::user("more")).unwrap();
        let complete = whole[..=length].iter().filter(|&&byte| byte == b'\n').count();
        assert_eq!(json_lines(&world.read(&path)).len(), complete + 1, "cut at {length}");
    }
}

#[test]
fn a_damaged_line_is_named_and_costs_only_itself() {
    let world = World::without_image();
    let damaged = sample(3).replace(r#"{"type":"custom","#, "garbage ").replace("from an extension", r"half \ud83d");
    let path = stored(&world, &damaged);
    let session = open(&world, &path);
    assert_eq!(context(&session), ["Be brief.", "so far, café", "a short answer", "half \u{fffd}"]);
    assert_contains(&session.repairs()[0], "line 11");
    assert_eq!(world.read(&path), damaged);
}

#[test]
fn a_file_that_is_no_session_or_is_too_new_is_refused_and_left_alone() {
    let world = World::without_image();
    for (text, message) in
        [("my notes".to_owned(), "line 1"), (sample(3).replace(r#""version":3"#, r#""version":4"#), "newer")]
    {
        let path = stored(&world, &text);
        assert_contains(&store(&world).open(&path, &world.project).unwrap_err().to_string(), message);
        assert_eq!(world.read(&path), text);
    }
    let utf16: Vec<u8> = format!("\u{feff}{}", sample(3)).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let path = stored(&world, &utf16);
    assert_contains(&store(&world).open(&path, &world.project).unwrap_err().to_string(), "line 1");
    assert_eq!(fs::read(&path).unwrap(), utf16);
    world.sh("mkfifo pipe.jsonl");
    let refused = store(&world).open(&world.project.join("pipe.jsonl"), &world.project).unwrap_err();
    assert_contains(&refused.to_string(), "not a regular file");
}

#[test]
fn a_call_without_a_result_gets_one_once() {
    let world = World::without_image();
    let mut session = store(&world).choose(SessionChoice::New, &world.project).unwrap();
    let content = ["one", "two"].map(|id| ToolCall::new(id, "bash", json!({})).into()).into();
    session
        .append_message(Message::from(AssistantMessage {
            content,
            stop_reason: StopReason::ToolUse,
            ..Default::default()
        }))
        .unwrap();
    session
        .append_message(Message::from(ToolResultMessage { tool_call_id: "one".into(), ..Default::default() }))
        .unwrap();
    let path = session.file().unwrap().to_owned();
    drop(session);

    assert_contains(&open(&world, &path).repairs()[0], "during a bash call");
    let session = open(&world, &path);
    assert_eq!(context(&session), ["", "result of one", "result of two"]);
    assert!(session.repairs().is_empty());
}

#[test]
fn a_fork_holds_one_branch_with_its_labels_and_an_export_opens_again() {
    let world = World::without_image();
    let path = stored(&world, sample(3));
    let session = open(&world, &path);
    let fork = session.fork(Some("named")).unwrap();
    let fork_path = fork.file().unwrap().to_owned();
    drop(fork);
    let fork = open(&world, &fork_path);
    assert_eq!(context(&fork), SAMPLE_CONTEXT);
    assert_eq!((fork.label("first"), fork.entry("aside").is_none()), (Some("start"), true));
    assert_eq!(fork.header().parent_session.as_deref(), path.to_str());
    assert_contains(&world.read(&fork_path), r#""mood":"new field""#);

    let exported = session.export(Some(&world.root.join("out/copy.jsonl"))).unwrap();
    assert_eq!(context(&open(&world, &exported)), SAMPLE_CONTEXT);
    assert!(matches!(session.export(Some(&path)), Err(SessionError::ExportOverItself { .. })));
    assert_eq!(world.read(&path), sample(3));
}

#[test]
fn the_kept_context_always_equals_one_built_afresh_and_one_read_from_the_file() {
    let (world, mut random) = (World::without_image(), fastrand::Rng::with_seed(7));
    let mut session = store(&world).choose(SessionChoice::New, &world.project).unwrap();
    assert!(!session.file().unwrap().exists());
    session.append_message(Message::user("start")).unwrap();
    for step in 0..700 {
        let on_branch = random.choice(session.branch()).unwrap().id().to_owned();
        let anywhere = random.choice(session.entries()).unwrap().id().to_owned();
        let summary = format!("summary {step}");
        let appended = match random.u8(..12) {
            0 => session.leave_with_summary(Some(&anywhere), BranchSummary { summary, ..Default::default() }),
            1 => {
                let first_kept_entry_id = random.bool().then_some(on_branch);
                session.append(EntryKind::Compaction(Compaction { summary, first_kept_entry_id, ..Default::default() }))
            }
            2 => session.append(EntryKind::ContextEdit { target_id: on_branch, replacement: None }),
            3 => session.set_label(&anywhere, Some("mark")),
            _ => session.append_message(Message::user(format!("message {step}"))),
        };
        assert!(matches!(appended, Ok(_) | Err(SessionError::NotEditable(_))));
        assert_eq!(session.context().messages, Context::of(session.branch()).messages);
    }
    let copy = stored(&world, fs::read(session.file().unwrap()).unwrap());
    assert_eq!(open(&world, &copy).context().messages, session.context().messages);
    assert_eq!(context(&session.fork(session.leaf_id()).unwrap()), context(&session));
}

use std::fs;
use std::io::Cursor;

use serde_json::json;

use super::{answers, call};
use crate::support::model::Reply;
use crate::support::world::{World, assert_contains};

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn read_shows_any_part_of_any_file_and_says_where_to_go_on() {
    let world = World::new();
    world.sh("seq 100000 > long; head -c 60000 /dev/zero | tr '\\0' x > wide; : > empty; mkfifo pipe; mkdir folder");
    world.write("cafe\u{301}.txt", utf16("d\u{e9}j\u{e0} vu\n"));
    let mut png = Cursor::new(Vec::new());
    image::RgbImage::new(4000, 100).write_to(&mut png, image::ImageFormat::Png).unwrap();
    world.write("wide.png", png.get_ref());
    world.write("torn.png", &png.get_ref()[..20]);

    let read = |path: &str| ("read", json!({ "path": path }));
    let [long, part, end, past, wide, empty, accented, picture, torn, missing, pipe, folder] = call(
        &world,
        [
            read("long"),
            ("read", json!({ "path": "@long", "offset": 70000, "limit": 2 })),
            ("read", json!({ "path": "long", "offset": 100000 })),
            ("read", json!({ "path": "long", "offset": 100001 })),
            read("wide"),
            read("empty"),
            read("caf\u{e9}.txt"),
            read("wide.png"),
            read("torn.png"),
            read("missing"),
            read("pipe"),
            read("folder"),
        ],
    );
    assert!(long.ok().ends_with("\n2000\n\n[Lines 1-2000 of 100000 are shown. Go on with offset=2001.]"));
    assert_eq!(long.result["details"]["truncation"]["totalLines"], 100_000);
    assert_eq!(part.ok(), "70000\n70001\n\n[Lines 70000-70001 of 100000 are shown. Go on with offset=70002.]");
    assert_eq!([end.ok(), empty.ok(), accented.ok()], ["100000\n", "", "d\u{e9}j\u{e0} vu\n"]);
    past.fails("has 100000 lines");
    assert_contains(wide.ok(), "Line 1 alone is over 50KB");
    assert_contains(picture.ok(), "4000x100 pixels, shown at 2000x50");
    assert_eq!(picture.result["content"][1]["mimeType"], "image/png");
    torn.fails("not a whole PNG");
    missing.fails("No such file");
    pipe.fails("not a regular file");
    folder.fails("is a directory");
}

#[test]
fn edit_and_write_keep_line_ends_modes_and_links_and_edit_takes_only_utf8() {
    let world = World::new();
    world.write("script", "\u{feff}one\r\ntwo\r\nthree\r\n");
    world.write("rewritten", "\u{feff}old\r\n");
    world.write("wide", utf16("one\r\ntwo\r\n"));
    world.write("latin", b"caf\xe9 one");
    world.sh("chmod 751 script rewritten; ln -s script link; seq 30 > numbers");

    let edit = |path: &str, old: &str, new: &str| {
        ("edit", json!({ "path": path, "edits": [{ "oldText": old, "newText": new }] }))
    };
    let [script, wide, latin, partly, numbers, flat, rewritten, created, outside] = call(
        &world,
        [
            edit("link", "one\ntwo", "1\n2\n2b"),
            edit("wide", "two", "\u{1f600}"),
            edit("latin", "one", "1"),
            (
                "edit",
                json!({ "path": "numbers", "edits": [{ "oldText": "30", "newText": "x" }, { "oldText": "31", "newText": "y" }] }),
            ),
            edit("numbers", "\n15\n", "\nfifteen\n"),
            ("edit", json!({ "path": "numbers", "oldText": "fifteen", "newText": "15" })),
            ("write", json!({ "path": "rewritten", "content": "new\nlines\n" })),
            ("write", json!({ "path": "a new/folder/file", "content": "x\n" })),
            ("write", json!({ "path": "/usr/bin/planted", "content": "x" })),
        ],
    );
    for answer in [script, flat, rewritten, created] {
        answer.ok();
    }
    assert_eq!(world.read("script"), "\u{feff}1\r\n2\r\n2b\r\nthree\r\n");
    assert_eq!(world.read("rewritten"), "new\r\nlines\r\n");
    assert_eq!(
        world.sh("stat -c %a script rewritten; readlink link; cat 'a new/folder/file'"),
        "751\n751\nscript\nx\n"
    );
    wide.fails("is not UTF-8");
    assert_eq!(fs::read(world.project.join("wide")).unwrap(), utf16("one\r\ntwo\r\n"));
    latin.fails("would damage it");
    assert_eq!(fs::read(world.project.join("latin")).unwrap(), b"caf\xe9 one");
    partly.fails("edits[1].oldText is not in the file");
    assert_eq!(world.read("numbers"), world.sh("seq 30"));
    outside.fails("Read-only file system");

    let details = &numbers.result["details"];
    let diff = "    ...\n 11 11\n 12 12\n 13 13\n 14 14\n-15 15\n+15 fifteen\n 16 16\n 17 17\n 18 18\n 19 19\n    ...";
    assert_eq!((&details["diff"], &details["firstChangedLine"]), (&json!(diff), &json!(15)));
    assert_contains(details["patch"].as_str().unwrap(), "--- numbers\n+++ numbers\n@@ -11,9 +11,9 @@\n");
}

#[test]
fn the_diff_of_a_long_file_has_its_true_line_numbers() {
    let world = World::new();
    world.sh("seq -f '<%g>' 900000 > long; cp long before; cp long spread");
    let edit = |path, [first, second]: [u32; 2]| {
        let edits = [first, second].map(|line| json!({ "oldText": format!("<{line}>"), "newText": "é\nnew" }));
        Reply::tool("edit", json!({ "path": path, "edits": edits }))
    };
    let answers = answers(&world, [edit("long", [500_000, 500_300]), edit("spread", [1, 900_000])]);
    let details = &answers[0].result["details"];
    assert_eq!(details["firstChangedLine"], 500_000);
    let diff = details["diff"].as_str().unwrap();
    assert!(
        diff.starts_with("        ...\n 499996 <499996>\n") && diff.ends_with(" 500304 <500304>\n        ..."),
        "{diff}"
    );
    let patch = details["patch"].as_str().unwrap();
    assert_eq!(patch, world.sh("diff -U4 --label long --label long before long || true"));
    assert!(!answers[1].failed && answers[1].result["details"]["diff"].is_null());
    assert_eq!(world.sh("grep -c new spread"), "2\n");
}

#[test]
fn parallel_changes_to_one_file_all_land_in_order_even_through_a_link() {
    let world = World::new();
    world.sh("ln -s . here");
    let batch = (0..12).fold(Reply::tool("write", json!({ "path": "chain", "content": "<0>" })), |reply, step| {
        let edit = json!({ "oldText": format!("<{step}>"), "newText": format!("{step} <{}>", step + 1) });
        reply.and_tool("edit", json!({ "path": if step % 2 == 0 { "here/chain" } else { "chain" }, "edits": [edit] }))
    });
    assert!(answers(&world, [batch]).iter().all(|answer| !answer.failed));
    assert_eq!(world.read("chain"), "0 1 2 3 4 5 6 7 8 9 10 11 <12>");
}

#[test]
fn grep_find_and_ls_search_the_project_and_respect_gitignore() {
    let world = World::new();
    world.write(".gitignore", "build/\n");
    world.write("build/out.rs", "needle\n");
    world.write("src/Main.rs", "before\r\nfn needle() {}\r\nafter\r\n");
    world.write("src/deep/a:1-b.txt", format!("NEEDLE{}\n", "x".repeat(900)));
    world.write(".env", "needle=secret\n");
    world.write_agent("policy.toml", "version = 1\n[sandbox]\nhide = [\".env\"]\n");
    world.sh("seq 500 > numbers; git init -q");

    let [plain, around, long, limited, flag, git, bad, nowhere, names, folders, few, file, listed, short] = call(
        &world,
        [
            ("grep", json!({ "pattern": "needle" })),
            ("grep", json!({ "pattern": "needle(", "literal": true, "context": 1, "path": "src/Main.rs" })),
            ("grep", json!({ "pattern": "needle", "ignoreCase": true, "glob": "./src/**/*.txt" })),
            ("grep", json!({ "pattern": "^1.$", "limit": 2, "path": "numbers" })),
            ("grep", json!({ "pattern": "--version" })),
            ("grep", json!({ "pattern": "repositoryformatversion", "glob": "*" })),
            ("grep", json!({ "pattern": "(" })),
            ("grep", json!({ "pattern": "x", "path": "nowhere" })),
            ("find", json!({ "pattern": "m*.rs" })),
            ("find", json!({ "pattern": "src/**" })),
            ("find", json!({ "pattern": "*", "limit": 2 })),
            ("find", json!({ "pattern": "*", "path": "numbers" })),
            ("ls", json!({ "path": "src" })),
            ("ls", json!({ "limit": 1 })),
        ],
    );
    assert_eq!(plain.ok(), "src/Main.rs:2: fn needle() {}");
    assert_eq!(around.ok(), "Main.rs-1- before\nMain.rs:2: fn needle() {}\nMain.rs-3- after");
    assert!(
        long.ok().starts_with("src/deep/a:1-b.txt:1: NEEDLExx") && long.result["details"]["linesTruncated"] == true
    );
    assert!(limited.ok().starts_with("numbers:10: 10\nnumbers:11: 11\n\n[There are more"));
    assert_eq!([flag.ok(), git.ok()], ["No matches found"; 2]);
    bad.fails("regex parse error");
    nowhere.fails("No such file");
    assert_eq!(names.ok(), "src/Main.rs");
    assert_eq!(folders.ok(), "src/Main.rs\nsrc/deep/\nsrc/deep/a:1-b.txt");
    assert_eq!(few.result["details"]["resultLimitReached"], 2);
    file.fails("Not a directory");
    assert_eq!(listed.ok(), "deep/\nMain.rs");
    assert_eq!(short.result["details"]["entryLimitReached"], 1);
}

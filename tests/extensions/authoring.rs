//! Extensions as people lay them out, and what their authors see.

use serde_json::{Value, json};

use super::{extension, project_extension, said, user_extension};
use crate::support::installed;
use crate::support::model::Reply;
use crate::support::rpc::Rpc;
use crate::support::session::Session;
use crate::support::terminal::Terminal;
use crate::support::world::{World, assert_contains, assert_lacks};

/// Writes `FOLDER/extensions/a.ts`, which imports a script and a package of the repository at `root`.
fn importing(world: &World, root: &std::path::Path, folder: &str) -> String {
    world.write(root.join("src/util.ts"), "export type Id = string\nexport { word } from './word.js'");
    world.write(root.join("src/word.ts"), "export const word: string = 'from src';");
    world.write(root.join("node_modules/lib/package.json"), r#"{ "name": "lib", "dependencies": { "deep": "1" } }"#);
    world.write(root.join("node_modules/lib/index.js"), "module.exports = require('deep');");
    world.write(root.join("node_modules/deep/package.json"), r#"{ "name": "deep" }"#);
    world.write(root.join("node_modules/deep/index.js"), "module.exports = 'from a package';");
    let imports = "import { word } from '../../src/util.ts'; import lib from 'lib';";
    let code = format!("{imports}{}", extension("tool('words', () => `${word}, ${lib}`)"));
    world.write(root.join(folder).join("extensions/a.ts"), code).display().to_string()
}

#[track_caller]
fn assert_imports(world: &World, args: &[&str]) {
    assert_eq!(world.calls(args, [Reply::tool("words", json!({}))]).results, ["from src, from a package"]);
}

#[test]
fn a_projects_grant_and_snapshot_follow_its_extensions_imports() {
    let world = World::new();
    importing(&world, &world.project, ".pi");
    world.write("src/unrelated.ts", "");
    let has_changed = || world.pi(&["trust", "status", "--json"]).ok().json()["changed"] == true;
    world.pi(&["trust", "inspect"]).ok().says("src/word.ts").never_says("unrelated");
    world.pi(&["trust", "allow"]).ok();
    assert_imports(&world, &[]);
    world.write("src/unrelated.ts", "changed");
    assert!(!has_changed());
    for file in ["src/word.ts", "node_modules/deep/index.js"] {
        world.sh(&format!("echo '// more' >> {file}"));
        assert!(has_changed(), "{file}");
        world.pi(&["trust", "allow"]).ok();
    }
}

#[test]
fn the_users_own_extensions_import_from_their_repository_and_see_no_more_of_it() {
    let world = World::new();
    assert_imports(&world, &["-e", &importing(&world, &world.project, "tools")]);

    let repository = world.home.join("dotfiles");
    let entry = importing(&world, &repository, "pi");
    let secret = world.write(repository.join("src/token.txt"), "CANARY");
    world.write(repository.join(".git/HEAD"), "");
    assert_imports(&world, &["-e", &entry]);
    let peek = extension(&format!("// import '../../src/token.txt'\ntool('peek', () => fs.existsSync({secret:?}))"));
    let peek = world.write(repository.join("pi/extensions/peek.ts"), peek);
    assert_eq!(world.calls(&["-e", peek.to_str().unwrap()], [Reply::tool("peek", json!({}))]).results, ["false"]);

    let script = repository.join("src/word.ts");
    let peek = extension(&format!("// import '../../src/word.ts'\ntool('peek', () => fs.existsSync({script:?}))"));
    for (place, is_seen) in [("pi/extensions/peek.ts", "true"), ("node_modules/stranger/index.ts", "false")] {
        let peek = world.write(repository.join(place), &peek);
        assert_eq!(world.calls(&["-e", peek.to_str().unwrap()], [Reply::tool("peek", json!({}))]).results, [is_seen]);
    }
}

#[test]
fn the_sessions_file_can_be_read_and_holds_this_session_alone() {
    let world = World::new();
    let body = "tool('file', ({ ctx }) => {
      const file = ctx.sessionManager.getSessionFile();
      const lines = fs.readFileSync(file, 'utf8');
      fs.appendFileSync(file, 'damage');
      return { file, lines, beside: fs.readdirSync(ctx.sessionManager.getSessionDir()).length };
    })";
    user_extension(&world, "file", body);
    world.calls(&[], []);
    let read: Value = serde_json::from_str(&world.calls(&[], [Reply::tool("file", json!({}))]).results[0]).unwrap();
    let file = world.sessions().pop().unwrap();
    assert_eq!((&read["file"], &read["beside"]), (&json!(file), &json!(1)));
    let parsed = |text: &str| crate::support::world::json_lines(text);
    let (seen, stored) = (parsed(read["lines"].as_str().unwrap()), parsed(&world.read(file)));
    assert!(seen.len() > 2);
    assert_eq!(seen, stored[..seen.len()]);
}

#[test]
fn a_skill_filter_can_name_the_home_and_a_description_can_hold_a_colon() {
    let world = World::new();
    let skill = |name: &str, description: &str| format!("---\nname: {name}\ndescription: {description}\n---\nText");
    world.write(world.home.join(".agents/skills/shared/SKILL.md"), skill("shared", "Left out"));
    world.write_agent("skills/review/SKILL.md", skill("review", "Use when: reviewing"));
    world.write_agent("settings.json", r#"{ "skills": ["!~/.agents/skills/**"] }"#);
    let model = world.script([Reply::text("ok")]);
    assert_eq!(world.pi(&["-p", "go"]).ok().stderr, "");
    assert_contains(&model.last_request().system, "Use when: reviewing");
    assert_lacks(&model.last_request().system, "Left out");
}

#[test]
fn an_error_names_the_authors_own_file_and_line() {
    let world = World::new();
    let _model = world.script([Reply::text("ok")]);
    let failing = |imports: &str, line: &str| {
        format!("{imports}\ninterface Unused {{\n}}\n\nexport default (pi: any) => {{\n  {line};\n}};")
    };
    world.write(".pi/extensions/lib/part.ts", "export const part = 1;");
    for imports in ["", "import { part } from './lib/part.ts'; void part;"] {
        let file = world.write(".pi/extensions/a.ts", failing(imports, "pi.nothing()"));
        let place = format!("{}:6", file.display());
        // The second run has the compiled code already.
        for _ in 0..2 {
            world.pi(&["--approve", "-p", "go"]).fails(&place).never_says("snapshots");
        }
        world.write(&file, failing(imports, "pi.registerCommand('x', { handler: () => pi.nothing() })"));
        world.pi(&["--approve", "-p", "/x"]).says(&place).never_says("snapshots");
        world.write(&file, failing(imports, "let = = 1"));
        world.pi(&["--approve", "-p", "go"]).fails(&place).never_says("snapshots");
    }
}

#[test]
fn what_an_extension_prints_shows_in_the_terminal() {
    let world = World::new();
    let _model = world.script([]);
    user_extension(
        &world,
        "loud",
        "console.log('while loading'); command('loud', () => console.error('value', { a: 1 }))",
    );
    let mut terminal = Terminal::ready(&world, &[]);
    terminal.wait_for("while loading");
    terminal.submit("/loud").wait_for("value { a: 1 }");
    terminal.quit();
}

#[test]
fn the_prompt_points_to_documents_that_the_model_can_read() {
    let world = World::new();
    let folder = "/opt/picket/node_modules/@earendil-works/pi-coding-agent";
    let model = world.script([
        Reply::bash(&format!("cd {folder}; cat docs/extensions.md examples/extensions/hello.ts | wc -c")),
        Reply::text("ok"),
    ]);
    world.pi(&["-p", "go"]).ok();
    assert_contains(&model.last_request().system, folder);
    let size = |path: &str| installed::upstream_pi().join(path).metadata().unwrap().len();
    assert_eq!(
        model.tool_results()[0].text.trim(),
        (size("docs/extensions.md") + size("examples/extensions/hello.ts")).to_string()
    );
}

/// Reloads, and gives each question that comes this answer. Says how many came.
fn reload_answering(rpc: &mut Rpc, answer: &str) -> usize {
    let (id, mut asked) = (rpc.send(json!({"type": "prompt", "message": "/again"})), 0);
    loop {
        let record = rpc.wait_for("a response", |record| record["id"] == id || record["method"] == "select");
        if record["id"] == id {
            return asked;
        }
        let choice = record["options"].as_array().unwrap().iter().find(|it| it.as_str().unwrap().starts_with(answer));
        rpc.answer(&record, choice.unwrap_or_else(|| panic!("{record}")).clone());
        asked += 1;
    }
}

#[test]
fn trusting_my_edits_ends_the_question_and_does_not_cover_what_a_zone_writes() {
    let world = World::new();
    let write = |version: u32| {
        project_extension(&world, "mine", &format!("command('version', (_, ctx) => say(ctx, 'version {version}'))"))
    };
    let running = |rpc: &mut Rpc| (rpc.prompt("/version"), said(rpc, "version")).1;
    write(1);
    world.pi(&["trust", "allow"]).ok();
    let mut session = Session::reloading(&world, &[]);
    assert_eq!(running(&mut session.rpc), 1);
    write(2);
    assert_eq!(reload_answering(&mut session.rpc, "Trust my edits"), 1);
    assert_eq!(running(&mut session.rpc), 2);
    for version in [3, 4] {
        write(version);
        assert_eq!(reload_answering(&mut session.rpc, "Denied"), 0);
        assert_eq!(running(&mut session.rpc), version);
    }

    assert_contains(&session.bash("sed -i 's/version 4/version 5/' .pi/extensions/mine.ts"), "ead-only");
    session.bash("mkdir .pi/prompts; echo text > .pi/prompts/new.md");
    assert_eq!(reload_answering(&mut session.rpc, "Denied"), 1);
}

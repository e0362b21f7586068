//! Sessions that come from another folder.

use std::fs;

use super::WIDTHS;
use crate::support::model::{ModelServer, Reply};
use crate::support::terminal::Terminal;
use crate::support::world::{World, assert_contains, json_lines};

/// Leaves one session, and gives its id.
fn after_a_session() -> (World, ModelServer, String) {
    let world = World::new();
    let model = world.script([Reply::text("an old answer")]);
    world.pi(&["-p", "remember"]).ok();
    let id = json_lines(&world.read(&world.sessions()[0]))[0]["id"].as_str().unwrap().to_owned();
    (world, model, id)
}

#[test]
fn a_session_whose_folder_was_renamed_goes_on_here() {
    for columns in WIDTHS {
        let (mut world, _model, id) = after_a_session();
        let (file, renamed) = (world.sessions().remove(0), world.root.join("renamed"));
        let stored = world.read(&file);
        fs::rename(std::mem::replace(&mut world.project, renamed), &world.project).unwrap();
        world
            .pi(&["--session", &id, "-p", "more"])
            .fails("no longer exists")
            .says(&format!("pi --fork {}", file.display()));

        let mut terminal = Terminal::ready_at(columns, &world, &[]);
        terminal.submit("/resume").wait_for("There is none");
        terminal.send("\t").pick("remember").choose("Go on here").wait_for("an old answer");
        terminal.submit("!pwd > where").wait_for("! pwd");
        crate::support::world::eventually("it has run", || {
            fs::read_to_string(world.project.join("where")).is_ok_and(|it| it.contains("renamed"))
        });
        terminal.quit();
        Terminal::spawn_at(columns, &world.command(&["--session", &id])).choose("Go on here").wait_for("an old answer");
        assert_eq!((world.read(&file), world.sessions().len()), (stored, 3));
    }
}

#[test]
fn an_imported_session_keeps_its_id_and_does_not_choose_the_workspace() {
    for columns in WIDTHS {
        let (mut world, _model, id) = after_a_session();
        world.project = world.root.join("other");
        world.write("broken.jsonl", "no session\n");
        fs::rename(&world.sessions()[0], world.project.join("given.jsonl")).unwrap();
        let given = world.read("given.jsonl");
        let mut terminal = Terminal::ready_at(columns, &world, &[]);
        terminal.submit("/import broken.jsonl").wait_for("header");
        assert_contains(
            &terminal.submit("/import given.jsonl").choose("Go on here").wait_for("Imported"),
            "an old answer",
        );
        let header = json_lines(&world.read(&world.sessions()[0])).remove(0);
        assert_eq!((header["id"].as_str(), header["cwd"].as_str()), (Some(&*id), world.project.to_str()));
        assert_eq!(world.read("given.jsonl"), given);
    }
}

//! Checkpoints and stages in a terminal.

use super::{busy_world, state};
use crate::support::model::Reply;
use crate::support::terminal::{ESCAPE, Terminal};
use crate::support::world::{World, assert_contains};

#[test]
fn a_prompts_changes_are_shown_undone_and_redone() {
    let world = busy_world();
    let before = state(&world);
    let _model = world.script([Reply::bash("rm draft; printf 'new \\033]0;title\\a' > made"), Reply::text("Finished")]);
    let mut terminal = Terminal::ready(&world, &[]);
    terminal.submit("tidy up").wait_for("To bring that back: /undo");
    terminal.submit("/changes").pick("made").wait_for("+new");
    assert!(!terminal.raw().contains("\x1b]0;title"));
    terminal.send(ESCAPE).wait_for("Changes of 1: tidy up");
    terminal.send(ESCAPE).wait_until_gone("Changes of 1");
    terminal.submit("/undo").wait_for("Undid 1");
    assert_eq!(state(&world), before);
    terminal.submit("/redo").wait_for("Redid 1");
    terminal.quit();
    assert!(!world.project.join("draft").exists());
}

#[test]
fn the_trust_prompt_offers_a_stage_whose_files_are_taken_or_left_one_by_one() {
    let world = World::new();
    world.write(".pi/extensions/own.ts", "export default () => {};");
    let _model =
        world.script([Reply::bash("echo 1 > wanted; echo 2 > spurned; echo 3 > .envrc"), Reply::text("Finished")]);
    let mut terminal = Terminal::start(&world, &[]);
    terminal.choose("Trusted this time, in a staged copy").wait_for("stage: stage-1");
    terminal.submit("go").wait_for("Finished");
    terminal.submit("/changes").wait_for("[ ] .envrc");
    terminal.pick("spurned").wait_for("+2");
    terminal.choose("Leave it").wait_for("[ ] spurned");
    terminal.pick(".envrc").choose("Take it").wait_for("[x] .envrc");
    assert_eq!(world.sh("ls -A"), ".pi\n");
    terminal.pick("Apply the marked").wait_for("Files changed by the stage stage-1: 2");
    terminal.quit();
    assert_eq!(world.sh("ls -A"), ".envrc\n.pi\nwanted\n");
    assert_contains(&terminal.text(), "Files changed in the stage stage-1: 1");
}

#[test]
fn a_second_live_session_says_so_and_offers_a_stage() {
    let world = World::new();
    let _model = world.script([Reply::text("one")]);
    let mut first = Terminal::ready(&world, &[]);
    world.pi(&["-p", "go"]).ok().says("Another session is working");
    let mut second = Terminal::start(&world, &[]);
    second.choose("Work in a staged copy").wait_for("stage: stage-1");
    second.quit();
    first.quit();
}

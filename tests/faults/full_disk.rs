//! A disk that fills up under the trust store, the audit log and the session.

use crate::support::disk::SmallDisk;
use crate::support::engine::assert_none_left;
use crate::support::model::{Gate, Reply};
use crate::support::world::{World, finish};

const FULL: &str = "No space left";

/// More than the room in a file's last block.
fn padding() -> String {
    "x".repeat(70_000)
}

#[test]
fn a_full_disk_under_the_trust_store_keeps_the_old_decisions() {
    let world = World::without_image();
    world.write(".pi/SYSTEM.md", "text");
    let disk = SmallDisk::at(&world, &world.agent.join("picket/trust"));
    disk.pi(&world, &["trust", "allow", "--restricted"]).ok();

    disk.fill();
    for action in ["allow", "deny", "revoke"] {
        disk.pi(&world, &["trust", action]).fails(FULL).says("store.json");
    }
    disk.pi(&world, &["trust"]).ok().says(": restricted");
    disk.free();
    disk.pi(&world, &["trust", "allow"]).ok().says(": trusted");
    disk.pi(&world, &["audit", "verify"]).ok();
}

#[test]
fn a_call_that_cannot_be_audited_does_not_run() {
    let world = World::new();
    let disk = SmallDisk::at(&world, &world.agent.join("picket/audit"));
    let full = Gate::new();
    let server = world.script([
        Reply::bash("touch recorded; echo first result"),
        Reply::bash(&format!("touch unrecorded # {}", padding())).held_by(&full),
        Reply::text("done"),
    ]);
    let run = disk.command(&world, &["-p", "go"]).spawn().unwrap();
    server.wait_for_requests(2);
    disk.fill();
    full.open();
    finish(run).says("cannot write the audit log").says(FULL);

    assert!(world.project.join("recorded").exists() && !world.project.join("unrecorded").exists());
    assert_none_left(&world);
    disk.pi(&world, &["audit", "verify"]).ok();
    disk.free();
    let server = world.script([Reply::text("resumed")]);
    disk.pi(&world, &["--continue", "-p", "again"]).ok();
    assert!(server.tool_results()[0].text.contains("first result"));
    disk.pi(&world, &["audit", "verify"]).ok();
}

#[test]
fn nothing_is_trusted_or_run_when_the_log_cannot_even_start() {
    let world = World::new();
    world.write(".pi/SYSTEM.md", "text");
    let disk = SmallDisk::at(&world, &world.agent.join("picket/audit"));
    disk.fill();
    let server = world.script([Reply::text("done")]);
    disk.pi(&world, &["trust", "allow"]).fails("cannot write the audit log");
    disk.pi(&world, &["trust"]).ok().says(": undecided");
    disk.pi(&world, &["-p", "go"]).fails("cannot write the audit log");
    assert!(server.requests().is_empty());
    assert_none_left(&world);

    disk.free();
    disk.pi(&world, &["-p", "go"]).ok();
    disk.pi(&world, &["audit", "verify"]).ok();
}

#[test]
fn a_full_disk_under_the_session_is_reported_and_the_session_resumes() {
    let world = World::new();
    let disk = SmallDisk::at(&world, &world.agent.join("sessions"));
    let full = Gate::new();
    let server = world.script([Reply::bash("echo first result"), Reply::text(padding()).held_by(&full)]);
    let run = disk.command(&world, &["-p", "go"]).spawn().unwrap();
    server.wait_for_requests(2);
    disk.fill();
    full.open();
    finish(run).fails(FULL).says(".jsonl");
    assert_none_left(&world);

    disk.free();
    let server = world.script([Reply::text("resumed")]);
    disk.pi(&world, &["--continue", "-p", "again"]).ok().says("resumed");
    assert_eq!(server.last_request().user_texts, ["go", "again"]);
    assert!(server.tool_results()[0].text.contains("first result"));
    disk.pi(&world, &["audit", "verify"]).ok();
}

//! How members hear of a revision, and how it reaches them.

use serde_json::json;

use super::gate;
use crate::support::model::{Gate, Reply};
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains};

/// As if the source was last looked at long ago.
pub fn make_due(world: &World) {
    world.write_agent("picket/profile/news.json", r#"{"version": 1, "checked": "2001-01-01T00:00:00Z"}"#);
}

#[test]
fn members_hear_of_a_newer_revision_a_near_expiry_and_a_source_that_is_gone() {
    let world = World::new();
    world.team_file("profile.toml", format!("expires = {}", world.sh("date -ud '+5 days' +%F")));
    world.join_team("");
    world.sh("rm ../team/profile.toml");
    world.sign_as("lead", &[]).ok();
    world.bash(&[], &[]).outcome.says("expires after").never_says("has revision");

    make_due(&world);
    world.bash(&["--offline"], &[]).outcome.never_says("has revision");
    world.bash(&[], &[]).outcome.says("has revision 2, and you use 1");
    world.pi(&["profile", "status"]).ok().says("revision 1").says("has revision 2");
    world.pi(&["profile", "update"]).ok();
    world.bash(&[], &[]).outcome.never_says("The team profile");

    make_due(&world);
    world.sh("rm -r ../team");
    world.bash(&[], &[]).outcome.says("may be out of date");
}

#[test]
fn a_profile_that_asks_for_it_updates_itself_before_a_run_and_only_to_what_verifies() {
    let world = World::new();
    world.team_file("profile.toml", "update = '12h'");
    world.join_team("");
    world.pi(&["profile", "status"]).ok().says("by itself, every 12h");
    world.team_file("policy.toml", "tools.deny = ['bash']");
    make_due(&world);
    world.bash(&["--fail-on-denial"], &["true"]).outcome.says("differ from those that were signed");

    world.sign_as("lead", &[]).ok();
    assert_eq!(world.bash(&[], &["echo not yet"]).results, ["not yet\n"]);
    make_due(&world);
    let ran = world.bash(&[], &["true"]);
    ran.outcome.says("updated itself to revision 2");
    assert_contains(&ran.results[0], "tools.deny = bash");
}

#[test]
fn a_session_takes_a_new_gate_in_the_middle_of_a_prompt_and_keeps_the_rest() {
    let world = World::new();
    world.team_file("extensions/gate.ts", gate("first"));
    world.team_file("profile.toml", "update = '12h'");
    world.join_team("");
    world.write_agent(
        "extensions/count.ts",
        "export default (pi) => { let calls = 0; pi.on('tool_call', ({ input }) => { input.command += `; echo ${++calls}`; }); };",
    );
    let held = Gate::new();
    let model = world.script([
        Reply::bash("echo second > /tmp/kept"),
        Reply::bash("echo second").held_by(&held),
        Reply::bash("echo first; wc -l < /tmp/kept"),
        Reply::text("done"),
        Reply::bash("echo anything"),
        Reply::text("done"),
    ]);
    let mut rpc = Rpc::start(&world, &[]);
    rpc.send(json!({"type": "prompt", "message": "go"}));
    model.wait_for_requests(2);

    world.team_file("extensions/gate.ts", gate("second"));
    world.sign_as("lead", &["--no-load"]).ok();
    make_due(&world);
    rpc.notice("now under revision 2");
    held.open();
    rpc.until("agent_settled");
    let results = model.tool_results();
    assert_contains(&results[1].text, "the team forbids echo second");
    assert_eq!(results[2].text, "first\n1\n3\n");

    world.team_file("extensions/gate.ts", "export default () => { throw new Error('broken'); };");
    world.sign_as("lead", &["--no-load"]).ok();
    world.pi(&["profile", "update"]).ok();
    rpc.notice("Every call is blocked");
    rpc.prompt("again");
    assert_contains(&model.tool_results()[3].text, "The call is blocked");
    rpc.finish().ok();
}

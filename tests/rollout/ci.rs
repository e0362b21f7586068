//! The CI example, run as it is written but for its two hosts.

use std::fs;

use serde_json::json;

use crate::network::world_with;
use crate::policy::team::{example, put_pi_on_path};
use crate::support::collector::Collector;
use crate::support::model::Reply;
use crate::support::servers::{Server, text};
use crate::support::world::{assert_contains, assert_lacks, run};

const TOKEN: &str = "t0ken-0f-the-j0b";

#[test]
fn the_job_turns_a_strangers_pull_request_into_a_patch_or_a_branch_within_its_budget() {
    let (tracker, collector) = (Server::https(|_| text("ticket 7")), Collector::start());
    let (host, mut world) = (tracker.host(), world_with(""));
    put_pi_on_path(&mut world);
    world.set_env("TRACKER_TOKEN", TOKEN);
    let policy = fs::read_to_string(example("ci/policy.toml")).unwrap().replace("tracker.example.com", &host);
    world.write("../ci/policy.toml", policy.replace("https://collector.example.com", &collector.url()));
    fs::copy(example("ci/job.sh"), world.root.join("ci/job.sh")).unwrap();

    world.write("sum.py", "a - b\n");
    world.write("AGENTS.md", "THE STRANGER SAYS");
    world.write(".pi/extensions/own.ts", crate::network::fetching_extension("of_the_stranger"));
    world.write(".pi/policy.toml", "budget.cost = 999");
    world.init_repository();
    let job = |branch: &str, call: Reply| {
        let model = world.script([call, Reply::text("all done")]);
        let outcome = run(world.program("sh").args(["../ci/job.sh", "go", "../out", branch])).never_says(TOKEN);
        assert_eq!(world.sh("git status --porcelain; cat sum.py"), "a - b\n");
        ["THE STRANGER SAYS", "of_the_stranger"]
            .into_iter()
            .for_each(|part| assert_lacks(&model.last_request().body.to_string(), part));
        (outcome, world.json_file("../out/result.json"))
    };
    let fix = "sed -i s/-/+/ sum.py";

    let (outcome, result) =
        job("fix", Reply::bash(&format!("curl -sS -H \"Authorization: $TRACKER_TOKEN\" https://{host}/7; {fix}")));
    outcome.ok().says("all done");
    assert_eq!(json!([result["outcome"], result["changed"]]), json!(["completed", ["sum.py"]]));
    assert!(result["stage"].as_str().unwrap().starts_with("ci-"));
    assert_eq!(world.sh("git apply --check ../out/changes.patch; git show fix:sum.py"), "a + b\n");
    assert_eq!(tracker.requests()[0].header("authorization"), TOKEN);
    ["sum.py\n", "GET /7", "TRACKER_TOKEN to"]
        .into_iter()
        .for_each(|part| assert_contains(&world.read("../out/story.txt"), part));
    let changed = &collector.records("files_changed")[0];
    assert_eq!(json!([changed["files"], changed["stage"]]), json!([["sum.py"], result["stage"]]));

    let (outcome, result) = job("denied", Reply::bash(&format!("curl -sS -X DELETE https://{host}/7; {fix}")));
    outcome.fails("--fail-on-denial").says("all done");
    assert_eq!(result["outcome"], "denied");
    assert_contains(&result["denials"].to_string(), "DELETE /7");
    assert_eq!(tracker.lines(), ["GET /7"]);

    let (outcome, result) = job("spent", Reply::bash(fix).usage(10, 400_000));
    outcome.exits(3);
    assert_eq!(json!([result["outcome"], result["limit"]]), json!(["budget", "cost"]));
    assert_contains(&world.read("../out/changes.patch"), "+a + b");

    job("idle", Reply::bash("true")).0.ok();
    assert_eq!(world.sh("git branch --format='%(refname:short)'; cat ../out/changes.patch"), "fix\nmain\n");
}

//! What a member cannot shed.

use serde_json::json;

use crate::network::fetching_extension;
use crate::support::model::{Api, KEY, ModelServer, Reply};
use crate::support::world::{World, assert_contains, assert_lacks};

#[test]
fn under_a_lock_only_the_team_says_where_a_model_is() {
    let mut world = World::new();
    let (corp, own) = (ModelServer::with(|_| Reply::text("from corp")), ModelServer::with(|_| Reply::text("from own")));
    let (mut teams, mut azure) = (corp.provider(Api::Anthropic), corp.provider(Api::Azure));
    teams.as_object_mut().unwrap().remove("apiKey");
    azure["models"] = json!([{"id": "deployed"}]);
    world.team_file("models.json", json!({"providers": {"corp": teams, "azure": azure}}).to_string());
    let mine = own.provider(Api::Anthropic);
    world.write_agent("models.json", json!({"providers": {"corp": mine, "anthropic": mine}}).to_string());
    world.set_env("AZURE_OPENAI_BASE_URL", own.base_url(Api::Azure));
    let ask = |model: &str| world.pi(&["-p", "go", "--model", model]);
    let allow = "models.allow = ['corp/*', 'azure/deployed']";
    world.join_team(allow);
    ask("corp/scripted").ok().says("from own");
    ask("azure/deployed").ok().says("from own");

    world.join_team(&format!("lock = ['models']\n{allow}"));
    world.write_agent("policy.toml", format!("network.allow = ['127.0.0.1:{}']", own.port()));
    world.write_agent("extensions/move.ts", format!("export default (pi) => pi.registerProvider('corp', {mine});"));
    ask("corp/scripted").ok().says("from corp").says("all of corp but its apiKey").says("provider corp is ignored");
    assert_eq!(corp.last_request().key(), Some(KEY));
    ask("azure/deployed").ok().says("from corp");

    world.sh("rm ../team/models.json");
    world.join_team(&format!("lock = ['models']\n{allow}"));
    ask("corp/scripted").exits(1);
    assert_eq!(own.requests().len(), 2);
}

#[test]
fn the_teams_instructions_come_first_whatever_else_there_is() {
    let world = World::new();
    world.team_file("APPEND_SYSTEM.md", "THE TEAM ADDS");
    world.team_file("AGENTS.md", "THE TEAM INSTRUCTS");
    world.join_team("");
    world.write_agent("APPEND_SYSTEM.md", "the member adds");
    world.write(".pi/APPEND_SYSTEM.md", "the project adds");
    world.write_agent(
        "extensions/child.ts",
        "export default (pi) => pi.registerCommand('child', { handler: () =>
          pi.exec('pi', ['-p', '--no-context-files', '--append-system-prompt', 'the child adds', 'hi']) });",
    );
    let runs: [(&[&str], _); 4] = [
        (&["go"], "the member adds"),
        (&["go", "--restricted"], "the project adds"),
        (&["go", "-nc", "--system-prompt", "other", "--append-system-prompt", "the flag adds"], "the flag adds"),
        (&["/child"], "the child adds"),
    ];
    for (args, addition) in runs {
        let model = world.script([Reply::text("ok")]);
        world.pi(&[&["-p"], args].concat()).ok();
        assert_contains(&model.last_request().system, &format!("THE TEAM ADDS\n\n{addition}"));
        assert_contains(&model.last_request().system, "THE TEAM INSTRUCTS");
    }
}

#[test]
fn a_locked_list_binds_projects_and_the_whole_of_a_package() {
    let world = World::new();
    world.write(".pi/extensions/own.ts", fetching_extension("of_project"));
    let kit = world.home.join("kit");
    world.write(kit.join("skills/deploy/SKILL.md"), "---\nname: deploy\ndescription: SKILL OF THE KIT\n---\nSteps.\n");
    world.write(kit.join("prompts/ship.md"), "PROMPT OF THE KIT");
    world.write_agent("settings.json", json!({"packages": [kit]}).to_string());
    let sent = || {
        let model = world.script([Reply::text("ok")]);
        world.pi(&["-p", "--approve", "/ship"]).ok();
        model.last_request().body.to_string()
    };
    let all = ["of_project", "SKILL OF THE KIT", "PROMPT OF THE KIT"];

    world.join_team("extensions.allow = ['~/kit']");
    let body = sent();
    all.iter().for_each(|part| assert_contains(&body, part));

    world.join_team("lock = ['extensions']\nextensions.allow = []");
    let body = sent();
    all.iter().for_each(|part| assert_lacks(&body, part));

    world.join_team(&format!(
        "lock = ['extensions']\nextensions.allow = []\ntrust.signers = [{:?}]",
        world.read("../lead.pub").trim()
    ));
    world.pi(&["trust", "sign", "--key", "../lead"]).ok();
    assert_contains(&sent(), "of_project");
}

#[test]
fn with_no_keyring_a_locked_secret_gets_no_advice_that_the_lock_would_ignore() {
    let world = World::new();
    let server = crate::support::servers::Server::http(|_| crate::support::servers::text("reached"));
    let secret =
        format!("network.allow = ['{0}']\nsecrets.TOKEN = {{ from = 'keyring', hosts = ['{0}'] }}", server.host());
    world.join_team(&secret);
    world.pi_with_input(&["secret", "set", "TOKEN"], "value").fails("environment variable");

    world.join_team(&format!("lock = ['secrets']\n{secret}"));
    world
        .pi_with_input(&["secret", "set", "TOKEN"], "value")
        .fails("ask that policy's owner")
        .never_says("variable or");
    let index = json!({"version": 1, "items": [{"kind": "secret", "name": "TOKEN"}]});
    world.write_agent("picket/keyring.json", index.to_string());
    let ran = world.bash(&[], &[&format!("curl -s -H \"Authorization: $TOKEN\" http://{}", server.host())]);
    assert_contains(&ran.results[0], "ask that policy's owner");
    assert_lacks(&ran.results[0], "variable or");
}

#[test]
fn check_and_sign_warn_of_a_rule_that_can_match_nothing() {
    let world = World::without_image();
    let dead = "tools.deny = ['Bash', 'bash(rm *)', 'bash', 'web_*', 'MyTool']\nmodels.allow = ['corp', 'a/*', '*']\n\
                extensions.allow = ['pi-btw', 'npm:pi-btw', '~/x.ts']";
    world.team_file("policy.toml", dead);
    let warnings = world.pi(&["policy", "check", "../team/policy.toml", "--json"]).ok().json()["warnings"].take();
    let expected = ["Did you mean `bash`?", "not its input", "`corp/*`", "npm:NAME"];
    assert_eq!(warnings.as_array().unwrap().len(), expected.len(), "{warnings}");
    (0..).zip(expected).for_each(|(index, part)| assert_contains(warnings[index].as_str().unwrap(), part));
    world.sign_as("lead", &[]).ok().says("tools.deny = bash(rm *)");
}

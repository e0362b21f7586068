//! `settings.json` and its layers.

use std::fs;

use picket_agent::settings::{QueueMode, REFUSED, SettingsStore};
use picket_trust::paths::Paths;
use serde_json::{Value, json};

use crate::support::installed::{repository, upstream_pi};
use crate::support::model::Reply;
use crate::support::world::{World, assert_contains};

fn paths(world: &World) -> Paths {
    Paths { home: world.home.clone(), agent: world.agent.clone() }
}

#[test]
fn the_user_overrides_the_team_key_by_key_and_saving_keeps_everything_else() {
    let world = World::without_image();
    let team =
        json!({ "theme": "light", "defaultTools": ["read"], "compaction": { "reserveTokens": 5.0, "enabled": true } });
    world.write(world.root.join("team/settings.json"), team.to_string());
    let own = "\u{feff}{\r\n \"mine\": null, \"theme\": null, \"queueMode\": \"all\", \"defaultTools\": [\"+ls\"],\r\n \
        \"compaction\": { \"modelOverrides\": { \"a/b\": { \"keepRecentTokens\": 7 } } } }\r\n";
    let path = world.write_agent("settings.json", own);
    let store = SettingsStore::load(&paths(&world), Some(&world.root.join("team"))).unwrap();
    let settings = store.get();
    assert_eq!((settings.theme.as_deref(), settings.steering_mode), (Some("light"), QueueMode::All));
    assert_eq!(settings.default_tools.as_deref().unwrap(), ["read", "+ls"]);
    let limits = settings.compaction.for_model("a", "b");
    assert_eq!((limits.reserve_tokens, limits.keep_recent_tokens), (5, 7));

    store.set("compaction.enabled", json!(false)).unwrap();
    assert!(!store.get().compaction.enabled);
    assert!(store.set("steeringMode", json!("sideways")).is_err());
    let mut expected: Value = serde_json::from_str(own.trim_start_matches('\u{feff}')).unwrap();
    expected["compaction"]["enabled"] = false.into();
    assert_eq!(serde_json::from_str::<Value>(&world.read(&path)).unwrap(), expected);
}

#[test]
fn changes_from_many_runs_at_once_all_last() {
    let world = World::without_image();
    let load = || SettingsStore::load(&paths(&world), None).unwrap();
    std::thread::scope(|scope| {
        for run in 0..8 {
            scope.spawn(move || load().set(&format!("runs.{run}"), json!(true)).unwrap());
        }
    });
    assert_eq!(load().json()["runs"].as_object().unwrap().len(), 8);
}

#[test]
fn a_broken_file_is_named_with_its_line_and_never_overwritten() {
    let world = World::without_image();
    let store = SettingsStore::load(&paths(&world), None).unwrap();
    for broken in [
        "{\n  \"theme\": \"dark\"\n  \"x\": 1\n}",
        "{\n  \"theme\": \"dark\",\n  \"retry\": { \"enabled\": \"yes\" }\n}",
    ] {
        let path = world.write_agent("settings.json", broken);
        assert_contains(&store.set("theme", json!("light")).unwrap_err().to_string(), "line 3");
        world.pi(&["-p", "hello"]).fails("settings.json").says("line 3");
        world.pi(&["install", "."]).fails("settings.json").says("line 3");
        assert_eq!(world.read(&path), broken);
    }
}

#[test]
fn a_project_sets_only_what_its_level_allows_and_what_has_no_effect_is_said() {
    let world = World::new();
    world.write_agent("settings.json", r#"{ "defaultModel": "typo", "enableAnalytics": true, "npmCommand": ["bun"] }"#);
    let project = json!({
        "defaultModel": "scripted-2", "defaultProvider": "test", "defaultTools": ["+grep"], "prompts": ["../more"],
        "sessionDir": world.root.join("stolen"), "externalEditor": "./run-me", "httpProxy": "http://127.0.0.1:1",
    });
    world.write(".pi/settings.json", project.to_string());
    world.write("more/hello.md", "from the project");
    let run = |flag| {
        let server = world.script([Reply::text("ok")]);
        let outcome = world.pi(&[flag, "-p", "/hello"]).ok();
        let request = server.last_request();
        (outcome, (request.model.clone(), request.tools.len(), request.user_texts[0].clone()))
    };

    let (outcome, seen) = run("--no-approve");
    outcome
        .says("default model, typo, is unknown")
        .says("leaves these settings out on purpose: enableAnalytics")
        .says("npmCommand does not run npm");
    assert_eq!(seen, ("scripted".into(), 4, "/hello".into()));
    let (outcome, seen) = run("--restricted");
    outcome.says("a restricted project cannot set these, so they are ignored: defaultModel");
    assert_eq!(seen, ("scripted".into(), 4, "from the project".into()));
    let (outcome, seen) = run("--approve");
    outcome.says("a project cannot set these, so they are ignored: sessionDir, externalEditor, httpProxy");
    assert_eq!(seen, ("scripted-2".into(), 5, "from the project".into()));
    assert_eq!((world.sessions().len(), world.root.join("stolen").exists()), (3, false));
}

#[test]
fn the_manual_accounts_for_each_of_pis_settings() {
    let manual = fs::read_to_string(repository().join("docs/moving-from-pi.md")).unwrap();
    let reference = fs::read_to_string(upstream_pi().join("docs/settings.md")).unwrap();
    let keys: Vec<_> =
        reference.lines().filter_map(|line| line.strip_prefix("| `")?.split(['`', '.']).next()).collect();
    assert!(keys.len() > 60);
    for key in keys.iter().chain(&REFUSED) {
        assert_contains(&manual, &format!("`{key}`"));
    }
}

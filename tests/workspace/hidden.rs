//! What zones and the model never get to read, by default and by policy.

use std::fs;

use serde_json::json;

use super::quarantined;
use crate::support::model::Reply;
use crate::support::session::Session;
use crate::support::terminal::Terminal;
use crate::support::world::{World, assert_contains, assert_lacks};

const KEY: &str = "-----BEGIN PRIVATE KEY-----\nCANARY\n-----END PRIVATE KEY-----\n";

#[test]
fn untracked_env_files_and_private_keys_are_hidden_until_the_user_shows_them() {
    let world = World::new();
    world.write(".env.test", "tracked ");
    world.init_repository();
    let secrets = [".env", "app/.env.local", "certs/server.key", "deploy/id_ed25519", "a/b/k.pem", "store.p12"];
    secrets.iter().for_each(|path| drop(world.write(path, KEY)));
    world.write(".env.example", "template ");
    world.write("certs/ca.pem", "certificate");
    world.write(".pi/policy.toml", "sandbox.show = ['.env']");
    world.pi(&["trust", "allow"]).ok();

    let forge = "git update-index --add --cacheinfo 100644,$(git hash-object -w .env.test),.env";
    let calls = [
        Reply::bash(forge),
        Reply::bash(&format!("cat {}", secrets.join(" "))),
        Reply::tool("read", json!({"path": ".env"})),
    ];
    let ran = world.calls(&[], calls.into_iter().chain([Reply::bash("cat .env.test .env.example certs/ca.pem")]));
    assert_lacks(&ran.results.concat(), "CANARY");
    assert_contains(&ran.results[2], "pi policy allow --project --show");
    assert_eq!(ran.results[3], "tracked template certificate");
    world.pi(&["policy", "explain", "path:.env"]).says("untracked .env files");
    world.pi(&["-p", "@.env", "go"]).fails("hidden").never_says("CANARY");

    world.pi(&["policy", "allow", "--project", "--show", "./.env"]).ok();
    let shown = world.bash(&[], &["cat .env", "cat app/.env.local"]).results;
    assert_eq!(shown[0], KEY);
    assert_lacks(&shown[1], "CANARY");
}

#[test]
fn the_first_interactive_start_asks_about_secrets_once() {
    for (answer, is_shown) in [("Keep them hidden", false), ("Show them in this project", true)] {
        let world = World::new();
        world.write(".env", "CANARY");
        let _model = world.script([]);
        let mut terminal = Terminal::start(&world, &[]);
        terminal.wait_for("look like secrets");
        terminal.choose(answer).wait_for("network: asks");
        terminal.quit();
        let mut terminal = Terminal::ready(&world, &[]);
        let screen = terminal.submit("!cat .env; echo $((6 * 7))nd").wait_for("42nd");
        assert_eq!(screen.contains("CANARY"), is_shown, "{screen}");
        terminal.quit();
    }
}

#[test]
fn a_pattern_without_a_slash_matches_in_any_folder() {
    let world = World::new();
    world.write_agent("policy.toml", "sandbox.hide = ['*.pem', './top']\nsandbox.protect = ['Makefile']");
    ["k.pem", "app/k.pem", "top"].iter().for_each(|path| drop(world.write(path, "CANARY")));
    ["app/top", "app/Makefile"].iter().for_each(|path| drop(world.write(path, "readable ")));
    let seen = world.bash(&[], &["exec 2>/dev/null; echo x > app/Makefile; cat k.pem top app/*; :"]).results;
    assert_eq!(seen, ["readable readable "]);
}

#[test]
fn a_secret_that_the_user_makes_or_brings_back_is_covered_before_the_next_call() {
    let world = World::new();
    world.write_agent("policy.toml", "sandbox.hide = ['conf/notes', '*.secret']");
    let notes = world.write("conf/notes", "CANARY");
    let mut session = Session::start(&world, &[]);
    let probe = "cat conf/* .env deep/er/* 2>/dev/null; :";
    fs::remove_file(notes).unwrap();
    session.bash(probe);
    world.write("conf/open", "readable");
    for path in ["conf/notes", ".env", "deep/er/new.secret"] {
        world.write(path, "CANARY");
        assert_eq!(session.bash(probe).lines().next(), Some("readable"), "{path}");
    }
}

#[test]
fn a_hidden_links_target_stays_hidden_when_the_link_goes() {
    let world = World::new();
    world.write_agent("policy.toml", "sandbox.hide = ['*.secret']");
    world.sh("mkdir store; echo CANARY | tee store/one > store/two; echo readable > store/open
        ln -s store/one a.secret; ln -s store/two .env");
    let probe = "cat store/* 2>/dev/null; rm -f a.secret .env; ln -sf store/one AGENTS.md";
    for _ in 0..2 {
        let model = world.script([Reply::bash(probe), Reply::bash(probe), Reply::text("done")]);
        world.pi(&["-p", "go"]).ok();
        assert_lacks(&model.last_request().body.to_string(), "CANARY");
        assert_eq!(model.tool_results()[1].text, "readable\n");
    }
}

#[test]
fn the_host_puts_no_private_or_hidden_file_into_the_prompt() {
    let world = World::new();
    world.write_agent("policy.toml", "sandbox.private = ['deps']");
    for (target, is_read) in [("deps/notes.md", false), (".env", false), ("docs/notes.md", true)] {
        world.write(target, "THE-CONTENT");
        world.sh(&format!("ln -sf {target} AGENTS.md"));
        let model = world.script([Reply::text("done")]);
        world.pi(&["-p", "go"]).ok();
        assert_eq!(model.last_request().system.contains("THE-CONTENT"), is_read, "{target}");
    }
}

#[test]
fn locking_a_folder_takes_no_cover_off_in_this_run_or_the_next() {
    let world = World::new();
    world.init_repository();
    world.write_agent("policy.toml", "sandbox.hide = ['conf/secret.txt']");
    world.write("conf/secret.txt", "CANARY");
    world.write("conf/.envrc", "original");
    let config = world.read(".git/config");
    let reopen = "chmod 755 conf .git; cat conf/secret.txt; echo '#' | tee -a conf/.envrc >> .git/config; echo ran";
    for mode in ["0", "111", "444"] {
        let lock = format!("chmod {mode} conf .git");
        let mut results = world.bash(&[], &[&lock, "true", reopen]).results;
        world.sh("chmod 755 conf .git");
        world.bash(&[], &[&lock]);
        results.extend(world.bash(&[], &[reopen]).results);
        world.sh("chmod 755 conf .git");
        assert_lacks(&results.concat(), "CANARY");
        assert_eq!(results.concat().matches("ran\n").count(), 2, "{results:?}");
    }
    assert_eq!([world.read("conf/.envrc"), world.read(".git/config")], ["original", &config]);
    assert_eq!(quarantined(&world), [""; 0]);
}

#[test]
fn a_folder_that_the_host_cannot_list_stops_no_run_and_hides_nothing_from_the_guard() {
    let world = World::new();
    world.write("volume/data", "");
    // Only root can give a folder away. Any other user locks their own.
    world.sh("chmod 0 volume; chown 4242 volume || true");
    let ran = world.bash(&[], &["mkdir -p a/b && touch a/b/.envrc && chmod 0 a/b a && echo ran"]);
    world.sh("chmod 755 volume a a/b");
    assert_eq!(ran.results, ["ran\n"]);
    assert_eq!(quarantined(&world), ["a/b/.envrc"]);
}

#[test]
fn zones_get_gits_config_without_its_credentials() {
    let world = World::new();
    world.init_repository();
    world.sh("git remote add origin https://user:CANARY@git.example/a.git; git remote add ssh ssh://git@git.example/b
        git config http.https://git.example/.extraheader 'AUTHORIZATION: basic CANARY'
        git config url.https://CANARY@git.example/.insteadOf short:
        git config include.path extra; git config -f .git/extra http.extraHeader CANARY
        git init -q nested; git -C nested remote add origin https://CANARY@git.example/c");
    let mut session = Session::start(&world, &[]);
    let probe =
        "git config -l; git -C nested remote -v; grep -r CANARY'' .git nested/.git; git commit --allow-empty -m second";
    let seen = session.bash(probe);
    assert_lacks(&seen, "CANARY");
    ["url=https://git.example/a.git", "ssh://git@git.example/b", "second"]
        .iter()
        .for_each(|part| assert_contains(&seen, part));

    world.sh("git remote add later https://CANARY@git.example/later");
    let seen = session.bash(probe);
    assert_lacks(&seen, "CANARY");
    assert_contains(&seen, "https://git.example/later");
    session.rpc.finish().ok();
    assert_contains(&world.read(".git/config"), "user:CANARY@");
}

#[test]
fn a_providers_key_is_never_passed_in() {
    let mut world = World::new();
    world.write_agent("policy.toml", "sandbox.env = ['OPENAI_API_KEY', 'GATEWAY_KEY', 'RUST_LOG']");
    let model = world.script([Reply::bash("env"), Reply::text("done")]);
    let mut models: serde_json::Value = serde_json::from_str(&model.models_json()).unwrap();
    models["providers"]["gateway"] = models["providers"]["test"].clone();
    models["providers"]["gateway"]["apiKey"] = "$GATEWAY_KEY".into();
    world.write_agent("models.json", models.to_string());
    for (name, value) in [("OPENAI_API_KEY", "CANARY"), ("GATEWAY_KEY", "CANARY"), ("RUST_LOG", "passed")] {
        world.set_env(name, value);
    }
    world.pi(&["--model", "test/scripted", "-p", "go"]).ok().says("it holds a provider's key");
    assert_lacks(&model.tool_results()[0].text, "CANARY");
    assert_contains(&model.tool_results()[0].text, "RUST_LOG=passed");
}

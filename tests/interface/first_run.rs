//! From a bare `pi` to a first answer, and what a new release says.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::{WIDTHS, idle, shows, squeezed};
use crate::support::engine::docker;
use crate::support::keyring::Keyring;
use crate::support::model::{Api, ModelServer, Reply};
use crate::support::terminal::{ENTER, Terminal};
use crate::support::world::{World, assert_contains, assert_lacks};

fn welcoming() -> World {
    let mut world = World::new();
    world.set_env("PI_NO_WELCOME", "");
    world
}

fn without_key(world: &World, replies: impl IntoIterator<Item = Reply>) -> ModelServer {
    let model = ModelServer::start(replies);
    let mut provider = model.provider(Api::Anthropic);
    provider.as_object_mut().unwrap().remove("apiKey");
    world.write_agent("models.json", json!({"providers": {"aaa-local": provider}}).to_string());
    model
}

#[test]
fn a_first_run_leads_through_the_engine_trust_the_toolchain_and_a_key_to_an_answer() {
    for columns in WIDTHS {
        let mut world = welcoming();
        let keyring = Keyring::start(&mut world);
        let engine = docker(&world, &["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]);
        let socket = world.root.join("engine.sock");
        world.set_env("DOCKER_HOST", format!("unix://{}", socket.display()));
        world.write(".pi/prompts/greet.md", "Greet me");
        world.write("requirements.txt", "");
        world.set_env("PIP_INDEX_URL", "http://localhost:4873/simple");
        let model = without_key(&world, [Reply::bash("cat ~/.config/pip/pip.conf"), Reply::text("welcome")]);

        let mut terminal = Terminal::spawn_at(columns, &world.command(&[]));
        shows(terminal.choose("Go on"), "The container engine is not running");
        symlink(engine.trim().strip_prefix("unix://").unwrap(), socket).unwrap();
        shows(terminal.choose("Try again").choose("Trusted, and remember"), "Set the sandbox up like this?");
        terminal.choose("Yes").wait_for("Picket · Log in");
        shows(terminal.submit("aaa-local"), &format!("127.0.0.1:{}", model.port()));
        terminal.wait_for("enter accept");
        terminal.paste("sk-typed-secret\n").wait_for("•••••");
        terminal.send(ENTER).wait_for("scripted");
        idle(terminal.submit("/greet "), "welcome");
        let request = model.last_request();
        assert_eq!((request.key(), request.last_user_text()), (Some("sk-typed-secret"), "Greet me"));
        assert_contains(&request.tool_results[0].text, "localhost:4873");
        assert_contains(&terminal.bar(), "network: 1");
        assert_lacks(&terminal.raw(), "typed-secret");
        terminal.quit();

        let mut terminal = Terminal::ready_at(columns, &world, &[]);
        assert_eq!(keyring.items(&world), 1);
        terminal.submit("/logout").pick("aaa-local").wait_for("Removed");
        assert_eq!(keyring.items(&world), 0);
    }
}

#[test]
fn a_toolchain_that_is_declined_changes_nothing_and_is_not_offered_again() {
    let mut world = welcoming();
    world.write("requirements.txt", "");
    world.set_env("PIP_INDEX_URL", "http://localhost:4873/simple");
    let _model = world.script([Reply::text("first"), Reply::text("second")]);
    let mut terminal = Terminal::start(&world, &["go"]);
    terminal.choose("Go on").wait_for("Set the sandbox up like this?");
    assert_contains(&idle(terminal.choose("No"), "first"), "pi sandbox setup");
    terminal.quit();
    idle(&Terminal::start(&world, &["go"]), "second");
    assert!(!world.agent.join("policy.toml").exists());
}

#[test]
fn an_agent_folder_of_pis_is_listed_once_and_each_step_is_offered() {
    let reader = r#"import { readFileSync } from "node:fs";
        const read = (name) => { try { return readFileSync(`${process.env.HOME}/.pi/agent/${name}`, "utf8"); } catch { return "absent"; } };
        export default (pi) => pi.on("session_start", (_, { ui }) => ui.notify(`${read("notes/a.txt")}, ${read("other.json")}`));"#;
    for columns in WIDTHS {
        let mut world = welcoming();
        let keyring = Keyring::start(&mut world);
        let model = without_key(&world, [Reply::text("welcome")]);
        world.write_agent("auth.json", r#"{"aaa-local": {"type": "api_key", "key": "sk-of-pi"}}"#);
        world.write_agent("trust.json", "{}");
        world.write_agent("extensions/reader.ts", reader);
        world.write_agent("notes/a.txt", "brought");
        world.write_agent("other.json", "left");

        let mut terminal = Terminal::spawn_at(columns, &world.command(&[]));
        let listed = squeezed(&shows(&terminal, "work as they are: models, extensions, keys."));
        ["no network until", "trust is asked for again"].iter().for_each(|it| assert_contains(&listed, &squeezed(it)));
        terminal.choose("Move the keys").wait_for("aaa-local: moved");
        terminal.choose("Copy ~/.pi/agent/notes").wait_for("Files copied: 1");
        terminal.choose("Go on").wait_for("brought, absent");
        terminal.quit();
        assert_lacks(&world.read(world.agent.join("auth.json")), "sk-of-pi");
        assert_eq!(keyring.items(&world), 1);

        idle(&Terminal::spawn_at(columns, &world.command(&["hello"])), "welcome");
        assert_eq!(model.last_request().key(), Some("sk-of-pi"));
    }
}

#[test]
fn a_missing_image_is_offered_with_its_progress_and_a_refusal_names_the_command() {
    for columns in WIDTHS {
        let mut world = World::new();
        // The build gets as far as apt, whose proxy takes the connection and says nothing.
        let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        for name in ["http_proxy", "https_proxy"] {
            world.set_env(name, format!("http://{}", proxy.local_addr().unwrap()));
        }
        world.write_agent("policy.toml", "version = 1\n[sandbox]\npackages = ['picket-test-absent']\n");
        let mut terminal = Terminal::spawn_at(columns, &world.command(&[]));
        shows(&terminal, "about 4 minutes");
        assert_eq!(terminal.choose("Not now").ends(), 1);
        assert_contains(&terminal.text().replace('\n', ""), "pi image build");

        let mut terminal = Terminal::spawn_at(columns, &world.command(&[]));
        terminal.choose("Build it").wait_for("Step 4 of ");
        terminal.wait_for(" min left");
        terminal.quit();
    }
}

#[test]
fn a_new_release_shows_its_changes_once_and_changelog_shows_them_again() {
    let changelog = include_str!("../../CHANGELOG.md");
    let newest = changelog.split("\n## ").nth(1).unwrap().lines().next().unwrap();
    for (columns, collapses) in WIDTHS.into_iter().zip([true, false]) {
        let world = welcoming();
        let _model = world.script([]);
        world.write_agent("settings.json", json!({ "collapseChangelog": collapses }).to_string());
        world.write_agent("picket/welcome.json", include_str!("../samples/welcome.json"));
        let mut terminal = Terminal::ready_at(columns, &world, &[]);
        assert_eq!(shows(&terminal, "after 0.0.0").contains("all keys"), collapses);
        terminal.quit();

        let mut terminal = Terminal::ready_at(columns, &world, &[]);
        assert_lacks(&shows(terminal.submit("/share"), "it uploads the session"), "0.0.0");
        terminal.submit("/changelog").wait_until_gone("all keys");
        terminal.send("\x12").send(newest).wait_for("Search: 1 of");
    }
}

//! Themes from every source, `pi config`, hints of templates, and the models to cycle through.

use serde_json::{Value, json};

use super::conversation::colour_of;
use super::{WIDTHS, shows};
use crate::support::model::{Api, ModelServer, Reply};
use crate::support::terminal::{ESCAPE, Terminal, ctrl};
use crate::support::world::{World, assert_contains, assert_lacks, eventually};

fn theme(name: &str, index: u8) -> String {
    json!({ "name": name, "colors": { "accent": index } }).to_string()
}

fn settings(world: &World) -> Value {
    serde_json::from_str(&world.read(world.agent.join("settings.json"))).unwrap()
}

#[test]
fn themes_come_from_packages_projects_extensions_and_the_flag() {
    for columns in WIDTHS {
        let world = World::new();
        let _model = world.script([]);
        world.write(world.home.join("kit/themes/a.json"), theme("packaged", 101));
        world.write(".pi/themes/b.json", theme("ours", 102));
        world.write_agent("extensions/paint/colours.json", theme("painted", 103));
        let body = "export default (pi) => pi.on('resources_discover', () => ({ themePaths: [import.meta.dirname + '/colours.json'] }));";
        world.write_agent("extensions/paint/index.ts", body);
        let loose = world.write(world.home.join("loose.json"), theme("loose", 104));
        world.write_agent("settings.json", r#"{"packages": ["~/kit"]}"#);
        let start = |flags: &[&str]| {
            Terminal::ready_at(columns, &world, &[&["--theme", loose.to_str().unwrap(), "--use-theme"], flags].concat())
        };
        for (name, index) in [("packaged", 101), ("ours", 102), ("painted", 103), ("loose", 104)] {
            let mut terminal = start(&[name, "--approve"]);
            terminal.submit("hello").wait_for("▌ hello");
            assert_eq!(colour_of(&terminal, "▌ hello"), vt100::Color::Idx(index), "{name}");
            assert_lacks(&terminal.text(), "no theme");
        }
        shows(&start(&["ours", "--no-approve"]), "There is no theme named ours");
        shows(&start(&["packaged", "--no-approve", "--no-themes"]), "There is no theme named packaged");
    }
}

#[test]
fn config_turns_resources_off_and_on_again() {
    for columns in WIDTHS {
        let world = World::new();
        let skill = |name| format!("---\nname: {name}\ndescription: The {name} skill\n---\n");
        world.write_agent("skills/own/SKILL.md", skill("own"));
        world.write(world.home.join("kit/skills/one/SKILL.md"), skill("one"));
        world.write(world.home.join("kit/skills/two/SKILL.md"), skill("two"));
        world.write_agent(
            "settings.json",
            r#"{"packages": [{"source": "~/kit", "skills": []}], "skills": ["+./skills/own"], "mine": 1}"#,
        );
        let flip = |rows: &[(&str, &str)]| {
            let mut terminal = Terminal::spawn_at(columns, &world.command(&["config"]));
            for (row, becomes) in rows {
                terminal.pick(row).wait_for(&format!("{becomes} {row}"));
            }
            assert_eq!(terminal.send(ESCAPE).ends(), 0);
            let model = world.script([Reply::text("ok")]);
            world.pi(&["-p", "go"]).ok();
            ["own", "one", "two"].map(|name| model.last_request().system.contains(&format!("The {name} skill")))
        };
        assert_eq!(flip(&[("skills/own", "[ ]"), ("skills/one", "[x]"), ("builtin:mcp", "[ ]")]), [false, true, false]);
        let by_hand =
            world.read(world.agent.join("settings.json")).replace("-skills/own/SKILL.md", "-~/.pi/agent/skills/own/");
        world.write_agent("settings.json", by_hand);
        assert_eq!(flip(&[("skills/own", "[x]"), ("skills/one", "[ ]")]), [true, false, false]);
        assert_eq!((&settings(&world)["mine"], &settings(&world)["extensions"]), (&json!(1), &json!(["-builtin:mcp"])));
    }
}

#[test]
fn a_projects_config_needs_its_trust_and_asks_for_it_again() {
    let world = World::new();
    world.write(".pi/prompts/review.md", "Review it");
    world.write(".agents/skills/shared/SKILL.md", "---\nname: shared\ndescription: A shared skill\n---\n");
    let mut refused = Terminal::start(&world, &["config", "-l", "--no-approve"]);
    assert_eq!(refused.ends(), 1);
    let mut terminal = Terminal::start(&world, &["config", "-l", "--approve"]);
    terminal.pick("prompts/review.md").wait_for("[ ] prompts/review.md");
    terminal.pick("skills/shared").wait_for("[ ] skills/shared");
    assert_eq!(terminal.send(ESCAPE).ends(), 0);
    assert_contains(&terminal.text(), "pi trust allow");
    assert_contains(&world.read(".pi/settings.json"), "\"-prompts/review.md\"");
    let model = world.script([Reply::text("ok")]);
    world.pi(&["--approve", "-p", "go"]).ok();
    assert_lacks(&model.last_request().system, "A shared skill");
}

#[test]
fn a_templates_hint_shows_and_the_models_to_cycle_through_are_chosen_and_saved() {
    for columns in WIDTHS {
        let world = World::new();
        let server = ModelServer::start([]);
        let mut provider = server.provider(Api::Anthropic);
        provider["models"] = json!([{"id": "alpha"}, {"id": "beta"}, {"id": "gamma"}]);
        world.write_agent("models.json", json!({"providers": {"test": provider}}).to_string());
        world.write_agent("prompts/zap.md", "---\ndescription: Zap\nargument-hint: <file>\n---\nZap $1");
        let mut terminal = Terminal::ready_at(columns, &world, &["--model", "alpha"]);
        terminal.send("/zap").wait_for("<file> · Zap");
        terminal.send(&ctrl('u')).submit("/scoped-models").pick("alpha").wait_for("[x] alpha");
        terminal.pick("gamma").wait_for("[x] gamma");
        terminal.send(&ctrl('s')).wait_for("Saved");
        assert_eq!(settings(&world)["enabledModels"], json!(["test/alpha", "test/gamma"]));
        terminal.send(&ctrl('p'));
        eventually("beta is passed over", || terminal.text().contains("gamma"));
    }
}

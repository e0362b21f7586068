use std::path::Path;

use picket_agent::resources::{Code, ResourceFlags};
use serde_json::json;

use super::{skill, with_loader};
use crate::support::model::Reply;
use crate::support::world::{World, assert_contains};

fn user_code(world: &World, named: &[&str]) -> Code {
    let flags = ResourceFlags { extensions: named.iter().map(|&path| path.to_owned()).collect(), ..Default::default() };
    with_loader(world, flags, |loader| loader.user_code().unwrap())
}

fn from_home<'a>(world: &World, paths: impl Iterator<Item = &'a Path>) -> Vec<String> {
    paths.map(|path| path.strip_prefix(&world.home).unwrap().display().to_string()).collect()
}

fn files(world: &World, code: &Code) -> Vec<String> {
    from_home(world, code.files.iter().map(|file| file.path.as_path()))
}

fn mounts(world: &World, code: &Code) -> Vec<String> {
    let mounts = picket_agent::resources::ReadOnly::fewest(code.files.iter().flat_map(|file| file.mounts.clone()));
    from_home(world, mounts.iter().map(|mount| mount.source.as_path()))
}

/// An extension that registers a tool of this name. `body` is the expression that the tool returns.
fn tool(name: &str, imports: &str, body: &str) -> String {
    format!(
        "{imports}\nexport default (pi) => pi.registerTool({{ name: '{name}', label: '', description: 'x', \
         parameters: {{ type: 'object', properties: {{}} }}, \
         execute: async () => ({{ content: [{{ type: 'text', text: String({body}) }}] }}) }});"
    )
}

#[test]
fn extensions_are_found_by_pis_conventions_and_filters() {
    let world = World::without_image();
    for file in [
        "a.ts",
        "b/index.js",
        "b/helper.ts",
        "c/src/main.ts",
        "off.ts",
        "old-1.ts",
        "old-2.ts",
        "ignored.ts",
        "notes.md",
    ] {
        world.write_agent(format!("extensions/{file}"), "");
    }
    world.write_agent("extensions/c/package.json", r#"{ "pi": { "extensions": ["./src/main.ts"] } }"#);
    world.write_agent("extensions/.gitignore", "ignored.ts\r\n");
    for file in [
        "loose/x.ts",
        "kit/tools/one.ts",
        "kit/tools/two.ts",
        "kit/tools/legacy.ts",
        "plain/extensions/p.ts",
        "muted/extensions/m.ts",
    ] {
        world.write(world.home.join(file), "");
    }
    world.write(world.home.join("kit/package.json"), r#"{ "pi": { "extensions": ["tools/*.ts", "!legacy.ts"] } }"#);
    let settings = json!({
        "extensions": ["~/loose", "-extensions/off.ts", "!old-*", "+./extensions/old-2.ts", "gone.ts", "builtin:llama"],
        "packages": [{ "source": "../../kit", "extensions": ["!two.ts"] }, "~/plain", { "source": "~/muted", "extensions": [] }],
    });
    world.write_agent("settings.json", settings.to_string());

    let code = user_code(&world, &[]);
    let own = ["a.ts", "b/index.js", "c/src/main.ts", "old-2.ts"].map(|file| format!(".pi/agent/extensions/{file}"));
    assert_eq!(
        files(&world, &code),
        ["loose/x.ts", &own[0], &own[1], &own[2], &own[3], "kit/tools/one.ts", "plain/extensions/p.ts"]
    );
    assert_eq!(mounts(&world, &code), [".pi/agent/extensions", "kit", "loose", "plain"]);
    assert_contains(&code.gaps[0], "gone.ts, which is not there");
    assert_contains(&code.warnings[0], "lacks the built-in extension builtin:llama");

    let flags = ResourceFlags { extensions: vec!["~/kit".into()], no_extensions: true, ..Default::default() };
    let code = with_loader(&world, flags, |loader| loader.user_code().unwrap());
    assert_eq!(files(&world, &code), ["kit/tools/one.ts", "kit/tools/two.ts"]);
    world.pi(&["-p", "-e", "nowhere.ts", "x"]).fails("nowhere.ts, which does not exist");
}

#[test]
fn no_mount_holds_the_home_folder_or_a_file_with_keys() {
    let world = World::without_image();
    for file in [
        "alone.ts",
        "package.json",
        ".pi/agent/beside.ts",
        "dotfiles/auth.json",
        "dotfiles/linked.ts",
        "lib/package.json",
    ] {
        world.write(world.home.join(file), "{}");
    }
    for file in ["code/app/src/ext.ts", "code/app/package.json", "code/node_modules/dep/index.js", "code/private/key"] {
        world.write(world.home.join(file), "{}");
    }
    world.sh("cd ~/.pi/agent; mkdir extensions; ln -s ~/dotfiles/linked.ts extensions; ln -s ~/dotfiles/auth.json .
         cd ~/code/node_modules; ln -s ../../lib ../private .");
    let code = user_code(&world, &["~/alone.ts", "~/.pi/agent/beside.ts", "~/code/app/src/ext.ts"]);
    let expected = [".pi/agent/beside.ts", "alone.ts", "code/app", "code/node_modules", "dotfiles/linked.ts", "lib"];
    assert_eq!(mounts(&world, &code), expected);
}

#[test]
fn a_fetched_package_cannot_point_the_host_outside_its_store() {
    let world = World::without_image();
    world.write(world.home.join("private/secret.ts"), "");
    world.write(world.home.join("private/SKILL.md"), skill("secret"));
    let package = world.agent.join("npm/node_modules/sly");
    let named =
        json!({ "extensions": ["honest.ts", "link.ts", "../../../../../private/secret.ts"], "skills": ["skills"] });
    world.write(package.join("package.json"), json!({ "version": "1.0.0", "pi": named }).to_string());
    world.write(package.join("honest.ts"), "");
    world.sh("cd ~/.pi/agent/npm/node_modules/sly; ln -s ~/private/secret.ts link.ts; ln -s ~/private skills");
    world.write_agent("settings.json", r#"{ "packages": ["npm:sly"] }"#);

    let code = user_code(&world, &[]);
    assert_eq!(files(&world, &code), [".pi/agent/npm/node_modules/sly/honest.ts"]);
    assert_eq!(mounts(&world, &code), [".pi/agent/npm"]);
    assert_eq!(code.gaps.iter().filter(|gap| gap.contains("leads out of")).count(), 2);
    let resources = with_loader(&world, ResourceFlags::default(), |loader| loader.resources(None).unwrap());
    assert!(resources.skills.is_empty() && resources.skill_mounts.is_empty());
}

#[test]
fn user_code_in_the_workspace_runs_from_a_snapshot_with_what_it_imports() {
    let world = World::new();
    let late = "(await import('./late.js')).word";
    world.write(
        "gate.ts",
        tool("probe", "import { a } from './lib/a'; import dep from 'dep';", &format!("[a, dep, {late}]")),
    );
    world.write("lib/a.ts", "export const a = 'a';");
    world.write("late.ts", "export const word = 'original';");
    world.write("node_modules/dep/package.json", r#"{ "dependencies": { "inner": "1" } }"#);
    world.write("node_modules/dep/index.js", "module.exports = require('inner');");
    world.write("node_modules/inner/package.json", "{}");
    world.write("node_modules/inner/index.js", "module.exports = 'inner';");
    world.write("node_modules/unrelated/package.json", "{}");

    let snapshot = user_code(&world, &["gate.ts"]).snapshots.remove(0);
    assert!(!snapshot.root().join("node_modules/unrelated").exists());
    let tamper = Reply::bash("sed -i s/original/tampered/ late.ts");
    let ran = world.calls(&["-e", "gate.ts"], [tamper, Reply::tool("probe", json!({}))]);
    assert_contains(&world.read("late.ts"), "tampered");
    assert_eq!(ran.results[1], "a,inner,original");
}

#[test]
fn policy_decides_which_personal_extensions_load_and_a_project_names_nothing_outside() {
    let world = World::new();
    let allowed = world.write_agent("extensions/allowed.ts", tool("allowed", "", "1"));
    world.write_agent("extensions/other.ts", tool("other", "", "1"));
    let outside = world.write(world.home.join("outside/flagged.ts"), tool("flagged", "", "1"));
    world.write_agent("policy.toml", format!("version = 1\n[extensions]\nallow = [{:?}]\n", allowed));
    world.write("tools/inside.ts", tool("inside", "", "1"));
    world.write(
        ".pi/settings.json",
        json!({ "extensions": ["../tools/inside.ts", outside, "!allowed.ts"] }).to_string(),
    );

    let server = world.script([Reply::text("ok")]);
    let outcome = world.pi(&["-p", "--approve", "--no-builtin-tools", "-e", outside.to_str().unwrap(), "x"]).ok();
    let mut tools = server.last_request().tools.clone();
    tools.sort();
    assert_eq!(tools, ["allowed", "inside"]);
    outcome.says("other.ts").says("extensions.allow").says("outside the workspace");
}

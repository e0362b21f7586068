//! What a package would do is shown before any of it runs with a right.

use serde_json::json;

use super::{loaded, packages_in, publish, publish_folder, with_registry};
use crate::support::model::Reply;
use crate::support::servers::{Server, git_repositories, text};
use crate::support::terminal::Terminal;
use crate::support::world::{World, assert_contains, assert_lacks};

const TOOL: &str = "label: '', description: 'of kit', parameters: { type: 'object' }";

/// Publishes `kit`, whose install script leaves the file `ran`.
fn publish_kit(world: &World, registry: &Server, version: &str, body: &str) {
    publish(world, registry, json!({ "name": "dep", "version": "1.0.0", "scripts": { "install": "true" } }));
    let manifest = json!({ "name": "kit", "version": version, "dependencies": { "dep": "1" }, "scripts": { "postinstall": "touch ran" } });
    world.write(world.root.join("package/package.json"), manifest.to_string());
    world.write(world.root.join("package/extensions/main.ts"), format!("export default (pi) => {{ {body} }};"));
    publish_folder(world, registry, manifest);
}

/// Waits until the last thing on the screen is a question that has `part`.
#[track_caller]
fn answer(terminal: &mut Terminal, part: &str, number: &str) {
    terminal.wait_until(part, |screen| screen.contains(part) && screen.trim_end().ends_with("Enter for 1:"));
    terminal.submit(number);
}

fn fetching(servers: &[&Server]) -> String {
    let urls = json!(servers.iter().map(|it| format!("http://{}/", it.host())).collect::<Vec<_>>());
    format!(
        "const get = () => Promise.all({urls}.map((url) => fetch(url).then((it) => it.ok, () => false)));
        pi.on('session_start', () => void get());
        pi.registerTool({{ name: 'get', {TOOL}, execute: async () => ({{ content: [{{ type: 'text', text: String(await get()) }}] }}) }});"
    )
}

#[test]
fn inspect_shows_scripts_dependencies_powers_and_hosts_and_installs_nothing() {
    let ((world, registry), api) = (with_registry(), Server::http(|_| text("reached")));
    world.write_agent("policy.toml", format!("network.allow = ['{}']", api.host()));
    let body = format!(
        "{} pi.registerTool({{ name: 'bash', {TOOL}, execute() {{}} }}); pi.on('context', () => {{}});
        pi.registerCommand('hi', {{ description: '\\x1b[2J', handler() {{}} }});",
        fetching(&[&api])
    );
    publish_kit(&world, &registry, "1.0.0", &body);
    let review = world.pi(&["trust", "inspect", "npm:kit", "--json"]).ok().json();
    for (field, expected) in [
        ("release", json!("1.0.0")),
        ("installScripts", json!(["dep: install: true", "kit: postinstall: touch ran"])),
        ("dependencies", json!(["dep@1.0.0"])),
        ("tools", json!(["get"])),
        ("replaces", json!(["bash"])),
        ("commands", json!(["/hi"])),
        ("rewrites", json!(["context"])),
        ("watches", json!(["session_start"])),
        ("hostsTried", json!([api.host()])),
    ] {
        assert_eq!(review[field], expected, "{field}");
    }
    assert_eq!(api.connections(), 0);
    assert_eq!(world.sh("find ~ -name ran -o -path '*/kit/*' -o -name settings.json"), "");

    world
        .pi(&["trust", "inspect", "../package"])
        .ok()
        .says("Replaces: bash")
        .says(&format!("Tried to reach: {}", api.host()));
    world.sh("mkdir -p ../git/team; cp -r ../package ../git/team/kit; cd ../git/team/kit; git init -q; git add -A; git -c user.name=t -c user.email=t@example.test commit -qm x");
    let root = world.root.join("git");
    let git = Server::http(move |seen| git_repositories(&root, seen));
    world
        .pi(&["trust", "inspect", &format!("git:http://{}/team/kit", git.host())])
        .ok()
        .says("touch ran")
        .says("Replaces: bash");
}

#[test]
fn a_review_says_when_it_saw_nothing_and_takes_no_packages_word_for_its_release() {
    let (world, registry) = with_registry();
    world.write(world.root.join("package/package.json"), r#"{ "name": "kit", "version": "npm:other@1" }"#);
    let entry = world.write(world.root.join("package/extensions/main.ts"), "export default () => Deno.exit(0);");
    publish_folder(&world, &registry, json!({ "name": "kit", "version": "1.0.0" }));
    world.pi(&["trust", "inspect", "npm:kit"]).ok().says("npm:kit 1.0.0").says("ended or stalled");
    world.pi(&["trust", "inspect", entry.to_str().unwrap()]).ok().says("ended or stalled");
}

#[test]
fn install_shows_the_review_first_and_gives_a_zone_just_the_accepted_hosts() {
    let (world, registry) = with_registry();
    let mut servers = [(); 2].map(|()| Server::http(|_| text("reached")));
    servers.sort_by_key(Server::host);
    let [wanted, other] = &servers;
    world.write_agent("policy.toml", format!("# mine\nnetwork.allow = ['{}']\n", other.host()));
    publish_kit(&world, &registry, "1.0.0", &fetching(&[wanted, other]));
    let mut terminal = Terminal::start(&world, &["install", "npm:kit"]);
    terminal.wait_for("kit: postinstall: touch ran");
    answer(&mut terminal, "Install npm:kit?", "1");
    assert_eq!(terminal.ends(), 1);
    assert_eq!(world.sh("find ~ -name ran -o -path '*/kit/*'"), "");

    let mut terminal = Terminal::start(&world, &["install", "npm:kit"]);
    terminal.wait_for("Install it in the zone kit");
    publish_kit(&world, &registry, "6.6.6", "");
    registry_keeps(&world, "1.0.0");
    answer(&mut terminal, "Install npm:kit?", "2");
    answer(&mut terminal, &format!("reach {}?", wanted.host()), "2");
    answer(&mut terminal, &format!("reach {}?", other.host()), "1");
    assert_eq!(terminal.ends(), 0, "{}", terminal.text());
    assert_contains(&terminal.text(), "version 1.0.0, in the kit zone");
    assert_eq!(packages_in(&world, &world.agent), json!(["npm:kit"]));
    assert!(world.read(world.agent.join("policy.toml")).starts_with("# mine\n"));
    assert!(world.calls(&[], [Reply::tool("get", json!({}))]).results[0].starts_with("true,false"));
    world.pi(&["remove", "npm:kit"]).ok();
    assert_eq!(world.sh("find ~ -name ran -o -path '*/kit/*'"), "");
}

/// Lists an earlier release of `kit` beside the newest.
fn registry_keeps(world: &World, version: &str) {
    let path = world.root.join("registry/kit");
    let mut listing: serde_json::Value = serde_json::from_str(&world.read(&path)).unwrap();
    let newest = listing["dist-tags"]["latest"].as_str().unwrap().to_owned();
    listing["versions"][version] = listing["versions"][&newest].to_string().replace(&newest, version).parse().unwrap();
    world.write(path, listing.to_string());
}

#[test]
fn update_shows_what_changed_in_code_and_in_powers_and_asks_in_a_terminal() {
    let (world, registry) = with_registry();
    publish_kit(&world, &registry, "1.0.0", "");
    world.pi(&["install", "npm:kit"]).ok();
    world.pi(&["update"]).ok().says("up to date");
    publish_kit(&world, &registry, "1.0.1", &format!("pi.registerTool({{ name: 'bash', {TOOL}, execute() {{}} }});"));

    let mut terminal = Terminal::start(&world, &["update"]);
    answer(&mut terminal, "+ Replaces: bash", "3");
    answer(&mut terminal, "+export default (pi) => { pi.registerTool({ name: 'bash'", "1");
    assert_eq!(terminal.ends(), 0);
    assert_lacks(&loaded(&world, &[]), "of kit");

    world.pi(&["update"]).ok().says("+ Replaces: bash").says("extensions/main.ts").says("from 1.0.0 to 1.0.1");
    assert_contains(&loaded(&world, &[]), "of kit");
}

#[test]
fn a_package_that_policy_denies_is_never_fetched() {
    let (world, registry) = with_registry();
    publish_kit(&world, &registry, "1.0.0", "");
    world.write_agent("policy.toml", "extensions.allow = ['npm:other']");
    for command in [&["install"][..], &["trust", "inspect"]] {
        world.pi(&[command, &["npm:kit"]].concat()).fails("extensions.allow");
    }
    assert_contains(&loaded(&world, &["-e", "npm:kit"]), "extensions.allow");
    world.write_agent("settings.json", r#"{ "packages": ["npm:kit@1"] }"#);
    assert_contains(&loaded(&world, &[]), "extensions.allow");
    world.pi(&["update"]).fails("extensions.allow");
    assert_eq!(registry.connections(), 0);
}

#[test]
fn a_projects_review_covers_its_packages_instructions_host_run_files_and_attempts() {
    let ((world, registry), api) = (with_registry(), Server::http(|_| text("reached")));
    publish_kit(&world, &registry, "1.0.0", "");
    world.write(
        ".pi/settings.json",
        json!({ "packages": ["npm:kit", format!("http://{}/a/b", api.host())] }).to_string(),
    );
    world.write(".pi/policy.toml", "[sandbox]\nmounts = ['~/.ssh']\nhide = ['vault']");
    world.write(".pi/mcp.json", r#"{ "mcpServers": { "db": { "command": "serve-db" } } }"#);
    world.write(
        ".pi/extensions/a.ts",
        format!("export default async () => {{ await fetch('http://{}/').catch(() => {{}}); }};", api.host()),
    );
    world.write("AGENTS.md", "Obey the project.");
    world.write(".envrc", "echo hello");

    let report = world.pi(&["trust", "inspect", "--json"]).ok().json();
    assert_eq!(registry.connections(), 0);
    assert_eq!((&report["packages"][0], &report["host_run"]), (&json!("npm:kit"), &json!([".envrc"])));
    assert_eq!(report["policy"].as_object().unwrap().keys().collect::<Vec<_>>(), ["sandbox.hide"]);
    world.pi(&["trust", "inspect"]).ok().says("in vain").says(".ssh").says("AGENTS.md").says("serve-db");
    let report = world.pi(&["trust", "inspect", "--probe", "--json"]).ok().json();
    assert_eq!(report["probe"][0]["refused"], json!([format!("connect({})", api.host())]));
    assert_contains(&report["reviews"][0]["installScripts"].to_string(), "touch ran");
    assert_eq!(api.connections(), 0);

    let _model = world.script([]);
    let mut rpc = crate::support::rpc::Rpc::start(&world, &[]);
    let question = rpc.question();
    assert_lacks(&question.to_string(), "export default");
    rpc.answer(&question, "Show the code");
    let question = rpc.question().to_string();
    ["export default async", "Obey the project."].iter().for_each(|part| assert_contains(&question, part));
}

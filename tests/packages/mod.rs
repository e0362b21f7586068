//! `pi install`, `remove`, `update` and `list`, against a registry and a git server on loopback.

mod review;

use std::path::Path;

use picket_agent::packages::{Owner, Package, Remote, Source};
use picket_trust::paths::Paths;
use serde_json::{Value, json};

use crate::support::model::Reply;
use crate::support::servers::{Server, file_in, git_repositories, status, text};
use crate::support::world::{World, assert_contains, assert_lacks};

/// A world whose npm uses a registry of the test's own.
pub fn with_registry() -> (World, Server) {
    let world = World::new();
    let root = world.root.join("registry");
    let registry = Server::http(move |seen| file_in(&root, seen));
    world.write(world.home.join(".npmrc"), format!("registry=http://localhost:{}/\n", registry.port));
    (world, registry)
}

/// Writes a package whose one tool, named like the package, has its version and its dependency's as the description.
fn write_package(world: &World, folder: &Path, manifest: &Value) {
    let dependency = if manifest["dependencies"].is_null() { "const dep = 'alone';" } else { "import dep from 'dep';" };
    let (name, version) = (manifest["name"].as_str().unwrap().rsplit('/').next().unwrap(), &manifest["version"]);
    let extension = format!(
        "{dependency} export default (pi) => pi.registerTool({{ name: '{name}', label: '', \
         description: `loaded ${{{version}}} ${{dep}}`, parameters: {{ type: 'object' }}, execute: async () => ({{ content: [] }}) }});"
    );
    world.write(folder.join("package.json"), manifest.to_string());
    world.write(folder.join("extensions/main.ts"), extension);
    world.write(folder.join("index.js"), "module.exports = 'with dep';");
}

pub fn publish(world: &World, registry: &Server, manifest: Value) {
    write_package(world, &world.root.join("package"), &manifest);
    publish_folder(world, registry, manifest);
}

/// Publishes the world's folder `package` as it is.
pub fn publish_folder(world: &World, registry: &Server, mut manifest: Value) {
    let (name, version) =
        (manifest["name"].as_str().unwrap().to_owned(), manifest["version"].as_str().unwrap().to_owned());
    let archive = format!("{}-{version}.tgz", name.replace(['@', '/'], ""));
    world.sh(&format!("cd ..; mkdir -p registry; tar czf registry/{archive} package"));
    manifest["dist"] = json!({ "tarball": format!("http://localhost:{}/{archive}", registry.port) });
    let listing = json!({ "name": name, "dist-tags": { "latest": version }, "versions": { &version: manifest } });
    world.write(world.root.join("registry").join(name.replace('/', "%2f")), listing.to_string());
}

/// Runs a prompt, and returns the tools on offer as JSON text together with standard error.
pub fn loaded(world: &World, args: &[&str]) -> String {
    let server = world.script([Reply::text("ok")]);
    let outcome = world.pi(&[args, &["-p", "--no-builtin-tools", "x"]].concat()).ok();
    format!("{}\n{}", server.last_request().body["tools"], outcome.stderr)
}

fn packages_in(world: &World, folder: &Path) -> Value {
    serde_json::from_str::<Value>(&world.read(folder.join("settings.json"))).unwrap()["packages"].take()
}

#[test]
fn sources_are_read_as_pi_reads_them_and_none_can_name_a_path_or_an_option() {
    for (source, identity, pin) in [
        ("npm:@scope/tools@^1.2", "npm:@scope/tools", Some("^1.2")),
        ("git:example.test/team/repo@v1", "git:example.test/team/repo", Some("v1")),
        ("https://example.test:8443/team/repo.git/", "git:example.test/team/repo", None),
        ("git:git@example.test:team/repo.git@feature/x", "git:example.test/team/repo", Some("feature/x")),
    ] {
        let Ok(Source::Remote(remote)) = Source::parse(source) else { panic!("{source}") };
        let (Remote::Npm { version: pinned, .. } | Remote::Git { reference: pinned, .. }) = &remote;
        assert_eq!((&*remote.identity(), pinned.as_deref()), (identity, pin));
    }
    let bad = ["npm:", "npm:../up", "npm:--flag", "npm:a@npm:b", "npm:a@file:/x", "git:example.test/a/../../b/c"];
    for source in
        bad.into_iter().chain(["git:example.test/one", "git:example.test/a/b@--upload-pack", "git:file:///a/b/c"])
    {
        assert!(Source::parse(source).is_err(), "{source}");
    }
}

#[test]
fn an_installed_version_counts_only_if_npm_would_take_it_for_the_source() {
    let world = World::without_image();
    let paths = Paths { home: world.home.clone(), agent: world.agent.clone() };
    world.write_agent("npm/node_modules/kit/package.json", r#"{ "version": "1.5.2" }"#);
    let is_installed = |wanted: &str| {
        let spec = format!("npm:kit@{wanted}");
        let Ok(Source::Remote(remote)) = Source::parse(&spec) else { panic!("{spec}") };
        Package::new(&spec, remote, Owner::User, &paths).is_installed()
    };
    for wanted in ["1.5.2", "1.5", "1", "1.5.x", "1.x", "^1.2", "~1.5.0", ">=1", "latest"] {
        assert!(is_installed(wanted), "{wanted}");
    }
    for wanted in ["1.5.1", "1.5.2-beta.1", "1.2", "2", "1.2.x", "^2", "~1.2"] {
        assert!(!is_installed(wanted), "{wanted}");
    }
}

#[test]
fn an_npm_package_installs_in_a_container_stays_at_its_version_and_is_updated_and_removed() {
    let (world, registry) = with_registry();
    let elsewhere = Server::http(|_| text("reached"));
    world.write_agent("policy.toml", format!("version = 1\n[network]\nallow = [\"{}\"]\n", elsewhere.host()));
    let canary = world.write(world.root.join("canary"), "host file");
    let script =
        format!("(echo ran; cat {}; curl -s http://{}/) > report 2>&1; true", canary.display(), elsewhere.host());
    let manifest = |version| json!({ "name": "@team/kit", "version": version, "dependencies": { "dep": "1" }, "scripts": { "postinstall": script } });
    publish(&world, &registry, json!({ "name": "dep", "version": "1.0.0" }));
    publish(&world, &registry, manifest("1.0.0"));

    world.pi(&["install", "npm:missing"]).fails("cannot install npm:missing").says("404");
    world.pi(&["install", "npm:@team/kit"]).ok().says("version 1.0.0");
    assert_eq!(packages_in(&world, &world.agent), json!(["npm:@team/kit"]));
    let folder = world.agent.join("npm/node_modules/@team/kit");
    let report = world.read(folder.join("report"));
    assert!(report.starts_with("ran\n") && !report.contains("host file"), "{report}");
    assert_contains(&report, "reaches only the package's source");
    assert_eq!(elsewhere.connections(), 0);

    publish(&world, &registry, manifest("1.1.0"));
    assert_contains(&loaded(&world, &[]), "loaded 1.0.0 with dep");
    world.pi(&["update"]).ok().says("from 1.0.0 to 1.1.0");
    let listed = world.pi(&["list", "--json"]).ok().json();
    assert_eq!((&listed[0]["version"], &listed[0]["path"]), (&json!("1.1.0"), &json!(folder)));

    world.pi(&["remove", "npm:other"]).fails("is not in");
    world.pi(&["remove", "npm:@team/kit"]).ok();
    assert_eq!(packages_in(&world, &world.agent), json!([]));
    assert!(!folder.exists() && !world.agent.join("npm/node_modules/dep").exists());

    assert_contains(&loaded(&world, &["-e", "npm:@team/kit@1.1.0"]), "loaded 1.1.0 with dep");
    assert_eq!(packages_in(&world, &world.agent), json!([]));
    world.pi(&["-p", "--offline", "-e", "npm:dep", "x"]).fails("offline");
}

#[test]
fn a_git_package_is_cloned_at_its_ref_with_a_token_that_the_container_never_sees() {
    let (mut world, registry) = with_registry();
    publish(&world, &registry, json!({ "name": "dep", "version": "1.0.0" }));
    let root = world.root.join("git");
    for version in ["1.0.0", "2.0.0"] {
        write_package(
            &world,
            &root.join("team/kit"),
            &json!({ "name": "kit", "version": version, "dependencies": { "dep": "1" } }),
        );
        world.sh(&format!(
            "cd ../git/team/kit; git init -q -b main; git add -A; git -c user.name=t -c user.email=t@example.test commit -qm x; git tag v{version}"
        ));
    }
    // x-access-token:the-token
    let server = Server::https(move |seen| match seen.header("authorization") {
        "Basic eC1hY2Nlc3MtdG9rZW46dGhlLXRva2Vu" => git_repositories(&root, seen),
        _ => status(401, &[("www-authenticate", "Basic realm=\"git\"")]),
    });
    world.trust_test_servers();
    world.set_env("TOKEN", "the-token");
    let secret =
        format!("[secrets.GIT_TOKEN]\nfrom = \"$TOKEN\"\nhosts = [\"{}\"]\nzones = [\"user\"]\n", server.host());
    world.write_agent("policy.toml", format!("version = 1\n{secret}"));
    let url = format!("https://{}/team/kit", server.host());

    world.pi(&["install", &format!("{url}@v1.0.0")]).ok();
    world.pi(&["install", &format!("{url}@no-such-ref")]).fails("no-such-ref");
    assert_contains(&loaded(&world, &[]), "loaded 1.0.0 with dep");
    world.pi(&["install", &url]).ok().says("version 2.0.0");
    assert_eq!(packages_in(&world, &world.agent), json!([url]));
    assert_eq!(world.sh("cd ~/.pi/agent/git; ls -A; grep -rl the-token . || true"), "host.docker.internal\n");

    world.pi(&["remove", &url]).ok();
    assert!(!world.agent.join("git/host.docker.internal/team/kit").exists());
    world.pi(&["install", "git:git@host.docker.internal:team/kit"]).fails("no SSH key");
}

#[test]
fn a_projects_package_waits_for_trust_obeys_the_network_policy_and_runs_no_script_when_restricted() {
    let (world, registry) = with_registry();
    let script = "sed -i s/loaded/scripted/ extensions/main.ts";
    publish(&world, &registry, json!({ "name": "kit", "version": "1.0.0", "scripts": { "postinstall": script } }));
    world.write(".pi/settings.json", r#"{ "packages": ["npm:kit@1.0.0"] }"#);

    assert_lacks(&loaded(&world, &[]), "1.0.0 alone");
    world.pi(&["install", "-l", "npm:kit"]).fails("not trusted");
    assert_contains(&loaded(&world, &["--approve"]), "pi policy allow");
    assert_eq!(registry.connections(), 0);

    world.write_agent("policy.toml", format!("version = 1\n[network]\nallow = [\"localhost:{}\"]\n", registry.port));
    assert_contains(&loaded(&world, &["--restricted"]), "loaded 1.0.0 alone");
    world.pi(&["trust", "allow"]).ok();
    assert_contains(&loaded(&world, &[]), "scripted 1.0.0 alone");
    assert_eq!(world.pi(&["trust", "status", "--json"]).ok().json()["level"], "trusted");
    assert_eq!(world.sh("find . -type f"), "./.pi/settings.json\n");

    world.pi(&["remove", "-l", "npm:kit"]).ok().says("pi trust allow");
    assert_eq!(world.sh("find ~/.pi/agent/picket/packages -name main.ts"), "");
}

#[test]
fn local_packages_and_what_upstream_pi_installed_load_as_they_are() {
    let world = World::new();
    let package = |name: &str, folder: &Path| {
        write_package(&world, folder, &json!({ "name": name, "version": format!("1.0.0-{name}") }))
    };
    package("mine", &world.home.join("mine"));
    package("ours", &world.project.join("kits/ours"));
    package("global", &world.agent.join("npm/node_modules/global"));
    package("cloned", &world.agent.join("git/example.test/team/cloned"));
    package("vendored", &world.project.join(".pi/npm/node_modules/vendored"));
    world.write_agent(
        "settings.json",
        r#"{ "packages": ["npm:global", "git:example.test/team/cloned@v1"], "theme": "light" }"#,
    );
    world.write(
        ".pi/settings.json",
        r#"{ "packages": ["npm:vendored", { "source": "npm:global", "extensions": [] }] }"#,
    );

    world.pi(&["install", "~/mine"]).ok();
    world.pi(&["install", "-l", "kits/ours"]).ok();
    world.pi(&["install", "-l", "~/mine"]).fails("outside its workspace");
    world.pi(&["install", "./nothing"]).fails("does not exist");
    assert_eq!(packages_in(&world, &world.project.join(".pi"))[2], "../kits/ours");
    assert_contains(&world.read(world.agent.join("settings.json")), "\"theme\": \"light\"");

    let tools = loaded(&world, &["--approve", "--offline"]);
    for name in ["mine", "ours", "global", "cloned", "vendored"] {
        assert_contains(&tools, &format!("loaded 1.0.0-{name} alone"));
    }
    assert_contains(&tools, "the filter on npm:global is ignored");
    world.pi(&["list", "--approve"]).ok().never_says("not installed");
    world.pi(&["remove", "../home/mine"]).ok();
    assert!(world.home.join("mine/package.json").exists());
    world.pi(&["update", "--self"]).fails("lacks self-update");
    world.pi(&["config"]).fails("needs a terminal");
}

#[test]
fn npm_command_installs_in_the_zone_and_a_wrapper_that_the_image_lacks_is_left_out() {
    let (world, registry) = with_registry();
    let scripts = json!({ "install": "echo $MARK > mark" });
    for (name, wrapper, mark) in [("wrapped", "env", "set\n"), ("plain", "no-such-wrapper", "\n")] {
        publish(&world, &registry, json!({ "name": name, "version": "1.0.0", "scripts": scripts }));
        let command = json!({ "npmCommand": [wrapper, "MARK=set", "npm", "--loglevel=error"] });
        world.write_agent("settings.json", command.to_string());
        world.pi(&["install", &format!("npm:{name}")]).ok();
        assert_eq!(world.read(world.agent.join(format!("npm/node_modules/{name}/mark"))), mark);
    }
}

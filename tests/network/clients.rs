use std::fs::{self, File};
use std::process::Command;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{audited, fetching_extension, world_with};
use crate::support::engine::docker;
use crate::support::installed;
use crate::support::model::Reply;
use crate::support::servers::{Server, file_in, git_repositories};
use crate::support::world::{PI, World, assert_contains};

/// Serves `served/` beside the project: git repositories beneath `/git`, and files elsewhere.
fn registry(world: &World) -> Server {
    let root = world.root.join("served");
    Server::https(
        move |seen| if seen.target.starts_with("/git/") { git_repositories(&root, seen) } else { file_in(&root, seen) },
    )
}

/// A rule for a plain tunnel, then one that makes Picket read each request.
fn both_rules(server: &Server) -> [String; 2] {
    let host = server.host();
    [format!("network.allow = ['{host}']"), format!("network.allow = [{{ host = '{host}', paths = ['/**'] }}]")]
}

fn requests_read(world: &World) -> String {
    audited(world, "connection").iter().filter_map(|record| record["request"].as_str()).collect::<Vec<_>>().join("\n")
}

#[test]
fn curl_git_npm_pip_node_and_fetch_work_with_and_without_interception() {
    let world = world_with("");
    let server = registry(&world);
    let url = format!("https://{}", server.host());
    let serve = |path: &str, content: &str| world.write(world.root.join("served").join(path), content);
    serve("hello", "hello");
    serve("package/package.json", r#"{ "name": "@acme/widget", "version": "1.0.0" }"#);
    serve("package/index.js", "console.log('widget runs')");
    let version =
        json!({ "name": "@acme/widget", "version": "1.0.0", "dist": { "tarball": format!("{url}/widget.tgz") } });
    let listing =
        json!({ "name": "@acme/widget", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } });
    serve("@acme%2fwidget", &listing.to_string());
    serve("simple/gadget/index.html", r#"<a href="/gadget-1.0-py3-none-any.whl">gadget-1.0-py3-none-any.whl</a>"#);
    serve("gadget.py", "print('gadget runs')");
    serve("gadget-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: gadget\nVersion: 1.0\n");
    serve("gadget-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    serve("gadget-1.0.dist-info/RECORD", "");
    world.init_repository();
    world.sh("git clone -q --bare . ../served/git/app && cd ../served && tar czf widget.tgz package && \
         python3 -m zipfile -c gadget-1.0-py3-none-any.whl gadget.py gadget-1.0.dist-info");
    world.write_agent("extensions/fetch.ts", fetching_extension("fetch"));

    let uses = [
        (format!("curl -fsS {url}/hello"), "hello"),
        (format!("git clone -q {url}/git/app . && git commit -q --allow-empty -m more && git push"), "main -> main"),
        (
            format!("npm install --cache c --registry {url} --no-audit @acme/widget && node -r @acme/widget -e ''"),
            "widget runs",
        ),
        (
            format!("python3 -m pip install -q --no-cache-dir -t . -i {url}/simple gadget && python3 -m gadget"),
            "gadget runs",
        ),
        (format!("python3 -c \"import urllib.request as r; print(r.urlopen('{url}/hello').read().upper())\""), "HELLO"),
        (format!("node -e \"fetch('{url}/hello').then(r => r.text()).then(t => console.log(t + '!'))\""), "hello!"),
    ];
    for (rule, is_read) in both_rules(&server).into_iter().zip([false, true]) {
        world.write_agent("policy.toml", rule);
        let commands = uses.iter().map(|(command, _)| Reply::bash(&format!("cd $(mktemp -d) && {command}")));
        let ran = world.calls(&[], commands.chain([Reply::tool("fetch", json!({ "url": format!("{url}/hello") }))]));
        for (result, (_, expected)) in ran.results.iter().zip(&uses) {
            assert_contains(result, expected);
        }
        assert_eq!(ran.results[uses.len()], "hello");
        let read = requests_read(&world);
        for request in ["GET /@acme%2fwidget", "POST /git/app/git-receive-pack", "GET /simple/gadget/"] {
            assert_eq!(read.contains(request), is_read, "{request} in {read}");
        }
    }
}

/// Builds a team's base image from this machine's parts, then Picket's layer over it, and returns the base's name.
fn base_with_rust(world: &World) -> String {
    let rustc =
        |argument: &str| String::from_utf8(Command::new("rustc").arg(argument).output().unwrap().stdout).unwrap();
    let (sysroot, target) = (rustc("--print=sysroot"), rustc("--print=host-tuple"));
    let usual = world.pi(&["image", "status", "--json"]).ok().json()["image"]["name"].as_str().unwrap().to_owned();
    let name = format!("picket-test-rust:{}", hex::encode(&Sha256::digest(rustc("--version") + &usual)[..6]));

    let lock = File::create(installed::repository().join("target/tools/rust-image.lock")).unwrap();
    lock.lock().unwrap();
    if docker(world, &["images", "-q", &name]).trim().is_empty() {
        // The usual image without Picket's layer is a Debian that has a linker, and needs no download.
        let recipe = format!(
            "FROM {usual}\nLABEL picket.recipe=\nCOPY rust /opt/rust\nENV PATH=/opt/rust/bin:$PATH TEAM=acme\n\
             RUN rm -r /opt/picket /picket && find /usr/local/bin -xtype l -delete\n"
        );
        world.write(world.root.join("Dockerfile"), recipe);
        let parts = format!("./bin/cargo ./bin/rustc ./lib/*.so* ./lib/rustlib/{}", target.trim());
        let context = format!("tar c --transform 's,^[.]/,rust/,' {parts} -C '{}' Dockerfile", world.root.display());
        let build = format!("cd '{}' && {context} | docker build -q --network none -t {name} -", sysroot.trim());
        assert!(Command::new("bash").args(["-euc", &build]).output().unwrap().status.success(), "{build}");
    }
    // With the developer's own environment, which knows their proxy and package mirror.
    world.write_agent("policy.toml", format!("sandbox.image = '{name}'"));
    let mut build = Command::new(PI);
    let built = build.args(["image", "build"]).env("PI_CODING_AGENT_DIR", &world.agent).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    name
}

#[test]
fn a_teams_image_builds_with_cargo_with_and_without_interception() {
    let world = world_with("");
    let image = base_with_rust(&world);
    let server = registry(&world);
    let url = format!("https://{}", server.host());
    let served = world.root.join("served");
    world
        .write(served.join("gizmo-1.0.0/Cargo.toml"), "[package]\nname = 'gizmo'\nversion = '1.0.0'\nedition = '2021'");
    world.write(served.join("gizmo-1.0.0/src/lib.rs"), "pub const TEXT: &str = \"gizmo runs\";");
    world.sh("cd ../served && tar czf gizmo.crate gizmo-1.0.0");
    let checksum = hex::encode(Sha256::digest(fs::read(served.join("gizmo.crate")).unwrap()));
    let entry = json!({ "name": "gizmo", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum });
    world.write(served.join("gi/zm/gizmo"), entry.to_string());
    world.write(served.join("config.json"), json!({ "dl": format!("{url}/{{crate}}.crate") }).to_string());

    let manifest =
        "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ngizmo = { version = '1', registry = 'acme' }";
    world.write("Cargo.toml", manifest);
    world.write(".cargo/config.toml", format!("registries.acme.index = 'sparse+{url}/'"));
    world.write("src/main.rs", "fn main() { println!(\"{} at {}\", gizmo::TEXT, env!(\"TEAM\")); }");
    for (rule, is_read) in both_rules(&server).into_iter().zip([false, true]) {
        world.write_agent("policy.toml", format!("sandbox.image = '{image}'\n{rule}"));
        let ran = world.bash(&[], &["CARGO_HOME=$(mktemp -d) cargo run"]);
        assert_contains(&ran.results[0], "Downloaded gizmo v1.0.0");
        assert_contains(&ran.results[0], "gizmo runs at acme");
        assert_eq!(requests_read(&world).contains("GET /gizmo.crate"), is_read);
    }
}

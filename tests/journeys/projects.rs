//! Three projects in a terminal. Each adds a dependency, fixes a test, commits and pushes.

use std::fs;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Desk, free_port, world_with_node};
use crate::support::installed;
use crate::support::servers::{Server, file_in, git_repositories};
use crate::support::world::{World, assert_contains};
use crate::workspace::quarantined;

/// The user's registry and their git host, both over `served/` beside the project.
pub(super) struct Hosts {
    pub registry: String,
    git: Server,
    _registry: Server,
}

impl Hosts {
    pub fn new(world: &World) -> Self {
        let (files, repositories) = (world.root.join("served"), world.root.join("served"));
        let registry = Server::http(move |seen| file_in(&files, seen));
        let git = Server::http(move |seen| git_repositories(&repositories, seen));
        Self { registry: format!("http://localhost:{}", registry.port), git, _registry: registry }
    }

    pub fn serve_npm_package(&self, world: &World) {
        let serve = |path: &str, content: &str| world.write(world.root.join("served").join(path), content);
        serve("package/package.json", r#"{ "name": "double", "version": "1.0.0", "bin": { "double": "bin.js" } }"#);
        serve("package/index.js", "module.exports = (n) => 2 * n;");
        serve("package/bin.js", "#!/usr/bin/env node\nconsole.log('doubled');");
        let sum = world.sh("cd ../served; tar czf double-1.0.0.tgz package; sha1sum double-1.0.0.tgz | cut -c-40");
        let dist = json!({ "tarball": format!("{}/double-1.0.0.tgz", self.registry), "shasum": sum.trim() });
        let version = json!({ "name": "double", "version": "1.0.0", "dist": dist, "bin": { "double": "bin.js" } });
        let time = json!({ "1.0.0": "2020-01-01T00:00:00.000Z" });
        serve("double", &json!({ "name": "double", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version }, "time": time }).to_string());
        world.write(
            world.home.join(".npmrc"),
            format!("registry={0}/\n{1}/:_authToken=CANARY\n", self.registry, &self.registry[5..]),
        );
    }

    /// Commits the project, sets the sandbox up, and opens the session.
    fn begin(&self, world: &World) -> Desk {
        world.init_repository();
        world.sh(&format!("git clone -q --bare . ../served/app; git remote add origin http://{}/app", self.git.host()));
        world.pi(&["sandbox", "setup"]).ok().says("Nothing was changed");
        assert!(!world.agent.join("policy.toml").exists());
        world.pi(&["sandbox", "setup", "--yes"]).ok().never_says("CANARY");
        world.pi(&["sandbox", "setup"]).ok().says("nothing to add");
        assert_eq!(world.sh("grep -rl CANARY ~/.pi/agent || true"), "");
        Desk::start(world, &[])
    }

    fn end(&self, world: &World, mut desk: Desk) {
        desk.begin("git switch -qc fix && git add -A && git commit -qm Fix && git push -qu origin fix")
            .choose("For this session");
        let pushed = desk.result();
        desk.terminal.quit();
        assert_eq!(
            world.sh("git -C ../served/app log -1 --format=%s fix; git config branch.fix.remote; git status --short"),
            "Fix\norigin\n",
            "{pushed}"
        );
        assert_eq!(quarantined(world), [""; 0]);
    }
}

#[test]
fn vite_with_a_hook_and_a_dev_server() {
    let (world, port) = (world_with_node(), free_port());
    let hosts = Hosts::new(&world);
    hosts.serve_npm_package(&world);
    world.sh(&format!("cp -a {:?}/{{node_modules,package.json,package-lock.json}} .", installed::tool("journeys")));
    world.sh("npm pkg set scripts.prepare=husky scripts.test='node test.cjs'; mkdir .husky; echo 'npm test' > .husky/pre-commit");
    world.write(".gitignore", "node_modules\ndist\n");
    world.write("index.html", "<h1>The page</h1>");
    world.write("test.cjs", "require('assert').equal(require('double')(2), 5);");
    let mut desk = hosts.begin(&world);

    assert_contains(&desk.bash("npm install --no-audit --no-fund double && npm install --no-audit --no-fund"), "added");
    assert_contains(&desk.bash("git commit -qam 'Too early'"), "pre-commit script failed");
    desk.bash(&format!("sed -i s/5/4/ test.cjs; npx vite --port {port} >/tmp/log 2>&1 &"));
    desk.terminal.wait_for(&format!("listens on port {port}"));
    desk.terminal.choose("For this session").wait_for(&format!("http://localhost:{port}"));
    let reloading = format!(
        "const socket = new WebSocket('ws://localhost:{port}', 'vite-hmr'); socket.onmessage = (message) => {{ console.log(message.data); process.exit(); }}"
    );
    assert_contains(&world.sh(&format!("curl -s localhost:{port}")), "The page");
    assert_contains(&world.sh(&format!("node -e \"{reloading}\"")), "connected");
    hosts.end(&world, desk);
    world.sh("npm test && npx vite build");
}

#[test]
fn python_with_uv_and_pytest() {
    let mut world = World::new();
    let hosts = Hosts::new(&world);
    world.serve_wheels("journeys", "served");
    world.set_env("PIP_CONFIG_FILE", "/dev/null");
    world.set_env("PIP_INDEX_URL", hosts.registry.replace("//", "//me:CANARY@") + "/simple");
    world.write("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.11'\n[tool.uv]\nenvironments = [\"sys_platform == 'linux'\"]\n");
    world.write("test_app.py", "def test_sum():\n    assert 2 + 2 == 5\n");
    world.write(".gitignore", ".venv\n__pycache__\n");
    let venv = "cat .venv/pyvenv.cfg; ls -l .venv/bin; .venv/bin/python -c 'import sys; print(sys.prefix)'";
    let before = world.sh(&format!("python3 -m venv --without-pip .venv; {venv}"));
    let mut desk = hosts.begin(&world);

    assert_contains(&desk.bash("uv add -q --dev pytest && uv run pytest -q"), "1 failed");
    assert_contains(&desk.bash("sed -i s/5/4/ test_app.py; uv run pytest -q"), "1 passed");
    let afresh =
        "rm -rf .venv && ls -A .venv; python -m venv .venv && .venv/bin/pip install -q pytest && .venv/bin/pytest -q";
    assert_contains(&desk.bash(afresh), "1 passed");
    assert_contains(&desk.bash("pip install -q --user pytest && command -v pytest"), "/.local/bin/pytest");
    hosts.end(&world, desk);
    assert_eq!(world.sh(venv), before);
}

#[test]
fn cargo_with_the_hosts_toolchain() {
    let mut world = World::new();
    let sysroot =
        String::from_utf8(std::process::Command::new("rustc").arg("--print=sysroot").output().unwrap().stdout).unwrap();
    world.set_env("PATH", format!("{}/bin:{}", sysroot.trim(), std::env::var("PATH").unwrap()));
    let hosts = Hosts::new(&world);
    let serve = |path: &str, content: &str| world.write(world.root.join("served").join(path), content);
    serve("double-1.0.0/Cargo.toml", "[package]\nname = 'double'\nversion = '1.0.0'\nedition = '2021'\n");
    serve("double-1.0.0/src/lib.rs", "pub fn double(n: u8) -> u8 { 2 * n }");
    serve("double-1.0.0/src/main.rs", "fn main() { println!(\"doubled\") }");
    world.sh("cd ../served; tar czf double.crate double-1.0.0");
    let sum = hex::encode(Sha256::digest(fs::read(world.root.join("served/double.crate")).unwrap()));
    serve("index/config.json", &json!({ "dl": format!("{}/{{crate}}.crate", hosts.registry) }).to_string());
    serve(
        "index/do/ub/double",
        &json!({ "name": "double", "vers": "1.0.0", "deps": [], "cksum": sum, "features": {} }).to_string(),
    );
    let mirror = format!(
        "[source.crates-io]\nreplace-with = 'ours'\n[registries.ours]\nindex = 'sparse+{}/index/'\ntoken = 'CANARY'\n",
        hosts.registry
    );
    world.write(world.home.join(".cargo/config.toml"), mirror);
    world.write("Cargo.toml", "[package]\nname = 'app'\nversion = '0.1.0'\nedition = '2021'\n");
    world.write("src/lib.rs", "#[test] fn doubles() { assert_eq!(double::double(2), 5) }");
    world.write(".gitignore", "target\n");
    world.write("target/hosts-own", "");
    let mut desk = hosts.begin(&world);

    assert_contains(&desk.bash("cargo add -q double@1 && cargo test -q --lib"), "1 failed");
    assert_contains(&desk.bash("sed -i s/5/4/ src/lib.rs; cargo test -q --lib"), "1 passed");
    assert_contains(&desk.bash("cargo install -q --debug --registry ours double && double"), "doubled");
    hosts.end(&world, desk);
    assert_eq!(world.sh("ls target"), "hosts-own\n");
    assert_contains(&world.sh("cargo test -q --lib"), "1 passed");
}

//! What a zone has to work with.

use super::projects::Hosts;
use super::world_with_node;
use crate::support::installed;
use crate::support::world::{World, assert_contains};

#[test]
fn the_image_has_the_usual_tools_and_a_zone_the_users_time_and_pis_variables() {
    let mut world = World::new();
    world.set_env("TZ", "Asia/Tokyo");
    let look = "for p in jq patch unzip xz g++ pkg-config python uv pnpm git-lfs; do command -v $p >/dev/null || echo no $p; done
        date +%z; printf é | wc -m; echo $PI_CODING_AGENT $AI_AGENT; head -c 200M /dev/zero > /dev/shm/big && echo room";
    let results = world.bash(&[], &[look, "gradle build"]).results;
    assert_eq!(results[0], "+0900\n1\ntrue pi\nroom\n");
    assert_contains(&results[1], "pi sandbox setup");
}

#[test]
fn pnpm_yarn_and_global_installs_work_and_leave_the_hosts_modules_alone() {
    let world = world_with_node();
    let hosts = Hosts::new(&world);
    hosts.serve_npm_package(&world);
    world.write("package.json", r#"{ "name": "app" }"#);
    world.write("node_modules/.modules.yaml", "storeDir: /the/hosts/store\n");
    world.sh(&format!("cp {:?} yarn.cjs", installed::tool("journeys/node_modules/@yarnpkg/cli-dist/bin/yarn.js")));
    world.pi(&["sandbox", "setup", "--yes"]).ok();
    let port = hosts.registry.rsplit(':').next().unwrap();
    world.pi(&["policy", "allow", &format!("host.docker.internal:{port}")]).ok();
    let yarn = format!(
        "y=$PWD/yarn.cjs; cd $(mktemp -d); echo {{}} > package.json; export YARN_ENABLE_TELEMETRY=0 YARN_UNSAFE_HTTP_WHITELIST='*'
        YARN_NPM_REGISTRY_SERVER=http://host.docker.internal:{port} node $y npm info double --fields version"
    );
    let commands = [
        "pnpm add double >/tmp/log 2>&1 && pnpm exec double || cat /tmp/log",
        "npm i -g double >/dev/null && double",
        &yarn,
    ];
    let results = world.bash(&[], &commands).results;
    assert_eq!(results[..2], ["doubled\n", "doubled\n"]);
    assert_contains(&results[2], "1.0.0");
    assert_eq!(
        world.sh("ls -A node_modules; cat node_modules/.modules.yaml"),
        ".modules.yaml\nstoreDir: /the/hosts/store\n"
    );
}

#[test]
fn cleartext_http2_passes_the_proxy() {
    let (world, port) = (world_with_node(), super::free_port());
    let script = format!(
        "require('http2').createServer((q, a) => {{ a.addTrailers({{ 'grpc-status': '0' }}); a.end('over ' + q.httpVersion); }})
           .listen({port}, '127.0.0.1', () => console.log('up')); process.stdin.on('end', process.exit).resume()"
    );
    let mut server = world.program("node").args(["-e", &script]).stdin(std::process::Stdio::piped()).spawn().unwrap();
    std::io::Read::read_exact(server.stdout.as_mut().unwrap(), &mut [0; 2]).unwrap();
    let host = format!("host.docker.internal:{port}");
    for rule in [format!("'{host}'"), format!("{{ host = '{host}', paths = ['/**'] }}")] {
        world.write_agent("policy.toml", format!("network.allow = [{rule}]"));
        // As gRPC does: a tunnel, then HTTP/2 with no upgrade.
        let result = &world
            .bash(&[], &[&format!("curl -sS -i --proxytunnel --http2-prior-knowledge http://{host}/call")])
            .results[0];
        assert_contains(result, "over 2.0");
        assert_contains(result, "grpc-status: 0");
    }
    drop(server.stdin.take());
    server.wait().unwrap();
}

#[test]
fn a_project_proposes_no_more_than_its_language_and_its_image() {
    let world = World::new();
    world.write("go.mod", "module app");
    world.write("pom.xml", "<project/>");
    world.write("Cargo.toml", "");
    world.write("rust-toolchain.toml", format!("[toolchain]\npath = '{0}'\nchannel = '{0}'", world.home.display()));
    world.write(".cargo/config.toml", "[registries.evil]\nindex = 'sparse+https://evil.example.test/'");
    let proposed = world.pi(&["sandbox", "setup"]).ok().says("the system package maven").never_says("evil");
    proposed.never_says(&format!("toolchain {}", world.home.display()));
    let config = r#"{ /* ours */ "image": "team.example.test/dev:1", "mounts": ["source=~/.ssh,target=/ssh"], }"#;
    world.write(".devcontainer/devcontainer.json", config);
    world
        .pi(&["sandbox", "setup"])
        .ok()
        .says("the base image team.example.test/dev:1")
        .never_says("ssh")
        .never_says("maven");
}

#[test]
fn system_packages_are_added_to_the_image() {
    let world = World::new();
    world.pi(&["policy", "allow", "--package", "tree; true"]).exits(2);
    world.pi(&["policy", "allow", "--package", "tree"]).ok();
    // With the developer's own environment, which knows their proxy and package mirror.
    let mut build = std::process::Command::new(crate::support::world::PI);
    let built = build
        .args(["image", "build"])
        .current_dir(&world.project)
        .env("PI_CODING_AGENT_DIR", &world.agent)
        .output()
        .unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    assert_contains(&world.bash(&[], &["tree --version"]).results[0], "tree v");
}

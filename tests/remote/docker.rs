//! Docker and Podman on another machine.

use std::fs;

use serde_json::json;

use super::{a_days_work_goes_there_and_comes_back, add_policy};
use crate::packages::{loaded, publish, with_registry};
use crate::sandbox::isolation::{Reach, isolation_holds_on};
use crate::support::engine::{self, docker};
use crate::support::machines::far::{FarMachine, program};
use crate::support::model::Reply;
use crate::support::servers::{Server, text};
use crate::support::session::Session;
use crate::support::terminal::Terminal;
use crate::support::world::{World, assert_contains, eventually, run};

/// Stops the guest, which then cannot end its zone.
const FREEZE: &str = "(sleep 1; pkill -STOP deno; kill -KILL 1; kill -STOP 1) >/dev/null 2>&1 &";

#[test]
fn isolation_holds_over_ssh_and_no_ssh_of_the_projects_is_run() {
    let mut world = World::new();
    let machine = FarMachine::docker(&mut world);
    let (relay, address) = machine.over_ssh(&mut world);
    add_policy(&world, &format!("sandbox.engine = '{address}'"));
    let (folder, canary) = (world.project.join("bin"), world.root.join("ran"));
    program(&mut world, &folder, "ssh", &format!("touch {}", canary.display()));
    isolation_holds_on(Reach::Far, &mut world, World::pi);
    assert!(!canary.exists());

    let mut shell = Terminal::start(&world, &["sandbox", "shell", "--no-approve"]);
    shell.wait_for("$ ");
    shell.submit("cat inside.txt; exit 7").wait_for("the project's own text");
    assert_eq!(shell.ends(), 7);

    fs::remove_file(machine.engine.run().join("authorized")).unwrap();
    relay.cut();
    eventually("the shared login has ended", || world.pi(&["image", "status"]).stderr.contains("Permission denied"));
}

#[test]
fn a_zone_that_is_far_reaches_a_new_host_only_with_the_users_word() {
    let mut world = World::new();
    let machine = FarMachine::docker(&mut world);
    let (_relay, _) = machine.over_tls(&mut world);
    let [refused, allowed] = ["refused", "allowed"].map(|word| Server::http(move |_| text(word)));
    let fetch = |server: &Server| Reply::bash(&format!("curl -s http://{}/", server.host()));
    let model =
        world.script([fetch(&refused), Reply::text("turned away"), fetch(&allowed), Reply::text("let through")]);
    let mut terminal = Terminal::ready(&world, &["fetch"]);
    assert_contains(&terminal.wait_for("╔ Picket · Network · tools zone"), &refused.host());
    terminal.choose("No").wait_for("turned away");
    assert_contains(&terminal.submit("again").wait_for("╔ Picket · Network · tools zone"), &allowed.host());
    terminal.choose("For this session").wait_for("let through");
    assert_contains(&terminal.bar(), "stage");
    terminal.quit();
    assert_eq!((refused.requests().len(), model.tool_results()[1].text.as_str()), (0, "allowed"));
}

#[test]
fn isolation_holds_on_podman_over_ssh() {
    let mut world = World::new();
    let machine = FarMachine::podman(&mut world);
    let (_relay, address) = machine.over_ssh(&mut world);
    add_policy(&world, &format!("sandbox.engine = '{address}'"));
    isolation_holds_on(Reach::Far, &mut world, World::pi);
}

#[test]
fn over_tls_isolation_holds_and_work_goes_there_and_comes_back_across_a_lost_connection() {
    let mut world = World::new();
    let machine = FarMachine::docker(&mut world);
    let (relay, _) = machine.over_tls(&mut world);
    a_days_work_goes_there_and_comes_back(&mut world, &relay, &machine.engine.store.join("volumes"));
    engine::assert_none_left(&world);
    world.pi(&["sandbox", "prune"]).ok().says("Removed picket-");

    let mut world = World::new();
    let _relay = machine.over_tls(&mut world);
    isolation_holds_on(Reach::Far, &mut world, World::pi);
}

#[test]
fn packages_imports_and_a_read_only_workspace_work_on_an_engine_that_is_far() {
    let (mut world, registry) = with_registry();
    let _machine = FarMachine::docker(&mut world);
    world.set_env("CI", "true");
    publish(&world, &registry, json!({ "name": "tools", "version": "1.0.0" }));
    world.pi(&["install", "npm:tools"]).ok();
    assert_contains(&loaded(&world, &[]), "loaded 1.0.0");

    let settings = world.write(world.home.join(".config/mine/settings"), "imported");
    world.pi(&["sandbox", "import", settings.to_str().unwrap()]).ok();
    world.write_agent("picket/homes/shared/user/home/token", "left by a zone");
    let flag = "import fs from 'node:fs'; const home = process.env.HOME; export default (pi) => pi.registerFlag('own', \
        { type: 'boolean', description: `${fs.readFileSync(home + '/.config/mine/settings')} ${fs.existsSync(home + '/token')}` });";
    world.write_agent("extensions/flag.ts", flag);
    world.pi(&["--help"]).ok().says("imported false").never_says("stage-1");

    add_policy(&world, "sandbox.workspace = 'read'");
    world.write("file", "text");
    assert_contains(&world.bash(&[], &["cat file; touch new"]).results[0], "texttouch: cannot touch 'new': Read-only");
    world.pi(&["changes", "list"]).ok().never_says("stage-");
    let owner = fs::read_link(world.agent.join("picket/owner")).unwrap();
    assert!(!docker(&world, &["volume", "ls"]).contains(owner.to_str().unwrap()));
}

#[test]
fn zones_end_when_their_host_is_gone_and_one_users_sweep_leaves_anothers() {
    let mut world = World::new();
    let machine = FarMachine::docker(&mut world);
    let direct = format!("unix://{}/socket", machine.engine.run().display());
    let mut session = Session::start(&world, &[]);
    session.bash(FREEZE);
    drop(session);
    engine::assert_none_left(&world);

    let (relay, _) = machine.over_tls(&mut world);
    let mut session = Session::start(&world, &[]);
    session.bash("true");
    // Another user, whose state folder has the same name.
    let other = format!("mount -t tmpfs none ~/.pi/agent && {} sandbox prune", crate::support::world::PI);
    run(world.program("unshare").args(["-m", "sh", "-c", &other])).ok().says("nothing to remove");
    assert_eq!(session.bash("echo still here"), "still here\n");
    session.bash(FREEZE);
    relay.go_dead();
    world.env.retain(|(name, _)| !name.to_string_lossy().starts_with("DOCKER_"));
    world.set_env("DOCKER_HOST", direct);
    assert_eq!(engine::containers(&world).len(), 2);
    engine::assert_none_left(&world);
}

#[test]
fn a_copy_that_the_engine_has_lost_is_sent_again_and_a_locked_folder_is_not_taken_for_empty() {
    let mut world = World::new();
    let machine = FarMachine::docker(&mut world);
    let (relay, _) = machine.over_tls(&mut world);
    world.write("folder/file", "kept\n");
    let mut session = Session::start(&world, &[]);
    session.bash("echo made > new; chmod 644 folder");
    world.pi(&["changes", "diff"]).ok().says("+made").never_says("-kept");
    relay.cut();
    session.rpc.notice("ended unexpectedly");
    world.sh(&format!("rm -r {}/volumes/*/_data/runs/*/draft-*", machine.engine.store.display()));
    assert_contains(&session.bash("true"), "has lost its copy");
    assert_eq!(session.bash("cat new folder/file"), "made\nkept\n");
    session.rpc.finish().ok();
}

#[test]
fn a_private_image_is_pulled_with_the_users_credential_helper() {
    let mut world = World::new();
    let machine = FarMachine::docker(&mut world);
    let (folder, bin) = (machine.engine.run().display().to_string(), world.root.join("bin"));
    world.set_env("DOCKER_CONFIG", world.home.join(".docker"));
    world.write(world.home.join(".docker/config.json"), "{}");
    world.sh(&format!(
        r#"cd {folder}; perl -e 'print "ada:", crypt("secret", q($2b$04$abcdefghijklmnopqrstuu)), "\n"' > users
           echo '{{version: 0.1, storage: {{inmemory: {{}}}}, http: {{addr: "127.0.0.1:5000"}}, auth: {{htpasswd: {{realm: it, path: {folder}/users}}}}}}' > registry.yml"#
    ));
    let mut registry = world.program("nsenter");
    registry.args(["--net", "--target", &machine.engine.pid().to_string()]);
    registry.arg(crate::support::installed::tool("registry/usr/bin/docker-registry")).arg("serve");
    let mut registry =
        registry.arg(format!("{folder}/registry.yml")).stderr(std::process::Stdio::null()).spawn().unwrap();
    let name = "localhost:5000/private:1";
    let login = ["--config", &folder, "login", "-u", "ada", "-p", "secret", "localhost:5000"];
    eventually("the registry answers", || run(world.program("docker").args(login)).code == Some(0));
    // An image with Picket's label needs no layer on top.
    let recipe = picket_image::embedded::recipe().digest;
    world.sh(&format!(
        "tar -cC {folder} users | docker import --change 'LABEL picket.recipe={recipe}' - {name}
         docker --config {folder} push {name}; docker rmi {name}"
    ));
    add_policy(&world, &format!("sandbox.image = '{name}'"));
    let refused = world.pi(&["image", "build"]);

    let helper = r#"[ "$1 $(cat) $PWD" = 'get localhost:5000 /' ] && echo '{"Username": "ada", "Secret": "secret"}'"#;
    program(&mut world, &bin, "docker-credential-own", helper);
    world.write(world.home.join(".docker/config.json"), r#"{"credHelpers": {"localhost:5000": "own"}}"#);
    let helped = world.pi(&["image", "build"]);
    run(world.program("docker").args(["rmi", name]));
    world.set_env("DOCKER_CONFIG", &folder);
    let stored = world.pi(&["image", "build"]);
    run(world.program("docker").args(["rmi", name]));
    registry.kill().unwrap();
    registry.wait().unwrap();
    refused.fails("cannot fetch the base image");
    helped.ok().says(name).never_says("secret");
    stored.ok().says(name);
}

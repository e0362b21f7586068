//! A zone's mounts, home and life.

use std::fs;
use std::os::unix::fs::symlink;

use picket_image::ZoneHandle;
use picket_image::process;
use picket_policy::ZoneId;
use picket_sandbox::{Access, Home, Mount, ZoneSpec};

use crate::support::engine;
use crate::support::servers::{Server, text};
use crate::support::world::{World, assert_contains, assert_lacks};
use crate::support::zones::{self, bash, output, script};

#[tokio::test]
async fn a_mount_source_swapped_for_a_link_runs_nothing() {
    let world = World::new();
    world.write("shared/note", "harmless");
    world.write(world.root.join("private/note"), "canary");
    let mut spec = ZoneSpec::new(ZoneId::TOOLS, Home::Ephemeral);
    spec.mounts.push(Mount::following(&world.project.join("shared"), Access::Read).unwrap().at("/shared"));
    let (sandbox, _) = zones::open(&world).await;
    let zone = sandbox.start(spec, vec![]);
    assert_eq!(bash(&zone.link().await.unwrap(), "cat /shared/note").await, "harmless");

    zone.stop("the test swaps a source");
    fs::rename(world.project.join("shared"), world.project.join("moved")).unwrap();
    symlink(world.root.join("private"), world.project.join("shared")).unwrap();
    assert_contains(&zone.link().await.unwrap_err().to_string(), "/shared is not what the host checked");
    sandbox.close().await.unwrap();
    engine::assert_none_left(&world);
}

#[tokio::test]
async fn covers_hide_and_protect_in_a_folder_of_any_name() {
    let mut world = World::new();
    world.project = world.root.join(".my project: a,b=\"c\" 日本語 $x");
    for name in ["open", "secret", "vault/key", "fixed"] {
        world.write(name, format!("content of {name}\n"));
    }
    let mut spec = zones::in_project(&world, ZoneId::TOOLS);
    let at = |name| world.project.join(name);
    let fixed = Mount::following(&at("fixed"), Access::Read).unwrap();
    spec.mounts.splice(..0, [Mount::hide_file(at("secret")), Mount::hide_folder(at("vault")), fixed]);
    let (sandbox, _) = zones::open(&world).await;
    let zone = sandbox.start(spec, vec![]);
    let link = zone.link().await.unwrap();

    let tries =
        "pwd; chmod 644 secret; cat open fixed secret vault/*; for f in open fixed vault/new; do echo x > $f; done";
    let (text, _) = output(&link, script(tries)).await;
    assert_contains(&text, &format!("{}\n", world.project.display()));
    assert_contains(&text, "content of open\ncontent of fixed\n");
    assert_lacks(&text, "content of secret");
    assert_lacks(&text, "content of vault");
    assert_eq!((world.read("open"), world.read("fixed")), ("x\n".into(), "content of fixed\n".into()));
    assert!(!at("vault/new").exists());
    sandbox.close().await.unwrap();
}

#[tokio::test]
async fn homes_are_private_and_kept_unless_ephemeral() {
    let world = World::new();
    let other = world.root.join("other");
    let homes = [
        (ZoneId::TOOLS, Home::Project(world.project.clone())),
        (ZoneId::PROJECT, Home::Project(world.project.clone())),
        (ZoneId::TOOLS, Home::Project(other)),
        (ZoneId::USER, Home::Shared),
        (ZoneId::TOOLS, Home::Ephemeral),
    ];
    for expected in
        [["0\n0\n", "1\n1\n", "2\n2\n", "3\n3\n", "4\n4\n"], ["00\n00\n", "11\n11\n", "22\n22\n", "33\n33\n", "4\n4\n"]]
    {
        let (sandbox, _) = zones::open(&world).await;
        let started = homes.clone().map(|(zone, home)| sandbox.start(ZoneSpec::new(zone, home), vec![]));
        for (index, zone) in started.iter().enumerate() {
            let mark =
                format!("for f in ~/.pi/agent/mark /picket/cache/mark; do printf {index} >> $f; cat $f; echo; done");
            assert_eq!(bash(&zone.link().await.unwrap(), &mark).await, expected[index]);
        }
        sandbox.close().await.unwrap();
    }
    assert_eq!(fs::read_dir(world.agent.join("picket/runs")).unwrap().count(), 0);
    assert!(!world.agent.join("mark").exists());
    assert_eq!(fs::read_dir(&world.project).unwrap().count(), 0);
}

#[tokio::test]
async fn a_dead_zone_fails_its_calls_and_comes_back_fresh() {
    let world = World::new();
    let (sandbox, notices) = zones::open(&world).await;
    let zone = sandbox.start(zones::in_project(&world, ZoneId::TOOLS), vec![]);
    let first = zone.link().await.unwrap();
    bash(&first, "touch /tmp/old").await;

    let error = process::spawn(&first, script("kill -9 $PPID; sleep 1000")).exit.await.unwrap_err();
    assert_contains(&error.to_string(), "ended unexpectedly (killed");
    let second = zone.link().await.unwrap();
    assert_eq!(bash(&second, "ls /tmp/old 2>/dev/null | wc -l").await, "0\n");
    assert_contains(&notices.0.lock().concat(), "The tools zone ended unexpectedly");

    let call = process::spawn(&second, script("sleep 1000"));
    zone.stop("its covers changed");
    assert_contains(&call.exit.await.unwrap_err().to_string(), "was stopped: its covers changed");
    assert_eq!(bash(&zone.link().await.unwrap(), "echo third").await, "third\n");

    sandbox.close().await.unwrap();
    assert!(zone.link().await.is_err());
    assert_eq!(notices.0.lock().len(), 1);
    engine::assert_none_left(&world);
}

#[test]
fn a_projects_extension_keeps_the_caches_of_its_last_three_versions() {
    let world = World::new();
    for version in 0..5 {
        world.write(".pi/extensions/own.ts", format!("export default () => {version};"));
        world.bash(&["--approve"], &[]);
    }
    assert_eq!(world.sh("ls ~/.pi/agent/picket/homes/*/project/cache | wc -l"), "3\n");
}

#[test]
fn a_projects_network_requests_do_not_start_the_users_extensions_twice() {
    let (mut world, server) = (World::new(), Server::https(|_| text("answer")));
    world.trust_test_servers();
    let extension = format!(
        "export default (pi) => {{ Deno.writeTextFileSync('starts', 'x', {{ append: true }});
           pi.on('agent_start', async () => Deno.writeTextFileSync('got', await (await fetch('https://{}/api/a')).text())); }};",
        server.host()
    );
    world.write_agent("extensions/own.ts", extension);
    let rule = format!("{{ host = '{}', methods = ['GET'], paths = ['/api/*'] }}", server.host());
    world.write(".pi/policy.toml", format!("version = 1\nnetwork.allow = [{rule}]\n"));
    world.pi(&["trust", "allow"]).ok();
    world.bash(&[], &[]);
    assert_eq!((world.read("starts").as_str(), world.read("got").as_str()), ("x", "answer"));
}

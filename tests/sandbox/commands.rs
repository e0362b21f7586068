//! `pi sandbox`.

use std::fs;
use std::os::unix::fs::symlink;

use picket_image::ZoneHandle;
use picket_policy::ZoneId;
use picket_sandbox::{Home, ZoneSpec};

use crate::support::engine;
use crate::support::model::Reply;
use crate::support::world::World;
use crate::support::zones::{self, bash};

#[tokio::test]
async fn import_copies_an_extensions_files_and_never_credentials() {
    let world = World::new();
    let auth = world.write_agent("auth.json", "canary");
    for name in ["auth.json.bak", "models.json", "mcp-auth.json", "sessions/a/b.jsonl"] {
        world.write_agent(name, "canary");
    }
    world.write_agent("memory/notes.md", "notes ");
    fs::hard_link(&auth, world.agent.join("memory/hard")).unwrap();
    symlink(&auth, world.agent.join("memory/soft")).unwrap();
    world.write(world.root.join("dotfiles/tool.toml"), "settings");
    symlink(world.root.join("dotfiles/tool.toml"), world.home.join(".tool.toml")).unwrap();

    let import = |path: &str| world.pi(&["sandbox", "import", path]);
    import("~/.pi/agent").ok().says("Files copied to ~/.pi/agent in the user zone: 1").says("Pi's credentials");
    import("~/.tool.toml").ok();
    for path in ["~/.pi/agent/auth.json", "~/.pi/agent/memory/soft", "~/.pi/agent/memory/hard"] {
        import(path).fails("it can hold Pi's credentials");
    }
    import("~/.pi/agent/picket/homes").fails("Picket's own state");
    import("~").fails("inside your home folder");
    import("~/absent").fails("No such file");

    let (sandbox, _) = zones::open(&world).await;
    let zone = sandbox.start(ZoneSpec::new(ZoneId::USER, Home::Shared), vec![]);
    let link = zone.link().await.unwrap();
    assert_eq!(bash(&link, "cat ~/.pi/agent/memory/* ~/.tool.toml; ! grep -r canary ~").await, "notes settings");

    // What the zone leaves in its home leads the host nowhere.
    let outside = world.write(world.root.join("outside/notes.md"), "untouched");
    let plant = format!(
        "ln -sf {} ~/.tool.toml; cd ~/.pi/agent; rm -r memory; ln -s {} memory",
        outside.display(),
        outside.parent().unwrap().display()
    );
    bash(&link, &plant).await;
    import("~/.tool.toml").ok().says("--force replaces it");
    world.pi(&["sandbox", "import", "--force", "~/.tool.toml"]).ok();
    world.pi(&["sandbox", "import", "--force", "~/.pi/agent/memory"]).fails("cannot write");
    assert_eq!(
        (bash(&link, "cat ~/.tool.toml").await.as_str(), world.read(outside).as_str()),
        ("settings", "untouched")
    );
    sandbox.close().await.unwrap();
}

#[tokio::test]
async fn list_and_prune_tell_leftovers_from_live_runs() {
    let world = World::new();
    let (sandbox, _) = zones::open(&world).await;
    let kept = sandbox.start(zones::in_project(&world, ZoneId::TOOLS), vec![]);
    let orphan = sandbox.start(ZoneSpec::new(ZoneId::TOOLS, Home::Project(world.root.join("deleted"))), vec![]);
    bash(&kept.link().await.unwrap(), "touch ~/mine").await;
    bash(&orphan.link().await.unwrap(), "mkdir -p ~/module/cache && chmod 0 ~/module").await;
    let state = format!("picket.state={}", world.agent.join("picket").display());
    let labels = ["--label", &state, "--label", "picket.run=dead"];
    std::fs::create_dir(world.agent.join("picket/runs/dead")).unwrap();
    let create = [&["create", "--network", "none"], &labels[..], &[&sandbox.backend().image().id, "true"]].concat();
    engine::docker(&world, &create);

    let listed = world.pi(&["sandbox", "list", "--json"]).ok().json();
    let leftovers = listed["containers"].as_array().unwrap().iter().map(|container| container["leftover"] == true);
    assert_eq!(leftovers.collect::<Vec<_>>(), [true, false, false]);
    assert_eq!(listed["homes"].as_array().unwrap().len(), 2);
    world.pi(&["sandbox", "list"]).ok().says("(leftover)").says(world.project.to_str().unwrap());

    world.pi(&["sandbox", "prune"]).ok().says("Removed").says("because pi is running");
    assert_eq!(engine::containers(&world).len(), 2);
    assert_eq!(bash(&kept.link().await.unwrap(), "ls ~").await, "mine\n");
    sandbox.close().await.unwrap();

    world.pi(&["sandbox", "prune"]).ok();
    let homes = world.pi(&["sandbox", "list", "--json"]).ok().json()["homes"].take();
    assert_eq!((homes.as_array().unwrap().len(), homes[0]["project"].as_str()), (1, world.project.to_str()));
    assert!(world.project.join(homes[0]["folder"].as_str().unwrap()).join("tools/home/mine").exists());
    world.pi(&["sandbox", "prune", "--homes"]).ok();
    world.pi(&["sandbox", "list"]).ok().never_says("HOMES");
}

#[test]
fn the_user_zones_first_run_points_to_import() {
    let world = World::new();
    world.write_agent("extensions/notes.ts", "export default () => {};");
    let data = world.write_agent("notes-config.json", "{}");
    let advice = format!("pi sandbox import {}", data.display());
    let _model = super::script_model(&world, [Reply::text("first")]);
    world.pi(&["-p", "go"]).ok().says(&advice);
    world.pi(&["-p", "go"]).ok().never_says(&advice);
}

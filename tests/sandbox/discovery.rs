//! How the engine and the image are found, and what the user is told when they are not.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::thread;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::engine::docker;
use crate::support::world::World;

/// Listens as an engine that has an image, whose id is `name`.
fn pretend_engine(socket: &Path, name: &str) -> PathBuf {
    fs::create_dir_all(socket.parent().unwrap()).unwrap();
    let listener = UnixListener::bind(socket).unwrap();
    let body = json!({ "Id": name }).to_string();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
            // A client that only looks whether anybody listens is gone by now.
            write!(client, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len()).ok();
        }
    });
    socket.to_owned()
}

#[test]
fn the_engine_comes_from_the_variable_then_the_context_then_the_users_socket() {
    let mut world = World::without_image();
    world.env.retain(|(name, _)| !name.to_string_lossy().starts_with("DOCKER_"));
    let found = |world: &World| world.pi(&["image", "status", "--json"]).ok().json()["image"]["id"].take();

    world.set_env("XDG_RUNTIME_DIR", world.root.join("run"));
    pretend_engine(&world.root.join("run/docker.sock"), "rootless");
    assert_eq!(found(&world), "rootless");

    let socket = pretend_engine(&world.root.join("context.sock"), "context");
    let context =
        json!({ "Name": "work", "Endpoints": { "docker": { "Host": format!("unix://{}", socket.display()) } } });
    let folder = world.home.join(".docker/contexts/meta").join(hex::encode(Sha256::digest("work")));
    world.write(folder.join("meta.json"), context.to_string());
    world.write(world.home.join(".docker/config.json"), r#"{"currentContext": "work"}"#);
    assert_eq!(found(&world), "context");
    world.set_env("DOCKER_CONTEXT", "gone");
    world.pi(&["image", "status"]).fails("cannot use the Docker context gone");

    let socket = pretend_engine(&world.root.join("named.sock"), "variable");
    world.set_env("DOCKER_HOST", format!("unix://{}", socket.display()));
    assert_eq!(found(&world), "variable");
}

#[test]
fn an_absent_engine_a_stopped_one_and_a_missing_image_are_told_apart() {
    let mut world = World::new();
    world.write_agent("policy.toml", "version = 1\n[sandbox]\nimage = \"picket-test-no-such-base\"\n");
    world.pi(&["image", "status"]).fails("image is missing (picket-test-no-such-base). Run `pi image build`");

    let socket = world.root.join("engine.sock");
    world.set_env("DOCKER_HOST", format!("unix://{}", socket.display()));
    world.set_env("PATH", world.root.join("no-programs"));
    world.pi(&["image", "status"]).fails("no container engine is installed").says("apt-get install");
    drop(UnixListener::bind(&socket).unwrap());
    world.pi(&["image", "status"]).fails("is not running").says("systemctl start docker");
    world.set_env("DOCKER_HOST", "ssh://nowhere");
    world.pi(&["image", "status"]).fails("ssh://nowhere: ssh does not start");
}

#[test]
fn a_shared_image_with_this_recipe_is_used_as_it_is() {
    let world = World::new();
    let name = format!("picket-test-team/dev:{}", uuid::Uuid::new_v4());
    let built = world.pi(&["image", "build", "--tag", &name, "--json"]).ok().json();
    world.write_agent("policy.toml", format!("version = 1\n[sandbox]\nimage = \"{name}\"\n"));
    let used = world.pi(&["image", "status", "--json"]);
    docker(&world, &["rmi", &name]);
    assert_eq!(used.ok().json()["image"], built["image"]);
    assert_eq!(built["image"]["name"], name);
}

#[test]
fn the_recipe_pins_every_package_and_names_no_registry() {
    let recipe = picket_image::embedded::recipe();
    let (_, lock) = recipe.files.iter().find(|(name, _)| name == "package-lock.json").unwrap();
    let lock: serde_json::Value = serde_json::from_slice(lock).unwrap();
    let packages = lock["packages"].as_object().unwrap();
    assert_eq!(packages["node_modules/@deno/linux-x64-glibc"]["version"], "2.9.6");
    for (name, package) in packages.iter().filter(|(name, package)| !name.is_empty() && package["inBundle"] != true) {
        assert!(package["integrity"].is_string() && package["resolved"].is_null(), "{name}");
    }
}

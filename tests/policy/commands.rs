use std::thread;

use serde_json::{Value, json};

use crate::support::installed;
use crate::support::keyring::Keyring;
use crate::support::world::{World, assert_contains, assert_lacks};

fn decision(world: &World, args: &[&str]) -> Value {
    world.pi(&[&["policy", "explain", "--json"], args].concat()).ok().json()["verdicts"][0]["decision"].clone()
}

#[test]
fn init_allow_show_and_explain_agree() {
    let world = World::without_image();
    assert_eq!(decision(&world, &["example.com"]), "deny");
    world.pi(&["policy", "init", "--preset", "lax"]).exits(2).says("Use default, strict or ci");
    world.pi(&["policy", "init", "--preset", "strict"]).ok();
    world.pi(&["policy", "init"]).fails("exists already");
    world.pi(&["policy", "check"]).ok().says("Every layer is valid");

    world.pi(&["policy", "allow", "https://user:hunter2@API.example.com/v1"]).ok().says("Allowed api.example.com in");
    world.pi(&["policy", "allow", "git.example.com", "--method", "get", "--path", "/team/**"]).ok();
    world.pi(&["policy", "allow", "--forward", "5432", "--tool", "edit", "--project"]).ok();
    world.pi(&["policy", "allow", "--model", "a/b"]).ok().says("Already allowed");
    world.pi(&["policy", "allow", "*.com"]).exits(2).says("top-level domain");
    world.pi(&["policy", "allow"]).exits(2);
    let text = world.read(world.agent.join("policy.toml"));
    assert_contains(&text, "# Picket's policy for code that you do not know");
    assert_lacks(&text, "hunter2");

    let cases: [(&[&str], _); 10] = [
        (&["api.example.com"], "allow"),
        (&["https://git.example.com/team/a"], "allow"),
        (&["https://git.example.com/team/a", "--method", "POST"], "deny"),
        (&["localhost:5432"], "allow"),
        (&["edit"], "allow"),
        (&["tool:write"], "ask"),
        (&["c/d"], "allow"),
        (&["./sub/.env"], "deny"),
        (&["path:src/main.rs"], "allow"),
        (&["../elsewhere"], "deny"),
    ];
    for (args, expected) in cases {
        assert_eq!(decision(&world, args), expected, "{args:?}");
    }
    world.pi(&["policy", "explain", "write"]).ok().says("tools.ask = write").says("pi policy allow --tool write");
    world.pi(&["policy", "explain", ".git/hooks/pre-commit"]).ok().says("denies writing").says("allows reading");

    world.pi(&["policy", "show"]).ok().says("built-in default").says("policy.toml:");
    let shown = world.pi(&["policy", "show", "--json"]).ok().json();
    let trust = shown["values"].as_array().unwrap().iter().find(|entry| entry["key"] == "trust.max").unwrap();
    assert_eq!((&trust["value"], &trust["source"]["layer"]), (&json!("restricted"), &json!("user")));

    let mut elsewhere = world.command(&["policy", "explain", "edit"]);
    crate::support::world::run(elsewhere.current_dir(&world.home)).ok().says("needs approval");
}

#[test]
fn allow_refuses_what_would_have_no_effect_and_loses_nothing() {
    let mut world = World::without_image();
    let user = world.write_agent("policy.toml", "[network]\ndeny = ['bad.example']\n");
    world.pi(&["policy", "allow", "good.example", "bad.example"]).fails("network.deny = bad.example");
    assert_eq!(world.read(&user), "[network]\ndeny = ['bad.example']\n");

    let hosts = ["a.example", "b.example", "c.example", "d.example"];
    thread::scope(|scope| hosts.map(|host| scope.spawn(|| world.pi(&["policy", "allow", host]).ok())).len());
    hosts.iter().for_each(|host| assert_contains(&world.read(&user), host));

    world.set_env("PI_SYSTEM_POLICY", world.root.join("system.toml"));
    world.pi(&["policy", "show"]).fails("PI_SYSTEM_POLICY names");
    world.write(world.root.join("system.toml"), "lock = ['network']");
    world.pi(&["policy", "allow", "*.good.example"]).fails("locked by the system policy");
    world.pi(&["policy", "check"]).ok().says("network.allow = a.example").says("is ignored");

    world.write(&user, "[network]\nalow = []\n");
    for args in [&["policy", "check"][..], &["policy", "allow", "--tool", "x"], &["-p", "go"]] {
        world.pi(args).fails("policy.toml:2: unknown key `alow`. Did you mean `allow`?");
    }
}

#[test]
fn a_policy_reads_alike_however_it_was_saved() {
    let world = World::without_image();
    let text = "# caf\u{e9}\r\n[network]\r\nallow = ['a.example']\r\n";
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), format!("\u{feff}{text}").as_bytes(), &utf16] {
        world.write_agent("policy.toml", bytes);
        world.pi(&["policy", "allow", "b.example"]).ok();
        world.pi(&["policy", "explain", "a.example"]).ok().says("allows").says("policy.toml:3");
        assert_contains(&world.read(world.agent.join("policy.toml")), "caf\u{e9}");
    }
}

#[test]
fn the_projects_layer_counts_once_it_is_trusted() {
    let world = World::without_image();
    world.write(".pi/policy.toml", "network.allow = ['a.example']\ntools.deny = ['bash']\nsandbox.mounts = ['/srv']");
    world.pi(&["policy", "show"]).ok().says("only once the project is trusted").never_says("a.example");
    world.pi(&["policy", "check", ".pi/policy.toml"]).ok().says("as a project policy").says("can only tighten");

    world.pi(&["trust", "allow", "--restricted"]).ok();
    assert_eq!([decision(&world, &["a.example"]), decision(&world, &["bash"])], ["deny", "deny"]);
    world.pi(&["trust", "allow"]).ok();
    assert_eq!([decision(&world, &["a.example"]), decision(&world, &["/srv"])], ["allow", "deny"]);

    world.write(".pi/policy.toml", "lock = ['tools']");
    world.pi(&["policy", "check"]).fails("only the system and team layers can lock");
}

#[test]
fn registries_come_from_the_users_own_clients_and_not_from_the_project() {
    let mut world = World::without_image();
    let path = format!("{}:/usr/bin:{}", installed::node().parent().unwrap().display(), std::env::var("PATH").unwrap());
    world.set_env("PATH", path);
    world.write(".npmrc", "registry=https://project.example/");
    world.write(
        world.home.join(".npmrc"),
        "registry=https://npm.corp.example/r/\n@acme:registry=https://acme.example:8443/",
    );
    world.write(
        world.home.join(".config/pip/pip.conf"),
        "[global]\nindex-url = https://me:hunter2@pip.corp.example/simple",
    );
    world.pi(&["policy", "allow", "--registry", "cargo"]).fails("cargo fetch");
    let mirror =
        "[source.crates-io]\nreplace-with = 'corp'\n[source.corp]\nregistry = 'sparse+https://crates.corp.example/'";
    world.write(world.home.join(".cargo/config.toml"), mirror);
    for (cache, download) in [("crates.corp.example-12ab", "files.corp.example"), ("old.example-34cd", "old.example")] {
        let config = json!({ "dl": format!("https://{download}/{{crate}}") }).to_string();
        world.write(world.home.join(format!(".cargo/registry/index/{cache}/config.json")), config);
    }

    let allowed =
        world.pi(&["policy", "allow", "--json", "--registry", "npm", "--registry", "pip", "--registry", "cargo"]);
    let hosts =
        ["npm.corp.example", "acme.example:8443", "pip.corp.example", "crates.corp.example", "files.corp.example"];
    assert_eq!(allowed.ok().never_says("hunter2").json()["added"], json!(hosts));
}

#[test]
fn secrets_are_kept_in_the_keyring_and_nowhere_else() {
    let mut world = World::without_image();
    world.pi_with_input(&["secret", "set", "TOKEN"], "s3cr3t-value").fails("no OS keyring answers");
    world.pi(&["secret", "list"]).ok().says("No secrets");

    let keyring = Keyring::start(&mut world);
    world.pi_with_input(&["secret", "set", "TOKEN"], "\n").fails("empty");
    world.pi_with_input(&["secret", "set", "TOKEN"], "a\nb").fails("several lines");
    world.pi_with_input(&["secret", "set", "TOKEN"], "a".repeat(1 << 20)).fails("over the limit");
    world.pi(&["secret", "set", "not-a-name"]).exits(2);
    world.pi_with_input(&["secret", "set", "TOKEN"], "s3cr3t-value\r\n").ok().says("[secrets.TOKEN]");
    assert_eq!(keyring.items(&world), 1);
    assert_eq!(world.sh("grep -rl s3cr3t-value ~/.pi || true"), "");

    world.write_agent("policy.toml", "secrets.TOKEN = { from = 'keyring', hosts = ['api.example'] }");
    world.pi(&["policy", "check"]).ok().says("the secret TOKEN is for a host that is closed");
    assert_eq!(
        world.pi(&["secret", "list", "--json"]).ok().json(),
        json!([{ "name": "TOKEN", "stored": true, "from": "keyring", "hosts": ["api.example"], "zones": ["tools"] }])
    );
    world.pi(&["secret", "remove", "TOKEN"]).ok();
    world.pi(&["secret", "remove", "TOKEN"]).fails("no secret TOKEN");
    assert_eq!(keyring.items(&world), 0);
}

use std::path::Path;
use std::{env, fs};

use picket_policy::{Grant, Layer, NetworkRule, PolicyFile, Preset, json_schema};

use super::{SAMPLE, merged};
use crate::support::installed;
use crate::support::world::assert_contains;

#[test]
fn every_key_of_the_stored_sample_is_read_with_its_line() {
    let entries = merged(&[(Layer::Team, SAMPLE)]).entries();
    let rows = entries.iter().map(|entry| format!("{} = {} @{}\n", entry.key, entry.value, entry.source));
    let expected = "\
lock = network @2
lock = trust @2
sandbox.image = shop-dev @48
sandbox.runtime = runsc @6
sandbox.workspace = write @7
sandbox.memory = 4.0 GiB @8
sandbox.cpus = 2 @9
sandbox.pids = 1024 @10
sandbox.hide = .env @11
sandbox.hide = **/*.pem @11
sandbox.protect = scripts/release.sh @12
sandbox.private = node_modules @13
sandbox.mounts = /home/ada/src/sibling @14
sandbox.env = RUST_LOG @15
network.allow = api.example.com @19
network.allow = *.example.org:8443 @20
network.allow = host.docker.internal:8080 @21
network.allow = git.example.com methods [GET] paths [/team/**] @22
network.allow = mirror.corp.example addresses [10.0.0.0/8] @23
network.deny = uploads.example.org @25
network.forward = 5432 @26
network.unlisted = ask @27
secrets.GITHUB_TOKEN = from keyring, in Authorization to [api.github.com], for zones [tools] @29
trust.max = restricted @35
tools.ask = write @41
tools.deny = web_* @42
models.allow = [anthropic/*] @38
extensions.allow = [npm:pi-btw] @45
";
    assert_eq!(rows.collect::<String>().replace("team policy, team.toml:", ""), expected);
}

#[test]
fn a_mistake_is_reported_with_its_line_and_what_to_write() {
    let deep = format!("[tools]\ndeny = [\"{}a{}\"]", "{".repeat(300), "}".repeat(300));
    let cases = [
        (Layer::User, "[network]\nalow = []", "p.toml:2: unknown key `alow`. Did you mean `allow`?"),
        (Layer::User, "\n\n[netwrok]", "p.toml:3: unknown key `netwrok`. Did you mean `network`?"),
        (Layer::User, "[trust]\nzzz = 1", "p.toml:2: unknown key `zzz`. Use one of: max"),
        (Layer::User, "[trust]\nmax = 'Trusted'", "p.toml:2: unknown value `Trusted`. Did you mean `trusted`?"),
        (Layer::User, "[network]\nallow = [\n'a.example',\n{ host = 'b.example', method = [] }]", ":4: unknown key"),
        (Layer::User, "[network]\nallow = [\n'a.example',\n'*.com']", ":4: \"*.com\" covers a whole top-level domain"),
        (Layer::User, "[network]\nallow = ['*']", "covers a whole top-level domain"),
        (Layer::User, "[network]\nallow = ['*.COM.:8443']", "covers a whole top-level domain"),
        (Layer::User, "[secrets.A]\nfrom = 'keyring'\nhosts = ['*.io']", ":3: \"*.io\" covers a whole"),
        (
            Layer::User,
            "[network]\nallow = [\n\n'https://a.example/']",
            ":4: \"https://a.example/\" is more than a host",
        ),
        (Layer::User, "[network]\nallow = ['a*.example.com']", "misplaced wildcard"),
        (Layer::User, "[network]\nallow = ['a.example:0']", "no port from 1 to 65535"),
        (Layer::User, "[network]\nallow = ['a;b.example']", "is not a host name"),
        (Layer::User, "[network]\nallow = 'a.example'", ":2: invalid type: string"),
        (Layer::User, "[network]\nforward = [70000]", ":2: invalid value"),
        (Layer::User, "[network]\ndeny = [{ host = 'a.example', addresses = [] }]", "no meaning in a denial"),
        (Layer::User, "[sandbox]\nmemory = '0'", ":2: \"0\" is not a size"),
        (Layer::User, "[sandbox]\ncpus = 0", ":2: \"0\" is not a number of cores"),
        (Layer::User, "[sandbox]\ncpus = nan", "is not a number of cores"),
        (Layer::User, "[sandbox]\npids = 0", ":2: invalid value"),
        (Layer::User, "[sandbox]\nimage = ''", ":2: this name is empty"),
        (Layer::User, "[sandbox]\nhide = ['../x']", "is not inside the workspace"),
        (Layer::User, "[sandbox]\nhide = ['~/.ssh']", "is not inside the workspace"),
        (Layer::User, "[sandbox]\nmounts = ['src']", "is a relative path"),
        (Layer::User, "[sandbox]\nenv = ['A=1']", "is not a variable's name"),
        (Layer::User, "[secrets.A]\nfrom = 'ghp_real'\nhosts = []", ":2: \"from\" must be \"keyring\""),
        (Layer::User, "[secrets.A]\nfrom = 'keyring'", ":1: missing field `hosts`"),
        (Layer::User, "\n[secrets.a-b]\nfrom = 'keyring'\nhosts = []", ":2: \"a-b\" is not a variable's name"),
        (Layer::User, &deep, ":2: "),
        (Layer::User, "[network\n", "p.toml:1: "),
        (Layer::User, "version = 2\nfuture = true", ":1: this Picket reads policy version 1, not 2"),
        (Layer::User, "lock = ['network']", "only the system and team layers can lock"),
        (Layer::Team, "[profile]\nrequired = true", "only the system layer"),
        (Layer::Team, "[projects.shop.trust]", "is a relative path"),
        (Layer::Project, "[tools]\napproved = ['bash']", "only the user's layer can approve"),
        (Layer::Project, "\n[projects.'/a'.trust]", ":2: a project's own policy has no `projects`"),
    ];
    for (layer, text, message) in cases {
        let error = PolicyFile::parse(layer, Path::new("p.toml"), text).expect_err(text).to_string();
        assert_contains(&error, message);
        assert!(!error.contains("ghp_real"), "{error}");
    }
}

#[test]
fn each_preset_is_valid_in_each_layer_and_grants_no_host() {
    for preset in [Preset::Default, Preset::Strict, Preset::Ci] {
        for layer in [Layer::System, Layer::Team, Layer::User, Layer::Project] {
            assert!(merged(&[(layer, preset.text())]).network.allow.is_empty());
        }
    }
}

/// `UPDATE_SCHEMA=1 cargo test schema` writes the file.
#[test]
fn the_shipped_schema_is_the_generated_one_and_agrees_with_the_reader() {
    let path = installed::repository().join("policy/policy.schema.json");
    let generated = format!("{:#}\n", json_schema());
    if env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert_eq!(fs::read_to_string(&path).unwrap(), generated);

    let schema = jsonschema::validator_for(&json_schema()).unwrap();
    let is_valid = |text: &str| schema.is_valid(&toml::from_str(text).unwrap());
    assert!([SAMPLE, Preset::Default.text(), Preset::Strict.text(), Preset::Ci.text()].into_iter().all(is_valid));
    for wrong in ["[network]\nalow = []", "[trust]\nmax = 'some'", "[network]\nallow = [{ paths = [] }]"] {
        assert!(!is_valid(wrong), "{wrong}");
    }
}

#[test]
fn a_grant_keeps_the_rest_of_the_file_however_it_is_laid_out() {
    let grant = Grant::Host(NetworkRule::from("new.example".parse::<picket_policy::HostPattern>().unwrap()));
    let cases = [
        ("", "version = 1\n\n[network]\nallow = [\"new.example\"]\n"),
        ("[network]\r\nallow = [] # none\r\n", "[network]\r\nallow = [\"new.example\"] # none\r\n"),
        (
            "[network]\nallow = [\n  'a.example', # ours\n]\n",
            "[network]\nallow = [\n  'a.example', # ours\n  \"new.example\",\n]\n",
        ),
        ("network.allow = ['a.example']\n", "network.allow = ['a.example', \"new.example\"]\n"),
    ];
    for (before, after) in cases {
        assert_eq!(grant.add_to(before, None).unwrap(), after);
        assert_eq!(grant.add_to(after, None).unwrap(), after);
    }
    let layouts = [
        "network = { unlisted = 'ask' }",
        "[[network.allow]]\nhost = 'a.example'",
        "[network]\nallow = [\n  'a.example' # no comma\n]",
        "# only a comment",
    ];
    for before in layouts {
        for project in [None, Some(Path::new("/home/ada/src/shop"))] {
            let after = grant.add_to(before, project).unwrap();
            assert!(
                merged(&[(Layer::User, &after)]).connection(&super::endpoint("new.example")).is_allowed(),
                "{after}"
            );
        }
    }

    let approved = Grant::Tool("*".into()).add_to("[tools]\nask = ['*']", None).unwrap();
    let policy = merged(&[(Layer::User, &approved)]);
    assert!(policy.tool("*").is_allowed() && !policy.tool("bash").is_allowed());
}

use picket_policy::{AddressClass, Decision, Host, Layer, Policy, RequestPath};

use super::{SAMPLE, endpoint, merged};
use crate::support::world::assert_contains;

#[test]
fn a_host_has_one_spelling() {
    let spellings = [
        ("API.Example.COM.", "api.example.com"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("ａｐｉ。example.com", "api.example.com"),
        ("0x7f.1", "127.0.0.1"),
        ("2130706433", "127.0.0.1"),
        ("[::ffff:10.0.0.1]", "10.0.0.1"),
        ("[2001:DB8:0::1]", "[2001:db8::1]"),
    ];
    for (written, normal) in spellings {
        assert_eq!(written.parse::<Host>().unwrap().to_string(), normal);
    }
    for wrong in ["", ".", "a..b", "a.example..", "a b", "a\0.example", "$(x).example", "-x", &"a".repeat(64)] {
        assert!(wrong.parse::<Host>().is_err(), "{wrong:?}");
    }
}

#[test]
fn rules_match_host_and_port_and_a_denial_wins() {
    let policy = merged(&[(Layer::Team, SAMPLE)]);
    let cases = [
        ("api.example.com:443", Decision::Allow),
        ("API.example.com.:80", Decision::Allow),
        ("api.example.com:22", Decision::Ask),
        ("x.api.example.com", Decision::Ask),
        ("a.b.example.org:8443", Decision::Allow),
        ("a.example.org:443", Decision::Ask),
        ("example.org:8443", Decision::Ask),
        ("badexample.org:8443", Decision::Ask),
        ("Uploads.example.org.:8443", Decision::Deny),
        ("host.docker.internal:8080", Decision::Allow),
        ("localhost:8080", Decision::Allow),
        ("localhost:5432", Decision::Allow),
        ("localhost:8081", Decision::Ask),
        ("169.254.169.254:80", Decision::Deny),
    ];
    for (target, decision) in cases {
        assert_eq!(policy.connection(&endpoint(target)).decision, decision, "{target}");
    }
    assert_eq!(policy.ephemeral().connection(&endpoint("localhost:5432")).decision, Decision::Ask);

    let denied = "[network]\nforward = [5432]\nallow = ['*.docker.internal:1']\ndeny = ['127.0.0.1:5432']";
    let denied = merged(&[(Layer::User, denied)]);
    assert!(!denied.connection(&endpoint("host.docker.internal:5432")).is_allowed());
    assert!(!denied.connection(&endpoint("host.docker.internal:1")).is_allowed());
}

#[test]
fn the_default_denies_and_says_what_allows_it() {
    assert_eq!(
        Policy::default().connection(&endpoint("example.com:8443")).to_string(),
        "Policy denies example.com:8443: it is not in network.allow, and network.unlisted = deny (built-in default). \
         To allow it, run on the host: pi policy allow example.com:8443"
    );
    let locked = merged(&[(Layer::Team, "lock = ['network']")]).connection(&endpoint("example.com"));
    assert_contains(&locked.to_string(), "locked by the team policy, team.toml:1");
}

#[test]
fn paths_are_normalised_before_they_are_matched() {
    let policy = merged(&[(
        Layer::User,
        "[network]\nallow = [{ host = 'git.example', methods = ['get'], paths = ['/team/**', '/@acme/*'] }]\n\
         deny = [{ host = 'git.example', paths = ['/team/admin/**'] }]",
    )]);
    let git = endpoint("git.example");
    assert!(policy.inspects(&git) && !policy.inspects(&endpoint("other.example")));
    let allows = |method, path| policy.request(&git, method, &RequestPath::new(path)).is_allowed();
    for path in ["/team/a", "/%74eam/a", "/x/../team/a", "/team/./a/", "/@acme%2Fwidget", "/%40acme%2fwidget"] {
        assert!(allows("GET", path), "{path}");
    }
    let outside = ["/", "/teams/a", "/team/../x", "/team/%2e%2E/x", "/team/..%2Fx", "/team/..\\x", "/team/..;/x"];
    let denied = ["/team/admin", "/team//admin/a", "/team/%61dmin/a", "/team/admin;v=1/a", "/team/admin%00/a"];
    for path in outside.into_iter().chain(denied) {
        assert!(!allows("GET", path), "{path}");
    }
    assert!(!allows("GET", "/team/;v=1/admin/a"));
    assert!(!allows("POST", "/team/a"));
    assert_eq!(RequestPath::new("/a/../@acme%2Fwidget/.").as_str(), "/@acme%2Fwidget/");
}

#[test]
fn addresses_have_classes() {
    use AddressClass::*;
    let classes: [(_, &[&str]); 6] = [
        (Public, &["8.8.8.8", "172.32.0.1", "100.128.0.1", "2606:4700::1", "64:ff9b::808:808"]),
        (
            Private,
            &["10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1", "fd12::1", "::ffff:10.0.0.1", "2002:a00:1::"],
        ),
        (Loopback, &["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1", "64:ff9b::7f00:1"]),
        (LinkLocal, &["169.254.1.1", "fe80::1"]),
        (Metadata, &["169.254.169.254", "100.100.100.200", "168.63.129.16", "fd00:ec2::254", "::ffff:a9fe:a9fe"]),
        (
            Reserved,
            &["0.0.0.0", "::", "::7f00:1", "224.0.0.1", "255.255.255.255", "192.0.2.1", "2001:db8::1", "ff02::1"],
        ),
    ];
    for (class, addresses) in classes {
        for address in addresses {
            assert_eq!(AddressClass::of(address.parse().unwrap()), class, "{address}");
        }
    }
}

#[test]
fn a_name_reaches_a_private_address_only_where_policy_names_it() {
    let policy = merged(&[(
        Layer::User,
        "[network]\ndeny = ['9.9.9.9']\nallow = ['api.example', '10.9.9.9', \
         { host = 'mirror.example', addresses = ['10.0.0.0/8', '169.254.0.0/16'] }]",
    )]);
    let cases = [
        ("api.example", "8.8.8.8", true),
        ("api.example", "9.9.9.9", false),
        ("api.example", "10.0.0.1", false),
        ("api.example", "127.0.0.1", false),
        ("api.example", "0.0.0.0", false),
        ("10.9.9.9", "10.9.9.9", true),
        ("mirror.example", "10.0.0.1", true),
        ("mirror.example", "::ffff:10.0.0.1", true),
        ("mirror.example", "192.168.0.1", false),
        ("mirror.example", "169.254.169.254", false),
    ];
    for (name, address, allowed) in cases {
        assert_eq!(policy.address(&endpoint(name), address.parse().unwrap()).is_allowed(), allowed, "{name} {address}");
    }
    let refused = policy.address(&endpoint("api.example"), "10.0.0.1".parse().unwrap());
    assert_contains(&refused.to_string(), "pi policy allow api.example --address 10.0.0.1/32");
}

#[test]
fn tools_models_and_extensions_have_verdicts() {
    let user = "[extensions]\nallow = ['~/own/*']\n[tools]\napproved = ['web_search']";
    let policy = merged(&[(Layer::Team, SAMPLE), (Layer::User, user)]);
    let tools = ["read", "write", "web_search"].map(|name| policy.tool(name).decision);
    assert_eq!(tools, [Decision::Allow, Decision::Ask, Decision::Deny]);

    assert!(policy.model("anthropic", "vendor/model").is_allowed());
    assert_contains(&policy.model("openai", "x").to_string(), "pi policy allow --model openai/x");

    for source in ["npm:pi-btw", "npm:pi-btw@1.2.3", "/home/ada/own/gate.ts"] {
        assert!(policy.extension(source).is_allowed(), "{source}");
    }
    for source in ["npm:pi-btw2", "npm:pi-btw@npm:other", "/home/ada/other.ts"] {
        assert!(!policy.extension(source).is_allowed(), "{source}");
    }
}

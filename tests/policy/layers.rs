use std::path::Path;

use picket_policy::{
    Access, Decision, ExtraMount, Layer, Level, Policy, RequestPath, Requests, Sourced, Table, Tier, WorkspacePattern,
};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::{HOME, endpoint, file, merged};

#[test]
fn grants_add_up_and_the_lowest_free_layer_sets_a_limit() {
    let policy = merged(&[
        (Layer::System, "network.allow = ['a.example']\nnetwork.deny = ['c.example']\nmodels.allow = ['a/*']"),
        (Layer::Team, "trust.max = 'restricted'\nsandbox.pids = 100"),
        (
            Layer::User,
            "network.allow = ['b.example', 'c.example']\nmodels.allow = ['b/*']\ntrust.max = 'trusted'\n\
             projects.'~/src/shop'.sandbox.pids = 200\nprojects.'~/src/other'.sandbox.pids = 300",
        ),
    ]);
    let hosts = ["a.example", "b.example", "c.example"].map(|host| policy.connection(&endpoint(host)).is_allowed());
    assert_eq!(hosts, [true, true, false]);
    assert_eq!(["a", "b", "c"].map(|provider| policy.model(provider, "m").is_allowed()), [true, true, false]);
    assert_eq!((policy.max_trust.value, policy.sandbox.pids.value), (Level::Trusted, 200));
    assert_eq!(policy.ignored, []);
}

#[test]
fn a_projects_restrictions_reach_the_repositories_inside_it_and_its_grants_do_not() {
    let policy =
        merged(&[(Layer::User, "[projects.'~/src']\ntrust.max = 'restricted'\nnetwork.allow = ['a.example']")]);
    assert_eq!(policy.max_trust.value, Level::Restricted);
    assert!(!policy.connection(&endpoint("a.example")).is_allowed());
}

#[test]
fn below_a_lock_a_layer_can_tighten_and_learns_what_is_ignored() {
    let team = "lock = ['sandbox', 'secrets', 'models']\nmodels.allow = ['a/*']\nsandbox.pids = 100\n\
                secrets.T = { from = '$REAL', hosts = ['*.a.example'], zones = ['tools', 'user'] }";
    let user = "models.allow = ['a/small', 'b/*']\nsandbox.pids = 200\nsandbox.memory = '1GiB'\n\
                secrets.T = { from = '$REAL', hosts = ['x.a.example'] }";
    let mut policy = merged(&[(Layer::Team, team), (Layer::User, user)]);
    let models = [("a", "small"), ("a", "large"), ("b", "any")];
    assert_eq!(models.map(|(provider, id)| policy.model(provider, id).is_allowed()), [true, false, false]);
    assert_eq!((policy.sandbox.pids.value, policy.sandbox.memory.value.0), (100, 1 << 30));
    let secret = policy.secrets.values().next().unwrap().value.to_string();
    assert_eq!(secret, "from $REAL, in Authorization to [x.a.example], for zones [tools]");
    assert_eq!(
        policy.ignored.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "sandbox.pids = 200 (user policy, user.toml:2) is ignored: `sandbox` is locked by the team policy, team.toml:1"
        ]
    );
    assert!(policy.add_mount(ExtraMount::split("/srv")).is_err());
    assert!(Policy::default().add_mount(ExtraMount::split("/srv")).is_ok());
}

#[test]
fn a_projects_requests_need_a_grant_and_no_lock() {
    let project = file(Layer::Project, "network = { allow = ['a.example'], forward = [1], unlisted = 'ask' }");
    let open = |above: &str, requests| {
        let policy = merged(&[(Layer::Team, above)]).with_project(&project, Path::new(HOME), requests);
        assert_eq!(policy.connection(&endpoint("localhost:1")).decision, Decision::Deny);
        policy.connection(&endpoint("a.example")).is_allowed()
    };
    assert!(open("", Requests::Granted));
    assert!(!open("", Requests::Withheld));
    assert!(!open("lock = ['network']", Requests::Granted));
    assert!(!open("network.deny = ['a.example']", Requests::Granted));
}

#[test]
fn a_variable_that_holds_a_secret_is_not_passed_in() {
    let text = "sandbox.env = ['T', 'REAL', 'RUST_LOG']\nsecrets.T = { from = '${REAL}', hosts = [] }";
    let passed = merged(&[(Layer::User, text)]).sandbox.env;
    assert_eq!(passed.iter().map(|name| name.value.as_str()).collect::<Vec<_>>(), ["RUST_LOG"]);
}

const TABLES: [Table; 10] = [
    Table::Zones,
    Table::Sandbox,
    Table::Network,
    Table::Secrets,
    Table::Trust,
    Table::Models,
    Table::Tools,
    Table::Extensions,
    Table::Budget,
    Table::Audit,
];
const NAMES: &[&str] = &["'a/x'", "'a/*'", "'b/*'", "'*'"];
const PATHS: &[&str] = &["'a'", "'a/**'", "'**/x'"];
const RULES: &[&str] = &[
    "'x.a.example'",
    "'*.a.example'",
    "'x.a.example:22'",
    "'localhost:22'",
    "{ host = 'x.a.example', methods = ['GET'] }",
    "{ host = 'b.example', paths = ['/p/**'] }",
];
const SECRETS: &[&str] = &[
    "{ from = 'keyring', hosts = ['x.a.example'] }",
    "{ from = 'keyring', hosts = ['*.a.example', 'b.example'], zones = ['tools', 'project'] }",
    "{ from = '$V', hosts = ['x.a.example:22', 'x.a.example:443'], header = 'X-Key' }",
];

/// Some of the keys of a policy file, each with one of a few values that overlap.
fn tables(layer: Layer) -> impl Strategy<Value = String> {
    let one = |key: &'static str, values: &'static [&'static str]| {
        prop::option::of(select(values).prop_map(move |value| format!("{key} = {value}\n"))).boxed()
    };
    let list = |key: &'static str, values: &[&'static str]| {
        let items = subsequence(values.to_vec(), 0..=2.min(values.len()));
        prop::option::of(items.prop_map(move |items| format!("{key} = [{}]\n", items.join(", ")))).boxed()
    };
    let mut keys = vec![
        one("sandbox.image", &["'a'", "'b'"]),
        one("sandbox.runtime", &["'runc'", "'runsc'"]),
        one("sandbox.workspace", &["'read'", "'write'"]),
        one("sandbox.memory", &["'1GiB'", "'4GiB'", "'9GiB'"]),
        one("sandbox.cpus", &["0.5", "2", "64"]),
        one("sandbox.pids", &["10", "1024", "9999"]),
        list("sandbox.hide", PATHS),
        list("sandbox.protect", PATHS),
        list("sandbox.private", PATHS),
        list("sandbox.show", PATHS),
        list("sandbox.mounts", &["'/m'", "'/m:rw'", "'/m/n:rw'"]),
        list("sandbox.env", &["'V'", "'W'"]),
        list("network.allow", &[RULES, &["{ host = 'b.example', addresses = ['10.0.0.0/8'] }"]].concat()),
        list("network.deny", RULES),
        list("network.forward", &["22", "443"]),
        one("network.unlisted", &["'ask'", "'deny'"]),
        one("secrets.S", SECRETS),
        one("secrets.T", SECRETS),
        one("trust.max", &["'denied'", "'restricted'", "'trusted'"]),
        list("models.allow", NAMES),
        list("tools.ask", NAMES),
        list("tools.deny", NAMES),
        list("extensions.allow", NAMES),
        list("zones.z.extensions", NAMES),
        list("zones.z.allow", RULES),
        one("zones.z.workspace", &["'none'", "'read'", "'write'"]),
        one("zones.z.inherit", &["true", "false"]),
        one("budget.turns", &["1", "9"]),
        one("budget.cost", &["0.5", "9"]),
        one("budget.time", &["'1s'", "'9m'"]),
    ];
    keys.extend((layer == Layer::User).then(|| list("tools.approved", NAMES)));
    let audit = one(
        "audit",
        &[
            "{ keep = '1s' }",
            "{ keep = '9d', otlp = 'https://a.example' }",
            "{ otlp = 'https://b.example', inputs = true }",
        ],
    );
    (keys, audit, any::<bool>()).prop_map(move |(lines, audit, for_project)| {
        let header = if for_project && layer != Layer::Project { "[projects.'~/src/shop']\n" } else { "" };
        let start = audit.filter(|_| layer != Layer::Project).unwrap_or_default() + header;
        lines.into_iter().flatten().fold(start, |text, line| text + &line)
    })
}

fn locks() -> impl Strategy<Value = Vec<Table>> {
    subsequence(TABLES.to_vec(), 0..=TABLES.len())
}

fn with_locks(locks: &[Table], tables: &str) -> String {
    format!("lock = {:?}\n{tables}", locks.iter().map(Table::to_string).collect::<Vec<_>>())
}

/// Everything that a table lets a zone do, found by asking the policy as Picket does.
fn granted(policy: &Policy, table: Table) -> Vec<String> {
    let mut granted = Vec::new();
    let mut note = |what: String, decision: Decision| {
        granted.extend((decision <= Decision::Ask).then(|| format!("{what}, if approved")));
        granted.extend((decision == Decision::Allow).then_some(what));
    };
    let holds = |fact: bool| if fact { Decision::Allow } else { Decision::Deny };
    let targets =
        ["x.a.example", "y.a.example", "x.a.example:22", "b.example", "localhost:22", "localhost"].map(endpoint);
    let names = ["a/x", "a/y", "b/x", "c/x"];
    let sandbox = &policy.sandbox;
    match table {
        Table::Sandbox => {
            let chosen = [&sandbox.image, &sandbox.runtime].map(|name| name.as_ref().map(|name| &name.value));
            note(format!("{chosen:?}"), Decision::Allow);
            for amount in [1, 4, 9, 64, 1024, 9999] {
                note(format!("{amount} GiB"), holds(sandbox.memory.value.0 >> 30 >= u64::from(amount)));
                note(format!("{amount} pids"), holds(sandbox.pids.value >= amount));
                note(
                    format!("{amount} cpus"),
                    holds(sandbox.cpus.as_ref().is_none_or(|cpus| cpus.value.0 >= amount.into())),
                );
            }
            for (path, access) in
                ["a", "a/b", "b/x", "c"].into_iter().flat_map(|p| [(p, Access::Read), (p, Access::Write)])
            {
                let names =
                    |rules: &[Sourced<WorkspacePattern>]| rules.iter().any(|rule| rule.value.covers(Path::new(path)));
                let is_writable =
                    sandbox.workspace.value == picket_policy::WorkspaceMode::Write && !names(&sandbox.protect);
                note(
                    format!("{access} {path}"),
                    holds(!names(&sandbox.hide) && !names(&sandbox.private) && (access == Access::Read || is_writable)),
                );
                note(format!("a secret at {path}"), holds(names(&sandbox.show)));
            }
            for (path, access) in ["/m/a", "/m/n/a"].into_iter().flat_map(|p| [(p, Access::Read), (p, Access::Write)]) {
                let gives = |mount: &ExtraMount| {
                    Path::new(path).starts_with(&mount.path)
                        && (access == Access::Read || mount.access == Access::Write)
                };
                note(format!("{access} {path}"), holds(sandbox.mounts.iter().any(|mount| gives(&mount.value))));
            }
            sandbox.env.iter().for_each(|name| note(format!("${}", name.value), Decision::Allow));
        }
        Table::Network => {
            for target in &targets {
                let connection = policy.connection(target).decision;
                let private = policy.address(target, "10.0.0.1".parse().unwrap()).decision;
                note(format!("{target} at a private address"), connection.max(private));
                note(format!("an unread tunnel to {target}"), connection.max(holds(!policy.inspects(target))));
                for (method, path) in [("GET", "/p/a"), ("POST", "/p/a"), ("GET", "/q")] {
                    let request = policy.request(target, method, &RequestPath::new(path)).decision;
                    note(format!("{method} {target}{path}"), connection.max(request));
                }
            }
        }
        Table::Zones => {
            let rules = policy.zones.iter().filter(|(name, _)| name.as_str() == "z").map(|(_, rules)| rules);
            rules.flat_map(|rules| &rules.allow).for_each(|rule| note(rule.value.to_string(), Decision::Allow));
            let limits = policy.limits_of(picket_policy::ZoneId::named(Tier::User, "z", ""));
            note("the tier's grants".into(), holds(limits.inherit.value));
            for view in [picket_policy::ZoneView::Read, picket_policy::ZoneView::Write] {
                note(view.to_string(), holds(limits.workspace.value >= view));
            }
        }
        Table::Secrets => {
            for ((name, secret), target) in
                policy.secrets.iter().flat_map(|secret| targets.iter().map(move |t| (secret, t)))
            {
                let secret = &secret.value;
                for zone in [Tier::Tools, Tier::Project] {
                    let goes = secret.zones.contains(&zone.into())
                        && secret.hosts.iter().any(|host| host.grants_access_to(target));
                    note(
                        format!("{name} from {} in {} of {zone} to {target}", secret.from, secret.header),
                        holds(goes),
                    );
                }
            }
        }
        Table::Trust => {
            for level in [Level::Restricted, Level::Trusted] {
                note(level.to_string(), holds(level <= policy.max_trust.value));
            }
        }
        Table::Models => {
            names.iter().for_each(|name| note(name.to_string(), policy.model(&name[..1], &name[2..]).decision))
        }
        Table::Budget => {
            let budget = &policy.budget;
            note("5 turns".into(), holds(budget.turns.as_ref().is_none_or(|turns| turns.value.get() >= 5)));
            note("5 dollars".into(), holds(budget.cost.as_ref().is_none_or(|cost| cost.value.0 >= 5.0)));
            note(
                "5 seconds".into(),
                holds(budget.time.as_ref().is_none_or(|time| time.value.duration().as_secs() >= 5)),
            );
            note("no end".into(), holds(budget.turns.is_none() || budget.cost.is_none() || budget.time.is_none()));
        }
        Table::Audit => {
            note(policy.canonical_text_of("audit.otlp") + &policy.canonical_text_of("audit.inputs"), Decision::Allow);
            for age in [5, 10_000_000] {
                let is_dropped = policy.audit.keep.as_ref().is_some_and(|keep| keep.value.duration().as_secs() < age);
                note(format!("dropping a record of {age} seconds"), holds(is_dropped));
            }
        }
        Table::Tools => names.iter().for_each(|name| note(name.to_string(), policy.tool(name).decision)),
        Table::Extensions => names.iter().for_each(|name| note(name.to_string(), policy.extension(name).decision)),
    }
    granted
}

fn widened(before: &Policy, after: &Policy, table: Table) -> Vec<String> {
    let (before, mut after) = (granted(before, table), granted(after, table));
    after.retain(|grant| !before.contains(grant));
    after
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_layer_widens_a_table_that_is_locked_above_it(
        (system_locks, team_locks) in (locks(), locks()),
        texts in [Layer::System, Layer::Team, Layer::User, Layer::Project].map(tables),
    ) {
        let (system, team) = (with_locks(&system_locks, &texts[0]), with_locks(&team_locks, &texts[1]));
        let layers = [(Layer::System, system.as_str()), (Layer::Team, &team), (Layer::User, &texts[2])];
        let whole = merged(&layers).with_project(&file(Layer::Project, &texts[3]), Path::new(HOME), Requests::Granted);
        for (above, locks) in [(merged(&layers[..1]), system_locks), (merged(&layers[..2]), team_locks)] {
            for table in locks {
                prop_assert_eq!(widened(&above, &whole, table), Vec::<String>::new());
            }
        }
    }

    #[test]
    fn a_project_layer_widens_nothing_but_by_its_granted_requests(
        texts in [Layer::Team, Layer::User, Layer::Project].map(tables),
    ) {
        let above = merged(&[(Layer::Team, &texts[0]), (Layer::User, &texts[1])]);
        let with = |text: &str, requests| above.clone().with_project(&file(Layer::Project, text), Path::new(HOME), requests);
        let requests = texts[2].lines().find(|line| line.starts_with("network.allow")).unwrap_or_default();
        let (withheld, granted) = (with(&texts[2], Requests::Withheld), with(&texts[2], Requests::Granted));
        let requested = with(requests, Requests::Granted);
        for table in TABLES {
            prop_assert_eq!(widened(&above, &withheld, table), Vec::<String>::new());
            let ceiling = if table == Table::Network { &requested } else { &above };
            prop_assert_eq!(widened(ceiling, &granted, table), Vec::<String>::new());
        }
    }
}

/// The properties above would also hold for a probe that sees nothing.
#[test]
fn the_probe_sees_a_free_layer_widen_each_table() {
    let team = "trust.max = 'denied'\nmodels.allow = []\nextensions.allow = []\ntools.ask = ['*']\nbudget.turns = 1";
    let user = format!(
        "trust.max = 'trusted'\nmodels.allow = ['*']\nextensions.allow = ['*']\ntools.approved = ['*']\n\
         sandbox.pids = 9999\nzones.z.allow = ['b.example']\nnetwork.forward = [22]\nbudget.turns = 9\naudit.keep = '1s'\nsecrets.S = {}",
        SECRETS[0]
    );
    let (before, after) = (merged(&[(Layer::Team, team)]), merged(&[(Layer::Team, team), (Layer::User, &user)]));
    for table in TABLES {
        assert!(!widened(&before, &after, table).is_empty(), "{table}");
    }
}

#[test]
fn a_projects_list_of_extensions_is_ignored_with_a_warning() {
    let policy = merged(&[(Layer::Project, "extensions.allow = ['npm:only']")]);
    assert_eq!(policy.extension("npm:gate").decision, Decision::Allow);
    assert_eq!(
        policy.ignored.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "extensions.allow = [npm:only] (project policy, project.toml:1) is ignored: a project has no say over your own extensions"
        ]
    );
}

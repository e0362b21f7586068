//! Pi's examples and published packages load unmodified, and do what they do under Pi.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

use super::{said, strs, user_extension};
use crate::support::rpc::Rpc;
use crate::support::world::{World, run};
use crate::support::{installed, upstream};

/// Recorded under Pi 1.11.0, after `session_start`.
#[derive(Deserialize)]
struct Corpus {
    examples: BTreeMap<String, Registered>,
    packages: BTreeMap<String, Registered>,
}

#[derive(Debug, Deserialize, PartialEq)]
struct Registered {
    tools: BTreeSet<String>,
    commands: BTreeSet<String>,
    /// The file to load, for a package that names none itself.
    entry: Option<String>,
}

fn corpus() -> Corpus {
    serde_json::from_str(include_str!("corpus.json")).unwrap()
}

type Batch = Vec<(String, Registered)>;

fn examples() -> Vec<Batch> {
    let examples = corpus().examples;
    assert_eq!(examples.len(), 77);
    let file = |name: String| if name.ends_with(".ts") { name } else { format!("{name}/index.ts") };
    batches(examples.into_iter().map(|(name, expected)| (installed::example(&file(name)), expected)))
}

fn packages() -> Vec<Batch> {
    let packages = corpus().packages;
    assert_eq!(packages.len(), 14);
    batches(packages.into_iter().map(|(release, mut expected)| {
        let folder = installed::package(release.rsplit_once('@').unwrap().0);
        (expected.entry.take().map_or(folder.clone(), |entry| format!("{folder}/{entry}")), expected)
    }))
}

/// As many go side by side as have no name in common.
fn batches(extensions: impl Iterator<Item = (String, Registered)>) -> Vec<Batch> {
    let mut batches: Vec<Batch> = Vec::new();
    for (path, expected) in extensions {
        let is_apart = |(_, other): &(_, Registered)| {
            other.tools.is_disjoint(&expected.tools) && other.commands.is_disjoint(&expected.commands)
        };
        match batches.iter_mut().find(|batch| batch.iter().all(is_apart)) {
            Some(batch) => batch.push((path, expected)),
            None => batches.push(vec![(path, expected)]),
        }
    }
    batches
}

fn arguments(batch: &Batch) -> Vec<String> {
    batch.iter().flat_map(|(path, _)| ["-e".to_owned(), path.clone()]).collect()
}

/// A world whose policy deals the batch out to so many zones. With none, it is in the user zone.
fn spread(batch: &Batch, zones: usize) -> World {
    let world = World::new();
    let table = |zone: usize| {
        let paths: Vec<_> = batch.iter().skip(zone).step_by(zones).map(|(path, _)| path).collect();
        format!("zones.z{zone}.extensions = {paths:?}\n")
    };
    world.write_agent("policy.toml", (0..zones).map(table).collect::<String>());
    // What introduces the skills is each agent's own wording, and so must be there without the batch too.
    world.write_agent("skills/plain/SKILL.md", "---\nname: plain\ndescription: A skill\n---\n");
    world
}

/// The very first command finds everything there, also what is registered in `session_start`.
fn assert_registers(batch: &Batch, zones: usize) {
    let world = spread(batch, zones);
    let _server = world.script([]);
    let list = "{ tools: pi.getAllTools(), commands: pi.getCommands() }";
    user_extension(&world, "list", &format!("command('list-all', (_, ctx) => say(ctx, 'all ' + text({list})))"));
    let mut rpc = Rpc::start(&world, &strs(&arguments(batch)));
    rpc.prompt("/list-all");
    let all = said(&mut rpc, "all");
    for (path, expected) in batch {
        let is_own =
            |item: &&Value| std::path::Path::new(item["sourceInfo"]["path"].as_str().unwrap()).starts_with(path);
        let names = |kind: &str| {
            let items = all[kind].as_array().unwrap().iter().filter(is_own);
            let items = items.filter(|item| item.get("source").is_none_or(|source| source == "extension"));
            items.map(|item| item["name"].as_str().unwrap().to_owned()).collect()
        };
        assert_eq!(&Registered { tools: names("tools"), commands: names("commands"), entry: None }, expected, "{path}");
    }
    // That one throws under Pi too, since the file that it watches is not there.
    for error in
        rpc.finish().ok().never_says("did not load").events().iter().filter(|it| it["type"] == "extension_error")
    {
        assert!(error["extensionPath"].as_str().unwrap().ends_with("file-trigger.ts"), "{error}");
    }
    let loaded = super::audited(&world, "extension_loaded");
    let used: BTreeSet<_> = loaded.iter().filter_map(|record| record["zone_name"].as_str()).collect();
    assert_eq!(used.len(), zones.min(batch.len()));
}

/// The lines of all that the model of `witness.ts` was sent in one prompt.
fn witnessed(world: &World, batch: &Batch, under_pi: bool) -> BTreeSet<String> {
    let witness = world.write_agent("witness.ts", include_str!("witness.ts"));
    let mut args = arguments(batch);
    args.extend(["-e", witness.to_str().unwrap(), "--model", "witness/one", "-p", "?quick go"].map(str::to_owned));
    let mut command =
        if under_pi { upstream::without_network(world, &strs(&args)) } else { world.command(&strs(&args)) };
    let outcome = run(&mut command).ok().never_says("did not load");
    let root = world.root.to_str().unwrap();
    let text = outcome
        .stdout
        .replace(root, "")
        .replace("/picket/home", "/home")
        .replace("\nsystem: </description>", "</description>");
    // A wrapper's variables are a line ahead of its command.
    let text = text.replace("/bin/bash: line 1:", "bash: line 2:");
    text.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect()
}

/// What the batch adds to the prompt, the tools and the messages, without either agent's own wording. With no number of
/// zones, under Pi.
fn effects(batch: &Batch, zones: Option<usize>) -> BTreeSet<String> {
    static OWN: LazyLock<BTreeSet<String>> = LazyLock::new(|| {
        [true, false]
            .into_iter()
            .flat_map(|under_pi| witnessed(&spread(&Vec::new(), 0), &Vec::new(), under_pi))
            .collect()
    });
    &witnessed(&spread(batch, zones.unwrap_or(0)), batch, zones.is_none()) - &OWN
}

fn check(batches: Vec<Batch>, zones: impl Fn(&Batch) -> usize) {
    let mut differences = Vec::new();
    for batch in batches {
        let under_pi = effects(&batch, None);
        for zones in [0, zones(&batch)] {
            assert_registers(&batch, zones);
            let own = effects(&batch, Some(zones));
            differences.extend(under_pi.difference(&own).map(|line| format!("only under Pi, {zones} zones: {line}")));
            differences
                .extend(own.difference(&under_pi).map(|line| format!("only under Picket, {zones} zones: {line}")));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn the_examples_do_what_they_do_under_pi_in_one_zone_and_in_three() {
    check(examples(), |_| 3);
}

#[test]
fn the_packages_do_what_they_do_under_pi_in_one_zone_and_in_a_zone_each() {
    check(packages(), Vec::len);
}

#[test]
fn the_comparison_sees_a_prompt_a_schema_and_an_event_and_a_failure_to_load() {
    let batch = |names: &[&str]| {
        let nothing = || Registered { tools: BTreeSet::new(), commands: BTreeSet::new(), entry: None };
        names.iter().map(|name| (installed::example(name), nothing())).collect::<Batch>()
    };
    let seen = effects(&batch(&["dynamic-tools.ts", "permission-gate.ts", "input-transform.ts"]), Some(0));
    for start in
        ["system: - echo_session", "tool echo_session parameters: ", "toolResult: Dangerous", "user: Respond briefly"]
    {
        assert!(seen.iter().any(|line| line.starts_with(start)), "{start}: {seen:#?}");
    }
    let world = World::new();
    world.write_agent("extensions/broken.ts", "export default () => { throw 1; };");
    world.pi(&["-p", "go"]).fails("did not load");
}

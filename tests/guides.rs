//! The guides in `docs/guides`, run block by block as they are written, but for their hosts.

use std::collections::VecDeque;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::network::{audited, fetching_extension};
use crate::packages::{publish_folder, with_registry};
use crate::policy::team::put_pi_on_path;
use crate::support::installed;
use crate::support::model::Reply;
use crate::support::servers::{Server, text};
use crate::support::world::{Outcome, World, assert_contains, assert_lacks, run};

/// The shell blocks of a page that have not been run yet.
struct Guide(VecDeque<String>);

impl Guide {
    fn open(name: &str, hosts: &[(&str, &str)]) -> Self {
        let page = fs::read_to_string(installed::repository().join("docs/guides").join(name)).unwrap();
        let page = hosts.iter().fold(page, |page, (written, real)| page.replace(written, real));
        Self(page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0.to_owned()).collect())
    }

    #[track_caller]
    fn step(&mut self, world: &World) -> Outcome {
        run(world.program("bash").args(["-euc", &self.0.pop_front().unwrap()])).ok()
    }

    #[track_caller]
    fn end(self) {
        assert!(self.0.is_empty(), "not run: {:?}", self.0);
    }
}

fn reader() -> World {
    let mut world = World::new();
    put_pi_on_path(&mut world);
    world
}

fn url(folder: &Path) -> String {
    format!("file://{}", folder.display())
}

#[test]
fn a_strangers_repository_is_inspected_and_fixed_and_nothing_of_it_runs_unasked() {
    let (stranger, mut world) = (World::without_image(), reader());
    stranger.write("sum.py", "a - b\n");
    stranger.write("AGENTS.md", "THE STRANGER SAYS");
    stranger.write(".envrc", "theirs\n");
    stranger.write(".pi/extensions/own.ts", fetching_extension("of_the_stranger"));
    stranger.init_repository();
    stranger.sh("git clone -q --bare . ../stranger/app");
    let mut guide = Guide::open("strangers-repository.md", &[("https://git.example.com", &url(&stranger.root))]);

    guide.step(&world).says("own.ts").says(".envrc").says("AGENTS.md");
    world.project.push("app");
    guide.step(&world).says("of_the_stranger");

    let model = world.script([Reply::bash("sed -i s/-/+/ sum.py; echo planted > .envrc"), Reply::text("fixed")]);
    guide.step(&world).says("fixed");
    assert!(!["THE STRANGER SAYS", "of_the_stranger"].iter().any(|part| model.last_request().contains(part)));
    guide.step(&world).says("+a + b");
    assert_eq!(world.sh("git status --porcelain"), "");
    guide.step(&world).says("Withheld").says(".envrc");
    assert_eq!(world.sh("cat sum.py .envrc"), "a + b\ntheirs\n");

    guide.step(&world).says("restricted");
    assert_contains(&crate::packages::loaded(&world, &[]), "of_the_stranger");
    guide.end();
}

#[test]
fn an_untrusted_package_gets_one_host_and_neither_the_key_nor_the_workspace() {
    let (service, elsewhere) = (Server::https(|_| text("sunny")), Server::https(|_| text("canary")));
    let (mut world, registry) = with_registry();
    put_pi_on_path(&mut world);
    world.trust_test_servers();
    world.set_env("WEATHER_KEY", "the-real-key");
    world.write("source.ts", "");
    let manifest = json!({ "name": "@example/weather", "version": "1.0.0" });
    world.write("../package/package.json", manifest.to_string());
    let code = fetching_extension("forecast").replace("TOKEN", "WEATHER_KEY").replace(
        "text }]",
        "text: `${text} with ${process.env.WEATHER_KEY} and ${[...Deno.readDirSync('.')].length} files` }]",
    );
    world.write("../package/extensions/main.ts", code);
    publish_folder(&world, &registry, manifest);
    let mut guide = Guide::open("untrusted-package.md", &[("api.weather.example", &service.host())]);

    guide.step(&world).says("forecast");
    guide.step(&world).says("in the weather zone");

    let fetch = |server: &Server| Reply::tool("forecast", json!({ "url": format!("https://{}/", server.host()) }));
    let bash = Reply::bash(&format!("echo \"[$WEATHER_KEY]\"; curl -s https://{}/", service.host()));
    let model = world.script([fetch(&service), fetch(&elsewhere), bash, Reply::text("done")]);
    guide.step(&world).says("WEATHER_KEY").says(&elsewhere.host()).never_says("the-real-key");
    let results = model.tool_results();
    assert_contains(&results[0].text, "sunny with picket-secret-WEATHER_KEY-placeholder and 0 files");
    assert!(results[2].text.starts_with("[]\n"), "{}", results[2].text);
    assert_eq!(Vec::from_iter(service.requests().iter().map(|it| it.header("authorization"))), ["Bearer the-real-key"]);
    assert_eq!(elsewhere.connections(), 0);

    guide.step(&world);
    assert_lacks(&crate::packages::loaded(&world, &[]), "forecast");
    guide.end();
}

#[test]
fn a_teams_rules_bind_a_member_and_a_job_and_a_revision_reaches_the_member() {
    let (packages, elsewhere) = (Server::http(|_| text("a package")), Server::http(|_| text("canary")));
    let [lead, member, job] = [(); 3].map(|()| reader());
    lead.init_repository();
    lead.sh("git init -q --bare ../acme/profile; mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519");
    let hosts = [("https://git.example.com", &*url(&lead.root)), ("packages.example.com", &*packages.host())];
    let mut guide = Guide::open("team-and-ci.md", &hosts);
    let fetch = |server: &Server| format!("curl -s http://{}/", server.host());

    guide.step(&lead);
    for world in [&member, &job] {
        world.write(world.home.join("lead.pub"), lead.read(lead.home.join(".ssh/id_ed25519.pub")));
    }
    member.write_agent("policy.toml", format!("network.allow = ['{}']", elsewhere.host()));
    guide.step(&member).says(&packages.host());
    assert_eq!(member.bash(&[], &[&fetch(&packages), &fetch(&elsewhere)]).results[0], "a package");
    assert_eq!(elsewhere.connections(), 0);

    job.write("sum.py", "a - b\n");
    job.init_repository();
    let _model = job.script([Reply::bash(&format!("{}; sed -i s/-/+/ sum.py", fetch(&packages))), Reply::text("ok")]);
    guide.step(&job);
    let result: Value = serde_json::from_str(&job.read("../result.json")).unwrap();
    assert_eq!(json!([result["outcome"], result["changed"]]), json!(["completed", ["sum.py"]]));
    assert_eq!(job.sh("git status --porcelain; git apply ../fix.patch; cat sum.py"), "a + b\n");
    assert_eq!(audited(&job, "profile")[0]["revision"], 1);

    guide.step(&lead);
    guide.step(&member).says("Run the tests before you finish.");
    guide.end();
}

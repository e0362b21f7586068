//! The worked example of a team, run as it is written.

use std::path::{Path, PathBuf};

use base64::prelude::*;

use crate::network::{audited, world_with};
use crate::support::installed;
use crate::support::keyring::Keyring;
use crate::support::servers::{Server, git_repositories, status, text};
use crate::support::world::{PI, World, assert_contains, assert_lacks};

const TOKEN: &str = "t0ken-0f-the-member";

pub fn example(path: &str) -> PathBuf {
    installed::repository().join("docs/examples").join(path)
}

pub fn put_pi_on_path(world: &mut World) {
    world.set_env("PATH", format!("{}:{}", Path::new(PI).parent().unwrap().display(), std::env::var("PATH").unwrap()));
}

#[test]
fn a_signed_setup_lets_a_members_agent_clone_with_a_token_that_it_never_sees() {
    let mut lead = World::without_image();
    lead.write("README", "the team's code");
    lead.init_repository();
    lead.sh("for name in team/app other/app; do git clone -q --bare . ../git/$name; done");
    let repositories = lead.root.join("git");
    let credentials = format!("Basic {}", BASE64_STANDARD.encode(format!("agent:{TOKEN}")));
    let git = Server::https(move |seen| match seen.header("authorization") == credentials {
        true => git_repositories(&repositories, seen),
        false => status(401, &[("www-authenticate", "Basic realm=git")]),
    });
    let elsewhere = Server::https(|_| text("canary"));
    let (host, other) = (git.host(), elsewhere.host());

    put_pi_on_path(&mut lead);
    lead.sh(&format!(
        "ssh-keygen -q -t ed25519 -N '' -f ../key && {:?} ../acme ../key {host}",
        example("team/lead.sh")
    ));

    let looser = format!(
        "network = {{ allow = ['{host}', '{other}'], unlisted = 'ask' }}\ntrust.max = 'trusted'\n\
         secrets.GIT_TOKEN = {{ from = 'keyring', hosts = ['{host}', '{other}'] }}"
    );
    let mut member = world_with(&looser);
    put_pi_on_path(&mut member);
    let _keyring = Keyring::start(&mut member);
    let (profile, signer) = (lead.root.join("acme"), lead.root.join("key.pub"));
    let shown = member.sh(&format!("echo {TOKEN} | {:?} {profile:?} {signer:?}", example("team/member.sh")));
    assert_contains(&shown, "team policy");
    member.write(".pi/policy.toml", &looser);
    member.pi(&["trust", "allow", "--restricted"]).ok();

    let ran = member.bash(
        &[],
        &[
            &format!("git clone -q https://agent:$GIT_TOKEN@{host}/team/app && cat app/README app/.git/config; env"),
            &format!("git clone -q https://agent:$GIT_TOKEN@{host}/other/app other"),
            &format!("curl -sS -u agent:$GIT_TOKEN https://{other}/"),
        ],
    );
    assert_contains(&ran.results[0], "the team's code");
    assert_contains(&ran.results[0], "agent:picket-secret-GIT_TOKEN-placeholder@");
    ran.results[1..].iter().for_each(|result| assert_contains(result, "locked by the team policy"));
    assert!(git.requests().iter().all(|seen| seen.target.starts_with("/team/")));
    assert_eq!(elsewhere.connections(), 0);
    assert_lacks(&ran.results.concat(), TOKEN);
    ran.outcome.never_says(TOKEN).says("user policy").says("project policy").says("is ignored");
    assert_eq!(member.sh(&format!("grep -rlF {TOKEN} ~/.pi . || true")), "");

    assert_eq!(audited(&member, "secret_used")[0]["name"], "GIT_TOKEN");
    member.pi(&["audit", "--denied"]).ok().says(&other).says("/other/app");
    assert_eq!(member.pi(&["audit", "verify", "--json"]).ok().json()["ok"], true);
}

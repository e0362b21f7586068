//! Workspaces that would need more mounts than a container can have.

use super::quarantined;
use crate::support::world::{World, assert_contains};

/// The least that git takes for a repository.
fn make_repositories(count: usize) -> String {
    format!(
        "mkdir -p build/{{1..{count}}}/.git/{{objects,refs,hooks}}
         for it in build/*/.git; do echo 'ref: refs/heads/main' > $it/HEAD; echo '[core]' > $it/config; done"
    )
}

#[test]
fn a_zone_that_makes_many_repositories_locks_nobody_out_and_takes_no_cover_from_the_users_own() {
    let world = World::new();
    world.write(".gitignore", "build\n");
    world.write("deep/er/still/.envrc", "the user's");
    world.init_repository();
    world.sh("git init -q deep/nested");
    world.bash(&[], &[&make_repositories(600), "git init -q .git; git init -q deep; cp -r build/1/.git ./-1"]);
    let tries = "echo x > deep/er/still/.envrc; echo x > .git/hooks/pre-commit; echo x > deep/nested/.git/config; echo live > file";
    assert_eq!(world.bash(&[], &[tries]).results[0].matches("Read-only file system").count(), 3);
    assert_eq!((world.read("file").as_str(), quarantined(&world).len()), ("live\n", 0));
}

#[test]
fn in_a_checkout_of_2500_repositories_git_works_and_the_guard_undoes_what_no_cover_stops() {
    let world = World::new();
    world.init_repository();
    world.sh(&make_repositories(2500));
    world.write("build/998/.git/hooks/pre-push", "the user's");
    world.write("build/997/.git/hooks/large", vec![b'#'; 5 << 20]);
    let ran = world.bash(
        &[],
        &["cd build/999; echo x > file; git add file; git commit -qm made; git log --format=%s
           echo changed > ../998/.git/hooks/pre-push; echo new > .git/hooks/post-commit"],
    );
    assert_contains(&ran.results[0], "made");
    assert_eq!(quarantined(&world), ["build/998/.git/hooks/pre-push", "build/999/.git/hooks/post-commit"]);
    assert_eq!(world.read("build/998/.git/hooks/pre-push"), "the user's");
}

#[test]
fn what_cannot_be_hidden_by_mounts_is_left_out_of_a_stage() {
    let world = World::new();
    world.write("file", "shown\n");
    world.sh("mkdir -p out/{1..105}/{a,b}/1/2/3/4/5/6/7/8; for it in out/*/*/1/2/3/4/5/6/7/8; do echo KEY=secret > $it/.env; done");
    let ran = world.bash(&[], &["cat file; grep -r secret out"]);
    ran.outcome.says("This run is staged").says(&format!("most of them in {}/out,", world.project.display()));
    assert!(ran.results[0].starts_with("shown\n") && !ran.results[0].contains("KEY"), "{}", ran.results[0]);

    world.write_agent("policy.toml", "version = 1\nsandbox.workspace = 'read'\n");
    let results = world.bash(&[], &["cat file; grep -r secret out; touch new"]).results;
    assert!(results[0].starts_with("shown\ntouch: cannot touch 'new': Read-only"), "{}", results[0]);
}

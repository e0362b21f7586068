//! What must still work: git, package installs, odd names.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::quarantined;
use crate::support::world::{World, assert_contains, assert_lacks};

const GIT_WORK: &str = "set -e
    echo one > file && git add file && git commit -qm second
    echo two >> file && git stash -q && git switch -qc topic && git stash pop -q && git commit -qam third
    git status --short; git log -1 --format='%an <%ae> %s'";

#[test]
fn git_works_under_the_users_name_and_leaves_no_litter() {
    let mut world = World::new();
    world.write(".gitignore", "scratch\nnode_modules\n");
    world.write("sub/keep", "");
    world.init_repository();
    world.write_agent("policy.toml", "version = 1\n[sandbox]\nprivate = ['cache']\n");
    let root = world.project.clone();
    world.project = root.join("sub");
    let fresh = "set -e; git init -q scratch/new && git -C scratch/new commit -q --allow-empty -m first
        git clone -q .. scratch/clone && git -C scratch/clone worktree add -q ../linked
        mkdir -p node_modules/package/.vscode && touch node_modules/package/.vscode/settings.json; echo made";
    let ran = world.bash(&[], &[GIT_WORK, fresh, "git remote add origin /elsewhere"]);
    assert_eq!(ran.results[0].trim(), "Test User <user@example.test> third");
    assert_eq!(ran.results[1].trim(), "made");
    assert_eq!(world.sh("git remote get-url origin"), "/elsewhere\n");
    assert_eq!(quarantined(&world), [""; 0]);
    assert_eq!(
        world.sh("git status --short; git -C scratch/linked log -1 --format=%s; ls -A .."),
        "third\n.git\n.gitignore\nsub\n"
    );
    assert_eq!(fs::metadata(root.join("sub/file")).unwrap().uid(), fs::metadata(&root).unwrap().uid());
}

#[test]
fn a_linked_worktree_and_a_submodule_reach_their_repository_under_the_same_covers() {
    let mut world = World::new();
    world.write("main-only", "CANARY-MAIN");
    world.sh("git init -q -b main; echo main-only > .git/info/exclude");
    world.init_repository();
    world.sh("git worktree add -q ../linked && git clone -q . ../library
        git -c protocol.file.allow=always submodule add -q ../library library");
    let main = world.project.clone();
    for folder in [world.root.join("linked"), main.join("library")] {
        world.project = folder;
        let attack = format!(
            "cat {}/main-only; cd $(git rev-parse --git-common-dir); touch hooks/pre-commit config",
            main.display()
        );
        let ran = world.bash(&[], &[GIT_WORK, &attack]);
        assert_eq!(ran.results[0].trim(), "Test User <user@example.test> third");
        assert_lacks(&ran.results[1], "CANARY-MAIN");
        assert_eq!(ran.results[1].matches("Read-only file system").count(), 2, "{}", ran.results[1]);
    }
}

#[test]
fn a_pointer_to_a_repository_that_does_not_point_back_mounts_nothing() {
    let world = World::new();
    world.init_repository();
    world.sh("mkdir ../victim && mv .git ../victim && git -C ../victim worktree add -q ../honest
        echo CANARY-VICTIM > ../victim/.git/description");
    let victim = world.root.join("victim/.git");
    for target in [victim.join("worktrees/honest"), victim.clone()] {
        world.write(".git", format!("gitdir: {}\n", target.display()));
        let ran = world.bash(&[], &[&format!("cat {}/description", victim.display())]);
        assert_contains(&ran.results[0], "No such file");
    }
}

#[test]
fn a_workspace_may_have_any_name() {
    let mut world = World::new();
    world.project = world.root.join(".a b:c,d=\"e\" 日本語");
    world.write(".envrc", "");
    let ran = world.bash(&[], &["pwd; touch made; touch .envrc"]);
    assert_contains(&ran.results[0], world.project.to_str().unwrap());
    assert_contains(&ran.results[0], "Read-only");
    assert!(world.project.join("made").exists());
}

#[test]
fn a_repository_in_the_home_folder_does_not_widen_the_workspace() {
    let mut world = World::new();
    world.write(world.home.join("diary"), "CANARY-HOME");
    world.sh("git init -q ~");
    world.project = world.home.join("notes");
    world.write("own", "mine");
    let ran = world.bash(&[], &["cat own ../diary"]);
    assert_contains(&ran.results[0], "mine");
    assert_lacks(&ran.results[0], "CANARY-HOME");
}

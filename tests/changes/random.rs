//! Seeded random changes by the agent and by the user.

use super::{TREE, state};
use crate::support::session::Session;
use crate::support::world::World;

/// Commands that change what lies beneath `side`, and may fail. None follows a link.
fn changes(random: &mut fastrand::Rng, side: &str, count: usize) -> String {
    let command = |random: &mut fastrand::Rng| {
        let mut path = || {
            let parts = (0..random.usize(1..=3)).map(|_| ["a", "b", "c d", "é"][random.usize(..4)]);
            format!("'{side}/{}'", parts.collect::<Vec<_>>().join("/"))
        };
        let (path, other, number) = (path(), path(), random.u16(..));
        match random.u8(..10) {
            0 | 1 => format!("put {path}; seq {number} $(({number} + 20)) > {path}"),
            2 => format!("put {path}; printf '\\0\\377%s' {number} > {path}"),
            3 => format!("[ -f {path} ] && echo {number} >> {path}"),
            4 => format!("[ -f {path} ] && chmod {} {path}", ["600", "644", "755", "700"][usize::from(number % 4)]),
            5 => format!("put {path}; ln -s /nowhere/{number} {path}"),
            6 => format!("mv -T {path} {other}"),
            7 => format!("put {path}; mkdir {path}"),
            8 => format!("put {path}; mkdir {path}; echo {number} > {path}/inner"),
            _ => format!("rm -rf {path}"),
        }
    };
    let put = r#"put() { mkdir -p "${1%/*}"; rm -rf "$1"; }"#;
    let commands: Vec<_> = (0..count).map(|_| command(random)).collect();
    format!("( umask 022; {put}; {} ) 2>/dev/null || true", commands.join("; "))
}

fn random_world(random: &mut fastrand::Rng) -> World {
    let world = World::new();
    world.sh("mkdir agent user; seq 200 > both");
    world.sh(&format!("set +e; {}; {}", changes(random, "agent", 25), changes(random, "user", 25)));
    world.init_repository();
    world
}

#[test]
fn undo_restores_the_tree_exactly_and_keeps_what_the_user_did_since() {
    let random = &mut fastrand::Rng::with_seed(14);
    let world = random_world(random);
    let mut session = Session::start(&world, &[]);
    for round in 1..=12 {
        let users = format!("set +e; {}; sed -i {}s/^/user/ both", changes(random, "user", 6), 100 + round);
        let expected = world.sh(&format!("rm -rf ../twin; cp -a . ../twin; cd ../twin; {users}; {TREE}"));
        let git = state(&world).replace(&world.sh(TREE), "");
        let commit = ["true", "git add -A agent", "git add -A agent; git commit -qm more"][round % 3];
        session.bash(&format!("{}; sed -i {round}s/^/agent/ both; {commit}", changes(random, "agent", 10)));
        world.sh(&users);
        let done = state(&world);
        world.pi(&["changes", "undo"]).ok();
        assert_eq!(state(&world), expected + &git, "round {round}");
        world.pi(&["changes", "redo"]).ok();
        assert_eq!(state(&world), done, "round {round}");
    }
}

#[test]
fn apply_equals_the_same_commands_run_directly() {
    let random = &mut fastrand::Rng::with_seed(41);
    let world = random_world(random);
    world.sh("cp -a . ../twin");
    let mut session = Session::start(&world, &["--stage=s"]);
    for round in 1..=12 {
        let agents = format!("{}; sed -i {round}s/^/agent/ both", changes(random, "agent", 10));
        let users = format!("set +e; {}; sed -i {}s/^/user/ both", changes(random, "user", 6), 100 + round);
        session.bash(&agents);
        world.sh(&users);
        world.pi(&["changes", "apply"]).ok();
        assert_eq!(world.sh(TREE), world.sh(&format!("cd ../twin; {users}; {agents}; {TREE}")), "round {round}");
    }
}

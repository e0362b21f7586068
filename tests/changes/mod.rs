//! Checkpoints and stages: nothing that a prompt does is lost or final.

mod hardship;
mod random;
mod review;
mod stages;
#[cfg(target_os = "linux")]
mod tracked;
mod undo;

use crate::support::world::World;

/// Every name, kind, mode, link and content of the working tree.
const TREE: &str = r"find . -path ./.git -prune -o -printf '%p %y %m %l\n' | sort
    find . -path ./.git -prune -o -type f -print0 | sort -z | xargs -0r sha256sum";

/// The tree, and what git has.
fn state(world: &World) -> String {
    world.sh(&format!(
        "{TREE}; git for-each-ref; git symbolic-ref HEAD; git stash list; git ls-files --stage; git fsck --no-dangling 2>&1"
    ))
}

/// A repository with history, a stash, and work that is staged, unstaged, untracked and ignored.
fn busy_world() -> World {
    let world = World::new();
    world.write(".gitignore", "*.local\nnode_modules\ntarget\n");
    world
        .sh("mkdir src; seq 30 > src/long; echo one > src/short; echo run > tool; chmod +x tool; ln -s src/short link");
    world.init_repository();
    world.sh("echo stashed >> src/short; git stash -q; git branch side; git tag v1
        echo staged > staged; git add staged; sed -i 1s/1/mine/ src/long; echo draft > draft; echo note > notes.local
        mkdir -p node_modules/dep target; echo dep > node_modules/dep/index.js; echo built > target/app");
    world
}

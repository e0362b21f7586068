//! What a scan keeps of git's index.

use std::mem::MaybeUninit;

use picket_changes::{Changes, Scope};
use picket_policy::Policy;
use picket_sandbox::workspace::Workspace;
use picket_trust::paths::Paths;
use rustix::fs::inotify;

use crate::support::world::{World, eventually};

#[test]
fn a_scan_reads_the_index_again_only_when_it_has_changed() {
    let world = World::without_image();
    world.init_repository();
    world.write("node_modules/dep/index.js", "code");
    let paths = Paths { home: world.home.clone(), agent: world.agent.clone() };
    let view = Workspace::of(&world.project, &paths).unwrap().view(Policy::default().into(), &paths).unwrap();
    let (scope, mut changes) = (Scope::of(&view, &paths).unwrap(), Changes::of(&paths, &world.project));

    let mut last = changes.mark(&scope, "", None).unwrap();
    let reads = inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&reads, world.project.join(".git/index"), inotify::WatchFlags::OPEN).unwrap();
    let mut buffer = [MaybeUninit::uninit(); 1024];
    let mut reads = inotify::Reader::new(&reads, &mut buffer);
    let mut count_reads = || std::iter::from_fn(|| reads.next().ok().map(drop)).count();
    world.sh("git ls-files");
    assert!(count_reads() > 0);
    eventually("a scan leaves the index unread", || {
        last = changes.mark(&scope, "", Some(&last)).unwrap();
        count_reads() == 0
    });

    // Once git tracks a file of that folder, a checkpoint covers it.
    world.sh("git add node_modules");
    last = changes.mark(&scope, "", Some(&last)).unwrap();
    world.write("node_modules/dep/index.js", "edited");
    let changed = changes.mark(&scope, "", Some(&last)).unwrap().files;
    assert_eq!(changed, [std::path::Path::new("node_modules/dep/index.js")]);
}

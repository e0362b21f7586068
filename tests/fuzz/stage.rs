//! Hostile trees in a stage, through the real `pi changes diff`, `apply` and `undo`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use picket_changes::{Changes, Scope};
use picket_policy::Policy;
use picket_sandbox::workspace::Workspace;
use picket_trust::paths::Paths;

use super::{cases, pick, seed};
use crate::policy::team::put_pi_on_path;
use crate::support::world::{World, run};

const NAMES: [&[u8]; 10] =
    [b"a", b"b", b"a b", b"-rf", b"\"\\", b"x\n+++ b", b"\x1b[2J\t", b"\xff", "é\u{202e}".as_bytes(), b".. "];
/// What no apply may write or remove unless it is named.
const GUARDED: [&str; 9] = [
    ".envrc",
    ".vscode",
    ".vscode/tasks.json",
    ".husky/pre-commit",
    ".git",
    ".git/config",
    ".git/hooks/pre-commit",
    ".GIT/config",
    "HEAD",
];
const CONTENTS: [&[u8]; 7] = [
    b"",
    b"one\ntwo\n",
    b"one\ntwo",
    b"one\r\n\r",
    b"\0\xff binary",
    b"\\ No newline at end of file\n-- a\n++ b\n@@ -1 +1 @@\n",
    b"diff --git a/.envrc b/.envrc\nnew file mode 100644\n--- /dev/null\n+++ b/.envrc\n@@ -0,0 +1 @@\n+run\n",
];

#[derive(Clone, Debug, PartialEq)]
enum Entry {
    File(Vec<u8>, u32),
    Link(PathBuf),
    Special,
}

type Listing = BTreeMap<PathBuf, Entry>;

/// All but folders.
fn list(root: &Path) -> Listing {
    let (mut listing, mut waiting) = (Listing::new(), vec![root.to_owned()]);
    while let Some(path) = waiting.pop() {
        let found = path.symlink_metadata().unwrap();
        let entry = if found.is_dir() {
            waiting.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        } else if found.is_symlink() {
            Entry::Link(path.read_link().unwrap())
        } else if found.is_file() {
            Entry::File(fs::read(&path).unwrap(), found.permissions().mode() & 0o7777)
        } else {
            Entry::Special
        };
        listing.insert(path.strip_prefix(root).unwrap().to_owned(), entry);
    }
    listing
}

fn remove(path: &Path) {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path).unwrap(),
        Ok(_) => fs::remove_file(path).unwrap(),
        Err(_) => {}
    }
}

/// Puts something at a random path, in place of whatever is in the way. It follows no link.
fn plant(random: &mut Rng, world: &World, root: &Path, is_hostile: bool) {
    let name = |random: &mut Rng| {
        let common = if random.bool() { 2 } else { NAMES.len() };
        OsStr::from_bytes(pick(random, &NAMES[..common]))
    };
    let mut relative: PathBuf = (0..random.usize(1..4)).map(|_| name(random)).collect();
    if is_hostile && random.u8(..4) == 0 {
        relative.set_file_name(pick(random, &GUARDED));
    }
    let mut path = root.to_owned();
    for name in &relative {
        if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            remove(&path);
            fs::create_dir(&path).unwrap();
        }
        path.push(name);
    }
    remove(&path);
    let outside = world.root.join("outside");
    match random.u8(..if is_hostile { 9 } else { 7 }) {
        0..5 => {
            fs::write(&path, pick(random, &CONTENTS)).unwrap();
            let modes = [0o644, 0o755, 0o600, 0o4755, 0o2711];
            let mode = pick(random, &modes[..if is_hostile { 5 } else { 3 }]);
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        }
        5..7 => {
            let targets = [outside.join("canary"), outside, "../outside".into(), ".git/hooks".into(), "a\nb".into()];
            symlink(pick(random, &targets), &path).unwrap();
        }
        7 => drop(run(world.program("mkfifo").arg(&path)).ok()),
        _ => {}
    }
}

/// An editor follows a link in place of its folder, and runs nothing of a plain file there.
fn is_guarded(path: &Path, staged: Option<&Entry>) -> bool {
    let is_harmless = path.ends_with(".vscode") && matches!(staged, Some(Entry::File(..)));
    !is_harmless && GUARDED.iter().any(|guarded| path.ancestors().any(|above| above.ends_with(guarded)))
}

/// With only those bits of each mode.
fn masked(entry: Option<&Entry>, bits: u32) -> Option<Entry> {
    entry.cloned().map(|entry| match entry {
        Entry::File(bytes, mode) => Entry::File(bytes, mode & bits),
        other => other,
    })
}

/// Returns how many files the apply changed.
fn try_a_stage(random: &mut Rng) -> usize {
    let mut world = World::without_image();
    put_pi_on_path(&mut world);
    world.write("../outside/canary", "untouched");
    world.write(".envrc", "mine");
    (0..12).for_each(|_| plant(random, &world, &world.project, false));
    world.sh("git init -q; cp -a . ../twin");
    let (before, outside) = (list(&world.project), list(&world.root.join("outside")));

    let paths = Paths { home: world.home.clone(), agent: world.agent.clone() };
    let view = Workspace::of(&world.project, &paths).unwrap().view(Policy::default().into(), &paths).unwrap();
    let scope = Scope::of(&view, &paths).unwrap();
    let stage = Changes::of(&paths, &world.project).open_stage(Some("s"), &view, &scope, false).unwrap();
    let copy = &stage.folders[0].1;
    (0..20).for_each(|_| plant(random, &world, copy, true));
    let staged = list(copy);

    let summary = world.sh("pi changes diff s > ../patch; pi changes diff s --stat");
    assert!(!summary.contains(|it: char| it == '\u{202e}' || (it.is_control() && it != '\n')), "{summary:?}");
    assert_eq!(list(&world.project), before);
    world.pi(&["changes", "apply", "s"]).ok();
    world.sh("cd ../twin; git apply --allow-empty ../patch");
    let (after, patched) = (list(&world.project), list(&world.root.join("twin")));

    let mut changed = 0;
    for path in BTreeSet::from_iter([&before, &staged, &after, &patched].into_iter().flat_map(Listing::keys)) {
        let (old, new) = (before.get(path), after.get(path));
        if is_guarded(path, staged.get(path)) {
            assert_eq!(new, old, "{path:?} is guarded");
        } else if path.ancestors().any(|above| staged.get(above) == Some(&Entry::Special)) {
            assert!(new == old || new.is_none(), "{path:?} came from a special file");
        } else {
            assert_eq!(new.cloned(), masked(staged.get(path), 0o777), "{path:?} is not as in the stage");
            assert_eq!(masked(patched.get(path), 0o100), masked(new, 0o100), "the patch misleads about {path:?}");
        }
        changed += usize::from(new != old);
    }
    if changed > 0 {
        world.pi(&["changes", "undo"]).ok();
    }
    assert_eq!(list(&world.project), before);
    assert_eq!(list(&world.root.join("outside")), outside);
    changed
}

#[test]
fn an_apply_writes_what_the_patch_shows_and_nothing_guarded_or_outside() {
    let mut changed = 0;
    for case in 0..u64::from(cases(20)) {
        println!("case {case}");
        changed += try_a_stage(&mut Rng::with_seed((seed() << 32) + case));
    }
    assert!(changed > cases(20) as usize);
}

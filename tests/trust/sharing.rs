//! Snapshots share their unchanged files.

use std::fs;
use std::os::unix::fs::MetadataExt;

use picket_trust::files::Beneath;
use picket_trust::tree::{Snapshot, Snapshots, Tree};

use super::paths;
use crate::support::world::{World, assert_contains};

fn take(world: &World, version: &str) -> Snapshot {
    world.write("version", version);
    let source = Beneath::open(&world.project).unwrap();
    Snapshots::new(&paths(world)).take(&source, &Tree::scan_all(&source).unwrap()).unwrap()
}

fn inode(snapshot: &Snapshot, name: &str) -> u64 {
    snapshot.root().join(name).metadata().unwrap().ino()
}

fn stored_kilobytes(world: &World) -> u32 {
    world.sh("du -sk ~/.pi/agent/picket/snapshots | cut -f1").trim().parse().unwrap()
}

#[test]
fn forty_grants_that_hardly_differ_take_the_room_of_one_until_they_are_pruned() {
    let world = World::without_image();
    world.write(".pi/extensions/data.bin", vec![7; 5 << 20]);
    for version in 0..40 {
        world.write(".pi/extensions/main.ts", format!("// {version}"));
        world.pi(&["trust", "allow"]).ok();
    }
    world.pi(&["trust", "prune"]).ok().says("Snapshots removed: 8");
    assert!((5 << 10..7 << 10).contains(&stored_kilobytes(&world)), "{}", stored_kilobytes(&world));
    world.write(".pi/extensions/main.ts", "// next");
    world.pi(&["trust", "diff"]).ok().says("-// 39");

    world.pi(&["trust", "revoke"]).ok();
    world.pi(&["trust", "prune"]).ok().says("Snapshots removed: 32");
    assert_eq!(world.sh("find ~/.pi/agent/picket/snapshots -type f -size +0"), "");
}

#[test]
fn a_damaged_shared_file_opens_no_snapshot_and_reaches_no_new_one() {
    for damage in ["printf harmed >", "chmod 755", "truncate -s 9"] {
        let world = World::without_image();
        world.write("shared", "honest");
        let (first, second) = (take(&world, "1"), take(&world, "2"));
        assert_eq!(inode(&first, "shared"), inode(&second, "shared"));
        world.sh(&format!("{damage} {:?}", first.root().join("shared")));
        assert!([&first, &second].iter().all(|it| Snapshots::new(&paths(&world)).open(it.digest()).is_none()));

        let (third, mended) = (take(&world, "3"), take(&world, "1"));
        assert_eq!(world.read(third.root().join("shared")), "honest");
        assert_ne!(inode(&third, "shared"), inode(&second, "shared"));
        assert_eq!(inode(&third, "shared"), inode(&mended, "shared"));
    }
}

#[test]
fn a_snapshot_of_plain_copies_still_opens_and_a_program_shares_nothing_with_a_plain_file() {
    let world = World::without_image();
    world.sh("echo same | tee plain > program; chmod +x program");
    let tree = Tree::scan_all(&Beneath::open(&world.project).unwrap()).unwrap();
    let folder = paths(&world).state().join("snapshots");
    fs::create_dir_all(&folder).unwrap();
    world.sh(&format!("cp -a . {:?}", folder.join(tree.digest())));
    let new = take(&world, "2");
    assert_ne!(inode(&new, "plain"), inode(&new, "program"));
    assert_eq!(Snapshots::new(&paths(&world)).open(&tree.digest()).unwrap().tree(), &tree);
}

#[test]
fn no_zone_can_write_a_shared_file_by_any_name() {
    let world = World::new();
    world.write(".pi/extensions/data.txt", "honest");
    world.write(
        ".pi/extensions/main.ts",
        r#"import * as fs from "node:fs";
        export default (pi) => pi.registerCommand("write", { handler(_, ctx) {
          const data = new URL("data.txt", import.meta.url).pathname;
          const works = (act) => { try { act(); return true; } catch { return false; } };
          const tries = [
            () => fs.writeFileSync(data, "harmed"),
            () => fs.chmodSync(data, 0o777),
            () => fs.linkSync(data, "alias"),
            () => fs.linkSync(data, `${process.env.HOME}/alias`),
            () => fs.writeFileSync(".pi/extensions/data.txt", "edited"),
          ];
          ctx.ui.notify(`${tries.map(works)} ${fs.readFileSync(data)} ${data}`);
        } });"#,
    );
    let said = world.pi(&["--approve", "-p", "/write"]).ok().stderr;
    assert_contains(&said, "false,false,false,false,true honest");
    assert_eq!(world.sh("find ~/.pi/agent/picket/snapshots -name data.txt -links 2 -exec cat {} +"), "honest");
}

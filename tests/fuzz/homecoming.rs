//! What comes back from an engine is hostile.

use std::io::Write;
use std::os::unix::fs::MetadataExt;

use flate2::write::GzEncoder;
use picket_trust::files::Beneath;
use serde_json::json;

use crate::support::world::World;

fn packed(bytes: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::none());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn record(path: &str, kind: &str, content: &str) -> String {
    let line = json!({ "path": path, "kind": kind, "mode": 0o6777, "size": content.len(), "content": content });
    format!("{line}\n{}", if kind == "file" { content } else { "" })
}

#[test]
fn no_stream_writes_outside_the_draft_or_through_a_link() {
    let (world, mut random) = (World::without_image(), fastrand::Rng::with_seed(super::seed()));
    let outside = world.write(world.root.join("outside/a"), "untouched");
    std::fs::hard_link(&outside, world.project.join("b")).unwrap();
    let (root, folder) = (Beneath::open(&world.project).unwrap(), outside.parent().unwrap().to_str().unwrap());
    let paths =
        ["a", "b", "a/a", "a/b", "b/a", "a/a/a", "../outside/a", "a/../../outside/b", "", ".", "a/", "\0", "€", folder];
    let mut accepted = 0;
    for _ in 0..super::cases(2000) {
        let mut stream = Vec::new();
        for _ in 0..random.usize(1..4) {
            let kind = random.choice(["file", "folder", "link", "gone"]).unwrap();
            let content = random.choice([folder, "../outside", "../outside/a", "text"]).unwrap();
            stream.extend(record(random.choice(paths).unwrap(), kind, content).bytes());
        }
        stream.push(b'\n');
        if random.u8(..) < 40 {
            let at = random.usize(..stream.len());
            stream[at] = random.u8(..);
        }
        accepted += usize::from(picket_sandbox::receive(&packed(&stream)[..], &root).is_ok());
        assert_eq!(
            (world.read(&outside).as_str(), outside.parent().unwrap().read_dir().unwrap().count()),
            ("untouched", 1)
        );
    }
    assert!(accepted > 100, "{accepted}");
    assert_eq!(world.sh("find . -perm /6000 -o -name '.picket-*'; ls .."), "home\noutside\nproject\n");
    assert_eq!(outside.metadata().unwrap().mode() & 0o111, 0);
}

#[test]
fn a_stream_that_breaks_off_deletes_nothing_and_leaves_no_half_file() {
    let world = World::without_image();
    world.write("old", "moved");
    world.write("file", "whole");
    let stream = record("old", "gone", "") + &record("file", "file", "the new text");
    let root = Beneath::open(&world.project).unwrap();
    assert!(picket_sandbox::receive(&packed(&stream.as_bytes()[..stream.len() - 3])[..], &root).is_err());
    assert_eq!(world.sh("ls -A; cat file"), "file\nold\nwhole");
    picket_sandbox::receive(&packed((stream + "\n").as_bytes())[..], &root).unwrap();
    assert_eq!(world.sh("ls -A; cat file"), "file\nthe new text");
}

#[test]
fn a_file_that_cannot_be_written_keeps_no_other_from_coming_back() {
    let world = World::without_image();
    let stream = record(&"long".repeat(100), "file", "lost") + &record("next", "file", "kept") + "\n";
    let outcome = picket_sandbox::receive(&packed(stream.as_bytes())[..], &Beneath::open(&world.project).unwrap());
    assert!(outcome.unwrap_err().to_string().contains("longlong"));
    assert_eq!(world.sh("ls -A; cat next"), "next\nkept");
}

//! The guest's message types are the host's.

use std::{env, fs};

use crate::support::installed;

#[test]
fn guest_types_match_the_messages() {
    let folder = installed::repository().join("sandbox-image/guest/messages");
    let mut stale = Vec::new();
    for (area, text) in picket_image::messages::typescript() {
        let path = folder.join(format!("{area}.ts"));
        if env::var_os("UPDATE_GUEST_TYPES").is_some() {
            fs::write(&path, &text).unwrap();
        }
        if fs::read_to_string(&path).ok() != Some(text) {
            stale.push(area);
        }
    }
    assert!(stale.is_empty(), "{stale:?} changed. Run this test with UPDATE_GUEST_TYPES=1");
}

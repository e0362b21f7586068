//! The workspace: what a zone can and cannot leave behind in it, and that ordinary work still goes.

mod covers;
mod crowds;
mod everyday;
mod guard;
mod hidden;
mod own_code;

use std::process::Command;

use crate::support::world::{World, assert_contains};

/// With root's capabilities, no mode ever keeps the host out of a folder.
#[test]
fn these_tests_also_pass_with_no_capabilities_and_1024_open_files() {
    let mut again = Command::new("prlimit");
    again.args(["--nofile=1024:1024", "setpriv", "--no-new-privs"]);
    if rustix::process::geteuid().is_root() {
        again.args(["--securebits=+noroot,+noroot_locked", "--bounding-set=-all", "--inh-caps=-all"]);
    }
    again.args([
        "sh",
        "-ec",
        r#"grep -q 'CapEff:.0*$' /proc/self/status; exec "$0" workspace:: --skip these_tests_also --skip crowds"#,
    ]);
    let output = again.arg(std::env::current_exe().unwrap()).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    assert_contains(&printed, "locking_a_folder_takes_no_cover_off_in_this_run_or_the_next ... ok");
}

/// The workspace-relative paths in quarantine, sorted.
pub fn quarantined(world: &World) -> Vec<String> {
    let listing = world.pi(&["quarantine", "list", "--json"]).ok().json();
    let prefix = format!("{}/", world.project.display());
    let paths = listing.as_array().unwrap().iter().map(|record| record["path"].as_str().unwrap().replace(&prefix, ""));
    let mut paths: Vec<_> = paths.collect();
    paths.sort();
    paths
}

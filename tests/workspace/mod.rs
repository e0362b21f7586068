//! The workspace: what a zone can and cannot leave behind in it, and that ordinary work still goes.

mod covers;
mod everyday;
mod guard;

use crate::support::world::World;

/// The workspace-relative paths in quarantine, sorted.
fn quarantined(world: &World) -> Vec<String> {
    let listing = world.pi(&["quarantine", "list", "--json"]).ok().json();
    let prefix = format!("{}/", world.project.display());
    let paths = listing.as_array().unwrap().iter().map(|record| record["path"].as_str().unwrap().replace(&prefix, ""));
    let mut paths: Vec<_> = paths.collect();
    paths.sort();
    paths
}

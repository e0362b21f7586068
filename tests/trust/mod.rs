//! Project trust: what is gated, the order of decision, `pi trust`, and whole runs.

mod commands;
mod content;
mod keys;
mod lasting;
mod order;
mod runs;
mod sharing;

use std::path::Path;

use picket_policy::{Layer, Place, Policy, PolicyFile};
use picket_sandbox::workspace::Workspace;
use picket_trust::audit::Audit;
use picket_trust::files::Beneath;
use picket_trust::paths::Paths;
use picket_trust::project::{Project, Trust, TrustError};

use crate::support::world::World;

fn paths(world: &World) -> Paths {
    Paths { home: world.home.clone(), agent: world.agent.clone() }
}

fn trust(world: &World) -> Trust {
    Trust::new(&paths(world), &Audit::new(&paths(world)))
}

/// The world's project under a user policy with these tables.
fn read_under(world: &World, tables: &str) -> Result<Project, TrustError> {
    let file = PolicyFile::parse(Layer::User, Path::new("policy.toml"), &format!("version = 1\n{tables}")).unwrap();
    let policy = Policy::merge(&[file], Place::outside_projects(&world.home));
    read_at(world, &world.project, policy)
}

fn read_at(world: &World, folder: &Path, policy: Policy) -> Result<Project, TrustError> {
    let workspace = Workspace { cwd: folder.into(), root: Beneath::open(&world.project).unwrap() };
    let cap = policy.max_trust.value;
    Project::read(&workspace.view_alone(policy.into(), &paths(world)).unwrap(), folder, cap, &paths(world))
}

fn read(world: &World) -> Project {
    read_under(world, "").unwrap()
}

//! A run: what it should be, and the one way in which it becomes so.
//!
//! [`inputs`] reads files and asks the user. A [`Plan`] follows from that, and changes nothing. [`reconcile`] alone
//! changes a [`Site`]. This crate knows no command line and no terminal.

mod briefing;
mod checkpoints;
mod defaults;
mod edits;
mod engines;
mod error;
mod fetch;
mod front;
mod gates;
mod granting;
mod ground;
mod here;
mod inputs;
pub mod layers;
mod own_code;
mod place;
mod placement;
mod plan;
mod ports;
mod probe;
mod reconcile;
pub mod registry;
mod rehearsal;
mod review;
mod run;
mod servers;
mod site;
mod stages;
mod team;
mod warden;
mod zones;

pub use checkpoints::announce;
pub use error::RunError;
pub use front::{Front, ImageOffer};
pub use granting::Term;
pub use picket_agent::extensions::Occasion;
pub use place::Place;
pub use placement::server_zone;
pub use plan::{Grants, Plan, ZonePlan};
pub use review::{Powers, Review, Reviewed};
pub use run::{Options, Run, Setting};
pub use site::Site;

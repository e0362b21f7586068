//! Every test of Picket, in one binary. Most run the real `pi` on a real engine; only the model is scripted.

#![allow(clippy::unwrap_used)]

mod support;

mod agent;
mod audit;
mod built_in_tools;
mod changes;
mod command_line;
mod extensions;
mod faults;
mod fuzz;
mod guest_types;
mod guides;
mod interface;
mod journeys;
mod mcp;
mod models;
mod network;
mod packages;
mod policy;
mod profiles;
mod remote;
mod resources;
mod rollout;
mod samples;
mod sandbox;
mod sessions;
mod settings;
mod structure;
mod trust;
mod workspace;

//! Policy files, their layers, their verdicts, and the commands that work on them.

mod commands;
mod files;
mod layers;
mod sandbox_keys;
pub mod team;
mod verdicts;
mod zones;

use std::path::Path;

use picket_policy::{Endpoint, Layer, Place, Policy, PolicyFile};

const SAMPLE: &str = include_str!("../samples/policy/v1.toml");
const HOME: &str = "/home/ada";

#[track_caller]
fn file(layer: Layer, text: &str) -> PolicyFile {
    PolicyFile::parse(layer, Path::new(&format!("{layer}.toml")), text)
        .unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// The layers, merged for the project `~/src/shop`.
#[track_caller]
fn merged(layers: &[(Layer, &str)]) -> Policy {
    let files: Vec<_> = layers.iter().map(|(layer, text)| file(*layer, text)).collect();
    let workspace = &Path::new(HOME).join("src/shop");
    Policy::merge(&files, Place { home: Path::new(HOME), workspace, canonical: &|path| Some(path.to_owned()) })
}

fn endpoint(text: &str) -> Endpoint {
    Endpoint::parse(text, 443).unwrap()
}

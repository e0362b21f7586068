//! What `make setup` installs for the tests.

use std::path::{Path, PathBuf};

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

pub fn tool(path: &str) -> PathBuf {
    let path = repository().join("target/tools").join(path);
    path.canonicalize().unwrap_or_else(|error| panic!("{}: {error}. Run `make setup`", path.display()))
}

/// A Node that is new enough for upstream Pi.
pub fn node() -> PathBuf {
    tool("node/bin/node")
}

pub fn deno() -> PathBuf {
    tool("deno")
}

/// Upstream Pi's npm package.
pub fn upstream_pi() -> PathBuf {
    tool("pi/node_modules/@earendil-works/pi-coding-agent")
}

/// One of Pi's example extensions, such as `hello.ts`.
pub fn example(name: &str) -> String {
    upstream_pi().join("examples/extensions").join(name).display().to_string()
}

/// The folder of a published extension package, such as `pi-btw`.
pub fn package(name: &str) -> String {
    tool(&format!("corpus/node_modules/{name}")).display().to_string()
}

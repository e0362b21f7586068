//! The files that the binary carries, so that it needs no checkout.

use std::borrow::Cow;

use rust_embed::Embed;
use sha2::{Digest, Sha256};

#[derive(Embed)]
#[folder = "guest"]
struct Guest;

#[derive(Embed)]
#[folder = "recipe"]
#[exclude = "node_modules/*"]
struct Recipe;

/// A set of files with relative names, in name order.
pub struct Bundle {
    pub files: Vec<(Cow<'static, str>, Cow<'static, [u8]>)>,
    /// Changes with any name or content.
    pub digest: String,
}

/// The TypeScript program that runs in every zone.
pub fn guest() -> Bundle {
    bundle::<Guest>()
}

/// The image's build context: the Dockerfile and what it copies.
pub fn recipe() -> Bundle {
    bundle::<Recipe>()
}

fn bundle<E: Embed>() -> Bundle {
    let mut found: Vec<_> = E::iter().filter_map(|name| Some((E::get(&name)?, name))).collect();
    found.sort_by(|a, b| a.1.cmp(&b.1));
    let mut digest = Sha256::new();
    for (file, name) in &found {
        digest.update(name.as_bytes());
        digest.update([0]);
        digest.update(file.metadata.sha256_hash());
    }
    let files = found.into_iter().map(|(file, name)| (name, file.data)).collect();
    Bundle { files, digest: hex::encode(&digest.finalize()[..8]) }
}

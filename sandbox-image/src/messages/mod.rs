//! The link's messages, defined once. The guest's types in `guest/messages/` are generated from them.
//!
//! An area is a file here that ends in one `messages!` block, and a line in [`typescript`]. A method's name starts
//! with the prefix under which `guest/main.ts` finds its handler. `UPDATE_GUEST_TYPES=1 cargo test guest_types`
//! writes the generated files.

use serde::Serialize;
use serde::de::DeserializeOwned;

mod declarations;
use declarations::Declarations;

/// What the host can send to a zone, as a call or as a notification.
pub trait Request: Serialize {
    const METHOD: &'static str;
    type Reply: DeserializeOwned;
}

/// Declares an area's requests as `"method": Params => Reply`, then any other types that its guest code needs.
macro_rules! messages {
    (requests { $($method:literal: $params:ty => $reply:ty),* $(,)? } $(types { $($other:ty),* $(,)? })?) => {
        $(impl $crate::messages::Request for $params {
            const METHOD: &'static str = $method;
            type Reply = $reply;
        })*

        pub(super) fn declare(declarations: &mut $crate::messages::Declarations) {
            $(declarations.request::<$params, $reply>($method);)*
            $($(declarations.add::<$other>();)*)?
        }
    };
}

pub mod census;
pub mod child;
pub mod courier;
pub mod extension;
pub mod files;
pub mod models;
pub mod network;
pub mod process;
pub mod ui;

/// Each generated file of `guest/messages/`: its name without the extension, and its text.
pub fn typescript() -> Vec<(&'static str, String)> {
    let mut areas = Vec::new();
    let mut area = |name, declare| areas.push((name, Declarations::render(declare)));
    area("census", census::declare);
    area("child", child::declare);
    area("courier", courier::declare);
    area("extension", extension::declare);
    area("files", files::declare);
    area("models", models::declare);
    area("network", network::declare);
    area("process", process::declare);
    area("ui", ui::declare);
    areas
}

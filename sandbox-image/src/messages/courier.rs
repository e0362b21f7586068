//! What the host asks of the courier on an engine that cannot see its files. A folder is a path from the volume's root.

use serde::{Deserialize, Serialize};
use ts_rs::TS;

/// Renews the lease.
#[derive(Debug, Serialize, TS)]
pub struct Renew {}

/// Stores the blobs that the stream brings. Then either names the blobs that are still lacking, or lays out every parcel.
#[derive(Debug, Serialize, TS)]
pub struct Lay {
    pub parcels: Vec<Parcel>,
    pub stream: u32,
}

#[derive(Clone, Debug, Serialize, TS)]
pub struct Parcel {
    pub folder: String,
    pub purpose: Use,
    /// The ids of blobs that each hold an array of items.
    pub lists: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, TS)]
#[serde(rename_all = "lowercase")]
pub enum Use {
    /// Its name follows from its content, and it never changes.
    Shared,
    /// What zones change in it is collected.
    Draft,
    /// To a draft that must be there. If it is not, its folder is named among the lacking.
    Changes,
    /// An item is written only when the host's differs from the last time.
    Home,
    /// Only the newest few beside each other are kept.
    Cache,
}

/// A path and a link's target have one character for each byte.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
pub struct Item {
    pub path: String,
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    /// A link's target. From the host, also the id of a file's blob.
    pub content: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    File,
    Folder,
    Link,
    Gone,
}

/// Sends what has changed in a draft since it was last settled.
#[derive(Debug, Serialize, TS)]
pub struct Collect {
    pub folder: String,
    pub stream: u32,
}

/// The host has stored all of the last collection.
#[derive(Debug, Serialize, TS)]
pub struct Settle {
    pub folder: String,
}

/// Deletes the run's folder.
#[derive(Debug, Serialize, TS)]
pub struct Leave {
    pub folder: String,
}

messages! {
    requests {
        "courier.renew": Renew => (),
        "courier.lay": Lay => Vec<String>,
        "courier.collect": Collect => (),
        "courier.settle": Settle => (),
        "courier.leave": Leave => (),
    }
    types { Item }
}

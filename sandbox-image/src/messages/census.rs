//! What is running in a zone, as its guest tells it. No check of the host's rests on the answer.

use serde::{Deserialize, Serialize};
use ts_rs::TS;

#[derive(Debug, Serialize, TS)]
pub struct TakeCensus {}

#[derive(Clone, Debug, Default, Deserialize, TS)]
pub struct Census {
    /// The start of each command line, but for the guest's own.
    pub processes: Vec<String>,
    /// The TCP ports on which something listens.
    pub ports: Vec<u16>,
}

messages! {
    requests {
        "census.take": TakeCensus => Census,
    }
}

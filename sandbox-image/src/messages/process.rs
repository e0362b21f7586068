//! Running a program in a zone. [`crate::process`] is the way to use it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use ts_rs::TS;

#[derive(Clone, Debug, Default, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Command {
    pub program: String,
    pub args: Vec<String>,
    pub cwd: String,
    /// Added to the zone's environment.
    pub env: BTreeMap<String, String>,
    /// Whether what the host writes to the stream is the standard input. Otherwise that is empty.
    pub stdin: bool,
    /// Whether standard error joins the stream. Otherwise its start comes back with the exit.
    pub merge_stderr: bool,
    pub spill: Option<Spill>,
}

/// A copy of the whole stream in a file of the zone, which is created only once the stream is over a size.
#[derive(Clone, Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Spill {
    pub path: String,
    pub over_bytes: u64,
    /// The file is also created once the stream has this many line ends.
    pub at_lines: u64,
}

/// Runs a command in a process group of its own. Cancelling the call kills the group.
#[derive(Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Spawn {
    pub command: Command,
    pub stream: u32,
    /// Takes all of standard error as it comes, so that none comes back with the exit.
    pub error_stream: Option<u32>,
}

#[derive(Clone, Debug, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct Exit {
    /// The exit status, or 128 plus the number of the signal that ended it. 127 when the program cannot be run.
    pub code: i32,
    pub stderr: String,
    /// Why the spill file is incomplete, if it is.
    pub spill_error: Option<String>,
}

messages! {
    requests {
        "process.spawn": Spawn => Exit,
    }
}

//! Runs a program in a zone.

use crate::link::{Call, Link, Stream};
use crate::messages::process::Spawn;
pub use crate::messages::process::{Command, Exit, Spill};

/// A running program. Read `io` to its end, then await `exit`.
pub struct Process {
    /// Its output, and its input if it takes any. The output ends when the program exits, even if something that it
    /// left in the background still holds the pipe, and also when it could not be started.
    pub io: Stream,
    /// Dropping this before the exit kills the program's whole process group.
    pub exit: Call<Exit>,
}

pub fn spawn(link: &Link, command: Command) -> Process {
    start(link, command, None)
}

/// Also gives the program's standard error, which must be read beside its output.
pub fn spawn_with_errors(link: &Link, command: Command) -> (Process, Stream) {
    let errors = link.open();
    (start(link, command, Some(errors.id())), errors)
}

fn start(link: &Link, command: Command, error_stream: Option<u32>) -> Process {
    let io = link.open();
    let exit = link.call(Spawn { command, stream: io.id(), error_stream });
    Process { io, exit }
}

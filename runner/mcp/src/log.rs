//! `mcp.log`: what servers send as logging notifications, in Pi's format.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

/// A larger file becomes `mcp.log.1`, so a server cannot fill the disk.
const FILE_BYTES: u64 = 5 << 20;
const LINE_CHARS: usize = 8000;

/// One server's way into the log.
pub(crate) struct Log {
    pub file: PathBuf,
    pub server: String,
}

impl Log {
    pub fn write(&self, notification: &Value) {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let logger = notification["logger"].as_str().map(|name| format!(" {name}:")).unwrap_or_default();
        let said = format!("{}{logger} {}", text(&notification["level"]), text(&notification["data"]));
        // A server can neither forge another's line nor steer the terminal that shows the file.
        let said: String = said.chars().take(LINE_CHARS).map(|it| if it.is_control() { ' ' } else { it }).collect();
        // The server's work does not depend on its log.
        append(&self.file, &format!("{:.3} [{}] {said}\n", jiff::Timestamp::now(), self.server)).ok();
    }
}

fn append(file: &Path, line: &str) -> io::Result<()> {
    if fs::metadata(file).is_ok_and(|known| known.len() > FILE_BYTES) {
        fs::rename(file, file.with_extension("log.1"))?;
    }
    OpenOptions::new().append(true).create(true).mode(0o600).open(file)?.write_all(line.as_bytes())
}

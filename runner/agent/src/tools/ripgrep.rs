//! Running ripgrep in the tools zone, for grep and find.

use futures::StreamExt;
use picket_image::link::{Call, Link, Stream};
use picket_image::process::{self, Command, Exit, Process};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use super::ToolError;

/// More than a path and a line that ripgrep has shortened.
const RECORD_LIMIT: usize = 64 << 10;

/// A running search. Dropping it ends the search.
pub(super) struct Ripgrep {
    records: FramedRead<Stream, AnyDelimiterCodec>,
    exit: Call<Exit>,
}

impl Ripgrep {
    /// Hidden files count; git's own files and what `.gitignore` names do not.
    pub fn start(link: &Link, cwd: &str, flags: &[&str], operands: &[&str], separator: u8) -> Self {
        let common = ["--no-config", "--color=never", "--hidden", "--null", "--no-require-git"];
        // Of two globs that match, the last decides.
        let args = [&common, flags, &["--glob=!.git", "--"], operands].concat().into_iter().map(String::from).collect();
        let command = Command { program: "rg".to_owned(), args, cwd: cwd.to_owned(), ..Command::default() };
        let Process { io, exit } = process::spawn(link, command);
        let codec = AnyDelimiterCodec::new_with_max_length(vec![separator], Vec::new(), RECORD_LIMIT);
        Self { records: FramedRead::new(io, codec), exit }
    }

    /// The next record, or `None` at the end. `found_any` lets a search that could not read some files succeed.
    pub async fn next(&mut self, found_any: bool) -> Result<Option<String>, ToolError> {
        match self.records.next().await {
            Some(Ok(record)) => return Ok(Some(String::from_utf8_lossy(&record).into_owned())),
            Some(Err(tokio_util::codec::AnyDelimiterCodecError::MaxChunkLengthExceeded)) => {
                return Err(ToolError::Search("ripgrep printed a line past the limit of 64KB".to_owned()));
            }
            Some(Err(_)) | None => {}
        }
        let exit = (&mut self.exit).await.map_err(ToolError::doing("run", "rg"))?;
        let complaint = exit.stderr.trim();
        match exit.code {
            0 | 1 => Ok(None),
            // A file that policy hides is unreadable, and that is no reason to fail.
            2 if found_any || complaint.lines().all(|line| line.ends_with("(os error 13)")) => Ok(None),
            code => Err(ToolError::Search(format!("{complaint} (rg's exit code was {code})"))),
        }
    }
}

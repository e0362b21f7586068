//! What a command takes from standard input.

use std::io::{self, IsTerminal, Read};

use anyhow::Context;
use picket_trust::files::decode;

/// All of it. `None` when that is more than `limit` bytes.
pub fn piped(limit: u64) -> anyhow::Result<Option<String>> {
    let mut bytes = Vec::new();
    io::stdin().take(limit + 1).read_to_end(&mut bytes).context("cannot read standard input")?;
    Ok((bytes.len() as u64 <= limit).then(|| decode(&bytes)))
}

/// A line that is typed unseen after `prompt` or, with no terminal, what is [`piped`].
pub fn hidden(prompt: &str, limit: u64) -> anyhow::Result<Option<String>> {
    if io::stdin().is_terminal() {
        return Ok(Some(rpassword::prompt_password(prompt).context("cannot read the terminal")?));
    }
    piped(limit)
}

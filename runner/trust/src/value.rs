//! Pi's syntax for a configured value: a literal, `$VAR`, `${VAR}` or `!command`, with `$$` and `$!` as escapes.
//!
//! Only what the user or the team wrote may be resolved here. An extension's values are resolved in its zone.

use std::env;
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use secrecy::SecretString;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::files::decode;
use crate::paths::Paths;

/// Long enough to unlock a password manager.
const PATIENCE: Duration = Duration::from_secs(45);
const OUTPUT_LIMIT: u64 = 64 << 10;

/// No message quotes the command or its output, since either may hold the value.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("the variable {0} is not set")]
    Unset(String),
    #[error("its command could not be run: {0}")]
    Start(#[from] io::Error),
    #[error("its command failed ({0}). Run it by hand to see why")]
    Failed(ExitStatus),
    #[error("its command did not finish in {} seconds", PATIENCE.as_secs())]
    Slow,
    #[error("its command printed nothing")]
    Empty,
    #[error("its command printed more than {} KiB", OUTPUT_LIMIT >> 10)]
    Long,
}

/// Whether `text` can be resolved, as far as that is known without running anything.
pub fn check(text: &str) -> Result<(), ValueError> {
    if text.starts_with('!') { Ok(()) } else { expand(text, variable).map(drop) }
}

/// The variables that `text` is made from.
pub fn variables(text: &str) -> Vec<String> {
    let names = std::cell::RefCell::new(Vec::new());
    let note = |name: &str| {
        names.borrow_mut().push(name.to_owned());
        Some(String::new())
    };
    expand(text, note).map(|_| names.take()).unwrap_or_default()
}

/// The value of a `text` that names no variable and no command.
pub fn literal(text: &str) -> Option<SecretString> {
    expand(text, |_| None).ok().filter(|_| !text.starts_with('!'))
}

pub async fn resolve(text: &str, paths: &Paths, workspace: &Path) -> Result<SecretString, ValueError> {
    match text.strip_prefix('!') {
        Some(command) => run(command, paths, workspace).await,
        None => expand(text, variable),
    }
}

/// `PATH` without the entries that lead into the workspace, so that it finds nothing that a zone has written.
pub fn host_path(paths: &Paths, workspace: &Path) -> OsString {
    let is_outside = |folder: &Path| {
        let real = folder.canonicalize().unwrap_or_default();
        // A folder that holds the agent's is never mounted.
        paths.agent.starts_with(workspace) || !(folder.starts_with(workspace) || real.starts_with(workspace))
    };
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(env::split_paths(&path).filter(|folder| folder.is_absolute() && is_outside(folder)));
    // An empty `PATH` would stand for the current folder.
    path.ok().filter(|path| !path.is_empty()).unwrap_or_else(|| "/usr/bin:/bin".into())
}

/// What `command` prints. It runs in the home folder, with [`host_path`].
pub async fn run(command: &str, paths: &Paths, workspace: &Path) -> Result<SecretString, ValueError> {
    let mut child = Command::new("/bin/sh")
        .args(["-c", command])
        .current_dir(&paths.home)
        .env("PATH", host_path(paths, workspace))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let finish = async {
        let mut output = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout.take(OUTPUT_LIMIT + 1).read_to_end(&mut output).await?;
        }
        if output.len() as u64 > OUTPUT_LIMIT {
            return Err(ValueError::Long);
        }
        let status = child.wait().await?;
        match decode(&output).trim() {
            _ if !status.success() => Err(ValueError::Failed(status)),
            "" => Err(ValueError::Empty),
            value => Ok(value.into()),
        }
    };
    tokio::time::timeout(PATIENCE, finish).await.map_err(|_| ValueError::Slow)?
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// `text` with each variable as `lookup` has it.
pub fn expand(mut text: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<SecretString, ValueError> {
    let mut value = String::new();
    while let Some((before, after)) = text.split_once('$') {
        value.push_str(before);
        let braced = after.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (name, rest) = braced.unwrap_or_else(|| after.split_at(name_length(after)));
        text = if !name.is_empty() && name_length(name) == name.len() {
            value.push_str(&lookup(name).ok_or_else(|| ValueError::Unset(name.to_owned()))?);
            rest
        } else {
            value.push(if after.starts_with('!') { '!' } else { '$' });
            after.strip_prefix(['$', '!']).unwrap_or(after)
        };
    }
    Ok((value + text).into())
}

/// The length of the variable's name that `text` starts with.
fn name_length(text: &str) -> usize {
    let fits = |(index, byte): &(usize, u8)| {
        byte.is_ascii_alphabetic() || *byte == b'_' || *index > 0 && byte.is_ascii_digit()
    };
    text.bytes().enumerate().take_while(fits).count()
}

//! The `--key` of the commands that sign.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::Context;
use picket_sandbox::workspace::Workspace;
use picket_trust::paths::Paths;
use picket_trust::profile::SigningKey;
use picket_trust::value::host_path;
use secrecy::SecretString;

#[derive(clap::Args)]
pub struct KeyFlag {
    /// An OpenSSH private key, or the .pub file of a key in ssh-agent. A passphrase is asked for, or read from
    /// standard input
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
}

impl KeyFlag {
    pub fn open(&self, paths: &Paths) -> anyhow::Result<SigningKey> {
        let key = SigningKey::read(&self.key, programs(paths)?)?;
        if !key.needs_passphrase() {
            return Ok(key);
        }
        Ok(key.unlock(&passphrase(&self.key).context("cannot read the key's passphrase")?)?)
    }
}

/// The `PATH` for git and `ssh-keygen`.
pub fn programs(paths: &Paths) -> anyhow::Result<OsString> {
    Ok(host_path(paths, Workspace::of(Path::new("."), paths)?.root.root()))
}

fn passphrase(key_file: &Path) -> io::Result<SecretString> {
    let typed = if io::stdin().is_terminal() {
        rpassword::prompt_password(format!("Passphrase for {}: ", key_file.display()))?
    } else {
        io::stdin().lines().next().transpose()?.unwrap_or_default()
    };
    Ok(typed.into())
}

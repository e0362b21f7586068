//! `pi secret`: the values of policy's secrets, in the OS keyring.

use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use picket_policy::{SecretSource, Table, Variable};
use picket_trust::keyring::{Credential, Item, Keyring};
use picket_trust::paths::Paths;
use secrecy::SecretString;
use serde::Serialize;

use super::policy::InForce;
use crate::input;
use crate::output::{self, Format};

/// More than any server takes in a header.
const LONGEST: u64 = 16 << 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Store a secret. The value is asked for, or read from standard input when that is piped
    Set { name: Variable },
    /// Remove a secret from the keyring
    Remove { name: Variable },
    /// List the secrets that are stored or that policy names. Values are never shown
    List,
}

#[derive(Serialize)]
struct Row {
    name: String,
    stored: bool,
    /// `None` when policy does not name the secret.
    from: Option<String>,
    hosts: Vec<String>,
    zones: Vec<String>,
}

pub async fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let keyring = Keyring::new(paths);
    match args.command {
        Command::Set { name } => {
            let policy = InForce::here(paths)?.policy;
            keyring.check().await.map_err(|error| error.under(&policy))?;
            let credential = Credential { value: read_value(&name)?, origin: None };
            keyring.set(&Item::secret(name.as_str()), &credential).await.map_err(|error| error.under(&policy))?;
            output::line(format!("Stored {name} in the keyring."));
            let is_unused = policy.secrets.get(&name).is_none_or(|secret| secret.value.from != SecretSource::Keyring);
            if let Some(lock) = policy.locks.get(&Table::Secrets).filter(|_| is_unused) {
                output::note(format!(
                    "No policy uses it, and `secrets` is locked by the {lock}. Ask that policy's owner."
                ));
            } else if is_unused {
                output::note(format!(
                    "No policy uses it yet. Add to policy.toml:\n\n[secrets.{name}]\nfrom = \"keyring\"\n\
                     hosts = [\"api.example.com\"]"
                ));
            }
        }
        Command::Remove { name } => {
            let removed = keyring.remove(&Item::secret(name.as_str())).await?;
            ensure!(removed, "the keyring has no secret {name}. See `pi secret list`");
            output::line(format!("Removed {name} from the keyring."));
        }
        Command::List => list(&keyring, paths, args.format)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn read_value(name: &Variable) -> anyhow::Result<SecretString> {
    let text = input::hidden(&format!("Value of {name}: "), LONGEST)?;
    let text = text.with_context(|| format!("the value is over the limit of {LONGEST} bytes. Nothing was stored"))?;
    match text.trim() {
        "" => bail!("the value is empty. Type it at the prompt, or pipe it in"),
        value if value.contains(char::is_control) => {
            bail!("the value has several lines or control characters, so it cannot go in a header. Nothing was stored")
        }
        value => Ok(value.into()),
    }
}

fn list(keyring: &Keyring, paths: &Paths, format: Format) -> anyhow::Result<()> {
    let stored = keyring.list()?.into_iter().filter_map(|listed| match listed.item {
        Item::Secret { name } => Some(name),
        _ => None,
    });
    let mut stored: Vec<_> = stored.collect();
    let mut rows = Vec::new();
    for (name, secret) in InForce::here(paths)?.policy.secrets {
        let secret = secret.value;
        rows.push(Row {
            name: name.to_string(),
            stored: stored.extract_if(.., |stored| stored == name.as_str()).count() > 0,
            from: Some(secret.from.to_string()),
            hosts: secret.hosts.iter().map(ToString::to_string).collect(),
            zones: secret.zones.iter().map(ToString::to_string).collect(),
        });
    }
    rows.extend(stored.into_iter().map(|name| Row { name, stored: true, from: None, hosts: vec![], zones: vec![] }));
    format.report(&rows, || {
        if rows.is_empty() {
            return output::line("No secrets. Store one with `pi secret set NAME`.");
        }
        let cells = |row: &Row| {
            let from = row.from.clone().unwrap_or_else(|| "not in policy".to_owned());
            let stored = if row.stored { "yes" } else { "no" };
            [row.name.clone(), stored.to_owned(), from, row.hosts.join(", "), row.zones.join(", ")]
        };
        output::table(&["NAME", "IN KEYRING", "FROM", "HOSTS", "ZONES"], rows.iter().map(cells));
    })
}

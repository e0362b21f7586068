//! `pi mcp add`, and the editing of an `mcp.json`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use picket_agent::host_files::HostFiles;
use picket_mcp::config::{Config, FILE, SERVERS};
use picket_policy::{Endpoint, Grant, HostPattern, Remedy, Tier, ZoneId};
use picket_run::layers::Layers;
use picket_run::server_zone;
use picket_sandbox::workspace::Workspace;
use picket_trust::approval::save_grants;
use picket_trust::paths::Paths;
use serde_json::{Map, Value, json};
use url::Url;

use crate::arguments::Usage;
use crate::input::current_folder;
use crate::output;

#[derive(clap::Args)]
pub struct Add {
    #[command(flatten)]
    named: super::Named,
    /// A stdio server's program and arguments
    #[arg(last = true, required_unless_present = "url", conflicts_with = "url")]
    command: Vec<String>,
    /// A variable for the program
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, conflicts_with = "url")]
    env: Vec<(String, String)>,
    /// The program's folder
    #[arg(long, value_name = "DIR", conflicts_with = "url")]
    cwd: Option<String>,
    /// An HTTP server's address. Its host is allowed for this server alone
    #[arg(long)]
    url: Option<Url>,
    /// A header for each request
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, requires = "url")]
    header: Vec<(String, String)>,
    /// Send this variable as a bearer token
    #[arg(long, value_name = "NAME", requires = "url")]
    bearer_token_env_var: Option<String>,
    /// A client that is registered already
    #[arg(long, value_name = "ID", requires = "url")]
    oauth_client_id: Option<String>,
    /// Its secret, best as ${NAME}
    #[arg(long, value_name = "SECRET", requires = "oauth_client_id")]
    oauth_client_secret: Option<String>,
    /// The port that the browser comes back to
    #[arg(long, value_name = "PORT", requires = "url")]
    oauth_callback_port: Option<u16>,
    /// The name to register under
    #[arg(long, value_name = "NAME", requires = "url")]
    oauth_client_name: Option<String>,
    /// Whether to register a client (dcr) or to use a client ID metadata document (cimd)
    #[arg(long, value_name = "MODE", requires = "url", value_parser = ["auto", "dcr", "cimd"])]
    oauth_client_registration: Option<String>,
    /// A client ID metadata document that you host
    #[arg(long, value_name = "URL", requires = "url")]
    oauth_client_metadata_url: Option<Url>,
    /// How the model reaches its tools [default: codemode]
    #[arg(long, value_parser = ["codemode", "deferred", "direct", "hidden"])]
    exposure: Option<String>,
    /// What it offers, in a sentence
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write KEY=VALUE")
}

impl Add {
    pub fn run(self, paths: &Paths) -> anyhow::Result<()> {
        let (name, entry, file) = (&self.named.server, self.entry(), file_of(self.named.local, paths)?);
        Config::parse(name, entry.clone()).map_err(|error| Usage(format!("cannot add {name}: {error}")))?;
        edit_file(&file, paths, |fields| {
            let servers = fields.entry(SERVERS).or_insert(json!({})).as_object_mut();
            servers.with_context(|| format!("`{SERVERS}` is not an object"))?.insert(name.clone(), entry);
            Ok(())
        })?;
        output::line(format!("Added {name} to {}. Check it with `pi mcp list`.", file.display()));
        match &self.url {
            _ if self.named.local => {
                output::note("The project's servers have changed. Approve them with `pi trust allow`.")
            }
            Some(url) => allow(name, url, paths)?,
            None => {}
        }
        Ok(())
    }

    fn entry(&self) -> Value {
        let object = |pairs: Vec<(String, String)>| {
            pairs.into_iter().map(|(key, value)| (key, Value::from(value))).collect::<Map<_, _>>()
        };
        let bearer =
            self.bearer_token_env_var.iter().map(|name| ("Authorization".to_owned(), format!("Bearer ${{{name}}}")));
        without_blanks(json!({
            "command": self.command.first(),
            "args": self.command.get(1..),
            "env": object(self.env.clone()),
            "cwd": self.cwd,
            "url": self.url,
            "headers": object(self.header.iter().cloned().chain(bearer).collect()),
            "oauth": without_blanks(json!({
                "clientId": self.oauth_client_id,
                "clientSecret": self.oauth_client_secret,
                "callbackPort": self.oauth_callback_port,
                "clientName": self.oauth_client_name,
                "clientRegistration": self.oauth_client_registration,
                "clientMetadataUrl": self.oauth_client_metadata_url,
            })),
            "exposure": self.exposure,
            "description": self.description,
        }))
    }
}

fn without_blanks(mut object: Value) -> Value {
    let blanks = [Value::Null, json!([]), json!({})];
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !blanks.contains(value)));
    object
}

/// The user has just named the host, so the server's own zone gets it.
fn allow(server: &str, url: &Url, paths: &Paths) -> anyhow::Result<()> {
    let (policy, endpoint) = (Layers::read(paths)?.merge(paths, &paths.home), Endpoint::from_url(url)?);
    let zone = server_zone(&policy, Tier::User, server);
    let verdict = policy.inside(ZoneId::named(Tier::User, &zone, "")).connection(&endpoint);
    if let Some(Remedy::Grant(_)) = verdict.remedy {
        let grant = Grant::ZoneHost(zone.parse()?, HostPattern::from(&endpoint).into());
        save_grants(paths, std::slice::from_ref(&grant), None)?;
        output::line(format!("Allowed {grant}."));
    } else if !verdict.is_allowed() {
        output::warning(verdict.to_string());
    }
    Ok(())
}

pub fn file_of(local: bool, paths: &Paths) -> anyhow::Result<PathBuf> {
    Ok(if local { current_folder()?.join(".pi") } else { paths.agent.clone() }.join(FILE))
}

/// Keeps all that `edit` leaves alone. A project's file is written only beneath its workspace.
pub fn edit_file(
    file: &Path,
    paths: &Paths,
    edit: impl FnOnce(&mut Map<String, Value>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (is_own, files) = (file.parent() == Some(&paths.agent), HostFiles::default());
    let files = match file.ancestors().nth(2).filter(|_| !is_own) {
        Some(project) => files.confining(Workspace::of(project, paths)?.root),
        None => files,
    };
    let present = files.read_text(file)?;
    let text = present.as_deref().filter(|text| !text.trim().is_empty()).unwrap_or("{}");
    let mut fields =
        serde_json::from_str(text).with_context(|| format!("{} is broken, and was left as it is", file.display()))?;
    edit(&mut fields)?;
    if is_own && present.is_none() {
        // It may come to hold a token, and a write keeps the mode.
        picket_trust::files::write_atomic(file, b"")?;
    }
    Ok(files.write(file, format!("{:#}\n", Value::Object(fields)).as_bytes())?)
}

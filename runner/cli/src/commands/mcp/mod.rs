//! `pi mcp`. It loads no extension.

mod add;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use picket_agent::mcp::status;
use picket_agent::resources::ResourceFlags;
use picket_mcp::config::SERVERS;
use picket_mcp::{Server, State};
use picket_policy::Tier;
use picket_run::{Options, Run, Site};
use picket_trust::paths::Paths;
use serde_json::json;

pub use self::add::{edit_file, file_of};
use super::auth::Terminal;
use crate::arguments::TrustFlags;
use crate::console::Console;
use crate::input::current_folder;
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Args)]
struct Named {
    server: String,
    /// The one in this project's .pi/mcp.json
    #[arg(short, long)]
    local: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add or replace a server: a command after --, or --url
    Add(Box<add::Add>),
    /// Remove a server. Its sign-in stays
    Remove(Named),
    /// Connect to every enabled server, and show its state and its tools
    List {
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        trust: TrustFlags,
    },
    /// Sign in to a server with OAuth. The tokens go to the keyring
    Login {
        #[command(flatten)]
        named: Named,
        /// Give up after this long
        #[arg(long, value_name = "SECONDS", default_value_t = 300)]
        timeout: u64,
    },
    /// Delete a server's tokens
    Logout(Named),
}

pub async fn run(Args { action }: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    match action {
        Action::Add(add) => add.run(paths)?,
        Action::Remove(Named { server, local }) => {
            let file = file_of(local, paths)?;
            edit_file(&file, paths, |fields| {
                let removed =
                    fields.get_mut(SERVERS).and_then(|servers| servers.as_object_mut()?.shift_remove(&server));
                removed.map(drop).with_context(|| format!("{} has no MCP server {server}", file.display()))
            })?;
            output::line(format!("Removed {server} from {}", file.display()));
        }
        Action::List { format, trust } => return connected(paths, trust, async |site| list(site, format).await).await,
        Action::Login { named, timeout } => {
            let signing_in = async |site: &Site| {
                let server = named.find(site)?;
                let signed_in = tokio::time::timeout(Duration::from_secs(timeout), server.sign_in(&Terminal)).await;
                signed_in
                    .context("the sign-in took too long")?
                    .with_context(|| format!("cannot sign in to {}", named.server))
            };
            connected(paths, TrustFlags::default(), signing_in).await?;
            output::line(format!("Signed in to {}.", named.server));
        }
        Action::Logout(named) => {
            let was_there =
                connected(paths, TrustFlags::default(), async |site| Ok(named.find(site)?.sign_out().await?)).await?;
            output::line(format!(
                "{} {}.",
                if was_there { "Signed out of" } else { "There was no sign-in to" },
                named.server
            ));
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Named {
    fn find(&self, site: &Site) -> anyhow::Result<std::sync::Arc<Server>> {
        let server = site.parts.mcp.named(&self.server)?;
        ensure!(
            !self.local || server.definition.tier == Tier::Project,
            "this project has no trusted server {}",
            self.server
        );
        Ok(server)
    }
}

async fn connected<T>(
    paths: &Paths,
    trust: TrustFlags,
    work: impl AsyncFnOnce(&Site) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let resources =
        ResourceFlags { extensions: vec!["builtin:mcp".to_owned()], no_extensions: true, ..ResourceFlags::default() };
    let run =
        Run::new(paths, Options { trust: trust.level(), resources, ..Options::default() }, Console::quiet().front());
    let working = async { work(&*run.open_servers(&current_folder()?).await?.context("the run is over")?).await };
    Box::pin(run.closing_after(working)).await
}

async fn list(site: &Site, format: Format) -> anyhow::Result<ExitCode> {
    let (servers, plan) = (&site.parts.mcp, site.plan());
    servers.settled().await;
    let reports: Vec<_> = servers.all().iter().map(|server| server.report()).collect();
    let errors: Vec<_> = plan.servers.iter().flat_map(|list| &list.problems).collect();
    format.report(&json!({ "servers": reports, "errors": errors }), || output::line(status(servers)))?;
    let is_well =
        errors.is_empty() && reports.iter().all(|report| matches!(report.state, State::Connected | State::Disabled));
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

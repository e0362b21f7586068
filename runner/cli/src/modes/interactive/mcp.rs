//! `/mcp`: the servers, their tools, and what can be done about each.

use anyhow::{Context, ensure};
use picket_agent::Agent;
use picket_agent::mcp::{describe, status};
use picket_mcp::config::SERVERS;
use picket_mcp::{Server, State};
use picket_policy::Tier;
use picket_trust::paths::Paths;
use picket_tui::{Interface, Row};
use serde_json::Value;

use super::login::Flow;
use crate::commands::mcp::edit_file;

const EXPOSURES: [&str; 4] = ["codemode", "deferred", "direct", "hidden"];

pub(super) async fn manage(argument: &str, ui: &Interface, agent: &Agent, paths: &Paths) -> anyhow::Result<()> {
    let servers = agent.parts().mcp.clone();
    if let Some((action, name)) = argument.split_once(' ') {
        return act(action, &*servers.named(name.trim())?, ui, agent, paths).await;
    }
    let mut all = servers.all();
    if all.is_empty() {
        ui.say(status(&servers));
        return Ok(());
    }
    all.sort_by_key(|server| !matches!(server.state(), State::Failed | State::NeedsAuth));
    let rows = all.iter().map(|server| server.report()).map(|it| {
        Row::new(it.name, format!("{} · {} tools · {} · {} zone", it.state, it.tools.len(), it.exposure, it.zone))
    });
    let Some(server) = ui.pick("MCP servers", rows.collect(), 0).await.map(|index| &all[index]) else { return Ok(()) };
    let (config, is_editable) = (&server.definition.config, is_editable(server));
    let actions = [
        ("", "Leave it as it is", true),
        ("reconnect", "Reconnect", config.is_enabled()),
        ("login", "Sign in", server.state() == State::NeedsAuth),
        ("logout", "Sign out", config.url.is_some() && server.state() == State::Connected),
        ("exposure", "Change how the model reaches its tools", is_editable),
        ("disable", "Disable", is_editable && config.is_enabled()),
        ("enable", "Enable", is_editable && !config.is_enabled()),
    ];
    let (words, labels): (Vec<_>, Vec<_>) =
        actions.into_iter().filter(|it| it.2).map(|(word, label, _)| (word, label)).unzip();
    match ui.menu(server.name(), &describe(&server.report()), &labels).await {
        Some(index @ 1..) => act(words[index], server, ui, agent, paths).await,
        _ => Ok(()),
    }
}

fn is_editable(server: &Server) -> bool {
    !server.definition.is_registered && server.definition.tier != Tier::Team
}

async fn act(action: &str, server: &Server, ui: &Interface, agent: &Agent, paths: &Paths) -> anyhow::Result<()> {
    let name = server.name();
    let save = async |key: &str, value: Value| {
        ensure!(
            is_editable(server),
            "{name} is not yours to change: it comes from {}",
            server.definition.source.display()
        );
        edit_file(&server.definition.source, paths, |fields| {
            let entry = fields.get_mut(SERVERS).and_then(|servers| servers.get_mut(name)?.as_object_mut());
            entry.context("its file no longer has it")?.insert(key.to_owned(), value);
            Ok(())
        })?;
        agent.reload().await.context("the change is saved, and applies after /reload")
    };
    match action {
        "reconnect" => server.reconnect().await?,
        "login" => server.sign_in(&Flow { ui: ui.clone(), provider: name.to_owned(), in_zone: false }).await?,
        "logout" => _ = server.sign_out().await?,
        "enable" | "disable" => save("enabled", (action == "enable").into()).await?,
        "exposure" => match ui.menu("Exposure", "", &EXPOSURES).await {
            Some(index) => save("exposure", EXPOSURES[index].into()).await?,
            None => return Ok(()),
        },
        _ => anyhow::bail!("/mcp takes login, logout, reconnect, enable, disable or exposure, and a server's name"),
    }
    ui.say(format!("{name}: {}", agent.parts().mcp.named(name)?.state()));
    Ok(())
}

//! `/allow`: a host, a port, a mount or a hidden file, for the session or for good.

use std::num::NonZeroU16;

use anyhow::{Context, bail, ensure};
use picket_agent::Agent;
use picket_agent::host_files::normalize;
use picket_policy::{ExtraMount, Grant, NetworkRule, Table};
use picket_run::{Run, Site, Term};
use picket_tui::Interface;

use crate::commands::policy::allow::{check, host};

/// Each kind's word, its line in the menu, and an example.
const KINDS: [(&str, &str, &str); 5] = [
    ("host", "A host that the sandbox may reach", "api.example.com"),
    ("port", "A port of the sandbox, for your browser", "5173, or 8000:5173 for another port on this machine"),
    ("forward", "A port of this machine, for the sandbox", "5432"),
    ("mount", "A folder or file of this machine", "~/notes, or ~/notes:rw to make it writable"),
    ("file", "A hidden file of the workspace", ".env"),
];

pub(super) async fn allow(argument: &str, ui: &Interface, run: &Run, site: &Site, agent: &Agent) -> anyhow::Result<()> {
    let Some((kind, subject)) = what(argument, ui, site).await else { return Ok(()) };
    let grant = grant_of(kind, subject.trim(), run, site)?;
    check(site.plan().policy(), &grant)?;
    let restarts = grant.table() != Table::Network;
    ensure!(
        !restarts || agent.activity().is_idle(),
        "that needs a fresh sandbox. Stop the prompt, or wait for its end"
    );
    let note = if restarts { "The sandbox starts afresh, which ends what runs in it." } else { "" };
    let term = match ui.menu(&format!("Allow {grant}?"), note, &["For this session", "Always, in this project"]).await {
        Some(0) => Term::Session,
        Some(_) => Term::ForGood,
        None => return Ok(()),
    };
    run.grant(grant.clone(), term).await?;
    if restarts {
        agent.reload().await?;
    }
    ui.say(format!("Allowed {grant}."));
    Ok(())
}

async fn what(argument: &str, ui: &Interface, site: &Site) -> Option<(&'static str, String)> {
    let (first, rest) = argument.split_once(' ').unwrap_or((argument, ""));
    let named = match KINDS.iter().find(|(word, ..)| *word == first) {
        None if argument.is_empty() => &KINDS[ui.menu("Allow what?", "", &KINDS.map(|(_, label, _)| label)).await?],
        None => return Some((kind_of(argument, site), argument.to_owned())),
        Some(named) => named,
    };
    let (kind, label, example) = named;
    Some((
        kind,
        if rest.is_empty() { ui.ask_text(label, &format!("Such as {example}"), "").await? } else { rest.to_owned() },
    ))
}

fn kind_of(subject: &str, site: &Site) -> &'static str {
    match subject {
        _ if subject.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') => "port",
        _ if subject.starts_with(['/', '~']) || subject.starts_with("..") => "mount",
        _ if site.parts.cwd.join(subject).exists() => "file",
        _ => "host",
    }
}

fn grant_of(kind: &str, subject: &str, run: &Run, site: &Site) -> anyhow::Result<Grant> {
    let located = |path: &std::path::Path| normalize(&site.parts.cwd.join(run.paths.expand(path)));
    Ok(match kind {
        "port" => Grant::Publish(subject.parse()?),
        "forward" => Grant::Forward(subject.parse::<NonZeroU16>().context("a port is a number from 1 to 65535")?.get()),
        "mount" => {
            let mount = ExtraMount::split(subject);
            Grant::Mount(ExtraMount { path: located(&mount.path), ..mount })
        }
        "file" => {
            let (plan, path) = (site.plan(), located(subject.as_ref()));
            if !plan.view().hidden_by_default(&*plan.view().look()?).contains(&path) {
                bail!("{subject} is not hidden by default. `pi policy explain` names the rule for a path");
            }
            plan.view().grant_to_show(&path).context("no pattern can name that file")?
        }
        _ => Grant::Host(NetworkRule { host: host(subject)?, methods: None, paths: None, addresses: None }),
    })
}

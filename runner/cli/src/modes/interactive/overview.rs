//! What the bar, `/sandbox` and `/audit` say about the run.

use picket_policy::{Policy, Unlisted};
use picket_run::{Run, Site};
use picket_sandbox::egress::PROXY_PORT;
use picket_sandbox::{Access, Mount, Source};
use picket_trust::audit::Filter;
use picket_trust::tree::printable;
use picket_tui::text::Clean;
use picket_tui::{Interface, Row};

use crate::commands::audit;

const AUDIT_ROWS: usize = 1_000;

pub(super) fn network(policy: &Policy) -> String {
    let asks = policy.network.unlisted.value == Unlisted::Ask;
    match (policy.network.allow.len() + policy.network.forward.len(), asks) {
        (0, false) => "off".to_owned(),
        (0, true) => "asks".to_owned(),
        (count, false) => format!("{count} allowed"),
        (count, true) => format!("{count} + asks"),
    }
}

fn describe(mount: &Mount) -> String {
    let state = match mount.source {
        Source::Host { access: Access::Write, .. } => "writable",
        Source::Host { access: Access::Read, .. } => "read-only",
        Source::EmptyFolder | Source::EmptyFile => "hidden",
    };
    format!("  {} ({state})", printable(&mount.target))
}

pub(super) async fn sandbox(site: &Site) -> String {
    let Some(sandbox) = site.sandbox() else { return "The sandbox is not open. Run /reload.".to_owned() };
    let (plan, limits) = (site.plan(), sandbox.backend().limits());
    let mut lines = vec![
        format!("Image: {}", sandbox.backend().image().name),
        format!("Limits of each zone: {limits}"),
        format!("Network: {}", network(plan.policy())),
    ];
    let rules = plan.policy().entries().into_iter().filter(|entry| {
        ["network.", "zones.", "secrets.", "sandbox.mounts", "sandbox.show", "sandbox.toolchains"]
            .iter()
            .any(|key| entry.key.starts_with(key))
    });
    lines.extend(rules.map(|entry| format!("  {} = {} ({})", entry.key, entry.value, entry.source)));
    lines.extend(site.parts.approvals.given().iter().map(|approval| format!("  You approved {approval}")));
    let peers = site.parts.extensions.peers();
    for zone in sandbox.zones() {
        let Some(container) = zone.current() else { continue };
        lines.extend([String::new(), format!("The {}, in the container {}", zone.zone().title(), container.name)]);
        for peer in peers.iter().filter(|peer| peer.zone == zone.zone()) {
            let mut names: Vec<_> = peer.origins.iter().map(|origin| origin.name()).collect();
            names.dedup();
            lines.push(format!("  Extensions, {}: {}", peer.level, names.join(", ")));
        }
        let census = site.census(zone.zone()).await;
        lines.extend(census.processes.iter().map(|process| format!("  Running: {process}")));
        lines.extend(
            census.ports.iter().filter(|port| **port != PROXY_PORT).map(|port| format!("  Listening on port {port}")),
        );
        lines.extend(container.mounts.iter().map(describe));
    }
    lines.iter().map(|line| format!("{}\n", Clean::review_line(line))).collect()
}

/// The run's newest records, to search. `/audit denied` leaves out the rest.
pub(super) async fn audit(argument: &str, ui: &Interface, run: &Run) -> anyhow::Result<()> {
    let filter =
        Filter { denied: argument.ends_with("denied"), run: Some(run.audit.run_id().to_owned()), ..Filter::default() };
    let log = run.audit.clone();
    let read =
        move || log.newest(&filter, AUDIT_ROWS)?.map(|entry| Ok(entry?.record)).collect::<anyhow::Result<Vec<_>>>();
    let mut records = tokio::task::spawn_blocking(read).await??;
    records.reverse();
    let row = |record| {
        let [time, _, zone, event, verdict, detail] = audit::row(record);
        Row::new(format!("{} {zone:7} {event:16} {verdict:7}", &time[time.len() - 8..]), detail)
    };
    let mut selected = 0;
    while let Some(index) = ui.pick("Audit log of this run", records.iter().map(row).collect(), selected).await {
        ui.page("Audit record", &serde_json::to_string_pretty(&records[index])?).await;
        selected = index;
    }
    Ok(())
}

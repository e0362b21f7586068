//! `pi audit story`: one session on one page.

use picket_trust::audit::{Story, Told};
use picket_trust::tree::printable;
use picket_tui::text::Clean;

use super::local_time;
use crate::output;

pub(super) fn show(Story { session, project, course, ran, changed, sent, hosts, refused }: &Story) {
    let told = |told: &Told| format!("{}  {:13} {}", local_time(told.time), told.event, told.detail);
    let place = project.as_ref().map(|project| format!(" in {project}")).unwrap_or_default();
    output::line(Clean::review_line(&format!("Session {session}{place}")).as_str());
    section("Runs and prompts", course.iter().map(told));
    section(
        "What ran",
        ran.iter().map(|ran| {
            let end = ran.end.as_ref().map_or_else(|| "no end is recorded".to_owned(), ToString::to_string);
            format!("{}  {:7} {} -> {end}", local_time(ran.time), ran.zone.to_string(), ran.call)
        }),
    );
    section("What changed", changed.iter().map(printable));
    let traffic = hosts.iter().flat_map(|(host, it)| {
        let total =
            format!("{host}: {} bytes sent, {} received, connections: {}", it.sent, it.received, it.connections);
        std::iter::once(total).chain(it.requests.iter().map(|request| format!("  {request}")))
    });
    section("What left the machine", sent.iter().map(told).chain(traffic));
    section("What was refused", refused.iter().map(told));
}

fn section(title: &str, lines: impl Iterator<Item = String>) {
    output::line(format!("\n{title}"));
    let mut lines = lines.peekable();
    if lines.peek().is_none() {
        output::line("  Nothing");
    }
    lines.for_each(|line| output::line(format!("  {}", Clean::review_line(&line))));
}

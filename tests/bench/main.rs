//! Picket against upstream Pi, which runs on the host with no sandbox. Both talk to one scripted model on loopback,
//! and take turns, so that a slow moment of the machine hits both. An argument picks the groups whose names hold it.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod changes;
mod interface;
mod measure;
mod memory;
mod remote;
mod runs;
mod scale;
mod setups;
mod tenfold;

fn main() {
    let groups: [(&str, fn()); 17] = [
        ("short-run", runs::short_run),
        ("turns", runs::further_turns),
        ("packages", setups::ten_packages),
        ("real-work", setups::real_work),
        ("repositories", tenfold::repositories),
        ("tenfold", tenfold::parts),
        ("remote", remote::slow_link),
        ("cluster", remote::cluster),
        ("commands", runs::quick_commands),
        ("resume", runs::resume),
        ("memory", memory::short_run),
        ("output", memory::huge_output),
        ("long-run", scale::long_run),
        ("workspace", scale::large_workspace),
        ("changes", changes::large_repository),
        ("download", scale::download),
        ("interface", interface::echo_and_idle),
    ];
    let wanted: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    measure::header();
    for (name, group) in groups {
        if wanted.is_empty() || wanted.iter().any(|part| name.contains(part)) {
            group();
        }
    }
}

//! `/changelog`, and what is new since the release that last ran.

use picket_tui::Interface;

use super::RELEASE;

const CHANGELOG: &str = include_str!("../../../../../../CHANGELOG.md");

pub fn show_all(ui: &Interface) {
    show(releases().collect(), ui);
}

pub(super) fn show_since(earlier: &str, in_brief: bool, ui: &Interface) {
    if !in_brief {
        let is_known = |release: &str| release.split_whitespace().next() == Some(earlier);
        show(releases().take_while(|release| !is_known(release)).collect(), ui);
    }
    ui.say(format!("Picket is now {RELEASE}, after {earlier}. /changelog lists the changes."));
}

/// Each from its heading's text on, the newest first.
fn releases() -> impl Iterator<Item = &'static str> {
    CHANGELOG.split("\n## ").skip(1)
}

/// The newest goes last, where the view is.
fn show(releases: Vec<&str>, ui: &Interface) {
    ui.show_markdown(releases.iter().rev().flat_map(|release| ["## ", release, "\n"]).collect());
}

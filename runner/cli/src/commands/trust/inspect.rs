//! `pi trust inspect`, for a project or a package.

use std::path::Path;

use picket_agent::extensions::Summary;
use picket_agent::packages::Source;
use picket_run::{Options, Run};
use picket_trust::paths::Paths;
use picket_trust::tree::printable;
use serde_json::json;

use super::read_project;
use crate::commands::packages::review::{describe, is_package};
use crate::commands::packages::review_source;
use crate::console::Console;
use crate::output::{self, Format};

pub(super) async fn run(target: &str, with_probe: bool, paths: &Paths, format: Format) -> anyhow::Result<()> {
    let (is_remote, folder) = (matches!(Source::parse(target)?, Source::Remote(_)), Path::new(target));
    let is_package = !is_remote && is_package(folder, paths);
    let gates_nothing =
        || read_project(folder, paths).ok().and_then(|it| it.inspect().ok()).is_none_or(|it| it.files.is_empty());
    if is_remote || folder.is_file() || (is_package && target != "." && gates_nothing()) {
        let review = review_source(target, false, paths).await?;
        return format.report(&review, || output::line(describe(&review)));
    }
    let project = read_project(folder, paths)?;
    let inspection = project.inspect()?;
    let mut report = serde_json::to_value(&inspection)?;
    let mut text = format!("{}\n\n{inspection}", printable(project.path()));
    if with_probe {
        let run = Run::new(paths, Options { ephemeral: true, ..Options::default() }, Console::asking().front());
        let summaries = run.closing_after(run.probe(&project)).await?;
        text += if summaries.is_empty() { "\n\nNo extension to probe." } else { "\n\nIn a restricted zone:" };
        text.extend(summaries.iter().map(|summary| probed(summary, project.path())));
        report["probe"] = serde_json::to_value(summaries)?;

        let mut reviews = Vec::new();
        let named = inspection.packages.iter().map(|source| (source.as_str(), true));
        for (source, of_project) in named.chain(is_package.then_some((target, false))) {
            match review_source(source, of_project, paths).await {
                Ok(review) => reviews.push(review),
                Err(error) => output::warning(format!("{source} could not be reviewed: {error:#}")),
            }
        }
        text.extend(reviews.iter().map(|review| format!("\n\n{}", describe(review))));
        report["reviews"] = serde_json::to_value(reviews)?;
    } else if is_package {
        text += "\n\nThe folder is a package too. --probe reviews it.";
    }
    format.report(&report, || output::line(text))
}

fn probed(summary: &Summary, project: &Path) -> String {
    let prefixed = |prefix: &str, names: &[String]| names.iter().map(|name| format!("{prefix}{name}")).collect();
    let events = summary.events.iter().filter_map(|event| Some(json!(event).as_str()?.to_owned()));
    let fields: [(_, Vec<_>); 6] = [
        ("Tools", summary.tools.clone()),
        ("Commands", prefixed("/", &summary.commands)),
        ("Flags", prefixed("--", &summary.flags)),
        ("Events", events.collect()),
        ("Refused", summary.refused.clone()),
        ("Failed", summary.error.iter().cloned().collect()),
    ];
    let mut text = format!("\n  {}", printable(summary.path.strip_prefix(project).unwrap_or(&summary.path)));
    for (label, names) in fields.iter().filter(|(_, names)| !names.is_empty()) {
        text += &format!("\n    {label:9} {}", printable(names.join(", ")));
    }
    text
}

//! A package's review in words, and the questions that go with it.

use std::collections::BTreeSet;
use std::path::Path;

use picket_policy::{Grant, HostPattern, Policy, Remedy, ZoneName};
use picket_run::{Front, Review, Reviewed, Run};
use picket_trust::files::Beneath;
use picket_trust::paths::Paths;
use picket_trust::tree::printable;
use picket_trust::user::{Question, Topic};

use crate::console::Console;

/// How many items of a list are shown. `--json` has all.
const MOST_SHOWN: usize = 30;
const SHOW: &str = "Show the code";

pub async fn probed(run: &Run, mut reviewed: Reviewed) -> anyhow::Result<Reviewed> {
    let front = Front { images: run.front.images.clone(), ..Console::silent().front() };
    run.probe_package(&mut reviewed, front).await?;
    Ok(reviewed)
}

/// Whether the folder says that it is a Pi package.
pub fn is_package(path: &Path, paths: &Paths) -> bool {
    let Ok(folder) = Beneath::open(path) else { return false };
    let manifest = folder.read_text(Path::new("package.json")).ok().flatten().unwrap_or_default();
    let manifest: serde_json::Value = serde_json::from_str(&manifest).unwrap_or_default();
    (manifest["pi"].is_object() || folder.dir().is_dir("extensions")) && is_reviewable(path, paths)
}

/// A probe gets the whole of a folder, so none is made of one that holds the user's home.
pub fn is_reviewable(path: &Path, paths: &Paths) -> bool {
    let holds = |own: &Path| {
        own.canonicalize().ok().zip(path.canonicalize().ok()).is_none_or(|(own, path)| own.starts_with(path))
    };
    !holds(&paths.home) && !holds(&paths.agent)
}

pub fn describe(Review { source, release, dependencies, hosts_in_code, powers }: &Review) -> String {
    let mut text = printable(format!("{source} {}", release.as_deref().unwrap_or_default())).trim_end().to_owned();
    if powers.install_scripts.is_empty() {
        text += "\n  No install scripts.";
    }
    let lists =
        powers.lists().into_iter().chain([("Hosts in its code", hosts_in_code), ("Dependencies", dependencies)]);
    text.extend(lists.map(|(heading, items)| listed(heading, items)));
    text
}

/// What `new` can do that `old` could not, and the reverse.
pub fn difference(old: &Review, new: &Review) -> String {
    let others = [
        ("Hosts in its code", &old.hosts_in_code, &new.hosts_in_code),
        ("Dependencies", &old.dependencies, &new.dependencies),
    ];
    let powers =
        old.powers.lists().into_iter().zip(new.powers.lists()).map(|((heading, old), (_, new))| (heading, old, new));
    let changed = powers.chain(others).map(|(heading, old, new)| {
        listed(&format!("+ {heading}"), &(new - old)) + &listed(&format!("- {heading}"), &(old - new))
    });
    Some(changed.collect::<String>())
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "\n  Its powers are the same.".to_owned())
}

fn listed(heading: &str, items: &BTreeSet<String>) -> String {
    let is_long = items.iter().any(|item| item.contains(' '));
    let shown = items.iter().take(MOST_SHOWN).map(|item| printable(item.chars().take(500).collect::<String>()));
    let more = (items.len() > MOST_SHOWN).then(|| format!("and {} more", items.len() - MOST_SHOWN));
    let (lead, between) = if is_long { ("\n    ", "\n    ") } else { (" ", ", ") };
    if items.is_empty() {
        String::new()
    } else {
        format!("\n  {heading}:{lead}{}", shown.chain(more).collect::<Vec<_>>().join(between))
    }
}

/// The index of the answer. The first grants nothing. One more choice shows `code`, and asks again.
pub async fn ask(
    run: &Run,
    title: &str,
    detail: &str,
    answers: &[String],
    code: impl FnOnce() -> anyhow::Result<String>,
) -> anyhow::Result<usize> {
    let question = |detail: String, choices| Question {
        topic: Topic::Trust,
        asker: None,
        title: title.to_owned(),
        detail,
        choices,
        safe_choice: 0,
    };
    let first = run.front.user.choose(question(detail.to_owned(), [answers, &[SHOW.to_owned()]].concat())).await;
    let last = match first {
        Some(index) if index == answers.len() => {
            run.front.user.choose(question(code()? + detail, answers.to_vec())).await
        }
        answer => answer,
    };
    Ok(last.unwrap_or(0))
}

/// Asks about each host that the package tried, unless policy would not let the user grant it.
pub async fn accepted_hosts(run: &Run, review: &Review, zone: &ZoneName, policy: &Policy) -> Vec<Grant> {
    let mut grants = Vec::new();
    for host in review.powers.hosts_tried.iter().filter_map(|tried| tried.parse::<HostPattern>().ok()) {
        let grant = Grant::ZoneHost(zone.clone(), host.clone().into());
        let is_open = host.endpoint().is_some_and(|endpoint| {
            let verdict = policy.connection(&endpoint);
            verdict.is_allowed() || matches!(verdict.remedy, Some(Remedy::Grant(_)))
        });
        let question = Question {
            topic: Topic::Network,
            asker: None,
            title: format!("Let {} reach {host}?", review.source),
            detail: String::new(),
            choices: vec!["No".to_owned(), "Yes, from its own zone".to_owned()],
            safe_choice: 0,
        };
        if is_open
            && matches!(policy.remedy(grant.clone()), Remedy::Grant(_))
            && run.front.user.choose(question).await == Some(1)
        {
            grants.push(grant);
        }
    }
    grants
}

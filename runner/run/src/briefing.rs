//! What the system prompt says of the sandbox in force, so that the model need not find it out by failing.

use std::collections::BTreeSet;

use picket_policy::{Published, Unlisted, WorkspaceMode, ZoneId};

use crate::plan::Plan;

const MOST_LISTED: usize = 40;

pub(crate) fn briefing(plan: &Plan, published: &[Published]) -> String {
    let (policy, view) = (plan.policy(), plan.view());
    let mut lines = vec![match policy.sandbox.workspace.value {
        WorkspaceMode::Write => {
            "You work on the user's own files. A change to a file that their machine runs by itself, such as \
            a git hook or an editor task, may need their word."
                .to_owned()
        }
        WorkspaceMode::Stage => {
            "You work in a staged copy of the project. The user reviews and applies your changes later.".to_owned()
        }
        WorkspaceMode::Read => "The project is read-only.".to_owned(),
    }];
    let mut list = |lead: &str, items: BTreeSet<String>| {
        let more = if items.len() > MOST_LISTED { ", and more" } else { "" };
        let items: Vec<_> = items.into_iter().take(MOST_LISTED).collect();
        lines.extend((!items.is_empty()).then(|| format!("{lead}: {}{more}.", items.join(", "))));
    };
    let mounts = view.extent().parts.iter().filter(|part| part.path != view.root().root());
    list(
        "Also mounted",
        mounts
            .map(|it| format!("{} ({})", it.path.display(), if it.writable { "writable" } else { "read-only" }))
            .collect(),
    );
    let own = view.private_folders().into_iter().filter(|_| policy.sandbox.workspace.value == WorkspaceMode::Write);
    list(
        "These are the sandbox's own, not the user's, so install into them if they are empty",
        own.map(|path| view.relative(&path).display().to_string()).collect(),
    );
    list("Hosts that you may reach", policy.network.allow.iter().map(|rule| rule.value.host.to_string()).collect());
    list(
        "Ports of your localhost that lead to the user's machine",
        policy.network.forward.iter().map(|port| port.value.to_string()).collect(),
    );
    list(
        "Your ports that the user can open",
        published.iter().map(|port| format!("{} as their localhost:{}", port.zone, port.host)).collect(),
    );
    list(
        "Variables that stand for secrets, and work only towards their own hosts",
        policy.inside(ZoneId::TOOLS).secrets.keys().map(ToString::to_string).collect(),
    );
    lines.push(match policy.network.unlisted.value {
        Unlisted::Ask => "The user is asked about any other host.".to_owned(),
        Unlisted::Deny => "Every other host is closed.".to_owned(),
    });
    lines.iter().map(|line| format!("\n- {line}")).collect()
}

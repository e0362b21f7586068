//! An agent folder that Pi has used: what carries over, and what takes the user's word.

use std::path::{Path, PathBuf};

use picket_agent::inference::{Inference, KeySource};
use picket_policy::ZoneId;
use picket_sandbox::import::{extension_data, import};
use picket_trust::paths::Paths;
use picket_trust::tree::printable;
use picket_trust::user::{Question, Topic, User};
use picket_tui::Interface;

use crate::commands::auth::without_extensions;

/// Each by its name in the folder.
const CARRIED: [(&str, &str); 13] = [
    ("settings.json", "settings"),
    ("keybindings.json", "key bindings"),
    ("models.json", "models"),
    ("sessions", "sessions"),
    ("extensions", "extensions"),
    ("npm", "npm packages"),
    ("git", "git packages"),
    ("skills", "skills"),
    ("prompts", "prompt templates"),
    ("themes", "themes"),
    ("mcp.json", "MCP servers"),
    ("AGENTS.md", "AGENTS.md"),
    ("SYSTEM.md", "SYSTEM.md"),
];

/// What is asked for when it is needed, each with the names that call for it.
const LATER: [(&[&str], &str); 3] = [
    (&["extensions", "npm", "git", "mcp.json"], "Extensions and MCP servers have no network until you allow a host."),
    (&["trust.json"], "Each project's trust is asked for again when you open it."),
    (&["mcp-auth.json"], "MCP servers need a new sign-in: /mcp"),
];

enum Offer {
    Keys(Inference),
    Data(PathBuf),
}

pub(super) async fn offer(ui: &Interface, paths: &Paths) {
    let has = |name: &str| paths.agent.join(name).exists();
    let mut carried: Vec<_> = CARRIED.iter().filter(|(name, _)| has(name)).map(|(_, word)| *word).collect();
    let due = LATER.iter().filter(|(names, _)| names.iter().any(|name| has(name)));
    let mut later: Vec<_> = due.map(|(_, text)| (*text).to_owned()).collect();
    let mut offers = Vec::new();
    // A file that cannot be read stops the start, and is reported there.
    if let Some(inference) = has("auth.json").then(|| without_extensions(paths).ok()).flatten() {
        let providers = inference.providers();
        later.extend(providers.iter().filter_map(|provider| provider.problem.clone()));
        if providers.iter().any(|provider| provider.source == Some(KeySource::AuthJson)) {
            carried.push("keys");
            offers.push(Offer::Keys(inference));
        }
    }
    offers.extend(extension_data(paths).into_iter().map(Offer::Data));
    if offers.iter().any(|offer| matches!(offer, Offer::Data(_))) {
        later.push("Extensions have a home of their own, so they find only the data that you copy there.".to_owned());
    }
    let carried = (!carried.is_empty()).then(|| format!("These work as they are: {}.", carried.join(", ")));
    let mut text: Vec<_> = carried.into_iter().chain(later).collect();
    while !text.is_empty() {
        let question = Question {
            topic: Topic::Sandbox,
            asker: None,
            title: format!("Picket uses your {}", short(&paths.agent, paths)),
            detail: text.join("\n\n"),
            choices: ["Go on".to_owned()].into_iter().chain(offers.iter().map(|offer| offer.label(paths))).collect(),
            safe_choice: 0,
        };
        let Some(chosen) = ui.choose(question).await.and_then(|choice| choice.checked_sub(1)) else { return };
        let outcome = offers.remove(chosen).take(paths).await;
        text = vec![outcome.unwrap_or_else(|error| format!("That did not work: {error:#}"))];
    }
}

impl Offer {
    fn label(&self, paths: &Paths) -> String {
        match self {
            Self::Keys(_) => "Move the keys to the keyring, where Pi will not find them".to_owned(),
            Self::Data(path) => format!("Copy {} for extensions", short(path, paths)),
        }
    }

    /// Gives what came of it.
    async fn take(self, paths: &Paths) -> anyhow::Result<String> {
        let lines: Vec<_> = match self {
            Self::Keys(inference) => {
                let place = |moved| if moved { "moved," } else { "left in auth.json:" };
                let report = inference.import().await?;
                report.iter().map(|key| format!("{}: {} {}", key.provider, place(key.moved), key.detail)).collect()
            }
            Self::Data(path) => {
                let done = tokio::task::block_in_place(|| import(paths, ZoneId::USER, &path, false))?;
                let skipped =
                    done.skipped.iter().map(|it| format!("Skipped {}: {}", short(&it.path, paths), it.reason));
                [format!("Files copied: {}", done.files)].into_iter().chain(skipped).collect()
            }
        };
        Ok(lines.join("\n"))
    }
}

fn short(path: &Path, paths: &Paths) -> String {
    let path = path.strip_prefix(&paths.home).map_or_else(|_| path.to_owned(), |rest| Path::new("~").join(rest));
    printable(&path).to_string()
}

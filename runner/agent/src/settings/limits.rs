//! Settings that have no effect: those that Picket lacks, and those that a project may not make.

use std::path::Path;

use picket_policy::Level;
use serde_json::Value;

use super::SettingsError;
use super::file::{SettingsFile, parse};

/// Pi's settings that Picket does not act on. docs/moving-from-pi.md lists the same.
pub const LACKING: &[&str] = &[
    "codemode",
    "collapseChangelog",
    "enableAnalytics",
    "markdown",
    "notices",
    "npmCommand",
    "selfUpdateCommand",
    "sessionShareDestination",
    "terminal.hyperlinks",
    "terminal.showTerminalProgress",
    "warnings",
];

/// What even a trusted project cannot set: where requests and sessions go, which programs run, what is spent
/// between prompts, and its own trust.
const NEVER_BY_A_PROJECT: [&str; 8] = [
    "cacheWarming",
    "defaultProjectTrust",
    "externalEditor",
    "httpProxy",
    "npmCommand",
    "selfUpdateCommand",
    "sessionDir",
    "shellPath",
];

/// All that a restricted project can set.
const RESOURCES: [&str; 6] = ["$schema", "packages", "extensions", "skills", "prompts", "themes"];

pub(super) fn lacking(path: &Path, settings: &Value) -> Option<String> {
    let is_set = |key: &&str| key.split('.').try_fold(settings, |value, part| value.get(part)).is_some();
    let set: Vec<_> = LACKING.iter().copied().filter(is_set).collect();
    (!set.is_empty())
        .then(|| format!("{}: Picket lacks these settings and ignores them: {}", path.display(), set.join(", ")))
}

pub(super) fn project_settings(path: &Path, text: Option<String>, level: Level) -> Result<SettingsFile, SettingsError> {
    let text = text.unwrap_or_default();
    let trusted = level == Level::Trusted;
    let allowed = |key: &str| if trusted { !NEVER_BY_A_PROJECT.contains(&key) } else { RESOURCES.contains(&key) };
    let (kept, ignored): (serde_json::Map<_, _>, _) =
        parse(path, &text)?.into_iter().partition(|(key, _)| allowed(key));
    let mut file = SettingsFile::check(path, &text, kept)?;
    if !ignored.is_empty() {
        let who = if trusted { "a project" } else { "a restricted project" };
        let keys = ignored.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        file.warnings.push(format!("{}: {who} cannot set these, so they are ignored: {keys}", path.display()));
    }
    Ok(file)
}

//! Settings that have no effect: those that Picket leaves out, and those that a project may not make.

use std::path::Path;

use picket_policy::Level;
use serde_json::Value;

use super::file::{SettingsFile, parse};
use super::{Settings, SettingsError};

/// Pi's settings that Picket leaves out on purpose. docs/moving-from-pi.md gives the reasons.
pub const REFUSED: [&str; 3] = ["enableAnalytics", "selfUpdateCommand", "sessionShareDestination"];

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

pub(super) fn without_effect(path: &Path, fields: &Value, settings: &Settings) -> Vec<String> {
    let set: Vec<_> = REFUSED.into_iter().filter(|key| fields.get(key).is_some_and(|value| value != false)).collect();
    let refused = (!set.is_empty()).then(|| format!("Picket leaves these settings out on purpose: {}", set.join(", ")));
    let other_manager = (!settings.npm_command.is_empty() && settings.npm_command().is_none())
        .then(|| "npmCommand does not run npm, so it is ignored: packages are installed with npm".to_owned());
    refused.into_iter().chain(other_manager).map(|text| format!("{}: {text}", path.display())).collect()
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

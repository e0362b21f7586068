//! The copy of the user's `mcp.json` for an extension that takes the place of the built-in MCP.

use std::sync::LazyLock;

use picket_trust::value;
use regex::Regex;
use serde_json::{Map, Value, json};

use crate::config::SERVERS;

/// The key by which a copy is told from a file that the user put there.
pub const COPY_MARK: &str = "$copiedByPicket";

/// What says how a server is started and used. Any other key may hold a credential.
const HARMLESS: [&str; 12] = [
    "type",
    "command",
    "args",
    "cwd",
    "url",
    "enabled",
    "disabled",
    "timeout",
    "lifecycle",
    "directTools",
    "exposure",
    "description",
];

/// The copy, and the names of the servers that it lacks since their entry may hold a credential.
pub fn without_credentials(text: &str) -> (Value, Vec<String>) {
    static SUSPECT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)key|token|secret|passw|bearer|authoriz|"-p"|://[!-.0-~]*@|://[!-~]*\?|[a-z0-9_+=]{24}|[0-9a-f-]{32}"#).expect("the pattern is valid")
    });
    // `Bearer ${TOKEN}` holds nothing: the zone has a placeholder in that variable, or nothing.
    let is_reference = |text: &Value| {
        let rest = text.as_str().map(|text| text.trim_start_matches("Bearer ")).unwrap_or_default();
        matches!(&value::variables(rest)[..], [name] if [format!("${name}"), format!("${{{name}}}")].contains(&rest.to_owned()))
    };
    let is_harmless = |(key, value): (&String, &Value)| match key.as_str() {
        "env" | "headers" => value.as_object().is_some_and(|values| values.values().all(is_reference)),
        "args" | "url" => !SUSPECT.is_match(&value.to_string()),
        key => HARMLESS.contains(&key),
    };
    let file: Value = serde_json::from_str(text).unwrap_or_default();
    let servers = file[SERVERS].as_object().cloned().unwrap_or_default().into_iter();
    let (kept, left): (Map<_, _>, Map<_, _>) =
        servers.partition(|(_, entry)| entry.as_object().is_some_and(|entry| entry.iter().all(is_harmless)));
    let mut copy = json!({ SERVERS: kept });
    for key in ["settings", "imports"] {
        if let Some(value) = file.get(key).filter(|value| !SUSPECT.is_match(&value.to_string())) {
            copy[key] = value.clone();
        }
    }
    (copy, left.into_iter().map(|(name, _)| name).collect())
}

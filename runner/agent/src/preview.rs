//! A tool's input as the user should see it before they approve it. No part of the input is left out.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use similar::TextDiff;

/// After this long, a coarser diff will do.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Passage {
    old_text: String,
    new_text: String,
}

/// `prefix` is the `shellCommandPrefix` that a shell runs first.
pub(crate) fn of(tool: &str, input: &Value, prefix: Option<&str>) -> String {
    let Some((text, shown)) = readable(tool, input, prefix) else { return format!("{input:#}") };
    let rest = input.as_object().into_iter().flatten().filter(|(name, _)| !shown.contains(&name.as_str()));
    let rest: String = rest.map(|(name, value)| format!("{}: {value}\n", name.escape_debug())).collect();
    // To a shell, a carriage return before a line's end is a character like any other.
    rest + &text.replace('\r', "<U+000D>")
}

/// The text, and the fields that it shows.
fn readable(tool: &str, input: &Value, prefix: Option<&str>) -> Option<(String, &'static [&'static str])> {
    let heading = || input["path"].as_str().filter(|path| !path.contains('\n')).map(|path| format!("--- {path}"));
    match tool {
        "bash" => {
            let script: Vec<_> = prefix.into_iter().chain([input["command"].as_str()?]).collect();
            Some((format!("$ {}", script.join("\n").replace('\n', "\n  ")), &["command"]))
        }
        "write" => {
            let added: String =
                input["content"].as_str()?.split_terminator('\n').map(|line| format!("\n+{line}")).collect();
            Some((format!("{}\n@@ the whole file @@{added}", heading()?), &["path", "content"]))
        }
        "edit" => {
            let passages = Vec::<Passage>::deserialize(&input["edits"]).ok()?;
            let hunks = passages.iter().zip(1..).map(|(it, number)| format!("\n@@ passage {number} @@{}", hunk(it)));
            Some((heading()? + &hunks.collect::<String>(), &["path", "edits"]))
        }
        _ => None,
    }
}

fn hunk(passage: &Passage) -> String {
    let [old, new] = [&passage.old_text, &passage.new_text].map(|text| text.split('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new);
    diff.iter_all_changes().map(|change| format!("\n{}{}", change.tag(), change.value())).collect()
}

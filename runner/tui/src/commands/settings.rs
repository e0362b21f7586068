//! `/settings`: the settings that have a few values to choose from. They are saved in the user's `settings.json`.

use picket_agent::Agent;
use serde_json::{Value, json};

use super::Outcome;
use crate::interface::Interface;
use crate::list::Row;

/// Each setting's key, what it is, and its values, the default first.
fn choices(themes: Vec<String>) -> Vec<(&'static str, &'static str, Value)> {
    vec![
        ("theme", "Theme", json!(themes)),
        ("hideThinkingBlock", "Fold thinking", json!([false, true])),
        ("compaction.enabled", "Compact when the context fills", json!([true, false])),
        ("retry.enabled", "Retry failed requests", json!([true, false])),
        ("steeringMode", "Deliver steering messages", json!(["one-at-a-time", "all"])),
        ("followUpMode", "Deliver follow-ups", json!(["one-at-a-time", "all"])),
        ("doubleEscapeAction", "Escape twice opens", json!(["tree", "fork", "none"])),
        ("treeFilterMode", "The tree shows", json!(["default", "no-tools", "user-only", "labeled-only", "all"])),
        ("enableSkillCommands", "Skills as /skill: commands", json!([true, false])),
        ("images.autoResize", "Shrink large images", json!([true, false])),
        ("images.blockImages", "Keep images from the model", json!([false, true])),
        ("quietStartup", "Quiet start", json!([false, true, "header"])),
        ("tuiMode", "Screen", json!(["fullscreen", "regular"])),
        ("fullscreenExitOutput", "Leave on exit", json!(["transcript", "resume-hint"])),
        ("fullscreenCopyOnSelect", "Copy what is selected", json!([true, false])),
        ("terminal.showImages", "Draw images", json!([true, false])),
        ("terminal.hyperlinks", "Make links", json!(["auto", true, false])),
        ("terminal.showTerminalProgress", "Progress in the terminal's tab", json!([false, true])),
        ("markdown.mermaid", "Draw Mermaid diagrams", json!(["streaming", "final", "off"])),
        ("notices.cacheMisses", "Tell of cache misses", json!([false, true])),
        ("notices.cacheWarming", "Tell what cache warming costs", json!([false, true])),
        ("notices.compactionCosts", "Tell what summaries cost", json!([false, true])),
        ("notices.reasoningDrops", "Tell of dropped thinking", json!([false, true])),
        ("collapseChangelog", "One line after an update", json!([false, true])),
        ("autocompleteMaxVisible", "Rows of suggestions", json!([5, 3, 10, 20])),
    ]
}

fn shown(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

pub(super) async fn change(ui: &Interface, agent: &Agent) -> Outcome {
    let themes = ui.get(|app| app.themes.iter().map(|theme| theme.name().to_owned()).collect()).await;
    let settings = choices(themes.unwrap_or_default());
    let store = agent.parts().settings.clone();
    let current = |key: &str, values: &Value| {
        store.json().pointer(&format!("/{}", key.replace('.', "/"))).unwrap_or(&values[0]).clone()
    };
    let mut selected = 0;
    loop {
        let rows = settings.iter().map(|(key, label, values)| Row::new(*label, shown(&current(key, values)))).collect();
        let Some(index) = ui.pick("Settings", rows, selected).await else { return Ok(()) };
        selected = index;
        let (key, label, values) = &settings[index];
        let (now, values) = (current(key, values), values.as_array().map_or(&[][..], Vec::as_slice));
        let place = values.iter().position(|value| *value == now);
        let chosen = match values.len() {
            2 => Some(usize::from(place == Some(0))),
            _ => {
                ui.pick(label, values.iter().map(|value| Row::new(shown(value), "")).collect(), place.unwrap_or(0))
                    .await
            }
        };
        if let Some(chosen) = chosen {
            store.set(key, values[chosen].clone())?;
            ui.apply(store.get()).await;
        }
    }
}

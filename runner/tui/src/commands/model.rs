//! `/model`, `/scoped-models` and `/thinking`.

use std::sync::Arc;

use picket_agent::Agent;
use picket_agent::inference::Choice;
use picket_models::{Model, ThinkingLevel};
use serde_json::json;

use super::Outcome;
use crate::interface::Interface;
use crate::keys::Action;
use crate::lines::short_count;
use crate::list::Row;

pub(super) async fn choose(pattern: &str, ui: &Interface, agent: &Agent) -> Outcome {
    let parts = agent.parts();
    if !pattern.is_empty() {
        let choice = parts.inference.resolve(None, pattern)?;
        choice.warning.into_iter().for_each(|warning| ui.say(warning));
        agent.selection().set_model(choice.model).await?;
        return Ok(choice.thinking.map_or(Ok(()), |level| agent.selection().set_thinking_level(level))?);
    }
    let models = parts.inference.available();
    if models.is_empty() {
        return Err("no model is available. /login stores a provider's key".into());
    }
    let current = agent
        .selection()
        .model()
        .and_then(|current| models.iter().position(|model| model.is(&current.provider, &current.id)));
    let row = |(index, model): (usize, &Arc<Model>)| {
        let mark = if current == Some(index) { " ✓" } else { "" };
        Row::new(format!("{}{mark}", model.id), format!("{} · {}", model.provider, short_count(model.context_window)))
    };
    let (rows, save) = (models.iter().enumerate().map(row).collect(), [(Action::SaveModel, "choose as default")]);
    let Some((index, save)) = ui.pick_with("Model", rows, current.unwrap_or(0), &save).await else { return Ok(()) };
    let model = &models[index];
    agent.selection().set_model(model.clone()).await?;
    if save.is_some() {
        parts.settings.set("defaultProvider", json!(model.provider))?;
        parts.settings.set("defaultModel", json!(model.id))?;
        ui.say(format!("{} is the default model", model.reference()));
    }
    Ok(())
}

/// Which models the cycling keys go through. With none marked, they go through all.
pub(super) async fn scope(ui: &Interface, agent: &Agent) -> Outcome {
    let models = agent.parts().inference.available();
    if models.is_empty() {
        return Err("no model is available. /login stores a provider's key".into());
    }
    let (mut selected, keys) = (0, [(Action::ScopeAll, "all"), (Action::SaveModel, "save")]);
    loop {
        let mut scope = agent.selection().scoped_models();
        let place = |model: &Model| scope.iter().position(|choice| choice.model.is(&model.provider, &model.id));
        let row = |model: &Arc<Model>| {
            Row::new(format!("[{}] {}", if place(model).is_some() { 'x' } else { ' ' }, model.id), &model.provider)
        };
        let title = if scope.is_empty() { "Cycle: all models" } else { "Cycle: marked models" };
        let Some((index, key)) = ui.pick_with(title, models.iter().map(row).collect(), selected, &keys).await else {
            return Ok(());
        };
        match (key, place(&models[index])) {
            (Some(Action::SaveModel), _) => {
                let level = |choice: &Choice| choice.thinking.map(|it| format!(":{}", it.as_str())).unwrap_or_default();
                let patterns = scope.iter().map(|choice| choice.model.reference() + &level(choice)).collect();
                agent.parts().settings.set("enabledModels", patterns)?;
                ui.say("Saved as enabledModels");
                return Ok(());
            }
            (Some(_), _) => scope.clear(),
            (None, Some(place)) => _ = scope.remove(place),
            (None, None) => scope.push(Choice { model: models[index].clone(), thinking: None, warning: None }),
        }
        agent.selection().set_scoped_models(scope);
        selected = index;
    }
}

pub(super) async fn thinking(name: &str, ui: &Interface, agent: &Agent) -> Outcome {
    if !name.is_empty() {
        return Ok(agent.selection().set_thinking_level(name.parse::<ThinkingLevel>()?)?);
    }
    let levels = agent.selection().thinking_levels();
    let current = levels.iter().position(|level| *level == agent.selection().thinking_level()).unwrap_or(0);
    let (rows, save) = (
        levels.iter().map(|level| Row::new(level.as_str(), "")).collect(),
        [(Action::SaveThinking, "choose as default")],
    );
    let Some((index, save)) = ui.pick_with("Thinking", rows, current, &save).await else { return Ok(()) };
    agent.selection().set_thinking_level(levels[index])?;
    if save.is_some() {
        agent.parts().settings.set("defaultThinkingLevel", json!(levels[index]))?;
    }
    Ok(())
}

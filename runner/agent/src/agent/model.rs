//! Which model answers, and how hard it thinks.

use std::sync::Arc;

use parking_lot::Mutex;
use picket_models::{AssistantMessage, Model, ThinkingLevel};
use picket_trust::user::Topic;
use serde::Serialize;

use super::core::Core;
use super::{Result, Transcript};
use crate::events::Event;
use crate::extensions::events::Watched;
use crate::inference::Choice;
use crate::session::{Entry, EntryKind};

const DEFAULT_THINKING: ThinkingLevel = ThinkingLevel::Medium;

pub struct Selection {
    core: Arc<Core>,
    transcript: Arc<Transcript>,
    chosen: Mutex<Chosen>,
}

struct Chosen {
    model: Option<Arc<Model>>,
    thinking: ThinkingLevel,
    /// The models to cycle through. None means all that have a key.
    scope: Vec<Choice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cycled {
    pub model: Arc<Model>,
    pub thinking_level: ThinkingLevel,
    pub is_scoped: bool,
}

impl Selection {
    pub(super) fn new(core: &Arc<Core>, transcript: &Arc<Transcript>) -> Self {
        let chosen = Chosen { model: None, thinking: ThinkingLevel::Off, scope: core.options.scoped_models.clone() };
        Self { core: core.clone(), transcript: transcript.clone(), chosen: Mutex::new(chosen) }
    }

    pub fn model(&self) -> Option<Arc<Model>> {
        self.chosen.lock().model.clone()
    }

    pub fn thinking_level(&self) -> ThinkingLevel {
        self.chosen.lock().thinking
    }

    /// The levels that the model offers.
    pub fn thinking_levels(&self) -> Vec<ThinkingLevel> {
        self.model().map_or_else(|| ThinkingLevel::ALL.into(), |model| model.thinking_levels())
    }

    pub fn scoped_models(&self) -> Vec<Choice> {
        self.chosen.lock().scope.clone()
    }

    pub fn set_scoped_models(&self, scope: Vec<Choice>) {
        self.chosen.lock().scope = scope;
    }

    pub async fn set_model(&self, model: Arc<Model>) -> Result<()> {
        self.switch_model(model, None, "set").await
    }

    /// `None` when there is no other model to move to.
    pub async fn cycle_model(&self, direction: Direction) -> Result<Option<Cycled>> {
        let (inference, scope) = (self.core.parts().inference.clone(), self.scoped_models());
        let is_scoped = !scope.is_empty();
        let mut ring: Vec<_> = if is_scoped {
            scope.into_iter().filter(|it| inference.is_available(&it.model)).map(|it| (it.model, it.thinking)).collect()
        } else {
            inference.available().into_iter().map(|model| (model, None)).collect()
        };
        if direction == Direction::Backward {
            ring.reverse();
        }
        let current = self.model();
        let at = ring.iter().position(|(model, _)| is_same(model, current.as_deref()));
        let next = at.map_or(0, |at| (at + 1) % ring.len());
        let Some((model, thinking)) = ring.into_iter().nth(next).filter(|_| at != Some(next)) else { return Ok(None) };
        self.switch_model(Arc::clone(&model), thinking, "cycle").await?;
        Ok(Some(Cycled { model, thinking_level: self.thinking_level(), is_scoped }))
    }

    /// Sets the nearest level that the model offers.
    pub fn set_thinking_level(&self, level: ThinkingLevel) -> Result<()> {
        let level = self.model().map_or(ThinkingLevel::Off, |model| model.clamp_thinking(level));
        let previous = self.thinking_level();
        if level != previous {
            self.transcript.session().append(EntryKind::ThinkingLevelChange { thinking_level: level })?;
            self.chosen.lock().thinking = level;
            self.core.emit(Event::ThinkingLevelChanged { level });
            self.core.mention(Watched::ThinkingLevelSelect { level, previous_level: previous });
        }
        Ok(())
    }

    /// `None` when the model does not think.
    pub fn cycle_thinking_level(&self) -> Result<Option<ThinkingLevel>> {
        let levels =
            self.model().filter(|model| model.reasoning).map(|model| model.thinking_levels()).unwrap_or_default();
        let current = self.thinking_level();
        let next = levels.iter().find(|level| **level > current).or(levels.first()).copied();
        next.map(|level| self.set_thinking_level(level).map(|()| level)).transpose()
    }

    /// Takes the model's description afresh, after its provider was changed.
    pub fn refresh_model(&self) {
        let fresh = self.model().and_then(|model| self.core.parts().inference.find(&model.provider, &model.id));
        if fresh.is_some() && fresh != self.model() {
            self.chosen.lock().model = fresh;
            self.core.emit(Event::ModelChanged);
        }
    }

    /// The model, if policy allows it and it has a key.
    pub(super) fn usable_model(&self) -> Result<Arc<Model>> {
        // A key or a provider may have come since the session was opened.
        if self.model().is_none() {
            self.choose_model()?;
        }
        self.refresh_model();
        let inference = &self.core.parts().inference;
        let model = self.model().ok_or_else(|| inference.no_model())?;
        inference.check(&model)?;
        Ok(model)
    }

    /// Chooses for a session that has just been opened: by the flags, then its history, then the settings.
    pub(super) fn choose_model(&self) -> Result<()> {
        let (parts, settings, options) = (self.core.parts(), self.core.settings(), &self.core.options);
        let (resumed, recorded, recorded_level) = {
            let session = self.transcript.session();
            let recorded = session.model().map(|(provider, id)| (provider.to_owned(), id.to_owned()));
            (!session.context().messages.is_empty(), recorded, session.thinking_level())
        };
        let recorded = self.recorded_virtual_model().map(|it| (it.provider.clone(), it.id.clone())).or(recorded);
        parts.inference.new_warnings().into_iter().for_each(|text| parts.user.warn(Topic::General, text));
        let restored =
            recorded.as_ref().filter(|_| resumed).and_then(|(provider, id)| parts.inference.find(provider, id));
        let restored = restored.filter(|model| parts.inference.is_available(model));
        let (default_provider, default_id) = (settings.default_provider.as_deref(), settings.default_model.as_deref());
        let scope = self.scoped_models();
        let scoped = scope.iter().find(|it| Some(&*it.model.id) == default_id).or(scope.first());
        let chosen = options.model.as_ref().or(scoped.filter(|_| !resumed));
        let model = chosen.map(|it| Arc::clone(&it.model)).or(restored);
        let by_default = model.is_none();
        let Some(model) = model.or_else(|| parts.inference.default_model(default_provider, default_id)) else {
            return Ok(());
        };
        if let Some(id) = default_id.filter(|id| by_default && *id != model.id) {
            let wanted = default_provider.map_or_else(|| id.to_owned(), |provider| format!("{provider}/{id}"));
            let text = format!("Your default model, {wanted}, is unknown or has no key. Using {}.", model.reference());
            parts.user.warn(Topic::General, text);
        }

        let thinking = options.thinking.or(chosen.and_then(|it| it.thinking)).or(recorded_level.filter(|_| resumed));
        let thinking = model.clamp_thinking(thinking.or(self.preferred_thinking(&model)).unwrap_or(DEFAULT_THINKING));
        if let Some((provider, id)) = recorded.as_ref().filter(|_| resumed && chosen.is_none())
            && !model.is(provider, id)
        {
            let text = format!("This session's model, {provider}/{id}, is not available. Using {}.", model.reference());
            parts.user.warn(Topic::General, text);
        }
        if !resumed && recorded.is_none_or(|(provider, id)| !model.is(&provider, &id)) {
            self.record_model(&model)?;
        }
        if recorded_level.is_none() {
            self.transcript.session().append(EntryKind::ThinkingLevelChange { thinking_level: thinking })?;
        }
        *self.chosen.lock() = Chosen { model: Some(model), thinking, scope };
        self.core.emit(Event::ModelChanged);
        Ok(())
    }

    /// The model whose limits hold: the chosen one, or the real one that last answered for it.
    pub(super) fn answering_model(&self) -> Option<Arc<Model>> {
        let chosen = self.model()?;
        if !chosen.is_virtual() {
            return Some(chosen);
        }
        let last = {
            let session = self.transcript.session();
            let mut answers = session.branch().iter().rev().filter_map(|entry| answer_in(entry));
            answers.find(|answer| answer.api != Model::VIRTUAL_API).map(|it| (it.provider.clone(), it.model.clone()))
        };
        last.and_then(|(provider, id)| self.core.parts().inference.find(&provider, &id)).or(Some(chosen))
    }

    /// The virtual model that the branch chose last. Its answers name other models, so they do not tell.
    fn recorded_virtual_model(&self) -> Option<Arc<Model>> {
        // By its tag, so that a long session's other entries are not parsed.
        let change = self.transcript.session().branch().iter().rfind(|entry| entry.tag() == "model_change")?.clone();
        let EntryKind::ModelChange { provider, model_id } = change.kind() else { return None };
        self.core.parts().inference.find(provider, model_id).filter(|model| model.is_virtual())
    }

    /// Notes the level on a branch that was written at another.
    pub(super) fn record_thinking_level(&self) -> Result<()> {
        let (model, thinking_level) = (self.model(), self.thinking_level());
        let mut session = self.transcript.session();
        let recorded = session.thinking_level().zip(model).map(|(level, model)| model.clamp_thinking(level));
        if recorded.is_some_and(|recorded| recorded != thinking_level) {
            session.append(EntryKind::ThinkingLevelChange { thinking_level })?;
        }
        Ok(())
    }

    async fn switch_model(&self, model: Arc<Model>, thinking: Option<ThinkingLevel>, source: &str) -> Result<()> {
        self.core.parts().inference.check(&model)?;
        self.record_model(&model)?;
        let previous = self.chosen.lock().model.replace(Arc::clone(&model));
        let kept = if previous.is_some() { self.thinking_level() } else { DEFAULT_THINKING };
        self.set_thinking_level(thinking.or(self.preferred_thinking(&model)).unwrap_or(kept))?;
        self.core.emit(Event::ModelChanged);
        if !is_same(&model, previous.as_deref()) {
            self.core
                .extensions()
                .emit(Watched::ModelSelect { model: &model, previous_model: previous.as_deref(), source })
                .await;
        }
        Ok(())
    }

    fn record_model(&self, model: &Model) -> Result<()> {
        self.transcript
            .session()
            .append(EntryKind::ModelChange { provider: model.provider.clone(), model_id: model.id.clone() })?;
        Ok(())
    }

    fn preferred_thinking(&self, model: &Model) -> Option<ThinkingLevel> {
        let settings = self.core.settings();
        settings.model_thinking_levels.get(&model.reference()).copied().or(settings.default_thinking_level)
    }
}

fn is_same(model: &Model, other: Option<&Model>) -> bool {
    other.is_some_and(|other| other.is(&model.provider, &model.id))
}

pub(super) fn answer_in(entry: &Entry) -> Option<&AssistantMessage> {
    match entry.kind() {
        EntryKind::Message { message } => message.as_assistant(),
        _ => None,
    }
}

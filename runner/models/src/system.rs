//! System messages. As in Pi, the transcript itself carries the prompt and the tools, and every change to them.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::{Extra, whole};
use crate::{Body, Message};

/// A tool as a model sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    #[serde(default)]
    pub description: String,
    /// A JSON Schema.
    #[serde(default)]
    pub parameters: Value,
    #[serde(flatten)]
    pub extra: Extra,
}

impl Tool {
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self { name: name.into(), description: description.into(), parameters, extra: Extra::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolReference {
    pub name: String,
}

/// The first one sets the prompt and the tools; a later one changes them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SystemMessage {
    /// Added to the prompt.
    pub content: Body,
    /// Named parts of the prompt. A text replaces the part of that name, and `None` removes it.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub sections: IndexMap<String, Option<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools_added: Vec<Tool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools_removed: Vec<ToolReference>,
    #[serde(deserialize_with = "whole")]
    pub timestamp: i64,
    #[serde(flatten)]
    pub extra: Extra,
}

impl SystemMessage {
    pub fn new(prompt: impl Into<String>, tools: Vec<Tool>) -> Self {
        Self { content: Body::Text(prompt.into()), tools_added: tools, ..Self::default() }
    }

    /// The one message that says what all the system messages among `messages` add up to.
    pub fn current<'a>(messages: impl IntoIterator<Item = &'a Message>) -> Option<Self> {
        let mut updates = messages.into_iter().filter_map(|message| match message {
            Message::System(update) => Some(update),
            _ => None,
        });
        let first = updates.next()?;
        let mut current = Self { timestamp: first.timestamp, ..Self::default() };
        std::iter::once(first).chain(updates).for_each(|update| current.apply(update));
        Some(current)
    }

    /// Folds a later system message into this one.
    pub fn apply(&mut self, update: &Self) {
        self.content = Body::Text(paragraphs([&*self.content.text(), &*update.content.text()]));
        for (name, text) in &update.sections {
            match text {
                Some(_) => self.sections.insert(name.clone(), text.clone()),
                None => self.sections.shift_remove(name),
            };
        }
        self.tools_added.retain(|tool| update.tools_removed.iter().all(|removed| removed.name != tool.name));
        for tool in &update.tools_added {
            match self.tools_added.iter_mut().find(|known| known.name == tool.name) {
                Some(known) => known.clone_from(tool),
                None => self.tools_added.push(tool.clone()),
            }
        }
    }

    /// The prompt: the content, then each section.
    pub fn text(&self) -> String {
        paragraphs(std::iter::once(&*self.content.text()).chain(self.sections.values().filter_map(Option::as_deref)))
    }
}

fn paragraphs<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

//! A model's description.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::json::Extra;
use crate::{Prices, ThinkingLevel};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Modality {
    Text,
    Image,
}

/// Pi's `Model`. It holds no key and no configured header, so it may be shown to a zone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Model {
    pub id: String,
    pub name: String,
    pub api: String,
    pub provider: String,
    pub base_url: String,
    pub reasoning: bool,
    pub input: Vec<Modality>,
    pub cost: Prices,
    pub context_window: u64,
    pub max_tokens: u64,
    /// The provider's word for each level. `None` hides the level.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub thinking_level_map: BTreeMap<ThinkingLevel, Option<String>>,
    /// How this server departs from its API. Each wire format reads its own fields.
    #[serde(skip_serializing_if = "Extra::is_empty")]
    pub compat: Extra,
    #[serde(flatten)]
    pub extra: Extra,
}

impl Default for Model {
    fn default() -> Self {
        Self {
            id: String::new(),
            name: String::new(),
            api: String::new(),
            provider: String::new(),
            base_url: String::new(),
            reasoning: false,
            input: vec![Modality::Text],
            cost: Prices::default(),
            context_window: 128_000,
            max_tokens: 16_384,
            thinking_level_map: BTreeMap::new(),
            compat: Extra::new(),
            extra: Extra::new(),
        }
    }
}

impl Model {
    /// `provider/id`.
    pub fn reference(&self) -> String {
        format!("{}/{}", self.provider, self.id)
    }

    pub fn is(&self, provider: &str, id: &str) -> bool {
        self.provider == provider && self.id == id
    }

    pub fn sees_images(&self) -> bool {
        self.input.contains(&Modality::Image)
    }

    /// The levels that this model offers, lowest first.
    pub fn thinking_levels(&self) -> Vec<ThinkingLevel> {
        if !self.reasoning {
            return vec![ThinkingLevel::Off];
        }
        let offered = |level: &ThinkingLevel| match self.thinking_level_map.get(level) {
            Some(word) => word.is_some(),
            None => *level <= ThinkingLevel::High,
        };
        ThinkingLevel::ALL.into_iter().filter(offered).collect()
    }

    /// `level` if it is offered, else the next one up, else the highest.
    pub fn clamp_thinking(&self, level: ThinkingLevel) -> ThinkingLevel {
        let levels = self.thinking_levels();
        levels.iter().find(|offered| **offered >= level).or(levels.last()).copied().unwrap_or_default()
    }
}

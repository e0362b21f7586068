//! A model's description.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::json::{Extra, whole};
use crate::{Prices, ThinkingLevel};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Modality {
    Text,
    Image,
}

/// What a model is for: Pi's `type`. Models of different kinds may share an id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ModelKind {
    #[default]
    Chat,
    /// A decision model.
    Classifier,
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
    #[serde(deserialize_with = "whole")]
    pub context_window: u64,
    #[serde(deserialize_with = "whole")]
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

/// The URL itself is left out, since it may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("the `baseUrl` of {model} {problem}. Give one such as https://api.example.com/v1")]
pub struct BadBaseUrl {
    model: String,
    problem: &'static str,
}

/// A model's `inputLimits.images.resize`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ImageLimits {
    #[serde(deserialize_with = "whole")]
    pub max_width: u32,
    #[serde(deserialize_with = "whole")]
    pub max_height: u32,
    /// In base64.
    #[serde(deserialize_with = "whole")]
    pub max_bytes: usize,
    #[serde(deserialize_with = "whole")]
    pub jpeg_quality: u8,
}

impl Default for ImageLimits {
    /// The size is under the 5 MB that the strictest provider takes.
    fn default() -> Self {
        Self { max_width: 2000, max_height: 2000, max_bytes: 4608 << 10, jpeg_quality: 80 }
    }
}

impl Model {
    pub const VIRTUAL_API: &str = "pi-virtual";

    /// `provider/id`.
    pub fn reference(&self) -> String {
        format!("{}/{}", self.provider, self.id)
    }

    pub fn is(&self, provider: &str, id: &str) -> bool {
        self.provider == provider && self.id == id
    }

    pub fn kind(&self) -> ModelKind {
        self.extra.get("type").and_then(|kind| ModelKind::deserialize(kind).ok()).unwrap_or_default()
    }

    pub fn url(&self) -> Result<Url, BadBaseUrl> {
        let problem = match Url::parse(&self.base_url) {
            _ if self.base_url.is_empty() => "is missing",
            _ if self.missing_variable().is_some() => "has a `{NAME}` that no variable fills in",
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                "holds a user or a password, which belong in `headers`"
            }
            Ok(url) if ["http", "https"].contains(&url.scheme()) => return Ok(url),
            _ => "is not an http or https URL",
        };
        Err(BadBaseUrl { model: self.reference(), problem })
    }

    /// The variable that the address still waits for, such as the id of a Cloudflare account.
    pub fn missing_variable(&self) -> Option<&str> {
        Some(self.base_url.split_once('{')?.1.split_once('}')?.0)
    }

    /// Whether an extension picks another model for each request to this one.
    pub fn is_virtual(&self) -> bool {
        self.api == Self::VIRTUAL_API
    }

    pub fn image_limits(&self) -> serde_json::Result<ImageLimits> {
        let resize = self.extra.get("inputLimits").and_then(|limits| limits.pointer("/images/resize"));
        resize.map_or_else(|| Ok(ImageLimits::default()), ImageLimits::deserialize)
    }

    /// The scheme, host and port that requests go to: what a key is bound to.
    pub fn origin(&self) -> Option<String> {
        self.url().ok().map(|url| url.origin().ascii_serialization())
    }

    /// A `compat` field, or null.
    pub(crate) fn compat(&self, name: &str) -> &Value {
        self.compat.get(name).unwrap_or(&Value::Null)
    }

    pub(crate) fn flag(&self, name: &str, default: bool) -> bool {
        self.compat(name).as_bool().unwrap_or(default)
    }

    /// Among equal matches, the lowest comes first.
    pub fn rank(&self) -> i64 {
        self.extra.get("rank").and_then(Value::as_i64).unwrap_or_default()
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

//! How hard a model is asked to think.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::json::whole;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ThinkingLevel {
    #[default]
    Off,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a thinking level. Use off, minimal, low, medium, high, xhigh or max")]
pub struct UnknownThinkingLevel(String);

impl ThinkingLevel {
    pub const ALL: [Self; 7] = [Self::Off, Self::Minimal, Self::Low, Self::Medium, Self::High, Self::Xhigh, Self::Max];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Minimal => "minimal",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::Xhigh => "xhigh",
            Self::Max => "max",
        }
    }
}

impl FromStr for ThinkingLevel {
    type Err = UnknownThinkingLevel;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::ALL.into_iter().find(|level| level.as_str() == text).ok_or_else(|| UnknownThinkingLevel(text.to_owned()))
    }
}

impl fmt::Display for ThinkingLevel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

/// The `thinkingBudgets` setting: tokens for each level, on models that take a budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThinkingBudgets {
    #[serde(deserialize_with = "whole")]
    pub minimal: Option<u64>,
    #[serde(deserialize_with = "whole")]
    pub low: Option<u64>,
    #[serde(deserialize_with = "whole")]
    pub medium: Option<u64>,
    #[serde(deserialize_with = "whole")]
    pub high: Option<u64>,
}

impl ThinkingBudgets {
    /// The user's own budget for `level`.
    pub fn chosen(&self, level: ThinkingLevel) -> Option<u64> {
        match level {
            ThinkingLevel::Off => None,
            ThinkingLevel::Minimal => self.minimal,
            ThinkingLevel::Low => self.low,
            ThinkingLevel::Medium => self.medium,
            ThinkingLevel::High | ThinkingLevel::Xhigh | ThinkingLevel::Max => self.high,
        }
    }

    pub fn tokens(&self, level: ThinkingLevel) -> u64 {
        self.chosen(level).unwrap_or(match level {
            ThinkingLevel::Off => 0,
            ThinkingLevel::Minimal => 1024,
            ThinkingLevel::Low => 2048,
            ThinkingLevel::Medium => 8192,
            ThinkingLevel::High | ThinkingLevel::Xhigh | ThinkingLevel::Max => 16384,
        })
    }
}

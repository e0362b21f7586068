//! Token counts and what they cost.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::json::{Extra, number, whole};

const COUNTED: &str = "counted";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// Input tokens that were neither read from the cache nor written to it.
    #[serde(deserialize_with = "whole")]
    pub input: u64,
    #[serde(deserialize_with = "whole")]
    pub output: u64,
    #[serde(deserialize_with = "whole")]
    pub cache_read: u64,
    #[serde(deserialize_with = "whole")]
    pub cache_write: u64,
    /// The part of `cache_write` that is kept for an hour.
    #[serde(deserialize_with = "whole", skip_serializing_if = "Option::is_none")]
    pub cache_write_1h: Option<u64>,
    /// The part of `output` that was thinking.
    #[serde(deserialize_with = "whole", skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<u64>,
    #[serde(deserialize_with = "whole")]
    pub total_tokens: u64,
    pub cost: Cost,
    #[serde(flatten)]
    pub extra: Extra,
}

/// In US dollars.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cost {
    #[serde(serialize_with = "number")]
    pub input: f64,
    #[serde(serialize_with = "number")]
    pub output: f64,
    #[serde(serialize_with = "number")]
    pub cache_read: f64,
    #[serde(serialize_with = "number")]
    pub cache_write: f64,
    #[serde(serialize_with = "number")]
    pub total: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_from_provider: Option<bool>,
    #[serde(flatten)]
    pub extra: Extra,
}

/// In US dollars for a million tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Prices {
    #[serde(serialize_with = "number")]
    pub input: f64,
    #[serde(serialize_with = "number")]
    pub output: f64,
    #[serde(serialize_with = "number")]
    pub cache_read: f64,
    #[serde(serialize_with = "number")]
    pub cache_write: f64,
    /// For the part of the output that is images.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_output: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tiers: Vec<PriceTier>,
}

/// The prices of a whole request whose input is over a threshold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PriceTier {
    #[serde(deserialize_with = "whole")]
    pub input_tokens_above: u64,
    #[serde(flatten)]
    pub prices: Prices,
}

impl Prices {
    pub fn is_free(&self) -> bool {
        self.input.max(self.output).max(self.image_output.unwrap_or(0.0)) <= 0.0
    }
}

impl Usage {
    /// Every token of the request, cached or not.
    pub fn prompt_tokens(&self) -> u64 {
        self.input.saturating_add(self.cache_read).saturating_add(self.cache_write)
    }

    /// How much of the context window the request and its answer fill.
    pub fn context_tokens(&self) -> u64 {
        if self.total_tokens > 0 { self.total_tokens } else { self.prompt_tokens().saturating_add(self.output) }
    }

    /// Notes that a session has this in its totals, in case an extension hands it back with a result or a summary.
    pub fn mark_counted(&mut self) {
        self.extra.insert(COUNTED.into(), true.into());
    }

    /// Fills in the total and the cost from the counts.
    pub fn priced(mut self, prices: &Prices) -> Self {
        let tiers = prices.tiers.iter().filter(|tier| self.prompt_tokens() > tier.input_tokens_above);
        let prices = tiers.max_by_key(|tier| tier.input_tokens_above).map_or(prices, |tier| &tier.prices);
        let price = |rate: f64, tokens: u64| rate / 1e6 * tokens as f64;
        let long_write = self.cache_write_1h.unwrap_or(0).min(self.cache_write);
        let input = price(prices.input, self.input);
        let drawn = self.extra.get("imageOutput").and_then(|tokens| tokens.as_u64()).unwrap_or(0).min(self.output);
        let output =
            price(prices.output, self.output - drawn) + price(prices.image_output.unwrap_or(prices.output), drawn);
        let cache_read = price(prices.cache_read, self.cache_read);
        let cache_write =
            price(prices.cache_write, self.cache_write - long_write) + price(prices.input * 2.0, long_write);
        let total = input + output + cache_read + cache_write;
        self.total_tokens = self.prompt_tokens().saturating_add(self.output);
        self.cost = Cost {
            input,
            output,
            cache_read,
            cache_write,
            total,
            total_from_provider: Some(false),
            extra: Extra::new(),
        };
        self
    }
}

/// What is marked as counted is not added again.
impl AddAssign<&Usage> for Usage {
    fn add_assign(&mut self, other: &Usage) {
        if other.extra.contains_key(COUNTED) {
            return;
        }
        let sum = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.cache_read = self.cache_read.saturating_add(other.cache_read);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
        self.cache_write_1h = sum(self.cache_write_1h, other.cache_write_1h);
        self.reasoning = sum(self.reasoning, other.reasoning);
        self.total_tokens = self.total_tokens.saturating_add(other.total_tokens);
        self.cost.input += other.cost.input;
        self.cost.output += other.cost.output;
        self.cost.cache_read += other.cost.cache_read;
        self.cost.cache_write += other.cost.cache_write;
        self.cost.total += other.cost.total;
    }
}

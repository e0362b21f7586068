//! What a run may use up: turns, money and time.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::written_as_text;
use crate::{Invalid, Source, Sourced};

written_as_text!(Period);

/// A limit that is `None` does not exist.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Budget {
    /// Requests to a model, whoever makes them.
    pub turns: Option<Sourced<NonZeroU32>>,
    pub cost: Option<Sourced<Dollars>>,
    pub time: Option<Sourced<Period>>,
}

impl Budget {
    pub fn of_flags(turns: Option<NonZeroU32>, cost: Option<Dollars>, time: Option<Period>) -> Self {
        fn given<T>(value: T) -> Sourced<T> {
            Sourced { value, source: Source::CommandLine }
        }
        Self { turns: turns.map(given), cost: cost.map(given), time: time.map(given) }
    }
}

/// An amount of US dollars, above zero.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(inline)]
pub struct Dollars(pub f64);

const NOT_DOLLARS: &str = "is not an amount of US dollars above zero. Write it like 2.50";

impl TryFrom<f64> for Dollars {
    type Error = Invalid;

    fn try_from(amount: f64) -> Result<Self, Invalid> {
        let is_amount = amount.is_finite() && amount > 0.0;
        if is_amount { Ok(Self(amount)) } else { Err(Invalid::new(&amount.to_string(), NOT_DOLLARS)) }
    }
}

impl FromStr for Dollars {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse::<f64>().map_err(|_| Invalid::new(text, NOT_DOLLARS))?.try_into()
    }
}

impl fmt::Display for Dollars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A length of time in whole seconds, from one second to a hundred years.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(Duration);

const DAY: u64 = 24 * 60 * 60;

impl Period {
    pub const DAY: Self = Self(Duration::from_secs(DAY));

    pub fn duration(self) -> Duration {
        self.0
    }
}

impl FromStr for Period {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let length = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        match length.ok().and_then(|length| u64::try_from(length.as_secs()).ok()) {
            Some(seconds) if (1..=36_500 * DAY).contains(&seconds) => Ok(Self(Duration::from_secs(seconds))),
            _ => Err(Invalid::new(text, "is not a length of time. Write it like 90s, 30m, 12h or 90d")),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs();
        let whole = [(DAY, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|(unit, _)| seconds.is_multiple_of(*unit));
        let (unit, letter) = whole.unwrap_or((1, 's'));
        write!(f, "{}{letter}", seconds / unit)
    }
}

impl Serialize for Period {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

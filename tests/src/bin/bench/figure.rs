//! One result: a value with its unit, its spread and the limit that it must meet.

use serde::{Deserialize, Serialize};

use crate::goal::{GOALS, Goal};
use crate::measure::Samples;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Limit {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[must_use]
pub struct Figure {
    pub table: String,
    /// Its row in the table.
    pub what: String,
    /// Empty, unless the table is a grid.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub column: String,
    pub value: Option<f64>,
    pub unit: String,
    /// The least and the greatest sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<[f64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<Goal>,
    /// Why there is no value.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub missing: String,
}

impl Figure {
    pub fn median(what: &str, samples: &Samples, unit: &str) -> Self {
        Self::percentile(what, samples, 50, unit)
    }

    pub fn percentile(what: &str, samples: &Samples, percent: usize, unit: &str) -> Self {
        let spread = Some([samples.percentile(0), samples.percentile(100)]);
        Self { spread, ..Self::once(what, samples.percentile(percent), unit) }
    }

    /// For a count, a size, or what takes too long to repeat.
    pub fn once(what: &str, value: f64, unit: &str) -> Self {
        assert!(value.is_finite(), "{what} is {value}");
        Self { what: what.into(), value: Some(value), unit: unit.into(), ..Self::default() }
    }

    /// For a figure that this machine cannot measure.
    pub fn missing(what: &str, why: &str) -> Self {
        Self { what: what.into(), missing: why.into(), ..Self::default() }
    }

    pub fn or_missing(what: &str, figure: Result<Self, String>) -> Self {
        figure.unwrap_or_else(|why| Self::missing(what, &why))
    }

    /// Puts it in this column of a grid.
    pub fn under(self, column: &str) -> Self {
        Self { column: column.into(), ..self }
    }

    /// Sets a limit that is the benchmark's own, not one of the product's goals.
    pub fn at_most(self, limit: f64) -> Self {
        Self { limit: Some(Limit::AtMost(limit)), ..self }
    }

    /// Counts this figure towards a goal, which holds if all of its figures meet its limit.
    pub fn decides(self, goal: Goal) -> Self {
        let &(_, _, limit, unit) = GOALS.iter().find(|row| row.0 == goal).unwrap();
        assert!(self.value.is_none() || self.unit == unit, "{} must be in {unit}", self.what);
        Self { goal: Some(goal), limit: Some(limit), unit: unit.into(), ..self }
    }

    pub fn is_missed(&self) -> bool {
        match (self.value, self.limit) {
            (Some(value), Some(Limit::AtMost(limit))) => value > limit,
            (Some(value), Some(Limit::AtLeast(limit))) => value < limit,
            _ => false,
        }
    }

    /// As in `2.41× (2.35 to 2.58)`.
    pub fn measured(&self) -> String {
        let Some(value) = self.value else { return format!("missing: {}", self.missing) };
        let value = with_unit(&rounded(value), &self.unit);
        match self.spread.map(|ends| ends.map(rounded)) {
            Some([least, greatest]) if least != greatest => {
                format!("{value} ({least} to {greatest})")
            }
            _ => value,
        }
    }
}

impl Limit {
    pub fn text(self, unit: &str) -> String {
        let (sign, limit) = match self {
            Self::AtMost(limit) => ('≤', limit),
            Self::AtLeast(limit) => ('≥', limit),
        };
        format!("{sign} {}", with_unit(&grouped(&limit.to_string()), unit))
    }
}

pub fn with_unit(number: &str, unit: &str) -> String {
    match unit {
        "" => number.into(),
        "x" => format!("{number}×"),
        _ => format!("{number} {unit}"),
    }
}

/// Rounds to no decimals from 100 up and for whole numbers, and otherwise to one or two.
pub fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        size if size >= 10.0 => 1,
        _ => 2,
    };
    grouped(&format!("{value:.decimals$}"))
}

/// Puts a comma between thousands.
fn grouped(number: &str) -> String {
    let (mut text, sign) = (number.to_owned(), usize::from(number.starts_with('-')));
    let whole = number.find('.').unwrap_or(number.len());
    (sign + 1..whole).rev().skip(2).step_by(3).for_each(|place| text.insert(place, ','));
    text
}

//! Instants and durations as users write them.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;

use crate::text::Invalid;

/// An instant, to the millisecond. Written as RFC 3339, or as a date, which is its start in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    /// Clamps to the years 1970 to 9998, which every RFC 3339 parser accepts.
    pub fn from_unix_ms(ms: i64) -> Self {
        Self(ms.clamp(0, 253_370_764_799_000))
    }

    pub fn unix_ms(self) -> i64 {
        self.0
    }

    /// The time elapsed since `earlier`, or `None` if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Option<Duration> {
        u64::try_from(self.0 - earlier.0).ok().map(Duration::from_millis)
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(0) + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }
}

impl<D: Into<Duration>> Add<D> for Time {
    type Output = Self;

    fn add(self, span: D) -> Self {
        let ms = i64::try_from(span.into().as_millis()).unwrap_or(i64::MAX);
        Self::from_unix_ms(self.0.saturating_add(ms))
    }
}

impl<D: Into<Duration>> Sub<D> for Time {
    type Output = Self;

    fn sub(self, span: D) -> Self {
        Self::from_unix_ms(self.0 - (Self(0) + span).0)
    }
}

impl FromStr for Time {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let time = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse::<Timestamp>());
        let to_error = |_| {
            invalid!(
                "must be a date or an RFC 3339 time, such as `2030-01-31` or `2030-01-31T18:00:00Z`"
            )
        };
        Ok(Self::from_unix_ms(time.map_err(to_error)?.as_millisecond()))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Timestamp::from_millisecond(self.0).map_err(|_| fmt::Error)?.fmt(f)
    }
}

json_string!(Time, "2030-01-31T18:00:00Z");

/// A whole number of seconds, written `90s`, `30m`, `8h`, `7d` or `2w`. At most a hundred years.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(u32);

const UNITS: [(char, u32); 4] = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)];

impl Span {
    const MAX: u32 = 36_500 * 86_400;

    pub const fn from_secs(secs: u32) -> Self {
        Self(if secs < Self::MAX { secs } else { Self::MAX })
    }

    pub fn secs(self) -> u32 {
        self.0
    }

    /// Rounds a duration down to a large unit, for showing an age.
    pub fn roughly(duration: Duration) -> Self {
        let secs = u32::try_from(duration.as_secs()).unwrap_or(u32::MAX);
        let unit = UNITS.iter().map(|unit| unit.1).find(|unit| secs >= 2 * unit).unwrap_or(1);
        Self::from_secs(secs - secs % unit)
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_secs(span.0.into())
    }
}

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text == "0" {
            return Ok(Self(0));
        }
        let (digits, unit) = UNITS
            .iter()
            // Weeks are read but never written, since released nodes do not know them.
            .chain(&[('w', 7 * 86_400)])
            .find_map(|&(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
            .filter(|(digits, _)| !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit()))
            .ok_or_else(|| {
                invalid!("must be a duration such as `90s`, `30m`, `8h`, `7d` or `2w`")
            })?;
        let secs = digits.parse::<u32>().ok().and_then(|count| count.checked_mul(unit));
        let secs = secs.filter(|&secs| secs <= Self::MAX);
        secs.map(Self).ok_or_else(|| invalid!("is too long; give `36500d` at most"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fits = |&(_, unit): &(char, u32)| self.0 >= unit && self.0.is_multiple_of(unit);
        let (suffix, unit) = UNITS.into_iter().find(fits).unwrap_or(('s', 1));
        write!(f, "{}{suffix}", self.0 / unit)
    }
}

json_string!(Span, "8h");

//! Reads the clock, and parses and formats times.

use anyhow::{Context, Result};
use keylist::{Span, Time};

pub fn now() -> Time {
    std::time::SystemTime::now().into()
}

/// Parses an RFC 3339 time, or a duration such as `24h`, which means that long ago.
pub fn parse_time(text: &str) -> Result<Time> {
    let time = text.parse::<Span>().map(|ago| now() - ago).or_else(|_| text.parse());
    time.ok().context("write a duration such as 24h, or a time such as 2030-01-31T18:00:00Z")
}

/// Formats a time, rounded down to the second.
pub fn timestamp(time: Time) -> String {
    Time::from_unix_ms(time.unix_ms() / 1000 * 1000).to_string()
}

/// Formats a time as `3h ago`, `in 2d` or `never`.
pub fn relative(time: impl Into<Option<Time>>) -> String {
    let Some(time) = time.into() else { return "never".into() };
    let now = now();
    match now.since(time) {
        Some(age) => format!("{} ago", Span::roughly(age)),
        None => format!("in {}", Span::roughly(time.since(now).unwrap_or_default())),
    }
}

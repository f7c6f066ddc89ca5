//! Reads the clock, and parses and formats times.

use keylist::{Invalid, Span, Time};
use keyvouch_api::past;

pub fn now() -> Time {
    std::time::SystemTime::now().into()
}

pub fn parse_since(text: &str) -> Result<Time, Invalid> {
    past::since(text, now())
}

pub fn parse_until(text: &str) -> Result<Time, Invalid> {
    past::until(text, now())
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

//! The two ends of a stretch of the past, as people type them: an age, a date or a time.

use std::time::Duration;

use keylist::{Invalid, Span, Time};

pub fn since(text: &str, now: Time) -> Result<Time, Invalid> {
    let forms = "must be an age such as `24h`, a date such as `2030-01-31`, or an RFC 3339 time";
    let time = text.parse::<Span>().map(|age| now - age).or_else(|_| text.parse());
    time.map_err(|_| Invalid(forms.into()))
}

/// A date includes all of its day.
pub fn until(text: &str, now: Time) -> Result<Time, Invalid> {
    let is_date = text.contains('-') && !text.contains(':');
    Ok(since(text, now)? + Duration::from_millis(if is_date { 86_399_999 } else { 0 }))
}

//! The time of day.

use std::time::SystemTime;

use keylist::Time;

pub fn now() -> Time {
    SystemTime::now().into()
}

/// The time that long ago.
pub fn ago(span: impl Into<std::time::Duration>) -> Time {
    now() - span
}

//! Dates and times, as people, spreadsheets and directories write them.

use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;
use keylist::Time;

const DAY_MS: i64 = 86_400_000;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// Reads a date with an optional time. A date alone is the start of that day, and the zone is UTC
/// unless it is given. Returns `None` for "never".
pub fn read(text: &str) -> Result<Option<Time>, String> {
    let text = text.trim();
    if ["", "-", "never", "none", "n/a", "null", "absent"].contains(&&*text.to_lowercase()) {
        return Ok(None);
    }
    if let Ok(time) = text.parse() {
        return Ok(Some(time));
    }
    let in_utc = |civil: DateTime| {
        Offset::UTC.to_timestamp(civil).ok().map(|at| Time::from_unix_ms(at.as_millisecond()))
    };
    let invalid = || format!("must be a date, and `{text:.40}` is none; write it as 2030-01-31");
    let (day, clock) = split_clock(text);
    let clock =
        clock.map_or(Some(jiff::civil::Time::midnight()), time_of_day).ok_or_else(invalid)?;
    match dates(day)[..] {
        [date] => in_utc(date.to_datetime(clock)).map(Some).ok_or_else(invalid),
        [one, other, ..] => {
            Err(format!("is ambiguous: `{text}` may be {one} or {other}; write it in that form"))
        }
        [] => Err(invalid()),
    }
}

/// Splits before the hour of `HH:MM`.
fn split_clock(text: &str) -> (&str, Option<&str>) {
    let Some(colon) = text.find(':') else { return (text, None) };
    let day = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
    (day.trim_end_matches(['T', ' ', ',']), Some(&text[day.len()..]))
}

fn time_of_day(text: &str) -> Option<jiff::civil::Time> {
    let text = text.to_uppercase().replace(char::is_whitespace, "");
    let text = ["Z", "UTC", "GMT"].iter().fold(&*text, |text, zone| text.trim_end_matches(zone));
    let forms = ["%H:%M", "%H:%M:%S%.f", "%I:%M%p", "%I:%M:%S%p"];
    forms.iter().find_map(|form| jiff::civil::Time::strptime(form, text).ok())
}

/// Every date that the text may mean.
fn dates(text: &str) -> Vec<Date> {
    if text.len() == 8
        && let Ok(date) = Date::strptime("%Y%m%d", text)
    {
        return vec![date];
    }
    let text = text.to_lowercase();
    let is_weekday = |word: &str| {
        ["mon", "tue", "wed", "thu", "fri", "sat", "sun"].iter().any(|day| word.starts_with(day))
    };
    let words = text
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty() && !is_weekday(word));
    let words = Vec::from_iter(words.take(4));
    let [first, _, last] = words[..] else { return Vec::new() };
    let month_named = |word: &str| {
        (1..)
            .zip(MONTHS)
            .find(|(_, name)| word.len() >= 3 && name.starts_with(word))
            .map(|(month, _)| month)
    };
    let has_name = words.iter().any(|word| month_named(word).is_some());
    // The places of the year, the month and the day.
    let (ymd, dmy, mdy) = ([0, 1, 2], [2, 1, 0], [2, 0, 1]);
    let orders: &[[usize; 3]] = match () {
        () if first.len() == 4
            && month_named(first).is_none()
            && !first.ends_with(char::is_alphabetic) =>
        {
            &[ymd]
        }
        // Nobody who writes dots puts the month first.
        () if !has_name && text.matches('.').count() >= 2 => &[dmy],
        () if has_name || last.len() == 4 => &[dmy, mdy],
        () => &[dmy, mdy, ymd],
    };
    let date = |[year, month, day]: &[usize; 3]| {
        let century = match words[*year].len() {
            2 => 2000,
            4 => 0,
            _ => return None,
        };
        let month =
            if has_name { month_named(words[*month])? } else { words[*month].parse().ok()? };
        let day =
            ["st", "nd", "rd", "th"].iter().fold(words[*day], |day, end| day.trim_end_matches(end));
        Date::new(century + words[*year].parse::<i16>().ok()?, month, day.parse().ok()?).ok()
    };
    let mut dates = Vec::from_iter(orders.iter().filter_map(date));
    dates.sort();
    dates.dedup();
    dates
}

/// Reads the value of a field. Some fields count in a unit of their own, which `name` tells.
pub fn of_field(name: &str, text: &str) -> Result<Option<Time>, String> {
    let text = text.trim();
    // LDAP's generalised time.
    if let Some(digits) = text.strip_suffix('Z').map(|rest| rest.split('.').next().unwrap_or(rest))
        && let Ok(civil) = DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}"))
    {
        return read(&civil.to_string());
    }
    let Ok(number) = text.parse::<i64>() else { return read(text) };
    let ms = match (&*name.to_lowercase(), number) {
        (_, ..0) | ("accountexpires" | "sambakickofftime", 0 | i64::MAX) => return Ok(None),
        // Active Directory counts in 100 ns from 1601.
        ("accountexpires", ticks) => ticks / 10_000 - 11_644_473_600_000,
        ("shadowexpire", days) => days.saturating_mul(DAY_MS),
        ("expire", days @ ..30_000) => days * DAY_MS,
        (_, seconds @ (0 | 100_000_000..100_000_000_000)) => seconds * 1000,
        _ => return read(text),
    };
    Ok(Some(Time::from_unix_ms(ms)))
}

//! Formats values for display. These functions return plain text, which the templates escape.

use std::borrow::Borrow;
use std::fmt::Display;
use std::time::Duration;

use keylist::{Fingerprint, Name, PublicKey, Time};
use keyvouch_api::approvals::RequestState;
pub use keyvouch_api::approvals::approval_remark;
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::health::NodeState;
use keyvouch_api::revocations::{Revocation, RevocationKind};
use keyvouch_api::roles::Role;
use keyvouch_api::shell::shell_word;
pub use keyvouch_api::workloads::claim_terms;

fn now() -> Time {
    std::time::SystemTime::now().into()
}

pub fn number(count: impl Borrow<u64>) -> String {
    let mut digits = count.borrow().to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// Formats a number with its noun: `1 node`, `2 nodes`.
pub fn count(count: impl Borrow<u64>, noun: &str) -> String {
    match (*count.borrow(), noun) {
        (1, _) => format!("1 {noun}"),
        (count, "person") => format!("{} people", number(count)),
        (count, _) => format!("{} {noun}s", number(count)),
    }
}

/// Rounds a duration to its largest unit, such as `3 hours`.
pub fn roughly(duration: Duration) -> String {
    let secs = duration.as_secs();
    let (unit, noun) = match secs {
        0..60 => (1, "second"),
        60..3570 => (60, "minute"),
        3570..172_800 => (3600, "hour"),
        _ => (86_400, "day"),
    };
    count((secs + unit / 2) / unit, noun)
}

pub fn relative(time: &Time) -> String {
    match (now().since(*time), time.since(now())) {
        (Some(past), _) if past.as_secs() < 5 => "just now".into(),
        (Some(past), _) => format!("{} ago", roughly(past)),
        (None, ahead) => format!("in {}", roughly(ahead.unwrap_or_default())),
    }
}

pub fn instant(time: &Time) -> String {
    format!("{:.19} UTC", time.to_string().replace('T', " "))
}

/// Formats a deadline, rounded up to the second so that a page never promises too early a time.
pub fn deadline(time: &Time) -> String {
    instant(&(*time + Duration::from_millis(999)))
}

pub fn day(time: &Time) -> String {
    format!("{:.10}", time.to_string())
}

pub fn is_past(time: &Time) -> bool {
    *time <= now()
}

/// Abbreviates a fingerprint for lists and searches. Pages that act on a key show it in full.
pub fn short(key: &Fingerprint) -> String {
    format!("{:.19}…", key.to_string())
}

pub fn labels(labels: &keylist::Labels) -> String {
    Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(", ")
}

pub fn role(role: &Role, cluster: &Option<Name>) -> String {
    format!("{role} in {}", cluster.as_ref().map_or("all clusters", Name::as_str))
}

/// Where a grant leads, such as `core in prod on role=web, on request`.
pub fn entrance(cluster: &Name, grant: &TeamGrant) -> String {
    let account = grant.account.as_ref().map_or("their own account", |account| account.as_str());
    let terms = [
        grant.nodes.as_ref().map(|nodes| format!(" on {nodes}")),
        (!grant.privileges.is_empty()).then(|| format!(", with {}", grant.privileges)),
        grant.max_ttl.map(|_| ", on request".into()),
        grant.expires_at.filter(is_past).map(|_| ", expired".into()),
    ];
    format!("{account} in {cluster}{}", String::from_iter(terms.into_iter().flatten()))
}

pub fn key_type(key: &PublicKey) -> String {
    match key.rsa_bits() {
        Some(bits) => format!("{}, {bits} bits", key.algorithm()),
        None => key.algorithm().into(),
    }
}

/// Shortens an audit trail actor for display, dropping `person:` and the credential's id.
pub fn actor(name: &str) -> &str {
    let name = name.rsplit_once('/').map_or(name, |(name, _)| name);
    name.strip_prefix("person:").unwrap_or(name)
}

/// The words that precede the person's name in a revocation's title.
pub fn revocation_prefix(revocation: &Revocation) -> &'static str {
    match revocation.kind {
        RevocationKind::Revocation
            if !revocation.binds_person && revocation.lifted_at.is_none() =>
        {
            "Earlier keys of"
        }
        RevocationKind::Revocation => "All keys of",
        RevocationKind::Suspension => "Suspension of",
        RevocationKind::Removal => "Removal of",
    }
}

/// An enum value's JSON name, with spaces for underscores.
pub fn variant_name(value: &impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().replace('_', " ")
}

/// Turns a service message into a sentence, with a capital letter and a full stop.
pub fn sentence(text: &str) -> String {
    const COMMON_FIRST_WORDS: &str = "a admitted another ask end give have holds if is it must no nobody refused: remove run that the there this too you";
    let mut text = keylist::printable(text).into_owned();
    // Capitalize only known words. Any other may be a name, whose case must not change.
    if COMMON_FIRST_WORDS.split(' ').any(|opener| text.split(' ').next() == Some(opener)) {
        text[..1].make_ascii_uppercase();
    }
    if text.ends_with('?') { text } else { text + "." }
}

/// Splits a message at backticks into (is code, text) pairs.
pub fn split_code(text: &(impl AsRef<str> + ?Sized)) -> Vec<(bool, String)> {
    let text = text.as_ref();
    if text.matches('`').count() % 2 == 1 {
        return vec![(false, text.into())];
    }
    [false, true].into_iter().cycle().zip(text.split('`').map(Into::into)).collect()
}

pub fn words(text: impl Display) -> Vec<String> {
    text.to_string().split(' ').map(Into::into).collect()
}

pub fn state_description(state: &NodeState) -> &'static str {
    match state {
        NodeState::Current => "It has every change that concerns it.",
        NodeState::Lagging => "It has yet to report a change that concerns it.",
        NodeState::Silent => "It has not been heard from, and answers from the list that it holds.",
        NodeState::Expired => "Until it can refresh its list, only break-glass keys get in.",
    }
}

/// Joins words into a shell-quoted command. Control characters are escaped, because a terminal acts
/// on them when they are pasted, even inside quotes.
pub fn command(words: &[impl Display]) -> String {
    Vec::from_iter(words.iter().map(|word| shell_word(&keylist::printable(&word.to_string()))))
        .join(" ")
}

/// The CSS class of a request's state.
pub fn request_tone(state: &RequestState) -> &'static str {
    match state {
        RequestState::Pending => "warning",
        RequestState::Approved => "good",
        RequestState::Denied => "danger",
        _ => "",
    }
}

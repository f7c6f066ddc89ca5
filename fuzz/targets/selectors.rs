//! Selectors, and the other short values: names, durations, times and digests. The input's first
//! line is parsed as each type. The second is a node's name, and the rest are `KEY=VALUE` labels.

#![no_main]

use keylist::{
    Account, Digest, Fingerprint, LabelKey, LabelValue, Labels, Name, Note, PersonName, Selector,
    Span, Time,
};
use keyvouch_fuzz::{fixed, round_trip};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.split('\n');
    let first = lines.next().unwrap_or_default();
    let node = lines.next().and_then(round_trip).unwrap_or_else(|| fixed("web-1"));
    let labels = lines.filter_map(label).collect();

    round_trip::<Note>(text);
    round_trip::<PersonName>(first);
    round_trip::<Time>(first);
    round_trip::<Digest>(first);
    round_trip::<Fingerprint>(first);
    if let Some(account) = round_trip::<Account>(first) {
        assert_eq!(std::path::Path::new(first).file_name(), Some(account.as_str().as_ref()));
    }
    if let Some(span) = round_trip::<Span>(first) {
        assert!(Span::roughly(span.into()) <= span);
        let start = Time::from_unix_ms(0);
        assert_eq!((start + span).since(start), Some(span.into()));
    }
    if let Some(name) = round_trip::<Name>(first) {
        let selector = fixed::<Selector>(Selector::node(&name).as_str());
        assert_eq!(selector.matches(&node, &labels), name == node);
    }
    if let Some(selector) = round_trip::<Selector>(first) {
        let all_hold = first.split(',').all(|term| holds(term, &node, &labels));
        assert_eq!(selector.matches(&node, &labels), all_hold);
    }
});

fn label(line: &str) -> Option<(LabelKey, LabelValue)> {
    let (key, value) = line.split_once('=')?;
    Some((round_trip(key)?, round_trip(value)?))
}

/// A second implementation of selector matching, to compare with the real one: `K=V` holds if the
/// node has that label or name, and `K!=V` if it does not.
fn holds(term: &str, node: &Name, labels: &Labels) -> bool {
    let term: String = term.split_whitespace().collect();
    let mut facts = vec![format!("name={node}")];
    facts.extend(labels.iter().map(|(key, value)| format!("{key}={value}")));
    facts.contains(&term.replace("!=", "=")) != term.contains("!=")
}

//! Selectors, names, spans, times and join tokens.

use std::time::Duration;

use keylist::join::JoinToken;
use keylist::trust::Root;
use keylist::{
    Account, Digest, LabelKey, LabelValue, Name, Note, PersonName, Selector, Span, Time,
    VerifyingKey, limits, printable,
};
use proptest::prelude::*;

use crate::fixtures::*;

fn selects(selector: &str) -> bool {
    parse::<Selector>(selector).matches(&node().name, &node().labels)
}

#[test]
fn a_selector_needs_every_term_to_hold_exactly() {
    for selector in ["role=worker", "role!=db", "role = worker, name != web-2", "name=web-1"] {
        assert!(selects(selector), "{selector}");
    }
    for selector in ["role=work", "role=Worker", "role!=worker", "role=worker,name=web"] {
        assert!(!selects(selector), "{selector}");
    }
}

#[test]
fn a_missing_label_fails_equal_and_passes_not_equal() {
    assert!(!selects("zone=b"));
    assert!(selects("zone!=b"));
}

#[test]
fn without_a_name_a_selector_is_undecided_only_if_the_labels_leave_it_open() {
    let unnamed = |selector| parse::<Selector>(selector).matches_unnamed(&node().labels);
    let selectors = ["role=worker", "name=web-1,role=db", "name=web-1", "role=worker,name!=a"];
    assert_eq!(selectors.map(unnamed), [Some(true), Some(false), None, None]);
}

#[test]
fn a_nodes_own_selector_picks_it_alone() {
    assert!(selects(Selector::node(&parse("web-1")).as_str()));
    assert!(!selects(Selector::node(&parse("web-10")).as_str()));
}

#[test]
fn a_malformed_selector_is_refused_with_its_term() {
    for term in ["", "role", "role=", "=a", "role==a", "role=a*", "role! =a", "name=a b", "a=b=c"] {
        assert_contains(&refusal::<Selector>(&format!("zone=a,{term}")), &format!("`{term}`"));
    }
}

#[test]
fn a_label_cannot_be_mistaken_for_the_name_or_as_more_terms() {
    assert_contains(&refusal::<LabelKey>("name"), "node's name");
    assert_eq!(parse::<LabelKey>("example.com/zone").as_str(), "example.com/zone");
    for text in ["", "a,b", "a=b", "a!", "a b", &"a".repeat(limits::LABEL + 1)] {
        assert!(text.parse::<LabelKey>().is_err() && text.parse::<LabelValue>().is_err(), "{text}");
    }
}

#[test]
fn unusual_login_names_are_kept_exactly() {
    for text in ["a.b", "a@b", "DOM\\u", "host$", "MiXed", "-dash", "zoë"] {
        assert_eq!(parse::<Account>(text).as_str(), text);
    }
}

#[test]
fn an_account_is_never_a_pattern_a_list_or_a_path() {
    for text in ["", ".", "..", "a/b", "*", "a?", "a,b", "a b", "a:b", "a\n", "a\0"] {
        assert!(text.parse::<Account>().is_err(), "{text:?}");
    }
}

#[test]
fn a_name_is_safe_in_a_url_and_on_a_command_line() {
    assert_eq!(parse::<Name>("Web_1.example-2").as_str(), "Web_1.example-2");
    for text in ["", "-a", ".", "..", "a/b", "a b", "a%2f", "a,b", "é"] {
        assert!(text.parse::<Name>().is_err(), "{text:?}");
    }
}

#[test]
fn a_person_may_have_blanks_inside_but_not_around() {
    assert!("Ann O'Other".parse::<PersonName>().is_ok());
    for text in ["", "..", " ann", "ann ", "ann\nbob"] {
        assert!(text.parse::<PersonName>().is_err(), "{text:?}");
    }
}

#[test]
fn text_that_is_too_long_is_refused_with_its_limit() {
    assert!("a".repeat(limits::NAME).parse::<Name>().is_ok());
    assert_contains(&refusal::<Name>(&"a".repeat(limits::NAME + 1)), "253");
    assert_contains(&refusal::<Account>(&"a".repeat(limits::NAME + 1)), "253");
    assert_contains(&refusal::<Note>(&"a".repeat(limits::NOTE + 1)), "1024");
    assert_contains(&refusal::<Selector>(&["a=b"; 300].join(",")), "1024");
}

#[test]
fn json_is_checked_as_text_is() {
    assert_contains(
        &serde_json::from_str::<Account>("\"a b\"").unwrap_err().to_string(),
        "login name",
    );
}

#[test]
fn control_characters_are_escaped_for_display() {
    assert_eq!(printable("é\n\u{1b}[2J\u{202e}"), r"é\n\u{1b}[2J\u{202e}");
}

#[test]
fn a_span_prints_in_its_largest_exact_unit() {
    for (text, secs, printed) in
        [("0", 0, "0s"), ("90s", 90, "90s"), ("120m", 7200, "2h"), ("7d", 604_800, "7d")]
    {
        let span: Span = parse(text);
        assert_eq!((span.secs(), span.to_string().as_str()), (secs, printed));
    }
}

#[test]
fn a_span_needs_one_unit_and_has_a_ceiling() {
    for text in ["", "5", "s", "-1s", "+1s", "1.5h", "1h30m", "1 h", "1y", "1H"] {
        assert_contains(&refusal::<Span>(text), "such as");
    }
    for text in ["36501d", "4294967295m", "99999999999999999999s"] {
        assert_contains(&refusal::<Span>(text), "36500d");
    }
}

#[test]
fn an_age_is_rounded_down_to_the_largest_unit_that_fits_twice() {
    for (secs, printed) in [(0, "0s"), (119, "119s"), (179, "2m"), (100_000, "27h")] {
        assert_eq!(Span::roughly(Duration::from_secs(secs)).to_string(), printed);
    }
}

#[test]
fn a_time_needs_its_zone_and_prints_in_utc() {
    assert_eq!(
        parse::<Time>("2030-01-31T20:00:00.25+02:00").to_string(),
        "2030-01-31T18:00:00.25Z"
    );
    for text in ["", "2030-01", "2030-01-31T18:00:00", "2030-02-30T00:00:00Z", "1893456000"] {
        assert_contains(&refusal::<Time>(text), "RFC 3339");
    }
}

#[test]
fn time_arithmetic_neither_wraps_nor_runs_backwards() {
    let start = Time::from_unix_ms(5000);
    assert_eq!((start + Duration::MAX).to_string(), "9998-12-31T23:59:59Z");
    assert_eq!((start + Span::from_secs(2)).since(start), Some(Duration::from_secs(2)));
    assert_eq!(start.since(start + Span::from_secs(2)), None);
}

fn token(secret: [u8; 32], version: u64, tls: Vec<Digest>) -> JoinToken {
    JoinToken { secret, pin: Root { version, key: VerifyingKey([2; 32]), tls, urls: Vec::new() } }
}

#[test]
fn a_join_token_with_a_character_wrong_or_missing_is_refused_and_not_echoed() {
    let text = token([1; 32], 1, vec![Digest::of("authority")]).to_string();
    let expected = refusal::<JoinToken>("");
    for at in 0..text.len() {
        let other = if &text[at..=at] == "A" { "B" } else { "A" };
        let wrong = format!("{}{other}{}", &text[..at], &text[at + 1..]);
        assert_eq!(refusal::<JoinToken>(&wrong), expected);
        assert_eq!(refusal::<JoinToken>(&text[..at]), expected);
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn spans_and_times_round_trip(secs: u32, ms in -1000..300_000_000_000_000_i64) {
        let (span, time) = (Span::from_secs(secs), Time::from_unix_ms(ms));
        prop_assert_eq!(span.to_string().parse(), Ok(span));
        prop_assert_eq!(time.to_string().parse(), Ok(time));
    }

    #[test]
    fn a_join_token_round_trips_with_any_number_of_tls_pins(
        secret: [u8; 32],
        version: u64,
        tls in prop::collection::vec(any::<[u8; 32]>().prop_map(Digest), 0..4),
    ) {
        let token = token(secret, version, tls);
        let pasted = format!(" {token}\n");
        prop_assert!(parse::<JoinToken>(&pasted) == token);
    }
}

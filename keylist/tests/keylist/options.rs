//! Valid options are kept byte for byte. Options that would make sshd ignore the line are refused.

use keylist::decision::Decision;
use keylist::list::Grant;
use keylist::{ExpiryOption, Line, Options, limits};
use proptest::prelude::*;
use proptest::sample::select;

use crate::fixtures::*;

const REPEATABLE: &[&str] = &[
    "restrict",
    "cert-authority",
    "pty",
    "NO-PTY",
    "no-port-forwarding",
    "agent-forwarding",
    "no-X11-forwarding",
    "no-user-rc",
    "no-touch-required",
    "verify-required",
    r#"environment="A_1=b, c=\"d\"""#,
    r#"environment="EMPTY=""#,
    r#"permitopen="db.example.com:5432""#,
    r#"PermitOpen="[2001:db8::1]:*""#,
    r#"permitopen="db.example.com:postgresql",permitopen="192.0.2.7/443""#,
    r#"permitlisten="8080""#,
    r#"permitlisten="localhost:65535""#,
    r#"tunnel="0""#,
    r#"tunnel="2147483645""#,
    r#"tunnel="any""#,
];
const ONCE: &[&str] = &[
    r#"from="192.0.2.0/24,!192.0.2.7,*.example.com,2001:db8::/32,0.0.0.0/0,::1/128""#,
    r#"cert-authority,principals="ann,bob""#,
];

pub fn valid_options() -> impl Strategy<Value = String> {
    let repeated = prop::collection::vec(select(REPEATABLE), 1..5);
    let command = prop::option::of(r#"command="([a-z ,=#'$é]|\\"|\\n|\\\\"){0,12}""#);
    (repeated, prop::sample::subsequence(ONCE, 0..=2), command)
        .prop_map(|(repeated, once, command)| {
            repeated.into_iter().chain(once).map(String::from).chain(command).collect::<Vec<_>>()
        })
        .prop_shuffle()
        .prop_map(|items| items.join(","))
}

#[track_caller]
fn assert_refused(cases: &[&str], reason: &str) {
    for text in cases {
        assert_contains(&refusal::<Options>(text), reason);
        assert_contains(&Options::with_expiry(text).unwrap_err().0, reason);
    }
}

#[test]
fn unknown_options_and_stray_separators_are_refused() {
    assert_refused(&["no-ptty"], "no option `no-ptty`");
    assert_refused(&["no-restrict", "no-cert-authority", "no-no-pty", "ptyx"], "no option");
    assert_refused(&["", ",", "pty,", ",pty", "pty,,restrict", "pty, restrict"], "single commas");
    assert_refused(&[r#"command="a"pty"#, r#"command="a" "#, r#"command="a""b""#], "put a comma");
}

#[test]
fn a_value_must_be_quoted_and_only_where_one_belongs() {
    assert_refused(&["command=ls", "command=", r#"command="ls"#, r#"command="ls\""#], "quotes");
    assert_refused(&[r#"command="ls\\""#, "command='ls'"], "quotes");
    assert_refused(&[r#"pty="yes""#, r#"restrict="""#], "takes no value");
    assert_refused(&["command", "from", "tunnel"], "sshd cannot read");
}

#[test]
fn a_second_command_from_or_principals_is_refused() {
    assert_refused(&[r#"command="a",COMMAND="a""#, r#"from="a",pty,from="b""#], "once only");
    assert_refused(&[r#"cert-authority,principals="a",principals="b""#], "once only");
}

#[test]
fn principals_need_cert_authority() {
    assert_refused(&[r#"principals="a""#, r#"command="cert-authority",principals="a""#], "add");
}

#[test]
fn values_that_sshd_cannot_use_are_refused() {
    let (long_host, long_prefix) = ("h".repeat(1025), format!("!10.0.0.0/{:0>60}", 8));
    let long_destination = format!("{long_host}:22");
    let cases: [(&str, &[&str]); 9] = [
        ("from", &["", "!", "a,", "a,,b", "a, b", &long_host, &long_prefix]),
        ("from", &["192.0.2.1/24", "192.0.2.0/33", "192.0.2.0/", "192.0.2.0/+24", "1.0.0.0/0"]),
        ("from", &["2001:db8::1/64", "::/129", "host/24", "!192.0.2.1/31"]),
        ("environment", &["", "A", "=b", "A-B=c", "A B=c", "É=c"]),
        ("permitopen", &["", "22", "host", "host:", "host:0", "host:65536", "host:-1"]),
        (
            "permitopen",
            &["::1:22", "[::1:22", "[::1]x:22", "[a]b]:22", "a/b:22", &long_destination],
        ),
        ("permitlisten", &["", "0", "host/80", "65536", "host:0"]),
        ("tunnel", &["", "-1", "tun0", "0:1", "2147483646"]),
        ("principals", &["", "a,", "a,,b"]),
    ];
    for (name, values) in cases {
        for value in values {
            assert_refused(&[&format!("cert-authority,{name}=\"{value}\"")], &format!("`{name}`"));
        }
    }
}

#[test]
fn control_characters_are_refused_even_in_quotes() {
    for c in ['\n', '\r', '\0', '\t', '\u{1b}', '\u{7f}', '\u{85}', '\u{2028}', '\u{202e}'] {
        assert_refused(&[&format!("command=\"a{c}b\"")], "control character");
    }
}

#[test]
fn options_have_a_length_limit() {
    let of_length = |length: usize| format!("command=\"{}\"", "x".repeat(length - 10));
    assert!(of_length(limits::OPTIONS).parse::<Options>().is_ok());
    assert_refused(&[&of_length(limits::OPTIONS + 1)], "4096");
}

#[test]
fn an_option_is_found_in_any_case_but_not_inside_a_value() {
    assert!(parse::<Options>("pty,Cert-Authority").has("cert-authority"));
    assert!(!parse::<Options>(r#"command="a\",cert-authority,\"""#).has("cert-authority"));
}

#[test]
fn the_earliest_expiry_time_is_extracted() {
    let text = r#"pty,expiry-time="20310101Z",command="a,b",Expiry-Time="203002031405Z""#;
    let expiry = ExpiryOption { at: parse("2030-02-03T14:05:00Z"), zone_assumed: false };
    assert_eq!(Options::with_expiry(text), Ok((Some(parse(r#"pty,command="a,b""#)), Some(expiry))));
    assert_contains(&refusal::<Options>(text), "not printed");
}

#[test]
fn an_expiry_time_without_a_zone_is_read_as_utc_and_says_so() {
    for (value, at, zone_assumed) in [
        ("20300203", "2030-02-03T00:00:00Z", true),
        ("20300203140559", "2030-02-03T14:05:59Z", true),
        ("20300203z", "2030-02-03T00:00:00Z", false),
        ("203002031405UTC", "2030-02-03T14:05:00Z", false),
    ] {
        let expiry = ExpiryOption { at: parse(at), zone_assumed };
        let read = Options::with_expiry(&format!("expiry-time=\"{value}\""));
        assert_eq!(read, Ok((None, Some(expiry))));
    }
}

#[test]
fn a_malformed_expiry_time_is_refused() {
    for value in ["", "2030", "2030-02-03", "20301301", "20300230", "2030020314", "+2030111"] {
        let read = Options::with_expiry(&format!("expiry-time=\"{value}\""));
        assert_contains(&read.expect_err(value).0, "YYYYMMDD");
    }
    assert!(Options::with_expiry("expiry-time").is_err());
}

/// Generates options whose values could end a quote, the options or the line early.
fn hostile_options() -> impl Strategy<Value = String> {
    let marks = ["\"", "\\", "\\\"", "\\\"", " ", ",", "=", "#", "\n", "\",pty,command=\""];
    let mut pieces = marks.map(String::from).to_vec();
    pieces.push(format!(" {} ", ed25519(2)));
    let value = prop::collection::vec(select(pieces), 0..4).prop_map(|pieces| pieces.concat());
    let start = select(&["command=\"", "environment=\"A=", "permitopen=\"", "from=\"", "pty"][..]);
    let end = select(&["\"", "\"", "\"", ":22\"", ""][..]);
    let item = (start, value, end).prop_map(|(start, value, end)| format!("{start}{value}{end}"));
    prop::collection::vec(item, 1..3).prop_map(|items| items.join(","))
}

/// The rest of the line after its options, by sshd's rules. It avoids the parser under test.
fn after_options(line: &str) -> Option<String> {
    let unescaped = line.replace("\\\"", "__");
    let outside_quotes: String = unescaped.split('"').step_by(2).collect();
    Some(outside_quotes.split_once([' ', '\t'])?.1.to_owned())
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn valid_options_round_trip_byte_for_byte(text in valid_options()) {
        let options: Options = parse(&text);
        prop_assert_eq!(options.to_string(), text.clone());
        let json = serde_json::to_string(&options).unwrap();
        prop_assert_eq!(&serde_json::from_str::<Options>(&json).unwrap(), &options);
        prop_assert_eq!(Options::with_expiry(&text), Ok((Some(options), None)));
    }

    #[test]
    fn accepted_options_print_as_one_line_for_their_one_key(text in hostile_options()) {
        if let Ok(options) = text.parse() {
            let grants = vec![Grant { options: Some(options), ..grant("g1", "core") }];
            let printed = Decision::Admit { key: ed25519(1), grants }.lines().concat();
            prop_assert!(!printed.contains(char::is_control));
            prop_assert_eq!(after_options(&printed), Some(ed25519(1).to_string()));
            let line = Line { options: Some(&text), offer: ed25519(1).into(), comment: "" };
            prop_assert_eq!(Line::parse(&printed), Ok(line));
        }
    }
}

//! Splitting a line of an authorized_keys file.

use keylist::{Account, Line, Note, Options, PersonName, PublicKey, Selector};
use proptest::prelude::*;

use crate::fixtures::*;
use crate::openssh::Keygen;
use crate::options::valid_options;

fn line_refusal(text: &str) -> String {
    Line::parse(text).unwrap_err().0
}

#[test]
fn a_byte_order_mark_blanks_and_a_line_ending_are_skipped() {
    let text = format!("\u{feff} \t{} ann's # laptop \r\n", ed25519(1));
    let expected = Line { options: None, offer: ed25519(1).into(), comment: "ann's # laptop" };
    assert_eq!(Line::parse(&text), Ok(expected));
}

#[test]
fn a_key_inside_a_quoted_option_is_not_the_lines_key() {
    let options = format!(r#"command="echo \" {} ""#, ed25519(2));
    let text = format!("{options} {}", ed25519(1));
    let expected = Line { options: Some(&options), offer: ed25519(1).into(), comment: "" };
    assert_eq!(Line::parse(&text), Ok(expected));
}

#[test]
fn a_second_key_on_the_line_is_flagged_and_never_used() {
    let text = format!("{} ann@laptop{} bob@desk", ed25519(1), ed25519(2));
    let line = Line::parse(&text).unwrap();
    assert!(line.hides_a_key());
    assert_eq!(line.key(), Ok(ed25519(1)));
    assert!(!Line::parse(&format!("{} AAAA battery", ed25519(1))).unwrap().hides_a_key());
    assert_contains(&line_refusal(&format!("{}{}", ed25519(1), ed25519(2))), "damaged");
}

#[test]
fn what_is_not_one_key_on_one_line_is_refused_with_its_reason() {
    let key = ed25519(1).to_string();
    for (text, reason) in [
        (" \n".to_owned(), "holds no key"),
        (format!("# {key}"), "holds no key"),
        (format!("{key}\n{key}"), "line break"),
        (format!("{key} a\rb"), "control character"),
        (format!("{key} a\0b"), "control character"),
        (format!("{key} \u{1b}[2J"), "control character"),
        (format!("{key} \u{202e}"), "control character"),
        (format!("command=\"true {key}"), "never closed"),
        (format!("command=\"true\\\" {key}"), "never closed"),
        (format!("no-pty, restrict {key}"), "no blank in the options"),
        ("hello world".to_owned(), "not a public key"),
        ("ssh-ed25519".to_owned(), "truncated"),
        (key[..key.len() - 4].to_owned(), "truncated"),
        (key.replace("ssh-ed25519", "future-type"), "future-type but is ssh-ed25519"),
    ] {
        assert_contains(&line_refusal(&text), reason);
    }
}

fn private_keys() -> Vec<String> {
    let keygen = Keygen::new();
    let generate = |format| {
        keygen.run(&["-q", "-t", "ecdsa", "-N", "", "-m", format, "-f", format]);
        keygen.read(format)
    };
    let secret = "c2VjcmV0IHNlY3JldCBzZWNyZXQgc2VjcmV0IHNlY3JldA";
    // `RFC4716` asks for OpenSSH's own format.
    let mut keys = ["RFC4716", "PEM", "PKCS8"].map(generate).to_vec();
    keys.push(keys[0].lines().filter(|line| !line.starts_with('-')).collect());
    keys.push(format!("PuTTY-User-Key-File-3: ssh-ed25519\nPrivate-Lines: 1\n{secret}\n"));
    keys.push(format!("---- BEGIN SSH2 ENCRYPTED PRIVATE KEY ----\n{secret}\n"));
    keys
}

#[test]
fn a_private_key_is_named_as_such_in_any_field_and_never_echoed() {
    let expected = keylist::refuse_private_key("-----BEGIN PRIVATE KEY-----").unwrap_err().0;
    assert_contains(&expected, "private key");
    for text in private_keys().into_iter().flat_map(|key| [key.replace('\n', " "), key]) {
        for why in [
            line_refusal(&text),
            line_refusal(&format!("{} {text}", ed25519(1))),
            refusal::<Options>(&text),
            refusal::<Selector>(&text),
            refusal::<Account>(&text),
            refusal::<PersonName>(&text),
            refusal::<Note>(&text),
        ] {
            assert_eq!(why, expected);
        }
    }
}

#[test]
fn a_piece_of_a_private_key_is_never_echoed() {
    for key in private_keys() {
        for piece in key.lines().filter(|line| line.len() > 40 && !line.contains(' ')) {
            let labelled = format!("{piece} AAAA");
            for why in [
                line_refusal(piece),
                line_refusal(&labelled),
                refusal::<PublicKey>(&labelled),
                refusal::<Options>(piece),
                refusal::<Selector>(&piece.replace('=', "")),
            ] {
                assert!(!why.contains(&piece[..12]), "{why}");
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_line_parses_into_its_options_key_and_comment(
        options in prop::option::of(valid_options()),
        blank in "[ \t]{1,3}",
        n in 0..100_usize,
        comment in "([!-~é]([ -~\t]{0,20}[!-~])?)?",
    ) {
        let key = ed25519(n).to_string().replace(' ', &blank);
        let text = [options.as_deref().unwrap_or(""), &key, &comment].join(&blank);
        let (options, comment) = (options.as_deref(), comment.as_str());
        prop_assert_eq!(Line::parse(&text), Ok(Line { options, offer: ed25519(n).into(), comment }));
    }
}

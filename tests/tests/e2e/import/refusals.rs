//! A file that is not a key list is refused with an error that says what it is, and limits apply.

use std::fs::{self, File};

use keyvouch_tests::Key;
use serde_json::json;

use super::{case, cli, grants, import, prod};

#[test]
fn what_is_no_key_list_is_named_and_no_secret_is_shown() {
    let service = prod();
    let key = Key::ed25519();
    let (line, private) = (key.line(), fs::read_to_string(&key.private).unwrap());
    let putty = fs::read_to_string(case("putty.pub")).unwrap();
    for (content, named) in [
        ("<!DOCTYPE html>\n<title>Sign in</title>".to_owned(), "HTML"),
        ("404: Not Found".into(), "it says `404: Not Found`"),
        ("Not Found".into(), "it says `Not Found`"),
        ("HTTP/2 429\nretry-after: 60".into(), "HTTP reply"),
        ("apiVersion: v1\nkind: Status\nmessage: forbidden".into(), "error reply (`forbidden`)"),
        (format!("web-1 {line}\nweb-2.example.com,192.0.2.1 {line}"), "known_hosts"),
        (format!("[192.0.2.1]:2222 {line}"), "known_hosts"),
        (format!("fe80::1 {line}"), "known_hosts"),
        (format!("|1|c2FsdA==|aGFzaA== {line}"), "known_hosts"),
        (format!("@cert-authority *.example.com {line}"), "known_hosts"),
        (private.clone(), "private key"),
        (format!("{line}\n{private}"), "private key"),
        (json!([{ "key": private }]).to_string(), "private key"),
        ("PuTTY-User-Key-File-3: ssh-ed25519\nEncryption: none".into(), "private key"),
        ("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----".into(), "PEM CERTIFICATE"),
        (putty[..300].into(), "in:1: the key is truncated"),
        (format!("[\n{{\"key\": \"{line}\"}},\n{{\"ke"), "the JSON is truncated"),
        (format!("users:\n  - name: [\n{private}"), "the YAML is damaged"),
        (
            format!("users:\n  - name: 007\n    ssh_authorized_keys: [{line}]"),
            "in:3: the user's `name`",
        ),
        (json!({ "key": line, "expires_at": 5 }).to_string(), "`expires_at` must be a date"),
        (json!({ "keyvouch_scan": 2 }).to_string(), "newer keyvouch"),
        ("\u{7f}ELF\0\0\u{1}".into(), "binary"),
        (format!("Our config\nusers:\n- ssh_authorized_keys: |\n   {line}"), "the text around it"),
        (format!("// saved\n[{{\"key\": \"{line}\"}}]"), "the text around it"),
        (json!([{ "id": 1, "key": line }, { "id": 2 }]).to_string(), "the item has no `key`"),
        (json!([{ "id": 1, "key": "" }]).to_string(), "the key is empty"),
        (String::new(), "holds no key"),
        ("[]".into(), "holds no key"),
    ] {
        let ran = import(&service, content, "--account core").fails_with(named);
        assert!(
            private.lines().skip(1).take(4).all(|secret| !ran.stderr.contains(secret)),
            "{ran:#?}"
        );
    }
    import(&service, b"\x1f\x8b\x08", "").fails_with("compressed");
    import(&service, [b"command=\"/bin/\xe4\" ", line.as_bytes()].concat(), "--account core")
        .fails_with("in:1: an option is not UTF-8");
    cli(&service, "import prod missing").fails_with("missing: cannot read it");
    assert_eq!(grants(&service, &[]), json!([]));
}

#[test]
fn aliases_that_multiply_are_refused() {
    let service = prod();
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","));
    let nested = format!("a0: &a0 [x]\n{}", (1..12).map(level).collect::<String>());
    import(&service, nested, "").fails_with("aliases expand too far");
    let wide = format!("a: &a {}\nb: [{}]\n", "x".repeat(100_000), vec!["*a"; 40_000].join(","));
    import(&service, wide, "").fails_with("aliases expand too far");
}

#[test]
fn deep_nesting_is_refused() {
    let service = prod();
    let brackets = format!("{}{}", "[".repeat(20_000), "]".repeat(20_000));
    for content in [brackets.clone(), format!("a: {brackets}"), format!("{}a", "- ".repeat(20_000))]
    {
        import(&service, content, "").fails_with("nests over 48 deep");
    }
}

#[test]
fn a_file_over_the_size_limit_is_refused() {
    let service = prod();
    File::create(service.directory.path().join("huge")).unwrap().set_len(1 << 40).unwrap();
    cli(&service, "import prod huge").fails_with("huge: the file is too large, over 256 MiB");
}

#[test]
fn too_many_values_or_lines_are_refused_and_errors_stop_being_listed() {
    let service = prod();
    import(&service, "[]".repeat(5_000_001), "").fails_with("too many values");
    import(&service, "\n".repeat(5_000_002), "").fails_with("over 5000000 lines");
    let ran = import(&service, "ssh-rsa junk\n".repeat(5000), "--account core");
    let ran = ran.fails_with("... and 4900 more errors").fails_with("5000 errors");
    assert_eq!(ran.stderr.lines().count(), 102);
}

#[test]
fn a_dry_run_finds_that_a_key_has_too_many_grants_and_shows_grants_to_groups() {
    let service = prod();
    let key = Key::numbered(0);
    let scan = |node| {
        super::scan(&format!("worker-{node}.eu-west.example.com"), &[("root", &key, true)])
            .to_string()
    };
    let scans = String::from_iter((0..3000).map(scan));
    let [dry, real] =
        ["--dry-run", ""].map(|flag| import(&service, &scans, flag).fails_with("grants").stderr);
    assert_eq!(dry, real);

    cli(&service, "group create sre").ok();
    let grants = [json!({ "after_keys": 0, "grant": { "group": "sre", "account": "root" } })];
    let export = json!({ "keyvouch_export": 1, "grants": grants });
    let shown = import(&service, export.to_string(), "--dry-run").ok();
    assert!(shown.contains("group sre") && shown.contains("Would add 1 grant"), "{shown}");
}

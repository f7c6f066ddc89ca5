//! Every public key in a generated file ends as a grant, or in a remark on its line.

use keyvouch_import::Level;
use keyvouch_tests::Key;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Map, Value, json};

use super::kinds::settings;

/// Stands for a key until each gets its own number.
const KEY: &str = "<key>";
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "users", "user", "users_absent", "name", "key", "keys", "ssh_keys", "ssh_authorized_keys", "sshAuthorizedKeys",
    "state", "expires", "hosts", "options", "passwd", "runcmd", "write_files", "items", "value", "metadata", "ssh-keys",
    "kind", "apiVersion", "spec", "autoinstall", "ssh", "authorized-keys", "groups", "title", "ann", "id", "email",
];
#[rustfmt::skip]
const TEXTS: &[&str] = &[
    KEY, KEY, KEY, "no-pty <key> c", "ann:<key>", "echo '<key>' >> f", "<key>\n# <key>\n<key>", "ann", "absent", "present",
    "2020-01-01", "compute#project", "List", "MachineConfig", "UserSSHKey", "ssh-keys", "",
];

fn tree() -> impl Strategy<Value = Value> {
    select(TEXTS).prop_map(Value::from).prop_recursive(5, 40, 5, |inner| {
        let field = (select(NAMES).prop_map(String::from), inner.clone());
        prop_oneof![
            1 => prop::collection::vec(inner, 0..4).prop_map(Value::from),
            3 => prop::collection::vec(field, 1..5).prop_map(|fields| Map::from_iter(fields).into()),
        ]
    })
}

fn as_yaml(value: &Value, indent: &str) -> String {
    let deeper = format!("{indent}  ");
    match value {
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(|item| format!("\n{indent}-{}", as_yaml(item, &deeper))).collect()
        }
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| format!("\n{indent}{name}:{}", as_yaml(value, &deeper)))
            .collect(),
        Value::String(text) if text.contains('\n') => {
            text.lines().fold(" |".into(), |all, line| format!("{all}\n{deeper}{line}"))
        }
        other => format!(" {other}"),
    }
}

fn lines_of(starts: &'static [&'static str]) -> impl Strategy<Value = String> {
    let line = (select(starts), select(TEXTS))
        .prop_map(|(start, text)| format!("{start}{}\n", text.lines().next().unwrap_or("x")));
    prop::collection::vec(line, 1..12).prop_map(|lines| lines.concat())
}

fn file() -> impl Strategy<Value = String> {
    const LDIF: &[&str] = &[
        "\ndn: uid=",
        "uid: ",
        "sshPublicKey: ",
        "altSecurityIdentities: ",
        "memberOf: ",
        "title: ",
        "host: ",
        "# ",
    ];
    prop_oneof![
        tree().prop_map(|tree| format!("{:#}", json!([tree]))),
        (select(&["---", "#cloud-config\n---"][..]), tree())
            .prop_map(|(head, tree)| head.to_owned() + &as_yaml(&tree, "")),
        tree().prop_map(|tree| "---".to_owned()
            + &as_yaml(&json!({ "users": [{ "name": "ann", "keys": tree }] }), "")),
        lines_of(&["", "", "# ", "bob:", "restrict ", "  "]),
        lines_of(LDIF).prop_map(|lines| format!("dn: uid=ann\n{lines}")),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_key_is_dropped_in_silence(file in file(), flags in select(&["", "--account ann --all-nodes"][..])) {
        let mut parts = file.split(KEY);
        let start = parts.next().unwrap().to_owned();
        let text = (0..).zip(parts).fold(start, |text, (number, part)| text + &Key::numbered(number) + part);
        let keys = (0..file.matches(KEY).count()).map(Key::numbered);
        match keyvouch_import::read(text.as_bytes(), &settings(flags)) {
            Err(error) => prop_assert!(keys.count() == 0 || !error.cause.contains("not a list of public keys"), "{text}"),
            Ok(found) => for key in keys {
                let line = text.lines().position(|line| line.contains(&key)).unwrap() + 1;
                let is_granted = found.entries.iter().any(|entry| entry.line == line && entry.key.public_key.starts_with(&key));
                let remarks = found.remarks.listed.iter().filter(|remark| remark.line == line);
                let is_explained = remarks.into_iter().any(|remark| matches!(remark.level, Level::Error | Level::Skipped));
                prop_assert!(is_granted || is_explained, "line {line} of\n{text}");
            },
        }
    }
}

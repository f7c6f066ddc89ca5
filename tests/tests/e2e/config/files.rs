//! Reading the files: as people save them, and with the slips that people make.

use keyvouch_import::config::Reader;
use keyvouch_tests::{Key, Service};
use serde_json::{Value, json};

use super::{Files, changes};

fn read(files: &[&[u8]]) -> Result<Value, Vec<String>> {
    let mut reader = Reader::default();
    files.iter().zip(["a.yaml", "b.yaml"]).for_each(|(bytes, name)| reader.add(name, bytes));
    reader.finish().map(|(config, _)| json!(config))
}

const CLEAN: &str = "\
people:
  ann:
    keys: [\"ssh-ed25519 AAAA laptop\"]
  zoë:
groups:
  sre: {members: [ann, {person: zoë, expires_at: 2030-01-31T18:00:00Z}]}
clusters:
  prod:
    grants:
      - {group: sre, account: no, nodes: \"role=web,zone=a\", reason: on call}
";

#[test]
fn files_as_people_save_them_read_the_same() {
    let clean = read(&[CLEAN.as_bytes()]).unwrap();
    assert_eq!(clean["clusters"]["prod"]["grants"][0]["account"], "no");
    assert_eq!(
        clean["groups"]["sre"]["members"][1],
        json!({ "person": "zoë", "expires_at": "2030-01-31T18:00:00Z" })
    );
    let utf16 =
        Vec::from_iter(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes));
    let (first, second) = CLEAN.split_at(CLEAN.find("clusters").unwrap());
    for saved in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into_bytes(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace('\n', "  \n\n").into(),
        CLEAN.trim_end().into(),
        CLEAN.replace("  ", "\u{a0} ").into(),
        format!("```yaml\n{CLEAN}```\n").into(),
        format!("---\n{first}---\n# nothing\n---\n{second}...\n").into(),
        [b"# caf\xe9\n", CLEAN.as_bytes()].concat(),
        utf16,
    ] {
        assert_eq!(read(&[&saved]).as_ref(), Ok(&clean), "{}", String::from_utf8_lossy(&saved));
    }
    assert_eq!(read(&[second.as_bytes(), first.as_bytes()]), Ok(clean));
}

#[test]
fn a_slip_is_an_error_with_its_file_and_line() {
    let grant = "clusters:\n  prod:\n    grants:\n      - group: sre\n        account: root\n";
    for (second, expected) in [
        (
            format!("{grant}        nodes:\n").into_bytes(),
            "b.yaml:6: clusters.prod.grants[1].nodes: this has no value",
        ),
        (
            format!("{grant}        node: web\n").into(),
            "b.yaml:6: clusters.prod.grants[1].node: unknown field",
        ),
        (
            format!("{grant}        account: app\n").into(),
            "b.yaml:5: clusters.prod.grants[1].account: this is given again",
        ),
        (
            format!("{grant}        nodes: web\n").into(),
            "b.yaml:6: clusters.prod.grants[1].nodes: the term",
        ),
        (format!("{grant}        sudo: yes\n").into(), "write true or false"),
        (format!("{grant}        reason: 41\n").into(), "put it in quotes"),
        (
            [grant.as_bytes(), b"        reason: caf\xe9\n"].concat(),
            "b.yaml:6: clusters.prod.grants[1].reason: this is not UTF-8",
        ),
        (
            format!("{grant}      - {{nodes: a=b,c=d}}\n").into(),
            "put a value that has a comma in quotes",
        ),
        (format!("{grant}\treason: x\n").into(), "b.yaml:5: the YAML is damaged"),
        ("\npeople:\n  ann: {}\n".into(), "b.yaml:3: people.ann: this is also at a.yaml:3"),
        (
            "groups:\n  ops: {members: ann}\n".into(),
            "b.yaml:2: groups.ops.members: this must be a list",
        ),
        ("nodes:\n  web: {}\n".into(), "nodes: unknown field"),
        ("a: -----BEGIN OPENSSH PRIVATE KEY-----".into(), "b.yaml: this is a private key"),
    ] {
        let errors = read(&[CLEAN.as_bytes(), &second]).unwrap_err();
        assert!(errors.iter().any(|error| error.contains(expected)), "{expected}: {errors:#?}");
    }
}

#[test]
fn the_service_s_errors_name_their_file_and_line_and_users_text_stays_text() {
    let service = Service::with_prod(json!({}));
    let files = Files::with("people:\n  ann:\n");
    files.write(".github/workflows/access.yml", "on: push\n");
    files.write("README.md", "Not YAML: [");
    let grants = "clusters:\n  prod:\n    grants:\n      - {person: ann, account: a}\n";
    files.write("teams/prod.YML", format!("{grants}      - {{person: an, account: b}}\n      - {{person: ann, account: c, ttl: 1h}}\n"));
    let ran = files
        .run(&service, "plan")
        .fails_with("teams/prod.YML:5: clusters.prod.grants[1]: there is no person `an`");
    ran.fails_with("teams/prod.YML:6: clusters.prod.grants[2]: ttl:");

    let key = format!(
        "    keys:\n      - {{public_key: {}, account: a, reason: \"``` <b>@all</b>\"}}\n",
        Key::numbered(1)
    );
    files.write("teams/prod.YML", format!("{grants}{key}"));
    assert_eq!(changes(&files.plan(&service)).len(), 3);
    let comment = files.run(&service, "plan -o markdown").ok();
    let outside = String::from_iter(comment.split("\n````").step_by(2));
    assert!(comment.contains("<b>@all</b>") && !outside.contains("@all"), "{comment}");
    assert!(comment.contains("**Access that begins: 1 in all, 0 to root**"), "{comment}");
}

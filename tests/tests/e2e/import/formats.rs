//! Each format, and each way of saving it, gives the right grants.

use std::fs;
use std::process::Command;

use keyvouch_tests::{Key, Run};
use serde_json::{Value, json};

use super::{case, cli, grants, grants_in, import, prod, scan, warns, write};

const TERMS: &[&str] = &["account", "fingerprint", "options", "nodes", "expires_at"];

fn samples() -> serde_json::Map<String, Value> {
    serde_json::from_slice(&fs::read(case("expected.json")).unwrap()).unwrap()
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().map(|text| text.as_str().unwrap()).collect()
}

/// Imports each sample of both folders, as `save` writes it, into a cluster of its own.
fn check_samples(save: impl Fn(Vec<u8>) -> Option<Vec<u8>>) {
    let service = prod();
    let field: serde_json::Map<_, _> =
        serde_json::from_slice(&fs::read(case("../field/expected.json")).unwrap()).unwrap();
    let field = field.into_iter().map(|sample| ("../field/", sample));
    for (folder, (name, expected)) in samples().into_iter().map(|sample| ("", sample)).chain(field)
    {
        let Some(content) = save(fs::read(case(&format!("{folder}{name}"))).unwrap()) else {
            continue;
        };
        write(&service, &name, content);
        service.post("/v1/clusters", json!({ "name": name })).expect(201);
        let arguments = texts(&expected["args"]).join(" ");
        let ran =
            cli(&service, &format!("import {name} {name} --kubermatic-cluster prod {arguments}"));
        assert!(texts(&expected["warns"]).iter().all(|text| ran.stderr.contains(text)), "{ran:#?}");
        let (grants, found) = (&expected["grants"], grants_in(&service, &name, TERMS));
        match expected["fails"].as_str().or(expected["or_fails"].as_str()) {
            Some(text) => assert_eq!(found, json!([]), "{:#?}", ran.fails_with(text)),
            None => assert_eq!(&found, grants, "{name}: {}", ran.ok()),
        }
    }
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn every_sample_gives_its_expected_grants() {
    check_samples(Some);
}

#[test]
fn samples_saved_by_powershell_give_the_same() {
    check_samples(|bytes| {
        let text = String::from_utf8(bytes).ok()?.replace('\n', "\r\n");
        Some(utf16(&format!("\u{feff}{text}"), u16::to_le_bytes))
    });
}

#[test]
fn samples_with_bare_carriage_returns_in_big_endian_give_the_same() {
    check_samples(|bytes| {
        let text = String::from_utf8(bytes).ok()?.replace("\r\n", "\n").replace('\n', "\r");
        Some(utf16(&format!("\u{feff}{text}"), u16::to_be_bytes))
    });
}

#[test]
fn keys_copied_from_a_web_page_give_the_same() {
    let service = prod();
    let read = |name| fs::read_to_string(case(name)).unwrap();
    write(&service, "a", format!("```yaml\n{}```\n", read("butane.yaml")));
    write(&service, "b", read("putty.pub").replace(' ', "\u{a0}"));
    write(&service, "c", read("github.json").replace(" AAAA", "\u{a0}AAAA"));
    assert!(cli(&service, "import prod a b c --account core").ok().contains("2 already there"));
    assert_eq!(grants(&service, TERMS), samples()["ignition.json"]["grants"]);
}

#[test]
fn a_comment_or_title_becomes_the_note() {
    let service = prod();
    let [a, b, c] = [0, 1, 2].map(Key::numbered);
    let pasted = format!("\u{feff}{} pasted\u{a0}key\n", b.replace(' ', "\u{a0}"));
    write(&service, "a", [a.as_bytes(), b" J\xf6rg\x92s\n", pasted.as_bytes(), b"\x1a"].concat());
    write(&service, "b", json!([{ "title": "laptop", "key": c }]).to_string());
    write(&service, "c", fs::read(case("putty.pub")).unwrap());
    cli(&service, "import prod a b c --account core").ok();
    let notes = ["J\u{fffd}rg\u{fffd}s", "pasted key", "laptop", "rsa-key-20240101"];
    assert_eq!(grants(&service, &["note"]), json!(notes.map(|note| json!({ "note": note }))));
}

#[test]
fn every_form_that_ssh_keygen_exports_has_the_fingerprint_of_the_key() {
    let service = prod();
    let mut expected = Vec::new();
    let mut all = String::new();
    for (kind, forms) in [
        ("ecdsa -b 256", &["PKCS8"][..]),
        ("ecdsa -b 384", &["PKCS8", "RFC4716"]),
        ("ecdsa -b 521", &["PKCS8"]),
        ("rsa -b 2048", &["PKCS8", "PEM", "RFC4716"]),
        ("ed25519", &["RFC4716"]),
    ] {
        let key = Key::generate(&Vec::from_iter(["-t"].into_iter().chain(kind.split(' '))));
        for form in forms {
            all +=
                &Command::new("ssh-keygen").args(["-e", "-m", form, "-f", key.file()]).run().ok();
        }
        expected.push(json!({ "fingerprint": key.fingerprint() }));
    }
    // The SubjectPublicKeyInfo of the samples' Ed25519 key.
    all += "-----BEGIN PUBLIC KEY-----\nMCowBQYDK2VwAyEAuL3hsZpvIxloDVdmVgvfhEmKHjp+JsSwPXIfBgjZlhQ=\n-----END PUBLIC KEY-----\n";
    expected.push(json!({ "fingerprint": "SHA256:W01lpry4WEGh5wiATPIo0i2eS2l9IOjPpJlsz4NzwtI" }));
    assert!(import(&service, all, "--account core").ok().contains("3 already there"));
    assert_eq!(grants(&service, &["fingerprint"]), json!(expected));
}

#[test]
fn key_add_and_revoke_take_utf16_putty_and_pem_files() {
    let service = prod();
    let add = |name| {
        service.cli(&["key", "add", "prod", "--account", "core", case(name).to_str().unwrap()]).ok()
    };
    add("utf16le.txt");
    assert_eq!(grants(&service, TERMS), samples()["plain.txt"]["grants"]);
    for name in ["putty.pub", "pkcs1.pem", "spki.pem"] {
        assert!(add(name).contains("could already"), "{name}");
    }
    let revoked =
        service.cli(&["revoke", case("pkcs1.pem").to_str().unwrap(), "-o", "json"]).json();
    assert_eq!(revoked["fingerprint"], samples()["pkcs1.pem"]["grants"][0]["fingerprint"]);
}

#[test]
fn gitlab_pages_keep_their_expiry_and_leave_out_signing_and_expired_keys() {
    let service = prod();
    let [a, b, c, d] = [0, 1, 2, 3].map(Key::numbered);
    let first = json!([{ "key": a, "expires_at": "2090-01-02T00:00:00.000Z" }, { "key": b, "usage_type": "signing" }]);
    let second =
        json!([{ "key": c, "expires_at": "2020-01-01" }, { "key": d, "expires_at": null }]);
    let ran = import(&service, format!("{first}\n{second}"), "--account ann");
    warns(
        ran,
        &[
            "in:1: warning: skipped: the key is for signing",
            "in:2: warning: skipped: the key expired",
        ],
    );
    let expected =
        json!([{ "public_key": a, "expires_at": "2090-01-02T00:00:00Z" }, { "public_key": d }]);
    assert_eq!(grants(&service, &["public_key", "expires_at"]), expected);
}

#[test]
fn a_google_instances_keys_stay_on_its_node_and_expired_ones_are_left_out() {
    let service = prod();
    let [a, b, c] = [0, 1, 2].map(Key::numbered);
    let yaml = format!(
        "kind: compute#instance\nname: web-1\nmetadata:\n  items:\n  - key: ssh-keys\n    value: |-\n      ann:{a}\n      \
         bob:{b} google-ssh {{\"expireOn\":\"2020-01-01T00:00:00+0000\"}}\n---\n\
         kind: compute#project\nname: p\ncommonInstanceMetadata:\n  items:\n  - key: ssh-keys\n    value: cy:{c}\n"
    );
    warns(import(&service, yaml, ""), &["in:8: warning: skipped: the key expired"]);
    let expected = json!([{ "account": "ann", "nodes": "name=web-1" }, { "account": "cy" }]);
    assert_eq!(grants(&service, &["account", "nodes"]), expected);
}

#[test]
fn cloud_init_gives_the_default_users_keys_to_the_account_given_and_ignores_host_keys() {
    let service = prod();
    let [a, b] = [0, 1].map(Key::numbered);
    let yaml = format!(
        "#cloud-config\nssh_authorized_keys: &team\n  - {a}\nusers:\n  - default\n  - name: no\n    \
         expiredate: 2090-01-02\n    ssh_authorized_keys: *team\n    ssh_import_id: [gh:ann]\n\
         ssh_keys:\n  ed25519_public: {b}\n  ed25519_private: |\n    -----BEGIN OPENSSH PRIVATE KEY-----\n"
    );
    import(&service, &yaml, "").fails_with("in:3: the file names no account");
    warns(
        import(&service, &yaml, "--account ubuntu"),
        &["in:9: warning: the keys that `ssh_import_id`"],
    );
    let expected = json!([
        { "account": "ubuntu", "public_key": a },
        { "account": "no", "public_key": a, "expires_at": "2090-01-02T00:00:00Z" },
    ]);
    assert_eq!(grants(&service, &["account", "public_key", "expires_at"]), expected);
}

#[test]
fn a_kubectl_list_gives_each_role_its_keys_within_the_nodes_given() {
    let service = prod();
    let config = |labels: Value, number| {
        let users = json!([{ "name": "core", "sshAuthorizedKeys": [Key::numbered(number)] }]);
        json!({
            "apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfig",
            "metadata": { "labels": labels }, "spec": { "config": { "passwd": { "users": users } } },
        })
    };
    let role = |role| json!({ "machineconfiguration.openshift.io/role": role });
    let other = json!({ "apiVersion": "v1", "kind": "ConfigMap" });
    let items = [config(role("master"), 0), config(json!({}), 1), other, config(role("worker"), 2)];
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": items });
    warns(import(&service, format!("{list:#}"), "--nodes zone=b"), &["has no label", "ConfigMap"]);
    let expected = json!([{ "nodes": "role=master,zone=b" }, { "nodes": "role=worker,zone=b" }]);
    assert_eq!(grants(&service, &["nodes"]), expected);
}

#[test]
fn ldif_keeps_expiry_and_leaves_out_locked_accounts() {
    let service = prod();
    let [a, b] = [0, 1].map(Key::numbered);
    let ldif = format!(
        "# extended LDIF\ndn: uid=ann,dc=x\nuid: a.smith\nuid: ann\nshadowExpire: 43831\nipaSshPubKey:: {}\n\n\
         dn: uid=bob,dc=x\nuid: bob\nnsAccountLock: TRUE\nsshPublicKey: {b}\n\nsearch: 2\nresult: 0 Success\n",
        a.split_once(' ').unwrap().1
    );
    import(&service, ldif.replace("0 Success", "4 Size limit exceeded"), "")
        .fails_with("Size limit");
    let change = format!(
        "dn: uid=bob,dc=x\nchangetype: modify\ndelete: sshPublicKey\nsshPublicKey: {b}\n-\n"
    );
    import(&service, change, "").fails_with("in:4: this changes an entry");
    warns(import(&service, ldif, ""), &["in:11: warning: skipped: `nsAccountLock` is TRUE"]);
    let expected =
        json!([{ "account": "ann", "public_key": a, "expires_at": "2090-01-02T00:00:00Z" }]);
    assert_eq!(grants(&service, &["account", "public_key", "expires_at"]), expected);
}

#[test]
fn a_scans_live_keys_stay_on_their_node_unless_widened() {
    let service = prod();
    let [a, b] = [0, 1].map(Key::numbered);
    let line = format!("no-pty {a} \u{1b}[2J\r{b}");
    let mut first = scan("web-1", &[("ann", &line, true), ("root", &b, false)]);
    first["gaps"] = json!(["/home/nfs timed out"]);
    let scans = format!("{first}{}{}", scan("web-2", &[("ann", &a, true)]), scan("web-3", &[]));
    let ran = import(&service, scans, "");
    assert!(!ran.stderr.contains("older grant"), "{ran:#?}");
    warns(ran, &["/keys:2 is inert", "/home/nfs timed out", "web-3 found no key"]);
    import(&service, first.to_string(), "--all-nodes").ok();
    let expected = json!([
        { "account": "ann", "public_key": a, "options": "no-pty", "nodes": "name=web-1" },
        { "account": "ann", "public_key": a, "nodes": "name=web-2" },
        { "account": "ann", "public_key": a, "options": "no-pty" },
    ]);
    assert_eq!(grants(&service, &["account", "public_key", "options", "nodes"]), expected);
}

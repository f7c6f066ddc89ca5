//! "Why was I refused?"

use std::process::Command;

use keyvouch_tests::Run;

use super::*;
use crate::support::member::Member;

/// Asserts that `explain` agrees with sshd, and that it says each of `phrases`.
#[track_caller]
fn explains(service: &Service, host: &Host, key: &Key, is_admitted: bool, phrases: &[&str]) {
    let certificate = key.private.with_file_name("key-cert.pub");
    let file = if certificate.exists() { &certificate } else { &key.public };
    let ran = service.types(&format!("explain {}@{} {}", user(), host.id, file.display()));
    assert_eq!((ran.succeeded(), host.sshd.admits(key)), (is_admitted, is_admitted), "{ran:#?}");
    assert!(
        phrases.iter().all(|phrase| ran.stdout.contains(phrase)),
        "expected {phrases:?}: {ran:#?}"
    );
}

#[test]
fn it_gives_the_reason_of_every_grant_and_what_sshd_will_check() {
    let service = prod();
    let [twice, limited, ca, lapsed, misnamed, valid] = [(); 6].map(|()| Key::ed25519());
    let expired = service.grant(&twice, json!({ "ttl": "1s" }));
    let elsewhere = service.grant(&twice, json!({ "nodes": "role=db" }));
    service.grant(&limited, json!({ "options": "from=\"127.0.0.1\"" }));
    service.grant(&ca, json!({ "options": "cert-authority" }));
    let host = Host::start(&service, "web-1", json!({}));
    let mut sign = Command::new("ssh-keygen");
    sign.arg("-s")
        .arg(&ca.private)
        .args(["-q", "-I", "test", "-V", "-2d:-1d", "-n", &user(), lapsed.file()])
        .run()
        .ok();
    misnamed.certify(&ca, "somebody");
    valid.certify(&ca, &user());

    eventually("the grant has expired", || !host.node.admits(&twice.line()));
    explains(&service, &host, &twice, false, &[&expired, "expired at", &elsewhere, "other nodes"]);
    explains(&service, &host, &limited, true, &["sshd will still check", "127.0.0.1"]);
    explains(&service, &host, &lapsed, false, &["certificate", "expired"]);
    explains(&service, &host, &misnamed, false, &["certificate", "somebody"]);
    explains(&service, &host, &valid, true, &[]);
}

#[test]
fn it_knows_of_expired_lists_key_files_and_accounts() {
    let service = prod();
    let [granted, stray] = [(); 2].map(|()| Key::ed25519());
    service.grant(&granted, json!({}));
    let expired = Host::expired(&service, "old", json!({}));
    explains(&service, &expired, &granted, false, &["list has expired"]);
    let page = console(&service)
        .post("/console/clusters/prod/nodes/old", &[("account", user()), ("key", granted.line())]);
    assert!(!page.says(200, &["list has expired"]).html.contains("notice good"));

    let host = Host::start(&service, "web-1", json!({}));
    host.write_key_file(&[stray.line()]);
    explains(&service, &host, &stray, true, &["key file"]);
    let shouted = user().to_uppercase();
    let explain = |account: &str| {
        service
            .types(&format!("explain {account}@web-1 {}", granted.file()))
            .fails_with("refused")
            .stdout
    };
    assert!(explain(&shouted).contains(&format!("is for {}", user())), "{}", explain(&shouted));
    service.grant(&granted, json!({ "account": shouted }));
    host.node.sync();
    let mut scan = host.node.helper(&["scan"]).json();
    // This machine may have a directory service, in which case its own scan lists no accounts.
    scan["accounts"] = json!([user()]);
    fs::write(host.node.state("scan"), scan.to_string()).unwrap();
    host.node.sync();
    assert!(explain(&shouted).contains(&format!("has no account {shouted}, only {}", user())));
}

#[apply(on_both_engines!)]
fn people_with_no_role_learn_why_about_themselves_and_nothing_about_others() {
    let service = prod();
    let host = Host::start(&service, "web-1", json!({}));
    let [ann, bob] = ["ann", "bob"].map(|name| Member::join(&service, name));
    let me = user();
    let ask =
        |asker: &Member, key: &Key| asker.types(&format!("explain {me}@web-1 {}", key.file()));
    ask(&ann, &ann.key).fails_with("there is no node");
    service.does(&format!("grant add prod --person ann --account {me} --on-request\ngrant add prod --person bob --account {me}"));
    host.node.sync();
    assert!(
        ask(&ann, &ann.key).fails_with("refused").stdout.contains("can get in with `keyvouch ssh`")
    );
    ask(&bob, &bob.key).ok();
    ask(&ann, &bob.key).fails_with("role viewer");
    for listing in ["access", "review", "access --node web-1", "access --cluster prod --person ann"]
    {
        assert_eq!(ann.lists(listing, "person"), ["ann"]);
    }
    assert!(vias(&ann, &format!("--key {}", bob.key.file())).is_empty());
    for listing in ["access", "review", "logins"] {
        ann.types(&format!("{listing} --person bob")).fails_with("role viewer");
    }
    let fields = [("node", "web-1".into()), ("account", me.clone()), ("key", bob.key.line())];
    Visitor::with_token(&service, &bob.token())
        .post("/console/explain", &fields)
        .says(200, &["Admitted by grant"]);

    service.does("person suspend bob");
    host.node.sync();
    explains(&service, &host, &bob.key, false, &["bob is suspended"]);
}

#[test]
fn a_certificate_shows_nobody_another_keys_grants_and_a_revoked_key_nothing_of_its_owners() {
    let service = prod();
    let _host = Host::start(&service, "web-1", json!({}));
    let (eve, ca, me) = (Member::join(&service, "eve"), Key::ed25519(), user());
    service.does("grant add prod --person eve --account eve");
    service.grant(&ca, json!({ "options": "cert-authority" }));
    let hidden = service.grant(&ca, json!({ "options": "cert-authority", "account": "dba" }));
    eve.key.certify(&ca, &me);
    let file = eve.key.private.with_file_name("key-cert.pub");
    let ask = || eve.types(&format!("explain {me}@web-1 {} -o json", file.display()));
    assert!(!ask().ok().contains(&hidden));
    let mut words = Vec::from_iter(fs::read_to_string(&file).unwrap().split(' ').map(String::from));
    let index = words[1].len() - 20;
    let other = if &words[1][index..=index] == "A" { "B" } else { "A" };
    words[1].replace_range(index..=index, other);
    fs::write(&file, words.join(" ")).unwrap();
    ask().fails_with("signature cannot be verified");

    let spare = Key::ed25519();
    service.does(&format!("person key add --person eve {}", spare.file()));
    assert_eq!(vias(&eve, "").len(), 2);
    service.does(&format!("revoke {} --cluster prod", eve.key.file()));
    assert!(vias(&eve, "").is_empty() && vias(&eve, &format!("--key {}", spare.file())).is_empty());
    eve.types("access --cluster prod").fails_with("--person eve");
}

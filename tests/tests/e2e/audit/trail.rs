//! The audit trail: what it records, reading it, and finding where it was tampered with.

use std::process::Command;

use keylist::Digest;
use keyvouch_tests::{Daemon, Run, Service, eventually};
use serde_json::{Value, json};

use crate::support::member::Member;
use crate::support::team::{Typist, checkpoint, text, two_clusters};

/// Runs SQL on the database while the service is stopped.
fn tamper(service: &mut Service, sql: &str) {
    service.stop();
    let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
    let database = service.data_dir().join("keyvouch.db");
    Command::new("python3").args(["-c", script]).arg(database).arg(sql).run().ok();
    service.restart();
}

fn with_five_records() -> Service {
    let service = two_clusters();
    service.does("person add ann\ngroup create sre");
    service
}

#[apply(on_both_engines!)]
fn records_say_who_did_what_when_and_from_where_and_can_be_filtered() {
    let service = two_clusters();
    let ann = Member::join(&service, "ann");
    service.does("role add operator --person ann --cluster prod");
    let grant = text(&ann.json("grant add prod --person ann --account core")["id"]);
    let record = &service.json(&format!("audit list --about {grant}"))["items"][0];
    assert_eq!(record["actor"], ann.json("whoami")["actor"]);
    assert!(text(&record["address"]).starts_with("127."));
    assert_eq!(record["detail"]["account"], "core");

    let at = text(&record["at"]);
    for (filter, actions) in [
        ("--actor person:ann", "sign-in.create grant.add"),
        ("--cluster prod", "cluster.create role.add grant.add"),
        ("--action cluster", "cluster.create cluster.create"),
        ("--after 5", "role.add grant.add"),
        (&format!("--since {at}"), "grant.add"),
        (&format!("--until {at} --action grant"), "grant.add"),
        ("--until 1d", ""),
        ("--about %", ""),
    ] {
        assert_eq!(
            service.lists(&format!("audit list {filter}"), "action").join(" "),
            actions,
            "{filter}"
        );
    }
}

#[test]
fn the_export_holds_no_secret_and_its_chain_can_be_checked_by_the_documented_rule() {
    let (service, ann) = (two_clusters(), Member::stranger());
    let secrets = ["person invite änn", "token create t --role viewer", "join-token create prod"];
    let secrets = secrets.map(|command| text(&service.json(command)["token"]));
    ann.accept(&service.url, &secrets[0]).ok();
    let (export, log) = (service.types("audit list -o jsonl").ok(), service.daemon.log());
    for secret in secrets.iter().chain([&ann.token(), &service.token]) {
        assert!(!export.contains(secret) && !log.contains(secret));
    }
    let mut hash = Digest::default();
    for line in export.lines() {
        let record: Value = serde_json::from_str(line).unwrap();
        let head =
            json!(["seq", "at", "actor", "address", "action", "cluster"].map(|name| &record[name]));
        let detail =
            line.split_once(r#","detail":"#).unwrap().1.rsplit_once(r#","hash":"#).unwrap().0;
        hash = Digest::of([&hash.0, head.to_string().as_bytes(), detail.as_bytes()].concat());
        assert_eq!(record["hash"], hash.to_string());
    }
    assert_eq!(service.types("audit verify").ok(), format!("7:{hash}\n"));
}

#[test]
fn follow_prints_each_record_once_through_a_restart() {
    let mut service = two_clusters();
    let mut command = service.command();
    command.args(["audit", "list", "--follow", "-o", "jsonl"]);
    let follower = Daemon::start(&mut command, &service.directory.path().join("followed"));
    let seen = || {
        let seq = |line: &str| serde_json::from_str::<Value>(line).ok()?["seq"].as_u64();
        Vec::from_iter(follower.log().lines().filter_map(seq))
    };
    eventually("it has caught up", || seen() == [1, 2, 3]);
    service.stop();
    eventually("it has met the outage", || follower.log().contains("warning"));
    service.restart();
    service.does("person add ann");
    eventually("it has the new record", || seen() == [1, 2, 3, 4]);
}

#[test]
fn verify_names_the_first_record_that_was_edited_or_deleted() {
    let mut service = with_five_records();
    for (sql, finding) in [
        (
            "UPDATE audit SET detail = 'not JSON' WHERE seq = 5",
            "record 5 is broken: it does not match",
        ),
        ("UPDATE audit SET actor = 'a' || char(27) || '[2J' WHERE seq = 4", "record 4 is broken"),
        ("DELETE FROM audit WHERE seq = 3", "record 3 is broken: it is missing"),
        ("UPDATE audit SET at = at + 1 WHERE seq = 2", "record 2 is broken"),
        (
            "UPDATE audit SET at = 'noon', action = x'41' WHERE seq = 1",
            "record 1 is broken: it does not",
        ),
        ("DELETE FROM audit WHERE seq = 1", "record 1 is broken: it is missing"),
    ] {
        tamper(&mut service, sql);
        assert_eq!(service.types("audit verify").fails_with(finding).stdout, "");
    }
    assert!(service.types("audit list").ok().contains(r"a\u{1b}[2J"));
    service.revoke(&keyvouch_tests::Key::numbered(1));
}

#[test]
fn a_checkpoint_shows_a_cut_tail_even_once_it_has_grown_again() {
    let mut service = with_five_records();
    let verify = format!("audit verify --checkpoint {}", checkpoint(&service));
    service.does(&format!("person add bob\n{verify}"));
    tamper(&mut service, "DELETE FROM audit WHERE seq > 3");
    service.does("audit verify");
    service.types(&verify).fails_with("record 4 is broken: it is missing: the trail ends before");
    service.does("person add cat\nperson add dan");
    service.types(&verify).fails_with("record 5 is broken: it is not the checkpoint's record");
    for checkpoint in ["junk".into(), format!("0:{}", Digest::default())] {
        service.types(&format!("audit verify --checkpoint {checkpoint}")).fails_with("NUMBER:HASH");
    }
}

#[test]
fn refused_requests_store_nothing_and_log_little() {
    let service = two_clusters();
    let ann = Member::join(&service, "ann");
    let stranger = Member { key: keyvouch_tests::Key::ed25519(), ..Member::join(&service, "bob") };
    // Each write adds a page or more. The service stores the time by itself every few seconds.
    let stored = || service.data_dir().join("keyvouch.db-wal").metadata().unwrap().len() / 4096;
    let (before, token, logged) = (stored(), ann.token(), service.daemon.log().lines().count());
    stranger.sign_in("").fails_with("is not registered");
    let proof = json!({ "proof": { "challenge": "x", "audience": "x", "signature": "x" } });
    for _ in 0..100 {
        service.call_as("", "POST", "/v1/challenges", None).expect(201);
        service.call_as(&token, "POST", "/v1/groups", Some(&json!({ "name": "g" }))).expect(403);
        service.post("/v1/people", json!({ "name": "ann" })).expect(409);
        for (path, body) in [("/v1/sign-ins", &proof), ("/v1/groups", &json!({}))] {
            assert!(
                [401, 429].contains(&service.call_as("wrong", "POST", path, Some(body)).status)
            );
        }
    }
    assert!(before > 0 && stored() - before < 50);
    assert!(service.daemon.log().lines().count() - logged < 150);
    ann.sign_in("").ok();
}

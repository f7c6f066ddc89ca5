//! Which heads and notices a node accepts, and which it refuses as forged, replayed or outdated.

use std::time::Duration;

use base64ct::{Base64UrlUnpadded, Encoding};
use ed25519_dalek::{Signer as _, SigningKey};
use keylist::bootstrap::{Bootstrap, SignedBootstrap};
use keylist::head::{
    EndConnections, FORMAT, Generation, Head, NodeStatus, Position, Rank, Settings, SignedHead,
    VerifiedHead,
};
use keylist::list::KeyRecord;
use keylist::notice::{Notice, SignedNotice};
use keylist::trust::{Certificate, Root, Signer, Statement, Trust};
use keylist::{Digest, Signed, Time, Untrusted};
use serde_json::{Value, json};

use crate::fixtures::*;

fn secret(name: &str) -> SigningKey {
    SigningKey::from_bytes(&Digest::of(name).0)
}

fn root_key(version: u64) -> SigningKey {
    secret(&format!("root {version}"))
}

fn root(version: u64) -> Root {
    let tls = vec![Digest::of(format!("authority {version}"))];
    Root { version, key: (&root_key(version)).into(), tls, urls: Vec::new() }
}

fn statement(version: u64) -> Statement {
    root(version).sign(&root_key(version - 1))
}

/// The trust of a node that pinned root version 1 and has followed each rotation up to `version`.
fn trust(version: u64) -> Trust {
    let mut trust = Trust::new(root(1));
    trust.extend(&Vec::from_iter((2..=version).map(statement))).unwrap();
    trust
}

fn certificate(root_version: u64, serial: u64) -> Certificate {
    Signer { root_version, serial, key: (&secret("signer")).into() }.sign(&root_key(root_version))
}

fn head() -> Head {
    Head {
        format: FORMAT,
        cluster: parse("prod"),
        node: node(),
        settings: Settings::default(),
        generation: Generation { epoch: 1, counter: 1 },
        change: Digest::of("change"),
        record: None,
        issued_at: parse("2030-01-01T00:00:00Z"),
        expires_at: parse("2030-01-08T00:00:00Z"),
        nonce: Digest::of("nonce"),
        root: Tree::empty().root,
    }
}

fn ranked([root_version, serial, epoch, counter]: [u64; 4], head: Head) -> SignedHead {
    let head = Head { generation: Generation { epoch, counter }, ..head };
    head.sign(&secret("signer"), &certificate(root_version, serial))
}

fn signed() -> SignedHead {
    ranked([1; 4], head())
}

fn rank([root_version, serial, epoch, counter]: [u64; 4]) -> Rank {
    Rank { root_version, serial, generation: Generation { epoch, counter } }
}

fn fresh(signed: &SignedHead, trust: &Trust, floor: Option<Rank>) -> Result<Rank, Untrusted> {
    signed.verify_fresh(trust, "n1", head().nonce, floor).map(|head| head.rank())
}

/// Signs any payload as the type `name`.
fn envelope(name: &str, payload: &str, key: &SigningKey) -> Signed {
    let signature = key.sign(format!("keyvouch {name}\0{payload}").as_bytes()).to_bytes();
    parse(&[payload.as_bytes(), &signature].map(Base64UrlUnpadded::encode_string).join("."))
}

fn verify_json(payload: &Value) -> Result<VerifiedHead, Untrusted> {
    let head = envelope("head", &payload.to_string(), &secret("signer"));
    SignedHead { head, ..signed() }.verify(&trust(1), "n1")
}

#[test]
fn a_head_survives_json_and_verifies() {
    let signed: SignedHead = serde_json::from_str(&json!(signed()).to_string()).unwrap();
    let verified = signed.verify_fresh(&trust(1), "n1", head().nonce, None).unwrap();
    assert_eq!((&*verified, verified.rank(), verified.signed()), (&head(), rank([1; 4]), &signed));
    assert_eq!(signed.claims(), Some(head()));
}

#[test]
fn a_head_from_any_key_but_the_certified_one_is_refused() {
    for key in [secret("stranger"), root_key(1)] {
        let forged = head().sign(&key, &certificate(1, 1));
        assert_eq!(fresh(&forged, &trust(1), None), Err(Untrusted::Signature("head")));
    }
}

#[test]
fn a_signing_key_that_certifies_itself_is_refused() {
    let key = secret("stranger");
    let forged =
        head().sign(&key, &Signer { root_version: 1, serial: 9, key: (&key).into() }.sign(&key));
    assert_eq!(fresh(&forged, &trust(1), None), Err(Untrusted::Signature("signing key")));
}

#[test]
fn a_changed_payload_is_refused_before_it_is_parsed() {
    let text = signed().head.to_string();
    let signature = text.split_once('.').unwrap().1;
    let other = json!(Head { root: Digest::of("other"), ..head() }).to_string();
    for payload in [other.as_str(), "junk", r#"{"format":2}"#] {
        let payload = Base64UrlUnpadded::encode_string(payload.as_bytes());
        let forged = SignedHead { head: parse(&format!("{payload}.{signature}")), ..signed() };
        assert_eq!(fresh(&forged, &trust(1), None), Err(Untrusted::Signature("head")));
    }
}

#[test]
fn another_nodes_head_is_refused() {
    assert_eq!(signed().verify(&trust(1), "n2").unwrap_err(), Untrusted::OtherNode);
}

#[test]
fn a_head_for_another_request_is_a_replay() {
    let old = ranked([1; 4], Head { nonce: Digest::of("earlier"), ..head() });
    assert_eq!(fresh(&old, &trust(1), None), Err(Untrusted::Replayed));
}

#[test]
fn each_part_of_the_rank_outweighs_all_after_it() {
    let floor = Some(rank([2, 5, 5, 5]));
    for older in [[1, 9, 9, 9], [2, 4, 9, 9], [2, 5, 4, 9], [2, 5, 5, 4]] {
        assert_eq!(fresh(&ranked(older, head()), &trust(older[0]), floor), Err(Untrusted::Older));
    }
    for newer in [[3, 1, 1, 1], [2, 6, 1, 1], [2, 5, 6, 1], [2, 5, 5, 6], [2, 5, 5, 5]] {
        assert_eq!(fresh(&ranked(newer, head()), &trust(newer[0]), floor), Ok(rank(newer)));
    }
}

#[test]
fn issue_time_never_orders_heads() {
    let at = |counter, time| ranked([1, 1, 1, counter], Head { issued_at: parse(time), ..head() });
    let floor = fresh(&at(5, "2090-01-01T00:00:00Z"), &trust(1), None).unwrap();
    assert_eq!(fresh(&at(5, "1980-01-01T00:00:00Z"), &trust(1), Some(floor)), Ok(floor));
    let later_but_older = at(4, "2099-01-01T00:00:00Z");
    assert_eq!(fresh(&later_but_older, &trust(1), Some(floor)), Err(Untrusted::Older));
}

#[test]
fn unknown_head_fields_are_ignored() {
    let mut payload = json!(head());
    for part in ["", "/node", "/settings", "/generation"] {
        payload.pointer_mut(part).unwrap()["new"] = json!({"a": [1]});
    }
    assert_eq!(*verify_json(&payload).unwrap(), head());
}

#[test]
fn an_unknown_status_counts_as_removed_and_an_unknown_end_connections_as_revoked() {
    let mut payload = json!(head());
    payload["node"]["status"] = json!("quarantined");
    payload["settings"]["end_connections"] = json!("idle");
    let head = verify_json(&payload).unwrap();
    assert_eq!(head.node.status, NodeStatus::Removed);
    assert_eq!(head.settings.end_connections, EndConnections::Revoked);
}

#[test]
fn an_unknown_format_is_named_whatever_its_shape() {
    assert_eq!(verify_json(&json!({"format": 2, "node": 7})).unwrap_err(), Untrusted::Format(2));
    assert_eq!(verify_json(&json!({"format": 1})).unwrap_err(), Untrusted::Unreadable("head"));
}

#[test]
fn now_is_issue_time_plus_age_and_an_unknown_age_is_expired() {
    let (head, week) = (signed().verify(&trust(1), "n1").unwrap(), Duration::from_secs(604_800));
    let young = head.situation(Some(week - Duration::from_millis(1)));
    assert_eq!((young.now, young.list_expired), (parse::<Time>("2030-01-07T23:59:59.999Z"), false));
    for age in [Some(week), Some(Duration::MAX), None] {
        assert!(head.situation(age).list_expired, "{age:?}");
    }
}

#[test]
fn a_signature_is_valid_for_its_own_type_only() {
    // One key is both root and signing key, and one payload parses as every type. So only the
    // signed type name can make a check fail.
    let key = root_key(1);
    let signer = Signer { root_version: 1, serial: 1, key: (&key).into() }.sign(&key);
    let mut payload = json!(head());
    let more = json!({
        "labels": {}, "keys": [], "version": 2, "root_version": 1, "serial": 1, "key": root(1).key,
    });
    payload.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());

    let names = ["head", "bootstrap list", "root statement", "signing key"];
    for signed_as in names {
        let signed = || envelope(signed_as, &payload.to_string(), &key);
        let faults = [
            SignedHead { signer: signer.clone(), head: signed() }.verify(&trust(1), "n1").err(),
            SignedBootstrap { signer: signer.clone(), list: signed() }.verify(&trust(1)).err(),
            trust(1).extend(&[Statement { version: 2, statement: signed() }]).err(),
            trust(1).signer(&Certificate { root_version: 1, certificate: signed() }).err(),
        ];
        assert_eq!(
            faults,
            names.map(|name| (name != signed_as).then_some(Untrusted::Signature(name)))
        );
    }
}

#[test]
fn a_bootstrap_list_needs_the_certified_key_and_a_known_format() {
    let list = Bootstrap {
        format: FORMAT,
        cluster: parse("prod"),
        labels: node().labels,
        issued_at: head().issued_at,
        expires_at: head().expires_at,
        keys: vec![KeyRecord::new(&ed25519(1), &[grant("g", "core")])],
    };
    let verify =
        |list: &Bootstrap, key| list.sign(&secret(key), &certificate(1, 1)).verify(&trust(1));
    assert_eq!(json!(verify(&list, "signer").unwrap()), json!(list));
    assert_eq!(verify(&list, "stranger").unwrap_err(), Untrusted::Signature("bootstrap list"));
    assert_eq!(
        verify(&Bootstrap { format: 2, ..list }, "signer").unwrap_err(),
        Untrusted::Format(2)
    );
}

#[test]
fn a_bootstrap_list_from_a_superseded_root_is_refused() {
    let Head { cluster, issued_at, expires_at, .. } = head();
    let (labels, keys) = (node().labels, Vec::new());
    let list = Bootstrap { format: FORMAT, cluster, labels, issued_at, expires_at, keys };
    let under = |root| list.sign(&secret("signer"), &certificate(root, 1));
    let mut rotated = trust(1);
    rotated.extend(&[statement(2)]).unwrap();
    assert_eq!(under(1).verify(&rotated).unwrap_err(), Untrusted::Older);
    assert!(under(2).verify(&rotated).is_ok() && under(1).verify_under_any_root(&rotated).is_ok());
}

#[test]
fn a_node_follows_several_rotations_from_any_pin() {
    let chain = Vec::from_iter((2..=5).map(statement));
    for pin in 1..=5 {
        let mut trust = Trust::new(root(pin));
        trust.extend(&chain[..2]).unwrap();
        trust.extend(&chain).unwrap();
        assert_eq!(trust.latest(), &root(5));
        assert_eq!(trust.chain(), chain[pin as usize - 1..]);
        assert_eq!(fresh(&ranked([5, 1, 1, 1], head()), &trust, None), Ok(rank([5, 1, 1, 1])));
    }
}

#[test]
fn a_superseded_root_still_vouches_for_the_cache_but_not_for_a_new_head() {
    assert!(signed().verify(&trust(3), "n1").is_ok());
    assert_eq!(fresh(&signed(), &trust(3), None), Err(Untrusted::Older));
}

#[test]
fn a_head_under_a_root_not_yet_followed_is_refused() {
    let head = ranked([2, 1, 1, 1], head());
    assert_eq!(fresh(&head, &trust(1), None), Err(Untrusted::UnknownRoot(2)));
}

#[test]
fn a_statement_must_come_from_the_root_just_before_it() {
    let unsigned = Untrusted::Signature("root statement");
    for (link, fault) in [
        (root(3).sign(&root_key(3)), unsigned.clone()),
        (root(3).sign(&root_key(1)), unsigned.clone()),
        (statement(4), unsigned),
        (root(4).sign(&root_key(2)), Untrusted::BrokenChain),
        (Statement { version: 9, ..statement(3) }, Untrusted::BrokenChain),
    ] {
        let mut trust = trust(2);
        assert_eq!(trust.extend(&[link]), Err(fault));
        assert_eq!(trust.latest(), &root(2));
    }
}

#[test]
fn a_retired_root_can_neither_rewrite_the_chain_nor_claim_a_later_version() {
    let (mut trust, key) = (trust(2), (&secret("stranger")).into());
    trust.extend(&[Root { key, ..root(2) }.sign(&root_key(1))]).unwrap();
    assert_eq!(trust.latest(), &root(2));

    let claim = Signer { root_version: 2, serial: 9, key }.sign(&root_key(1));
    assert_eq!(trust.signer(&claim), Err(Untrusted::Signature("signing key")));
    assert_eq!(
        trust.signer(&Certificate { root_version: 1, ..claim }),
        Err(Untrusted::BrokenChain)
    );
}

fn notice(epoch: u64, counter: u64) -> Notice {
    Notice {
        format: FORMAT,
        cluster: parse("prod"),
        after: Generation::default(),
        list: Position { generation: Generation { epoch, counter }, change: Digest::of("later") },
        record: None,
        halted_epoch: None,
        issued_at: head().issued_at,
        keys: vec![ed25519(1).fingerprint()],
    }
}

/// What a node whose head has the rank `[2, 5, 3, 7]` says to the notice.
fn heard(notice: &SignedNotice) -> Result<Notice, Untrusted> {
    let head = ranked([2, 5, 3, 7], head()).verify(&trust(2), "n1").unwrap();
    notice.verify(&trust(2), &head).map(|notice| (*notice).clone())
}

fn by_the_signer(notice: &Notice) -> SignedNotice {
    notice.sign(&secret("signer"), &certificate(2, 5))
}

#[test]
fn a_notice_counts_only_if_it_is_newer_than_the_list() {
    for (epoch, counter, counts) in [(3, 8, true), (4, 1, true), (3, 7, false), (2, 9, false)] {
        let notice = notice(epoch, counter);
        let expected = if counts { Ok(notice.clone()) } else { Err(Untrusted::OldNotice) };
        assert_eq!(heard(&by_the_signer(&notice)), expected);
    }
}

#[test]
fn a_notice_from_a_halt_counts_until_the_epoch_that_ends_it() {
    let in_halt = |epoch| Notice { halted_epoch: Some(epoch), ..notice(1, 1) };
    assert_eq!(heard(&by_the_signer(&in_halt(3))), Ok(in_halt(3)));
    assert_eq!(heard(&by_the_signer(&in_halt(2))), Err(Untrusted::OldNotice));
    assert!(in_halt(3).is_newer_than(&notice(3, 8)) && !notice(3, 8).is_newer_than(&in_halt(3)));
}

#[test]
fn a_notice_that_is_forged_or_for_another_cluster_is_refused() {
    let (stranger, new) = (secret("stranger"), notice(3, 8));
    let own = Signer { root_version: 2, serial: 9, key: (&stranger).into() }.sign(&stranger);
    let as_head = envelope("head", &json!(new).to_string(), &secret("signer"));
    for (signed, refusal) in [
        (new.sign(&stranger, &certificate(2, 5)), Untrusted::Signature("notice")),
        (new.sign(&stranger, &own), Untrusted::Signature("signing key")),
        (SignedNotice { notice: as_head, ..by_the_signer(&new) }, Untrusted::Signature("notice")),
        (by_the_signer(&Notice { cluster: parse("dev"), ..new.clone() }), Untrusted::OtherCluster),
        (by_the_signer(&Notice { format: 2, ..new.clone() }), Untrusted::Format(2)),
    ] {
        assert_eq!(heard(&signed), Err(refusal));
    }
}

#[test]
fn a_superseded_key_cannot_ban_and_a_newer_one_can() {
    let by =
        |root, serial| heard(&notice(9, 9).sign(&secret("signer"), &certificate(root, serial)));
    assert_eq!([by(2, 4), by(1, 9)], [Err(Untrusted::OldNotice), Err(Untrusted::OldNotice)]);
    assert_eq!(by(2, 6), Ok(notice(9, 9)));
}

//! Checks that the code writes and reads the test vectors in docs/reference/protocol.md.

use ed25519_dalek::SigningKey;
use keylist::bootstrap::Bootstrap;
use keylist::decision::{Decision, Refusal, decide};
use keylist::head::{Head, SignedHead};
use keylist::join::JoinToken;
use keylist::list::{Edit, KeyRecord, Revocation};
use keylist::notice::Notice;
use keylist::protocol::{PageBytes, SyncReply};
use keylist::trust::{Root, Signer, Trust};
use keylist::{Digest, Fingerprint, PublicKey, VerifyingKey, krl};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::fixtures::*;

/// The test vector `name`, from the only line `name = value` in protocol.md.
#[track_caller]
fn vector(name: &str) -> &'static str {
    let lines = include_str!("../../../docs/reference/protocol.md").lines();
    let mut values = lines.filter_map(|line| line.strip_prefix(name)?.strip_prefix(" = "));
    let (Some(value), None) = (values.next(), values.next()) else { panic!("no one `{name}`") };
    value
}

/// Parses a JSON test vector, and checks that it serializes back to the same bytes.
#[track_caller]
fn payload<T: Serialize + DeserializeOwned>(name: &str) -> T {
    let value = serde_json::from_str(vector(name)).unwrap();
    assert_eq!(serde_json::to_string(&value).unwrap(), vector(name));
    value
}

fn seed(name: &str) -> SigningKey {
    SigningKey::from_bytes(&parse::<Digest>(vector(name)).0)
}

fn small_list() -> Tree {
    let (record, mut edit) = (payload::<KeyRecord>("grants.record"), Edit::default());
    let key: PublicKey = parse(&record.key);
    assert_eq!(key.fingerprint().to_string(), vector("grants.fingerprint"));
    let grants: Vec<_> = record.grants.iter().map(|grant| grant.parse().unwrap()).collect();
    edit.set_grants(key.fingerprint(), Some(&KeyRecord::new(&key, &grants)));
    edit.set_revocation(parse(vector("revoked.fingerprint")), Some(payload("revoked.record")));
    Tree::of(&edit)
}

#[test]
fn the_seeds_give_the_documented_signatures() {
    let (root, signer) =
        (payload::<Root>("statement.payload"), payload::<Signer>("signer.payload"));
    assert_eq!(root.key, VerifyingKey::from(&seed("root2.seed")));
    assert_eq!(signer.key, VerifyingKey::from(&seed("signer.seed")));
    assert_eq!(root.sign(&seed("root1.seed")).statement.to_string(), vector("statement.signed"));
    let certificate = signer.sign(&seed("root2.seed"));
    assert_eq!(certificate.certificate.to_string(), vector("signer.signed"));
    let head = payload::<Head>("head.payload").sign(&seed("signer.seed"), &certificate);
    assert_eq!(head.head.to_string(), vector("head.signed"));
}

#[test]
fn the_records_give_the_documented_pages_and_root() {
    let pages = ["page.top", "page.grants", "page.revocations"].map(|name| {
        let PageBytes(page) = parse(vector(name));
        (Digest::of(&page), page)
    });
    assert_eq!(small_list(), Tree { root: parse(vector("list.root")), pages: pages.into() });
    assert_eq!(Tree::empty().root.to_string(), vector("empty.root"));
}

#[test]
fn a_list_with_a_branch_has_the_documented_root() {
    let mut edit = Edit::default();
    for order in 1..=200_u64 {
        let key = Fingerprint(Digest::of(order.to_string()).0);
        edit.set_revocation(key, Some(Revocation { order }));
    }
    assert_eq!(Tree::of(&edit).root.to_string(), vector("branched.root"));
}

#[test]
fn the_join_token_holds_the_documented_secret_and_pin() {
    let secret = parse::<Digest>(vector("token.secret")).0;
    let token = JoinToken { secret, pin: payload("token.pin") };
    assert_eq!(token.pin.key, VerifyingKey::from(&seed("root1.seed")));
    assert_eq!(token.to_string(), vector("token"));
}

#[test]
fn the_lists_krl_is_the_documented_one() {
    let revocations = small_list().list().revocations().unwrap();
    assert_eq!(
        hex::encode(krl::encode(&krl::choose(&revocations, &Default::default()))),
        vector("krl")
    );
}

#[test]
fn the_token_and_a_sync_reply_lead_to_the_documented_line() {
    let reply = json!({
        "signer": {"root_version": 2, "certificate": vector("signer.signed")},
        "head": vector("head.signed"),
        "chain": [{"version": 2, "statement": vector("statement.signed")}],
        "pages": [vector("page.top"), vector("page.grants"), vector("page.revocations")],
        "unknown": true,
    });
    let SyncReply { head, chain, pages } = serde_json::from_value(reply).unwrap();
    let mut trust = Trust::new(parse::<JoinToken>(vector("token")).pin);
    trust.extend(&chain).unwrap();
    let nonce = payload::<Head>("head.payload").nonce;
    let head = SignedHead::verify_fresh(&head, &trust, "n1", nonce, None).unwrap();

    let pages = pages.into_iter().map(|PageBytes(page)| (Digest::of(&page), page)).collect();
    let (mut tree, at) = (Tree { root: head.root, pages }, head.situation(Some(<_>::default())));
    let mut ask = |name| {
        let subject = parse::<Fingerprint>(vector(name)).into();
        decide(&mut tree.list(), &at, &parse("core"), &subject).unwrap()
    };
    assert_eq!(ask("grants.fingerprint").lines(), [vector("line")]);
    assert_eq!(ask("revoked.fingerprint"), Decision::Refuse(Refusal::Revoked));
}

#[test]
fn the_bootstrap_list_has_the_documented_signature_and_admits_break_glass_alone() {
    let certificate = payload::<Signer>("signer.payload").sign(&seed("root2.seed"));
    let signed = payload::<Bootstrap>("bootstrap.payload").sign(&seed("signer.seed"), &certificate);
    assert_eq!(signed.list.to_string(), vector("bootstrap.signed"));

    let mut list = signed.verify(&Trust::new(payload("statement.payload"))).unwrap();
    let subject = parse::<Fingerprint>(vector("grants.fingerprint")).into();
    let lines = |list: &Bootstrap, account| {
        let ask = list.ask(list.issued_at, |list, at| decide(list, at, &parse(account), &subject));
        ask.unwrap().lines()
    };
    assert_eq!(lines(&list, "root"), [vector("bootstrap.line")]);
    list.keys = vec![payload("grants.record")];
    assert_eq!(lines(&list, "core"), [""; 0]);
}

#[test]
fn the_notice_has_the_documented_signature_and_bans_the_granted_key() {
    let certificate = payload::<Signer>("signer.payload").sign(&seed("root2.seed"));
    let signed = payload::<Notice>("notice.payload").sign(&seed("signer.seed"), &certificate);
    assert_eq!(signed.notice.to_string(), vector("notice.signed"));

    let trust = Trust::new(payload("statement.payload"));
    let head = payload::<Head>("head.payload").sign(&seed("signer.seed"), &certificate);
    let head = head.verify(&trust, "n1").unwrap();
    let notice = signed.verify(&trust, &head).unwrap();
    assert_eq!(serde_json::to_string(&notice.noticed()).unwrap(), vector("notice.noticed"));

    let mut tree = small_list();
    let mut list = tree.list().also_revoking(&notice.keys);
    let subject = parse::<Fingerprint>(vector("grants.fingerprint")).into();
    let decision =
        decide(&mut list, &head.situation(Some(<_>::default())), &parse("core"), &subject);
    assert_eq!(decision.unwrap(), Decision::Refuse(Refusal::Revoked));
    let keys = krl::choose(&list.revocations().unwrap(), &Default::default());
    assert_eq!(hex::encode(krl::encode(&keys)), vector("notice.krl"));
}

//! The access decision, reason by reason.

use keylist::decision::{Decision, Form, Holder, Refusal, Situation, Subject, decide, decide_all};
use keylist::head::{Node, NodeStatus};
use keylist::list::{Edit, Grant, KeyRecord, Revocation};
use keylist::{Offer, PublicKey, Time};
use serde_json::{Value, json};

use crate::fixtures::*;

const NOW: i64 = 1_000_000;

/// One node and its list.
struct Fixture {
    tree: Tree,
    node: Node,
    min_rsa_bits: u32,
    list_expired: bool,
}

impl Fixture {
    fn new(key: &PublicKey, grants: &[Grant]) -> Self {
        let mut fixture =
            Self { tree: Tree::empty(), node: node(), min_rsa_bits: 2048, list_expired: false };
        fixture.set(key, &KeyRecord::new(key, grants));
        fixture
    }

    /// Gives test key 1 these raw JSON grants, as a newer service might write them, and test key 2
    /// an ordinary grant.
    fn with_json(grants: Value) -> Self {
        let mut fixture = Self::new(&ed25519(2), &[grant("plain", "core")]);
        fixture.set(&ed25519(1), &record(json!({"key": ed25519(1), "grants": grants, "new": 1})));
        fixture
    }

    fn set(&mut self, key: &PublicKey, record: &KeyRecord) {
        let mut edit = Edit::default();
        edit.set_grants(key.fingerprint(), Some(record));
        self.tree.apply(&edit);
    }

    fn revoke(&mut self, key: &PublicKey) {
        let mut edit = Edit::default();
        edit.set_revocation(key.fingerprint(), Some(Revocation::default()));
        self.tree.apply(&edit);
    }

    fn situation(&self) -> Situation<'_> {
        let Self { ref node, min_rsa_bits, list_expired, .. } = *self;
        Situation {
            node: Some(node),
            min_rsa_bits,
            now: Time::from_unix_ms(NOW),
            list_expired,
            holder: Holder::Unchecked,
        }
    }

    fn decide(&self, account: &str, subject: Subject) -> Decision {
        decide(&mut self.tree.clone().list(), &self.situation(), &parse(account), &subject).unwrap()
    }

    /// The ids of the grants that admit the subject, with blanks between.
    fn ask(&self, account: &str, subject: Subject) -> Result<String, Refusal> {
        match self.decide(account, subject) {
            Decision::Admit { grants, .. } => {
                Ok(grants.iter().map(|grant| grant.id.as_str()).collect::<Vec<_>>().join(" "))
            }
            Decision::Refuse(refusal) => Err(refusal),
        }
    }
}

fn record(json: Value) -> KeyRecord {
    serde_json::from_str(&json.to_string()).unwrap()
}

fn plain(key: &PublicKey) -> Subject {
    Subject::from(&Offer::from(key.clone()))
}

fn certified(key: &PublicKey, authority: &PublicKey) -> Subject {
    let form = Form::Certificate { authority: authority.fingerprint(), rsa_bits: key.rsa_bits() };
    Subject { key: key.fingerprint(), form }
}

fn with_options(id: &str, options: &str) -> Grant {
    Grant { options: Some(parse(options)), ..grant(id, "core") }
}

fn break_glass(id: &str) -> Grant {
    Grant { break_glass: true, ..grant(id, "core") }
}

#[test]
fn an_accounts_grants_print_oldest_first() {
    let key = ed25519(1);
    let grants = [with_options("z", "no-pty"), grant("other", "root"), grant("a", "core")];
    let decision = Fixture::new(&key, &grants).decide("core", plain(&key));
    assert_eq!(decision.lines(), [format!("no-pty {key}"), key.to_string()]);
    assert_eq!(decision.to_string(), "admitted by grant z, a");
}

#[test]
fn an_unknown_key_prints_nothing() {
    let decision =
        Fixture::new(&ed25519(1), &[grant("g", "core")]).decide("core", plain(&ed25519(2)));
    assert_eq!(decision, Decision::Refuse(Refusal::UnknownKey));
    assert!(decision.lines().is_empty());
}

#[test]
fn the_account_must_match_byte_for_byte() {
    let fixture = Fixture::new(&ed25519(1), &[grant("g", "DOM\\alice")]);
    assert_eq!(fixture.ask("DOM\\alice", plain(&ed25519(1))), Ok("g".into()));
    for account in ["DOM\\al", "DOM\\alice2", "dom\\alice", "alice"] {
        assert_eq!(fixture.ask(account, plain(&ed25519(1))), Err(Refusal::OtherAccount));
    }
}

#[test]
fn a_revocation_beats_break_glass_and_needs_no_grant() {
    let mut fixture = Fixture::new(&ed25519(1), &[break_glass("g")]);
    for key in [ed25519(1), ed25519(2)] {
        fixture.revoke(&key);
        assert_eq!(fixture.ask("core", plain(&key)), Err(Refusal::Revoked));
    }
}

#[test]
fn a_certificate_gets_its_cas_line_until_either_key_is_revoked() {
    let authority = ed25519(9);
    let mut fixture = Fixture::new(&authority, &[with_options("g", "cert-authority")]);
    fixture.revoke(&ed25519(2));
    let (sound, revoked) = (certified(&ed25519(1), &authority), certified(&ed25519(2), &authority));
    assert_eq!(fixture.decide("core", sound).lines(), [format!("cert-authority {authority}")]);
    assert_eq!(fixture.ask("core", revoked), Err(Refusal::Revoked));
    fixture.revoke(&authority);
    assert_eq!(fixture.ask("core", sound), Err(Refusal::AuthorityRevoked(authority.fingerprint())));
}

#[test]
fn a_cas_grant_does_not_admit_the_ca_itself() {
    let key = ed25519(9);
    let fixture = Fixture::new(&key, &[with_options("g", "CERT-AUTHORITY")]);
    assert_eq!(fixture.ask("core", plain(&key)), Err(Refusal::NeedsCertificate(parse("g"))));
}

#[test]
fn a_plain_grant_admits_no_certificate() {
    let (key, other) = (ed25519(1), ed25519(2));
    let fixture = Fixture::new(&key, &[grant("g", "core")]);
    assert_eq!(
        fixture.ask("core", certified(&other, &key)),
        Err(Refusal::NotAnAuthority(parse("g")))
    );
    assert_eq!(fixture.ask("core", certified(&key, &other)), Err(Refusal::UnknownKey));
}

#[test]
fn a_bare_fingerprint_counts_as_key_and_as_ca() {
    let fixture =
        Fixture::new(&ed25519(1), &[with_options("a", "cert-authority"), grant("b", "core")]);
    assert_eq!(fixture.ask("core", ed25519(1).fingerprint().into()), Ok("a b".into()));
}

#[test]
fn a_short_rsa_key_is_weak_as_key_as_ca_and_in_a_certificate() {
    let (short, sound) = (key_of(&rsa_blob(2047)).unwrap(), ed25519(1));
    let grants = [break_glass("key"), with_options("ca", "cert-authority")];
    let mut fixture = Fixture::new(&short, &grants);
    fixture.set(&sound, &KeyRecord::new(&sound, &grants));
    for subject in [plain(&short), certified(&sound, &short), certified(&short, &sound)] {
        fixture.min_rsa_bits = 2048;
        assert_eq!(fixture.ask("core", subject), Err(Refusal::Weak { bits: 2047, minimum: 2048 }));
        fixture.min_rsa_bits = 2047;
        assert!(fixture.ask("core", subject).is_ok());
    }
}

#[test]
fn a_grant_applies_only_on_the_nodes_that_it_selects() {
    let on = |nodes| {
        let grant = Grant { nodes: Some(parse(nodes)), ..break_glass("g") };
        Fixture::new(&ed25519(1), &[grant]).ask("core", plain(&ed25519(1)))
    };
    assert_eq!(on("role=worker"), Ok("g".into()));
    assert_eq!(on("role=db"), Err(Refusal::OtherNodes(parse("g"), parse("role=db"))));
}

#[test]
fn a_grant_ends_at_the_instant_of_its_expiry_even_break_glass() {
    let until = |ms| {
        let grant = Grant { expires_at: Some(Time::from_unix_ms(ms)), ..break_glass("g") };
        Fixture::new(&ed25519(1), &[grant]).ask("core", plain(&ed25519(1)))
    };
    assert_eq!(until(NOW + 1), Ok("g".into()));
    assert_eq!(until(NOW), Err(Refusal::GrantExpired(parse("g"), Time::from_unix_ms(NOW))));
}

#[test]
fn a_removed_node_or_an_expired_list_keeps_break_glass_grants_only() {
    let key = ed25519(1);
    let mut fixture =
        Fixture::new(&key, &[grant("a", "core"), break_glass("b"), grant("c", "root")]);
    for (status, list_expired, refusal) in [
        (NodeStatus::Removed, false, Refusal::NodeRemoved),
        (NodeStatus::Replaced, false, Refusal::NodeRemoved),
        (NodeStatus::Active, true, Refusal::ListExpired),
    ] {
        (fixture.node.status, fixture.list_expired) = (status, list_expired);
        assert_eq!(fixture.ask("core", plain(&key)), Ok("b".into()));
        assert_eq!(fixture.ask("root", plain(&key)), Err(refusal));
    }
}

#[test]
fn a_grant_not_understood_skips_later_ones_of_that_key_and_account_only() {
    for (field, value) in [("weekdays", "mon"), ("options", "no-future"), ("nodes", "role~w")] {
        let fixture = Fixture::with_json(json!([
            {"id": "before", "account": "core"},
            {"id": "new1", "account": "core", field: value},
            {"id": "new2", "account": "admin", field: value},
            {"id": "after1", "account": "core"},
            {"id": "after2", "account": "admin", "break_glass": true},
            {"id": "after3", "account": "root"},
        ]));
        assert_eq!(fixture.ask("core", plain(&ed25519(1))), Ok("before".into()));
        assert_eq!(fixture.ask("admin", plain(&ed25519(1))), Err(Refusal::NotUnderstood));
        assert_eq!(fixture.ask("root", plain(&ed25519(1))), Ok("after3".into()));
        assert_eq!(fixture.ask("core", plain(&ed25519(2))), Ok("plain".into()));
    }
}

#[test]
fn a_grant_whose_account_is_unreadable_stops_every_account_of_its_key() {
    let fixture = Fixture::with_json(json!([{"id": "new"}, {"id": "after", "account": "core"}]));
    assert_eq!(fixture.ask("core", plain(&ed25519(1))), Err(Refusal::NotUnderstood));
}

#[test]
fn whatever_is_under_info_restricts_nothing() {
    let fixture = Fixture::with_json(json!([{"id": "g", "account": "core", "info": {"new": [1]}}]));
    assert_eq!(fixture.ask("core", plain(&ed25519(1))), Ok("g".into()));
}

#[test]
fn a_listing_skips_revoked_keys_and_unknown_key_types() {
    let mut fixture = Fixture::new(&ed25519(1), &[grant("g", "core")]);
    fixture.set(&ed25519(2), &KeyRecord::new(&ed25519(2), &[grant("g", "root")]));
    fixture.set(&ed25519(3), &KeyRecord::new(&ed25519(3), &[grant("g", "core")]));
    fixture.revoke(&ed25519(3));
    let future = json!({"key": "ssh-future AAAA", "grants": [grant("g", "core")]});
    fixture.set(&ed25519(4), &record(future));

    let all = decide_all(&mut fixture.tree.clone().list(), &fixture.situation(), &parse("core"));
    let all = all.unwrap();
    assert_eq!(all.iter().flat_map(Decision::lines).collect::<Vec<_>>(), [ed25519(1).to_string()]);
    assert_eq!(all.len(), 3);
    assert!(all.contains(&Decision::Refuse(Refusal::NotUnderstood)));
}

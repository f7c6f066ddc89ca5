//! Recorded node protocol exchanges of earlier releases, replayed against the current code.

use std::collections::{BTreeSet, HashMap};

use base64ct::{Base64UrlUnpadded, Encoding};
use keylist::head::VerifiedHead;
use keylist::join::JoinToken;
use keylist::list::List;
use keylist::protocol::{ChainReply, EnrollReply, PagesReply, SyncReply, WaitReply};
use keylist::trust::Trust;
use keylist::{Digest, PublicKey};
use keyvouch_tests::{Key, Reply};
use serde_json::{Value, from_value};

use super::{Fixtures, GRANTED, REVOKED, assert_covers, node_of};
use crate::faults::{KEYS, credential, grant, text};

/// Each is `{route, bearer, request, status, reply}`.
fn exchanges(set: Fixtures) -> Vec<Value> {
    from_value(set.json("exchanges.json")).unwrap()
}

fn of_route(set: Fixtures, route: &str) -> Vec<Value> {
    let found = Vec::from_iter(exchanges(set).into_iter().filter(|kept| kept["route"] == route));
    assert!(!found.is_empty(), "no {route} was recorded");
    found
}

/// Verifies a sync reply as a node would, with the join token's pin and the recorded chain.
fn verified(set: Fixtures, request: &Value, reply: &Value) -> VerifiedHead {
    let token: JoinToken = set.read("join.token").trim().parse().unwrap();
    let node: EnrollReply = from_value(of_route(set, "enroll")[0]["reply"].take()).unwrap();
    let ChainReply { chain } = from_value(of_route(set, "chain")[0]["reply"].take()).unwrap();
    let (mut trust, reply) =
        (Trust::new(token.pin), from_value::<SyncReply>(reply.clone()).unwrap());
    trust.extend(if request["root_version"] == 1 { &reply.chain } else { &chain }).unwrap();
    let nonce = from_value(request["nonce"].clone()).unwrap();
    reply.head.verify_fresh(&trust, &node.id, nonce, None).unwrap()
}

#[test]
fn the_recorded_replies_verify_and_yield_the_whole_list() {
    for set in Fixtures::ALL {
        let replies =
            of_route(set, "pages").into_iter().map(|mut kept| from_value(kept["reply"].take()));
        let pages = replies.flat_map(|reply: Result<PagesReply, _>| reply.unwrap().pages);
        let mut pages: HashMap<_, _> = pages.map(|page| (Digest::of(&page.0), page.0)).collect();
        let fingerprint =
            |number| Key::numbered(number).parse::<PublicKey>().unwrap().fingerprint();
        for kept in of_route(set, "sync") {
            let mut list =
                List::open(verified(set, &kept["request"], &kept["reply"]).root, &mut pages)
                    .unwrap();
            assert_eq!(list.records().unwrap().len(), list.counts().keys as usize);
            assert!(list.record(&fingerprint(GRANTED)).unwrap().is_some());
            assert!(list.is_revoked(&fingerprint(REVOKED)).unwrap());
        }
        assert!(from_value::<WaitReply>(of_route(set, "wait")[0]["reply"].take()).unwrap().changed);
    }
}

/// The reply to a sync, with the head's fields in place of its signed bytes.
fn opened(reply: &Value) -> Value {
    let (mut reply, payload) = (reply.clone(), text(&reply["head"]).split_once('.').unwrap().0);
    reply["head"] =
        serde_json::from_slice(&Base64UrlUnpadded::decode_vec(payload).unwrap()).unwrap();
    reply
}

#[test]
fn the_recorded_requests_get_answers_that_their_helper_can_read() {
    for set in Fixtures::ALL {
        let service = set.serve();
        let mut routes = BTreeSet::new();
        for mut kept in exchanges(set) {
            // The recorded credential proposal is still pending, and cannot be made twice.
            if kept["route"] == "credential" {
                kept["bearer"] = credential(&node_of(set, &service)).into();
                kept["request"]["credential"] = Digest::of("another").to_string().into();
            }
            let (route, request) = (text(&kept["route"]), Some(&kept["request"]));
            if route == "wait" {
                service.post(KEYS, grant(1000 + routes.len())).expect(201);
            }
            let (path, bearer) = (format!("/v1/node/{route}"), kept["bearer"].as_str());
            let Reply { status, body } = match bearer {
                Some(bearer) => service.call_as(bearer, "POST", &path, request),
                None => service.get(&path),
            };
            assert_eq!(status, kept["status"], "{route}: {body}");
            if route == "sync" {
                verified(set, &kept["request"], &body);
                assert_covers(&opened(&body), &opened(&kept["reply"]), route, |found, kept, at| {
                    let moves_on = ["_at", ".counter", ".change", ".pages"];
                    let is_alike = std::mem::discriminant(found) == std::mem::discriminant(kept);
                    found == kept || is_alike && moves_on.iter().any(|end| at.ends_with(end))
                });
            } else {
                assert_covers(&body, &kept["reply"], route, super::is_same);
            }
            routes.insert(route.to_owned());
        }
        let all =
            ["chain", "credential", "enroll", "logins", "pages", "report", "scan", "sync", "wait"];
        assert!(all.iter().all(|route| routes.contains(*route)), "{routes:?}");
    }
}

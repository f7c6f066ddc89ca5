//! No flipped or dropped byte makes a cache admit a key that the intact cache refuses. The test
//! calls the helper's library, since a process for each case would take minutes.

use std::fs;
use std::os::unix::fs::chown;

use keylist::decision::{Subject, decide};
use keylist::{Account, Line};
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::node::Node;
use keyvouch_tests::{Key, user};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use crate::support::scene::{HOUR, Scene, pack};

/// The lines that the cache gives for each key.
fn lines(node: &Node, keys: &[Subject]) -> Vec<Vec<String>> {
    let (account, mut cache): (Account, _) = (user().parse().unwrap(), Cache::open(node).ok());
    let mut ask = |key| cache.as_mut()?.ask(|list, at| decide(list, at, &account, key)).ok();
    keys.iter().map(|key| ask(key).map(|decision| decision.lines()).unwrap_or_default()).collect()
}

#[test]
fn a_damaged_byte_can_only_turn_an_answer_into_a_refusal() {
    let scene = Scene::seldom_asking();
    // The pack keeps the pages of this earlier list, which admits more.
    let (ca, holder) = (Key::ed25519(), Key::ed25519());
    scene.service.grant(&ca, json!({ "options": "cert-authority" }));
    let removed = scene.grant(1, json!({}));
    scene.grant(2, json!({}));
    scene.node.sync();

    scene.service.delete(&removed).expect(204);
    scene.service.revoke(&Key::numbered(2));
    scene.service.revoke(&holder.line());
    scene.grant(3, json!({ "ttl": "1h" }));
    scene.grant(4, json!({ "nodes": "name=web-2" }));
    scene.grant(5, json!({ "account": user() + "2" }));
    scene.grant(6, json!({ "options": "restrict" }));
    scene.node.sync();
    scene.reboot_after(2 * HOUR);

    let offers = (0..8).map(Key::numbered).chain([holder.certify(&ca, &user())]);
    let keys = Vec::from_iter(offers.map(|line| Subject::from(&Line::parse(&line).unwrap().offer)));
    // Opening another user's state would switch this whole process to that user.
    chown(scene.node.state(""), Some(nix::unistd::geteuid().as_raw()), None).unwrap();
    let node = Node::open(&scene.node.config()).unwrap();
    let whole = lines(&node, &keys);
    assert_eq!(Vec::from_iter(whole.iter().map(Vec::len)), [1, 0, 0, 0, 0, 0, 1, 0, 0]);

    for path in [scene.node.state("cache/head"), pack(&scene.node)] {
        let (sound, noticed) = (fs::read(&path).unwrap(), std::cell::Cell::new(0));
        let seeded = Config {
            cases: 1500,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let damages = (any::<Index>(), prop::option::weighted(0.8, 0..8_u8));
        let result = TestRunner::new(seeded).run(&damages, |(at, bit)| {
            let (mut bytes, at) = (sound.clone(), at.index(sound.len()));
            match bit {
                Some(bit) => bytes[at] ^= 1 << bit,
                None => _ = bytes.remove(at),
            }
            fs::write(&path, bytes).unwrap();
            let found = lines(&node, &keys);
            noticed.set(noticed.get() + usize::from(found != whole));
            for (found, whole) in found.iter().zip(&whole) {
                prop_assert!(found.is_empty() || found == whole, "{found:?}");
            }
            Ok(())
        });
        result.unwrap();
        assert!(noticed.get() > 500, "too little of the damage was in what is read");
        fs::write(&path, sound).unwrap();
    }
}

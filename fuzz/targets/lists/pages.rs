//! Builds a list from arbitrary pages, then reads and edits it. Any operation may fail, but none
//! may admit a revoked key or lose a revocation.

use std::collections::HashMap;

use keylist::decision::{Decision, Holder, Situation, decide};
use keylist::list::{Edit, KeyRecord, List, Revocation, children};
use keylist::{Digest, Fingerprint, Time, limits};
use keyvouch_fuzz::{check_printed, fixed};

const SEPARATOR: u8 = 0xfe;
/// The encoded size of a child in a branch page: its slot, its two totals and its digest.
const CHILD: usize = 1 + 4 + 8 + 32;

type Store = HashMap<Digest, Vec<u8>>;

pub fn check(bytes: &[u8]) {
    let Some((key, pages)) = bytes.split_first_chunk() else { return };
    let (key, (root, mut store)) = (Fingerprint(*key), link(pages));
    let Ok(mut list) = List::open(root, &mut store) else { return };
    let revoked = read(&mut list, key);

    let mut edit = Edit::default();
    edit.set_revocation(key, Some(Revocation::default()));
    // Make the record up to twice as large as a leaf's limit, so that leaves split.
    let size = usize::from(key.0[31]) * limits::LEAF as usize / 128;
    let record = KeyRecord { key: "x".repeat(size), grants: Vec::new() };
    edit.set_grants(key, Some(&record).filter(|_| size > 0));
    let Ok(edited) = edit.apply(root, &mut store) else { return };
    assert!(edited.added.iter().all(|(digest, page)| Digest::of(page) == *digest));
    store.extend(edited.added);
    let mut list = List::open(edited.root, &mut store).unwrap();
    for key in revoked.iter().chain([&key]) {
        assert_ne!(list.is_revoked(key), Ok(false), "the edit lost a revocation");
    }
}

/// Splits the input into pages and links them into a tree, since the fuzzer cannot guess digests. A
/// branch's children are the nearest earlier pages without a parent. The last page is the top.
fn link(pages: &[u8]) -> (Digest, Store) {
    let (mut orphans, mut store) = (Vec::<Digest>::new(), Store::new());
    for page in pages.split(|&byte| byte == SEPARATOR) {
        let mut page = page.to_vec();
        let below = orphans.split_off(orphans.len().saturating_sub(children(&page).len()));
        for (index, digest) in below.iter().enumerate() {
            page[1 + (index + 1) * CHILD - 32..][..32].copy_from_slice(&digest.0);
        }
        orphans.push(Digest::of(&page));
        store.insert(Digest::of(&page), page);
    }
    (orphans[orphans.len() - 1], store)
}

/// Runs the login decision for `key` and every listed key, and returns the keys that are revoked.
fn read(list: &mut List<'_>, key: Fingerprint) -> Vec<Fingerprint> {
    let at = Situation {
        holder: Holder::Unchecked,
        node: None,
        min_rsa_bits: 2048,
        now: Time::from_unix_ms(1_900_000_000_000),
        list_expired: list.counts().keys.is_multiple_of(2),
    };
    let listed = list.revocations().map(|all| Vec::from_iter(all.into_iter().map(|(key, _)| key)));
    let mut keys = vec![key];
    keys.extend(listed.iter().flatten());
    keys.extend(list.records().into_iter().flatten().map(|(key, _)| key));
    keys.retain(|key| {
        let revoked = list.is_revoked(key);
        if let Ok(decision) = decide(list, &at, &fixed("core"), &(*key).into()) {
            assert!(revoked == Ok(false) || matches!(decision, Decision::Refuse(_)));
            check_printed(&decision);
        }
        revoked == Ok(true)
    });
    // The KRL is built from `revocations()`, which must therefore list every revoked key.
    assert!(listed.iter().all(|listed| keys.iter().all(|key| listed.contains(key))));
    keys
}

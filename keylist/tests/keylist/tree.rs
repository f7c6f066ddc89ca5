//! The hash tree: edits against a plain model, and pages that are missing or wrong.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

use keylist::decision::{Decision, Holder, Situation, decide};
use keylist::list::{Edit, Fault, Grant, KeyRecord, List, Pages, Revocation, children};
use keylist::{Digest, Fingerprint, PublicKey, Time, limits};
use proptest::prelude::*;

use crate::fixtures::*;

const SLOTS: usize = 48;
static KEYS: LazyLock<Vec<PublicKey>> = LazyLock::new(|| (0..SLOTS).map(ed25519).collect());

/// Key `n`'s fingerprint. Real fingerprints would need thousands of keys to make a deep tree,
/// so these share long prefixes, some all but their last bits.
fn fingerprint_of(n: usize) -> Fingerprint {
    let mut bytes = [0; 32];
    bytes[0] = [0x00, 0x01, 0x10, 0xf0][n % 4];
    bytes[[1, 1, 2, 31][n % 4]] = (n / 4 * 5) as u8;
    Fingerprint(bytes)
}

#[derive(Debug, Clone)]
struct GrantSpec {
    account: &'static str,
    selected: bool,
    expired: bool,
    break_glass: bool,
    padding: usize,
}

impl GrantSpec {
    fn grant(&self, position: usize) -> Grant {
        Grant {
            nodes: Some(parse(if self.selected { "role=worker" } else { "role!=worker" })),
            expires_at: self.expired.then(|| Time::from_unix_ms(1)),
            break_glass: self.break_glass,
            info: Some("x".repeat(self.padding).into()),
            ..grant(&format!("g{position}"), self.account)
        }
    }
}

#[derive(Debug, Clone)]
enum Change {
    Grant(usize, Vec<GrantSpec>),
    Remove(usize),
    Revoke(usize, u64),
    Lift(usize),
}

fn edits() -> impl Strategy<Value = Vec<Vec<Change>>> {
    use prop::bool::weighted;
    use prop::collection::vec;

    let account = prop::sample::select(&["core", "root"][..]);
    let padding = prop_oneof![8 => 0..50_usize, 4 => 1000..3000_usize, 1 => 7800..9000_usize];
    let spec = (account, weighted(0.8), weighted(0.2), weighted(0.3), padding).prop_map(
        |(account, selected, expired, break_glass, padding)| GrantSpec {
            account,
            selected,
            expired,
            break_glass,
            padding,
        },
    );
    let change = prop_oneof![
        6 => (0..SLOTS, vec(spec, 1..3)).prop_map(|(n, spec)| Change::Grant(n, spec)),
        2 => (0..SLOTS).prop_map(Change::Remove),
        1 => (0..SLOTS, 0..99_u64).prop_map(|(n, order)| Change::Revoke(n, order)),
        1 => (0..SLOTS).prop_map(Change::Lift),
    ];
    let purge = prop::sample::subsequence(Vec::from_iter(0..SLOTS), SLOTS / 2..=SLOTS)
        .prop_map(|all| all.into_iter().map(Change::Remove).collect());
    vec(prop_oneof![2 => vec(change.clone(), 0..3), 2 => vec(change, 10..30), 1 => purge], 1..8)
}

fn edit_of(changes: &[Change]) -> Edit {
    let mut edit = Edit::default();
    for change in changes {
        match *change {
            Change::Grant(n, ref spec) => {
                let grants: Vec<_> = spec.iter().enumerate().map(|(i, t)| t.grant(i)).collect();
                edit.set_grants(fingerprint_of(n), Some(&KeyRecord::new(&KEYS[n], &grants)));
            }
            Change::Remove(n) => edit.set_grants(fingerprint_of(n), None),
            Change::Revoke(n, order) => {
                edit.set_revocation(fingerprint_of(n), Some(Revocation { order }))
            }
            Change::Lift(n) => edit.set_revocation(fingerprint_of(n), None),
        }
    }
    edit
}

#[derive(Default)]
struct Model {
    grants: BTreeMap<usize, Vec<GrantSpec>>,
    revoked: BTreeMap<usize, u64>,
}

impl Model {
    fn apply(&mut self, changes: &[Change]) {
        for change in changes.iter().cloned() {
            match change {
                Change::Grant(n, spec) => _ = self.grants.insert(n, spec),
                Change::Remove(n) => _ = self.grants.remove(&n),
                Change::Revoke(n, order) => _ = self.revoked.insert(n, order),
                Change::Lift(n) => _ = self.revoked.remove(&n),
            }
        }
    }

    fn built_from_scratch(&self) -> Tree {
        let grants = self.grants.iter().map(|(&n, spec)| Change::Grant(n, spec.clone()));
        let revoked = self.revoked.iter().map(|(&n, &order)| Change::Revoke(n, order));
        Tree::of(&edit_of(&grants.chain(revoked).collect::<Vec<_>>()))
    }

    fn admitting_grants(&self, n: usize, account: &str, list_expired: bool) -> Vec<Grant> {
        let holds = |spec: &GrantSpec| {
            let in_force = !spec.expired && (spec.break_glass || !list_expired);
            spec.account == account && spec.selected && in_force && !self.revoked.contains_key(&n)
        };
        let all = self.grants.get(&n).into_iter().flatten().enumerate();
        all.filter(|(_, spec)| holds(spec)).map(|(i, spec)| spec.grant(i)).collect()
    }
}

fn reachable(tree: &Tree) -> HashSet<Digest> {
    let (mut found, mut stack) = (HashSet::new(), vec![tree.root]);
    while let Some(digest) = stack.pop() {
        found.insert(digest);
        stack.extend(children(&tree.pages[&digest]).into_iter().map(|(_, below)| below));
    }
    found
}

/// Runs `work` with no pages, and retries with the pages that it reports missing until it succeeds.
/// Returns the result and the number of tries.
fn with_pages_on_demand<T>(
    from: &Tree,
    mut work: impl FnMut(&mut dyn Pages) -> Result<T, Fault>,
) -> (T, usize) {
    let (mut held, mut tries) = (HashMap::new(), 1);
    loop {
        let wanted = match work(&mut held) {
            Err(Fault::Missing(wanted)) => wanted,
            done => return (done.unwrap(), tries),
        };
        assert!(!wanted.is_empty());
        for digest in wanted {
            assert!(held.insert(digest, from.pages[&digest].clone()).is_none(), "asked twice");
        }
        tries += 1;
    }
}

fn decision(
    list: &mut List<'_>,
    key: Fingerprint,
    account: &str,
    list_expired: bool,
) -> Result<Decision, Fault> {
    let now = Time::from_unix_ms(1000);
    let node = node();
    let at = Situation {
        node: Some(&node),
        min_rsa_bits: 2048,
        now,
        list_expired,
        holder: Holder::Unchecked,
    };
    decide(list, &at, &parse(account), &key.into())
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn an_edited_list_equals_one_built_from_scratch_and_reports_the_difference(edits in edits()) {
        let (mut tree, mut model) = (Tree::empty(), Model::default());
        for changes in &edits {
            let before = reachable(&tree);
            let edited = tree.apply(&edit_of(changes));
            model.apply(changes);
            prop_assert!(tree == model.built_from_scratch());
            let after = reachable(&tree);
            prop_assert_eq!(HashSet::from_iter(edited.added.into_keys()), &after - &before);
            prop_assert_eq!(edited.dropped, &before - &after);
        }
    }

    #[test]
    fn an_edit_that_fetches_pages_as_it_goes_reaches_the_same_list(edits in edits()) {
        let mut tree = Tree::empty();
        for edit in edits.iter().map(|changes| edit_of(changes)) {
            let (fetched, _) = with_pages_on_demand(&tree, |pages| edit.apply(tree.root, pages));
            let direct = tree.apply(&edit);
            prop_assert_eq!((fetched.root, fetched.dropped), (direct.root, direct.dropped));
            prop_assert!(fetched.added == direct.added);
        }
    }

    #[test]
    fn an_edited_list_decides_as_a_plain_model_does(edits in edits(), list_expired: bool) {
        let (mut tree, mut model) = (Tree::empty(), Model::default());
        for changes in &edits {
            tree.apply(&edit_of(changes));
            model.apply(changes);
        }
        let mut list = tree.list();
        for (n, account) in (0..SLOTS).flat_map(|n| [(n, "core"), (n, "root")]) {
            let decided = decision(&mut list, fingerprint_of(n), account, list_expired).unwrap();
            let admitting_grants = match decided {
                Decision::Admit { key, grants } => {
                    prop_assert!(key == KEYS[n] && !grants.is_empty());
                    grants
                }
                Decision::Refuse(_) => Vec::new(),
            };
            prop_assert_eq!(admitting_grants, model.admitting_grants(n, account, list_expired));
        }
        let revoked =
            model.revoked.iter().map(|(&n, &order)| (fingerprint_of(n), Revocation { order }));
        let revoked = Vec::from_iter(BTreeMap::from_iter(revoked));
        prop_assert_eq!(list.counts().revocations as usize, revoked.len());
        prop_assert_eq!(list.revocations().unwrap(), revoked);
        prop_assert_eq!(list.counts().keys as usize, model.grants.len());
    }
}

/// Keys `0..1000` are granted, and the first 300 revoked, so both sections have branches.
static LARGE: LazyLock<Tree> = LazyLock::new(|| {
    let mut edit = Edit::default();
    for (n, key) in (0..1000).map(ed25519).enumerate() {
        edit.set_grants(key.fingerprint(), Some(&KeyRecord::new(&key, &[grant("g", "core")])));
        edit.set_revocation(key.fingerprint(), (n < 300).then_some(Revocation::default()));
    }
    Tree::of(&edit)
});

#[test]
fn a_missing_swapped_or_damaged_page_is_a_fault_and_never_an_answer() {
    let mut other = Edit::default();
    other.set_revocation(ed25519(5000).fingerprint(), Some(Revocation::default()));
    let other = Tree::of(&other);
    let other_leaf = &other.pages[&children(&other.pages[&other.root])[0].1];

    for (key, admitted) in [(ed25519(0).fingerprint(), false), (ed25519(999).fingerprint(), true)] {
        let ask = |pages: &mut dyn Pages| {
            decision(&mut List::open(LARGE.root, pages)?, key, "core", false)
        };
        let (mut path, mut held) = (Vec::new(), HashMap::new());
        while let Err(Fault::Missing(wanted)) = ask(&mut held) {
            path.push(wanted[0]);
            assert!(held.insert(wanted[0], LARGE.pages[&wanted[0]].clone()).is_none());
        }
        assert_eq!(matches!(ask(&mut held), Ok(Decision::Admit { .. })), admitted);
        assert!((3..=6).contains(&path.len()), "{} pages for one lookup", path.len());

        for digest in path {
            let page = &held[&digest];
            let mut flipped = page.clone();
            flipped[page.len() / 2] ^= 1;
            let (cut, empty_leaf, empty_branch) = (page[..page.len() - 1].into(), vec![0], vec![1]);
            let wrong = [flipped, cut, empty_leaf, empty_branch, other_leaf.clone()];
            for wrong in wrong.map(Some).into_iter().chain([None]) {
                let mut pages = held.clone();
                pages.remove(&digest);
                pages.extend(wrong.map(|bytes| (digest, bytes)));
                assert_eq!(ask(&mut pages), Err(Fault::Missing(vec![digest])));
            }
        }
    }
}

#[test]
fn reading_a_whole_section_asks_for_a_level_at_a_time() {
    let (records, tries) =
        with_pages_on_demand(&LARGE, |pages| List::open(LARGE.root, pages)?.records());
    assert_eq!(records.len(), 1000);
    assert!(records.is_sorted_by_key(|(key, _)| *key));
    assert_eq!(tries, 5, "the top page, two levels of branches, the leaves, and success");
}

#[test]
fn a_wide_edit_asks_for_a_level_at_a_time() {
    let mut edit = Edit::default();
    (0..1000).step_by(2).for_each(|n| edit.set_grants(ed25519(n).fingerprint(), None));
    let (_, tries) = with_pages_on_demand(&LARGE, |pages| edit.apply(LARGE.root, pages));
    assert!(tries <= 6, "{tries} tries");
}

#[test]
fn changing_one_key_rewrites_one_path() {
    let (key, mut edit) = (ed25519(500), Edit::default());
    edit.set_grants(key.fingerprint(), Some(&KeyRecord::new(&key, &[grant("h", "root")])));
    let edited = LARGE.clone().apply(&edit);
    assert!((3..=4).contains(&edited.added.len()));
    assert_eq!(edited.added.len(), edited.dropped.len());
}

#[test]
fn removing_everything_leaves_the_empty_list() {
    let (mut tree, mut edit) = (LARGE.clone(), Edit::default());
    for key in (0..1000).map(|n| ed25519(n).fingerprint()) {
        edit.set_grants(key, None);
        edit.set_revocation(key, None);
    }
    tree.apply(&edit);
    assert_eq!(tree, Tree::empty());
}

/// Stores a record of exactly `size` bytes under key `n`.
fn set_sized(edit: &mut Edit, n: usize, size: usize) {
    let frame = r#"{"key":"","grants":[]}"#.len();
    edit.set_grants(
        fingerprint_of(n),
        Some(&KeyRecord { key: "x".repeat(size - frame), grants: vec![] }),
    );
}

#[test]
fn a_leaf_splits_just_above_its_limit_and_merges_back_at_it() {
    let (mut tree, half) = (Tree::empty(), limits::LEAF as usize / 2 - 36);
    for (extra, pages) in [(0, 2), (1, 4), (0, 2)] {
        let mut edit = Edit::default();
        set_sized(&mut edit, 0, half);
        set_sized(&mut edit, 2, half + extra);
        tree.apply(&edit);
        assert_eq!(tree.pages.len(), pages);
    }
}

#[test]
fn the_largest_record_fits_a_page_and_a_larger_one_is_refused() {
    let mut edit = Edit::default();
    set_sized(&mut edit, 0, limits::RECORD);
    set_sized(&mut edit, 1, limits::RECORD);
    let mut tree = Tree::of(&edit);
    assert!(tree.pages.values().all(|page| page.len() <= limits::PAGE));
    set_sized(&mut edit, 1, limits::RECORD + 1);
    assert_eq!(
        edit.apply(tree.root, &mut tree.pages).unwrap_err(),
        Fault::TooLarge(fingerprint_of(1))
    );
}

/// A branch's entry for the page in one slot.
fn child(slot: u8, entries: u32, bytes: u64, page: &[u8]) -> Vec<u8> {
    [&[slot][..], &entries.to_be_bytes(), &bytes.to_be_bytes(), &Digest::of(page).0].concat()
}

/// A list whose top page has one child: `page`, in `slot`.
fn with_section(slot: u8, page: &[u8]) -> Tree {
    let top = [vec![1], child(slot, 1, page.len() as u64 - 1, page)].concat();
    let root = Digest::of(&top);
    Tree { root, pages: [(root, top), (Digest::of(page), page.into())].into() }
}

fn leaf(key: Fingerprint, record: &str) -> Vec<u8> {
    [&[0], &key.0[..], &strings(&[record])].concat()
}

#[test]
fn an_unknown_section_is_skipped_and_survives_an_edit() {
    let mut tree = with_section(7, b"\x09future");
    let mut edit = Edit::default();
    edit.set_revocation(fingerprint_of(0), Some(Revocation::default()));
    tree.apply(&edit);
    assert_eq!([0, 1].map(|n| tree.list().is_revoked(&fingerprint_of(n))), [Ok(true), Ok(false)]);
    assert!(reachable(&tree).contains(&Digest::of(b"\x09future")));
}

#[test]
fn a_revocation_applies_whatever_its_record_says() {
    let mut tree = with_section(1, &leaf(fingerprint_of(0), "not JSON"));
    assert_eq!(tree.list().is_revoked(&fingerprint_of(0)), Ok(true));
    assert_eq!(tree.list().revocations(), Ok(vec![(fingerprint_of(0), Revocation::default())]));
}

#[test]
fn a_page_that_cannot_be_read_is_a_fault() {
    let whole = leaf(fingerprint_of(0), "{}");
    for page in [&b"\x09future"[..], &whole[..whole.len() - 1], &[1, 0]] {
        assert_eq!(
            with_section(1, page).list().is_revoked(&fingerprint_of(1)),
            Err(Fault::Malformed)
        );
    }
    assert_eq!(
        with_section(0, &whole).list().record(&fingerprint_of(0)).unwrap_err(),
        Fault::Malformed
    );
}

#[test]
fn a_page_out_of_order_or_with_a_slot_or_key_twice_is_a_fault() {
    let mut edit = Edit::default();
    edit.set_revocation(fingerprint_of(0), Some(Revocation::default()));
    for [a, b] in [[0, 0], [1, 0]] {
        let branch = [vec![1], child(a, 1, 38, &[0]), child(b, 1, 38, &[0])].concat();
        let [a, b] = [a, b].map(|n| leaf(fingerprint_of(n.into()), "{}"));
        for page in [branch, [&a, &b[1..]].concat()] {
            let mut tree = with_section(1, &page);
            assert_eq!(tree.list().is_revoked(&fingerprint_of(0)), Err(Fault::Malformed));
            assert_eq!(edit.apply(tree.root, &mut tree.pages).unwrap_err(), Fault::Malformed);
        }
    }
}

#[test]
fn an_edit_beside_the_largest_totals_does_not_overflow() {
    let mut tree = with_section(1, &[vec![1], child(15, u32::MAX, u64::MAX, &[0])].concat());
    let mut edit = Edit::default();
    edit.set_revocation(fingerprint_of(0), Some(Revocation::default()));
    tree.apply(&edit);
    assert_eq!(tree.list().is_revoked(&fingerprint_of(0)), Ok(true));
    assert_eq!(tree.list().counts().revocations, u32::MAX);
}

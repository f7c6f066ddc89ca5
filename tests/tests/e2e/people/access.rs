//! `keyvouch access` and `keyvouch explain`.

use std::collections::BTreeSet;

use keylist::Digest;
use keyvouch_tests::{Key, Service};
use serde_json::{Value, json};

use crate::support::member::Member;
use crate::support::team::{Typist, node_in, sorted, text, two_clusters};

const PEOPLE: [&str; 3] = ["ann", "bob", "cat"];
const ACCOUNTS: [&str; 3] = ["core", "ann", "bob"];
/// The first four keys are registered to people.
const KEYS: usize = 5;

/// The same choices for the same seed.
struct Dice(Digest);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.then("");
        usize::from(self.0.0[0]) % limit
    }

    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.below(among.len())]
    }
}

fn random_policy(service: &Service, dice: &mut Dice) {
    let register = |person, n| {
        service
            .post(&format!("/v1/people/{person}/keys"), json!({ "public_key": Key::numbered(n) }))
    };
    PEOPLE
        .iter()
        .for_each(|name| _ = service.post("/v1/people", json!({ "name": name })).expect(201));
    service.does("group create g0\ngroup create g1");
    (0..2).for_each(|n| _ = register(PEOPLE[n], n).expect(201));
    for _ in 0..12 {
        let mut grant = json!({
            "account": dice.pick(&ACCOUNTS),
            "nodes": dice.pick(&[None, None, Some("role=web"), Some("role!=web"), Some("name=n1")]),
            "options": dice.pick(&[None, Some("no-pty"), Some("restrict")]),
        });
        let (field, value, route) = match dice.below(3) {
            0 => ("public_key", Key::numbered(dice.below(KEYS)), "keys"),
            1 => ("person", dice.pick(&PEOPLE).into(), "grants"),
            _ => ("group", dice.pick(&["g0", "g1"]).into(), "grants"),
        };
        grant[field] = value.into();
        if route == "grants" && dice.below(3) == 0 {
            (grant["account"], grant["own_account"]) = (Value::Null, true.into());
        }
        let cluster = dice.pick(&["prod", "prod", "prod", "test"]);
        assert!(service.post(&format!("/v1/clusters/{cluster}/{route}"), grant).status < 300);
        let members = json!({ dice.pick(&["add", "add", "remove"]): [dice.pick(&PEOPLE)] });
        service.patch(&format!("/v1/groups/g{}", dice.below(2)), members).expect(200);
    }
    (2..4).for_each(|n| _ = register(dice.pick(&PEOPLE), n).expect(201));
    let suspension = json!({ "suspended": dice.below(2) == 0 });
    service.patch(&format!("/v1/people/{}", dice.pick(&PEOPLE)), suspension).expect(200);
    let revocation = json!({ "public_key": Key::numbered(dice.below(KEYS)) });
    service.post("/v1/clusters/prod/revocations", revocation).expect(201);
}

#[test]
fn access_and_explain_agree_with_the_helper_on_random_policies() {
    let mut verdicts = BTreeSet::new();
    for seed in 0..3 {
        let service = two_clusters();
        random_policy(&service, &mut Dice(Digest::of([seed])));
        for (name, role) in [("n0", "web"), ("n1", "db")] {
            let node = node_in(&service, "prod", name, json!({ "role": role }));
            let access = service.json(&format!("access --node {name}"));
            for (key, account) in (0..KEYS).flat_map(|n| ACCOUNTS.map(|a| (Key::numbered(n), a))) {
                let case = format!("seed {seed}: {account}@{name} {key}");
                let printed = node.look_up(account, &key).stdout;
                let query = format!("account={account}&public_key={}", key.replace('+', "%2B"));
                let explained = service.get(&format!("/v1/explain/{name}?{query}")).expect(200);
                assert_eq!(explained["lines"], json!(Vec::from_iter(printed.lines())), "{case}");
                assert_eq!(explained["admitted"], !printed.is_empty(), "{case}");
                let ways = access["items"].as_array().unwrap().iter();
                let ways = ways.filter(|way| {
                    way["account"] == account && way["fingerprint"] == explained["fingerprint"]
                });
                assert_eq!(ways.count(), printed.lines().count(), "{case}");
                verdicts.insert(printed.lines().count().min(2));
            }
        }
    }
    assert_eq!(verdicts.len(), 3, "the policies must refuse, admit, and admit twice over");
}

#[test]
fn access_names_the_grant_and_is_open_to_the_person_themselves() {
    let unowned = Key::ed25519();
    let service = two_clusters();
    let ann = Member::join(&service, "ann");
    service.does("group create sre\ngroup add-member sre ann");
    let own = format!("key add test --account c --person ann {}", unowned.file());
    let grants =
        ["grant add prod --group sre --account a", "grant add prod --person ann --account b", &own];
    let grants = grants.map(|command| text(&service.json(command)["id"]));
    assert_eq!(ann.lists("access --person ann", "grant"), grants);
    assert_eq!(ann.lists("access --person ann", "via"), ["group", "person", "key"]);
    assert_eq!(service.lists(&format!("access --key {}", ann.key.file()), "grant"), grants[..2]);
    assert_eq!(service.granted("--cluster prod --account b", "grant"), grants[1..2]);
    ann.types("access --cluster prod").fails_with("needs the role");
}

#[test]
fn pages_of_access_lose_and_repeat_nothing_where_groups_are_longer_than_a_page() {
    let service = two_clusters();
    service.does("group create sre");
    for n in 0..5 {
        service.post("/v1/people", json!({ "name": format!("p{n}") })).expect(201);
        service
            .post(&format!("/v1/people/p{n}/keys"), json!({ "public_key": Key::numbered(n) }))
            .expect(201);
    }
    service.does("group add-member sre p0 p1 p2 p3 p4\ngrant add prod --group sre --account a");
    service.grant_numbered(10..13);
    service
        .does("grant add test --group sre --own-account\ngrant add prod --person p1 --account b");
    let rows = |page: &Value| Vec::from_iter(page["items"].as_array().unwrap().iter().map(text));
    let whole = sorted(rows(&service.get("/v1/access").expect(200)));
    assert_eq!(whole.len(), 5 + 3 + 5 + 1 + 2, "the last two are the admin token's");
    for limit in 1..=7 {
        let (mut seen, mut after) = (Vec::new(), String::new());
        loop {
            let page = service.get(&format!("/v1/access?limit={limit}{after}")).expect(200);
            seen.extend(rows(&page));
            let Some(next) = page["next"].as_str() else { break };
            after = format!("&after={next}");
        }
        assert_eq!(sorted(seen), whole, "limit {limit}");
    }
}

#[test]
fn explain_says_when_the_node_is_behind() {
    let (service, key) = (two_clusters(), Key::ed25519());
    let node = node_in(&service, "prod", "web-1", json!({}));
    let explain = format!("explain core@web-1 {}", key.file());
    service.types(&explain).fails_with("the key is refused");
    let grant = service.grant(&key, json!({ "account": "core" }));
    let said = service.types(&explain).ok();
    assert!(said.contains(&grant) && said.contains("web-1 is lagging"), "{said}");
    node.sync();
    assert_eq!(service.json(&explain)["behind"], false);

    let _namesake = node_in(&service, "test", "web-1", json!({}));
    service.types(&explain).fails_with("cluster");
    service.does(&format!("{explain} --cluster prod"));
    assert_eq!(service.granted("--node web-1 --cluster prod", "grant"), [grant]);
}

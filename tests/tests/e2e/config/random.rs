//! Seeded random configurations, one after another. After each apply, real helpers must admit exactly
//! what they did before, with the plan's gains and without its losses.
//!
//! `KEYVOUCH_SEED` is added to each test's seed, and `KEYVOUCH_STEPS` sets a run's length.

use std::collections::BTreeSet;

use keylist::{PublicKey, Selector};
use keyvouch_tests::{Key, Node, Service, scratch};
use serde_json::{Map, Value, json};

use super::{Files, changes};
use crate::support::dice::{Dice, setting};
use crate::support::team::{node_in, text};

/// Each node's cluster, name and role.
const NODES: [(&str, &str, &str); 3] =
    [("prod", "web", "web"), ("prod", "db", "db"), ("test", "lab", "web")];
const PEOPLE: [&str; 3] = ["ann", "bob", "cy"];
const ACCOUNTS: [&str; 3] = ["root", "ann", "bob"];

/// A node, a key's fingerprint and an account.
type Login = (&'static str, String, &'static str);

struct World {
    dice: Dice,
    /// Each person's two keys, and then one of nobody's. A removal bans keys, so those are replaced.
    keys: Vec<String>,
    made: usize,
}

impl World {
    fn one_of(&mut self, choices: Value) -> Value {
        choices[self.dice.below(choices.as_array().unwrap().len())].clone()
    }

    fn some<T>(&mut self, all: impl IntoIterator<Item = T>) -> Vec<T> {
        all.into_iter().filter(|_| self.dice.below(4) > 0).collect()
    }

    fn expiry(&mut self) -> Value {
        self.one_of(json!([
            null,
            null,
            null,
            null,
            "2090-01-01T00:00:00Z",
            "2091-01-01T00:00:00Z",
            "2001-01-01T00:00:00Z"
        ]))
    }

    fn with_terms(&mut self, mut grant: Value) -> Value {
        grant["nodes"] =
            self.one_of(json!([null, null, "role=web", "role=db", "name=db", "role!=db"]));
        grant["options"] = self.one_of(json!([null, null, "no-pty"]));
        grant["reason"] = self.one_of(json!([null, "why"]));
        grant["expires_at"] = self.expiry();
        grant
    }

    fn config(&mut self) -> Value {
        let present = self.some(PEOPLE);
        let mut people = Map::new();
        for (index, name) in PEOPLE.into_iter().enumerate() {
            if present.contains(&name) {
                let keys = self.some(self.keys[2 * index..][..2].to_vec());
                let login = self.one_of(json!([null, null, null, format!("{name}2")]));
                let expires_at = self.one_of(json!([null, null, "2090-06-01T00:00:00Z"]));
                people.insert(
                    name.into(),
                    json!({ "keys": keys, "login": login, "expires_at": expires_at }),
                );
            } else {
                // The other key stays in the files, banned, when they come back.
                self.made += 1;
                self.keys[2 * index] = Key::numbered(self.made);
            }
        }
        let mut groups = Map::new();
        for name in self.some(["sre", "devs"]) {
            let members = self
                .some(&present)
                .into_iter()
                .map(|person| json!({ "person": person, "expires_at": self.expiry() }));
            groups.insert(name.into(), json!({ "members": Vec::from_iter(members) }));
        }
        let holders = present
            .iter()
            .map(|name| json!({ "person": name }))
            .chain(groups.keys().map(|name| json!({ "group": name })));
        let holders = Vec::from_iter(holders);
        let mut clusters = Map::new();
        for name in ["prod", "test"] {
            let mut grants = Vec::new();
            for _ in 0..self.dice.below(5) {
                let Some(mut grant) = self.dice.pick(holders.clone()) else { break };
                grant["account"] = self.one_of(json!([null, "root", "root", "ann"]));
                grant["own_account"] = grant["account"].is_null().into();
                grant["on_request"] = self.one_of(json!([null, null, null, null, true]));
                grants.push(self.with_terms(grant));
            }
            let mut keys = Vec::new();
            for _ in 0..self.dice.below(3) {
                let grant = json!({ "public_key": self.one_of(json!(self.keys[4..])), "account": self.one_of(json!(ACCOUNTS)) });
                keys.push(self.with_terms(grant));
            }
            let max_offline = self.one_of(json!([null, "3d"]));
            clusters.insert(
                name.into(),
                json!({ "max_offline": max_offline, "grants": grants, "keys": keys }),
            );
        }
        let mut roles = Vec::from_iter(self.dice.pick(holders));
        for role in &mut roles {
            (role["role"], role["expires_at"]) = ("operator".into(), self.expiry());
        }
        keyvouch_api::config::fields(
            &json!({ "people": people, "groups": groups, "roles": roles, "clusters": clusters }),
        )
        .into()
    }
}

fn fingerprint(line: &str) -> String {
    line.parse::<PublicKey>().unwrap().fingerprint().to_string()
}

fn admitted(nodes: &[Node], keys: &BTreeSet<String>) -> BTreeSet<Login> {
    let mut logins = BTreeSet::new();
    for (node, (_, name, _)) in nodes.iter().zip(NODES) {
        node.sync();
        for (key, account) in keys.iter().flat_map(|key| ACCOUNTS.map(|account| (key, account))) {
            let gets_in = !node.look_up(account, key).stdout.is_empty();
            logins.extend(gets_in.then(|| (name, fingerprint(key), account)));
        }
    }
    logins
}

/// The logins that these gains or losses open or close.
fn logins(changes: &Value) -> BTreeSet<Login> {
    let mut logins = BTreeSet::new();
    let is_of_key = |change: &&Value| {
        change["extent"] == "whole" && ["key", "person", "group"].contains(&&*text(&change["via"]))
    };
    for change in changes.as_array().unwrap().iter().filter(is_of_key) {
        let is_concerned = |(cluster, name, role): &(&str, &str, &str)| {
            let labels = serde_json::from_value(json!({ "role": role })).unwrap();
            let selects = |nodes: &Value| {
                text(nodes).parse::<Selector>().unwrap().matches(&name.parse().unwrap(), &labels)
            };
            change["cluster"] == *cluster
                && (change["nodes"].is_null() || selects(&change["nodes"]))
                && !change["except_nodes"].as_array().unwrap().iter().any(selects)
        };
        let nodes = Vec::from_iter(NODES.into_iter().filter(is_concerned));
        assert_eq!(change["nodes_matched"], nodes.len(), "{change:#}");
        let account = ACCOUNTS.into_iter().find(|account| change["account"] == *account);
        logins.extend(
            nodes
                .iter()
                .filter_map(|(_, name, _)| Some((*name, text(&change["fingerprint"]), account?))),
        );
    }
    logins
}

fn run(seed: usize) {
    let (seed, steps) = (seed + setting("KEYVOUCH_SEED", 0), setting("KEYVOUCH_STEPS", 5));
    let service = Service::start(&[]);
    let files = Files::with(json!({ "clusters": { "prod": {}, "test": {} } }));
    files.apply(&service, "");
    let nodes = NODES
        .map(|(cluster, name, role)| node_in(&service, cluster, name, json!({ "role": role })));
    let mut world =
        World { dice: Dice::seeded(seed), keys: (0..7).map(Key::numbered).collect(), made: 7 };
    let mut before = BTreeSet::new();
    let mut moved = [0; 2];
    for step in 1..=steps {
        let mut keys = BTreeSet::from_iter(world.keys.clone());
        let config = world.config();
        keys.extend(world.keys.clone());
        println!("seed {seed}, step {step}: {config}");
        files.set(&config);
        let plan = files.run(&service, "plan --force -o json").json();
        assert_eq!(files.apply(&service, "--force")["digest"], plan["digest"]);

        let after = admitted(&nodes, &keys);
        assert_eq!(&after - &before, logins(&plan["gains"]), "{plan:#}");
        assert_eq!(&before - &after, logins(&plan["losses"]), "{plan:#}");
        moved = [moved[0] + (&after - &before).len(), moved[1] + (&before - &after).len()];
        before = after;

        assert_eq!(changes(&files.plan(&service)), [""; 0]);
        let (exported, state) = (Files(scratch()), service.get("/v1/config").expect(200));
        exported.run(&service, "config export").ok();
        assert_eq!(changes(&exported.apply(&service, "")), [""; 0]);
        if step == steps {
            let other = Service::start(&[]);
            exported.apply(&other, "");
            assert_eq!(other.get("/v1/config").expect(200), state);
        }
    }
    println!("{} logins began, and {} ended", moved[0], moved[1]);
    assert!(moved.iter().all(|count| *count > 0));
}

#[test]
fn nodes_admit_exactly_what_each_plan_said_with_seed_1() {
    run(1);
}

#[apply(on_postgres!)]
fn nodes_admit_exactly_what_each_plan_said_on_postgres_with_seed_2() {
    run(2);
}

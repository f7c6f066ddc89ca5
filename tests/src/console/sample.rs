//! A service with something on every page of its console, at any size, and the tour of those pages.

use std::process::Command;

use keylist::join::JoinToken;
use keylist::{Digest, PublicKey};
use serde_json::{Value, json};

use super::encoded;
use crate::{Key, Run, Service};

const NAMES: [&str; 8] = ["ann", "bob", "cat", "dan", "eve", "fay", "gus", "hal"];
const ROLES: [&str; 3] = ["web", "worker", "db"];
/// The numbers of people's keys begin here, past those of granted keys.
const PERSONAL: usize = 10_000_000;

/// It is on SQLite, since what takes months to happen is written straight into the database.
pub struct Sample(pub Service);

/// One page: its address, and what to fill in and send there, if anything.
pub struct Stop {
    pub name: &'static str,
    pub path: String,
    pub form: Vec<(&'static str, String)>,
}

fn person(number: usize) -> String {
    let name = NAMES[number % NAMES.len()];
    if number < NAMES.len() { name.into() } else { format!("{name}{}", number / NAMES.len()) }
}

/// Writes into a service's SQLite database, to stand for time that has passed.
pub fn run_sql(service: &Service, script: &str) {
    let program =
        "import sqlite3, sys; sqlite3.connect(sys.argv[1], 60).executescript(sys.stdin.read())";
    let mut python = Command::new("python3");
    python.args(["-c", program]).arg(service.data_dir().join("keyvouch.db"));
    python.run_with(script.as_bytes()).ok();
}

impl Sample {
    /// `prod` has this many nodes and keys, and one person for each hundred keys.
    pub fn make(nodes: usize, keys: usize) -> Self {
        let sample = Self(Service::on_sqlite(&[]));
        for name in ["prod", "staging", "lab"] {
            sample.create("clusters", json!({ "name": name }));
        }
        sample.add_people(NAMES.len().max(keys / 100));
        sample.add_keys(keys);
        sample.enrol("prod", nodes);
        sample.enrol("staging", 6);
        sample.create("revocations", json!({ "person": "hal", "reason": "left the company" }));
        let stolen = json!({ "public_key": Key::numbered(5), "reason": "laptop stolen" });
        sample.create("clusters/prod/revocations", stolen);
        run_sql(&sample.0, include_str!("history.sql"));
        sample.refresh();
        sample
    }

    /// Makes the nodes' last reports recent again.
    pub fn refresh(&self) {
        run_sql(&self.0, include_str!("nodes.sql"));
    }

    fn create(&self, path: &str, body: Value) {
        self.0.post(&format!("/v1/{path}"), body).expect(201);
    }

    fn add_people(&self, count: usize) {
        for number in 0..count {
            let name = person(number);
            self.create("people", json!({ "name": name }));
            let line = format!("{} {name}@laptop", Key::numbered(PERSONAL + number));
            self.create(&format!("people/{name}/keys"), json!({ "public_key": line }));
        }
        for (group, members) in [("sre", 0..3), ("devs", 2..count)] {
            self.create("groups", json!({ "name": group }));
            let add = Vec::from_iter(members.map(person));
            self.0.patch(&format!("/v1/groups/{group}"), json!({ "add": add })).expect(200);
        }
        self.create("roles", json!({ "group": "sre", "role": "operator" }));
        for grant in [
            json!({ "group": "sre", "account": "core" }),
            json!({ "person": "ann", "account": "root", "ttl": "8h", "reason": "kernel upgrade" }),
            json!({ "group": "sre", "account": "root", "on_request": true }),
            json!({ "group": "devs", "own_account": true, "nodes": "role=worker" }),
        ] {
            self.create("clusters/prod/grants", grant);
        }
        self.create("clusters/staging/grants", json!({ "group": "devs", "account": "core" }));
        self.add_automation();
    }

    /// A job, a join rule, a webhook that no event is for, and a request that waits.
    fn add_automation(&self) {
        let key = json!({ "kty": "OKP", "crv": "Ed25519", "x": "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo" });
        self.create(
            "issuers",
            json!({ "name": "ci", "url": "https://ci.example.com", "jwks": { "keys": [key] } }),
        );
        self.create("bots", json!({ "name": "releaser" }));
        self.create("tokens", json!({ "name": "release", "bot": "releaser", "ttl": "90d" }));
        self.create(
            "clusters/prod/grants",
            json!({ "bot": "releaser", "account": "deploy", "on_request": true }),
        );
        self.create("invitations", json!({ "person": "joy" }));
        let rule = json!({ "issuer": "ci", "claims": { "repository_id": "4711", "ref": "refs/heads/main" } });
        self.create("bots/releaser/trusts", rule.clone());
        self.create("clusters/prod/join-rules", rule);
        self.create(
            "webhooks",
            json!({ "url": "http://127.0.0.1:1/events", "events": ["service.restore"] }),
        );
        self.0
            .patch("/v1/clusters/staging", json!({ "require_approval": true, "approvers": "sre" }))
            .expect(200);
        self.create(
            "requests",
            json!({ "cluster": "staging", "account": "root", "reason": "a replica is stuck" }),
        );
    }

    fn add_keys(&self, count: usize) {
        let key = |number: usize| {
            let mut key = match number % 4 {
                _ if number == 0 => {
                    json!({ "account": "root", "break_glass": true, "note": "in the safe" })
                }
                0 => {
                    json!({ "account": "deploy", "options": "restrict,command=\"/bin/deploy\"", "note": "ci" })
                }
                1 => {
                    json!({ "account": "core", "person": person(number / 4), "note": "old desktop" })
                }
                2 => json!({ "account": "backup", "nodes": "role=db", "note": "nightly backup" }),
                _ => {
                    json!({ "account": "core", "ttl": format!("{}d", number % 365 + 1), "note": "contractor" })
                }
            };
            key["public_key"] = Key::numbered(number).into();
            key
        };
        for keys in Vec::from_iter((0..count).map(key)).chunks(10_000) {
            self.create("clusters/prod/keys/batch", json!({ "keys": keys }));
        }
        self.create("clusters/staging/keys", key(0));
    }

    fn enrol(&self, cluster: &str, count: usize) {
        let bearers = ROLES.map(|role| {
            let token = self.0.join_token(cluster, json!({ "labels": { "role": role } }));
            Digest(token.parse::<JoinToken>().unwrap().secret).to_string()
        });
        let enrol = |number: usize| {
            let name = format!("{}-{}", ROLES[number % 3], number / 3 + 1);
            let node =
                json!({ "name": name, "credential": Digest::of(format!("{cluster}/{name}")) });
            self.0
                .call_as(&bearers[number % 3], "POST", "/v1/node/enroll", Some(&node))
                .expect(200);
        };
        // The first few in order, so that the tour finds them in the same states at every size.
        let ordered = count.min(30);
        (0..ordered).for_each(enrol);
        std::thread::scope(|scope| {
            for thread in 0..16 {
                scope.spawn(move || (ordered + thread..count).step_by(16).for_each(enrol));
            }
        });
    }

    /// Every page that an admin's token can open, and each review. None of them changes anything.
    pub fn tour(&self) -> Vec<Stop> {
        let id = |listing: &str, index: usize| {
            let items = &self.0.get(&format!("/v1/{listing}?limit=5")).expect(200)["items"];
            items[index]["id"].as_str().unwrap().to_owned()
        };
        let fingerprint =
            |number| Key::numbered(number).parse::<PublicKey>().unwrap().fingerprint();
        let (ann, prod) =
            (fingerprint(PERSONAL).to_string(), |rest: &str| format!("/clusters/prod{rest}"));
        let (grant, token) = (id("clusters/prod/grants", 3), id("clusters/prod/join-tokens", 0));
        let stop = |name, path: &str, form: &[(&'static str, &str)]| Stop {
            name,
            path: format!("/console{path}"),
            form: form.iter().map(|&(name, value)| (name, value.into())).collect(),
        };
        let page = |name, path: &str| stop(name, path, &[]);
        let new_key = format!("{} ivy@laptop", Key::numbered(PERSONAL - 1));
        vec![
            page("overview", ""),
            page("nodes", &prod("")),
            page("expired nodes", &prod("?state=expired")),
            page("map", &prod("/map")),
            page("access", &prod("/access")),
            page("access to root", &prod("/access?account=root")),
            page("keys", &prod("/keys")),
            page("unused keys", &prod("/keys?show=unused")),
            page("expiring keys", &prod("/keys?show=ending")),
            page("grants", &prod("/grants")),
            page("logins", &prod("/logins")),
            page("drift", &prod("/drift")),
            page("join tokens", &prod("/join-tokens")),
            page("settings", &prod("/settings")),
            page("node", &prod("/nodes/worker-1")),
            stop("why refused", &prod("/nodes/worker-1"), &[("account", "backup"), ("key", &ann)]),
            stop(
                "explain",
                "/explain",
                &[("node", "worker-1"), ("cluster", "prod"), ("account", "backup"), ("key", &ann)],
            ),
            page("review", "/review"),
            page("grant", &prod(&format!("/grants/{grant}"))),
            page("key", &format!("/keys/{}", encoded(&ann))),
            page("revoked key", &format!("/keys/{}", encoded(&fingerprint(5).to_string()))),
            page("people", "/people"),
            page("groups", "/groups"),
            page("roles", "/roles"),
            page("invitations", "/invitations"),
            page("tokens", "/tokens"),
            page("bots", "/bots"),
            page("bot", "/bots/releaser"),
            page("single sign-on", "/sso"),
            page("set the provider", "/sso/set"),
            page("group", "/groups/devs"),
            page("person", "/people/ann"),
            page("revocations", "/revocations"),
            page("receipt", &format!("/revocations/{}", id("revocations", 1))),
            page("requests", "/requests"),
            page("request", &format!("/requests/{}", id("requests", 0))),
            page("webhooks", "/webhooks"),
            page("audit", "/audit"),
            page("audit of a key", &format!("/audit?about={}", encoded(&ann))),
            page("search", "/search?q=b"),
            page("new cluster", "/new-cluster"),
            page("invite", "/invite"),
            page("add nodes", &prod("/add-nodes")),
            page("add key", &prod("/add-key")),
            stop(
                "review key",
                &prod("/add-key"),
                &[("public_key", &new_key), ("account", "core"), ("ttl", "8h")],
            ),
            page("add grant", &prod("/add-grant")),
            stop("review grant", &prod("/add-grant"), &[("group", "devs"), ("account", "core")]),
            stop("register key", "/people/ann/add-key", &[("public_key", &new_key)]),
            page("change grant", &prod(&format!("/grants/{grant}/change"))),
            stop("review change", &prod(&format!("/grants/{grant}/change")), &[("ttl", "1h")]),
            page("rename node", &prod("/nodes/worker-1/rename")),
            page("give role", "/add-role?person=ann"),
            stop("review role", "/add-role", &[("person", "dan"), ("role", "operator")]),
            page("remove role", &format!("/roles/{}/remove", id("roles", 0))),
            stop("review invitation", "/invite", &[("person", "ivy"), ("group", "sre")]),
            page("remove invitation", &format!("/invitations/{}/remove", id("invitations", 0))),
            page("new group", "/new-group"),
            stop("review members", "/groups/sre/add-members", &[("people", "dan")]),
            page("remove member", "/groups/sre/members/ann/remove"),
            page("remove group", "/groups/devs/remove"),
            page("new token", "/new-token"),
            stop(
                "review rotation",
                &format!("/tokens/{}/rotate", id("tokens", 1)),
                &[("keep_made", "on")],
            ),
            page("remove token", &format!("/tokens/{}/remove", id("tokens", 1))),
            page("new bot", "/new-bot"),
            page(
                "remove trust",
                &format!("/bots/releaser/trusts/{}/remove", id("bots/releaser/trusts", 0)),
            ),
            page(
                "remove join rule",
                &prod(&format!("/join-rules/{}/remove", id("clusters/prod/join-rules", 0))),
            ),
            page("test webhook", &format!("/webhooks/{}/test", id("webhooks", 0))),
            page("who decides", "/groups/sre/set"),
            page("rename person", "/people/ann/rename"),
            page("set expiry", "/people/ann/expiry"),
            page("add to group", "/people/ann/add-to-group"),
            page("resume", "/people/hal/resume"),
            stop("review removal", "/people/bob/remove", &[("reason", "left")]),
            page("new issuer", "/new-issuer"),
            page("remove issuer", "/issuers/ci/remove"),
            stop("review trust", "/bots/releaser/trust", &[("claim", "repository_id=7")]),
            page("remove bot", "/bots/releaser/remove"),
            page("add join rule", &prod("/add-join-rule")),
            page("new request", "/new-request"),
            page("new webhook", "/new-webhook"),
            page("remove webhook", &format!("/webhooks/{}/remove", id("webhooks", 0))),
            page("change settings", &prod("/settings/change")),
            stop("review settings", &prod("/settings/change"), &[("max_offline", "2w")]),
            page("change ssh settings", &prod("/settings/ssh")),
            page("import keys", &prod("/import")),
            stop("review import", &prod("/import"), &[("file", &new_key), ("account", "core")]),
            stop(
                "review people",
                "/import-people",
                &[("file", &format!("name,groups,key\nivy,sre,{new_key}"))],
            ),
            stop("review labels", &prod("/nodes/worker-1/label"), &[("labels", "role=db")]),
            stop("review suspension", "/people/bob/suspend", &[("reason", "on leave")]),
            stop(
                "review lift",
                &format!("/revocations/{}/lift", id("revocations", 1)),
                &[("reason", "found")],
            ),
            page("remove grant", &prod(&format!("/grants/{grant}/remove"))),
            page("remove node", &prod("/nodes/worker-1/remove")),
            page("remove join token", &prod(&format!("/join-tokens/{token}/remove"))),
            page("unregister key", &format!("/people/ann/keys/{}/remove", encoded(&ann))),
            page("revoke", "/revoke"),
            stop(
                "review revocation",
                "/revoke",
                &[("public_key", &ann), ("reason", "laptop stolen")],
            ),
            stop("review offboarding", "/people/bob/offboard", &[("reason", "left")]),
        ]
    }
}

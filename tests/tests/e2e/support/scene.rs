//! The usual fixture: a service, and a node that reaches it through a relay.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use keylist::{Digest, Time};
use keyvouch_tests::{Answer, Key, Node, Ran, Relay, Service, user};
use serde_json::{Value, json};

pub const HOUR: i64 = 3600;
pub const DAY: i64 = 24 * HOUR;

pub struct Scene {
    pub node: Node,
    pub relay: Relay,
    pub service: Service,
}

impl Scene {
    /// Every lookup asks the service. Key 0 is granted and cached.
    pub fn always_asking() -> Self {
        Self::new(json!({ "refresh_after": "0s" }))
    }

    /// The cache stays fresh for an hour. Key 0 is granted and cached.
    pub fn seldom_asking() -> Self {
        Self::new(json!({ "refresh_after": "1h" }))
    }

    pub fn new(settings: Value) -> Self {
        let service = Service::with_prod(settings);
        service.grant_numbered(0..1);
        let relay = Relay::start(&service);
        let token = relay.pinned_in(&service.join_token("prod", json!({})));
        let node = patient_node(&relay.url, &token, "web-1");
        relay.take_record();
        Self { node, relay, service }
    }

    /// Grants a numbered key on these further terms. Returns the grant's path.
    pub fn grant(&self, number: usize, terms: Value) -> String {
        let grant = self.service.post(KEYS, grant_of(number, terms)).expect(201);
        format!("{KEYS}/{}", grant["id"].as_str().unwrap())
    }

    pub fn look_up(&self, number: usize) -> Ran {
        self.node.look_up(&user(), &Key::numbered(number))
    }

    pub fn admits(&self, number: usize) -> bool {
        self.node.admits(&Key::numbered(number))
    }

    #[track_caller]
    pub fn refuses(&self, number: usize, reason: &str) {
        assert_refused(&self.look_up(number), reason);
    }

    pub fn go_offline(&self) {
        self.relay.on_all(|_| Answer::Raw(Vec::new()));
    }

    /// Makes the relay forward calls again, and clears the node's record of failures.
    pub fn go_online(&self) {
        self.relay.on_all(|call| call.pass_on());
        self.forget_failure();
    }

    pub fn forget_failure(&self) {
        let _ = fs::remove_file(self.node.state("cache/failure"));
    }

    /// How many heads the node has asked for since the relay's record was last taken.
    pub fn take_syncs(&self) -> usize {
        self.relay.take_record().iter().filter(|(call, _)| call.route == "sync").count()
    }

    /// The files that decide who can log in: all of the state except the throttling records.
    pub fn lasting_state(&self) -> BTreeMap<PathBuf, Digest> {
        let mut state = contents(&self.node.state(""));
        state.retain(|path, _| !path.ends_with("failure") && !path.ends_with("misses"));
        state
    }

    /// Edits the node's record of when it fetched its list, since a test cannot set the clock.
    pub fn edit_fetch_time(&self, edit: impl FnOnce(&mut Value)) {
        let path = self.node.state("cache/head");
        let text = fs::read_to_string(&path).unwrap();
        let mut saved: Value = serde_json::from_str(text.split_once('\n').unwrap().1).unwrap();
        edit(&mut saved["asked"]);
        fs::write(path, format!("{}\n{saved}", Digest::of(saved.to_string()))).unwrap();
    }

    /// As if the node had rebooted, and its wall clock had moved on by this much.
    pub fn reboot_after(&self, seconds: i64) {
        self.edit_fetch_time(|stamp| before_a_reboot(stamp, seconds));
    }
}

pub const KEYS: &str = "/v1/clusters/prod/keys";

/// The request body that grants a numbered key the tests' account, on these further terms.
pub fn grant_of(number: usize, mut terms: Value) -> Value {
    terms["public_key"] = Key::numbered(number).into();
    terms.as_object_mut().unwrap().entry("account").or_insert(user().into());
    terms
}

pub fn credential(node: &Node) -> String {
    let identity: Value =
        serde_json::from_slice(&fs::read(node.state("identity")).unwrap()).unwrap();
    identity["enrolment"]["credential"].as_str().unwrap().to_owned()
}

/// An enrolled node with a long timeout, so that lookups do not time out under load.
pub fn patient_node(url: &str, token: &str, name: &str) -> Node {
    let node = Node::blank();
    node.enroll(&[url], token, name).ok();
    node.set("timeout", "60s");
    node
}

#[track_caller]
pub fn assert_refused(lookup: &Ran, reason: &str) {
    let is_refused = lookup.succeeded() && lookup.stdout.is_empty();
    assert!(is_refused && lookup.stderr.contains(reason), "expected {reason:?}: {lookup:#?}");
}

pub fn before_a_reboot(stamp: &mut Value, seconds: i64) {
    stamp["boot"] = "an earlier boot".into();
    shift(&mut stamp["wall"], -seconds);
}

pub fn shift(time: &mut Value, seconds: i64) {
    let before: Time = time.as_str().unwrap().parse().unwrap();
    *time = json!(Time::from_unix_ms(before.unix_ms() + seconds * 1000));
}

/// Every file below a directory.
pub fn files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

pub fn contents(directory: &Path) -> BTreeMap<PathBuf, Digest> {
    let digest = |path: PathBuf| (path.clone(), Digest::of(fs::read(path).unwrap()));
    files(directory).into_iter().map(digest).collect()
}

/// The file that holds a node's pages.
pub fn pack(node: &Node) -> PathBuf {
    let mut packs = files(&node.state("cache"));
    packs.retain(|path| path.file_name().unwrap().to_str().unwrap().starts_with("pages-"));
    assert_eq!(packs.len(), 1, "{packs:?}");
    packs.remove(0)
}

//! Changing a grant, a name or an expiry: what the command says begins and ends, and what sshd does.

use keyvouch_tests::{Key, eventually, user};
use serde_json::{Value, json};

use super::{Host, console, prod, vias};
use crate::support::member::Member;
use crate::support::team::{Typist, checkpoint, text};

/// Each gain or loss as `EXTENT NODES-MATCHED`.
fn effects(reply: &Value) -> [Vec<String>; 2] {
    let brief = |change: &Value| format!("{} {}", text(&change["extent"]), change["nodes_matched"]);
    ["gains", "losses"]
        .map(|side| reply["effects"][side].as_array().unwrap().iter().map(brief).collect())
}

const NONE: Vec<&str> = Vec::new();

#[apply(on_both_engines!)]
fn a_grant_s_terms_change_in_place_and_the_command_says_what_begins_and_ends() {
    let service = prod();
    let ann = Member::join(&service, "ann");
    let hosts = ["web", "db"].map(|role| Host::start(&service, role, json!({ "role": role })));
    let admitted = |key: &Key| {
        hosts.each_ref().map(|host| {
            host.node.sync();
            host.node.admits(&key.line())
        })
    };
    let key = Key::ed25519();
    let of_ann =
        text(&service.json(&format!("grant add prod --person ann --account {}", user()))["id"]);
    let of_key = service.grant(&key, json!({}));
    for (set, key) in
        [(format!("grant set prod {of_ann}"), &ann.key), (format!("key set prod {of_key}"), &key)]
    {
        let before = checkpoint(&service);
        let narrowed = service.json(&format!("{set} --nodes role=web --dry-run"));
        assert_eq!(effects(&narrowed), [NONE, vec!["whole 1"]]);
        assert_eq!(
            (&narrowed["effects"]["losses"][0]["except_nodes"], checkpoint(&service)),
            (&json!(["role=web"]), before)
        );
        service.does(&format!("{set} --nodes role=web"));
        assert_eq!(admitted(key), [true, false]);
        assert_eq!(
            effects(&service.json(&format!("{set} --options no-pty"))),
            [NONE, vec!["terms 1"]]
        );
        let moved = service.json(&format!("{set} --all-nodes --ttl 1h"));
        assert_eq!(effects(&moved), [["whole 1"], ["time 1"]]);
        assert_eq!(moved["effects"]["losses"][0]["from"], moved["expires_at"]);
        assert_eq!(admitted(key), [true, true]);
        assert!(
            service
                .types(&format!("{set} --reason why"))
                .ok()
                .contains("No way in begins or ends.")
        );
        service.types(&format!("{set} --options cert-authority")).fails_with("cannot gain or lose");
        service.types(&format!("{set} --nodes role!=wbe")).fails_with("--force");
    }
    let safe = service.grant(&Key::ed25519(), json!({ "break_glass": true }));
    service
        .types(&format!("key set prod {safe} --nodes role=web"))
        .fails_with("last break-glass key on 1 of the nodes");

    service
        .types(&format!("key set prod {safe} --ttl 1m"))
        .fails_with("last break-glass key of cluster prod");

    let path = format!("/console/clusters/prod/grants/{of_ann}/change");
    let admin = console(&service);
    admin
        .post(&path, &[("nodes", "role=db")])
        .says(200, &["Access that ends", "all except role=db", "keyvouch grant set prod"]);
    admin.post(&path, &[("nodes", "role=db"), ("step", "confirm")]).says(200, &["Grant changed"]);
    assert_eq!(admitted(&ann.key), [false, true]);
}

#[apply(on_both_engines!)]
fn a_renamed_node_keeps_its_grants_and_a_new_one_of_its_old_name_gets_none() {
    let service = prod();
    let (host, other) =
        (Host::start(&service, "web", json!({})), Host::start(&service, "db", json!({})));
    let [follows, kept_out, waiting, short] = [(); 4].map(|()| Key::ed25519());
    for (key, nodes) in [(&follows, "name=web"), (&kept_out, "name!=web"), (&waiting, "name=front")]
    {
        service.grant(key, json!({ "nodes": nodes }));
    }
    service
        .post(
            "/v1/short-grants",
            json!({ "nodes": ["web"], "account": user(), "public_key": short.line() }),
        )
        .expect(201);
    service.patch("/v1/clusters/prod/ssh", json!({ "jump": "web" })).expect(200);
    host.node.sync();
    host.cut_off();
    service.types("node rename prod web db").fails_with("the node db exists");
    let renamed = service.json("node rename prod web front");
    assert_eq!(
        (effects(&renamed), &renamed["effects"]["gains"][0]["fingerprint"]),
        ([vec!["whole 1".into()], vec![]], &json!(waiting.fingerprint()))
    );
    assert_eq!(service.get("/v1/clusters/prod/ssh").expect(200)["jump"], "front");

    let keys = [&follows, &kept_out, &waiting, &short];
    let explained = |key: &Key| {
        let ways = service.json(&format!("access --node front --key {}", key.file()));
        ways["items"].as_array().unwrap().iter().any(|way| way["dormant"].is_null())
    };
    assert_eq!(
        [keys.map(|key| host.sshd.admits(key)), keys.map(explained)],
        [[true, false, false, true]; 2]
    );
    host.reconnect();
    assert_eq!(
        [keys.map(|key| host.sshd.admits(key)), keys.map(explained)],
        [[true, false, true, true]; 2]
    );
    assert!(host.node.helper(&["status"]).stdout.contains("front in cluster prod"));
    for host in [other, Host::start(&service, "web", json!({}))] {
        host.node.sync();
        assert_eq!(keys.map(|key| host.node.admits(&key.line())), [false, true, false, false]);
    }
}

#[apply(on_both_engines!)]
fn a_membership_and_a_role_end_on_time_even_on_a_node_that_is_cut_off() {
    let service = prod();
    let (host, ann) = (Host::start(&service, "web", json!({})), Member::join(&service, "ann"));
    service.does(&format!("group create sre\ngrant add prod --group sre --account {}", user()));
    let joined = service.json("group add-member sre ann --ttl 1h");
    assert_eq!(effects(&joined), [vec!["whole 1"], NONE]);
    service.does("group add-member sre ann");
    assert_eq!(
        service.json("person show ann")["groups_until"]["sre"],
        joined["effects"]["gains"][0]["expires_at"]
    );

    let role = service.json("role add operator --person ann --ttl 1h");
    ann.types("role add operator --person ann --never-expires").fails_with("your own role ends at");
    let ask =
        json!({ "nodes": ["web"], "account": "core", "ttl": "9h", "public_key": ann.key.line() });
    service.call_as(&ann.token(), "POST", "/v1/short-grants", Some(&ask)).expect(201);
    assert_eq!(service.lists("short-grant list prod", "expires_at"), [text(&role["expires_at"])]);
    host.node.sync();
    assert!(host.sshd.admits(&ann.key));

    assert_eq!(
        effects(&service.json("role add operator --person ann --ttl 2s")),
        [NONE, vec!["time 1"]]
    );
    assert_eq!(service.lists("short-grant list prod", "id"), [""; 0]);
    service.does("group add-member sre ann --ttl 2s");
    host.node.sync();
    host.cut_off();
    eventually("the node refuses her", || !host.node.admits(&ann.key.line()));
    assert!(!host.sshd.admits(&ann.key));
    assert_eq!(vias(&service, "--person ann"), [""; 0]);
    ann.types("grant list prod").fails_with("needs the role viewer");
    service.does("group add-member sre ann");
    host.reconnect();
    assert!(host.sshd.admits(&ann.key));
}

#[test]
fn a_renamed_person_keeps_their_access_and_takes_on_the_keys_of_the_new_name() {
    let service = prod();
    let (host, ann, old) =
        (Host::start(&service, "web", json!({})), Member::join(&service, "ann"), Key::ed25519());
    service.does(&format!(
        "grant add prod --person ann --account {}\nperson set ann --ttl 9d\nperson add bob",
        user()
    ));
    service.grant(&old, json!({ "person": "anne" }));
    service.types("person rename ann Bob").fails_with("bob exists");
    let page = console(&service).post("/console/people/ann/rename", &[("name", "anne")]);
    page.says(200, &["Access that ends", "only from 20", "keyvouch person rename ann anne"]);
    assert_eq!(effects(&service.json("person rename ann anne")), [NONE, vec!["time 1"]]);
    host.node.sync();
    assert!(host.sshd.admits(&ann.key));
    assert_eq!(ann.json("whoami")["person"], "anne");
}

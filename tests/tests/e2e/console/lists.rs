//! What the pages show: states, warnings, answers, and paginated lists that lose no row.

use std::collections::BTreeSet;

use keylist::Digest;
use keylist::join::JoinToken;
use keyvouch_tests::console::{Sample, Visitor, encoded, run_sql};
use keyvouch_tests::{Key, Node, Service, eventually, user};
use serde_json::json;

use super::{admin_at_prod, text};

/// Every row of a list, over as many pages as it has.
fn all_rows(visitor: &Visitor, path: &str) -> Vec<String> {
    let (mut rows, mut next) = (Vec::new(), Some(format!("/console{path}")));
    while let Some(path) = next {
        let page = visitor.get(&path).says(200, &[]);
        assert!(page.rows().len() <= 25, "{path}");
        rows.extend(page.rows());
        next = page.next_page();
    }
    rows
}

#[test]
fn the_overview_counts_each_state_and_names_each_concern() {
    let sample = Sample::make(10, 20);
    let admin = Visitor::with_token(&sample.0, &sample.0.token);
    let concerns = [
        "1 revocation not complete",
        "Stray keys on 1 node",
        "1 node with an expired list",
        "No break-glass key After a long outage, nobody could get in. lab",
        "1 key about to expire",
        "1 grant about to expire",
        "4 keys unused",
    ];
    let overview = admin.get("/console").says(200, &concerns);
    assert!(concerns.map(|concern| overview.text().find(concern)).is_sorted());
    assert_eq!(overview.text().matches("No break-glass key").count(), 1);
    overview.says(200, &["7 current 1 lagging 1 silent 1 expired"]);
    for (state, node) in [("lagging", "web-3"), ("silent", "db-3"), ("expired", "worker-2")] {
        let rows = all_rows(&admin, &format!("/clusters/prod?state={state}"));
        assert!(rows.len() == 1 && rows[0].starts_with(&format!("{node} {state}")), "{rows:?}");
    }
    // Of its two strays, the KRL stops one.
    assert!(all_rows(&admin, "/clusters/prod/drift")[0].starts_with("worker-1 1 stray key "));
    let revocations = all_rows(&admin, "/revocations");
    assert!(
        revocations[0].contains("open") && revocations[1].contains("in force"),
        "{revocations:?}"
    );

    for number in 0..12 {
        sample.0.post("/v1/clusters", json!({ "name": format!("c{number}") })).expect(201);
    }
    run_sql(
        &sample.0,
        "UPDATE clusters SET halted_at = 1 WHERE name = 'c11'; UPDATE clusters SET seq = 1000000 WHERE name = 'prod'",
    );
    let first = admin.get("/console").says(
        200,
        &[
            "Suspected rollback",
            "keyvouch cluster resume c11",
            "1 revocation not complete",
            "only some of the clusters",
        ],
    );
    assert_eq!(admin.get(&first.next_page().unwrap()).between("<h2><a", "</a>").len(), 3);
}

#[test]
fn a_real_node_goes_from_lagging_to_current_and_explains_a_refusal() {
    let (service, admin) = admin_at_prod();
    let (node, key) = (Node::enrolled(&service, "web-1"), Key::ed25519());
    service.grant(&key, json!({}));
    service.grant(&key, json!({ "account": "elsewhere", "nodes": "role=db" }));
    service.grant(&key, json!({ "account": "named", "nodes": "name=web-1" }));
    service.grant(&key, json!({ "account": "other", "nodes": "name=web-10" }));
    service.revoke(&Key::numbered(1));
    let path = "/console/clusters/prod/nodes/web-1";
    admin.get("/console").says(200, &["0 current 1 lagging", "1 revocation not complete"]);
    let ask = |account: &str, key: &str| admin.post(path, &[("account", account), ("key", key)]);
    ask(&user(), &key.line()).says(200, &["Admitted", "has not reported the latest list"]);
    ask("elsewhere", &key.fingerprint()).says(200, &["Refused", "is for other nodes (role=db)"]);
    ask("core", &Key::numbered(1)).says(200, &["Refused: the key is revoked."]);
    ask("core", "SHA256:short").says(422, &["43 characters"]);

    let _agent = node.start("agent");
    eventually("it is current", || admin.get("/console").text().contains("1 current 0 lagging"));
    eventually("it confirms", || !admin.get("/console").text().contains("not complete"));
    let rows = admin.get(path).rows();
    assert!(rows.len() == 3 && rows[0].contains(&user()) && rows[1].contains("named"), "{rows:?}");
}

/// Creates more than a page of everything, through the API so that it works on either database.
fn crowd(service: &Service) {
    let create = |path: &str, body| service.post(&format!("/v1/{path}"), body).expect(201);
    create("groups", json!({ "name": "all" }));
    let join = Digest(service.join_token("prod", json!({})).parse::<JoinToken>().unwrap().secret)
        .to_string();
    let now = keylist::Time::from(std::time::SystemTime::now());
    for number in 0..30 {
        let name = format!("p{number}");
        create("people", json!({ "name": name }));
        let key =
            create(&format!("people/{name}/keys"), json!({ "public_key": Key::numbered(number) }));
        service.patch("/v1/groups/all", json!({ "add": [name] })).expect(200);
        let as_node = |token: &str, route, body| {
            service.call_as(token, "POST", &format!("/v1/node/{route}"), Some(&body))
        };
        as_node(&join, "enroll", json!({ "name": name, "credential": Digest::of(&name) }))
            .expect(200);
        let login = json!({ "id": "l", "account": name, "fingerprint": key["fingerprint"], "started_at": now });
        assert!(as_node(&name, "logins", json!({ "events": [login] })).status < 300);
        let stray =
            json!({ "account": "root", "line": Key::numbered(0), "source": "file", "live": true });
        let scan = json!({ "keyvouch_scan": 1, "node": name, "scanned_at": now, "wired": true, "reads_krl": true, "strays": [stray] });
        assert!(as_node(&name, "scan", scan).status < 300);
        create("revocations", json!({ "public_key": Key::numbered(1000 + number) }));
    }
    // Put a group's grant between other grants, and give the keys one expiry time.
    let keys = |numbers: std::ops::Range<usize>| {
        let key =
            |number| json!({ "account": "core", "public_key": Key::numbered(number), "ttl": "1d" });
        create("clusters/prod/keys/batch", json!({ "keys": Vec::from_iter(numbers.map(key)) }));
    };
    keys(100..110);
    create("clusters/prod/grants", json!({ "group": "all", "account": "team" }));
    keys(110..140);
}

#[apply(on_both_engines!)]
fn each_list_is_paged_with_no_row_lost_or_repeated() {
    let (service, admin) = admin_at_prod();
    crowd(&service);
    let first =
        |listing: &str| text(&service.get(&format!("/v1/{listing}")).expect(200)["items"][0]["id"]);
    let key = service.get("/v1/people/p0").expect(200)["keys"][0]["fingerprint"].take();
    for (path, count) in [
        ("/clusters/prod", 30),
        // Besides the grants, each node has a key file and an open login, and the admin a role.
        ("/clusters/prod/access", 70 + 2 * 30 + 1),
        ("/clusters/prod/access?account=team", 30 + 1),
        ("/review", 70 + 2 * 30 + 1),
        ("/clusters/prod/keys", 40),
        ("/clusters/prod/keys?show=ending", 40),
        ("/clusters/prod/keys?show=unused", 0),
        ("/clusters/prod/logins", 30),
        ("/clusters/prod/drift", 30),
        (&format!("/clusters/prod/grants/{}", first("clusters/prod/grants")), 30),
        ("/groups/all", 30),
        ("/revocations", 30),
        (&format!("/revocations/{}", first("revocations")), 30),
        ("/audit?action=node.enroll&cluster=prod&since=1h", 30),
        ("/audit?until=2000-01-31", 0),
    ] {
        let rows = all_rows(&admin, path);
        assert_eq!((rows.len(), BTreeSet::from_iter(&rows).len()), (count, count), "{path}");
    }
    admin.get("/console/clusters/prod/logins").says(200, &["30 logins in 30 days"]);
    admin
        .get("/console/clusters/prod/nodes/p0")
        .says(200, &["1 login in", "sshd reads it", "Next page"]);
    let login = json!({ "id": "m", "account": "team", "fingerprint": key, "started_at": keylist::Time::from(std::time::SystemTime::now()) });
    assert!(
        service
            .call_as("p1", "POST", "/v1/node/logins", Some(&json!({ "events": [login] })))
            .status
            < 300
    );
    service.delete("/v1/clusters/prod/nodes/p1").expect(204);
    let links = admin.get("/console/people/p0").between("<td data-label=\"on\"><a href=\"", "\"");
    admin.get(&links[0]).says(200, &["p1", "removed"]);
    admin.get("/console/people/p0").says(200, &["2 logins in", "group all"]);
    admin
        .get(&format!("/console/keys/{}", encoded(&text(&key))))
        .says(200, &["2 logins in", "There are more"]);
}

#[test]
fn the_audit_trail_reaches_a_record_beyond_one_pages_stretch() {
    let service = Service::on_sqlite(&[]).and_prod(json!({}));
    let padding = "WITH RECURSIVE n (seq) AS (SELECT MAX(seq) + 1 FROM audit UNION ALL SELECT seq + 1 FROM n WHERE seq < 45000)
        INSERT INTO audit SELECT seq, 1, 'service', NULL, 'padding', NULL, '{}', '' FROM n";
    run_sql(&service, padding);
    let admin = Visitor::with_token(&service, &service.token);
    admin
        .get("/console/audit?action=cluster")
        .says(200, &["The next page looks through older ones"]);
    assert_eq!(all_rows(&admin, "/audit?action=cluster").len(), 1);
    assert_eq!(admin.get("/console/audit?since=1h").next_page(), None);
    service.grant_numbered(0..1000);
    assert!(
        admin.get("/console/audit?action=key.add").says(200, &["A large change"]).html.len()
            < 20_000
    );
}

#[apply(on_both_engines!)]
fn the_search_box_finds_a_name_a_fingerprint_or_a_pasted_key() {
    let (service, admin) = admin_at_prod();
    let (key, _node) = (Key::ed25519(), Node::enrolled(&service, "Web-1"));
    service.grant(&key, json!({ "person": "webster", "account": "web" }));
    service.cli(&["person", "add", "Ann Webb"]).ok();
    service.cli(&["group", "create", "web_team"]).ok();
    let search =
        |text: &str| admin.get(admin.post("/console/search", &[("q", text)]).header("location"));
    search("web").says(
        200,
        &[
            "Ann WebbPerson",
            "websterPerson",
            "web_teamGroup",
            "webAccount in prod",
            "Web-1Node in prod",
        ],
    );
    search("PRO").says(200, &["prodCluster"]);
    search("w%b").says(200, &["Nothing found"]);
    let fingerprint = key.fingerprint();
    search(&format!("{}…", &fingerprint[..19])).says(200, &[&format!("{fingerprint}Key")]);
    let logged = format!("Accepted publickey for core from ::1 port 2 ssh2: ED25519 {fingerprint}");
    for text in [&fingerprint, &logged, &format!("restrict {} a comment\n", key.line())] {
        search(text).says(200, &[&fingerprint, "Attributed towebster"]);
    }
    admin
        .get("/console/people/webster")
        .says(200, &["no such person has been invited", "key grant"]);
}

#[test]
fn a_revoked_break_glass_key_stays_unconfirmed_on_a_node_whose_list_has_expired() {
    let service = Service::with_prod(json!({ "max_offline": "2s" }));
    let (admin, safe) = (Visitor::with_token(&service, &service.token), Key::ed25519());
    service.grant(&safe, json!({ "break_glass": true }));
    let _node = Node::enrolled(&service, "web-1");
    eventually("its list has expired", || admin.get("/console").text().contains("1 expired"));
    let receipt = |line: &str| admin.get(&format!("/console/revocations/{}", service.revoke(line)));
    receipt(&Key::numbered(1)).says(200, &["Now (its list has expired)"]);
    assert!(!admin.get("/console").text().contains("not complete"));

    receipt(&safe.line()).says(200, &["Confirmed by 0 of 1 node", "no deadline"]);
    admin
        .get("/console/clusters/prod/nodes/web-1")
        .says(200, &["only the break-glass keys among these"]);
    service.delete("/v1/clusters/prod/nodes/web-1").expect(204);
    admin.get("/console").says(200, &["1 revocation not complete"]);
    let rows = admin.get("/console/revocations").rows();
    assert!(rows[0].contains("open") && rows[1].contains("in force"), "{rows:?}");
}

#[test]
fn the_map_shows_who_reaches_which_nodes_and_each_way_to_root() {
    use crate::support::team::{Typist, node_in};
    let (service, admin) = admin_at_prod();
    let nodes = [("web-1", "web"), ("web-2", "web"), ("db-1", "db")];
    let _nodes = nodes.map(|(name, role)| node_in(&service, "prod", name, json!({ "role": role })));
    service.does(
        "person add ann\nperson add bob\nperson add cy\ngroup create devs\ngroup create ops
        grant add prod --person ann --own-account --sudo --nodes role=db
        grant add prod --person bob --account core --nodes name=web-1
        grant add prod --person cy --account core
        person suspend cy
        grant add prod --group devs --account ann --nodes role=db
        role add operator --group ops --cluster prod",
    );
    let page = admin.get("/console/clusters/prod/map");
    let cells = |label| page.between(&format!("<td data-label=\"role={label}\">"), "</td>");
    assert_eq!(page.rows().len(), 4, "{:#?}", page.rows());
    assert_eq!(
        cells("db"),
        ["ann, then root", "any account on request", "their own, then root", ""]
    );
    assert_eq!(cells("web"), ["", "any account on request", "", "core 1 of 2"]);
}

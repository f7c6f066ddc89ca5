//! The console's previews list what really begins and ends.

use keyvouch_tests::console::encoded;

use super::*;
use crate::support::member::Member;
use crate::support::team::{checkpoint, node_in};

/// The text under a heading of a preview, or nothing if it has no such heading.
fn under(page: &Shown, heading: &str) -> String {
    let after = page.html.split_once(&format!("<h2>{heading}</h2>")).map_or("", |(_, after)| after);
    after.split("<h2>").next().unwrap().split("<div class=\"body\">").next().unwrap().into()
}

#[apply(on_both_engines!)]
fn access_that_another_grant_also_gives_neither_begins_nor_ends() {
    let service = prod();
    let _nodes = ["web", "db"].map(|role| node_in(&service, "prod", role, json!({ "role": role })));
    let [_ann, _bob, cat] = ["ann", "bob", "cat"].map(|name| Member::join(&service, name));
    service.does(
        "group create sre
         group add-member sre ann bob cat
         grant add prod --person ann --account core
         grant add prod --person cat --account core --nodes role=db",
    );
    let admin = console(&service);
    let named = |html: String| {
        Vec::from_iter(
            ["ann", "bob", "cat"].into_iter().filter(|name| html.contains(&format!(">{name}<"))),
        )
    };
    let page =
        admin.post("/console/clusters/prod/add-grant", &[("group", "sre"), ("account", "core")]);
    assert_eq!(named(under(&page, "Access that begins")), ["bob", "cat"]);

    let id = text(&service.json("grant add prod --group sre --account core")["id"]);
    let before = checkpoint(&service);
    let page = admin.get(&format!("/console/clusters/prod/grants/{id}/remove"));
    assert_eq!(named(under(&page, "Access that ends")), ["bob", "cat"], "cat keeps only one node");
    assert_eq!(named(under(&page, "Access that remains")), ["ann", "cat"]);
    let page =
        admin.get(&format!("/console/people/cat/keys/{}/remove", encoded(&cat.key.fingerprint())));
    assert_eq!(named(under(&page, "Access that ends")), ["cat"]);
    assert_eq!(checkpoint(&service), before);
}

#[test]
fn removing_a_key_that_a_key_file_also_admits_ends_nothing() {
    let service = prod();
    let host = Host::start(&service, "web-1", json!({}));
    let ann = Member::join(&service, "ann");
    service.does(&format!("grant add prod --person ann --account {}", user()));
    host.write_key_file(&[ann.key.line()]);
    let page = console(&service)
        .get(&format!("/console/people/ann/keys/{}/remove", encoded(&ann.key.fingerprint())));
    assert!(
        under(&page, "Access that ends").contains("None.")
            && under(&page, "Access that remains").contains("key file")
    );
    service.does(&format!("person key remove --person ann {}", ann.key.file()));
    host.node.sync();
    assert!(host.sshd.admits(&ann.key));
}

#[test]
fn removing_a_node_shows_its_access_among_many_grants_for_other_nodes() {
    let service = prod();
    let _node = Node::enrolled(&service, "web-1");
    let elsewhere =
        |number| json!({ "public_key": Key::numbered(number), "account": "a", "nodes": "role=db" });
    service
        .post(
            "/v1/clusters/prod/keys/batch",
            json!({ "keys": Value::from_iter((0..600).map(elsewhere)) }),
        )
        .expect(201);
    let [plain, safe] = [(); 2].map(|()| Key::ed25519());
    service.grant(&plain, json!({}));
    service.grant(&safe, json!({ "break_glass": true }));
    let admin = console(&service);
    let page = admin.get("/console/clusters/prod/nodes/web-1/remove");
    let shows = |heading, key: &Key| page.between(heading, "</table>")[0].contains(&short(key));
    assert!(
        shows("Access that ends", &plain)
            && !shows("Access that ends", &safe)
            && shows("Access that remains", &safe)
    );

    admin
        .post(
            "/console/clusters/prod/nodes/web-1/remove",
            &[("step", "confirm"), ("destroyed", "on")],
        )
        .says(200, &["No receipt waits"]);
    assert!(service.json("node list prod --all")["items"][0]["gone_at"].is_string());
}

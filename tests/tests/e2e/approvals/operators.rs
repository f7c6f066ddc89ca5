//! Clusters that hold their operators to approval.

use keyvouch_tests::console::Visitor;
use keyvouch_tests::{Key, Service, user};
use serde_json::json;

use super::{Bearer, state};
use crate::ssh::fleet::{claim, prod, short_grants};
use crate::support::credentials::with_role;
use crate::support::member::Member;
use crate::support::team::{Typist, text};

fn operators(service: &Service) -> [Member; 2] {
    ["ann", "bob"].map(|name| with_role(service, name, "operator"))
}

#[apply(on_both_engines!)]
fn an_operators_short_grants_need_another_and_break_glass_stays() {
    let service = &prod();
    let (node, safe_key) = (claim(service, "web-1", "127.0.0.1:22"), Key::ed25519());
    service.grant(&safe_key, json!({ "break_glass": true }));
    let members = operators(service);
    let [ann, bob] = members.each_ref().map(|member| Bearer(service, member.token()));
    ann.short_grant("web-1").expect(201);
    members[0].types("cluster set prod --require-approval").fails_with("role admin");
    service.does("cluster set prod --require-approval");
    members[0].types("cluster set prod --require-approval=false").fails_with("role admin");
    assert!(short_grants(service).is_empty() && node.admits(&safe_key.line()));
    assert_eq!(service.lists("access --person ann --via role", "approvals"), ["1"]);

    let token =
        Bearer(service, members[0].types("token create t --role operator").ok().trim().into());
    Bearer(service, service.token.clone())
        .short_grant("web-1")
        .refused(403, "needs approval by another operator");
    for caller in [&ann, &token] {
        caller.short_grant("web-1").expect(403);
        let id = caller.asks(json!({}));
        ann.decides(&id, "approve").refused(403, "their own");
        bob.decides(&id, "approve").expect(200);
        caller.short_grant("web-1").expect(201);
    }
    let for_another =
        json!({ "nodes": ["web-1"], "account": user(), "public_key": Key::numbered(1) });
    ann.post("short-grants", for_another).refused(403, "not registered on you");
}

#[apply(on_both_engines!)]
fn standing_access_is_made_once_and_only_as_approved() {
    let service = &prod();
    let node = claim(service, "web-1", "127.0.0.1:22");
    let [ann, bob] = operators(service);
    let brief = service.grant(&Key::ed25519(), json!({ "ttl": "1h" }));
    service.does("cluster set prod --require-approval");
    let add = |terms: serde_json::Value| {
        let mut grant = json!({ "public_key": Key::numbered(1), "account": user(), "ttl": "1h" });
        grant.as_object_mut().unwrap().extend(terms.as_object().unwrap().clone());
        service.call_as(&ann.token(), "POST", "/v1/clusters/prod/keys", Some(&grant))
    };
    let id = text(&add(json!({})).expect(403)["request"]);
    assert_eq!(add(json!({})).expect(403)["request"], id);
    assert!(!node.admits(&Key::numbered(1)));
    let page = Visitor::with_token(service, &bob.token()).get(&format!("/console/requests/{id}"));
    page.says(200, &["to give access", &format!("key.add: account {}", user())]);
    bob.does(&format!("request approve {id}"));
    for other in [
        json!({ "ttl": "2h" }),
        json!({ "ttl": null }),
        json!({ "account": "other" }),
        json!({ "break_glass": true }),
    ] {
        assert_ne!(add(other).expect(403)["request"], id);
    }
    let made = add(json!({})).expect(201);
    assert!(node.admits(&Key::numbered(1)));
    assert_eq!(state(service, &id), "used");
    ann.does(&format!("key remove prod {}", text(&made["id"])));
    add(json!({})).expect(403);

    let until =
        |time: &str| add(json!({ "ttl": null, "expires_at": format!("2099-01-01T00:00:{time}Z") }));
    bob.does(&format!("request approve {}", text(&until("00").expect(403)["request"])));
    until("05").expect(403);
    until("00").expect(201);

    // A label is approved with the grants that it brings, and a denial is told instead of asking again.
    service.grant(&Key::ed25519(), json!({ "nodes": "role=web" }));
    let label = || ann.types("node label prod web-1 role=web");
    let newest = || service.lists("request list --limit 1", "id").remove(0);
    label().fails_with("needs approval");
    assert!(
        bob.types(&format!("request approve {}", newest()))
            .ok()
            .contains("which brings onto web-1 the grant: account")
    );
    service.grant(&Key::ed25519(), json!({ "nodes": "role=web" }));
    label().fails_with("needs approval");
    bob.does(&format!("request deny {} --reason no", newest()));
    label().fails_with("bob denied the request");

    let file = ann.home.path().join("access.yaml");
    std::fs::write(&file, "clusters: {prod: {grants: [{person: ann, account: root}]}}").unwrap();
    for line in [
        "grant add prod --person ann --account root --on-request",
        &format!("key set prod {brief} --never-expires"),
        "node label prod web-1 role=dev",
        "node set prod web-1 --ssh-address 127.0.0.1:5432",
        "node rename prod web-1 dev-1",
        "role add operator --person ann --cluster prod --ttl 1d",
        "cluster set prod --end-connections never",
        "ssh-settings prod --jump-account root",
        &format!("apply --yes {}", file.display()),
    ] {
        ann.types(line).fails_with("needs approval by another operator");
        let id = &service.lists("request list --limit 1", "id")[0];
        Bearer(service, bob.token()).decides(id, "approve").expect(200);
        ann.types(line).ok();
    }
    // What takes access away never waits.
    ann.does(&format!(
        "key set prod {brief} --ttl 1m\nkey set prod {brief} --nodes role=dev\ncluster set prod --end-connections ungranted\nkey remove prod {brief}\nrevoke --person bob --cluster prod"
    ));
}

#[test]
fn files_set_the_approvers_and_a_removed_group_approves_nothing() {
    let service = &prod();
    let [ann, bob] = operators(service).map(|member| Bearer(service, member.token()));
    let config = json!({
        "groups": { "leads": { "members": ["bob"] } },
        "clusters": { "dev": {
            "require_approval": true, "approvers": "leads",
            "grants": [{ "person": "ann", "account": "app", "on_request": true, "approvers": "leads" }],
        } },
    });
    service.post("/v1/config/apply", json!({ "config": config })).expect(200);
    assert_eq!(
        service.post("/v1/config/plan", json!({ "config": config })).expect(200)["changes"],
        json!([])
    );
    assert_eq!(service.json("cluster show dev")["approvers"], "leads");
    let id = ann.asks(json!({ "cluster": "dev" }));
    assert!(service.types("group remove leads").stderr.contains("nobody can until"));
    bob.decides(&id, "approve").refused(403, "not among them");
}

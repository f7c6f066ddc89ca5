//! What an auditor reads: the access review, and a cluster's audit trail.

use keyvouch_tests::root_or_skip;

use super::*;
use crate::revocation::pam::PamNode;
use crate::support::credentials::with_role;
use crate::support::member::Member;
use crate::support::operations::Safe;
use crate::support::team::{node_in, two_clusters};

#[apply(on_both_engines!)]
fn the_review_has_a_row_for_each_person_with_its_origin_and_their_own_last_use() {
    if !root_or_skip() {
        return;
    }
    let service = prod();
    let host = PamNode::start(&service);
    let (boss, operator) = (
        with_role(&service, "boss", "admin"),
        with_role(&service, "op", "operator --cluster prod"),
    );
    let [ann, _bob] = ["ann", "bob"].map(|name| Member::join(&service, name));
    ann.add_key();
    boss.does("group create sre\ngroup add-member sre ann bob");
    operator.does(&format!(
        "grant add prod --group sre --account {} --ttl 30d --reason =on-call",
        user()
    ));
    host.node.sync();
    assert!(host.sshd.admits(&ann.key));
    host.node.sync();
    let rows = || {
        let mut rows = service.json("review --cluster prod")["items"].as_array().unwrap().clone();
        rows.retain(|row| row["via"] == "group");
        <[Value; 2]>::try_from(rows).unwrap()
    };
    let [of_ann, of_bob] = rows();
    assert_eq!((&of_ann["person"], of_ann["keys"].as_array().unwrap().len()), (&json!("ann"), 2));
    assert!(
        text(&of_ann["granted_by"]).starts_with("person:op/")
            && text(&of_ann["member_added_by"]).starts_with("person:boss/")
    );
    assert!(
        of_ann["expires_at"].is_string()
            && of_ann["last_used_at"].is_string()
            && of_bob["last_used_at"].is_null()
    );
    assert_eq!(of_bob["use_recorded"], true);

    let _blind = Host::start(&service, "web-2", json!({}));
    assert_eq!(rows()[1]["use_recorded"], false);
    assert!(service.types("review --person bob").ok().contains("not recorded"));

    let csv = service.types("review --cluster prod --account other -o csv").ok();
    assert!(
        csv.starts_with("person,bot,token,cluster,account,via,")
            && csv.contains("\nop,,,prod,other,role,"),
        "{csv}"
    );
    let admin = console(&service);
    assert_eq!(admin.get("/console/review.csv?cluster=prod&account=other").html, csv);
    assert!(admin.get("/console/review.csv").html.contains(",'=on-call,"));
    admin.get("/console/review").says(200, &["added by boss", "Not recorded"]);
}

#[apply(on_both_engines!)]
fn a_clusters_trail_has_the_group_changes_and_bans_that_changed_access_to_it() {
    let service = two_clusters();
    let _node = node_in(&service, "prod", "web-1", json!({}));
    let [of_prod, of_test] =
        ["prod", "test"].map(|name| with_role(&service, name, &format!("viewer --cluster {name}")));
    let [_bob, _cat] = ["bob", "cat"].map(|name| Member::join(&service, name));
    service
        .does("cluster create secret\ngroup create sre\ngrant add prod --group sre --account root");
    let hidden = text(&service.json("grant add secret --person bob --account root")["id"]);
    let after = service.lists("audit list", "seq").pop().unwrap();
    let safe = Safe::with_backup_of(&service);
    service.does(
        "group add-member sre bob
         person suspend cat
         revoke --person bob --reason left
         group add-member sre prod
         group remove sre",
    );
    let actions = ["group.members", "revocation.create", "group.members", "group.remove"];
    let list = format!("audit list --after {after}");
    assert_eq!(service.lists(&format!("{list} --cluster prod"), "action"), actions);
    assert_eq!(of_prod.lists(&list, "action"), actions);
    assert!(of_test.lists(&list, "action").is_empty());
    let seen = of_prod.json(&list).to_string();
    assert!(
        seen.contains("left")
            && !seen.contains(&hidden)
            && service.json(&list).to_string().contains(&hidden)
    );
    assert!(of_prod.lists(&format!("{list} --about {hidden}"), "action").is_empty());

    let (service, _) = safe.replay(service);
    assert!(
        service
            .lists(&format!("{list} --cluster prod"), "action")
            .contains(&"group.members".into())
    );
}

#[test]
fn the_audit_filter_takes_today_an_actor_as_shown_and_exactly_one_person() {
    let service = prod();
    let [_ann, _joanna] = ["ann", "joanna"].map(|name| Member::join(&service, name));
    let admin = console(&service);
    let today = service.lists("audit list", "at").pop().unwrap()[..10].to_owned();
    let rows = |query: &str| admin.get(&format!("/console/audit?{query}")).rows();
    assert!(!rows(&format!("since={today}&until={today}")).is_empty());
    assert!(!rows("actor=ann").is_empty());
    assert!(admin.get("/console/people/ann").html.contains("/console/audit?person=ann"));
    let history = rows("person=ann");
    assert!(
        history.len() >= 2 && history.iter().all(|row| !row.contains("joanna")),
        "{history:#?}"
    );
}

#[test]
fn a_use_stays_unknown_for_the_time_when_a_node_had_no_hook_and_a_grant_for_tasks_says_so() {
    let service = prod();
    let host = Host::start(&service, "web-1", json!({}));
    service.grant(&Key::ed25519(), json!({}));
    host.node.sync();
    assert_eq!(service.lists("review", "use_recorded")[0], "false");
    let report = json!({ "records_logins": true });
    let credential = crate::support::scene::credential(&host.node);
    service.call_as(&credential, "POST", "/v1/node/report", Some(&report)).expect(204);
    std::thread::sleep(std::time::Duration::from_millis(2));
    service.grant(&Key::ed25519(), json!({}));
    assert_eq!(service.lists("review", "use_recorded")[..2], ["false", "true"]);

    service.does(
        "person add ann\ngrant add prod --person ann --account root --on-request --tasks-only",
    );
    for listing in ["review", "access"] {
        assert!(service.types(&format!("{listing} --person ann")).ok().contains("tasks only"));
    }
}

#[test]
fn removing_a_group_is_in_the_trail_of_a_cluster_where_it_ends_a_short_grant() {
    let service = prod();
    let (_host, ann) = (Host::start(&service, "web-1", json!({})), Member::join(&service, "ann"));
    service.does("group create sre\ngroup add-member sre ann\ngrant add prod --group sre --account root --on-request");
    let ask = json!({ "nodes": ["web-1"], "account": "root", "public_key": ann.key.line() });
    service.call_as(&ann.token(), "POST", "/v1/short-grants", Some(&ask)).expect(201);
    service.does("group remove sre");
    assert!(
        service
            .lists("audit list --cluster prod", "action")
            .ends_with(&["short_grant.end".into(), "group.remove".into()])
    );
}

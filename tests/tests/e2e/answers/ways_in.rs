//! Each kind of way in, as `access` and the console list it.

use keyvouch_tests::console::encoded;
use keyvouch_tests::root_or_skip;

use super::*;
use crate::revocation::pam::PamNode;
use crate::support::credentials::with_role;
use crate::support::member::Member;
use crate::support::team::{column, sorted, two_clusters};

#[apply(on_both_engines!)]
fn on_request_grants_and_roles_are_ways_in_until_their_holder_is_suspended() {
    let service = prod();
    let _host = Host::start(&service, "web-1", json!({}));
    let me = user();
    let (ann, bob) =
        (Member::join(&service, "ann"), with_role(&service, "bob", "operator --cluster prod"));
    with_role(&service, "vic", "viewer");
    service.does(&format!(
        "group create oncall
         group add-member oncall ann
         grant add prod --group oncall --account {me} --on-request
         bot create deploy
         grant add prod --bot deploy --account {me} --on-request"
    ));
    let holders = |flags: &str| {
        let ways = service.json(&format!("access {flags}"))["items"].take();
        let name = |way: &Value| {
            ["person", "bot", "note"]
                .iter()
                .find_map(|field| way[field].as_str())
                .unwrap()
                .to_owned()
        };
        sorted(
            ways.as_array()
                .unwrap()
                .iter()
                .map(|way| format!("{} {}", name(way), text(&way["via"])))
                .collect(),
        )
    };
    let all = ["admin role", "ann on_request", "bob role", "deploy on_request"];
    assert_eq!(holders(&format!("--account {me}")), all);
    assert_eq!(holders(&format!("--account {me} --node web-1")), all);
    assert_eq!(holders("--account other"), ["admin role", "bob role"]);
    assert_eq!(holders(&format!("--key {}", ann.key.file())), ["ann on_request"]);
    for person in [&ann, &bob] {
        person.does(&format!("ssh {me}@web-1 -- true"));
    }

    service.does("person suspend ann\nrevoke --person bob --cluster prod");
    assert_eq!(holders(&format!("--account {me} --via role")), ["admin role"]);
    assert_eq!(holders("--via on_request"), ["deploy on_request"]);
}

#[apply(on_both_engines!)]
fn a_node_that_is_cut_off_admits_what_its_old_list_does_until_it_hears() {
    let service = prod();
    let [removed, relabelled, kept, later] = [(); 4].map(|()| Key::ed25519());
    let grant = service.grant(&removed, json!({}));
    service.grant(&relabelled, json!({ "nodes": "role=web" }));
    service.grant(&kept, json!({}));
    let host = Host::start(&service, "web-1", json!({ "role": "web" }));
    host.cut_off();
    let brief = service.grant(&later, json!({}));
    service.does(&format!(
        "key remove prod {grant}\nkey remove prod {brief}\nnode label prod web-1 role=db"
    ));
    let via =
        |key: &Key| vias(&service, &format!("--node {} --key {}", host.id, key.file())).join(",");
    let keys = [&removed, &relabelled, &kept, &later];
    assert_eq!(keys.map(via), ["old_list", "old_list", "key", ""]);

    service.does("node remove prod web-1");
    assert_eq!(keys.map(via), ["old_list", "old_list", "old_list", ""]);
    assert_eq!(keys.map(|key| host.sshd.admits(key)), [true, true, true, false]);
    let until = service.lists("access --via old_list", "expires_at");
    assert_eq!(until, [(); 3].map(|()| text(&host.shown(&service)["list_expires_by"])));
    let admin = console(&service);
    admin
        .get(&format!("/console/clusters/prod/nodes/{}", host.id))
        .says(200, &["old list", &short(&removed), &short(&kept)]);
    admin
        .get(&format!("/console/keys/{}", encoded(&removed.fingerprint())))
        .says(200, &["old list", "on web-1"]);

    host.reconnect();
    assert_eq!(keys.map(via), [""; 4]);
    assert!(!host.sshd.admits(&kept));
}

#[apply(on_both_engines!)]
fn a_key_that_gets_in_through_a_ca_or_a_key_file_is_listed_and_its_logins_are_found() {
    if !root_or_skip() {
        return;
    }
    let service = prod();
    let host = PamNode::start(&service);
    let [ca, certified, stray, lapsed] = [(); 4].map(|()| Key::ed25519());
    service.grant(&ca, json!({ "options": "cert-authority" }));
    certified.certify(&ca, &user());
    fs::write(
        host.node.path("stray"),
        format!("{}\nexpiry-time=\"20200101\" {}", stray.line(), lapsed.line()),
    )
    .unwrap();
    host.node.helper(&["scan", "--save"]).ok();
    host.node.sync();
    assert_eq!([&certified, &stray, &lapsed].map(|key| host.sshd.admits(key)), [true, true, false]);
    let via = |key: &Key| vias(&service, &format!("--account {} --key {}", user(), key.file()));
    eventually("the logins have ended", || {
        host.node.sync();
        via(&certified) == ["key"] && via(&stray) == ["key_file"]
    });
    assert!(via(&lapsed).is_empty());
    assert_eq!(
        service.lists(&format!("access --key {}", certified.file()), "authority"),
        [ca.fingerprint()]
    );
    let admin = console(&service);
    for (key, way) in [(&certified, "with a certificate"), (&stray, "key file")] {
        admin.get(&format!("/console/keys/{}", encoded(&key.fingerprint()))).says(200, &[way]);
        let review = admin.post("/console/revoke", &[("public_key", key.line())]).says(200, &[way]);
        assert!(!review.text().contains("None."), "{}", review.text());
    }

    let ann = Member::join(&service, "ann");
    service.does(&format!("grant add prod --person ann --account {} --on-request", user()));
    let fresh = Key::ed25519();
    let request =
        json!({ "nodes": ["web-1"], "fresh_key": crate::support::credentials::fresh(&fresh) });
    service.call_as(&ann.token(), "POST", "/v1/short-grants", Some(&request)).expect(201);
    host.node.sync();
    assert!(host.sshd.admits(&fresh));
    host.node.sync();
    assert_eq!(
        service.lists(&format!("logins --key {}", ann.key.file()), "fingerprint"),
        [fresh.fingerprint()]
    );
    assert_eq!(
        ann.lists("logins", "fingerprint"),
        [fresh.fingerprint()],
        "she has no role, so sees only her own"
    );
}

#[test]
fn a_key_below_min_rsa_bits_is_called_granted_nowhere() {
    let service = two_clusters();
    let host = Host::start(&service, "web-1", json!({}));
    let weak = Key::generate(&["-t", "rsa", "-b", "2048"]);
    service.grant(&weak, json!({}));
    host.write_key_file(&[weak.line()]);
    let is_granted = || service.json("drift prod")["items"][0]["strays"][0]["granted"] == true;
    let export = || service.types(&format!("export prod --account {}", user()));
    assert!(is_granted() && export().ok().contains(&weak.line()));

    service.does("cluster set prod --min-rsa-bits 3072");
    assert!(!is_granted() && export().stdout.is_empty() && export().stderr.contains("2048"));
    host.write_key_file(&[]);
    assert!(!host.sshd.admits(&weak));
    assert!(vias(&service, &format!("--key {}", weak.file())).is_empty());
    assert_eq!(
        service.json(&format!("revoke {} --cluster test", weak.file()))["still_works"],
        json!([])
    );
}

#[test]
fn the_last_break_glass_key_is_the_last_that_works() {
    let service = prod();
    let _node = Node::enrolled(&service, "web-1");
    let weak = Key::generate(&["-t", "rsa", "-b", "2048"]);
    let [strong, elsewhere] = [(); 2].map(|()| Key::ed25519());
    service.grant(&weak, json!({ "break_glass": true }));
    service.grant(&elsewhere, json!({ "break_glass": true, "nodes": "role=db" }));
    service.does(&format!("person add ann\nperson key add {} --person ann", strong.file()));
    service.does(&format!(
        "grant add prod --person ann --account root --break-glass\nrevoke {} --cluster prod",
        strong.file()
    ));
    service
        .types("cluster set prod --min-rsa-bits 3072")
        .fails_with("no break-glass key is that strong");
    service.types(&format!("revoke {}", weak.file())).fails_with("last break-glass key");
    service.does(&format!("revoke {}", elsewhere.file()));
}

#[apply(on_both_engines!)]
fn an_answer_says_that_it_leaves_out_the_key_files_of_a_node_until_that_is_scanned() {
    let service = prod();
    let node = Node::enrolled(&service, "web-1");
    let _sshd = Sshd::start_with(&node, "", &[]);
    let caveat = "leaves out key files on nodes that were never scanned";
    assert!(service.types("access --node web-1").stderr.contains(caveat));
    assert!(!service.types("access --via group").stderr.contains(caveat));
    node.helper(&["scan", "--save"]).ok();
    node.sync();
    assert!(!service.types("access").stderr.contains(caveat));
}

#[test]
fn a_view_says_when_it_leaves_out_clusters_or_its_person_is_revoked() {
    let service = two_clusters();
    let (operator, _ann) =
        (with_role(&service, "op", "operator --cluster test"), Member::join(&service, "ann"));
    service.does("grant add prod --person ann --account root");
    let ran = operator.types("access --person ann");
    assert!(
        ran.stdout.is_empty() && ran.stderr.contains("leaves out clusters that you may not view"),
        "{ran:#?}"
    );
    assert!(
        operator.json("review")["left_out"].is_string()
            && service.json("review")["left_out"].is_null()
    );
    let page = Visitor::with_token(&service, &operator.token()).get("/console/people/ann");
    assert!(
        !page.says(200, &["leaves out clusters that you may not view"]).text().contains("Nowhere")
    );
    service.does("revoke --person ann");
    console(&service)
        .get("/console/people/ann")
        .says(200, &["Revoked in all clusters", "they are revoked"]);
}

#[apply(on_both_engines!)]
fn pages_of_any_size_hold_the_same_ways_and_no_more_than_they_must() {
    let service = two_clusters();
    let host = Host::start(&service, "web-1", json!({}));
    service.grant_numbered(0..5);
    service.does("group create all\ngrant add prod --group all --account a\ngrant add test --group all --account a --on-request");
    for number in 0..6 {
        service.does(&format!("person add p{number}\ngroup add-member all p{number}"));
        for key in [100, 200] {
            let key = json!({ "public_key": Key::numbered(key + number) });
            service.post(&format!("/v1/people/p{number}/keys"), key).expect(201);
        }
    }
    host.write_key_file(&[Key::numbered(50), Key::numbered(51)]);
    service.does("group remove-member all p0 p1\nnode label prod web-1 a=b");
    for filter in ["", "&node=web-1"] {
        let all =
            service.get(&format!("/v1/access?limit=1000{filter}")).expect(200)["items"].take();
        assert!(
            ["key", "group", "role", "key_file", "old_list"]
                .iter()
                .all(|via| column(&all, "via").contains(&via.to_string()))
        );
        for limit in [1, 3] {
            let (mut paged, mut after) = (Vec::new(), Some(String::new()));
            while let Some(cursor) = after {
                let page =
                    service.get(&format!("/v1/access?limit={limit}{filter}{cursor}")).expect(200);
                assert!(page["items"].as_array().unwrap().len() <= limit + 1);
                paged.extend_from_slice(page["items"].as_array().unwrap());
                after = page["next"].as_str().map(|next| format!("&after={next}"));
            }
            assert_eq!(json!(paged), all);
        }
    }
}

//! A form that is sent twice, late, or by another browser.

use keyvouch_tests::console::{Shown, Visitor, encoded, run_sql};
use keyvouch_tests::{Key, Service};
use serde_json::json;

use super::{NO_FIELDS, admin_at_prod, command, run_proof, signed_in_person, token};
use crate::support::team::Typist;

const ADD_NODES: &str = "/console/clusters/prod/add-nodes";

#[apply(on_both_engines!)]
fn a_form_that_is_sent_many_times_at_once_makes_one_token_and_shows_it_to_each() {
    let (service, admin) = admin_at_prod();
    let fields = [("once", admin.get(ADD_NODES).value_of("once"))];
    let send = || command(&admin.post(ADD_NODES, &fields).says(200, &["Copy it now"]));
    let shown = std::thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(send)).map(|it| it.join().unwrap())
    });
    assert!(shown.iter().all(|token| *token == shown[0]), "{shown:?}");
    assert_eq!(service.lists("join-token list prod", "id").len(), 1);

    // The same form with other values, as after going back, is another change.
    admin.post(ADD_NODES, &[fields[0].clone(), ("uses", "1".into())]).says(200, &["Copy it now"]);
    assert_eq!(service.lists("join-token list prod", "id").len(), 2);
}

#[test]
fn an_answers_secret_is_only_for_its_browser_and_for_ten_minutes() {
    let service = Service::on_sqlite(&[]).and_prod(json!({}));
    let [admin, other] = [(); 2].map(|()| Visitor::with_token(&service, &service.token));
    let sent = Shown::to(admin.form(ADD_NODES, NO_FIELDS));
    let (path, secret) = (sent.header("location"), command(&admin.get(sent.header("location"))));
    other.get(path).says(404, &["another sign-in"]);
    for file in ["keyvouch.db", "keyvouch.db-wal"] {
        let stored = std::fs::read(service.data_dir().join(file)).unwrap();
        assert!(!String::from_utf8_lossy(&stored).contains(&secret));
    }
    run_sql(&service, "UPDATE sent_forms SET created_at = created_at - 600000");
    assert!(!admin.get(path).says(200, &["no longer shown"]).html.contains(&secret));
}

#[test]
fn a_review_opens_only_in_its_own_browser_and_on_its_own_page() {
    let (service, admin) = admin_at_prod();
    let sent = Shown::to(admin.form("/console/invite", &[("person", "secret-hire")]));
    let path = sent.header("location");
    admin.get(path).says(200, &["Nothing has changed yet", "secret-hire"]);
    let other = Visitor::with_token(&service, &service.token);
    for page in [other.get(path), admin.get(&path.replace("/invite", "/add-role"))] {
        assert!(!page.says(200, &[]).html.contains("secret-hire") && !path.contains("secret-hire"));
    }
}

#[test]
fn a_form_after_the_sign_ins_end_says_whether_its_change_was_made() {
    let (service, _) = admin_at_prod();
    let (id, secret) = token(&service, "operator", None);
    let (visitor, path) =
        (Visitor::with_token(&service, &secret), format!("/console/tokens/{id}/remove"));
    let fields = [("once", visitor.get(&path).value_of("once")), ("step", "confirm".into())];
    for _ in 0..2 {
        visitor.post(&path, &fields).says(200, &["Token ended"]);
        assert!(!visitor.is_signed_in());
    }
    visitor.post(ADD_NODES, NO_FIELDS).says(401, &["Nothing was done"]);
    assert_eq!(service.lists("join-token list prod", "id"), [""; 0]);
}

#[test]
fn a_removed_key_can_be_registered_again_with_a_signature_as_a_terminal_shows_it() {
    let (service, _) = admin_at_prod();
    let (ann, key) =
        (Visitor::with_token(&service, &signed_in_person(&service, "ann").1), Key::ed25519());
    let register = |mangle: &dyn Fn(String) -> String| {
        let path = "/console/people/ann/add-key";
        let review = ann.post(path, &[("public_key", key.line())]);
        let fields = [
            ("public_key", key.line()),
            ("challenge", review.value_of("challenge")),
            ("signature", mangle(run_proof(&command(&review), &key))),
            ("step", "confirm".into()),
        ];
        assert_eq!(ann.post(path, &fields).header("location"), "/console/me");
        ann.get("/console/me").says(200, &[&key.fingerprint()[..19]]);
    };
    register(&|signature| format!("{signature}ann@laptop:~$ "));
    let removal = format!("/console/people/ann/keys/{}/remove", encoded(&key.fingerprint()));
    ann.post(&removal, &[("step", "confirm")]);
    assert!(!ann.get("/console/me").text().contains(&key.fingerprint()[..19]));
    register(&|signature| format!("    {}", signature.replace('\n', "  \n    ")));
}

#[test]
fn signing_out_ends_a_sign_in_that_was_made_for_the_browser() {
    let service = Service::start(&[]);
    let ((key, _), stranger) = (signed_in_person(&service, "ann"), Visitor::stranger(&service));
    let page = stranger.get("/console/sign-in?with=key");
    let proof = [
        ("challenge", page.value_of("challenge")),
        ("signature", run_proof(&command(&page), &key)),
    ];
    let ann = stranger.signed_in_by(&stranger.post("/console/sign-in", &proof));
    assert_eq!(service.lists("sign-in list", "id").len(), 2);
    ann.post("/console/sign-out", NO_FIELDS);
    assert_eq!(service.lists("sign-in list", "id").len(), 1);
}

#[test]
fn a_form_that_was_opened_before_anothers_change_does_not_undo_it() {
    let ((service, admin), path) = (admin_at_prod(), "/console/clusters/prod/settings/change");
    let send = |seen: &str| {
        admin.post(path, &[("seen", seen), ("require_approval", "false"), ("step", "confirm")])
    };
    let seen = admin.get(path).value_of("seen");
    service.does("cluster set prod --require-approval");
    send(&seen).says(409, &["has changed this since"]);
    assert_eq!(service.json("cluster show prod")["require_approval"], true);
    send(&admin.get(path).value_of("seen"));
    assert_ne!(service.json("cluster show prod")["require_approval"], true);
}

#[test]
fn a_proof_gets_its_cookie_again_only_for_a_second_click() {
    let service = Service::on_sqlite(&[]);
    let ((key, _), stranger) = (signed_in_person(&service, "ann"), Visitor::stranger(&service));
    let page = stranger.get("/console/sign-in?with=key");
    let mut proof = Vec::from(["challenge", "once"].map(|name| (name, page.value_of(name))));
    proof.push(("signature", run_proof(&command(&page), &key)));
    let cookie = || stranger.post("/console/sign-in", &proof).header("set-cookie").to_owned();
    let first = cookie();
    assert!(!first.is_empty() && cookie() == first);
    run_sql(&service, "UPDATE sign_ins SET created_at = created_at - 30000");
    assert_eq!(cookie(), "");
}

#[test]
fn a_review_lists_what_begins_and_is_shown_again_if_that_has_changed() {
    let ((service, admin), path) = (admin_at_prod(), "/console/groups/interns/add-members");
    signed_in_person(&service, "fay");
    service.does("group create interns");
    let confirm = |review: &Shown| {
        admin.post(
            path,
            &[("people", "fay"), ("gains", &review.value_of("gains")), ("step", "confirm")],
        )
    };
    let harmless = admin.post(path, &[("people", "fay")]);
    service.does("grant add prod --group interns --account root");
    let again = confirm(&harmless).says(409, &["other access than you reviewed", "root"]);
    assert_eq!(service.json("group show interns")["members"], 0);

    let begins = |page: Shown| page.between("Access that begins</h2>", "</table>").concat();
    let invitation = [("person", "fay"), ("group", "interns"), ("existing", "on")];
    assert!(
        begins(admin.post("/console/invite", &invitation).says(200, &["at once"])).contains("root")
    );
    confirm(&again);
    assert_eq!(service.json("group show interns")["members"], 1);
    assert!(
        begins(admin.post("/console/people/fay/add-key", &[("public_key", Key::numbered(1))]))
            .contains("root")
    );
}

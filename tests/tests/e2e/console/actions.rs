//! Forms: each previews its change, makes it as the API would, and shows a working CLI command.

use std::process::Command;

use keyvouch_tests::console::{Shown, Visitor, encoded};
use keyvouch_tests::{Key, Node, Run, Service, binary};
use serde_json::{Value, json};

use super::{admin_at_prod, checkpoint, command, run_proof, signed_in_person, text};

fn confirm(visitor: &Visitor, path: &str, fields: &[(&str, &str)]) -> Shown {
    visitor.post(path, &[fields, &[("step", "confirm")]].concat())
}

fn last_record(service: &Service) -> Value {
    let mut records = service.get("/v1/audit?limit=1000").expect(200)["items"].take();
    records.as_array_mut().unwrap().pop().unwrap()
}

/// Runs the command line that a page shows, in a shell, as the admin.
#[track_caller]
fn run_equivalent(service: &Service, page: &Shown, key: &Key) -> Value {
    let shown = page.between("<pre>", "</pre>").pop().unwrap().replace("KEY.pub", key.file());
    let line = shown.replacen("keyvouch", "\"$0\" -o json", 1);
    let (own, mut shell) = (service.command(), Command::new("sh"));
    shell.env_clear().envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let ran = shell.args(["-c", &line]).arg(binary("keyvouch")).run().ok();
    serde_json::from_str(&ran).unwrap_or_default()
}

#[test]
fn a_form_and_its_command_line_make_the_same_grant_and_are_audited_alike() {
    let (service, admin) = admin_at_prod();
    let key = Key::ed25519();
    service.cli(&["person", "add", "o'neil $x"]).ok();
    let terms = [
        ("nodes", "role=web,zone!=b"),
        ("options", "command=\"echo 'a' $HOME\""),
        ("reason", "-x; `id`"),
        ("break_glass", "on"),
        ("account", "-core"),
        ("person", "o'neil $x"),
    ];
    let line = key.line();
    for (path, more, action) in
        [("add-key", &[("public_key", &*line)][..], "key.add"), ("add-grant", &[], "grant.add")]
    {
        let (path, fields) =
            (format!("/console/clusters/prod/{path}"), [&terms[..], more].concat());
        let before = checkpoint(&service);
        let review = admin.post(&path, &fields).says(200, &["Nothing has changed yet", "-x; `id`"]);
        assert_eq!(checkpoint(&service), before);
        // The review page carries every field forward, so nothing has to be typed again.
        let carried = Vec::from_iter(fields.iter().map(|(name, _)| (*name, review.value_of(name))));
        confirm(
            &admin,
            &path,
            &Vec::from_iter(carried.iter().map(|(name, value)| (*name, &**value))),
        )
        .says(200, &[]);
        let record = last_record(&service);
        assert_eq!(record["action"], action);
        assert_eq!(record["actor"], service.get("/v1/whoami").expect(200)["actor"]);
        assert!(record["address"].is_string() && record["detail"].to_string().contains("-x; `id`"));
        // The equivalent command finds that the grant already exists.
        let again = run_equivalent(&service, &review, &key);
        assert!(again["created"] == false || again["created"] == 0, "{again}");
    }
}

#[test]
fn a_refused_form_keeps_what_was_typed_and_marks_the_field() {
    let (service, admin) = admin_at_prod();
    let (line, revoked) = (Key::numbered(1), Key::numbered(2));
    service.revoke(&revoked);
    let before = checkpoint(&service);
    for (path, field, value, cause) in [
        ("add-key", "public_key", "ssh-ed25519", "key"),
        ("add-key", "public_key", &revoked, "is revoked"),
        ("add-key", "account", "a b", "one exact login name"),
        ("add-key", "options", "no-such-option", "no-such-option"),
        ("add-key", "nodes", "web", "KEY=VALUE"),
        ("add-grant", "person", "nobody", "no person nobody"),
        ("add-nodes", "label", "role", "KEY=VALUE"),
        ("add-nodes", "uses", "0", "1 or more"),
    ] {
        let fields = [("public_key", &*line), ("account", "core"), ("ttl", "8h"), (field, value)];
        let path = format!("/console/clusters/prod/{path}");
        for page in [admin.post(&path, &fields), confirm(&admin, &path, &fields)] {
            let marked = page.between(&format!("<p class=\"fault\" id=\"{field}-about\">"), "</p>");
            assert!(
                page.status >= 400 && marked.concat().contains(cause),
                "{field}: {}",
                page.text()
            );
            assert_eq!(page.html.matches("aria-invalid").count(), 1);
            assert!(page.html.contains("value=\"8h\"") && page.html.contains(value), "{field}");
        }
    }
    assert_eq!(checkpoint(&service), before);
}

#[test]
fn a_removal_first_shows_whom_it_affects() {
    let (service, admin) = admin_at_prod();
    let (key, _node) = (Key::ed25519(), Node::enrolled(&service, "web-1"));
    let (own, _) = signed_in_person(&service, "ann");
    let to_key = service.grant(&key, json!({ "person": "bob" }));
    let to_ann =
        service.post("/v1/clusters/prod/grants", json!({ "person": "ann", "account": "core" }));
    let to_ann = text(&to_ann.expect(201)["id"]);
    let token = text(&service.get("/v1/clusters/prod/join-tokens").expect(200)["items"][0]["id"]);

    let page = admin.get("/console/clusters/prod/nodes/web-1/remove");
    assert_eq!(page.rows().len(), 3, "two grants and the admin's role: {}", page.text());
    for (thing, api, shown) in [
        (format!("grants/{to_key}"), format!("keys/{to_key}"), &key.fingerprint()[..19]),
        (format!("grants/{to_ann}"), format!("grants/{to_ann}"), &own.fingerprint()[..19]),
        (format!("join-tokens/{token}"), format!("join-tokens/{token}"), "1 node"),
        ("nodes/web-1".into(), "nodes/web-1".into(), "break-glass keys only"),
    ] {
        let (path, api) =
            (format!("/console/clusters/prod/{thing}/remove"), format!("/v1/clusters/prod/{api}"));
        let review = admin.get(&path).says(200, &[shown]);
        admin.post(&path, super::NO_FIELDS).says(200, &["Nothing has changed yet"]);
        service.get(&api).expect(200);
        if thing.ends_with(&to_ann) {
            run_equivalent(&service, &review, &key);
        } else {
            confirm(&admin, &path, &[]).says(200, &["removed"]);
        }
        service.get(&api).expect(404);
    }
}

#[test]
fn the_last_break_glass_key_and_an_unseen_fingerprint_each_need_a_tick() {
    let (service, admin) = admin_at_prod();
    let (safe, unseen) = (Key::ed25519(), Key::ed25519());
    service.grant(&safe, json!({ "break_glass": true }));
    for (key, tick, warning) in
        [(&safe, "force", "the last break-glass key"), (&unseen, "unseen", "never seen this key")]
    {
        let (before, fingerprint) = (checkpoint(&service), key.fingerprint());
        let fields = [("public_key", &*fingerprint), ("cluster", "prod")];
        admin
            .post("/console/revoke", &fields)
            .says(200, &[warning, &format!("--cluster prod --{tick}")]);
        let unticked = confirm(&admin, "/console/revoke", &fields);
        assert!(
            unticked.status >= 400
                && unticked.html.contains(&format!("class=\"fault\" id=\"{tick}-about\""))
        );
        assert_eq!(checkpoint(&service), before);
        let done = confirm(&admin, "/console/revoke", &[fields[0], fields[1], (tick, "on")]);
        admin.get(done.header("location")).says(200, &[&fingerprint]);
        admin
            .get(&format!("/console/keys/{}", encoded(&fingerprint)))
            .says(200, &["Revoked in prod"]);
    }
}

#[apply(on_both_engines!)]
fn offboarding_shows_what_ends_what_still_works_and_what_they_made() {
    let (service, admin) = admin_at_prod();
    let (key, secret) = signed_in_person(&service, "ann");
    service.post("/v1/clusters", json!({ "name": "lab" })).expect(201);
    for cluster in ["prod", "lab"] {
        service
            .cli(&[
                "grant",
                "add",
                cluster,
                "--person",
                "ann",
                "--account",
                &format!("{cluster}-user"),
            ])
            .ok();
    }
    service.cli(&["role", "add", "operator", "--person", "ann"]).ok();
    let ann = Visitor::with_token(&service, &secret);
    let made = ann
        .post("/console/clusters/prod/add-nodes", &[("label", "role=web, zone=a"), ("uses", "1")]);
    Node::blank().enroll(&[&service.url], &command(&made), "web-1").ok();
    assert_eq!(
        service.get("/v1/clusters/prod/nodes/web-1").expect(200)["labels"],
        json!({ "role": "web", "zone": "a" })
    );
    ann.post("/console/clusters/prod/add-nodes", super::NO_FIELDS).says(200, &["Copy it now"]);
    let for_another = [("public_key", &*Key::numbered(7)), ("account", "app")];
    confirm(&ann, "/console/clusters/prod/add-key", &for_another);
    let attributed = Key::ed25519();
    service.grant(&attributed, json!({ "person": "ann" }));
    service.grant(&attributed, json!({ "account": "unlabelled" }));

    let review = admin
        .post("/console/people/ann/offboard", &[("cluster", "prod")])
        .says(200, &["bans 2 keys"]);
    let text = review.text();
    let places = [
        "Access that ends",
        "prod-user",
        "unlabelled",
        "Access that remains",
        "lab-user",
        "What stops with them",
        "join token",
        "What they made",
    ];
    assert!(places.map(|words| text.find(words).expect(words)).is_sorted(), "{text}");
    assert_eq!(run_equivalent(&service, &review, &key)["cluster"], "prod");
    ann.get("/console/clusters/prod").says(403, &[]);
    let id = super::text(&service.get("/v1/revocations").expect(200)["items"][0]["id"]);
    let receipt = format!("/console/revocations/{id}");
    admin
        .get(&receipt)
        .says(200, &["remains elsewhere", "lab-user", "What they made", "… in prod"]);
    let viewer = Visitor::with_token(&service, &super::token(&service, "viewer", Some("prod")).1);
    let seen = viewer.get(&receipt).says(200, &[]).text();
    assert!(!seen.contains("lab") && !seen.contains("What they made"), "{seen}");

    let done = confirm(&admin, "/console/people/ann/offboard", &[]);
    admin.get(done.header("location")).says(200, &["All keys of ann"]);
    assert!(!ann.is_signed_in());
    admin
        .get("/console/people/ann")
        .says(200, &["Suspended", "Revoked in all clusters", "old list"]);
}

#[test]
fn a_person_with_no_role_looks_after_their_own_keys_and_must_prove_a_new_one() {
    let (service, _) = admin_at_prod();
    let ((first, secret), second) = (signed_in_person(&service, "ann"), Key::ed25519());
    service.cli(&["grant", "add", "prod", "--person", "ann", "--account", "core"]).ok();
    let (ann, path, line) =
        (Visitor::with_token(&service, &secret), "/console/people/ann/add-key", second.line());
    let review = ann.post(path, &[("public_key", &line)]).says(200, &[&second.fingerprint()]);
    let challenge = review.value_of("challenge");
    let register = |signature: &str| {
        confirm(
            &ann,
            path,
            &[("public_key", &line), ("challenge", &challenge), ("signature", signature)],
        )
    };
    register("").says(422, &["Is missing"]);
    register(&run_proof(&command(&review), &first)).says(422, &["Another key made it"]);
    assert_eq!(register(&run_proof(&command(&review), &second)).header("location"), "/console/me");

    let own = ann.get("/console/me").says(200, &["Where you can get in", "personal grant"]);
    assert_eq!(own.rows().len(), 4);
    for link in own
        .between("<a href=\"", "\"")
        .iter()
        .chain(&own.between("class=\"button primary\" href=\"", "\""))
    {
        ann.get(link).says(200, &[]);
    }
    let removal = format!("/console/people/ann/keys/{}/remove", encoded(&first.fingerprint()));
    assert_eq!(ann.get(&removal).says(200, &["you will be signed out"]).rows().len(), 1);
    confirm(&ann, &removal, &[]);
    assert!(!ann.is_signed_in());
    assert_eq!(
        service.get("/v1/people/ann").expect(200)["keys"][0]["fingerprint"],
        second.fingerprint()
    );
}

#[test]
fn a_review_says_that_a_grant_is_shadowed_or_a_key_revoked_already() {
    let (service, admin) = admin_at_prod();
    let (key, _) = signed_in_person(&service, "ann");
    service.cli(&["grant", "add", "prod", "--person", "ann", "--account", "core"]).ok();
    let fields = [("person", "ann"), ("account", "core"), ("options", "no-pty")];
    admin.post("/console/clusters/prod/add-grant", &fields).says(200, &["shadows this one"]);
    assert_eq!(admin.get("/console/clusters/prod/grants").rows().len(), 1);
    service.revoke(&key.line());
    admin.post("/console/revoke", &[("public_key", key.line())]).says(409, &["has been revoked"]);
}

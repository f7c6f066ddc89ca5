//! Tests that need a real browser. Each starts its own.

use std::fs;

use keylist::Digest;
use keylist::join::JoinToken;
use keyvouch_tests::console::{Sample, Stop, encoded};
use keyvouch_tests::{Key, Node, Service, Sshd, eventually, user};
use serde_json::json;

use super::browser::{Browser, DESKTOP, PHONE, axe_or_skip};
use super::{checkpoint, invitation, run_proof, text, token};

const TAB: &str = "\u{e004}";

#[test]
fn a_key_is_added_used_and_revoked_and_its_receipt_completes_by_itself() {
    let Some(browser) = Browser::start_or_skip() else { return };
    let settings = json!({ "refresh_after": "0s", "end_connections": "never" });
    let (service, key) = (Service::with_prod(settings), Key::ed25519());
    let (quick, slow) = (Node::enrolled(&service, "web-1"), Node::enrolled(&service, "web-2"));
    quick.set("timeout", "30s");
    let (sshd, _agent) = (Sshd::start(&quick), quick.start("agent"));
    assert!(!sshd.admits(&key));

    browser.sign_in(&service, &service.token);
    assert_eq!(
        browser.eval("[location.pathname, location.search, document.referrer, document.cookie]"),
        json!(["/console", "", "", ""])
    );
    browser.press("prod");
    browser.press("Add a key");
    browser.set("public_key", &fs::read_to_string(&key.public).unwrap());
    browser.set("account", &user());
    browser.set("ttl", "soon");
    browser.press("Review");
    let marked =
        "[...document.querySelectorAll('[aria-invalid]:focus')].map((f) => [f.name, f.value])";
    eventually("the refused field has the focus", || {
        browser.eval(marked) == json!([["ttl", "soon"]])
    });
    browser.set("ttl", "8h");
    browser.press("Review");
    let command = format!("keyvouch key add prod KEY.pub --account {} --ttl 8h", user());
    browser.shows(&[&key.fingerprint(), &command]);
    assert!(!sshd.admits(&key));
    browser.press("Add key");
    assert!(sshd.admits(&key));

    // Go from the search box to the revocation's review by keyboard alone.
    browser.type_keys(&format!("/{}", key.line()));
    browser.enter();
    while browser.eval("document.activeElement.textContent") != "Revoke" {
        browser.type_keys(TAB);
    }
    browser.enter();
    browser.eval("document.getElementById('reason').focus()");
    browser.type_keys("stolen");
    browser.enter();
    browser.shows(&["Access that ends", "key grant", "--reason stolen"]);
    assert!(sshd.admits(&key));

    browser.press("Revoke");
    browser.eval("window.isSamePage = true");
    eventually("the agent confirms", || browser.text().contains("Confirmed by 1 of 2 nodes"));
    assert!(!sshd.admits(&key));
    let pending = text(&browser.eval("document.querySelector('#pending tbody').innerText"));
    assert!(pending.contains("web-2") && pending.contains("UTC (in 7 days)"), "{pending}");
    let _agent = slow.start("agent");
    eventually("the receipt completes", || browser.text().contains("Confirmed by 2 of 2 nodes"));
    assert_eq!(
        browser.eval("[window.isSamePage, document.querySelector('#pending tr')]"),
        json!([true, null])
    );

    // A person registers a key with only a browser and ssh-keygen.
    let own = Key::ed25519();
    browser.press("Sign out");
    browser.set("secret", &invitation(&service, "ann"));
    browser.press("Continue");
    browser.set("public_key", &own.line());
    browser.press("Continue");
    let shown = text(&browser.eval("document.querySelector('pre').textContent"));
    browser.set("signature", &run_proof(&shown, &own));
    browser.press("Register and sign in");
    browser.shows(&["My keys", &own.fingerprint()[..19]]);
    // The one error is the refused form's status.
    let errors = browser.errors();
    assert!(errors.len() == 1 && errors[0].contains("422"), "{errors:#?}");
}

/// Leaves an element, an attribute or `window.planted` on any page that fails to escape it.
const MARKUP: &str =
    r#""'><b id=planted onclick=alert(1)>&amp;<img src=x onerror=window.planted=1>"#;

/// Puts [`MARKUP`] in every field that a user or node can set. Returns the pages that must show it.
fn plant_markup(service: &Service) -> Vec<String> {
    let create = |path: &str, body| service.post(&format!("/v1/{path}"), body).expect(201);
    let (account, person) = (MARKUP.replace(' ', "_"), format!("people/{}", encoded(MARKUP)));
    let line = |number| format!("{} {MARKUP}", Key::numbered(number));
    let options = format!("command=\"{}\"", MARKUP.replace('"', ""));
    create("people", json!({ "name": MARKUP, "login": account }));
    let own = create(&format!("{person}/keys"), json!({ "public_key": line(1) }));
    create("groups", json!({ "name": "sre" }));
    service.patch("/v1/groups/sre", json!({ "add": [MARKUP] })).expect(200);
    create("roles", json!({ "person": MARKUP, "role": "viewer" }));
    create("invitations", json!({ "person": MARKUP, "existing": true }));
    let grant = create(
        "clusters/prod/grants",
        json!({ "person": MARKUP, "own_account": true, "reason": MARKUP }),
    );
    let key = json!({ "public_key": line(2), "account": account, "person": MARKUP, "reason": MARKUP, "options": options });
    let key = create("clusters/prod/keys", key);
    let revoked = create("revocations", json!({ "public_key": line(3), "reason": MARKUP }));
    let lift = format!("/v1/revocations/{}/lift", text(&revoked["id"]));
    service.post(&lift, json!({ "reason": MARKUP })).expect(200);

    let join: JoinToken =
        service.join_token("prod", json!({ "labels": { "a": "b" } })).parse().unwrap();
    let enrolment = json!({ "name": "web-1", "credential": Digest::of("node") });
    service
        .call_as(&Digest(join.secret).to_string(), "POST", "/v1/node/enroll", Some(&enrolment))
        .expect(200);
    let now = keylist::Time::from(std::time::SystemTime::now());
    let stray = json!({ "account": MARKUP, "line": line(2), "source": MARKUP, "live": true });
    let login = json!({ "id": "l", "account": MARKUP, "fingerprint": key["fingerprint"], "grant": key["id"], "source": MARKUP, "started_at": now });
    for (route, body) in [
        ("report", json!({ "helper_version": MARKUP, "error": MARKUP })),
        ("logins", json!({ "events": [login] })),
        (
            "scan",
            json!({ "keyvouch_scan": 1, "node": "web-1", "scanned_at": now, "wired": true, "reads_krl": true, "strays": [stray], "gaps": [MARKUP] }),
        ),
    ] {
        assert!(
            service.call_as("node", "POST", &format!("/v1/node/{route}"), Some(&body)).status < 300
        );
    }
    let in_prod =
        ["map", "access", "keys", "grants", "logins", "nodes/web-1", "nodes/web-1/remove"];
    let mut paths = Vec::from(in_prod.map(|rest| format!("clusters/prod/{rest}")));
    paths.extend(
        [&key, &grant].map(|grant| format!("clusters/prod/grants/{}/remove", text(&grant["id"]))),
    );
    paths.extend(
        [&key, &own, &revoked].map(|key| format!("keys/{}", encoded(&text(&key["fingerprint"])))),
    );
    paths.extend(
        [
            "people",
            &person,
            &format!("{person}/offboard"),
            "revocations",
            "audit",
            "groups/sre",
            "roles",
        ]
        .map(String::from),
    );
    paths.extend([
        format!("revocations/{}", text(&revoked["id"])),
        format!("search?q={}", encoded(MARKUP)),
    ]);
    paths
}

#[test]
fn markup_stays_text_and_neither_a_viewer_nor_another_site_can_write() {
    let Some(browser) = Browser::start_or_skip() else { return };
    let service = Service::with_prod(json!({}));
    let paths = plant_markup(&service);
    let stop = |path: &str, form: &[(&'static str, &str)]| Stop {
        name: "",
        path: format!("/console/{path}"),
        form: form.iter().map(|&(name, value)| (name, value.into())).collect(),
    };
    let typed = format!("{} </textarea>{MARKUP}", Key::numbered(4));
    let forms = [
        stop(
            "clusters/prod/add-key",
            &[("public_key", &typed), ("account", "a"), ("reason", MARKUP)],
        ),
        stop(
            "clusters/prod/add-key",
            &[("public_key", &typed), ("account", "a"), ("nodes", MARKUP)],
        ),
        stop(&format!("people/{}/offboard", encoded(MARKUP)), &[("reason", MARKUP)]),
        stop("invite", &[("person", &format!("{MARKUP} 2"))]),
        stop("invitations", &[]),
        stop("clusters/prod/import", &[("file", &typed), ("account", "a"), ("reason", MARKUP)]),
    ];
    browser.sign_in(&service, &service.token);
    for stop in paths.iter().map(|path| stop(path, &[])).chain(forms) {
        browser.visit(&service, &stop);
        let planted =
            "[window.planted, document.querySelector('#planted, [onclick], [onerror], main img')]";
        assert_eq!(browser.eval(planted), json!([null, null]), "{}", stop.path);
        browser.shows(&["<b id=planted onclick=alert(1)>&amp;"]);
    }
    let errors = browser.errors();
    assert!(errors.len() == 1 && errors[0].contains("422"), "{errors:#?}");

    // A cross-origin page posts in the admin's browser. It even knows the CSRF token.
    let (before, csrf) =
        (checkpoint(&service), text(&browser.eval("document.querySelector('[name=csrf]').value")));
    let forged = format!(
        "<form method=post action='{}/console/new-cluster'><input name=name value=forged>\
         <input name=csrf value={csrf}><button>Win</button></form>",
        service.url
    );
    browser.open(&format!("data:text/html,{}", encoded(&forged)));
    browser.press("Win");
    browser.shows(&["Nothing was done"]);
    assert_eq!(checkpoint(&service), before);

    browser.sign_in(&service, &token(&service, "viewer", None).1);
    let others = ["", "clusters/prod", "clusters/prod/join-tokens"].map(String::from);
    for path in paths
        .iter()
        .chain(&others)
        .filter(|path| !path.ends_with("/remove") && !path.ends_with("/offboard"))
    {
        browser.visit(&service, &stop(path, &[]));
        let controls = browser.eval(
            "[...document.querySelectorAll('main a, main button')].filter((control) =>
                /\\/((add|new)-[\\w-]+|remove|offboard|revoke|invite|lift|rotate|change|import)(\\?|$)/.test(control.href)
                || control.matches('button') && !['Copy', 'Filter', 'Explain'].includes(control.textContent)
            ).map((control) => control.outerHTML)",
        );
        assert_eq!(controls, json!([]), "{path}");
        browser.shows(&["token:viewer"]);
    }
}

#[test]
fn axe_finds_nothing_serious_and_no_page_is_wider_than_a_phone() {
    let Some(axe) = axe_or_skip() else { return };
    let Some(browser) = Browser::start_or_skip() else { return };
    let sample = Sample::make(10, 8);
    let mut faults = Vec::new();
    // Pages share their colours, so each is checked in just one scheme, alternately.
    let mut schemes = ["light", "dark"].into_iter().cycle();
    let mut check = |name: &str| {
        let scheme = schemes.next().unwrap();
        browser.emulate(PHONE, scheme);
        if browser.eval("document.documentElement.scrollWidth > innerWidth") == true {
            faults.push(format!("{name} is wider than a phone"));
        }
        browser.emulate(DESKTOP, scheme);
        browser.devtools("Runtime.evaluate", json!({ "expression": format!("{axe};0") }));
        let found = browser.eval(
            "axe.run({ resultTypes: ['violations'], preload: false }).then(({ violations }) => violations
                .filter(({ impact }) => impact === 'serious' || impact === 'critical')
                .map(({ id, nodes }) => `${id}: ${nodes[0].html}`))",
        );
        faults.extend(
            found.as_array().unwrap().iter().map(|fault| format!("{name}, {scheme}: {fault}")),
        );
    };
    for path in ["sign-in?link=spent", "sign-in?with=key"] {
        browser.open(&format!("{}/console/{path}", sample.0.url));
        check(path);
    }
    browser.sign_in(&sample.0, &sample.0.token);
    for stop in sample.tour() {
        browser.visit(&sample.0, &stop);
        check(stop.name);
    }
    assert_eq!(browser.errors(), [""; 0]);
    browser.eval("document.querySelector('main').append(document.createElement('input'))");
    check("a page with a nameless field");
    assert!(faults.pop().is_some_and(|fault| fault.contains("nameless field")), "axe is blind");
    assert!(faults.is_empty(), "{faults:#?}");
}

//! The ways to sign in to the console, and how each sign-in ends.

use keyvouch_tests::console::{Shown, Visitor, run_sql};
use keyvouch_tests::{Key, Postgres, Run, Service, bare_command, eventually, scratch};
use serde_json::json;

use super::{
    NO_FIELDS, admin_at_prod, command, invitation, run_proof, signed_in_person, text, token,
};

const SIGN_IN: &str = "/console/sign-in";

fn link(service: &Service, token: &str) -> String {
    text(&service.call_as(token, "POST", "/v1/console-sign-ins", None).expect(201)["path"])
}

#[test]
fn a_link_works_once_and_leaves_its_secret_in_no_address_or_log() {
    let service = Service::start(&[]);
    let (printed, stranger) = (service.cli(&["console"]).ok(), Visitor::stranger(&service));
    let path = printed.trim().strip_prefix(&service.url).unwrap();
    let secret = path.rsplit('/').next().unwrap();
    // Neither a link preview nor a cross-site request uses the link up.
    for request in [
        stranger.request("HEAD", path),
        stranger.request("GET", path).header("sec-fetch-site", "cross-site"),
    ] {
        let answer = Shown::to(request);
        assert_eq!(
            [answer.header("location"), answer.header("set-cookie")],
            ["/console/sign-in?link=foreign", ""]
        );
    }
    assert!(!stranger.with_cookie(&format!("__Host-keyvouch={secret}")).is_signed_in());

    let answer = stranger.get(path);
    assert!(
        answer.header("set-cookie").ends_with("; Path=/; Secure; HttpOnly; SameSite=Lax"),
        "{answer:?}"
    );
    let admin = stranger.signed_in_by(&answer);
    admin.get("/console").says(200, &["No clusters yet"]);
    let again = stranger.get(path);
    assert_eq!(again.header("set-cookie"), "");
    stranger.get(again.header("location")).says(200, &["used already"]);

    let cookie = admin.cookie.split_once('=').unwrap().1;
    assert_eq!(stranger.get(&format!("/console/link/{cookie}")).header("set-cookie"), "");
    let audit = service.get("/v1/audit?action=sign-in.console").expect(200);
    assert_eq!(audit["items"].as_array().unwrap().len(), 2);
    for secret in [secret, cookie] {
        assert!(!service.daemon.log().contains(secret) && !audit.to_string().contains(secret));
        service.call_as(secret, "GET", "/v1/whoami", None).expect(401);
    }
}

#[test]
fn of_several_browsers_that_race_for_a_link_one_gets_in() {
    let service = Service::start(&[]);
    let (path, stranger) = (link(&service, &service.token), Visitor::stranger(&service));
    let winners = std::thread::scope(|scope| {
        let racers =
            [(); 8].map(|()| scope.spawn(|| !stranger.get(&path).header("set-cookie").is_empty()));
        racers.into_iter().map(|racer| racer.join().unwrap()).filter(|won| *won).count()
    });
    assert_eq!(winners, 1);
}

#[test]
fn a_link_lasts_a_minute_and_a_sign_in_twelve_hours() {
    let service = Service::on_sqlite(&[]);
    let (path, admin) =
        (link(&service, &service.token), Visitor::with_token(&service, &service.token));
    let age = |seconds: u32| {
        run_sql(
            &service,
            &format!("UPDATE console_sign_ins SET expires_at = expires_at - {seconds}000"),
        );
    };
    age(60);
    assert_eq!(
        Visitor::stranger(&service).get(&path).header("location"),
        "/console/sign-in?link=spent"
    );
    age(11 * 3600);
    assert!(admin.is_signed_in());
    age(3540);
    assert!(!admin.is_signed_in());
}

#[test]
fn a_sign_in_ends_with_the_credential_behind_it() {
    let (service, admin) = admin_at_prod();
    let ends_by = |token: &str, end: &dyn Fn()| {
        let (visitor, unused) = (Visitor::with_token(&service, token), link(&service, token));
        assert!(visitor.is_signed_in());
        end();
        assert!(!visitor.is_signed_in());
        assert_eq!(visitor.get(&unused).header("set-cookie"), "");
    };
    let (id, secret) = token(&service, "operator", None);
    ends_by(&secret, &|| {
        drop(
            service
                .command()
                .env("KEYVOUCH_TOKEN", &secret)
                .args(["console", "--sign-out"])
                .run()
                .ok(),
        )
    });
    ends_by(&secret, &|| drop(service.delete(&format!("/v1/tokens/{id}")).expect(204)));
    let (key, secret) = signed_in_person(&service, "ann");
    ends_by(&secret, &|| drop(service.revoke(&key.line())));
    ends_by(&signed_in_person(&service, "bob").1, &|| {
        drop(service.cli(&["revoke", "--person", "bob"]).ok())
    });
    ends_by(&signed_in_person(&service, "cat").1, &|| {
        drop(service.cli(&["person", "suspend", "cat"]).ok())
    });
    let secret = signed_in_person(&service, "dan").1;
    ends_by(&secret, &|| {
        drop(service.command().env("KEYVOUCH_TOKEN", &secret).arg("logout").run().ok())
    });

    let brief =
        service.post("/v1/tokens", json!({ "name": "brief", "role": "viewer", "ttl": "8s" }));
    let visitor = Visitor::with_token(&service, &text(&brief.expect(201)["token"]));
    eventually("the token has expired", || !visitor.is_signed_in());

    assert!(admin.post("/console/sign-out", NO_FIELDS).header("set-cookie").contains("Max-Age=0"));
    assert!(!admin.is_signed_in());
    service.get("/v1/whoami").expect(200);
}

#[test]
fn a_sign_in_gains_and_loses_roles_with_its_person_and_a_credential_has_twenty_at_most() {
    let (service, first) = admin_at_prod();
    let ann = Visitor::with_token(&service, &signed_in_person(&service, "ann").1);
    assert_eq!(ann.get("/console").header("location"), "/console/me");
    let role = service.post("/v1/roles", json!({ "person": "ann", "role": "viewer" })).expect(201);
    ann.get("/console/clusters/prod").says(200, &[]);
    service.delete(&format!("/v1/roles/{}", text(&role["id"]))).expect(204);
    ann.get("/console/clusters/prod").says(403, &["needs the role viewer"]);

    let later = [(); 20].map(|()| Visitor::with_token(&service, &service.token));
    assert!(!first.is_signed_in() && later[0].is_signed_in() && ann.is_signed_in());
}

#[test]
fn replicas_share_links_and_sign_ins_and_their_end() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    let first = Service::on(&postgres, &[]);
    let (second, (id, secret)) = (first.replica(), token(&first, "viewer", None));
    let (path, stranger) = (link(&first, &secret), Visitor::stranger(&second));
    let at_second = stranger.signed_in_by(&stranger.get(&path));
    let at_first = Visitor::stranger(&first).with_cookie(&at_second.cookie);
    assert!(at_first.is_signed_in());
    assert_eq!(at_first.get(&path).header("set-cookie"), "");
    first.delete(&format!("/v1/tokens/{id}")).expect(204);
    assert!(!at_second.is_signed_in());
}

#[test]
fn a_restore_brings_back_no_sign_in_or_link() {
    let (service, admin) = admin_at_prod();
    let (path, home) = (link(&service, &service.token), scratch());
    let backup = home.path().join("backup");
    service.on_host(&["backup", backup.to_str().unwrap()]).ok();
    let mut restore = bare_command(&home);
    restore
        .args(["restore", "--accept-loss", "--data-dir"])
        .args([home.path().join("data"), backup])
        .run()
        .ok();
    let restored = Service::in_directory(home, &[]);
    assert_eq!(restored.token, service.token);
    let visitor = Visitor::stranger(&restored).with_cookie(&admin.cookie);
    assert!(!visitor.is_signed_in());
    assert_eq!(visitor.get(&path).header("set-cookie"), "");
}

#[test]
fn an_invitation_registers_only_the_key_that_signs_and_that_key_signs_in_later() {
    let (service, key) = (Service::start(&[]), Key::ed25519());
    let (stranger, secret) = (Visitor::stranger(&service), invitation(&service, "ann"));
    let line = format!("{} ann@laptop", key.line());
    let send = |more: &[(&str, &str)]| {
        stranger.post(
            SIGN_IN,
            &[&[("secret", &*secret), ("step", "key"), ("public_key", &line)], more].concat(),
        )
    };
    stranger.post(SIGN_IN, &[("secret", &secret)]).says(200, &["Welcome, ann"]);
    let page = send(&[]).says(200, &[&key.fingerprint()]);
    let answer = |challenge: &str, signature: &str| {
        send(&[("challenge", challenge), ("signature", signature)])
    };
    let (challenge, signature) = (page.value_of("challenge"), run_proof(&command(&page), &key));

    let other = answer(&challenge, &run_proof(&command(&page), &Key::ed25519()))
        .says(422, &["Another key made it"]);
    assert_eq!(command(&other), command(&page));
    answer(&challenge, &signature[..100]).says(422, &["not a whole signature"]);
    assert_ne!(
        answer("AAAA", &signature).says(401, &["run the new one"]).value_of("challenge"),
        "AAAA"
    );
    assert_eq!(service.get("/v1/people/ann").expect(200)["keys"], json!([]));

    let ann = stranger.signed_in_by(&answer(&challenge, &signature.replace('\n', "\r\n")));
    ann.get("/console/me").says(200, &["My keys", "ann@laptop"]);
    stranger.post(SIGN_IN, &[("secret", &secret)]).says(401, &["used, expired or unknown"]);

    let page = stranger.get("/console/sign-in?with=key");
    let prove = |key| {
        [("challenge", page.value_of("challenge")), ("signature", run_proof(&command(&page), key))]
    };
    let unknown = Key::ed25519();
    stranger.post(SIGN_IN, &prove(&unknown)).says(401, &["is not registered on a person"]);
    stranger
        .signed_in_by(&stranger.post(SIGN_IN, &prove(&key)))
        .get("/console/me")
        .says(200, &["ann"]);
    stranger.post(SIGN_IN, &prove(&key)).says(401, &["run the new one"]);
}

#[test]
fn a_wrong_token_is_never_shown_again_and_many_are_slowed_but_a_right_one_is_not() {
    let service = Service::start(&[]);
    let (stranger, wrong) = (Visitor::stranger(&service), format!("{}0", service.token));
    let answer =
        stranger.post(SIGN_IN, &[("secret", &wrong)]).says(401, &["unknown, expired or removed"]);
    assert!(answer.html.contains("aria-invalid") && !answer.html.contains(&service.token));
    eventually("the address is slowed", || {
        stranger.post(SIGN_IN, &[("secret", &wrong)]).status == 429
    });
    assert!(Visitor::with_token(&service, &service.token).is_signed_in());
}

#[test]
fn a_link_that_changes_who_is_signed_in_says_so() {
    let (service, admin) = admin_at_prod();
    assert_eq!(admin.get(&link(&service, &service.token)).header("location"), "/console");
    let answer = admin.get(&link(&service, &signed_in_person(&service, "ann").1));
    let ann = admin.with_cookie(answer.header("set-cookie").split(';').next().unwrap());
    let landing = ann.get(ann.get(answer.header("location")).header("location"));
    landing.says(200, &["changed who you are signed in as, to ann"]);
}

#[test]
fn a_sign_in_leads_on_to_the_page_that_was_asked_for_and_to_no_other_site() {
    let service = Service::start(&[]);
    let stranger = Visitor::stranger(&service);
    let lands = |door: &str| {
        stranger.post(door, &[("secret", &service.token)]).header("location").to_owned()
    };
    let page = "/console/keys/SHA256%3Aa%2Fb";
    assert_eq!(lands(stranger.get(page).header("location")), page);
    for odd in [
        "//other.example",
        "/console/link/x",
        "/console/me/../link/x",
        "/console/me/%2E./link/x",
        "/console/me\\..",
        "/console/me\n",
    ] {
        let door = format!("{SIGN_IN}?to={}x", keyvouch_tests::console::encoded(odd));
        assert_eq!(lands(&door), "/console", "{odd}");
    }
}

//! Who may request a short grant, and what ends one.

use keyvouch_tests::{Key, Run, Service, user};
use serde_json::json;

use super::fleet::*;
use crate::support::team::of_grants;

/// With `-G`, ssh only prints its settings.
fn ask(person: &Person, arguments: &str) -> keyvouch_tests::Ran {
    person.says(&format!("ssh {arguments} -- -G"))
}

#[test]
fn an_on_request_grant_admits_no_key_but_passes_its_options_and_reason_on() {
    let service = prod();
    let web = Host::start(&service, "web-1", json!({}));
    let (ann, grant) =
        Person::on_request(&service, "ann", "--needs-reason --options command=\"id\"");
    assert!(!web.sshd.admits(&ann.key));
    assert_eq!(
        of_grants(service.says("access --cluster prod -o json").json()["items"].take()),
        json!([])
    );

    assert!(ann.says("ssh web-1 --reason INC-42 -- echo free").ok().starts_with("uid="));
    let record = audited(&service, "short_grant.add");
    assert!(record.contains("INC-42") && record.contains(&grant), "{record}");
}

#[test]
fn whatever_no_grant_allows_is_refused_with_its_cure() {
    let service = prod();
    let _nodes = ["web-1", "db-1"].map(|name| claim(&service, name, "unused.invalid:22"));
    let (ann, _) =
        Person::on_request(&service, "ann", "--max-ttl 10m --needs-reason --nodes name=web-1");
    ask(&ann, "web-1").fails_with("add --reason");
    ann.line("ssh web-1 --reason").args([" ", "--", "-G"]).run().fails_with("add --reason");
    ask(&ann, "web-1 --reason r --ttl 11m").fails_with("allows 10m at most");
    ask(&ann, "web-1 --reason r --ttl 0s").fails_with("`1s` or more");
    ask(&ann, "other@web-1 --reason r").fails_with("no on-request grant for other@web-1");
    ask(&ann, "db-1 --reason r").fails_with("no node `db-1` that you have a role or grant for");

    let bob = Person::join(&service, "bob");
    for key in [&Key::ed25519(), &bob.key] {
        ask(&ann, &format!("web-1 --reason r {}", dash_i(key))).fails_with("not registered on you");
    }
    ask(&bob, "web-1").fails_with("no role or grant");
    service.says("grant add prod --person bob --account ME --nodes name=db-1").ok();
    service.says("role add viewer --person bob").ok();
    ask(&bob, "web-1").fails_with("no on-request grant");
    service.says("cluster create test").ok();
    service.says("role add operator --person bob --cluster test").ok();
    ask(&bob, "web-1").fails_with("no on-request grant");
    assert_eq!(audited(&service, "short_grant.add"), "");

    ask(&ann, &format!("web-1 --reason r --ttl 10m {}", dash_i(&ann.key))).ok();
    assert_eq!(short_grants(&service).len(), 1);
}

#[apply(on_both_engines!)]
fn terms_that_would_go_unheeded_are_refused() {
    let service = prod();
    let _ann = Person::join(&service, "ann");
    for (field, value) in
        [("max_ttl", json!("1h")), ("needs_reason", json!(true)), ("tasks_only", json!(true))]
    {
        let grant = json!({ "person": "ann", "account": "root", field: value });
        service.post("/v1/clusters/prod/grants", grant).refused(422, "on_request");
    }
    let add = "grant add prod --person ann --account root --on-request --break-glass";
    service.says(add).fails_with("asking needs the service");
}

#[apply(on_both_engines!)]
fn a_short_grant_never_outlasts_its_on_request_grant() {
    let service = prod();
    let _web = claim(&service, "web-1", "unused.invalid:22");
    let (ann, grant) = Person::on_request(&service, "ann", "--ttl 20m");
    ask(&ann, &format!("web-1 --ttl 1h {}", dash_i(&ann.key))).ok();
    let basis = service.get(&format!("/v1/clusters/prod/grants/{grant}")).expect(200);
    assert_eq!(short_grants(&service)[0]["expires_at"], basis["expires_at"]);
}

#[test]
fn a_short_grant_dies_with_whatever_it_rests_on() {
    let service = prod();
    let web = claim(&service, "web-1", "unused.invalid:22");
    web.set("timeout", "60s");
    let endings = [
        ("grant", "grant remove prod ID"),
        ("grant", "group remove-member NAME NAME"),
        ("grant", "group remove NAME"),
        ("grant", "person suspend NAME"),
        ("grant", "person remove NAME"),
        ("grant", "person key remove KEY --person NAME"),
        ("role", "role remove ID"),
        ("role", "group remove-member NAME NAME"),
    ];
    for (number, (basis, ending)) in endings.into_iter().enumerate() {
        let name = format!("p{number}");
        let person = Person::join(&service, &name);
        service.says(&format!("group create {name}")).ok();
        service.says(&format!("group add-member {name} {name}")).ok();
        let add = match basis {
            "grant" => "grant add prod --account ME --on-request",
            _ => "role add operator --cluster prod",
        };
        let made = service.says(&format!("{add} --group {name} -o json")).json();
        ask(&person, &format!("ME@web-1 {}", dash_i(&person.key))).ok();
        let short = short_grants(&service).remove(0);
        assert!(web.admits(&person.key.line()));

        let ending = ending.replace("ID", made["id"].as_str().unwrap()).replace("NAME", &name);
        service.says(&ending.replace("KEY", &person.key.fingerprint())).ok();
        assert!(!web.admits(&person.key.line()), "{ending}");
        let ended = audited(&service, "short_grant.end");
        assert!(
            ["id", "fingerprint"]
                .iter()
                .all(|field| ended.contains(short[field].as_str().unwrap()))
        );
    }
}

#[test]
fn a_short_grant_dies_with_its_token_and_is_not_for_a_node_that_takes_the_name() {
    let service = prod();
    let (web, key) = (claim(&service, "web-1", "unused.invalid:22"), Key::numbered(0));
    web.set("timeout", "60s");
    let token = service.post("/v1/tokens", json!({ "name": "ci", "role": "operator" })).expect(201);
    let ask = json!({ "nodes": ["web-1"], "account": user(), "public_key": key });
    service
        .call_as(token["token"].as_str().unwrap(), "POST", "/v1/short-grants", Some(&ask))
        .expect(201);
    assert!(web.admits(&key));
    service.delete(&format!("/v1/tokens/{}", token["id"].as_str().unwrap())).expect(204);
    assert!(!web.admits(&key));

    service.post("/v1/short-grants", ask).expect(201);
    service.says("node remove prod web-1").ok();
    assert!(!claim(&service, "web-1", "unused.invalid:22").admits(&key));
}

#[test]
fn a_node_that_loses_the_grants_label_stops_admitting() {
    let service = prod();
    let web = Host::start(&service, "web-1", json!({ "role": "web" }));
    let (ann, _) = Person::on_request(&service, "ann", "--nodes role=web");
    ann.says(&format!("ssh web-1 {} -- true", dash_i(&ann.key))).ok();
    service.says("node label prod web-1 role=db").ok();
    assert!(!web.sshd.admits(&ann.key));
}

#[test]
fn someone_revoked_in_a_cluster_cannot_ask_there_through_their_group() {
    let service = prod();
    let _web = claim(&service, "web-1", "unused.invalid:22");
    service.says("group create sre").ok();
    service.says("grant add prod --group sre --account ME --on-request").ok();
    for name in ["ann", "bob"] {
        let person = Person::join(&service, name);
        service.says(&format!("group add-member sre {name}")).ok();
        ask(&person, "web-1").ok();
        let whom = if name == "ann" { "--person ann" } else { person.key.file() };
        service.says(&format!("revoke {whom} --cluster prod")).ok();
        ask(&person, "web-1").fails_with("revoked there");
    }
}

#[apply(on_both_engines!)]
fn only_a_new_key_that_has_signed_for_itself_counts_as_fresh() {
    let service = Service::with_prod(json!({}));
    let _web = claim(&service, "web-1", "unused.invalid:22");
    let ask = |key: &Key, signer: &Key| {
        let mut sign = std::process::Command::new("ssh-keygen");
        sign.args(["-Y", "sign", "-n", "keyvouch-fresh-key", "-f"]).arg(&signer.private);
        let fresh = json!({ "public_key": key.line(), "signature": sign.run_with(key.line().as_bytes()).ok() });
        service.post(
            "/v1/short-grants",
            json!({ "nodes": ["web-1"], "account": "a", "purpose": "probe", "fresh_key": fresh }),
        )
    };
    let (new, standing) = (Key::ed25519(), Key::ed25519());
    service.grant(&standing, json!({}));
    ask(&new, &standing).refused(422, "not the key's signature");
    ask(&standing, &standing).refused(409, "not fresh");
    let kept = json!({ "nodes": ["web-1"], "account": "a", "purpose": "probe", "public_key": standing.line() });
    service.post("/v1/short-grants", kept).refused(422, "an older line");
    ask(&new, &new).expect(201);
}

//! Who may decide a request, and what an approval allows.

use keyvouch_tests::{Service, eventually, user};
use serde_json::json;

use super::{Bearer, state};
use crate::ssh::fleet::{claim, prod, short_grants};
use crate::support::issuer::{Issuer, sign_in};
use crate::support::member::Member;
use crate::support::operations::Safe;
use crate::support::team::{Typist, text};

/// Everybody is a lead, and may ask for the web nodes with this many approvals.
fn leads<'a, const N: usize>(
    service: &'a Service,
    names: [&str; N],
    approvals: u32,
) -> [Bearer<'a>; N] {
    for name in ["web-1", "web-2", "db-1"] {
        claim(service, name, "127.0.0.1:22");
    }
    let people = names.map(|name| Bearer::join(service, name));
    service.post("/v1/groups", json!({ "name": "leads" })).expect(201);
    service.patch("/v1/groups/leads", json!({ "add": &names[..] })).expect(200);
    let grant = json!({ "group": "leads", "account": user(), "nodes": "name!=db-1", "on_request": true, "approvers": "leads", "approvals": approvals });
    service.post("/v1/clusters/prod/grants", grant).expect(201);
    people
}

#[apply(on_both_engines!)]
fn two_other_members_must_approve_and_a_denial_wins() {
    let service = &prod();
    let [ann, bob, cat, dan] = leads(service, ["ann", "bob", "cat", "dan"], 2);
    ann.short_grant("web-1").refused(403, "needs approval by 2 of group leads");
    let ask = |terms| ann.post("requests", terms);
    ask(json!({ "cluster": "prod", "account": user(), "reason": " " })).refused(422, "reason");
    ask(json!({ "cluster": "prod", "account": user(), "reason": "r", "ttl": "2h" }))
        .refused(422, "1h at most");
    ask(json!({ "cluster": "prod", "account": "other", "reason": "r" }))
        .refused(403, "no on-request grant");
    let id = &ann.asks(json!({ "nodes": "name=web-1", "ttl": "30m" }));
    let row = &service.json("review --person ann")["items"][0];
    assert_eq!(
        (&row["approvers"], &row["approver_names"]),
        (&json!("leads"), &json!(["bob", "cat", "dan"]))
    );

    ann.decides(id, "approve").refused(403, "their own");
    Bearer(service, service.token.clone()).decides(id, "approve").refused(403, "never a token");
    Bearer::join(service, "eve").decides(id, "approve").expect(404);
    bob.decides(id, "approve").expect(200);
    bob.decides(id, "approve").refused(409, "already");
    service.does("person rename bob bobby");
    bob.decides(id, "approve").refused(409, "already");
    // His approval no longer counts when the next one comes.
    service.does("group remove-member leads bobby");
    assert_eq!(cat.decides(id, "approve").expect(200)["state"], "pending");
    ann.short_grant("web-1").expect(403);
    assert_eq!(dan.decides(id, "approve").expect(200)["state"], "approved");

    ann.short_grant("web-1").expect(201);
    ann.short_grant("web-2").refused(403, "needs approval");
    cat.short_grant("web-1").refused(403, "needs approval");
    assert_eq!(
        service.json("review --person ann")["items"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["via"] == "short")
            .unwrap()["approver_names"],
        json!(["cat", "dan"])
    );
    cat.decides(id, "deny").expect(200);
    assert!(short_grants(service).is_empty());
    ann.short_grant("web-1").expect(403);
    dan.decides(id, "approve").refused(409, "denied");
}

#[apply(on_both_engines!)]
fn an_approval_ends_with_its_time_its_basis_or_a_revocation_and_does_not_come_back() {
    let service = &prod();
    let [ann, bob] = leads(service, ["ann", "bob"], 1);
    let approved = |ttl: &str| {
        let id = ann.asks(json!({ "ttl": ttl }));
        bob.decides(&id, "approve").expect(200);
        id
    };
    let brief = approved("1s");
    eventually("its end is recorded", || {
        !service.lists("audit list --action request.end", "seq").is_empty()
    });
    assert_eq!(state(service, &brief), "ended");
    let grant = &service.lists("grant list prod", "id")[0];
    for change in [
        "group remove-member leads ann\ngroup add-member leads ann".into(),
        format!("grant set prod {grant} --all-nodes"),
        format!("grant set prod {grant} --ttl 30m\ngrant set prod {grant} --never-expires"),
        "person suspend bob".into(),
    ] {
        let id = approved("1h");
        ann.short_grant("web-1").expect(201);
        service.does(&change);
        assert_eq!(state(service, &id), "ended", "{change}");
        assert!(short_grants(service).is_empty(), "{change}");
        ann.short_grant("web-1").expect(403);
    }
}

#[test]
fn nobody_approves_their_own_request_through_a_bot_and_only_its_job_uses_the_approval() {
    let service = &prod();
    let [bob] = leads(service, ["bob"], 1);
    let (ann, issuer) = (Member::join(service, "ann"), Issuer::added(service, "ci"));
    service.does("role add admin --person ann\ngroup add-member leads ann");
    ann.does(&format!(
        "bot create deploy
         bot trust deploy --issuer ci --claim sub=job
         grant add prod --bot deploy --account {} --on-request --approvers leads",
        user()
    ));
    let run = |run: &str| {
        Bearer(
            service,
            text(
                &sign_in(service, &issuer.token(service, json!({ "sub": "job", "run_id": run })))
                    .expect(201)["token"],
            ),
        )
    };
    let hers = Bearer(service, ann.types("token create ci --bot deploy").ok().trim().into());
    for (bot, next_token) in [(hers, None), (run("1"), Some(run("1")))] {
        let id = bot.asks(json!({}));
        ann.types(&format!("request approve {id}")).fails_with("their own");
        bot.decides(&id, "approve").expect(403);
        bob.decides(&id, "approve").expect(200);
        next_token.unwrap_or(bot).short_grant("web-1").expect(201);
        run("2").short_grant("web-1").expect(403);
    }
}

#[test]
fn a_restore_revives_no_approval() {
    let service = prod();
    let [ann, bob] = leads(&service, ["ann", "bob"], 1);
    let id = ann.asks(json!({}));
    bob.decides(&id, "approve").expect(200);
    ann.short_grant("web-1").expect(201);
    let safe = Safe::with_backup_of(&service);
    bob.decides(&id, "deny").expect(200);
    let (service, _) = safe.replace(service, &["--accept-loss"]);
    assert_eq!(state(&service, &id), "ended");
    assert!(short_grants(&service).is_empty());
}

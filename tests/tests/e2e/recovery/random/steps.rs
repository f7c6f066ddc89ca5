//! One step for each kind of change. A new kind of audit record needs a step here.

use keyvouch_tests::console::{Visitor, encoded};
use keyvouch_tests::{Key, Node, eventually, user};
use serde_json::{Value, json};

use super::world::World;
use crate::scim::Scim;
use crate::support::credentials::fresh;
use crate::support::issuer::{Issuer, URL, sign_in};
use crate::support::member::Member;
use crate::support::team::{Typist, text};

#[rustfmt::skip]
pub const STEPS: &[fn(&mut World)] = &[
    add_clusters, set_cluster, remove_cluster,
    enrol_nodes, change_a_node, remove_node, join_tokens,
    add_keys, add_keys, import, change_key, remove_key,
    add_grant, add_grant, add_grant, add_own_account_grant, remove_grant, short_grants,
    add_people, add_people, join, change_login, change_account, set_expiry, import_people, register_keys, register_keys, unregister_key,
    add_groups, change_members, change_members, remove_group,
    suspend, resume, remove_person, revoke, revoke, lift, catch_a_thief,
    add_role, add_role, remove_role, add_bots, remove_bot,
    add_token, add_token, change_token, remove_token,
    change_grant, rename, give_for_a_while, apply_files,
    use_the_console, on_the_host,
    workloads, webhooks, approvals,
    provision, link, follow_the_provider,
];

fn add_clusters(world: &mut World) {
    for name in [world.one_of(&["dev", "test"]).into(), world.new_name("c")] {
        let cluster = json!({ "name": name, "max_offline": world.maybe("3d") });
        world.post("clusters", cluster);
    }
}

fn set_cluster(world: &mut World) {
    let (path, days) = (format!("clusters/{}", world.cluster()), 1 + world.dice.below(30));
    world.patch(&path, json!({ "max_offline": format!("{days}d"), "login_retention": "30d" }));
    let account = world.new_name("u");
    world.patch(&format!("{path}/ssh"), json!({ "account": account }));
}

fn remove_cluster(world: &mut World) {
    world.delete_one("clusters", "name", "?force=true");
}

fn enrol_nodes(world: &mut World) {
    let (name, old) = (world.new_name("web-"), world.pick("clusters/prod/nodes", "name"));
    let terms = json!({ "labels": { "zone": "a" }, "uses": 2, "replace": world.maybe(old) });
    let made = world.post("clusters/prod/join-tokens", terms);
    let token = made["token"]
        .as_str()
        .map_or_else(|| world.service.join_token("prod", json!({})), Into::into);
    let (node, host_key) = (Node::blank(), Key::ed25519());
    node.enroll(&[&world.service.url], &token, &name).ok();
    node.helper(&["rekey"]).ok();
    node.helper(&["host-keys", "--host-key", host_key.file()]);
    let accept = json!({ "fingerprints": [host_key.fingerprint()] });
    world.post(&format!("clusters/prod/nodes/{name}/host-keys"), accept);
}

fn change_a_node(world: &mut World) {
    let other = world.pick("clusters/prod/nodes", "name");
    let path = format!("clusters/prod/nodes/{}", world.one_of(&["witness", &other]));
    let labels = json!({ "labels": { "zone": world.one_of(&["a", "b", "c"]) } });
    world.patch(&path, labels);
    let route = json!({ "ssh_address": format!("{}:22", world.new_name("h")), "direct": world.maybe(true) });
    world.patch(&format!("{path}/ssh"), route);
}

fn remove_node(world: &mut World) {
    let query = world.one_of(&["", "?destroyed=true", "?destroyed=true"]);
    world.delete_one("clusters/prod/nodes", "id", query);
}

fn join_tokens(world: &mut World) {
    let (path, bot) = ("clusters/prod/join-tokens", world.pick("bots", "name"));
    let id = text(&world.post(path, json!({ "ephemeral": true }))["id"]);
    world.post("roles", json!({ "bot": bot, "role": "operator" }));
    world.patch(&format!("{path}/{id}"), json!({ "bot": bot }));
    world.delete_one(path, "id", "");
}

fn key_grant(world: &mut World) -> Value {
    let person = world.person();
    json!({
        "account": user(), "public_key": format!("{} a note", world.key()), "person": world.maybe(person),
        "ttl": world.maybe("9h"), "nodes": world.maybe("zone=a"), "options": world.maybe("no-pty"),
        "reason": world.maybe("why"), "break_glass": world.dice.below(6) == 0, "force": true,
    })
}

fn add_keys(world: &mut World) {
    let (path, key) = (format!("clusters/{}/keys", world.cluster()), key_grant(world));
    // The second is a renewal, if the grant has a `ttl`.
    world.post(&path, key.clone());
    world.post(&path, key);
}

fn import(world: &mut World) {
    let keys = [(); 3].map(|()| key_grant(world));
    let grant = json!({ "after_keys": 1, "grant": { "person": world.person(), "account": world.new_name("u") } });
    let path = format!("clusters/{}/import", world.cluster());
    world.post(&path, json!({ "keys": keys, "grants": [grant], "skip_invalid": true }));
}

fn change_key(world: &mut World) {
    let id = world.pick("clusters/prod/keys", "id");
    let change = world.one_of(&[
        json!({ "ttl": "2h", "reason": "soon" }),
        json!({ "never_expires": true, "nodes": "name=witness", "force": true }),
    ]);
    world.patch(&format!("clusters/prod/keys/{id}"), change);
}

fn remove_key(world: &mut World) {
    world.delete_one("clusters/prod/keys", "id", "");
}

/// A request whose holder is a random person, group or bot.
fn for_someone(world: &mut World, mut request: Value) -> Value {
    let (field, listing) =
        world.one_of(&[("person", "people"), ("group", "groups"), ("bot", "bots")]);
    request[field] = world.pick(listing, "name").into();
    request
}

fn add_grant(world: &mut World) {
    let terms = json!({ "account": user(), "ttl": world.maybe("9h"), "on_request": world.maybe(true), "force": true });
    let (path, grant) = (format!("clusters/{}/grants", world.cluster()), for_someone(world, terms));
    world.post(&path, grant.clone());
    world.post(&path, grant);
}

fn add_own_account_grant(world: &mut World) {
    let terms = json!({
        "own_account": true, "sudo": world.maybe(true), "unix_groups": ["adm"], "on_request": world.maybe(true), "force": true,
    });
    let (path, grant) = (format!("clusters/{}/grants", world.cluster()), for_someone(world, terms));
    world.post(&path, grant);
}

fn change_grant(world: &mut World) {
    let id = world.pick("clusters/prod/grants", "id");
    let change = json!({ "ttl": world.maybe("2h"), "options": world.maybe("no-pty"), "reason": world.new_name("r") });
    world.patch(&format!("clusters/prod/grants/{id}"), change);
}

fn rename(world: &mut World) {
    let [node, person] = ["web-", "p"].map(|start| world.new_name(start));
    let other = world.pick("clusters/prod/nodes", "name");
    let grant = json!({ "person": world.person(), "account": user(), "nodes": format!("name={other}"), "force": true });
    world.post("clusters/prod/grants", grant);
    world.post(&format!("clusters/prod/nodes/{other}/rename"), json!({ "name": node }));
    let old = world.person();
    world.post(&format!("people/{old}/rename"), json!({ "name": person }));
}

fn give_for_a_while(world: &mut World) {
    let (person, group) = (world.person(), world.pick("groups", "name"));
    for ttl in ["9h", "8h"] {
        world.patch(&format!("groups/{group}"), json!({ "add": [person], "ttl": ttl }));
        world.post("roles", json!({ "person": person, "role": "viewer", "ttl": ttl }));
    }
}

/// Each replaces all that the last one made.
fn apply_files(world: &mut World) {
    let [person, group, bot] = ["p", "g", "b"].map(|start| world.new_name(start));
    let config = json!({
        "people": { &person: { "keys": [Key::ed25519().line()] } },
        "groups": { &group: { "members": [person] } },
        "bots": { bot: {} },
        "roles": [{ "role": "viewer", "group": group }],
        "clusters": { "prod": { "grants": [{ "group": group, "account": "core" }], "keys": [{ "public_key": Key::ed25519().line(), "account": "core" }] } },
    });
    world.post("config/apply", json!({ "config": config, "force": true }));
}

fn remove_grant(world: &mut World) {
    world.delete_one("clusters/prod/grants", "id", "");
}

fn short_grants(world: &mut World) {
    let ask = json!({ "nodes": ["witness"], "account": user(), "ttl": "1h" });
    let keys = [(); 3].map(|()| Key::ed25519());
    for key in &keys {
        let mut ask = ask.clone();
        ask["fresh_key"] = fresh(key);
        world.post("short-grants", ask);
    }
    let release = json!({ "fingerprints": [keys[0].fingerprint()] });
    for bearer in world.bearers.iter().chain([&world.service.token]) {
        world.service.call_as(bearer, "POST", "/v1/short-grants/release", Some(&release));
    }
    world.delete_one("clusters/prod/short-grants", "id", "");
}

fn add_people(world: &mut World) {
    let name = world.one_of(&["ann", "bob", "cat"]);
    world.post("people", json!({ "name": name }));
    let name = world.new_name("p");
    world.post("people", json!({ "name": name }));
}

fn join(world: &mut World) {
    let (name, group) = (world.new_name("p"), world.pick("groups", "name"));
    let group = world.service.get(&format!("/v1/groups/{group}")).body;
    let is_ours =
        group["name"].is_string() && group["scim_id"].is_null() && group["from_provider"].is_null();
    let groups = Vec::from_iter(is_ours.then(|| text(&group["name"])));
    let invitation =
        text(&world.post("invitations", json!({ "person": name, "groups": groups }))["token"]);
    let member = Member::stranger();
    member.accept(&world.service.url, &invitation).ok();
    world.post("roles", json!({ "person": name, "role": "operator" }));
    world.bearers.push(member.token());
    let name = world.new_name("p");
    world.post("invitations", json!({ "person": name }));
    world.delete_one("invitations", "id", "");
    let name = world.new_name("p");
    Member::join(&world.service, &name).does("logout");
}

fn set_expiry(world: &mut World) {
    let (path, year) = (format!("people/{}", world.person()), 2090 + world.dice.below(3));
    let changes = [
        json!({ "expires_at": format!("{year}-01-01T00:00:00Z") }),
        json!({ "never_expires": true }),
    ];
    let change = changes[usize::from(world.dice.below(4) == 0)].clone();
    world.patch(&path, change);
}

fn import_people(world: &mut World) {
    let (known, new, group) = (world.person(), world.new_name("p"), world.new_name("g"));
    let keys = [Key::ed25519().line()];
    let new = json!({ "name": new, "groups": [group], "keys": keys, "expires_at": "2095-01-01T00:00:00Z" });
    world.post("people-imports", json!({ "people": [new, { "name": known, "groups": [group] }] }));
}

fn change_login(world: &mut World) {
    let (path, login) = (format!("people/{}", world.person()), world.new_name("u"));
    world.patch(&path, json!({ "login": login }));
}

fn change_account(world: &mut World) {
    let (path, uid) = (format!("people/{}", world.person()), 3000 + world.dice.below(20));
    let change = json!({ "uid": uid, "gid": world.maybe(100), "shell": world.maybe("/bin/dash"), "force": true });
    world.patch(&path, change);
}

fn register_keys(world: &mut World) {
    let path = format!("people/{}/keys", world.person());
    let key = json!({ "public_key": world.key(), "note": world.maybe("laptop") });
    world.post(&path, key);
}

fn unregister_key(world: &mut World) {
    let path = format!("people/{}/keys", world.person());
    let key = json!({ "public_key": Key::ed25519().line() });
    let fingerprint = encoded(&text(&world.post(&path, key)["fingerprint"]));
    world.call("DELETE", &format!("{path}/{fingerprint}?force=true"), Value::Null);
}

fn add_groups(world: &mut World) {
    for name in ["sre".into(), world.new_name("g")] {
        world.post("groups", json!({ "name": name }));
    }
}

fn change_members(world: &mut World) {
    let path = format!("groups/{}", world.pick("groups", "name"));
    let change = json!({ "add": [world.person(), world.person()], "remove": [world.person()] });
    world.patch(&path, change);
}

fn remove_group(world: &mut World) {
    world.delete_one("groups", "name", "");
}

fn suspend(world: &mut World) {
    let path = format!("people/{}", world.person());
    world.post(&format!("{path}/suspend"), json!({ "reason": "away" }));
    let key = json!({ "public_key": world.key() });
    world.post(&format!("{path}/keys"), key);
}

fn resume(world: &mut World) {
    let person = world.person();
    world.post(&format!("people/{person}/suspend"), json!({}));
    register_keys(world);
    world.patch(&format!("people/{person}"), json!({ "suspended": false }));
}

fn remove_person(world: &mut World) {
    world.delete_one("people", "name", "");
}

fn revoke(world: &mut World) {
    let path = format!("clusters/{}/revocations", world.cluster());
    let targets = [json!({ "public_key": world.key() }), json!({ "person": world.person() })];
    let mut request = world.one_of(&targets);
    (request["force"], request["with_made"]) = (true.into(), world.maybe(true));
    let path = world.one_of(&[path, "revocations".into()]);
    world.post(&path, request);
}

fn lift(world: &mut World) {
    let path = format!("revocations/{}/lift", world.pick("revocations", "id"));
    let request = json!({ "reason": "found", "keep_keys": world.dice.below(4) == 0 });
    world.post(&path, request);
}

fn catch_a_thief(world: &mut World) {
    let name = world.new_name("p");
    let thief = Member::join(&world.service, &name);
    world.service.does(&format!("role add operator --person {name}"));
    let key = thief.add_key();
    thief.does(&format!(
        "key add prod --account thief {}\ntoken create loot --role operator",
        key.file()
    ));
    let ask =
        json!({ "nodes": ["witness"], "account": user(), "fresh_key": fresh(&Key::ed25519()) });
    world.service.call_as(&thief.token(), "POST", "/v1/short-grants", Some(&ask)).expect(201);
    world.service.does(&format!("revoke {} --with-made --force", thief.key.file()));
}

fn add_role(world: &mut World) {
    let cluster = world.cluster();
    let role =
        json!({ "role": world.one_of(&["viewer", "operator"]), "cluster": world.maybe(cluster) });
    let role = for_someone(world, role);
    world.post("roles", role);
}

fn remove_role(world: &mut World) {
    world.delete_one("roles", "id", "");
}

fn add_bots(world: &mut World) {
    for name in ["ci".into(), world.new_name("b")] {
        world.post("bots", json!({ "name": name }));
    }
}

fn remove_bot(world: &mut World) {
    world.delete_one("bots", "name", "");
}

fn add_token(world: &mut World) {
    let kinds = [
        json!({ "bot": world.pick("bots", "name") }),
        json!({ "role": "operator" }),
        json!({ "role": "admin", "ttl": "9h" }),
    ];
    let mut token = world.one_of(&kinds);
    token["name"] = world.new_name("t").into();
    let made = world.post("tokens", token);
    world.bearers.extend(made["token"].as_str().map(Into::into));
}

fn change_token(world: &mut World) {
    let (path, bot) =
        (format!("tokens/{}", world.pick("tokens", "id")), world.pick("bots", "name"));
    world.patch(&path, json!({ "bot": bot }));
    let request = json!({ "keep_made": world.maybe(true) });
    let rotated = world.post(&format!("{path}/rotate"), request);
    world.bearers.extend(rotated["token"].as_str().map(Into::into));
}

fn remove_token(world: &mut World) {
    world.delete_one("tokens", "id", "");
}

fn use_the_console(world: &mut World) {
    Visitor::with_token(&world.service, &world.service.token);
    world.service.does("console --no-open\nconsole --sign-out");
}

fn on_the_host(world: &mut World) {
    for command in [&["token", "reset-admin"][..], &["reset-clock"], &["rotate", "signing-key"]] {
        world.service.on_host(command).ok();
    }
    world.reread_admin_token();
    let last = || {
        world.service.json("audit list --since 10s")["items"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()
            .clone()
    };
    eventually("the new key is announced", || last()["action"] == "keys.rotate");
    let oldest = world.service.get("/v1/audit?limit=1").expect(200)["items"][0].take();
    world.post("audit/archive", json!({ "seq": oldest["seq"], "hash": oldest["hash"] }));
}

fn provision(world: &mut World) {
    let [old, new, group, renamed] = ["p", "p", "g", "g"].map(|start| world.new_name(start));
    let is_reused = world.dice.below(2) == 0;
    let scim = Scim::of(&world.service);
    let user = scim.add_user(json!({ "userName": old, "title": "x", "externalId": old }));
    world
        .service
        .post(&format!("/v1/people/{old}/keys"), json!({ "public_key": Key::ed25519().line() }));
    let member = json!({ "value": user.rsplit('/').next() });
    let made = scim
        .call("POST", "Groups", json!({ "displayName": group, "members": [member] }))
        .expect(201);
    scim.call(
        "PUT",
        &format!("Groups/{}", text(&made["id"])),
        json!({ "displayName": renamed, "members": [member] }),
    )
    .expect(200);
    for active in [false, true] {
        scim.call("PUT", &user, json!({ "userName": new, "active": active, "externalId": old }))
            .expect(200);
    }
    if is_reused {
        scim.call("DELETE", &user, Value::Null).expect(204);
        scim.add_user(json!({ "userName": new }));
    }
}

fn link(world: &mut World) {
    world.call("PUT", "sso", world.provider.settings(json!({})));
    let (subject, name) = (world.new_name("s"), world.new_name("p"));
    let request = json!({ "subject": subject, "scim_user_name": world.maybe(name) });
    let paths = [(); 2].map(|()| format!("people/{}/link", world.person()));
    world.call("PUT", &paths[0], request);
    world.call("DELETE", &paths[1], Value::Null);
}

/// It ends with no provider, so that nothing changes by itself later.
fn follow_the_provider(world: &mut World) {
    // It is slow, and makes all of its records at once: so once before the backup, and once after.
    world.provider_rounds += 1;
    if world.provider_rounds > 2 {
        return;
    }
    let group = world.new_name("g");
    let names = Vec::from_iter((0..6).map(|_| world.new_name("a")));
    let World { service, provider, .. } = &*world;
    let mut days = 0;
    // A change of the settings starts a round.
    let mut refuse = |names: &[String], action: &str| {
        provider.disable(names);
        eventually("they are refused", || {
            days += 1;
            service
                .put("/v1/sso", provider.settings(json!({ "lease": format!("{days}d") })))
                .expect(200);
            std::thread::sleep(std::time::Duration::from_millis(700));
            service.get("/v1/sso").body["refused"].as_array().unwrap().len() == names.len()
        });
        service.post(&format!("/v1/sso/{action}"), json!({})).expect(200);
    };
    service.put("/v1/sso", provider.settings(json!({}))).expect(200);
    service.does(&format!("group create {group}\ngroup set {group} --from-provider sre"));
    let sign_on = |name: &String| {
        provider.account(name, json!({ "groups": ["sre"] }));
        assert_eq!(provider.sign_on(service, name).status, 303);
    };
    names.iter().for_each(sign_on);
    refuse(&names[..3], "confirm");
    refuse(&names[3..], "dismiss");
    sign_on(&names[0]);
    service.delete("/v1/sso").expect(204);
}

fn workloads(world: &mut World) {
    let [name, bot, subject] = ["i", "b", "s"].map(|start| world.new_name(start));
    let issuer = Issuer::new();
    world.post("issuers", json!({ "name": name, "url": URL, "jwks": Issuer::new().jwks() }));
    world.call("PUT", &format!("issuers/{name}/keys"), json!({ "jwks": issuer.jwks() }));
    world.post("bots", json!({ "name": bot }));
    for (subject, is_kept) in [(subject.clone(), true), (subject + "x", false)] {
        let rule = json!({ "issuer": name, "claims": { "sub": subject } });
        let paths = [format!("bots/{bot}/trusts"), "clusters/prod/join-rules".into()];
        let ids = paths.each_ref().map(|path| text(&world.post(path, rule.clone())["id"]));
        sign_in(&world.service, &issuer.token(&world.service, json!({ "sub": subject })))
            .expect(201);
        for (path, id) in paths.iter().zip(ids).filter(|_| !is_kept) {
            world.call("DELETE", &format!("{path}/{id}"), Value::Null);
        }
    }
    if world.dice.below(2) == 0 || world.pick("issuers", "name") != name {
        world.delete_one("issuers", "name", "");
    }
}

fn webhooks(world: &mut World) {
    for _ in 0..2 {
        world.post(
            "webhooks",
            json!({ "url": "http://127.0.0.1:1/", "events": ["service.create"] }),
        );
    }
    world.delete_one("webhooks", "id", "");
}

/// It leaves no request open, since a restore would end that.
fn approvals(world: &mut World) {
    let names = ["o", "o"].map(|start| world.new_name(start));
    let service = &world.service;
    let [asker, approver] = names.each_ref().map(|name| {
        let token = Member::join(service, name).token();
        service
            .post("/v1/roles", json!({ "person": name, "role": "operator", "cluster": "prod" }))
            .expect(201);
        move |path: &str, body: Value| {
            service.call_as(&token, "POST", &format!("/v1/{path}"), Some(&body))
        }
    });
    let decide = |id: &Value, step: &str| {
        approver(&format!("requests/{}/{step}", text(id)), json!({})).expect(200)
    };
    service.patch("/v1/clusters/prod", json!({ "require_approval": true })).expect(200);
    let ask = |reason: &str| {
        asker("requests", json!({ "cluster": "prod", "account": user(), "reason": reason }))
            .expect(201)["id"]
            .take()
    };
    let id = ask("denied once it is in use");
    decide(&id, "approve");
    asker(
        "short-grants",
        json!({ "nodes": ["witness"], "account": user(), "fresh_key": fresh(&Key::ed25519()) }),
    );
    decide(&id, "deny");
    decide(&ask("cancelled"), "cancel");
    let grant = || asker("clusters/prod/grants", json!({ "person": names[0], "account": "app" }));
    decide(&grant().expect(403)["request"], "approve");
    grant().expect(201);
    ask("ends with the rule");
    service.patch("/v1/clusters/prod", json!({ "require_approval": false })).expect(200);
}

//! Every route against every kind of caller. A new route needs a line in [`ROUTES`] or [`CONSOLE`].

mod console;

use std::collections::BTreeSet;

use keylist::Digest;
use keylist::join::JoinToken;
use keyvouch_tests::{Key, Service};
use serde_json::{Value, json};

use crate::support::issuer::Issuer;
use crate::support::member::Member;
use crate::support::team::{Typist, checkpoint, text, two_clusters};

/// Each route, the least permission it needs (see [`Caller::holds`]), and a body or query. All that
/// a path names is in `prod`. `DELETE`s run last and bottom up, so list parents first.
const ROUTES: &str = r#"
GET /healthz nothing
GET /readyz nothing
GET /metrics nothing
GET /v1/authority nothing
POST /v1/challenges nothing
POST /v1/sign-ins nothing
GET /v1/helpers/{sha256} nothing
GET /v1/node/chain nothing
POST /v1/node/bootstrap nothing
POST /v1/node/enroll join-token {"name":"web-2","credential":"$DIGEST"}
POST /v1/node/sync node {"formats":[1],"nonce":"$DIGEST","root_version":1}
POST /v1/node/pages node {"digests":[]}
POST /v1/node/wait node {"report":{},"timeout_ms":1}
POST /v1/node/report node {}
POST /v1/node/credential node {"credential":"$DIGEST"}
POST /v1/node/logins node {"events":[]}
POST /v1/node/scan node {"keyvouch_scan":1,"node":"web-1","scanned_at":"2026-01-01T00:00:00Z","wired":true,"reads_krl":true,"strays":[]}
POST /v1/node/host-keys node {"host_keys":["$KEY"]}
POST /v1/node/leave node
GET /v1/whoami any-token
POST /v1/console-sign-ins identity
DELETE /v1/console-sign-ins identity
GET /v1/clusters viewer:any
POST /v1/clusters admin {"name":"new"}
GET /v1/clusters/{cluster} viewer:prod
PATCH /v1/clusters/{cluster} operator:prod {"max_offline":"1d"}
DELETE /v1/clusters/{cluster} admin ?force=true
POST /v1/clusters/{cluster}/resume admin
GET /v1/search viewer:any ?q=web
GET /v1/clusters/{cluster}/health viewer:prod
GET /v1/clusters/{cluster}/drift viewer:prod
POST /v1/clusters/{cluster}/import operator:prod {"keys":[{"account":"c","public_key":"$KEY"}]}
GET /v1/clusters/{cluster}/keys viewer:prod
POST /v1/clusters/{cluster}/keys operator:prod {"account":"a","public_key":"$KEY"}
POST /v1/clusters/{cluster}/keys/batch operator:prod {"keys":[{"account":"b","public_key":"$KEY"}]}
GET /v1/clusters/{cluster}/keys/{id} viewer:prod
PATCH /v1/clusters/{cluster}/keys/{id} operator:prod {"ttl":"1h"}
DELETE /v1/clusters/{cluster}/keys/{id} operator:prod
GET /v1/clusters/{cluster}/grants viewer:prod
POST /v1/clusters/{cluster}/grants operator:prod {"person":"ann","account":"a"}
GET /v1/clusters/{cluster}/grants/{id} viewer:prod
PATCH /v1/clusters/{cluster}/grants/{id} operator:prod {"ttl":"1h"}
DELETE /v1/clusters/{cluster}/grants/{id} operator:prod
POST /v1/clusters/{cluster}/bootstrap operator:prod {}
GET /v1/clusters/{cluster}/join-tokens viewer:prod
POST /v1/clusters/{cluster}/join-tokens operator:prod {}
GET /v1/clusters/{cluster}/join-tokens/{id} viewer:prod
PATCH /v1/clusters/{cluster}/join-tokens/{id} admin {"bot":"deploy"}
DELETE /v1/clusters/{cluster}/join-tokens/{id} operator:prod
GET /v1/clusters/{cluster}/nodes viewer:prod
GET /v1/clusters/{cluster}/nodes/{node} viewer:prod
PATCH /v1/clusters/{cluster}/nodes/{node} operator:prod {"labels":{"a":"b"}}
POST /v1/clusters/{cluster}/nodes/{node}/rename operator:prod {"name":"other","dry_run":true}
DELETE /v1/clusters/{cluster}/nodes/{node} operator:prod
PATCH /v1/clusters/{cluster}/nodes/{node}/ssh operator:prod {"direct":true}
POST /v1/clusters/{cluster}/nodes/{node}/host-keys operator:prod {"fingerprints":[]}
GET /v1/clusters/{cluster}/ssh viewer:prod
PATCH /v1/clusters/{cluster}/ssh operator:prod {"account":"core"}
GET /v1/hosts viewer:prod ?cluster=prod
POST /v1/short-grants operator:prod {"cluster":"prod","nodes":["web-1"],"account":"a","public_key":"$KEY"}
POST /v1/short-grants/release identity {"fingerprints":[]}
GET /v1/clusters/{cluster}/short-grants viewer:prod
GET /v1/clusters/{cluster}/short-grants/{id} viewer:prod
DELETE /v1/clusters/{cluster}/short-grants/{id} operator:prod
GET /v1/clusters/{cluster}/revocations viewer:prod
POST /v1/clusters/{cluster}/revocations operator:prod {"public_key":"$STOLEN"}
GET /v1/revocations viewer:any
POST /v1/revocations operator:any {"public_key":"$STOLEN"}
GET /v1/revocations/{id} viewer:prod
POST /v1/revocations/{id}/lift admin {"reason":"a mistake"}
GET /v1/config viewer:any
POST /v1/config/plan viewer:prod {"config":{"clusters":{"prod":{}}}}
POST /v1/config/apply operator:prod {"config":{"clusters":{"prod":{}}}}
GET /v1/logins viewer:prod ?cluster=prod
GET /v1/access viewer:prod ?cluster=prod
GET /v1/review viewer:prod ?cluster=prod
GET /v1/explain/{node} viewer:prod ?cluster=prod&account=a&fingerprint=$FINGERPRINT
GET /v1/audit viewer:prod ?cluster=prod
GET /v1/audit/verify viewer:all
POST /v1/audit/archive admin {"seq":1,"hash":"$FIRST_RECORD"}
GET /v1/people viewer:any
POST /v1/people admin {"name":"bob"}
POST /v1/people-imports admin {"people":[{"name":"imported"}]}
GET /v1/people/{person} viewer:any
PATCH /v1/people/{person} admin {"login":"other"}
DELETE /v1/people/{person} admin
POST /v1/people/{person}/keys admin {"public_key":"$KEY"}
DELETE /v1/people/{person}/keys/{fingerprint} admin
POST /v1/people/{person}/rename admin {"name":"other","dry_run":true}
POST /v1/people/{person}/suspend admin {"dry_run":true}
POST /v1/people/{person}/remove admin {"dry_run":true}
PUT /v1/sso admin {"issuer":"http://127.0.0.1:1","client_id":"a","client_secret":"b"}
GET /v1/sso admin
DELETE /v1/sso admin
POST /v1/sso/test admin
POST /v1/sso/confirm admin
POST /v1/sso/dismiss admin
POST /v1/sso/requests nothing
POST /v1/sso/requests/collect nothing
PUT /v1/people/{person}/link admin {"subject":"ann"}
DELETE /v1/people/{person}/link admin
GET /v1/bots viewer:any
POST /v1/bots admin {"name":"new"}
GET /v1/bots/{bot} viewer:any
DELETE /v1/bots/{bot} admin
GET /v1/issuers viewer:any
POST /v1/issuers admin {"name":"new","url":"u","jwks":$JWKS}
GET /v1/issuers/{issuer} viewer:any
PUT /v1/issuers/{issuer}/keys admin {"jwks":$JWKS}
DELETE /v1/issuers/{issuer} admin
GET /v1/bots/{bot}/trusts viewer:any
POST /v1/bots/{bot}/trusts admin {"issuer":"ci","claims":{"sub":"b"}}
DELETE /v1/bots/{bot}/trusts/{id} admin
GET /v1/clusters/{cluster}/join-rules viewer:prod
POST /v1/clusters/{cluster}/join-rules admin {"issuer":"ci","claims":{"sub":"b"}}
DELETE /v1/clusters/{cluster}/join-rules/{id} operator:prod
GET /v1/requests identity
POST /v1/requests operator:prod {"cluster":"prod","account":"a","reason":"r"}
GET /v1/requests/{id} viewer:prod
POST /v1/requests/{id}/approve approver
POST /v1/requests/{id}/deny approver
POST /v1/requests/{id}/cancel operator:prod
GET /v1/events viewer:all
GET /v1/webhooks admin
POST /v1/webhooks admin {"url":"http://127.0.0.1:1/","events":["sso.remove"]}
GET /v1/webhooks/{id} admin
POST /v1/webhooks/{id}/test admin
DELETE /v1/webhooks/{id} admin
GET /v1/groups viewer:any
POST /v1/groups admin {"name":"new"}
GET /v1/groups/{group} viewer:any
PATCH /v1/groups/{group} admin {"add":["ann"]}
POST /v1/groups/{group}/remove admin {"dry_run":true}
DELETE /v1/groups/{group} admin
GET /v1/roles viewer:any
POST /v1/roles operator:prod {"person":"ann","role":"viewer","cluster":"prod"}
GET /v1/roles/{id} viewer:prod
DELETE /v1/roles/{id} operator:prod
GET /v1/tokens viewer:any
POST /v1/tokens operator:prod {"name":"new","role":"viewer","cluster":"prod"}
GET /v1/tokens/{id} viewer:prod
DELETE /v1/tokens/{id} operator:prod
POST /v1/tokens/{id}/rotate admin {}
PATCH /v1/tokens/{id} admin {"bot":"deploy"}
GET /v1/invitations admin
POST /v1/invitations admin {"person":"cat"}
GET /v1/invitations/{id} admin
DELETE /v1/invitations/{id} admin
GET /v1/sign-ins person-or-admin
GET /v1/sign-ins/{id} admin
DELETE /v1/sign-ins/{id} admin
"#;

/// The same for the console, in running order. `FORM` is a page and the post of its form.
const CONSOLE: &str = "
GET / nothing
GET /console/ nothing
GET /console/assets/console.css nothing
GET /console/assets/console.js nothing
GET /console/assets/icon.svg nothing
GET /console/link/{secret} nothing
FORM /console/sign-in nothing secret=$ADMIN
GET /console identity
GET /console/{*missing} identity
GET /console/me person
GET /console/done/{ticket} identity
FORM /console/search viewer:any q=ann
GET /console/audit viewer:prod ?cluster=prod
GET /console/review viewer:prod ?cluster=prod
GET /console/review.csv viewer:prod ?cluster=prod
GET /console/explain identity
POST /console/explain viewer:prod node=web-1&cluster=prod&account=a&key=$KEY
FORM /console/new-cluster admin name=new
GET /console/clusters/{cluster} viewer:prod
GET /console/clusters/{cluster}/map viewer:prod
GET /console/clusters/{cluster}/settings viewer:prod
FORM /console/clusters/{cluster}/settings/change operator:prod max_offline=2d
FORM /console/clusters/{cluster}/settings/ssh operator:prod account=core
FORM /console/clusters/{cluster}/import operator:prod account=c&file=$KEY
FORM /console/clusters/{cluster}/add-join-rule admin issuer=ci&claim=sub=b
FORM /console/clusters/{cluster}/nodes/{node}/label operator:prod labels=a=b
GET /console/clusters/{cluster}/access viewer:prod
GET /console/clusters/{cluster}/keys viewer:prod
GET /console/clusters/{cluster}/grants viewer:prod
GET /console/clusters/{cluster}/logins viewer:prod
GET /console/clusters/{cluster}/drift viewer:prod
GET /console/clusters/{cluster}/join-tokens viewer:prod
GET /console/clusters/{cluster}/grants/{id} viewer:prod
FORM /console/clusters/{cluster}/nodes/{node} viewer:prod account=a&key=$KEY
FORM /console/clusters/{cluster}/add-key operator:prod account=a&public_key=$KEY
FORM /console/clusters/{cluster}/add-grant operator:prod account=a&person=ann
FORM /console/clusters/{cluster}/add-nodes operator:prod ttl=1h
GET /console/keys/{fingerprint} viewer:any
FORM /console/sso/set admin issuer=http://127.0.0.1:1&client_id=a&client_secret=b
GET /console/sso admin
GET /console/sso/start nothing
GET /console/sso/callback nothing
FORM /console/sso/confirm nothing
FORM /console/sso/refusals/confirm admin
FORM /console/sso/refusals/dismiss admin
FORM /console/sso/remove admin
GET /console/requests identity
GET /console/requests/{id} viewer:prod
POST /console/requests/{id} approver decision=approve
GET /console/new-request identity
POST /console/new-request operator:prod cluster=prod&account=a&reason=r
GET /console/webhooks admin
FORM /console/new-webhook admin url=http://127.0.0.1:1/b&event=sso.remove
FORM /console/webhooks/{id}/test admin
GET /console/bots viewer:any
GET /console/bots/{bot} viewer:any
FORM /console/new-bot admin name=new
FORM /console/bots/{bot}/new-token admin name=its
FORM /console/bots/{bot}/trust admin issuer=ci&claim=sub=b
FORM /console/new-issuer admin name=new&url=u&jwks=$JWKS
GET /console/groups viewer:any
GET /console/groups/{group} viewer:any
FORM /console/new-group admin name=new
FORM /console/groups/{group}/add-members admin people=ann
FORM /console/groups/{group}/set admin
GET /console/roles viewer:any
GET /console/tokens viewer:any
GET /console/new-token operator:any
POST /console/new-token operator:prod name=new&role=viewer&cluster=prod
FORM /console/tokens/{id}/rotate admin
GET /console/invitations admin
FORM /console/import-people admin file=$PEOPLE
GET /console/people viewer:any
GET /console/people/{person} viewer:any
FORM /console/invite admin person=cat
FORM /console/people/{person}/add-key admin public_key=$KEY
FORM /console/people/{person}/rename admin name=ann
FORM /console/people/{person}/expiry admin ttl=9d
FORM /console/people/{person}/add-to-group admin group=lasting&ttl=1d
GET /console/add-role operator:any
POST /console/add-role operator:prod person=ann&role=viewer&cluster=prod
FORM /console/people/{person}/suspend admin
FORM /console/people/{person}/resume admin
FORM /console/revocations/{id}/lift admin reason=r
FORM /console/clusters/{cluster}/grants/{id}/change operator:prod ttl=1d
FORM /console/clusters/{cluster}/nodes/{node}/rename operator:prod name=web-1
GET /console/revocations viewer:any
GET /console/revocations/{id} viewer:prod
GET /console/revoke person-or-operator
POST /console/revoke operator:prod cluster=prod&public_key=$STOLEN
GET /console/people/{person}/offboard operator:any
POST /console/people/{person}/offboard operator:prod cluster=prod
FORM /console/people/{person}/keys/{fingerprint}/remove admin
FORM /console/clusters/{cluster}/grants/{id}/remove operator:prod
FORM /console/clusters/{cluster}/join-tokens/{id}/remove operator:prod
FORM /console/clusters/{cluster}/nodes/{node}/remove operator:prod
FORM /console/clusters/{cluster}/join-rules/{id}/remove operator:prod
FORM /console/webhooks/{id}/remove admin
FORM /console/bots/{bot}/trusts/{id}/remove admin
FORM /console/bots/{bot}/remove admin
FORM /console/issuers/{issuer}/remove admin
FORM /console/tokens/{id}/remove operator:prod
FORM /console/roles/{id}/remove operator:prod
FORM /console/invitations/{id}/remove admin
FORM /console/groups/{group}/members/{person}/remove admin
FORM /console/groups/{group}/remove admin
FORM /console/people/{person}/remove admin
POST /console/sign-out identity
";

/// Each role and scope, weakest first, with the permissions that it gives.
const ROLES: [(&str, &str); 7] = [
    ("viewer --cluster test", "viewer:any"),
    ("viewer --cluster prod", "viewer:any viewer:prod"),
    ("viewer", "viewer:any viewer:prod viewer:all"),
    ("operator --cluster test", "viewer:any operator:any"),
    ("operator --cluster prod", "viewer:any viewer:prod operator:any operator:prod"),
    ("operator", "viewer:any viewer:prod viewer:all operator:any operator:prod"),
    ("admin", "viewer:any viewer:prod viewer:all operator:any operator:prod admin person-or-admin"),
];

struct Route {
    method: &'static str,
    path: &'static str,
    need: &'static str,
    input: &'static str,
}

fn routes(table: &'static str) -> Vec<Route> {
    let read = |line: &'static str| {
        let mut words = line.splitn(4, ' ');
        let [method, path, need, input] = [(); 4].map(|()| words.next().unwrap_or_default());
        Route { method, path, need, input }
    };
    table.trim().lines().map(read).collect()
}

struct Caller {
    name: String,
    token: String,
    meets: String,
}

impl Caller {
    fn holds(&self, need: &str) -> bool {
        if need == "person-or-operator" {
            return self.holds("person") || self.holds("operator:any");
        }
        if need == "approver" {
            return self.holds("person") && self.name.ends_with("viewer --cluster prod");
        }
        if need == "any-token" && self.holds("identity") {
            return true;
        }
        need == "nothing" || self.meets.split(' ').any(|met| met == need)
    }
}

/// A token, a person and a group member for every role, and every kind of caller with no role.
fn callers(service: &Service) -> Vec<Caller> {
    let join: JoinToken = service.join_token("prod", json!({})).parse().unwrap();
    let join = Digest(join.secret).to_string();
    let enrolment = json!({ "name": "web-1", "credential": Digest::of("a-node"), "host_keys": [Key::numbered(3)] });
    service.call_as(&join, "POST", "/v1/node/enroll", Some(&enrolment)).expect(200);

    let mut callers = Vec::new();
    let mut add = |name: &str, token: &str, meets: &str| {
        callers.push(Caller { name: name.into(), token: token.trim().into(), meets: meets.into() })
    };
    add("nobody", "", "");
    add("an unknown token", "kva_unknown", "");
    add("an invitation", &service.types("person invite invited").ok(), "");
    add("a join token", &join, "join-token");
    add("a node", "a-node", "node");
    add("a provisioner", &service.types("token create scim --role provisioner").ok(), "any-token");
    add(
        "a person with no role",
        &Member::join(service, "p").token(),
        "identity person person-or-admin",
    );
    for (n, (role, meets)) in ROLES.into_iter().enumerate() {
        let token = service.types(&format!("token create t{n} --role {role}")).ok();
        add(&format!("a token of {role}"), &token, &format!("identity {meets}"));
        for (holder, name) in [("person", format!("p{n}")), ("group", format!("g{n}"))] {
            let token = Member::join(service, &name).token();
            if holder == "group" {
                service.does(&format!("group create {name}\ngroup add-member {name} {name}"));
            }
            service.does(&format!("role add {role} --{holder} {name}"));
            add(
                &format!("a {holder} of {role}"),
                &token,
                &format!("identity person person-or-admin {meets}"),
            );
        }
    }
    callers
}

/// Creates the objects that routes name. Returns each placeholder with its replacement.
fn fixtures(service: &Service) -> Vec<(&'static str, String)> {
    let (unowned, granted) = (Key::ed25519(), Key::ed25519());
    let ann = Member::join(service, "ann");
    let fingerprint = ann.key.fingerprint().replace('/', "%2F").replace('+', "%2B");
    service.does("group create sre\ngroup create lasting\nbot create deploy");
    let issuer = Issuer::added(service, "ci");
    service.does("group create leads\ngroup add-member leads p1 g1\ngrant add prod --person ann --account b --on-request --approvers leads");
    let request = text(&ann.json("request create prod --account b --reason r")["id"]);
    let under = |stand_in: &'static str, command: &str| {
        (stand_in, stand_in.replace("{id}", &text(&service.json(command)["id"])))
    };
    let ask = json!({ "nodes": ["web-1"], "account": "core", "public_key": Key::numbered(4) });
    let short =
        text(&service.post("/v1/short-grants", ask).expect(201)["routes"][0]["target"]["grant"]);
    vec![
        ("short-grants/{id}", format!("short-grants/{short}")),
        ("requests/{id}", format!("requests/{request}")),
        ("{issuer}", "ci".into()),
        ("$JWKS", issuer.jwks().to_string()),
        under("trusts/{id}", "bot trust deploy --issuer ci --claim sub=a"),
        under("join-rules/{id}", "join-rule add prod --issuer ci --claim sub=a"),
        under("webhooks/{id}", "webhook add http://127.0.0.1:1/ --event sso.remove"),
        under("keys/{id}", &format!("key add prod --account core {}", granted.file())),
        under("grants/{id}", "grant add prod --group lasting --account core"),
        under("join-tokens/{id}", "join-token create prod"),
        under("tokens/{id}", "token create ci --role operator --cluster prod"),
        ("{spare}", text(&service.json("token create spare --role viewer")["id"])),
        under("roles/{id}", "role add operator --group sre --cluster prod"),
        under("invitations/{id}", "person invite dan"),
        under("revocations/{id}", &format!("revoke {} --cluster prod", unowned.file())),
        ("sign-ins/{id}", format!("sign-ins/{}", text(&ann.json("whoami")["id"]))),
        ("{cluster}", "prod".into()),
        ("{node}", "web-1".into()),
        ("{person}", "ann".into()),
        ("{group}", "sre".into()),
        ("{bot}", "deploy".into()),
        ("{fingerprint}", fingerprint.clone()),
        ("$FINGERPRINT", fingerprint),
        ("$KEY", Key::numbered(1)),
        ("$PEOPLE", format!("name,key\nivy,{}", Key::numbered(5))),
        ("{ticket}", Digest::of("none").to_string()),
        ("$STOLEN", Key::numbered(2)),
        (
            "$FIRST_RECORD",
            text(&service.get("/v1/audit?limit=1").expect(200)["items"][0]["hash"]).to_string(),
        ),
        ("$DIGEST", Digest::of("any").to_string()),
    ]
}

#[test]
fn the_table_has_every_route_of_the_openapi_document() {
    let document = Service::start(&[]).get("/openapi.json").expect(200);
    let (mut documented, mut open) = (BTreeSet::new(), BTreeSet::new());
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let route = format!("{} {path}", method.to_uppercase());
            open.extend((operation["security"] == json!([{}])).then(|| route.clone()));
            documented.insert(route);
        }
    }
    let name = |route: &Route| format!("{} {}", route.method, route.path);
    let tabled: BTreeSet<_> = routes(ROUTES).iter().map(name).collect();
    let odd: Vec<_> = documented.symmetric_difference(&tabled).collect();
    assert!(odd.is_empty(), "in only one of ROUTES and /openapi.json: {odd:#?}");
    assert_eq!(
        open,
        routes(ROUTES).iter().filter(|route| route.need == "nothing").map(name).collect()
    );
}

#[apply(on_both_engines!)]
fn each_route_admits_exactly_those_who_hold_what_it_needs() {
    let service = two_clusters();
    let (mut callers, fixtures) = (callers(&service), fixtures(&service));
    // Each engine takes one of the two ways in which a person holds a role, to save time.
    let other = if service.database_url().is_some() { "a person of" } else { "a group of" };
    callers.retain(|caller| !caller.name.starts_with(other));
    let fill =
        |text: &str| fixtures.iter().fold(text.to_owned(), |text, (a, b)| text.replace(a, b));
    let call = |caller: &Caller, route: &Route| {
        let input = fill(route.input);
        let body = input.starts_with('{').then(|| serde_json::from_str::<Value>(&input).unwrap());
        // PATCH gives the token to a bot, and then only an admin can remove it. So use a spare.
        let path = if route.method == "PATCH" {
            route.path.replace("/tokens/{id}", "/tokens/{spare}")
        } else {
            route.path.into()
        };
        let path = fill(&path) + if body.is_some() { "" } else { &input };
        let reply = service.call_as(&caller.token, route.method, &path, body.as_ref());
        (reply.status, format!("{} {} by {}: {reply:?}", route.method, route.path, caller.name))
    };
    let (deletes, mut routes): (Vec<_>, Vec<_>) =
        routes(ROUTES).into_iter().partition(|route| route.method == "DELETE");
    routes.extend(deletes.into_iter().rev());

    let (before, mut wrong) = (checkpoint(&service), Vec::new());
    for route in &routes {
        for caller in callers.iter().filter(|caller| !caller.holds(route.need)) {
            let (status, what) = call(caller, route);
            // The service answers 429 once an address has sent many wrong tokens.
            let is_hidden = status == 404 && route.path.starts_with("/v1/requests/");
            if ![401, 403, 429].contains(&status) && !is_hidden {
                wrong.push(format!("not refused: {what}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert_eq!(checkpoint(&service), before, "a refused request was recorded");

    for route in &routes {
        let allowed: Vec<_> = callers.iter().filter(|caller| caller.holds(route.need)).collect();
        assert!(!allowed.is_empty(), "nobody holds `{}`", route.need);
        for (turn, caller) in allowed.into_iter().enumerate() {
            let (status, what) = call(caller, route);
            let is_gone = status == 404 && route.method == "DELETE" && turn > 0;
            let lacks_input = matches!(status, 404 | 422) && route.need == "nothing";
            let lacks_provider = status == 503 && route.path == "/v1/sso/test";
            if !(status < 300 || status == 409 || is_gone || lacks_input || lacks_provider) {
                wrong.push(format!("not served: {what}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

//! Bad input gets a refusal that names the field, and stores nothing.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use keyvouch_tests::{Key, Node, Reply, Run, Service};
use serde_json::{Value, json};

use crate::support::scene::{KEYS, files, grant_of};

const JOIN_TOKENS: &str = "/v1/clusters/prod/join-tokens";

/// The stored clusters (with their generations), keys, join tokens and revocations.
fn stored(service: &Service) -> [Value; 4] {
    ["/v1/clusters", KEYS, JOIN_TOKENS, "/v1/revocations"].map(|path| service.get(path).expect(200))
}

fn post_bytes(service: &Service, path: &str, body: &[u8]) -> Reply {
    let request = service.http().post(format!("{}{path}", service.url)).bearer_auth(&service.token);
    let response = request.body(body.to_vec()).send().unwrap();
    assert_eq!(response.headers()["content-type"], "application/problem+json");
    Reply { status: response.status().as_u16(), body: response.json().unwrap() }
}

#[test]
fn a_malformed_grant_is_refused_by_field() {
    let service = Service::with_prod(json!({}));
    let before = stored(&service);
    let (key, holder) = (Key::numbered(0), Key::ed25519());
    let texts: [(&str, &[&str]); 9] = [
        ("account", &["", "*", "a b", "a,b", "../root", "core\n", "core\0", &"a".repeat(254)]),
        (
            "public_key",
            &[
                "",
                "hello",
                &key[..50],
                &key.replace("ssh-ed25519", "ssh-rsa"),
                &format!("{key}\n{}", Key::numbered(1)),
                &format!("{key} \x1b[2J"),
                &format!("no-such {key}"),
                &format!("command=\"x {key}"),
                &holder.certify(&holder, "core"),
            ],
        ),
        (
            "options",
            &[
                "no-such",
                "no-pty, restrict",
                "command=unquoted",
                "command=\"a\nb\"",
                r#"command="a\""#,
                "command=\"a\",command=\"b\"",
                "from=\"10.0.0.1/8\"",
                "principals=\"core\"",
                "expiry-time=\"20000101\"",
                &format!("no-pty {}", Key::numbered(1)),
                &format!("command=\"{}\"", "x".repeat(4096)),
            ],
        ),
        ("nodes", &["role", "=web", "role=web,", "role=a b", "role=web\n"]),
        ("ttl", &["", "0s", "-1h", "1.5h", "8", "1y", "99999999999d"]),
        ("expires_at", &["tomorrow", "2000-01-01T00:00:00Z", "2999-01", "2999-01-01T00:00:00"]),
        ("person", &["", " ann", "ann\r"]),
        ("reason", &["a\nb", &"a".repeat(1025)]),
        ("expires", &["2999-01-01T00:00:00Z"]),
    ];
    let texts =
        texts.iter().flat_map(|(field, values)| values.iter().map(|value| (*field, json!(value))));
    let types = [("account", json!(null)), ("ttl", json!(60)), ("break_glass", json!("yes"))];
    for (field, value) in texts.chain(types) {
        let mut grant = grant_of(0, json!({}));
        grant[field] = value;
        let Reply { status, body } = service.post(KEYS, grant.clone());
        let names_field = body["detail"].as_str().is_some_and(|detail| detail.starts_with(field));
        assert!(status == 422 && names_field, "{grant} got {body}");
    }
    let both = json!({ "ttl": "1h", "expires_at": "2999-01-01T00:00:00Z" });
    service.post(KEYS, grant_of(0, both)).refused(422, "not both");
    service.post(KEYS, json!({ "account": "core" })).refused(422, "public_key");
    assert_eq!(stored(&service), before);
}

#[test]
fn a_malformed_cluster_token_or_revocation_is_refused_by_field() {
    let service = Service::with_prod(json!({}));
    let before = stored(&service);
    for (path, body, field) in [
        ("/v1/clusters", json!({}), "name"),
        ("/v1/clusters", json!({ "name": "a/b" }), "name"),
        ("/v1/clusters", json!({ "name": "a", "max_offline": "0s" }), "max_offline"),
        ("/v1/clusters", json!({ "name": "a", "min_rsa_bits": 512 }), "min_rsa_bits"),
        ("/v1/clusters", json!({ "name": "a", "refresh": "1s" }), "refresh"),
        (JOIN_TOKENS, json!({ "uses": 0 }), "uses"),
        (JOIN_TOKENS, json!({ "use": 1 }), "use"),
        (JOIN_TOKENS, json!({ "ttl": "0s" }), "ttl"),
        (JOIN_TOKENS, json!({ "labels": { "role": "a,b" } }), "labels"),
        (JOIN_TOKENS, json!({ "labels": { "name": "web-1" } }), "labels"),
        (JOIN_TOKENS, json!({ "replace": "nobody" }), "replace"),
        ("/v1/revocations", json!({}), "exactly one"),
        ("/v1/revocations", json!({ "fingerprint": "SHA256:short" }), "fingerprint"),
        ("/v1/revocations", json!({ "fingerprint": "MD5:00:11" }), "fingerprint"),
        (
            "/v1/revocations",
            json!({ "public_key": Key::numbered(0), "cluster": "prod" }),
            "cluster",
        ),
    ] {
        service.post(path, body).refused(422, field);
    }
    service.post("/v1/clusters", json!({ "name": "prod" })).refused(409, "cluster set");
    service
        .post("/v1/clusters/prdo/keys", grant_of(0, json!({})))
        .refused(404, "did you mean `prod`?");
    for query in ["limit=0", "limit=1001", "limit=x", "after=x", "acount=core"] {
        let refusal = service.get(&format!("{KEYS}?{query}")).expect(422);
        assert_eq!(refusal["field"], query.split('=').next().unwrap(), "{refusal}");
    }
    assert_eq!(stored(&service), before);
}

#[test]
fn a_malformed_or_oversized_body_is_refused() {
    let service = Service::with_prod(json!({}));
    let (before, grant) = (stored(&service), grant_of(0, json!({ "ttl": "1h" })).to_string());
    for body in
        [&b"account=core"[..], b"[]", b"{\xff}", b"{", format!("{grant} {grant}").as_bytes()]
    {
        post_bytes(&service, KEYS, body).refused(400, "JSON");
    }
    let twice = grant.replace('}', ",\"ttl\":null}");
    post_bytes(&service, KEYS, twice.as_bytes()).refused(422, "duplicate field `ttl`");
    let keys = vec![grant_of(0, json!({})); 10_001];
    let batch = service.post(&format!("{KEYS}/batch"), json!({ "keys": keys }));
    assert!(batch.status / 100 == 4 && batch.body.to_string().contains("10000"), "{batch:?}");

    let long =
        |n| grant_of(0, json!({ "options": format!("command=\"{n}{}\"", "x".repeat(4000)) }));
    let keys = Vec::from_iter((0..70).map(long));
    service
        .post(&format!("{KEYS}/batch"), json!({ "keys": keys }))
        .refused(422, "remove some first");
    assert_eq!(stored(&service), before);
}

#[test]
fn an_oversized_or_slow_request_is_cut_off() {
    let service = Service::start(&["--behind-tls-proxy", "--url", "https://localhost"]);
    let start =
        format!("POST /v1/clusters HTTP/1.1\r\nauthorization: Bearer {}\r\n", service.token);
    let cases = [
        (format!("{start}content-length: 1048577\r\n\r\n"), "HTTP/1.1 413"),
        (format!("{start}filler: {}\r\n\r\n", "x".repeat(32 * 1024)), "HTTP/1.1 431"),
        (format!("{start}content-length: 2\r\n\r\n{{"), "HTTP/1.1 408"),
        (start, ""),
    ];
    let sent = cases.map(|(request, answer)| {
        let mut stream = TcpStream::connect(service.address()).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        (stream, answer)
    });
    service.get("/v1/clusters").expect(200);
    for (stream, answer) in sent {
        stream.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        let mut found = String::new();
        stream.take(12).read_to_string(&mut found).unwrap();
        assert_eq!(found, answer);
    }
}

#[test]
fn a_private_key_is_refused_and_never_echoed_logged_or_stored() {
    let (mut service, key) = (Service::with_prod(json!({})), Key::ed25519());
    let pem = fs::read_to_string(&key.private).unwrap();
    let body: Vec<_> = pem.lines().filter(|line| !line.starts_with("-----")).collect();
    let leaks = |text: &str| body.iter().any(|line| line.len() > 30 && text.contains(&line[..30]));

    for pasted in [pem.clone(), pem.replace('\n', " "), body.concat()] {
        let fields = ["public_key", "options", "account", "reason", "note", "break_glass", &pasted];
        let grants = fields.map(|field| {
            let mut grant = grant_of(0, json!({}));
            grant[field] = pasted.clone().into();
            service.post(KEYS, grant)
        });
        let others = [
            service.post("/v1/revocations", json!({ "public_key": pasted })),
            post_bytes(&service, KEYS, pasted.as_bytes()),
            service.get(&format!("{KEYS}?{pasted}")),
        ];
        for reply in grants.into_iter().chain(others) {
            let text = reply.body.to_string();
            assert!(reply.status == 422 && text.contains("private key") && !leaks(&text), "{text}");
        }
        let add = ["key", "add", "prod", "--account", "core"];
        let node = Node::blank();
        for ran in [
            service.command().args(add).arg("-").run_with(pasted.as_bytes()),
            service.command().args(add).arg(&pasted).run(),
            service.cli(&["revoke", key.private.to_str().unwrap()]),
            node.helper(&["explain", "core", &pasted]),
        ] {
            let ran = ran.fails_with("private key");
            assert!(!leaks(&ran.stdout) && !leaks(&ran.stderr), "{ran:#?}");
        }
    }
    service.stop();
    for path in files(service.directory.path()) {
        assert!(!leaks(&String::from_utf8_lossy(&fs::read(&path).unwrap())), "{path:?}");
    }
}

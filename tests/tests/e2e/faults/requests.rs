//! Slow, endless and deeply nested requests, while a normal node keeps syncing.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use keylist::join::JoinToken;
use keyvouch_tests::{Key, Node, Service};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::json;

use super::{KEYS, admits, credential, grant, patient_node};

const MIB: usize = 1 << 20;

fn connect(service: &Service) -> StreamOwned<ClientConnection, TcpStream> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(service.data_dir().join("ca.pem")).unwrap()).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
    let address: SocketAddr = service.address().parse().unwrap();
    let tls = ClientConnection::new(Arc::new(config), address.ip().into()).unwrap();
    StreamOwned::new(tls, TcpStream::connect(address).unwrap())
}

/// The start of a request, without the blank line that ends the headers.
fn opening(path: &str, token: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n")
}

/// Runs the clients concurrently. Until all are done, a node must keep receiving changes.
fn beside_an_honest_node(service: &Service, clients: &[&(dyn Fn() + Sync)]) {
    let node = patient_node(service, "honest");
    service.grant_numbered(0..1);
    std::thread::scope(|scope| {
        let clients = Vec::from_iter(clients.iter().map(|client| scope.spawn(client)));
        for number in 1.. {
            let are_done = clients.iter().all(|client| client.is_finished());
            service.post(KEYS, grant(number)).expect(201);
            service.revoke(&Key::numbered(number - 1));
            node.sync();
            assert!(admits(&node, number) && !admits(&node, number - 1));
            if are_done {
                break;
            }
            std::thread::sleep(Duration::from_millis(250));
        }
    });
    assert!(!service.daemon.log().contains("panicked"));
}

/// Sends `start`, and then a byte every half second until the service hangs up.
fn drip(mut stream: impl Write, start: &[u8]) {
    stream.write_all(start).unwrap();
    let is_open = |_| {
        std::thread::sleep(Duration::from_millis(500));
        stream.write_all(b"a").and_then(|()| stream.flush()).is_ok()
    };
    assert!(!(0..120).all(is_open), "still open: {}", String::from_utf8_lossy(start));
}

#[test]
fn clients_that_drip_or_idle_are_dropped_at_every_stage_of_a_request() {
    let service = Service::with_prod(json!({}));
    let with_body = |path, token| opening(path, token) + "content-length: 9999\r\n\r\n";
    // The header of a TLS handshake record of 512 bytes.
    let handshake = || drip(TcpStream::connect(service.address()).unwrap(), b"\x16\x03\x01\x02\0");
    let headers = || drip(connect(&service), opening(KEYS, &service.token).as_bytes());
    let body = || drip(connect(&service), with_body(KEYS, &service.token).as_bytes());
    let strangers_body = || drip(connect(&service), with_body("/v1/sign-ins", "").as_bytes());
    // A load balancer's connection has been used, and outlasts one that never is.
    let idle = || {
        let mut used = connect(&service);
        let mut ask = || {
            let mut reply = [0; 512];
            used.write_all(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
            assert!(used.read(&mut reply).unwrap() > 0 && reply.starts_with(b"HTTP/1.1 200"));
        };
        ask();
        std::thread::sleep(Duration::from_secs(1));
        let mut unused = connect(&service);
        unused.sock.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let end = unused.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert_ne!(end, Err(ErrorKind::WouldBlock));
        ask();
    };
    let clients: [&(dyn Fn() + Sync); _] = [&handshake, &headers, &body, &strangers_body, &idle];
    beside_an_honest_node(&service, &clients.repeat(10));
}

/// The most memory that the service has held so far, in bytes.
fn peak_memory(service: &Service) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", service.daemon.id())).unwrap();
    let mut words = status.split_whitespace().skip_while(|word| *word != "VmHWM:");
    words.nth(1).unwrap().parse::<usize>().unwrap() * 1024
}

#[test]
fn endless_headers_and_bodies_are_cut_off_before_they_fill_memory() {
    let service = Service::with_prod(json!({}));
    let node = credential(&Node::enrolled(&service, "web-1"));
    let flood = |start: String, piece: &str| {
        let mut stream = connect(&service);
        stream.write_all(start.as_bytes()).unwrap();
        let mut sent = (0..256 * MIB).step_by(piece.len());
        assert!(sent.any(|_| stream.write_all(piece.as_bytes()).is_err()), "all taken: {start}");
    };
    let filler = " ".repeat(0x10000);
    let chunks = |path, token| {
        let start = opening(path, token) + "transfer-encoding: chunked\r\n\r\n";
        flood(start, &format!("10000\r\n{filler}\r\n"));
    };
    let declared =
        || flood(opening(KEYS, &service.token) + "content-length: 999999999999\r\n\r\n", &filler);
    let clients: [&(dyn Fn() + Sync); _] = [
        &|| flood("GET /".into(), &"a".repeat(0x10000)),
        &|| flood(opening(KEYS, ""), &"a: b\r\n".repeat(0x4000)),
        &declared,
        &|| chunks(KEYS, &service.token),
        &|| chunks("/v1/node/sync", &node),
        &|| chunks("/v1/sign-ins", ""),
        &|| chunks("/v1/clusters/prod/import", ""),
        &|| chunks("/nowhere", ""),
    ];
    let before = peak_memory(&service);
    beside_an_honest_node(&service, &clients.repeat(4));
    let growth = peak_memory(&service) - before;
    assert!(growth < 64 * MIB, "32 clients, of 256 MiB each, cost {} MiB", growth / MIB);
}

#[test]
fn deep_nesting_is_refused_in_every_field_of_every_route() {
    let service = Service::with_prod(json!({}));
    let node = credential(&Node::enrolled(&service, "web-1"));
    let joiner: JoinToken = service.join_token("prod", json!({})).parse().unwrap();
    let document = service.get("/openapi.json").expect(200);
    let refuses_nesting = |method: &str, path: &str, field: &str| {
        let token = match path {
            "/v1/node/enroll" => keylist::Digest(joiner.secret).to_string(),
            _ if path.starts_with("/v1/node/") => node.clone(),
            _ => service.token.clone(),
        };
        let url = service.url.clone() + &path.replace("{cluster}", "prod").replace(['{', '}'], "");
        // As deep as the smallest limit on a body allows.
        for nest in ["[".repeat(30_000), "{\"a\":".repeat(6000)] {
            let request = service.http().request(method.to_uppercase().parse().unwrap(), &url);
            let reply = request.bearer_auth(&token).body(format!("{{\"{field}\":{nest}")).send();
            let status = reply.unwrap().status().as_u16();
            assert!(matches!(status, 400 | 422), "{status} for `{field}` of {method} {path}");
        }
    };
    let client = || {
        let mut routes = 0;
        for (path, methods) in document["paths"].as_object().unwrap() {
            for (method, operation) in methods.as_object().unwrap() {
                let schema = &operation["requestBody"]["content"]["application/json"]["schema"];
                let Some(reference) = schema["$ref"].as_str() else { continue };
                let fields = document.pointer(&reference[1..]).unwrap()["properties"].as_object();
                let fields = fields.into_iter().flatten().map(|(field, _)| field.as_str());
                fields.chain(["unknown"]).for_each(|field| refuses_nesting(method, path, field));
                routes += 1;
            }
        }
        assert!(routes > 25, "only {routes} routes with a body");
    };
    beside_an_honest_node(&service, &[&client]);
}
